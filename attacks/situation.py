"""What the inputs of an audit offer, and what an attack may need of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from seepage.errors import InputError
from seepage.schemas.base import Access

Need = Literal[
    "true-labels",
    "images",
    "features",
    "updates",
    "chain",
    "all-weights",
    "references",
    "rehearsal",
    "rounds",
    "uploads",
    "federation",
    "denoiser",
    "both-sets",
    "other-attacks",
]
LACKING: dict[Need, str] = {
    "true-labels": "It needs the true label of every record. Add `y` to each .npz, or name the label column.",
    "images": "It needs image records, and a model that can be asked about altered images.",
    "features": "It needs the records' features, and the datasets hold none.",
    "updates": "It needs a previous version that gives scores, and the records that the update added.",
    "chain": "It needs a chain of updates.",
    "all-weights": "It needs the weights of every version.",
    "references": "It needs reference models. Give a `recipe` for a torch or Hugging Face model, or name "
    "`references` that you trained.",
    "rehearsal": "It needs to rehearse an update. Give a `recipe` with an `update`, and `members` unless that is "
    "`sgd-new`.",
    "rounds": "It needs a recorded federated run as the model.",
    "uploads": "It needs the clients' uploads, and the run has only aggregates.",
    "federation": "It needs `members`, and a `recipe` with a `federation`, for a torch or Hugging Face model.",
    "denoiser": "It is for diffusion models, and the model is a classifier.",
    "both-sets": "It needs `members` and `non_members`.",
    "other-attacks": "It needs two other attacks that count under the policy.",
}


@dataclass(frozen=True)
class Situation:
    """What the inputs of an audit offer to an attack."""

    access: Access
    has: frozenset[Need]
    image_size: tuple[int, int] | None = None
    on_request: Mapping[Need, str] = field(default_factory=dict)
    """What is on offer but left out of a default audit, and why."""
    weights_count: bool = True
    """Whether the policy's attacker has the weights."""
    combinable: Sequence[Access] = ()
    """What each of the other planned attacks needs, if it counts under the policy."""
    coverage: float = 1
    """The share of the training set that is audited."""
    rounds: Sequence[int] = ()
    """Those of a recorded federated run."""
    takes_prompts: bool = False
    latent: bool = False
    named_references: int = 0
    usual_references: int = 16
    usual_queries: int = 1
    usual_earlier_records: int = 5000

    def require(self, need: Need) -> None:
        if need not in self.has:
            raise InputError(LACKING[need])

    def offers_by_default(self, need: Need) -> bool:
        return need in self.has and need not in self.on_request
