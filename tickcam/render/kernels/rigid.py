"""Rigid transforms for kernels. Each is a 3 by 4 or 4 by 4 array, and applies to scalars or SIMD vectors."""

import numpy as np

from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.vec3 import Float3, add, subtract


@inline
def rotate_back(T_a_b: np.ndarray, vector_a: Float3) -> Float3:
    """Return the vector in the axes of frame b."""
    x = T_a_b[0, 0] * vector_a[0] + T_a_b[1, 0] * vector_a[1] + T_a_b[2, 0] * vector_a[2]
    y = T_a_b[0, 1] * vector_a[0] + T_a_b[1, 1] * vector_a[1] + T_a_b[2, 1] * vector_a[2]
    z = T_a_b[0, 2] * vector_a[0] + T_a_b[1, 2] * vector_a[1] + T_a_b[2, 2] * vector_a[2]
    return x, y, z


@inline
def rotate_forward(T_a_b: np.ndarray, vector_b: Float3) -> Float3:
    """Return the vector in the axes of frame a."""
    x = T_a_b[0, 0] * vector_b[0] + T_a_b[0, 1] * vector_b[1] + T_a_b[0, 2] * vector_b[2]
    y = T_a_b[1, 0] * vector_b[0] + T_a_b[1, 1] * vector_b[1] + T_a_b[1, 2] * vector_b[2]
    z = T_a_b[2, 0] * vector_b[0] + T_a_b[2, 1] * vector_b[1] + T_a_b[2, 2] * vector_b[2]
    return x, y, z


@inline
def column_of(T_a_b: np.ndarray, column: int) -> Float3:
    return T_a_b[0, column], T_a_b[1, column], T_a_b[2, column]


@inline
def origin_of(T_a_b: np.ndarray) -> Float3:
    return column_of(T_a_b, 3)


@inline
def transform_vec3(T_a_b: np.ndarray, point_b: Float3) -> Float3:
    return add(rotate_forward(T_a_b, point_b), origin_of(T_a_b))


@inline
def transform_back(T_a_b: np.ndarray, point_a: Float3) -> Float3:
    """Return the point in frame b. Positions are subtracted first, as they may be large."""
    return rotate_back(T_a_b, subtract(point_a, origin_of(T_a_b)))


@inline
def _set_column(T_a_b: np.ndarray, column: int, values: Float3) -> None:
    T_a_b[0, column], T_a_b[1, column], T_a_b[2, column] = values


@inline
def compose(T_a_b: np.ndarray, T_b_c: np.ndarray, T_a_c: np.ndarray) -> None:
    """Fill in the first three rows of `T_a_c`."""
    for axis in range(3):
        _set_column(T_a_c, axis, rotate_forward(T_a_b, column_of(T_b_c, axis)))
    _set_column(T_a_c, 3, transform_vec3(T_a_b, origin_of(T_b_c)))


@inline
def relative_transform(T_world_a: np.ndarray, T_world_b: np.ndarray, T_a_b: np.ndarray) -> None:
    """Fill in the first three rows of `T_a_b`."""
    for axis in range(3):
        _set_column(T_a_b, axis, rotate_back(T_world_a, column_of(T_world_b, axis)))
    _set_column(T_a_b, 3, transform_back(T_world_a, origin_of(T_world_b)))


@inline
def chain_transforms(
    T_part_entity: np.ndarray, T_world_entity: np.ndarray, T_world_eye: np.ndarray, T_part_eye: np.ndarray
) -> None:
    """Fill in the first three rows of `T_part_eye`."""
    for axis in range(3):
        in_entity = rotate_back(T_world_entity, column_of(T_world_eye, axis))
        _set_column(T_part_eye, axis, rotate_forward(T_part_entity, in_entity))
    eye = transform_back(T_world_entity, origin_of(T_world_eye))
    _set_column(T_part_eye, 3, transform_vec3(T_part_entity, eye))


@kernel
def transforms_of_poses(poses: np.ndarray) -> np.ndarray:
    """As `transform_from_pose`, for (rows, entities, 7) poses, without temporary arrays."""
    T = np.empty((poses.shape[0], poses.shape[1], 4, 4))
    for row in range(poses.shape[0]):
        for entity in range(poses.shape[1]):
            pose, T_a_b = poses[row, entity], T[row, entity]
            w, x, y, z = pose[3], pose[4], pose[5], pose[6]
            s = 2 / (w * w + x * x + y * y + z * z)
            _set_column(T_a_b, 0, (1 - s * (y * y + z * z), s * (x * y + w * z), s * (x * z - w * y)))
            _set_column(T_a_b, 1, (s * (x * y - w * z), 1 - s * (x * x + z * z), s * (y * z + w * x)))
            _set_column(T_a_b, 2, (s * (x * z + w * y), s * (y * z - w * x), 1 - s * (x * x + y * y)))
            _set_column(T_a_b, 3, (pose[0], pose[1], pose[2]))
            T_a_b[3, 0], T_a_b[3, 1], T_a_b[3, 2], T_a_b[3, 3] = 0, 0, 0, 1
    return T
