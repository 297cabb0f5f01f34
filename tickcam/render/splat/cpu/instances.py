"""The splats of a world as one table, and their poses in a camera's frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tickcam.geometry import transforms
from tickcam.render.backend import View
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.vec3 import Float3, dot
from tickcam.render.splat.cpu.packing import PackedGaussians
from tickcam.scene.world import PlacedSplat

_ROW = np.dtype(
    [
        *((address, "i8") for address in ("gaussians", "harmonics", "bounds")),
        *((count, "i8") for count in ("chunks", "terms", "first_rank", "object")),
        *((factor, "f4") for factor in ("scale", "red", "green", "blue")),
        ("antialiased", "?"),
    ],
    align=True,
)


class Placed(NamedTuple):
    splats: np.ndarray  # (splats,) _ROW.
    T_camera_splats: np.ndarray  # (splats, 4, 4) float64, rigid.


class Pose(NamedTuple):
    rows: tuple[Float3, Float3, Float3]  # Of R_camera_splat.
    offset: Float3
    scale: float


class Placements:
    def __init__(self, splats: Sequence[PlacedSplat], clouds: Sequence[PackedGaussians]) -> None:
        self._clouds = clouds  # The table holds their addresses, so they must live as long.
        self.chunks = sum(cloud.chunks for cloud in clouds)
        self._entities = np.array([splat.entity for splat in splats], np.intp)
        poses = np.reshape([(*splat.pos, *splat.quat_wxyz) for splat in splats], (-1, 7))
        self._T_entity_splats = transforms.transform_from_pose(poses)
        self._table, rank = np.zeros(len(splats), _ROW), 0
        for n, (splat, cloud) in enumerate(zip(splats, clouds, strict=True)):
            addresses = (array.ctypes.data for array in (cloud.gaussians, cloud.harmonics, cloud.bounds))
            counts = cloud.chunks, cloud.harmonics.shape[1], rank, splat.object
            factors = np.minimum((splat.scale, *splat.tint), np.finfo(np.float32).max)
            self._table[n] = (*addresses, *counts, *factors, splat.antialiased)
            rank += cloud.count

    def seen_from(self, view: View) -> Placed:
        T_world_splats = view.T_world_entities[self._entities] @ self._T_entity_splats
        return Placed(self._table, transforms.invert(view.T_world_camera) @ T_world_splats)


@inline
def _row(T: np.ndarray, splat: int, row: int) -> Float3:
    return f32(T[splat, row, 0]), f32(T[splat, row, 1]), f32(T[splat, row, 2])


@inline
def pose_of(placed: Placed, splat: int) -> Pose:
    T = placed.T_camera_splats
    offset = f32(T[splat, 0, 3]), f32(T[splat, 1, 3]), f32(T[splat, 2, 3])
    return Pose((_row(T, splat, 0), _row(T, splat, 1), _row(T, splat, 2)), offset, placed.splats[splat].scale)


@inline
def turn(pose: Pose, direction: Float3) -> Float3:
    return dot(pose.rows[0], direction), dot(pose.rows[1], direction), dot(pose.rows[2], direction)


@inline
def turn_back(pose: Pose, direction: Float3) -> Float3:
    x, y, z = pose.rows
    return (
        dot((x[0], y[0], z[0]), direction),
        dot((x[1], y[1], z[1]), direction),
        dot((x[2], y[2], z[2]), direction),
    )


@inline
def to_camera(pose: Pose, point: Float3) -> Float3:
    x, y, z = turn(pose, point)
    return x * pose.scale + pose.offset[0], y * pose.scale + pose.offset[1], z * pose.scale + pose.offset[2]


@inline
def load_triple(array: np.ndarray, at: int, field: int) -> Float3:
    """Return three fields in a row from the group of lanes that starts at `at`."""
    return load_field(array, at, field), load_field(array, at, field + 1), load_field(array, at, field + 2)


@inline
def load_field(array: np.ndarray, at: int, field: int) -> Vector:
    return simd.load(array, at + field * LANES, LANES)
