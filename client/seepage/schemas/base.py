"""Building blocks of every schema."""

from typing import Annotated, Generic, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, StringConstraints

from seepage.errors import Fault

_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
Name = Annotated[str, StringConstraints(pattern=rf"^{_NAME}$")]
# A bare name means the model's latest version.
ModelRef = Annotated[str, StringConstraints(pattern=rf"^{_NAME}(:[0-9]{{1,9}})?$")]
Text = Annotated[str, StringConstraints(max_length=500, pattern=r"^[^\x00]*$")]

Access = Literal["labels", "scores", "weights", "training"]
Verdict = Literal["pass", "fail", "inconclusive"]


class Reply(BaseModel):
    """Sent by the service. Unknown fields are ignored, so an old client reads a new service."""

    model_config = ConfigDict(use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True)


class Request(Reply):
    """Sent by a user. An unknown field is probably misspelt, so it is refused."""

    model_config = ConfigDict(extra="forbid")


Item = TypeVar("Item")


class Page(Reply, Generic[Item]):
    items: list[Item]
    next_cursor: str | None = None
    """Pass it as `cursor` to get the next page. Null on the last page."""


class Problem(Reply):
    """An RFC 9457 problem."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[Fault] = []
