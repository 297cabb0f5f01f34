"""Chooses a voxel grid for some Gaussians: its axes, its box and its pitch."""

from typing import NamedTuple

import numpy as np

from tickcam.render.surface.ellipsoids import Ellipsoids

BORDER = 3  # Free nodes on each side of the box, so that no stage needs to check a neighbour's index.

# The pitch is the finest that keeps within these budgets, which bound time and memory.
_NODES_PER_GAUSSIAN = 28
_NODES_MAX = 100_000_000
_SIDE_MAX = 2048
_HITS_PER_GAUSSIAN = 500  # Crossings of a grid line and a Gaussian.
# A small capture is a pruned one, of large Gaussians. It has the budgets of a larger one, up to this count.
_SMALL_COUNT = 120_000
_SMALL_FACTOR = 4

_SAMPLE = 20_000
_CELLS = 24  # Along the longest side, for normals.
_CELL_POINTS_MIN = 8
_SHARPNESS_BINS = 256
_SHARPNESS_GAIN_MIN = 1.03  # For turning away from the asset's own axes.
_CANDIDATE_NORMALS = 96
_SAME_NORMAL_COSINE = np.cos(np.radians(10))
_ALIGNED_COSINE = np.cos(np.radians(3))
_CORE_QUANTILE = 0.01
_CORE_MARGIN = 0.2  # How far the box may reach past the core, as a share of the core's side.
_GAP_SHARE_MIN = 0.5  # Of the core's longest side. Clusters that lie further apart get a grid each.
# Keeps the nodes off the round coordinates at which generated scenes have their planes.
_PHASE = 0.381966


class VoxelGrid(NamedTuple):
    """Nodes lie on the integers of the grid's frame, whose unit is the voxel."""

    R_asset_grid: np.ndarray  # (3, 3)
    origin: np.ndarray  # (3,): node (0, 0, 0) in the asset's frame.
    voxel: float
    shape: tuple[int, int, int]

    def to_asset(self, points: np.ndarray) -> np.ndarray:
        return self.origin + self.voxel * points @ self.R_asset_grid.T


def split_at_gap(ellipsoids: Ellipsoids) -> np.ndarray | None:
    """Return a mask of the Gaussians on one side of a wide gap, if there is one."""
    points = np.sort(ellipsoids.sample(_SAMPLE).means, axis=0)
    skipped = int(_CORE_QUANTILE * len(points))
    core = points[skipped : len(points) - skipped]
    gaps = np.diff(core, axis=0)
    index, axis = np.unravel_index(np.argmax(gaps), gaps.shape)
    if gaps[index, axis] <= _GAP_SHARE_MIN * np.max(core[-1] - core[0]):
        return None
    return ellipsoids.means[:, axis] <= core[index, axis] + gaps[index, axis] / 2


def choose_grid(ellipsoids: Ellipsoids) -> VoxelGrid:
    """Return a grid round all but the outlying Gaussians, with its axes along their commonest normals."""
    sample = ellipsoids.sample(_SAMPLE)
    R_asset_grid = _dominant_axes(sample)
    points = sample.means @ R_asset_grid
    scales = sample.sorted_scales().astype(float)
    deviations = np.linalg.norm(sample.sorted_axes() @ R_asset_grid * scales.T[:, :, None], axis=1)
    low, high = _box(points, 2 * deviations)
    sides = high - low

    count = len(ellipsoids.rows)
    budget_count = max(count, min(_SMALL_FACTOR * count, _SMALL_COUNT))
    nodes_max = min(_NODES_PER_GAUSSIAN * budget_count, _NODES_MAX)
    # A finer pitch than the Gaussians' own size would resolve nothing more.
    voxel = max(float(np.median(scales[1])), float(sides.max()) / _SIDE_MAX)
    # Seen along each of three axes, out to 3 standard deviations, a Gaussian covers about this much.
    areas = np.minimum(
        40 * ellipsoids.sorted_scales()[1:].prod(axis=0, dtype=float), sides @ np.roll(sides, 1)
    )
    voxel = max(voxel, float(np.sqrt(areas.sum() / (_HITS_PER_GAUSSIAN * budget_count))))
    while np.prod(sides / voxel + 2 * BORDER + 2) > nodes_max:
        voxel *= 1.02
    x, y, z = (np.ceil(sides / voxel) + 2 * BORDER + 2).astype(int).tolist()
    return VoxelGrid(R_asset_grid, R_asset_grid @ (low - (BORDER + _PHASE) * voxel), voxel, (x, y, z))


def _box(points: np.ndarray, reaches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, high = np.quantile(points, (_CORE_QUANTILE, 1 - _CORE_QUANTILE), axis=0)
    margin = _CORE_MARGIN * (high - low) + 2 * np.median(reaches, axis=0)
    is_near = ((points >= low - margin) & (points <= high + margin)).all(axis=1)
    starts = (points - reaches)[is_near].min(axis=0)
    ends = (points + reaches)[is_near].max(axis=0)
    return np.maximum(starts, low - margin), np.minimum(ends, high + margin)


def _dominant_axes(sample: Ellipsoids) -> np.ndarray:
    """Return a rotation whose columns are the two commonest perpendicular normals, and a third axis."""
    points = sample.means.astype(float)
    low, high = np.quantile(points, (_CORE_QUANTILE, 1 - _CORE_QUANTILE), axis=0)
    points = points[((points >= low) & (points <= high)).all(axis=1)] - low
    points /= max(np.max(high - low), 1e-30)
    normals, weights = _cell_normals(points)
    if not len(normals):
        return np.eye(3)
    first = _commonest_axis(normals, weights)
    if abs(first).max() > _ALIGNED_COSINE:
        first = np.round(first)
    is_across = abs(normals @ first) < 0.2
    if is_across.any():
        second = _commonest_axis(normals[is_across], weights[is_across])
    else:
        second = np.eye(3)[np.argmin(abs(first))]
    second = second - first * (first @ second)
    second /= np.linalg.norm(second)
    turned = np.column_stack([second, np.cross(first, second), first])
    return turned if _sharpness(points @ turned) > _SHARPNESS_GAIN_MIN * _sharpness(points) else np.eye(3)


def _cell_normals(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return normals of points in the unit cube, and weights. A capture's own Gaussians point anywhere."""
    side = min(_CELLS, int(np.sqrt(len(points) / _CELL_POINTS_MIN) / 2) + 1)
    keys = np.floor(points * side) @ (side + 1.0) ** np.arange(3)
    _, cells, counts = np.unique(keys, return_inverse=True, return_counts=True)
    means = np.zeros((len(counts), 3))
    np.add.at(means, cells, points / counts[cells, None])
    offsets = points - means[cells]
    scatters = np.zeros((len(counts), 3, 3))
    np.add.at(scatters, cells, offsets[:, :, None] * offsets[:, None])
    variances, axes = np.linalg.eigh(scatters[counts >= _CELL_POINTS_MIN])
    is_flat = variances[:, 0] < variances[:, 1] / 4
    return axes[is_flat, :, 0], 1 - 4 * variances[is_flat, 0] / variances[is_flat, 1]


def _sharpness(points: np.ndarray) -> float:
    """Count the pairs of points that share a slice across an axis, which planes along the axes make many."""
    slices = ((points - points.min(axis=0)) * _SHARPNESS_BINS).astype(int)
    return float(sum(np.square(np.bincount(each), dtype=float).sum() for each in slices.T))


def _commonest_axis(normals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Mean shift among unit vectors whose sign does not count."""
    candidates = normals[:: 1 + len(normals) // _CANDIDATE_NORMALS]
    axis = candidates[np.argmax((abs(candidates @ normals.T) > _SAME_NORMAL_COSINE) @ weights)]
    for _ in range(4):
        cosines = normals @ axis
        axis = (np.sign(cosines) * (abs(cosines) > _SAME_NORMAL_COSINE) * weights) @ normals
        axis /= np.linalg.norm(axis)
    return axis
