"""Runs the stages that draw a window: cull, then project, bin and blend one slab of depth after another.

Slabs change no pixel. They let what is near finish its tiles first, so that the chunks behind those tiles are
never projected.
"""

import threading

import numpy as np

from tickcam.render.splat.cpu import bins, cull
from tickcam.render.splat.cpu.blend import Progress, blend
from tickcam.render.splat.cpu.canvas import Canvas
from tickcam.render.splat.cpu.cloud import aligned
from tickcam.render.splat.cpu.footprints import BATCH, FOOTPRINT_FLOATS, Footprints, Window
from tickcam.render.splat.cpu.lanes import LANES
from tickcam.render.splat.cpu.placed import Placed
from tickcam.render.splat.cpu.project import CHUNKS_PER_BATCH, project
from tickcam.render.splat.cpu.tiles import TILE_FLOATS
from tickcam.render.threads import run_tasks, thread_count

# Each slab pauses and resumes every open tile, so a view of up to twice this takes only one, and they double.
FIRST_SLAB_BATCHES = 128
# Past this many pairs of footprint and tile, rows of tiles take turns.
PAIRS_MAX = 1 << 24
# Less work than this does not pay for waking a thread.
_BATCHES_PER_PROJECTOR, _FOOTPRINTS_PER_BINNER, _PAIRS_PER_BLENDER = 8, 16_384, 512
_PAST_ALL_DEPTHS = 1 << 31


class Painter:
    """Owns the scratch memory, which grows to fit the fullest view so far."""

    def __init__(self) -> None:
        self._buffers: dict[str, np.ndarray] = {}
        self._lock = threading.Lock()

    def _scratch(self, name: str, length: int, dtype: type, room: int = 0) -> np.ndarray:
        """Return `length` elements. A buffer that must grow gets `room`, so that it need not again soon."""
        if name not in self._buffers or len(self._buffers[name]) < length:
            self._buffers.pop(name, None)
            self._buffers[name] = aligned((max(length, room),), dtype)
        return self._buffers[name][:length]

    def paint(self, placed: Placed, chunks: int, window: Window, canvas: Canvas) -> None:
        with self._lock:
            candidates = self._scratch("candidates", chunks * cull.CANDIDATE.itemsize, np.uint8)
            candidates = candidates.view(cull.CANDIDATE)
            if found := cull.find_candidates(placed, window, candidates):
                footprints = self._footprints(found, chunks)
                self._paint_slabs(placed, candidates[:found], footprints, window, canvas)

    def _paint_slabs(
        self, placed: Placed, waiting: np.ndarray, footprints: Footprints, window: Window, canvas: Canvas
    ) -> None:
        tiles, take = window.tiles_x * window.tiles_y, FIRST_SLAB_BATCHES * CHUNKS_PER_BATCH
        several = len(waiting) > 2 * take
        progress = Progress(
            stages=np.zeros(tiles, np.uint8),
            horizons_m=np.empty((window.tiles_y, window.tiles_x), np.float32),
            pixels=self._scratch("paused", tiles * TILE_FLOATS * several, np.float32),
        )
        slab = bins.Slab(batches=0, start=0, stop=0)
        while slab.stop != _PAST_ALL_DEPTHS:
            now, waiting, stop = _split(waiting, take)
            batches = _batches(len(now))
            threads = batches // _BATCHES_PER_PROJECTOR + 1
            run_tasks(project, placed, now, window, footprints, slab.batches, threads_max=threads)
            slab = bins.Slab(batches=slab.batches + batches, start=slab.stop, stop=stop)
            self._blend_slab(footprints, slab, window, progress, canvas)
            waiting, take = waiting[: cull.drop_hidden(waiting, progress.horizons_m)], 2 * take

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
        self, footprints: Footprints, slab: bins.Slab, window: Window, progress: Progress, canvas: Canvas
    ) -> None:
        shares = min(
            thread_count(), int(footprints.filled[: slab.batches].sum()) // _FOOTPRINTS_PER_BINNER + 1
        )
        cursors = np.zeros((shares, window.tiles_y + 1, window.tiles_x + 1), np.int64)
        run_tasks(bins.count, footprints, slab, cursors, threads_max=shares)
        starts, row = np.empty(len(progress.stages) + 1, np.int64), 0
        while row < window.tiles_y:
            stop_row, pairs, longest = bins.lay_out(cursors, row, PAIRS_MAX, starts)
            slots = self._scratch("lists", pairs + LANES, np.int32, pairs + pairs // 4)
            lists = bins.Bins(row, stop_row, cursors, starts, slots)
            run_tasks(bins.fill, footprints, slab, lists, threads_max=shares)
            last, threads = slab.stop == _PAST_ALL_DEPTHS, pairs // _PAIRS_PER_BLENDER + len(starts) // 16 + 1
            run_tasks(blend, footprints, lists, longest, window, progress, canvas, last, threads_max=threads)
            row = stop_row


def _batches(chunks: int) -> int:
    return -(-chunks // CHUNKS_PER_BATCH)


def _split(candidates: np.ndarray, take: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Return the nearest candidates, the others, and the bits of a depth before all the others' centres."""
    if len(candidates) <= 2 * take:
        return candidates, candidates[:0], _PAST_ALL_DEPTHS
    order = np.argpartition(candidates["centre_m"], take)
    is_near = np.zeros(len(candidates), bool)
    is_near[order[:take]] = True
    stop = int(candidates["centre_m"][order[take]].view(np.int32))
    return candidates.compress(is_near), candidates.compress(~is_near), stop
