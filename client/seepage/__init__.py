"""The Seepage client: wire schemas, the SDK and the command line."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seepage.client import Client
    from seepage.errors import SeepageError
    from seepage.exporting import export_model
    from seepage.holdout import reserve_holdout
    from seepage.recording import Recorder
    from seepage.schemas.jobs import JobRequest
    from seepage.service import embedded

__version__ = "0.4.0"
__all__ = ["Client", "JobRequest", "Recorder", "SeepageError", "embedded", "export_model", "reserve_holdout"]
# Imported on first use, so that `seepage --help` does not wait for them.
_HOMES = {
    "Client": "client",
    "JobRequest": "schemas.jobs",
    "Recorder": "recording",
    "SeepageError": "errors",
    "embedded": "service",
    "export_model": "exporting",
    "reserve_holdout": "holdout",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'seepage' has no attribute '{name}'")
    return getattr(import_module(f"seepage.{_HOMES[name]}"), name)
