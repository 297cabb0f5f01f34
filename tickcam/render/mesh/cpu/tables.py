"""Turns a world into the tables that kernels read. Meshes and textures are shared, never copied."""

import math
from dataclasses import dataclass

import numpy as np

from tickcam.geometry import transforms
from tickcam.render import primitives
from tickcam.render.backend import NOTHING
from tickcam.render.height_grid import height_grid
from tickcam.render.mesh import appearance, texgen
from tickcam.render.mesh.appearance import has_own_pass
from tickcam.render.mesh.cpu import records
from tickcam.render.mesh.cpu.packing import PackedGrid, PackedMesh, pack_grid, pack_mesh
from tickcam.render.mesh.cpu.textures import MipMap, make_mip_map
from tickcam.scene.assets import Assets
from tickcam.scene.height_fields import is_height_field
from tickcam.scene.world import Light, Material, Texture, World

_ENDLESS_M = 1e9  # The half-length of an endless plane's box; float64 still places its edges to a micron.
_LIGHT_KINDS = {
    "head": records.HEAD,
    "directional": records.DIRECTIONAL,
    "spot": records.SPOT,
    "point": records.POINT,
}
_NO_TEXTURE: tuple[int, ...] = (0, 0, 0, 0, 0)
_NO_MESH: tuple[int, ...] = (0, 0, 0, 0, 0, 0, 0, 0)


@dataclass(frozen=True, kw_only=True)
class Tables:
    geoms: np.ndarray  # GEOM; the backdrop, then the world's geoms.
    objects: np.ndarray  # int32, for each of those rows.
    lights: np.ndarray  # LIGHT
    held: tuple[PackedMesh | PackedGrid | MipMap, ...]  # All that the tables name by address.


def build_tables(world: World, assets: Assets) -> Tables:
    digests = dict.fromkeys(geom.mesh for geom in world.geoms if geom.mesh)
    meshes = {digest: _mesh(digest, assets) for digest in digests}
    sky = Material(rgba=(1, 1, 1, 1) if world.skybox else (0, 0, 0, 1), texture=world.skybox)
    materials = (*world.materials, sky)
    textures = dict.fromkeys(material.texture for material in materials if material.texture)
    mip_maps = {texture: _mip_map(texture, assets) for texture in textures}

    table = np.zeros(1 + len(world.geoms), records.GEOM)
    material_table = np.array([_material_row(each, mip_maps) for each in materials], records.MATERIAL)
    table["material"] = material_table[[-1, *(geom.material for geom in world.geoms)]]
    poses = [appearance.SKY_POSE, *((*geom.pos, *geom.quat_wxyz) for geom in world.geoms)]
    table["T_entity_geom"] = transforms.transform_from_pose(poses)
    backdrop = table[records.BACKDROP]
    backdrop["shape"], backdrop["size"], backdrop["texture_scale"] = records.SKY, 1, 1
    backdrop["mapping"] = appearance.CUBE if world.skybox else appearance.UNTEXTURED
    if world.geoms:
        _describe_geoms(world, meshes, table[1:])
    return Tables(
        geoms=table,
        objects=np.array([NOTHING, *(geom.object for geom in world.geoms)], np.int32),
        lights=np.array(
            [_light_row(light) for light in world.lights or [appearance.DEFAULT_LIGHT]], records.LIGHT
        ),
        held=(*meshes.values(), *mip_maps.values()),
    )


def _mesh(digest: str, assets: Assets) -> PackedMesh | PackedGrid:
    return assets.derived("cpu mesh", [digest], lambda: _pack(digest, assets))


def _pack(digest: str, assets: Assets) -> PackedMesh | PackedGrid:
    stored = assets.stored_arrays(digest)
    return pack_grid(height_grid(digest, assets)) if is_height_field(stored) else pack_mesh(stored)


def _mip_map(texture: Texture, assets: Assets) -> MipMap:
    is_cube, srgb = texture.kind == "cube", appearance.is_decoded_as_srgb(texture)
    return assets.derived(
        ("cpu mip map", is_cube, srgb),
        [texture.asset],
        lambda: make_mip_map(assets.arrays(texture.asset)["pixels"], is_cube, srgb),
    )


def _material_row(material: Material, mip_maps: dict[Texture, MipMap]) -> tuple[object, ...]:
    texture = mip_maps[material.texture].record if material.texture else _NO_TEXTURE
    return material.rgba, material.emission, material.specular, 128 * material.shininess, texture


def _light_row(light: Light) -> tuple[object, ...]:
    place = _LIGHT_KINDS[light.kind], light.entity, light.pos, light.direction
    colors = light.ambient, light.diffuse, light.specular
    beam = light.attenuation, math.cos(math.radians(light.cutoff_deg)), light.exponent
    return *place, *colors, *beam, has_own_pass(light), transforms.ORIGIN, transforms.ORIGIN


def _describe_geoms(world: World, meshes: dict[str, PackedMesh | PackedGrid], table: np.ndarray) -> None:
    addresses = {digest: mesh.record for digest, mesh in meshes.items()}
    rows = []
    for geom in world.geoms:
        material = world.materials[geom.material]
        if geom.shape == "mesh":
            mesh = meshes[geom.mesh or ""]
            solid = appearance.MESH, addresses[geom.mesh or ""], mesh.centre, mesh.half_extents, geom.size
            mapping = texgen.texture_mapping(geom, material, has_uvs=mesh.has_uvs)
        else:
            half_extents = primitives.half_extents(geom.shape, geom.size)
            size = (*half_extents[:2], geom.size[1]) if geom.shape == "capsule" else half_extents
            solid = primitives.SHAPE_CODES[geom.shape], _NO_MESH, transforms.ORIGIN, half_extents, size
            mapping = texgen.texture_mapping(geom, material, has_uvs=False)
        rows.append((geom.entity, *solid, *mapping))
    names = (
        "entity",
        "shape",
        "mesh",
        "centre",
        "half_extents",
        "size",
        "mapping",
        "texture_scale",
        "texture_offset",
    )
    for name, column in zip(names, zip(*rows, strict=True), strict=True):
        table[name] = list(column)
    endless = np.flatnonzero(np.isinf(table["half_extents"][:, :2]).all(axis=1))
    table["half_extents"] = np.minimum(table["half_extents"], _ENDLESS_M)
    if world.skybox and world.haze and len(endless):
        plane, haze = table[endless[0]], world.haze
        plane["haze_m"], plane["haze_share"], plane["haze_rgb"] = haze.distance_m, haze.share, haze.rgb
