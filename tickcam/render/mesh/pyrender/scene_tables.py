"""A world's tables, built once, and the rows that deforming meshes add to them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tickcam.geometry import transforms
from tickcam.render import primitives
from tickcam.render.mesh import appearance
from tickcam.render.mesh.culling import INFINITE_PLANE_M
from tickcam.render.mesh.pyrender.buffers import GlHeap
from tickcam.render.mesh.pyrender.resources import GlMesh, load_levels, load_mesh, load_mipmap
from tickcam.render.mesh.pyrender.tables import GEOM, LEVEL, LIGHT, NO_ADDRESS
from tickcam.render.mesh.supersampling import detailed_objects
from tickcam.render.view_batch import LIGHT_FIELDS
from tickcam.scene.assets import Assets
from tickcam.scene.world import Geom, Light, Material, World

# What the host needs of a geom to transform and cull it.
HOST_GEOM = np.dtype(
    [
        ("T_entity_geom", "f8", (4, 4)),
        ("center", "f8", 3),  # Of the bounding box, in the geom's frame.
        ("half_extents", "f8", 3),
        ("texture_scale", "f8", 3),
        ("texture_offset", "f8", 2),
        ("entity", "i4"),
        ("shape", "i4"),
        ("mesh", "i4"),  # An address.
        ("first_level", "i4"),  # A range of rows of the level table, from fine to coarse.
        ("level_count", "i4"),
        ("is_detailed", "i4"),
    ]
)

# The light of a world that has none, as in `EnvironmentBatch.lights`.
DEFAULT_LIGHT_VALUES = np.array([[[getattr(appearance.DEFAULT_LIGHT, name) for name in LIGHT_FIELDS]]], float)


@dataclass(frozen=True, kw_only=True)
class GlSceneTables:
    geoms: np.ndarray  # GEOM
    host_geoms: np.ndarray  # HOST_GEOM, for the same rows.
    # (environments, geoms) int32: the row of each of the world's geoms. One environment stands for all.
    geom_rows: np.ndarray
    levels: np.ndarray  # LEVEL
    lights: np.ndarray  # LIGHT, without what an environment or a view gives.
    light_entities: np.ndarray  # int64
    sky: int  # An address.
    has_texture_in_own_pass: bool  # Whether a light with a pass of its own may fall on a texture.
    keep_alive: tuple[object, ...]  # All that the addresses point to.


def build_tables(world: World, assets: Assets, mesh_heap: GlHeap, texture_heap: GlHeap) -> GlSceneTables:
    materials = [world.materials[geom.material] for geom in world.geoms]
    textures = dict.fromkeys(each for each in (world.skybox, *(each.texture for each in materials)) if each)
    mipmaps = {texture: load_mipmap(texture_heap, texture, assets) for texture in textures}
    meshes = [load_mesh(mesh_heap, geom.mesh, assets) if geom.mesh else None for geom in world.geoms]

    geoms = np.zeros(len(world.geoms), GEOM)
    geoms["index"] = np.arange(len(geoms))
    geoms["object"] = [geom.object for geom in world.geoms]
    geoms["emission"] = [each.emission for each in materials]
    geoms["specular"] = [each.specular for each in materials]
    geoms["specular_exponent"] = [appearance.SPECULAR_EXPONENT_MAX * each.shininess for each in materials]
    geoms["mipmap"] = [mipmaps[each.texture].address if each.texture else NO_ADDRESS for each in materials]
    host_geoms = np.zeros(len(geoms), HOST_GEOM)
    host_geoms["entity"] = [geom.entity for geom in world.geoms]
    poses = np.reshape([(*geom.pos, *geom.quat_wxyz) for geom in world.geoms], (-1, 7))
    host_geoms["T_entity_geom"] = transforms.transform_from_pose(poses)
    for arguments in zip(geoms, host_geoms, world.geoms, materials, meshes, strict=True):
        _fill_geometry(*arguments)
    _fill_haze(geoms, world)
    levels = _fill_levels(geoms, host_geoms, world, assets, mesh_heap)

    lights = world.lights or (appearance.DEFAULT_LIGHT,)
    has_texture = bool((geoms["mapping"] != appearance.UNTEXTURED).any())
    return GlSceneTables(
        geoms=geoms,
        host_geoms=host_geoms,
        geom_rows=np.arange(len(geoms), dtype=np.int32)[None],
        levels=np.array([(error_m, mesh.address) for error_m, mesh in levels], LEVEL),
        lights=_light_table(lights),
        light_entities=np.array([light.entity for light in lights], np.int64),
        sky=mipmaps[world.skybox].address if world.skybox else NO_ADDRESS,
        has_texture_in_own_pass=has_texture and any(map(appearance.has_own_pass, lights)),
        keep_alive=(meshes, levels, mipmaps),
    )


def with_deforming(
    tables: GlSceneTables, world: World, meshes: Sequence[Mapping[int, GlMesh]]
) -> GlSceneTables:
    """Return the tables with a row more for each deforming mesh of each environment."""
    places = [(environment, index) for environment, own in enumerate(meshes) for index in own]
    sources = [*range(len(tables.geoms)), *(index for _, index in places)]
    geoms = tables.geoms[sources]
    host_geoms = tables.host_geoms[sources]
    geom_rows = tables.geom_rows.repeat(len(meshes), axis=0)
    for row, (environment, index) in enumerate(places, len(tables.geoms)):
        geom = world.geoms[index]
        _fill_geometry(
            geoms[row], host_geoms[row], geom, world.materials[geom.material], meshes[environment][index]
        )
        geom_rows[environment, index] = row
    added = np.s_[len(tables.geoms) :]
    host_geoms["level_count"][added] = host_geoms["is_detailed"][added] = geoms["is_detailed"][added] = 0
    keep_alive = (*tables.keep_alive, meshes)
    return replace(tables, geoms=geoms, host_geoms=host_geoms, geom_rows=geom_rows, keep_alive=keep_alive)


def _fill_geometry(
    row: np.void, host_row: np.void, geom: Geom, material: Material, mesh: GlMesh | None
) -> None:
    """Fill the fields that depend on a geom's shape."""
    host_row["mesh"] = mesh.address if mesh else NO_ADDRESS
    row["shape"] = host_row["shape"] = primitives.SHAPE_CODES.get(geom.shape, appearance.MESH)
    if mesh:
        low, high = mesh.box
        host_row["center"] = (low + high) / 2
        host_row["half_extents"] = (high - low) / 2
    else:
        half = np.minimum(primitives.half_extents(geom.shape, geom.size), INFINITE_PLANE_M)
        host_row["half_extents"] = half
        row["size"] = (*half[:2], geom.size[1]) if geom.shape == "capsule" else half
    mapping = appearance.texture_mapping(geom, material, has_uvs=bool(mesh and mesh.has_uvs))
    row["mapping"] = mapping.kind
    row["texture_scale"] = host_row["texture_scale"] = mapping.scale
    host_row["texture_offset"] = mapping.offset


def _fill_haze(geoms: np.ndarray, world: World) -> None:
    infinite_planes = np.flatnonzero((geoms["size"][:, :2] == INFINITE_PLANE_M).all(axis=1))
    if world.skybox and world.haze and len(infinite_planes):
        plane = geoms[infinite_planes[0]]
        plane["haze_m"] = world.haze.distance_m
        plane["haze_share"] = world.haze.share
        plane["haze_rgb"] = world.haze.rgb


def _fill_levels(
    geoms: np.ndarray, host_geoms: np.ndarray, world: World, assets: Assets, heap: GlHeap
) -> list[tuple[float, GlMesh]]:
    """Give each mesh geom its range of levels, and return them all."""
    levels: list[tuple[float, GlMesh]] = []
    for host_row, geom, mapping in zip(host_geoms, world.geoms, geoms["mapping"].tolist(), strict=True):
        own = load_levels(heap, geom.mesh, mapping == appearance.STORED, assets) if geom.mesh else []
        host_row["first_level"] = len(levels)
        host_row["level_count"] = len(own)
        levels += own
    is_detailed = detailed_objects(geoms["object"].tolist(), host_geoms["level_count"] > 0)
    geoms["is_detailed"] = host_geoms["is_detailed"] = is_detailed[geoms["object"]]
    return levels


def _light_table(lights: Sequence[Light]) -> np.ndarray:
    table = np.zeros(len(lights), LIGHT)
    table["is_local"] = [light.kind in ("spot", "point") for light in lights]
    table["is_spot"] = [light.kind == "spot" for light in lights]
    table["is_head"] = [light.kind == "head" for light in lights]
    table["cutoff_cosine"] = [math.cos(math.radians(light.cutoff_deg)) for light in lights]
    table["has_own_pass"] = [appearance.has_own_pass(light) for light in lights]
    table["attenuation"] = [light.attenuation for light in lights]
    table["exponent"] = [light.exponent for light in lights]
    return table
