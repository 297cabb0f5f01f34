"""What a build measured, and how far its collision geometry lies from the surface that rays meet."""

from typing import Literal

import numpy as np
from msgspec import Struct

from tickcam.authoring.builder.capture import RoomCapture
from tickcam.authoring.builder.collision import CollisionGeometry
from tickcam.authoring.builder.occupancy import random_rays
from tickcam.authoring.builder.surface_map import SurfaceMap

SUPPORT_TOLERANCE_M = 0.02
SURFACE_TOLERANCE_M = 0.1

_SAMPLES_MAX = 50_000


class ErrorStats(Struct, frozen=True):
    """Absolute errors, in thousandths of the package's unit. The last two show what a median would hide."""

    median_mm: float
    p90_mm: float
    worst_mm: float
    tolerance_mm: float
    percent_beyond: float  # The tolerance. It is rounded up, so it is 0 only if nothing is.


class BuildErrors(Struct, frozen=True, kw_only=True):
    """Each is from what rays meet to the nearest collision geom, so a missing geom counts in full."""

    floor: ErrorStats | None  # All the ground: the floor, stairs, ramps and sills.
    tops: ErrorStats | None  # The other support planes.
    surface: ErrorStats | None  # All that new rays from above the ground meet, but for the floor.


class BuildStats(BuildErrors, frozen=True, kw_only=True):
    """The fields are the keys of `stats.build` in the package's meta file."""

    up_in_file: tuple[float, ...]
    up_lead: float | None  # Its score over the runner-up's; None if the user or the format named the axis.
    runner_up_in_file: tuple[float, ...]
    scale: float
    scale_from: Literal["table", "ceiling", "length", "scale", "format", "nothing"]
    gaussians: int
    floaters: int
    triangles: int
    tolerance_mm: float  # That the boxes were fitted to.
    boxes: int  # All that were kept, including `unscanned_boxes`.
    unscanned_boxes: int
    boxes_left_out: int  # By `--boxes`, including `unscanned_boxes_left_out`.
    unscanned_boxes_left_out: int
    clearance_m: float


def measure_errors(
    capture: RoomCapture,
    surfaces: SurfaceMap,
    top_points: np.ndarray,
    geometry: CollisionGeometry,
    bumps_m: float,
    unit: float,
) -> BuildErrors:
    rng = np.random.default_rng(1)  # Not the rays that the boxes were fitted to.
    origins, directions = random_rays(surfaces, _SAMPLES_MAX, rng)
    size_m = surfaces.grid.cell_m * np.array(surfaces.grid.shape)
    ranges_m = capture.ranges(origins, directions, float(np.linalg.norm([*size_m, surfaces.top_z])))
    is_hit = np.isfinite(ranges_m)
    hits = origins[is_hit] + ranges_m[is_hit, None] * directions[is_hit]
    is_in_room = (np.abs(hits[:, :2] - surfaces.grid.corner - size_m / 2) < size_m / 2).all(axis=1)

    def error_stats(points: np.ndarray, tolerance_m: float) -> ErrorStats | None:
        if not len(points):
            return None
        errors_m = np.abs(geometry.distances(rng.permutation(points)[:_SAMPLES_MAX]))
        lengths_mm = 1000 * unit * np.array([*np.quantile(errors_m, [0.5, 0.9, 1]), tolerance_m])
        median_mm, p90_mm, worst_mm, tolerance_mm = lengths_mm.round(2).tolist()
        percent_beyond = float(np.ceil(1000 * np.mean(errors_m > tolerance_m))) / 10
        return ErrorStats(median_mm, p90_mm, worst_mm, tolerance_mm, percent_beyond)

    return BuildErrors(
        floor=error_stats(surfaces.points[surfaces.is_ground & surfaces.is_measured], SUPPORT_TOLERANCE_M),
        tops=error_stats(top_points, SUPPORT_TOLERANCE_M),
        surface=error_stats(hits[is_in_room & (np.abs(hits[:, 2]) > bumps_m)], SURFACE_TOLERANCE_M),
    )
