"""The kernel that finds each pixel's ray for regular lenses: the twin of render/camera/general_lens.py."""

import triton
import triton.language as tl

from tickcam.render.camera import general_lens
from tickcam.render.gpu.camera.polynomials import polynomial
from tickcam.render.gpu.device import gpu_kernel
from tickcam.render.gpu.layers import program_items
from tickcam.render.gpu.vectors import Float3, load_vec3, normalize, select, store_vec3

_TERMS = tl.constexpr(len(general_lens.TERMS))
_FX, _FY, _CX, _CY, _K1, _K4, _D1, _P1, _P2, _XI, _ALPHA, _ANGULAR = (
    tl.constexpr(general_lens.TERMS.index(name))
    for name in ("fx", "fy", "cx", "cy", "k1", "k4", "d1", "p1", "p2", "xi", "alpha", "angular")
)
# The host has tried only a few of the pixels. A fixed count makes a ray independent of the other lanes.
_NEWTON_STEPS = tl.constexpr(general_lens.NEWTON_STEPS + 2)
_COSINE_SERIES = tl.constexpr(general_lens.COSINE_SERIES)
_SINC_SERIES = tl.constexpr(general_lens.SINC_SERIES)
_SERIES_DEGREE = tl.constexpr(len(general_lens.COSINE_SERIES) - 1)


@triton.jit
def _undistort(
    lens: tl.tensor, distorted_x: tl.tensor, distorted_y: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    k1, k2, k3 = load_vec3(lens + _K1)
    k4 = tl.load(lens + _K4)
    d1, d2, d3 = load_vec3(lens + _D1)
    p1, p2 = tl.load(lens + _P1), tl.load(lens + _P2)
    x, y = distorted_x, distorted_y
    for _ in range(_NEWTON_STEPS):
        r2 = x * x + y * y
        denominator = 1.0 + r2 * (d1 + r2 * (d2 + r2 * d3))
        factor = (1.0 + r2 * (k1 + r2 * (k2 + r2 * (k3 + r2 * k4)))) / denominator
        numerator_slope = k1 + r2 * (2.0 * k2 + r2 * (3.0 * k3 + r2 * (4.0 * k4)))
        slope = (numerator_slope - factor * (d1 + r2 * (2.0 * d2 + r2 * (3.0 * d3)))) / denominator
        scale = factor + 2.0 * (y * p1 + x * p2)
        error_x = x * scale + r2 * p2 - distorted_x
        error_y = y * scale + r2 * p1 - distorted_y
        # The symmetric 2x2 Jacobian.
        xx = scale + 2.0 * x * (x * slope + 2.0 * p2)
        yy = scale + 2.0 * y * (y * slope + 2.0 * p1)
        xy = 2.0 * (x * y * slope + x * p1 + y * p2)
        determinant = xx * yy - xy * xy
        x -= (yy * error_x - xy * error_y) / determinant
        y -= (xx * error_y - xy * error_x) / determinant
    return x, y


@triton.jit
def _lift(lens: tl.tensor, x: tl.tensor, y: tl.tensor) -> Float3:
    """Return the unit rays of undistorted points."""
    r2 = x * x + y * y
    sinc = polynomial(r2, _SINC_SERIES, _SERIES_DEGREE)
    by_angle = x * sinc, y * sinc, polynomial(r2, _COSINE_SERIES, _SERIES_DEGREE)

    alpha, xi = tl.load(lens + _ALPHA), tl.load(lens + _XI)
    z = (1.0 - r2 * alpha * alpha) / (tl.sqrt(1.0 - r2 * (2.0 * alpha - 1.0)) * alpha + (1.0 - alpha))
    x, y, z = normalize((x, y, z))
    distance = z * xi + tl.sqrt(1.0 - (x * x + y * y) * xi * xi)
    return select(tl.load(lens + _ANGULAR) != 0.0, by_angle, (distance * x, distance * y, distance * z - xi))


@gpu_kernel
def unproject_lenses(
    count: int,
    terms: tl.tensor,  # (lenses, TERMS) float32.
    rays: tl.tensor,  # (lenses, rows, columns, 3) float32.
    columns: int,
    rows: int,
    BLOCK: tl.constexpr,
) -> None:
    item, exists = program_items(count, BLOCK)
    lens = terms + item // (columns * rows) * _TERMS
    x = ((item % columns).to(tl.float32) - tl.load(lens + _CX)) / tl.load(lens + _FX)
    y = ((item // columns % rows).to(tl.float32) - tl.load(lens + _CY)) / tl.load(lens + _FY)
    x, y = _undistort(lens, x, y)
    store_vec3(rays + 3 * item.to(tl.int64), _lift(lens, x, y), exists)
