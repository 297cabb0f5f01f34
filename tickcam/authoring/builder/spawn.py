"""Chooses the spawn pose: on well-captured floor, with the most clearance from obstacles."""

from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from tickcam.authoring.builder.capture import DOWN, SplatCapture
from tickcam.authoring.builder.occupancy import OccupancyGrid

CLEARANCE_MIN_M = 0.3

_HEADROOM_M = 1.4
_FOOTPRINT_M = 0.5
_CLEARANCE_ENOUGH_M = 1.0
_PROBE_M = 0.3


class SpawnPoint(NamedTuple):
    pos: np.ndarray  # (3,), on the floor.
    quarter_turns: int  # From +x to the axis with the most room ahead.
    clearance_m: float


def find_spawn_point(capture: SplatCapture, grid: OccupancyGrid, boxes: np.ndarray) -> SpawnPoint:
    cells = np.moveaxis(np.indices(grid.solid.shape[:2]), 0, -1)
    centers = grid.corner[:2] + grid.voxel_m * (cells + 0.5)
    blocked = _blocked(grid, boxes, centers)
    quality = _floor_quality(capture, grid, centers)
    clearance_m = grid.voxel_m * np.maximum(ndimage.distance_transform_edt(~blocked) - 0.5, 0)
    scores = np.minimum(clearance_m, _CLEARANCE_ENOUGH_M) * (quality + 1e-9)
    scores[clearance_m < min(CLEARANCE_MIN_M, clearance_m.max())] = -1
    x, y = np.unravel_index(np.argmax(scores), scores.shape)
    headings: list[tuple[Any, Any]] = [np.s_[x:, y], np.s_[x, y:], np.s_[x::-1, y], np.s_[x, y::-1]]
    ahead = [
        (quality * clearance_m)[heading][: np.argmax(clearance_m[heading] < CLEARANCE_MIN_M / 2)].sum()
        for heading in headings
    ]
    return SpawnPoint(np.r_[centers[x, y], 0], int(np.argmax(ahead)), float(clearance_m[x, y]))


def _blocked(grid: OccupancyGrid, boxes: np.ndarray, centers: np.ndarray) -> np.ndarray:
    """Return a 2D obstacle map of the boxes and the occupied voxels, less those low enough to be floor."""
    layers = slice(round(grid.corner[2] / grid.voxel_m), int(_HEADROOM_M / grid.voxel_m))
    blocked = np.count_nonzero(grid.solid[..., layers], axis=2) > 0
    half_m = grid.voxel_m / 2
    for low, high in boxes[boxes[:, 0, 2] < _HEADROOM_M]:
        blocked |= ((centers > low[:2] - half_m) & (centers < high[:2] + half_m)).all(axis=2)
    blocked[[0, -1]] = blocked[:, [0, -1]] = True
    return blocked


def _floor_quality(capture: SplatCapture, grid: OccupancyGrid, centers: np.ndarray) -> np.ndarray:
    """Score the footprint around each cell by how near z = 0 rays hit, and how densely Gaussians cover it."""
    shape = centers.shape[:2]
    bumps_m = grid.corner[2]
    origins = np.insert(centers.reshape(-1, 2), 2, _PROBE_M, axis=1)
    errors_m = (capture.ranges(origins, DOWN, 2 * _PROBE_M) - _PROBE_M).reshape(shape)
    means = capture.means()
    edges = [grid.corner[axis] + grid.voxel_m * np.arange(shape[axis] + 1) for axis in range(2)]
    counts = np.histogramdd(means[np.abs(means[:, 2]) < bumps_m, :2], edges)[0]
    footprint = max(1, int(_FOOTPRINT_M / grid.voxel_m))
    accuracy = ndimage.uniform_filter(np.exp(-((2 * errors_m / bumps_m) ** 2)), footprint)
    coverage = ndimage.uniform_filter(np.minimum(counts, 1), footprint)
    return accuracy**2 * coverage
