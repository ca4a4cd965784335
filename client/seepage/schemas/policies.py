"""Policies: the limits that turn measurements into a verdict."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from seepage.schemas.base import Access, Reply, Request, Text, sent_if_set

Waivable = Literal[
    "calibrated-attack",
    "blind-baseline",
    "shift",
    "fit",
    "references",
    "preprocessing",
    "inverted-auc",
    "tpr-resolution",
]
# The fields of `Limits`, as people read them.
LIMITED = {"auc": "AUC", "tpr_at_1pct_fpr": "TPR at 1% FPR", "tpr_at_01pct_fpr": "TPR at 0.1% FPR"}


class Limits(Request):
    auc: float = Field(0.60, gt=0.5, le=1)
    tpr_at_1pct_fpr: float = Field(0.05, gt=0.01, le=1)
    tpr_at_01pct_fpr: float = Field(0.01, gt=0.001, le=1)


class Policy(Request):
    model_config = ConfigDict(json_schema_extra={"examples": [{"limits": {"auc": 0.55}}]})

    limits: Limits = Limits()
    access: Access | None = None
    """The most access that an attacker is assumed to have. Attacks that need more do not count."""
    required_attacks: list[Text] = []
    """No `pass` unless these ran."""
    required_classes: list[Text] = []
    """No `pass` unless the upper bounds within each of these classes meet the limits too."""
    waivers: dict[Waivable, Annotated[Text, Field(min_length=1)]] = {}
    """Requirements of `pass` to set aside, each with the reason. A waiver never lifts a `fail`."""
    epsilon: float | None = sent_if_set(None, ge=0)
    """The differential privacy that is claimed for the training. A model that refutes it fails."""
    delta: float = sent_if_set(1e-5, ge=0, lt=1)
    min_candidates: int = sent_if_set(1024, ge=1)
    """No `pass` for a diffusion model unless extraction drew this many."""


class NamedPolicy(Reply):
    name: str
    policy: Policy
    updated_at: datetime | None = None
