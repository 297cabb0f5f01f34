"""The Triton kernel that alpha-blends each tile's footprints over the layer behind, front to back.

Its arrays are (footprints, pixels, samples), so that a thread sums over footprints in its registers.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from tickcam.render.splat.gsplat.buffers import (
    CENTER,
    COLOR,
    COLUMNS,
    FIRST_PIXEL,
    FOOTPRINT_FIELDS,
    LEFT,
    PLANE,
    RECT_FIELDS,
    ROWS,
    SHAPE,
    TILE,
    TOP,
    GpuFramebuffer,
)

STEP = 8  # Footprints that are blended between two tests for early termination.
OPTIONS = {"num_warps": 4, "enable_fp_fusion": True}  # Two samples for each thread.

_ALPHA_MIN = tl.constexpr(1 / 255)
_ALPHA_MAX = tl.constexpr(0.999)
_TRANSMITTANCE_MIN = tl.constexpr(1 / 1024)  # Ending a sample here loses a quarter of a level of 255.


class GpuTileLists(NamedTuple):
    """Each tile's footprints, nearest first."""

    fields: torch.Tensor  # As in `GpuFootprints`.
    slots: torch.Tensor  # (entries,) int32: rows of `fields`.
    starts: torch.Tensor  # (views, tile rows, tile columns) int32: each list's first entry.


@triton.jit
def _load2(at: tl.tensor) -> tl.tuple:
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
def _footprints_at(lists: GpuTileLists, entries: tl.tensor, stop: tl.tensor) -> tl.tensor:
    """Entries past the list's end repeat its last, so that no load needs a mask."""
    return lists.fields + tl.load(lists.slots + tl.minimum(entries, stop - 1)).to(tl.int64) * FOOTPRINT_FIELDS


@triton.jit
def _inverse_depth(at: tl.tensor, du: tl.tensor, dv: tl.tensor, inverse: tl.tensor) -> tl.tensor:
    slope_u, slope_v, least, greatest = _load4(at + PLANE)
    return tl.minimum(tl.maximum(inverse + slope_u * du + slope_v * dv, least), greatest)


@triton.jit
def _alpha(at: tl.tensor, du: tl.tensor, dv: tl.tensor) -> tl.tensor:
    uu, uv, vv, peak = _load4(at + SHAPE)
    falloff = (uu * du + uv * dv) * du + vv * dv * dv
    return tl.where(falloff <= 0, tl.minimum(tl.exp2(peak + falloff), _ALPHA_MAX), 0.0)


@triton.jit
def _tile_pixels(rect: tl.tensor, samples: tl.constexpr) -> tl.tuple:
    """Return this tile's pixel centers, in samples, their framebuffer indices, and a mask."""
    side: tl.constexpr = TILE // samples
    left = tl.load(rect + LEFT) // samples
    top = tl.load(rect + TOP) // samples
    columns = tl.load(rect + COLUMNS) // samples
    rows = tl.load(rect + ROWS) // samples
    lane = tl.arange(0, side * side)
    column = tl.program_id(0) * side + lane % side - left % side
    row = tl.program_id(1) * side + lane // side - top % side
    inside = (column >= 0) & (column < columns) & (row >= 0) & (row < rows)
    pixel = tl.load(rect + FIRST_PIXEL).to(tl.int64) + row * columns + column
    u = ((column + left).to(tl.float32) + 0.5) * samples
    v = ((row + top).to(tl.float32) + 0.5) * samples
    return u, v, pixel, inside


@triton.jit
def _sample_offsets(samples: tl.constexpr) -> tl.tuple:
    """Return where a pixel's samples lie from its center, shaped (1, 1, samples)."""
    sample = tl.arange(0, samples * samples)[None, None, :]
    middle = (samples - 1) / 2
    return (sample % samples).to(tl.float32) - middle, (sample // samples).to(tl.float32) - middle


@triton.jit
def _write_channel(
    at: tl.tensor, inside: tl.tensor, color_sum: tl.tensor, transmittance: tl.tensor, count: tl.constexpr
) -> None:
    """Write the mean of each pixel's `count` samples."""
    levels = 255 * color_sum + transmittance * tl.load(at, inside, 0).to(tl.float32)[:, None]
    tl.store(at, (tl.sum(tl.minimum(levels, 255.0), 1) / count + 0.5).to(tl.uint8), inside)


@triton.jit
def _write_surface(
    framebuffer: GpuFramebuffer, pixel: tl.tensor, found: tl.tensor, at: tl.tensor, u: tl.tensor, v: tl.tensor
) -> None:
    center_u, center_v, label, _ = _load4(at + CENTER)
    inverse = _inverse_depth(at, u - center_u, v - center_v, _load4(at + COLOR)[3])
    tl.store(framebuffer.depth + pixel, 1 / inverse, found)
    tl.store(framebuffer.objects + pixel, label.to(tl.int32), found)


@triton.jit(do_not_specialize=["entries"])
def blend(
    lists: GpuTileLists,
    entries: int,
    rects: torch.Tensor,
    framebuffer: GpuFramebuffer,
    samples: tl.constexpr,
    step: tl.constexpr,
) -> None:
    """Blend one tile into the framebuffer. The grid: tile columns, tile rows, views.

    A pixel has `samples` by `samples` samples, which share the depths at its center.
    """
    count: tl.constexpr = samples * samples
    view = tl.program_id(2)
    columns = tl.num_programs(0)
    rows = tl.num_programs(1)
    tile = (view * rows + tl.program_id(1)) * columns + tl.program_id(0)
    start = tl.load(lists.starts + tile)
    stop = tl.load(lists.starts + tile + 1, tile + 1 < tl.num_programs(2) * rows * columns, entries)
    if start < stop:
        u, v, pixel, inside = _tile_pixels(rects + RECT_FIELDS * view, samples)
        offset_u, offset_v = _sample_offsets(samples)
        behind = 1 / tl.load(framebuffer.depth + pixel, inside, 1.0)[None, :, None]
        red = tl.full((TILE * TILE // count, count), 0, tl.float32)
        green = red
        blue = red
        transmittance = red + inside.to(tl.float32)[:, None]
        # Counts the footprints that leave a mean transmittance above one half; the next is the surface.
        passed = tl.full((TILE * TILE // count,), 0, tl.int32)
        first = start
        while (first < stop) & (tl.max(tl.max(transmittance, 1), 0) > 0):
            entry = first + tl.arange(0, step)[:, None, None]
            at = _footprints_at(lists, entry, stop)
            center = _load2(at + CENTER)
            color = _load4(at + COLOR)
            du = u[None, :, None] - center[0]
            dv = v[None, :, None] - center[1]
            alpha = _alpha(at, du + offset_u, dv + offset_v)
            in_front = (entry < stop) & (_inverse_depth(at, du, dv, color[3]) > behind)
            alpha = tl.where(in_front & (alpha >= _ALPHA_MIN), alpha, 0.0)
            after = transmittance[None, :, :] * tl.cumprod(1 - alpha, 0)
            weight = after * alpha / (1 - alpha)
            red += tl.sum(weight * color[0], 0)
            green += tl.sum(weight * color[1], 0)
            blue += tl.sum(weight * color[2], 0)
            passed += tl.sum((tl.sum(after, 2) > count / 2).to(tl.int32), 0)
            # Each sample terminates by itself, so its value does not depend on its neighbours.
            transmittance = tl.min(after, 0)
            transmittance = tl.where(transmittance > _TRANSMITTANCE_MIN, transmittance, 0.0)
            first += step
        _write_channel(framebuffer.rgb + 3 * pixel, inside, red, transmittance, count)
        _write_channel(framebuffer.rgb + 3 * pixel + 1, inside, green, transmittance, count)
        _write_channel(framebuffer.rgb + 3 * pixel + 2, inside, blue, transmittance, count)
        surface = _footprints_at(lists, start + passed, stop)
        found = inside & (tl.sum(transmittance, 1) <= count / 2)
        _write_surface(framebuffer, pixel, found, surface, u, v)
