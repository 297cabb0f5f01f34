"""Bounds where chunks and clusters of Gaussians appear in a view, so that both back ends can cull them.

Every bound is conservative.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numba.extending import register_jitable

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.vec3 import Float3, dot
from tickcam.render.lod.splats import FADE_START
from tickcam.render.splat.limits import JACOBIAN_MARGIN, SIGMAS_MAX
from tickcam.render.splat.packing import (
    BOUND_FIELDS,
    CENTER,
    FADED_IN,
    FADED_OUT,
    HALF_SIZE,
    SCALE_MAX,
    load_field,
    load_field3,
)
from tickcam.render.splat.transform import SplatTransform, point_to_camera

BLUR_RADIUS_PX = 2.2  # How far the low-pass filter can widen a footprint.
_ROUNDING = 4e-6  # Covers float32's error, as a fraction of the numbers that went into a sum.


class Projection(Protocol):
    """A view's pinhole camera, in samples of the whole image."""

    @property
    def fx(self) -> float: ...
    @property
    def fy(self) -> float: ...
    @property
    def cx(self) -> float: ...
    @property
    def cy(self) -> float: ...
    @property
    def jacobian_x(self) -> tuple[float, float]: ...
    @property
    def jacobian_y(self) -> tuple[float, float]: ...


class CameraBoxes(NamedTuple):
    """The bounding boxes of a group of chunks or clusters, along the camera's axes."""

    x: Vector
    y: Vector
    half_x: Vector
    half_y: Vector
    near: Vector  # No less than the clip.
    far: Vector
    size: Vector  # The largest scale of each one's Gaussians.


@register_jitable
def jacobian_limits(focal: float, center: float, side: int) -> tuple[Any, Any]:
    """Return the least and the greatest x / z, or y / z, at which the Jacobian of the projection is taken."""
    margin = JACOBIAN_MARGIN * side
    return np.float32((-0.5 - margin - center) / focal), np.float32((side - 0.5 + margin - center) / focal)


@inline
def radius_per_scale(jacobian: tuple[float, float]) -> float:
    """Bound a footprint's radius along an image axis, measured at its own depth, per unit of scale."""
    slant = max(abs(jacobian[0]), abs(jacobian[1]))
    return f32(1.001 * SIGMAS_MAX * np.sqrt(1 + slant * slant))


@inline
def _half_size(transform: SplatTransform, axis: int, center: Float3, half: Float3) -> Vector:
    """Return the half size of a transformed box along one of the camera's axes, padded for rounding."""
    row = transform.rows[axis]
    padding = (abs(center[0]) + abs(center[1]) + abs(center[2]) + half[0] + half[1] + half[2]) * _ROUNDING
    rotated = dot((abs(row[0]), abs(row[1]), abs(row[2])), half)
    return (rotated + padding) * transform.scale + abs(transform.offset[axis]) * _ROUNDING


@inline
def _span(middle: Vector, half: Vector, near: Vector, far: Vector, focal: float, center: float) -> Vector:
    """Return the pixels between which a range of x or y appears, at any depth from `near` to `far`."""
    low = middle - half
    high = middle + half
    low = low / simd.where(low < 0.0, near, far)
    high = high / simd.where(high > 0.0, near, far)
    return low * focal + (center - BLUR_RADIUS_PX), high * focal + (center + BLUR_RADIUS_PX)


@inline
def camera_boxes(
    bounds: np.ndarray, group: int, transform: SplatTransform, cells_per_depth: float, clip_m: float
) -> tuple[Vector, CameraBoxes]:
    """Return which of a group reach past the clip, to a depth where their levels are drawn; and all boxes."""
    at = group * BOUND_FIELDS * LANES
    center = load_field3(bounds, at, CENTER)
    half = load_field3(bounds, at, HALF_SIZE)
    size = load_field(bounds, at, SCALE_MAX) * transform.scale
    x, y, z = point_to_camera(transform, center)
    half_x = _half_size(transform, 0, center, half)
    half_y = _half_size(transform, 1, center, half)
    half_z = _half_size(transform, 2, center, half)
    near = simd.maximum(z - half_z, clip_m)
    far = z + half_z
    too_coarse = far * cells_per_depth < load_field(bounds, at, FADED_IN) * (0.999 * FADE_START)
    too_fine = near * cells_per_depth > load_field(bounds, at, FADED_OUT) * 1.001
    return ~(too_coarse | too_fine | (far < clip_m)), CameraBoxes(x, y, half_x, half_y, near, far, size)


@inline
def image_boxes(boxes: CameraBoxes, camera: Projection) -> tuple[Vector, Vector, Vector, Vector]:
    """Return the left, top, right and bottom of the footprints of each box's Gaussians."""
    half_x = boxes.half_x + boxes.size * radius_per_scale(camera.jacobian_x)
    half_y = boxes.half_y + boxes.size * radius_per_scale(camera.jacobian_y)
    left, right = _span(boxes.x, half_x, boxes.near, boxes.far, camera.fx, camera.cx)
    top, bottom = _span(boxes.y, half_y, boxes.near, boxes.far, camera.fy, camera.cy)
    return left, top, right, bottom
