"""Reconstructs the receivers of shadows and occlusion from a layer's depth, as `shadow_receivers` does.

Points and directions are in the camera's frame.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from tickcam.render.gpu.layers import GpuLayer, ViewTables, locate, view_intrinsics, view_rect
from tickcam.render.gpu.vectors import Float3, normalize

_INF = tl.constexpr(math.inf)


class Receivers(NamedTuple):
    """A pixel for each lane."""

    pixel: tl.tensor  # In the flat list of all views.
    view: tl.tensor
    column: tl.tensor  # Within the view's rectangle.
    row: tl.tensor
    columns: tl.tensor  # Of that rectangle.
    rows: tl.tensor
    fx: tl.tensor
    fy: tl.tensor
    ray: Float3  # (x / z, y / z, 1).
    depth: tl.tensor
    objects: tl.tensor


class GpuReceiverPlane(NamedTuple):
    """The plane at each pixel, as inverse depth, which is linear over it, and its change for each pixel."""

    inverse_depth: tl.tensor
    step_x: tl.tensor
    step_y: tl.tensor


@triton.jit
def load_receivers(views: ViewTables, layer: GpuLayer, pixel: tl.tensor) -> Receivers:
    view, column, row = locate(views, pixel)
    left, top, columns, rows = view_rect(views, view)
    fx, fy, cx, cy = view_intrinsics(views, view)
    ray_x = ((column + left).to(tl.float32) - cx) / fx
    ray_y = ((row + top).to(tl.float32) - cy) / fy
    ray = ray_x, ray_y, tl.full(pixel.shape, 1.0, tl.float32)
    depth = tl.load(layer.depth + pixel)
    return Receivers(
        pixel, view, column, row, columns, rows, fx, fy, ray, depth, tl.load(layer.objects + pixel)
    )


@triton.jit
def geoms_of(geom_of_object: tl.tensor, table_size: tl.tensor, objects: tl.tensor) -> tl.tensor:
    """Look objects up in an int32 table of a geom's index, SPLAT or UNSHADED, whose last is UNSHADED."""
    last = table_size - 1
    return tl.load(geom_of_object + tl.where(objects < 0, last, tl.minimum(objects, last)))


@triton.jit
def _neighbor(
    layer: GpuLayer, receivers: Receivers, down: tl.constexpr, right: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Return the inverse depth of each pixel's neighbour, and whether that shows the same object."""
    row = receivers.row + down
    column = receivers.column + right
    is_inside = (row >= 0) & (row < receivers.rows) & (column >= 0) & (column < receivers.columns)
    pixel = tl.where(is_inside, receivers.pixel + down * receivers.columns + right, receivers.pixel)
    return 1.0 / tl.load(layer.depth + pixel), is_inside & (
        tl.load(layer.objects + pixel) == receivers.objects
    )


@triton.jit
def _one_sided_step(
    layer: GpuLayer, receivers: Receivers, here: tl.tensor, down: tl.constexpr, right: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Return the change of inverse depth to a neighbour, and the curvature there: infinite if it has none."""
    first, has_first = _neighbor(layer, receivers, down, right)
    second, has_second = _neighbor(layer, receivers, 2 * down, 2 * right)
    # A side with one neighbour has no known curvature, so all of its step may be a crease.
    curvature = tl.abs(tl.where(has_second, here - 2 * first + second, first - here))
    is_known = has_first & (curvature < _INF)
    return tl.where(is_known, first - here, 0.0), tl.where(is_known, curvature, _INF)


@triton.jit
def _derivative(
    layer: GpuLayer, receivers: Receivers, here: tl.tensor, down: tl.constexpr, right: tl.constexpr
) -> tl.tensor:
    """Return a one-sided difference of inverse depth, from the side that has no crease or silhouette."""
    backward, curvature_before = _one_sided_step(layer, receivers, here, -down, -right)
    forward, curvature_after = _one_sided_step(layer, receivers, here, down, right)
    return tl.where(curvature_after < curvature_before, forward, -backward)


@triton.jit
def receiver_plane(layer: GpuLayer, receivers: Receivers) -> GpuReceiverPlane:
    here = 1.0 / receivers.depth
    step_x = _derivative(layer, receivers, here, 0, 1)
    step_y = _derivative(layer, receivers, here, 1, 0)
    return GpuReceiverPlane(here, step_x, step_y)


@triton.jit
def plane_normal(receivers: Receivers, plane: GpuReceiverPlane) -> Float3:
    x = plane.step_x * receivers.fx
    y = plane.step_y * receivers.fy
    z = plane.inverse_depth - x * receivers.ray[0] - y * receivers.ray[1]
    return normalize((-x, -y, -z))


@triton.jit
def pixel_sides(receivers: Receivers, plane: GpuReceiverPlane) -> tuple[Float3, Float3]:
    """Return the two sides of each pixel's footprint on its plane."""
    depth = receivers.depth
    x, y, _ = receivers.ray
    rise_x = -plane.step_x * depth * depth
    rise_y = -plane.step_y * depth * depth
    across = x * rise_x + depth / receivers.fx, y * rise_x, rise_x
    down = x * rise_y, y * rise_y + depth / receivers.fy, rise_y
    return across, down
