"""The innermost loop: blends one footprint into the blocks of a tile, sixteen pixels at a time."""

import numpy as np

from tickcam.render.kernels import q15, simd
from tickcam.render.kernels.jit import f32, i64, inline
from tickcam.render.kernels.q15 import ONE, add_saturated, multiply, subtract_saturated
from tickcam.render.kernels.simd import Vector, clamp, fma
from tickcam.render.splat.cpu import blend_setup, tiles
from tickcam.render.splat.cpu import footprints as field
from tickcam.render.splat.cpu.blend_setup import RUN
from tickcam.render.splat.cpu.footprints import (
    BLOCK_SIDE,
    LEVEL_MIN,
    ROOT_OFFSET,
    Window,
    inverse_depth_limits,
)
from tickcam.render.splat.cpu.tiles import BLOCK_PIXELS, BLOCKS, BRIGHTEST, WORKED_FLOATS, Tile

_LEVEL_BELOW_MIN, _ROOT_OFFSET = round(LEVEL_MIN * ONE) - 1, round(ROOT_OFFSET * ONE)


@inline
def _entry(table: np.ndarray, at: int) -> Vector:
    return q15.broadcast_pair(table[np.uint64(at)])


@inline
def _brush(table: np.ndarray, n: int) -> tuple[Vector, ...]:
    """Return what is the same in every block: s and t from the block's middle, the peak and the colour."""
    lanes = simd.arange(BLOCK_PIXELS)
    x, y = (
        simd.narrow(((lanes & 3) * 2 - 3) * (ONE // 4)),
        simd.narrow(((lanes >> 2) * 2 - 3) * (ONE // 4)),
    )
    return (
        multiply(x, _entry(table, blend_setup.S_X + n)) + multiply(y, _entry(table, blend_setup.S_Y + n)),
        multiply(y, _entry(table, blend_setup.T_Y + n)),
        _entry(table, blend_setup.PEAK + n),
        _entry(table, blend_setup.RED + n),
        _entry(table, blend_setup.GREEN + n),
        _entry(table, blend_setup.BLUE + n),
    )


@inline
def _alphas(table: np.ndarray, n: int, block: int, brush: tuple[Vector, ...]) -> Vector:
    row, column = n + (block >> 3) * RUN, n + (block & 7) * RUN
    half_s = _entry(table, blend_setup.S_ROW + row) + brush[0] + _entry(table, blend_setup.S_COLUMN + column)
    s, t = add_saturated(half_s, half_s), add_saturated(_entry(table, blend_setup.T_ROW + row), brush[1])
    level = subtract_saturated(subtract_saturated(brush[2], multiply(t, t)), multiply(s, s))
    root = add_saturated(multiply(level, level), _ROOT_OFFSET)
    root = multiply(root, root)
    root = multiply(root, root)
    root = multiply(root, root)
    return simd.where(level > _LEVEL_BELOW_MIN, multiply(root, root), 0)


@inline
def _add(pixels: np.ndarray, at: int, amount: Vector) -> None:
    q15.store(pixels, at, add_saturated(q15.load(pixels, at), amount))


@inline
def _cover(
    pixels: np.ndarray, block: int, alphas: Vector, brush: tuple[Vector, ...], place: int, clear_min: int
) -> tuple[Vector, int]:
    """Blend into a block. Return each pixel's weight, and the block's bit if it has ended."""
    at = block * WORKED_FLOATS
    clear = q15.load(pixels, at + tiles.CLEAR)
    weight = multiply(alphas, simd.where(clear > clear_min, clear, 0))
    # Places only rise, so the larger is the later.
    last = simd.maximum(
        simd.where(clear > tiles.HALF, simd.narrow(simd.full(place, BLOCK_PIXELS)), 0),
        q15.load(pixels, at + tiles.PLACE),
    )
    q15.store(pixels, at + tiles.PLACE, last)
    clear -= weight
    q15.store(pixels, at + tiles.CLEAR, clear)
    _add(pixels, at + tiles.SUM_RED, multiply(weight, brush[3]))
    _add(pixels, at + tiles.SUM_GREEN, multiply(weight, brush[4]))
    _add(pixels, at + tiles.SUM_BLUE, multiply(weight, brush[5]))
    return weight, i64(simd.bitmask(clear > clear_min) == 0) << block


@inline
def stroke(table: np.ndarray, n: int, blocks: int, place: int, clear_min: int, pixels: np.ndarray) -> int:
    """Blend the run's nth footprint into some blocks, and return those that ended."""
    if not blocks:
        return 0
    brush, ended, block = _brush(table, n), 0, simd.lowest_bit(blocks)
    alphas = _alphas(table, n, block, brush)
    blocks &= blocks - 1
    while blocks:  # Alphas are one long chain, so the next block's are begun before this one is covered.
        following = simd.lowest_bit(blocks)
        blocks &= blocks - 1
        next_alphas = _alphas(table, n, following, brush)
        ended |= _cover(pixels, block, alphas, brush, place, clear_min)[1]
        block, alphas = following, next_alphas
    return ended | _cover(pixels, block, alphas, brush, place, clear_min)[1]


@inline
def _blocks_reached(pixels: np.ndarray, inverse_depth: float) -> int:
    """Return the blocks in which something at this inverse depth is not wholly hidden."""
    blocks = 0
    for first in range(0, BLOCKS, BLOCK_PIXELS):
        blocks |= (
            simd.bitmask(simd.load(pixels, tiles.FARTHEST + first, BLOCK_PIXELS) < inverse_depth) << first
        )
    return blocks


@inline
def careful_stroke(
    table: np.ndarray,
    n: int,
    blocks: int,
    place: int,
    footprint: np.ndarray,
    tile: Tile,
    window: Window,
    pixels: np.ndarray,
) -> int:
    """Like `stroke`, but heed the depth behind each pixel, and colour past `BRIGHTEST`."""
    lanes, depths = simd.arange(BLOCK_PIXELS), simd.full(footprint[field.DEPTH], BLOCK_PIXELS)
    dx = simd.to_float(lanes & 3) + (f32(tile.left) - footprint[field.U])
    dy = simd.to_float(lanes >> 2) + (f32(tile.top) - footprint[field.V])
    slope_u, slope_v = footprint[field.SLOPE_U], footprint[field.SLOPE_V]
    low, high = inverse_depth_limits(depths, footprint[field.EXTENT], window.clip_m)
    first_inverse = fma(dx, slope_u, fma(dy, slope_v, 1.0 / depths))
    is_bright = max(footprint[field.RED], footprint[field.GREEN], footprint[field.BLUE]) > BRIGHTEST
    brush, clear_min, ended = _brush(table, n), tiles.clear_min(window), 0
    blocks &= _blocks_reached(pixels, simd.lane(high, 0))
    while blocks:
        block = simd.lowest_bit(blocks)
        blocks &= blocks - 1
        at, x, y = block * WORKED_FLOATS, f32((block & 7) * BLOCK_SIDE), f32((block >> 3) * BLOCK_SIDE)
        inverse = clamp(fma(x, slope_u, fma(y, slope_v, first_inverse)), low, high)
        is_before = inverse > simd.load(pixels, tiles.BEHIND + block * BLOCK_PIXELS, BLOCK_PIXELS)
        alphas = simd.where(is_before, _alphas(table, n, block, brush), 0)
        weight, has_ended = _cover(pixels, block, alphas, brush, place, clear_min)
        ended |= has_ended
        for channel in range(3 * is_bright):
            excess = simd.to_float(simd.widen(weight)) * (footprint[field.RED + channel] - f32(BRIGHTEST))
            amount = simd.narrow(simd.to_int(clamp(excess + 0.5, 0.0, ONE - 1)))
            _add(pixels, at + tiles.SUM_RED + channel * tiles.PLANE_FLOATS, amount)
    return ended
