"""A shadow map's summed-area table, which filters a box of any size in constant time.

It counts every caster in the box, so it serves only a receiver that lies beyond all of them, as a floor does.
An entry packs the count of casters' texels and the sum of their depths. Entries may overflow, since the
differences that give a box's sums do not.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import Record, floats_at, ints_at
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.lighting.shadow_filter import WINDOW, FilterBox, min_max_cells, min_max_map

_COUNT_BITS = (WINDOW * WINDOW).bit_length()
_DEPTH_STEPS = ((1 << 31 - _COUNT_BITS) - 1) // (WINDOW * WINDOW)


class SummedAreas(NamedTuple):
    table: np.ndarray  # (height + 2, width + 2) int32, whose last row and column are padding.
    farthest: np.ndarray  # As `min_max_map`: minus the greatest depth of the casters around each cell.
    near_m: float  # A texel's depth is this, and so many steps.
    step_m: float


@kernel
def summed_areas(depth: np.ndarray) -> SummedAreas:
    height, width = depth.shape
    negated = np.empty_like(depth)
    least = least_negated = simd.full(math.inf, LANES)
    for start in range(0, depth.size, LANES):
        first = min(start, depth.size - LANES)
        texels = simd.load(depth, first, LANES)
        own = simd.where(texels < math.inf, -texels, math.inf)
        simd.store(negated, first, own)
        least = simd.minimum(texels, least)
        least_negated = simd.minimum(own, least_negated)
    near_m = simd.reduce_min(least)
    step_m = max((-simd.reduce_min(least_negated) - near_m) / f32(_DEPTH_STEPS), f32(1e-9))
    near_m = near_m if near_m < math.inf else f32(0)
    table = np.zeros((height + 2, width + 2), np.int32)
    packed = np.empty(width, np.int32)
    for row in range(height):
        for start in range(0, width, LANES):
            first = min(start, width - LANES)
            texels = simd.load(depth, row * width + first, LANES)
            steps = simd.to_int(simd.clamp((texels - near_m) / step_m + 0.5, 0, _DEPTH_STEPS))
            simd.store(packed, first, simd.where(texels < math.inf, steps << _COUNT_BITS | 1, 0))
        in_row = 0
        for column in range(width):
            in_row += packed[column]
            table[row + 1, column + 1] = table[row, column + 1] + in_row
    return SummedAreas(table, min_max_map(negated), near_m, step_m)


@inline
def is_beyond_casters(shadow_map: Record, boxes: FilterBox) -> Vector:
    """Return the lanes for which every caster that a filter could read blocks the light."""
    return (
        -simd.gather(floats_at(shadow_map.farthest), min_max_cells(shadow_map, boxes.u, boxes.v))
        < boxes.depth
    )


@inline
def _edge(position: Vector, size: int) -> tuple[Vector, Vector]:
    """Return the number of whole texels before a position, and the fraction of the next."""
    clamped = simd.clamp(position + 0.5, 0, size)
    whole = simd.to_int(clamped)
    return whole, clamped - simd.to_float(whole)


@inline
def _strips(
    table: np.ndarray, row_start: Vector, left: Vector, right: Vector
) -> tuple[Vector, Vector, Vector]:
    """Return the sums above a row: of the columns from `left` to `right`, and of the one at each."""
    at_left, after_left = simd.gather_pairs(table, row_start + left)
    at_right, after_right = simd.gather_pairs(table, row_start + right)
    return at_right - at_left, after_left - at_left, after_right - at_right


@inline
def filter_summed(shadow_map: Record, boxes: FilterBox) -> tuple[Vector, Vector]:
    """Return the fraction of each box that casters cover, and the mean gap to them in metres."""
    table = ints_at(shadow_map.summed)
    stride = shadow_map.width + 2
    left, past_left = _edge(boxes.u - boxes.radius_u, shadow_map.width)
    right, past_right = _edge(boxes.u + boxes.radius_u, shadow_map.width)
    top, past_top = _edge(boxes.v - boxes.radius_v, shadow_map.height)
    bottom, past_bottom = _edge(boxes.v + boxes.radius_v, shadow_map.height)
    above_top = _strips(table, top * stride, left, right)
    above_bottom = _strips(table, bottom * stride, left, right)
    ones = simd.full(1.0, LANES)
    column_weights = ones, -past_left, past_right
    area = steps = simd.full(0.0, LANES)
    for first, second, row_weight in (
        (above_top, above_bottom, ones),
        (above_top, _strips(table, (top + 1) * stride, left, right), -past_top),
        (above_bottom, _strips(table, (bottom + 1) * stride, left, right), past_bottom),
    ):
        for strip in range(3):
            sums = second[strip] - first[strip]
            weight = row_weight * column_weights[strip]
            area += weight * simd.to_float(sums & (1 << _COUNT_BITS) - 1)
            steps += weight * simd.to_float(sums >> _COUNT_BITS)
    mean_m = simd.clamp(steps / area, 0, _DEPTH_STEPS) * shadow_map.step_m + shadow_map.near_m
    fraction = simd.saturate(area / (4 * boxes.radius_u * boxes.radius_v))
    return fraction, simd.where(area > 0, simd.maximum(boxes.depth - mean_m, 0), 0)
