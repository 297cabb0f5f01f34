"""Evaluates polynomials in GPU kernels."""

import triton
import triton.language as tl


@triton.jit
def polynomial(x: tl.tensor, coefficients: tl.constexpr, DEGREE: tl.constexpr) -> tl.tensor:
    """Evaluate by Horner's rule. The coefficients run from the constant term on."""
    value = tl.full(x.shape, coefficients[DEGREE], tl.float32)
    for step in tl.static_range(1, DEGREE + 1):
        value = tl.fma(x, value, coefficients[DEGREE - step])
    return value
