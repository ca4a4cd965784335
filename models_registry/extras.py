"""Heavy libraries that are installed only where they are wanted."""

import importlib
from types import ModuleType

from seepage.errors import InputError


def require(module: str, packages: str, extra: str) -> ModuleType:
    """Import it, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"This needs {module}, which is not installed where the service runs. Run `pip install {packages}` "
            f"in the service's environment, or install Seepage with the `{extra}` extra."
        ) from error
