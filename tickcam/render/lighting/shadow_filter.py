"""Filters a shadow map: percentage-closer filtering (PCF), and the blocker search of soft shadows (PCSS).

Positions and radii are in texels, whose centres lie on integers. Nothing blocks the light outside a map.
"""

from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import Record, floats_at
from tickcam.render.kernels.simd import LANES, Vector

WINDOW = 3 * LANES  # The most texels that a filter reads along an axis. No map is narrower.
RADIUS_MAX = (WINDOW - 1) / 2
_CELL_SHIFT = 2
_CELL = 1 << _CELL_SHIFT  # The side of a cell of the min/max map, in texels.
_CELLS_PER_RADIUS = WINDOW // 2 // _CELL

# `texels` and `min_max` are addresses, and are 0 until the map is drawn.
MAP = np.dtype([(name, "i8") for name in ("texels", "min_max", "width", "height", "is_needed")])


class FilterBox(NamedTuple):
    """A box filter around a receiver. A texel that is nearer than `depth` blocks the light."""

    u: float
    v: float
    radius_u: float
    radius_v: float
    depth: float


@kernel
def min_max_map(depth: np.ndarray) -> np.ndarray:
    """Return (2, rows, columns): the least and the greatest depth that any filter within each cell reads."""
    height, width = depth.shape
    rows = (height + _CELL - 1) // _CELL
    columns = (width + _CELL - 1) // _CELL
    border = 2 * _CELLS_PER_RADIUS
    cells = np.full((2, rows + border, columns + border), np.inf, np.float32)
    for row in range(rows):
        for column in range(columns):
            left = min(column * _CELL, width - _CELL)
            least = greatest = simd.load(depth, row * _CELL * width + left, _CELL)
            for v in range(row * _CELL + 1, min((row + 1) * _CELL, height)):
                texels = simd.load(depth, v * width + left, _CELL)
                least = simd.minimum(least, texels)
                greatest = simd.maximum(greatest, texels)
            is_whole = (row + 1) * _CELL <= height and (column + 1) * _CELL <= width
            cell = row + _CELLS_PER_RADIUS, column + _CELLS_PER_RADIUS
            cells[0][cell] = simd.reduce_min(least)
            cells[1][cell] = -simd.reduce_min(-greatest) if is_whole else np.inf
    # Dilate down the columns in place, and then along the rows.
    for row in range(rows):
        for step in range(1, border + 1):
            _extend_range(cells[0, row], cells[1, row], cells[0, row + step], cells[1, row + step])
    dilated = np.empty((2, rows, columns), np.float32)
    for row in range(rows):
        for column in range(columns):
            dilated[0, row, column] = np.inf
            dilated[1, row, column] = 0
        for step in range(border + 1):
            _extend_range(dilated[0, row], dilated[1, row], cells[0, row, step:], cells[1, row, step:])
    return dilated


@inline
def _extend_range(least: np.ndarray, greatest: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> None:
    for n in range(len(least)):
        least[n] = min(least[n], lows[n])
        greatest[n] = max(greatest[n], highs[n])


@inline
def depth_range(shadow_map: Record, u: Vector, v: Vector) -> tuple[Vector, Vector]:
    """Return bounds on the depths that any filter around each lane's point reads."""
    rows = (shadow_map.height + _CELL - 1) >> _CELL_SHIFT
    columns = (shadow_map.width + _CELL - 1) >> _CELL_SHIFT
    column = simd.to_int(simd.clamp(u + 0.5, 0, shadow_map.width - 1)) >> _CELL_SHIFT
    row = simd.to_int(simd.clamp(v + 0.5, 0, shadow_map.height - 1)) >> _CELL_SHIFT
    cells = row * columns + column
    min_max = floats_at(shadow_map.min_max)
    return simd.gather(min_max, cells), simd.gather(min_max, cells + rows * columns)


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
def pcf(shadow_map: Record, box: FilterBox, slope_u: float, slope_v: float, rise_m: float) -> float:
    """Return the blocked fraction. A receiver-plane bias prevents acne.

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
    return _sum_lanes(total) / (f32(4) * box.radius_u * box.radius_v)


@inline
def _add_blockers(
    sums: tuple[Vector, Vector], texels: np.ndarray, index: int, depth: float, weight: Vector
) -> tuple[Vector, Vector]:
    gaps = simd.maximum(depth - simd.load(texels, index, LANES), 0)
    return sums[0] + simd.where(gaps > 0, weight, 0), sums[1] + gaps * weight


@inline
def search_blockers(shadow_map: Record, box: FilterBox) -> tuple[float, float]:
    """Return the fraction of the box that blocks the light, and the mean gap to the blockers in metres."""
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
    count = _sum_lanes(counts)
    return count / (f32(4) * box.radius_u * box.radius_v), _sum_lanes(gaps) / (count + f32(1e-20))
