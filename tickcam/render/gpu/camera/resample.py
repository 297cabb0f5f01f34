"""Samples a drawn sub-view between its pixels, with the filters of render/camera/stitch.py."""

from typing import NamedTuple

import triton
import triton.language as tl

from tickcam.render import backend
from tickcam.render.camera import stitch
from tickcam.render.gpu.layers import GpuLayer
from tickcam.render.gpu.vectors import Float3, add_scaled, clamp, dot, load_rgb, load_vec3

SUBVIEW_RECT = ("start", "columns", "rows")
_RECT_LENGTH = tl.constexpr(len(SUBVIEW_RECT))
_NOTHING = tl.constexpr(backend.NOTHING)
_BORDER_BEFORE = tl.constexpr(stitch.BORDER_BEFORE)
_BORDER_AFTER = tl.constexpr(stitch.BORDER_AFTER)
_WIDENING = tl.constexpr(stitch.WIDENING)
_TENT = tl.constexpr(stitch.TENT)
_CURVATURE_MAX = tl.constexpr(stitch.CURVATURE_MAX)
_SMALL_STEP_MAX = tl.constexpr(stitch.SMALL_STEP_MAX)


class Subviews(NamedTuple):
    """A layer, and N sub-views in it. Their starts are counted from a `first_pixel` of the layer."""

    layer: GpuLayer
    rects: tl.tensor  # (N, SUBVIEW_RECT) int32.
    homographies: tl.tensor  # (N, 3, 3) float32, as in SUBVIEW.


@triton.jit
def _project(subviews: Subviews, subview: tl.tensor, ray: Float3) -> Float3:
    """Return the ray's column and row in the rectangle, and its range per depth."""
    homography = subviews.homographies + 9 * subview.to(tl.int64)
    per_z = 1.0 / dot(load_vec3(homography + 6), ray)
    return dot(load_vec3(homography), ray) * per_z, dot(load_vec3(homography + 3), ray) * per_z, per_z


@triton.jit
def _locate(
    subviews: Subviews, first_pixel: int, subview: tl.tensor, sample: Float3, OFFSET: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Find the pixel at the floor of a sample plus OFFSET.

    Return it, the length of its row, the sample's two offsets from it, and whether the sample is valid.
    """
    start, columns, rows = load_vec3(subviews.rects + subview * _RECT_LENGTH)
    u = clamp(sample[0], _BORDER_BEFORE * 1.0, (columns - 1 - _BORDER_AFTER).to(tl.float32))
    v = clamp(sample[1], _BORDER_BEFORE * 1.0, (rows - 1 - _BORDER_AFTER).to(tl.float32))
    is_valid = (u == sample[0]) & (v == sample[1]) & (sample[2] > 0.0) & (columns > 0)
    column, row = tl.floor(u + OFFSET), tl.floor(v + OFFSET)
    pixel = first_pixel + start + row.to(tl.int32) * columns + column.to(tl.int32)
    return pixel, columns, u - column, v - row, is_valid


@triton.jit
def _filter_weights(t: tl.tensor, right: tl.tensor, below: tl.tensor) -> tl.tuple:
    """Return the weights of four pixels along one axis, for a sample `t` past the second.

    `right` and `below` are the steps along that axis to the samples of the frame's next pixels.
    """
    excess = right * right + below * below - 1.0
    k = tl.minimum((t * t - t) * 0.5 + tl.where(excess > 0.0, excess, 0.0) * _WIDENING, _TENT)
    return k * (1.0 - t), 1.0 - t + k * (3.0 * t - 2.0), t + k * (1.0 - 3.0 * t), k * t


@triton.jit
def add_color(
    total: Float3,
    subviews: Subviews,
    first_pixel: int,
    subview: tl.tensor,
    rays: tl.tuple,
    weight: tl.tensor,
) -> Float3:
    """Add a pixel's weighted colour. The rays are its own, and those of the pixels to its right and below."""
    here = _project(subviews, subview, rays[0])
    right = _project(subviews, subview, rays[1])
    below = _project(subviews, subview, rays[2])
    pixel, columns, offset_u, offset_v, is_valid = _locate(subviews, first_pixel, subview, here, 0.0)
    is_read = is_valid & (weight > 0.0)
    across = _filter_weights(offset_u, right[0] - here[0], below[0] - here[0])
    down = _filter_weights(offset_v, right[1] - here[1], below[1] - here[1])
    for row in range(4):  # Unrolled, it takes several times as long to compile.
        levels = subviews.layer.rgb + 3 * (pixel + (row - 1) * columns - 1)
        row_weight = weight * tl.where(
            row < 2, tl.where(row == 0, down[0], down[1]), tl.where(row == 2, down[2], down[3])
        )
        for column in tl.static_range(4):
            total = add_scaled(total, load_rgb(levels + 3 * column, is_read), across[column] * row_weight)
    return total


@triton.jit
def _one_side(
    layer: GpuLayer, pixel: tl.tensor, step: tl.tensor, center: tl.tensor, own: tl.tensor, mask: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return the change in inverse depth to a neighbour, whether the two join, and whether it continues."""
    near = 1.0 / tl.load(layer.depth + pixel + step, mask, 1.0)
    far = 1.0 / tl.load(layer.depth + pixel + 2 * step, mask, 1.0)
    change = near - center
    is_steep = tl.abs(change) > center * _SMALL_STEP_MAX
    joins = ~is_steep | (tl.load(layer.objects + pixel + step, mask & is_steep, _NOTHING) == own)
    return change, joins, joins & (tl.abs(far - near - change) <= center * _CURVATURE_MAX)


@triton.jit
def _slope(
    layer: GpuLayer, pixel: tl.tensor, step: tl.tensor, center: tl.tensor, own: tl.tensor, mask: tl.tensor
) -> tl.tensor:
    """Return the change in inverse depth per step, where three pixels in a line agree on it, or else 0."""
    after, joins_after, use_after = _one_side(layer, pixel, step, center, own, mask)
    before, joins_before, use_before = _one_side(layer, pixel, -step, center, own, mask)
    use_both = (tl.abs(after + before) <= center * _CURVATURE_MAX) & joins_after & joins_before
    one_sided = tl.where(use_after, after, tl.where(use_before, -before, 0.0))
    return tl.where(use_both, (after - before) * 0.5, one_sided)


@triton.jit
def sample_range(
    subviews: Subviews, first_pixel: int, subview: tl.tensor, ray: Float3
) -> tuple[tl.tensor, tl.tensor]:
    """Return the nearest pixel's range, extrapolated along its surface to the ray, and its object."""
    layer = subviews.layer
    sample = _project(subviews, subview, ray)
    pixel, columns, offset_u, offset_v, is_valid = _locate(subviews, first_pixel, subview, sample, 0.5)
    inverse = 1.0 / tl.load(layer.depth + pixel, is_valid, 1.0)
    own = tl.load(layer.objects + pixel, is_valid, _NOTHING)
    extrapolated = inverse + offset_u * _slope(
        layer, pixel, tl.full(pixel.shape, 1, tl.int32), inverse, own, is_valid
    )
    extrapolated += offset_v * _slope(layer, pixel, columns, inverse, own, is_valid)
    # Past a plane's horizon, the extrapolated inverse depth is negative.
    range_m = sample[2] / tl.where(extrapolated > 0.0, extrapolated, inverse)
    return tl.where(is_valid, range_m, float("nan")), own
