"""Chooses the spawn pose: on well-captured floor, clear of obstacles, and facing into the room."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tickcam.authoring.builder.capture import UP, RoomCapture
from tickcam.authoring.builder.floor_plan import FloorPlan
from tickcam.authoring.builder.surface_map import CellGrid, SurfaceMap

CLEARANCE_MIN_M = 0.3

_FOOTPRINT_M = 0.5
_FLOOR_ERROR_M = 0.02  # Floor that is seen this far off the plane is half as good.
_CLEARANCE_ENOUGH_M = 1.0
_CANDIDATES_MAX = 80  # Poses whose views are compared.
_CANDIDATE_SHARE_MIN = 0.8  # Of the best spot's score.
_EYE_HEIGHT_M = 0.4
_VIEW_AZIMUTHS = np.radians(np.linspace(-50, 50, 41))
_VIEW_ELEVATIONS = np.radians([0, 8, 16])
_VIEW_ENOUGH_M = 4.0
_VIEW_FAR_M = 30.0


class SpawnPoint(NamedTuple):
    pos: np.ndarray  # (3,), on the floor.
    quarter_turns: int  # From +x to its heading.
    clearance_m: float


def find_spawn_point(
    capture: RoomCapture, surfaces: SurfaceMap, plan: FloorPlan, bumps_m: float
) -> SpawnPoint:
    grid = plan.grid
    is_open = plan.free() & (plan.ground_z == 0)
    clearance_m = grid.cell_m * np.maximum(ndimage.distance_transform_edt(is_open) - 0.5, 0)
    is_floor = surfaces.is_ground & surfaces.is_measured & (np.abs(surfaces.points[:, 2]) <= bumps_m)
    floor_points = surfaces.points[is_floor]
    accuracy = np.zeros(grid.shape)
    accuracy[grid.cells_at(floor_points)] = 1 / (1 + (floor_points[:, 2] / _FLOOR_ERROR_M) ** 2)
    quality = ndimage.uniform_filter(accuracy, max(1, int(_FOOTPRINT_M / grid.cell_m))) ** 2
    # Ground under a ceiling is better than the yard, and more clearance settles a tie.
    is_indoors = grid.mask_of(surfaces.points[surfaces.is_ground & np.isfinite(surfaces.headroom_m)])
    scores = (np.minimum(clearance_m, _CLEARANCE_ENOUGH_M) + 0.01 * clearance_m) * (quality + 0.01)
    scores *= 1 + 0.3 * ndimage.uniform_filter(is_indoors.astype(float), int(2 / grid.cell_m) + 1)
    scores[clearance_m < min(CLEARANCE_MIN_M, clearance_m.max())] = -1
    centers = grid.centers()
    is_in_room = ndimage.binary_dilation(plan.is_scanned, iterations=3)
    best_score = scores.max()
    candidates: list[tuple[float, SpawnPoint]] = []
    while len(candidates) < _CANDIDATES_MAX and scores.max() >= _CANDIDATE_SHARE_MIN * best_score:
        cell = np.unravel_index(np.argmax(scores), scores.shape)
        for turns in range(4):
            spawn = SpawnPoint(np.r_[centers[cell], 0], turns, float(clearance_m[cell]))
            candidates.append((scores[cell] * _view_score(capture, grid, is_in_room, spawn), spawn))
        scores[np.linalg.norm(centers - centers[cell], axis=2) < _CLEARANCE_ENOUGH_M] = -1
    return max(candidates, key=lambda each: each[0])[1]


def _view_score(capture: RoomCapture, grid: CellGrid, is_in_room: np.ndarray, spawn: SpawnPoint) -> float:
    """Return the mean range to the room's surfaces in a camera's view. Scenery adds none."""
    heading = spawn.quarter_turns * np.pi / 2
    azimuths, elevations = (each.ravel() for each in np.meshgrid(heading + _VIEW_AZIMUTHS, _VIEW_ELEVATIONS))
    directions = np.column_stack([np.cos(azimuths), np.sin(azimuths), np.tan(elevations)])
    directions *= np.cos(elevations)[:, None]
    origins = np.tile(spawn.pos + _EYE_HEIGHT_M * UP, (len(directions), 1))
    ranges_m = np.nan_to_num(capture.ranges(origins, directions, _VIEW_FAR_M), posinf=0)
    ranges_m *= is_in_room[grid.cells_at(origins + ranges_m[:, None] * directions)]
    # A short view that the room fills is better than a long one that is half empty.
    return float(np.minimum(ranges_m, _VIEW_ENOUGH_M).mean() * np.mean(ranges_m > 0) ** 2)
