"""Tile binning: lists the footprints that touch each tile, by a parallel counting sort.

Each projecting thread owns a *partition*: the batches that it projected, a count for each tile, and then a
stretch of each tile's list. So no two threads write to one place.
"""

from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import i64, inline, kernel
from tickcam.render.kernels.pointers import borrow
from tickcam.render.kernels.threads import next_task
from tickcam.render.splat.cpu.footprints import BATCH, FOOTPRINT_FLOATS, FootprintBuffer, unpack_box


class DepthSlab(NamedTuple):
    """The footprints, among the first `len(partitions)` batches, whose depths' bits lie below `stop`."""

    stop: int
    partitions: np.ndarray  # (batches,) int32: the partition that counted each batch, and so must list it.
    crosses_stop: np.ndarray  # (batches,) bool: whether some of the batch lies past `stop`.
    active_sums: np.ndarray  # See `cull.sum_active_blocks`; empty while all blocks are active.
    partition_counter: np.ndarray  # (1,) int64: hands a partition to each thread.
    # (partitions, tiles_y + 1, tiles_x + 1) int64: first a difference array of counts, then write cursors.
    counts: np.ndarray


class SplatTileLists(NamedTuple):
    """The lists of the tiles in rows `first_row` up to `stop_row`, one after another."""

    first_row: int
    stop_row: int
    starts: np.ndarray  # (tiles + 1,) int64, into `slots`.
    slots: np.ndarray  # int32, into the footprint buffer.


@inline
def count_batch(footprints: FootprintBuffer, batch: int, slab: DepthSlab, partition: int) -> None:
    """Add a batch's boxes to a 2D difference array, whose prefix sums count each tile's footprints."""
    differences = slab.counts[partition]
    all_inside = True
    for slot in range(batch * BATCH, batch * BATCH + footprints.filled[batch]):
        x0, y0, x1, y1 = unpack_box(footprints.boxes[np.uint64(slot)])
        inside = footprints.depths[np.uint64(slot)] < slab.stop
        differences[y0, x0] += inside
        differences[y0, x1 + 1] -= inside
        differences[y1 + 1, x0] -= inside
        differences[y1 + 1, x1 + 1] += inside
        all_inside &= inside
    slab.partitions[batch] = partition
    slab.crosses_stop[batch] = not all_inside


@inline
def _prefix_sum_2d(counts: np.ndarray) -> None:
    for partition in range(len(counts)):
        for y in range(counts.shape[1]):
            total = 0
            for x in range(counts.shape[2]):
                total += counts[partition, y, x]
                counts[partition, y, x] = total + (counts[partition, y - 1, x] if y else 0)


@kernel
def allocate_lists(
    cursors: np.ndarray, first_row: int, pairs_max: int, starts: np.ndarray
) -> tuple[int, int, int]:
    """Turn `DepthSlab.counts` into write cursors, row by row until the lists' length passes `pairs_max`.

    Return the first row that is left, the length of all lists, and that of the longest.
    """
    if not first_row:
        _prefix_sum_2d(cursors)
    rows = cursors.shape[1] - 1
    columns = cursors.shape[2] - 1
    y = first_row
    total = 0
    longest = 0
    starts[y * columns] = 0
    while y < rows and total < pairs_max:
        for tile in range(y * columns, (y + 1) * columns):
            for partition in range(len(cursors)):
                length = cursors[partition, y, tile - y * columns]
                cursors[partition, y, tile - y * columns] = total
                total += length
            starts[tile + 1] = total
            longest = max(longest, total - starts[tile])
        y += 1
    return y, total, longest


@kernel
def fill_lists(
    counter: np.ndarray, footprints: FootprintBuffer, slab: DepthSlab, lists: SplatTileLists
) -> None:
    """Append each of the slab's footprints to the lists of the tiles in its box. A task is a partition."""
    footprints = borrow(footprints)
    cursors = borrow(slab.counts)
    slots = borrow(lists.slots)
    while True:
        partition = next_task(counter)
        if partition >= len(cursors):
            break
        for batch in range(len(slab.partitions)):
            if slab.partitions[batch] != partition:
                continue
            for slot in range(batch * BATCH, batch * BATCH + footprints.filled[batch]):
                if footprints.depths[np.uint64(slot)] >= slab.stop:
                    continue
                x0, y0, x1, y1 = unpack_box(footprints.boxes[np.uint64(slot)])
                x = x0
                y = max(y0, lists.first_row)
                y1 = min(y1, lists.stop_row - 1)
                while y <= y1:  # One loop mispredicts once for each footprint, and two would for each row.
                    cursor = cursors[partition, np.uint64(y), np.uint64(x)]
                    slots[np.uint64(cursor)] = slot
                    cursors[partition, np.uint64(y), np.uint64(x)] = cursor + 1
                    y += x == x1
                    x = x0 if x == x1 else x + 1


@kernel
def carry_over(footprints: FootprintBuffer, slab: DepthSlab) -> int:
    """Compact the footprints that lie past a slab into the first batches, and return how many those are."""
    fields, depths, boxes, filled = borrow(footprints)
    kept = 0
    for batch in range(len(slab.partitions)):
        stop = batch * BATCH + filled[batch] * slab.crosses_stop[batch]
        for first in range(batch * BATCH, stop, 16):
            valid = simd.arange(16) < stop - first
            past = simd.bitmask(valid & (simd.load(depths, first, 16) >= slab.stop))
            while past:
                source = np.uint64(first + simd.lowest_bit(past))
                target = np.uint64(kept)
                past &= past - 1
                row = simd.load(fields, i64(source) * FOOTPRINT_FLOATS, FOOTPRINT_FLOATS)
                simd.store(fields, kept * FOOTPRINT_FLOATS, row)
                depths[target] = depths[source]
                boxes[target] = boxes[source]
                kept += 1
    batches = -(-kept // BATCH)
    for batch in range(batches):
        filled[batch] = min(kept - batch * BATCH, BATCH)
    return batches
