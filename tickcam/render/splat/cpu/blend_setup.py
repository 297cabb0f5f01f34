"""Readies a run of a tile's footprints for blending, eight at a time: their blocks, and their whole numbers.

A footprint's level is PEAK - s ** 2 - t ** 2, where s and t are linear in the pixel. Each is the sum of its
value at the middle of a block and a step within the block. In a block that the ellipse meets |s| stays below
1.6, because of the blur. So s is kept at half scale, and sums that wrap around on the way come out right.
"""

import numpy as np

from tickcam.render.kernels import q15, simd
from tickcam.render.kernels.jit import f32, inline
from tickcam.render.kernels.q15 import ONE
from tickcam.render.kernels.simd import LANES, Vector, clamp, load_transposed
from tickcam.render.splat.cpu.footprints import (
    BLOCK_SHIFT,
    BLOCK_SIDE,
    LEVEL_MIN,
    TILE,
    Window,
    inverse_depth_limits,
)
from tickcam.render.splat.cpu.tiles import BRIGHTEST, Tile

RUN = 32
# Where each field starts in a run's table. All but the blocks are `shorts.twin`s. S_ROW, S_COLUMN and T_ROW
# have a field for each row or column of blocks. S_X, S_Y and T_Y are steps over two pixels.
BLOCKS_LOW, BLOCKS_HIGH, S_X, S_Y, T_Y, PEAK, RED, GREEN, BLUE, S_ROW = range(0, 10 * RUN, RUN)
S_COLUMN, T_ROW, RUN_INTS = S_ROW + 8 * RUN, S_ROW + 16 * RUN, S_ROW + 24 * RUN

_MIDDLE = (BLOCK_SIDE - 1) / 2
_SLACK_PX = 0.25  # Covers rounding, where rows that an ellipse cannot meet are passed over.
_FINE_BITS = 24  # Of the fraction while s and t are summed.
_HALF_BIT = 1 << 15  # Makes `shorts.twin` round.


@inline
def _row_of_blocks(dy: Vector, u: Vector, shape: tuple[Vector, ...]) -> Vector:
    """Return a bit for each block that an ellipse meets in the row of blocks that starts `dy` below it."""
    shear, width, down, height, tip = shape
    last_dy = dy + (BLOCK_SIDE - 1)
    left_dy, right_dy = clamp(-tip, dy, last_dy), clamp(tip, dy, last_dy)
    left_half = simd.sqrt(height - (left_dy * down) * (left_dy * down))  # NaN in a row that it misses.
    right_half = simd.sqrt(height - (right_dy * down) * (right_dy * down))
    first = simd.to_int(simd.ceil(clamp(left_dy * shear + u - left_half * width, 0.0, TILE)))
    last = simd.to_int(simd.floor(clamp(right_dy * shear + u + right_half * width, -1.0, TILE - 1)))
    one = simd.full(1, LANES)
    return simd.where(first <= last, (one << (last >> 2) + 1) - (one << (first >> 2)), 0)


@inline
def _blocks_met(dy: Vector, u: Vector, shape: tuple[Vector, ...]) -> tuple[Vector, Vector]:
    """Return the blocks of a tile's upper and lower half. Each lane goes through its own ellipse's rows."""
    _, _, down, height, _ = shape
    reach = simd.sqrt(height) / down + _SLACK_PX
    row = simd.to_int(clamp(-dy - reach + 1.0, 0.0, TILE - 1)) >> BLOCK_SHIFT
    last = simd.to_int(clamp(reach - dy, 0.0, TILE - 1)) >> BLOCK_SHIFT
    upper = lower = simd.full(0, LANES)
    while True:
        blocks = _row_of_blocks(dy + simd.to_float(row * BLOCK_SIDE), u, shape) << (row & 3) * 8
        upper, lower = upper | simd.where(row < 4, blocks, 0), lower | simd.where(row < 4, 0, blocks)
        if not simd.bitmask(row < last):
            return upper, lower
        row = simd.minimum(row + 1, 7)


@inline
def _fine(value: Vector, scale_bits: int) -> Vector:
    """Return an int32 whose high half is the value in steps of 2 ** -scale_bits, wrapped around."""
    return simd.to_int(clamp(value, -100.0, 100.0) * (1 << _FINE_BITS)) << scale_bits + 16 - _FINE_BITS


@inline
def _store_steps(table: np.ndarray, at: int, first: Vector, step: Vector) -> None:
    first += _HALF_BIT
    for n in range(8):
        simd.store(table, at + n * RUN, q15.duplicate_high(first))
        first += step * BLOCK_SIDE


@inline
def _store_color(table: np.ndarray, at: int, value: Vector) -> None:
    above_one = simd.to_int(simd.minimum(value * ONE + 0.5, BRIGHTEST * ONE - 1)) - ONE
    simd.store(table, at, q15.duplicate_high(above_one << 16))


@inline
def ready_run(
    fields: np.ndarray,
    slots: np.ndarray,
    tile: Tile,
    live: int,
    window: Window,
    nearest: float,
    table: np.ndarray,
) -> tuple[int, int]:
    """Return a bit for each footprint that meets a live block, and one for each that needs care.

    Care is for one that is very bright, or that a layer at the inverse depth `nearest` might hide in part.
    """
    meeting = needing_care = 0
    for at in range(0, len(slots), LANES):
        is_there = simd.arange(LANES) < len(slots) - at
        rows = simd.where(is_there, simd.load(slots, at, LANES), slots[0]) * 2
        u, v, shear, across, down, peak, tip, _ = load_transposed(fields, rows)
        u, dy = u - tile.left, f32(tile.top) - v
        shape = shear, 1.0 / across, down, peak - LEVEL_MIN, tip
        low, high = _blocks_met(dy, u, shape)
        low, high = low & live, high & live >> 32
        found = simd.bitmask(is_there & ((low | high) != 0))
        if not found:
            continue
        meeting |= found << at
        simd.store(table, BLOCKS_LOW + at, low)
        simd.store(table, BLOCKS_HIGH + at, high)

        dy += _MIDDLE
        s_x, s_y, t_y = _fine(across, 14), _fine(-(across * shear), 14), _fine(down, 15)
        _store_steps(table, S_ROW + at, _fine((_MIDDLE - u - dy * shear) * across, 14), s_y)
        _store_steps(table, S_COLUMN + at, simd.full(0, LANES), s_x)
        _store_steps(table, T_ROW + at, _fine(dy * down, 15), t_y)
        simd.store(table, S_X + at, q15.duplicate_high(s_x * 2 + _HALF_BIT))
        simd.store(table, S_Y + at, q15.duplicate_high(s_y * 2 + _HALF_BIT))
        simd.store(table, T_Y + at, q15.duplicate_high(t_y * 2 + _HALF_BIT))
        simd.store(table, PEAK + at, q15.duplicate_high(_fine(peak, 15) + _HALF_BIT))

        red, green, blue, depth, extent, _, _, _ = load_transposed(fields, rows + 1)
        _store_color(table, RED + at, red)
        _store_color(table, GREEN + at, green)
        _store_color(table, BLUE + at, blue)
        is_bright = simd.maximum(red, simd.maximum(green, blue)) > BRIGHTEST
        needing_care |= simd.bitmask(is_bright) << at
        if nearest > 0:
            needing_care |= (
                simd.bitmask(~(inverse_depth_limits(depth, extent, window.clip_m)[0] > nearest)) << at
            )
    return meeting, needing_care
