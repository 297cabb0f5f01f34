"""Lists the footprints that touch each tile."""

from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import i64, inline, kernel
from tickcam.render.kernels.pointers import borrow
from tickcam.render.kernels.threads import next_task
from tickcam.render.splat.cpu.footprints import BATCH, FOOTPRINT_FLOATS, Footprints, unpack_box


class Slab(NamedTuple):
    """The footprints, among the first `len(owners)` batches, whose depths' bits lie below `stop`."""

    stop: int
    owners: np.ndarray  # (batches,) int32: the share that counted each batch, and so must list it.
    overhangs: np.ndarray  # (batches,) bool: whether some of the batch lies past `stop`.
    open_blocks: np.ndarray  # See `cull.sum_open_blocks`; empty while all are open.
    shares: np.ndarray  # (1,) int64: how many shares threads have claimed.
    counts: np.ndarray  # (shares, tiles_y + 1, tiles_x + 1) int64: marks, then where each share writes.


class Bins(NamedTuple):
    """The lists of the tiles in rows `first_row` up to `stop_row`. Each thread fills a share of each list."""

    first_row: int
    stop_row: int
    starts: np.ndarray  # (tiles + 1,) int64, into `slots`.
    slots: np.ndarray  # int32.


@inline
def mark(footprints: Footprints, batch: int, slab: Slab, share: int) -> None:
    """Mark the corners of a batch's boxes. Summed along both axes, the marks count each tile's footprints."""
    marks, is_whole = slab.counts[share], True
    for slot in range(batch * BATCH, batch * BATCH + footprints.filled[batch]):
        x0, y0, x1, y1 = unpack_box(footprints.boxes[np.uint64(slot)])
        inside = footprints.depths[np.uint64(slot)] < slab.stop
        marks[y0, x0] += inside
        marks[y0, x1 + 1] -= inside
        marks[y1 + 1, x0] -= inside
        marks[y1 + 1, x1 + 1] += inside
        is_whole &= inside
    slab.owners[batch], slab.overhangs[batch] = share, not is_whole


@inline
def _sum_marks(counts: np.ndarray) -> None:
    for share in range(len(counts)):
        for y in range(counts.shape[1]):
            total = 0
            for x in range(counts.shape[2]):
                total += counts[share, y, x]
                counts[share, y, x] = total + (counts[share, y - 1, x] if y else 0)


@kernel
def lay_out(cursors: np.ndarray, first_row: int, pairs_max: int, starts: np.ndarray) -> tuple[int, int, int]:
    """Turn marks into cursors, row by row until `pairs_max` is passed.

    Return the first row that is left, the length of all lists, and that of the longest.
    """
    if not first_row:
        _sum_marks(cursors)
    shares, rows, columns = len(cursors), cursors.shape[1] - 1, cursors.shape[2] - 1
    y, total, longest = first_row, 0, 0
    starts[y * columns] = 0
    while y < rows and total < pairs_max:
        for tile in range(y * columns, (y + 1) * columns):
            for share in range(shares):
                length = cursors[share, y, tile - y * columns]
                cursors[share, y, tile - y * columns] = total
                total += length
            starts[tile + 1], longest = total, max(longest, total - starts[tile])
        y += 1
    return y, total, longest


@kernel
def fill(counter: np.ndarray, footprints: Footprints, slab: Slab, bins: Bins) -> None:
    footprints, cursors, slots = borrow(footprints), borrow(slab.counts), borrow(bins.slots)
    while True:
        share = next_task(counter)
        if share >= len(cursors):
            break
        for batch in range(len(slab.owners)):
            if slab.owners[batch] != share:
                continue
            for slot in range(batch * BATCH, batch * BATCH + footprints.filled[batch]):
                if footprints.depths[np.uint64(slot)] >= slab.stop:
                    continue
                x0, y, x1, y1 = unpack_box(footprints.boxes[np.uint64(slot)])
                x, y, y1 = x0, max(y, bins.first_row), min(y1, bins.stop_row - 1)
                while y <= y1:  # One loop mispredicts once for each footprint, and two would for each row.
                    cursor = cursors[share, np.uint64(y), np.uint64(x)]
                    slots[np.uint64(cursor)], cursors[share, np.uint64(y), np.uint64(x)] = slot, cursor + 1
                    y += x == x1
                    x = x0 if x == x1 else x + 1


@kernel
def carry_over(footprints: Footprints, slab: Slab) -> int:
    """Move the footprints that lie past a slab to the first batches, and return how many those are."""
    fields, depths, boxes, filled = borrow(footprints)
    kept = 0
    for batch in range(len(slab.owners)):
        stop = batch * BATCH + filled[batch] * slab.overhangs[batch]
        for first in range(batch * BATCH, stop, 16):
            is_there = simd.arange(16) < stop - first
            past = simd.bitmask(is_there & (simd.load(depths, first, 16) >= slab.stop))
            while past:
                slot, to = np.uint64(first + simd.lowest_bit(past)), np.uint64(kept)
                past &= past - 1
                row = simd.load(fields, i64(slot) * FOOTPRINT_FLOATS, FOOTPRINT_FLOATS)
                simd.store(fields, kept * FOOTPRINT_FLOATS, row)
                depths[to], boxes[to] = depths[slot], boxes[slot]
                kept += 1
    batches = -(-kept // BATCH)
    for batch in range(batches):
        filled[batch] = min(kept - batch * BATCH, BATCH)
    return batches
