"""Reads what the world looks like from a model and a scene."""

from dataclasses import dataclass

import mujoco
import numpy as np
from msgspec.structs import replace

from tickcam.errors import InputError, suggest
from tickcam.scene.description import Scene
from tickcam.scene.package.reading import read_package
from tickcam.scene.world import Geom, Haze, Material, PlacedSplat, Shape, Texture, World
from tickcam.sim import mujoco_versions, splats
from tickcam.sim.deformables import Deformables
from tickcam.sim.entities import Entities
from tickcam.sim.materials import GROUPS_DRAWN, Materials, lights_of
from tickcam.sim.mesh_files import MeshFile
from tickcam.sim.names import names_of
from tickcam.sim.package_visuals import Visuals, read_visuals, splats_of
from tickcam.sim.shapes import Library, height_field_asset, mesh_asset

SKYBOX_SHARE = 0.7  # MuJoCo's skybox stands at this share of its far clipping distance.

_TYPE = mujoco.mjtGeom
_PRIMITIVES: dict[int, Shape] = {
    _TYPE.mjGEOM_PLANE.value: "plane",
    _TYPE.mjGEOM_SPHERE.value: "sphere",
    _TYPE.mjGEOM_CAPSULE.value: "capsule",
    _TYPE.mjGEOM_ELLIPSOID.value: "ellipsoid",
    _TYPE.mjGEOM_CYLINDER.value: "cylinder",
    _TYPE.mjGEOM_BOX.value: "box",
}


@dataclass(frozen=True)
class Appearance:
    world: World
    entities: Entities
    deformables: Deformables
    assets: dict[str, bytes]  # By digest.
    undrawn: tuple[str, ...]  # What MuJoCo would show and we cannot.
    splat_files: tuple[splats.SplatFile, ...]  # Held so that the next reading finds them decoded.
    mesh_files: tuple[MeshFile, ...]  # Likewise.


def read_appearance(model: mujoco.MjModel, scene: Scene, library: Library) -> Appearance:
    entities, materials = Entities(model), Materials(model, library)
    package = None if scene.package is None else read_package(scene.package)
    given = (*scene.splats, *(splats_of(model, package) if package else ()))
    wanted = [link for splat in given for link in splats.by_link(model, splat)]
    files = tuple(map(splats.read_splat_file, wanted))
    placed = tuple(splats.place(model, splat, files[n], n) for n, splat in enumerate(wanted))
    covered = {splat.entity for splat in placed}
    visuals = Visuals()
    if package:
        hidden = {body for body, name in enumerate(names_of(model, "body")) if name in scene.hide}
        visuals = read_visuals(model, package, covered | hidden)
    visible = _visible_geoms(model, scene, covered | visuals.bodies)
    geoms = [
        _read_geom(model, geom, materials, library) for geom in visible if materials.rgba_of(geom)[3] > 0
    ]
    # The geoms that a body's splat replaces still cast its shadow.
    shadow_geoms = tuple(
        _read_geom(model, geom, materials, library)
        for geom in sorted(set(_visible_geoms(model, scene, set())) - set(visible))
        if (body := model.geom_bodyid[geom]) and body in covered and materials.rgba_of(geom)[3] > 0
    )
    deformables = Deformables(model, materials, model.ngeom + len(placed) + len(visuals.geoms), scene.hide)
    indices: dict[Material, int] = {material: index for index, material in enumerate(materials.records)}
    for number, (geom, material) in enumerate(visuals.geoms, model.ngeom + len(placed)):
        geoms.append(replace(geom, object=number, material=indices.setdefault(material, len(indices))))
    world = World(
        entities=entities.records,
        geoms=tuple(geoms),
        deformables=deformables.records,
        materials=tuple(indices),
        lights=lights_of(model, entities),
        splats=placed,
        skybox=_skybox(model, scene, placed, materials),
        haze=_haze(model),
        shadow_geoms=shadow_geoms,
    )
    assets = library.finish() | {file.asset.digest: file.asset.content for file in files}
    undrawn = [*_undrawn(model), *materials.undrawn]
    for file in visuals.files:
        assets |= file.assets
        undrawn += file.undrawn
    return Appearance(world, entities, deformables, assets, tuple(undrawn), files, tuple(visuals.files))


def _read_geom(model: mujoco.MjModel, geom: int, materials: Materials, library: Library) -> Geom:
    kind, mesh = int(model.geom_type[geom]), None
    if kind not in _PRIMITIVES:
        read = height_field_asset if kind == _TYPE.mjGEOM_HFIELD.value else mesh_asset
        mesh = read(model, model.geom_dataid[geom], library).digest
    numbers = (model.geom_size[geom], model.geom_pos[geom], model.geom_quat[geom], materials.rgba_of(geom))
    if not np.isfinite(np.concatenate(numbers)).all():
        raise InputError(f"Geom {model.geom(geom).name or geom!r} has a NaN in its size, pose or colour.")
    return Geom(
        object=geom,
        entity=int(model.geom_bodyid[geom]),
        shape=_PRIMITIVES.get(kind, "mesh"),
        size=tuple(model.geom_size[geom].tolist()),
        pos=tuple(model.geom_pos[geom].tolist()),
        quat_wxyz=tuple(model.geom_quat[geom].tolist()),
        material=materials.index_of(geom),
        mesh=mesh,
        casts_shadow=mujoco_versions.casts_shadow(model, geom),
    )


def _skybox_names(model: mujoco.MjModel) -> dict[str, int]:
    boxes = np.flatnonzero(model.tex_type == mujoco.mjtTexture.mjTEXTURE_SKYBOX.value)
    return {name: int(box) for box in boxes[:1] for name in ("skybox", model.texture(box).name)}


def _skybox(
    model: mujoco.MjModel, scene: Scene, placed: tuple[PlacedSplat, ...], materials: Materials
) -> Texture | None:
    names = _skybox_names(model)
    replaced = any(splat.entity == 0 for splat in placed) and names.keys().isdisjoint(scene.show)
    if not names or replaced or names.keys() & scene.hide:
        return None
    return materials.texture(names["skybox"])


def _haze(model: mujoco.MjModel) -> Haze:
    distance_m = SKYBOX_SHARE * model.vis.map.zfar * model.stat.extent
    return Haze(rgb=tuple(model.vis.rgba.haze[:3].tolist()), distance_m=distance_m, share=model.vis.map.haze)


def _visible_geoms(model: mujoco.MjModel, scene: Scene, covered_bodies: set[int]) -> list[int]:
    in_groups = model.geom_group < GROUPS_DRAWN
    covered = np.isin(model.geom_bodyid, list(covered_bodies))
    replaced = covered & ((model.geom_bodyid > 0) | (model.geom_type == _TYPE.mjGEOM_PLANE.value))
    visible = in_groups & ~replaced
    overrides = dict.fromkeys(scene.show, True) | dict.fromkeys(scene.hide, False)
    if overrides:
        bodies, geoms = names_of(model, "body"), names_of(model, "geom")
        known = [
            name
            for name in (
                *geoms,
                *bodies,
                *names_of(model, "flex"),
                *names_of(model, "skin"),
                "skybox",
                *_skybox_names(model),
            )
            if name
        ]
        for name, shown in overrides.items():
            if name not in known:
                raise InputError(
                    f"The scene shows or hides {name!r}, no geom or body. {suggest(name, known)}"
                )
            if name in bodies:
                own = model.geom_bodyid == bodies.index(name)
                # Showing a body spares its collision shapes, unless it has nothing else.
                visible[own & in_groups if shown and (own & in_groups).any() else own] = shown
        for name in overrides.keys() & geoms:
            visible[geoms.index(name)] = overrides[name]
    return np.flatnonzero(visible).tolist()


def _undrawn(model: mujoco.MjModel) -> list[str]:
    spatial = model.wrap_type[model.tendon_adr] != mujoco.mjtWrap.mjWRAP_JOINT.value
    image_based = model.light_type == mujoco.mjtLightType.mjLIGHT_IMAGE.value
    shown = {
        "tendon": (model.tendon_group < GROUPS_DRAWN) & spatial & (model.tendon_rgba[:, 3] > 0),
        "light": image_based & model.light_active.astype(bool),
    }
    return [
        f"{kind} {name or index!r}"
        for kind, mask in shown.items()
        if mask.any()
        for index, name in enumerate(names_of(model, kind))
        if mask[index]
    ]
