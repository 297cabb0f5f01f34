"""Converts a splat to surfels: evenly spaced surface points with normals."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tickcam.errors import InputError

SURFELS_MIN = 50
SURFELS_MAX = 20_000
_GAUSSIANS_MAX = 500_000  # More would only improve each voxel's average.
_OPACITY_MIN = 0.05
_RADII_MAX = 8  # Anything farther out is sky or floaters.
_CELLS_PER_RADIUS = 36
_NEIGHBORS = 14
# A surfel is outermost if under this share of the splat lies more than this distance past its plane.
_BEYOND_SHARE = 0.04
_BEYOND_RADII = 0.1


class Surfels(NamedTuple):
    """Surfels in random order, so that any prefix is an unbiased subsample."""

    points: np.ndarray  # (N, 3), normalized: (p - center) / radius.
    normals: np.ndarray  # (N, 3), pointing away from most of the splat.
    flatness: np.ndarray  # (N,) from 0 to 1: the confidence in the normal.
    outermost: np.ndarray  # (N,) bool: almost none of the splat lies beyond its tangent plane.
    center: np.ndarray  # (3,) in the splat's units.
    radius: float

    def first(self, count: int) -> "Surfels":
        return Surfels(
            self.points[:count],
            self.normals[:count],
            self.flatness[:count],
            self.outermost[:count],
            self.center,
            self.radius,
        )


def extract_surfels(means: np.ndarray, opacities: np.ndarray) -> Surfels:
    """Voxel-downsample the Gaussians, so that a surface is weighted by its area and not its detail.

    Normals come from PCA of neighbouring voxels, since many captures consist of round Gaussians whose own
    axes mean little.
    """
    rng = np.random.default_rng(0)
    opaque = np.flatnonzero(opacities >= _OPACITY_MIN)
    if len(opaque) > _GAUSSIANS_MAX:
        opaque = rng.choice(opaque, _GAUSSIANS_MAX, replace=False)
    _require_enough(len(opaque))
    points = means[opaque].astype(float)
    weights = opacities[opaque].astype(float)
    center = np.median(points, axis=0)
    distances = np.linalg.norm(points - center, axis=1)
    radius = float(np.quantile(distances, 0.6))
    near = distances < _RADII_MAX * radius
    _require_enough(near.sum())
    points, masses = _voxel_downsample((points[near] - center) / radius, weights[near])
    # Light voxels, which a surface only grazes or which hold a floater, are kept with lower probability.
    kept = rng.permutation(np.flatnonzero(rng.random(len(masses)) * np.median(masses) < masses))
    _require_enough(len(kept))
    points = points[kept]
    neighborhoods = points[cKDTree(points).query(points[:SURFELS_MAX], _NEIGHBORS)[1]]
    neighborhoods -= neighborhoods.mean(1, keepdims=True)
    variances, axes = np.linalg.eigh(neighborhoods.transpose(0, 2, 1) @ neighborhoods)
    flatness = np.clip(1 - 2 * variances[:, 0] / np.maximum(variances[:, 1], 1e-12), 0.05, 1)
    points = points[:SURFELS_MAX]
    normals = axes[:, :, 0]
    heights = normals @ points[:200].T - (normals * points).sum(1, keepdims=True)
    in_front = (heights > _BEYOND_RADII).mean(1)
    behind = (heights < -_BEYOND_RADII).mean(1)
    normals = np.where((in_front > behind)[:, None], -normals, normals)
    return Surfels(points, normals, flatness, np.minimum(in_front, behind) < _BEYOND_SHARE, center, radius)


def _voxel_downsample(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each occupied voxel's weighted mean, and its total weight."""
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
