"""A tile's pixels while they are blended: how they are read from a layer and written back to it.

A tile is 8 x 8 blocks, and a block 4 x 4 pixels, one to a lane. A set of blocks is the bits of an int64.
"""

from typing import NamedTuple

import numpy as np

from tickcam.render import simd
from tickcam.render.jit import f32, inline
from tickcam.render.simd import Vector
from tickcam.render.splat.cpu.footprints import TILE, TILE_SHIFT, Window, inverse_depth_limits
from tickcam.render.splat.cpu.lanes import LANES, clamp, least, load_rows

BLOCKS, BLOCK_SIDE, BLOCK_PIXELS = 64, 4, 16
# A block's planes. SURFACE has the bits of the slot of the last footprint that found the pixel more than half
# clear. BEHIND is the inverse of the depth that hides footprints.
CLEAR, SUM_RED, SUM_GREEN, SUM_BLUE, SURFACE, BEHIND, BLOCK_FLOATS = range(0, 7 * BLOCK_PIXELS, BLOCK_PIXELS)
TILE_FLOATS = BLOCKS * BLOCK_FLOATS

HALF = 0.5
# A pixel ends here, and the colour that it has so far stands in for the rest: an error of one level at most.
CLEAR_MIN = 1 / 256


class Canvas(NamedTuple):
    """The arrays of a `Layer`."""

    rgb: np.ndarray
    depth: np.ndarray
    objects: np.ndarray


class Tile(NamedTuple):
    left: int  # In the whole image.
    top: int
    x_start: int  # The part that lies in the window, from the tile's corner.
    x_stop: int
    y_start: int
    y_stop: int


@inline
def tile_at(window: Window, column: int, row: int) -> Tile:
    left, top = ((window.left >> TILE_SHIFT) + column) * TILE, ((window.top >> TILE_SHIFT) + row) * TILE
    x_start, x_stop = max(window.left - left, 0), min(window.right + 1 - left, TILE)
    return Tile(left, top, x_start, x_stop, max(window.top - top, 0), min(window.bottom + 1 - top, TILE))


@inline
def clear_min(window: Window) -> float:
    return f32(CLEAR_MIN if window.color else HALF)


@inline
def _place(x: int, y: int) -> int:
    return ((y >> 2 & 7) * 8 + (x >> 2 & 7)) * BLOCK_FLOATS + (y & 3) * BLOCK_SIDE + (x & 3)


@inline
def begin(pixels: np.ndarray, tile: Tile, window: Window, canvas: Canvas) -> None:
    """Make the pixels in the window clear. The others, and those with no valid depth behind, start ended."""
    zero = simd.full(0.0, BLOCK_PIXELS)
    for at in range(0, TILE_FLOATS, BLOCK_PIXELS):
        simd.store(pixels, at, zero)
    width = canvas.depth.shape[1]
    for y in range(tile.y_start, tile.y_stop):
        row = (tile.top + y - window.layer_top) * width + tile.left - window.layer_left
        if tile.x_stop - tile.x_start == TILE:
            for x in range(0, TILE, BLOCK_SIDE):
                simd.store(pixels, _place(x, y) + BEHIND, simd.load(canvas.depth, row + x, BLOCK_SIDE))
        else:
            for x in range(tile.x_start, tile.x_stop):
                simd.store(pixels, _place(x, y) + BEHIND, simd.load(canvas.depth, row + x, 1))
    for at in range(0, TILE_FLOATS, BLOCK_FLOATS):
        depth = simd.load(pixels, at + BEHIND, BLOCK_PIXELS)
        simd.store(pixels, at + CLEAR, simd.where(depth > 0.0, zero + 1.0, zero))
        simd.store(pixels, at + BEHIND, simd.where(depth > 0.0, 1.0 / depth, zero))


@inline
def survey(pixels: np.ndarray, window: Window, farthest: np.ndarray) -> tuple[int, float]:
    """Return the blocks that have not ended, and the largest inverse depth behind them.

    `farthest` gets the least inverse depth behind each block's open pixels.
    """
    live, nearest = 0, simd.full(0.0, BLOCK_PIXELS)
    for block in range(BLOCKS):
        is_open = simd.load(pixels, block * BLOCK_FLOATS + CLEAR, BLOCK_PIXELS) > clear_min(window)
        behind = simd.load(pixels, block * BLOCK_FLOATS + BEHIND, BLOCK_PIXELS)
        live |= np.int64(simd.bits(is_open) != 0) << block
        nearest = simd.maximum(simd.where(is_open, behind, 0.0), nearest)
        farthest[block] = least(simd.where(is_open, behind, np.inf))
    return live, -least(-nearest)


@inline
def _write_surfaces(
    pixels: np.ndarray, at: int, x: Vector, y: Vector, window: Window, fields: np.ndarray
) -> None:
    """For half a block, put the surface's depth in BEHIND, or 0 if there is none, and its object in SURFACE."""
    solid = (simd.load(pixels, at + CLEAR, LANES) <= HALF) & (simd.load(pixels, at + CLEAR, LANES) > 0.0)
    rows = simd.as_int(simd.load(pixels, at + SURFACE, LANES)) * 2
    u, v, _, _, _, _, _, _ = load_rows(fields, rows)
    _, _, _, depth, extent, slope_u, slope_v, label = load_rows(fields, rows + 1)
    low, high = inverse_depth_limits(depth, extent, window.clip_m)
    inverse = clamp(1.0 / depth + slope_u * (x - u) + slope_v * (y - v), low, high)
    simd.store(pixels, at + BEHIND, simd.where(solid, 1.0 / inverse, 0.0))
    simd.store(pixels, at + SURFACE, label)


@inline
def _write_colors(pixels: np.ndarray, at: int) -> None:
    """Put a block's sums in levels, and the share of the colour behind in CLEAR."""
    clear = simd.load(pixels, at + CLEAR, BLOCK_PIXELS)
    ended = (clear <= CLEAR_MIN) & (clear > 0.0)
    gain = simd.where(ended, 255.0 / (1.0 - clear), 255.0)
    for plane in (SUM_RED, SUM_GREEN, SUM_BLUE):
        total = simd.load(pixels, at + plane, BLOCK_PIXELS)
        simd.store(pixels, at + plane, simd.minimum(total * gain + 0.5, 255.0))
    simd.store(pixels, at + CLEAR, simd.where(ended, 0.0, simd.where(clear > 0.0, clear, 1.0)))


@inline
def finish(pixels: np.ndarray, tile: Tile, window: Window, fields: np.ndarray, canvas: Canvas) -> None:
    """Write the tile over the canvas. This spoils `pixels`."""
    lanes = simd.lane_numbers(LANES)
    for block in range((tile.y_start >> 2) * 8, (tile.y_stop + 3 >> 2) * 8):
        x = simd.to_float((lanes & 3) + (tile.left + (block & 7) * BLOCK_SIDE))
        for half in range(2):
            y = simd.to_float((lanes >> 2) + (tile.top + (block >> 3) * BLOCK_SIDE + half * 2))
            _write_surfaces(pixels, block * BLOCK_FLOATS + half * LANES, x, y, window, fields)
        _write_colors(pixels, block * BLOCK_FLOATS)
    for y in range(tile.y_start, tile.y_stop):
        row = np.uint64(tile.top + y - window.layer_top)
        for x in range(tile.x_start, tile.x_stop):
            at, column = _place(x, y), np.uint64(tile.left + x - window.layer_left)
            if pixels[at + BEHIND] > 0:
                canvas.depth[row, column] = pixels[at + BEHIND]
                canvas.objects[row, column] = np.float32(pixels[at + SURFACE]).view(np.int32)
            if window.color:
                clear = pixels[at + CLEAR]
                for channel in range(3):
                    level = (
                        pixels[at + SUM_RED + channel * BLOCK_PIXELS]
                        + clear * canvas.rgb[row, column, channel]
                    )
                    canvas.rgb[row, column, channel] = min(np.int32(level), 255)
