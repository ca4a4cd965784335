"""A result in plain words, for the terminal and the report alike."""

from seepage.schemas.jobs import Job
from seepage.schemas.reports import Estimate, Report

OPENINGS = {
    "fail": "The model leaks its training data beyond the policy's limits.",
    "pass": "No attack that ran found a leak beyond the policy's limits.",
    "inconclusive": "The audit can neither show a leak beyond the policy's limits nor rule one out.",
}
ATTACKERS = {
    "labels": "who sees only the predicted class",
    "scores": "with query access",
    "weights": "who has the weights",
    "training": "who takes part in training",
}
MOST_REMEDIES = 4


def figure(rate: float | None) -> str:
    return "n/a" if rate is None else f"{rate:.3f}"


def doing(job: Job) -> str:
    stage, found = job.progress.stage, job.progress.found.get(job.progress.stage)
    if found is None:
        return stage or job.status
    return (
        f"{stage}: {found.extracted} found in {found.candidates:,} candidates, {found.control_matches} in the control"
    )


def headline(report: Report) -> str:
    return f"{_membership(report)} {_extraction(report)}".strip()


def _extraction(report: Report) -> str:
    name, best = max(report.extractions.items(), key=lambda item: item[1].extracted, default=("", None))
    if best is None or best.members is None or not best.extracted:
        return ""
    control = f", against {best.control_matches} of {best.control.records:,} others" if best.control else ""
    return (
        f"Among {best.candidates:,} images that {name} drew are likenesses of {best.extracted} of "
        f"{best.members.records:,} training images{control}."
    )


def _membership(report: Report) -> str:
    result = report.memberships.get(report.strongest or "")
    # Under a shift, an attack's rate is not the model's doing.
    if not (result and (rate := result.tpr_at_1pct_fpr.value)) or any(blind.shifted for blind in report.controls.blind):
        return OPENINGS[report.verdict]
    return (
        f"{OPENINGS[report.verdict]} An attacker {ATTACKERS[result.access]} identifies "
        f"{100 * rate:.{0 if rate >= 0.1 else 1}f} in 100 {result.graded.replace('member', 'training')} records "
        f"while wrongly accusing 1 in 100 others ({report.strongest})."
    )


def remedies(report: Report) -> list[str]:
    if report.verdict == "pass":
        return ["Check what was not tested, and audit again whenever the model or its training data changes."]
    return list(dict.fromkeys(reason.remedy for reason in report.reasons if reason.remedy))[:MOST_REMEDIES]


def bounded(estimate: Estimate) -> str:
    if estimate.value is None:
        return "too few records"
    return f"{figure(estimate.value)} ({figure(estimate.low)}-{figure(estimate.high)})"
