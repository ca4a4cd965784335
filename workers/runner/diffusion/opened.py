"""A job's diffusion model with its base, and the job's records as that model takes them."""

from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from attacks.arrays import Floats, Ints
from attacks.diffusion.denoiser import Denoiser
from attacks.diffusion.errors import Error
from attacks.diffusion.noise import Noise
from models_registry.image_models import DiffusionTarget
from workers.runner.opened import digest, signal_key
from workers.runner.opening import Opener


class Diffusion:
    def __init__(self, opener: Opener) -> None:
        self.opener, self.model = opener, opener.models[-1]
        assert isinstance(self.model.target, DiffusionTarget)
        self.target = self.model.target

    @cached_property
    def base(self) -> Denoiser | None:
        if self.opener.base is None:
            return self.target.without_adapter
        assert isinstance(self.opener.base.target, DiffusionTarget)
        return self.opener.base.target.denoiser

    def key(self, *parts: Any) -> str:
        task, base = self.opener.task, self.opener.base
        models = [self.model.identity, base and base.identity]
        return signal_key("diffusion", task.device, models, task.request.seed, *parts, format_name="diffusers")

    def pictures(self, index: int, rows: Ints) -> Iterator[Tensor]:
        """Of the job's set at `index`."""
        data = self.opener.sets[index]
        for batch in data.records.batches(rows, self.target.denoiser.meter.batch):
            yield self.target.pictures(batch, self.model.feeds[data.dataset.name])

    @property
    def captioned(self) -> bool:
        """Captions on one side alone would tell the sides apart."""
        return all("text" in data.records.annotations.roles for data in self.opener.sets)

    def captions(self, index: int, rows: Ints) -> list[str]:
        column = self.opener.sets[index].records.annotations.read("text", rows)
        assert column is not None
        return column.texts().tolist()

    def errors(self, error: Error) -> Floats:
        """(models, records of the pool)."""
        assert isinstance(error, partial)
        opener, pool = self.opener, self.opener.selection.pool
        records = [[data.identity for data in opener.sets], digest(pool.row), opener.task.request.prompts]
        return opener.link.remembered(
            self.key(error.func.__name__, error.keywords, records), lambda: self._errors(error)
        )

    @torch.no_grad()
    def _errors(self, error: Error) -> Floats:
        pool, seed, parts, done = self.opener.selection.pool, self.opener.task.request.seed, [], 0
        denoisers, prompts = [self.target.denoiser, *filter(None, [self.base])], self._prompts()
        for index in range(len(self.opener.sets)):
            for images in self.pictures(index, pool.row[pool.source == index]):
                own, done = slice(done, done + len(images)), done + len(images)
                probe = Noise.of(seed, pool.fingerprint[own].tolist(), self.model.device).normal(*denoisers[0].shape)
                before = sum(denoiser.meter.calls for denoiser in denoisers)
                found = [
                    error(model, model.encoded(images), model.condition(prompts[own]), probe) for model in denoisers
                ]
                parts.append(torch.stack(found).cpu().numpy())
                self.model.on_answers(sum(denoiser.meter.calls for denoiser in denoisers) - before)
        return np.concatenate(parts, axis=1)

    def _prompts(self) -> list[str]:
        """For each record of the pool: its class, its caption, or else one of the job's prompts at random."""
        pool, given = self.opener.selection.pool, self.opener.task.request.prompts or [""]
        if self.target.conditioning == "class":
            return list(map(str, pool.label))
        if self.target.conditioning == "text" and self.captioned:
            sets = range(len(self.opener.sets))
            return [text for index in sets for text in self.captions(index, pool.row[pool.source == index])]
        return [given[fingerprint % len(given)] for fingerprint in pool.fingerprint.tolist()]
