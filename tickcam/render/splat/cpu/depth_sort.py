"""Sorts a tile's list of footprints by depth.

Two passes of a radix sort on the depths' leading bits put nearly all in place. The few that share those bits
are then sorted by their whole depths and their ranks.
"""

import numpy as np

from tickcam.render.kernels.jit import i64, inline
from tickcam.render.splat.cpu.footprints import RANK, FootprintBuffer

_DIGIT_BITS_MAX = 11
SORT_COUNTERS = 2 << _DIGIT_BITS_MAX
_INSERTION_SORT_MAX = 16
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
