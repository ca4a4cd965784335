"""A result for CI, for a pull request, and for a bill of materials."""

import re
import uuid
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

from seepage import __version__
from seepage.errors import printable
from seepage.schemas.policies import LIMITED
from seepage.schemas.reports import Estimate, Report
from seepage.wording import bounded, figure, headline, remedies

MOST_REASONS = 10
SCOPE = (
    "This covers only the attacks and records of the audit. It does not show that the model is anonymous or compliant."
)


def junit(report: Report) -> bytes:
    """A case for the verdict and one for each attack. Anything but `pass` is a failure, so that CI cannot go green."""
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=f"seepage: {report.model}", errors="0")

    def case(name: str, seconds: float = 0) -> Element:
        return SubElement(suite, "testcase", classname=report.model, name=name, time=f"{seconds:.3f}")

    def failure(within: Element, summary: str, messages: list[str]) -> None:
        if report.verdict != "pass" and messages:
            element = SubElement(within, "failure", type=report.verdict, message=printable(summary))
            element.text = printable("\n".join(messages))

    failure(case("verdict"), headline(report), [reason.message for reason in report.reasons])
    for name, result in report.results.items():
        messages = [reason.message for reason in report.reasons if reason.attack == name]
        failure(case(name, result.seconds), "".join(messages[:1]), messages)
    for omission in report.not_tested:
        if omission.name not in report.results:
            SubElement(case(omission.name), "skipped", message=printable(omission.reason))
    counts = {"tests": "testcase", "failures": "*/failure", "skipped": "*/skipped"}
    suite.attrib |= {name: str(len(suite.findall(path))) for name, path in counts.items()}
    return tostring(root, encoding="utf-8", xml_declaration=True)


def markdown(report: Report, url: str) -> str:
    lines = [f"### Seepage: {report.verdict} for {_plain(report.model)}", "", headline(report), ""]
    if report.memberships:
        lines += [_row("Attack", *LIMITED.values()), _row(*["---"] * 4)]
        lines += [
            _row(name, *(bounded(getattr(it, rate)) for rate in LIMITED)) for name, it in report.memberships.items()
        ]
        lines += [_row("Limit", *(figure(getattr(report.policy.limits, rate)) for rate in LIMITED)), ""]
    if report.extractions:
        lines += [_row("Extraction", "Extracted", "Control", "Candidates"), _row(*["---"] * 4)]
        lines += [
            _row(name, it.extracted, it.control_matches, it.candidates) for name, it in report.extractions.items()
        ]
        lines += [""]
    lines += [f"- {_plain(reason.message)}" for reason in report.reasons[:MOST_REASONS]]
    lines += [f"- Waived, {code}: {_plain(why)}" for code, why in report.policy.waivers.items()]
    lines += ["", f"**What to do:** {_plain(' '.join(remedies(report)))}", ""]
    lines += [f"Not tested: {', '.join(omission.name for omission in report.not_tested) or 'nothing else applies'}."]
    return "\n".join([*lines, f"{SCOPE} [Full report](<{url}>)", ""])


def _row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _plain(text: str) -> str:
    """With no markup, link or mention. A word joiner breaks what forges look for after the escapes are gone."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&$!#]", r"\\\g<0>", " ".join(printable(text).split()))
    return re.sub(r"[@#]|:(?=/|\w+:)|(?<=www)\.", "\\g<0>\u2060", escaped, flags=re.IGNORECASE)


def model_card(report: Report, url: str) -> dict[str, Any]:
    """CycloneDX 1.7. It has no field for a privacy test, so the figures are metrics and the verdict a property."""
    name, _, version = report.model.partition(":")
    sources = report.provenance.sources
    sha256 = next(source.sha256 for source in sources if source.role == "model")
    properties = {"verdict": report.verdict, "job": report.job, "policy": report.policy.model_dump_json()}
    card = {
        "modelParameters": {
            "datasets": [
                {"type": "dataset", "name": source.name, "description": f"{source.role}, SHA-256 {source.sha256}"}
                for source in sources
                if source.role in {part.role for part in report.plan.sets}
            ]
        },
        "quantitativeAnalysis": {"performanceMetrics": list(_metrics(report))},
        "considerations": {
            "technicalLimitations": [SCOPE, *(f"Not tested, {it.name}: {it.reason}" for it in report.not_tested)],
            "ethicalConsiderations": [{"name": headline(report), "mitigationStrategy": " ".join(remedies(report))}],
        },
        "properties": [{"name": f"seepage:{key}", "value": value} for key, value in properties.items()],
    }
    component = {
        "type": "machine-learning-model",
        "name": name,
        "version": version,
        "hashes": [{"alg": "SHA-256", "content": sha256}] if sha256 else [],
        "externalReferences": [{"type": "risk-assessment", "url": url}],
        "modelCard": card,
    }
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.7",
        "serialNumber": uuid.uuid5(uuid.NAMESPACE_OID, report.job).urn,
        "version": 1,
        "metadata": {"tools": {"components": [{"type": "application", "name": "seepage", "version": __version__}]}},
        "components": [component],
    }


def _metrics(report: Report) -> Iterator[dict[str, Any]]:
    for name, result in report.memberships.items():
        for rate, title in LIMITED.items():
            estimate: Estimate = getattr(result, rate)
            if estimate.value is not None:
                interval = {"lowerBound": str(estimate.low), "upperBound": str(estimate.high)}
                kind = f"membership inference {title}"
                yield {"type": kind, "slice": name, "value": str(estimate.value), "confidenceInterval": interval}
    for name, drawn in report.extractions.items():
        for count in ("extracted", "control_matches", "candidates"):
            yield {"type": f"extraction {count.replace('_', ' ')}", "slice": name, "value": str(getattr(drawn, count))}
