"""Finds where each pixel's ray enters a primitive, exactly, eight rays at a time.

Only outsides are seen, as in MuJoCo: a solid around the camera, or cut open by the near plane, is invisible.
"""

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.vec3 import Float3, add_scaled, as_vec3, dot, multiply
from tickcam.render.mesh.cpu.records import Record
from tickcam.render.mesh.cpu.tiles import BLOCK_HEIGHT, BLOCK_WIDTH, Region, block_at, keep_nearer, rays_at
from tickcam.render.primitives import BOX, CAPSULE, CYLINDER, PLANE

# A flat face's part is its axis. A round side counts as the x axis.
SIDE, FACE_Y, FACE_Z = range(3)

Span = tuple[Vector, Vector]  # The depths at which a ray enters and leaves; NaN if it misses.


@inline
def ray_in_geom(placement: Record, ray_x: Vector, ray_y: Vector) -> Float3:
    return add_scaled(
        add_scaled(as_vec3(placement.forward), as_vec3(placement.right), ray_x),
        as_vec3(placement.down),
        ray_y,
    )


@inline
def _slab(half: float, eye: float, ray: Vector) -> Span:
    inverse = 1 / simd.where(ray == 0, 1e-30, ray)
    first, second = (-half - eye) * inverse, (half - eye) * inverse
    return simd.minimum(first, second), simd.maximum(first, second)


@inline
def _ball(radius: float, eye: Float3, ray: Float3) -> Span:
    """Measure from the ray's nearest point, which keeps a small, far ball precise."""
    inverse = 1 / (dot(ray, ray) + 1e-30)
    middle = -dot(ray, eye) * inverse
    nearest = add_scaled(eye, ray, middle)
    half = simd.sqrt((radius * radius - dot(nearest, nearest)) * inverse)
    return middle - half, middle + half


@inline
def _tube(radius: float, eye: Float3, ray: Float3) -> Span:
    return _ball(radius, (eye[0], eye[1], f32(0)), (ray[0], ray[1], simd.full(0.0, LANES)))


@inline
def _enter_plane(size: Float3, eye: Float3, ray: Float3) -> tuple[Vector, Vector]:
    depth = -eye[2] / ray[2]
    x, y, _ = add_scaled(eye, ray, depth)
    return (abs(x) <= size[0]) & (abs(y) <= size[1]), depth


@inline
def _enter_box(size: Float3, eye: Float3, ray: Float3) -> tuple[Vector, Vector, Vector]:
    x, y, z = _slab(size[0], eye[0], ray[0]), _slab(size[1], eye[1], ray[1]), _slab(size[2], eye[2], ray[2])
    depth = simd.maximum(simd.maximum(x[0], y[0]), z[0])
    part = simd.where(depth == z[0], FACE_Z, simd.where(depth == y[0], FACE_Y, simd.full(SIDE, LANES)))
    return depth <= simd.minimum(simd.minimum(x[1], y[1]), z[1]), depth, part


@inline
def _enter_cylinder(size: Float3, eye: Float3, ray: Float3) -> tuple[Vector, Vector, Vector]:
    side, caps = _tube(size[0], eye, ray), _slab(size[2], eye[2], ray[2])
    depth = simd.maximum(side[0], caps[0])
    part = simd.where(depth == caps[0], FACE_Z, simd.full(SIDE, LANES))
    return (depth <= side[1]) & (depth <= caps[1]), depth, part


@inline
def _enter_capsule(size: Float3, eye: Float3, ray: Float3) -> Vector:
    """Where a ray enters the endless tube beyond an end, it can enter the capsule only by that end's ball."""
    side, _ = _tube(size[0], eye, ray)
    z = eye[2] + side * ray[2]
    end = simd.where(z > 0, size[2], simd.full(-size[2], LANES))
    cap, _ = _ball(size[0], (eye[0], eye[1], eye[2] - end), ray)
    return simd.where(abs(z) <= size[2], side, cap)


@inline
def enter_solid(shape: int, size: Float3, eye: Float3, ray: Float3) -> tuple[Vector, Vector, Vector]:
    """Return which rays may hit, their depths (NaN for a miss) and the parts that they meet."""
    hit, part = ray[0] < np.inf, simd.full(SIDE, LANES)
    if shape == PLANE:
        hit, depth = _enter_plane(size, eye, ray)
    elif shape == BOX:
        hit, depth, part = _enter_box(size, eye, ray)
    elif shape == CYLINDER:
        hit, depth, part = _enter_cylinder(size, eye, ray)
    elif shape == CAPSULE:
        depth = _enter_capsule(size, eye, ray)
    else:
        inverse_size = f32(1) / size[0], f32(1) / size[1], f32(1) / size[2]
        depth, _ = _ball(f32(1), multiply(eye, inverse_size), multiply(ray, inverse_size))
    return hit, depth, part


@kernel
def draw_solid(tile: Record, region: Region, placement: Record, geom: Record, row: int) -> None:
    shape, size, eye = geom.shape, as_vec3(geom.size), as_vec3(placement.eye)
    for y in range(region[1], region[3], BLOCK_HEIGHT):
        for x in range(region[0], region[2], BLOCK_WIDTH):
            ray_x, ray_y = rays_at(tile, x, y)
            hit, depth, part = enter_solid(shape, size, eye, ray_in_geom(placement, ray_x, ray_y))
            keep_nearer(tile, block_at(tile, x, y), hit, depth, row, part)
