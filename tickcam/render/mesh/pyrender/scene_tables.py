"""A world's uniform blocks and GPU resources, built once, and their transform and cull for each view."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tickcam.errors import SceneError
from tickcam.geometry import transforms
from tickcam.render import primitives
from tickcam.render.backend import NO_AMBIENT, Overrides, Reflection, View
from tickcam.render.height_grid import height_grid
from tickcam.render.lod.meshes import allowed_error_m, mesh_levels
from tickcam.render.mesh import appearance
from tickcam.render.mesh.metal import split_colors
from tickcam.render.mesh.pyrender.context import GlContext
from tickcam.render.mesh.pyrender.programs import CAMERA, GEOM, LIGHT, LIGHTS_MAX, GeomKind
from tickcam.render.mesh.pyrender.resources import GlHeightField, GlMesh, GlMeshLevel, GlMipmap, VertexIndexer
from tickcam.render.mesh.supersampling import detailed_objects
from tickcam.scene.assets import Assets
from tickcam.scene.height_fields import is_height_field
from tickcam.scene.world import Geom, Light, Material, Texture, World

_INFINITE_PLANE_M = 1e30
# A rasterizer snaps corners to its subpixel grid, and the shader corrects the depth for that. Only on a
# sliver seen edge-on does the correction exceed this fraction of the longest edge, and there it could throw
# the point off the mesh.
_CORRECTION_MAX = 0.02
_T_SKY_WORLD = transforms.invert(transforms.transform_from_pose(appearance.SKY_POSE))

# What the CPU needs of a geom to transform and cull it, in float64.
_CULL_DATA = np.dtype(
    [
        ("entity", "i8"),
        ("T_entity_geom", "f8", (4, 4)),
        ("center", "f8", 3),  # Of the bounding sphere, in the geom's frame.
        ("radius", "f8"),
        ("texture_offset", "f8", 2),
        ("is_empty", "?"),
    ],
    align=True,
)


class GlDrawCall(NamedTuple):
    kind: GeomKind
    mesh: GlMesh | GlHeightField | None
    texture: GlMipmap | None
    levels: Sequence[GlMeshLevel]  # From fine to coarse.


class _Lights(NamedTuple):
    blocks: np.ndarray  # LIGHT, without positions and directions.
    entities: np.ndarray
    vectors: np.ndarray  # (lights, 4, 2): the homogeneous position and direction in the entity's frame.


@dataclass(frozen=True, kw_only=True)
class GlSceneTables:
    geoms: np.ndarray  # GEOM, without what depends on the view.
    cull_data: np.ndarray  # _CULL_DATA
    draw_calls: list[GlDrawCall]  # One for each geom.
    is_detailed: np.ndarray  # bool, from `detailed_objects`.
    lights: _Lights
    sky: GlMipmap | None


@dataclass(frozen=True, kw_only=True)
class GlDrawList:
    """All that the passes need for one view. The lists hold indices of geoms, in drawing order."""

    camera: np.ndarray  # (1,) CAMERA
    geoms: np.ndarray  # GEOM
    draw_calls: list[GlDrawCall]
    sky: GlMipmap | None
    reflections: Mapping[int, Reflection]
    opaque: list[int]
    glass: list[int]  # From near to far.
    backs_of_planes: list[int]  # These are blended like glass, but write no depth.


def build_tables(context: GlContext, world: World, assets: Assets) -> GlSceneTables:
    lights = _light_table(world.lights)
    sky = _load_mipmap(context, world.skybox, assets)
    geoms = np.zeros(len(world.geoms), GEOM)
    cull_data = np.zeros(len(world.geoms), _CULL_DATA)
    cull_data["entity"] = [geom.entity for geom in world.geoms]
    poses = np.reshape([(*geom.pos, *geom.quat_wxyz) for geom in world.geoms], (-1, 7))
    cull_data["T_entity_geom"] = transforms.transform_from_pose(poses)
    draw_calls = []
    for block, cull_row, geom in zip(geoms, cull_data, world.geoms, strict=True):
        material = world.materials[geom.material]
        mesh = _load_mesh(context, geom.mesh, assets) if geom.mesh else None
        _fill_geometry(block, cull_row, geom, material, mesh)
        block["object"] = geom.object
        block["rgba"] = material.rgba
        block["emission"] = material.emission
        block["specular"] = material.specular
        block["specular_exponent"] = appearance.SPECULAR_EXPONENT_MAX * material.shininess
        kind: GeomKind = "mesh" if geom.shape == "mesh" else "plane" if geom.shape == "plane" else "primitive"
        with_uvs = bool(block["mapping"] == appearance.STORED)
        levels = _load_levels(context, geom.mesh, with_uvs, assets) if geom.mesh else []
        draw_calls.append(GlDrawCall(kind, mesh, _load_mipmap(context, material.texture, assets), levels))
    _fill_radii(cull_data, geoms)

    infinite_planes = np.flatnonzero(geoms["half_extents"][:, :2].min(axis=1) > _INFINITE_PLANE_M / 2)
    if world.skybox and world.haze and len(infinite_planes):
        plane = geoms[infinite_planes[0]]
        plane["haze_m"] = world.haze.distance_m
        plane["haze_share"] = world.haze.share
        plane["haze_rgb"] = world.haze.rgb
    has_levels = np.array([bool(call.levels) for call in draw_calls], bool)
    is_detailed = detailed_objects([geom.object for geom in world.geoms], has_levels)
    return GlSceneTables(
        geoms=geoms,
        cull_data=cull_data,
        draw_calls=draw_calls,
        is_detailed=is_detailed,
        lights=lights,
        sky=sky,
    )


def override_tables(
    tables: GlSceneTables, world: World, overrides: Overrides, meshes: Mapping[int, GlMesh]
) -> GlSceneTables:
    """Return one environment's tables. `meshes` are its deforming meshes."""
    geoms = tables.geoms.copy()
    cull_data = tables.cull_data.copy()
    draw_calls = tables.draw_calls.copy()
    if overrides.geom_rgba is not None:
        geoms["rgba"] = overrides.geom_rgba
    for index, mesh in meshes.items():
        geom = world.geoms[index]
        _fill_geometry(geoms[index], cull_data[index], geom, world.materials[geom.material], mesh)
        draw_calls[index] = draw_calls[index]._replace(mesh=mesh, levels=())
    _fill_radii(cull_data, geoms)
    lights = tables.lights if overrides.lights is None else _light_table(overrides.lights)
    return replace(tables, geoms=geoms, cull_data=cull_data, draw_calls=draw_calls, lights=lights)


def _load_mesh(context: GlContext, digest: str, assets: Assets) -> GlMesh | GlHeightField:
    def upload() -> GlMesh | GlHeightField:
        stored = assets.stored_arrays(digest)
        if is_height_field(stored):
            return GlHeightField(context, height_grid(digest, assets))
        return GlMesh(context, stored, VertexIndexer())

    return assets.derived(("pyrender mesh", context), [digest], upload)


def _load_levels(context: GlContext, digest: str, with_uvs: bool, assets: Assets) -> list[GlMeshLevel]:
    return assets.derived(
        ("pyrender mesh levels", context, with_uvs),
        [digest],
        lambda: [GlMeshLevel(context, level) for level in mesh_levels(assets, digest, with_uvs)],
    )


def _load_mipmap(context: GlContext, texture: Texture | None, assets: Assets) -> GlMipmap | None:
    if texture is None:
        return None
    is_cube = texture.kind == "cube"
    srgb = appearance.is_decoded_as_srgb(texture)
    return assets.derived(
        ("pyrender mipmap", context, is_cube, srgb),
        [texture.asset],
        lambda: GlMipmap(context, assets.arrays(texture.asset)["pixels"], is_cube, srgb),
    )


def _fill_geometry(
    block: np.void, cull_row: np.void, geom: Geom, material: Material, mesh: GlMesh | GlHeightField | None
) -> None:
    """Fill the fields that depend on a geom's shape."""
    if mesh:
        block["shape"] = appearance.MESH
        block["half_extents"] = mesh.half_extents
        block["correction_max_m"] = _CORRECTION_MAX * mesh.longest_edge
        block["grid_columns"] = mesh.columns if isinstance(mesh, GlHeightField) else 0
        block["grid_points"] = mesh.points if isinstance(mesh, GlHeightField) else 0
        cull_row["center"] = mesh.center
        cull_row["is_empty"] = mesh.is_empty
    else:
        half = np.minimum(primitives.half_extents(geom.shape, geom.size), _INFINITE_PLANE_M)
        block["shape"] = primitives.SHAPE_CODES[geom.shape]
        block["half_extents"] = half
        block["size"] = (*half[:2], geom.size[1]) if geom.shape == "capsule" else half
    mapping = appearance.texture_mapping(geom, material, has_uvs=bool(mesh and mesh.has_uvs))
    block["mapping"] = mapping.kind
    block["texture_scale"] = mapping.scale
    cull_row["texture_offset"] = mapping.offset


def _fill_radii(cull_data: np.ndarray, geoms: np.ndarray) -> None:
    cull_data["radius"] = np.linalg.norm(geoms["half_extents"].astype(float), axis=1)


def _light_table(lights: Sequence[Light]) -> _Lights:
    lights = lights or [appearance.DEFAULT_LIGHT]
    if len(lights) > LIGHTS_MAX:
        raise SceneError(f"With pyrender a world may have {LIGHTS_MAX} lights, not {len(lights)}.")
    blocks = np.zeros(len(lights), LIGHT)
    blocks["is_local"] = [light.kind in ("spot", "point") for light in lights]
    blocks["is_spot"] = [light.kind == "spot" for light in lights]
    blocks["is_head"] = [light.kind == "head" for light in lights]
    blocks["cutoff_cosine"] = [math.cos(math.radians(light.cutoff_deg)) for light in lights]
    blocks["has_own_pass"] = [appearance.has_own_pass(light) for light in lights]
    for name in ("ambient", "diffuse", "specular", "attenuation", "exponent"):
        blocks[name] = [getattr(light, name) for light in lights]
    vectors = np.array([((*light.pos, 1), (*light.direction, 0)) for light in lights])
    return _Lights(blocks, np.array([light.entity for light in lights]), vectors.swapaxes(-1, -2))


def transform_and_cull(tables: GlSceneTables, view: View, error_rad: float) -> GlDrawList:
    """Put everything in the camera's frame, in float64, so that a scene may lie far from the origin.

    `error_rad` is what levels of detail are allowed.
    """
    cull_data = tables.cull_data
    T_camera_entities = transforms.invert(view.T_world_camera) @ view.T_world_entities
    T_camera_geoms = T_camera_entities[cull_data["entity"]] @ cull_data["T_entity_geom"]
    eyes = transforms.invert(T_camera_geoms)[:, :3, 3]
    is_plane = tables.geoms["shape"] == primitives.PLANE
    is_back_of_plane = is_plane & (eyes[:, 2] < 0)
    alphas = tables.geoms["rgba"][:, 3] * np.where(is_back_of_plane, appearance.BACK_OF_PLANE_ALPHA, 1)
    geoms = tables.geoms.copy()
    geoms["T_camera_geom"] = T_camera_geoms
    geoms["eye"] = eyes
    geoms["rgba"][:, 3] = alphas
    geoms["ambient"] = NO_AMBIENT if view.ambient is None else view.ambient
    if view.reflections:
        split_colors(geoms[None], [view])
        geoms["metal_weight"][list(view.reflections)] = [each.weight for each in view.reflections.values()]
    geoms["eye_uv"] = (eyes[:, :2] * geoms["texture_scale"][:, :2] + cull_data["texture_offset"]) % 1

    centers = (T_camera_geoms[:, :3, :3] @ cull_data["center"][..., None])[..., 0] + T_camera_geoms[:, :3, 3]
    in_frustum = (centers @ _frustum_normals(view).T).min(axis=1) > -cull_data["radius"]
    is_drawn = in_frustum & ~cull_data["is_empty"]
    draw_calls = tables.draw_calls.copy()
    for index in np.flatnonzero(is_drawn & (error_rad > 0)):
        if mesh := _select_level(
            draw_calls[index].levels, centers[index], cull_data["radius"][index], error_rad
        ):
            draw_calls[index] = draw_calls[index]._replace(mesh=mesh)
            geoms["correction_max_m"][index] = _CORRECTION_MAX * mesh.longest_edge
    is_opaque = alphas >= appearance.OPAQUE_ALPHA
    glass = np.flatnonzero(is_drawn & ~is_opaque & (alphas > 0))
    sort_keys = np.where(is_plane, np.inf, np.linalg.norm(eyes, axis=1) - cull_data["radius"])
    glass = glass[np.argsort(sort_keys[glass], kind="stable")]
    return GlDrawList(
        camera=_camera_block(view, tables.lights, T_camera_entities),
        geoms=geoms,
        draw_calls=draw_calls,
        sky=tables.sky,
        reflections=view.reflections,
        opaque=np.flatnonzero(is_drawn & is_opaque).tolist(),
        glass=glass[~is_back_of_plane[glass]].tolist(),
        backs_of_planes=glass[is_back_of_plane[glass]].tolist(),
    )


def _select_level(
    levels: Sequence[GlMeshLevel], center: np.ndarray, radius_m: float, error_rad: float
) -> GlMesh | None:
    """Return the coarsest level that is allowed for this bounding sphere, or None for the original."""
    if not levels:
        return None
    allowed_m = allowed_error_m(tuple(center), radius_m, error_rad)
    return next((level.mesh for level in reversed(levels) if level.error_m <= allowed_m), None)


def _camera_block(view: View, lights: _Lights, T_camera_entities: np.ndarray) -> np.ndarray:
    camera = np.zeros(1, CAMERA)
    camera["T_sky_camera"][0, :3, :3] = _T_SKY_WORLD[:3, :3] @ view.T_world_camera[:3, :3]
    camera["T_world_camera"][0, :3, :3] = view.T_world_camera[:3, :3]
    camera["focal"] = view.fx, view.fy
    camera["center"] = view.cx + 0.5, view.cy + 0.5
    camera["size"] = view.width, view.height
    camera["clip_m"] = view.clip_m
    camera["light_count"] = len(lights.blocks)
    positions, directions = np.moveaxis(T_camera_entities[lights.entities, :3] @ lights.vectors, 2, 0)
    directions[lights.blocks["is_head"] != 0] = view.headlight_world @ view.T_world_camera[:3, :3]
    blocks = camera["lights"][0, : len(lights.blocks)]
    blocks[:] = lights.blocks
    blocks["pos"] = positions
    blocks["direction"] = directions / (np.linalg.norm(directions, axis=1, keepdims=True) + 1e-30)
    return camera


def _frustum_normals(view: View) -> np.ndarray:
    """Return the inward unit normals of the four side planes, with a pixel's margin round the rectangle."""
    left, top, columns, rows = view.rect
    normals = np.array(
        [
            [view.fx, 0, view.cx - left + 1],
            [-view.fx, 0, left + columns - view.cx],
            [0, view.fy, view.cy - top + 1],
            [0, -view.fy, top + rows - view.cy],
        ]
    )
    return normals / np.linalg.norm(normals, axis=1, keepdims=True)
