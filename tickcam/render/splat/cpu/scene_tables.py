"""The tables that the kernels read: each asset's packed Gaussians, and a row for each placed splat.

An asset is packed once, in Morton order, in chunks with bounding boxes. A *group* is the `LANES` Gaussians,
or chunks, that are worked on at once. Within a group each field has all its lanes in a row (an array of
structures of arrays).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tickcam.render.backend import View
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import aligned_zeros, read_only
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.vec3 import Float3, dot, load_vec3
from tickcam.render.splat.cpu.footprints import ALPHA_MIN
from tickcam.render.splat.inputs import (
    FLOAT32_MAX,
    GAUSSIAN_ARRAYS,
    SH_MAX,
    SplatPlacements,
    checked_gaussian_count,
)
from tickcam.scene.arrays import Arrays
from tickcam.scene.gaussians import SH_C0
from tickcam.scene.world import PlacedSplat

CHUNK = 64  # Gaussians that are culled together.

# The fields of a Gaussian.
MEAN = 0
QUAT = 3
SCALE = 7
OPACITY = 10
BASE_COLOR = 11
SH_STEP = 14  # The quantization step of its higher harmonics.
RANK = 15  # The bits of its int32 index in the asset.
FIELDS = 16

# The fields of a chunk: the bounding box of its means, and its largest scale.
CENTER = 0
HALF_SIZE = 3
SCALE_MAX = 6
BOUND_FIELDS = 7

_LENGTH_MAX = 1e18  # Past this the square of a mean or a scale overflows, so that the Gaussian is never seen.
_MORTON_BITS = 18  # For each axis.


@dataclass(frozen=True)
class PackedGaussians:
    count: int  # Of the asset's Gaussians, including those that were dropped as invisible.
    chunks: int
    gaussians: np.ndarray  # (groups, FIELDS, LANES) float32; the last chunk is padded with opacity 0.
    harmonics: np.ndarray  # (groups, K - 1, 3, LANES) int16, in units of each Gaussian's SH_STEP.
    bounds: np.ndarray  # (groups of chunks, BOUND_FIELDS, LANES) float32.


@inline
def load_field(array: np.ndarray, at: int, field: int) -> Vector:
    """Return one field of the group that starts at element `at`."""
    return simd.load(array, at + field * LANES, LANES)


@inline
def load_field3(array: np.ndarray, at: int, field: int) -> Float3:
    """Return three consecutive fields of the group that starts at element `at`."""
    return load_vec3(array, at + field * LANES)


def pack_gaussians(arrays: Arrays) -> PackedGaussians:
    count = checked_gaussian_count(arrays)
    means, quats, scales, opacities, sh = (read_only(arrays[name], np.float32) for name in GAUSSIAN_ARRAYS)
    keys = np.empty(count, np.int64)
    kept = _write_sort_keys(means, scales, opacities, _morton_grid(means, scales), keys)
    order = np.argsort(keys)[:kept]
    chunks = -(-kept // CHUNK)
    groups = chunks * CHUNK // LANES
    packed = PackedGaussians(
        count=count,
        chunks=chunks,
        gaussians=aligned_zeros((groups, FIELDS, LANES), np.float32),
        harmonics=aligned_zeros((groups, sh.shape[1] - 1, 3, LANES), np.int16),
        bounds=aligned_zeros((-(-chunks // LANES), BOUND_FIELDS, LANES), np.float32),
    )
    _write_geometry(order, means, quats, scales, opacities, packed.gaussians, packed.bounds)
    _write_colors(order, sh, packed.gaussians, packed.harmonics)
    packed.gaussians.view(np.int32)[:, RANK].flat[:kept] = order
    return packed


def _morton_grid(means: np.ndarray, scales: np.ndarray) -> tuple[float, float, float, float, float]:
    """Return the grid's center and side, and the median scale. Quantiles keep outliers from moving them."""
    if not len(means):
        return 0.0, 0.0, 0.0, 1.0, 1.0
    step = len(means) // 4096 + 1
    low, center, high = np.quantile(np.nan_to_num(means[::step]).astype(float), (0.02, 0.5, 0.98), axis=0)
    median_scale = np.median(np.nan_to_num(scales[::step]).astype(float).max(axis=1))
    x, y, z = center.tolist()
    return x, y, z, max(16 * float(np.max(high - low)), 1e-30), max(float(median_scale), 1e-30)


@inline
def _spread_bits(cell: int) -> int:
    """Put two zeros between each two bits, so that three axes interleave into a Morton code."""
    cell = (cell | cell << 32) & 0x1F00000000FFFF
    cell = (cell | cell << 16) & 0x1F0000FF0000FF
    cell = (cell | cell << 8) & 0x100F00F00F00F00F
    cell = (cell | cell << 4) & 0x10C30C30C30C30C3
    return (cell | cell << 2) & 0x1249249249249249


@kernel
def _write_sort_keys(
    means: np.ndarray, scales: np.ndarray, opacities: np.ndarray, grid: tuple[float, ...], keys: np.ndarray
) -> int:
    """Order by size class, so that one huge Gaussian does not inflate a chunk's bounds, then by Morton code.

    Gaussians that can never be seen get the last key. Return the number of the others.
    """
    side = grid[3]
    median_scale = grid[4]
    kept = 0
    for n in range(len(keys)):
        usable = opacities[n] >= ALPHA_MIN
        code = 0
        size = median_scale
        for axis in range(3):
            usable &= abs(means[n, axis]) < _LENGTH_MAX and abs(scales[n, axis]) < _LENGTH_MAX
            if usable:
                fraction = min(max((means[n, axis] - grid[axis]) / side + 0.5, 0.0), 1.0)
                code |= _spread_bits(int(fraction * ((1 << _MORTON_BITS) - 1))) << axis
                size = max(size, abs(scales[n, axis]))
        keys[n] = code | int(math.log2(size / median_scale)) << 3 * _MORTON_BITS if usable else (1 << 63) - 1
        kept += usable
    return kept


@kernel
def _write_geometry(
    order: np.ndarray,
    means: np.ndarray,
    quats: np.ndarray,
    scales: np.ndarray,
    opacities: np.ndarray,
    gaussians: np.ndarray,
    bounds: np.ndarray,
) -> None:
    for slot, n in enumerate(order):
        group, lane = divmod(slot, LANES)
        length = math.sqrt(quats[n, 0] ** 2 + quats[n, 1] ** 2 + quats[n, 2] ** 2 + quats[n, 3] ** 2)
        for part in range(4):
            gaussians[group, QUAT + part, lane] = quats[n, part] / length if length > 0 else 0.0
        for axis in range(3):
            gaussians[group, MEAN + axis, lane] = means[n, axis]
            gaussians[group, SCALE + axis, lane] = abs(scales[n, axis])
        gaussians[group, OPACITY, lane] = min(opacities[n], 1.0)
    for first in range(0, len(order), CHUNK):
        group, lane = divmod(first // CHUNK, LANES)
        size = 0.0
        for axis in range(3):
            low = math.inf
            high = -math.inf
            for slot in range(first, min(first + CHUNK, len(order))):
                mean = gaussians[slot // LANES, MEAN + axis, slot % LANES]
                low = min(low, mean)
                high = max(high, mean)
                size = max(size, gaussians[slot // LANES, SCALE + axis, slot % LANES])
            bounds[group, CENTER + axis, lane] = (high + low) / 2
            bounds[group, HALF_SIZE + axis, lane] = (high - low) / 2
        bounds[group, SCALE_MAX, lane] = size


@inline
def _clamp_sh(coefficient: float) -> float:
    return min(max(coefficient, -SH_MAX), SH_MAX)


@kernel
def _write_colors(order: np.ndarray, sh: np.ndarray, gaussians: np.ndarray, harmonics: np.ndarray) -> None:
    """Evaluate the constant harmonic, and quantize the others to int16 by each Gaussian's largest."""
    for slot, n in enumerate(order):
        group, lane = divmod(slot, LANES)
        largest = 1e-6
        for channel in range(3):
            gaussians[group, BASE_COLOR + channel, lane] = 0.5 + SH_C0 * _clamp_sh(sh[n, 0, channel])
            for term in range(1, sh.shape[1]):
                largest = max(largest, abs(_clamp_sh(sh[n, term, channel])))
        gaussians[group, SH_STEP, lane] = largest / 32767
        steps = 32767 / largest
        for term in range(1, sh.shape[1]):
            for channel in range(3):
                harmonics[group, term - 1, channel, lane] = np.rint(_clamp_sh(sh[n, term, channel]) * steps)


_INSTANCE = np.dtype(
    [
        ("gaussians", "i8"),  # These three are the addresses of the arrays of `PackedGaussians`.
        ("harmonics", "i8"),
        ("bounds", "i8"),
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


class SplatTransform(NamedTuple):
    """The similarity transform from a splat's frame to the camera's, in float32."""

    rows: tuple[Float3, Float3, Float3]  # Of R_camera_splat.
    offset: Float3
    scale: float


class SplatInstances:
    def __init__(self, splats: Sequence[PlacedSplat], assets: Sequence[PackedGaussians]) -> None:
        self._assets = assets  # The table holds their addresses, so they must live as long as it does.
        self._placements = SplatPlacements(splats)
        self.chunks = sum(packed.chunks for packed in assets)
        self._table = np.zeros(len(splats), _INSTANCE)
        first_rank = 0
        for n, (splat, packed) in enumerate(zip(splats, assets, strict=True)):
            self._table[n] = (
                packed.gaussians.ctypes.data,
                packed.harmonics.ctypes.data,
                packed.bounds.ctypes.data,
                packed.chunks,
                packed.harmonics.shape[1],
                first_rank,
                splat.object,
                min(splat.scale, FLOAT32_MAX),
                splat.antialiased,
            )
            first_rank += packed.count

    def in_view(self, view: View) -> ViewedSplats:
        return ViewedSplats(self._table, self._placements.T_camera_splats(view), self._placements.tints(view))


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
