"""Builds a bounding volume hierarchy with eight children to a node, over boxes of any kind of item.

`arrange` decides the shape of the tree and `fit` computes its bounds, so items that move need only `fit`.

A *box* is a row of eight float32: its low corner, a spare, its negated high corner, a spare. The union of two
is then one `minimum`. A *node* is seven rows of eight: low x, y, z and high x, y, z of each child, then the
children. A child is a node's number, or `~n` for leaf n. Node 0 is the root.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import (
    borrow,
)
from tickcam.render.kernels.simd import LANES

BOX_WORDS = 8
HIGH = 4  # Where a box's negated high corner starts.
CHILDREN_ROW = 6
NODE_WORDS = (CHILDREN_ROW + 1) * LANES

# Below this depth ranges are simply halved, which bounds the depth for any input: a level then divides a
# range by eight, and there are under 2**31 items.
_CAREFUL_DEPTH = 20
DEPTH_MAX = _CAREFUL_DEPTH + 12

_BINS = 16
# Items are told apart by x, y, z and size. Without the last, one large Gaussian swells every box above it.
_KEYS = 4
_SIZE = 3
# One split turns a part of two leaves into leaves, which spares a whole node that would be nearly empty.
_SMALL_PART_WEIGHT = 3
_NO_CHILD = -(2**31)
# Bounds grow by this share of their coordinates, which covers all rounding in the tests against them.
_PADDING = np.float32(2e-6)
_INF = np.float32(np.inf)


class Layout(NamedTuple):
    children: np.ndarray  # (nodes, 8) int32; a node comes before its children.
    leaves: np.ndarray  # (leaves, 2) int32: the start and end of each in `order`.
    order: np.ndarray  # (items,) int32.

    def members(self) -> np.ndarray:
        """Return the (leaves, 8) items of each leaf; the last is repeated in a leaf that is not full."""
        places = self.leaves[:, :1] + np.arange(LANES, dtype=np.int32)
        return self.order[np.minimum(places, self.leaves[:, 1:] - 1, out=places)]


class Tree(NamedTuple):
    """The items of an asset, in its own frame."""

    nodes: np.ndarray  # (nodes, 7, 8) int32, the bounds as bits. A splat's come in pairs.
    leaves: np.ndarray  # (leaves, rows, 8) int32; the kind of item decides what the rows hold.
    bounds: np.ndarray  # (2, 3) float64: the low and the high corner.


class _Bins(NamedTuple):
    boxes: np.ndarray  # (keys * bins, 8)
    counts: np.ndarray  # (keys * bins,)
    costs_above: np.ndarray  # (bins,)


@inline
def _box(boxes: np.ndarray, index: int) -> simd.Vector:
    return simd.load(boxes, index * BOX_WORDS, BOX_WORDS)


@inline
def _keys(boxes: np.ndarray, index: int) -> simd.Vector:
    return simd.load(boxes, index * BOX_WORDS, _KEYS) - simd.load(boxes, index * BOX_WORDS + HIGH, _KEYS)


@inline
def _bins_of(keys: simd.Vector, lowest: simd.Vector, scale: simd.Vector) -> simd.Vector:
    return simd.to_int(simd.minimum(simd.maximum((keys - lowest) * scale, 0), _BINS - 1))


@inline
def _area(box: simd.Vector) -> float:
    x = simd.lane(box, 0) + simd.lane(box, HIGH)
    y = simd.lane(box, 1) + simd.lane(box, HIGH + 1)
    z = simd.lane(box, 2) + simd.lane(box, HIGH + 2)
    return x * y + y * z + z * x


@inline
def _cost(box: simd.Vector, count: int) -> float:
    """The surface area heuristic, for leaves that cost the same however full they are."""
    return _area(box) * f32((count + LANES - 1) // LANES)


@inline
def _union(boxes: np.ndarray, start: int, end: int) -> simd.Vector:
    box = simd.full(_INF, BOX_WORDS)
    for index in range(start, end):
        box = simd.minimum(_box(boxes, index), box)
    return box


@inline
def _fill_bins(boxes: np.ndarray, start: int, end: int, bins: _Bins) -> tuple[simd.Vector, simd.Vector]:
    """Return the offset and scale that take an item's keys to its bins."""
    lowest, highest = simd.full(_INF, _KEYS), simd.full(-_INF, _KEYS)
    for index in range(start, end):
        keys = _keys(boxes, index)
        lowest, highest = simd.minimum(keys, lowest), simd.maximum(keys, highest)
    scale = _BINS / simd.maximum(highest - lowest, 1e-30)
    for slot in range(_KEYS * _BINS):
        simd.store(bins.boxes, slot * BOX_WORDS, simd.full(_INF, BOX_WORDS))
        bins.counts[slot] = 0
    for index in range(start, end):
        box, chosen = _box(boxes, index), _bins_of(_keys(boxes, index), lowest, scale)
        for key in range(_KEYS):
            slot = key * _BINS + simd.lane(chosen, key)
            simd.store(bins.boxes, slot * BOX_WORDS, simd.minimum(box, _box(bins.boxes, slot)))
            bins.counts[np.uint64(slot)] += 1
    return lowest, scale


@inline
def _cheapest_cut(bins: _Bins, total: int) -> tuple[int, int]:
    """Return a key, or -1 if none tells the items apart, and the first bin above the cut."""
    best_cost, best_key, best_cut = _INF, -1, 0
    for key in range(_KEYS):
        box, count = simd.full(_INF, BOX_WORDS), 0
        for cut in range(_BINS - 1, 0, -1):
            box = simd.minimum(_box(bins.boxes, key * _BINS + cut), box)
            count += bins.counts[key * _BINS + cut]
            bins.costs_above[cut] = _cost(box, count)
        box, count = simd.full(_INF, BOX_WORDS), 0
        for cut in range(1, _BINS):
            box = simd.minimum(_box(bins.boxes, key * _BINS + cut - 1), box)
            count += bins.counts[key * _BINS + cut - 1]
            cost = _cost(box, count) + bins.costs_above[cut]
            if 0 < count < total and cost < best_cost:
                best_cost, best_key, best_cut = cost, key, cut
    return best_key, best_cut


@inline
def _split(boxes: np.ndarray, order: np.ndarray, start: int, end: int, bins: _Bins) -> int:
    """Reorder a range into two parts, and return where the second starts."""
    lowest, scale = _fill_bins(boxes, start, end, bins)
    key, cut = _cheapest_cut(bins, end - start)
    middle = start
    if key >= 0:
        for index in range(start, end):  # Swapping every item spares a branch that cannot be predicted.
            below = simd.bitmask(_bins_of(_keys(boxes, index), lowest, scale) < cut) >> key & 1
            box = _box(boxes, index)
            simd.store(boxes, index * BOX_WORDS, _box(boxes, middle))
            simd.store(boxes, middle * BOX_WORDS, box)
            order[index], order[middle] = order[middle], order[index]
            middle += below
    return middle if start < middle < end else (start + end) // 2


@inline
def _divide(
    boxes: np.ndarray, order: np.ndarray, parts: np.ndarray, weights: np.ndarray, careful: bool, bins: _Bins
) -> int:
    """Split `parts[0]`, and then always the heaviest part, until a node is full. Return their number."""
    weights[0] = 0
    for count in range(1, LANES):
        heaviest = -1
        for part in range(count):
            too_many = parts[part, 1] - parts[part, 0] > LANES
            if too_many and (heaviest < 0 or weights[part] > weights[heaviest]):
                heaviest = part
        if heaviest < 0:
            return count
        start, end = parts[heaviest, 0], parts[heaviest, 1]
        middle = _split(boxes, order, start, end, bins) if careful else (start + end) // 2
        parts[heaviest, 1], parts[count, 0], parts[count, 1] = middle, middle, end
        for part in (heaviest, count):
            start, end = parts[part, 0], parts[part, 1]
            weights[part] = _area(_union(boxes, start, end)) if careful else f32(end - start)
            if end - start <= 2 * LANES:
                weights[part] *= _SMALL_PART_WEIGHT
    return LANES


@kernel
def _arrange(boxes: np.ndarray, leaf_size: int, layout: Layout, bins: _Bins) -> tuple[int, int]:
    boxes, layout, bins = borrow((boxes, layout, bins))
    for index in range(len(boxes)):
        size = -min(
            boxes[index, 0] + boxes[index, HIGH],
            boxes[index, 1] + boxes[index, HIGH + 1],
            boxes[index, 2] + boxes[index, HIGH + 2],
        )
        boxes[index, _SIZE], boxes[index, HIGH + _SIZE] = size, 0
    parts, weights = np.empty((LANES, 2), np.int64), np.empty(LANES, np.float32)
    pending = [(0, 0, len(boxes), 0)]
    nodes, leaves = 1, 0
    while pending:
        node, start, end, depth = pending.pop()
        if leaf_size == 1 and end - start <= LANES:
            count = end - start
            for part in range(count):
                parts[part, 0], parts[part, 1] = start + part, start + part + 1
        else:
            parts[0, 0], parts[0, 1] = start, end
            count = _divide(boxes, layout.order, parts, weights, depth < _CAREFUL_DEPTH, bins)
        for part in range(LANES):
            if part >= count:
                layout.children[node, part] = _NO_CHILD
            elif parts[part, 1] - parts[part, 0] <= leaf_size:
                layout.children[node, part] = ~leaves
                layout.leaves[leaves, 0], layout.leaves[leaves, 1] = parts[part, 0], parts[part, 1]
                leaves += 1
            else:
                layout.children[node, part] = nodes
                pending.append((nodes, parts[part, 0], parts[part, 1], depth + 1))
                nodes += 1
    return nodes, leaves


def arrange(boxes: np.ndarray, leaf_size: int) -> Layout:
    """Group one box or more into leaves of 1 or of up to `LANES`, and sort `boxes` by `order` in place."""
    count = len(boxes)
    # With wide leaves a node has eight children, or else is childless but for leaves of nine items or more.
    nodes_max = count if leaf_size == 1 else count // 3 + 1
    room = Layout(
        np.empty((nodes_max, LANES), np.int32),
        np.empty((count, 2), np.int32),
        np.arange(count, dtype=np.int32),
    )
    bins = _Bins(
        np.empty((_KEYS * _BINS, BOX_WORDS), np.float32),
        np.empty(_KEYS * _BINS, np.int64),
        np.empty(_BINS, np.float32),
    )
    nodes, leaves = _arrange(boxes, leaf_size, room, bins)
    return Layout(room.children[:nodes], room.leaves[:leaves], room.order)


@inline
def _write_bounds(rows: np.ndarray, slot: int, box: simd.Vector) -> None:
    largest = f32(1e-20)
    for axis in range(3):
        largest = max(largest, abs(simd.lane(box, axis)), abs(simd.lane(box, HIGH + axis)))
    padded = box - min(largest, f32(1e38)) * _PADDING
    low, high = simd.as_int(padded), simd.as_int(-padded)
    for axis in range(3):
        rows[axis, slot], rows[3 + axis, slot] = simd.lane(low, axis), simd.lane(high, HIGH + axis)


@kernel
def _fit(layout: Layout, boxes: np.ndarray, nodes: np.ndarray, unions: np.ndarray) -> None:
    boxes, nodes, unions = borrow((boxes, nodes, unions))
    for version in range(len(boxes)):
        items = boxes[version]
        for node in range(len(layout.children) - 1, -1, -1):
            rows, union = nodes[version, node], simd.full(_INF, BOX_WORDS)
            for slot in range(LANES):
                child = layout.children[node, slot]
                if child == _NO_CHILD:  # No ray enters an inverted box, but the child is a safe one even so.
                    box, child = simd.full(_INF, BOX_WORDS), ~0
                elif child < 0:
                    box = _union(items, layout.leaves[~child, 0], layout.leaves[~child, 1])
                else:
                    box = _box(unions, child)
                _write_bounds(rows, slot, box)
                rows[CHILDREN_ROW, slot] = child
                union = simd.minimum(box, union)
            simd.store(unions, node * BOX_WORDS, union)


def fit(layout: Layout, boxes: np.ndarray) -> np.ndarray:
    """Map (versions, items, 8) boxes, sorted by `layout.order`, to (versions, nodes, 7, 8) nodes."""
    nodes = aligned_words(len(boxes), len(layout.children), CHILDREN_ROW + 1, LANES)
    _fit(layout, boxes, nodes, np.empty((len(layout.children), BOX_WORDS), np.float32))
    return nodes


def bounds_of(nodes: np.ndarray) -> np.ndarray:
    """Return the (2, 3) corners of a whole tree."""
    root = nodes[0].view(np.float32)
    return np.array([root[:3].min(axis=1), root[3:CHILDREN_ROW].max(axis=1)], np.float64)


_CACHE_LINE_BYTES = 64


def aligned_words(*shape: int) -> np.ndarray:
    """Return an unfilled int32 array in which no row of `LANES` straddles two cache lines."""
    count = math.prod(shape)
    spare = np.empty(count + _CACHE_LINE_BYTES // 4, np.int32)
    start = -spare.ctypes.data % _CACHE_LINE_BYTES // 4
    return spare[start : start + count].reshape(shape)
