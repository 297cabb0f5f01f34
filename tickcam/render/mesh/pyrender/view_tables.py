"""Transforms and culls a world's geoms for many views, in float64, into the rows that shaders read."""

from typing import NamedTuple

import numba
import numpy as np

from tickcam.geometry import transforms
from tickcam.render.backend import NO_AMBIENT
from tickcam.render.kernels.jit import i64, inline, kernel
from tickcam.render.kernels.pointers import Record, borrow, stack_alloc
from tickcam.render.kernels.rigid import column_of, compose, relative_transform, rotate_back, rotate_forward
from tickcam.render.kernels.vec3 import as_vec3
from tickcam.render.lod.meshes import ERROR_MAX_PX
from tickcam.render.mesh.appearance import MESH, OPAQUE_ALPHA, SKY_POSE
from tickcam.render.mesh.cpu.rasterize import Region, intersection, is_empty, union
from tickcam.render.mesh.culling import (
    alpha_seen_from,
    assign_region,
    assign_vec3,
    coarsest_level,
    fill_eye_uv,
    fill_light_pose,
    fill_pose,
    screen_bounds,
    sort_key,
)
from tickcam.render.mesh.pyrender.scene_tables import DEFAULT_LIGHT_VALUES, GlSceneTables
from tickcam.render.mesh.pyrender.tables import (
    APPEARANCE,
    INSTANCE,
    LIGHT,
    NO_ADDRESS,
    SAMPLE_GROUPS,
    SAMPLES_PER_GROUP,
    TILE_SIDE,
    TILES,
    VIEW,
)
from tickcam.render.mesh.supersampling import FINER_ERROR_MAX_PX, samples_at
from tickcam.render.view_batch import LIGHT_FIELDS, ViewBatch

_NO_REGION = (0, 0, 0, 0)
_T_ENTITY_SKY = transforms.transform_from_pose(SKY_POSE)
_POS, _DIRECTION, _AMBIENT, _DIFFUSE, _SPECULAR = range(len(LIGHT_FIELDS))


class SplatLight(NamedTuple):
    """What splats shed on each geom of each view. An array of no views stands for none."""

    ambient: np.ndarray = np.empty((0, 0, 4, 4), np.float32)  # (V, geoms, 4, 4), as `View.ambient`.
    metal_weights: np.ndarray = np.empty((0, 0), np.float32)  # (V, geoms), as `Reflection.weight`, or 0.
    # (V, geoms): where each metal's environment map starts among the texels of all, and its side.
    first_texels: np.ndarray = np.empty((0, 0), np.int32)
    map_sides: np.ndarray = np.empty((0, 0), np.int32)


class ViewTables(NamedTuple):
    views: np.ndarray  # VIEW
    instances: np.ndarray  # INSTANCE
    appearances: np.ndarray  # APPEARANCE. These two are empty for depth alone.
    lights: np.ndarray  # (views, lights) LIGHT
    groups: np.ndarray  # (2,) int64: how many TILES and SAMPLE_GROUPS.


class _Camera(NamedTuple):
    fx: float
    fy: float
    cx: float
    cy: float
    clip_m: float
    error_rad: float  # What levels of detail are allowed.
    finer_error_rad: float  # And for the samples; 0 if it is not supersampled.


def build_view_tables(
    scene: GlSceneTables, batch: ViewBatch, numbers: range, light: SplatLight | None, first_pixel: int
) -> ViewTables:
    """Return the tables of some of a batch's views. Without `light`, they are for depth alone."""
    count = len(numbers)
    capacity = count * scene.geom_rows.shape[1]
    is_shaded = light is not None
    tables = ViewTables(
        np.zeros(count, VIEW),
        np.empty(capacity, INSTANCE),
        np.empty(capacity * is_shaded, APPEARANCE),
        np.empty((count * is_shaded, len(scene.lights)), LIGHT),
        np.zeros(2, np.int64),
    )
    sort_keys = np.empty(capacity)
    environments = batch.environments
    # Plain tuples, since Numba is slow to find the type of a named one.
    instance_count, glass_count = _fill_tables(
        (scene.host_geoms, scene.geom_rows, scene.levels, scene.lights, scene.light_entities),
        (batch.intrinsics, batch.sizes, batch.rects, batch.clip_m, batch.color, batch.exact_depth),
        (batch.T_world_cameras, batch.headlights_world, batch.instants, batch.T_world_entities),
        (batch.instant_environments, environments.geom_rgba),
        environments.lights if environments.lights.shape[1] else DEFAULT_LIGHT_VALUES,
        tuple(light or SplatLight()),
        tuple(tables),
        sort_keys,
        (numbers.start, first_pixel, scene.sky, int(scene.has_texture_in_own_pass)),
    )
    if not glass_count:
        used = np.s_[:instance_count]
        return tables._replace(instances=tables.instances[used], appearances=tables.appearances[used])
    owners = np.arange(count).repeat(tables.views["opaque_count"] + tables.views["glass_count"])
    order = np.lexsort((sort_keys[:instance_count], owners))
    return tables._replace(instances=tables.instances.take(order), appearances=tables.appearances.take(order))


@inline
def _level_address(geom: Record, T_camera_geom: np.ndarray, error_rad: float, levels: np.ndarray) -> int:
    level = coarsest_level(geom, T_camera_geom, error_rad, levels) if geom.level_count and error_rad else -1
    return levels[level].mesh if level >= 0 else i64(geom.mesh)


@inline
def _fill_appearance(light: SplatLight, view: int, index: int, rgba: np.ndarray, appearance: Record) -> None:
    assign_vec3(appearance.rgb, as_vec3(rgba))
    for row in range(4):
        for column in range(4):
            own = light.ambient[view, index, row, column] if len(light.ambient) else NO_AMBIENT[row, column]
            appearance.ambient[row, column] = own
    appearance.metal_weight = appearance.first_texel = appearance.map_side = 0
    if len(light.metal_weights):
        appearance.metal_weight = light.metal_weights[view, index]
        appearance.first_texel = light.first_texels[view, index]
        appearance.map_side = light.map_sides[view, index]


@inline
def _fill_rotation(T: np.ndarray, matrix: np.ndarray) -> None:
    for column in range(3):
        matrix[column, 0], matrix[column, 1], matrix[column, 2] = column_of(T, column)


@inline
def _fill_light(T_camera_entity: np.ndarray, headlight: tuple, values: np.ndarray, light: Record) -> None:
    direction = headlight if light.is_head else rotate_forward(T_camera_entity, as_vec3(values[_DIRECTION]))
    fill_light_pose(T_camera_entity, as_vec3(values[_POS]), direction, light)
    assign_vec3(light.ambient, as_vec3(values[_AMBIENT]))
    assign_vec3(light.diffuse, as_vec3(values[_DIFFUSE]))
    assign_vec3(light.specular, as_vec3(values[_SPECULAR]))


@inline
def _fill_view(lenses: tuple, view: int, row: Record) -> tuple[_Camera, Region]:
    """Fill in what depends only on the lens. Return the camera, and the region of its rectangle."""
    intrinsics, sizes, rects, clip_m, color, exact_depth = lenses
    fx, fy, cx, cy = intrinsics[view, 0], intrinsics[view, 1], intrinsics[view, 2], intrinsics[view, 3]
    focal = max(fx, fy)
    region = rects[view, 0], rects[view, 1], rects[view, 0] + rects[view, 2], rects[view, 1] + rects[view, 3]
    assign_region(row.region, region)
    row.focal[0], row.focal[1] = fx, fy
    row.center[0], row.center[1] = cx, cy
    row.clip_m = clip_m[view]
    row.color = color[view]
    row.samples_per_side = samples_at(focal, max(sizes[view, 0], sizes[view, 1])) if color[view] else 1
    error_rad = 0.0 if exact_depth[view] else ERROR_MAX_PX / focal
    finer_error_rad = FINER_ERROR_MAX_PX / focal if row.samples_per_side > 1 else 0.0
    return _Camera(fx, fy, cx, cy, clip_m[view], error_rad, finer_error_rad), region


@inline
def _area(region: np.ndarray) -> int:
    return i64(region[2] - region[0]) * i64(region[3] - region[1])


@inline
def _count_groups(row: Record, groups: np.ndarray) -> None:
    """Give the view its first work groups, and add its own to the totals."""
    row.first_groups[TILES] = groups[TILES]
    row.first_groups[SAMPLE_GROUPS] = groups[SAMPLE_GROUPS]
    across = -((row.region[0] - row.region[2]) // TILE_SIDE)
    down = -((row.region[1] - row.region[3]) // TILE_SIDE)
    groups[TILES] += across * down
    groups[SAMPLE_GROUPS] += -(-_area(row.window) * row.samples_per_side**2 // SAMPLES_PER_GROUP)


@inline
def _cull_geoms(
    scene: tuple,
    camera: _Camera,
    whole: Region,
    poses: tuple[np.ndarray, np.ndarray],
    environment: tuple[int, np.ndarray],
    light: tuple[SplatLight, int],
    tables: ViewTables,
    sort_keys: np.ndarray,
    row: Record,
) -> None:
    """Add an instance for each geom that may be in a view, in the world's order."""
    host_geoms, geom_rows, levels, _, _ = scene
    T_world_camera, T_world_entities = poses
    environment_number, geom_rgba = environment
    is_shaded = len(tables.lights) > 0
    T_camera_entity, T_camera_geom = numba.carray(stack_alloc(np.float64, 24), (2, 3, 4))
    covered = window = _NO_REGION
    count = i64(row.first_instance)
    for index in range(geom_rows.shape[1]):
        geom_row = geom_rows[min(environment_number, len(geom_rows) - 1), index]
        geom = host_geoms[geom_row]
        if not geom_rgba[index, 3] > 0 or (geom.shape == MESH and geom.mesh == NO_ADDRESS):
            continue
        relative_transform(T_world_camera, T_world_entities[geom.entity], T_camera_entity)
        compose(T_camera_entity, geom.T_entity_geom, T_camera_geom)
        region = intersection(screen_bounds(geom, T_camera_geom, camera), whole)
        if is_empty(region):
            continue
        instance = tables.instances[count]
        eye = fill_pose(T_camera_geom, instance)
        instance.alpha = alpha_seen_from(geom, eye, geom_rgba[index, 3])
        if instance.alpha >= OPAQUE_ALPHA:
            row.opaque_count += 1
            covered = union(covered, region)
            if geom.is_detailed and row.samples_per_side > 1:
                window = union(window, region)
        elif is_shaded:
            row.glass_count += 1
        else:
            continue
        assign_region(instance.region, region)
        instance.geom = geom_row
        instance.mesh = _level_address(geom, T_camera_geom, camera.error_rad, levels)
        instance.finer_mesh = _level_address(geom, T_camera_geom, camera.finer_error_rad, levels)
        if is_shaded:
            sort_keys[count] = sort_key(geom, eye, instance.alpha)
            fill_eye_uv(geom, eye, tables.appearances[count].eye_uv)
            _fill_appearance(light[0], light[1], index, geom_rgba[index], tables.appearances[count])
        count += 1
    assign_region(row.covered, covered)
    assign_region(row.window, window)


@kernel
def _fill_tables(
    scene: tuple,
    lenses: tuple,
    poses: tuple,
    environments: tuple,
    light_values: np.ndarray,
    splat_light: tuple,
    outputs: tuple,
    sort_keys: np.ndarray,
    settings: tuple[int, int, int, int],
) -> tuple[int, int]:
    """Return how many instances there are, and how many of them are glass."""
    scene, lenses, light_values, sort_keys = borrow((scene, lenses, light_values, sort_keys))
    _, _, _, scene_lights, light_entities = scene
    T_world_cameras, headlights_world, instants, T_world_entities = borrow(poses)
    instant_environments, geom_rgba = borrow(environments)
    light = SplatLight(*borrow(splat_light))
    tables = ViewTables(*borrow(outputs))
    first_view, first_pixel, sky, has_texture_rgb = settings
    T_world_sky, T_sky_camera, T_camera_entity = numba.carray(stack_alloc(np.float64, 36), (3, 3, 4))
    instance_count = glass_count = 0
    for number in range(len(tables.views)):
        view = first_view + number
        row = tables.views[number]
        camera, region = _fill_view(lenses, view, row)
        T_world_camera = T_world_cameras[view]
        T_entities = T_world_entities[instants[view]]
        environment = instant_environments[instants[view]]
        row.first_pixel = first_pixel
        row.first_instance = instance_count
        colors = environment, geom_rgba[environment]
        _cull_geoms(
            scene, camera, region, (T_world_camera, T_entities), colors, (light, view), tables, sort_keys, row
        )
        _count_groups(row, tables.groups)
        first_pixel += _area(row.region)
        instance_count += row.opaque_count + row.glass_count
        glass_count += row.glass_count
        if not len(tables.lights):
            continue

        row.sky = sky
        row.has_texture_rgb = has_texture_rgb
        row.light_count = len(scene_lights)
        _fill_rotation(T_world_camera, row.R_world_camera)
        compose(T_entities[0], _T_ENTITY_SKY, T_world_sky)
        relative_transform(T_world_sky, T_world_camera, T_sky_camera)
        _fill_rotation(T_sky_camera, row.R_sky_camera)
        headlight = rotate_back(T_world_camera, as_vec3(headlights_world[view]))
        values = light_values[min(environment, len(light_values) - 1)]
        for index in range(len(scene_lights)):
            tables.lights[number, index] = scene_lights[index]
            relative_transform(T_world_camera, T_entities[light_entities[index]], T_camera_entity)
            _fill_light(T_camera_entity, headlight, values[index], tables.lights[number, index])
    return instance_count, glass_count
