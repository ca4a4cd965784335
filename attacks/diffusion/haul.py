"""Keep count of what an extraction finds, as its batches come in any order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from attacks.arrays import Floats, Ints
from attacks.diffusion.matching import Gallery, Pixels, Points, Space, find_cliques, pixel_space, thumbnails
from attacks.grading.extraction import exact_test
from seepage.schemas.jobs import Tally
from seepage.schemas.reports import Clique, ExtractedImage, Matches

Side = Literal["members", "compared", "control"]
CLOSE, NEAR_VERBATIM = 0.7, 0.5
MOST_IMAGES = 256
POINTS = 12


@dataclass(frozen=True)
class Search:
    spaces: Sequence[Space]
    galleries: Mapping[Side, Sequence[Gallery]]
    """One for each space. Where the control is as large as the members, `compared` is the same object as they."""
    rows: Ints
    """Of each image of the members' gallery, in its file."""
    device: str = "cpu"


class Haul:
    def __init__(self, search: Search, cut: float) -> None:
        self._search, self._cut, self.candidates = search, cut, 0
        sizes = {side: len(galleries[0].rows) for side, galleries in search.galleries.items()}
        self.best: dict[Side, Floats] = {side: np.full(size, np.inf) for side, size in sizes.items()}
        """For each image, the least L of the candidates that are nearest to it."""
        self._first = {side: np.full(size, np.inf) for side, size in sizes.items()}
        self._copies: dict[int, tuple[float, int, Pixels]] = {}
        self._drawn: dict[int, tuple[Pixels, Points]] = {}

    def add(self, start: int, pixels: Pixels) -> None:
        """Candidates from number `start` on. A mirrored copy counts, since training usually mirrors images."""
        self.candidates += len(pixels)
        if "members" not in self.best:
            self._drawn[start] = thumbnails(pixels), pixel_space(pixels)
            return
        both = np.concatenate([pixels, pixels[..., ::-1]])
        points, numbers, done = [space(both) for space in self._search.spaces], np.arange(len(pixels)), {}
        for side, galleries in self._search.galleries.items():
            if id(galleries) not in done:
                found = [gallery.match(part) for gallery, part in zip(galleries, points, strict=True)]
                ratios, nearest = (np.concatenate(part).reshape(-1, len(pixels)) for part in zip(*found, strict=True))
                done[id(galleries)] = ratios.min(0), nearest[ratios.argmin(0), numbers]
            ratios, nearest = done[id(galleries)]
            matched = np.flatnonzero(ratios < self._cut)
            np.minimum.at(self.best[side], nearest, ratios)
            np.minimum.at(self._first[side], nearest[matched], start + matched)
            for at in matched if side == "members" else ():
                self._keep(int(nearest[at]), (float(ratios[at]), start + int(at), pixels[at].copy()))

    def tally(self, candidates: float = np.inf) -> Tally:
        found = {side: int((first < candidates).sum()) for side, first in self._first.items()}
        return Tally(
            candidates=min(candidates, self.candidates),
            extracted=found.get("members", 0),
            control_matches=found.get("control", 0),
        )

    def outcome(self, base: "Haul | None") -> tuple[dict[str, Any], dict[int, Pixels]]:
        """The fields of an `ExtractionResult` that matching gives, and its images by candidate."""
        members, compared, control = self._matches(None)
        copies = sorted(self._copies.items(), key=lambda item: item[1][:2])
        cliques, shown = self._cliques() if self._drawn else ([], {number: image for _, (_, number, image) in copies})
        steps = np.unique(np.geomspace(min(16, self.candidates), self.candidates, POINTS).round().astype(int))
        beyond = self._matches(base) if base and members else None
        return {
            **dict(self.tally()),
            "extracted": members.matched if members else len(cliques),
            "members": members,
            "compared": compared,
            "control": control,
            "p_value": compared and control and exact_test(compared.matched, control.matched, control.records),
            "beyond_base": beyond,
            "base_matches": members.matched - beyond[0].matched if members and beyond and beyond[0] else None,
            "progression": [self.tally(int(step)) for step in steps] if members else [],
            "images": [
                ExtractedImage(row=self._search.rows[at], distance=ratio, candidate=number)
                for at, (ratio, number, _) in copies
            ],
            "cliques": cliques[:MOST_IMAGES],
        }, shown

    def _keep(self, position: int, copy: tuple[float, int, Pixels]) -> None:
        if position not in self._copies or copy[:2] < self._copies[position][:2]:
            self._copies[position] = copy
        if len(self._copies) > MOST_IMAGES:
            del self._copies[max(self._copies, key=lambda at: self._copies[at][:2])]

    def _matches(self, base: "Haul | None") -> tuple[Matches | None, Matches | None, Matches | None]:
        found = {}
        for side, best in self.best.items():
            own = best if base is None else best[base.best[side] >= self._cut]
            matched, close, verbatim = (int((own < cut).sum()) for cut in (self._cut, CLOSE, NEAR_VERBATIM))
            found[side] = Matches(records=len(best), matched=matched, close=close, near_verbatim=verbatim)
        return found.get("members"), found.get("compared"), found.get("control")

    def _cliques(self) -> tuple[list[Clique], dict[int, Pixels]]:
        starts = sorted(self._drawn)
        pixels, points = (np.concatenate([self._drawn[start][part] for start in starts]) for part in (0, 1))
        numbers = np.concatenate([start + np.arange(len(self._drawn[start][0])) for start in starts]).tolist()
        found = find_cliques(points, self._search.device)
        shown = {numbers[clique.candidate]: pixels[clique.candidate] for clique in found[:MOST_IMAGES]}
        return [clique.model_copy(update={"candidate": numbers[clique.candidate]}) for clique in found], shown
