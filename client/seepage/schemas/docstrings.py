"""The docstrings under a class's fields, which Python itself discards."""

import ast
import inspect
import sys
from functools import cache

from pydantic import BaseModel


def field_docstrings(schema: type[BaseModel]) -> dict[str, str | None]:
    found: dict[str, str | None] = {}
    for kind in schema.__mro__[: schema.__mro__.index(BaseModel)][::-1]:
        body = _class_bodies(kind.__module__).get(kind.__name__, [])
        for place, line in enumerate(body):
            if isinstance(line, ast.AnnAssign):
                found[ast.unparse(line.target)] = ast.get_docstring(ast.Module(body[place + 1 :], []))
    return found


@cache
def _class_bodies(module: str) -> dict[str, list[ast.stmt]]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: node.body for node in tree.body if isinstance(node, ast.ClassDef)}
