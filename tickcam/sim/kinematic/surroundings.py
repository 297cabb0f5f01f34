"""Finds how high the ground is under a robot, and how far obstacles are from its bounding box."""

import copy

import mujoco
import numpy as np

from tickcam.sim.kinematic.convex import Clearance, convex_clearance, geom_support, plane_clearance
from tickcam.sim.model.collision_geoms import collision_mask

_DOWN = np.array([0.0, 0.0, -1.0])
# The geom groups of the model's copy are: other solids, solid height fields, and all else.
_SOLIDS = np.array([1, 1, 0, 0, 0, 0], np.uint8)
_HEIGHT_FIELDS = np.array([0, 1, 0, 0, 0, 0], np.uint8)
_SKY_M = 1e3


class Surroundings:
    """The solid geoms: all that collide, but for the robot's and those of loose bodies that it outweighs.

    Rays are cast in a copy of the model, where only those stop one.
    """

    def __init__(self, model: mujoco.MjModel, robot: int) -> None:
        self.model = model
        self._robot = robot
        self._copy = copy.copy(model)
        self._data = mujoco.MjData(model)
        self._copy.geom_matid[:] = -1  # Rays pass through what is invisible.
        self._copy.geom_rgba[:] = 1
        self._hit = np.zeros(1, np.int32)
        self._inputs = b""  # What the solids were found from.

    def update(self, data: mujoco.MjData) -> None:
        """Pose the geoms, and take in edits to the model. After a step, `data` has poses a step old."""
        model = self.model
        inputs = b"".join(
            each.tobytes() for each in (model.geom_contype, model.geom_conaffinity, model.body_mass)
        )
        if inputs != self._inputs:
            self._find_solids()
            self._inputs = inputs
        own = self._data
        own.qpos = data.qpos
        own.mocap_pos = data.mocap_pos
        own.mocap_quat = data.mocap_quat
        mujoco.mj_kinematics(model, own)
        self._copy.geom_size = model.geom_size
        self._copy.geom_rbound = model.geom_rbound
        self._copy.hfield_data = model.hfield_data
        self._copy.geom_size[self._planes, :2] = 0  # A plane collides beyond what is drawn of it.

    def heights(self, points: np.ndarray, reach_m: float) -> np.ndarray:
        """Return the z of the first surface within reach below each of (N, 3) points, or NaN."""
        drops_m = np.array([self._drop_m(point, _SOLIDS) for point in points])
        if self._has_height_field:
            drops_m[[self._is_underground(point) for point in points]] = -1
        return np.where((drops_m >= 0) & (drops_m <= reach_m), points[:, 2] - drops_m, np.nan)

    def clearances(
        self, center: np.ndarray, R_world_box: np.ndarray, half_sizes_m: np.ndarray, reach_m: float
    ) -> list[Clearance]:
        """Return one for each solid geom within reach of a box, in the world's frame."""
        planes = self._planes.tolist()
        clearances = []
        for geom in planes + self._near(center, R_world_box, half_sizes_m + reach_m).tolist():
            position = (self._data.geom_xpos[geom] - center) @ R_world_box
            R_box_geom = R_world_box.T @ self._data.geom_xmat[geom].reshape(3, 3)
            found: Clearance | None
            if geom in planes:
                found = plane_clearance(half_sizes_m, position, R_box_geom)
            else:
                support = geom_support(self.model, geom)
                found = convex_clearance(half_sizes_m, support, position, R_box_geom, reach_m)
            if found and found.distance_m < reach_m:
                point = center + R_world_box @ found.point
                clearances.append(Clearance(found.distance_m, point, R_world_box @ found.normal))
        return clearances

    def _drop_m(self, point: np.ndarray, groups: np.ndarray) -> float:
        """Return the distance down to a geom of these groups, or -1."""
        return float(mujoco.mj_ray(self._copy, self._data, point, _DOWN, groups, True, -1, self._hit))

    def _is_underground(self, point: np.ndarray) -> bool:
        """From inside a hill of a height field, a ray would find the field's base and take it for ground."""
        is_covered = 0 <= self._drop_m(point - _SKY_M * _DOWN, _HEIGHT_FIELDS) < _SKY_M
        return bool(is_covered and point[2] > self._data.geom_xpos[self._hit[0], 2])

    def _find_solids(self) -> None:
        model = self.model
        masses_kg = np.bincount(model.body_rootid, model.body_mass, minlength=model.nbody)
        is_loose = np.zeros(model.nbody, bool)
        is_loose[model.jnt_bodyid[model.jnt_type == mujoco.mjtJoint.mjJNT_FREE.value]] = True
        is_pushed = is_loose & (masses_kg <= masses_kg[self._robot])  # This includes the robot.
        is_solid = collision_mask(model) & ~is_pushed[model.body_rootid[model.geom_bodyid]]
        is_plane = model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE.value
        # A height field is not convex. Its steep parts are found as the ground's are.
        is_height_field = model.geom_type == mujoco.mjtGeom.mjGEOM_HFIELD.value
        self._copy.geom_group[:] = np.where(is_solid, is_height_field, 2)
        self._has_height_field = bool((is_solid & is_height_field).any())
        self._planes = np.flatnonzero(is_solid & is_plane)
        self._convex = np.flatnonzero(is_solid & ~is_plane & ~is_height_field)

    def _near(self, center: np.ndarray, R_world_box: np.ndarray, half_sizes_m: np.ndarray) -> np.ndarray:
        """Return the convex geoms whose bounding spheres, and then whose bounding boxes, may meet a box."""
        offsets = center - self._data.geom_xpos[self._convex]
        radii_m = self.model.geom_rbound[self._convex] + np.linalg.norm(half_sizes_m)
        rows = np.flatnonzero(np.einsum("ni,ni->n", offsets, offsets) <= radii_m**2)
        geoms = self._convex[rows]
        R_geoms_world = self._data.geom_xmat[geoms].reshape(-1, 3, 3).swapaxes(1, 2)
        bounds = self.model.geom_aabb[geoms]
        gaps_m = np.abs((R_geoms_world @ offsets[rows, :, None])[..., 0] - bounds[:, :3]) - bounds[:, 3:]
        return geoms[(gaps_m <= np.abs(R_geoms_world @ R_world_box) @ half_sizes_m).all(axis=1)]
