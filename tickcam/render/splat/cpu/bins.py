"""Lists the footprints that touch each tile."""

from typing import NamedTuple

import numpy as np

from tickcam.render.addresses import borrow
from tickcam.render.jit import inline, kernel
from tickcam.render.splat.cpu.footprints import BATCH, Footprints, unpack_box
from tickcam.render.threads import claim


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
