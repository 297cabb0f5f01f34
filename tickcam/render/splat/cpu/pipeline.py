"""Runs the stages that draw a window: cull, then project, bin and blend one slab of depth after another.

Slabs change no pixel. They let what is near finish its tiles first, so that the chunks behind those tiles are
never projected. Each slab takes over the memory of the last.
"""

import functools
import threading
from collections.abc import Iterator

import numpy as np

from tickcam.render.kernels.pointers import aligned_zeros
from tickcam.render.kernels.simd import LANES
from tickcam.render.kernels.threads import run_tasks, thread_count
from tickcam.render.splat.cpu import binning, cull
from tickcam.render.splat.cpu.canvas import Canvas
from tickcam.render.splat.cpu.footprints import BATCH, FOOTPRINT_FLOATS, Footprints, Window
from tickcam.render.splat.cpu.instances import Placed
from tickcam.render.splat.cpu.project import CHUNKS_PER_BATCH, project
from tickcam.render.splat.cpu.rasterize import Progress, blend
from tickcam.render.splat.cpu.tiles import TILE_FLOATS

FIRST_SLAB_BATCHES, _SLAB_GROWTH = 40, 1.05
# Each slab costs a pass over the open tiles, so a view that would not fill this many takes only one.
_SLABS_MIN = 6.5
# Past this many pairs of footprint and tile, rows of tiles take turns.
PAIRS_MAX = 1 << 24
# Less work than this does not pay for waking a thread.
_BATCHES_PER_PROJECTOR, _PAIRS_PER_BINNER, _PAIRS_PER_BLENDER = 8, 16_384, 512
_PAST_ALL_DEPTHS = 1 << 31
_ALL_OPEN = np.empty((0, 0), np.int32)


class SplatPipeline:
    """Owns the scratch memory, which grows to fit the fullest view so far."""

    def __init__(self) -> None:
        self._buffers: dict[str, np.ndarray] = {}
        self._lock = threading.Lock()

    def _scratch(self, name: str, length: int, dtype: type, room: int = 0) -> np.ndarray:
        """Return `length` elements. A buffer that must grow gets `room`, so that it need not again soon."""
        if name not in self._buffers or len(self._buffers[name]) < length:
            self._buffers.pop(name, None)
            self._buffers[name] = aligned_zeros((max(length, room),), dtype)
        return self._buffers[name][:length]

    def paint(self, placed: Placed, chunks: int, window: Window, canvas: Canvas) -> None:
        with self._lock:
            candidates = self._scratch("candidates", chunks * cull.CANDIDATE.itemsize, np.uint8)
            candidates = candidates.view(cull.CANDIDATE)
            if found := cull.find_candidates(placed, window, candidates):
                footprints = self._footprints(found, chunks)
                self._paint_slabs(placed, candidates[:found], footprints, window, canvas)

    def _paint_slabs(
        self, placed: Placed, candidates: np.ndarray, footprints: Footprints, window: Window, canvas: Canvas
    ) -> None:
        tiles = window.tiles_x * window.tiles_y
        is_deep = len(candidates) > _SLABS_MIN * FIRST_SLAB_BATCHES * CHUNKS_PER_BATCH
        progress = Progress(
            stages=np.zeros(tiles, np.uint8),
            live=np.empty(tiles, np.int64),
            horizons=np.zeros((8 * window.tiles_y * is_deep, 8 * window.tiles_x + LANES), np.float32),
            pixels=self._scratch("paused", tiles * TILE_FLOATS * is_deep, np.float32),
        )
        carried, slabs = 0, [(candidates, _PAST_ALL_DEPTHS, _ALL_OPEN)]
        for chunks, stop, open_blocks in _slabs(candidates, window, progress.horizons) if is_deep else slabs:
            batches = carried + _batches(len(chunks))
            shares = min(thread_count(), batches // _BATCHES_PER_PROJECTOR + 1)
            marks = np.zeros((shares, window.tiles_y + 1, window.tiles_x + 1), np.int64)
            owners, overhangs = np.empty(batches, np.int32), np.empty(batches, bool)
            slab = binning.Slab(stop, owners, overhangs, open_blocks, np.zeros(1, np.int64), marks)
            run_tasks(
                project, placed, chunks, window, footprints, slab, threads_max=shares, more_follows=is_deep
            )
            self._blend_slab(footprints, slab, window, progress, canvas)
            if stop != _PAST_ALL_DEPTHS:
                carried = binning.carry_over(footprints, slab)

    def _footprints(self, chunks: int, chunks_max: int) -> Footprints:
        slots, room = _batches(chunks) * BATCH, _batches(min(chunks + chunks // 2, chunks_max)) * BATCH
        fields = self._scratch("fields", slots * FOOTPRINT_FLOATS, np.float32, room * FOOTPRINT_FLOATS)
        return Footprints(
            fields=fields.reshape(slots, -1),
            depths=self._scratch("depths", slots, np.int32, room),
            boxes=self._scratch("boxes", slots, np.int32, room),
            filled=np.empty(_batches(chunks), np.int32),
        )

    def _blend_slab(
        self, footprints: Footprints, slab: binning.Slab, window: Window, progress: Progress, canvas: Canvas
    ) -> None:
        starts, row = np.empty(len(progress.stages) + 1, np.int64), 0
        last = slab.stop == _PAST_ALL_DEPTHS
        run = functools.partial(run_tasks, more_follows=not last)
        while row < window.tiles_y:
            stop_row, pairs, longest = binning.lay_out(slab.counts, row, PAIRS_MAX, starts)
            slots = self._scratch("lists", pairs + LANES, np.int32, pairs + pairs // 4)
            lists = binning.Bins(row, stop_row, starts, slots)
            run(binning.fill, footprints, slab, lists, threads_max=pairs // _PAIRS_PER_BINNER + 1)
            threads = pairs // _PAIRS_PER_BLENDER + len(starts) // 16 + 1
            run(blend, footprints, lists, longest, window, progress, canvas, last, threads_max=threads)
            row = stop_row


def _batches(chunks: int) -> int:
    return -(-chunks // CHUNKS_PER_BATCH)


def _slabs(
    candidates: np.ndarray, window: Window, horizons: np.ndarray
) -> Iterator[tuple[np.ndarray, int, np.ndarray]]:
    """Yield the nearest candidates that may still show, with their `Slab.stop` and `Slab.open_blocks`."""
    waiting, batches, open_blocks = np.empty_like(candidates), float(FIRST_SLAB_BATCHES), _ALL_OPEN
    cull.nearest_first(candidates, waiting)
    while True:
        taken = np.empty(int(batches) * CHUNKS_PER_BATCH, cull.CANDIDATE)
        count, place = cull.take_nearest(waiting, window, horizons, open_blocks, taken)
        waiting, batches = waiting[place:], batches * _SLAB_GROWTH
        yield taken[:count], int(waiting[0]["start"]) if len(waiting) else _PAST_ALL_DEPTHS, open_blocks
        if not len(waiting):
            return
        open_blocks = cull.sum_open_blocks(horizons, window)
