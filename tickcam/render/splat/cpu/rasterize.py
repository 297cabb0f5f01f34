"""Blends each tile's footprints, front to back."""

from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import i64, inline, kernel
from tickcam.render.kernels.pointers import borrow
from tickcam.render.kernels.simd import LANES, prefetch
from tickcam.render.kernels.threads import next_task
from tickcam.render.splat.cpu import blend_setup, tiles
from tickcam.render.splat.cpu.alpha_blend import careful_stroke, stroke
from tickcam.render.splat.cpu.binning import Bins
from tickcam.render.splat.cpu.blend_setup import RUN, RUN_INTS, ready_run
from tickcam.render.splat.cpu.canvas import Canvas
from tickcam.render.splat.cpu.depth_sort import SORT_COUNTERS, sort_by_depth
from tickcam.render.splat.cpu.footprints import FOOTPRINT_FLOATS, Footprints, Window
from tickcam.render.splat.cpu.tiles import BLOCK_PIXELS, PLACES_MAX, TILE_FLOATS, Tile

UNTOUCHED, PAUSED, FINISHED = range(3)


class Progress(NamedTuple):
    """What the tiles of a window keep from one slab to the next."""

    stages: np.ndarray  # (tiles,) uint8.
    live: np.ndarray  # (tiles,) int64: the blocks that have not ended.
    # (8 * tiles_y, 8 * tiles_x + 8) float32: for each block, an inverse depth at which nothing can show.
    horizons: np.ndarray
    pixels: np.ndarray  # (tiles * TILE_FLOATS,) float32; empty where there is only one slab.


class _Desk(NamedTuple):
    """One thread's scratch memory."""

    pixels: np.ndarray
    keys: np.ndarray
    spare_keys: np.ndarray
    counters: np.ndarray
    table: np.ndarray  # See `runs`.


@inline
def _blend_list(
    fields: np.ndarray,
    slots: np.ndarray,
    tile: Tile,
    live: int,
    window: Window,
    pixels: np.ndarray,
    table: np.ndarray,
) -> int:
    """Blend sorted footprints into a tile, and return the blocks that have not ended."""
    clear_min, nearest = tiles.clear_min(window), pixels[tiles.NEAREST]
    for first in range(0, len(slots), RUN):
        if not live:
            break
        for n in range(first + RUN, min(first + 2 * RUN, len(slots))):
            prefetch(fields, i64(slots[np.uint64(n)]) * FOOTPRINT_FLOATS)
        meeting, needing_care = ready_run(
            fields, slots[first : first + RUN], tile, live, window, nearest, table
        )
        # Blocks that end are heeded two footprints later, so that no footprint waits for the one before.
        ended_earlier, ended = 0, 0
        while meeting:
            n = simd.lowest_bit(meeting)
            meeting &= meeting - 1
            low, high = (
                table[np.uint64(blend_setup.BLOCKS_LOW + n)],
                table[np.uint64(blend_setup.BLOCKS_HIGH + n)],
            )
            blocks, place = (i64(np.uint32(low)) | i64(high) << 32) & live, first + n + 1
            live, ended_earlier = live & ~ended_earlier, ended
            if needing_care >> n & 1:
                footprint = fields[slots[first + n]]
                ended = careful_stroke(table, n, blocks, place, footprint, tile, window, pixels)
            else:
                ended = stroke(table, n, blocks, place, clear_min, pixels)
        live &= ~(ended_earlier | ended)
    return live


@inline
def _note_horizons(pixels: np.ndarray, live: int, window: Window, horizons: np.ndarray, at: int) -> None:
    if pixels[tiles.NEAREST] > 0:  # With nothing behind the tile, only `live` can have changed.
        tiles.survey(pixels, window)
    for row in range(8):
        is_live = simd.full(live >> 8 * row & 255, LANES) >> simd.arange(LANES) & 1 != 0
        farthest = simd.load(pixels, tiles.FARTHEST + row * 8, LANES)
        simd.store(horizons, at + row * horizons.shape[1], simd.where(is_live, farthest, np.inf))


@inline
def _blend_tiles(
    counter: np.ndarray,
    footprints: Footprints,
    bins: Bins,
    window: Window,
    progress: Progress,
    canvas: Canvas,
    last_slab: bool,
    owned_desk: _Desk,
) -> None:
    desk = borrow(owned_desk)
    while True:
        number = bins.first_row * window.tiles_x + next_task(counter)
        row, column = divmod(number, window.tiles_x)
        if row >= bins.stop_row:
            break
        slots, stage = bins.slots[bins.starts[number] : bins.starts[number + 1]], progress.stages[number]
        if stage == FINISHED or (stage == (UNTOUCHED if last_slab else PAUSED) and not len(slots)):
            continue
        tile, live = tiles.tile_at(window, column, row), progress.live[number]
        pixels = progress.pixels[number * TILE_FLOATS :] if len(progress.pixels) else desk.pixels
        if stage == UNTOUCHED:
            tiles.begin(pixels, tile, canvas)
            live = tiles.survey(pixels, window)
        sort_by_depth(footprints, slots, desk.keys[: len(slots)], desk.spare_keys, desk.counters)
        for first in range(0, len(slots), PLACES_MAX):
            some, were_live = slots[first : first + PLACES_MAX], live
            live = _blend_list(footprints.fields, some, tile, live, window, pixels, desk.table)
            tiles.write_surfaces(pixels, tile, were_live, window, footprints.fields, some, canvas)
        progress.live[number] = live
        progress.stages[number] = PAUSED if live and not last_slab else FINISHED
        if not last_slab:
            _note_horizons(
                pixels, live, window, progress.horizons, (row * progress.horizons.shape[1] + column) * 8
            )
        if progress.stages[number] == FINISHED and window.color:
            tiles.write_colors(pixels, tile, canvas)


@kernel
def blend(
    counter: np.ndarray,
    footprints: Footprints,
    bins: Bins,
    longest: int,
    window: Window,
    progress: Progress,
    canvas: Canvas,
    last_slab: bool,
) -> None:
    """Blend one slab into the tiles that have bins. Colours go to the canvas once nothing more can show."""
    floats = np.empty(TILE_FLOATS + BLOCK_PIXELS, np.float32)
    floats = floats[-(i64(floats.ctypes.data) >> 2) & BLOCK_PIXELS - 1 :]  # From a cache line on.
    desk = _Desk(
        floats,
        np.empty(longest, np.int64),
        np.empty(longest, np.int64),
        np.empty(SORT_COUNTERS, np.uint32),
        np.empty(RUN_INTS, np.int32),
    )
    _blend_tiles(
        counter,
        borrow(footprints),
        borrow(bins),
        window,
        borrow(progress),
        borrow(canvas),
        last_slab,
        desk,
    )
