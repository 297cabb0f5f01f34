"""Arithmetic on triples, whose parts may be scalars or SIMD vectors."""

from typing import Any

from tickcam.render.jit import inline

Triple = tuple[Any, Any, Any]


@inline
def triple(values: Any) -> Triple:
    return values[0], values[1], values[2]


@inline
def dot(a: Triple, b: Triple) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def plus(a: Triple, b: Triple) -> Triple:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline
def minus(a: Triple, b: Triple) -> Triple:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline
def times(a: Triple, b: Triple) -> Triple:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@inline
def rotate(w: Any, xyz: Triple, v: Triple) -> Triple:
    """Turn `v` by a unit quaternion; with `-w`, turn it back."""
    a = cross(xyz, v)
    a = a[0] + a[0], a[1] + a[1], a[2] + a[2]
    return (
        v[0] + w * a[0] + xyz[1] * a[2] - xyz[2] * a[1],
        v[1] + w * a[1] + xyz[2] * a[0] - xyz[0] * a[2],
        v[2] + w * a[2] + xyz[0] * a[1] - xyz[1] * a[0],
    )
