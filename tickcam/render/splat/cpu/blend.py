"""Blends each tile's footprints, front to back."""

from typing import NamedTuple

import numpy as np

from tickcam.render import simd
from tickcam.render.addresses import borrow
from tickcam.render.jit import inline, kernel
from tickcam.render.splat.cpu import runs, tiles
from tickcam.render.splat.cpu.bins import Bins
from tickcam.render.splat.cpu.canvas import Canvas
from tickcam.render.splat.cpu.footprints import FOOTPRINT_FLOATS, Footprints, Window
from tickcam.render.splat.cpu.lanes import least, prefetch
from tickcam.render.splat.cpu.order import SORT_COUNTERS, sort_by_depth
from tickcam.render.splat.cpu.runs import RUN, RUN_INTS, ready_run
from tickcam.render.splat.cpu.strokes import careful_stroke, stroke
from tickcam.render.splat.cpu.tiles import BLOCK_PIXELS, BLOCKS, PLACES_MAX, TILE_FLOATS, Tile
from tickcam.render.threads import claim

UNTOUCHED, PAUSED, FINISHED = range(3)


class Progress(NamedTuple):
    """What the tiles of a window keep from one slab to the next."""

    stages: np.ndarray  # (tiles,) uint8.
    horizons_m: np.ndarray  # (tiles_y, tiles_x) float32: nothing past this can show; 0 once finished.
    pixels: np.ndarray  # (tiles * TILE_FLOATS,) float32, for those that are paused.


class _Desk(NamedTuple):
    """One thread's scratch memory."""

    pixels: np.ndarray
    farthest: np.ndarray  # See `tiles.survey`.
    keys: np.ndarray
    spare_keys: np.ndarray
    counters: np.ndarray
    table: np.ndarray  # See `runs`.


@inline
def _blend_list(
    fields: np.ndarray, slots: np.ndarray, tile: Tile, live: int, nearest: float, window: Window, desk: _Desk
) -> int:
    table, pixels, clear_min = desk.table, desk.pixels, tiles.clear_min(window)
    for first in range(0, len(slots), RUN):
        if not live:
            break
        for n in range(first + RUN, min(first + 2 * RUN, len(slots))):
            prefetch(fields, np.int64(slots[np.uint64(n)]) * FOOTPRINT_FLOATS)
        meeting, needing_care = ready_run(
            fields, slots[first : first + RUN], tile, live, window, nearest, table
        )
        # Blocks that end are heeded two footprints later, so that no footprint waits for the one before.
        ended_earlier, ended = 0, 0
        while meeting:
            n = simd.lowest_bit(meeting)
            meeting &= meeting - 1
            low, high = table[np.uint64(runs.BLOCKS_LOW + n)], table[np.uint64(runs.BLOCKS_HIGH + n)]
            blocks, place = (np.int64(np.uint32(low)) | np.int64(high) << 32) & live, first + n + 1
            live, ended_earlier = live & ~ended_earlier, ended
            if needing_care >> n & 1:
                footprint = fields[slots[first + n]]
                ended = careful_stroke(
                    table, n, blocks, place, footprint, tile, window, pixels, desk.farthest
                )
            else:
                ended = stroke(table, n, blocks, place, clear_min, pixels)
        live &= ~(ended_earlier | ended)
    return live


@inline
def _blend_tile(fields: np.ndarray, slots: np.ndarray, tile: Tile, window: Window, desk: _Desk) -> int:
    """Blend a tile's sorted footprints, and return the blocks that have not ended."""
    live, nearest = tiles.survey(desk.pixels, window, desk.farthest)
    for first in range(0, len(slots), PLACES_MAX):
        some = slots[first : first + PLACES_MAX]
        live = _blend_list(fields, some, tile, live, nearest, window, desk)
        tiles.note_surfaces(desk.pixels, some)
    return live


@inline
def _copy_tile(source: np.ndarray, start: int, target: np.ndarray, to: int) -> None:
    for at in range(0, TILE_FLOATS, BLOCK_PIXELS):
        simd.store(target, to + at, simd.load(source, start + at, BLOCK_PIXELS))


@inline
def _horizon_m(window: Window, desk: _Desk) -> float:
    tiles.survey(desk.pixels, window, desk.farthest)
    return 1 / least(simd.load(desk.farthest, 0, BLOCKS))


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
        number = bins.first_row * window.tiles_x + claim(counter)
        row, column = divmod(number, window.tiles_x)
        if row >= bins.stop_row:
            break
        slots, stage = bins.slots[bins.starts[number] : bins.starts[number + 1]], progress.stages[number]
        if stage == FINISHED or (last_slab and stage == UNTOUCHED and not len(slots)):
            continue
        tile, keys = tiles.tile_at(window, column, row), desk.keys[: len(slots)]
        sort_by_depth(footprints, slots, keys, desk.spare_keys, desk.counters)
        if stage == UNTOUCHED:
            tiles.begin(desk.pixels, tile, canvas)
        else:
            _copy_tile(progress.pixels, number * TILE_FLOATS, desk.pixels, 0)
        if _blend_tile(footprints.fields, slots, tile, window, desk) and not last_slab:
            progress.horizons_m[row, column] = _horizon_m(window, desk)
            if len(slots):
                progress.stages[number] = PAUSED
                _copy_tile(desk.pixels, 0, progress.pixels, number * TILE_FLOATS)
        else:
            progress.stages[number], progress.horizons_m[row, column] = FINISHED, 0
            tiles.finish(desk.pixels, tile, window, footprints.fields, canvas)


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
    """Blend one slab into the tiles that have bins. A tile goes to the canvas once nothing more can show."""
    floats = np.empty(TILE_FLOATS + BLOCKS + BLOCK_PIXELS, np.float32)
    floats = floats[-(np.int64(floats.ctypes.data) >> 2) & BLOCK_PIXELS - 1 :]  # From a cache line on.
    desk = _Desk(
        floats[:TILE_FLOATS],
        floats[TILE_FLOATS:],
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
