"""Finds a scene's places: its rooms, and the tops of its tables and counters."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from tickcam.authoring.builder.floor_plan import FloorPlan
from tickcam.authoring.builder.support_planes import LEVEL_SLOPE_MAX
from tickcam.scene.package.meta import Place

_PASSAGE_RADII_M = (1.3, 1.0, 0.75, 0.5, 0.3, 0.0)
_ROOM_TO_PASSAGE = 1.3  # A room is at least this many times as wide as the passages that lead to it.
_ROOM_RADIUS_MIN_M = 0.6
_ROOM_FREE_MIN_M2 = 0.8
_ROOM_HEIGHT_M = 2.0
_TOP_HEIGHTS_M = (0.3, 1.3)
_TOP_AREA_MIN_M2 = 0.15
_TOP_RADIUS_MIN_M = 0.12
_TOP_FILL_MIN = 0.2  # Of its bounds. A handrail round a balcony fills less.


def find_places(plan: FloorPlan, planes: Sequence[np.ndarray], unit: float) -> dict[str, Place]:
    """Name the places of each kind in order of area, the largest first.

    Args:
        plan: The floor plan.
        planes: For each support plane that is not ground, its (N, 3) points, one in each cell.
        unit: The length of a metre in the package's units.
    """
    tops = sorted((points for points in planes if _is_top(plan, points)), key=len, reverse=True)
    found = {"room": _rooms(plan), "top": [_top(plan, points) for points in tops]}
    places = {}
    for kind, rows in found.items():
        for number, points in enumerate(rows, 1):
            low, high, pos = map(tuple, (unit * points).round(4).tolist())
            places[f"{kind}_{number}"] = Place(kind=kind, min=low, max=high, pos=pos)
    return places


def _rooms(plan: FloorPlan) -> list[np.ndarray]:
    """Return each room's low corner, its high corner and its point of most clearance, as (3, 3)."""
    grid = plan.grid
    is_free = plan.free()
    labels = _watershed(grid.cell_m * ndimage.distance_transform_edt(plan.is_scanned & ~plan.is_partition))
    areas_m2 = grid.cell_m**2 * np.bincount(labels[is_free & (labels > 0)], minlength=1)
    clearances = ndimage.distance_transform_edt(is_free)
    centers = np.dstack([grid.centers(), plan.ground_z])
    half_cell = np.array([0.5, 0.5, 0]) * grid.cell_m
    rooms = []
    for label in np.argsort(-areas_m2, kind="stable")[: np.count_nonzero(areas_m2 >= _ROOM_FREE_MIN_M2)]:
        is_own = labels == label
        points = centers[is_own]
        high = points.max(axis=0) + half_cell + (0, 0, _ROOM_HEIGHT_M)
        rooms.append(np.array([points.min(axis=0) - half_cell, high, points[np.argmax(clearances[is_own])]]))
    return rooms


def _watershed(radii_m: np.ndarray) -> np.ndarray:
    """Label the cells by room, given each one's distance from a wall: narrower passages join wider rooms."""
    labels = np.zeros(radii_m.shape, np.int32)
    cross = ndimage.generate_binary_structure(2, 1)
    radius_min_m = min(_ROOM_RADIUS_MIN_M, radii_m.max())
    for passage_m in _PASSAGE_RADII_M:
        is_wide = radii_m > passage_m
        # The rooms that are known spread, a cell at a time, until they meet.
        while True:
            grown = ndimage.grey_dilation(labels, footprint=cross)
            is_new = is_wide & (labels == 0) & (grown > 0)
            if not is_new.any():
                break
            labels[is_new] = grown[is_new]
        is_left = is_wide & (labels == 0)
        is_middle = is_left & (radii_m >= max(_ROOM_TO_PASSAGE * passage_m, radius_min_m))
        added, _ = ndimage.label(ndimage.binary_propagation(is_middle, mask=is_left))
        labels += np.where(added > 0, added + labels.max(), 0)
    return labels


def _is_top(plan: FloorPlan, points: np.ndarray) -> bool:
    height_m = np.median(points[:, 2] - plan.ground_z[plan.grid.cells_at(points)])
    low_m, high_m = _TOP_HEIGHTS_M
    is_level = np.ptp(points[:, 2]) <= LEVEL_SLOPE_MAX * np.ptp(points[:, :2], axis=0).max()
    bounds_m2 = np.ptp(points[:, :2], axis=0).prod()
    is_large = len(points) * plan.grid.cell_m**2 >= max(_TOP_AREA_MIN_M2, _TOP_FILL_MIN * bounds_m2)
    is_wide = _edge_distances_m(plan, points).max() >= _TOP_RADIUS_MIN_M
    return bool(is_level and is_large and is_wide and low_m <= height_m <= high_m)


def _edge_distances_m(plan: FloorPlan, points: np.ndarray) -> np.ndarray:
    cells = np.transpose(plan.grid.cells_at(points))
    x, y = (cells - cells.min(axis=0) + 1).T
    is_top = np.zeros((x.max() + 2, y.max() + 2), bool)
    is_top[x, y] = True
    return plan.grid.cell_m * (ndimage.distance_transform_edt(is_top)[x, y] - 0.5)


def _top(plan: FloorPlan, points: np.ndarray) -> np.ndarray:
    """Return a top's low corner, its high corner and its point that is farthest from any edge, as (3, 3)."""
    middle = points[np.argmax(_edge_distances_m(plan, points))]
    half_cell = np.array([0.5, 0.5, 0]) * plan.grid.cell_m
    return np.array([points.min(axis=0) - half_cell, points.max(axis=0) + half_cell, middle])
