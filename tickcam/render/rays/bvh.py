"""Builds and refits an 8-wide bounding volume hierarchy (BVH) over the boxes of any kind of item.

`build_topology` groups the items by the binned surface area heuristic (SAH). `fit_nodes` then computes the
bounds bottom-up, so a refit of items that have moved is `fit_nodes` alone.

A box is a row of eight float32: the low corner, a spare, the negated high corner, a spare. The union of two
boxes is then one `minimum`. A node is seven rows of eight words, one column for each child: low x, y, z, high
x, y, z, and the child itself, which is a node's index or `~n` for leaf n. Node 0 is the root.
"""

from typing import NamedTuple

import numpy as np

from tickcam.render.height_grid import HeightGrid
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import aligned_zeros, borrow
from tickcam.render.kernels.simd import LANES

BOX_WORDS = 8
HIGH = 4  # The offset of the negated high corner in a box.
CHILDREN_ROW = 6
NODE_WORDS = (CHILDREN_ROW + 1) * LANES

# Deeper than this, ranges are split in the middle and not by SAH. That bounds the depth for any input: each
# further level divides a range by eight, and there are under 2**31 items.
_SAH_DEPTH_MAX = 20
DEPTH_MAX = _SAH_DEPTH_MAX + 12

_BINS = 16
# Items are binned along x, y, z and size. Without size, one large Gaussian inflates every box above it.
_SPLIT_AXES = 4
_SIZE_AXIS = 3
# Favours splitting a range that fits two leaves, which saves a whole node that would be nearly empty.
_SMALL_RANGE_WEIGHT = 3
_NO_CHILD = -(2**31)
# Bounds are padded by this fraction of their largest coordinate, to cover rounding in the ray-box test.
_PADDING = np.float32(2e-6)
_INF = np.float32(np.inf)


class BvhTopology(NamedTuple):
    """Which items share a leaf and which leaves share a node, without any bounds."""

    children: np.ndarray  # (nodes, 8) int32; a node comes before its children.
    leaves: np.ndarray  # (leaves, 2) int32: the start and end of each in `order`.
    order: np.ndarray  # (items,) int32.

    def leaf_items(self) -> np.ndarray:
        """Return the (leaves, 8) items of each leaf. A leaf that is not full repeats its last item."""
        positions = self.leaves[:, :1] + np.arange(LANES, dtype=np.int32)
        return self.order[np.minimum(positions, self.leaves[:, 1:] - 1, out=positions)]


class Bvh(NamedTuple):
    """The bottom-level BVH of a mesh, a height field or a splat, in the asset's own frame."""

    nodes: np.ndarray  # (nodes, 7, 8) int32, with the bounds as float32 bits. A splat's nodes come in pairs.
    leaves: np.ndarray  # int32, laid out by the kind of item.
    bounds: np.ndarray  # (2, 3) float64: the low and the high corner.
    grid: HeightGrid | None = None  # The vertices that a height field's leaves index.
    colors: np.ndarray | None = (
        None  # (leaves, 8) int32: each triangle's red, green and blue, low byte first.
    )


class _Bins(NamedTuple):
    """Scratch arrays of the binned SAH."""

    boxes: np.ndarray  # (split axes * bins, 8)
    counts: np.ndarray  # (split axes * bins,)
    costs_above: np.ndarray  # (bins,): the cost of each bin together with all higher ones.


@inline
def _load_box(boxes: np.ndarray, index: int) -> simd.Vector:
    return simd.load(boxes, index * BOX_WORDS, BOX_WORDS)


@inline
def _split_keys(boxes: np.ndarray, index: int) -> simd.Vector:
    """Return twice the box's centre, and its size."""
    low = simd.load(boxes, index * BOX_WORDS, _SPLIT_AXES)
    return low - simd.load(boxes, index * BOX_WORDS + HIGH, _SPLIT_AXES)


@inline
def _bin_indices(keys: simd.Vector, lowest: simd.Vector, scale: simd.Vector) -> simd.Vector:
    return simd.to_int(simd.clamp((keys - lowest) * scale, 0, _BINS - 1))


@inline
def _half_area(box: simd.Vector) -> float:
    x = simd.lane(box, 0) + simd.lane(box, HIGH)
    y = simd.lane(box, 1) + simd.lane(box, HIGH + 1)
    z = simd.lane(box, 2) + simd.lane(box, HIGH + 2)
    return x * y + y * z + z * x


@inline
def _sah_cost(box: simd.Vector, count: int) -> float:
    """Count leaves and not items, since a SIMD leaf costs the same however full it is."""
    return _half_area(box) * f32((count + LANES - 1) // LANES)


@inline
def _union(boxes: np.ndarray, start: int, end: int) -> simd.Vector:
    box = simd.full(_INF, BOX_WORDS)
    for index in range(start, end):
        box = simd.minimum(_load_box(boxes, index), box)
    return box


@inline
def _fill_bins(boxes: np.ndarray, start: int, end: int, bins: _Bins) -> tuple[simd.Vector, simd.Vector]:
    """Bin a range of items along every split axis. Return the offset and scale that map keys to bins."""
    lowest = simd.full(_INF, _SPLIT_AXES)
    highest = simd.full(-_INF, _SPLIT_AXES)
    for index in range(start, end):
        keys = _split_keys(boxes, index)
        lowest = simd.minimum(keys, lowest)
        highest = simd.maximum(keys, highest)
    scale = _BINS / simd.maximum(highest - lowest, 1e-30)
    for slot in range(_SPLIT_AXES * _BINS):
        simd.store(bins.boxes, slot * BOX_WORDS, simd.full(_INF, BOX_WORDS))
        bins.counts[slot] = 0
    for index in range(start, end):
        box = _load_box(boxes, index)
        item_bins = _bin_indices(_split_keys(boxes, index), lowest, scale)
        for axis in range(_SPLIT_AXES):
            slot = axis * _BINS + simd.lane(item_bins, axis)
            simd.store(bins.boxes, slot * BOX_WORDS, simd.minimum(box, _load_box(bins.boxes, slot)))
            bins.counts[np.uint64(slot)] += 1
    return lowest, scale


@inline
def _best_split(bins: _Bins, total: int) -> tuple[int, int]:
    """Return the cheapest split's axis (-1 if no axis separates the items) and the first bin above it."""
    best_cost = _INF
    best_axis = -1
    best_bin = 0
    for axis in range(_SPLIT_AXES):
        box = simd.full(_INF, BOX_WORDS)
        count = 0
        for split in range(_BINS - 1, 0, -1):
            box = simd.minimum(_load_box(bins.boxes, axis * _BINS + split), box)
            count += bins.counts[axis * _BINS + split]
            bins.costs_above[split] = _sah_cost(box, count)
        box = simd.full(_INF, BOX_WORDS)
        count = 0
        for split in range(1, _BINS):
            box = simd.minimum(_load_box(bins.boxes, axis * _BINS + split - 1), box)
            count += bins.counts[axis * _BINS + split - 1]
            cost = _sah_cost(box, count) + bins.costs_above[split]
            if 0 < count < total and cost < best_cost:
                best_cost = cost
                best_axis = axis
                best_bin = split
    return best_axis, best_bin


@inline
def _partition(boxes: np.ndarray, order: np.ndarray, start: int, end: int, bins: _Bins) -> int:
    """Partition a range in place at its best split, and return where the second part starts."""
    lowest, scale = _fill_bins(boxes, start, end, bins)
    axis, split = _best_split(bins, end - start)
    middle = start
    if axis >= 0:
        for index in range(start, end):  # Swapping every item avoids an unpredictable branch.
            is_below = (
                simd.bitmask(_bin_indices(_split_keys(boxes, index), lowest, scale) < split) >> axis & 1
            )
            box = _load_box(boxes, index)
            simd.store(boxes, index * BOX_WORDS, _load_box(boxes, middle))
            simd.store(boxes, middle * BOX_WORDS, box)
            order[index], order[middle] = order[middle], order[index]
            middle += is_below
    return middle if start < middle < end else (start + end) // 2


@inline
def _split_into_children(
    boxes: np.ndarray, order: np.ndarray, ranges: np.ndarray, weights: np.ndarray, use_sah: bool, bins: _Bins
) -> int:
    """Split `ranges[0]`, then always the heaviest range, until a node is full. Return how many there are."""
    weights[0] = 0
    for count in range(1, LANES):
        heaviest = -1
        for slot in range(count):
            exceeds_leaf = ranges[slot, 1] - ranges[slot, 0] > LANES
            if exceeds_leaf and (heaviest < 0 or weights[slot] > weights[heaviest]):
                heaviest = slot
        if heaviest < 0:
            return count
        start = ranges[heaviest, 0]
        end = ranges[heaviest, 1]
        middle = _partition(boxes, order, start, end, bins) if use_sah else (start + end) // 2
        ranges[heaviest, 1] = middle
        ranges[count, 0] = middle
        ranges[count, 1] = end
        for slot in (heaviest, count):
            start = ranges[slot, 0]
            end = ranges[slot, 1]
            weights[slot] = _half_area(_union(boxes, start, end)) if use_sah else f32(end - start)
            if end - start <= 2 * LANES:
                weights[slot] *= _SMALL_RANGE_WEIGHT
    return LANES


@kernel
def _build_topology(boxes: np.ndarray, leaf_size: int, topology: BvhTopology, bins: _Bins) -> tuple[int, int]:
    """Fill `topology` top-down, and return how many nodes and leaves it has."""
    boxes, topology, bins = borrow((boxes, topology, bins))
    for index in range(len(boxes)):
        boxes[index, _SIZE_AXIS] = -min(
            boxes[index, 0] + boxes[index, HIGH],
            boxes[index, 1] + boxes[index, HIGH + 1],
            boxes[index, 2] + boxes[index, HIGH + 2],
        )
        boxes[index, HIGH + _SIZE_AXIS] = 0
    ranges = np.empty((LANES, 2), np.int64)
    weights = np.empty(LANES, np.float32)
    pending = [(0, 0, len(boxes), 0)]
    node_count = 1
    leaf_count = 0
    while pending:
        node, start, end, depth = pending.pop()
        if leaf_size == 1 and end - start <= LANES:
            count = end - start
            for slot in range(count):
                ranges[slot, 0] = start + slot
                ranges[slot, 1] = start + slot + 1
        else:
            ranges[0, 0] = start
            ranges[0, 1] = end
            count = _split_into_children(boxes, topology.order, ranges, weights, depth < _SAH_DEPTH_MAX, bins)
        for slot in range(LANES):
            if slot >= count:
                topology.children[node, slot] = _NO_CHILD
            elif ranges[slot, 1] - ranges[slot, 0] <= leaf_size:
                topology.children[node, slot] = ~leaf_count
                topology.leaves[leaf_count, 0] = ranges[slot, 0]
                topology.leaves[leaf_count, 1] = ranges[slot, 1]
                leaf_count += 1
            else:
                topology.children[node, slot] = node_count
                pending.append((node_count, ranges[slot, 0], ranges[slot, 1], depth + 1))
                node_count += 1
    return node_count, leaf_count


def build_topology(boxes: np.ndarray, leaf_size: int) -> BvhTopology:
    """Group one box or more into leaves of 1 or of up to `LANES`, and sort `boxes` by `order` in place."""
    count = len(boxes)
    # With wide leaves, a node either has eight children or has only leaves, of nine items or more in all.
    nodes_max = count if leaf_size == 1 else count // 3 + 1
    topology = BvhTopology(
        np.empty((nodes_max, LANES), np.int32),
        np.empty((count, 2), np.int32),
        np.arange(count, dtype=np.int32),
    )
    bins = _Bins(
        np.empty((_SPLIT_AXES * _BINS, BOX_WORDS), np.float32),
        np.empty(_SPLIT_AXES * _BINS, np.int64),
        np.empty(_BINS, np.float32),
    )
    node_count, leaf_count = _build_topology(boxes, leaf_size, topology, bins)
    return BvhTopology(topology.children[:node_count], topology.leaves[:leaf_count], topology.order)


@inline
def _write_bounds(rows: np.ndarray, slot: int, box: simd.Vector) -> None:
    largest = f32(1e-20)
    for axis in range(3):
        largest = max(largest, abs(simd.lane(box, axis)), abs(simd.lane(box, HIGH + axis)))
    padded = box - min(largest, f32(1e38)) * _PADDING
    low = simd.as_int(padded)
    high = simd.as_int(-padded)
    for axis in range(3):
        rows[axis, slot] = simd.lane(low, axis)
        rows[3 + axis, slot] = simd.lane(high, HIGH + axis)


@kernel
def _fit_nodes(topology: BvhTopology, boxes: np.ndarray, nodes: np.ndarray, unions: np.ndarray) -> None:
    boxes, nodes, unions = borrow((boxes, nodes, unions))
    for version in range(len(boxes)):
        items = boxes[version]
        for node in range(len(topology.children) - 1, -1, -1):
            rows = nodes[version, node]
            union = simd.full(_INF, BOX_WORDS)
            for slot in range(LANES):
                child = topology.children[node, slot]
                if child == _NO_CHILD:
                    box = simd.full(_INF, BOX_WORDS)
                    child = ~0  # No ray enters an inverted box, but leaf 0 would be safe to read.
                elif child < 0:
                    box = _union(items, topology.leaves[~child, 0], topology.leaves[~child, 1])
                else:
                    box = _load_box(unions, child)
                _write_bounds(rows, slot, box)
                rows[CHILDREN_ROW, slot] = child
                union = simd.minimum(box, union)
            simd.store(unions, node * BOX_WORDS, union)


def fit_nodes(topology: BvhTopology, boxes: np.ndarray) -> np.ndarray:
    """Map (versions, items, 8) boxes, sorted by `topology.order`, to (versions, nodes, 7, 8) nodes."""
    nodes = aligned_zeros((len(boxes), len(topology.children), CHILDREN_ROW + 1, LANES), np.int32)
    _fit_nodes(topology, boxes, nodes, np.empty((len(topology.children), BOX_WORDS), np.float32))
    return nodes


def root_bounds(nodes: np.ndarray) -> np.ndarray:
    """Return the (2, 3) low and high corners around all of a BVH."""
    root = nodes[0].view(np.float32)
    return np.array([root[:3].min(axis=1), root[3:CHILDREN_ROW].max(axis=1)], np.float64)


def padded_bounds(box: np.ndarray) -> np.ndarray:
    """Return the (2, 3) corners of a box, padded as in a node."""
    corners = np.array([box[:3], -box[HIGH : HIGH + 3]], np.float64)
    padding = np.abs(corners).max() * _PADDING
    return corners + np.array([[-padding], [padding]])


def total_half_area(nodes: np.ndarray) -> float:
    """Return half the surface area of all boxes, which is proportional to the work of a random ray."""
    rows = nodes[:, :CHILDREN_ROW].view(np.float32).astype(np.float64)
    x, y, z = np.maximum(rows[:, 3:] - rows[:, :3], 0).swapaxes(0, 1)
    return float((x * y + y * z + z * x).sum())
