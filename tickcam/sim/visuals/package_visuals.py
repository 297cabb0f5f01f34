"""What a scene package adds to the picture: its splats, its visuals and its entities."""

import functools
import threading
import weakref
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

import mujoco
from msgspec.structs import replace

from tickcam.geometry import transforms
from tickcam.scene.description import Splat
from tickcam.scene.package.meta import Alignment, EntityPose, PackageEntity
from tickcam.scene.package.reader import Package, require_file
from tickcam.scene.world import Geom, Material
from tickcam.sim.model.mesh_files import MeshFile, read_mesh_file
from tickcam.sim.model.names import names_of
from tickcam.sim.model.package import PACKAGE_PREFIX, ScenePackage
from tickcam.sim.model.package_entities import ENTITY_RGBA, primitive_size

_AS_IT_IS = Alignment(y_up=False)

# Simulations in one process share each decoded file for as long as any of them holds it.
_files: weakref.WeakValueDictionary[object, MeshFile] = weakref.WeakValueDictionary()
_lock = threading.Lock()


@dataclass
class PackageVisuals:
    """Geoms that are not the model's. Their objects and materials are yet to be numbered."""

    geoms: list[tuple[Geom, Material]] = field(default_factory=list)
    files: list[MeshFile] = field(default_factory=list)
    bodies: set[int] = field(default_factory=set)  # Those whose own geoms these stand in for.


def package_splats(model: mujoco.MjModel, package: Package | ScenePackage) -> tuple[Splat, ...]:
    """Return the package's splats. One on a body of the package's own MJCF follows it to its new name."""
    bodies = names_of(model, "body")
    return tuple(
        replace(splat, body=PACKAGE_PREFIX + splat.body)
        if splat.body and PACKAGE_PREFIX + splat.body in bodies
        else splat
        for splat in package.splats
    )


def read_package_visuals(model: mujoco.MjModel, package: Package, skipped: Collection[int]) -> PackageVisuals:
    """Read the meshes of the static scene and of each entity, but for those on the `skipped` bodies."""
    visuals = PackageVisuals()
    # An OBJ or glTF file leans on others, whose hashes reading the package has just checked.
    read = functools.partial(_read, others=hash(tuple(package.meta.sha256.values())))
    for path in package.visuals:
        _add_file(visuals, read(path, package.meta.alignment), 0, EntityPose())
        visuals.bodies.add(0)
    # A room's ceiling would put all of it in the shadow of a model's overhead light.
    visuals.geoms = [(replace(geom, casts_shadow=False), material) for geom, material in visuals.geoms]
    bodies = {name.removeprefix(PACKAGE_PREFIX): index for index, name in enumerate(names_of(model, "body"))}
    for entity in package.meta.entities:
        body = bodies.get(entity.body, 0)
        pose = EntityPose() if body else entity.start
        if pose is None or (body and body in skipped):
            continue
        if entity.visual_path:
            _add_file(visuals, read(package.file(entity.visual_path), _AS_IT_IS), body, pose)
        elif not _add_primitive(visuals, entity, body, pose):
            continue
        if body:
            visuals.bodies.add(body)
    return visuals


def _read(path: Path, alignment: Alignment, others: int) -> MeshFile:
    with _lock:
        key = path, require_file(path), alignment, others
        if (file := _files.get(key)) is None:
            file = _files[key] = read_mesh_file(path, alignment.matrix())
        return file


def _add_file(visuals: PackageVisuals, file: MeshFile, body: int, pose: EntityPose) -> None:
    visuals.files.append(file)
    turn = transforms.rotation_from_quat(pose.quat_wxyz)
    for part in file.parts:
        geom = Geom(
            object=0,
            entity=body,
            shape="mesh",
            size=part.size,
            pos=tuple((turn @ part.pos + pose.pos).tolist()),
            quat_wxyz=transforms.quat_from_rotation(turn @ transforms.rotation_from_quat(part.quat_wxyz)),
            mesh=part.mesh,
        )
        visuals.geoms.append((geom, part.material))


def _add_primitive(visuals: PackageVisuals, entity: PackageEntity, body: int, pose: EntityPose) -> bool:
    if (size := primitive_size(entity)) is None:
        return False
    quat = transforms.quat_from_rotation(transforms.rotation_from_quat(pose.quat_wxyz))
    geom = Geom(
        object=0, entity=body, shape=entity.descriptor.shape_hint, size=size, pos=pose.pos, quat_wxyz=quat
    )
    visuals.geoms.append((geom, Material(rgba=entity.descriptor.rgba or ENTITY_RGBA)))
    return True
