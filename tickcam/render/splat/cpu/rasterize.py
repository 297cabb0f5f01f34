"""The per-tile kernel: sorts a tile's footprints, blends them front to back, and resolves its pixels."""

from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import i64, inline, kernel
from tickcam.render.kernels.pointers import borrow
from tickcam.render.kernels.simd import LANES
from tickcam.render.kernels.threads import next_task
from tickcam.render.splat.cpu import tiles
from tickcam.render.splat.cpu.alpha_blend import (
    BLOCKS_HIGH,
    BLOCKS_LOW,
    SETUP_COUNT,
    SETUP_INTS,
    blend_fast,
    blend_slow,
    fill_constants,
    set_up_footprints,
)
from tickcam.render.splat.cpu.binning import SORT_COUNTERS, SplatTileLists, sort_by_depth
from tickcam.render.splat.cpu.footprints import FOOTPRINT_FLOATS, FootprintBuffer, SplatWindow
from tickcam.render.splat.cpu.framebuffer import SplatFramebuffer, prefetch_tile
from tickcam.render.splat.cpu.tiles import (
    BLOCK_PIXELS,
    POSITION_MAX,
    TILE_FLOATS,
    SplatTile,
)

UNTOUCHED, STARTED, FINISHED = range(3)


class TileProgress(NamedTuple):
    """What the tiles of a window keep from one depth slab to the next."""

    states: np.ndarray  # (tiles,) uint8: UNTOUCHED, STARTED or FINISHED.
    active: np.ndarray  # (tiles,) int64: the blocks that have an active pixel.
    hi_z: np.ndarray  # (8 * tiles_y, 8 * tiles_x + 8) float32; see `cull`.
    pixels: np.ndarray  # (tiles * TILE_FLOATS,) float32 tile buffers; empty where there is only one slab.


class _Scratch(NamedTuple):
    """One thread's scratch memory."""

    pixels: np.ndarray  # A tile buffer.
    keys: np.ndarray  # These three are for `sort_by_depth`.
    spare_keys: np.ndarray
    counters: np.ndarray
    setup: np.ndarray  # See `alpha_blend`.


@inline
def _blend_list(
    fields: np.ndarray,
    slots: np.ndarray,
    tile: SplatTile,
    active: int,
    window: SplatWindow,
    pixels: np.ndarray,
    setup: np.ndarray,
) -> int:
    """Blend sorted footprints into a tile, and return the blocks that are still active."""
    for first in range(0, len(slots), SETUP_COUNT):
        if not active:
            break
        for n in range(first + SETUP_COUNT, min(first + 2 * SETUP_COUNT, len(slots))):
            simd.prefetch(fields, i64(slots[np.uint64(n)]) * FOOTPRINT_FLOATS)
        covering, slow = set_up_footprints(
            fields, slots[first : first + SETUP_COUNT], tile, active, window, pixels, setup
        )
        # A terminated block leaves `active` a few footprints late, so that none waits for the one before.
        terminated_earlier = 0
        terminated = 0
        while covering:
            n = simd.lowest_bit(covering)
            covering &= covering - 1
            low = setup[np.uint64(BLOCKS_LOW + n)]
            high = setup[np.uint64(BLOCKS_HIGH + n)]
            blocks = (i64(np.uint32(low)) | i64(high) << 32) & active
            position = first + n + 1
            active &= ~terminated_earlier
            terminated_earlier = terminated
            if slow >> n & 1:
                footprint = fields[slots[first + n]]
                terminated = blend_slow(setup, n, blocks, position, footprint, tile, window, pixels)
            elif window.supersampled:
                terminated = blend_fast(setup, n, blocks, position, window, pixels, is_supersampled=True)
            else:
                terminated = blend_fast(setup, n, blocks, position, window, pixels, is_supersampled=False)
        active &= ~(terminated_earlier | terminated)
    return tiles.active_blocks(pixels, active, window)


@inline
def _update_hi_z(pixels: np.ndarray, active: int, window: SplatWindow, hi_z: np.ndarray, at: int) -> None:
    if pixels[tiles.NEAREST] > 0:  # With no mesh behind the tile, only `active` can have changed.
        tiles.update_depth_bounds(pixels, window)
    for row in range(8):
        is_active = simd.full(active >> 8 * row & 255, LANES) >> simd.arange(LANES) & 1 != 0
        farthest = simd.load(pixels, tiles.FARTHEST + row * 8, LANES)
        simd.store(hi_z, at + row * hi_z.shape[1], simd.where(is_active, farthest, np.inf))


@inline
def _rasterize_tiles(
    counter: np.ndarray,
    footprints: FootprintBuffer,
    lists: SplatTileLists,
    window: SplatWindow,
    progress: TileProgress,
    framebuffer: SplatFramebuffer,
    last_slab: bool,
    owned_scratch: _Scratch,
) -> None:
    scratch = borrow(owned_scratch)  # The caller's reference keeps it alive.
    while True:
        index = lists.first_row * window.tiles_x + next_task(counter)
        row, column = divmod(index, window.tiles_x)
        if row >= lists.stop_row:
            break
        slots = lists.slots[lists.starts[index] : lists.starts[index + 1]]
        state = progress.states[index]
        # An empty list still needs a visit to start a tile's Hi-Z or, in the last slab, to resolve it.
        if state == FINISHED or (state == (UNTOUCHED if last_slab else STARTED) and not len(slots)):
            continue
        tile = tiles.tile_at(window, column, row)
        active = progress.active[index]
        pixels = progress.pixels[index * TILE_FLOATS :] if len(progress.pixels) else scratch.pixels
        if state == UNTOUCHED:
            prefetch_tile(framebuffer, framebuffer.depth, tile.left, tile.top)
        sort_by_depth(footprints, slots, scratch.keys[: len(slots)], scratch.spare_keys, scratch.counters)
        if state == UNTOUCHED:
            tiles.load_tile(pixels, tile, framebuffer)
            prefetch_tile(framebuffer, framebuffer.objects, tile.left, tile.top)
            active = tiles.update_depth_bounds(pixels, window)
            prefetch_tile(framebuffer, framebuffer.rgb, tile.left, tile.top)
        for first in range(0, len(slots), POSITION_MAX):
            part = slots[first : first + POSITION_MAX]
            active_before = active
            active = _blend_list(footprints.fields, part, tile, active, window, pixels, scratch.setup)
            tiles.resolve_depths(pixels, tile, active_before, window, footprints.fields, part, framebuffer)
        progress.active[index] = active
        progress.states[index] = STARTED if active and not last_slab else FINISHED
        if not last_slab:
            _update_hi_z(pixels, active, window, progress.hi_z, (row * progress.hi_z.shape[1] + column) * 8)
        if progress.states[index] == FINISHED and window.color:
            tiles.resolve_colors(pixels, tile, framebuffer)


@inline
def _aligned(words: np.ndarray) -> np.ndarray:
    """Drop fewer than BLOCK_PIXELS words of four bytes, so that the rest start on a cache line."""
    return words[-(i64(words.ctypes.data) >> 2) & BLOCK_PIXELS - 1 :]


@kernel
def rasterize(
    counter: np.ndarray,
    footprints: FootprintBuffer,
    lists: SplatTileLists,
    longest: int,
    window: SplatWindow,
    progress: TileProgress,
    framebuffer: SplatFramebuffer,
    last_slab: bool,
) -> None:
    """Blend one slab into the tiles that have lists, of at most `longest` footprints. A task is a tile.

    A tile's colors go to the framebuffer once it has no active pixel, or after the last slab.
    """
    scratch = _Scratch(
        _aligned(np.empty(TILE_FLOATS + BLOCK_PIXELS, np.float32)),
        np.empty(longest, np.int64),
        np.empty(longest, np.int64),
        np.empty(SORT_COUNTERS, np.uint32),
        _aligned(np.empty(SETUP_INTS + BLOCK_PIXELS, np.int32)),
    )
    fill_constants(scratch.setup)
    _rasterize_tiles(
        counter,
        borrow(footprints),
        borrow(lists),
        window,
        borrow(progress),
        borrow(framebuffer),
        last_slab,
        scratch,
    )
