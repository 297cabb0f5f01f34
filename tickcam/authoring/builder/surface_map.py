"""A multi-level surface map: every surface that vertical rays meet in each cell of a level capture.

Its ground is what a legged robot can reach from the floor, by stairs and ramps.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse

from tickcam.authoring.builder.capture import DOWN, UP, RoomCapture
from tickcam.errors import SceneError

CELL_M = 0.05
CELLS_MAX = 400_000  # A larger room gets larger cells.

_COARSE_CELLS = 200_000
_STRAY_SHARE = 0.001  # Of the capture's area, on each side of its bounds.
_BEYOND_GROUND_M = 3.0  # More than the depth of any furniture that hides the floor.
_MARGIN_M = 0.5
_BELOW_M = 4.0  # Rays go on this far under the capture's bounds, which a narrow stair hardly moves.
_LEVELS_MAX = 64
_LEVEL_GAP_M = 0.03  # After a hit, a ray starts again this much lower.
_HEADROOM_MIN_M = 0.1
_WALKING_HEADROOM_M = 0.45
_SLOPE_MAX = 0.7
_STEP_MAX_M = 0.23
_STEP_CELLS_MAX = 5  # From the inside of one tread to the inside of the next.
_BODY_HEIGHT_M = 0.2  # Of the rays that look for a wall between two cells.
# Ground of less area or headroom, that no walk leads to, is the inside of a piece of furniture.
_ROOM_AREA_MIN_M2 = 1.0
_ROOM_HEADROOM_M = 1.3
_STOREY_AREA_MIN_M2 = 4.0
_STOREY_HEADROOM_M = 1.9
_WALL_M = 0.4
_DIRECTIONS = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])


class CellGrid(NamedTuple):
    corner: np.ndarray  # (2,): the low corner of cell (0, 0).
    cell_m: float
    shape: tuple[int, int]

    def centers(self) -> np.ndarray:
        """Return the (X, Y, 2) centres of the cells."""
        return self.corner + self.cell_m * (np.moveaxis(np.indices(self.shape), 0, -1) + 0.5)

    def cells_at(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the index of the cell that is nearest to each point."""
        cells = np.clip((points[..., :2] - self.corner) // self.cell_m, 0, np.subtract(self.shape, 1))
        return cells[..., 0].astype(int), cells[..., 1].astype(int)

    def mask_of(self, points: np.ndarray) -> np.ndarray:
        mask = np.zeros(self.shape, bool)
        mask[self.cells_at(points)] = True
        return mask


class SurfaceMap(NamedTuple):
    """Each row is one surface in one cell."""

    grid: CellGrid
    top_z: float  # Above the whole room.
    points: np.ndarray  # (N, 3)
    headroom_m: np.ndarray  # (N,): up to the next surface, or +inf.
    neighbors: np.ndarray  # (N, 4): in each adjacent cell the row nearest in height, or the row itself.
    is_smooth: np.ndarray  # (N,): it continues to all four sides, at a slope that can be walked on.
    is_ground: np.ndarray  # (N,)


def build_surface_map(capture: RoomCapture, bumps_m: float) -> SurfaceMap:
    """`bumps_m` is the height up to which a bump still counts as floor."""
    patches = capture.patches()
    low, high = patches.bounds(_STRAY_SHARE)
    # What is seen through the windows may lie far out, so a coarse pass first finds where the ground is.
    if np.prod((high - low)[:2]) > _COARSE_CELLS * CELL_M**2:
        coarse = _map_within(capture, low, high, _COARSE_CELLS, bumps_m)
        ground = coarse.points[coarse.is_ground, :2]
        low[:2] = np.maximum(low[:2], ground.min(axis=0) - _BEYOND_GROUND_M)
        high[:2] = np.minimum(high[:2], ground.max(axis=0) + _BEYOND_GROUND_M)
        is_near = ((patches.points >= low) & (patches.points <= high))[:, :2].all(axis=1)
        high[2] = patches.where(is_near).bounds(_STRAY_SHARE)[1][2]
    return _map_within(capture, low, high, CELLS_MAX, bumps_m)


def _map_within(
    capture: RoomCapture, low: np.ndarray, high: np.ndarray, cells_max: int, bumps_m: float
) -> SurfaceMap:
    low = low - _MARGIN_M
    high = high + _MARGIN_M
    cell_m = max(CELL_M, float(np.prod((high - low)[:2]) / cells_max) ** 0.5)
    columns, rows = np.ceil((high - low)[:2] / cell_m).astype(int).tolist()
    grid = CellGrid(low[:2], cell_m, (columns, rows))
    points, headroom_m = _cast_levels(capture, grid, high[2], low[2] - _BELOW_M)
    neighbors = np.column_stack([_nearest_rows(grid, points, offset) for offset in _DIRECTIONS])
    rises_m = np.abs(points[neighbors, 2] - points[:, 2:])
    is_joined = (neighbors != np.arange(len(points))[:, None]) & (rises_m <= _SLOPE_MAX * cell_m)
    is_smooth = is_joined.all(axis=1)

    has_room = headroom_m >= _WALKING_HEADROOM_M
    is_floor = np.abs(points[:, 2]) <= bumps_m
    is_tread = has_room & (is_smooth | is_floor)
    labels = _walkable_components(capture, grid, points, is_tread)

    def component_areas_m2(counted: np.ndarray) -> np.ndarray:
        return cell_m**2 * np.bincount(labels, is_tread & counted)

    floor_areas_m2 = component_areas_m2(is_floor & (headroom_m >= _ROOM_HEADROOM_M))
    if not floor_areas_m2.any():
        floor_areas_m2 = component_areas_m2(is_floor)
    if not floor_areas_m2.any():
        raise SceneError(
            f"no floor has {_WALKING_HEADROOM_M} m of free space above it. Check the scale, and --up."
        )
    is_reached = floor_areas_m2 >= min(_ROOM_AREA_MIN_M2, floor_areas_m2.max())
    # An upper storey may have no stairs in the capture. Unlike a roof, it has a ceiling.
    is_upstairs = (points[:, 2] > _STOREY_HEADROOM_M) & (headroom_m >= _STOREY_HEADROOM_M)
    is_reached |= component_areas_m2(is_upstairs & np.isfinite(headroom_m)) >= _STOREY_AREA_MIN_M2
    is_ground = is_tread & is_reached[labels]
    # Other ground counts only if no more than a wall parts it from the main floor. The rest is scenery.
    regions, _ = ndimage.label(ndimage.maximum_filter(grid.mask_of(points[is_ground]), int(_WALL_M / cell_m) + 1))
    region_of_row = regions[grid.cells_at(points)]
    is_ground &= region_of_row == region_of_row[np.argmax(is_ground & (labels == np.argmax(floor_areas_m2)))]
    is_ground |= has_room & ~is_tread & (is_joined & is_ground[neighbors]).any(axis=1)  # The treads' rims.
    return SurfaceMap(grid, float(high[2]), points, headroom_m, neighbors, is_smooth, is_ground)


def _cast_levels(
    capture: RoomCapture, grid: CellGrid, top_z: float, bottom_z: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the hits that have headroom, sorted by cell and then by height, and that headroom."""
    origins = np.insert(grid.centers().reshape(-1, 2), 2, top_z, axis=1)
    levels = []
    for level in range(_LEVELS_MAX):
        ranges_m = capture.ranges(origins, DOWN, top_z - bottom_z)
        is_hit = origins[:, 2] - ranges_m > bottom_z
        hits = origins[is_hit] + ranges_m[is_hit, None] * DOWN
        headroom_m = ranges_m[is_hit] + (_LEVEL_GAP_M if level else np.inf)
        levels.append(np.column_stack([hits, headroom_m])[headroom_m >= _HEADROOM_MIN_M])
        origins = hits + _LEVEL_GAP_M * DOWN
    table = np.concatenate(levels)
    table = table[np.lexsort(table.T[2::-1])]
    return np.ascontiguousarray(table[:, :3]), table[:, 3]


def _nearest_rows(grid: CellGrid, points: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """For each point, return the row nearest in height in the cell `offset` away, or else its own row."""
    own = np.arange(len(points))
    x, y = grid.cells_at(points)
    stride = grid.shape[1] + _STEP_CELLS_MAX  # So that no offset wraps around to the next line of cells.
    cells = x * stride + y
    span_m = 4 * (np.abs(points[:, 2]).max(initial=0) + 1)
    keys = cells * span_m + points[:, 2]
    shift = offset[0] * stride + offset[1]
    wanted = keys + shift * span_m
    above = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    below = np.maximum(above - 1, 0)
    nearest = np.where(np.abs(keys[above] - wanted) < np.abs(keys[below] - wanted), above, below)
    return np.where(cells[nearest] == cells + shift, nearest, own)


def _walkable_components(
    capture: RoomCapture, grid: CellGrid, points: np.ndarray, is_tread: np.ndarray
) -> np.ndarray:
    """Label the points. Treads share a label if steps lead from one to the other, through no wall."""
    starts = []
    ends = []
    for direction in _DIRECTIONS[:2]:
        rows = np.flatnonzero(is_tread)
        for cells in range(1, _STEP_CELLS_MAX + 1):
            others = _nearest_rows(grid, points, cells * direction)[rows]
            rises_m = points[others, 2] - points[rows, 2]
            is_step = (others != rows) & is_tread[others] & (np.abs(rises_m) <= _STEP_MAX_M)
            lifts_m = np.maximum(rises_m[is_step, None], 0) + _BODY_HEIGHT_M
            origins = points[rows[is_step]] + lifts_m * UP
            is_clear = np.isinf(capture.ranges(origins, np.r_[direction, 0.0], cells * grid.cell_m))
            starts.append(rows[is_step][is_clear])
            ends.append(others[is_step][is_clear])
            rows = rows[~is_step]
    edges = np.concatenate(starts), np.concatenate(ends)
    graph = sparse.coo_array((np.ones(len(edges[0]), bool), edges), shape=(len(points), len(points)))
    return sparse.csgraph.connected_components(graph, directed=False)[1]
