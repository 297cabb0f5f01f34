"""Blends each tile's footprints, front to back."""

from typing import NamedTuple

import numpy as np

from tickcam.render import simd
from tickcam.render.addresses import borrow
from tickcam.render.jit import f32, inline, kernel
from tickcam.render.simd import fused
from tickcam.render.splat.cpu import footprints as field
from tickcam.render.splat.cpu import tiles
from tickcam.render.splat.cpu.bins import SLOT_MASK, SORT_COUNTERS, Bins, sort_by_depth
from tickcam.render.splat.cpu.canvas import Canvas
from tickcam.render.splat.cpu.footprints import (
    BLOCK_SIDE,
    LEVEL_MIN,
    TILE,
    Footprints,
    Window,
    alpha_at,
    inverse_depth_limits,
)
from tickcam.render.splat.cpu.lanes import LANES, clamp, least, opaque, pack_bytes
from tickcam.render.splat.cpu.tiles import (
    BLOCK_FLOATS,
    BLOCK_PIXELS,
    BLOCKS,
    TILE_FLOATS,
    Tile,
)
from tickcam.render.threads import claim

UNTOUCHED, PAUSED, FINISHED = range(3)

# Footprints whose blocks are found before any is blended, so that their cache misses and roots overlap.
_RUN = 32
_BLOCK_X = (np.arange(BLOCKS) % 8 * BLOCK_SIDE).astype(np.float32)
_BLOCK_Y = (np.arange(BLOCKS) // 8 * BLOCK_SIDE).astype(np.float32)


class Progress(NamedTuple):
    """What the tiles of a window keep from one slab to the next."""

    stages: np.ndarray  # (tiles,) uint8.
    horizons_m: np.ndarray  # (tiles_y, tiles_x) float32: nothing past this can show; 0 once finished.
    pixels: np.ndarray  # (tiles * TILE_FLOATS,) float32, for those that are paused.


class _Desk(NamedTuple):
    """One thread's scratch memory."""

    pixels: np.ndarray
    farthest: np.ndarray  # See `tiles.survey`.
    keys: np.ndarray
    spare_keys: np.ndarray
    counters: np.ndarray
    run_slots: np.ndarray
    run_blocks: np.ndarray


@inline
def _blocks_touched(fields: np.ndarray, slot: int, tile: Tile) -> int:
    """Return the blocks that a footprint's ellipse meets. Each lane finds its span in one row of blocks."""
    first_dy = simd.to_float(simd.lane_numbers(LANES) * BLOCK_SIDE) + (f32(tile.top) - fields[slot, field.V])
    last_dy, tip, down = first_dy + (BLOCK_SIDE - 1), fields[slot, field.TIP], fields[slot, field.DOWN]
    left_dy, right_dy = clamp(-tip, first_dy, last_dy), clamp(tip, first_dy, last_dy)
    height = fields[slot, field.PEAK] - f32(LEVEL_MIN)
    left_half = simd.sqrt(height - (left_dy * down) * (left_dy * down))  # NaN in a row that it misses.
    right_half = simd.sqrt(height - (right_dy * down) * (right_dy * down))
    u, shear = fields[slot, field.U] - f32(tile.left), fields[slot, field.SHEAR]
    width = f32(1) / fields[slot, field.ACROSS]
    first = simd.to_int(simd.ceil(clamp(left_dy * shear + u - left_half * width, 0.0, TILE)))
    last = simd.to_int(simd.floor(clamp(right_dy * shear + u + right_half * width, -1.0, TILE - 1)))
    one = simd.full(1, LANES)
    return pack_bytes(simd.where(first <= last, (one << (last >> 2) + 1) - (one << (first >> 2)), 0))


@inline
def _blocks_reached(farthest: np.ndarray, inverse_depth: float) -> int:
    """Return the blocks in which something at this inverse depth is not wholly hidden."""
    blocks = 0
    for first in range(0, BLOCKS, BLOCK_PIXELS):
        blocks |= simd.bits(simd.load(farthest, first, BLOCK_PIXELS) < inverse_depth) << first
    return blocks


@inline
def _add(pixels: np.ndarray, at: int, weight: simd.Vector, value: float) -> None:
    simd.store(pixels, at, fused(weight, value, simd.load(pixels, at, BLOCK_PIXELS)))


@inline
def _blend_footprint(
    fields: np.ndarray, slot: int, blocks: int, tile: Tile, window: Window, pixels: np.ndarray, tested: bool
) -> int:
    """Blend one footprint into some blocks, and return those that ended. `tested`: heed the depth behind."""
    lanes = simd.lane_numbers(BLOCK_PIXELS)
    dx = simd.to_float(lanes & 3) + (f32(tile.left) - fields[slot, field.U])
    dy = simd.to_float(lanes >> 2) + (f32(tile.top) - fields[slot, field.V])
    across, down, shear = fields[slot, field.ACROSS], fields[slot, field.DOWN], -fields[slot, field.SHEAR]
    first_s, first_t, peak = fused(dy, shear, dx) * across, dy * down, fields[slot, field.PEAK]
    red, green, blue = fields[slot, field.RED], fields[slot, field.GREEN], fields[slot, field.BLUE]
    depth, slope_u, slope_v = (
        fields[slot, field.DEPTH],
        fields[slot, field.SLOPE_U],
        fields[slot, field.SLOPE_V],
    )
    depths = simd.full(depth, BLOCK_PIXELS)
    low, high = inverse_depth_limits(depths, fields[slot, field.EXTENT], window.clip_m)
    first_inverse = fused(dx, slope_u, fused(dy, slope_v, 1.0 / depths))
    label, clear_min, ended = simd.as_float(simd.full(slot, BLOCK_PIXELS)), tiles.clear_min(window), 0
    while blocks:
        block = simd.lowest_bit(blocks)
        blocks &= blocks - 1
        at, x, y = block * BLOCK_FLOATS, _BLOCK_X[np.uint64(block)], _BLOCK_Y[np.uint64(block)]
        s, t = fused(x, across, fused(y, across * shear, first_s)), fused(y, down, first_t)
        level = fused(-s, s, fused(-t, t, peak))
        clear = simd.load(pixels, at + tiles.CLEAR, BLOCK_PIXELS)
        counts = (level >= LEVEL_MIN) & (clear > clear_min)
        if tested:
            inverse = clamp(fused(x, slope_u, fused(y, slope_v, first_inverse)), low, high)
            counts &= inverse > simd.load(pixels, at + tiles.BEHIND, BLOCK_PIXELS)
        weight = simd.where(counts, alpha_at(level) * clear, 0.0)
        surface = opaque(simd.load(pixels, at + tiles.SURFACE, BLOCK_PIXELS))
        simd.store(pixels, at + tiles.SURFACE, simd.where(clear > tiles.HALF, label, surface))
        clear -= weight
        simd.store(pixels, at + tiles.CLEAR, clear)
        _add(pixels, at + tiles.SUM_RED, weight, red)
        _add(pixels, at + tiles.SUM_GREEN, weight, green)
        _add(pixels, at + tiles.SUM_BLUE, weight, blue)
        ended |= np.int64(simd.bits(clear > clear_min) == 0) << block
    return ended


@inline
def _blend_unhidden(
    fields: np.ndarray, slot: int, blocks: int, tile: Tile, window: Window, desk: _Desk, nearest: float
) -> int:
    """Blend a footprint, with a test for each pixel only if the layer behind might hide some of it."""
    if nearest > 0:
        depth = simd.full(fields[slot, field.DEPTH], 1)
        low, high = inverse_depth_limits(depth, fields[slot, field.EXTENT], window.clip_m)
        if not simd.lane(low, 0) > nearest:
            blocks &= _blocks_reached(desk.farthest, simd.lane(high, 0))
            return _blend_footprint(fields, slot, blocks, tile, window, desk.pixels, True)
    return _blend_footprint(fields, slot, blocks, tile, window, desk.pixels, False)


@inline
def _blend_tile(fields: np.ndarray, keys: np.ndarray, tile: Tile, window: Window, desk: _Desk) -> int:
    """Blend a tile's sorted footprints, and return the blocks that have not ended."""
    live, nearest = tiles.survey(desk.pixels, window, desk.farthest)
    for first in range(0, len(keys), _RUN):
        if not live:
            break
        found = 0
        for n in range(first, min(first + _RUN, len(keys))):
            slot = keys[np.uint64(n)] & SLOT_MASK
            blocks = _blocks_touched(fields, slot, tile) & live
            desk.run_slots[np.uint64(found)], desk.run_blocks[np.uint64(found)] = slot, blocks
            found += blocks != 0
        # Blocks that end are heeded two footprints later, so that no footprint waits for the one before.
        ended_earlier, ended = 0, 0
        for n in range(found):
            slot, blocks = desk.run_slots[n] & SLOT_MASK, desk.run_blocks[n] & live
            live, ended_earlier = live & ~ended_earlier, ended
            ended = _blend_unhidden(fields, slot, blocks, tile, window, desk, nearest)
        live &= ~(ended_earlier | ended)
    return live


@inline
def _copy_tile(source: np.ndarray, start: int, target: np.ndarray, to: int) -> None:
    for at in range(0, TILE_FLOATS, BLOCK_PIXELS):
        simd.store(target, to + at, simd.load(source, start + at, BLOCK_PIXELS))


@inline
def _horizon_m(window: Window, desk: _Desk) -> float:
    tiles.survey(desk.pixels, window, desk.farthest)
    return 1 / least(simd.load(desk.farthest, 0, BLOCKS))


@inline
def _blend_tiles(
    counter: np.ndarray,
    footprints: Footprints,
    bins: Bins,
    window: Window,
    progress: Progress,
    canvas: Canvas,
    last_slab: bool,
    owned_desk: _Desk,
) -> None:
    desk = borrow(owned_desk)
    while True:
        number = bins.first_row * window.tiles_x + claim(counter)
        row, column = divmod(number, window.tiles_x)
        if row >= bins.stop_row:
            break
        slots, stage = bins.slots[bins.starts[number] : bins.starts[number + 1]], progress.stages[number]
        if stage == FINISHED or (last_slab and stage == UNTOUCHED and not len(slots)):
            continue
        tile, keys = tiles.tile_at(window, column, row), desk.keys[: len(slots)]
        sort_by_depth(footprints, slots, keys, desk.spare_keys, desk.counters)
        if stage == UNTOUCHED:
            tiles.begin(desk.pixels, tile, canvas)
        else:
            _copy_tile(progress.pixels, number * TILE_FLOATS, desk.pixels, 0)
        if _blend_tile(footprints.fields, keys, tile, window, desk) and not last_slab:
            progress.horizons_m[row, column] = _horizon_m(window, desk)
            if len(slots):
                progress.stages[number] = PAUSED
                _copy_tile(desk.pixels, 0, progress.pixels, number * TILE_FLOATS)
        else:
            progress.stages[number], progress.horizons_m[row, column] = FINISHED, 0
            tiles.finish(desk.pixels, tile, window, footprints.fields, canvas)


@kernel
def blend(
    counter: np.ndarray,
    footprints: Footprints,
    bins: Bins,
    longest: int,
    window: Window,
    progress: Progress,
    canvas: Canvas,
    last_slab: bool,
) -> None:
    """Blend one slab into the tiles that have bins. A tile goes to the canvas once nothing more can show."""
    floats = np.empty(TILE_FLOATS + BLOCKS + BLOCK_PIXELS, np.float32)
    floats = floats[-(np.int64(floats.ctypes.data) >> 2) & BLOCK_PIXELS - 1 :]  # From a cache line on.
    desk = _Desk(
        floats[:TILE_FLOATS],
        floats[TILE_FLOATS:],
        np.empty(longest, np.int64),
        np.empty(longest, np.int64),
        np.empty(SORT_COUNTERS, np.int64),
        np.empty(_RUN, np.int64),
        np.empty(_RUN, np.int64),
    )
    _blend_tiles(
        counter,
        borrow(footprints),
        borrow(bins),
        window,
        borrow(progress),
        borrow(canvas),
        last_slab,
        desk,
    )
