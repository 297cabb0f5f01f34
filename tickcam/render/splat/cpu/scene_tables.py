"""The table of placed splats that the kernels read, and each splat's transform in a view."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tickcam.render.backend import View
from tickcam.render.kernels.jit import f32, inline
from tickcam.render.kernels.vec3 import Float3, dot
from tickcam.render.lod.splats import cells_per_depth
from tickcam.render.splat.cpu.packing import PackedGaussians
from tickcam.render.splat.inputs import FLOAT32_MAX, SplatPlacements
from tickcam.scene.world import PlacedSplat

_CELLS_PER_DEPTH_MAX = 1e30  # Keeps the slopes of the cross-fades finite.

_INSTANCE = np.dtype(
    [
        ("gaussians", "i8"),  # These four are the addresses of the arrays of `PackedGaussians`.
        ("harmonics", "i8"),
        ("chunk_bounds", "i8"),
        ("cluster_bounds", "i8"),
        ("chunks", "i8"),
        ("sh_terms", "i8"),  # Past the constant one: 0, 3, 8 or 15.
        ("first_rank", "i8"),  # The number of Gaussians in all earlier instances.
        ("object", "i8"),
        ("scale", "f4"),
        ("antialiased", "?"),
    ],
    align=True,
)


class ViewedSplats(NamedTuple):
    """The instances as one view has them."""

    table: np.ndarray  # (splats,) _INSTANCE.
    T_camera_splats: np.ndarray  # (splats, 4, 4) float64, rigid.
    tints: np.ndarray  # (splats, 3) float32.
    cells_per_depth: np.ndarray  # (splats,) float32: the cells of level 0 that a pixel spans, a metre away.


class SplatTransform(NamedTuple):
    """The similarity transform from a splat's frame to the camera's, in float32."""

    rows: tuple[Float3, Float3, Float3]  # Of R_camera_splat.
    offset: Float3
    scale: float


class SplatInstances:
    def __init__(self, splats: Sequence[PlacedSplat], assets: Sequence[PackedGaussians]) -> None:
        self._assets = assets  # The table holds their addresses, so they must live as long as it does.
        self._splats = splats
        self._placements = SplatPlacements(splats)
        self.chunks = sum(packed.chunks for packed in assets)
        self._table = np.zeros(len(splats), _INSTANCE)
        first_rank = 0
        for n, (splat, packed) in enumerate(zip(splats, assets, strict=True)):
            self._table[n] = (
                packed.gaussians.ctypes.data,
                packed.harmonics.ctypes.data,
                packed.chunk_bounds.ctypes.data,
                packed.cluster_bounds.ctypes.data,
                packed.chunks,
                packed.harmonics.shape[1],
                first_rank,
                splat.object,
                min(splat.scale, FLOAT32_MAX),
                splat.antialiased,
            )
            first_rank += packed.count

    def in_views(self, views: Sequence[View]) -> list[ViewedSplats]:
        return list(map(self._in_view, views, self._placements.T_cameras_splats(views))) if views else []

    def _in_view(self, view: View, T_camera_splats: np.ndarray) -> ViewedSplats:
        focal_px = max(view.fx, view.fy)
        cells = [
            min(cells_per_depth(focal_px, splat.scale, packed.cell_m), _CELLS_PER_DEPTH_MAX)
            for splat, packed in zip(self._splats, self._assets, strict=True)
        ]
        return ViewedSplats(
            self._table,
            T_camera_splats,
            self._placements.tints(view),
            np.array(cells, np.float32),
        )


@inline
def _row(T: np.ndarray, splat: int, row: int) -> Float3:
    return f32(T[splat, row, 0]), f32(T[splat, row, 1]), f32(T[splat, row, 2])


@inline
def transform_of(instances: ViewedSplats, splat: int) -> SplatTransform:
    T = instances.T_camera_splats
    offset = f32(T[splat, 0, 3]), f32(T[splat, 1, 3]), f32(T[splat, 2, 3])
    rows = _row(T, splat, 0), _row(T, splat, 1), _row(T, splat, 2)
    return SplatTransform(rows, offset, instances.table[splat].scale)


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
