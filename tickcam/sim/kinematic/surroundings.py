"""Asks MuJoCo how high the ground is under a robot, and how far obstacles are from its bounding box."""

import copy
from typing import NamedTuple

import mujoco
import numpy as np

from tickcam.sim.model.collision_geoms import collision_mask

_DOWN = np.array([0.0, 0.0, -1.0])
_FIRST_GROUP = np.array([1, 0, 0, 0, 0, 0], np.uint8)
_TOUCHING_M = 1e-9


class Clearance(NamedTuple):
    """Between a box and one geom, in the world's frame."""

    distance_m: float  # Negative where they overlap.
    point: np.ndarray  # The box's nearest point.
    normal: np.ndarray  # The unit direction in which the box would get nearer or deeper.


class Surroundings:
    """The solid geoms: all that collide and are fixed, on a mocap body, or on a tree heavier than the robot.

    Queries run on a copy of the model. There only those stop a ray, and a geom of the robot is the box.
    """

    def __init__(self, model: mujoco.MjModel, robot: int) -> None:
        self.model = model
        self._robot = robot
        self._copy = copy.copy(model)
        self._data = mujoco.MjData(model)
        self._box = int(np.flatnonzero(model.body_rootid[model.geom_bodyid] == robot)[0])
        self._copy.geom_type[self._box] = mujoco.mjtGeom.mjGEOM_BOX.value
        self._copy.geom_dataid[self._box] = -1
        self._copy.geom_matid[:] = -1  # Rays pass through what is invisible.
        self._copy.geom_rgba[:] = 1
        self._hit = np.zeros(1, np.int32)
        self.find_solids()

    def find_solids(self) -> None:
        model = self.model
        roots = model.body_rootid[model.geom_bodyid]
        is_light = model.body_subtreemass[roots] <= model.body_subtreemass[self._robot]
        is_fixed = (model.body_weldid[model.geom_bodyid] == 0) | (model.body_mocapid[roots] >= 0)
        is_solid = collision_mask(model) & (is_fixed | ~is_light)
        self._copy.geom_group[:] = ~is_solid
        # MuJoCo measures no distance to a height field. Its steep parts are found as the ground's are.
        self._obstacles = np.flatnonzero(is_solid & (model.geom_type != mujoco.mjtGeom.mjGEOM_HFIELD.value))
        self._is_plane = model.geom_type[self._obstacles] == mujoco.mjtGeom.mjGEOM_PLANE.value
        self._planes = self._obstacles[self._is_plane]

    def update(self, data: mujoco.MjData) -> None:
        """Pose the geoms. After a step, those of `data` are a step old."""
        own = self._data
        own.qpos = data.qpos
        own.mocap_pos = data.mocap_pos
        own.mocap_quat = data.mocap_quat
        mujoco.mj_kinematics(self.model, own)
        self._copy.geom_size = self.model.geom_size
        self._copy.geom_rbound = self.model.geom_rbound
        self._copy.geom_size[self._planes, :2] = 0  # A plane collides beyond what is drawn of it.

    def heights(self, points: np.ndarray, reach_m: float) -> np.ndarray:
        """Return the z of the first surface within reach below each of (N, 3) points, or NaN."""
        query = self._copy, self._data
        drops_m = np.array(
            [mujoco.mj_ray(*query, p, _DOWN, _FIRST_GROUP, True, -1, self._hit) for p in points]
        )
        return np.where((drops_m >= 0) & (drops_m <= reach_m), points[:, 2] - drops_m, np.nan)

    def clearances(
        self, center: np.ndarray, R_world_box: np.ndarray, half_sizes_m: np.ndarray, reach_m: float
    ) -> list[Clearance]:
        """Return one for each solid geom within reach of a box."""
        data = self._data
        data.geom_xpos[self._box] = center
        data.geom_xmat[self._box] = R_world_box.ravel()
        self._copy.geom_size[self._box] = half_sizes_m
        self._copy.geom_rbound[self._box] = np.linalg.norm(half_sizes_m)
        clearances = []
        for geom in self._near(center, R_world_box, half_sizes_m + reach_m).tolist():
            segment = np.zeros(6)
            distance_m = mujoco.mj_geomDistance(self._copy, data, self._box, geom, reach_m, segment)
            if abs(distance_m) > _TOUCHING_M and distance_m < reach_m:
                clearances.append(
                    Clearance(distance_m, segment[:3], (segment[3:] - segment[:3]) / distance_m)
                )
        return clearances

    def _near(self, center: np.ndarray, R_world_box: np.ndarray, half_sizes_m: np.ndarray) -> np.ndarray:
        """Return the obstacles whose bounding spheres, and then whose bounding boxes, may meet a box."""
        offsets = center - self._data.geom_xpos[self._obstacles]
        radii_m = self.model.geom_rbound[self._obstacles] + np.linalg.norm(half_sizes_m)
        rows = np.flatnonzero((np.einsum("ni,ni->n", offsets, offsets) <= radii_m**2) & ~self._is_plane)
        geoms = self._obstacles[rows]
        R_geoms_world = self._data.geom_xmat[geoms].reshape(-1, 3, 3).swapaxes(1, 2)
        bounds = self.model.geom_aabb[geoms]
        gaps_m = np.abs((R_geoms_world @ offsets[rows, :, None])[..., 0] - bounds[:, :3]) - bounds[:, 3:]
        meets = (gaps_m <= np.abs(R_geoms_world @ R_world_box) @ half_sizes_m).all(axis=1)
        return np.concatenate([geoms[meets], self._planes])
