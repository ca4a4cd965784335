"""The networks on which gradient norms are timed. Random records stand in for the data, which the time ignores."""

import time
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor, nn

from benchmarks import cifar

RECORDS, BATCHES = 2048, (64, 128, 256, 512, 2048)


def cases() -> dict[str, tuple[nn.Module, Tensor, Tensor]]:
    torch.manual_seed(0)
    layers = [layer for pair in pairwise((600, 1024, 512, 256, 128, 100)) for layer in (nn.Linear(*pair), nn.Tanh())]
    labels = torch.randint(100, (RECORDS,))
    return {
        "Purchase100 architecture": (nn.Sequential(*layers[:-1]), torch.rand(RECORDS, 600).round(), labels),
        "CIFAR CNN": (cifar.cnn(100), torch.randn(RECORDS, 3, 32, 32), labels),
    }


def median_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(6):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return sorted(times[1:])[2]
