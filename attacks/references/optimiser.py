"""torch's fused optimiser kernels, called directly: on a small network its classes cost as much as the step."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from seepage.schemas.recipes import Training


class Optimiser:
    def __init__(self, weights: Sequence[Tensor], training: Training) -> None:
        self._weights, self._training = [weight.detach() for weight in weights], training
        moments = (1 if training.momentum else 0) if training.optimizer == "sgd" else 2
        self._moments = [[torch.zeros_like(weight) for weight in self._weights] for _ in range(moments)]
        self._count = torch.zeros((), device=weights[0].device)

    def step(self, gradients: Sequence[Tensor], rate: float) -> None:
        # The kernels pair values by their place in memory.
        training, gradients = self._training, [gradient.contiguous() for gradient in gradients]
        common = {"lr": rate, "weight_decay": training.weight_decay, "maximize": False}
        if training.optimizer == "sgd":
            momenta = self._moments[0] if self._moments else []
            own = {"momentum": training.momentum, "nesterov": training.nesterov, "dampening": 0.0}
            torch._fused_sgd_(self._weights, gradients, momenta, is_first_step=False, **own, **common)  # type: ignore[call-overload]
            return
        self._count += 1
        kernel = torch._fused_adam_ if training.optimizer == "adam" else torch._fused_adamw_
        own = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False}
        kernel(self._weights, gradients, *self._moments, [], [self._count] * len(gradients), **own, **common)  # type: ignore[call-overload]


def rate_at(training: Training, epochs_done: float) -> float:
    """Warm-up and `linear` change with each batch, and the other schedules with each epoch, as is usual for each."""
    warmup, whole = training.warmup_epochs, math.floor(epochs_done)
    if epochs_done < warmup:
        return training.learning_rate * epochs_done / warmup
    rest = training.epochs - warmup
    shares = {
        "constant": 1.0,
        "cosine": (1 + math.cos(math.pi * max(whole - warmup, 0) / rest)) / 2,
        "linear": 1 - (epochs_done - warmup) / rest,
        "step": training.gamma ** sum(whole >= milestone for milestone in training.milestones),
    }
    return training.learning_rate * shares[training.schedule]
