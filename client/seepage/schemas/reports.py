"""The result of an audit: `report.json`."""

from typing import Any, Literal

from seepage.schemas.base import Access, Reply, Verdict, within_access
from seepage.schemas.jobs import KeyFigures, Omission, Plan, SetRole, Tally
from seepage.schemas.policies import Policy
from seepage.schemas.recipes import Recipe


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
    band: list[tuple[float, float, float]] = []
    """At some FPRs: that rate, and the bounds on the TPR there."""


class Distribution(Reply):
    """Counts of scores in equal bins. The end bins also hold the few scores beyond them."""

    lowest: float
    highest: float
    members: list[int]
    non_members: list[int]


class Exposed(Reply):
    """A training record, by its place in `records.csv`."""

    row: int
    update: int | None
    """From 1, for a record that an update changed."""
    score: float
    fpr: float
    """The share of non-members that score as high."""


class Evaluation(Figures):
    accuracy: Estimate
    """Balanced, with each half of the records judged at a threshold chosen on the other."""
    tpr_at_10pct_fpr: Estimate
    fpr_at_80pct_tpr: Estimate
    roc: Curve


class Threshold(Reply):
    """An attack's decisions on a pool that is half members, at a threshold that an attacker could have set."""

    rule: Literal["batch", "transfer", "rank"]
    aim: Literal["accuracy", "precision"]
    accuracy: float
    precision: float | None
    """Null if no record is accused."""
    recall: float
    accused: float
    """How many records, of a pool with as many of each side as the smaller has."""


class Assignment(Reply):
    """Over a chain of updates, the shares of the changed records that an attack places rightly."""

    generic_accuracy: float
    """In any update. Chance is 1/2."""
    specific_accuracy: float
    """In their own. Chance is 1/(2k) over k equal updates."""
    counts: list[list[int]] = []
    """For each update's records and then the non-members: how many are placed in each update, and then in none."""


class EpsilonBounds(Reply):
    """Lower bounds on the training's epsilon."""

    from_precision: float
    """At 98%, by the method of Jagielski et al. It takes guesses to be independent, and ignores delta."""
    one_run: float
    """At 95%, by the method of Steinke et al."""


class MembershipResult(Evaluation):
    graded: SetRole
    """The training records that were told apart from the non-members."""
    access: Access
    options: dict[str, Any]
    breakdown: list[SliceFigures]
    details: dict[str, Any]
    seconds: float
    thresholds: list[Threshold] = []
    """Where the records of an update are graded."""
    assignment: Assignment | None = None
    epsilon: EpsilonBounds | None = None
    """Null for an attack that learns from known non-members, which neither bound allows for."""
    distribution: Distribution | None = None
    exposed: list[Exposed] = []


class Matches(Reply):
    """How many distinct images of a set have a candidate near them. L is the normalised distance."""

    records: int
    matched: int
    close: int
    """L < 0.7."""
    near_verbatim: int
    """L < 0.5."""


class ExtractedImage(Reply):
    row: int
    """Of its source among the members."""
    distance: float
    """L."""
    candidate: int


class Clique(Reply):
    """Candidates that are all nearly the same image."""

    size: int
    mean_distance: float
    candidate: int


class ExtractionResult(Tally):
    """`extracted` is the paper's Quantity: distinct training images, or without `members`, cliques."""

    denoiser_calls: int
    asr: float
    """Extracted images per candidate."""
    efficiency: float
    """Extracted images per minute of sampling."""
    members: Matches | None
    compared: Matches | None
    """A random part of the members that is as large as the control."""
    control: Matches | None
    p_value: float | None
    """Of Fisher's exact test of `compared` against `control`."""
    base_matches: int | None
    """The extracted images that the base model gives too, from the same noise."""
    beyond_base: tuple[Matches, Matches | None, Matches | None] | None
    """`members`, `compared` and `control`, without the images that the base model gives."""
    progression: list[Tally]
    images: list[ExtractedImage]
    """The nearest, which `extracted.zip` shows beside their sources."""
    cliques: list[Clique]
    access: Access
    options: dict[str, Any]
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


class ReferenceControl(Reply):
    """The reference models' mean balanced accuracy, beside the audited model's."""

    count: int
    on_training_records: float | None
    """Null if they were trained on none of the audit's records."""
    on_other_records: float
    target_on_training_records: float
    target_on_non_members: float
    alike: bool


class Controls(Reply):
    blind: list[BlindControl]
    fit: list[FitControl]
    left_out: list[LeftOut]
    references: ReferenceControl | None = None


class EpsilonAudit(Reply):
    """The best one-run bound of the attacks that count, corrected for their number."""

    lower_bound: float
    attack: str
    delta: float
    contradicted: bool
    """Whether the records themselves show that they were not split at random, which the bound assumes."""
    assumptions: str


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
    recipe: Recipe | None = None


class Findings(Reply):
    verdict: Verdict
    reasons: list[Reason]
    waived: list[Reason]
    """Objections that the policy set aside. The remedy holds the waiver's reason."""
    summaries: dict[Literal["outputs", "weights"], Summary]
    results: dict[str, MembershipResult | ExtractionResult]
    controls: Controls
    not_tested: list[Omission]
    epsilon: EpsilonAudit | None = None

    @property
    def memberships(self) -> dict[str, MembershipResult]:
        return {name: result for name, result in self.results.items() if isinstance(result, MembershipResult)}

    @property
    def extractions(self) -> dict[str, ExtractionResult]:
        return {name: result for name, result in self.results.items() if isinstance(result, ExtractionResult)}


class Report(Findings):
    job: str
    model: str
    policy: Policy
    plan: Plan
    provenance: Provenance
    snapshot: str | None = None
    """The model version that holds the endpoint's answers, if the job asked for one."""

    @property
    def strongest(self) -> str | None:
        """The membership attack with the highest TPR at 1% FPR, among those that count."""
        counted = {name: it for name, it in self.memberships.items() if within_access(it.access, self.policy.access)}
        rates = {name: (it.tpr_at_1pct_fpr.value or 0, it.auc.value or 0) for name, it in counted.items()}
        return max(rates, key=rates.__getitem__, default=None)

    @property
    def figures(self) -> KeyFigures:
        counted = [result for result in self.results.values() if within_access(result.access, self.policy.access)]
        return KeyFigures(
            attack=(name := self.strongest),
            auc=max((it.auc.value or 0 for it in counted if isinstance(it, MembershipResult)), default=None),
            tpr_at_1pct_fpr=self.memberships[name].tpr_at_1pct_fpr.value if name else None,
            extracted=max((it.extracted for it in counted if isinstance(it, ExtractionResult)), default=None),
        )
