"""Chooses which levels of each frustum to draw for a batch, and which rectangle of each.

The CPU draws the levels that its finished pixels ask for. Reading those back would stall a GPU, so here a map
covers all that any pixel of the views could read, whatever its depth. A level serves pixels of one range of
sizes, so its rectangle has texels in proportion to the view's pixels, as in cascaded shadow maps.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tickcam.render.gpu.shadows.tables import CROPPED_MAP, SPREAD_CELLS, VIEW_FRUSTUM
from tickcam.render.gpu.shadows.visibility import (
    VERTICES_SHAPE,
    Region,
    span_of_sizes,
    view_pyramid,
    visible_region,
)
from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import Record, borrow
from tickcam.render.kernels.rigid import chain_transforms, relative_transform
from tickcam.render.kernels.vec3 import as_vec3
from tickcam.render.lighting.geom_subset import white_where
from tickcam.render.lighting.shadow_casters import NO_FIT, CasterGroup, are_equal
from tickcam.render.lighting.shadow_clipping import cell_shift
from tickcam.render.lighting.shadow_frusta import MAP_SIDE_MAX, Frusta, FrustumWindow, LightPoses, map_pinhole
from tickcam.render.lighting.shadow_resolve import FADE, LEVELS, REACH, ROUNDING_SLACK, TEXEL_MAX_PX
from tickcam.render.view_batch import LIGHT_FIELDS, EnvironmentBatch, ViewBatch
from tickcam.scene.arrays import Arrays

_FILTER_MARGIN = math.ceil(REACH) + 1  # In texels of any level. One more covers rounding.
# A pixel blends the planes of the cells beside its own, and those look further for theirs.
_MARGIN_CELLS = 1 + SPREAD_CELLS


class SelectedMaps(NamedTuple):
    """The M maps of one group of casters. The first three fields are as in `GroupTables`."""

    starts: np.ndarray
    frusta: np.ndarray
    maps: np.ndarray
    T_mesh_eyes: np.ndarray  # (M + 1, surfaces, 3, 4) float32.
    texel_count: int
    cell_count: int
    views: ViewBatch | None  # Of the casters' world. None if there is no map.


class _Cameras(NamedTuple):
    """These fields of a `ViewBatch`."""

    intrinsics: np.ndarray
    rects: np.ndarray
    T_world_cameras: np.ndarray
    color: np.ndarray
    instants: np.ndarray


class _MapViews(NamedTuple):
    """The maps' views. Their instants and environments refer to those of the cameras."""

    intrinsics: np.ndarray
    sizes: np.ndarray
    rects: np.ndarray
    clip_m: np.ndarray
    T_world_eyes: np.ndarray
    instants: np.ndarray
    instant_environments: np.ndarray
    camera_instants: np.ndarray  # (I,): those that have the poses of each instant.
    shape_instants: np.ndarray  # (E,): the cameras' instants that have the meshes of each environment.
    is_shown: np.ndarray  # (E, casters) bool.


def select_maps(group: CasterGroup, batch: ViewBatch) -> SelectedMaps:
    fits, _, poses, frusta = group.fit(batch)
    cameras = batch.intrinsics, batch.rects, batch.T_world_cameras, batch.color, batch.instants
    # Plain tuples and arrays, since Numba is slow to take and to return named tuples and records.
    tables, view_fields = _select(
        cameras, fits, tuple(poses), tuple(frusta), batch.T_world_entities, group.surfaces
    )
    views = _MapViews(*view_fields)
    starts, view_frusta, maps, T_mesh_eyes, texel_count, cell_count = tables
    map_views = _as_view_batch(views, group, batch) if len(views.instants) else None
    return SelectedMaps(starts, view_frusta, maps, T_mesh_eyes, texel_count, cell_count, map_views)


def _as_view_batch(views: _MapViews, group: CasterGroup, batch: ViewBatch) -> ViewBatch:
    count = len(views.is_shown)
    meshes: list[Mapping[int, Arrays]] = [{}] * count
    if any(batch.environments.meshes):
        sources = batch.instant_environments[views.shape_instants].tolist()
        meshes = [group.subset.own_meshes(batch.environments.meshes[source]) for source in sources]
    environments = EnvironmentBatch(
        geom_rgba=white_where(views.is_shown),
        lights=np.empty((count, 0, len(LIGHT_FIELDS), 3)),
        splat_tints=np.empty((count, 0, 3)),
        meshes=meshes,
    )
    none = np.zeros(len(views.instants), bool)
    return ViewBatch(
        intrinsics=views.intrinsics,
        sizes=views.sizes,
        rects=views.rects,
        clip_m=views.clip_m,
        splat_clip_m=views.clip_m,
        T_world_cameras=views.T_world_eyes,
        headlights_world=views.T_world_eyes[:, :3, 2].copy(),
        color=none,
        exact_depth=none,
        instants=views.instants,
        T_world_entities=batch.T_world_entities.take(views.camera_instants, 0),
        instant_environments=views.instant_environments,
        environments=environments,
    )


@inline
def _window_of(frusta: Frusta, frustum: int) -> FrustumWindow:
    row = frusta.windows[frustum]
    return FrustumWindow(row[0], row[1], row[2], row[3], row[4], row[5])


@inline
def _sizes_served(level: int) -> tuple[float, float]:
    """Return the range of the pixels' sizes, in texels of level 0, for which a level has any weight."""
    suited = (1 << level) / TEXEL_MAX_PX
    smallest = suited * (1 - FADE) / ROUNDING_SLACK if level > 0 else 0.0
    return smallest, 2 * suited * ROUNDING_SLACK if level < LEVELS - 1 else math.inf


@inline
def _extend_crops(crops: np.ndarray, region: Region, window: FrustumWindow, is_clipped: bool) -> None:
    """Extend each level's (2, 2) start and stop, in its own texels, over what a region's pixels read."""
    for level in range(LEVELS):
        smallest, largest = _sizes_served(level)
        smallest = max(smallest, region.low[2])
        largest = min(largest, region.high[2])
        if not smallest <= largest:
            continue
        left, right = span_of_sizes(region, 0, smallest, largest)
        top, bottom = span_of_sizes(region, 1, smallest, largest)
        if not (left <= right and top <= bottom):
            continue
        pinhole = map_pinhole(window, level)
        shift = cell_shift(level)
        margin = max(_FILTER_MARGIN, is_clipped * _MARGIN_CELLS << shift)
        for axis, (start, stop, size) in enumerate(
            ((left, right, pinhole.width), (top, bottom, pinhole.height))
        ):
            first = int(min(max(start / (1 << level) - 1, 0), size - 1)) - margin
            last = int(min(max(stop / (1 << level) + 1, 0), size - 1)) + margin
            crops[level, 0, axis] = min(crops[level, 0, axis], max(first >> shift << shift, 0))
            crops[level, 1, axis] = max(crops[level, 1, axis], min((last >> shift) + 1 << shift, size))


@inline
def _count_pairs(cameras: _Cameras, fits: np.ndarray, frusta: Frusta) -> int:
    count = 0
    for instant in cameras.instants:
        for fit in fits[instant]:
            count += frusta.starts[fit + 1] - frusta.starts[fit] if fit != NO_FIT else 0
    return count


@inline
def _set_view_frustum(row: Record, T_map_camera: np.ndarray, window: FrustumWindow) -> None:
    for axis in range(3):
        for column in range(4):
            row.T_map_camera[axis, column] = T_map_camera[axis, column]
    for field, value in enumerate(window):
        row.window[field] = value


@kernel
def _find_crops(
    all_cameras: _Cameras, fits: np.ndarray, all_frusta: Frusta, is_clipped: bool, all_crops: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `GroupTables.starts` and `frusta` without their maps, and the frustum of each of those rows."""
    cameras, frusta, crops = borrow((all_cameras, all_frusta, all_crops))
    lights = fits.shape[1]
    starts = np.zeros(len(cameras.instants) * lights + 1, np.int32)
    rows = np.zeros(_count_pairs(cameras, fits, frusta) + 1, VIEW_FRUSTUM)
    owners = np.empty(len(rows), np.int64)
    T_map_camera = np.empty((3, 4))
    vertices = np.empty(VERTICES_SHAPE)
    count = 0
    for view, instant in enumerate(cameras.instants):
        pyramid = view_pyramid(cameras.intrinsics[view], cameras.rects[view])
        is_shaded = cameras.color[view] and cameras.rects[view, 2] * cameras.rects[view, 3] > 0
        for light in range(lights):
            fit = fits[instant, light]
            stop = frusta.starts[fit + 1] if is_shaded and fit != NO_FIT else 0
            for frustum in range(frusta.starts[fit], stop):
                window = _window_of(frusta, frustum)
                T_world_eye = frusta.T_world_eyes[frustum]
                relative_transform(T_world_eye, cameras.T_world_cameras[view], borrow(T_map_camera))
                region = visible_region(borrow(T_map_camera), window, pyramid, borrow(vertices))
                if region.low[2] <= region.high[2]:
                    _extend_crops(crops[frustum], region, window, is_clipped)
                    _set_view_frustum(rows[count], T_map_camera, window)
                    owners[count] = frustum
                    count += 1
            starts[view * lights + light + 1] = count
    return starts, rows[: count + 1], owners[:count]


@inline
def _find_levels(crops: np.ndarray) -> np.ndarray:
    """Return each frustum's first map, first level and count of levels. A last row has the count of maps."""
    levels = np.zeros((len(crops) + 1, 3), np.int64)
    for frustum in range(len(crops)):
        for level in range(LEVELS):
            if crops[frustum, level, 1, 0] > 0:
                levels[frustum, 1] = levels[frustum, 1] if levels[frustum, 2] else level
                levels[frustum, 2] = level + 1 - levels[frustum, 1]
        levels[frustum + 1, 0] = levels[frustum, 0] + levels[frustum, 2]
    return levels


@inline
def _set_map(
    maps: np.ndarray, views: _MapViews, index: int, window: FrustumWindow, level: int, crop: np.ndarray
) -> None:
    """Fill in a map's row and its view's pinhole, and say where the next map begins."""
    pinhole = map_pinhole(window, level)
    left = min(crop[0, 0], crop[1, 0])  # A level between two that are read may be empty.
    top = min(crop[0, 1], crop[1, 1])
    columns = crop[1, 0] - left
    rows = crop[1, 1] - top
    row = maps[index]
    for field, value in enumerate((left, top, columns, rows)):
        row.rect[field] = views.rects[index, field] = value
    for field, value in enumerate((pinhole.width, pinhole.height)):
        row.whole_size[field] = views.sizes[index, field] = value
    for field, number in enumerate((pinhole.focal, pinhole.cx, pinhole.cy)):
        row.pinhole[field] = views.intrinsics[index, field + 1] = number
    views.intrinsics[index, 0] = pinhole.focal
    views.clip_m[index] = pinhole.clip_m
    row.cell_shift = shift = cell_shift(level)
    maps[index + 1].first_texel = row.first_texel + columns * rows
    maps[index + 1].first_cell = row.first_cell + (-columns >> shift) * (-rows >> shift)


@inline
def _empty_views(maps: int, frusta: Frusta) -> _MapViews:
    most = len(frusta.windows)
    return _MapViews(
        np.empty((maps, 4)),
        np.empty((maps, 2), np.int64),
        np.empty((maps, 4), np.int64),
        np.empty(maps),
        np.empty((maps, 4, 4)),
        np.empty(maps, np.int64),
        np.empty(most, np.int64),
        np.empty(most, np.int64),
        np.empty(most, np.int64),
        np.empty(frusta.is_shown.shape, np.bool_),
    )


@kernel
def _set_instants(views: _MapViews, levels: np.ndarray, poses: LightPoses, frusta: Frusta) -> tuple:
    """Give the maps as few instants and environments as they can share. Return the views' fields."""
    instant = environment = shape = -1
    for fit, camera_instant in enumerate(poses.instants):
        for frustum in range(frusta.starts[fit], frusta.starts[fit + 1]):
            if not levels[frustum, 2]:
                continue
            is_shown = frusta.is_shown[frustum]
            is_new = poses.shapes[fit] != shape or not are_equal(is_shown, views.is_shown[environment])
            if is_new:
                environment += 1
                shape = poses.shapes[fit]
                views.shape_instants[environment] = camera_instant
                for caster in range(len(is_shown)):
                    views.is_shown[environment, caster] = is_shown[caster]
            if is_new or camera_instant != views.camera_instants[instant]:
                instant += 1
                views.instant_environments[instant] = environment
                views.camera_instants[instant] = camera_instant
            for index in range(levels[frustum, 0], levels[frustum + 1, 0]):
                views.instants[index] = instant
    return (
        *views[:6],
        views.instant_environments[: instant + 1],
        views.camera_instants[: instant + 1],
        views.shape_instants[: environment + 1],
        views.is_shown[: environment + 1],
    )


@kernel
def _set_maps(
    all_outputs: tuple[np.ndarray, np.ndarray, _MapViews],
    crops: np.ndarray,
    levels: np.ndarray,
    all_inputs: tuple[LightPoses, Frusta, np.ndarray, np.ndarray],
) -> None:
    maps, T_mesh_eyes, views = borrow(all_outputs)
    poses, frusta, T_world_entities, surfaces = borrow(all_inputs)
    for fit, instant in enumerate(poses.instants):
        for frustum in range(frusta.starts[fit], frusta.starts[fit + 1]):
            T_world_eye = frusta.T_world_eyes[frustum]
            for step in range(levels[frustum, 2]):
                index = levels[frustum, 0] + step
                level = levels[frustum, 1] + step
                _set_map(
                    maps, views, index, _window_of(frusta, frustum), level, borrow(crops)[frustum, level]
                )
                for row in range(4):
                    for column in range(4):
                        views.T_world_eyes[index, row, column] = T_world_eye[row, column]
                for mesh, surface in enumerate(surfaces):
                    T_world_entity = T_world_entities[instant, surface.entity]
                    chain_transforms(
                        surface.T_mesh_entity, T_world_entity, T_world_eye, T_mesh_eyes[index, mesh]
                    )


@kernel
def _select(
    camera_fields: tuple,
    fits: np.ndarray,
    pose_fields: tuple,
    frustum_fields: tuple,
    T_world_entities: np.ndarray,
    surfaces: np.ndarray,
) -> tuple[tuple, tuple]:
    """Return the fields of `SelectedMaps` but the last, and those of `_MapViews`."""
    cameras = _Cameras(*borrow(camera_fields))
    poses = LightPoses(*borrow(pose_fields))
    frusta = Frusta(*borrow(frustum_fields))
    crops = np.zeros((len(frusta.windows), LEVELS, 2, 2), np.int64)
    crops[:, :, 0] = MAP_SIDE_MAX
    starts, view_frusta, owners = _find_crops(cameras, fits, frusta, len(surfaces) > 0, crops)
    levels = _find_levels(crops)
    for index, frustum in enumerate(owners):
        row = view_frusta[index]
        row.first_map, row.first_level, row.levels = as_vec3(levels[frustum])
    count = levels[-1, 0]
    maps = np.zeros(count + 1, CROPPED_MAP)
    T_mesh_eyes = np.zeros((count + 1, len(surfaces), 3, 4), np.float32)
    views = _empty_views(count, frusta)
    _set_maps((maps, T_mesh_eyes, views), crops, levels, (poses, frusta, T_world_entities, surfaces))
    texel_count = 0
    for rect in views.rects:
        texel_count += rect[2] * rect[3]  # A map's own `first_texel` may have overflowed.
    words = view_frusta.view(np.float32), maps.view(np.int32)
    tables = starts, *words, T_mesh_eyes, texel_count, maps[count].first_cell
    return tables, _set_instants(views, levels, poses, frusta)
