"""Front-to-back BVH traversal with an explicit stack, which yields one leaf at a time.

A stack entry is an int64: the float32 bits of a child's distance in the high half, and the child in the low.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline
from tickcam.render.kernels.pointers import Pointer, load_floats
from tickcam.render.kernels.simd import LANES, float_bits, popcount
from tickcam.render.kernels.vec3 import Float3, dot, multiply, subtract
from tickcam.render.rays.bvh import CHILDREN_ROW, DEPTH_MAX, NODE_WORDS

# Each level of a descent leaves at most seven siblings on the stack.
STACK_MAX = DEPTH_MAX * (LANES - 1) + 1
DONE = -1

# Makes the slab test conservative: rounding must never make a ray miss a box whose contents it hits.
SLAB_SLACK = np.float32(1 + 1e-6)
_HIGH_ROWS = 3 * LANES  # The offset from a node's low bounds to its high bounds.


class SlabRay(NamedTuple):
    """A ray, precomputed for the slab test: it reaches the plane at x at distance x * inverse - offset."""

    inverse: Float3
    offset: Float3
    entry_rows: Float3  # For each axis, the offset in a node of the planes that the ray crosses first,
    exit_rows: Float3  # and of those that it crosses last.


class DepthAxis(NamedTuple):
    """Gives a point's depth: the distance along a ray to the point's projection onto it."""

    origin: Float3
    gradient: Float3


@inline
def depth_axis(origin: Float3, direction: Float3) -> DepthAxis:
    inverse = f32(1) / dot(direction, direction)  # In a scaled splat's frame, the length is not 1.
    return DepthAxis(origin, multiply(direction, (inverse, inverse, inverse)))


@inline
def depths_along(points: Float3, axis: DepthAxis) -> simd.Vector:
    return dot(subtract(points, axis.origin), axis.gradient)


@inline
def _slab_axis(direction: float, axis: int) -> tuple[float, int, int]:
    """Return one axis of a `SlabRay`: the inverse, the entry row and the exit row."""
    # A finite inverse avoids 0 * inf for a ray that lies along an axis.
    inverse = f32(1) / math.copysign(max(abs(direction), f32(1e-20)), direction)
    swap = (float_bits(inverse) >> 31) & _HIGH_ROWS
    return inverse, axis * LANES + swap, axis * LANES + _HIGH_ROWS - swap


@inline
def begin(origin: Float3, direction: Float3, stack: Pointer) -> tuple[SlabRay, int]:
    """Push the root. Return the precomputed ray and the stack's size."""
    x, y, z = _slab_axis(direction[0], 0), _slab_axis(direction[1], 1), _slab_axis(direction[2], 2)
    inverse = x[0], y[0], z[0]
    stack[0] = 0
    return SlabRay(inverse, multiply(origin, inverse), (x[1], y[1], z[1]), (x[2], y[2], z[2])), 1


@inline
def _plane_distances(nodes: Pointer, node: int, rows: Float3, ray: SlabRay) -> Float3:
    return (
        load_floats(nodes, node + rows[0]) * ray.inverse[0] - ray.offset[0],
        load_floats(nodes, node + rows[1]) * ray.inverse[1] - ray.offset[1],
        load_floats(nodes, node + rows[2]) * ray.inverse[2] - ray.offset[2],
    )


@inline
def _push_sorted(
    nodes: Pointer, node: int, distances: simd.Vector, is_hit: simd.Vector, stack: Pointer, size: int
) -> int:
    """Push the children that were hit, the nearest on top, and return the stack's new size.

    This is a rank sort: a child's position is the number of farther ones, so no branch depends on a distance.
    The lowest bits of each key hold its slot, which makes the keys distinct.
    """
    distance_bits = simd.as_int(distances) & (2**31 - LANES)
    keys = simd.where(is_hit, distance_bits | simd.arange(LANES), -1)
    remaining = simd.bitmask(is_hit)
    while remaining:
        slot = simd.lowest_bit(remaining)
        remaining &= remaining - 1
        key = simd.lane(keys, slot)
        child = nodes[node + CHILDREN_ROW * LANES + slot]
        stack[size + popcount(simd.bitmask(keys > key))] = (key & -LANES) << 32 | child & 0xFFFFFFFF
    return size + popcount(simd.bitmask(is_hit))


@inline
def _slab_test(nodes: Pointer, node: int, ray: SlabRay, limit: float) -> tuple[simd.Vector, simd.Vector]:
    """Return the distance at which the ray enters each child's box, and whether it does so within `limit`."""
    x, y, z = _plane_distances(nodes, node, ray.entry_rows, ray)
    enter = simd.maximum(simd.maximum(x, y), simd.maximum(0, z))
    x, y, z = _plane_distances(nodes, node, ray.exit_rows, ray)
    leave = simd.minimum(simd.minimum(x, y), simd.minimum(limit, z))
    return enter, enter <= leave * SLAB_SLACK


@inline
def _descend(
    nodes: Pointer, node: int, distances: simd.Vector, is_hit: simd.Vector, stack: Pointer, size: int
) -> tuple[int, int]:
    """Of one or more children that were hit, push all but the nearest. Return that, and the stack's size."""
    slots = simd.bitmask(is_hit)
    if slots & (slots - 1):
        size = _push_sorted(nodes, node, distances, is_hit, stack, size) - 1
        return stack[size] << 32 >> 32, size
    return nodes[node + CHILDREN_ROW * LANES + simd.lowest_bit(slots)], size


@inline
def next_leaf(nodes: Pointer, ray: SlabRay, stack: Pointer, size: int, limit: float) -> tuple[int, int]:
    """Return the next leaf that the ray enters within `limit`, or `DONE`, and the stack's new size."""
    limit_bits = float_bits(limit * SLAB_SLACK)
    while size > 0:
        size -= 1
        if stack[size] >> 32 > limit_bits:
            continue
        child = stack[size] << 32 >> 32
        while child >= 0:
            enter, is_hit = _slab_test(nodes, child * NODE_WORDS, ray, limit)
            if not simd.bitmask(is_hit):
                break
            child, size = _descend(nodes, child * NODE_WORDS, enter, is_hit, stack, size)
        if child < 0:
            return ~child, size
    return DONE, 0


@inline
def next_leaf_by_centers(
    nodes: Pointer, ray: SlabRay, axis: DepthAxis, stack: Pointer, size: int, limit: float, depth_limit: float
) -> tuple[int, int]:
    """As `next_leaf`, in a BVH where each node is followed by a second that bounds its items' centres.

    Children are visited in order of the least depth of their centres, and skipped past `depth_limit`.
    """
    depth_max = depth_limit * SLAB_SLACK
    while size > 0:
        size -= 1
        if stack[size] >> 32 > float_bits(depth_max):
            continue
        child = stack[size] << 32 >> 32
        while child >= 0:
            node = child * 2 * NODE_WORDS
            centers = node + NODE_WORDS
            nearest_corner = (
                load_floats(nodes, centers + ray.entry_rows[0]),
                load_floats(nodes, centers + ray.entry_rows[1]),
                load_floats(nodes, centers + ray.entry_rows[2]),
            )
            depths = simd.maximum(depths_along(nearest_corner, axis), 0)
            is_hit = _slab_test(nodes, node, ray, limit)[1] & (depths <= depth_max)
            if not simd.bitmask(is_hit):
                break
            child, size = _descend(nodes, node, depths, is_hit, stack, size)
        if child < 0:
            return ~child, size
    return DONE, 0
