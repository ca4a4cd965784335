"""The files of a result."""

from typing import Literal

FILES = {"report.html": "report", "report.json": "result", "records.csv": "records"}
EXTRACTED = "extracted.zip"
Export = Literal["junit", "summary", "model-card"]
EXPORTS: dict[Export, str] = {"junit": "junit.xml", "summary": "summary.md", "model-card": "model-card.json"}
