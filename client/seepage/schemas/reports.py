"""The result of an audit: `report.json`."""

from typing import Any, Literal

from seepage.schemas.base import Access, Reply, Verdict
from seepage.schemas.jobs import Omission, Plan, SetRole
from seepage.schemas.policies import Policy


class Estimate(Reply):
    """A figure between two one-sided 95% bounds, or nulls and the reason."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str | None = None


class Figures(Reply):
    """The figures that a policy limits."""

    members: int
    non_members: int
    auc: Estimate
    tpr_at_1pct_fpr: Estimate
    tpr_at_01pct_fpr: Estimate


class SliceFigures(Figures):
    by: Literal["class", "group", "update"]
    name: str


class Curve(Reply):
    fpr: list[float]
    tpr: list[float]


class Evaluation(Figures):
    accuracy: Estimate
    """Balanced, with each half of the records judged at a threshold chosen on the other."""
    tpr_at_10pct_fpr: Estimate
    fpr_at_80pct_tpr: Estimate
    roc: Curve


class MembershipResult(Evaluation):
    graded: SetRole
    """The training records that were told apart from the non-members."""
    access: Access
    options: dict[str, Any]
    breakdown: list[SliceFigures]
    details: dict[str, Any]
    seconds: float


class Reason(Reply):
    """One ground for the verdict."""

    code: str
    message: str
    remedy: str = ""
    attack: str | None = None


class Summary(Reply):
    verdict: Verdict
    strongest_attack: str


class BlindControl(Reply):
    graded: SetRole
    auc: Estimate
    shifted: bool


class FitControl(Reply):
    """How well a version classifies: balanced accuracy."""

    model: str
    on_training_records: float | None
    on_non_members: float
    chance: float


class LeftOut(Reply):
    role: SetRole
    dataset: str
    in_both_sets: int
    unanswered: int = 0
    """Records that a snapshot holds no answer for."""


class Controls(Reply):
    blind: list[BlindControl]
    fit: list[FitControl]
    left_out: list[LeftOut]


class Source(Reply):
    role: str
    name: str
    sha256: str | None
    spec: dict[str, Any]


class Provenance(Reply):
    """All that is needed to repeat the audit, beside the plan and the policy."""

    seed: int
    device: str
    sources: list[Source]
    versions: dict[str, str]


class Findings(Reply):
    verdict: Verdict
    reasons: list[Reason]
    waived: list[Reason]
    """Objections that the policy set aside. The remedy holds the waiver's reason."""
    summaries: dict[Literal["outputs", "weights"], Summary]
    results: dict[str, MembershipResult]
    controls: Controls
    not_tested: list[Omission]


class Report(Findings):
    job: str
    model: str
    policy: Policy
    plan: Plan
    provenance: Provenance
    snapshot: str | None = None
    """The model version that holds the endpoint's answers, if the job asked for one."""
