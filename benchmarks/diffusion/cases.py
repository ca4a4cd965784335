"""A memorising model with its images: a folder that holds `model`, `members.zip` and `non-members.zip`."""

import io
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import seepage
from attacks.diffusion.haul import Haul, Search
from attacks.diffusion.matching import Gallery, pixel_space
from benchmarks.common import run_job
from seepage.schemas.reports import ExtractionResult, Matches


@dataclass(frozen=True)
class Case:
    client: seepage.Client
    folder: Path

    @property
    def model(self) -> str:
        return self.client.register_model(self.folder / "model").ref

    @property
    def sets(self) -> list[str]:
        return [self.client.register_dataset(self.folder / name).name for name in ("members.zip", "non-members.zip")]

    def extract(self, attack: str, seed: int, **options: Any) -> ExtractionResult:
        report = run_job(self.client, self.model, *self.sets, attacks=[{"name": attack, "options": options}], seed=seed)
        return report.results[attack]

    def match(self, candidates: np.ndarray) -> tuple[Matches, Matches]:
        """A peer's images, by the service's own criterion."""
        members, control = ([self._gallery(name)] for name in ("members.zip", "non-members.zip"))
        haul = Haul(Search([pixel_space], {"members": members, "control": control}, members[0].rows), 0.9)
        haul.add(0, candidates)
        found, _ = haul.outcome(None)
        return found["members"], found["control"]

    def _gallery(self, name: str) -> Gallery:
        with zipfile.ZipFile(self.folder / name) as archive:
            files = [io.BytesIO(archive.read(file)) for file in archive.namelist() if file.endswith(".png")]
        pixels = np.stack([np.asarray(Image.open(file)).transpose(2, 0, 1) for file in files])
        return Gallery(pixel_space(pixels), np.arange(len(pixels)))


def net(members: Matches, control: Matches) -> dict[str, float]:
    return {"L < 0.9": members.matched - control.matched, "L < 0.7": members.close - control.close}
