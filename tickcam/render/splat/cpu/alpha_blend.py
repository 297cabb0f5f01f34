"""The innermost loop: front-to-back alpha blending of one footprint, in Q15, sixteen pixels at a time."""

from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import q15, simd
from tickcam.render.kernels.jit import f32, i64, inline
from tickcam.render.kernels.q15 import ONE, add_saturated, multiply, subtract_saturated
from tickcam.render.kernels.simd import Vector, clamp, fma
from tickcam.render.splat.cpu import blend_setup, footprints, tiles
from tickcam.render.splat.cpu.blend_setup import SETUP_COUNT
from tickcam.render.splat.cpu.footprints import (
    BLOCK_SIDE,
    LEVEL_MIN,
    ROOT_OFFSET,
    SplatWindow,
    inverse_depth_limits,
)
from tickcam.render.splat.cpu.tiles import BLOCK_FLOATS, BLOCK_PIXELS, BLOCKS, FAST_COLOR_MAX, SplatTile

_LEVEL_BELOW_MIN = round(LEVEL_MIN * ONE) - 1
_ROOT_OFFSET = round(ROOT_OFFSET * ONE)


class _Constants(NamedTuple):
    """The Q15 vectors of a footprint that are the same in every block."""

    half_s: Vector  # At each pixel, less its value at the block's middle.
    t: Vector  # Likewise.
    peak: Vector
    red: Vector  # Less 1, as are green and blue.
    green: Vector
    blue: Vector


@inline
def _broadcast(setup: np.ndarray, at: int) -> Vector:
    return q15.broadcast_pair(setup[np.uint64(at)])


@inline
def _load_constants(setup: np.ndarray, n: int) -> _Constants:
    lanes = simd.arange(BLOCK_PIXELS)
    # From the block's middle, in units of two pixels.
    x = simd.narrow(((lanes & 3) * 2 - 3) * (ONE // 4))
    y = simd.narrow(((lanes >> 2) * 2 - 3) * (ONE // 4))
    s_x = _broadcast(setup, blend_setup.S_X + n)
    s_y = _broadcast(setup, blend_setup.S_Y + n)
    return _Constants(
        multiply(x, s_x) + multiply(y, s_y),
        multiply(y, _broadcast(setup, blend_setup.T_Y + n)),
        _broadcast(setup, blend_setup.PEAK + n),
        _broadcast(setup, blend_setup.RED + n),
        _broadcast(setup, blend_setup.GREEN + n),
        _broadcast(setup, blend_setup.BLUE + n),
    )


@inline
def _alphas(setup: np.ndarray, n: int, block: int, constants: _Constants) -> Vector:
    """Evaluate a footprint in one block. Four squarings stand in for the exponential; see `footprints`."""
    row = n + (block >> 3) * SETUP_COUNT
    column = n + (block & 7) * SETUP_COUNT
    half_s = _broadcast(setup, blend_setup.S_ROW + row) + constants.half_s
    half_s += _broadcast(setup, blend_setup.S_COLUMN + column)
    s = add_saturated(half_s, half_s)
    t = add_saturated(_broadcast(setup, blend_setup.T_ROW + row), constants.t)
    level = subtract_saturated(subtract_saturated(constants.peak, multiply(t, t)), multiply(s, s))
    root = add_saturated(multiply(level, level), _ROOT_OFFSET)
    root = multiply(root, root)
    root = multiply(root, root)
    root = multiply(root, root)
    return simd.where(level > _LEVEL_BELOW_MIN, multiply(root, root), 0)


@inline
def _accumulate(pixels: np.ndarray, at: int, amount: Vector) -> None:
    q15.store(pixels, at, add_saturated(q15.load(pixels, at), amount))


@inline
def _blend_block(
    pixels: np.ndarray, block: int, alphas: Vector, constants: _Constants, position: int, cutoff: int
) -> tuple[Vector, int]:
    """Return each pixel's blending weight, and the block's bit if all its pixels have now terminated."""
    at = block * BLOCK_FLOATS
    transmittance = q15.load(pixels, at + tiles.TRANSMITTANCE)
    weight = multiply(alphas, simd.where(transmittance > cutoff, transmittance, 0))
    # Positions only rise, so the larger is the later.
    surface = simd.maximum(
        simd.where(transmittance > tiles.HALF, simd.narrow(simd.full(position, BLOCK_PIXELS)), 0),
        q15.load(pixels, at + tiles.SURFACE),
    )
    q15.store(pixels, at + tiles.SURFACE, surface)
    transmittance -= weight
    q15.store(pixels, at + tiles.TRANSMITTANCE, transmittance)
    _accumulate(pixels, at + tiles.SUM_RED, multiply(weight, constants.red))
    _accumulate(pixels, at + tiles.SUM_GREEN, multiply(weight, constants.green))
    _accumulate(pixels, at + tiles.SUM_BLUE, multiply(weight, constants.blue))
    return weight, i64(simd.bitmask(transmittance > cutoff) == 0) << block


@inline
def blend_fast(setup: np.ndarray, n: int, blocks: int, position: int, cutoff: int, pixels: np.ndarray) -> int:
    """Blend the setup table's nth footprint into some blocks, and return those that terminated.

    `position` is the footprint's in the tile's list, from 1. Pixels terminate at a transmittance of `cutoff`.
    """
    if not blocks:
        return 0
    constants = _load_constants(setup, n)
    terminated = 0
    block = simd.lowest_bit(blocks)
    alphas = _alphas(setup, n, block, constants)
    blocks &= blocks - 1
    while blocks:  # Software-pipelined: the next block's alphas, a long dependency chain, start early.
        next_block = simd.lowest_bit(blocks)
        blocks &= blocks - 1
        next_alphas = _alphas(setup, n, next_block, constants)
        terminated |= _blend_block(pixels, block, alphas, constants, position, cutoff)[1]
        block = next_block
        alphas = next_alphas
    return terminated | _blend_block(pixels, block, alphas, constants, position, cutoff)[1]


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
    dx = simd.to_float(lanes & 3) + (f32(tile.left) - footprint[footprints.U])
    dy = simd.to_float(lanes >> 2) + (f32(tile.top) - footprint[footprints.V])
    slope_u = footprint[footprints.SLOPE_U]
    slope_v = footprint[footprints.SLOPE_V]
    low, high = inverse_depth_limits(depths, footprint[footprints.EXTENT], window.clip_m)
    first_inverse = fma(dx, slope_u, fma(dy, slope_v, 1.0 / depths))  # In the tile's first block.
    brightest = max(footprint[footprints.RED], footprint[footprints.GREEN], footprint[footprints.BLUE])
    is_bright = brightest > FAST_COLOR_MAX
    constants = _load_constants(setup, n)
    cutoff = tiles.transmittance_cutoff(window)
    terminated = 0
    blocks &= _unoccluded_blocks(pixels, simd.lane(high, 0))
    while blocks:
        block = simd.lowest_bit(blocks)
        blocks &= blocks - 1
        at = block * BLOCK_FLOATS
        x, y = f32((block & 7) * BLOCK_SIDE), f32((block >> 3) * BLOCK_SIDE)
        inverse = clamp(fma(x, slope_u, fma(y, slope_v, first_inverse)), low, high)
        in_front = inverse > simd.load(pixels, tiles.MESH_DEPTH + block * BLOCK_PIXELS, BLOCK_PIXELS)
        alphas = simd.where(in_front, _alphas(setup, n, block, constants), 0)
        weight, block_terminated = _blend_block(pixels, block, alphas, constants, position, cutoff)
        terminated |= block_terminated
        for channel in range(3 * is_bright):
            excess = footprint[footprints.RED + channel] - f32(FAST_COLOR_MAX)
            weighted = simd.to_float(simd.widen(weight)) * excess
            amount = simd.narrow(simd.to_int(clamp(weighted + 0.5, 0.0, ONE - 1)))
            _accumulate(pixels, at + tiles.SUM_RED + channel * tiles.PLANE_FLOATS, amount)
    return terminated
