"""Which images do the candidates copy? After Carlini et al., Extracting Training Data from Diffusion Models.

d(g, x)  the root mean square difference, or for a large image the largest of 16 tiles'
L(g)     d(g, nearest image) / (0.5 * the mean d to the 50 nearest images)
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from attacks.arrays import Floats, Ints
from attacks.products import inner
from seepage.schemas.reports import Clique

Pixels = NDArray[np.uint8]
"""(images, channels, height, width)."""
Points = NDArray[Any]
"""(images, tiles, values), as pixels or as floats."""
Space = Callable[[Pixels], Points]

NEIGHBOURS, ALPHA = 50, 0.5
# Larger images are compared in tiles, at this size.
THUMBNAIL, TILES = 64, 4
# Near-copies within a set are each other's neighbours, which would hide a copy of them. So the neighbours count as
# no nearer than this share of the candidate's own contrast.
LEAST_SPREAD = 0.3
CLIQUE_SIZE, CLIQUE_DISTANCE = 10, 0.05
BLOCK_VALUES = 2**24


def to_pixels(images: Tensor) -> Pixels:
    return (images.clamp(-1, 1) * 127.5 + 127.5).round().byte().cpu().numpy()


def thumbnails(pixels: Pixels) -> Pixels:
    if max(pixels.shape[-2:]) <= THUMBNAIL:
        return pixels
    return adaptive_avg_pool2d(torch.tensor(pixels, dtype=torch.float32), THUMBNAIL).round().byte().numpy()


def pixel_space(pixels: Pixels) -> Points:
    if (small := thumbnails(pixels)) is pixels:
        return pixels.reshape(len(pixels), 1, -1)
    tiled = small.reshape(len(small), -1, TILES, THUMBNAIL // TILES, TILES, THUMBNAIL // TILES)
    return tiled.transpose(0, 2, 4, 1, 3, 5).reshape(len(small), TILES**2, -1)


@dataclass(frozen=True)
class Gallery:
    """Images to match against. They are read a block at a time, so `points` may be a mapped file of any size."""

    points: Points
    rows: Ints
    """The ones that belong to it."""
    device: str = "cpu"

    def nearest(self, candidates: Points) -> tuple[Floats, Ints]:
        """(candidates, up to 50): the distances to the nearest images, rising, and their positions in `rows`."""
        size = max(min(BLOCK_VALUES // self.points[0].size, 4096), 1)
        parts = [self._nearest(candidates[at : at + size], size) for at in range(0, len(candidates), size)]
        distances, positions = (torch.cat(column).cpu().numpy() for column in zip(*parts, strict=True))
        return distances, positions

    def match(self, candidates: Points) -> tuple[Floats, Ints]:
        """Each candidate's L, and the position of its nearest image."""
        distances, positions = self.nearest(candidates)
        blocks = np.array_split(candidates, max(candidates.size // BLOCK_VALUES, 1))
        contrast = np.concatenate([self._tensor(block).flatten(1).std(1).cpu().numpy() for block in blocks])
        spread = np.maximum(distances.mean(axis=1), (LEAST_SPREAD * contrast).clip(min=1e-6))
        return distances[:, 0] / (ALPHA * spread), positions[:, 0]

    def _nearest(self, candidates: Points, size: int) -> tuple[Tensor, Tensor]:
        ours = self._tensor(candidates)
        best, where = ours.new_empty(len(ours), 0), ours.new_empty(len(ours), 0, dtype=torch.long)
        for at in range(0, len(self.rows), size):
            squares = _squares(ours, self._tensor(self.points[self.rows[at : at + size]]))
            found, positions = squares.topk(min(NEIGHBOURS, squares.shape[1]), largest=False, sorted=False)
            best, kept = torch.cat([best, found], 1).topk(min(NEIGHBOURS, at + squares.shape[1]), largest=False)
            where = torch.cat([where, positions + at], 1).gather(1, kept)
        return best.clamp(min=0).sqrt(), where

    def _tensor(self, points: Points) -> Tensor:
        """Pixels on a scale of 1, and centred so that the products lose no precision."""
        values = torch.tensor(points, device=self.device).float()
        return values.div_(255).sub_(0.5) if points.dtype == np.uint8 else values


def _squares(ours: Tensor, theirs: Tensor) -> Tensor:
    """The mean squared difference of each pair, in the tile where it is largest."""
    worst = None
    for left, right in zip(ours.unbind(1), theirs.unbind(1), strict=True):
        squares = inner(-2 * left, right.contiguous(), right.square().sum(1)).add_(left.square().sum(1, keepdim=True))
        worst = squares if worst is None else torch.maximum(worst, squares)
    assert worst is not None
    return worst.div_(ours.shape[2])


def find_cliques(points: Points, device: str = "cpu") -> list[Clique]:
    """Without a training set: groups of ten or more candidates that are all nearly the same, the largest first."""
    gallery = Gallery(points, np.arange(len(points)), device)
    distances, neighbours = gallery.nearest(points)
    near = distances < CLIQUE_DISTANCE
    found: list[Clique] = []
    for seed in np.argsort(-near.sum(1), kind="stable")[: (near.sum(1) >= CLIQUE_SIZE).sum()]:
        if found:
            earlier = Gallery(points, np.array([clique.candidate for clique in found]), device)
            if earlier.nearest(points[seed, None])[0].min() < 2 * CLIQUE_DISTANCE:
                continue
        group = gallery._tensor(points[neighbours[seed][near[seed]]])
        apart = _squares(group, group).clamp(min=0).sqrt().cpu().numpy()
        # Drop whichever is far from the most others, until none is far from any.
        while (far := (apart >= CLIQUE_DISTANCE).sum(1)).any():
            apart = np.delete(np.delete(apart, far.argmax(), 0), far.argmax(), 1)
        if (size := len(apart)) >= CLIQUE_SIZE:
            found.append(Clique(size=size, mean_distance=apart.sum() / (size**2 - size), candidate=seed))
    return found
