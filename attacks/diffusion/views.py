"""MGE's four random, differentiable views, after DiffAugment. At a `strength` of 1 they are as strong as there."""

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample


def augmented(images: Tensor, draws: Tensor, strength: float) -> Tensor:
    """One view after the other along the batch. `draws` is (images, views, 3), uniform in [-1, 1]."""
    views = [view(images, own, strength) for view, own in zip(VIEWS, draws.unbind(1), strict=False)]
    return torch.cat(views) if views else images


def _colour(images: Tensor, draws: Tensor, strength: float) -> Tensor:
    brightness, saturation, contrast = (strength * draws).T[..., None, None, None]
    images = images + saturation * (images - images.mean(1, keepdim=True))
    return images + brightness / 2 + contrast / 2 * (images - images.mean((1, 2, 3), keepdim=True))


def _scale(images: Tensor, draws: Tensor, strength: float) -> Tensor:
    return _warped(images, 1 + 0.2 * strength * draws[:, 0], torch.zeros_like(draws[:, :2]))


def _translation(images: Tensor, draws: Tensor, strength: float) -> Tensor:
    # The grid runs from -1 to 1, so this is up to an eighth of the side.
    return _warped(images, torch.ones_like(draws[:, 0]), strength / 4 * draws[:, :2])


def _cutout(images: Tensor, draws: Tensor, strength: float) -> Tensor:
    rows, columns = (
        (torch.linspace(-1, 1, side, device=images.device) - draws[:, axis, None]).abs() < strength / 2
        for axis, side in enumerate(images.shape[-2:])
    )
    return images * ~(rows[:, None, :, None] & columns[:, None, None, :])


def _warped(images: Tensor, zoom: Tensor, shift: Tensor) -> Tensor:
    affine = torch.cat([torch.diag_embed(zoom[:, None].expand(-1, 2)), shift[..., None]], dim=2)
    grid = affine_grid(affine, list(images.shape), align_corners=False)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)


VIEWS = (_colour, _scale, _translation, _cutout)
