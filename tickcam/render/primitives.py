"""Intersects a ray with each of MuJoCo's primitives, in the primitive's own frame.

Points, directions and sizes are tuples of three float32, and a size is MuJoCo's. A direction may have any
length but zero, and distances are in units of that length. Every solid is convex, so a line is inside it over
one interval.
"""

import math

import numpy as np

from tickcam.geometry.transforms import Vec3
from tickcam.render.kernels.jit import f32, inline
from tickcam.render.kernels.vec3 import add_scaled, dot

PLANE, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX = range(6)
SHAPE_CODES = {
    "plane": PLANE,
    "sphere": SPHERE,
    "capsule": CAPSULE,
    "ellipsoid": ELLIPSOID,
    "cylinder": CYLINDER,
    "box": BOX,
}

_Interval = tuple[float, float]  # Distances at which a line enters and leaves; (+inf, -inf) if it misses.

# As NumPy scalars, so that kernels stay in float32.
_INF, _ZERO, _ONE = np.array([np.inf, 0, 1], np.float32)


def half_extents(shape: str, size: Vec3) -> Vec3:
    """Return the half-lengths of the box around a primitive: +inf where a plane is endless."""
    x, y, _ = size
    return {
        "plane": (x if x > 0 else math.inf, y if y > 0 else math.inf, 0.0),
        "sphere": (x, x, x),
        "capsule": (x, x, x + y),
        "cylinder": (x, x, y),
    }.get(shape, size)


@inline
def _sphere(radius: float, origin: Vec3, direction: Vec3) -> _Interval:
    """Solve from the line's point nearest the centre, since far away the usual discriminant cancels."""
    length_squared = dot(direction, direction)
    if length_squared < f32(1e-30):  # The ray is parallel to a cylinder's axis.
        return (-_INF, _INF) if dot(origin, origin) <= radius * radius else (_INF, -_INF)
    middle = -dot(origin, direction) / length_squared
    nearest = add_scaled(origin, direction, middle)
    half_chord_squared = radius * radius - dot(nearest, nearest)
    if half_chord_squared >= _ZERO:
        half = math.sqrt(half_chord_squared / length_squared)
        return middle - half, middle + half
    return _INF, -_INF


@inline
def _slab(half: float, origin: float, direction: float) -> _Interval:
    if abs(direction) < f32(1e-30):
        return (-_INF, _INF) if abs(origin) <= half else (_INF, -_INF)
    near_face = math.copysign(half, -direction)
    return (near_face - origin) / direction, (-near_face - origin) / direction


@inline
def _overlap(a: _Interval, b: _Interval) -> _Interval:
    enter, leave = max(a[0], b[0]), min(a[1], b[1])
    return (enter, leave) if enter <= leave else (_INF, -_INF)


@inline
def _plane(size: Vec3, origin: Vec3, direction: Vec3) -> _Interval:
    if direction[2] < _ZERO:
        t = -origin[2] / direction[2]
        x, y, _ = add_scaled(origin, direction, t)
        if (size[0] <= _ZERO or abs(x) <= size[0]) and (size[1] <= _ZERO or abs(y) <= size[1]):
            return t, t
    return _INF, -_INF


@inline
def _cylinder(size: Vec3, origin: Vec3, direction: Vec3) -> _Interval:
    tube = _sphere(size[0], (origin[0], origin[1], _ZERO), (direction[0], direction[1], _ZERO))
    return _overlap(tube, _slab(size[1], origin[2], direction[2]))


@inline
def _capsule(size: Vec3, origin: Vec3, direction: Vec3) -> _Interval:
    shaft = _cylinder(size, origin, direction)
    top = _sphere(size[0], (origin[0], origin[1], origin[2] - size[1]), direction)
    bottom = _sphere(size[0], (origin[0], origin[1], origin[2] + size[1]), direction)
    return min(shaft[0], top[0], bottom[0]), max(shaft[1], top[1], bottom[1])


@inline
def _divide(a: Vec3, b: Vec3) -> Vec3:
    return a[0] / b[0], a[1] / b[1], a[2] / b[2]


@inline
def _interval(shape: int, size: Vec3, origin: Vec3, direction: Vec3) -> _Interval:
    """A plane has no thickness, and is hit from the front only."""
    if shape == PLANE:
        return _plane(size, origin, direction)
    if shape == SPHERE:
        return _sphere(size[0], origin, direction)
    if shape == CAPSULE:
        return _capsule(size, origin, direction)
    if shape == ELLIPSOID:
        return _sphere(_ONE, _divide(origin, size), _divide(direction, size))
    if shape == CYLINDER:
        return _cylinder(size, origin, direction)
    sides = _overlap(_slab(size[0], origin[0], direction[0]), _slab(size[1], origin[1], direction[1]))
    return _overlap(sides, _slab(size[2], origin[2], direction[2]))


@inline
def intersect(shape: int, size: Vec3, origin: Vec3, direction: Vec3, start: float) -> float:
    """Return the first distance from `start` on at which the ray meets the surface, or +inf."""
    enter, leave = _interval(shape, size, origin, direction)
    return enter if enter >= start else leave if leave >= start else _INF


@inline
def _unnormalized_normal(shape: int, size: Vec3, point: Vec3) -> Vec3:
    x, y, z = point
    if shape == SPHERE:
        return point
    if shape == CAPSULE:
        return x, y, z - min(max(z, -size[1]), size[1])
    if shape == ELLIPSOID:
        return _divide(_divide(point, size), size)
    if shape == CYLINDER:
        on_side = math.sqrt(x * x + y * y) - size[0] > abs(z) - size[1]
        return (x, y, _ZERO) if on_side else (_ZERO, _ZERO, z)
    if shape == BOX:
        outside_x, outside_y, outside_z = abs(x) - size[0], abs(y) - size[1], abs(z) - size[2]
        if outside_x >= max(outside_y, outside_z):
            return math.copysign(_ONE, x), _ZERO, _ZERO
        if outside_y >= outside_z:
            return _ZERO, math.copysign(_ONE, y), _ZERO
        return _ZERO, _ZERO, z
    return _ZERO, _ZERO, _ONE


@inline
def normal_at(shape: int, size: Vec3, point: Vec3) -> Vec3:
    """Return the outward unit normal at a point of the surface; +z for a degenerate shape."""
    x, y, z = _unnormalized_normal(shape, size, point)
    length = math.sqrt(x * x + y * y + z * z)
    return (x / length, y / length, z / length) if _ZERO < length < _INF else (_ZERO, _ZERO, _ONE)
