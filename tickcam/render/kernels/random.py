"""A counter-based random number generator: each number is a hash of a seed, a stream and an index.

So no number depends on the order of drawing, or on the thread that draws it. The hash needs only 32-bit
integer arithmetic, which a GPU repeats exactly.
"""

from typing import NamedTuple

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import inline
from tickcam.render.kernels.simd import Vector

_MASK_64 = (1 << 64) - 1
# Minimax polynomials, from the constant term on: log2(1 + x) / x from 0 to 1, and that of `normal`.
_LOG2_SERIES = (1.4390133, -0.67993492, 0.32557787, -0.084758201)
_NORMAL_SERIES = (1.2577763, 0.010773606, 0.15757942, 0.086835423, -0.029093821, 0.0024844876)


class RandomKey(NamedTuple):
    """Selects one sequence. Each half has 32 bits."""

    low: int
    high: int


def random_key(seed: int, stream: int) -> RandomKey:
    """Return the key of one stream of a seed, by SplitMix64. Neighbouring seeds get unrelated keys."""
    bits = _mix_64(_mix_64(seed) + stream)
    return RandomKey(bits & 0xFFFFFFFF, bits >> 32)


def _mix_64(state: int) -> int:
    bits = (state + 0x9E3779B97F4A7C15) & _MASK_64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & _MASK_64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & _MASK_64
    return bits ^ bits >> 31


@inline
def polynomial(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    """Evaluate by Horner's rule. The coefficients, two or more, run from the constant term on."""
    value = simd.fma(x, coefficients[-1], coefficients[-2])
    for power in range(len(coefficients) - 3, -1, -1):
        value = simd.fma(x, value, coefficients[power])
    return value


@inline
def _xorshift(bits: Vector, count: int) -> Vector:
    """The mask makes the arithmetic shift a logical one."""
    return bits ^ ((bits >> count) & ((1 << (32 - count)) - 1))


@inline
def _random_24_bits(key: RandomKey, indices: Vector) -> Vector:
    """Return integers from -2**23 up to 2**23, by three rounds of xorshift and multiply."""
    bits = _xorshift(indices ^ key.low, 17) * 0xED5AD4BB
    bits = _xorshift(bits + key.high, 11) * 0xAC4C1B51
    return (_xorshift(bits, 15) * 0x31848BAB) >> 8


@inline
def uniform(key: RandomKey, indices: Vector) -> Vector:
    """Return numbers from 0 up to, and not including, 1."""
    return simd.fma(simd.to_float(_random_24_bits(key, indices)), 2.0**-24, 0.5)


@inline
def normal(key: RandomKey, indices: Vector) -> Vector:
    """Return standard normal numbers, by the inverse of their distribution function, within 0.2%.

    For u between -1 and 1, that inverse is u times a polynomial in the square root of -log2(1 - u * u).
    """
    u = simd.fma(simd.to_float(_random_24_bits(key, indices)), 2.0**-23, 2.0**-24)
    bits = simd.as_int(simd.fma(-u, u, 1.0))
    exponent = simd.to_float((bits >> 23) - 127)
    fraction = simd.to_float(bits & 0x7FFFFF) * 2.0**-23
    log2 = simd.fma(fraction, polynomial(fraction, _LOG2_SERIES), exponent)
    return u * polynomial(simd.sqrt(abs(log2)), _NORMAL_SERIES)
