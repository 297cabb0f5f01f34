"""Finds a lidar's housing, which its rays pass through: the geoms that enclose it, and all sites."""

import functools

import mujoco
import numpy as np

from tickcam.geometry import transforms
from tickcam.sim.visuals.geoms import PRIMITIVES, local_poses
from tickcam.sim.visuals.visual_scene import VisualScene

# A lidar's own case is often several open meshes, so for one this small its bounding box decides.
CASE_RADIUS_MAX_M = 0.25
# A larger mesh encloses the lidar if it blocks this fraction of all directions. A flat roof blocks a half.
ENCLOSED_FRACTION_MIN = 0.75
# A lidar that is mounted exactly on a surface counts as inside it.
_MARGIN_M = 1e-6
_DIRECTION_COUNT = 128
_CACHED_MAX = 1 << 14  # A batch asks again at each call, for each row.


def housing_of(
    model: mujoco.MjModel, visuals: VisualScene, body: int, origin_body: np.ndarray
) -> tuple[int, ...]:
    """Return the objects that a lidar at `origin_body` does not see."""
    housing = LidarHousing(model, visuals, body)
    origin_weld = (_T_weld_body(model, body) @ (*origin_body, 1))[:3]
    T_weld_bodies = np.reshape([_T_weld_body(model, each) for each in housing.bodies], (1, -1, 4, 4))
    return housing.objects(T_weld_bodies, origin_weld[None])[0]


class LidarHousing:
    """The geoms that may enclose a lidar on one body.

    Only geoms that move with the lidar count. One that is fixed in the world must also be small, since a
    room may enclose a lidar too. A splat or a package's mesh counts where it replaces such a geom.
    """

    def __init__(self, model: mujoco.MjModel, visuals: VisualScene, body: int) -> None:
        self._model = model
        self._visuals = visuals
        self._body = body
        weld = model.body_weldid[body]
        geoms = np.flatnonzero((model.body_weldid[model.geom_bodyid] == weld) & (model.geom_rbound > 0))
        if not weld:
            is_own = (model.geom_bodyid[geoms] == body) & (body > 0)
            geoms = geoms[is_own | (model.geom_rbound[geoms] < CASE_RADIUS_MAX_M)]
        self._geoms = geoms
        # The bodies of those geoms, and each geom's index among them.
        self.bodies, self._body_indices = np.unique(model.geom_bodyid[geoms], return_inverse=True)
        poses = local_poses(model, "geom", geoms, model.geom_pos[geoms], model.geom_quat[geoms])
        self._T_body_geom = transforms.transform_from_pose(np.hstack(poses))
        self._objects_with = functools.lru_cache(_CACHED_MAX)(self._find_objects)
        self._encloses = functools.lru_cache(_CACHED_MAX)(functools.partial(_encloses, model))

    def objects(self, T_parent_bodies: np.ndarray, origins_parent: np.ndarray) -> tuple[tuple[int, ...], ...]:
        """Return the housing at each of (N, 3) origins, given (N, bodies, 4, 4) poses in the same frame."""
        T_parent_geom = T_parent_bodies[:, self._body_indices] @ self._T_body_geom
        offsets = origins_parent[:, None] - T_parent_geom[..., :3, 3]
        # Rounded to nanometres, an origin that has not moved in its geom is found in the cache.
        origins = np.round((offsets[..., None, :] @ T_parent_geom[..., :3, :3])[..., 0, :], 9)
        boxes = self._model.geom_aabb[self._geoms]
        is_in_box = (np.abs(origins - boxes[:, :3]) <= boxes[:, 3:] + _MARGIN_M).all(axis=-1)
        enclosing: list[list[int]] = [[] for _ in origins]
        rows, columns = np.nonzero(is_in_box)
        candidates = zip(
            rows.tolist(), self._geoms[columns].tolist(), origins[is_in_box].tolist(), strict=True
        )
        for row, geom, origin in candidates:
            if self._encloses(geom, tuple(origin)):
                enclosing[row].append(geom)
        return tuple(self._objects_with(tuple(geoms)) for geoms in enclosing)

    def _find_objects(self, enclosing: tuple[int, ...]) -> tuple[int, ...]:
        model = self._model
        bodies = set(model.geom_bodyid[list(enclosing)].tolist())
        if not model.body_geomnum[self._body]:
            bodies.add(self._body)
        bodies.discard(0)
        world = self._visuals.world
        housing = {*enclosing, *self._visuals.site_objects}
        housing |= {splat.object for splat in world.splats if splat.entity in bodies}
        housing |= {
            geom.object for geom in world.geoms if geom.entity in bodies and geom.object >= model.ngeom
        }
        return tuple(sorted(housing))


def _encloses(model: mujoco.MjModel, geom: int, origin: transforms.Vec3) -> bool:
    """`origin` is in the geom's frame, and within its bounding box."""
    kind = int(model.geom_type[geom])
    if kind in PRIMITIVES:
        return _is_inside_primitive(kind, model.geom_size[geom] + _MARGIN_M, np.array(origin))
    if kind != mujoco.mjtGeom.mjGEOM_MESH.value:
        return False
    if model.geom_rbound[geom] < CASE_RADIUS_MAX_M:
        return True
    return _blocked_fraction(model, geom, np.array(origin)) >= ENCLOSED_FRACTION_MIN


def _is_inside_primitive(kind: int, size: np.ndarray, point: np.ndarray) -> bool:
    """A point is inside a convex shape if a ray from it meets the surface both ahead and behind."""
    distances = (
        mujoco.mju_rayGeom(np.zeros(3), np.eye(3).ravel(), size, point, np.array([0, 0, sign]), kind)
        for sign in (1.0, -1.0)
    )
    return all(distance >= 0 for distance in distances)


def _blocked_fraction(model: mujoco.MjModel, geom: int, origin: np.ndarray) -> float:
    """Cast rays from a point in the geom's frame along a Fibonacci lattice; return the fraction that hit."""
    data = mujoco.MjData(model)
    data.geom_xpos[geom] = 0
    data.geom_xmat[geom] = np.eye(3).ravel()
    steps = np.arange(_DIRECTION_COUNT) + 0.5
    z = 1 - 2 * steps / _DIRECTION_COUNT
    azimuths = np.pi * (3 - np.sqrt(5)) * steps
    radii = np.sqrt(1 - z**2)
    directions = np.column_stack([radii * np.cos(azimuths), radii * np.sin(azimuths), z])
    return float(np.mean([mujoco.mj_rayMesh(model, data, geom, origin, each) >= 0 for each in directions]))


def _T_weld_body(model: mujoco.MjModel, body: int) -> np.ndarray:
    """Return a body's pose in the nearest body above it that has a joint."""
    T = np.eye(4)
    while body != model.body_weldid[body]:
        T = transforms.transform_from_pose((*model.body_pos[body], *model.body_quat[body])) @ T
        body = model.body_parentid[body]
    return T
