"""Lens models: where a ray lands, and which ray a pixel sees. docs/lenses.md has their formulas."""

import functools
from collections.abc import Callable

import numpy as np

from tickcam.calib.intrinsics import Intrinsics
from tickcam.calib.lens_models.base import Lens, LensModel
from tickcam.calib.lens_models.double_sphere import DoubleSphere
from tickcam.calib.lens_models.equidistant import Equidistant
from tickcam.calib.lens_models.mei import Mei
from tickcam.calib.lens_models.perspective import Perspective

__all__ = ["Lens", "invalid_pixel_fraction", "is_pinhole", "lens_of"]

_MODELS: dict[str, Callable[..., LensModel]] = {
    "pinhole": Perspective,
    "plumb_bob": Perspective,
    "rational_polynomial": Perspective,
    "equidistant": Equidistant,
    "double_sphere": DoubleSphere,
    "mei": Mei,
}
_PROBES_PER_SIDE = 96


@functools.lru_cache(maxsize=64)
def lens_of(intrinsics: Intrinsics) -> Lens:
    return Lens(intrinsics, _MODELS[intrinsics.model](*intrinsics.distortion))


def is_pinhole(intrinsics: Intrinsics) -> bool:
    """Say whether the lens keeps straight lines straight, whatever its model is called."""
    return _MODELS[intrinsics.model] is Perspective and not any(intrinsics.distortion)


def invalid_pixel_fraction(intrinsics: Intrinsics) -> float:
    """Estimate the share of pixels that see no ray, from a grid of them that includes the corners."""
    if is_pinhole(intrinsics):
        return 0.0
    sides = intrinsics.width, intrinsics.height
    u, v = np.meshgrid(*(np.linspace(0, side - 1, _PROBES_PER_SIDE) for side in sides))
    invalid = np.isnan(lens_of(intrinsics).unproject(np.stack([u, v], axis=-1))[..., 0])
    weights = np.ones(_PROBES_PER_SIDE)
    weights[[0, -1]] = 0.5  # A probe on the border stands for half a cell.
    return float(weights @ invalid @ weights / weights.sum() ** 2)
