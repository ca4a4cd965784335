"""Models and their immutable versions."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, HttpUrl, PositiveFloat, PositiveInt, SecretStr

from seepage.schemas.base import ModelRef, Name, Reply, Request, Sha256, Text
from seepage.schemas.runs import RunInfo

AnswerKind = Literal["logits", "probabilities", "labels"]
OutputKind = Literal[AnswerKind, "images", "embeddings"]
Prediction = Literal["epsilon", "sample", "v_prediction"]
Pinned = Annotated[str, Field(pattern=r"^[\w.-]+/[\w.-]+@[0-9a-f]{40}$")]
Side = Annotated[int, Field(ge=1, le=8192)]


def _sendable(headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
    if not all(text.isascii() and text.isprintable() for text in map(SecretStr.get_secret_value, headers.values())):
        raise ValueError("A value holds a line break or a character outside ASCII. Remove it.")
    if "host" in map(str.lower, headers):
        raise ValueError("`Host` could lead to a host that is not allowed. Put the host in the URL.")
    return headers


Headers = Annotated[dict[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")], SecretStr], AfterValidator(_sendable)]


class Preprocessing(Request):
    """How an image file becomes the model's input, in this order. Arrays go to the model as they are."""

    colour: Literal["rgb", "bgr", "grey"] | None = None
    """By default grey for a model that takes one channel, and otherwise RGB."""
    resize: Side | tuple[Side, Side] | None = None
    """The shorter side, or `[height, width]`. By default the model's own size, unless there is a crop."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos"] = "bilinear"
    crop: Side | tuple[Side, Side] | None = None
    """A centre crop: one side, or `[height, width]`."""
    scale: PositiveFloat | None = None
    """What pixels of 0 to 255 are multiplied by. By default 1/255, or 1 for a model that takes integers."""
    mean: list[float] = Field([0.0], min_length=1, max_length=3)
    std: list[PositiveFloat] = Field([1.0], min_length=1, max_length=3)


class Inputs(Request):
    """What a model takes for one record."""

    kind: Literal["array", "table", "text", "image", "key"]
    """`image` is an encoded picture of any size. `key` means that stored answers are looked up."""
    shape: list[PositiveInt | None] = []
    """For an array, without the batch axis. Null is an axis of any length."""
    dtype: Literal["float16", "float32", "float64", "uint8", "int8", "int16", "int32", "int64", "bool"] = "float32"
    columns: list[Text] = []
    """For a table, in the model's order."""


class JsonMapping(Request):
    """The request and reply of an endpoint that speaks no standard protocol."""

    request: Any
    """The body. The string `$records` stands for the batch, or `$record` for one record a request."""
    outputs: Text = ""
    """The dotted path to the answers in the reply. `*` steps into every item of a list."""


class Endpoint(Request):
    url: HttpUrl
    protocol: Literal["oip", "kserve-v1", "mlflow", "huggingface", "json"] | None = None
    """By default the one that the URL's path shows."""
    mapping: JsonMapping | None = None
    input_name: Text | None = None
    batch_size: int = Field(64, ge=1, le=65536)
    concurrency: int = Field(8, ge=1, le=64)
    """Requests in flight at once."""
    rate_limit: PositiveFloat | None = None
    """Requests a second."""
    query_budget: PositiveInt = 1_000_000
    """The most records that one job may ask about."""
    timeout: float = Field(60, gt=0, le=600)
    """Seconds to wait for one reply."""


class DenoiserSpec(Request):
    """The schedule of a .pt2 network that takes a noisy image and the number of a step."""

    betas: list[Annotated[float, Field(gt=0, le=1)]] = Field(min_length=20, max_length=100_000)
    prediction: Prediction = "epsilon"


class ModelSpec(Request):
    """What the owner declares about a version. Whatever is left out is found by probing, or asked for."""

    preprocessing: Preprocessing | None = None
    max_tokens: PositiveInt | None = None
    """Where training cut texts short. By default where the saved tokenizer last did, or the model's limit."""
    classes: list[Text] | None = Field(None, min_length=2)
    """The class of each output column, as the data's labels spell it."""
    output: AnswerKind | None = None
    output_name: Text | None = None
    """Which output holds the answer, where there are several."""
    inputs: Inputs | None = None
    """What an endpoint takes, where neither it nor `sample` says."""
    endpoint: Endpoint | None = None
    hub: Pinned | None = None
    """A Hugging Face model pinned to a commit: `owner/name@commit`."""
    architecture: ModelRef | None = None
    """For bare safetensors weights, a LoRA or a federated run, the registered version whose network they fit."""
    denoiser: DenoiserSpec | None = None


class VersionRequest(ModelSpec):
    headers: Headers = {}
    """Sent with each request to the endpoint. Encrypted at rest and never returned."""
    sha256: Sha256 | None = None
    """Of a file that the project has uploaded before, in place of an upload."""
    sample: Name | None = None
    """A registered dataset that shows what the model takes."""
    predictions: list[Any] | None = Field(None, min_length=1, max_length=256)
    """The owner's own outputs for the first records of `sample`. The service must reproduce them."""


class DiffusionInfo(Reply):
    conditioning: Literal["none", "class", "text"]
    latent: bool
    adapted: bool = False
    """Whether it is a LoRA, whose base model is at hand."""


class ModelInfo(Reply):
    """What probing the model showed."""

    format: str
    inputs: Inputs
    output: OutputKind
    class_count: int | None = None
    """Null where the model's replies do not show every class."""
    classes: list[str] | None = None
    classes_ordered: bool = True
    """False where the model names its scores, so that a class has no number."""
    noise: float = 0
    """The largest change in a probability between two identical queries. 0 means repeatable."""
    accepts_missing: bool = False
    differentiable: bool = False
    """Whether the service holds its weights as a network, as a classifier or a `base` may need."""
    refittable: bool = False
    """Whether its file shows how to train another like it."""
    verified: bool = False
    """Whether the owner's predictions were reproduced."""
    seconds_per_record: float = 0
    run: RunInfo | None = None
    """For a recorded federated run."""
    diffusion: DiffusionInfo | None = None


class ModelVersion(Reply):
    model: str
    version: int
    sha256: str | None
    size: int | None
    spec: ModelSpec
    info: ModelInfo
    created_at: datetime

    @property
    def ref(self) -> str:
        return f"{self.model}:{self.version}"


class Model(Reply):
    name: str
    latest_version: int
    created_at: datetime
