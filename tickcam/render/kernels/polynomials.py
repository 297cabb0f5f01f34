"""Evaluates polynomials on SIMD vectors."""

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import inline
from tickcam.render.kernels.simd import Vector


@inline
def polynomial(x: Vector, coefficients: tuple[float, ...]) -> Vector:
    """Evaluate by Horner's rule. The coefficients, two or more, run from the constant term on."""
    value = simd.fma(x, coefficients[-1], coefficients[-2])
    for power in range(len(coefficients) - 3, -1, -1):
        value = simd.fma(x, value, coefficients[power])
    return value
