"""Visits the leaves of a tree that a ray passes through, nearest first."""

import math
from typing import NamedTuple

import numpy as np

from tickcam.render import simd
from tickcam.render.jit import f32, inline
from tickcam.render.rays.memory import LANES, Pointer, bits_of, count_bits, float_row
from tickcam.render.rays.tree import CHILDREN_ROW, DEPTH_MAX, NODE_WORDS
from tickcam.render.triples import Triple, dot, minus, times

# Each level of the way down leaves at most seven children waiting.
STACK_MAX = DEPTH_MAX * (LANES - 1) + 1
DONE = -1

# Rounding must never make a ray miss a box whose contents it hits.
_SLACK = np.float32(1 + 1e-6)
_HIGH_ROWS = 3 * LANES


class Probe(NamedTuple):
    """A ray as the test against boxes wants it: a plane at x is met at x * inverse - offset."""

    inverse: Triple
    offset: Triple
    entry_rows: Triple  # Where a node has the faces that the ray meets first,
    exit_rows: Triple  # and last.


class Ruler(NamedTuple):
    """Measures a point's *depth*: the distance along a ray to the foot of the perpendicular."""

    origin: Triple
    gradient: Triple


@inline
def ruler_of(origin: Triple, direction: Triple) -> Ruler:
    inverse = f32(1) / dot(direction, direction)  # In a scaled splat's frame, a direction is not a unit.
    return Ruler(origin, times(direction, (inverse, inverse, inverse)))


@inline
def depth_of(points: Triple, ruler: Ruler) -> simd.Vector:
    return dot(minus(points, ruler.origin), ruler.gradient)


@inline
def _axis(direction: float, axis: int) -> tuple[float, int, int]:
    # A finite inverse keeps 0 * inf out of rays that lie along an axis.
    inverse = f32(1) / math.copysign(max(abs(direction), f32(1e-20)), direction)
    swap = (bits_of(inverse) >> 31) & _HIGH_ROWS
    return inverse, axis * LANES + swap, axis * LANES + _HIGH_ROWS - swap


@inline
def begin(origin: Triple, direction: Triple, stack: Pointer) -> tuple[Probe, int]:
    """Start a walk at the root. Return the probe and the height of the stack."""
    x, y, z = _axis(direction[0], 0), _axis(direction[1], 1), _axis(direction[2], 2)
    inverse = x[0], y[0], z[0]
    stack[0] = 0
    return Probe(inverse, times(origin, inverse), (x[1], y[1], z[1]), (x[2], y[2], z[2])), 1


@inline
def _crossings(nodes: Pointer, node: int, rows: Triple, probe: Probe) -> Triple:
    return (
        float_row(nodes, node + rows[0]) * probe.inverse[0] - probe.offset[0],
        float_row(nodes, node + rows[1]) * probe.inverse[1] - probe.offset[1],
        float_row(nodes, node + rows[2]) * probe.inverse[2] - probe.offset[2],
    )


@inline
def _push(nodes: Pointer, node: int, enter: simd.Vector, met: simd.Vector, stack: Pointer, top: int) -> int:
    """Stack the children that were met, the nearest on top, each under the bits of its distance.

    Counting those that are farther gives each its place, with no branch that depends on a distance.
    """
    distances = simd.as_int(enter) & (2**31 - LANES)
    keys = simd.where(met, distances | simd.lane_numbers(LANES), -1)
    left = simd.bits(met)
    while left:
        slot = simd.lowest_bit(left)
        left &= left - 1
        key = simd.lane(keys, slot)
        child = nodes[node + CHILDREN_ROW * LANES + slot]
        stack[top + count_bits(simd.bits(keys > key))] = (key & -LANES) << 32 | child & 0xFFFFFFFF
    return top + count_bits(simd.bits(met))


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
    slots = simd.bits(met)
    if slots & (slots - 1):
        height = _push(nodes, node, distances, met, stack, height) - 1
        return stack[height] << 32 >> 32, height
    return nodes[node + CHILDREN_ROW * LANES + simd.lowest_bit(slots)], height


@inline
def next_leaf(nodes: Pointer, probe: Probe, stack: Pointer, height: int, limit: float) -> tuple[int, int]:
    """Return the next leaf that the ray enters within `limit`, or `DONE`, and the stack's new height."""
    limit_bits = bits_of(limit * _SLACK)
    while height > 0:
        height -= 1
        if stack[height] >> 32 > limit_bits:
            continue
        child = stack[height] << 32 >> 32
        while child >= 0:
            enter, met = _meet(nodes, child * NODE_WORDS, probe, limit)
            if not simd.bits(met):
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
        if stack[height] >> 32 > bits_of(depth_max):
            continue
        child = stack[height] << 32 >> 32
        while child >= 0:
            node, rows = child * 2 * NODE_WORDS, probe.entry_rows
            centres = node + NODE_WORDS
            corner = (
                float_row(nodes, centres + rows[0]),
                float_row(nodes, centres + rows[1]),
                float_row(nodes, centres + rows[2]),
            )
            depths = simd.maximum(depth_of(corner, ruler), 0)
            met = _meet(nodes, node, probe, limits[0])[1] & (depths <= depth_max)
            if not simd.bits(met):
                break
            child, height = _descend(nodes, node, depths, met, stack, height)
        if child < 0:
            return ~child, height
    return DONE, 0
