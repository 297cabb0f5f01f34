"""Front-to-back alpha blending in Q15 fixed point, sixteen pixels at a time, and its per-tile setup.

Setup finds the coverage masks and coefficients of eight footprints at once. A footprint's level is
PEAK - s ** 2 - t ** 2, where s and t are linear in the pixel. Each is the sum of its value at the middle of a
block and a step within the block. In a block that the ellipse covers, the low-pass filter keeps |s| and |t|
below 3.4, given a variance of 0.05 or more. So both are held at half scale, where sums that wrap around on
the way come out right, and a value past 2 wraps to one that is still outside the ellipse.
"""

from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import q15, simd
from tickcam.render.kernels.jit import f32, i64, inline
from tickcam.render.kernels.q15 import ONE, add_saturated, multiply, subtract_saturated
from tickcam.render.kernels.simd import LANES, Vector, clamp, fma
from tickcam.render.splat.cpu import footprints, tiles
from tickcam.render.splat.cpu.footprints import (
    BLOCK_SHIFT,
    BLOCK_SIDE,
    LEVEL_MIN,
    ROOT_OFFSET,
    TILE,
    SplatWindow,
    depth_positions,
    inverse_depth_limits,
)
from tickcam.render.splat.cpu.tiles import BLOCK_FLOATS, BLOCK_PIXELS, BLOCKS, FAST_COLOR_MAX, SplatTile

SETUP_COUNT = 32  # Consecutive footprints of a tile's list that are set up together.
# Where each field starts in the int32 setup table, which has it for each of those footprints. BLOCKS_LOW and
# BLOCKS_HIGH are the coverage mask; the rest hold one Q15 value twice. S_X, S_Y and T_Y are steps over two
# pixels. S_ROW, S_COLUMN and T_ROW are eight fields each, one for each row or column of blocks.
BLOCKS_LOW, BLOCKS_HIGH, S_X, S_Y, T_Y, PEAK, RED, GREEN, BLUE = range(0, 9 * SETUP_COUNT, SETUP_COUNT)
S_ROW, S_COLUMN, T_ROW, _FIELDS_END = range(9 * SETUP_COUNT, 34 * SETUP_COUNT, 8 * SETUP_COUNT)
# The inner loop is bound by its number of instructions, so it loads what it can. Constants follow: each
# block's offsets into _ROWS, into S_COLUMN and into a tile buffer, and then three Q15 vectors.
_ROW_OFFSETS, _COLUMN_OFFSETS, _BLOCK_OFFSETS, _VECTORS = range(_FIELDS_END, _FIELDS_END + 4 * BLOCKS, BLOCKS)
_LEVEL_BELOW_MIN, _ROOT_OFFSET, _HALF, _ROWS = range(_VECTORS, _VECTORS + 4 * LANES, LANES)
# _ROWS has two Q15 vectors for each row of blocks, of the footprint in hand: half of s in the row's first
# block, and PEAK - t ** 2.
_ROW_INTS = 2 * LANES
SETUP_INTS = _ROWS + 8 * _ROW_INTS

_BLOCK_MIDDLE = (BLOCK_SIDE - 1) / 2
_SLACK_PX = 0.25  # Covers rounding, where rows that an ellipse cannot cover are skipped.
_FRACTION_BITS = 24  # Of s and t while they are summed.
_ROUNDING_BIAS = 1 << 15  # Makes `q15.duplicate_high` round to nearest.


@inline
def fill_constants(setup: np.ndarray) -> None:
    """Fill the constant part of a new setup table."""
    for first in range(0, BLOCKS, LANES):
        blocks = simd.arange(LANES) + first
        simd.store(setup, _ROW_OFFSETS + first, (blocks >> 3) * _ROW_INTS)
        simd.store(setup, _COLUMN_OFFSETS + first, (blocks & 7) * SETUP_COUNT)
        simd.store(setup, _BLOCK_OFFSETS + first, blocks * BLOCK_FLOATS)
    q15.store(setup, _LEVEL_BELOW_MIN, round(LEVEL_MIN * ONE) - 1)
    q15.store(setup, _ROOT_OFFSET, round(ROOT_OFFSET * ONE))
    q15.store(setup, _HALF, tiles.HALF)


@inline
def _twice(vector: Vector) -> Vector:
    return simd.concatenate(vector, vector)


@inline
def _row_coverage(dy: Vector, u: Vector, ellipse: tuple[Vector, ...]) -> Vector:
    """Return a bit for each block that an ellipse covers in the row that starts `dy` below its center.

    `dy` and the result have two rows of each ellipse, whose long dependency chains then overlap.
    """
    u = _twice(u)
    shear, width, down = _twice(ellipse[0]), _twice(ellipse[1]), _twice(ellipse[2])
    height, tip = _twice(ellipse[3]), _twice(ellipse[4])
    last_dy = dy + (BLOCK_SIDE - 1)
    left_dy = clamp(-tip, dy, last_dy)
    right_dy = clamp(tip, dy, last_dy)
    left_half = simd.sqrt(height - (left_dy * down) * (left_dy * down))  # NaN in a row that it misses.
    right_half = simd.sqrt(height - (right_dy * down) * (right_dy * down))
    first = simd.to_int(simd.ceil(clamp(left_dy * shear + u - left_half * width, 0.0, TILE)))
    last = simd.to_int(simd.floor(clamp(right_dy * shear + u + right_half * width, -1.0, TILE - 1)))
    one = _twice(simd.full(1, LANES))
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
        next_row = simd.minimum(row + 1, 7)
        rows = simd.concatenate(row, next_row)
        blocks = _row_coverage(_twice(dy) + simd.to_float(rows * BLOCK_SIDE), u, ellipse) << (rows & 3) * 8
        for part in simd.split(simd.where(rows < 4, blocks, 0)):
            upper |= part
        for part in simd.split(simd.where(rows < 4, 0, blocks)):
            lower |= part
        if not simd.bitmask(next_row < last):
            return upper, lower
        row = simd.minimum(row + 2, 7)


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
    pixels: np.ndarray,
    setup: np.ndarray,
) -> tuple[int, int]:
    """Fill the setup table. Return masks of the footprints that cover an active block, and of the slow ones.

    A footprint takes the slow path if it is brighter than FAST_COLOR_MAX, or if a mesh might hide part of it.
    """
    nearest = pixels[tiles.NEAREST]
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
        t_y = _to_fixed(down, 14)
        _store_ramp(setup, S_ROW + at, _to_fixed((_BLOCK_MIDDLE - u - dy * shear) * across, 14), s_y)
        _store_ramp(setup, S_COLUMN + at, simd.full(0, LANES), s_x)
        _store_ramp(setup, T_ROW + at, _to_fixed(dy * down, 14), t_y)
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
            slow |= simd.bitmask(~all_in_front & tiles.touches_mesh(pixels, low, high)) << at
    return covering, slow


class _Constants(NamedTuple):
    """The Q15 vectors of a footprint that are the same in every block."""

    half_s: Vector  # At each pixel, less its value at the block's middle.
    half_t: Vector  # Likewise.
    peak: Vector
    red: Vector  # Less 1, as are green and blue.
    green: Vector
    blue: Vector


@inline
def _broadcast(setup: np.ndarray, at: int) -> Vector:
    return q15.broadcast_pair(setup[np.uint64(at)])


@inline
def _offset(setup: np.ndarray, table: int, block: int) -> int:
    return i64(np.uint32(setup[np.uint64(table + block)]))


@inline
def _load_constants(setup: np.ndarray, n: int) -> _Constants:
    lanes = simd.arange(BLOCK_PIXELS)
    # From the block's middle, in units of two pixels.
    x = simd.narrow(((lanes & 3) * 2 - 3) * (ONE // 4))
    y = simd.narrow(((lanes >> 2) * 2 - 3) * (ONE // 4))
    s_x = _broadcast(setup, S_X + n)
    s_y = _broadcast(setup, S_Y + n)
    return _Constants(
        multiply(x, s_x) + multiply(y, s_y),
        multiply(y, _broadcast(setup, T_Y + n)),
        _broadcast(setup, PEAK + n),
        _broadcast(setup, RED + n),
        _broadcast(setup, GREEN + n),
        _broadcast(setup, BLUE + n),
    )


@inline
def _fill_rows(setup: np.ndarray, n: int, blocks: int, constants: _Constants) -> None:
    """Fill _ROWS for the halves of the tile that have any of the blocks."""
    for half in range(2):
        if np.uint32(blocks >> 32 * half):
            for row_in_half in range(4):
                row = 4 * half + row_in_half
                half_s = _broadcast(setup, S_ROW + n + row * SETUP_COUNT) + constants.half_s
                half_t = _broadcast(setup, T_ROW + n + row * SETUP_COUNT) + constants.half_t
                t = add_saturated(half_t, half_t)
                at = _ROWS + row * _ROW_INTS
                q15.store(setup, at, half_s)
                q15.store(setup, at + LANES, subtract_saturated(constants.peak, multiply(t, t)))


@inline
def _alphas(setup: np.ndarray, n: int, block: int) -> Vector:
    """Evaluate a footprint in one block. Four squarings stand in for the exponential; see `footprints`.

    The root saturates, which keeps alpha below 1 at any opacity.
    """
    row = _offset(setup, _ROW_OFFSETS, block)
    column = n + _offset(setup, _COLUMN_OFFSETS, block)
    half_s = q15.load(setup, _ROWS + row) + _broadcast(setup, S_COLUMN + column)
    s = add_saturated(half_s, half_s)
    level = subtract_saturated(q15.load(setup, _ROWS + LANES + row), multiply(s, s))
    root = add_saturated(multiply(level, level), q15.load(setup, _ROOT_OFFSET))
    root = multiply(root, root)
    root = multiply(root, root)
    root = multiply(root, root)
    return simd.where(level > q15.load(setup, _LEVEL_BELOW_MIN), multiply(root, root), 0)


@inline
def _accumulate(pixels: np.ndarray, at: int, amount: Vector) -> None:
    q15.store(pixels, at, add_saturated(q15.load(pixels, at), amount))


@inline
def _blend_block(
    pixels: np.ndarray,
    setup: np.ndarray,
    block: int,
    alphas: Vector,
    constants: _Constants,
    position: int,
    window: SplatWindow,
    is_supersampled: bool,
) -> tuple[Vector, int]:
    """Return each pixel's blending weight, and the block's bit if all its pixels had already terminated."""
    at = _offset(setup, _BLOCK_OFFSETS, block)
    transmittance = q15.load(pixels, at + tiles.TRANSMITTANCE)
    is_active = transmittance > tiles.transmittance_cutoff(window)
    weight = multiply(alphas, simd.where(is_active, transmittance, 0))
    is_in_front = tiles.surface_transmittance(transmittance, is_supersampled) > q15.load(setup, _HALF)
    # Positions only rise, so the larger is the later.
    surface = simd.maximum(
        simd.where(is_in_front, simd.narrow(simd.full(position, BLOCK_PIXELS)), 0),
        q15.load(pixels, at + tiles.SURFACE),
    )
    q15.store(pixels, at + tiles.SURFACE, surface)
    q15.store(pixels, at + tiles.TRANSMITTANCE, transmittance - weight)
    _accumulate(pixels, at + tiles.SUM_RED, multiply(weight, constants.red))
    _accumulate(pixels, at + tiles.SUM_GREEN, multiply(weight, constants.green))
    _accumulate(pixels, at + tiles.SUM_BLUE, multiply(weight, constants.blue))
    return weight, i64(simd.bitmask(is_active) == 0) << block


@inline
def blend_fast(
    setup: np.ndarray,
    n: int,
    blocks: int,
    position: int,
    window: SplatWindow,
    pixels: np.ndarray,
    is_supersampled: bool,
) -> int:
    """Blend the setup table's nth footprint into some blocks, and return those that had terminated.

    `position` is the footprint's in the tile's list, from 1. `is_supersampled` is the window's, as a constant
    that keeps its branch out of the loop.
    """
    if not blocks:
        return 0
    constants = _load_constants(setup, n)
    _fill_rows(setup, n, blocks, constants)
    terminated = 0
    block = simd.lowest_bit(blocks)
    alphas = _alphas(setup, n, block)
    blocks &= blocks - 1
    while blocks:  # Software-pipelined: the next block's alphas, a long dependency chain, start early.
        next_block = simd.lowest_bit(blocks)
        blocks &= blocks - 1
        next_alphas = _alphas(setup, n, next_block)
        terminated |= _blend_block(
            pixels, setup, block, alphas, constants, position, window, is_supersampled
        )[1]
        block = next_block
        alphas = next_alphas
    return (
        terminated
        | _blend_block(pixels, setup, block, alphas, constants, position, window, is_supersampled)[1]
    )


@inline
def _unoccluded_blocks(pixels: np.ndarray, inverse_depth: float) -> int:
    """Return the blocks in which something at this inverse depth is not wholly behind the meshes."""
    blocks = 0
    for first in range(0, BLOCKS, BLOCK_PIXELS):
        in_front = simd.load(pixels, tiles.FARTHEST + first, BLOCK_PIXELS) < inverse_depth
        blocks |= simd.bitmask(in_front) << first
    return blocks


@inline
def blend_slow(
    setup: np.ndarray,
    n: int,
    blocks: int,
    position: int,
    footprint: np.ndarray,
    tile: SplatTile,
    window: SplatWindow,
    pixels: np.ndarray,
) -> int:
    """Like `blend_fast`, but with a depth test for each pixel, and for colors past FAST_COLOR_MAX."""
    lanes = simd.arange(BLOCK_PIXELS)
    depths = simd.full(footprint[footprints.DEPTH], BLOCK_PIXELS)
    dx = depth_positions(window, lanes & 3) + (f32(tile.left) - footprint[footprints.U])
    dy = depth_positions(window, lanes >> 2) + (f32(tile.top) - footprint[footprints.V])
    slope_u = footprint[footprints.SLOPE_U]
    slope_v = footprint[footprints.SLOPE_V]
    low, high = inverse_depth_limits(depths, footprint[footprints.EXTENT], window.clip_m)
    first_inverse = fma(dx, slope_u, fma(dy, slope_v, 1.0 / depths))  # In the tile's first block.
    brightest = max(footprint[footprints.RED], footprint[footprints.GREEN], footprint[footprints.BLUE])
    is_bright = brightest > FAST_COLOR_MAX
    constants = _load_constants(setup, n)
    terminated = 0
    blocks &= _unoccluded_blocks(pixels, simd.lane(high, 0))
    _fill_rows(setup, n, blocks, constants)
    while blocks:
        block = simd.lowest_bit(blocks)
        blocks &= blocks - 1
        at = block * BLOCK_FLOATS
        x, y = f32((block & 7) * BLOCK_SIDE), f32((block >> 3) * BLOCK_SIDE)
        inverse = clamp(fma(x, slope_u, fma(y, slope_v, first_inverse)), low, high)
        in_front = inverse > simd.load(pixels, tiles.MESH_DEPTH + block * BLOCK_PIXELS, BLOCK_PIXELS)
        alphas = simd.where(in_front, _alphas(setup, n, block), 0)
        weight, block_terminated = _blend_block(
            pixels, setup, block, alphas, constants, position, window, window.supersampled
        )
        terminated |= block_terminated
        for channel in range(3 * is_bright):
            excess = footprint[footprints.RED + channel] - f32(FAST_COLOR_MAX)
            weighted = simd.to_float(simd.widen(weight)) * excess
            amount = simd.narrow(simd.to_int(clamp(weighted + 0.5, 0.0, ONE - 1)))
            _accumulate(pixels, at + tiles.SUM_RED + channel * tiles.PLANE_FLOATS, amount)
    return terminated
