"""Scans a level capture from all over its floor, and sorts space into solid, free and unseen voxels."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tickcam.authoring.builder.capture import DOWN, SplatCapture, grid_points
from tickcam.authoring.builder.patches import surface_patches

VOXEL_M = 0.05
VOXELS_MAX = 3_000_000  # A larger room gets larger voxels.

_RAYS, _CARVING_RAYS = 400_000, 100_000
_SCAN_HEIGHTS_M = (0.25, 0.55, 1.2, 1.7)  # Two look under tables, and two down on them.
_MARGIN_M = 0.3
_NOISE_COMPONENT_VOXELS = 6


class OccupancyGrid(NamedTuple):
    corner: np.ndarray  # (3,): where voxel (0, 0, 0) starts. Bumps beneath that count as floor.
    voxel_m: float
    solid: np.ndarray  # (X, Y, Z) bool.
    free: np.ndarray  # (X, Y, Z) bool: rays passed, and no solid voxel is adjacent.
    points: np.ndarray  # (N, 3): what the rays met in solid voxels.
    seen: np.ndarray  # (N, 3): all that they met above the floor, in no order.


def build_occupancy_grid(capture: SplatCapture, bumps_m: float) -> OccupancyGrid:
    low, high = surface_patches(capture).bounds(0.002)
    low, high = np.r_[low[:2] - _MARGIN_M, bumps_m], np.maximum(high, 2 * bumps_m) + _MARGIN_M
    voxel_m = max(VOXEL_M, float(np.prod(high - low) / VOXELS_MAX) ** (1 / 3))
    shape = np.ceil((high - low) / voxel_m).astype(int)

    def voxels_of(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells = np.floor((points - low) / voxel_m).astype(np.int32)
        inside = ((cells >= 0) & (cells < shape)).all(axis=1)
        return np.ravel_multi_index(tuple(cells[inside].T), tuple(shape)), inside

    rng, eyes = np.random.default_rng(0), _scan_origins(capture, low, high)
    origins = eyes[rng.integers(len(eyes), size=_RAYS)]
    directions = rng.normal(size=(_RAYS, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    ranges_m = capture.ranges(origins, directions, float(np.linalg.norm(high - low)))
    met = np.isfinite(ranges_m) & (ranges_m > 2 * voxel_m)  # A nearer hit means an eye inside a surface.
    points = origins[met] + ranges_m[met, None] * directions[met]
    voxels, inside = voxels_of(points)
    solid = _remove_small_components(np.bincount(voxels, minlength=shape.prod()).reshape(shape) >= 2)

    passed = np.zeros(shape.prod(), bool)
    tips, steps, left_m = (
        origins[:_CARVING_RAYS],
        voxel_m * directions[:_CARVING_RAYS],
        ranges_m[:_CARVING_RAYS],
    )
    while len(tips):
        reached, going = voxels_of(tips)
        passed[reached[left_m[going] > voxel_m]] = True
        going &= left_m > 2 * voxel_m
        tips, steps, left_m = (tips + steps)[going], steps[going], left_m[going] - voxel_m
    free = passed.reshape(shape) & ~ndimage.binary_dilation(solid)
    return OccupancyGrid(low, voxel_m, solid, free, points[inside][solid.ravel()[voxels]], points[inside])


def _scan_origins(capture: SplatCapture, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return places with a surface beneath them. That leaves out the outside, and the inside of cupboards."""
    heights = [low[2] + 0.1] + [z for z in _SCAN_HEIGHTS_M if low[2] < z < high[2] - _MARGIN_M - 0.1]
    places = np.concatenate([grid_points(low, high, 1000 + 100 * n, z) for n, z in enumerate(heights)])
    drops_m = capture.ranges(places, DOWN, high[2])
    is_open = (drops_m > 0.1) & (drops_m < places[:, 2] + 0.1)
    return places[is_open] if is_open.any() else places


def _remove_small_components(solid: np.ndarray) -> np.ndarray:
    labels, _ = ndimage.label(solid, np.ones((3, 3, 3)))
    return solid & (np.bincount(labels.ravel()) > _NOISE_COMPONENT_VOXELS)[labels]
