"""Lists the footprints that touch each tile, and puts a tile's list in order of depth."""

from typing import NamedTuple

import numpy as np

from tickcam.render.addresses import borrow
from tickcam.render.jit import inline, kernel
from tickcam.render.splat.cpu.footprints import BATCH, RANK, Footprints, unpack_box
from tickcam.render.threads import claim

SLOT_MASK = 0xFFFFFFFF  # A sort key has a footprint's slot in its low half.
_DIGIT_BITS_MAX = 10
SORT_COUNTERS = 1 << _DIGIT_BITS_MAX
_INSERTION_SORT_MAX = 20


class Slab(NamedTuple):
    """The footprints, among the first `batches`, whose depths' bits lie from `start` up to `stop`."""

    batches: int
    start: int
    stop: int


class Bins(NamedTuple):
    """The lists of the tiles in rows `first_row` up to `stop_row`. Each thread fills a share of each list."""

    first_row: int
    stop_row: int
    cursors: np.ndarray  # (shares, tiles_y + 1, tiles_x + 1) int64: each share's count, then where it writes.
    starts: np.ndarray  # (tiles + 1,) int64, into `slots`.
    slots: np.ndarray  # int32.


@inline
def _batches_of(share: int, shares: int, slab: Slab) -> range:
    return range(share * slab.batches // shares, (share + 1) * slab.batches // shares)


@kernel
def count(counter: np.ndarray, footprints: Footprints, slab: Slab, counts: np.ndarray) -> None:
    """Count each share's footprints in each tile: mark every box's corners, then sum along both axes."""
    while True:
        share = claim(counter)
        if share >= len(counts):
            break
        for batch in _batches_of(share, len(counts), slab):
            for slot in range(batch * BATCH, batch * BATCH + footprints.filled[batch]):
                x0, y0, x1, y1 = unpack_box(footprints.boxes[slot])
                inside = (footprints.depths[slot] >= slab.start) & (footprints.depths[slot] < slab.stop)
                counts[share, y0, x0] += inside
                counts[share, y0, x1 + 1] -= inside
                counts[share, y1 + 1, x0] -= inside
                counts[share, y1 + 1, x1 + 1] += inside
        for y in range(counts.shape[1]):
            total = 0
            for x in range(counts.shape[2]):
                total += counts[share, y, x]
                counts[share, y, x] = total + (counts[share, y - 1, x] if y else 0)


@kernel
def lay_out(cursors: np.ndarray, first_row: int, pairs_max: int, starts: np.ndarray) -> tuple[int, int, int]:
    """Turn counts into cursors, row by row until `pairs_max` is passed.

    Return the first row that is left, the length of all lists, and that of the longest.
    """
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
    footprints, cursors, slots = borrow(footprints), borrow(bins.cursors), borrow(bins.slots)
    while True:
        share = claim(counter)
        if share >= len(cursors):
            break
        for batch in _batches_of(share, len(cursors), slab):
            for slot in range(batch * BATCH, batch * BATCH + footprints.filled[batch]):
                if not slab.start <= footprints.depths[slot] < slab.stop:
                    continue
                x0, y, x1, y1 = unpack_box(footprints.boxes[slot])
                x, y, y1 = x0, max(y, bins.first_row), min(y1, bins.stop_row - 1)
                while y <= y1:  # One loop mispredicts once for each footprint, and two would for each row.
                    cursor = cursors[share, np.uint64(y), np.uint64(x)]
                    slots[np.uint64(cursor)], cursors[share, np.uint64(y), np.uint64(x)] = slot, cursor + 1
                    y += x == x1
                    x = x0 if x == x1 else x + 1


@inline
def _bit_length(value: int) -> int:
    length = 0
    while value >> length:
        length += 1
    return length


@inline
def _sort(keys: np.ndarray, spare: np.ndarray, counters: np.ndarray) -> None:
    """Sort keys by their high halves, which are not negative."""
    if len(keys) <= _INSERTION_SORT_MAX:
        for n in range(1, len(keys)):
            key, to = keys[n], n
            while to and keys[to - 1] > key:
                keys[to] = keys[to - 1]
                to -= 1
            keys[to] = key
        return
    low, high = keys[0] >> 32, keys[0] >> 32
    for key in keys:
        low, high = min(low, key >> 32), max(high, key >> 32)
    bits, base = _bit_length(high - low), low << 32
    passes = -(-bits // min(_bit_length(len(keys)) + 1, _DIGIT_BITS_MAX))
    width = -(-bits // max(passes, 1))
    source, target, mask = keys, spare[: len(keys)], (1 << width) - 1
    for digit in range(passes):
        shift, total = 32 + digit * width, 0
        for value in range(mask + 1):
            counters[value] = 0
        for key in source:
            counters[np.uint64((key - base) >> shift & mask)] += 1
        for value in range(mask + 1):
            counters[value], total = total, total + counters[value]
        for key in source:
            at = np.uint64((key - base) >> shift & mask)
            target[np.uint32(counters[at])] = key
            counters[at] += 1
        source, target = target, source
    if passes & 1:
        for n in range(len(keys)):
            keys[n] = source[n]


@inline
def sort_by_depth(
    footprints: Footprints, slots: np.ndarray, keys: np.ndarray, spare: np.ndarray, counters: np.ndarray
) -> None:
    """Put a tile's slots in order, nearest first. Ties keep the order of splats and of their files."""
    for n in range(len(slots)):
        keys[n] = np.int64(footprints.depths[np.uint32(slots[n])]) << 32 | slots[n]
    _sort(keys, spare, counters)
    first = 0
    for stop in range(1, len(keys) + 1):
        if stop < len(keys) and keys[stop] >> 32 == keys[first] >> 32:
            continue
        if stop - first > 1:
            for n in range(first, stop):
                slot = keys[n] & SLOT_MASK
                rank = np.float32(footprints.fields[slot, RANK]).view(np.int32) & 0x7FFFFFFF
                keys[n] = np.int64(rank) << 32 | slot
            _sort(keys[first:stop], spare, counters)
        first = stop
    for n in range(len(slots)):
        slots[n] = keys[n] & SLOT_MASK
