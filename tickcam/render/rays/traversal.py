"""Visits the leaves of a tree that a ray passes through, nearest first."""

import math
from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline
from tickcam.render.kernels.pointers import Pointer, load_floats
from tickcam.render.kernels.simd import LANES, float_bits, popcount
from tickcam.render.kernels.vec3 import Float3, dot, multiply, subtract
from tickcam.render.rays.bvh import CHILDREN_ROW, DEPTH_MAX, NODE_WORDS

# Each level of the way down leaves at most seven children waiting.
STACK_MAX = DEPTH_MAX * (LANES - 1) + 1
DONE = -1

# Rounding must never make a ray miss a box whose contents it hits.
_SLACK = np.float32(1 + 1e-6)
_HIGH_ROWS = 3 * LANES


class Probe(NamedTuple):
    """A ray as the test against boxes wants it: a plane at x is met at x * inverse - offset."""

    inverse: Float3
    offset: Float3
    entry_rows: Float3  # Where a node has the faces that the ray meets first,
    exit_rows: Float3  # and last.


class Ruler(NamedTuple):
    """Measures a point's *depth*: the distance along a ray to the foot of the perpendicular."""

    origin: Float3
    gradient: Float3


@inline
def ruler_of(origin: Float3, direction: Float3) -> Ruler:
    inverse = f32(1) / dot(direction, direction)  # In a scaled splat's frame, a direction is not a unit.
    return Ruler(origin, multiply(direction, (inverse, inverse, inverse)))


@inline
def depth_of(points: Float3, ruler: Ruler) -> simd.Vector:
    return dot(subtract(points, ruler.origin), ruler.gradient)


@inline
def _axis(direction: float, axis: int) -> tuple[float, int, int]:
    # A finite inverse keeps 0 * inf out of rays that lie along an axis.
    inverse = f32(1) / math.copysign(max(abs(direction), f32(1e-20)), direction)
    swap = (float_bits(inverse) >> 31) & _HIGH_ROWS
    return inverse, axis * LANES + swap, axis * LANES + _HIGH_ROWS - swap


@inline
def begin(origin: Float3, direction: Float3, stack: Pointer) -> tuple[Probe, int]:
    """Start a walk at the root. Return the probe and the height of the stack."""
    x, y, z = _axis(direction[0], 0), _axis(direction[1], 1), _axis(direction[2], 2)
    inverse = x[0], y[0], z[0]
    stack[0] = 0
    return Probe(inverse, multiply(origin, inverse), (x[1], y[1], z[1]), (x[2], y[2], z[2])), 1


@inline
def _crossings(nodes: Pointer, node: int, rows: Float3, probe: Probe) -> Float3:
    return (
        load_floats(nodes, node + rows[0]) * probe.inverse[0] - probe.offset[0],
        load_floats(nodes, node + rows[1]) * probe.inverse[1] - probe.offset[1],
        load_floats(nodes, node + rows[2]) * probe.inverse[2] - probe.offset[2],
    )


@inline
def _push(nodes: Pointer, node: int, enter: simd.Vector, met: simd.Vector, stack: Pointer, top: int) -> int:
    """Stack the children that were met, the nearest on top, each under the bits of its distance.

    Counting those that are farther gives each its place, with no branch that depends on a distance.
    """
    distances = simd.as_int(enter) & (2**31 - LANES)
    keys = simd.where(met, distances | simd.arange(LANES), -1)
    left = simd.bitmask(met)
    while left:
        slot = simd.lowest_bit(left)
        left &= left - 1
        key = simd.lane(keys, slot)
        child = nodes[node + CHILDREN_ROW * LANES + slot]
        stack[top + popcount(simd.bitmask(keys > key))] = (key & -LANES) << 32 | child & 0xFFFFFFFF
    return top + popcount(simd.bitmask(met))


@inline
def _meet(nodes: Pointer, node: int, probe: Probe, limit: float) -> tuple[simd.Vector, simd.Vector]:
    """Return where the ray enters each child's box, and whether it does so within `limit`."""
    x, y, z = _crossings(nodes, node, probe.entry_rows, probe)
    enter = simd.maximum(simd.maximum(x, y), simd.maximum(0, z))
    x, y, z = _crossings(nodes, node, probe.exit_rows, probe)
    leave = simd.minimum(simd.minimum(x, y), simd.minimum(limit, z))
    return enter, enter <= leave * _SLACK


@inline
def _descend(
    nodes: Pointer, node: int, distances: simd.Vector, met: simd.Vector, stack: Pointer, height: int
) -> tuple[int, int]:
    """Return the nearest child that was met, of one or more, and the height with the others stacked."""
    slots = simd.bitmask(met)
    if slots & (slots - 1):
        height = _push(nodes, node, distances, met, stack, height) - 1
        return stack[height] << 32 >> 32, height
    return nodes[node + CHILDREN_ROW * LANES + simd.lowest_bit(slots)], height


@inline
def next_leaf(nodes: Pointer, probe: Probe, stack: Pointer, height: int, limit: float) -> tuple[int, int]:
    """Return the next leaf that the ray enters within `limit`, or `DONE`, and the stack's new height."""
    limit_bits = float_bits(limit * _SLACK)
    while height > 0:
        height -= 1
        if stack[height] >> 32 > limit_bits:
            continue
        child = stack[height] << 32 >> 32
        while child >= 0:
            enter, met = _meet(nodes, child * NODE_WORDS, probe, limit)
            if not simd.bitmask(met):
                break
            child, height = _descend(nodes, child * NODE_WORDS, enter, met, stack, height)
        if child < 0:
            return ~child, height
    return DONE, 0


@inline
def next_leaf_by_centres(
    nodes: Pointer, probe: Probe, ruler: Ruler, stack: Pointer, height: int, limits: tuple[float, float]
) -> tuple[int, int]:
    """As `next_leaf`, in a tree where each node is followed by another that bounds its items' centres.

    Children go in the order of the least depth of their centres, which the second of the `limits` bounds.
    """
    depth_max = limits[1] * _SLACK
    while height > 0:
        height -= 1
        if stack[height] >> 32 > float_bits(depth_max):
            continue
        child = stack[height] << 32 >> 32
        while child >= 0:
            node, rows = child * 2 * NODE_WORDS, probe.entry_rows
            centres = node + NODE_WORDS
            corner = (
                load_floats(nodes, centres + rows[0]),
                load_floats(nodes, centres + rows[1]),
                load_floats(nodes, centres + rows[2]),
            )
            depths = simd.maximum(depth_of(corner, ruler), 0)
            met = _meet(nodes, node, probe, limits[0])[1] & (depths <= depth_max)
            if not simd.bitmask(met):
                break
            child, height = _descend(nodes, node, depths, met, stack, height)
        if child < 0:
            return ~child, height
    return DONE, 0
