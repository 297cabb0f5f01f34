"""Closest points on a triangle mesh, through a BVH and eight triangles at a time.

Simplification measures its error against the original surface with these, and takes its normals from there.
"""

from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, i64, inline, kernel
from tickcam.render.kernels.pointers import borrow, stack_alloc
from tickcam.render.kernels.simd import LANES, Vector, saturate
from tickcam.render.kernels.vec3 import Float3, add_scaled, cross, dot, load_vec3, scaled, subtract
from tickcam.render.rays import bvh

GROUP_FLOATS = 9 * LANES  # Eight triangles in structure-of-arrays layout: x, y and z of each corner.
NO_TRIANGLE = -1

_STACK_SIZE = LANES * bvh.DEPTH_MAX


class ReferenceSurface(NamedTuple):
    """A mesh's original triangles."""

    nodes: np.ndarray  # (nodes, 7, 8) int32, as in `bvh`.
    groups: np.ndarray  # (leaves, 3, 3, 8) float32
    leaf_triangles: np.ndarray  # (leaves, 8) int32
    uvs: np.ndarray  # (triangles, 3, 2) float32; empty if they do not matter.
    uv_densities: np.ndarray  # (triangles,) float32: the most that they change in a unit of length.


class SurfacePoint(NamedTuple):
    triangle: int
    weight_b: float  # The barycentric weights of the second and third corners.
    weight_c: float


def build_reference(corners: np.ndarray, uvs: np.ndarray) -> ReferenceSurface:
    """`corners` is (triangles, 3, 3) float32."""
    boxes = np.zeros((len(corners), bvh.BOX_WORDS), np.float32)
    boxes[:, :3] = corners.min(axis=1)
    boxes[:, bvh.HIGH : bvh.HIGH + 3] = -corners.max(axis=1)
    topology = bvh.build_topology(boxes, LANES)
    leaf_triangles = topology.leaf_items()
    densities = np.empty(0, np.float32)
    if len(uvs):
        lengths = np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2)
        uv_lengths = np.linalg.norm(uvs - np.roll(uvs, 1, axis=1), axis=2)
        densities = (uv_lengths / (lengths + np.float32(1e-12))).max(axis=1)
    return ReferenceSurface(
        nodes=bvh.fit_nodes(topology, boxes[None])[0],
        groups=np.ascontiguousarray(corners[leaf_triangles].transpose(0, 2, 3, 1)),
        leaf_triangles=leaf_triangles,
        uvs=uvs,
        uv_densities=densities,
    )


@inline
def _along_segment(offset: Float3, edge: Float3) -> tuple[Vector, Vector]:
    """Return the squared distance to a segment, and the position of the closest point along it."""
    position = saturate(dot(offset, edge) / dot(edge, edge))
    rest = add_scaled(offset, edge, -position)
    return dot(rest, rest), position


@inline
def closest_in_group(groups: np.ndarray, group: int, point: Float3) -> tuple[Vector, Vector, Vector, Float3]:
    """Return squared distances to eight triangles, the closest points' weights, and the face normals."""
    start = group * GROUP_FLOATS
    a = load_vec3(groups, start)
    ab = subtract(load_vec3(groups, start + 3 * LANES), a)
    ac = subtract(load_vec3(groups, start + 6 * LANES), a)
    offset = subtract(point, a)
    normal = cross(ab, ac)
    dual = scaled(normal, 1 / (dot(normal, normal) + 1e-36))
    weight_b = saturate(dot(offset, cross(ac, dual)))
    weight_c = simd.minimum(saturate(dot(offset, cross(dual, ab))), 1 - weight_b)
    rest = add_scaled(add_scaled(offset, ab, -weight_b), ac, -weight_c)
    least = dot(rest, rest)

    # Clamped weights give a point of the triangle, but one of its edges may have a closer one.
    to_ab, along_ab = _along_segment(offset, ab)
    to_ac, along_ac = _along_segment(offset, ac)
    to_bc, along_bc = _along_segment(subtract(offset, ab), subtract(ac, ab))
    least = simd.minimum(simd.minimum(to_ab, to_ac), simd.minimum(to_bc, least))
    weight_b = simd.where(least == to_ab, along_ab, simd.where(least == to_ac, 0, weight_b))
    weight_c = simd.where(least == to_ab, 0, simd.where(least == to_ac, along_ac, weight_c))
    weight_b = simd.where(least == to_bc, 1 - along_bc, weight_b)
    weight_c = simd.where(least == to_bc, along_bc, weight_c)
    return least, weight_b, weight_c, normal


@inline
def interpolate(values: np.ndarray, at: SurfacePoint, axis: int) -> float:
    """Return one component of an attribute that `values` has for each corner of each triangle."""
    a = values[at.triangle, 0, axis]
    b = values[at.triangle, 1, axis]
    c = values[at.triangle, 2, axis]
    return a + (b - a) * at.weight_b + (c - a) * at.weight_c


@inline
def _has_uv(surface: ReferenceSurface, at: SurfacePoint, uv: tuple[float, float], radius: float) -> bool:
    """Return whether the texture at `uv` lies within `radius` of a point."""
    if not len(surface.uvs):
        return True
    du = interpolate(surface.uvs, at, 0) - uv[0]
    dv = interpolate(surface.uvs, at, 1) - uv[1]
    return du * du + dv * dv <= (radius * surface.uv_densities[at.triangle]) ** 2 + 1e-12


@inline
def distances_to_boxes(nodes: np.ndarray, node: int, point: Float3) -> Vector:
    """Return the squared distance to each child of a node."""
    total = simd.full(0.0, LANES)
    for axis in range(3):
        low = simd.as_float(simd.load(nodes, node * bvh.NODE_WORDS + axis * LANES, LANES))
        high = simd.as_float(simd.load(nodes, node * bvh.NODE_WORDS + (axis + 3) * LANES, LANES))
        outside = simd.maximum(0, simd.maximum(low - point[axis], point[axis] - high))
        total += outside * outside
    return total


@kernel
def find_point(
    reference: ReferenceSurface,
    point: Float3,
    facing: Float3,
    uv: tuple[float, float],
    radius: float,
    wants_closest: bool,
) -> SurfacePoint:
    """Return a point within `radius` on a triangle that does not face against `facing`, or NO_TRIANGLE.

    It is either the closest, or else the first found whose texture coordinates match `uv`.
    """
    surface = borrow(reference)
    stack = stack_alloc(np.int32, _STACK_SIZE)
    stack[0] = 0
    size = 1
    limit = f32(radius * radius)
    found = SurfacePoint(i64(NO_TRIANGLE), f32(0), f32(0))
    while size:
        size -= 1
        node = stack[size]
        if node >= 0:
            lanes = simd.bitmask(distances_to_boxes(surface.nodes, node, point) <= limit)
            while lanes:
                stack[size] = surface.nodes[node, bvh.CHILDREN_ROW, simd.lowest_bit(lanes)]
                size += 1
                lanes &= lanes - 1
            continue
        distances, weights_b, weights_c, normals = closest_in_group(surface.groups, ~node, point)
        lanes = simd.bitmask((distances <= limit) & (dot(normals, facing) >= 0))
        while lanes:
            lane = simd.lowest_bit(lanes)
            lanes &= lanes - 1
            triangle = i64(surface.leaf_triangles[~node, lane])
            candidate = SurfacePoint(triangle, simd.lane(weights_b, lane), simd.lane(weights_c, lane))
            if not wants_closest:
                if _has_uv(surface, candidate, uv, radius):
                    return candidate
            elif simd.lane(distances, lane) <= limit:
                limit = simd.lane(distances, lane)
                found = candidate
    return found
