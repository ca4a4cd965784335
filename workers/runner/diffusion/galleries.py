"""The training images and their control, made ready for matching. Only grading ever reads them."""

from collections.abc import Iterator
from functools import cached_property
from itertools import zip_longest

import numpy as np

from attacks.arrays import Ints, scramble
from attacks.diffusion.haul import Search, Side
from attacks.diffusion.matching import Gallery, Pixels, Points, Space, pixel_space, to_pixels
from attacks.pool import Draw
from models_registry.image_models import Encoder
from workers.runner.diffusion.opened import Diffusion
from workers.runner.inspecting import open_model
from workers.runner.signals import on_disk

MOST_PROMPTS = 100_000


class Galleries:
    def __init__(self, diffusion: Diffusion) -> None:
        self._diffusion, self._opener = diffusion, diffusion.opener
        self.extremes: list[float] = []
        """The least and greatest value of every batch that was read."""

    @cached_property
    def rows(self) -> dict[Side, Ints]:
        """Each image once, in random order. One that is on both sides counts as a member."""
        opener, distinct = self._opener, []
        for fingerprints in opener.prints:
            _, rows = np.unique(scramble(fingerprints, opener.task.request.seed, Draw.CONTROL), return_index=True)
            distinct.append(rows)
        if len(distinct) < 2:
            return {"members": distinct[0]} if distinct else {}
        members, others = distinct[0], distinct[1][~np.isin(distinct[1], opener.selection.shared_rows[1])]
        size = min(len(members), len(others))
        return {"members": members, "compared": members[:size], "control": others[:size]}

    @cached_property
    def rising(self) -> dict[Side, Ints]:
        """The same rows, in the order of the galleries."""
        return {side: np.sort(rows) for side, rows in self.rows.items()}

    @cached_property
    def prompts(self) -> list[str]:
        """Taken in turn. Captions come from the members and from the control alike."""
        diffusion, given = self._diffusion, self._opener.task.request.prompts
        if diffusion.target.classes:
            return list(map(str, range(len(diffusion.target.classes))))
        if given or diffusion.target.conditioning != "text" or not (self.rows and diffusion.captioned):
            return given or [""]
        sides = [self.rows[side][:MOST_PROMPTS] for side in self.rows if side != "compared"]
        captions = [diffusion.captions(index, rows) for index, rows in enumerate(sides)]
        return list(dict.fromkeys(text for pair in zip_longest(*captions) for text in pair if text is not None))

    @cached_property
    def search(self) -> Search:
        task = self._opener.task
        spaces: list[Space] = [pixel_space]
        if task.embedding is not None:
            encoder = open_model(task.embedding.source, task.device)
            assert isinstance(encoder, Encoder)
            spaces.append(encoder.embed)
        galleries: dict[Side, list[Gallery]] = {}
        for side, rows in self.rising.items():
            if side != "compared":
                points = [self._points(side, space) for space in spaces]
            if side == "compared" and len(rows) == len(self.rows["members"]):
                galleries[side] = galleries["members"]
            else:
                held = self.rising["members" if side == "compared" else side]
                galleries[side] = [Gallery(part, np.searchsorted(held, rows), task.device) for part in points]
        return Search(spaces, galleries, self.rising.get("members", np.arange(0)), task.device)

    def sources(self, rows: Ints) -> dict[int, Pixels]:
        rising = np.unique(rows)
        images = (image for batch in self._diffusion.pictures(0, rising) for image in to_pixels(batch))
        return dict(zip(rising.tolist(), images, strict=True))

    def _points(self, side: Side, space: Space) -> Points:
        def placed() -> Iterator[Points]:
            for images in self._diffusion.pictures(side == "control", self.rising[side]):
                self.extremes += map(float, images.aminmax())
                yield space(to_pixels(images))

        return on_disk(placed())
