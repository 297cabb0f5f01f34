"""Where a ray meets each of MuJoCo's primitives, in the primitive's own frame.

Points, directions and sizes are tuples of three float32; a size is MuJoCo's. A direction may have any length
but zero, and distances count in that length. Every solid is convex, so a line is inside it over one span.
"""

import math

import numpy as np

from tickcam.geometry.transforms import Vec3
from tickcam.render.kernels.jit import f32, inline
from tickcam.render.kernels.vec3 import dot

PLANE, SPHERE, CAPSULE, ELLIPSOID, CYLINDER, BOX = range(6)
SHAPE_CODES = {
    "plane": PLANE,
    "sphere": SPHERE,
    "capsule": CAPSULE,
    "ellipsoid": ELLIPSOID,
    "cylinder": CYLINDER,
    "box": BOX,
}

Span = tuple[float, float]  # Where a line enters and leaves; (+inf, -inf) if it misses.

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
def point_at(origin: Vec3, direction: Vec3, t: float) -> Vec3:
    return origin[0] + t * direction[0], origin[1] + t * direction[1], origin[2] + t * direction[2]


@inline
def _ball(radius: float, origin: Vec3, direction: Vec3) -> Span:
    """Measure from the line's nearest point: far away, the textbook discriminant cancels to noise."""
    speed_squared = dot(direction, direction)
    if speed_squared < f32(1e-30):  # Along the axis of a cylinder.
        return (-_INF, _INF) if dot(origin, origin) <= radius * radius else (_INF, -_INF)
    middle = -dot(origin, direction) / speed_squared
    nearest = point_at(origin, direction, middle)
    room = radius * radius - dot(nearest, nearest)
    if room >= _ZERO:
        half = math.sqrt(room / speed_squared)
        return middle - half, middle + half
    return _INF, -_INF


@inline
def _slab(half: float, origin: float, direction: float) -> Span:
    if abs(direction) < f32(1e-30):
        return (-_INF, _INF) if abs(origin) <= half else (_INF, -_INF)
    near_face = math.copysign(half, -direction)
    return (near_face - origin) / direction, (-near_face - origin) / direction


@inline
def _overlap(a: Span, b: Span) -> Span:
    enter, leave = max(a[0], b[0]), min(a[1], b[1])
    return (enter, leave) if enter <= leave else (_INF, -_INF)


@inline
def _plane(size: Vec3, origin: Vec3, direction: Vec3) -> Span:
    if direction[2] < _ZERO:
        t = -origin[2] / direction[2]
        x, y, _ = point_at(origin, direction, t)
        if (size[0] <= _ZERO or abs(x) <= size[0]) and (size[1] <= _ZERO or abs(y) <= size[1]):
            return t, t
    return _INF, -_INF


@inline
def _cylinder(size: Vec3, origin: Vec3, direction: Vec3) -> Span:
    tube = _ball(size[0], (origin[0], origin[1], _ZERO), (direction[0], direction[1], _ZERO))
    return _overlap(tube, _slab(size[1], origin[2], direction[2]))


@inline
def _capsule(size: Vec3, origin: Vec3, direction: Vec3) -> Span:
    shaft = _cylinder(size, origin, direction)
    top = _ball(size[0], (origin[0], origin[1], origin[2] - size[1]), direction)
    bottom = _ball(size[0], (origin[0], origin[1], origin[2] + size[1]), direction)
    return min(shaft[0], top[0], bottom[0]), max(shaft[1], top[1], bottom[1])


@inline
def _divided(a: Vec3, b: Vec3) -> Vec3:
    return a[0] / b[0], a[1] / b[1], a[2] / b[2]


@inline
def span(shape: int, size: Vec3, origin: Vec3, direction: Vec3) -> Span:
    """Return where the whole line enters and leaves. A plane has no thickness, and only a front."""
    if shape == PLANE:
        return _plane(size, origin, direction)
    if shape == SPHERE:
        return _ball(size[0], origin, direction)
    if shape == CAPSULE:
        return _capsule(size, origin, direction)
    if shape == ELLIPSOID:
        return _ball(_ONE, _divided(origin, size), _divided(direction, size))
    if shape == CYLINDER:
        return _cylinder(size, origin, direction)
    sides = _overlap(_slab(size[0], origin[0], direction[0]), _slab(size[1], origin[1], direction[1]))
    return _overlap(sides, _slab(size[2], origin[2], direction[2]))


@inline
def intersect(shape: int, size: Vec3, origin: Vec3, direction: Vec3, start: float) -> float:
    """Return the first distance from `start` on at which the ray meets the surface, or +inf."""
    enter, leave = span(shape, size, origin, direction)
    return enter if enter >= start else leave if leave >= start else _INF


@inline
def _outward(shape: int, size: Vec3, point: Vec3) -> Vec3:
    x, y, z = point
    if shape == SPHERE:
        return point
    if shape == CAPSULE:
        return x, y, z - min(max(z, -size[1]), size[1])
    if shape == ELLIPSOID:
        return _divided(_divided(point, size), size)
    if shape == CYLINDER:
        on_side = math.sqrt(x * x + y * y) - size[0] > abs(z) - size[1]
        return (x, y, _ZERO) if on_side else (_ZERO, _ZERO, z)
    if shape == BOX:
        past_x, past_y, past_z = abs(x) - size[0], abs(y) - size[1], abs(z) - size[2]
        if past_x >= max(past_y, past_z):
            return math.copysign(_ONE, x), _ZERO, _ZERO
        if past_y >= past_z:
            return _ZERO, math.copysign(_ONE, y), _ZERO
        return _ZERO, _ZERO, z
    return _ZERO, _ZERO, _ONE


@inline
def normal_at(shape: int, size: Vec3, point: Vec3) -> Vec3:
    """Return the outward unit normal at a point of the surface; +z where the shape has collapsed."""
    x, y, z = _outward(shape, size, point)
    length = math.sqrt(x * x + y * y + z * z)
    return (x / length, y / length, z / length) if _ZERO < length < _INF else (_ZERO, _ZERO, _ONE)
