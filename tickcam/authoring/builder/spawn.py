"""Finds where a robot can stand: on floor that was captured well, far from everything else."""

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


def find_spawn_point(capture: SplatCapture, survey: OccupancyGrid, boxes: np.ndarray) -> SpawnPoint:
    cells = np.moveaxis(np.indices(survey.solid.shape[:2]), 0, -1)
    centres = survey.corner[:2] + survey.voxel_m * (cells + 0.5)
    blocked, quality = _blocked(survey, boxes, centres), _floor_quality(capture, survey, centres)
    clearance_m = survey.voxel_m * np.maximum(ndimage.distance_transform_edt(~blocked) - 0.5, 0)
    scores = np.minimum(clearance_m, _CLEARANCE_ENOUGH_M) * (quality + 1e-9)
    scores[clearance_m < min(CLEARANCE_MIN_M, clearance_m.max())] = -1
    x, y = np.unravel_index(np.argmax(scores), scores.shape)
    ways: list[tuple[Any, Any]] = [np.s_[x:, y], np.s_[x, y:], np.s_[x::-1, y], np.s_[x, y::-1]]
    ahead = [
        (quality * clearance_m)[way][: np.argmax(clearance_m[way] < CLEARANCE_MIN_M / 2)].sum()
        for way in ways
    ]
    return SpawnPoint(np.r_[centres[x, y], 0], int(np.argmax(ahead)), float(clearance_m[x, y]))


def _blocked(survey: OccupancyGrid, boxes: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Mark what the boxes cover, and what they missed, unless it is so low that it may be a rough floor."""
    layers = slice(round(survey.corner[2] / survey.voxel_m), int(_HEADROOM_M / survey.voxel_m))
    blocked, half_m = np.count_nonzero(survey.solid[..., layers], axis=2) > 0, survey.voxel_m / 2
    for low, high in boxes[boxes[:, 0, 2] < _HEADROOM_M]:
        blocked |= ((centres > low[:2] - half_m) & (centres < high[:2] + half_m)).all(axis=2)
    blocked[[0, -1]] = blocked[:, [0, -1]] = True
    return blocked


def _floor_quality(capture: SplatCapture, survey: OccupancyGrid, centres: np.ndarray) -> np.ndarray:
    """Rate each footprint by how truly rays meet z = 0 there, and by how many Gaussians draw it."""
    shape, bumps_m = centres.shape[:2], survey.corner[2]
    origins = np.insert(centres.reshape(-1, 2), 2, _PROBE_M, axis=1)
    errors_m = (capture.ranges(origins, DOWN, 2 * _PROBE_M) - _PROBE_M).reshape(shape)
    means = capture.means()
    edges = [survey.corner[axis] + survey.voxel_m * np.arange(shape[axis] + 1) for axis in range(2)]
    counts = np.histogramdd(means[np.abs(means[:, 2]) < bumps_m, :2], edges)[0]
    truth, detail = (
        ndimage.uniform_filter(each, max(1, int(_FOOTPRINT_M / survey.voxel_m)))
        for each in (np.exp(-((2 * errors_m / bumps_m) ** 2)), np.minimum(counts, 1))
    )
    return truth**2 * detail
