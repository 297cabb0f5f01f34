"""Finds the planes that things stand on (tops, treads, ramps and sills), and gives each its boxes.

Their heights matter to the millimetre, so they are fitted to vertical rays and not to voxels.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tickcam.authoring.builder.boxes import THICKNESS_MIN_M, OrientedBox
from tickcam.authoring.builder.capture import UP, RoomCapture
from tickcam.authoring.builder.horizontal_planes import robust_fit
from tickcam.authoring.builder.occupancy import FREE, OccupancyGrid
from tickcam.authoring.builder.rectangles import cells_of, cover_with_rectangles, trimmed
from tickcam.authoring.builder.surface_map import ROOM_HEADROOM_M, SurfaceMap
from tickcam.render.kernels.jit import kernel

PLANE_TOLERANCE_M = 0.008
SLAB_THICKNESS_M = 0.25  # More than a stair's rise.
LEVEL_SLOPE_MAX = 0.05

_AREA_MIN_M2 = 0.03
_LARGE_AREA_M2 = 0.25
_SILL_AREA_MAX_M2 = 1.5
_SILL_HEIGHT_MIN_M = 0.012
_FLAT_ERROR_M = 0.001  # The median error of a plane that is flat, and not merely part of a curved surface.
_LEVEL_ERROR_M = 0.001  # A plane is made level if that moves none of it by more.
_REFITS = 4
_LATTICE_CELLS = 0.4  # The pitch of the rays that find a plane's outline, in cells of the surface map.
_PROBE_M = 0.08
_SIDE_RAYS = 9
_ENCLOSURE_RAYS = 32
_ENCLOSURE_MARGIN_M = 0.3
_DESK_HEIGHT_MIN_M = 0.68
_LOW_ENCLOSURE_SHARE_MIN = 0.55  # What is lower is no desk, and its side by a wall may not be captured.
_ENCLOSURE_SHARE_MIN = 0.9  # A desk is open over more than the rest.
_FREE_SHARE_MAX = 0.08  # Of a layer under a slab: a few rays leak into anything.
_OVER_GROUND_SHARE_MAX = 0.05
_FOOTING_MAX_M = 2.0  # What is higher may be the floor over a room that was not scanned.
_HOLE_CELLS_MAX = 25
_GAIN_MIN_CELLS = 12


class SupportPlane(NamedTuple):
    rows: np.ndarray  # Of the surface map.
    origin: np.ndarray  # (3,), on the plane.
    R_world_plane: np.ndarray  # Its z is the normal, and its x follows the outline.
    is_flat: bool


def find_support_planes(surfaces: SurfaceMap, is_seen: np.ndarray, bumps_m: float) -> list[SupportPlane]:
    """Segment the rows that are seen and lie off the floor into planes, by region growing."""
    points = surfaces.points
    cell_m = surfaces.grid.cell_m
    around = points[surfaces.neighbors, 2]
    slopes = (around[:, :2] - around[:, 2:]) / (2 * cell_m)
    curvatures = np.abs(around[:, :2] + around[:, 2:] - 2 * points[:, 2:]).sum(axis=1)
    is_available = is_seen & (np.abs(points[:, 2]) > PLANE_TOLERANCE_M)
    is_seed = is_available & surfaces.is_smooth & (curvatures < 2 * PLANE_TOLERANCE_M)
    queue = np.empty(len(points), np.int64)
    planes = []
    for seed in np.flatnonzero(is_seed)[np.argsort(curvatures[is_seed], kind="stable")].tolist():
        if not is_seed[seed]:
            continue
        coefficients = np.r_[slopes[seed], points[seed, 2] - slopes[seed] @ points[seed, :2]]
        for _ in range(_REFITS):
            rows = queue[: _grow_region(seed, coefficients, points, surfaces.neighbors, is_available, queue)]
            design = np.column_stack([points[rows, :2], np.ones(len(rows))])
            if len(rows) * cell_m**2 < _AREA_MIN_M2 / 2:
                break
            coefficients = np.linalg.lstsq(design, points[rows, 2], rcond=None)[0]
        is_seed[rows] = False
        area_m2 = len(rows) * cell_m**2
        if area_m2 < _AREA_MIN_M2 or np.linalg.matrix_rank(design, tol=1e-6) < 3:
            continue
        coefficients, error_m = robust_fit(design, points[rows, 2])
        is_flat = error_m <= _FLAT_ERROR_M
        is_raised = np.abs(points[rows, 2]).mean() > _SILL_HEIGHT_MIN_M
        # A small plane that is rough or slopes is only a facet of something curved.
        is_whole = area_m2 >= _LARGE_AREA_M2 or (is_flat and np.hypot(*coefficients[:2]) <= LEVEL_SLOPE_MAX)
        # Within the floor's bumps, a small flat plane is a sill, and a large one is the floor's own warp.
        is_off_floor = np.abs(points[rows, 2]).mean() > bumps_m
        if is_whole and (is_off_floor or (is_flat and area_m2 <= _SILL_AREA_MAX_M2 and is_raised)):
            is_available[rows] = False
            planes.append(_support_plane(points, rows.copy(), design @ coefficients, coefficients, is_flat))
    return planes


@kernel
def _grow_region(
    seed: int,
    coefficients: np.ndarray,
    points: np.ndarray,
    neighbors: np.ndarray,
    is_available: np.ndarray,
    queue: np.ndarray,
) -> int:
    """Flood-fill from a seed over the points near z = ax + by + c. Put them in `queue`, and count them."""
    queue[0] = seed
    is_available[seed] = False
    count = 1
    done = 0
    while done < count:
        for row in neighbors[queue[done]]:
            z = coefficients[0] * points[row, 0] + coefficients[1] * points[row, 1] + coefficients[2]
            if is_available[row] and abs(points[row, 2] - z) <= PLANE_TOLERANCE_M:
                is_available[row] = False
                queue[count] = row
                count += 1
        done += 1
    for row in queue[:count]:
        is_available[row] = True
    return count


def _support_plane(
    points: np.ndarray, rows: np.ndarray, fitted_z: np.ndarray, coefficients: np.ndarray, is_flat: bool
) -> SupportPlane:
    xy = points[rows, :2]
    normal = UP if np.ptp(fitted_z) <= 2 * _LEVEL_ERROR_M else np.r_[-coefficients[:2], 1]
    normal = normal / np.linalg.norm(normal)
    # The yaw of the smallest bounding rectangle. Cells are square to the axes, which wins a near tie.
    yaws = np.radians(np.arange(0, 90, 1.0))
    sample = xy[:: 1 + len(xy) // 5000]
    along = np.ptp(sample @ [np.cos(yaws), np.sin(yaws)], axis=0)
    across = np.ptp(sample @ [-np.sin(yaws), np.cos(yaws)], axis=0)
    yaw = yaws[np.argmin(along * across * np.where(yaws == 0, 0.95, 1))]
    left = np.cross(normal, [np.cos(yaw), np.sin(yaw), 0])
    left /= np.linalg.norm(left)
    R_world_plane = np.column_stack([np.cross(left, normal), left, normal])
    return SupportPlane(rows, np.r_[xy.mean(axis=0), fitted_z.mean()], R_world_plane, is_flat)


def slab_boxes(
    capture: RoomCapture, surfaces: SurfaceMap, grid: OccupancyGrid, plane: SupportPlane
) -> list[tuple[OrientedBox, float]]:
    """Cover a plane with boxes whose tops lie in it, and return each with the area that it adds.

    A lattice of short rays finds the outline.
    """
    pitch_m = _LATTICE_CELLS * surfaces.grid.cell_m
    reach = round(2 / _LATTICE_CELLS)
    local = (surfaces.points[plane.rows] - plane.origin) @ plane.R_world_plane[:, :2]
    corner = local.min(axis=0) - (reach + 1.5) * pitch_m
    cells = ((local - corner) // pitch_m).astype(int)
    is_near = np.zeros(cells.max(axis=0) + reach + 2, bool)
    is_near[tuple(cells.T)] = True
    is_near = ndimage.maximum_filter(is_near, 2 * reach + 1)

    lattice = np.insert(corner + pitch_m * (np.argwhere(is_near) + 0.5), 2, _PROBE_M, axis=1)
    origins = plane.origin + lattice @ plane.R_world_plane.T
    heights_m = np.full(is_near.shape, -np.inf)
    heights_m[is_near] = _PROBE_M - capture.ranges(origins, -plane.R_world_plane[:, 2], 2 * _PROBE_M)
    is_on = np.abs(heights_m) <= PLANE_TOLERANCE_M
    # A box may run on under whatever stands on the plane, and across a hole too small to fall through.
    allowed = is_on | (heights_m > 0)
    holes, _ = ndimage.label(~allowed)
    allowed |= (np.bincount(holes.ravel()) <= _HOLE_CELLS_MAX)[holes] & ndimage.binary_fill_holes(allowed)
    # Nor need it stop for a thing that is taller than the probe, which hides the plane under it.
    hidden = ndimage.binary_fill_holes(allowed) & ~allowed
    hidden_points = corner + pitch_m * (np.argwhere(hidden) + 0.5)
    allowed[hidden] = _is_under_something(grid, plane, hidden_points)

    # What is level, such as a bed, is solid down to the floor unless rays passed under it.
    is_level = plane.R_world_plane[2, 2] > np.cos(LEVEL_SLOPE_MAX)
    depth_max_m = np.clip(is_level * plane.origin[2], SLAB_THICKNESS_M, _FOOTING_MAX_M)
    depths_m = np.arange(grid.voxel_m, depth_max_m + grid.voxel_m + 1e-6, grid.voxel_m / 2)
    is_enclosed = _is_enclosed(capture, plane, local, depths_m)
    footing_m = _footing_m(surfaces, plane)
    boxes = []
    uncovered = is_on.copy()
    for rectangle in cover_with_rectangles(ndimage.binary_erosion(is_on), allowed, _GAIN_MIN_CELLS):
        outline = corner + pitch_m * trimmed(rectangle, is_on)
        thickness_m = max(_thickness_m(grid, plane, outline, depths_m, is_enclosed), footing_m)
        bounds = np.column_stack([outline, [-thickness_m, 0]])
        _snap_sides(capture, plane, bounds, pitch_m)
        gain_m2 = pitch_m**2 * int(uncovered[cells_of(rectangle)].sum())
        uncovered[cells_of(rectangle)] = False
        boxes.append((OrientedBox.from_bounds(plane.origin, plane.R_world_plane, bounds), gain_m2))
    return boxes


def _snap_sides(capture: RoomCapture, plane: SupportPlane, bounds: np.ndarray, pitch_m: float) -> None:
    """The lattice finds a side only to its pitch. Move each onto the face that rays meet there, if one is."""
    for axis, side in np.ndindex(2, 2):
        sign = 2 * side - 1
        local = np.linspace(bounds[0], bounds[1], _SIDE_RAYS + 2)[1:-1]
        local[:, axis] = bounds[side, axis] + sign * 2 * pitch_m
        origins = plane.origin + local @ plane.R_world_plane.T
        ranges_m = capture.ranges(origins, -sign * plane.R_world_plane[:, axis], 4 * pitch_m)
        offset_m = 2 * pitch_m - np.median(ranges_m)
        if abs(offset_m) <= pitch_m and np.ptp(bounds[:, axis]) > 2 * pitch_m:
            bounds[side, axis] += sign * offset_m


def _is_under_something(grid: OccupancyGrid, plane: SupportPlane, local: np.ndarray) -> np.ndarray:
    """Tell which points of a plane have no free space just above them."""
    lifted = np.insert(local, 2, 1.5 * grid.voxel_m, axis=1)
    return grid.states_at(plane.origin + lifted @ plane.R_world_plane.T) != FREE


def _is_enclosed(
    capture: RoomCapture, plane: SupportPlane, local: np.ndarray, depths_m: np.ndarray
) -> np.ndarray:
    """Tell at which depths under a plane, whose (N, 2) points are `local`, there are sides all round.

    A bed's underside is seldom captured, so rays get in from below and find it hollow.
    """
    angles = np.linspace(0, 2 * np.pi, _ENCLOSURE_RAYS, endpoint=False)
    ways = np.column_stack([np.cos(angles), np.sin(angles)])
    middle = local[np.argmin(np.linalg.norm(local, axis=1))]
    reaches_m = ((local - middle) @ ways.T).max(axis=0) + _ENCLOSURE_MARGIN_M
    origins = (
        plane.origin + plane.R_world_plane[:, :2] @ middle - depths_m[:, None] * plane.R_world_plane[:, 2]
    )
    directions = np.tile(ways @ plane.R_world_plane[:, :2].T, (len(depths_m), 1))
    ranges_m = capture.ranges(np.repeat(origins, len(ways), axis=0), directions, reaches_m.max())
    share_min = _LOW_ENCLOSURE_SHARE_MIN if plane.origin[2] < _DESK_HEIGHT_MIN_M else _ENCLOSURE_SHARE_MIN
    return np.mean(ranges_m.reshape(-1, len(ways)) <= reaches_m, axis=1) >= share_min


def _thickness_m(
    grid: OccupancyGrid,
    plane: SupportPlane,
    outline: np.ndarray,
    depths_m: np.ndarray,
    is_enclosed: np.ndarray,
) -> float:
    """Return how far down a rectangle of a plane can extend before it nears open free space."""
    inset_m = np.minimum(grid.voxel_m, np.ptp(outline, axis=0) / 2.01)
    x, y = map(np.arange, outline[0] + inset_m, outline[1] - inset_m, [grid.voxel_m] * 2)
    lattice = np.stack(np.meshgrid(x, y, -depths_m, indexing="ij"), axis=-1)
    states = grid.states_at(plane.origin + lattice @ plane.R_world_plane.T)
    is_open = (np.mean(states == FREE, axis=(0, 1)) > _FREE_SHARE_MAX) & ~is_enclosed
    return max(float(depths_m[is_open].min(initial=depths_m[-1])) - grid.voxel_m, THICKNESS_MIN_M)


def _footing_m(surfaces: SurfaceMap, plane: SupportPlane) -> float:
    """Return the height of a tread or a ramp if it has no ground under it, so is solid, and otherwise 0."""
    top_z = float(surfaces.points[plane.rows, 2].max())
    if surfaces.is_ground[plane.rows].mean() < 0.5 or top_z <= 0:
        return 0.0
    below = np.maximum(plane.rows - 1, 0)  # Rows are sorted by cell, and then by height.
    is_same_cell = (surfaces.points[below, :2] == surfaces.points[plane.rows, :2]).all(axis=1)
    is_over_ground = is_same_cell & (below < plane.rows) & surfaces.is_ground[below]
    return top_z if is_over_ground.mean() < _OVER_GROUND_SHARE_MAX and top_z < _FOOTING_MAX_M else 0.0


def seen_rows(surfaces: SurfaceMap, grid: OccupancyGrid) -> np.ndarray:
    """Return a mask of the surface map's rows that are ground, or are seen from it and are not overhead."""
    above = grid.states_at(surfaces.points + 1.5 * grid.voxel_m * UP)
    heights_m = surfaces.offsets_from_ground(surfaces.points)[1]
    is_in_reach = (heights_m > 0) & (heights_m <= ROOM_HEADROOM_M)
    return surfaces.is_ground | (above == FREE) & is_in_reach
