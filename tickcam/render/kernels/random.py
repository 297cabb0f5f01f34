"""A counter-based random number generator: each number is a hash of a seed, a stream and an index.

So no number depends on the order of drawing, or on the thread that draws it. The hash needs only 32-bit
integer arithmetic, which a GPU repeats exactly.
"""

from typing import Any, NamedTuple

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import inline
from tickcam.render.kernels.polynomials import polynomial
from tickcam.render.kernels.simd import Vector

_MASK_64 = (1 << 64) - 1
MULTIPLIERS = (0xED5AD4BB, 0xAC4C1B51, 0x31848BAB)  # Of the hash's three rounds.
# A minimax polynomial for `normal`, from the constant term on.
NORMAL_SERIES = (5.0819706, -12.577437, 26.043071, -35.84268, 26.143184, -7.5970188)


class RandomKey(NamedTuple):
    """Selects one sequence. Each half has 32 bits."""

    low: int
    high: int


def random_key(seed: Any, stream: Any) -> RandomKey:
    """Return the key of one stream of a seed, by SplitMix64. Neighbouring seeds get unrelated keys.

    Seeds and streams are integers, or arrays of uint64.
    """
    bits = _mix_64(_mix_64(seed) + stream)
    return RandomKey(bits & 0xFFFFFFFF, bits >> 32)


def _mix_64(state: int) -> int:
    bits = (state + 0x9E3779B97F4A7C15) & _MASK_64
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 & _MASK_64
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB & _MASK_64
    return bits ^ bits >> 31


@inline
def _xorshift(bits: Vector, count: int) -> Vector:
    """The mask makes the arithmetic shift a logical one."""
    return bits ^ ((bits >> count) & ((1 << (32 - count)) - 1))


@inline
def _random_bits(key: RandomKey, indices: Vector) -> Vector:
    """Return int32 whose high bits are random, by three rounds of multiplying."""
    bits = _xorshift((indices ^ key.low) * MULTIPLIERS[0], 16) + key.high
    return _xorshift(bits * MULTIPLIERS[1], 15) * MULTIPLIERS[2]


@inline
def uniform(key: RandomKey, indices: Vector) -> Vector:
    """Return numbers from 0 up to, and not including, 1."""
    return simd.fma(simd.to_float(_random_bits(key, indices) >> 8), 2.0**-24, 0.5)


@inline
def normal(key: RandomKey, indices: Vector) -> Vector:
    """Return standard normal numbers, by inverting their distribution function, to 0.4% up to 4 deviations.

    For u from -1 to 1, that inverse is close to u times a polynomial in the fourth root of 1 - u * u.
    """
    u = simd.to_float(_random_bits(key, indices)) * 2.0**-31
    return u * polynomial(simd.sqrt(simd.sqrt(simd.fma(-u, u, 1.0))), NORMAL_SERIES)
