"""The tile buffer, which holds one tile's pixels while they are blended.

A tile is 8 x 8 blocks, and a block 4 x 4 pixels, one to a SIMD lane. A set of blocks is the bits of an int64.
A pixel is *active* until its transmittance falls to a cutoff; then it has *terminated*, and takes no more.
"""

from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import q15, simd
from tickcam.render.kernels.jit import inline
from tickcam.render.kernels.q15 import ONE
from tickcam.render.kernels.quads import quad_means
from tickcam.render.kernels.simd import LANES, Vector, clamp, fma
from tickcam.render.splat.cpu.footprints import (
    BLOCK_SIDE,
    TILE,
    TILE_SHIFT,
    SplatWindow,
    depth_positions,
    inverse_depth_limits,
)
from tickcam.render.splat.cpu.framebuffer import SplatFramebuffer, load_samples, store_samples

BLOCKS = 64
BLOCK_PIXELS = 16

# The layout of a tile buffer, a float32 array. First come each block's five planes of Q15. A sum is that of
# weight * (color - 1), so that colors up to FAST_COLOR_MAX fit. SURFACE is the position in the tile's list,
# from 1, of the last footprint that found the pixel's transmittance above one half.
PLANE_FLOATS = BLOCK_PIXELS // 2
TRANSMITTANCE, SURFACE, SUM_RED, SUM_GREEN, SUM_BLUE, BLOCK_FLOATS = range(0, 6 * PLANE_FLOATS, PLANE_FLOATS)
# Then comes each pixel's inverse depth in the layer behind, block by block.
MESH_DEPTH = BLOCKS * BLOCK_FLOATS
# Then, among the active pixels, the least such inverse depth in each block, and the greatest in the tile.
FARTHEST = MESH_DEPTH + BLOCKS * BLOCK_PIXELS
NEAREST = FARTHEST + BLOCKS
# Lastly, the blocks in which an active pixel has a mesh: each half of that set fills a vector, as int32.
MESH_BLOCKS = NEAREST + BLOCK_PIXELS
TILE_FLOATS = MESH_BLOCKS + 2 * LANES

FAST_COLOR_MAX = 2  # In multiples of white.
POSITION_MAX = ONE - 1  # The most that SURFACE can hold.
FULL = ONE - 1  # The transmittance that a pixel starts with.
HALF = ONE // 2 - 1
# A pixel terminates here, and its color so far is scaled up to stand for the rest: one level off at most.
_TRANSMITTANCE_MIN = ONE // 256
_MASKED = -1  # The transmittance of a pixel that is not drawn at all.


class SplatTile(NamedTuple):
    left: int  # In the whole image.
    top: int
    blocks: int  # Those that lie in the window.


@inline
def _span_mask(first: int, last: int) -> int:
    """Return a bit for each block along one axis of a tile, from the first pixel's to the last's."""
    return (2 << min(last, TILE - 1) // BLOCK_SIDE) - (1 << max(first, 0) // BLOCK_SIDE)


@inline
def tile_at(window: SplatWindow, column: int, row: int) -> SplatTile:
    left = ((window.left >> TILE_SHIFT) + column) * TILE
    top = ((window.top >> TILE_SHIFT) + row) * TILE
    columns = _span_mask(window.left - left, window.right - left)
    rows = _span_mask(window.top - top, window.bottom - top)
    blocks = 0
    for y in range(8):
        blocks |= (rows >> y & 1) * columns << 8 * y
    return SplatTile(left, top, blocks)


@inline
def transmittance_cutoff(window: SplatWindow) -> int:
    """Without color, a pixel is done as soon as its depth is known. That takes all of its samples."""
    return _TRANSMITTANCE_MIN if window.color or window.supersampled else HALF


@inline
def surface_transmittance(transmittance: Vector, is_supersampled: bool) -> Vector:
    """Return the transmittance that decides a block's surfaces. A sample goes by the mean of its pixel."""
    return quad_means(transmittance) if is_supersampled else transmittance


@inline
def _block_corner(tile: SplatTile, block: int) -> tuple[int, int]:
    return tile.left + (block & 7) * BLOCK_SIDE, tile.top + (block >> 3) * BLOCK_SIDE


@inline
def load_tile(pixels: np.ndarray, tile: SplatTile, framebuffer: SplatFramebuffer) -> None:
    """Initialize a tile buffer. Pixels outside the window, or with no valid depth behind, are masked."""
    zero = simd.full(0.0, BLOCK_PIXELS)
    for block in range(BLOCKS):
        at = block * BLOCK_FLOATS
        x, y = _block_corner(tile, block)
        depth = zero
        if tile.blocks >> block & 1:
            depth = load_samples(framebuffer, framebuffer.depth, x, y)
        transmittance = simd.where(depth > 0.0, simd.full(FULL, BLOCK_PIXELS), _MASKED)
        q15.store(pixels, at + TRANSMITTANCE, simd.narrow(transmittance))
        for plane in range(SURFACE, BLOCK_FLOATS, PLANE_FLOATS):
            q15.store(pixels, at + plane, 0)
        simd.store(pixels, MESH_DEPTH + block * BLOCK_PIXELS, simd.where(depth > 0.0, 1.0 / depth, zero))


@inline
def update_depth_bounds(pixels: np.ndarray, window: SplatWindow) -> int:
    """Recompute FARTHEST, NEAREST and MESH_BLOCKS, and return the blocks that have an active pixel."""
    active = with_mesh = 0
    nearest = simd.full(0.0, BLOCK_PIXELS)
    for block in range(BLOCKS):
        is_active = q15.load(pixels, block * BLOCK_FLOATS + TRANSMITTANCE) > transmittance_cutoff(window)
        behind = simd.load(pixels, MESH_DEPTH + block * BLOCK_PIXELS, BLOCK_PIXELS)
        active |= int(simd.bitmask(is_active) != 0) << block
        active_behind = simd.where(is_active, behind, 0.0)
        with_mesh |= int(simd.bitmask(active_behind > 0.0) != 0) << block
        nearest = simd.maximum(active_behind, nearest)
        pixels[FARTHEST + block] = simd.reduce_min(simd.where(is_active, behind, np.inf))
    pixels[NEAREST] = -simd.reduce_min(-nearest)
    simd.store(pixels, MESH_BLOCKS, simd.as_float(simd.full(with_mesh, LANES)))
    simd.store(pixels, MESH_BLOCKS + LANES, simd.as_float(simd.full(with_mesh >> 32, LANES)))
    return active


@inline
def active_blocks(pixels: np.ndarray, blocks: int, window: SplatWindow) -> int:
    """Return those of the blocks that have an active pixel."""
    found = 0
    while blocks:
        block = simd.lowest_bit(blocks)
        blocks &= blocks - 1
        is_active = q15.load(pixels, block * BLOCK_FLOATS + TRANSMITTANCE) > transmittance_cutoff(window)
        found |= int(simd.bitmask(is_active) != 0) << block
    return found


@inline
def touches_mesh(pixels: np.ndarray, low: Vector, high: Vector) -> Vector:
    """Take the two halves of eight sets of blocks, and return which sets have one of MESH_BLOCKS."""
    low &= simd.as_int(simd.load(pixels, MESH_BLOCKS, LANES))
    high &= simd.as_int(simd.load(pixels, MESH_BLOCKS + LANES, LANES))
    return (low | high) != 0


@inline
def _surfaces(
    fields: np.ndarray, slots: Vector, x: int, y: int, window: SplatWindow
) -> tuple[Vector, Vector]:
    """For two rows of a block from (x, y), return the depth and the object of each pixel's own footprint."""
    lanes = simd.arange(LANES)
    u, v, _, _, _, _, _, _ = simd.load_transposed(fields, slots * 2)
    _, _, _, depth, extent, slope_u, slope_v, objects = simd.load_transposed(fields, slots * 2 + 1)
    dx = depth_positions(window, (lanes & 3) + x) - u
    dy = depth_positions(window, (lanes >> 2) + y) - v
    low, high = inverse_depth_limits(depth, extent, window.clip_m)
    return 1.0 / clamp(fma(dx, slope_u, fma(dy, slope_v, 1.0 / depth)), low, high), objects


@inline
def resolve_depths(
    pixels: np.ndarray,
    tile: SplatTile,
    blocks: int,
    window: SplatWindow,
    fields: np.ndarray,
    slots: np.ndarray,
    framebuffer: SplatFramebuffer,
) -> None:
    """Write depth and object where the list `slots` took the transmittance to one half, and reset SURFACE."""
    while blocks:
        block = simd.lowest_bit(blocks)
        blocks &= blocks - 1
        at = block * BLOCK_FLOATS
        x, y = _block_corner(tile, block)
        positions = q15.load(pixels, at + SURFACE)
        transmittance = surface_transmittance(q15.load(pixels, at + TRANSMITTANCE), window.supersampled)
        is_new = (positions > 0) & (transmittance <= HALF)
        q15.store(pixels, at + SURFACE, 0)
        if simd.bitmask(is_new):
            first, second = simd.split(simd.maximum(simd.widen(positions) - 1, 0))
            upper_depths, upper_objects = _surfaces(fields, simd.gather(slots, first), x, y, window)
            lower_depths, lower_objects = _surfaces(fields, simd.gather(slots, second), x, y + 2, window)
            depths = simd.concatenate(upper_depths, lower_depths)
            depths = simd.where(is_new, depths, load_samples(framebuffer, framebuffer.depth, x, y))
            store_samples(framebuffer, framebuffer.depth, x, y, depths)
            objects = simd.as_int(simd.concatenate(upper_objects, lower_objects))
            objects = simd.where(is_new, objects, load_samples(framebuffer, framebuffer.objects, x, y))
            store_samples(framebuffer, framebuffer.objects, x, y, objects)


@inline
def _composite(pixels: np.ndarray, at: int, transmittance: Vector, behind: Vector, samples: int) -> Vector:
    """Return a block's colors over those behind. Both have red, green and blue in their low bytes."""
    terminated = transmittance <= _TRANSMITTANCE_MIN
    gain = 255.0 / simd.where(terminated, FULL - transmittance, FULL)
    through = simd.where(terminated, 0.0, transmittance * (1 / FULL))
    packed = behind & 0
    for channel in range(3):
        biased_sum = simd.widen(q15.load(pixels, at + SUM_RED + channel * PLANE_FLOATS))
        total = simd.to_float(biased_sum) + (FULL - transmittance)
        level = fma(total, gain, fma(simd.to_float(behind >> 8 * channel & 255), through, 0.5))
        level = simd.minimum(level, 255.5)
        packed |= simd.to_int(quad_means(level) if samples > 1 else level) << 8 * channel
    return packed


@inline
def resolve_colors(pixels: np.ndarray, tile: SplatTile, framebuffer: SplatFramebuffer) -> None:
    """Composite a finished tile over the framebuffer's colors."""
    for block in range(BLOCKS):
        if tile.blocks >> block & 1:
            at = block * BLOCK_FLOATS
            x, y = _block_corner(tile, block)
            transmittance = simd.to_float(simd.widen(q15.load(pixels, at + TRANSMITTANCE)))
            transmittance = simd.where(transmittance == _MASKED, FULL, transmittance)
            behind = load_samples(framebuffer, framebuffer.rgb, x, y)
            colors = _composite(pixels, at, transmittance, behind, framebuffer.samples)
            store_samples(framebuffer, framebuffer.rgb, x, y, colors)
