"""Building blocks of every schema."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Generic, Literal, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, GetJsonSchemaHandler, StringConstraints

from seepage.errors import Fault
from seepage.schemas.docstrings import field_docstrings

_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}"
Name = Annotated[str, StringConstraints(pattern=rf"^{_NAME}$")]
# A bare name means the model's latest version.
ModelRef = Annotated[str, StringConstraints(pattern=rf"^{_NAME}(:[0-9]{{1,9}})?$")]
Text = Annotated[str, StringConstraints(max_length=500, pattern=r"^[^\x00]*$")]

Access = Literal["labels", "scores", "weights", "training"]
Sha256 = Annotated[str, StringConstraints(pattern="^[0-9a-f]{64}$")]
Verdict = Literal["pass", "fail", "inconclusive"]


def within_access(needed: Access, granted: Access | None) -> bool:
    return granted is None or get_args(Access).index(needed) <= get_args(Access).index(granted)


class Reply(BaseModel):
    """Sent by the service. Unknown fields are ignored, so an old client reads a new service."""

    model_config = ConfigDict(allow_inf_nan=False)

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        """Fields are described only here: pydantic's `use_attribute_docstrings` adds a third of a second to a start."""
        schema = handler(core_schema)
        described = field_docstrings(cls)
        for name, field in handler.resolve_ref_schema(schema)["properties"].items():
            field.update({"description": described[name]} if described.get(name) else {})
        return schema


class Request(Reply):
    """Sent by a user. An unknown field is probably misspelt, so it is refused."""

    model_config = ConfigDict(extra="forbid")


def sent_if_set(default: Any, **limits: Any) -> Any:
    """A request's field that is left out of its JSON at the default.

    A job's idempotency digest is of that JSON, so a field that a release adds must not show in it unasked.
    """
    return Field(default, exclude_if=lambda value: value == default, **limits)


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


def faults_of(errors: Iterable[Mapping[str, Any]]) -> list[Fault]:
    """From pydantic's errors. The offending value is left out, since it may be a secret."""
    faults = []
    for error in errors:
        path = [str(part) for part in error["loc"] if part not in _ALTERNATIVES]
        if error["type"] == "string_type" and "constrained-str" in error["loc"]:
            continue
        message = _PLAINER.get(error["type"], f"{error['msg'].removeprefix('Value error, ').rstrip('.')}.")
        faults.append(Fault("body" if error["type"] == "json_invalid" else ".".join(path), message))
    return faults


# A union adds the name of each alternative to the path.
_ALTERNATIVES = ("Policy", "NetworkRecipe", "BoosterRecipe", "constrained-str", "constrained-int")
_PLAINER = {
    "extra_forbidden": "There is no such field. Check its spelling.",
    "missing": "It is required. Add it.",
    "model_attributes_type": "It must be a JSON object, sent with `Content-Type: application/json`.",
}
