"""The change in weights that an attribution explains."""

import torch
from torch import Tensor

from attacks.attribution.options import AttributionOptions
from attacks.corpus import Corpus
from attacks.gradients.tracing import Trace
from attacks.network import Network, Tensors

# An embedding of this many rows is taken to be of words, most of which only a few records use.
LEAST_VOCABULARY = 4096


def moved(before: Network, after: Network) -> Tensors:
    """After minus before, for each parameter that both have and that differs."""
    changes = ((name, after.parameters[name] - before.parameters[name]) for name in after.shared_with(before))
    return {name: change for name, change in changes if change.any()}


def telling_change(before: Network, after: Network, corpus: Corpus, options: AttributionOptions) -> Tensors:
    """A vocabulary that moved from a known start is used alone.

    A rare word's row moves only with the few records that hold it. Every record moves the other layers, along
    gradients that drift as it is learnt, and beside the vocabulary they add nothing but noise.
    """
    change = moved(before, after)
    large = {name: after.parameters[name] for name, rows in change.items() if rows.shape[:1] >= (LEAST_VOCABULARY,)}
    if options.by_default and large:
        example = corpus.read(torch.arange(1))
        with torch.enable_grad(), Trace(large, len(example)) as trace:
            after(example)
        words = {call.names["weight"] for call in trace.calls if call.layer.kind == "embedding"}
        if known := [name for name in large if name in words and _trained(before.parameters[name], change[name])]:
            return {name: change[name] for name in known}
    return {name: change[name] for name in options.chosen(change)} if change else {}


def _trained(start: Tensor, change: Tensor) -> bool:
    """Whether the start is known, and the change is more than saving in half precision makes."""
    return bool(start.any() and (change.abs() > start.abs() / 256 + 1e-7).any())
