"""View-dependent colour: real spherical harmonics of degrees 1 to 3, in the order of splat files."""

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import inline
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.vec3 import Float3


@inline
def _add(total: Float3, harmonics: np.ndarray, at: int, term: int, basis: Vector) -> Float3:
    at += term * 3 * LANES
    return (
        total[0] + basis * simd.to_float(simd.load(harmonics, at, LANES)),
        total[1] + basis * simd.to_float(simd.load(harmonics, at + LANES, LANES)),
        total[2] + basis * simd.to_float(simd.load(harmonics, at + 2 * LANES, LANES)),
    )


@inline
def evaluate(harmonics: np.ndarray, group: int, terms: int, direction: Float3) -> Float3:
    """Sum a group's 3, 8 or 15 terms for unit directions in the asset's frame, in the coefficients' units."""
    x, y, z = direction
    at, xx, yy, zz = group * terms * 3 * LANES, x * x, y * y, z * z
    zero = x * 0.0
    total = _add((zero, zero, zero), harmonics, at, 0, -0.4886025119 * y)
    total = _add(total, harmonics, at, 1, 0.4886025119 * z)
    total = _add(total, harmonics, at, 2, -0.4886025119 * x)
    if terms > 3:
        total = _add(total, harmonics, at, 3, 1.0925484306 * x * y)
        total = _add(total, harmonics, at, 4, -1.0925484306 * y * z)
        total = _add(total, harmonics, at, 5, 0.3153915653 * (2.0 * zz - xx - yy))
        total = _add(total, harmonics, at, 6, -1.0925484306 * x * z)
        total = _add(total, harmonics, at, 7, 0.5462742153 * (xx - yy))
    if terms > 8:
        total = _add(total, harmonics, at, 8, -0.5900435899 * y * (3.0 * xx - yy))
        total = _add(total, harmonics, at, 9, 2.8906114426 * x * y * z)
        total = _add(total, harmonics, at, 10, -0.4570457995 * y * (4.0 * zz - xx - yy))
        total = _add(total, harmonics, at, 11, 0.3731763326 * z * (2.0 * zz - 3.0 * (xx + yy)))
        total = _add(total, harmonics, at, 12, -0.4570457995 * x * (4.0 * zz - xx - yy))
        total = _add(total, harmonics, at, 13, 1.4453057213 * z * (xx - yy))
        total = _add(total, harmonics, at, 14, -0.5900435899 * x * (xx - 3.0 * yy))
    return total
