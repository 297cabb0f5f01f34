"""The floor's collision geometry: one endless plane, unless ground lies below it, as stairs down do."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tickcam.authoring.builder.boxes import OrientedBox
from tickcam.authoring.builder.rectangles import cover_with_rectangles
from tickcam.authoring.builder.support_planes import PLANE_TOLERANCE_M, SLAB_THICKNESS_M, SupportPlane
from tickcam.authoring.builder.surface_map import SurfaceMap

# A glossy floor has dips where it mirrors the room. Real ground below the floor is deeper, wider and flatter.
_DEPTHS_AND_AREAS = ((0.1, 1.5), (0.25, 0.2))  # In m and m^2: a sunken floor, or a flight of stairs.
_FLAT_SHARE_MIN = 0.6
_CREVICE_CELLS = 5
_GAIN_MIN_CELLS = 8
_PLANE_CLEARANCE_M = 0.05  # Under the lowest ground, so that a foot there has one contact and not two.


class Floor(NamedTuple):
    plane_z: float
    boxes: list[OrientedBox]  # The floor at z = 0, if the plane is lower.
    has_lower_ground: np.ndarray  # (X, Y) bool, by cell of the surface map.


def fit_floor(surfaces: SurfaceMap, planes: Sequence[SupportPlane], bumps_m: float) -> Floor:
    grid = surfaces.grid
    z = surfaces.points[:, 2]
    is_flat = np.zeros(len(z), bool)
    for plane in planes:
        is_flat[plane.rows] = plane.is_flat
    is_lower = surfaces.is_ground & (z < -np.where(is_flat, PLANE_TOLERANCE_M, bumps_m))
    # Closing joins the treads of a stair across its risers.
    is_sunken = ndimage.grey_closing(grid.mask_of(surfaces.points[is_lower]), _CREVICE_CELLS)
    # Opening drops crevices, which no foot should find.
    regions, count = ndimage.label(ndimage.grey_opening(is_sunken, _CREVICE_CELLS))
    region_of_row = regions[grid.cells_at(surfaces.points)]

    def areas_m2(counted: np.ndarray) -> np.ndarray:
        return grid.cell_m**2 * np.bincount(region_of_row[is_lower & counted], minlength=count + 1)

    is_real = np.zeros(count + 1, bool)
    for depth_m, area_m2 in _DEPTHS_AND_AREAS:
        is_deep = z < -max(bumps_m, depth_m)
        is_real |= areas_m2(is_deep & is_flat) >= np.maximum(area_m2, _FLAT_SHARE_MIN * areas_m2(is_deep))
    is_real[0] = False
    has_lower_ground = is_real[regions]
    if not has_lower_ground.any():
        return Floor(0.0, [], has_lower_ground)

    is_floor = (np.abs(z) <= bumps_m) & ~is_lower
    is_covered = ~has_lower_ground | grid.mask_of(surfaces.points[is_floor])
    boxes = []
    # Overlapping boxes would give each foot several contacts, which doubles the solver's work.
    for rectangle in cover_with_rectangles(is_covered, is_covered, _GAIN_MIN_CELLS, overlap=False):
        bounds = np.column_stack([grid.corner + grid.cell_m * rectangle, [-SLAB_THICKNESS_M, 0]])
        boxes.append(OrientedBox.from_bounds(np.zeros(3), np.eye(3), bounds))
    lowest_z = z[is_lower & is_real[region_of_row]].min()
    return Floor(float(lowest_z - _PLANE_CLEARANCE_M), boxes, has_lower_ground)
