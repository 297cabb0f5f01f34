"""Ambient occlusion between geoms and splats on a GPU, as in `lighting.ambient_occlusion`.

One kernel darkens every pixel but those of geoms for which the surfaces' cache lacks a plane. It lists those
as *pending*, and a second kernel finds their planes in the BVHs and darkens them by the same arithmetic.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from tickcam.render.gpu import vectors
from tickcam.render.gpu.device import Device, Staging, gpu_kernel
from tickcam.render.gpu.layers import GpuLayer, GpuViews, ViewTables, program_items, view_has_color, view_rect
from tickcam.render.gpu.lighting.occlusion_fields import (
    FIELD_WORDS,
    FieldTables,
    field_occlusion,
    gaps_to_box,
    upload_fields,
)
from tickcam.render.gpu.lighting.surface_occlusion import (
    CACHE_ENTRIES,
    CORNERS,
    cached_entries,
    cell_corners,
    first_nodes,
    fresh_entries,
    is_far,
    surface_occlusion,
    within_bounds,
)
from tickcam.render.gpu.records import as_words, load_int, word_of, words_in
from tickcam.render.gpu.shadows.receivers import (
    Receivers,
    geoms_of,
    load_receivers,
    plane_normal,
    receiver_plane,
)
from tickcam.render.gpu.surface.bvh import QUERY_LAUNCH, GpuBvhs, MeshTables
from tickcam.render.gpu.vectors import (
    Float3,
    any_lane,
    dot,
    origin_of,
    rotate_forward,
    saturate,
    scaled,
    transform_vec3,
)
from tickcam.render.lighting.mesh_queries import SplatSurfaces
from tickcam.render.lighting.occluders import POSED_OCCLUDER, Occluders, PosedViews
from tickcam.render.lighting.shadow_receivers import SPLAT
from tickcam.render.lighting.shadow_shading import BLOCKED_LIGHT_MAX
from tickcam.render.lighting.shadow_tables import geom_of_object, has_occlusion
from tickcam.scene.assets import Assets
from tickcam.scene.world import World

_WARP = 32  # A program is one warp, so that it can cheaply skip what none of its pixels needs.
# The host does not know how many pixels are pending, so the second kernel takes them in rounds: of one in so
# many of all pixels, and at most of as many as fill a GPU.
_PENDING_SHARE = 8
_ROUND_PIXELS_MAX = 1 << 13
_PENDING_LAUNCH = QUERY_LAUNCH | {"block": QUERY_LAUNCH["block"] // CORNERS}

_POSED_WORDS = words_in(POSED_OCCLUDER)
_T_BOX_CAMERA = word_of(POSED_OCCLUDER, "T_box_camera")
_ALPHA = word_of(POSED_OCCLUDER, "alpha")
_FAR_M = word_of(POSED_OCCLUDER, "far_m")
_LEFT, _TOP, _RIGHT, _BOTTOM = (word_of(POSED_OCCLUDER, name) for name in ("left", "top", "right", "bottom"))
_SPLAT = tl.constexpr(SPLAT)
_BLOCKED_LIGHT_MAX = tl.constexpr(BLOCKED_LIGHT_MAX)
_INF = tl.constexpr(math.inf)


class _WorldTables(NamedTuple):
    fields: FieldTables
    occluder_count: int
    geom_of_object: torch.Tensor
    bvhs: GpuBvhs
    cache: torch.Tensor  # (CACHE_ENTRIES,) int64.


@dataclass(frozen=True)
class OcclusionPlan:
    _world: _WorldTables
    _views: GpuViews
    _posed: torch.Tensor  # (views, occluders) POSED_OCCLUDER
    _T_mesh_cameras: torch.Tensor  # (views, surfaces, 3, 4) float32.

    def darken(self, layer: GpuLayer) -> None:
        """Darken a layer whose splats are drawn, in place. Views without colour are left alone."""
        world = self._world
        device = self._views.device
        pixels = self._views.pixel_count
        pending = device.empty(pixels, torch.int32)
        pending_count = device.zeros(1, torch.int32)
        surfaces = world.bvhs.tables, world.bvhs.count, self._T_mesh_cameras, world.cache
        shared = self._views.tables, layer, *surfaces, pending, pending_count
        objects = world.geom_of_object, len(world.geom_of_object)
        occluders = world.fields, world.occluder_count, self._posed
        device.launch(_darken, pixels, *shared, *objects, *occluders, block=_WARP, num_warps=1)
        if world.bvhs.count:
            round_pixels = min(-(-pixels // _PENDING_SHARE), _ROUND_PIXELS_MAX)
            device.launch(_darken_pending, round_pixels, *shared, **_PENDING_LAUNCH)


class GpuOcclusion:
    def __init__(self, device: Device, world: World, assets: Assets) -> None:
        self._occluders = Occluders(world, assets)
        self._surfaces = SplatSurfaces(world, assets)
        self._tables = _WorldTables(
            fields=upload_fields(device, self._occluders),
            occluder_count=len(self._occluders.table),
            geom_of_object=device.constant(geom_of_object(world)),
            bvhs=GpuBvhs(device, self._surfaces.splats, assets),
            cache=device.zeros(CACHE_ENTRIES, torch.int64),
        )

    def plan(self, views: GpuViews, staging: Staging) -> OcclusionPlan:
        host = views.host
        alphas = self._occluders.alphas(host.environments.geom_rgba[:, :, 3], host.environments.meshes)
        posed_views = PosedViews(
            host.intrinsics,
            host.T_world_cameras,
            host.instants,
            host.T_world_entities,
            host.instant_environments,
        )
        posed, T_mesh_cameras = self._occluders.pose(posed_views, alphas, self._surfaces.meshes)
        return OcclusionPlan(self._tables, views, staging.add(as_words(posed)), staging.add(T_mesh_cameras))


def load_occlusion(device: Device, world: World, assets: Assets) -> GpuOcclusion | None:
    """Return None for a world that lacks either geoms or splats."""
    return GpuOcclusion(device, world, assets) if has_occlusion(world) else None


@triton.jit
def _point_and_normal(layer: GpuLayer, receivers: Receivers) -> tuple[Float3, Float3]:
    return scaled(receivers.ray, receivers.depth), plane_normal(receivers, receiver_plane(layer, receivers))


@triton.jit
def _store_darkened(layer: GpuLayer, pixel: tl.tensor, unblocked: tl.tensor, mask: tl.tensor) -> None:
    is_darker = mask & (unblocked < 1)
    rgb = vectors.load_rgb(layer.rgb + 3 * pixel, is_darker)
    vectors.store_rgb(layer.rgb + 3 * pixel, scaled(rgb, 1 - (1 - unblocked) * _BLOCKED_LIGHT_MAX), is_darker)


@triton.jit
def _may_reach(posed: tl.tensor, column: tl.tensor, row: tl.tensor, depth: tl.tensor) -> tl.tensor:
    is_across = (column >= load_int(posed + _LEFT)) & (column < load_int(posed + _RIGHT))
    is_down = (row >= load_int(posed + _TOP)) & (row < load_int(posed + _BOTTOM))
    return is_across & is_down & (depth < tl.load(posed + _FAR_M))


@triton.jit
def _unblocked_by_geoms(
    views: ViewTables,
    receivers: Receivers,
    point: Float3,
    normal: Float3,
    mask: tl.tensor,
    tables: FieldTables,
    count: tl.tensor,
    all_posed: tl.tensor,
) -> tl.tensor:
    """Return the share of each masked pixel's ambient light that no occluder blocks."""
    left, top, _, _ = view_rect(views, receivers.view)
    column = left + receivers.column
    row = top + receivers.row
    own_posed = all_posed + receivers.view.to(tl.int64) * count * _POSED_WORDS
    unblocked = tl.full(mask.shape, 1.0, tl.float32)
    occluder = tl.where(any_lane(mask), 0, count)
    while occluder < count:
        posed = own_posed + occluder * _POSED_WORDS
        if any_lane(mask & _may_reach(posed, column, row, receivers.depth)):
            field = tables.fields + occluder * FIELD_WORDS
            alpha = tl.load(posed + _ALPHA)
            in_box = transform_vec3(posed + _T_BOX_CAMERA, point)
            gaps = gaps_to_box(field, in_box)
            is_near = mask & (alpha > 0) & (dot(gaps, gaps) < 1)
            if any_lane(is_near):
                facing = rotate_forward(posed + _T_BOX_CAMERA, normal)
                blocked = field_occlusion(field, tables.nodes, in_box, gaps, facing, is_near)
                unblocked *= tl.where(is_near, 1 - saturate(blocked) * alpha, 1.0)
        occluder += 1
    return unblocked


@triton.jit
def _unblocked_by_surfaces(
    view: tl.tensor,
    point: Float3,
    normal: Float3,
    mask: tl.tensor,
    meshes: MeshTables,
    count: tl.tensor,
    T_mesh_cameras: tl.tensor,
    cache: tl.tensor,
    FRESH: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Return the share of each masked pixel's ambient light that no surface blocks, and which are pending.

    With FRESH, all planes come from the BVHs and go into the cache. Without, all come from the cache.
    """
    unblocked = tl.full(mask.shape, 1.0, tl.float32)
    is_pending = tl.zeros(mask.shape, tl.int1)
    mesh = tl.where(any_lane(mask), 0, count)
    while mesh < count:
        T_mesh_camera = T_mesh_cameras + (view.to(tl.int64) * count + mesh) * 12
        in_mesh = transform_vec3(T_mesh_camera, point)
        is_near = mask & within_bounds(meshes, mesh, in_mesh)
        first = first_nodes(in_mesh, is_near)
        if not FRESH:
            entry, is_cached = cached_entries(cache, mesh, first, is_near)
            is_near &= ~(is_cached & is_far(entry))
        if any_lane(is_near):
            nodes = cell_corners(first)
            if FRESH:
                entries = fresh_entries(cache, meshes, mesh, nodes, is_near)
            else:
                entries, are_cached = cached_entries(cache, mesh, nodes, is_near[:, None])
                is_pending |= is_near & (tl.min(are_cached.to(tl.int32), 1) == 0)
            facing = rotate_forward(T_mesh_camera, normal)
            blocked = surface_occlusion(entries, nodes, in_mesh, facing, origin_of(T_mesh_camera))
            unblocked *= tl.where(is_near, 1 - blocked, 1.0)
        mesh += 1
    return unblocked, is_pending


@gpu_kernel
def _darken(
    count: int,
    views: ViewTables,
    layer: GpuLayer,
    meshes: MeshTables,
    mesh_count: int,
    T_mesh_cameras: tl.tensor,
    cache: tl.tensor,
    pending: tl.tensor,  # int32: the pixels that are left to `_darken_pending`, in any order.
    pending_count: tl.tensor,
    geom_table: tl.tensor,  # This and the next are as `geoms_of` takes them.
    geom_table_size: int,
    fields: FieldTables,
    occluder_count: int,
    posed: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    pixel, exists = program_items(count, BLOCK)
    receivers = load_receivers(views, layer, pixel)
    is_shown = exists & (receivers.objects >= 0) & (receivers.depth > 0) & (receivers.depth < _INF)
    is_shown &= view_has_color(views, receivers.view)
    if any_lane(is_shown):
        is_splat = geoms_of(geom_table, geom_table_size, receivers.objects) == _SPLAT
        point, normal = _point_and_normal(layer, receivers)
        on_splat = _unblocked_by_geoms(
            views, receivers, point, normal, is_shown & is_splat, fields, occluder_count, posed
        )
        on_geom, is_pending = _unblocked_by_surfaces(
            receivers.view,
            point,
            normal,
            is_shown & ~is_splat,
            meshes,
            mesh_count,
            T_mesh_cameras,
            cache,
            False,
        )
        _store_darkened(layer, pixel, on_splat * on_geom, is_shown & ~is_pending)
        if any_lane(is_pending):
            flags = is_pending.to(tl.int32)
            first = tl.atomic_add(pending_count, tl.sum(flags), sem="relaxed")
            tl.store(pending + first + tl.cumsum(flags) - 1, pixel, is_pending)


@gpu_kernel
def _darken_pending(
    round_pixels: int,  # Decides only how many programs there are.
    views: ViewTables,
    layer: GpuLayer,
    meshes: MeshTables,
    mesh_count: int,
    T_mesh_cameras: tl.tensor,
    cache: tl.tensor,
    pending: tl.tensor,
    pending_count: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    count = tl.load(pending_count)
    first = tl.program_id(0) * BLOCK
    while first < count:
        index = first + tl.arange(0, BLOCK)
        pixel = tl.load(pending + tl.minimum(index, count - 1))
        receivers = load_receivers(views, layer, pixel)
        point, normal = _point_and_normal(layer, receivers)
        unblocked = _unblocked_by_surfaces(
            receivers.view, point, normal, index < count, meshes, mesh_count, T_mesh_cameras, cache, True
        )[0]
        _store_darkened(layer, pixel, unblocked, index < count)
        first += tl.num_programs(0) * BLOCK
