"""Puts a tile's list of footprints in order of depth.

Two passes of a radix sort on the leading bits leave nearly all in place. The few that share those are then
put right by their whole depths and their ranks.
"""

import numpy as np

from tickcam.render.kernels.jit import i64, inline
from tickcam.render.splat.cpu.footprints import RANK, Footprints

_DIGIT_BITS_MAX = 11
SORT_COUNTERS = 2 << _DIGIT_BITS_MAX
_INSERTION_SORT_MAX = 16
_SLOT_MASK = 0xFFFFFFFF  # A key has a footprint's slot in its low half.


@inline
def _bit_length(value: int) -> int:
    length = 0
    while value >> length:
        length += 1
    return length


@inline
def _scatter(source: np.ndarray, target: np.ndarray, shift: int, mask: int, starts: np.ndarray) -> None:
    for n in range(len(source)):
        digit = np.uint64(source[n] >> shift & mask)
        place = starts[digit]
        target[place], starts[digit] = source[n], place + np.uint32(1)


@inline
def _sort_roughly(keys: np.ndarray, spare: np.ndarray, counters: np.ndarray, least: int, bits: int) -> int:
    """Take `least` off the high halves, and sort by the first of `bits` bits. Return how many come after."""
    width = min(_bit_length(len(keys)) - 1, _DIGIT_BITS_MAX)
    shift, mask = 32 + max(bits - 2 * width, 0), (1 << width) - 1
    lows, highs = counters[: mask + 1], counters[mask + 1 : 2 * mask + 2]
    for digit in range(2 * mask + 2):
        counters[digit] = 0
    for n in range(len(keys)):
        keys[n] = key = keys[n] - (least << 32)
        lows[np.uint64(key >> shift & mask)] += np.uint32(1)
        highs[np.uint64(key >> shift + width)] += np.uint32(1)
    low = high = 0
    for digit in range(mask + 1):
        lows[digit], low = low, low + lows[digit]
        highs[digit], high = high, high + highs[digit]
    _scatter(keys, spare, shift, mask, lows)
    _scatter(spare, keys, shift + width, mask, highs)
    return shift


@inline
def _exact_key(footprints: Footprints, slot: int) -> int:
    rank = i64(np.float32(footprints.fields[np.uint32(slot), RANK]).view(np.int32)) & 0x7FFFFFFF
    return i64(footprints.depths[np.uint32(slot)]) << 32 | rank


@inline
def _is_before(footprints: Footprints, key: int, other: int) -> bool:
    if key >> 32 != other >> 32:
        return key < other
    return _exact_key(footprints, key & _SLOT_MASK) < _exact_key(footprints, other & _SLOT_MASK)


@inline
def _sort_exactly(footprints: Footprints, keys: np.ndarray, first: int, stop: int) -> None:
    """Shell's sort, which for a few keys is an insertion sort."""
    gap = 1
    while gap * _INSERTION_SORT_MAX < stop - first:
        gap = gap * 9 // 4 + 1
    while gap:
        for n in range(first + gap, stop):
            key, to = keys[n], n
            while to - gap >= first and _is_before(footprints, key, keys[to - gap]):
                keys[to] = keys[to - gap]
                to -= gap
            keys[to] = key
        gap = max(gap * 4 // 9, 1) if gap > 1 else 0


@inline
def sort_by_depth(
    footprints: Footprints, slots: np.ndarray, keys: np.ndarray, spare: np.ndarray, counters: np.ndarray
) -> None:
    """Put a tile's slots in order, nearest first. Ties keep the order of splats and of their files."""
    low, high, count = 1 << 31, 0, len(slots)
    for n in range(count):
        depth = i64(footprints.depths[np.uint32(slots[n])])
        keys[n], low, high = depth << 32 | slots[n], min(low, depth), max(high, depth)
    shift = 63
    if count > _INSERTION_SORT_MAX:
        shift = _sort_roughly(keys, spare[:count], counters, low, _bit_length(high - low))
    first = 0
    for stop in range(1, count + 1):
        if stop == count or keys[np.uint64(stop)] >> shift != keys[np.uint64(first)] >> shift:
            if stop - first > 1:
                _sort_exactly(footprints, keys, first, stop)
            first = stop
    for n in range(count):
        slots[n] = keys[n] & _SLOT_MASK
