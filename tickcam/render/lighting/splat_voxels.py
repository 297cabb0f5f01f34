"""A voxel copy of a splat, and ray marching through it, for light probes and environment maps."""

import math
from typing import NamedTuple

import numpy as np

from tickcam.geometry import transforms
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import inline
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.vec3 import Float3, add_scaled, scaled
from tickcam.scene.arrays import Arrays
from tickcam.scene.gaussians import SH_C0

_BOUNDS_SAMPLES = 1 << 16
_OUTLIER_FRACTION = 0.005  # Left out at each end of each axis, so that floaters do not coarsen the grid.
_CHUNK_SAMPLES = 1 << 16  # Bounds the memory of the samples' rotations.
# A Gaussian gets samples in proportion to its area, up to this share of them, so that a sky cannot take all.
_GAUSSIAN_SHARE_MAX = 0.002
_OPACITY_MIN = 0.02  # A fainter voxel counts as empty, so that rays can skip thin fog.
STEP_VOXELS = 0.75
TRANSMITTANCE_MIN = 0.02


class RaySamples(NamedTuple):
    rgb: Float3  # Premultiplied by the opacity.
    opacity: Vector
    distance: Vector  # The mean, weighted by opacity.


class SplatVoxels(NamedTuple):
    """Voxel (i, j, k) is centred on `origin + size * (i, j, k)`, in the asset's frame and units."""

    # (x, y, z) int32, each the bytes of RGBA: the colour, and the opacity over one step of a ray. In place of
    # its red, an empty voxel has how many voxels a ray may skip from it along each axis.
    texels: np.ndarray
    origin: np.ndarray
    size: float


def splat_bounds(splat: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest and the highest corner of a box around all but the outliers of a splat."""
    rng = np.random.default_rng(0)
    points = _points_in(splat, _stratified_rows(len(splat["means"]), _BOUNDS_SAMPLES, rng), rng)
    outliers = int(_OUTLIER_FRACTION * len(points))
    low, high = np.sort(points.T, axis=1)[:, [outliers, -1 - outliers]].T
    return low, high


def voxelize(splat: Arrays, low: np.ndarray, high: np.ndarray, size: float, samples: int) -> SplatVoxels:
    """Fill the voxels from `low` to `high` with this many points, drawn from the Gaussians."""
    rng = np.random.default_rng(0)
    shape = np.rint((high - low) / size).astype(int) + 1
    rows, areas = _rows_by_area(splat, samples, rng)
    chunks = np.array_split(rows, -(-samples // _CHUNK_SAMPLES))
    cells = np.concatenate([_cells_of((_points_in(splat, each, rng) - low) / size, shape) for each in chunks])
    inside = cells >= 0
    cells = cells[inside]
    densities = areas[inside] / size**2
    colors = np.clip(0.5 + SH_C0 * splat["sh"][rows[inside], 0], 0, 1)

    density = np.bincount(cells, densities, shape.prod())
    opacity = -np.expm1(-STEP_VOXELS * density)
    filled = np.flatnonzero(opacity >= _OPACITY_MIN)
    rgba = np.zeros((shape.prod(), 4), np.uint8)
    rgba[filled, 3] = np.rint(255 * opacity[filled])
    for channel in range(3):
        sums = np.bincount(cells, densities * colors[:, channel], shape.prod())
        rgba[filled, channel] = np.rint(255 * sums[filled] / density[filled])
    return SplatVoxels(rgba.view(np.int32).reshape(shape), low, size)


def mark_empty_space(voxels: SplatVoxels) -> None:
    """Let rays skip empty space, by a distance transform. It changes no ray's result."""
    from scipy import ndimage  # Slow to import, and only metal needs it.

    is_empty = voxels.texels >> 24 == 0
    distances = ndimage.distance_transform_cdt(is_empty, metric="chessboard")
    voxels.texels[is_empty] = np.clip(distances[is_empty] - 1, 0, 255)


def _cells_of(coordinates: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Return the flat index of the voxel nearest to each point, or -1 outside the grid."""
    nearest = np.rint(coordinates)
    inside = ((nearest >= 0) & (nearest < shape)).all(axis=1)
    return np.where(inside, nearest @ (shape[1] * shape[2], shape[2], 1.0), -1).astype(int)


def _stratified_rows(count: int, samples: int, rng: np.random.Generator) -> np.ndarray:
    return ((np.arange(samples) + rng.random(samples)) * (count / samples)).astype(int).clip(0, count - 1)


def _rows_by_area(splat: Arrays, samples: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return an importance sample of the Gaussians' rows, and the opaque area that each stands for."""
    count = len(splat["means"])
    candidates = np.arange(count) if count <= samples else _stratified_rows(count, samples, rng)
    x, y, z = splat["scales"].take(candidates, axis=0).T.astype(float)
    areas = 2 * math.pi * np.maximum(np.maximum(x * y, y * z), z * x)
    areas *= _optical_depths(splat["opacities"][candidates]) * (count / len(candidates))
    # Measured against the areas without the largest few, which may be larger than all others together.
    typical_total = np.minimum(areas, np.quantile(areas, 0.9)).sum()
    importances = np.clip(areas, 0, _GAUSSIAN_SHARE_MAX * typical_total) + 1e-30
    ends = np.cumsum(importances)
    share = ends[-1] / samples
    picks = np.searchsorted(ends, (np.arange(samples) + rng.random(samples)) * share).clip(0, len(ends) - 1)
    return candidates[picks], areas[picks] * share / importances[picks]


def _optical_depths(opacities: np.ndarray) -> np.ndarray:
    """Return the integral of -ln(1 - alpha) over a Gaussian, for each unit of its area.

    That is the dilogarithm of its opacity, which this polynomial gives within 3%.
    """
    return opacities * (1 + opacities * (0.2 + 0.4 * opacities**2))


def _points_in(splat: Arrays, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a point from the Gaussian of each row."""
    means, quats, scales = (splat[name].take(rows, axis=0) for name in ("means", "quats_wxyz", "scales"))
    offsets = scales * rng.standard_normal(scales.shape, np.float32)
    return means + np.einsum("nij,nj->ni", transforms.rotation_from_quat(quats), offsets)


@inline
def _clip_to_slab(
    interval: tuple[Vector, Vector], start: float, step: Vector, size: int
) -> tuple[Vector, Vector]:
    """Clip intervals of distances along rays to where one of their coordinates lies from 0 to `size`."""
    inverse = 1 / simd.where(step == 0, 1e-20, step)
    first = inverse * -start
    second = inverse * (size - start)
    near = simd.maximum(interval[0], simd.minimum(first, second))
    far = simd.minimum(interval[1], simd.maximum(first, second))
    return near, far


@inline
def _cells(coordinates: Vector, size: int) -> Vector:
    return simd.to_int(simd.clamp(coordinates, 0, size - 1))


@inline
def march(texels: np.ndarray, start: Float3, rays: Float3) -> RaySamples:
    """Composite the voxels along a SIMD vector of unit rays, front to back, from one voxel away.

    `start` is in voxels from the grid's lowest corner, so the first voxel's centre is at 0.5.
    """
    size_x, size_y, size_z = texels.shape
    zero = simd.full(0.0, LANES)
    interval = _clip_to_slab((zero + 1, zero + math.inf), start[0], rays[0], size_x)
    interval = _clip_to_slab(interval, start[1], rays[1], size_y)
    first, end = _clip_to_slab(interval, start[2], rays[2], size_z)
    # Counting steps ends the loop even so far from the grid that a step is lost to rounding.
    steps = simd.clamp(end - first, 0, size_x + size_y + size_z) * (1 / STEP_VOXELS)
    longest = simd.maximum(abs(rays[0]), simd.maximum(abs(rays[1]), abs(rays[2])))
    steps_per_voxel = 1 / (simd.maximum(longest, 0.5) * STEP_VOXELS)
    rgb = zero, zero, zero
    step = depth = zero
    transmittance = zero + 1
    is_active = step < steps
    while simd.bitmask(is_active):
        distance = first + step * STEP_VOXELS
        x, y, z = add_scaled(start, rays, distance)
        texel = simd.gather(
            texels, (_cells(x, size_x) * size_y + _cells(y, size_y)) * size_z + _cells(z, size_z)
        )
        color = (
            simd.to_float(texel & 255),
            simd.to_float((texel >> 8) & 255),
            simd.to_float((texel >> 16) & 255),
        )
        alpha = simd.to_float((texel >> 24) & 255)
        step += 1 + simd.where(alpha == 0, simd.floor(color[0] * steps_per_voxel), 0)
        weight = simd.where(is_active, transmittance * alpha * (1 / 255), 0)
        rgb = add_scaled(rgb, color, weight)
        depth += simd.where(is_active, weight * distance, 0)
        transmittance -= weight
        is_active = (step < steps) & (transmittance > TRANSMITTANCE_MIN)
    opacity = 1 - transmittance
    return RaySamples(scaled(rgb, 1 / 255), opacity, depth / simd.maximum(opacity, 1e-9))
