"""The steps of a scene build: orient, level, scale, drop floaters, fit boxes, and choose the spawn pose."""

import logging
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from tickcam.authoring.builder import horizontal_planes, room_axes
from tickcam.authoring.builder.capture import DOWN, UP, SplatCapture
from tickcam.authoring.builder.collision_boxes import fit_boxes, signed_distances
from tickcam.authoring.builder.occupancy import OccupancyGrid, build_occupancy_grid
from tickcam.authoring.builder.options import AXES, BuildOptions
from tickcam.authoring.builder.patches import floater_mask, surface_patches, weighted_quantiles
from tickcam.authoring.builder.spawn import find_spawn_point
from tickcam.errors import SceneError
from tickcam.geometry import transforms
from tickcam.scene.gaussians import Gaussians

log = logging.getLogger("tickcam")

GAUSSIANS_MIN = 500
SURE_UP_LEAD = 1.5  # An up direction is sure if its score is this many times the runner-up's.

# Until its scale is known, a capture is normalized so that half its area lies within this radius.
_NOMINAL_RADIUS_M = 2.0
_RADIUS_RANGE_M = (0.2, 100.0)
_ERROR_SAMPLES = 10_000


class ErrorStats(Struct, frozen=True):
    """Absolute errors, in thousandths of the package's unit."""

    median_mm: float
    p90_mm: float


class BuildStats(Struct, frozen=True, kw_only=True):
    """What a build measured. The fields are the keys of `stats.build` in the package's meta file."""

    up_in_file: tuple[float, ...]
    up_lead: float | None  # Its score over the runner-up's; None if the user named the axis.
    runner_up_in_file: tuple[float, ...]
    scale: float
    scale_from: Literal["table", "ceiling", "length", "scale", "nothing"]
    gaussians: int
    floaters: int
    boxes: int
    clearance_m: float
    floor: ErrorStats  # From the ray-cast floor to z = 0.
    tops: ErrorStats | None  # From the boxes' exposed tops to the surface, ray-cast from above.
    surface: ErrorStats | None  # From all ray hits above the floor to the collision geometry.


class SceneLayout(NamedTuple):
    capture: SplatCapture  # The origin is the spawn pose.
    boxes: np.ndarray  # (N, 2, 3): low and high corners.
    scale_points: np.ndarray  # (N, 3): points on the table or ceiling that gave the scale, if one did.
    stats: BuildStats
    unit: float  # The assumed length of a metre in the package's units: 1 if the scale is known.


def compute_layout(cloud: Gaussians, options: BuildOptions) -> SceneLayout:
    if len(cloud.means) < GAUSSIANS_MIN:
        raise SceneError(
            f"it has {len(cloud.means)} Gaussians, too few to find a floor in. Give a capture of a room."
        )
    log.info("Finding up and the floor.")
    capture, lead, runner_up = _orient_upright(_normalize_size(SplatCapture.of(cloud)), options.up)
    capture = horizontal_planes.level_floor(capture)
    capture = capture.rotated(room_axes.wall_aligning_yaw(surface_patches(capture)))
    capture, scale_points = _apply_scale(capture, options)
    is_floater = floater_mask(capture)
    if is_floater.mean() > 0.5:
        raise SceneError("most of its Gaussians float alone, so it shows no surfaces. Check the scale.")
    capture = capture.subset(~is_floater)

    log.info("Fitting collision boxes.")
    floor_errors_m = np.abs(horizontal_planes.floor_points(capture)[:, 2])
    bumps_m = float(np.clip(4 * np.median(floor_errors_m), 0.03, 0.15)) if len(floor_errors_m) else 0.03
    grid = build_occupancy_grid(capture, bumps_m)
    boxes = fit_boxes(capture, grid, options.boxes)
    spawn = find_spawn_point(capture, grid, boxes)
    unit = 1 / capture.scale if options.scale_from == "nothing" else 1.0
    stats = BuildStats(
        up_in_file=tuple(capture.R_world_file[2].tolist()),
        up_lead=lead,
        runner_up_in_file=tuple(runner_up.tolist()),
        scale=1.0 if options.scale_from == "nothing" else capture.scale,
        scale_from=options.scale_from,
        gaussians=len(capture.cloud.means),
        floaters=int(is_floater.sum()),
        boxes=len(boxes),
        clearance_m=unit * spawn.clearance_m,
        floor=_error_stats(unit * floor_errors_m) or ErrorStats(0, 0),
        tops=_error_stats(unit * _top_errors(capture, grid, boxes)),
        surface=_error_stats(unit * signed_distances(grid.all_points[:_ERROR_SAMPLES], boxes)),
    )
    R_spawn_manhattan = np.round(transforms.rotation_from_rpy((0, 0, -90 * spawn.quarter_turns)))
    boxes = (boxes - spawn.pos) @ R_spawn_manhattan.T
    scale_points = (scale_points - spawn.pos) @ R_spawn_manhattan.T
    capture = capture.centered_on(spawn.pos).rotated(R_spawn_manhattan)
    return SceneLayout(capture, np.sort(boxes, axis=1), scale_points, stats, unit)


def _normalize_size(capture: SplatCapture) -> SplatCapture:
    """Centre the capture, and scale it to the nominal size of a room."""
    patches = surface_patches(capture)
    middle = np.mean(patches.bounds(0.1), axis=0)
    (radius,) = weighted_quantiles(np.linalg.norm(patches.points - middle, axis=1), patches.areas, [0.5])
    if not radius > 1e-12:
        raise SceneError("its Gaussians lie at one point, so it has no floor. Give a capture of a room.")
    return capture.centered_on(middle).scaled(_NOMINAL_RADIUS_M / radius)


def _orient_upright(capture: SplatCapture, up: str | None) -> tuple[SplatCapture, float | None, np.ndarray]:
    """Return the capture upright with its floor near z = 0, its `up_lead`, and the runner-up direction."""
    capture = capture.rotated(room_axes.manhattan_frame(surface_patches(capture)))
    candidates = room_axes.rank_up_directions(surface_patches(capture))
    if up:
        candidates.sort(key=lambda each: -(each.R_upright_manhattan[2] @ capture.R_world_file @ AXES[up]))
    best, second = candidates[:2]
    lead = None if up else float(best.score / second.score)
    runner_up = second.R_upright_manhattan[2] @ capture.R_world_file
    return capture.rotated(best.R_upright_manhattan).centered_on(best.floor_z * UP), lead, runner_up


def _apply_scale(capture: SplatCapture, options: BuildOptions) -> tuple[SplatCapture, np.ndarray]:
    """Return the capture in metres, and the points of the plane whose height gave the scale, if any."""
    factor = 1.0
    scale_points = np.empty((0, 3))
    if options.height is not None:
        find = horizontal_planes.find_table if options.of == "table" else horizontal_planes.find_ceiling
        plane = find(capture)
        factor = options.height / plane.z
        scale_points = plane.points
    elif options.stated_scale is not None:
        factor = options.stated_scale / capture.scale
    if not _RADIUS_RANGE_M[0] <= factor * _NOMINAL_RADIUS_M <= _RADIUS_RANGE_M[1]:
        raise SceneError(
            f"at that scale it would be about {2 * factor * _NOMINAL_RADIUS_M:.3g} m across, "
            f"and the limits are {2 * _RADIUS_RANGE_M[0]:g} and {2 * _RADIUS_RANGE_M[1]:g} m. "
            "Give lengths in metres."
        )
    return capture.scaled(factor), factor * scale_points


def _top_errors(capture: SplatCapture, grid: OccupancyGrid, boxes: np.ndarray) -> np.ndarray:
    """Return the surface's offset from random points on the boxes' exposed tops, where there is a surface."""
    rng = np.random.default_rng(0)
    reach_m = 0.15
    if len(boxes) == 0:
        return np.empty(0)
    areas = np.prod(boxes[:, 1, :2] - boxes[:, 0, :2], axis=1)
    picked = boxes[rng.choice(len(boxes), _ERROR_SAMPLES, p=areas / areas.sum())]
    tops = np.column_stack([rng.uniform(picked[:, 0, :2], picked[:, 1, :2]), picked[:, 1, 2]])
    above = np.clip((tops + reach_m * UP - grid.corner) // grid.voxel_m, 0, np.subtract(grid.free.shape, 1))
    exposed = tops[grid.free[tuple(above.astype(int).T)] & (signed_distances(tops + 1e-3 * UP, boxes) > 0)]
    errors = capture.ranges(exposed + reach_m * UP, DOWN, 2 * reach_m) - reach_m
    return errors[np.isfinite(errors)]


def _error_stats(errors_m: np.ndarray) -> ErrorStats | None:
    if not len(errors_m):
        return None
    median_mm, p90_mm = (1000 * np.quantile(np.abs(errors_m), [0.5, 0.9])).round(2).tolist()
    return ErrorStats(median_mm, p90_mm)
