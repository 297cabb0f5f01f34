"""Fits a level capture's collision geometry, and writes it as MJCF."""

from collections.abc import Sequence
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from scipy import ndimage

from tickcam.authoring.builder import obstacle_boxes
from tickcam.authoring.builder.boxes import OrientedBox, signed_distances
from tickcam.authoring.builder.capture import UP, RoomCapture
from tickcam.authoring.builder.floor import Floor, fit_floor
from tickcam.authoring.builder.floor_plan import FloorPlan, boundary_boxes, build_floor_plan
from tickcam.authoring.builder.occupancy import OccupancyGrid
from tickcam.authoring.builder.support_planes import SupportPlane, slab_boxes
from tickcam.authoring.builder.surface_map import CellGrid, SurfaceMap
from tickcam.geometry import transforms
from tickcam.scene.package.meta import UNSCANNED_PREFIX

# MuJoCo poses every geom at every step, static or not. This many about double a standing Go2's step.
BOXES_WANTED = 550

_OVERHEAD_M = 0.6
_OVERHEAD_LENGTH_M = 1.5
_ON_SUPPORT_M = 0.003
_SLAB_GAIN_FACTOR = 2  # A slab's area counts once, and an obstacle's on all sides.
# Robots touch what is low, and seldom what is over their heads. These are by height above the ground.
_HEIGHTS_M = (0.7, 1.2, 2.0, 2.3)
_WEIGHTS = (1.0, 0.4, 0.3, 0.06)
_TOLERANCE_FACTORS = (1.0, 1.0, 1.0, 3.0)
# Nor do they touch scenery, which is far from any ground, or what rays reach only through a crack.
_DISTANCES_M = (0.7, 2.0)
_FAR_WEIGHT = 0.05
_WELL_SEEN_HITS = 5


class _FitLevel(NamedTuple):
    tolerance_voxels: float
    gain_min: float  # The least area that a box must add, in faces of a voxel.


_LEVELS = tuple(map(_FitLevel, (1.8, 1.8, 1.7, 1.5, 1.3, 1.0, 0.6), (28, 20, 14, 10, 7, 5, 3)))
_GROWTH_PER_LEVEL = 1.2  # Each level takes at least about this many times the boxes of the one before.


class CollisionGeometry(NamedTuple):
    plane_z: float
    floor_boxes: list[OrientedBox]  # The floor at z = 0, if the plane is lower.
    boxes: list[OrientedBox]  # What is seen, the largest first.
    unscanned_boxes: list[OrientedBox]
    tolerance_m: float  # That the boxes were fitted to.

    def box_count(self) -> int:
        return len(self.floor_boxes) + len(self.boxes) + len(self.unscanned_boxes)

    def limited_to(self, count: int) -> "CollisionGeometry":
        """Keep that many boxes: first the floor's, then those that are seen, then the unscanned space's."""
        # A floor with some of its boxes missing would have holes, so then the plane stands for it.
        kept = self if count >= len(self.floor_boxes) else self._replace(plane_z=0.0, floor_boxes=[])
        boxes = self.boxes[: count - len(kept.floor_boxes)]
        unscanned_boxes = self.unscanned_boxes[: count - len(kept.floor_boxes) - len(boxes)]
        return kept._replace(boxes=boxes, unscanned_boxes=unscanned_boxes)

    def moved(self, origin: np.ndarray, R_new_old: np.ndarray) -> "CollisionGeometry":
        """Return it in a frame at a point of the floor, which is turned about z."""
        groups = (self.floor_boxes, self.boxes, self.unscanned_boxes)
        floor_boxes, boxes, unscanned_boxes = (
            [box.moved(origin, R_new_old) for box in each] for each in groups
        )
        return self._replace(floor_boxes=floor_boxes, boxes=boxes, unscanned_boxes=unscanned_boxes)

    def distances(self, points: np.ndarray) -> np.ndarray:
        """Return each point's distance to the nearest geom that stands for a surface; negative inside."""
        return np.minimum(
            points[:, 2] - self.plane_z, signed_distances(points, self.floor_boxes + self.boxes)
        )

    def mjcf(self, unit: float) -> str:
        """The geoms are in group 3, which collides and is not drawn.

        MuJoCo culls a body's geoms by one BVH, whose nodes a plane or a ceiling would all enlarge.
        So those have bodies of their own. The rest stay on the world body, which the broad phase skips.
        """
        root = ElementTree.Element("mujoco", model="scene")
        world = ElementTree.SubElement(root, "worldbody")
        plane_pos = _numbers(unit * self.plane_z * UP)
        floor = _add_static_body(world, "floor")
        ElementTree.SubElement(
            floor, "geom", name="floor", type="plane", pos=plane_pos, size="0 0 1", group="3"
        )
        overhead = _add_static_body(world, "overhead") if any(map(_is_overhead, self.boxes)) else world
        groups = {"floor_": self.floor_boxes, "box_": self.boxes, UNSCANNED_PREFIX: self.unscanned_boxes}
        for prefix, boxes in groups.items():
            for number, box in enumerate(boxes):
                shape = {
                    "type": "box",
                    "pos": _numbers(unit * box.center),
                    "size": _numbers(unit * box.half_size),
                }
                if not np.array_equal(box.R_world_box, np.eye(3)):
                    shape["quat"] = _numbers(np.array(transforms.quat_from_rotation(box.R_world_box)))
                body = overhead if _is_overhead(box) else world
                ElementTree.SubElement(body, "geom", {"name": f"{prefix}{number}", **shape, "group": "3"})
        ElementTree.indent(root)
        return ElementTree.tostring(root, encoding="unicode") + "\n"


def _numbers(vector: np.ndarray) -> str:
    return " ".join(f"{each:z.6g}" for each in vector)


def _add_static_body(world: ElementTree.Element, name: str) -> ElementTree.Element:
    """It has no mass, so the model's total stays the robot's; and its BVH is square to the axes."""
    body = ElementTree.SubElement(world, "body", name=name)
    ElementTree.SubElement(body, "inertial", pos="0 0 0", mass="0", diaginertia="0 0 0")
    return body


def _is_overhead(box: OrientedBox) -> bool:
    return bool(box.corners()[:, 2].min() > _OVERHEAD_M and 2 * box.half_size.max() > _OVERHEAD_LENGTH_M)


def fit_collision(
    capture: RoomCapture,
    surfaces: SurfaceMap,
    grid: OccupancyGrid,
    planes: Sequence[SupportPlane],
    bumps_m: float,
    boxes_wanted: int,
) -> tuple[CollisionGeometry, FloorPlan]:
    """Fit the finest level that takes no more than `boxes_wanted`, or else the coarsest."""
    floor = fit_floor(surfaces, planes, bumps_m)
    slab_gains = []
    for plane in planes:
        points = surfaces.points[plane.rows]
        if points[:, 2].max() > 0 or floor.has_lower_ground[surfaces.grid.cells_at(points)].any():
            slab_gains += slab_boxes(capture, surfaces, grid, plane)
    distances_m, heights_m = surfaces.offsets_from_ground(grid.points)
    weights = np.interp(heights_m, _HEIGHTS_M, _WEIGHTS) * np.interp(
        distances_m, _DISTANCES_M, (1, _FAR_WEIGHT)
    )
    weights *= np.minimum(grid.hit_counts / _WELL_SEEN_HITS, 1)
    tolerance_factors = np.interp(heights_m, _HEIGHTS_M, _TOLERANCE_FACTORS)

    def fit_at(level: _FitLevel) -> tuple[CollisionGeometry, FloorPlan]:
        tolerance_m = level.tolerance_voxels * grid.voxel_m
        slabs = [
            box
            for box, gain_m2 in slab_gains
            if gain_m2 >= _SLAB_GAIN_FACTOR * level.gain_min * grid.voxel_m**2
        ]
        roles = _sample_roles(grid, surfaces.grid, floor, slabs, bumps_m)
        problem = obstacle_boxes.CoverProblem(grid, roles, weights, tolerance_m * tolerance_factors)
        boxes = slabs + obstacle_boxes.fit_obstacle_boxes(problem, level.gain_min, slabs)
        boxes.sort(key=OrientedBox.largest_face_m2, reverse=True)
        plan = build_floor_plan(surfaces, floor, boxes, bumps_m)
        unscanned_boxes = boundary_boxes(plan, floor.plane_z)
        return CollisionGeometry(floor.plane_z, floor.boxes, boxes, unscanned_boxes, tolerance_m), plan

    # The coarsest fit tells which of the finer ones are worth trying.
    coarsest = fit_at(_LEVELS[0])
    for number in range(len(_LEVELS) - 1, 0, -1):
        if coarsest[0].box_count() * _GROWTH_PER_LEVEL**number <= boxes_wanted:
            geometry, plan = fit_at(_LEVELS[number])
            if geometry.box_count() <= boxes_wanted:
                return geometry, plan
    return coarsest


def _sample_roles(
    grid: OccupancyGrid, cells: CellGrid, floor: Floor, slabs: list[OrientedBox], bumps_m: float
) -> np.ndarray:
    """Say which samples the floor and the slabs already stand for."""
    z = grid.points[:, 2]
    supports = floor.boxes + slabs
    distances_m = signed_distances(grid.points, supports, grid.voxel_m)
    roles = np.full(len(z), obstacle_boxes.UNCOVERED, np.uint8)
    roles[distances_m <= grid.voxel_m / 2] = obstacle_boxes.COVERED
    near = np.flatnonzero(np.abs(distances_m) <= _ON_SUPPORT_M)
    is_on_top = (
        signed_distances(grid.points[near] + 3 * _ON_SUPPORT_M * UP, supports, grid.voxel_m) > _ON_SUPPORT_M
    )
    roles[near[is_on_top]] = obstacle_boxes.SUPPORT
    is_over_floor = ~ndimage.binary_dilation(floor.has_lower_ground, iterations=3)[
        cells.cells_at(grid.points)
    ]
    # Under the floor there are only reflections.
    roles[is_over_floor & (z <= bumps_m)] = obstacle_boxes.IGNORED
    roles[is_over_floor & (np.abs(z) <= min(bumps_m, 3 * _ON_SUPPORT_M))] = obstacle_boxes.SUPPORT
    return roles
