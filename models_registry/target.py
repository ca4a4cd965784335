"""What every model format and endpoint becomes: something that answers batches of records."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from attacks.arrays import Floats, Hashes, Ints
from attacks.evidence import UnavailableError
from models_registry.data.records import Batch, Records
from seepage.errors import InputError, listing
from seepage.schemas.models import Inputs, ModelInfo, ModelSpec, OutputKind

if TYPE_CHECKING:
    from attacks.network import Network
    from models_registry.formats.federated_run import Recording

# Scores or labels with a row for each record, or each record's scores by class name.
Answer = NDArray[Any] | list[dict[str, float]]

Retrained = Callable[[Batch], NDArray[Any]]
"""Answers of the same kind as the original model's, with the same columns."""

USUAL_OUTPUT_NAMES = ("logits", "probabilities", "output_probability", "predict_proba", "scores")


@dataclass(frozen=True)
class Loading:
    """What a format's loader is given beside the file."""

    spec: ModelSpec
    device: str
    architecture: "Target | None" = None
    unpacked: bool = False
    """Whether the file came in a folder, so that the files beside it belong to it."""


class Target(ABC):
    format: str
    inputs: Inputs
    classes: list[str] | None = None
    output: OutputKind | None = None
    """Where the format itself says. Otherwise the probe finds out."""
    categories: Mapping[str, Sequence[Any]] = {}
    """For a table's categorical columns, the values that the model knows."""
    takes_words: bool = False
    """Whether the other columns of a table may hold text too."""
    example_shape: Sequence[int] | None = None
    remote: bool = False
    recording: "Recording | None" = None
    """The rounds that led to the model, if it is a federated run."""
    batch_values: int = 2**21
    """Input values in a batch. Convolutions do best on far fewer, so that their outputs stay in the cache."""

    @abstractmethod
    def predict(self, batch: Batch) -> Answer: ...

    def answers(self, batches: Iterable[Batch]) -> Iterator[Answer]:
        """Answers for all the records, in order, though not always in the same batches."""
        return map(self.predict, batches)

    def batch_size(self, shape: Sequence[int] | None) -> int:
        return max(16, min(self.batch_values // math.prod(shape or [len(self.inputs.columns) or 1024]), 2**17))

    def confirm_unchanged(self) -> None:  # noqa: B027
        """Raise if the model is no longer the one that gave the first answers. A file cannot change."""

    def with_weights(self, weights: Mapping[str, Any]) -> "Target":
        raise InputError("That architecture cannot take other weights. Name a .pt2 or Hugging Face model.")

    def with_weights_file(self, path: Path) -> "Target":
        from safetensors.torch import load_file

        return self.with_weights(load_file(path))

    def network(self, output: OutputKind) -> "Network":
        """The model as a differentiable function of `encode`'s arrays."""
        raise UnavailableError(f"A model of the format '{self.format}' has no gradients.")

    def encode(self, batch: Batch) -> NDArray[Any]:
        """A prepared batch as one array, in which every record has the same shape."""
        return batch

    def retrained(self, batch: Batch, columns: Ints, seed: int, parameters: Mapping[str, Any]) -> Retrained:
        """A model with this one's settings, fitted afresh. `columns` are the true classes' places in the output."""
        raise UnavailableError(f"A model of the format '{self.format}' cannot be fitted again.")


class StoredAnswers(Target):
    """A model that is known only by what it once said. Its batches are positions from `locate`."""

    @abstractmethod
    def locate(self, records: Records, fingerprints: Callable[[], Hashes]) -> Ints:
        """Where each record's answer is, or -1."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def predict(self, batch: Ints) -> Floats | NDArray[Any]: ...


class NonClassifier(Target):
    """It describes itself, where a classifier is probed."""

    def predict(self, batch: Batch) -> Answer:
        raise InputError("The model is not a classifier.")

    @abstractmethod
    def describe(self) -> ModelInfo: ...


def choose_output(names: Sequence[str], declared: str | None, likely: Sequence[str] = ()) -> int:
    """The position of the output that holds the answer. `likely` are those that could be scores."""
    candidates = [declared] if declared else [name for name in names if name in USUAL_OUTPUT_NAMES]
    candidates = candidates or list(likely or names)
    if len(candidates) != 1 or candidates[0] not in names:
        raise InputError(f"The model's outputs are {listing(names)}. Declare the class scores as `output_name`.")
    return names.index(candidates[0])


def in_fixed_batches(
    forward: Callable[[NDArray[Any]], NDArray[Any]], batch: NDArray[Any], least: int, most: int | None
) -> NDArray[Any]:
    """Run a model that was exported for a range of batch sizes, padding with copies of the last record."""
    answers = []
    for start in range(0, len(batch), most or len(batch)):
        part = batch[start : start + (most or len(batch))]
        padded = part if len(part) >= least else part[np.arange(least).clip(max=len(part) - 1)]
        answer = forward(padded)
        if answer.shape[:1] != (len(padded),):
            raise InputError(
                f"The model returns shape {answer.shape} for {len(padded)} records. "
                "Export it with the batch as the first axis of its input and of its output."
            )
        answers.append(answer[: len(part)])
    return answers[0] if len(answers) == 1 else np.concatenate(answers)
