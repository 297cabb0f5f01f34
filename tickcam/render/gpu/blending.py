"""Blends antialiased edges and transparent geoms into a layer, as `render/compositor.py` does on the CPU."""

import torch
import triton
import triton.language as tl

from tickcam.render.compositor import FULL_COVERAGE
from tickcam.render.gpu.device import gpu_kernel
from tickcam.render.gpu.layers import (
    GpuEdges,
    GpuLayer,
    GpuViews,
    ViewTables,
    locate,
    program_items,
    view_rect,
)

_FULL_COVERAGE = tl.constexpr(FULL_COVERAGE)


def blend_edges(views: GpuViews, layer: GpuLayer, edges: GpuEdges, mesh_objects: torch.Tensor) -> GpuLayer:
    """Return the layer antialiased. `mesh_objects` are its objects from before the splats were drawn."""
    rgb = views.device.empty(layer.rgb.shape, layer.rgb.dtype)
    views.device.launch(_blend_edges, views.pixel_count, views.tables, layer, edges, mesh_objects, rgb)
    return layer._replace(rgb=rgb)


def blend_glass(views: GpuViews, layer: GpuLayer, front: GpuLayer, alphas: torch.Tensor) -> None:
    """Blend `front`, which has the glass opaque and its own splats, into the layer by the glass's alpha."""
    views.device.launch(_blend_glass, views.pixel_count, layer, front, alphas)


@gpu_kernel
def _blend_edges(
    count: int,
    views: ViewTables,
    layer: GpuLayer,
    edges: GpuEdges,
    mesh_objects: tl.tensor,
    blended: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    pixel, exists = program_items(count, BLOCK)
    view, column, row = locate(views, pixel)
    _, _, columns, rows = view_rect(views, view)
    own_object = tl.load(layer.objects + pixel)
    is_behind_splat = own_object != tl.load(mesh_objects + pixel)
    channels = tl.arange(0, 4)[None, :]
    is_color = channels < 3

    fragment_share = tl.load(edges.fragments + 4 * pixel + 3).to(tl.int32)
    is_nearer = tl.load(layer.depth + pixel) < tl.load(edges.fragment_depths + pixel)
    fragment_share = tl.where(is_behind_splat & is_nearer, 0, fragment_share)
    total = fragment_share[:, None] * tl.load(edges.fragments + 4 * pixel[:, None] + channels).to(tl.int32)
    own_share = _FULL_COVERAGE - fragment_share
    neighbors = (
        tl.where(column > 0, pixel - 1, pixel),
        tl.where(column < columns - 1, pixel + 1, pixel),
        tl.where(row > 0, pixel - columns, pixel),
        tl.where(row < rows - 1, pixel + columns, pixel),
    )
    for side in tl.static_range(4):
        neighbor = neighbors[side]
        # Where one splat covers both sides, blending would only draw the hidden edge as a line of blur.
        is_hidden = is_behind_splat & (tl.load(layer.objects + neighbor) == own_object)
        share = tl.where(is_hidden, 0, tl.load(edges.shares + 4 * pixel + side).to(tl.int32))
        total += share[:, None] * _load_channels(layer.rgb, neighbor)
        own_share -= share
    total += own_share[:, None] * _load_channels(layer.rgb, pixel)
    rounded = (total + _FULL_COVERAGE // 2) // _FULL_COVERAGE
    tl.store(blended + 3 * pixel[:, None] + channels, rounded.to(tl.uint8), exists[:, None] & is_color)


@gpu_kernel
def _blend_glass(
    count: int, layer: GpuLayer, front: GpuLayer, alphas: tl.tensor, BLOCK: tl.constexpr
) -> None:
    pixel, exists = program_items(count, BLOCK)
    alpha = tl.load(alphas + pixel)
    is_covered = exists & (alpha > 0)
    behind = _load_channels(layer.rgb, pixel).to(tl.float32)
    blended = behind + alpha[:, None] * (_load_channels(front.rgb, pixel).to(tl.float32) - behind)
    channels = tl.arange(0, 4)[None, :]
    rounded = (blended + 0.5).to(tl.uint8)
    tl.store(layer.rgb + 3 * pixel[:, None] + channels, rounded, is_covered[:, None] & (channels < 3))
    tl.store(layer.depth + pixel, tl.load(front.depth + pixel), is_covered)
    tl.store(layer.objects + pixel, tl.load(front.objects + pixel), is_covered)


@triton.jit
def _load_channels(rgb: tl.tensor, pixel: tl.tensor) -> tl.tensor:
    """Return (pixels, 4) int32: red, green, blue and 0."""
    channels = tl.arange(0, 4)[None, :]
    return tl.load(rgb + 3 * pixel[:, None] + channels, channels < 3, 0).to(tl.int32)
