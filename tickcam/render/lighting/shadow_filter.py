"""Filters a shadow map: percentage-closer filtering (PCF), and the blocker search of soft shadows (PCSS).

Positions and radii are in texels, whose centres lie on integers. Nothing blocks the light outside a map.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import Record, borrow, floats_at
from tickcam.render.kernels.simd import LANES, Vector

WINDOW = 3 * LANES  # The most texels that a filter reads along an axis. No map is narrower.
RADIUS_MAX = (WINDOW - 1) / 2
_CELL_SHIFT = 2
_CELL = 1 << _CELL_SHIFT  # The side of a cell of the min/max map, in texels.
_CELLS_PER_RADIUS = WINDOW // 2 // _CELL
_SPAN_SLACK = 0.01  # Covers rounding in a position.

MAP = np.dtype(
    [
        # Addresses, which are 0 until the map is drawn. The last three stay 0 where they are of no use.
        *((name, "i8") for name in ("texels", "min_max", "clip_planes", "summed", "farthest")),
        *((name, "f4") for name in ("near_m", "step_m")),  # As in `SummedAreas`.
        *((name, "i8") for name in ("width", "height", "is_needed")),
    ]
)


class FilterBox(NamedTuple):
    """A box filter around a receiver. A texel that is nearer than `depth` blocks the light.

    The fields are all scalars, or all vectors with a box in each lane.
    """

    u: Any
    v: Any
    radius_u: Any
    radius_v: Any
    depth: Any


@inline
def _cell_range(depth: np.ndarray, row: int, column: int) -> tuple[float, float]:
    """Return a cell's least and greatest depth. The depth is infinite where it overhangs the map."""
    height, width = depth.shape
    left = min(column * _CELL, width - _CELL)
    least = greatest = simd.load(depth, row * _CELL * width + left, _CELL)
    for step in range(1, _CELL):
        texels = simd.load(depth, min(row * _CELL + step, height - 1) * width + left, _CELL)
        least = simd.minimum(least, texels)
        greatest = simd.maximum(greatest, texels)
    is_whole = (row + 1) * _CELL <= height and (column + 1) * _CELL <= width
    return simd.reduce_min(least), -simd.reduce_min(-greatest) if is_whole else f32(math.inf)


@inline
def _least_in_window(cells: np.ndarray, index: int, step: int) -> Vector:
    least = simd.load(cells, index, LANES)
    for n in range(1, 2 * _CELLS_PER_RADIUS + 1):
        least = simd.minimum(least, simd.load(cells, index + n * step, LANES))
    return least


@kernel
def min_max_map(depth: np.ndarray) -> np.ndarray:
    """Return the least depth that any filter within each cell reads, and after them minus the greatest."""
    rows = (depth.shape[0] + _CELL - 1) // _CELL
    columns = (depth.shape[1] + _CELL - 1) // _CELL
    border = _CELLS_PER_RADIUS
    stride = columns + 2 * border + 2 * LANES
    cells = np.empty((2, rows + 2 * border, stride), np.float32)
    cells[0].fill(math.inf)
    cells[1].fill(-math.inf)
    for row in range(rows):
        for column in range(columns):
            least, greatest = _cell_range(borrow(depth), row, column)
            cells[0, row + border, column + border] = least
            cells[1, row + border, column + border] = -greatest
    # A separable minimum filter. A store that runs past its row is overwritten by the next row's.
    result = np.empty(2 * rows * columns + LANES, np.float32)
    for plane in range(2):
        for row in range(rows):
            start = (plane * cells.shape[1] + row) * stride
            for index in range(start, start + stride - LANES, LANES):
                simd.store(cells, index, _least_in_window(cells, index, stride))
            for column in range(0, columns, LANES):
                least_of_all = _least_in_window(cells, start + column, 1)
                simd.store(result, (plane * rows + row) * columns + column, least_of_all)
    return result


@inline
def min_max_cells(shadow_map: Record, u: Vector, v: Vector) -> Vector:
    """Return the index of each lane's cell in the first half of a min/max map."""
    columns = (shadow_map.width + _CELL - 1) >> _CELL_SHIFT
    column = simd.to_int(simd.clamp(u + 0.5, 0, shadow_map.width - 1)) >> _CELL_SHIFT
    row = simd.to_int(simd.clamp(v + 0.5, 0, shadow_map.height - 1)) >> _CELL_SHIFT
    return row * columns + column


@inline
def depth_range(shadow_map: Record, u: Vector, v: Vector) -> tuple[Vector, Vector]:
    """Return bounds on the depths that any filter around each lane's point reads."""
    rows = (shadow_map.height + _CELL - 1) >> _CELL_SHIFT
    columns = (shadow_map.width + _CELL - 1) >> _CELL_SHIFT
    cells = min_max_cells(shadow_map, u, v)
    min_max = floats_at(shadow_map.min_max)
    return simd.gather(min_max, cells), -simd.gather(min_max, cells + rows * columns)


@inline
def _span(center: float, radius: float, size: int) -> tuple[int, int]:
    """Return the start and the stop of the texels of the map that a box overlaps."""
    start = int(max(center - radius + f32(0.5), f32(0)))
    stop = int(min(center + radius + f32(1.5), f32(size)))
    return start, stop


@inline
def _box_weights(offsets: Vector, radius: float) -> Vector:
    """Return how much of each texel lies within a box filter's radius."""
    return simd.saturate(radius + f32(0.5) - abs(offsets))


@inline
def _sum_lanes(vector: Vector) -> float:
    low, high = simd.split(vector)
    low_pair, high_pair = simd.split(low + high)
    pair = low_pair + high_pair
    return simd.lane(pair, 0) + simd.lane(pair, 1)


@inline
def _enclosing_span(center: Vector, radius: Vector, mask: Vector) -> tuple[float, float]:
    """Return the centre and the radius of the interval that holds those of the masked lanes."""
    low = simd.reduce_min(simd.where(mask, center - radius, math.inf))
    high = -simd.reduce_min(simd.where(mask, -center - radius, math.inf))
    return (low + high) * f32(0.5), (high - low) * f32(0.5) + f32(_SPAN_SLACK)


@inline
def classify_boxes(
    shadow_map: Record, boxes: FilterBox, slope_u: Vector, slope_v: Vector, mask: Vector, slack_m: Vector
) -> tuple[Vector, Vector]:
    """Return the lanes for which `pcf` would surely give nothing, and those for which it would give all.

    Neighbouring pixels read much the same texels, so these are read once, against the first lane's plane.
    That settles a floor or a table that is itself in the map, which a min/max map cannot.
    """
    u, radius_u = _enclosing_span(boxes.u, boxes.radius_u, mask)
    v, radius_v = _enclosing_span(boxes.v, boxes.radius_v, mask)
    if not max(radius_u, radius_v) < RADIUS_MAX:
        return mask & False, mask & False
    texels = floats_at(shadow_map.texels)
    width = shadow_map.width
    left, right = _span(u, radius_u, width)
    top, bottom = _span(v, radius_v, shadow_map.height)
    lane = simd.lowest_bit(simd.bitmask(mask))
    plane_u = simd.lane(slope_u, lane)
    plane_v = simd.lane(slope_v, lane)
    least = simd.full(math.inf, LANES)  # Of the depths, less the plane's change from (u, v).
    greatest = simd.full(0.0, LANES)
    for start in range(left, right, LANES):
        first = min(start, width - LANES)
        columns = simd.arange(LANES) + first
        change = (simd.to_float(columns) - u) * plane_u + (f32(top) - v) * plane_v
        chunk_least = least
        chunk_greatest = greatest
        for row in range(top, bottom):
            depths = simd.load(texels, row * width + first, LANES)
            chunk_least = simd.minimum(depths - change, chunk_least)
            chunk_greatest = simd.maximum(depths, chunk_greatest)
            change += plane_v
        least = simd.where(columns < right, chunk_least, least)
        greatest = simd.where(columns < right, chunk_greatest, greatest)

    reach_u = boxes.radius_u + 0.5
    reach_v = boxes.radius_v + 0.5
    tilt = abs(slope_u - plane_u) * reach_u + abs(slope_v - plane_v) * reach_v
    deepest = boxes.depth - ((boxes.u - u) * plane_u + (boxes.v - v) * plane_v - tilt - slack_m)
    nearest = boxes.depth - (abs(slope_u) * reach_u + abs(slope_v) * reach_v + slack_m)
    is_within = u > radius_u and u + radius_u < width - 1 and v > radius_v
    is_within &= v + radius_v < shadow_map.height - 1
    return mask & (deepest < simd.reduce_min(least)), mask & (
        nearest > -simd.reduce_min(-greatest)
    ) & is_within


@inline
def pcf(shadow_map: Record, box: FilterBox, slope_u: float, slope_v: float, rise_m: float) -> float:
    """Return the area of the box that blocks the light. A receiver-plane bias prevents acne.

    The slopes are the receiver's changes in depth from texel to texel. Away from the light its plane is
    followed for only `rise_m`, since another surface may cut it there.
    """
    texels = floats_at(shadow_map.texels)
    width = shadow_map.width
    left, right = _span(box.u, box.radius_u, width)
    top, bottom = _span(box.v, box.radius_v, shadow_map.height)
    total = simd.full(0.0, LANES)
    for start in range(left, right, LANES):
        first = min(start, width - LANES)
        columns = simd.arange(LANES) + first
        offsets_u = simd.to_float(columns) - box.u
        offsets_v = simd.full(f32(top) - box.v, LANES)
        counts = simd.full(0.0, LANES)
        for row in range(top, bottom):
            limits = simd.minimum(offsets_u * slope_u + offsets_v * slope_v, rise_m) + box.depth
            blocks = simd.load(texels, row * width + first, LANES) < limits
            counts += simd.where(blocks, _box_weights(offsets_v, box.radius_v), 0)
            offsets_v += 1
        total += simd.where(columns >= start, counts * _box_weights(offsets_u, box.radius_u), 0)
    return _sum_lanes(total)


@inline
def _add_blockers(
    sums: tuple[Vector, Vector], texels: np.ndarray, index: int, depth: float, weight: Vector
) -> tuple[Vector, Vector]:
    gaps = simd.maximum(depth - simd.load(texels, index, LANES), 0)
    return sums[0] + simd.where(gaps > 0, weight, 0), sums[1] + gaps * weight


@inline
def search_blockers(shadow_map: Record, box: FilterBox) -> tuple[float, float]:
    """Return the area of the box that blocks the light, and the integral over it of the gap in metres."""
    texels = floats_at(shadow_map.texels)
    width = shadow_map.width
    left = min(_span(box.u, box.radius_u, width)[0], width - WINDOW)
    top, bottom = _span(box.v, box.radius_v, shadow_map.height)
    zeros = simd.full(0.0, LANES)
    offsets_v = simd.full(f32(top) - box.v, LANES)
    first = second = third = zeros, zeros
    for row in range(top, bottom):
        weight = _box_weights(offsets_v, box.radius_v)
        start = row * width + left
        first = _add_blockers(first, texels, start, box.depth, weight)
        second = _add_blockers(second, texels, start + LANES, box.depth, weight)
        third = _add_blockers(third, texels, start + 2 * LANES, box.depth, weight)
        offsets_v += 1
    offsets_u = simd.to_float(simd.arange(LANES) + left) - box.u
    counts = gaps = zeros
    for sums in (first, second, third):
        weights = _box_weights(offsets_u, box.radius_u)
        counts += sums[0] * weights
        gaps += sums[1] * weights
        offsets_u += LANES
    return _sum_lanes(counts), _sum_lanes(gaps)
