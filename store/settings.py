"""Every setting of the service. Each is read from `SEEPAGE_` and its name in capitals."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    HttpUrl,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

CommaList = Annotated[list[str], NoDecode]
Secret = Annotated[SecretStr, Field(min_length=24)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SEEPAGE_", env_ignore_empty=True, hide_input_in_errors=True)

    data_dir: Path = Field(Path("~/.local/share/seepage"), validate_default=True)
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    blob_url: Annotated[str, Field(pattern=r"^s3://[^/]+")] | None = None
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    public_url: HttpUrl | None = None
    admin_key: Secret | None = None
    secret_key: Secret | None = Field(None, validate_default=True)

    device: Literal["auto", "cpu", "cuda"] = "auto"
    concurrency: PositiveInt = 1
    spare_slots: NonNegativeInt = 2
    heartbeat_file: Path | None = None
    lease_seconds: float = Field(30, ge=3)
    max_attempts: PositiveInt = 3
    job_seconds: PositiveFloat = 24 * 3600
    registration_seconds: PositiveFloat = 3600
    runner_memory_mb: PositiveInt = 16 * 1024
    max_upload_mb: PositiveInt = 20 * 1024
    max_queued_jobs: PositiveInt = 10_000
    requests_per_minute: PositiveInt = 60_000

    cache_days: PositiveFloat = 30
    result_days: PositiveFloat | None = None
    dataset_days: PositiveFloat | None = None

    allowed_hosts: CommaList = []
    allowed_s3_prefixes: CommaList = []

    @field_validator("allowed_hosts", "allowed_s3_prefixes", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value

    @field_validator("secret_key")
    @classmethod
    def _shared(cls, key: SecretStr | None, others: ValidationInfo) -> SecretStr | None:
        if key is None and others.data.get("blob_url"):
            raise ValueError("it is needed with SEEPAGE_BLOB_URL, since the processes then share no folder")
        return key

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().resolve()
