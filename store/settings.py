"""Every setting of the service. Each is read from `SEEPAGE_` and its name in capitals."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, HttpUrl, PositiveFloat, PositiveInt, SecretStr, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

CommaList = Annotated[list[str], NoDecode]
Secret = Annotated[SecretStr, Field(min_length=24)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="SEEPAGE_", env_ignore_empty=True, hide_input_in_errors=True)

    data_dir: Path = Field(Path("~/.local/share/seepage"), validate_default=True)
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    public_url: HttpUrl | None = None
    admin_key: Secret | None = None
    secret_key: Secret | None = None

    device: Literal["auto", "cpu", "cuda"] = "auto"
    concurrency: PositiveInt = 1
    heartbeat_file: Path | None = None
    lease_seconds: float = Field(30, ge=3)
    max_attempts: PositiveInt = 3
    job_seconds: PositiveFloat = 24 * 3600
    registration_seconds: PositiveFloat = 3600
    runner_memory_mb: PositiveInt = 16 * 1024
    max_upload_mb: PositiveInt = 20 * 1024

    allowed_hosts: CommaList = []
    allowed_s3_prefixes: CommaList = []

    @field_validator("allowed_hosts", "allowed_s3_prefixes", mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        return [item.strip() for item in value.split(",") if item.strip()] if isinstance(value, str) else value

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().resolve()
