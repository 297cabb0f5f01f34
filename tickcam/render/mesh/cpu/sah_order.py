"""Orders triangles by the surface area heuristic (SAH), so that meshlets and clusters have tight boxes.

Each range is split in two, between clusters or else between meshlets, where the parts' boxes have the least
area times their triangles. The candidates are sweeps along each side of the triangles' own boxes, and along
their lengths, which parts a CAD model's slivers from its small triangles.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import borrow
from tickcam.render.kernels.simd import LANES
from tickcam.render.kernels.vec3 import Float3, as_vec3, subtract

_CLUSTER = LANES * LANES  # In triangles.
# Neither part of a longer range is under an eighth of it, so the time stays within N log N.
_UNBALANCED_MAX = 1024
_LENGTH_WEIGHT = 0.01  # Of a box's squared edges, in its area, so that a thin box's length counts too.


def sah_order(corners: np.ndarray, group_bounds: Sequence[int]) -> np.ndarray:
    """Return an order of (triangles, 3, 3) float32 corners, in which each group keeps its range of rows."""
    boxes = np.stack([corners.min(axis=1), corners.max(axis=1)], axis=1)
    keys = [*boxes.reshape(-1, 6).T, (boxes[:, 1] - boxes[:, 0]).max(axis=1)]
    sweeps = np.empty((len(keys), len(boxes)), np.int32)
    costs = np.empty(len(boxes))
    is_first = np.empty(len(boxes), bool)
    spare = np.empty(len(boxes), np.int32)
    for start, stop in itertools.pairwise(group_bounds):
        for sweep, key in zip(sweeps, keys, strict=True):
            sweep[start:stop] = start + np.argsort(key[start:stop], kind="stable")
        ranges = np.array([(start, stop)], np.int64)
        while len(ranges):
            ranges = _split_ranges(boxes, sweeps, ranges, costs, is_first, spare)
    return sweeps[0]


@inline
def _grown(low: Float3, high: Float3, box: np.ndarray) -> tuple[Float3, Float3]:
    return (
        (min(low[0], box[0, 0]), min(low[1], box[0, 1]), min(low[2], box[0, 2])),
        (max(high[0], box[1, 0]), max(high[1], box[1, 1]), max(high[2], box[1, 2])),
    )


@inline
def _area(low: Float3, high: Float3) -> float:
    x, y, z = subtract(high, low)
    return x * y + y * z + z * x + _LENGTH_WEIGHT * (x + y + z) ** 2


@inline
def _best_split(
    boxes: np.ndarray, sweep: np.ndarray, start: int, stop: int, costs: np.ndarray
) -> tuple[float, int]:
    """Return the least cost of splitting a range of one sweep, and where its second part then starts."""
    step = LANES if start // _CLUSTER == (stop - 1) // _CLUSTER else _CLUSTER
    margin = (stop - start) // 8 if stop - start > _UNBALANCED_MAX else 1
    low, high = as_vec3(boxes[sweep[start], 0]), as_vec3(boxes[sweep[start], 1])
    for row in range(start, stop):
        if not row & (step - 1):
            costs[row] = _area(low, high) * (row - start)
        low, high = _grown(low, high, boxes[sweep[row]])
    best_cost = np.inf
    best_row = 0
    low, high = as_vec3(boxes[sweep[stop - 1], 0]), as_vec3(boxes[sweep[stop - 1], 1])
    for row in range(stop - 1, start + margin - 1, -1):
        low, high = _grown(low, high, boxes[sweep[row]])
        if not row & (step - 1) and stop - row >= margin:
            cost = costs[row] + _area(low, high) * (stop - row)
            if cost < best_cost or not best_row:  # A vast mesh's areas overflow.
                best_cost = cost
                best_row = row
    return best_cost, best_row


@inline
def _partition(sweep: np.ndarray, start: int, stop: int, is_first: np.ndarray, spare: np.ndarray) -> None:
    """Move the marked triangles of a range before the others. Both keep their order."""
    firsts = start
    seconds = 0
    for row in range(start, stop):
        triangle = sweep[row]
        sweep[firsts] = spare[seconds] = triangle
        firsts += is_first[triangle]
        seconds += not is_first[triangle]
    for row in range(seconds):
        sweep[firsts + row] = spare[row]


@kernel
def _split_ranges(
    boxes: np.ndarray,  # (triangles, 2, 3) float32
    sweeps: np.ndarray,  # (keys, triangles) int32: within each range, its triangles in the order of a key.
    ranges: np.ndarray,  # (N, 2) int64
    costs: np.ndarray,  # These three are scratch, with an element for each triangle.
    is_first: np.ndarray,
    spare: np.ndarray,
) -> np.ndarray:
    """Split each range that reaches into more than one meshlet, and return the parts."""
    boxes, sweeps, costs, is_first, spare = borrow((boxes, sweeps, costs, is_first, spare))
    parts = np.empty((2 * len(ranges), 2), np.int64)
    count = 0
    for number in range(len(ranges)):
        start, stop = ranges[number, 0], ranges[number, 1]
        if start // LANES >= (stop - 1) // LANES:
            continue
        best_cost = np.inf
        best_key = middle = 0
        for key in range(len(sweeps)):
            cost, row = _best_split(boxes, sweeps[key], start, stop, costs)
            if cost < best_cost or not key:
                best_cost, best_key, middle = cost, key, row
        for row in range(start, stop):
            is_first[sweeps[best_key, row]] = row < middle
        for key in range(len(sweeps)):
            _partition(sweeps[key], start, stop, is_first, spare)
        parts[count, 0], parts[count, 1] = start, middle
        parts[count + 1, 0], parts[count + 1, 1] = middle, stop
        count += 2
    return parts[:count]
