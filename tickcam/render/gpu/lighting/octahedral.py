"""The octahedral mapping between directions and a square, as `Reflection.environment` describes it."""

import triton
import triton.language as tl

from tickcam.render.gpu.vectors import Float3, normalize


@triton.jit
def _folded(u: tl.tensor, v: tl.tensor, is_below: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The lower hemisphere lies in the square's corners. This is its own inverse."""
    folded_u = tl.where(u < 0, tl.abs(v) - 1, 1 - tl.abs(v))
    folded_v = tl.where(v < 0, tl.abs(u) - 1, 1 - tl.abs(u))
    return tl.where(is_below, folded_u, u), tl.where(is_below, folded_v, v)


@triton.jit
def to_square(direction: Float3) -> tuple[tl.tensor, tl.tensor]:
    """Return u and v, from -1 to 1, for a direction of any length."""
    x, y, z = direction
    inverse = 1.0 / (tl.abs(x) + tl.abs(y) + tl.abs(z) + 1e-30)
    return _folded(x * inverse, y * inverse, z < 0)


@triton.jit
def to_direction(u: tl.tensor, v: tl.tensor) -> Float3:
    z = 1 - tl.abs(u) - tl.abs(v)
    x, y = _folded(u, v, z < 0)
    return normalize((x, y, z))
