"""A model's geoms and sites as the shapes that workers draw."""

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from tickcam.errors import InputError
from tickcam.scene.world import Geom, Shape
from tickcam.sim import mujoco_versions
from tickcam.sim.visuals.assets import ModelAssetCache, height_field_asset, mesh_asset
from tickcam.sim.visuals.materials import ModelMaterials

_TYPE = mujoco.mjtGeom
PRIMITIVES: dict[int, Shape] = {
    _TYPE.mjGEOM_PLANE.value: "plane",
    _TYPE.mjGEOM_SPHERE.value: "sphere",
    _TYPE.mjGEOM_CAPSULE.value: "capsule",
    _TYPE.mjGEOM_ELLIPSOID.value: "ellipsoid",
    _TYPE.mjGEOM_CYLINDER.value: "cylinder",
    _TYPE.mjGEOM_BOX.value: "box",
}

_BODY, _INERTIA, _BODY_ROTATION, _INERTIA_ROTATION = (
    getattr(mujoco.mjtSameFrame, f"mjSAMEFRAME_{name}").value
    for name in ("BODY", "INERTIA", "BODYROT", "INERTIAROT")
)


def local_pose(model: mujoco.MjModel, kind: str, index: int) -> tuple[float, ...]:
    """Return the pose that the physics gives a geom or site in its body: position, then wxyz.

    Where the compiler set its `sameframe` flag, MuJoCo uses the body's or the inertial frame, and
    ignores later edits to the part's own `pos` and `quat`.
    """
    pos = getattr(model, f"{kind}_pos")[index].tolist()
    quat = getattr(model, f"{kind}_quat")[index].tolist()
    body = getattr(model, f"{kind}_bodyid")[index]
    sameframe = getattr(model, f"{kind}_sameframe")[index]
    if sameframe in (_BODY, _INERTIA):
        pos = [0.0, 0.0, 0.0] if sameframe == _BODY else model.body_ipos[body].tolist()
    if sameframe in (_BODY, _BODY_ROTATION):
        quat = [1.0, 0.0, 0.0, 0.0]
    elif sameframe in (_INERTIA, _INERTIA_ROTATION):
        quat = model.body_iquat[body].tolist()
    return *pos, *quat


def local_poses(
    model: mujoco.MjModel, kind: str, ids: ArrayLike, pos: np.ndarray, quat: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """As `local_pose`, for several parts whose fields are (..., ids, 3) `pos` and (..., ids, 4) `quat`."""
    bodies = getattr(model, f"{kind}_bodyid")[ids]
    sameframe = getattr(model, f"{kind}_sameframe")[ids][:, None]
    pos = np.where(sameframe == _BODY, 0.0, pos)
    pos = np.where(sameframe == _INERTIA, model.body_ipos[bodies], pos)
    quat = np.where((sameframe == _BODY) | (sameframe == _BODY_ROTATION), (1.0, 0.0, 0.0, 0.0), quat)
    quat = np.where(
        (sameframe == _INERTIA) | (sameframe == _INERTIA_ROTATION), model.body_iquat[bodies], quat
    )
    return pos, quat


def read_geom(
    model: mujoco.MjModel, geom: int, materials: ModelMaterials, asset_cache: ModelAssetCache
) -> Geom:
    shape = int(model.geom_type[geom])
    mesh = None
    if shape not in PRIMITIVES:
        read = height_field_asset if shape == _TYPE.mjGEOM_HFIELD.value else mesh_asset
        mesh = read(model, model.geom_dataid[geom], asset_cache).digest
    return _as_geom(model, "geom", geom, geom, materials, mesh, mujoco_versions.casts_shadow(model, geom))


def read_site(
    model: mujoco.MjModel, site: int, object: int, materials: ModelMaterials, asset_cache: ModelAssetCache
) -> Geom:
    mesh = None
    if int(model.site_type[site]) not in PRIMITIVES:
        mesh = mesh_asset(model, mujoco_versions.mesh_of_site(model, site), asset_cache).digest
    return _as_geom(model, "site", site, object, materials, mesh, casts_shadow=True)


def _as_geom(
    model: mujoco.MjModel,
    kind: str,
    index: int,
    object: int,
    materials: ModelMaterials,
    mesh: str | None,
    casts_shadow: bool,
) -> Geom:
    size = tuple(getattr(model, f"{kind}_size")[index].tolist())
    pose = local_pose(model, kind, index)
    x, y, z, qw, qx, qy, qz = pose
    if not np.isfinite([*size, *pose, *materials.rgba_of(kind, index)]).all():
        name = getattr(model, kind)(index).name or index
        raise InputError(f"{kind.title()} {name!r} has a NaN in its size, pose or colour.")
    return Geom(
        object=object,
        entity=int(getattr(model, f"{kind}_bodyid")[index]),
        shape=PRIMITIVES.get(int(getattr(model, f"{kind}_type")[index]), "mesh"),
        size=size,
        pos=(x, y, z),
        quat_wxyz=(qw, qx, qy, qz),
        material=materials.index_of(kind, index),
        mesh=mesh,
        casts_shadow=casts_shadow,
    )
