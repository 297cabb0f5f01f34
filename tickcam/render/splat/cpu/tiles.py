"""A tile's pixels while they are blended: how they are read from a canvas and written back to it.

A tile is 8 x 8 blocks, and a block 4 x 4 pixels, one to a lane. A set of blocks is the bits of an int64.
"""

from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import q15, simd
from tickcam.render.kernels.jit import inline
from tickcam.render.kernels.pixels import load_block, store_block
from tickcam.render.kernels.q15 import ONE
from tickcam.render.kernels.simd import (
    LANES,
    Vector,
    clamp,
    concatenate,
    fma,
    load_transposed,
    reduce_min,
    split,
)
from tickcam.render.splat.cpu.canvas import Canvas
from tickcam.render.splat.cpu.footprints import BLOCK_SIDE, TILE, TILE_SHIFT, Window, inverse_depth_limits

BLOCKS, BLOCK_PIXELS = 64, 16
# First come each block's planes of `shorts`. A sum is that of weight * (colour - 1), so that colours up to
# BRIGHTEST fit. PLACE is that, from 1, of the last footprint in a list to find the pixel over half clear.
PLANE_FLOATS = BLOCK_PIXELS // 2
CLEAR, PLACE, SUM_RED, SUM_GREEN, SUM_BLUE, WORKED_FLOATS = range(0, 6 * PLANE_FLOATS, PLANE_FLOATS)
# Then comes, for all blocks, the inverse of the depth that hides footprints.
BEHIND = BLOCKS * WORKED_FLOATS
# Lastly, what `survey` found: its least in each block, and its largest in the tile.
FARTHEST = BEHIND + BLOCKS * BLOCK_PIXELS
NEAREST = FARTHEST + BLOCKS
TILE_FLOATS = NEAREST + BLOCK_PIXELS

BRIGHTEST = 2
PLACES_MAX = ONE - 1
FULL, HALF = ONE - 1, ONE // 2 - 1
# A pixel ends here, and the colour that it has so far stands in for the rest: an error of one level at most.
CLEAR_MIN = ONE // 256
_UNUSED = -1  # How clear a pixel is that started ended.


class Tile(NamedTuple):
    left: int  # In the whole image.
    top: int
    blocks: int  # Those that lie in the window.


@inline
def _bits_between(first: int, last: int) -> int:
    """Return a bit for each block along one axis of a tile, from the first pixel's to the last's."""
    return (2 << min(last, TILE - 1) // BLOCK_SIDE) - (1 << max(first, 0) // BLOCK_SIDE)


@inline
def tile_at(window: Window, column: int, row: int) -> Tile:
    left, top = ((window.left >> TILE_SHIFT) + column) * TILE, ((window.top >> TILE_SHIFT) + row) * TILE
    across = _bits_between(window.left - left, window.right - left)
    down, blocks = _bits_between(window.top - top, window.bottom - top), 0
    for y in range(8):
        blocks |= (down >> y & 1) * across << 8 * y
    return Tile(left, top, blocks)


@inline
def clear_min(window: Window) -> int:
    return CLEAR_MIN if window.color else HALF


@inline
def _corner(tile: Tile, block: int) -> tuple[int, int]:
    return tile.left + (block & 7) * BLOCK_SIDE, tile.top + (block >> 3) * BLOCK_SIDE


@inline
def begin(pixels: np.ndarray, tile: Tile, canvas: Canvas) -> None:
    """Make the pixels in the window clear. The others, and those with no valid depth behind, start ended."""
    zero = simd.full(0.0, BLOCK_PIXELS)
    for block in range(BLOCKS):
        at, (x, y) = block * WORKED_FLOATS, _corner(tile, block)
        depth = (
            load_block(canvas.depth, x - canvas.left, y - canvas.top) if tile.blocks >> block & 1 else zero
        )
        q15.store(
            pixels, at + CLEAR, simd.narrow(simd.where(depth > 0.0, simd.full(FULL, BLOCK_PIXELS), _UNUSED))
        )
        for plane in range(PLACE, WORKED_FLOATS, PLANE_FLOATS):
            q15.store(pixels, at + plane, 0)
        simd.store(pixels, BEHIND + block * BLOCK_PIXELS, simd.where(depth > 0.0, 1.0 / depth, zero))


@inline
def survey(pixels: np.ndarray, window: Window) -> int:
    """Return the blocks that have not ended, and note the inverse depths behind their open pixels."""
    live, nearest = 0, simd.full(0.0, BLOCK_PIXELS)
    for block in range(BLOCKS):
        is_open = q15.load(pixels, block * WORKED_FLOATS + CLEAR) > clear_min(window)
        behind = simd.load(pixels, BEHIND + block * BLOCK_PIXELS, BLOCK_PIXELS)
        live |= int(simd.bitmask(is_open) != 0) << block
        nearest = simd.maximum(simd.where(is_open, behind, 0.0), nearest)
        pixels[FARTHEST + block] = reduce_min(simd.where(is_open, behind, np.inf))
    pixels[NEAREST] = -reduce_min(-nearest)
    return live


@inline
def _surfaces(fields: np.ndarray, slots: Vector, x: int, y: int, window: Window) -> tuple[Vector, Vector]:
    """Return the depths and the objects of eight footprints, on two rows of a block from (x, y)."""
    lanes = simd.arange(LANES)
    u, v, _, _, _, _, _, _ = load_transposed(fields, slots * 2)
    _, _, _, depth, extent, slope_u, slope_v, label = load_transposed(fields, slots * 2 + 1)
    dx, dy = simd.to_float((lanes & 3) + x) - u, simd.to_float((lanes >> 2) + y) - v
    low, high = inverse_depth_limits(depth, extent, window.clip_m)
    return 1.0 / clamp(fma(dx, slope_u, fma(dy, slope_v, 1.0 / depth)), low, high), label


@inline
def write_surfaces(
    pixels: np.ndarray,
    tile: Tile,
    blocks: int,
    window: Window,
    fields: np.ndarray,
    slots: np.ndarray,
    canvas: Canvas,
) -> None:
    """Give the canvas the surfaces that a list of footprints has made in `blocks`, and clear its places."""
    while blocks:
        block = simd.lowest_bit(blocks)
        blocks &= blocks - 1
        at, (x, y) = block * WORKED_FLOATS, _corner(tile, block)
        places = q15.load(pixels, at + PLACE)
        is_new = (places > 0) & (q15.load(pixels, at + CLEAR) <= HALF)
        q15.store(pixels, at + PLACE, 0)
        if simd.bitmask(is_new):
            first, second = split(simd.maximum(simd.widen(places) - 1, 0))
            upper = _surfaces(fields, simd.gather(slots, first), x, y, window)
            lower = _surfaces(fields, simd.gather(slots, second), x, y + 2, window)
            column, row = x - canvas.left, y - canvas.top
            depth = simd.where(is_new, concatenate(upper[0], lower[0]), load_block(canvas.depth, column, row))
            store_block(canvas.depth, column, row, depth)
            labels, behind = (
                simd.as_int(concatenate(upper[1], lower[1])),
                load_block(canvas.objects, column, row),
            )
            store_block(canvas.objects, column, row, simd.where(is_new, labels, behind))


@inline
def _colors(pixels: np.ndarray, at: int, clear: Vector, behind: Vector) -> Vector:
    """Return a block's colours over those behind. Both have red, green and blue in their low bytes."""
    ended = clear <= CLEAR_MIN
    gain = 255.0 / simd.where(ended, FULL - clear, FULL)
    through = simd.where(ended, 0.0, clear * (1 / FULL))
    packed = behind & 0
    for channel in range(3):
        above_one = simd.widen(q15.load(pixels, at + SUM_RED + channel * PLANE_FLOATS))
        total = simd.to_float(above_one) + (FULL - clear)
        level = fma(total, gain, fma(simd.to_float(behind >> 8 * channel & 255), through, 0.5))
        packed |= simd.to_int(simd.minimum(level, 255.0)) << 8 * channel
    return packed


@inline
def write_colors(pixels: np.ndarray, tile: Tile, canvas: Canvas) -> None:
    for block in range(BLOCKS):
        if tile.blocks >> block & 1:
            at, (x, y) = block * WORKED_FLOATS, _corner(tile, block)
            column, row = x - canvas.left, y - canvas.top
            clear = simd.to_float(simd.widen(q15.load(pixels, at + CLEAR)))
            clear = simd.where(clear == _UNUSED, FULL, clear)
            store_block(
                canvas.rgb, column, row, _colors(pixels, at, clear, load_block(canvas.rgb, column, row))
            )
