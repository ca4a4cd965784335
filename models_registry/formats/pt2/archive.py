"""Read a `Program` and the description of its input from a .pt2 archive."""

import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from models_registry.archives import contents, open_zip
from models_registry.formats.pt2.graph import DTYPES, STRIDED, parse_nodes
from models_registry.formats.pt2.program import Program
from models_registry.target import choose_output
from seepage.errors import InputError, listing

MOST_JSON_BYTES = 2**28
EXPORT = (
    "program = torch.export.export(model.eval(), (x[:2],), dynamic_shapes=({0: torch.export.Dim.AUTO},)); "
    "torch.export.save(program, 'model.pt2')"
)
STORED = {"parameter": "parameter_name", "buffer": "buffer_name", "tensor_constant": "tensor_constant_name"}


@dataclass(frozen=True)
class Signature:
    dtype: torch.dtype
    shape: list[int | None]
    """Of one record."""
    example_shape: list[int]
    least_batch: int
    most_batch: int | None


class Archive:
    def __init__(self, path: Path) -> None:
        self._zip = open_zip(path)
        self._entries = contents(self._zip)
        graphs = [name for name in self._entries if re.fullmatch(r"models/[^/]+\.json", name)]
        if any(name.startswith("data/aotinductor/") for name in self._entries):
            raise InputError(f"The archive holds compiled code, which is never run. Export it plainly: {EXPORT}")
        self._name = Path(graphs[0]).stem if graphs else ""
        if len(graphs) != 1 or f"data/weights/{self._name}_weights_config.json" not in self._entries:
            raise InputError(
                "The archive must hold one program with raw weights. Older releases of torch pickle the weights, "
                f"which could run code. Export it with torch 2.10 or later: {EXPORT}"
            )
        if "byteorder" in self._entries and self._read("byteorder") != b"little":
            raise InputError("The archive was written on a big-endian machine. Export it on a little-endian one.")
        self._model = self._json(graphs[0])
        self._graph = self._model["graph_module"]["graph"]
        self._specs = [next(iter(spec.items())) for spec in self._model["graph_module"]["signature"]["input_specs"]]

    def program(self, device: str, output_name: str | None) -> Program:
        if odd := {kind for kind, _ in self._specs} - {*STORED, "user_input", "constant_input"}:
            raise InputError(f"The program takes {listing(odd)} inputs, which could run code. Export plain tensors.")
        nodes = parse_nodes(self._graph, device)
        tensors, aliases = self._tensors(device)
        stored = [
            (kind, spec["arg"]["name"], aliases[spec[STORED[kind]]]) for kind, spec in self._specs if kind in STORED
        ]
        return Program(
            nodes=nodes,
            tensors=tensors,
            parameters=list(dict.fromkeys(name for kind, _, name in stored if kind == "parameter")),
            state=[
                aliases[spec[STORED[kind]]]
                for kind, spec in self._specs
                if kind == "parameter" or (kind == "buffer" and spec["persistent"])
            ],
            aliases=aliases,
            bindings={value: name for _, value, name in stored},
            input=self.inputs[0],
            further=self.inputs[1:],
            output=self._output(output_name),
        )

    def signature(self, position: int = 0) -> Signature:
        meta = self._graph["tensor_values"][self.inputs[position]]
        batch, *sizes = meta["sizes"]
        least = most = batch.get("as_int")
        if least is None:
            # The expression is only searched for its symbol's name. torch would evaluate it.
            symbol = re.search(r"\b[su]\d+\b", batch["as_expr"]["expr_str"])
            limits = self._model["range_constraints"].get(symbol and symbol[0], {})
            least, most = max(limits.get("min_val") or 0, 2), limits.get("max_val")
        return Signature(
            dtype=DTYPES[meta["dtype"]],
            shape=[size.get("as_int") for size in sizes],
            example_shape=[int((size["as_expr"]["hint"] if "as_expr" in size else size)["as_int"]) for size in sizes],
            least_batch=int(least),
            most_batch=None if most is None else int(most),
        )

    @cached_property
    def inputs(self) -> list[str]:
        return [
            spec["arg"]["as_tensor"]["name"]
            for kind, spec in self._specs
            if kind == "user_input" and "as_tensor" in spec["arg"]
        ]

    @property
    def denoises(self) -> bool:
        """Whether it takes images, then one value for each, and perhaps a class for each."""
        ranks = [len(self._graph["tensor_values"][name]["sizes"]) for name in self.inputs]
        return ranks in ([4, 1], [4, 1, 1])

    def _output(self, declared: str | None) -> str:
        module = self._model["graph_module"]
        returned = [spec["user_output"]["arg"] for spec in module["signature"]["output_specs"] if "user_output" in spec]
        keys = json.loads(json.loads(module["module_call_graph"][0]["signature"]["out_spec"])[1]["context"] or "null")
        if not isinstance(keys, list) or len(keys) != len(returned):
            keys = range(len(returned))
        outputs = {
            str(key): arg["as_tensor"]["name"] for key, arg in zip(keys, returned, strict=True) if "as_tensor" in arg
        }
        metas = {key: self._graph["tensor_values"][value] for key, value in outputs.items()}
        scores = [
            key for key, meta in metas.items() if len(meta["sizes"]) == 2 and DTYPES[meta["dtype"]].is_floating_point
        ]
        return list(outputs.values())[choose_output(list(outputs), declared, scores)]

    def _tensors(self, device: str) -> tuple[dict[str, Tensor], dict[str, str]]:
        tensors: dict[str, Tensor] = {}
        aliases: dict[str, str] = {}
        first_name: dict[str, str] = {}
        for folder in ("weights", "constants"):
            config = f"data/{folder}/{self._name}_{folder}_config.json"
            for name, entry in self._json(config)["config"].items():
                meta = entry["tensor_meta"]
                if entry["use_pickle"] or meta is None or meta["layout"] != STRIDED:
                    raise InputError(
                        f"{listing([name])} is stored as a pickled object, which could run code. Export the model "
                        "with plain tensors: no quantised, sparse or subclassed weights."
                    )
                file = f"data/{folder}/{entry['path_name']}"
                identity = json.dumps([file, meta["sizes"], meta["strides"], meta["storage_offset"]])
                aliases[name] = first_name.setdefault(identity, name)
                if aliases[name] == name:
                    tensors[name] = self._tensor(file, meta).to(device)
        return tensors, aliases

    def _tensor(self, file: str, meta: dict[str, Any]) -> Tensor:
        raw, dtype = bytearray(self._read(file)), DTYPES[meta["dtype"]]
        storage = torch.frombuffer(raw, dtype=dtype) if raw else torch.empty(0, dtype=dtype)
        sizes, strides = ([item["as_int"] for item in meta[key]] for key in ("sizes", "strides"))
        # as_strided refuses a view that reaches past the bytes. The copy is aligned, which kernels are faster on.
        return storage.as_strided(sizes, strides, meta["storage_offset"]["as_int"]).clone()

    def _read(self, name: str) -> bytes:
        return self._zip.read(self._entries[name])

    def _json(self, name: str) -> Any:
        if self._entries[name].file_size > MOST_JSON_BYTES:
            raise InputError(f"The archive's '{name}' is over {MOST_JSON_BYTES >> 20} MiB. Export a smaller graph.")
        return json.loads(self._read(name))
