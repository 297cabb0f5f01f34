"""Stands a capture upright at its true size, and lays out its collision geometry."""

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
SURE_UP_LEAD = 1.5  # How many times the runner-up's score makes an up direction sure.

# Until its scale is known, a capture is sized so that half its surface lies this near its middle.
_NOMINAL_RADIUS_M = 2.0
_RADIUS_RANGE_M = (0.2, 100.0)
_ERROR_SAMPLES = 10_000


class ErrorStats(Struct, frozen=True):
    """Absolute errors, in thousandths of the package's unit."""

    median_mm: float
    p90_mm: float


class BuildStats(Struct, frozen=True, kw_only=True):
    up_in_file: tuple[float, ...]
    up_lead: float | None  # Its score over the runner-up's; None if the user named the axis.
    runner_up_in_file: tuple[float, ...]
    scale: float
    scale_from: Literal["table", "ceiling", "length", "scale", "nothing"]
    gaussians: int
    floaters: int
    boxes: int
    clearance_m: float
    floor: ErrorStats  # From the floor that rays meet to z = 0.
    tops: ErrorStats | None  # From the boxes' exposed tops to what rays meet from above.
    surface: ErrorStats | None  # From all that rays meet above the floor to the collision geometry.


class SceneLayout(NamedTuple):
    capture: SplatCapture  # The origin is the spawn pose.
    boxes: np.ndarray  # (N, 2, 3): low and high corners.
    measured: np.ndarray  # (N, 3): points of the level that gave the scale, if one did.
    findings: BuildStats
    unit: float  # How long a metre is taken to be, in the package's units: 1 where the scale is known.


def compute_layout(cloud: Gaussians, request: BuildOptions) -> SceneLayout:
    if len(cloud.means) < GAUSSIANS_MIN:
        raise SceneError(
            f"it has {len(cloud.means)} Gaussians, too few to find a floor in. Give a capture of a room."
        )
    log.info("Finding up and the floor.")
    capture, lead, runner_up = _orient_upright(_normalize_size(SplatCapture.of(cloud)), request.up)
    capture = horizontal_planes.level_floor(capture)
    capture = capture.rotated(room_axes.wall_aligning_yaw(surface_patches(capture)))
    capture, measured = _apply_scale(capture, request)
    is_floater = floater_mask(capture)
    if is_floater.mean() > 0.5:
        raise SceneError("most of its Gaussians float alone, so it shows no surfaces. Check the scale.")
    capture = capture.subset(~is_floater)

    log.info("Fitting collision boxes.")
    floor_errors_m = np.abs(horizontal_planes.floor_points(capture)[:, 2])
    bumps_m = float(np.clip(4 * np.median(floor_errors_m), 0.03, 0.15)) if len(floor_errors_m) else 0.03
    scan = build_occupancy_grid(capture, bumps_m)
    boxes = fit_boxes(capture, scan, request.boxes)
    spot = find_spawn_point(capture, scan, boxes)
    unit = 1 / capture.scale if request.scale_from == "nothing" else 1.0
    findings = BuildStats(
        up_in_file=tuple(capture.R_world_file[2].tolist()),
        up_lead=lead,
        runner_up_in_file=tuple(runner_up.tolist()),
        scale=1.0 if request.scale_from == "nothing" else capture.scale,
        scale_from=request.scale_from,
        gaussians=len(capture.cloud.means),
        floaters=int(is_floater.sum()),
        boxes=len(boxes),
        clearance_m=unit * spot.clearance_m,
        floor=_error_stats(unit * floor_errors_m) or ErrorStats(0, 0),
        tops=_error_stats(unit * _top_errors(capture, scan, boxes)),
        surface=_error_stats(unit * signed_distances(scan.seen[:_ERROR_SAMPLES], boxes)),
    )
    R_spawn_square = np.round(transforms.rotation_from_rpy((0, 0, -90 * spot.quarter_turns)))
    boxes, measured = ((each - spot.pos) @ R_spawn_square.T for each in (boxes, measured))
    return SceneLayout(
        capture.centred_on(spot.pos).rotated(R_spawn_square), np.sort(boxes, axis=1), measured, findings, unit
    )


def _normalize_size(capture: SplatCapture) -> SplatCapture:
    patches = surface_patches(capture)
    middle = np.mean(patches.bounds(0.1), axis=0)
    (radius,) = weighted_quantiles(np.linalg.norm(patches.points - middle, axis=1), patches.areas, [0.5])
    if not radius > 1e-12:
        raise SceneError("its Gaussians lie at one point, so it has no floor. Give a capture of a room.")
    return capture.centred_on(middle).scaled(_NOMINAL_RADIUS_M / radius)


def _orient_upright(capture: SplatCapture, up: str | None) -> tuple[SplatCapture, float | None, np.ndarray]:
    """Return the capture with its floor near z = 0, its lead over the runner-up, and that direction."""
    capture = capture.rotated(room_axes.manhattan_frame(surface_patches(capture)))
    rated = room_axes.rank_up_directions(surface_patches(capture))
    if up:
        rated.sort(key=lambda each: -(each.R_upright_square[2] @ capture.R_world_file @ AXES[up]))
    best, second = rated[:2]
    lead = None if up else float(best.score / second.score)
    runner_up = second.R_upright_square[2] @ capture.R_world_file
    return capture.rotated(best.R_upright_square).centred_on(best.floor_z * UP), lead, runner_up


def _apply_scale(capture: SplatCapture, request: BuildOptions) -> tuple[SplatCapture, np.ndarray]:
    factor, measured = 1.0, np.empty((0, 3))
    if request.height is not None:
        level = (
            horizontal_planes.find_table(capture)
            if request.of == "table"
            else horizontal_planes.find_ceiling(capture)
        )
        factor, measured = request.height / level.z, level.points
    elif (scale := request.stated_scale) is not None:
        factor = scale / capture.scale
    if not _RADIUS_RANGE_M[0] <= factor * _NOMINAL_RADIUS_M <= _RADIUS_RANGE_M[1]:
        raise SceneError(
            f"at that scale it would be about {2 * factor * _NOMINAL_RADIUS_M:.3g} m across, "
            f"and the limits are {2 * _RADIUS_RANGE_M[0]:g} and {2 * _RADIUS_RANGE_M[1]:g} m. "
            "Give lengths in metres."
        )
    return capture.scaled(factor), factor * measured


def _top_errors(capture: SplatCapture, scan: OccupancyGrid, boxes: np.ndarray) -> np.ndarray:
    """Probe the tops evenly by area, where they lie open to the room and a surface is within reach."""
    rng, reach_m = np.random.default_rng(0), 0.15
    if len(boxes) == 0:
        return np.empty(0)
    areas = np.prod(boxes[:, 1, :2] - boxes[:, 0, :2], axis=1)
    picked = boxes[rng.choice(len(boxes), _ERROR_SAMPLES, p=areas / areas.sum())]
    tops = np.column_stack([rng.uniform(picked[:, 0, :2], picked[:, 1, :2]), picked[:, 1, 2]])
    above = np.clip((tops + reach_m * UP - scan.corner) // scan.voxel_m, 0, np.subtract(scan.free.shape, 1))
    exposed = tops[scan.free[tuple(above.astype(int).T)] & (signed_distances(tops + 1e-3 * UP, boxes) > 0)]
    errors = capture.ranges(exposed + reach_m * UP, DOWN, 2 * reach_m) - reach_m
    return errors[np.isfinite(errors)]


def _error_stats(errors_m: np.ndarray) -> ErrorStats | None:
    return (
        ErrorStats(*(1000 * np.quantile(np.abs(errors_m), [0.5, 0.9])).round(2).tolist())
        if len(errors_m)
        else None
    )
