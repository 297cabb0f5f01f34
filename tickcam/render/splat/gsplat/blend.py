"""The Triton kernel that blends each tile's footprints over what lies behind, front to back.

Its arrays are (footprints, pixels), so a thread owns whole pixels and sums over footprints in its registers.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from tickcam.render.splat.gsplat.records import (
    COLOR,
    COLUMNS,
    FIRST_PIXEL,
    FOOTPRINT_FIELDS,
    LEFT,
    PLACE,
    PLANE,
    RECT_FIELDS,
    ROWS,
    SHAPE,
    TILE,
    TOP,
    Canvas,
)

RUN = 8  # Footprints that are blended between two looks at whether the tile is finished.
OPTIONS = {"num_warps": 4, "enable_fp_fusion": True}  # Two pixels for each thread.

_ALPHA_MIN = tl.constexpr(1 / 255)
_ALPHA_MAX = tl.constexpr(0.999)
_CLEAR_MIN = tl.constexpr(1 / 1024)  # What is left out past this is a quarter of a level of 255.


class Lists(NamedTuple):
    """Each tile's footprints, nearest first."""

    fields: torch.Tensor  # As in `Footprints`.
    slots: torch.Tensor  # (entries,) int32: rows of `fields`.
    starts: torch.Tensor  # (views, tile rows, tile columns) int32: each list's first entry.


@triton.jit
def _load2(at: tl.tensor) -> tl.tuple:
    """One load for two fields: every thread reads every footprint, so loads would limit the loop."""
    pair = tl.load(at.to(tl.pointer_type(tl.int64)))
    low, high = pair.to(tl.int32), (pair >> 32).to(tl.int32)
    return low.to(tl.float32, bitcast=True), high.to(tl.float32, bitcast=True)


@triton.jit
def _load4(at: tl.tensor) -> tl.tuple:
    a, b = _load2(at)
    c, d = _load2(at + 2)
    return a, b, c, d


@triton.jit
def _footprints_at(lists: Lists, entries: tl.tensor, stop: tl.tensor) -> tl.tensor:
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
def _tile_pixels(rect: tl.tensor) -> tl.tuple:
    """Return this tile's pixel centres as gsplat has them, their places on the canvas, and which exist."""
    left, top, columns = tl.load(rect + LEFT), tl.load(rect + TOP), tl.load(rect + COLUMNS)
    lane = tl.arange(0, TILE * TILE)
    column = tl.program_id(0) * TILE + lane % TILE - left % TILE
    row = tl.program_id(1) * TILE + lane // TILE - top % TILE
    inside = (column >= 0) & (column < columns) & (row >= 0) & (row < tl.load(rect + ROWS))
    pixel = tl.load(rect + FIRST_PIXEL).to(tl.int64) + row * columns + column
    return (column + left).to(tl.float32) + 0.5, (row + top).to(tl.float32) + 0.5, pixel, inside


@triton.jit
def _write_level(at: tl.tensor, inside: tl.tensor, light: tl.tensor, clear: tl.tensor) -> None:
    level = 255 * light + clear * tl.load(at, inside, 0).to(tl.float32)
    tl.store(at, tl.minimum(level + 0.5, 255.0).to(tl.uint8), inside)


@triton.jit
def _write_surface(
    canvas: Canvas, pixel: tl.tensor, found: tl.tensor, at: tl.tensor, u: tl.tensor, v: tl.tensor
) -> None:
    centre_u, centre_v, label, _ = _load4(at + PLACE)
    inverse = _inverse_depth(at, u - centre_u, v - centre_v, _load4(at + COLOR)[3])
    tl.store(canvas.depth + pixel, 1 / inverse, found)
    tl.store(canvas.objects + pixel, label.to(tl.int32), found)


@triton.jit(do_not_specialize=["entries"])
def blend(lists: Lists, entries: int, rects: torch.Tensor, canvas: Canvas, run: tl.constexpr) -> None:
    """Blend one tile into the canvas. The grid: tile columns, tile rows, views."""
    view, columns, rows = tl.program_id(2), tl.num_programs(0), tl.num_programs(1)
    tile = (view * rows + tl.program_id(1)) * columns + tl.program_id(0)
    start = tl.load(lists.starts + tile)
    stop = tl.load(lists.starts + tile + 1, tile + 1 < tl.num_programs(2) * rows * columns, entries)
    if start < stop:
        u, v, pixel, inside = _tile_pixels(rects + RECT_FIELDS * view)
        behind = 1 / tl.load(canvas.depth + pixel, inside, 1.0)
        clear = inside.to(tl.float32)
        red = tl.full((TILE * TILE,), 0, tl.float32)
        green, blue = red, red
        passed = tl.full((TILE * TILE,), 0, tl.int32)  # The footprints that leave more than half the light.
        first = start
        while (first < stop) & (tl.max(clear, 0) > 0):
            entry = first + tl.arange(0, run)[:, None]
            at = _footprints_at(lists, entry, stop)
            place, color = _load2(at + PLACE), _load4(at + COLOR)
            du, dv = u[None, :] - place[0], v[None, :] - place[1]
            alpha = _alpha(at, du, dv)
            shows = (entry < stop) & (_inverse_depth(at, du, dv, color[3]) > behind[None, :])
            alpha = tl.where(shows & (alpha >= _ALPHA_MIN), alpha, 0.0)
            after = clear[None, :] * tl.cumprod(1 - alpha, 0)
            weight = after * alpha / (1 - alpha)
            red += tl.sum(weight * color[0], 0)
            green += tl.sum(weight * color[1], 0)
            blue += tl.sum(weight * color[2], 0)
            passed += tl.sum((after > 0.5).to(tl.int32), 0)
            # Each pixel ends by itself, so its value cannot depend on how long its neighbours go on.
            clear = tl.min(after, 0)
            clear = tl.where(clear > _CLEAR_MIN, clear, 0.0)
            first += run
        _write_level(canvas.rgb + 3 * pixel, inside, red, clear)
        _write_level(canvas.rgb + 3 * pixel + 1, inside, green, clear)
        _write_level(canvas.rgb + 3 * pixel + 2, inside, blue, clear)
        surface = _footprints_at(lists, start + passed, stop)
        _write_surface(canvas, pixel, inside & (clear <= 0.5), surface, u, v)
