"""Draw an extraction's candidates as seeded shards, which any worker may do and which outlast a restart."""

import hashlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from attacks.catalogue import Attack
from attacks.diffusion.matching import to_pixels
from attacks.diffusion.noise import Noise
from attacks.diffusion.options import MOST_CANDIDATES, ExtractionOptions
from attacks.diffusion.sampling import Drawing, survives_rounding
from attacks.evidence import AttackFailedError
from attacks.hardware import has_bfloat16
from workers.runner.diffusion.opened import Diffusion
from workers.runner.shards import SMALL_NETWORK, Shard, processes_for, run_shards

# Shards are offered this many at a time, since a budget of time has no last one.
WAVE = 128
PILOT = 8
Candidates = NDArray[np.void]
"""Each with its `image`, and its share of the shard's `calls` and `seconds`."""


class Sampler:
    def __init__(
        self, diffusion: Diffusion, attack: Attack, options: ExtractionOptions, prompts: Sequence[str]
    ) -> None:
        self._diffusion, self._attack, self._asked, self._prompts = diffusion, attack, options, prompts
        self._task, self._link = diffusion.opener.task, diffusion.opener.link
        self._size = max(diffusion.target.denoiser.meter.usual // options.siblings, 1) * options.siblings
        self._threads = torch.get_num_threads()
        settings = options.model_dump(mode="json", exclude={"candidates", "seconds", "distance"})
        self._key = diffusion.key(attack.name, settings, prompts)

    @cached_property
    def options(self) -> ExtractionOptions:
        """With what the pilot found."""
        asked = self._asked
        if not asked.uncalibrated and (asked.precision != "auto" or not has_bfloat16(self._task.device)):
            return asked.model_copy(update={"precision": asked.precision.replace("auto", "full")})
        if self._task.helping:
            found = self._link.remembered(self._key, self._pilot)
        else:
            ((_, found),) = run_shards(self._link, {self._key: self._pilot}, self._processes, helping=False)
        values = dict(zip(asked.uncalibrated, found[1:].tolist(), strict=True))
        return asked.model_copy(update=values | {"precision": "reduced" if found[0] else "full"})

    def batches(self, enough: Callable[[], bool]) -> Iterator[tuple[int, Candidates]]:
        """The number of each batch's first candidate, and the batch, as they come."""
        starts = iter(range(0, self._asked.candidates or 0, self._size))
        while not enough() and (wave := list(islice(starts, WAVE))):
            yield from self._run(wave, of_base=False, enough=enough)

    def base_batches(self, starts: Sequence[int]) -> Iterator[tuple[int, Candidates]]:
        """What the base model gives from the same noise."""
        return self._run(starts, of_base=True)

    def help(self) -> None:
        wanted = set(self._task.wanted or ())
        for of_base in (False, True):
            every = range(0, self._asked.candidates or 0, self._size)
            if starts := [start for start in every if self._name(start, of_base) in wanted]:
                for _ in self._run(starts, of_base=of_base):
                    pass

    def _run(
        self, starts: Sequence[int], *, of_base: bool, enough: Callable[[], bool] = lambda: False
    ) -> Iterator[tuple[int, Candidates]]:
        named = {self._name(start, of_base): start for start in starts}
        shards: dict[str, Shard] = {key: partial(self._draw, self.options, at, of_base) for key, at in named.items()}
        for key, found in run_shards(self._link, shards, self._processes, helping=self._task.helping, enough=enough):
            yield named[key], found

    def _numbers(self, start: int) -> range:
        return range(start, min(start + self._size, self._asked.candidates or 0))

    def _name(self, start: int, of_base: bool) -> str:
        return hashlib.sha256(f"{self._key} {self._numbers(start)} {of_base}".encode()).hexdigest()

    def _processes(self) -> int:
        return processes_for(self._task.device, small=self._diffusion.target.size <= SMALL_NETWORK)

    def _drawing(self, options: ExtractionOptions, numbers: range, of_base: bool = False) -> Drawing:
        own, base = self._diffusion.target.denoiser, self._diffusion.base
        settings: dict[str, Any] = {"guidance": options.guidance, "reduced": options.precision == "reduced"}
        denoiser = replace(base if base and of_base else own, **settings)
        prompts = [self._prompts[number // options.siblings % len(self._prompts)] for number in numbers]
        noise = Noise.of(self._task.request.seed, numbers, self._task.device)
        reference = replace(base, **settings) if base and not of_base else None
        return Drawing(denoiser, noise, prompts, reference)

    @torch.no_grad()
    def _pilot(self) -> NDArray[Any]:
        options = self._asked
        drawing = self._drawing(options, range(MOST_CANDIDATES, MOST_CANDIDATES + min(PILOT, self._size)))
        reduced = options.precision == "reduced"
        if options.precision == "auto" and has_bfloat16(self._task.device):
            reduced = survives_rounding(drawing.take([0]))
        return np.array([reduced, *options.pilot(drawing)], dtype=np.float64)

    @torch.no_grad()
    def _draw(self, options: ExtractionOptions, start: int, of_base: bool) -> Candidates:
        started, drawing = time.perf_counter(), self._drawing(options, self._numbers(start), of_base)
        meters = [denoiser.meter for denoiser in (drawing.denoiser, drawing.base) if denoiser]
        before = sum(meter.calls for meter in meters)
        images = drawing.denoiser.decoded(self._attack.run(drawing, options))
        if not images.isfinite().all():
            raise AttackFailedError("Some candidates are not finite. Lower the guidance, or set `precision` to full.")
        batch = np.empty(len(images), [("image", np.uint8, images.shape[1:]), ("calls", float), ("seconds", float)])
        batch["image"] = to_pixels(images)
        batch["calls"] = (sum(meter.calls for meter in meters) - before) / len(batch)
        batch["seconds"] = (time.perf_counter() - started) * torch.get_num_threads() / self._threads / len(batch)
        return batch
