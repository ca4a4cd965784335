"""Attacks, model formats and protocols each declare themselves when their file is imported."""

import importlib
import pkgutil
from types import ModuleType


def import_all(package: ModuleType) -> None:
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
