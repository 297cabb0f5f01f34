"""A mesh's tree, and the watertight test of a ray against eight triangles at once.

The test is that of Woop, Benthin and Wald: space is sheared so that the ray becomes the z axis, and the signs
of three 2D edge functions decide. A leaf has nine rows: x, y and z of each corner.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.errors import SceneError
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline
from tickcam.render.kernels.pointers import Pointer, load_floats
from tickcam.render.kernels.simd import LANES
from tickcam.render.kernels.vec3 import Float3, cross, dot, subtract
from tickcam.render.rays import bvh, traversal
from tickcam.render.rays.bvh import aligned_words
from tickcam.scene.arrays import Arrays

_CORNER_WORDS = 3 * LANES
_LEAF_WORDS = 3 * _CORNER_WORDS
_INF = f32(np.inf)

Corners = tuple[int, int, int]  # Where the x of each corner of eight triangles starts.


def build(mesh: Arrays) -> bvh.Tree | None:
    """Return the tree of a mesh's asset, or None if it has no finite triangle."""
    vertices, faces = np.asarray(mesh["vertices"], np.float32), mesh["faces"]
    if faces.size and not 0 <= faces.min() <= faces.max() < len(vertices):
        raise SceneError("A mesh's faces name vertices that it does not have. Export the mesh again.")
    if not np.isfinite(vertices).all():
        faces = faces[np.isfinite(vertices)[faces].all(axis=(1, 2))]
    if not len(faces):
        return None
    points = np.zeros((len(vertices), bvh.BOX_WORDS), np.float32)
    points[:, :3], points[:, bvh.HIGH : bvh.HIGH + 3] = vertices, -vertices
    boxes = points.take(faces[:, 0], axis=0)
    for corner in (1, 2):
        np.minimum(boxes, points.take(faces[:, corner], axis=0), out=boxes)
    layout = bvh.arrange(boxes, LANES)
    nodes = bvh.fit(layout, boxes[None])[0]
    members = faces.take(layout.members(), axis=0)
    leaves = aligned_words(len(members), 3, 3, LANES)
    for corner in range(3):
        leaves.view(np.float32)[:, corner] = vertices.take(members[..., corner], axis=0).swapaxes(1, 2)
    return bvh.Tree(nodes, leaves.reshape(-1, 9, LANES), bvh.bounds_of(nodes))


class _Shear(NamedTuple):
    """A ray with its axes renamed so that it runs mostly along z."""

    rows: Float3  # Where a corner has each renamed axis.
    origin: Float3
    slopes: Float3  # dx/dz, dy/dz and dt/dz.


@inline
def shear(origin: Float3, direction: Float3, stride: int) -> _Shear:
    """`stride` is the step from a corner's x to its y, and on to its z."""
    (x, y, z), (dx, dy, dz) = origin, direction
    if abs(dx) >= max(abs(dy), abs(dz)):
        return _Shear((stride, 2 * stride, 0), (y, z, x), (dy / dx, dz / dx, f32(1) / dx))
    if abs(dy) >= abs(dz):
        return _Shear((2 * stride, 0, stride), (z, x, y), (dz / dy, dx / dy, f32(1) / dy))
    return _Shear((0, stride, 2 * stride), (x, y, z), (dx / dz, dy / dz, f32(1) / dz))


@inline
def _sheared(leaves: Pointer, corner: int, ray: _Shear) -> Float3:
    z = load_floats(leaves, corner + ray.rows[2]) - ray.origin[2]
    x = load_floats(leaves, corner + ray.rows[0]) - ray.origin[0] - z * ray.slopes[0]
    y = load_floats(leaves, corner + ray.rows[1]) - ray.origin[1] - z * ray.slopes[1]
    return x, y, z


@inline
def _straddles(a: simd.Vector, b: simd.Vector, c: simd.Vector) -> simd.Vector:
    return (simd.minimum(simd.minimum(a, b), c) <= 0) & (simd.maximum(simd.maximum(a, b), c) >= 0)


@inline
def nearest_of_eight(leaves: Pointer, corners: Corners, ray: _Shear, limit: float) -> tuple[float, int]:
    """Return the distance and the lane of the nearest triangle within `limit`; the lane is -1 if none."""
    ax, ay, az = _sheared(leaves, corners[0], ray)
    bx, by, bz = _sheared(leaves, corners[1], ray)
    cx, cy, cz = _sheared(leaves, corners[2], ray)
    # Comparing products treats both sides of an edge alike; a fused difference would round only one of them.
    u, u_, v, v_, w, w_ = bx * cy, by * cx, cx * ay, cy * ax, ax * by, ay * bx
    inside = ((u >= u_) & (v >= v_) & (w >= w_)) | ((u <= u_) & (v <= v_) & (w <= w_))
    nearest = -1
    if simd.bitmask(inside):
        # A triangle with no area passes the test above along the whole line that it lies on.
        inside &= _straddles(ax, bx, cx) & _straddles(ay, by, cy)
        u, v, w = abs(u - u_), abs(v - v_), abs(w - w_)
        t = (u * az + v * bz + w * cz) * ray.slopes[2] / (u + v + w)
        hits = simd.bitmask(inside & (t >= 0) & (t < limit))
        while hits:
            lane = simd.lowest_bit(hits)
            hits &= hits - 1
            if simd.lane(t, lane) < limit:
                limit, nearest = simd.lane(t, lane), lane
    return limit, nearest


@inline
def _corner(leaves: Pointer, index: int, stride: int) -> Float3:
    return (
        load_floats(leaves, index),
        load_floats(leaves, index + stride),
        load_floats(leaves, index + 2 * stride),
    )


@inline
def incidence_cosine(leaves: Pointer, corners: Corners, stride: int, lane: int, direction: Float3) -> float:
    a = _corner(leaves, corners[0], stride)
    b = _corner(leaves, corners[1], stride)
    c = _corner(leaves, corners[2], stride)
    x, y, z = cross(subtract(b, a), subtract(c, a))
    normal = simd.lane(x, lane), simd.lane(y, lane), simd.lane(z, lane)
    return abs(dot(normal, direction)) / math.sqrt(max(dot(normal, normal), f32(1e-37)))


@inline
def _corners_of(leaf: int) -> Corners:
    start = leaf * _LEAF_WORDS
    return start, start + _CORNER_WORDS, start + 2 * _CORNER_WORDS


@inline
def intersect(
    nodes: Pointer, leaves: Pointer, origin: Float3, direction: Float3, limit: float, stack: Pointer
) -> tuple[float, float]:
    """Return the distance to either side of a mesh (+inf unless under `limit`) and the incidence's cosine."""
    probe, height = traversal.begin(origin, direction, stack)
    ray = shear(origin, direction, LANES)
    hit_leaf, hit_lane = -1, -1
    while True:
        leaf, height = traversal.next_leaf(nodes, probe, stack, height, limit)
        if leaf == traversal.DONE:
            break
        limit, lane = nearest_of_eight(leaves, _corners_of(leaf), ray, limit)
        if lane >= 0:
            hit_leaf, hit_lane = leaf, lane
    if hit_leaf < 0:
        return _INF, f32(0)
    return limit, incidence_cosine(leaves, _corners_of(hit_leaf), LANES, hit_lane, direction)
