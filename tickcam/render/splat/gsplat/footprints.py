"""The Triton kernel that completes gsplat's projection of one splat, and merges it into the scene's table."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from tickcam.render.splat.gsplat.buffers import (
    CENTER,
    COLOR,
    COLUMNS,
    FOOTPRINT_FIELDS,
    LEFT,
    PLANE,
    RECT_FIELDS,
    ROWS,
    SHAPE,
    TILE,
    TOP,
    GpuCameras,
    GpuFootprints,
)

BLOCK = tl.constexpr(256)  # Gaussians for each program.
OPTIONS = {"num_warps": 8, "enable_fp_fusion": True}

_LOG2_E = tl.constexpr(1.4426950408889634)
_EXTENT_SIGMAS = tl.constexpr(4.0)
_FLATNESS_MIN = tl.constexpr(
    1e-3
)  # For the depth plane, no scale counts as less than this times the largest.
_COLOR_MAX = tl.constexpr(1e6)
_HUGE = tl.constexpr(1e20)  # Far past any real value, and still finite when multiplied by one.


class ProjectedGaussians(NamedTuple):
    """A splat and gsplat's projection of it. Where the radii are 0, its other outputs are not written."""

    quats_wxyz: torch.Tensor  # (N, 4)
    scales: torch.Tensor  # (N, 3)
    opacities: torch.Tensor  # (N,)
    T_camera_asset: torch.Tensor  # (views, 4, 4), with the splat's scale.
    radii: torch.Tensor  # (views, N, 2) int32.
    pixels: torch.Tensor  # (views, N, 2)
    depths: torch.Tensor  # (views, N)
    conics: torch.Tensor  # (views, N, 3)
    compensations: torch.Tensor  # (views, N), read only if antialiased.
    colors: torch.Tensor  # (views, N, 3), or (N, 3) for all views; less one half.
    tints: torch.Tensor  # (views, 4): red, green, blue and padding.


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
def _depth_plane(
    splat: ProjectedGaussians,
    uniforms: SplatUniforms,
    K: tl.tensor,
    view: tl.tensor,
    gaussian: tl.tensor,
    center: tl.tuple,
    visible: tl.tensor,
) -> tl.tuple:
    """Return the extent in depth, and the slopes of 1 / z on the plane normal to inverse(Sigma) mu."""
    u, v, z = center
    T = splat.T_camera_asset + 16 * view
    quats = splat.quats_wxyz + 4 * gaussian
    xs = _axes_along(T, uniforms.scale, quats, visible)
    ys = _axes_along(T + 4, uniforms.scale, quats, visible)
    zs = _axes_along(T + 8, uniforms.scale, quats, visible)
    fx, fy = tl.load(K), tl.load(K + 4)
    x, y = (u - tl.load(K + 2)) / fx, (v - tl.load(K + 5)) / fy
    ray = xs[0] * x + ys[0] * y + zs[0], xs[1] * x + ys[1] * y + zs[1], xs[2] * x + ys[2] * y + zs[2]
    scales = _load3(splat.scales + 3 * gaussian, visible)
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
    extent = tl.sqrt(_dot(spread, spread)) * (_EXTENT_SIGMAS * uniforms.scale)
    return (
        tl.minimum(extent, _HUGE),
        _clamp(_dot(normal, xs) / (distance * fx), -_HUGE, _HUGE),
        _clamp(_dot(normal, ys) / (distance * fy), -_HUGE, _HUGE),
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
    clip_m = tl.load(cameras.clips_m + view)
    uu, uv, vv = _load3(splat.conics + 3 * row, visible)
    opacity = tl.load(splat.opacities + gaussian, visible, 1.0)
    opacity *= tl.load(splat.compensations + row, visible & (uniforms.antialiased != 0), 1.0)
    finite = tl.abs(u) + tl.abs(v) + uu + tl.abs(uv) + vv + opacity < _HUGE
    visible = visible & (z >= clip_m) & finite & (uu > 0) & (vv > 0)
    visible = _write_box(out, slot, exists, visible, cameras.rects + RECT_FIELDS * view, (u, v, z), radii)

    extent, slope_u, slope_v = _depth_plane(
        splat, uniforms, cameras.Ks + 9 * view, view, gaussian, (u, v, z), visible
    )
    red, green, blue = _load3(
        splat.colors + 3 * tl.where(uniforms.view_dependent != 0, row, gaussian), visible
    )
    tint = splat.tints + 4 * view
    red = _clamp((red + 0.5) * tl.load(tint), 0.0, _COLOR_MAX)
    green = _clamp((green + 0.5) * tl.load(tint + 1), 0.0, _COLOR_MAX)
    blue = _clamp((blue + 0.5) * tl.load(tint + 2), 0.0, _COLOR_MAX)
    at = out.fields + slot.to(tl.int64) * FOOTPRINT_FIELDS
    label = tl.full((BLOCK,), uniforms.object, tl.float32)
    _store4(at + CENTER, visible, (u, v, label, label))
    _store4(at + SHAPE, visible, (uu * (-_LOG2_E / 2), uv * -_LOG2_E, vv * (-_LOG2_E / 2), tl.log2(opacity)))
    _store4(at + PLANE, visible, (slope_u, slope_v, 1 / (z + extent), 1 / tl.maximum(z - extent, clip_m)))
    _store4(at + COLOR, visible, (red, green, blue, 1 / z))
