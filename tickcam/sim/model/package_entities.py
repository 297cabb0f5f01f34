"""The entities of a scene package as MuJoCo bodies."""

from collections.abc import Collection

import mujoco
import numpy as np

from tickcam.errors import SceneError
from tickcam.geometry import transforms
from tickcam.geometry.transforms import Vec3
from tickcam.scene.package.meta import ENTITY_PREFIX, EntityPose, PackageEntity
from tickcam.scene.package.reader import Package
from tickcam.sim.model.mesh_files import load_meshes

COLLISION_GROUP = 3
# DimOS's defaults, so that an entity looks and slides the same in both.
ENTITY_RGBA = (0.62, 0.62, 0.68, 1.0)
_ENTITY_FRICTION = (0.3, 0.05, 0.001)
_HALF_SIZE_MIN_M = 1e-3


def primitive_size(entity: PackageEntity) -> Vec3 | None:
    """Return MuJoCo's size for an entity that is a box, a sphere or a cylinder."""
    shape = entity.descriptor.shape_hint
    extents = entity.descriptor.extents
    if shape == "mesh" or not extents:
        return None
    factors = {"box": (0.5, 0.5, 0.5), "sphere": (1,), "cylinder": (1, 0.5)}[shape]
    size = np.zeros(3)
    size[: len(extents)] = np.maximum(np.multiply(extents, factors), _HALF_SIZE_MIN_M)
    return size.item(0), size.item(1), size.item(2)


def entities_spec(package: Package, bodies: Collection[str]) -> mujoco.MjSpec | None:
    """Build the entities in a spec of their own, where the user's defaults do not reach them.

    Attaching it adds the prefix to each name. An entity is skipped if `bodies` has its body already.
    """
    scene = mujoco.MjSpec()
    for entity in package.meta.entities:
        pose = entity.start
        if pose is None or entity.body in bodies:
            continue
        name = entity.body.removeprefix(ENTITY_PREFIX)
        body = scene.worldbody.add_body(name=name, pos=pose.pos, quat=pose.quat_wxyz)
        geoms = _collision_geoms(package, entity, pose, scene)
        friction = _ENTITY_FRICTION if entity.physics.friction is None else entity.physics.friction
        mass = entity.descriptor.mass
        for number, (share, geom_options) in enumerate(geoms):
            body.add_geom(
                name=f"{name}:geom{number or ''}",
                group=COLLISION_GROUP,
                mass=share * mass,
                friction=friction if isinstance(friction, tuple) else (friction, *_ENTITY_FRICTION[1:]),
                priority=1,  # Otherwise MuJoCo takes the greater friction, the floor's.
                rgba=entity.descriptor.rgba or ENTITY_RGBA,
                **geom_options,
            )
        if entity.descriptor.kind == "dynamic" and mass > 0:
            if not geoms:
                raise SceneError(
                    f"{package.path}: {entity.body!r} is dynamic and has no shape. "
                    "Give it extents, collision_paths or an aabb."
                )
            body.add_freejoint(name=f"{name}:free")
    return scene if scene.worldbody.bodies else None


def _collision_geoms(
    package: Package, entity: PackageEntity, pose: EntityPose, scene: mujoco.MjSpec
) -> list[tuple[float, dict]]:
    """Return each collision geom's share of the entity's mass, and its keywords for `add_geom`."""
    size = primitive_size(entity)
    if size is not None:
        kind = getattr(mujoco.mjtGeom, f"mjGEOM_{entity.descriptor.shape_hint.upper()}")
        return [(1.0, {"type": kind, "size": size})]
    if entity.collision_paths:
        hulls = [_add_convex_hull(package, name, scene) for name in entity.collision_paths]
        total = sum(volume for _, volume in hulls)
        return [
            (volume / total, {"type": mujoco.mjtGeom.mjGEOM_MESH, "meshname": name}) for name, volume in hulls
        ]
    if entity.aabb is None:
        return []
    low = np.array(entity.aabb.min)
    high = np.array(entity.aabb.max)
    R_body_world = transforms.rotation_from_quat(pose.quat_wxyz).T
    box = {
        "type": mujoco.mjtGeom.mjGEOM_BOX,
        "size": np.maximum((high - low) / 2, _HALF_SIZE_MIN_M),
        "pos": R_body_world @ ((low + high) / 2 - pose.pos),
        "quat": transforms.quat_from_rotation(R_body_world),
    }
    return [(1.0, box)]


def _add_convex_hull(package: Package, name: str, scene: mujoco.MjSpec) -> tuple[str, float]:
    """Add a file's convex hull as a mesh, and return its name and volume."""
    from scipy.spatial import ConvexHull, QhullError

    path = package.file(name)
    points = np.vstack([mesh.vertices @ T[:3, :3].T + T[:3, 3] for T, mesh in load_meshes(path, bare=True)])
    try:
        hull = ConvexHull(points)
    except QhullError:
        raise SceneError(f"{path}: it is flat, and a collision hull needs a volume. Thicken it.") from None
    if scene.mesh(name) is None:
        scene.add_mesh(name=name, uservert=points[hull.vertices].ravel().tolist())
    return name, hull.volume
