"""Rigid transforms for kernels. Each is a 3 by 4 or 4 by 4 array, and applies to scalars or SIMD vectors."""

import numpy as np

from tickcam.render.kernels.jit import inline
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
def origin_of(T_a_b: np.ndarray) -> Float3:
    return T_a_b[0, 3], T_a_b[1, 3], T_a_b[2, 3]


@inline
def transform_vec3(T_a_b: np.ndarray, point_b: Float3) -> Float3:
    return add(rotate_forward(T_a_b, point_b), origin_of(T_a_b))


@inline
def chain_transforms(
    T_part_entity: np.ndarray, T_world_entity: np.ndarray, T_world_eye: np.ndarray, T_part_eye: np.ndarray
) -> None:
    """Fill in the first three rows of `T_part_eye`. Positions are subtracted first, as they may be large."""
    for column in range(4):
        in_world = T_world_eye[0, column], T_world_eye[1, column], T_world_eye[2, column]
        if column == 3:
            in_world = subtract(in_world, origin_of(T_world_entity))
        in_part = rotate_forward(T_part_entity, rotate_back(T_world_entity, in_world))
        if column == 3:
            in_part = add(in_part, origin_of(T_part_entity))
        for row in range(3):
            T_part_eye[row, column] = in_part[row]
