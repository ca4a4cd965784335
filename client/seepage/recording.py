"""Record a federated run for an audit, from any training loop or from a Flower strategy."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from seepage.errors import InputError
from seepage.schemas.runs import MANIFEST, Manifest, Round

# A `state_dict`, or arrays in its order.
Weights = Mapping[str, Any] | Sequence[Any]
Strategy = TypeVar("Strategy")


class Recorder:
    def __init__(self, folder: Path | str, *, every: int = 1, names: Iterable[str] | None = None) -> None:
        """`every` thins the rounds, though the first and the latest are always there.

        `names` are the keys of the model's `state_dict`, for weights that come as bare lists of arrays.
        """
        try:
            import safetensors.numpy
        except ImportError as error:
            raise InputError("Recording needs safetensors and NumPy. Run `pip install safetensors numpy`.") from error
        self.folder, self._every, self._names = Path(folder), every, None if names is None else list(names)
        self._save, self._rounds = safetensors.numpy.save_file, list[Round]()
        if (self.folder / MANIFEST).exists():
            raise InputError(f"'{folder}' already holds a run, which would be overwritten. Name a new folder.")
        self.folder.mkdir(parents=True, exist_ok=True)

    def record(
        self, round: int, *, sent: Weights, aggregate: Weights, uploads: Mapping[Any, Weights] | None = None
    ) -> None:
        """One round: the global weights before it and after it, and what each client returned, by its name."""
        if self._rounds and round <= self._rounds[-1].round:
            raise InputError(f"Round {round} does not come after round {self._rounds[-1].round}.")
        entry = Round(
            round=round,
            sent=self._write(f"{round}-sent", sent),
            uploads={
                str(client): self._write(f"{round}-upload-{place}", weights)
                for place, (client, weights) in enumerate((uploads or {}).items())
            },
            aggregate=self._write(f"{round}-aggregate", aggregate),
        )
        spent = self._rounds.pop() if self._rounds[1:] and self._rounds[-1].round % self._every else None
        self._rounds.append(entry)
        # Swapped in whole, so that the folder is a sound run whenever training stops.
        (draft := self.folder / f".{MANIFEST}").write_text(
            Manifest(rounds=self._rounds).model_dump_json(indent=1), "utf-8"
        )
        draft.replace(self.folder / MANIFEST)
        for file in (spent.sent, spent.aggregate, *spent.uploads.values()) if spent else ():
            (self.folder / file).unlink()

    def wrap(self, strategy: Strategy, client_name: Callable[[Any], object] | None = None) -> Strategy:
        """A copy of a Flower strategy that records each round that it aggregates.

        A client is named by `client_name(reply)`, or else by the metric `client` of its reply, or its node's id.
        """
        wrapped: Any = copy.copy(strategy)
        (self._watch_messages if hasattr(wrapped, "aggregate_train") else self._watch_fits)(wrapped, client_name)
        return wrapped

    def _watch_messages(self, strategy: Any, client_name: Callable[[Any], object] | None) -> None:
        configure, aggregate, sent = strategy.configure_train, strategy.aggregate_train, {}

        def arrays_of(record: Any) -> dict[str, Any]:
            return {name: array.numpy() for name, array in record.items()}

        def usual_name(reply: Any) -> object:
            metrics = {
                name: value for record in reply.content.metric_records.values() for name, value in record.items()
            }
            return metrics.get("client", reply.metadata.src_node_id)

        def configure_train(server_round: int, arrays: Any, *others: Any, **more: Any) -> Any:
            sent[server_round] = arrays_of(arrays)
            return configure(server_round, arrays, *others, **more)

        def aggregate_train(server_round: int, replies: Any) -> Any:
            replies = list(replies)
            # Read first, since a strategy may clip the replies in place.
            uploads = {
                (client_name or usual_name)(reply): arrays_of(next(iter(reply.content.array_records.values())))
                for reply in replies
                if not reply.has_error() and reply.content.array_records
            }
            (arrays, metrics), before = aggregate(server_round, replies), sent.pop(server_round)
            if arrays is not None:
                self.record(server_round, sent=before, uploads=uploads, aggregate=arrays_of(arrays))
            return arrays, metrics

        strategy.configure_train, strategy.aggregate_train = configure_train, aggregate_train

    def _watch_fits(self, strategy: Any, client_name: Callable[[Any], object] | None) -> None:
        """Flower's older API, in which a reply is a pair of a proxy and its result."""
        from flwr.common import parameters_to_ndarrays

        configure, aggregate, sent = strategy.configure_fit, strategy.aggregate_fit, {}
        name_of = client_name or (lambda reply: reply[1].metrics.get("client", reply[0].cid))

        def configure_fit(server_round: int, parameters: Any, *others: Any, **more: Any) -> Any:
            sent[server_round] = parameters_to_ndarrays(parameters)
            return configure(server_round, parameters, *others, **more)

        def aggregate_fit(server_round: int, results: Any, failures: Any) -> Any:
            uploads = {name_of(reply): parameters_to_ndarrays(reply[1].parameters) for reply in results}
            (parameters, metrics), before = aggregate(server_round, results, failures), sent.pop(server_round)
            if parameters is not None:
                self.record(server_round, sent=before, uploads=uploads, aggregate=parameters_to_ndarrays(parameters))
            return parameters, metrics

        strategy.configure_fit, strategy.aggregate_fit = configure_fit, aggregate_fit

    def _write(self, stem: str, weights: Weights) -> str:
        import numpy as np

        if not isinstance(weights, Mapping) or list(weights) == list(map(str, range(len(weights)))):
            arrays = list(weights.values() if isinstance(weights, Mapping) else weights)
            if self._names is None or len(self._names) != len(arrays):
                raise InputError(f"{len(arrays)} arrays have no names. Give the recorder `names=model.state_dict()`.")
            weights = dict(zip(self._names, arrays, strict=True))
        plain = {name: np.array(_on_host(value), order="C") for name, value in weights.items()}
        self._save(plain, self.folder / f"{stem}.safetensors")
        return f"{stem}.safetensors"


def _on_host(value: Any) -> Any:
    if not hasattr(value, "detach"):
        return value
    # NumPy has no bfloat16.
    return (value.float() if "bfloat16" in str(value.dtype) else value).numpy(force=True)
