"""The manifest of a recorded federated run."""

from typing import Annotated, Final, Literal, Self

from pydantic import Field, StringConstraints, model_validator

from seepage.schemas.base import Reply, Request, Text

MANIFEST = "manifest.json"
FORMAT: Final = "seepage-federated-run"
# Beside the manifest, so that it can name nothing outside its own folder.
FileName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,200}$")]


class RunInfo(Reply):
    rounds: list[int]
    clients: list[str]


class Round(Request):
    round: int = Field(ge=0, lt=10**9)
    sent: FileName
    """The global weights that the round started from."""
    uploads: dict[Text, FileName] = Field({}, max_length=5000)
    """By client. Under secure aggregation there are none."""
    aggregate: FileName


class Manifest(Request):
    format: Literal["seepage-federated-run"] = FORMAT
    version: Literal[1] = 1
    rounds: list[Round] = Field(min_length=1, max_length=10_000)

    @model_validator(mode="after")
    def _rounds_differ(self) -> Self:
        if len({entry.round for entry in self.rounds}) < len(self.rounds):
            raise ValueError("A round is listed twice")
        return self

    @property
    def info(self) -> RunInfo:
        clients = sorted({client for entry in self.rounds for client in entry.uploads})
        return RunInfo(rounds=sorted(entry.round for entry in self.rounds), clients=clients)
