"""Merges see-through surfaces, one pane at a time from near to far.

MuJoCo blends them all twice, front to back and then back to front, which makes a single pane of alpha a
cover 1 - (1 - a)^2. Both orders are summed here as the panes arrive.
"""

import numpy as np

from tickcam.render.backend import DEPTH_TIE
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import inline
from tickcam.render.kernels.simd import LANES, compiler_barrier, saturate
from tickcam.render.kernels.vec3 import Float3, add_scaled, load_vec3, scaled, subtract
from tickcam.render.mesh.cpu.records import BACKDROP, Record
from tickcam.render.mesh.cpu.tiles import (
    BLOCK_HEIGHT,
    TILE_PIXELS,
    Region,
    block_at,
    pack_color,
    unpack_color,
)

# A concave mesh shows this many of its surfaces at a pixel, the nearest first.
PANES_PER_MESH = 4
# Two triangles both cover a pixel on their shared edge; the next pane must lie this much deeper.
# It exceeds `DEPTH_TIE`, or a pane that ties with the opaque surface would be found again.
_NEXT_PANE = 1 + 1e-5

GLASS = np.dtype(
    [
        ("near_on_top", "f4", 3 * TILE_PIXELS),  # Premultiplied, from 0 to 255.
        ("far_on_top", "f4", 3 * TILE_PIXELS),
        ("clear", "f4", TILE_PIXELS),  # The share of light that passes every pane once.
        ("depth", "f4", TILE_PIXELS),
        ("geom", "i4", TILE_PIXELS),
    ]
)


@inline
def _store_triple(array: np.ndarray, index: int, value: Float3) -> None:
    for axis in range(3):
        simd.store(array, index + axis * LANES, value[axis])


@inline
def start_glass(glass: Record, pane: Record, region: Region) -> None:
    zero = simd.full(0.0, LANES)
    for y in range(region[1], region[3], BLOCK_HEIGHT):
        for block in range(block_at(pane, region[0], y), block_at(pane, region[2], y), LANES):
            _store_triple(glass.near_on_top, 3 * block, (zero, zero, zero))
            _store_triple(glass.far_on_top, 3 * block, (zero, zero, zero))
            simd.store(glass.clear, block, zero + 1)
            simd.store(glass.depth, block, zero + np.inf)
            simd.store(glass.geom, block, simd.full(BACKDROP, LANES))


@inline
def start_pane(pane: Record, opaque: Record, region: Region, is_first: bool) -> None:
    """Open the depths between the geom's last pane, or the near plane, and the opaque surface."""
    for y in range(region[1], region[3], BLOCK_HEIGHT):
        for block in range(block_at(pane, region[0], y), block_at(pane, region[2], y), LANES):
            behind_last = simd.load(pane.depth, block, LANES) * _NEXT_PANE
            simd.store(pane.near, block, simd.load(opaque.near, block, LANES) if is_first else behind_last)
            simd.store(pane.depth, block, simd.load(opaque.depth, block, LANES))
            simd.store(pane.geom, block, simd.full(-1, LANES))


@inline
def add_pane(glass: Record, pane: Record, solid: Record, region: Region) -> bool:
    """Blend in a shaded pane, with the depths and geoms of `solid`. Return whether it covered any pixel."""
    covered = 0
    for y in range(region[1], region[3], BLOCK_HEIGHT):
        for block in range(block_at(pane, region[0], y), block_at(pane, region[2], y), LANES):
            covered |= simd.bitmask(simd.load(pane.geom, block, LANES) >= 0)
            rgb = unpack_color(simd.load(pane.color, block, LANES))
            alpha, clear = saturate(simd.load(pane.alpha, block, LANES)), simd.load(glass.clear, block, LANES)
            near, far = load_vec3(glass.near_on_top, 3 * block), load_vec3(glass.far_on_top, 3 * block)
            _store_triple(glass.near_on_top, 3 * block, add_scaled(near, rgb, alpha * clear))
            _store_triple(glass.far_on_top, 3 * block, add_scaled(far, subtract(rgb, far), alpha))
            simd.store(glass.clear, block, clear * (1 - alpha))
            depth, geom = simd.load(solid.depth, block, LANES), simd.load(solid.geom, block, LANES)
            nearest, nearest_geom = simd.load(glass.depth, block, LANES), simd.load(glass.geom, block, LANES)
            wins_tie = (geom > nearest_geom) & (depth < nearest * DEPTH_TIE)
            is_seen = 1 - alpha < 1
            shows = is_seen & (wins_tie | (depth * DEPTH_TIE < nearest))
            compiler_barrier()
            simd.store(glass.depth, block, simd.where(is_seen, simd.minimum(depth, nearest), nearest))
            simd.store(glass.geom, block, simd.where(shows, geom, nearest_geom))
    return covered != 0


@inline
def finish_glass(glass: Record, tile: Record, region: Region) -> None:
    """Leave the merged panes in a tile."""
    for y in range(region[1], region[3], BLOCK_HEIGHT):
        for block in range(block_at(tile, region[0], y), block_at(tile, region[2], y), LANES):
            clear = simd.load(glass.clear, block, LANES)
            near, far = load_vec3(glass.near_on_top, 3 * block), load_vec3(glass.far_on_top, 3 * block)
            alpha = 1 - clear * clear
            simd.store(tile.color, block, pack_color(scaled(add_scaled(near, far, clear), 1 / (255 * alpha))))
            simd.store(tile.alpha, block, alpha)
            simd.store(tile.depth, block, simd.load(glass.depth, block, LANES))
            simd.store(tile.geom, block, simd.load(glass.geom, block, LANES))
