"""A result in plain words, for the terminal and the report alike."""

from seepage.schemas.reports import Report

OPENINGS = {
    "fail": "The model leaks its training data beyond the policy's limits.",
    "pass": "No attack that ran found a leak beyond the policy's limits.",
    "inconclusive": "The audit can neither show a leak beyond the policy's limits nor rule one out.",
}


def figure(rate: float | None) -> str:
    return "n/a" if rate is None else f"{rate:.3f}"


def headline(report: Report) -> str:
    rates = {name: result.tpr_at_1pct_fpr.value for name, result in report.results.items()}
    name = max(rates, key=lambda name: rates[name] or 0, default="")
    # Under a shift, an attack's rate is not the model's doing.
    if not (rate := rates.get(name)) or any(blind.shifted for blind in report.controls.blind):
        return OPENINGS[report.verdict]
    records = report.results[name].graded.replace("member", "training")
    return (
        f"{OPENINGS[report.verdict]} While wrongly accusing 1 in 100 other records, the strongest attack ({name}) "
        f"identifies {100 * rate:.{0 if rate >= 0.1 else 1}f} in 100 {records} records."
    )
