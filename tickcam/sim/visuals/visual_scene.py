"""Reads what the world looks like from a model and a scene."""

from dataclasses import dataclass

import mujoco
import numpy as np
from msgspec.structs import replace

from tickcam.scene.description import DEFAULT_GROUPS, Scene
from tickcam.scene.package.reader import read_package
from tickcam.scene.world import Haze, Material, PlacedSplat, Texture, World
from tickcam.sim.model.entities import Entities
from tickcam.sim.model.mesh_files import MeshFile
from tickcam.sim.model.names import names_of
from tickcam.sim.visuals import splats
from tickcam.sim.visuals.assets import ModelAssetCache
from tickcam.sim.visuals.deformables import DeformableMeshes
from tickcam.sim.visuals.geoms import read_geom, read_site
from tickcam.sim.visuals.materials import ModelMaterials, read_lights
from tickcam.sim.visuals.package_visuals import PackageVisuals, package_splats, read_package_visuals
from tickcam.sim.visuals.visibility import Visibility, skybox_names

SKYBOX_SHARE = 0.7  # MuJoCo's skybox stands at this share of its far clipping distance.


@dataclass(frozen=True)
class VisualScene:
    world: World
    entities: Entities
    deformables: DeformableMeshes
    site_objects: tuple[int, ...]  # Markers, which cameras show and lidars do not.
    assets: dict[str, bytes]  # By digest.
    undrawn: tuple[str, ...]  # What MuJoCo would show and we cannot.
    splat_files: tuple[splats.DecodedSplat, ...]  # Held so that the next reading finds them decoded.
    mesh_files: tuple[MeshFile, ...]  # Likewise.


def read_visual_scene(
    model: mujoco.MjModel,
    scene: Scene,
    library: ModelAssetCache,
    default_groups: tuple[int, ...] = DEFAULT_GROUPS,
) -> VisualScene:
    entities, materials = Entities(model), ModelMaterials(model, library)
    package = None if scene.package is None else read_package(scene.package)
    given = (*scene.splats, *(package_splats(model, package) if package else ()))
    wanted = [link for splat in given for link in splats.expand_link_folder(model, splat)]
    files = tuple(map(splats.read_splat_file, wanted))
    placed = tuple(splats.place_splat(model, splat, files[n], n) for n, splat in enumerate(wanted))
    covered = {splat.entity for splat in placed}
    visuals = PackageVisuals()
    if package:
        hidden = {body for body, name in enumerate(names_of(model, "body")) if name in scene.hide}
        visuals = read_package_visuals(model, package, covered | hidden)
    visibility = Visibility(model, scene, default_groups, materials)
    visible = visibility.geoms(covered | visuals.bodies)
    geoms = [read_geom(model, geom, materials, library) for geom in visible]
    # The geoms that a body's splat replaces still cast its shadow.
    shadow_geoms = tuple(
        read_geom(model, geom, materials, library)
        for geom in sorted(set(visibility.geoms(set())) - set(visible))
        if (body := model.geom_bodyid[geom]) and body in covered
    )
    first_deformable = model.ngeom + len(placed) + len(visuals.geoms)
    deformables = DeformableMeshes(model, materials, first_deformable, visibility)
    first_site = first_deformable + model.nflex + model.nskin + model.ntendon
    sites = [read_site(model, site, first_site + site, materials, library) for site in visibility.sites()]
    indices: dict[Material, int] = {material: index for index, material in enumerate(materials.records)}
    for number, (geom, material) in enumerate(visuals.geoms, model.ngeom + len(placed)):
        geoms.append(replace(geom, object=number, material=indices.setdefault(material, len(indices))))
    world = World(
        entities=entities.records,
        geoms=(*geoms, *sites),
        deformables=deformables.records,
        materials=tuple(indices),
        lights=read_lights(model, entities),
        splats=placed,
        skybox=_skybox(model, scene, placed, materials),
        haze=_haze(model),
        shadow_geoms=shadow_geoms,
    )
    assets = library.finish() | {file.asset.digest: file.asset.content for file in files}
    undrawn = [*_image_lights(model), *materials.undrawn]
    for file in visuals.files:
        assets |= file.assets
        undrawn += file.undrawn
    site_objects = tuple(site.object for site in sites)
    return VisualScene(
        world, entities, deformables, site_objects, assets, tuple(undrawn), files, tuple(visuals.files)
    )


def _skybox(
    model: mujoco.MjModel, scene: Scene, placed: tuple[PlacedSplat, ...], materials: ModelMaterials
) -> Texture | None:
    names = skybox_names(model)
    replaced = any(splat.entity == 0 for splat in placed) and names.keys().isdisjoint(scene.show)
    if not names or replaced or names.keys() & scene.hide:
        return None
    return materials.texture(names["skybox"])


def _haze(model: mujoco.MjModel) -> Haze:
    distance_m = SKYBOX_SHARE * model.vis.map.zfar * model.stat.extent
    return Haze(rgb=tuple(model.vis.rgba.haze[:3].tolist()), distance_m=distance_m, share=model.vis.map.haze)


def _image_lights(model: mujoco.MjModel) -> list[str]:
    is_image = model.light_type == mujoco.mjtLightType.mjLIGHT_IMAGE.value
    lights = np.flatnonzero(is_image & model.light_active.astype(bool)).tolist()
    return [f"light {model.light(index).name or index!r}" for index in lights]
