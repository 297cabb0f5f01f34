"""Finds a lidar's housing, which its rays pass through: the geoms that enclose it, and all sites."""

import mujoco
import numpy as np

from tickcam.geometry import transforms
from tickcam.sim.visuals.geoms import PRIMITIVES, local_pose
from tickcam.sim.visuals.visual_scene import VisualScene

# A lidar's own case is often several open meshes, so for one this small its bounding box decides.
CASE_RADIUS_MAX_M = 0.25
# A larger mesh encloses the lidar if it blocks this fraction of all directions. A flat roof blocks a half.
ENCLOSED_FRACTION_MIN = 0.75
# A lidar that is mounted exactly on a surface counts as inside it.
_MARGIN_M = 1e-6
_DIRECTION_COUNT = 128


def housing_of(
    model: mujoco.MjModel, visuals: VisualScene, body: int, origin_body: np.ndarray
) -> tuple[int, ...]:
    """Return the objects that a lidar at `origin_body` does not see.

    Only geoms that move with the lidar count. One that is fixed in the world must also be small, since a
    room may enclose a lidar too. A splat or a package's mesh counts where it replaces such a geom.
    """
    weld = model.body_weldid[body]
    origin_weld = _T_weld_body(model, body) @ (*origin_body, 1)
    geoms = np.flatnonzero((model.body_weldid[model.geom_bodyid] == weld) & (model.geom_rbound > 0))
    if not weld:
        is_own = (model.geom_bodyid[geoms] == body) & (body > 0)
        geoms = geoms[is_own | (model.geom_rbound[geoms] < CASE_RADIUS_MAX_M)]
    housing = {geom for geom in geoms.tolist() if _encloses(model, geom, origin_weld)}
    bodies = set(model.geom_bodyid[list(housing)].tolist())
    if not model.body_geomnum[body]:
        bodies.add(body)
    bodies.discard(0)
    world = visuals.world
    housing |= {splat.object for splat in world.splats if splat.entity in bodies}
    housing |= {geom.object for geom in world.geoms if geom.entity in bodies and geom.object >= model.ngeom}
    return tuple(sorted(housing.union(visuals.site_objects)))


def _encloses(model: mujoco.MjModel, geom: int, origin_weld: np.ndarray) -> bool:
    T_body_geom = transforms.transform_from_pose(local_pose(model, "geom", geom))
    T_weld_geom = _T_weld_body(model, model.geom_bodyid[geom]) @ T_body_geom
    origin = (transforms.invert(T_weld_geom) @ origin_weld)[:3]
    center = model.geom_aabb[geom, :3]
    half_size = model.geom_aabb[geom, 3:]
    if (np.abs(origin - center) > half_size + _MARGIN_M).any():
        return False
    kind = model.geom_type[geom]
    if kind in PRIMITIVES:
        return _is_inside_primitive(kind, model.geom_size[geom] + _MARGIN_M, origin)
    if kind != mujoco.mjtGeom.mjGEOM_MESH.value:
        return False
    if model.geom_rbound[geom] < CASE_RADIUS_MAX_M:
        return True
    return _blocked_fraction(model, geom, origin) >= ENCLOSED_FRACTION_MIN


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
