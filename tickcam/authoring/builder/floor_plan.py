"""The scene from above: where the ground is, what stands on it, and where the scan ends."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tickcam.authoring.builder.boxes import OrientedBox
from tickcam.authoring.builder.floor import Floor
from tickcam.authoring.builder.rectangles import cover_with_rectangles
from tickcam.authoring.builder.surface_map import ROOM_HEADROOM_M, CellGrid, SurfaceMap
from tickcam.scene.package.nav2_map import FREE, OCCUPIED, UNKNOWN

# Heights above the ground.
OBSTACLE_BAND_M = (0.08, 1.4)  # A wheeled base climbs less, and a small humanoid is less tall.
_WALL_HEIGHTS_M = (0.3, 0.55)  # No robot gets under or over a cell that is solid at both.
_PARTITION_HEIGHTS_M = (1.3, 1.6, 1.9)  # Above most furniture. What is solid at one of these divides rooms.
_BOUNDARY_HEIGHT_M = 2.0
_BOUNDARY_DEPTH_M = 0.8  # Boxes that filled all of the outside would spoil MuJoCo's BVH.

_FURNITURE_DEPTH_M = 1.5
_ROBOT_WIDTH_M = 0.2
_GAP_MAX_M = 0.35  # A narrower gap in the scan counts as scanned,
_HOLE_MAX_M2 = 0.25  # and so does a smaller hole.
_BOUNDARY_SLACK_CELLS = 5  # On the floor, which runs on, a boundary may stand this far back, to save boxes.


class FloorPlan(NamedTuple):
    """Each array is (X, Y), by cell."""

    grid: CellGrid
    ground_z: np.ndarray  # Of the nearest ground, where the cell has none.
    has_ground: np.ndarray
    is_scanned: np.ndarray
    is_occupied: np.ndarray
    is_wall: np.ndarray
    is_partition: np.ndarray

    def free(self) -> np.ndarray:
        return _components_with(self.is_scanned & ~self.is_occupied, self.has_ground)

    def occupancy(self) -> np.ndarray:
        """Return the cells as in nav_msgs/OccupancyGrid. The scan's edge is closed off, so it is occupied."""
        is_free = self.free()
        is_blocked = self.is_occupied & self.is_scanned | ndimage.binary_dilation(is_free, np.ones((3, 3)))
        return np.select([is_free, is_blocked], [FREE, OCCUPIED], UNKNOWN).astype(np.int8)

    def moved(self, origin: np.ndarray, R_new_old: np.ndarray) -> "FloorPlan":
        """Return the plan in a frame at `origin`, which is turned about z by a multiple of 90 degrees."""
        quarter_turns = round(np.arctan2(R_new_old[1, 0], R_new_old[0, 0]) / (np.pi / 2))
        ground_z, *masks = (np.rot90(each, quarter_turns) for each in self[1:])
        corners = self.grid.corner + self.grid.cell_m * np.array([(0, 0), self.grid.shape])
        corner = ((corners - origin[:2]) @ R_new_old[:2, :2].T).min(axis=0)
        return FloorPlan(CellGrid(corner, self.grid.cell_m, ground_z.shape), ground_z, *masks)


def build_floor_plan(
    surfaces: SurfaceMap, floor: Floor, boxes: Sequence[OrientedBox], bumps_m: float
) -> FloorPlan:
    grid = surfaces.grid
    ground_z, has_ground = _ground_heights(surfaces, floor, bumps_m)
    centers = grid.centers()
    low_m, high_m = OBSTACLE_BAND_M
    heights_m = np.array([*_WALL_HEIGHTS_M, *_PARTITION_HEIGHTS_M])
    is_solid_at = np.zeros((*grid.shape, len(heights_m)), bool)
    # The edge of a step is an obstacle from either side.
    is_occupied = has_ground & (ndimage.morphological_gradient(ground_z, 3) > low_m + bumps_m)
    for box in boxes:
        x, y = grid.cells_at(box.corners())
        window = np.s_[max(x.min() - 1, 0) : x.max() + 2, max(y.min() - 1, 0) : y.max() + 2]
        # The margin makes each wall, however thin, fill a line of cells.
        spans = box.vertical_spans(centers[window], grid.cell_m / 2)
        bottoms_m, tops_m = (each - ground_z[window] for each in spans)
        is_occupied[window] |= (bottoms_m < tops_m) & (bottoms_m < high_m) & (tops_m > low_m)
        is_solid_at[window] |= (bottoms_m[..., None] < heights_m) & (heights_m < tops_m[..., None])
    is_wall = np.asarray(is_solid_at[..., : len(_WALL_HEIGHTS_M)].all(axis=2))
    is_partition = is_solid_at[..., len(_WALL_HEIGHTS_M) :].any(axis=2)
    has_any_ground = grid.mask_of(surfaces.points[surfaces.is_ground])
    is_scanned, is_enclosed = _scanned_area(grid, has_any_ground, is_occupied)
    is_occupied |= is_enclosed
    is_partition |= is_enclosed
    is_scanned |= is_enclosed
    return FloorPlan(grid, ground_z, has_ground, is_scanned, is_occupied, is_wall, is_partition)


def _ground_heights(surfaces: SurfaceMap, floor: Floor, bumps_m: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the ground's height in each cell, and whether it has its own. The floor's storey wins."""
    points = surfaces.points[surfaces.is_ground]
    # Another storey is left out even over this one's walls and furniture.
    is_other = np.abs(points[:, 2]) > ROOM_HEADROOM_M
    gaps_m = surfaces.grid.cell_m * ndimage.distance_transform_edt(~surfaces.grid.mask_of(points[~is_other]))
    points = points[~is_other | (gaps_m[surfaces.grid.cells_at(points)] > _FURNITURE_DEPTH_M)]
    cells = surfaces.grid.cells_at(points)
    z = np.where(floor.has_lower_ground[cells] | (points[:, 2] > bumps_m), points[:, 2], 0)
    order = np.argsort(np.abs(z), kind="stable")
    flat_cells, first = np.unique(np.ravel_multi_index(cells, surfaces.grid.shape)[order], return_index=True)
    ground_z = np.full(surfaces.grid.shape, np.nan)
    ground_z.flat[flat_cells] = z[order[first]]
    has_ground = ~np.isnan(ground_z)
    nearest = ndimage.distance_transform_edt(~has_ground, return_distances=False, return_indices=True)
    return ground_z[tuple(nearest)], has_ground


def _scanned_area(
    grid: CellGrid, has_ground: np.ndarray, is_occupied: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the cells of the ground and what stands on it, with gaps filled; and what those enclose."""
    width = 2 * round(_GAP_MAX_M / grid.cell_m / 2) + 1
    is_scanned = ndimage.binary_closing(np.pad(has_ground | is_occupied, width), np.ones((width, width)))
    is_scanned = _components_with(is_scanned[width:-width, width:-width], has_ground)
    is_scanned[[0, -1]] = False
    is_scanned[:, [0, -1]] = False
    is_hole = ndimage.binary_fill_holes(is_scanned) & ~is_scanned
    holes, _ = ndimage.label(is_hole)
    is_large = is_hole & (grid.cell_m**2 * np.bincount(holes.ravel()) > _HOLE_MAX_M2)[holes]
    # A hole that borders no open ground is the inside of a wall or of furniture.
    is_pit = _components_with(is_large, ndimage.binary_dilation(has_ground & ~is_occupied))
    return is_scanned | is_hole & ~is_large, is_large & ~is_pit


def _components_with(mask: np.ndarray, marked: np.ndarray) -> np.ndarray:
    """Return those connected components of a mask that have a marked cell."""
    return ndimage.binary_propagation(mask & marked, mask=mask)


def boundary_boxes(plan: FloorPlan, plane_z: float) -> list[OrientedBox]:
    """Close off the unscanned space that a robot could get to. Behind a wall, it needs no box."""
    robot = np.ones((round(_ROBOT_WIDTH_M / plan.grid.cell_m) | 1,) * 2, bool)
    is_passable = ndimage.binary_opening(~plan.is_wall, robot) & plan.is_scanned
    is_reachable = _components_with(is_passable, plan.has_ground & ~plan.is_occupied)
    is_unscanned = ~plan.is_scanned
    ring = np.ones((3, 3), bool)
    is_edge = ndimage.binary_dilation(is_reachable) & is_unscanned
    # Raised ground ends with the scan, so there a foot would find any gap before the boundary.
    required = is_edge & (ndimage.maximum_filter(np.abs(plan.ground_z), 3) > OBSTACLE_BAND_M[0])
    is_deep = ndimage.binary_erosion(is_unscanned, ring, _BOUNDARY_SLACK_CELLS - 1, border_value=True)
    required |= is_deep & ndimage.binary_dilation(is_edge, ring, _BOUNDARY_SLACK_CELLS, mask=is_unscanned)
    # Narrow spaces have no cell that deep.
    required |= is_edge & ~ndimage.binary_dilation(is_deep, ring, 2 * _BOUNDARY_SLACK_CELLS)
    is_close = plan.grid.cell_m * ndimage.distance_transform_edt(~is_reachable) <= _BOUNDARY_DEPTH_M
    heights = [plane_z, plan.ground_z.max() + _BOUNDARY_HEIGHT_M]
    grid = plan.grid
    return [
        OrientedBox.from_bounds(
            np.zeros(3), np.eye(3), np.column_stack([grid.corner + grid.cell_m * rectangle, heights])
        )
        for rectangle in cover_with_rectangles(required, is_unscanned & is_close)
    ]
