"""Parse the nodes of an exported graph from their JSON."""

from collections.abc import Callable
from typing import Any

import torch

from models_registry.formats.pt2.operators import IGNORED, find_operator
from models_registry.formats.pt2.program import Node, Ref
from seepage.errors import InputError, listing

DTYPES = {
    1: torch.uint8,
    2: torch.int8,
    3: torch.int16,
    4: torch.int32,
    5: torch.int64,
    6: torch.float16,
    7: torch.float32,
    8: torch.float64,
    10: torch.complex64,
    11: torch.complex128,
    12: torch.bool,
    13: torch.bfloat16,
}
MEMORY_FORMATS = {
    1: torch.contiguous_format,
    2: torch.channels_last,
    3: torch.channels_last_3d,
    4: torch.preserve_format,
}
STRIDED = 7
KEYWORD = 2
MOST_NODES = 200_000
# What `with torch.no_grad()` inside `forward` becomes. It does not change the values.
NO_GRAD = "torch.ops.higher_order.wrap_with_set_grad_enabled"

_SCALARS: dict[str, Callable[[Any], Any]] = {
    "as_none": lambda _: None,
    "as_bool": bool,
    "as_int": int,
    "as_float": float,
    "as_string": str,
    "as_name": lambda name: Ref(str(name)),
    "as_tensor": lambda tensor: Ref(str(tensor["name"])),
    "as_complex": lambda number: complex(float(number["real"]), float(number["imag"])),
    "as_scalar_type": DTYPES.__getitem__,
    "as_memory_format": MEMORY_FORMATS.__getitem__,
    "as_layout": {STRIDED: torch.strided}.__getitem__,
}
_UNIONS = ("as_sym_int", "as_sym_float", "as_sym_bool", "as_optional_tensor")
_NESTED = {"as_nested_tensors": "as_tensors", "as_int_lists": "as_ints", "as_float_lists": "as_floats"}


def parse_argument(argument: dict[str, Any], device: str) -> Any:
    ((kind, value),) = argument.items()
    if kind in _SCALARS:
        return _SCALARS[kind](value)
    if kind in _UNIONS:
        return parse_argument(value, device)
    if kind == "as_device":
        return torch.device(device)
    item_kind = _NESTED.get(kind, kind.removesuffix("s"))
    if item_kind == kind:
        raise InputError(f"The graph holds a {listing([kind])} value, which could run code. Export plain tensor code.")
    return [parse_argument({item_kind: item}, device) for item in value]


def parse_nodes(graph: dict[str, Any], device: str) -> list[Node]:
    raw = [node for node in _inlined(graph) if node["target"] not in IGNORED]
    if len(raw) > MOST_NODES:
        raise InputError(f"The graph has over {MOST_NODES:,} operators. Export it without unrolling its loops.")
    operators = {target: find_operator(target) for target in {node["target"] for node in raw}}
    if refused := sorted(target for target, operator in operators.items() if operator is None):
        raise InputError(
            f"The graph calls {listing(refused)}. Only allow-listed ATen operators are run, since others could run "
            "code. Export without custom operators, autocast or control flow, try "
            "`program.run_decompositions()` before saving, or export to ONNX."
        )
    return [_node(node, operators[node["target"]], device) for node in raw]


def _node(node: dict[str, Any], operator: Any, device: str) -> Node:
    arguments = [(item, parse_argument(item["arg"], device)) for item in node["inputs"]]
    results = [parse_argument(item, device) for item in node["outputs"]]
    return Node(
        target=node["target"],
        operator=operator,
        args=[value for item, value in arguments if item.get("kind") != KEYWORD],
        kwargs={item["name"]: value for item, value in arguments if item.get("kind") == KEYWORD},
        result=results[0] if len(results) == 1 else results or None,
        named={item["name"]: value for item, value in arguments},
    )


def _inlined(graph: dict[str, Any]) -> list[dict[str, Any]]:
    nodes = []
    for node in graph["nodes"]:
        if node["target"] != NO_GRAD:
            nodes.append(node)
            continue
        _, body, *passed = (item["arg"] for item in node["inputs"])
        inner = body["as_graph"]["graph"]
        nodes += [
            *_renames(passed, inner["inputs"]),
            *_inlined(inner),
            *_renames(inner["outputs"], node["outputs"]),
        ]
    return nodes


def _renames(sources: list[Any], names: list[Any]) -> list[dict[str, Any]]:
    return [
        {
            "target": "torch.ops.aten.alias.default" if "as_tensor" in source else "_operator.pos",
            "inputs": [{"name": "self", "arg": source}],
            "outputs": [name],
        }
        for source, name in zip(sources, names, strict=False)
        if source != name and "as_none" not in name
    ]
