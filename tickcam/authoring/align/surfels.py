"""A splat's surface as evenly spread points with normals."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tickcam.errors import InputError

SURFELS_MIN, SURFELS_MAX = 50, 20_000
_GAUSSIANS_MAX = 500_000  # More would only average each cell better.
_OPACITY_MIN = 0.05
_RADII_MAX = 8  # What lies farther out is sky, or floaters.
_CELLS_PER_RADIUS = 36
_NEIGHBOURS = 14
_BEYOND_RADII, _BEYOND_SHARE = 0.1, 0.04


class Surfels(NamedTuple):
    """They are in random order, so the first few are a fair sample of all."""

    points: np.ndarray  # (N, 3), less the centre and over the radius.
    normals: np.ndarray  # (N, 3), pointing away from most of the splat.
    flatness: np.ndarray  # (N,) from 0 to 1: how far the normal can be trusted.
    outermost: np.ndarray  # (N,) bool: next to none of the splat lies beyond it.
    centre: np.ndarray  # (3,) in the splat's units.
    radius: float

    def first(self, count: int) -> "Surfels":
        return Surfels(
            self.points[:count],
            self.normals[:count],
            self.flatness[:count],
            self.outermost[:count],
            self.centre,
            self.radius,
        )


def extract_surfels(means: np.ndarray, opacities: np.ndarray) -> Surfels:
    """Average the Gaussians in each cell of a grid, so that a surface counts by its area, not its detail.

    Normals come from neighbouring cells, since many captures are made of blobs whose own axes say little.
    """
    rng = np.random.default_rng(0)
    solid = np.flatnonzero(opacities >= _OPACITY_MIN)
    if len(solid) > _GAUSSIANS_MAX:
        solid = rng.choice(solid, _GAUSSIANS_MAX, replace=False)
    _require_enough(len(solid))
    points, weights = means[solid].astype(float), opacities[solid].astype(float)
    centre = np.median(points, axis=0)
    distances = np.linalg.norm(points - centre, axis=1)
    radius = float(np.quantile(distances, 0.6))
    near = distances < _RADII_MAX * radius
    _require_enough(near.sum())
    points, masses = _voxel_downsample((points[near] - centre) / radius, weights[near])
    # A cell that a surface only grazes, or that holds a floater, is kept less often.
    kept = rng.permutation(np.flatnonzero(rng.random(len(masses)) * np.median(masses) < masses))
    _require_enough(len(kept))
    points = points[kept]
    around = points[cKDTree(points).query(points[:SURFELS_MAX], _NEIGHBOURS)[1]]
    around -= around.mean(1, keepdims=True)
    spreads, axes = np.linalg.eigh(around.transpose(0, 2, 1) @ around)
    flatness = np.clip(1 - 2 * spreads[:, 0] / np.maximum(spreads[:, 1], 1e-12), 0.05, 1)
    points, normals = points[:SURFELS_MAX], axes[:, :, 0]
    heights = normals @ points[:200].T - (normals * points).sum(1, keepdims=True)
    before, behind = (heights > _BEYOND_RADII).mean(1), (heights < -_BEYOND_RADII).mean(1)
    normals = np.where((before > behind)[:, None], -normals, normals)
    return Surfels(points, normals, flatness, np.minimum(before, behind) < _BEYOND_SHARE, centre, radius)


def _voxel_downsample(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cells = ((points + _RADII_MAX) * _CELLS_PER_RADIUS).astype(np.int64)
    side = 2 * _RADII_MAX * _CELLS_PER_RADIUS + 1
    _, cell = np.unique(cells @ [side * side, side, 1], return_inverse=True)
    masses = np.bincount(cell, weights)
    return np.column_stack([np.bincount(cell, weights * axis) for axis in points.T]) / masses[:, None], masses


def _require_enough(count: int) -> None:
    if count < SURFELS_MIN:
        raise InputError(
            f"The splat has too little surface to fit: {count} distinct, visible points, "
            f"where {SURFELS_MIN} are needed. Give point pairs instead."
        )
