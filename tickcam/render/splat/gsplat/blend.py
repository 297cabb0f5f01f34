"""The Triton kernel that alpha-blends each tile's footprints over a layer, front to back.

A *quad* is 2x2 samples: one pixel of a supersampled view, or four of any other. Arrays are shaped
(footprints, tiles, samples of a quad, quads). On a GPU a warp takes a tile, and each of its threads a quad.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from tickcam.render.gpu import vectors
from tickcam.render.gpu.device import gpu_kernel
from tickcam.render.gpu.layers import GpuLayer, ViewTables, first_pixel, program_items, view_rect
from tickcam.render.gpu.records import load_int
from tickcam.render.gpu.vectors import Float3, any_lane
from tickcam.render.splat import limits
from tickcam.render.splat.gsplat import buffers
from tickcam.render.splat.gsplat.buffers import TILE_HEIGHT, TILE_WIDTH, GpuTileLists

OPTIONS = {"num_warps": 1, "enable_fp_fusion": True}
# The footprints that are blended between two tests for early termination, and the tiles of a program.
STEP = 4
TILES = 1
# What a device that likes large blocks may take instead.
STEP_MAX = 64
TILES_MAX = 32

_QUADS = tl.constexpr(TILE_WIDTH.value * TILE_HEIGHT.value // 4)
_ALPHA_MIN = tl.constexpr(limits.ALPHA_MIN)
_LOG2_OF_ZERO = tl.constexpr(-math.inf)
_ALPHA_MAX = tl.constexpr(0.999)
_TRANSMITTANCE_MIN = tl.constexpr(1 / 1024)  # Ending a sample here loses a quarter of a level of 255.


class GpuWindows(NamedTuple):
    """Where the tiles of the stack lie in the views."""

    fields: torch.Tensor  # (views, WINDOW_FIELDS) int32.
    row_views: torch.Tensor  # (rows,) int32: the view of each row of the stack.


@triton.jit
def _load2(at: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """One load for two fields: every thread reads every footprint, so loads would limit the loop."""
    pair = tl.load(at.to(tl.pointer_type(tl.int64)))
    low = pair.to(tl.int32)
    high = (pair >> 32).to(tl.int32)
    return low.to(tl.float32, bitcast=True), high.to(tl.float32, bitcast=True)


@triton.jit
def _load4(at: tl.tensor) -> tl.tuple:
    a, b = _load2(at)
    c, d = _load2(at + 2)
    return a, b, c, d


@triton.jit
def _footprints_at(lists: GpuTileLists, entry: tl.tensor, stop: tl.tensor) -> tl.tensor:
    """Entries past the list's end repeat the one before it, so that no load needs a mask."""
    slot = tl.load(lists.slots + tl.minimum(entry, tl.maximum(stop - 1, 0)))
    return lists.fields + slot.to(tl.int64) * buffers.FOOTPRINT_FIELDS


@triton.jit
def _inverse_depth(at: tl.tensor, du: tl.tensor, dv: tl.tensor, inverse: tl.tensor) -> tl.tensor:
    slope_u, slope_v, least, greatest = _load4(at + buffers.PLANE)
    return tl.minimum(tl.maximum(inverse + slope_v * dv + slope_u * du, least), greatest)


@triton.jit
def _alpha(at: tl.tensor, is_listed: tl.tensor, du: tl.tensor, dv: tl.tensor) -> tl.tensor:
    across, skew, down, peak = _load4(at + buffers.SHAPE)
    peak = tl.where(is_listed, peak, _LOG2_OF_ZERO)
    x = across * du - skew * dv
    y = down * dv
    return tl.minimum(tl.exp2(peak - y * y - x * x), _ALPHA_MAX)


@triton.jit
def _pixel_mean(values: tl.tensor, is_supersampled: tl.tensor) -> tl.tensor:
    """Give each sample the mean of its pixel's samples."""
    return tl.where(is_supersampled, tl.sum(values, 2, keep_dims=True) * 0.25, values)


@triton.jit
def _tile_samples(window: tl.tensor, column: tl.tensor, stack_row: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return the column and the row of a tile's samples in the whole image."""
    corner = tl.arange(0, 4)[None, None, :, None]
    quad = tl.arange(0, _QUADS)[None, None, None, :]
    left = (tl.load(window + buffers.FIRST_COLUMN) + column) * TILE_WIDTH
    top = (
        tl.load(window + buffers.FIRST_ROW) + stack_row - tl.load(window + buffers.STACK_ROW)
    ) * TILE_HEIGHT
    return left + quad % (TILE_WIDTH // 2) * 2 + corner % 2, top + quad // (TILE_WIDTH // 2) * 2 + corner // 2


@triton.jit
def _pixel_center(sample: tl.tensor, is_supersampled: tl.tensor) -> tl.tensor:
    return tl.where(is_supersampled, (sample | 1).to(tl.float32) - 0.5, sample.to(tl.float32))


@triton.jit
def _layer_pixels(views: ViewTables, view: tl.tensor, x: tl.tensor, y: tl.tensor) -> tl.tuple:
    """Return the index in a layer of pixels of the whole image, and which lie in the view's rectangle."""
    left, top, columns, rows = view_rect(views, view)
    column = x - left
    row = y - top
    inside = (column >= 0) & (column < columns) & (row >= 0) & (row < rows)
    return first_pixel(views, view) + row * columns + column, inside


@triton.jit
def _blend_lists(
    lists: GpuTileLists,
    start: tl.tensor,
    stop: tl.tensor,
    samples: tl.tuple,
    centers: tl.tuple,
    is_supersampled: tl.tensor,
    is_drawn: tl.tensor,
    inverse_behind: tl.tensor,
    STEP: tl.constexpr,
) -> tl.tuple:
    """Return each sample's colour and transmittance, and its pixel's median as an index in the list."""
    transmittance = is_drawn.to(tl.float32)
    red = tl.zeros_like(transmittance)
    green = red
    blue = red
    median = red
    first = start
    while tl.max(tl.where(first < stop, transmittance, 0.0)) > _TRANSMITTANCE_MIN:
        entry = first + tl.arange(0, STEP)[:, None, None, None]
        at = _footprints_at(lists, entry, stop)
        u, v = _load2(at + buffers.CENTER)
        color = _load4(at + buffers.COLOR)
        alpha = _alpha(at, entry < stop, samples[0] - u, samples[1] - v)
        is_in_front = _inverse_depth(at, centers[0] - u, centers[1] - v, color[3]) > inverse_behind
        alpha = tl.where(is_in_front & (alpha >= _ALPHA_MIN), alpha, 0.0)
        after = transmittance * tl.cumprod(1 - alpha, 0)
        root = tl.rsqrt(1 - alpha)  # Triton has no exclusive scan, and its division takes longer than this.
        before = after * root * root
        # Each sample terminates by itself, so its value does not depend on its neighbours.
        weight = tl.where(before > _TRANSMITTANCE_MIN, before * alpha, 0.0)
        red += tl.sum(weight * color[0], 0, keep_dims=True)
        green += tl.sum(weight * color[1], 0, keep_dims=True)
        blue += tl.sum(weight * color[2], 0, keep_dims=True)
        median += tl.sum(tl.where(_pixel_mean(after, is_supersampled) > 0.5, 1.0, 0.0), 0, keep_dims=True)
        transmittance = tl.min(after, 0, keep_dims=True)
        transmittance = tl.where(transmittance > _TRANSMITTANCE_MIN, transmittance, 0.0)
        first += STEP
    return (red, green, blue), transmittance, median.to(tl.int32)


@triton.jit
def _over(color: Float3, transmittance: tl.tensor, behind: Float3, is_supersampled: tl.tensor) -> Float3:
    """Return each pixel's levels, with what is behind it."""
    red, green, blue = vectors.add_scaled(vectors.scaled(color, 255.0), behind, transmittance)
    return (
        _pixel_mean(tl.minimum(red, 255.0), is_supersampled),
        _pixel_mean(tl.minimum(green, 255.0), is_supersampled),
        _pixel_mean(tl.minimum(blue, 255.0), is_supersampled),
    )


@triton.jit
def _write_median(
    layer: GpuLayer, pixel: tl.tensor, mask: tl.tensor, at: tl.tensor, centers: tl.tuple
) -> None:
    u, v = _load2(at + buffers.CENTER)
    inverse = _inverse_depth(at, centers[0] - u, centers[1] - v, tl.load(at + buffers.COLOR + 3))
    tl.store(layer.depth + pixel, 1 / inverse, mask)
    tl.store(layer.objects + pixel, load_int(at + buffers.IDENTITY), mask)


@gpu_kernel
def blend(
    count: int,
    columns: int,
    lists: GpuTileLists,
    entries: int,
    windows: GpuWindows,
    views: ViewTables,
    layer: GpuLayer,
    coverage: torch.Tensor,
    STEP: tl.constexpr,
    TILES: tl.constexpr,
) -> None:
    """Blend the `count` tiles of a stack that is `columns` wide, where depth and coverage are above 0."""
    tile, exists = program_items(count, TILES)
    tile = tile[None, :, None, None]
    start = tl.load(lists.starts + tile)
    stop = tl.load(lists.starts + tile + 1, tile + 1 < count, entries)
    is_listed = exists[None, :, None, None] & (start < stop)
    if any_lane(is_listed):
        view = tl.load(windows.row_views + tile // columns)
        window = windows.fields + view * buffers.WINDOW_FIELDS
        side = tl.load(window + buffers.SAMPLES)
        is_supersampled = side > 1
        x, y = _tile_samples(window, tile % columns, tile // columns)
        pixel, is_drawn = _layer_pixels(views, view, x // side, y // side)
        is_drawn &= is_listed
        depth = tl.load(layer.depth + pixel, is_drawn, 0.0)
        is_drawn &= (depth > 0) & (tl.load(coverage + pixel, is_drawn, 0.0) > 0)
        if any_lane(is_drawn):
            samples = x.to(tl.float32), y.to(tl.float32)
            centers = _pixel_center(x, is_supersampled), _pixel_center(y, is_supersampled)
            color, transmittance, median = _blend_lists(
                lists, start, stop, samples, centers, is_supersampled, is_drawn, 1 / depth, STEP
            )
            rgb = layer.rgb + 3 * pixel
            levels = _over(color, transmittance, vectors.load_rgb(rgb, is_drawn), is_supersampled)
            is_writer = is_drawn & (x % side == 0) & (y % side == 0)
            vectors.store_rgb(rgb, levels, is_writer)
            has_median = is_writer & (_pixel_mean(transmittance, is_supersampled) <= 0.5)
            _write_median(layer, pixel, has_median, _footprints_at(lists, start + median, stop), centers)
