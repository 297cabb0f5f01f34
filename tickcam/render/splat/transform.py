"""A placed splat's transform to a camera, for the kernels on the host."""

from typing import NamedTuple

import numpy as np

from tickcam.render.kernels.jit import f32, inline
from tickcam.render.kernels.vec3 import Float3, dot


class SplatTransform(NamedTuple):
    """The similarity transform from a splat's frame to the camera's, in float32."""

    rows: tuple[Float3, Float3, Float3]  # Of R_camera_splat.
    offset: Float3
    scale: float


@inline
def _row(T: np.ndarray, splat: int, row: int) -> Float3:
    return f32(T[splat, row, 0]), f32(T[splat, row, 1]), f32(T[splat, row, 2])


@inline
def splat_transform(T: np.ndarray, splat: int, scale: float) -> SplatTransform:
    """`T` has the (splats, 4, 4) rigid transforms to one camera."""
    offset = f32(T[splat, 0, 3]), f32(T[splat, 1, 3]), f32(T[splat, 2, 3])
    rows = _row(T, splat, 0), _row(T, splat, 1), _row(T, splat, 2)
    return SplatTransform(rows, offset, scale)


@inline
def direction_to_camera(transform: SplatTransform, direction: Float3) -> Float3:
    x, y, z = transform.rows
    return dot(x, direction), dot(y, direction), dot(z, direction)


@inline
def direction_to_splat(transform: SplatTransform, direction: Float3) -> Float3:
    x, y, z = transform.rows
    return (
        dot((x[0], y[0], z[0]), direction),
        dot((x[1], y[1], z[1]), direction),
        dot((x[2], y[2], z[2]), direction),
    )


@inline
def point_to_camera(transform: SplatTransform, point: Float3) -> Float3:
    x, y, z = direction_to_camera(transform, point)
    _, offset, scale = transform
    return x * scale + offset[0], y * scale + offset[1], z * scale + offset[2]
