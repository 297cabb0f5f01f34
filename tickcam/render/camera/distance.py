"""Takes range and object from a view's nearest pixel, and follows that surface's slope to the exact ray."""

from typing import NamedTuple

import numpy as np

from tickcam.render.backend import NOTHING
from tickcam.render.camera.lookup import Rays, Record, confine, project
from tickcam.render.camera.records import LANES, Frame
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline
from tickcam.render.kernels.pointers import floats_at, ints_at
from tickcam.render.kernels.simd import Vector

# On a plane, inverse depth changes by equal steps. Both limits are shares of it.
BEND_MAX = 1e-3  # Steps that differ by more cross an edge.
GENTLE_STEP_MAX = 1e-2  # Larger ones count only within one object, lest a sliver happen to lie halfway.


class _Nearest(NamedTuple):
    index: Vector
    inverse_depth: Vector
    object: Vector


@inline
def _step(source: Record, nearest: _Nearest, offset: int) -> Vector:
    return 1.0 / simd.gather(floats_at(source.depth), nearest.index + offset) - nearest.inverse_depth


@inline
def _is_joined(source: Record, nearest: _Nearest, offset: int, step: Vector) -> Vector:
    """Tell where a neighbour may lie on the same surface. Gathers are slow, and most steps are gentle."""
    joined = abs(step) <= nearest.inverse_depth * GENTLE_STEP_MAX
    if simd.bitmask(~joined):
        joined |= simd.gather(ints_at(source.objects), nearest.index + offset) == nearest.object
    return joined


@inline
def _slope(source: Record, nearest: _Nearest, stride: int) -> Vector:
    """Return the change of inverse depth per pixel, where three pixels in a line agree on it, or else 0."""
    after, before = _step(source, nearest, stride), -_step(source, nearest, -stride)
    bend_max, mean = nearest.inverse_depth * BEND_MAX, (after + before) * 0.5
    straight = abs(after - before) <= bend_max
    gentle = straight & (abs(mean) <= nearest.inverse_depth * GENTLE_STEP_MAX)
    if not simd.bitmask(~gentle):
        return mean
    same_after, same_before = (
        _is_joined(source, nearest, stride, after),
        _is_joined(source, nearest, -stride, before),
    )
    goes_on = same_after & (abs(_step(source, nearest, 2 * stride) - after * 2.0) <= bend_max)
    goes_back = same_before & (abs(_step(source, nearest, -2 * stride) + before * 2.0) <= bend_max)
    one_sided = simd.where(goes_on, after, simd.where(goes_back, before, 0.0))
    return simd.where(gentle | (straight & same_after & same_before), mean, one_sided)


@inline
def measure_span(span: Record, source: Record, rays: Rays, ranges: np.ndarray, objects: np.ndarray) -> None:
    """Write the pixels that the span owns into a row's scratch."""
    for x in range(span.own_left, span.own_right, LANES):
        place, inside = confine(project(span, rays, x), source)
        u, v = simd.floor(place.u + 0.5), simd.floor(place.v + 0.5)
        index = simd.to_int(v) * source.columns + simd.to_int(u)
        inverse = 1.0 / simd.gather(floats_at(source.depth), index)
        nearest = _Nearest(index, inverse, simd.gather(ints_at(source.objects), index))
        moved = inverse + (place.u - u) * _slope(source, nearest, 1)
        moved += (place.v - v) * _slope(source, nearest, source.columns)
        range_m = place.per_z / simd.where(moved > 0.0, moved, inverse)  # A plane ends at its horizon.
        ours = inside & (simd.arange(LANES) < span.own_right - x)
        if simd.bitmask(~ours):  # These become masked stores, which are slow on Zen.
            simd.store(ranges, x, simd.where(ours, range_m, simd.load(ranges, x, LANES)))
            simd.store(objects, x, simd.where(ours, nearest.object, simd.load(objects, x, LANES)))
        else:
            simd.store(ranges, x, range_m)
            simd.store(objects, x, nearest.object)


@inline
def apply_limits(
    frame: Frame, rays: Rays, ranges: np.ndarray, depths: np.ndarray, objects: np.ndarray
) -> None:
    """Finish a row's scratch: derive its depths, and mark what is too near or too far."""
    for x in range(0, frame.width, LANES):
        range_m, z = simd.load(ranges, x, LANES), simd.load(rays.values, x + 2 * rays.stride, LANES)
        limited = range_m if frame.limits_range else range_m * z
        beyond = limited > frame.far_m
        range_m = simd.where(beyond, f32(np.inf), simd.where(limited < frame.near_m, f32(-np.inf), range_m))
        simd.store(ranges, x, range_m)
        simd.store(depths, x, simd.where(z > 0.0, range_m * z, f32(np.nan)))
        if simd.bitmask(beyond):
            simd.store(objects, x, simd.where(beyond, NOTHING, simd.load(objects, x, LANES)))
