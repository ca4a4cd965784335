"""Opacus's per-record gradient norms in each of its modes, at its best batch size. It prints JSON."""

import copy
import json
from functools import partial

import torch
from opacus.grad_sample import GradSampleModule, GradSampleModuleExpandedWeights, GradSampleModuleFastGradientClipping
from torch import Tensor, nn

from benchmarks.weights.networks import BATCHES, cases, median_seconds

MODES = {
    "ghost": partial(GradSampleModuleFastGradientClipping, use_ghost_clipping=True),
    "fast": partial(GradSampleModuleFastGradientClipping, use_ghost_clipping=False),
    "hooks": GradSampleModule,
    "expanded weights": GradSampleModuleExpandedWeights,
}
# Beyond this, the modes that build each record's gradient only run out of cache and memory.
MOST_BUILT = 256


def norms(model: nn.Module, inputs: Tensor, labels: Tensor, size: int) -> Tensor:
    """One forward and one backward pass. Ghost clipping's second backward pass, which clips, is left out."""
    found = []
    for batch, truth in zip(inputs.split(size), labels.split(size), strict=True):
        model.zero_grad(set_to_none=True)
        nn.functional.cross_entropy(model(batch), truth, reduction="sum").backward()
        if isinstance(model, GradSampleModuleFastGradientClipping):
            found.append(model.get_norm_sample())
        else:
            found.append(
                torch.stack([weight.grad_sample.flatten(1).norm(dim=1) for weight in model.parameters()]).norm(dim=0)
            )
    return torch.cat(found)


def main() -> None:
    results = {}
    for case, (network, inputs, labels) in cases().items():
        results[case] = {"seconds": {}}
        for mode, wrap in MODES.items() if "CNN" in case else [("ghost", MODES["ghost"])]:
            model = wrap(copy.deepcopy(network), loss_reduction="sum")
            sizes = [size for size in BATCHES if size <= MOST_BUILT or "CNN" not in case]
            results[case]["seconds"][mode] = min(
                median_seconds(partial(norms, model, inputs, labels, size)) for size in sizes
            )
            results[case]["norms"] = norms(model, inputs, labels, sizes[0]).tolist()
    print(json.dumps(results))


if __name__ == "__main__":
    main()
