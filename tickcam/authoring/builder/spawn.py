"""Finds where a robot can stand: on floor that was captured well, far from everything else."""

from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from tickcam.authoring.builder.capture import DOWN, Capture
from tickcam.authoring.builder.survey import Survey

_HEADROOM_M = 1.4
_FOOTPRINT_M = 0.7
_CLEARANCE_ENOUGH_M = 1.0


class Spot(NamedTuple):
    pos: np.ndarray  # (3,), on the floor.
    quarter_turns: int  # From +x to the axis with the most room ahead.
    clearance_m: float


def free_spot(capture: Capture, survey: Survey, boxes: np.ndarray) -> Spot:
    voxel_m, shape = survey.voxel_m, survey.solid.shape[:2]
    centres = survey.corner[:2] + voxel_m * (np.moveaxis(np.indices(shape), 0, -1) + 0.5)
    blocked = np.count_nonzero(survey.solid[..., : int(_HEADROOM_M / voxel_m)], axis=2) > 0
    for low, high in boxes[boxes[:, 0, 2] < _HEADROOM_M]:
        blocked |= ((centres > low[:2] - voxel_m / 2) & (centres < high[:2] + voxel_m / 2)).all(axis=2)
    blocked[[0, -1]] = blocked[:, [0, -1]] = True
    clearance_m = voxel_m * (ndimage.distance_transform_edt(~blocked) - 0.5)

    origins = np.insert(centres.reshape(-1, 2), 2, 0.3, axis=1)
    floor_errors_m = (capture.ranges(origins, DOWN, 0.6) - 0.3).reshape(shape)
    soundness = ndimage.uniform_filter(
        np.exp(-((2 * floor_errors_m / survey.corner[2]) ** 2)), max(1, int(_FOOTPRINT_M / voxel_m))
    )
    scores = np.minimum(clearance_m, _CLEARANCE_ENOUGH_M) ** 2 * (soundness + 1e-6)
    x, y = np.unravel_index(np.argmax(scores), shape)
    ways: list[tuple[Any, Any]] = [np.s_[x:, y], np.s_[x, y:], np.s_[x::-1, y], np.s_[x, y::-1]]
    ahead = [soundness[way][: np.argmax(blocked[way])].sum() for way in ways]
    return Spot(np.r_[centres[x, y], 0], int(np.argmax(ahead)), max(0.0, float(clearance_m[x, y])))
