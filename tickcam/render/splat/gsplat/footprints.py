"""The Triton kernel that completes gsplat's projection of one splat, and merges it into the scene's table.

It adds the pixel filter, the weights of the levels of detail, depth planes and tints.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from tickcam.render.lod.splats import FADE_START, LAST_LEVEL
from tickcam.render.splat.gsplat.buffers import (
    BLUR,
    CENTER,
    CLIP,
    COLOR,
    COLUMNS,
    DILATION,
    FOOTPRINT_FIELDS,
    LEFT,
    PLANE,
    RECT_FIELDS,
    ROWS,
    SHAPE,
    SLANT_X,
    SLANT_Y,
    TILE,
    TOP,
    VIEW_FIELDS,
    GpuCameras,
    GpuFootprints,
)
from tickcam.render.splat.pixel_filter import OPACITY_MAX

BLOCK = tl.constexpr(256)  # Gaussians for each program.
OPTIONS = {"num_warps": 8, "enable_fp_fusion": True}

_LOG2_E = tl.constexpr(1.4426950408889634)
_EXTENT_SIGMAS = tl.constexpr(4.0)
# For the depth plane, no scale counts as less than this times the largest.
_FLATNESS_MIN = tl.constexpr(1e-3)
_FADE_START = tl.constexpr(FADE_START)
_LAST_LEVEL = tl.constexpr(LAST_LEVEL)
_ALPHA_MIN = tl.constexpr(1 / 255)
_OPACITY_MAX = tl.constexpr(OPACITY_MAX)
_COLOR_MAX = tl.constexpr(1e6)
_HUGE = tl.constexpr(1e20)  # Far past any real value, and still finite when multiplied by one.


class ProjectedGaussians(NamedTuple):
    """A splat and gsplat's projection of it. Where the radii are 0, its other outputs are not written."""

    quats_wxyz: torch.Tensor  # (N, 4)
    scales: torch.Tensor  # (N, 3)
    opacities: torch.Tensor  # (N,)
    first_levels: torch.Tensor  # (N,) uint8.
    last_levels: torch.Tensor  # (N,) uint8.
    T_camera_asset: torch.Tensor  # (views, 4, 4), with the splat's scale.
    radii: torch.Tensor  # (views, N, 2) int32.
    pixels: torch.Tensor  # (views, N, 2)
    depths: torch.Tensor  # (views, N)
    colors: torch.Tensor  # (views, N, 3), or (N, 3) for all views; less one half.
    tints_and_cells: torch.Tensor  # (views, 4): red, green, blue, and `cells_per_depth`.


class SplatUniforms(NamedTuple):
    """A splat's constants, all as Python floats: Triton would compile the kernel again for an int."""

    scale: float
    object: float  # Below 2 ** 24, so exact.
    antialiased: float
    view_dependent: float


@triton.jit
def _load3(at: tl.tensor, mask: tl.tensor) -> tl.tuple:
    return tl.load(at, mask, 1.0), tl.load(at + 1, mask, 1.0), tl.load(at + 2, mask, 1.0)


@triton.jit
def _store4(at: tl.tensor, mask: tl.tensor, fields: tl.tuple) -> None:
    a, b, c, d = fields
    group = tl.reshape(tl.join(tl.join(a, c), tl.join(b, d)), (BLOCK, 4))
    tl.store(at[:, None] + tl.arange(0, 4)[None, :], group, mask[:, None])


@triton.jit
def _dot(a: tl.tuple, b: tl.tuple) -> tl.tensor:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@triton.jit
def _multiply(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@triton.jit
def _clamp(value: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value, low), high)


@triton.jit
def _tile_span(center: tl.tensor, radius: tl.tensor, start: tl.tensor, length: tl.tensor) -> tl.tuple:
    """Along one axis, return the first tile that a box meets and the one past its last, in a rectangle."""
    low = (start // TILE).to(tl.float32)
    high = ((start + length - 1) // TILE + 1).to(tl.float32)
    first = _clamp(tl.floor((center - radius) * (1 / TILE)), low, high)
    return first - low, _clamp(tl.ceil((center + radius) * (1 / TILE)), low, high) - low


@triton.jit
def _axes_along(row: tl.tensor, scale: tl.tensor, quats: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """Return the component of each Gaussian's three unit axes along the camera axis of a matrix `row`."""
    w = tl.load(quats, mask, 1.0)
    x, y, z = _load3(quats + 1, mask)
    along = tl.load(row) / scale, tl.load(row + 1) / scale, tl.load(row + 2) / scale
    return (
        _dot(along, (1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y))),
        _dot(along, (2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x))),
        _dot(along, (2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y))),
    )


@triton.jit
def _relative_precision(scale: tl.tensor, largest: tl.tensor) -> tl.tensor:
    """Return an axis's inverse variance, as a multiple of that of the longest axis."""
    ratio = largest / tl.maximum(scale, largest * _FLATNESS_MIN)
    return ratio * ratio


@triton.jit
def _faded_in(cells: tl.tensor, level: tl.tensor) -> tl.tensor:
    return _clamp((cells * tl.exp2(-level.to(tl.float32)) - _FADE_START) / (1 - _FADE_START), 0.0, 1.0)


@triton.jit
def _level_weight(
    splat: ProjectedGaussians, gaussian: tl.tensor, cells: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    """See `level_weights`. `cells` is how many of level 0's cells a pixel spans at the Gaussian."""
    first = tl.load(splat.first_levels + gaussian, mask, 0).to(tl.int32)
    last = tl.load(splat.last_levels + gaussian, mask, 0).to(tl.int32)
    rise = tl.where(first == 0, 1.0, _faded_in(cells, first))
    return rise - tl.where(last == _LAST_LEVEL, 0.0, _faded_in(cells, last + 1))


@triton.jit
def _apply_jacobian_row(
    along: tl.tuple, zs: tl.tuple, slant: tl.tensor, sizes: tl.tuple, focal: tl.tensor
) -> tl.tuple:
    """Return the three scaled axes in samples, along u or v. `sizes` are the scales over the depth."""
    return (
        (along[0] - slant * zs[0]) * sizes[0] * focal,
        (along[1] - slant * zs[1]) * sizes[1] * focal,
        (along[2] - slant * zs[2]) * sizes[2] * focal,
    )


@triton.jit
def _filtered_conic(
    axes: tl.tuple, sizes: tl.tuple, slants: tl.tuple, K: tl.tensor, fields: tl.tensor, antialiased: tl.tensor
) -> tl.tuple:
    """Return the inverse of the blurred 2D covariance, and the factor of the opacity; see `PixelFilter`.

    gsplat's conics have one blur for all views, and too little precision to take it out of a needle's.
    """
    xs, ys, zs = axes
    x = _clamp(slants[0], tl.load(fields + SLANT_X), tl.load(fields + SLANT_X + 1))
    y = _clamp(slants[1], tl.load(fields + SLANT_Y), tl.load(fields + SLANT_Y + 1))
    a = _apply_jacobian_row(xs, zs, x, sizes, tl.load(K))
    b = _apply_jacobian_row(ys, zs, y, sizes, tl.load(K + 4))
    uu = _dot(a, a)
    vv = _dot(b, b)
    area = a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]
    unfiltered = _dot(area, area)
    blur = tl.load(fields + BLUR)
    dilation = tl.where(antialiased != 0, 0.0, tl.load(fields + DILATION))
    determinant = unfiltered + (uu + vv + blur) * blur
    compensation = tl.sqrt((unfiltered + (uu + vv + dilation) * dilation) / determinant)
    return (vv + blur) / determinant, -_dot(a, b) / determinant, (uu + blur) / determinant, compensation


@triton.jit
def _depth_plane(
    axes: tl.tuple, scales: tl.tuple, slants: tl.tuple, z: tl.tensor, K: tl.tensor, scale: tl.tensor
) -> tl.tuple:
    """Return the extent in depth, and the slopes of 1 / z on the plane normal to inverse(Sigma) mu."""
    xs, ys, zs = axes
    x, y = slants
    ray = xs[0] * x + ys[0] * y + zs[0], xs[1] * x + ys[1] * y + zs[1], xs[2] * x + ys[2] * y + zs[2]
    largest = tl.maximum(tl.maximum(scales[0], scales[1]), tl.maximum(scales[2], 1 / _HUGE))
    precisions = (
        _relative_precision(scales[0], largest),
        _relative_precision(scales[1], largest),
        _relative_precision(scales[2], largest),
    )
    normal = _multiply(ray, precisions)
    spread = _multiply(zs, scales)
    distance = _dot(normal, ray) * z
    # The tensor comes first: in the interpreter of Triton 3.8, a constant times a tensor is no tensor.
    extent = tl.sqrt(_dot(spread, spread)) * (_EXTENT_SIGMAS * scale)
    return (
        tl.minimum(extent, _HUGE),
        _clamp(_dot(normal, xs) / (distance * tl.load(K)), -_HUGE, _HUGE),
        _clamp(_dot(normal, ys) / (distance * tl.load(K + 4)), -_HUGE, _HUGE),
    )


@triton.jit
def _write_box(
    out: GpuFootprints,
    slot: tl.tensor,
    exists: tl.tensor,
    visible: tl.tensor,
    rect: tl.tensor,
    center: tl.tuple,
    radii: tl.tuple,
) -> tl.tensor:
    """Tell the sort which of the rectangle's tiles each footprint meets, and return those that meet any."""
    left, right = _tile_span(center[0], radii[0], tl.load(rect + LEFT), tl.load(rect + COLUMNS))
    top, bottom = _tile_span(center[1], radii[1], tl.load(rect + TOP), tl.load(rect + ROWS))
    visible = visible & (left < right) & (top < bottom)
    tl.store(out.radii + 2 * slot, tl.where(visible, (right - left) * (TILE / 2), 0.0).to(tl.int32), exists)
    tl.store(
        out.radii + 2 * slot + 1, tl.where(visible, (bottom - top) * (TILE / 2), 0.0).to(tl.int32), exists
    )
    tl.store(out.centers + 2 * slot, (left + right) * (TILE / 2), visible)
    tl.store(out.centers + 2 * slot + 1, (top + bottom) * (TILE / 2), visible)
    tl.store(out.depths + slot, center[2], visible)
    return visible


@triton.jit(do_not_specialize=["count", "first", "total"])
def write_footprints(
    splat: ProjectedGaussians,
    uniforms: SplatUniforms,
    cameras: GpuCameras,
    out: GpuFootprints,
    count: int,
    first: int,
    total: int,
) -> None:
    """Write a splat's `count` Gaussians from `first` on, among a scene's `total`. The grid: blocks, views."""
    view = tl.program_id(1)
    gaussian = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    exists = gaussian < count
    row = view * count + gaussian
    slot = view * total + first + gaussian
    radii = tl.load(splat.radii + 2 * row, exists, 0), tl.load(splat.radii + 2 * row + 1, exists, 0)
    visible = (radii[0] > 0) & (radii[1] > 0)
    u, v = tl.load(splat.pixels + 2 * row, visible, 0.0), tl.load(splat.pixels + 2 * row + 1, visible, 0.0)
    z = tl.load(splat.depths + row, visible, 1.0)
    K = cameras.Ks + 9 * view
    fields = cameras.fields + VIEW_FIELDS * view
    tint = splat.tints_and_cells + 4 * view
    clip_m = tl.load(fields + CLIP)
    weight = _level_weight(splat, gaussian, z * tl.load(tint + 3), visible)
    visible = visible & (weight > 0)

    T = splat.T_camera_asset + 16 * view
    quats = splat.quats_wxyz + 4 * gaussian
    axes = (
        _axes_along(T, uniforms.scale, quats, visible),
        _axes_along(T + 4, uniforms.scale, quats, visible),
        _axes_along(T + 8, uniforms.scale, quats, visible),
    )
    scales = _load3(splat.scales + 3 * gaussian, visible)
    zoom = uniforms.scale / z
    sizes = scales[0] * zoom, scales[1] * zoom, scales[2] * zoom
    slants = (u - tl.load(K + 2)) / tl.load(K), (v - tl.load(K + 5)) / tl.load(K + 4)
    uu, uv, vv, compensation = _filtered_conic(axes, sizes, slants, K, fields, uniforms.antialiased)
    opacity = tl.load(splat.opacities + gaussian, visible, 1.0) * weight * compensation
    finite = tl.abs(u) + tl.abs(v) + uu + tl.abs(uv) + vv + opacity < _HUGE
    visible = visible & (z >= clip_m) & finite & (uu > 0) & (vv > 0) & (opacity >= _ALPHA_MIN)
    visible = _write_box(out, slot, exists, visible, cameras.rects + RECT_FIELDS * view, (u, v, z), radii)

    extent, slope_u, slope_v = _depth_plane(axes, scales, slants, z, K, uniforms.scale)
    red, green, blue = _load3(
        splat.colors + 3 * tl.where(uniforms.view_dependent != 0, row, gaussian), visible
    )
    red = _clamp((red + 0.5) * tl.load(tint), 0.0, _COLOR_MAX)
    green = _clamp((green + 0.5) * tl.load(tint + 1), 0.0, _COLOR_MAX)
    blue = _clamp((blue + 0.5) * tl.load(tint + 2), 0.0, _COLOR_MAX)
    at = out.fields + slot.to(tl.int64) * FOOTPRINT_FIELDS
    label = tl.full((BLOCK,), uniforms.object, tl.float32)
    peak = tl.log2(tl.minimum(opacity, _OPACITY_MAX))
    _store4(at + CENTER, visible, (u, v, label, label))
    _store4(at + SHAPE, visible, (uu * (-_LOG2_E / 2), uv * -_LOG2_E, vv * (-_LOG2_E / 2), peak))
    _store4(at + PLANE, visible, (slope_u, slope_v, 1 / (z + extent), 1 / tl.maximum(z - extent, clip_m)))
    _store4(at + COLOR, visible, (red, green, blue, 1 / z))
