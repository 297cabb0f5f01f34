"""The Triton kernel that completes gsplat's projection of one splat, and merges it into the scene's table."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from tickcam.render.splat.gsplat.records import (
    COLOR,
    COLUMNS,
    FOOTPRINT_FIELDS,
    LEFT,
    PLACE,
    PLANE,
    RECT_FIELDS,
    ROWS,
    SHAPE,
    TILE,
    TOP,
    Cameras,
    Footprints,
)

BLOCK = tl.constexpr(256)  # Gaussians for each program.
OPTIONS = {"num_warps": 8, "enable_fp_fusion": True}

_LOG2_E = tl.constexpr(1.4426950408889634)
_EXTENT_SIGMAS = tl.constexpr(4.0)
_FLATNESS_MIN = tl.constexpr(1e-3)  # For the depth plane, no scale counts as less than this of the largest.
_COLOR_MAX = tl.constexpr(1e6)
_HUGE = tl.constexpr(1e20)  # Far past any real value, and still finite when multiplied by one.


class Projected(NamedTuple):
    """A cloud, and what gsplat made of it. Where the radii are 0, gsplat's other outputs are not written."""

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


class Look(NamedTuple):
    """Python floats: Triton would compile the kernel again for an int."""

    scale: float
    red: float
    green: float
    blue: float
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
def _times(a: tl.tuple, b: tl.tuple) -> tl.tuple:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@triton.jit
def _limited(value: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.minimum(tl.maximum(value, low), high)


@triton.jit
def _tile_span(centre: tl.tensor, radius: tl.tensor, start: tl.tensor, length: tl.tensor) -> tl.tuple:
    """Along one axis, return the first tile that a box meets and the one past its last, in a rectangle."""
    low, high = (start // TILE).to(tl.float32), ((start + length - 1) // TILE + 1).to(tl.float32)
    first = _limited(tl.floor((centre - radius) * (1 / TILE)), low, high)
    return first - low, _limited(tl.ceil((centre + radius) * (1 / TILE)), low, high) - low


@triton.jit
def _axes_along(row: tl.tensor, scale: tl.tensor, quats: tl.tensor, mask: tl.tensor) -> tl.tuple:
    """Return the part of each Gaussian's three unit axes along the camera's axis that `row` points to."""
    w = tl.load(quats, mask, 1.0)
    x, y, z = _load3(quats + 1, mask)
    along = tl.load(row) / scale, tl.load(row + 1) / scale, tl.load(row + 2) / scale
    return (
        _dot(along, (1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y))),
        _dot(along, (2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x))),
        _dot(along, (2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y))),
    )


@triton.jit
def _weight(scale: tl.tensor, largest: tl.tensor) -> tl.tensor:
    thinness = largest / tl.maximum(scale, largest * _FLATNESS_MIN)
    return thinness * thinness


@triton.jit
def _depth_plane(
    splat: Projected,
    look: Look,
    K: tl.tensor,
    view: tl.tensor,
    gaussian: tl.tensor,
    centre: tl.tuple,
    seen: tl.tensor,
) -> tl.tuple:
    """Return the extent in depth, and the slopes of 1 / z on the plane normal to inverse(Sigma) mu."""
    u, v, z = centre
    T, quats = splat.T_camera_asset + 16 * view, splat.quats_wxyz + 4 * gaussian
    xs = _axes_along(T, look.scale, quats, seen)
    ys = _axes_along(T + 4, look.scale, quats, seen)
    zs = _axes_along(T + 8, look.scale, quats, seen)
    fx, fy = tl.load(K), tl.load(K + 4)
    x, y = (u - tl.load(K + 2)) / fx, (v - tl.load(K + 5)) / fy
    ray = xs[0] * x + ys[0] * y + zs[0], xs[1] * x + ys[1] * y + zs[1], xs[2] * x + ys[2] * y + zs[2]
    scales = _load3(splat.scales + 3 * gaussian, seen)
    largest = tl.maximum(tl.maximum(scales[0], scales[1]), tl.maximum(scales[2], 1 / _HUGE))
    weights = _weight(scales[0], largest), _weight(scales[1], largest), _weight(scales[2], largest)
    normal, spread = _times(ray, weights), _times(zs, scales)
    distance = _dot(normal, ray) * z
    # The tensor comes first: in the interpreter of Triton 3.8, a constant times a tensor is no tensor.
    extent = tl.sqrt(_dot(spread, spread)) * (_EXTENT_SIGMAS * look.scale)
    return (
        tl.minimum(extent, _HUGE),
        _limited(_dot(normal, xs) / (distance * fx), -_HUGE, _HUGE),
        _limited(_dot(normal, ys) / (distance * fy), -_HUGE, _HUGE),
    )


@triton.jit
def _write_box(
    out: Footprints,
    slot: tl.tensor,
    exists: tl.tensor,
    seen: tl.tensor,
    rect: tl.tensor,
    centre: tl.tuple,
    radii: tl.tuple,
) -> tl.tensor:
    """Tell the sort which of the rectangle's tiles each footprint meets, and return those that meet any."""
    left, right = _tile_span(centre[0], radii[0], tl.load(rect + LEFT), tl.load(rect + COLUMNS))
    top, bottom = _tile_span(centre[1], radii[1], tl.load(rect + TOP), tl.load(rect + ROWS))
    seen = seen & (left < right) & (top < bottom)
    tl.store(out.radii + 2 * slot, tl.where(seen, (right - left) * (TILE / 2), 0.0).to(tl.int32), exists)
    tl.store(out.radii + 2 * slot + 1, tl.where(seen, (bottom - top) * (TILE / 2), 0.0).to(tl.int32), exists)
    tl.store(out.centres + 2 * slot, (left + right) * (TILE / 2), seen)
    tl.store(out.centres + 2 * slot + 1, (top + bottom) * (TILE / 2), seen)
    tl.store(out.depths + slot, centre[2], seen)
    return seen


@triton.jit(do_not_specialize=["count", "first", "total"])
def write_footprints(
    splat: Projected, look: Look, cameras: Cameras, out: Footprints, count: int, first: int, total: int
) -> None:
    """Write a splat's `count` Gaussians from `first` on, among a scene's `total`. The grid: blocks, views."""
    view, gaussian = tl.program_id(1), tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    exists, row, slot = gaussian < count, view * count + gaussian, view * total + first + gaussian
    radii = tl.load(splat.radii + 2 * row, exists, 0), tl.load(splat.radii + 2 * row + 1, exists, 0)
    seen = (radii[0] > 0) & (radii[1] > 0)
    u, v = tl.load(splat.pixels + 2 * row, seen, 0.0), tl.load(splat.pixels + 2 * row + 1, seen, 0.0)
    z, clip_m = tl.load(splat.depths + row, seen, 1.0), tl.load(cameras.clips_m + view)
    uu, uv, vv = _load3(splat.conics + 3 * row, seen)
    opacity = tl.load(splat.opacities + gaussian, seen, 1.0)
    opacity *= tl.load(splat.compensations + row, seen & (look.antialiased != 0), 1.0)
    finite = tl.abs(u) + tl.abs(v) + uu + tl.abs(uv) + vv + opacity < _HUGE
    seen = seen & (z >= clip_m) & finite & (uu > 0) & (vv > 0)
    seen = _write_box(out, slot, exists, seen, cameras.rects + RECT_FIELDS * view, (u, v, z), radii)

    extent, slope_u, slope_v = _depth_plane(
        splat, look, cameras.Ks + 9 * view, view, gaussian, (u, v, z), seen
    )
    red, green, blue = _load3(splat.colors + 3 * tl.where(look.view_dependent != 0, row, gaussian), seen)
    red = _limited((red + 0.5) * look.red, 0.0, _COLOR_MAX)
    green = _limited((green + 0.5) * look.green, 0.0, _COLOR_MAX)
    blue = _limited((blue + 0.5) * look.blue, 0.0, _COLOR_MAX)
    at, label = out.fields + slot.to(tl.int64) * FOOTPRINT_FIELDS, tl.full((BLOCK,), look.object, tl.float32)
    _store4(at + PLACE, seen, (u, v, label, label))
    _store4(at + SHAPE, seen, (uu * (-_LOG2_E / 2), uv * -_LOG2_E, vv * (-_LOG2_E / 2), tl.log2(opacity)))
    _store4(at + PLANE, seen, (slope_u, slope_v, 1 / (z + extent), 1 / tl.maximum(z - extent, clip_m)))
    _store4(at + COLOR, seen, (red, green, blue, 1 / z))
