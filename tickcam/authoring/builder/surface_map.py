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
ROOM_HEADROOM_M = 1.9

_COARSE_CELLS = 200_000
_STRAY_SHARE = 0.001  # Of the capture's area, on each side of its bounds.
_BEYOND_GROUND_M = 3.0  # More than the depth of any furniture that hides the floor.
_MARGIN_M = 0.5
_BELOW_M = 4.0  # Rays go on this far under the capture's bounds, which a narrow stair hardly moves.
_LEVELS_MAX = 64
_LEVEL_GAP_M = 0.03  # After a hit, a ray starts again this much lower.
_FLOOR_GAP_M = 0.3
_FLOOR_GAP_BUMPS = 6
_HEADROOM_MIN_M = 0.1
_WALKING_HEADROOM_M = 0.45
_SLOPE_MAX = 0.7
_STEP_MAX_M = 0.23
_STEP_CELLS_MAX = 5  # From the inside of one tread to the inside of the next.
_BODY_HEIGHT_M = 0.2  # Of the rays that look for a wall between two cells.
_HALF_WIDTH_M = 0.11
_ROOM_AREA_MIN_M2 = 2.0
_STOREY_AREA_MIN_M2 = 6.0
_CEILING_MAX_M = 3.6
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
    is_measured: np.ndarray  # (N,): false for floor that fills a gap in the scan.
    neighbors: np.ndarray  # (N, 4): in each adjacent cell the row nearest in height, or the row itself.
    is_smooth: np.ndarray  # (N,): it continues to all four sides, at a slope that can be walked on.
    is_ground: np.ndarray  # (N,)

    def offsets_from_ground(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each point's horizontal distance from the ground, and its height over that of its storey."""
        ground = self.points[self.is_ground]
        cells = self.grid.cells_at(points)
        distances, nearest = ndimage.distance_transform_edt(~self.grid.mask_of(ground), return_indices=True)
        heights_m = np.zeros(len(points))
        # The lowest ground, and then the highest, which is another only under an upper storey.
        for extreme in (np.fmin, np.fmax):
            ground_z = np.full(self.grid.shape, np.nan)
            extreme.at(ground_z, self.grid.cells_at(ground), ground[:, 2])
            above_m = points[:, 2] - ground_z[tuple(nearest)][cells]
            heights_m = np.where(above_m >= 0, above_m, heights_m)
        return self.grid.cell_m * distances[cells], heights_m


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
        high[2] = patches.where(np.flatnonzero(is_near)).bounds(_STRAY_SHARE)[1][2]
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
    points, headroom_m, is_measured = _with_floor_gaps_filled(grid, points, headroom_m, bumps_m)
    neighbors = np.column_stack([_nearest_rows(grid, points, offset) for offset in _DIRECTIONS])
    rises_m = np.abs(points[neighbors, 2] - points[:, 2:])
    is_joined = (neighbors != np.arange(len(points))[:, None]) & (rises_m <= _SLOPE_MAX * cell_m)
    is_smooth = is_joined.all(axis=1)

    has_room = headroom_m >= _WALKING_HEADROOM_M
    is_floor = np.abs(points[:, 2]) <= bumps_m
    is_tread = has_room & (is_smooth | is_floor)
    labels = _walkable_components(_steps(capture, grid, points, is_tread), cell_m)
    is_ground = _is_reached(grid, points, headroom_m, is_floor, labels)
    is_ground |= has_room & ~is_tread & (is_joined & is_ground[neighbors]).any(axis=1)  # The treads' rims.
    return SurfaceMap(grid, float(high[2]), points, headroom_m, is_measured, neighbors, is_smooth, is_ground)


def _is_reached(
    grid: CellGrid, points: np.ndarray, headroom_m: np.ndarray, is_floor: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """Return a mask of the main floor's component, and of the rooms that are beside or above it."""

    def areas_m2(counted: np.ndarray) -> np.ndarray:
        return grid.cell_m**2 * np.bincount(labels, counted & (labels > 0))

    floor_areas_m2 = areas_m2(is_floor)
    if not floor_areas_m2.any():
        raise SceneError(
            f"no floor has free space of {_WALKING_HEADROOM_M} m over it. Check the scale and --up."
        )
    is_main = labels == np.argmax(floor_areas_m2)
    # A room that no walk leads to, as behind a shut door, has a ceiling. A roof or a garden has none,
    # and the inside of a cupboard is small or low.
    is_indoors = (headroom_m >= ROOM_HEADROOM_M) & (headroom_m <= _CEILING_MAX_M)
    is_room = areas_m2(is_indoors & is_floor) >= _ROOM_AREA_MIN_M2
    is_room |= areas_m2(is_indoors & (points[:, 2] > ROOM_HEADROOM_M)) >= _STOREY_AREA_MIN_M2
    is_room &= areas_m2(is_indoors) >= areas_m2(labels > 0) / 2
    is_room |= floor_areas_m2 >= floor_areas_m2.max() / 4
    is_reached = is_main | is_room[labels]
    # No more than a wall parts it from the rest. What lies farther is scenery.
    is_near = ndimage.maximum_filter(grid.mask_of(points[is_reached]), int(_WALL_M / grid.cell_m) + 1)
    return (
        is_reached
        & ndimage.binary_propagation(grid.mask_of(points[is_main]), mask=is_near)[grid.cells_at(points)]
    )


def _cast_levels(
    capture: RoomCapture, grid: CellGrid, top_z: float, bottom_z: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return all hits, and their headroom."""
    origins = np.insert(grid.centers().reshape(-1, 2), 2, top_z, axis=1)
    levels = []
    for level in range(_LEVELS_MAX):
        ranges_m = capture.ranges(origins, DOWN, top_z - bottom_z)
        is_hit = origins[:, 2] - ranges_m > bottom_z
        hits = origins[is_hit] + ranges_m[is_hit, None] * DOWN
        headroom_m = ranges_m[is_hit] + (_LEVEL_GAP_M if level else np.inf)
        levels.append(np.column_stack([hits, headroom_m]))
        origins = hits + _LEVEL_GAP_M * DOWN
    table = np.concatenate(levels)
    return table[:, :3], table[:, 3]


def _with_floor_gaps_filled(
    grid: CellGrid, hits: np.ndarray, headroom_m: np.ndarray, bumps_m: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Add floor where rays pass through narrow gaps in it, which are the wider the rougher it is.

    Return the points that have headroom, sorted by cell and then by height; the headroom; and which are hits.
    """
    lowest_z = np.full(grid.shape, np.inf)
    np.minimum.at(lowest_z, grid.cells_at(hits), hits[:, 2])
    radius = (_FLOOR_GAP_M + _FLOOR_GAP_BUMPS * bumps_m) / 2 / grid.cell_m
    padding = int(radius) + 2
    is_floor = np.pad(grid.mask_of(hits[np.abs(hits[:, 2]) <= bumps_m]), padding)
    is_closed = ndimage.distance_transform_edt(ndimage.distance_transform_edt(~is_floor) <= radius) > radius
    is_gap = is_closed[padding:-padding, padding:-padding] & (lowest_z >= _WALKING_HEADROOM_M)
    points = np.concatenate([hits, np.insert(grid.centers()[is_gap], 2, 0, axis=1)])
    headroom_m = np.concatenate([headroom_m, lowest_z[is_gap]])
    order = np.lexsort(points.T[::-1])
    order = order[headroom_m[order] >= _HEADROOM_MIN_M]
    return points[order], headroom_m[order], order < len(hits)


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


def _steps(capture: RoomCapture, grid: CellGrid, points: np.ndarray, is_tread: np.ndarray) -> np.ndarray:
    """Return (N, 4): for each tread, the next that a step in each direction leads to, or else its own row."""
    steps = np.tile(np.arange(len(points))[:, None], len(_DIRECTIONS))
    for number, direction in enumerate(_DIRECTIONS):
        rows = np.flatnonzero(is_tread)
        for cells in range(1, _STEP_CELLS_MAX + 1):
            others = _nearest_rows(grid, points, cells * direction)[rows]
            rises_m = points[others, 2] - points[rows, 2]
            is_step = (others != rows) & is_tread[others] & (np.abs(rises_m) <= _STEP_MAX_M)
            origins = points[rows[is_step]] + (np.maximum(rises_m[is_step, None], 0) + _BODY_HEIGHT_M) * UP
            is_clear = np.isinf(capture.ranges(origins, np.r_[direction, 0.0], cells * grid.cell_m))
            steps[rows[is_step][is_clear], number] = others[is_step][is_clear]
            rows = rows[~is_step]
    return steps


def _walkable_components(steps: np.ndarray, cell_m: float) -> np.ndarray:
    """Label the rows that steps join, through no gap narrower than a robot. The others get 0."""
    rows = np.arange(len(steps))
    is_inner = (steps != rows[:, None]).all(axis=1)
    erosions = int(_HALF_WIDTH_M / cell_m)
    for _ in range(erosions - 1):
        is_inner &= is_inner[steps].all(axis=1)
    starts, directions = np.nonzero(is_inner[:, None] & is_inner[steps])
    graph = sparse.coo_array(
        (np.ones(len(starts), bool), (starts, steps[starts, directions])), (len(rows),) * 2
    )
    labels = is_inner * (1 + sparse.csgraph.connected_components(graph, directed=False)[1])
    for _ in range(2 * erosions + 1):  # Grow them back, into the corners too.
        labels = np.where(labels > 0, labels, labels[steps].max(axis=1))
    return labels
