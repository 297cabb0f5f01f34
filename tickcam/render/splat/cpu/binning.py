"""Tile binning: lists the footprints that touch each tile, and sorts each list by depth.

Binning is a parallel counting sort. Each projecting thread owns a *partition*: the batches that it projected,
a count for each tile, and then a stretch of each tile's list. So no two threads write to one place.

Two passes of a radix sort on the depths' leading bits put nearly all of a list in order. The few footprints
that share those bits are then sorted by their whole depths and their ranks.
"""

from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import i64, inline, kernel
from tickcam.render.kernels.pointers import borrow
from tickcam.render.kernels.threads import next_task
from tickcam.render.splat.cpu.footprints import BATCH, FOOTPRINT_FLOATS, RANK, FootprintBuffer, unpack_box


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


_DIGIT_BITS_MAX = 11
SORT_COUNTERS = 2 << _DIGIT_BITS_MAX
_INSERTION_SORT_MAX = 16
_PREFETCHED_MAX = 4096  # So many footprints fit the L2 cache, and arrive there while their list is sorted.
_SLOT_MASK = 0xFFFFFFFF  # A key has a footprint's slot in its low half, and its depth's bits in the high.


@inline
def _bit_length(value: int) -> int:
    length = 0
    while value >> length:
        length += 1
    return length


@inline
def _radix_pass(source: np.ndarray, target: np.ndarray, shift: int, mask: int, offsets: np.ndarray) -> None:
    for n in range(len(source)):
        digit = np.uint64(source[n] >> shift & mask)
        offset = offsets[digit]
        target[offset] = source[n]
        offsets[digit] = offset + np.uint32(1)


@inline
def _radix_sort(keys: np.ndarray, spare: np.ndarray, counters: np.ndarray, least: int, bits: int) -> int:
    """Subtract `least` from the depths, which leaves `bits` bits, and sort by the leading two digits.

    Return the number of a key's low bits that remain unsorted.
    """
    width = min(_bit_length(len(keys)) - 1, _DIGIT_BITS_MAX)
    shift = 32 + max(bits - 2 * width, 0)
    mask = (1 << width) - 1
    lows = counters[: mask + 1]
    highs = counters[mask + 1 : 2 * mask + 2]
    for digit in range(2 * mask + 2):
        counters[digit] = 0
    for n in range(len(keys)):
        key = keys[n] - (least << 32)
        keys[n] = key
        lows[np.uint64(key >> shift & mask)] += np.uint32(1)
        highs[np.uint64(key >> shift + width)] += np.uint32(1)
    low = high = 0
    for digit in range(mask + 1):  # Exclusive prefix sums turn both histograms into offsets.
        low_count = lows[digit]
        lows[digit] = low
        low += low_count
        high_count = highs[digit]
        highs[digit] = high
        high += high_count
    _radix_pass(keys, spare, shift, mask, lows)
    _radix_pass(spare, keys, shift + width, mask, highs)
    return shift


@inline
def _exact_key(footprints: FootprintBuffer, slot: int) -> int:
    rank = i64(np.float32(footprints.fields[np.uint32(slot), RANK]).view(np.int32)) & 0x7FFFFFFF
    return i64(footprints.depths[np.uint32(slot)]) << 32 | rank


@inline
def _is_before(footprints: FootprintBuffer, key: int, other: int) -> bool:
    if key >> 32 != other >> 32:
        return key < other
    return _exact_key(footprints, key & _SLOT_MASK) < _exact_key(footprints, other & _SLOT_MASK)


@inline
def _shell_sort(footprints: FootprintBuffer, keys: np.ndarray, first: int, stop: int) -> None:
    """Sort a range of keys exactly. For a few keys, this is an insertion sort."""
    gap = 1
    while gap * _INSERTION_SORT_MAX < stop - first:
        gap = gap * 9 // 4 + 1
    while gap:
        for n in range(first + gap, stop):
            key = keys[n]
            to = n
            while to - gap >= first and _is_before(footprints, key, keys[to - gap]):
                keys[to] = keys[to - gap]
                to -= gap
            keys[to] = key
        gap = max(gap * 4 // 9, 1) if gap > 1 else 0


@inline
def sort_by_depth(
    footprints: FootprintBuffer, slots: np.ndarray, keys: np.ndarray, spare: np.ndarray, counters: np.ndarray
) -> None:
    """Sort a tile's slots in place, nearest first. Ties keep the order of splats and of their files."""
    count = len(slots)
    low = 1 << 31
    high = 0
    for n in range(count):
        if count <= _PREFETCHED_MAX:
            simd.prefetch(footprints.fields, i64(np.uint32(slots[n])) * FOOTPRINT_FLOATS)
        depth = i64(footprints.depths[np.uint32(slots[n])])
        keys[n] = depth << 32 | slots[n]
        low = min(low, depth)
        high = max(high, depth)
    shift = 63
    if count > _INSERTION_SORT_MAX:
        shift = _radix_sort(keys, spare[:count], counters, low, _bit_length(high - low))
    first = 0
    for stop in range(1, count + 1):
        if stop == count or keys[np.uint64(stop)] >> shift != keys[np.uint64(first)] >> shift:
            if stop - first > 1:
                _shell_sort(footprints, keys, first, stop)
            first = stop
    for n in range(count):
        slots[n] = keys[n] & _SLOT_MASK
