"""Per-tile setup of footprints for blending, eight at a time: coverage masks and fixed-point coefficients.

A footprint's level is PEAK - s ** 2 - t ** 2, where s and t are linear in the pixel. Each is the sum of its
value at the middle of a block and a step within the block. In a block that the ellipse covers, the low-pass
filter keeps |s| below 1.6. So s is held at half scale, and sums that wrap around on the way come out right.
"""

import numpy as np

from tickcam.render.kernels import q15, simd
from tickcam.render.kernels.jit import f32, inline
from tickcam.render.kernels.q15 import ONE
from tickcam.render.kernels.simd import LANES, Vector, clamp
from tickcam.render.splat.cpu.footprints import (
    BLOCK_SHIFT,
    BLOCK_SIDE,
    LEVEL_MIN,
    TILE,
    SplatWindow,
    inverse_depth_limits,
)
from tickcam.render.splat.cpu.tiles import FAST_COLOR_MAX, SplatTile

SETUP_COUNT = 32  # Consecutive footprints of a tile's list that are set up together.
# Where each field starts in the int32 setup table, which has it for each of those footprints. BLOCKS_LOW and
# BLOCKS_HIGH are the coverage mask; the rest hold one Q15 value twice. S_X, S_Y and T_Y are steps over two
# pixels. S_ROW, S_COLUMN and T_ROW are eight fields each, one for each row or column of blocks.
BLOCKS_LOW, BLOCKS_HIGH, S_X, S_Y, T_Y, PEAK, RED, GREEN, BLUE = range(0, 9 * SETUP_COUNT, SETUP_COUNT)
S_ROW, S_COLUMN, T_ROW, SETUP_INTS = range(9 * SETUP_COUNT, 34 * SETUP_COUNT, 8 * SETUP_COUNT)

_BLOCK_MIDDLE = (BLOCK_SIDE - 1) / 2
_SLACK_PX = 0.25  # Covers rounding, where rows that an ellipse cannot cover are skipped.
_FRACTION_BITS = 24  # Of s and t while they are summed.
_ROUNDING_BIAS = 1 << 15  # Makes `q15.duplicate_high` round to nearest.


@inline
def _row_coverage(dy: Vector, u: Vector, ellipse: tuple[Vector, ...]) -> Vector:
    """Return a bit for each block that an ellipse covers in the row that starts `dy` below its center."""
    shear, width, down, height, tip = ellipse
    last_dy = dy + (BLOCK_SIDE - 1)
    left_dy = clamp(-tip, dy, last_dy)
    right_dy = clamp(tip, dy, last_dy)
    left_half = simd.sqrt(height - (left_dy * down) * (left_dy * down))  # NaN in a row that it misses.
    right_half = simd.sqrt(height - (right_dy * down) * (right_dy * down))
    first = simd.to_int(simd.ceil(clamp(left_dy * shear + u - left_half * width, 0.0, TILE)))
    last = simd.to_int(simd.floor(clamp(right_dy * shear + u + right_half * width, -1.0, TILE - 1)))
    one = simd.full(1, LANES)
    return simd.where(first <= last, (one << (last >> 2) + 1) - (one << (first >> 2)), 0)


@inline
def _coverage(dy: Vector, u: Vector, ellipse: tuple[Vector, ...]) -> tuple[Vector, Vector]:
    """Return the block masks of a tile's upper and lower half. Each lane scans its own ellipse's rows."""
    _, _, down, height, _ = ellipse
    radius = simd.sqrt(height) / down + _SLACK_PX
    row = simd.to_int(clamp(-dy - radius + 1.0, 0.0, TILE - 1)) >> BLOCK_SHIFT
    last = simd.to_int(clamp(radius - dy, 0.0, TILE - 1)) >> BLOCK_SHIFT
    upper = lower = simd.full(0, LANES)
    while True:
        blocks = _row_coverage(dy + simd.to_float(row * BLOCK_SIDE), u, ellipse) << (row & 3) * 8
        upper |= simd.where(row < 4, blocks, 0)
        lower |= simd.where(row < 4, 0, blocks)
        if not simd.bitmask(row < last):
            return upper, lower
        row = simd.minimum(row + 1, 7)


@inline
def _to_fixed(value: Vector, scale_bits: int) -> Vector:
    """Return an int32 whose high half is the value in steps of 2 ** -scale_bits, wrapped around."""
    return (
        simd.to_int(clamp(value, -100.0, 100.0) * (1 << _FRACTION_BITS)) << scale_bits + 16 - _FRACTION_BITS
    )


@inline
def _store_ramp(setup: np.ndarray, at: int, first: Vector, step: Vector) -> None:
    """Store a linear function's value in each of eight blocks. `step` is per pixel."""
    first += _ROUNDING_BIAS
    for n in range(8):
        simd.store(setup, at + n * SETUP_COUNT, q15.duplicate_high(first))
        first += step * BLOCK_SIDE


@inline
def _store_color(setup: np.ndarray, at: int, value: Vector) -> None:
    minus_one = simd.to_int(simd.minimum(value * ONE + 0.5, FAST_COLOR_MAX * ONE - 1)) - ONE
    simd.store(setup, at, q15.duplicate_high(minus_one << 16))


@inline
def set_up_footprints(
    fields: np.ndarray,
    slots: np.ndarray,
    tile: SplatTile,
    active: int,
    window: SplatWindow,
    nearest: float,
    setup: np.ndarray,
) -> tuple[int, int]:
    """Fill the setup table. Return masks of the footprints that cover an active block, and of the slow ones.

    A footprint takes the slow path if it is brighter than FAST_COLOR_MAX, or if a mesh at the inverse depth
    `nearest` might hide part of it.
    """
    covering = slow = 0
    for at in range(0, len(slots), LANES):
        valid = simd.arange(LANES) < len(slots) - at
        rows = simd.where(valid, simd.load(slots, at, LANES), slots[0]) * 2
        u, v, shear, across, down, peak, tip, _ = simd.load_transposed(fields, rows)
        u = u - tile.left
        dy = f32(tile.top) - v
        ellipse = shear, 1.0 / across, down, peak - LEVEL_MIN, tip
        low, high = _coverage(dy, u, ellipse)
        low &= active
        high &= active >> 32
        found = simd.bitmask(valid & ((low | high) != 0))
        if not found:
            continue
        covering |= found << at
        simd.store(setup, BLOCKS_LOW + at, low)
        simd.store(setup, BLOCKS_HIGH + at, high)

        dy += _BLOCK_MIDDLE
        s_x = _to_fixed(across, 14)
        s_y = _to_fixed(-(across * shear), 14)
        t_y = _to_fixed(down, 15)
        _store_ramp(setup, S_ROW + at, _to_fixed((_BLOCK_MIDDLE - u - dy * shear) * across, 14), s_y)
        _store_ramp(setup, S_COLUMN + at, simd.full(0, LANES), s_x)
        _store_ramp(setup, T_ROW + at, _to_fixed(dy * down, 15), t_y)
        simd.store(setup, S_X + at, q15.duplicate_high(s_x * 2 + _ROUNDING_BIAS))
        simd.store(setup, S_Y + at, q15.duplicate_high(s_y * 2 + _ROUNDING_BIAS))
        simd.store(setup, T_Y + at, q15.duplicate_high(t_y * 2 + _ROUNDING_BIAS))
        simd.store(setup, PEAK + at, q15.duplicate_high(_to_fixed(peak, 15) + _ROUNDING_BIAS))

        red, green, blue, depth, extent, _, _, _ = simd.load_transposed(fields, rows + 1)
        _store_color(setup, RED + at, red)
        _store_color(setup, GREEN + at, green)
        _store_color(setup, BLUE + at, blue)
        is_bright = simd.maximum(red, simd.maximum(green, blue)) > FAST_COLOR_MAX
        slow |= simd.bitmask(is_bright) << at
        if nearest > 0:
            all_in_front = inverse_depth_limits(depth, extent, window.clip_m)[0] > nearest
            slow |= simd.bitmask(~all_in_front) << at
    return covering, slow
