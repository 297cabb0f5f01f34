"""Builds an occupancy grid of a level capture, by casting rays from many points above its floor."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tickcam.authoring.builder.capture import DOWN, SplatCapture, grid_points
from tickcam.authoring.builder.patches import surface_patches

VOXEL_M = 0.05
VOXELS_MAX = 3_000_000  # A larger room gets larger voxels.

_RAYS = 400_000
_CARVING_RAYS = 100_000
_SCAN_HEIGHTS_M = (0.25, 0.55, 1.2, 1.7)  # Two see under tables, and two see their tops.
_MARGIN_M = 0.3
_NOISE_COMPONENT_VOXELS = 6


class OccupancyGrid(NamedTuple):
    """A voxel that is neither `solid` nor `free` was not observed."""

    corner: np.ndarray  # (3,): the low corner of voxel (0, 0, 0). Anything below it counts as floor.
    voxel_m: float
    solid: np.ndarray  # (X, Y, Z) bool: occupied.
    free: np.ndarray  # (X, Y, Z) bool: rays passed, and no solid voxel is adjacent.
    points: np.ndarray  # (N, 3): the ray hits in solid voxels.
    all_points: np.ndarray  # (N, 3): all ray hits above the floor, in random order.


def build_occupancy_grid(capture: SplatCapture, bumps_m: float) -> OccupancyGrid:
    """`bumps_m` is the height up to which a bump still counts as floor."""
    low, high = surface_patches(capture).bounds(0.002)
    low = np.r_[low[:2] - _MARGIN_M, bumps_m]
    high = np.maximum(high, 2 * bumps_m) + _MARGIN_M
    voxel_m = max(VOXEL_M, float(np.prod(high - low) / VOXELS_MAX) ** (1 / 3))
    shape = np.ceil((high - low) / voxel_m).astype(int)

    def voxels_of(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cells = np.floor((points - low) / voxel_m).astype(np.int32)
        inside = ((cells >= 0) & (cells < shape)).all(axis=1)
        return np.ravel_multi_index(tuple(cells[inside].T), tuple(shape)), inside

    rng = np.random.default_rng(0)
    scan_origins = _scan_origins(capture, low, high)
    origins = scan_origins[rng.integers(len(scan_origins), size=_RAYS)]
    directions = rng.normal(size=(_RAYS, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    ranges_m = capture.ranges(origins, directions, float(np.linalg.norm(high - low)))
    # A nearer hit means that the ray started inside a surface.
    is_hit = np.isfinite(ranges_m) & (ranges_m > 2 * voxel_m)
    points = origins[is_hit] + ranges_m[is_hit, None] * directions[is_hit]
    voxels, inside = voxels_of(points)
    solid = _remove_small_components(np.bincount(voxels, minlength=shape.prod()).reshape(shape) >= 2)

    # Carve free space: march rays a voxel at a time, up to their hits.
    passed = np.zeros(shape.prod(), bool)
    positions = origins[:_CARVING_RAYS]
    steps = voxel_m * directions[:_CARVING_RAYS]
    remaining_m = ranges_m[:_CARVING_RAYS]
    while len(positions):
        reached, active = voxels_of(positions)
        passed[reached[remaining_m[active] > voxel_m]] = True
        active &= remaining_m > 2 * voxel_m
        positions = (positions + steps)[active]
        steps = steps[active]
        remaining_m = remaining_m[active] - voxel_m
    free = passed.reshape(shape) & ~ndimage.binary_dilation(solid)
    return OccupancyGrid(low, voxel_m, solid, free, points[inside][solid.ravel()[voxels]], points[inside])


def _scan_origins(capture: SplatCapture, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return points with a surface below them, which excludes the outside and the insides of cupboards."""
    heights = [low[2] + 0.1] + [z for z in _SCAN_HEIGHTS_M if low[2] < z < high[2] - _MARGIN_M - 0.1]
    places = np.concatenate([grid_points(low, high, 1000 + 100 * n, z) for n, z in enumerate(heights)])
    drops_m = capture.ranges(places, DOWN, high[2])
    is_open = (drops_m > 0.1) & (drops_m < places[:, 2] + 0.1)
    return places[is_open] if is_open.any() else places


def _remove_small_components(solid: np.ndarray) -> np.ndarray:
    labels, _ = ndimage.label(solid, np.ones((3, 3, 3)))
    return solid & (np.bincount(labels.ravel()) > _NOISE_COMPONENT_VOXELS)[labels]
