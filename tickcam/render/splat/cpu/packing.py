"""An asset's Gaussians, laid out once for the kernels: neighbours together, in chunks that can be culled."""

import math
from dataclasses import dataclass

import numpy as np

from tickcam.errors import SceneError
from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import aligned_zeros
from tickcam.render.kernels.simd import LANES
from tickcam.render.splat.cpu.footprints import ALPHA_MIN
from tickcam.scene.arrays import Arrays

CHUNK = 64  # Gaussians that are culled together.

# The fields of a Gaussian. RANK holds the bits of its int32 number in the asset.
MEAN, QUAT, SCALE, OPACITY, BASE_COLOR, SH_UNIT, RANK, FIELDS = 0, 3, 7, 10, 11, 14, 15, 16
# The fields of a chunk: the box around its means, and its largest scale.
CENTRE, HALF_SIZE, SCALE_MAX, BOUND_FIELDS = 0, 3, 6, 7

_SH_BASE = 0.28209479177387814
_SH_MAX = 1e6  # Far past white, and far from overflow.
_LENGTH_MAX = 1e18  # Past this the square of a mean or a scale overflows, so that the Gaussian is never seen.
_GRID_BITS = 18
_WIDTHS = {"means": (3,), "quats_wxyz": (4,), "scales": (3,), "opacities": ()}


@dataclass(frozen=True)
class PackedGaussians:
    count: int  # Of the asset's Gaussians, with those that were left out.
    chunks: int
    gaussians: np.ndarray  # (groups, FIELDS, LANES) float32; the last chunk is filled up with opacity 0.
    harmonics: np.ndarray  # (groups, K - 1, 3, LANES) int16, in steps of each Gaussian's SH_UNIT.
    bounds: np.ndarray  # (groups of chunks, BOUND_FIELDS, LANES) float32.


def pack_gaussians(arrays: Arrays) -> PackedGaussians:
    means, quats, scales, opacities, sh = _checked(arrays)
    keys = np.empty(len(means), np.int64)
    kept = _write_keys(means, scales, opacities, _grid(means, scales), keys)
    order = np.argsort(keys)[:kept]
    chunks = -(-kept // CHUNK)
    groups = chunks * CHUNK // LANES
    cloud = PackedGaussians(
        count=len(means),
        chunks=chunks,
        gaussians=aligned_zeros((groups, FIELDS, LANES), np.float32),
        harmonics=aligned_zeros((groups, sh.shape[1] - 1, 3, LANES), np.int16),
        bounds=aligned_zeros((-(-chunks // LANES), BOUND_FIELDS, LANES), np.float32),
    )
    _write_shapes(order, means, quats, scales, opacities, cloud.gaussians, cloud.bounds)
    _write_colors(order, sh, cloud.gaussians, cloud.harmonics)
    cloud.gaussians.view(np.int32)[:, RANK].flat[:kept] = order
    return cloud


def _checked(arrays: Arrays) -> list[np.ndarray]:
    """Return the five arrays, all read-only so that each kernel has one signature."""
    shapes = {name: array.shape for name, array in arrays.items()}
    count = shapes.get("means", ())[:1]
    if any(shapes.get(name) != (*count, *width) for name, width in _WIDTHS.items()) or (
        shapes.get("sh") not in [(*count, terms, 3) for terms in (1, 4, 9, 16)]
    ):
        raise SceneError(f"A splat's arrays do not have the shapes of Gaussians: {shapes}. Load it again.")
    views = [np.require(arrays[name], np.float32, ["C", "A"]).view() for name in (*_WIDTHS, "sh")]
    for view in views:
        view.flags.writeable = False
    return views


def _grid(means: np.ndarray, scales: np.ndarray) -> tuple[float, float, float, float, float]:
    """Return a grid's centre and side, and the typical scale, none of which a few outliers can move."""
    if not len(means):
        return 0.0, 0.0, 0.0, 1.0, 1.0
    step = len(means) // 4096 + 1
    low, centre, high = np.quantile(np.nan_to_num(means[::step]).astype(float), (0.02, 0.5, 0.98), axis=0)
    typical = np.median(np.nan_to_num(scales[::step]).astype(float).max(axis=1))
    x, y, z = centre.tolist()
    return x, y, z, max(16 * float(np.max(high - low)), 1e-30), max(float(typical), 1e-30)


@inline
def _spread(cell: int) -> int:
    """Put two zeros between each two bits."""
    cell = (cell | cell << 32) & 0x1F00000000FFFF
    cell = (cell | cell << 16) & 0x1F0000FF0000FF
    cell = (cell | cell << 8) & 0x100F00F00F00F00F
    cell = (cell | cell << 4) & 0x10C30C30C30C30C3
    return (cell | cell << 2) & 0x1249249249249249


@kernel
def _write_keys(
    means: np.ndarray, scales: np.ndarray, opacities: np.ndarray, grid: tuple[float, ...], keys: np.ndarray
) -> int:
    """Order by size class, so that one giant does not spoil a chunk's bounds, then along a Morton curve.

    Gaussians that can never be seen get the last key. Return the number of the others.
    """
    kept, side, typical = 0, grid[3], grid[4]
    for n in range(len(keys)):
        usable, key, size = opacities[n] >= ALPHA_MIN, 0, typical
        for axis in range(3):
            usable &= abs(means[n, axis]) < _LENGTH_MAX and abs(scales[n, axis]) < _LENGTH_MAX
            if usable:
                place = min(max((means[n, axis] - grid[axis]) / side + 0.5, 0.0), 1.0)
                key |= _spread(int(place * ((1 << _GRID_BITS) - 1))) << axis
                size = max(size, abs(scales[n, axis]))
        keys[n] = key | int(math.log2(size / typical)) << 3 * _GRID_BITS if usable else (1 << 63) - 1
        kept += usable
    return kept


@kernel
def _write_shapes(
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
            low, high = math.inf, -math.inf
            for slot in range(first, min(first + CHUNK, len(order))):
                mean = gaussians[slot // LANES, MEAN + axis, slot % LANES]
                low, high = min(low, mean), max(high, mean)
                size = max(size, gaussians[slot // LANES, SCALE + axis, slot % LANES])
            bounds[group, CENTRE + axis, lane] = (high + low) / 2
            bounds[group, HALF_SIZE + axis, lane] = (high - low) / 2
        bounds[group, SCALE_MAX, lane] = size


@inline
def _limited(coefficient: float) -> float:
    return min(max(coefficient, -_SH_MAX), _SH_MAX)


@kernel
def _write_colors(order: np.ndarray, sh: np.ndarray, gaussians: np.ndarray, harmonics: np.ndarray) -> None:
    for slot, n in enumerate(order):
        group, lane = divmod(slot, LANES)
        largest = 1e-6
        for channel in range(3):
            gaussians[group, BASE_COLOR + channel, lane] = 0.5 + _SH_BASE * _limited(sh[n, 0, channel])
            for term in range(1, sh.shape[1]):
                largest = max(largest, abs(_limited(sh[n, term, channel])))
        gaussians[group, SH_UNIT, lane], steps = largest / 32767, 32767 / largest
        for term in range(1, sh.shape[1]):
            for channel in range(3):
                harmonics[group, term - 1, channel, lane] = np.rint(_limited(sh[n, term, channel]) * steps)
