"""Normals and texture coordinates at points on a geom, in the geom's frame, laid out as MuJoCo lays them."""

import math

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline
from tickcam.render.kernels.pointers import floats_at
from tickcam.render.kernels.simd import LANES, Vector, atan2_turns, saturate
from tickcam.render.kernels.vec3 import (
    Float3,
    add_scaled,
    as_vec3,
    cross,
    dot,
    multiply,
    scaled,
    select,
    subtract,
)
from tickcam.render.mesh.cpu.corners import axis_stride, corner_index_vectors
from tickcam.render.mesh.cpu.records import Record
from tickcam.render.mesh.cpu.solids import FACE_Y, FACE_Z, SIDE
from tickcam.render.primitives import BOX, CAPSULE, CYLINDER, PLANE

# A coordinate on a surface, and its gradient in space.
Coordinate = tuple[Vector, Float3]


@inline
def _gather_triple(address: int, index: Vector, start: int, stride: int) -> Float3:
    """Offsets go into the address, so that all gathers by one vector of indices take it apart only once."""
    return (
        simd.gather(floats_at(address + 4 * start), index),
        simd.gather(floats_at(address + 4 * (start + stride)), index),
        simd.gather(floats_at(address + 4 * (start + 2 * stride)), index),
    )


@inline
def _triangles(mesh: Record, triangles: Vector) -> tuple[Float3, Float3, Float3]:
    a, b, c = corner_index_vectors(mesh, triangles)
    corners, stride = mesh.corners, axis_stride(mesh)
    return (
        _gather_triple(corners, a, 0, stride),
        _gather_triple(corners, b, 0, stride),
        _gather_triple(corners, c, 0, stride),
    )


@inline
def on_triangles(mesh: Record, triangles: Vector, point: Float3) -> tuple[Float3, Coordinate, Coordinate]:
    """Return the faces' normals, and the weights of their second and third corners at the points."""
    first, b, c = _triangles(mesh, triangles)
    to_second, to_third = subtract(b, first), subtract(c, first)
    normal = cross(to_second, to_third)
    dual, offset = scaled(normal, 1 / (dot(normal, normal) + 1e-36)), subtract(point, first)
    towards_second, towards_third = cross(to_third, dual), cross(dual, to_second)
    second = saturate(dot(offset, towards_second))
    third = simd.minimum(saturate(dot(offset, towards_third)), 1 - second)
    return normal, (second, towards_second), (third, towards_third)


@inline
def at_corners(mesh: Record, triangles: Vector, corners: Vector) -> tuple[Float3, Float3]:
    """Return the position and the normal of one corner, 0 to 2, of each triangle."""
    if mesh.grid_columns:
        a, b, c = _triangles(mesh, triangles)
        return select(corners == 0, a, select(corners == 1, b, c)), cross(subtract(b, a), subtract(c, a))
    index = corner_index_vectors(mesh, triangles)[0] + corners * (3 * LANES)
    normals = _gather_triple(mesh.normals, triangles * 9 + corners * 3, 0, 1)
    return _gather_triple(mesh.corners, index, 0, LANES), normals


@inline
def stored_coordinate(mesh: Record, index: Vector, second: Coordinate, third: Coordinate) -> Coordinate:
    """Interpolate u or v; `index` is its place among the mesh's coordinates for the first corner."""
    a, b, c = _gather_triple(mesh.uvs, index, 0, 2)
    return a + (b - a) * second[0] + (c - a) * third[0], add_scaled(scaled(second[1], b - a), third[1], c - a)


@inline
def _inverse_size(geom: Record) -> Float3:
    return f32(1) / geom.size[0], f32(1) / geom.size[1], f32(1) / geom.size[2]


@inline
def _past_ends(geom: Record, z: Vector) -> Vector:
    """Return the height of points over the nearer end of a capsule's axis; 0 beside it."""
    return z - simd.minimum(simd.maximum(z, -geom.size[2]), geom.size[2])


@inline
def solid_normal(geom: Record, part: Vector, point: Float3) -> Float3:
    """Return outward normals of any length."""
    x, y, z = point
    zero = simd.full(0.0, LANES)
    if geom.shape == PLANE:
        return zero, zero, zero + 1
    if geom.shape == BOX:
        return (
            simd.where(part == SIDE, x, 0),
            simd.where(part == FACE_Y, y, 0),
            simd.where(part == FACE_Z, z, 0),
        )
    if geom.shape == CYLINDER:
        return select(part == SIDE, (x, y, zero), (zero, zero, z))
    if geom.shape == CAPSULE:
        return x, y, _past_ends(geom, z)
    return multiply(multiply(point, _inverse_size(geom)), _inverse_size(geom))


@inline
def unit_solid(geom: Record, point: Float3) -> tuple[Float3, Float3]:
    """Return points on the unit shape that MuJoCo scales to a primitive, and their rate along each axis."""
    inverse = _inverse_size(geom)
    x, y, z = multiply(point, inverse)
    rate_z = simd.full(inverse[2], LANES)
    if geom.shape == CAPSULE:
        past = _past_ends(geom, point[2])
        rate_z = simd.where(past == 0, rate_z, inverse[0])
        z = simd.minimum(simd.maximum(z, -1), 1) + past * inverse[0]
    return (x, y, z), (simd.full(inverse[0], LANES), simd.full(inverse[1], LANES), rate_z)


@inline
def _across(point: Float3, axis: Float3) -> Coordinate:
    """Return the coordinate that runs from 0 to 1 across the unit shape along an axis."""
    return 0.5 + 0.5 * dot(point, axis), scaled(axis, simd.full(0.5, LANES))


@inline
def _pick(mask: Vector, a: Coordinate, b: Coordinate) -> Coordinate:
    return simd.where(mask, a[0], b[0]), select(mask, a[1], b[1])


@inline
def wrapped_coordinates(geom: Record, part: Vector, point: Float3) -> tuple[Coordinate, Coordinate]:
    """Return u and v at points of a solid's unit shape."""
    x, y, z = point
    along_x, along_y = _across(point, (1.0, 0.0, 0.0)), _across(point, (0.0, 1.0, 0.0))
    downward = _across(point, (0.0, 0.0, -1.0))
    if geom.shape == BOX:
        against_y = _across(point, (0.0, -1.0, 0.0))
        return _pick(part == SIDE, along_y, along_x), _pick(part == FACE_Z, against_y, downward)
    radius = simd.sqrt(x * x + y * y + 1e-12)
    around = atan2_turns(y, x), scaled((-y, x, simd.full(0.0, LANES)), 1 / (2 * math.pi * radius * radius))
    if geom.shape == CYLINDER:
        return _pick(part == SIDE, around, along_x), _pick(part == SIDE, downward, along_y)
    height = z - simd.minimum(simd.maximum(z, -1), 1) if geom.shape == CAPSULE else z
    from_pole = 2 * atan2_turns(radius, height)
    southward = scaled((x * height / radius, y * height / radius, -radius), simd.full(1 / math.pi, LANES))
    if geom.shape == CAPSULE:  # The side and each cap have the whole texture.
        cap = 2 * from_pole - simd.where(height < 0, 1, simd.full(0.0, LANES))
        return around, _pick(height == 0, downward, (cap, scaled(southward, simd.full(2.0, LANES))))
    return around, (from_pole, southward)


@inline
def pixel_step(axis: np.ndarray, focal: float, ray: Float3, depth: Vector, normal: Float3) -> Float3:
    """Return how far the point on a surface moves from one pixel to the next along a camera's axis."""
    turn = scaled(as_vec3(axis), depth * f32(1 / focal))
    return add_scaled(turn, ray, -dot(turn, normal) / dot(ray, normal))


@inline
def in_camera(placement: Record, vector: Float3) -> Float3:
    right, down, forward = as_vec3(placement.right), as_vec3(placement.down), as_vec3(placement.forward)
    return dot(vector, right), dot(vector, down), dot(vector, forward)
