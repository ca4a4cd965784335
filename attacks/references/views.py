"""Mirrored and shifted images: at random for training, and in a fixed list for queries."""

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from seepage.schemas.recipes import Augmentation

if TYPE_CHECKING:
    from torch import Generator, Tensor


@dataclass(frozen=True)
class Nudge:
    down: int
    right: int
    mirrored: bool

    def __call__(self, images: "Tensor") -> "Tensor":
        from torch.nn.functional import pad

        return pad(images.flip(3) if self.mirrored else images, (self.right, -self.right, self.down, -self.down))


@dataclass(frozen=True)
class RandomNudges:
    augmentation: Augmentation
    generator: "Generator"

    def __call__(self, images: "Tensor") -> "Tensor":
        import torch

        (count, _, height, width), reach = images.shape, self.augmentation.shift
        if self.augmentation.flip:
            mirrored = (torch.rand(count, generator=self.generator) < 0.5).to(images.device)
            images = torch.where(mirrored[:, None, None, None], images.flip(3), images)
        if not reach:
            return images
        crops = torch.nn.functional.pad(images, (reach,) * 4).unfold(2, height, 1).unfold(3, width, 1)
        down, right = torch.randint(2 * reach + 1, (2, count), generator=self.generator)
        return crops[torch.arange(count), :, down, right]


def usual_queries(augmentation: Augmentation) -> int:
    """A member's copies show its membership only if training saw such copies too."""
    return (5 if augmentation.shift else 1) * (2 if augmentation.flip else 1)


def query_views(augmentation: Augmentation, count: int) -> list[Nudge | None]:
    """The plain image, and then those nearest to it."""
    step = max(augmentation.shift // 2, 1)
    offsets = sorted(itertools.product(range(-3, 4), repeat=2), key=lambda pair: pair[0] ** 2 + pair[1] ** 2)
    sides = (False, True) if augmentation.flip or count > len(offsets) else (False,)
    nudges = [Nudge(down * step, right * step, mirrored) for down, right in offsets for mirrored in sides]
    return [None, *nudges[1:count]]
