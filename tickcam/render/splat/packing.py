"""Packs an asset's levels of detail into the tables that the kernels read, and caches them on disk.

Gaussians come in *chunks* of neighbors that have the same levels, and a *cluster* is `LANES` chunks.
A *group* is the `LANES` Gaussians, chunks or clusters that are worked on at once. Within a group each field
has all its lanes in a row (an array of structures of arrays).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tickcam.errors import SceneError
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import aligned_zeros, read_only
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.vec3 import Float3, load_vec3
from tickcam.render.lod.cache import prepared
from tickcam.render.lod.splats import LAST_LEVEL, LEVELS_VERSION, splat_levels
from tickcam.render.splat.chunking import CHUNK, chunk_order
from tickcam.render.splat.inputs import GAUSSIAN_ARRAYS, SH_MAX
from tickcam.scene.arrays import Arrays
from tickcam.scene.assets import Assets
from tickcam.scene.gaussians import SH_C0

_TABLES_VERSION = 2  # Raise it when the tables change, since they are cached on disk.
# Counting every instance of an asset. Ranks, and the CPU's indices of the halves of footprints, are int32.
WORLD_GAUSSIANS_MAX = 1_000_000_000

# The fields of a Gaussian.
MEAN = 0
QUAT = 3
SCALE = 7
OPACITY = 10
BASE_COLOR = 11
SH_STEP = 14  # The quantization step of its higher harmonics.
RANK = 15  # The bits of its int32 index in the asset's levels.
FIELDS = 16

# The fields of a chunk or a cluster: the bounding box of its means, its largest scale, and its levels.
CENTER = 0
HALF_SIZE = 3
SCALE_MAX = 6
FADED_IN = 7  # The cells that a pixel spans where it has its full weight: 2 ** first level, or 0 for level 0.
FADED_OUT = 8  # Where its weight is 0 again: 2 ** (last level + 1), or infinity.
BOUND_FIELDS = 9


@dataclass(frozen=True)
class PackedGaussians:
    count: int  # Of the Gaussians in all levels, including those that were dropped as invisible.
    chunks: int
    cell_m: float  # That of level 0.
    gaussians: np.ndarray  # (groups, FIELDS, LANES) float32; chunks are padded with opacity 0.
    harmonics: np.ndarray  # (groups, K - 1, 3, LANES) int16, in units of each Gaussian's SH_STEP.
    chunk_bounds: np.ndarray  # (groups of chunks, BOUND_FIELDS, LANES) float32.
    cluster_bounds: np.ndarray  # (groups of clusters, BOUND_FIELDS, LANES) float32.


@inline
def load_field(array: np.ndarray, at: int, field: int) -> Vector:
    """Return one field of the group that starts at element `at`."""
    return simd.load(array, at + field * LANES, LANES)


@inline
def load_field3(array: np.ndarray, at: int, field: int) -> Float3:
    """Return three consecutive fields of the group that starts at element `at`."""
    return load_vec3(array, at + field * LANES)


def packed_gaussians(assets: Assets, digest: str) -> PackedGaussians:
    """Return an asset's tables, which all worlds share."""

    def load() -> PackedGaussians:
        kind = f"cpu-splat-tables-{LEVELS_VERSION}"
        tables = prepared(
            assets, digest, kind, _TABLES_VERSION, lambda _: _pack(splat_levels(assets, digest))
        )
        return PackedGaussians(
            count=int(tables["count"][0]),
            chunks=len(tables["gaussians"]) * LANES // CHUNK,
            cell_m=float(tables["cell_m"][0]),
            gaussians=tables["gaussians"],
            harmonics=tables["harmonics"],
            chunk_bounds=tables["chunk_bounds"],
            cluster_bounds=tables["cluster_bounds"],
        )

    return assets.derived("cpu splat", [digest], load)


def check_world_size(placed: Sequence[PackedGaussians]) -> None:
    """Refuse a world whose splats have these tables, if the kernels could not index them all."""
    count = sum(max(packed.count, packed.chunks * CHUNK) for packed in placed)
    if count > WORLD_GAUSSIANS_MAX:
        raise SceneError(
            f"The scene's splats hold {count:,} Gaussians, past the limit of {WORLD_GAUSSIANS_MAX:,}. "
            "Prune them, or place fewer."
        )


def _pack(levels: Arrays) -> Arrays:
    means, quats, scales, opacities, sh = (read_only(levels[name], np.float32) for name in GAUSSIAN_ARRAYS)
    order, is_padding = chunk_order(levels)
    groups = len(order) // LANES
    gaussians = aligned_zeros((groups, FIELDS, LANES), np.float32)
    harmonics = aligned_zeros((groups, sh.shape[1] - 1, 3, LANES), np.int16)
    _write_geometry(order, means, quats, scales, opacities, gaussians)
    _write_colors(order, sh, gaussians, harmonics)
    gaussians[:, OPACITY][is_padding.reshape(-1, LANES)] = 0
    gaussians.view(np.int32)[:, RANK] = order.reshape(-1, LANES)

    first = levels["first_levels"][order[::CHUNK]].astype(float)
    last = levels["last_levels"][order[::CHUNK]].astype(float)
    faded_in = np.where(first == 0, 0.0, 2**first)
    faded_out = np.where(last == LAST_LEVEL, np.inf, 2 ** (last + 1))
    return {
        "count": np.array([len(means)], np.int32),
        "cell_m": np.array(levels["cell_m"]),
        "gaussians": gaussians,
        "harmonics": harmonics,
        "chunk_bounds": _bounds(gaussians, faded_in, faded_out, 1),
        "cluster_bounds": _bounds(gaussians, faded_in, faded_out, LANES),
    }


def _bounds(gaussians: np.ndarray, faded_in: np.ndarray, faded_out: np.ndarray, chunks: int) -> np.ndarray:
    """Return the bounds of each run of so many chunks, given each chunk's FADED_IN and FADED_OUT."""
    starts = np.arange(0, len(faded_in), chunks)
    bounds = aligned_zeros((-(-len(starts) // LANES), BOUND_FIELDS, LANES), np.float32)
    _write_boxes(gaussians, chunks * CHUNK, bounds)
    bounds[:, FADED_IN].flat[: len(starts)] = np.minimum.reduceat(faded_in, starts)
    bounds[:, FADED_OUT].flat[: len(starts)] = np.maximum.reduceat(faded_out, starts)
    return bounds


@kernel
def _write_geometry(
    order: np.ndarray,
    means: np.ndarray,
    quats: np.ndarray,
    scales: np.ndarray,
    opacities: np.ndarray,
    gaussians: np.ndarray,
) -> None:
    for slot, n in enumerate(order):
        group, lane = divmod(slot, LANES)
        length = math.sqrt(quats[n, 0] ** 2 + quats[n, 1] ** 2 + quats[n, 2] ** 2 + quats[n, 3] ** 2)
        for part in range(4):
            gaussians[group, QUAT + part, lane] = quats[n, part] / length if length > 0 else 0.0
        for axis in range(3):
            gaussians[group, MEAN + axis, lane] = means[n, axis]
            gaussians[group, SCALE + axis, lane] = abs(scales[n, axis])
        gaussians[group, OPACITY, lane] = opacities[n]


@kernel
def _write_boxes(gaussians: np.ndarray, length: int, bounds: np.ndarray) -> None:
    """Write CENTER, HALF_SIZE and SCALE_MAX for each run of `length` Gaussians."""
    count = len(gaussians) * LANES
    for first in range(0, count, length):
        group, lane = divmod(first // length, LANES)
        size = 0.0
        for axis in range(3):
            low = math.inf
            high = -math.inf
            for slot in range(first, min(first + length, count)):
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
