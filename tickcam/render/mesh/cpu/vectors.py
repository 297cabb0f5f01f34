"""Functions of SIMD vectors and triples of them that only the rasterizer needs."""

import math
from typing import Any

from tickcam.render import simd
from tickcam.render.jit import inline
from tickcam.render.simd import Vector
from tickcam.render.triples import Triple

LANES = 8


@inline
def load_strided(array: Any, index: int, stride: int) -> Triple:
    return (
        simd.load(array, index, LANES),
        simd.load(array, index + stride, LANES),
        simd.load(array, index + 2 * stride, LANES),
    )


@inline
def load_triple(array: Any, index: int) -> Triple:
    return load_strided(array, index, LANES)


@inline
def scaled(a: Triple, factor: Any) -> Triple:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def along(start: Triple, step: Triple, count: Any) -> Triple:
    return start[0] + step[0] * count, start[1] + step[1] * count, start[2] + step[2] * count


@inline
def choose(mask: Vector, a: Triple, b: Triple) -> Triple:
    return simd.where(mask, a[0], b[0]), simd.where(mask, a[1], b[1]), simd.where(mask, a[2], b[2])


@inline
def unit(a: Triple) -> Triple:
    factor = 1 / simd.sqrt(a[0] * a[0] + a[1] * a[1] + a[2] * a[2] + 1e-36)
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def saturate(x: Vector) -> Vector:
    """Clamp to 0..1; NaN becomes 0."""
    return simd.minimum(simd.maximum(x, 0), 1)


@inline
def saturate_triple(a: Triple) -> Triple:
    return saturate(a[0]), saturate(a[1]), saturate(a[2])


@inline
def log2(x: Vector) -> Vector:
    """Return the logarithm of a positive number, to 1e-5; 0 gives -127."""
    exponent = (simd.as_int(x) - 0x3F3504F3) >> 23  # Leaves a mantissa from sqrt(1/2) to sqrt(2).
    mantissa = simd.as_float(simd.as_int(x) - (exponent << 23))
    s = (mantissa - 1) / (mantissa + 1)
    return simd.to_float(exponent) + s * (2 + s * s * (2 / 3 + s * s * (2 / 5))) * (1 / math.log(2))


@inline
def power(base: Vector, exponent: float) -> Vector:
    """Raise a base from 0 to 1 to a power of 0 or more, to 1e-3."""
    x = simd.minimum(simd.maximum(log2(simd.maximum(base, 0)) * exponent, -40), 0)
    whole = simd.floor(x + 0.5)
    r = (x - whole) * math.log(2)
    return (1 + r * (1 + r * (1 / 2 + r * (1 / 6)))) * simd.as_float((simd.to_int(whole) + 127) << 23)


@inline
def turns(y: Vector, x: Vector) -> Vector:
    """Return the angle of (x, y) as a share of a turn, from 0 to 1."""
    ratio = simd.minimum(abs(x), abs(y)) / simd.maximum(simd.maximum(abs(x), abs(y)), 1e-18)
    t = ratio / (1 + simd.sqrt(1 + ratio * ratio))  # Halving the angle makes the series short.
    s = t * t
    angle = t * (1 - s * (1 / 3 - s * (1 / 5 - s * (1 / 7 - s * (1 / 9))))) * (1 / math.pi)
    angle = simd.where(abs(y) > abs(x), 0.25 - angle, angle)
    angle = simd.where(x < 0, 0.5 - angle, angle)
    return simd.where(y < 0, 1 - angle, angle)
