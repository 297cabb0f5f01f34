"""The structured arrays that kernels read, and how a world and an environment's overrides fill them.

A row reaches a kernel as a pointer, and costs no reference counting. Rows point to meshes and textures by
address, so worlds share those and never copy them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tickcam.geometry import transforms
from tickcam.geometry.transforms import Vec3
from tickcam.render import primitives
from tickcam.render.backend import NOTHING, Overrides
from tickcam.render.height_grid import height_grid
from tickcam.render.lod.cache import prepared
from tickcam.render.lod.meshes import has_levels, mesh_levels
from tickcam.render.mesh import appearance
from tickcam.render.mesh.cpu.meshlets import (
    MESH_RECORD,
    PACKING_VERSION,
    MeshletMesh,
    MeshRecord,
    build_grid_meshlets,
    build_meshlets,
    from_packed,
    pack_meshlets,
)
from tickcam.render.mesh.cpu.textures import TEXTURE_RECORD, CpuMipmap, TextureRecord, build_mipmap
from tickcam.render.mesh.culling import INFINITE_PLANE_M
from tickcam.render.mesh.metal import REFLECTION
from tickcam.render.mesh.supersampling import detailed_objects
from tickcam.scene.assets import Assets
from tickcam.scene.height_fields import is_height_field
from tickcam.scene.world import Geom, Light, Material, Texture, World

# Row 0 of the geom table is the background: the skybox, or black. The world's geoms follow it.
BACKGROUND = 0
FIRST_GEOM = 1
SKY = appearance.MESH + 1  # The background's shape code.

HEAD, DIRECTIONAL, SPOT, POINT = range(4)
_LIGHT_KINDS = {"head": HEAD, "directional": DIRECTIONAL, "spot": SPOT, "point": POINT}

# The fields of LIGHT that overrides may change.
_VARIABLE_LIGHT_FIELDS = ("pos_entity", "direction_entity", "ambient", "diffuse", "specular")

MATERIAL = np.dtype(
    [
        ("rgba", "f4", 4),
        ("emission", "f4"),
        ("specular", "f4"),
        ("specular_exponent", "f4"),
        ("texture", TEXTURE_RECORD),
        ("reflection", REFLECTION),  # These two are set only in the table of a view that has reflections.
        ("metal_rgb", "f4", 3),
    ],
    align=True,
)

GEOM = np.dtype(
    [
        ("shape", "i4"),
        ("entity", "i4"),
        ("T_entity_geom", "f8", (4, 4)),
        ("center", "f8", 3),  # Of the bounding box, in the geom's frame.
        ("half_extents", "f8", 3),
        ("size", "f4", 3),  # Half-lengths along x, y and z; a capsule's z leaves out its caps.
        ("mesh", MESH_RECORD),  # Each view has its own copy of the table, with the level that it draws here.
        ("first_level", "i4"),  # A range of rows of the level table, from fine to coarse.
        ("level_count", "i4"),
        ("material", MATERIAL),
        ("mapping", "i4"),  # These three are a `TextureMapping`.
        ("texture_scale", "f8", 3),
        ("texture_offset", "f8", 2),
        ("haze_m", "f4"),  # These three are a `Haze`: 0 for all but the plane that fades into the skybox.
        ("haze_share", "f4"),
        ("haze_rgb", "f4", 3),
    ],
    align=True,
)

LEVEL = np.dtype([("error_m", "f8"), ("mesh", MESH_RECORD)])

LIGHT = np.dtype(
    [
        ("kind", "i4"),
        ("entity", "i4"),
        ("pos_entity", "f8", 3),
        ("direction_entity", "f8", 3),
        ("ambient", "f4", 3),
        ("diffuse", "f4", 3),
        ("specular", "f4", 3),
        ("attenuation", "f4", 3),
        ("cutoff_cosine", "f4"),
        ("exponent", "f4"),
        ("has_own_pass", "i4"),
        ("pos", "f4", 3),  # These two are in a camera's frame; each view has its own copy of the table.
        ("direction", "f4", 3),
    ],
    align=True,
)

# A geom's values for one view.
INSTANCE = np.dtype(
    [
        ("right", "f4", 3),  # The camera's axes in the geom's frame: the rows of R_camera_geom.
        ("down", "f4", 3),
        ("forward", "f4", 3),
        ("origin", "f4", 3),  # Of the geom, in the camera's frame.
        ("eye", "f4", 3),  # The camera's position in the geom's frame.
        ("eye_uv", "f4", 2),  # The fractional part of the projected texture coordinates at the eye.
        ("region", "i4", 4),  # The `Region` of pixels that it may cover.
        ("alpha", "f4"),
        ("ambient", "f4", 16),  # As in `View`, row by row.
        ("sort_key", "f8"),  # -inf if opaque; glass is drawn in ascending order.
    ],
    align=True,
)

# The addresses of a view's output arrays. Only glass has `alpha`. Only the opaque layer has `geoms` and
# `face_ids`, the visibility buffer that antialiasing reads.
FRAMEBUFFER = np.dtype([(name, "i8") for name in ("rgb", "depth", "objects", "alpha", "geoms", "face_ids")])

# One view of a batch.
CAMERA = np.dtype(
    [
        *((name, "f8") for name in ("fx", "fy", "cx", "cy", "clip_m")),
        ("error_rad", "f8"),  # What levels of detail are allowed.
        *((name, "i8") for name in ("left", "top", "columns", "rows", "color", "is_supersampled")),
        ("opaque", FRAMEBUFFER),
        ("shares", "i8"),  # The address of four bytes a pixel, as in `Edges`; 0 if no edges are wanted.
        ("glass", FRAMEBUFFER),
        ("opaque_count", "i8"),  # Of the geoms in its draw list.
        ("glass_count", "i8"),
        ("covered", "i8", 4),  # The `Region` that its geoms may cover.
        ("detailed", "i8", 4),  # That of the opaque meshes with levels of detail.
    ]
)


@dataclass(frozen=True, kw_only=True)
class CpuSceneTables:
    geoms: np.ndarray  # GEOM
    objects: np.ndarray  # int32, the object of each row of `geoms`.
    is_detailed: np.ndarray  # bool, from `detailed_objects`.
    levels: np.ndarray  # LEVEL
    lights: np.ndarray  # LIGHT
    keep_alive: tuple[object, ...]  # All that the rows point to.


class _Level(NamedTuple):
    error_m: float
    mesh: MeshletMesh


class _Geometry(NamedTuple):
    """The fields of GEOM that depend on a geom's shape."""

    shape: int
    mesh: MeshRecord
    center: Vec3
    half_extents: Vec3
    size: Vec3
    mapping: int
    texture_scale: Vec3
    texture_offset: tuple[float, float]


def build_tables(world: World, assets: Assets) -> CpuSceneTables:
    digests = dict.fromkeys(geom.mesh for geom in world.geoms if geom.mesh)
    meshes = {digest: _load_mesh(digest, assets) for digest in digests}
    sky = Material(rgba=(1, 1, 1, 1) if world.skybox else (0, 0, 0, 1), texture=world.skybox)
    materials = (*world.materials, sky)
    textures = dict.fromkeys(material.texture for material in materials if material.texture)
    mipmaps = {texture: _load_mipmap(texture, assets) for texture in textures}

    table = np.zeros(FIRST_GEOM + len(world.geoms), GEOM)
    material_table = np.array([_material_row(each, mipmaps) for each in materials], MATERIAL)
    table["material"] = material_table[[-1, *(geom.material for geom in world.geoms)]]
    poses = [appearance.SKY_POSE, *((*geom.pos, *geom.quat_wxyz) for geom in world.geoms)]
    table["T_entity_geom"] = transforms.transform_from_pose(poses)
    background = table[BACKGROUND]
    background["shape"] = SKY
    background["size"] = background["texture_scale"] = 1
    background["mapping"] = appearance.CUBE if world.skybox else appearance.UNTEXTURED
    if world.geoms:
        _fill_geoms(table[FIRST_GEOM:], world, meshes)
    levels = _fill_levels(table[FIRST_GEOM:], world, assets)
    objects = [geom.object for geom in world.geoms]
    return CpuSceneTables(
        geoms=table,
        objects=np.array([NOTHING, *objects], np.int32),
        is_detailed=detailed_objects(objects, table["level_count"][FIRST_GEOM:] > 0),
        levels=np.array([(level.error_m, level.mesh.record) for level in levels], LEVEL),
        lights=_light_table(world.lights),
        keep_alive=(*meshes.values(), *levels, *mipmaps.values()),
    )


def tables_of_views(
    tables: CpuSceneTables,
    world: World,
    overrides: Sequence[Overrides | None],
    meshes: Mapping[Overrides, Mapping[int, MeshletMesh]],
) -> tuple[np.ndarray, np.ndarray]:
    """Return a geom table and a light table for each view, with its overrides applied.

    `meshes` are each environment's deforming meshes, which the caller keeps alive.
    """
    geoms = _repeated(tables.geoms, len(overrides))
    lights = _repeated(tables.lights, len(overrides))
    overridden = {number: each for number, each in enumerate(overrides) if each}
    if colors := {n: each.geom_rgba for n, each in overridden.items() if each.geom_rgba is not None}:
        geoms["material"]["rgba"][list(colors), FIRST_GEOM:] = list(colors.values())
    if relit := {n: each.lights for n, each in overridden.items() if each.lights}:
        values = np.array([_variable_values(light) for each in relit.values() for light in each])
        values = values.reshape(len(relit), -1, len(_VARIABLE_LIGHT_FIELDS), 3)
        for index, name in enumerate(_VARIABLE_LIGHT_FIELDS):
            lights[name][list(relit)] = values[:, :, index]
    for number, each in overridden.items():
        for index, mesh in meshes[each].items():
            geom = world.geoms[index]
            row = geoms[number, FIRST_GEOM + index]
            for name, value in _mesh_geometry(geom, world.materials[geom.material], mesh)._asdict().items():
                row[name] = value
            row["half_extents"] = np.minimum(mesh.half_extents, INFINITE_PLANE_M)
            row["level_count"] = 0
    return geoms, lights


def _repeated(table: np.ndarray, count: int) -> np.ndarray:
    """Copy as bytes, since NumPy copies a structured array field by field."""
    return table.view(np.uint8)[None].repeat(count, axis=0).view(table.dtype)


def _variable_values(light: Light) -> tuple[float, ...]:
    return *light.pos, *light.direction, *light.ambient, *light.diffuse, *light.specular


def _load_mesh(digest: str, assets: Assets) -> MeshletMesh:
    def build() -> MeshletMesh:
        stored = assets.stored_arrays(digest)
        if is_height_field(stored):
            return build_grid_meshlets(height_grid(digest, assets))
        if not has_levels(assets, digest):
            return build_meshlets(stored)
        # Reading these from disk saves the time that packing its levels takes.
        packed = prepared(
            assets, digest, "meshlets", PACKING_VERSION, lambda _: pack_meshlets(stored, uses_sah=True)
        )
        return from_packed(packed)

    return assets.derived("cpu mesh", [digest], build)


def _load_levels(digest: str, with_uvs: bool, assets: Assets) -> list[_Level]:
    def build() -> list[_Level]:
        levels = mesh_levels(assets, digest, with_uvs)
        return [_Level(level.error_m, build_meshlets(level.arrays, adds_creases=False)) for level in levels]

    return assets.derived(("cpu mesh levels", with_uvs), [digest], build)


def _fill_levels(table: np.ndarray, world: World, assets: Assets) -> list[_Level]:
    """Give each mesh geom its range of levels, and return them all."""
    levels: list[_Level] = []
    ranges = {}
    for index, (geom, mapping) in enumerate(zip(world.geoms, table["mapping"].tolist(), strict=True)):
        if geom.mesh:
            key = geom.mesh, mapping == appearance.STORED
            if key not in ranges:
                own = _load_levels(*key, assets)
                ranges[key] = len(levels), len(own)
                levels += own
            table["first_level"][index], table["level_count"][index] = ranges[key]
    return levels


def _load_mipmap(texture: Texture, assets: Assets) -> CpuMipmap:
    is_cube = texture.kind == "cube"
    srgb = appearance.is_decoded_as_srgb(texture)
    return assets.derived(
        ("cpu mipmap", is_cube, srgb),
        [texture.asset],
        lambda: build_mipmap(assets.arrays(texture.asset)["pixels"], is_cube, srgb),
    )


def _material_row(material: Material, mipmaps: dict[Texture, CpuMipmap]) -> tuple[object, ...]:
    texture = mipmaps[material.texture].record if material.texture else TextureRecord()
    exponent = appearance.SPECULAR_EXPONENT_MAX * material.shininess
    return material.rgba, material.emission, material.specular, exponent, texture, 0, 0


def _light_table(lights: Sequence[Light]) -> np.ndarray:
    lights = lights or [appearance.DEFAULT_LIGHT]
    table = np.zeros(len(lights), LIGHT)
    table["kind"] = [_LIGHT_KINDS[light.kind] for light in lights]
    table["pos_entity"] = [light.pos for light in lights]
    table["direction_entity"] = [light.direction for light in lights]
    table["cutoff_cosine"] = [math.cos(math.radians(light.cutoff_deg)) for light in lights]
    table["has_own_pass"] = [appearance.has_own_pass(light) for light in lights]
    for name in ("entity", "ambient", "diffuse", "specular", "attenuation", "exponent"):
        table[name] = [getattr(light, name) for light in lights]
    return table


def _mesh_geometry(geom: Geom, material: Material, mesh: MeshletMesh) -> _Geometry:
    mapping = appearance.texture_mapping(geom, material, has_uvs=mesh.has_uvs)
    return _Geometry(appearance.MESH, mesh.record, mesh.center, mesh.half_extents, geom.size, *mapping)


def _primitive_geometry(geom: Geom, material: Material) -> _Geometry:
    shape = primitives.SHAPE_CODES[geom.shape]
    half_extents = primitives.half_extents(geom.shape, geom.size)
    size = (*half_extents[:2], geom.size[1]) if geom.shape == "capsule" else half_extents
    mapping = appearance.texture_mapping(geom, material, has_uvs=False)
    return _Geometry(shape, MeshRecord(), transforms.ORIGIN, half_extents, size, *mapping)


def _fill_geoms(table: np.ndarray, world: World, meshes: dict[str, MeshletMesh]) -> None:
    geometries = []
    for geom in world.geoms:
        material = world.materials[geom.material]
        if geom.shape == "mesh":
            geometries.append(_mesh_geometry(geom, material, meshes[geom.mesh or ""]))
        else:
            geometries.append(_primitive_geometry(geom, material))
    for name, column in zip(_Geometry._fields, zip(*geometries, strict=True), strict=True):
        table[name] = list(column)
    table["entity"] = [geom.entity for geom in world.geoms]
    infinite_planes = np.flatnonzero(np.isinf(table["half_extents"][:, :2]).all(axis=1))
    table["half_extents"] = np.minimum(table["half_extents"], INFINITE_PLANE_M)
    if world.skybox and world.haze and len(infinite_planes):
        plane = table[infinite_planes[0]]
        plane["haze_m"] = world.haze.distance_m
        plane["haze_share"] = world.haze.share
        plane["haze_rgb"] = world.haze.rgb
