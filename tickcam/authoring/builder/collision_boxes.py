"""Fits collision boxes: a greedy cover of the occupied voxels, with faces snapped to the ray-cast surface.

A box is a (2, 3) array of its low and high corners.
"""

import heapq
import itertools

import numpy as np

from tickcam.authoring.builder.capture import SplatCapture
from tickcam.authoring.builder.occupancy import OccupancyGrid

THICKNESS_MIN_M = 0.04  # A falling object tunnels through a thinner box.

_SEEDS = 4000
_FREE_SHARE_MAX = 0.05  # The share of free voxels allowed in each layer that a box grows by.
_GAIN_MIN = 6  # A box must cover this many new occupied voxels.
_STEP_SHARE = 1 / 8  # Of the floor's bump height. A smaller step between two tops is noise.
_RAYS_ACROSS_MAX = 24
_FACES = list(itertools.product(range(3), range(2)))  # The axis, and the low or the high side.


class _SummedVolumeTable:
    """A 3D integral image, which counts the true voxels in many boxes at once."""

    def __init__(self, voxels: np.ndarray) -> None:
        self._sums = np.pad(voxels, (1, 0)).astype(np.int32)
        for axis in range(3):
            np.cumsum(self._sums, axis, out=self._sums)

    def __call__(self, boxes: np.ndarray) -> np.ndarray:
        total = np.zeros(len(boxes), int)
        for i, j, k in itertools.product(range(2), repeat=3):
            total -= (-1) ** (i + j + k) * self._sums[boxes[:, i, 0], boxes[:, j, 1], boxes[:, k, 2]]
        return total


def _face_layers(boxes: np.ndarray, axis: int, side: int, step: int) -> np.ndarray:
    """Return the layer of voxels just outside (step 1) or just inside (step -1) one face of each box."""
    layers = boxes.copy()
    face = boxes[:, side, axis]
    layers[:, :, axis] = np.sort([face, face + step * (2 * side - 1)], axis=0).T
    return layers


def _grow_candidates(grid: OccupancyGrid) -> np.ndarray:
    """Grow boxes from random occupied voxels until they meet free space, then trim empty bottom layers."""
    rng = np.random.default_rng(0)
    cells = np.argwhere(grid.solid)
    seeds = cells[rng.permutation(len(cells))[:_SEEDS]]
    boxes = np.stack([seeds, seeds + 1], axis=1)
    count_free = _SummedVolumeTable(grid.free)
    count_solid = _SummedVolumeTable(grid.solid)
    # Most boxes leave one random axis to a second pass, so that some become table tops and others walls.
    late_axis = rng.integers(4, size=len(boxes))
    growing = np.ones((len(boxes), 3, 2), bool)
    for is_first_pass in (True, False):
        held_back = (is_first_pass & (late_axis[:, None] == np.arange(3)))[..., None]
        while (growing & ~held_back).any():
            active = growing & ~held_back
            for axis, side in _FACES:
                rows = np.flatnonzero(active[:, axis, side])
                layers = np.clip(_face_layers(boxes[rows], axis, side, 1), 0, grid.solid.shape)
                volumes = np.prod(layers[:, 1] - layers[:, 0], axis=1)
                fits = (volumes > 0) & (count_free(layers) <= _FREE_SHARE_MAX * volumes)
                fits &= (count_solid(layers) > 0) | (axis == 2 and side == 0)
                boxes[rows[fits], side, axis] += 2 * side - 1
                growing[rows[~fits], axis, side] = False
    rows = np.arange(len(boxes))
    while len(rows):
        rows = rows[count_solid(_face_layers(boxes[rows], 2, 0, -1)) == 0]
        boxes[rows, 0, 2] += 1
    return np.unique(boxes, axis=0)


def _greedy_cover(solid: np.ndarray, candidates: np.ndarray, count_max: int) -> list[np.ndarray]:
    """Lazy greedy set cover. A box's gain can only fall, so a stale gain in the heap is an upper bound."""
    uncovered = solid.copy()
    chosen: list[np.ndarray] = []
    queue = sorted((-int(gain), row) for row, gain in enumerate(_SummedVolumeTable(solid)(candidates)))
    while queue and len(chosen) < count_max:
        _, row = heapq.heappop(queue)
        region = uncovered[tuple(map(slice, *candidates[row]))]
        gain = int(np.count_nonzero(region))
        if gain < _GAIN_MIN:
            continue
        if queue and gain < -queue[0][0]:
            heapq.heappush(queue, (-gain, row))
        else:
            region[:] = False
            chosen.append(candidates[row])
    return chosen


def _face_points(box: np.ndarray, axis: int, side: int, spacing_m: float) -> np.ndarray:
    counts = np.clip(np.ceil((box[1] - box[0]) / spacing_m).astype(int), 2, _RAYS_ACROSS_MAX)
    ticks = [low + (np.arange(n) + 0.5) / n * (high - low) for low, high, n in zip(*box, counts, strict=True)]
    ticks[axis] = box[side, axis : axis + 1]
    return np.stack(np.meshgrid(*ticks), axis=-1).reshape(-1, 3)


def _snap_to_surface(capture: SplatCapture, grid: OccupancyGrid, cells: np.ndarray) -> np.ndarray:
    """Convert a box of voxels to metres, and move each exposed face to the median of the ray hits."""
    voxel_m = grid.voxel_m
    rough = grid.corner + grid.voxel_m * cells
    points = grid.points[slice(*np.searchsorted(grid.points[:, 0], rough[:, 0]))]
    points = points[((points >= rough[0]) & (points <= rough[1])).all(axis=1)]
    box = np.quantile(points, [0.002, 0.998], axis=0)
    openness = np.zeros((2, 3))
    for axis, side in _FACES:
        outward = (2 * side - 1) * np.eye(3)[axis]
        beyond = np.maximum(_face_layers((cells + outward.astype(int))[None], axis, side, 1)[0], 0)
        free = grid.free[tuple(map(slice, *beyond))]
        openness[side, axis] = free.mean() if free.size else 0
        if openness[side, axis] > 0.1 or (axis, side) == (2, 1):
            origins = _face_points(rough, axis, side, voxel_m / 2) + voxel_m * outward
            ranges_m = capture.ranges(origins, -outward, 4 * voxel_m)
            is_hit = np.isfinite(ranges_m) & (ranges_m > voxel_m / 2)
            if is_hit.mean() > 0.35:
                box[side, axis] = origins[0, axis] - outward[axis] * np.median(ranges_m[is_hit])
    if cells[0, 2] == 0:
        box[0, 2] = 0
    # Thicken a thin box away from the side that it is seen from, and never upwards.
    for axis in np.flatnonzero(box[1] - box[0] < THICKNESS_MIN_M).tolist():
        front = int(openness[1, axis] >= openness[0, axis] or (axis == 2 and openness[1, 2] > 0.1))
        box[1 - front, axis] = box[front, axis] - (2 * front - 1) * THICKNESS_MIN_M
    return box


def _level_adjacent_tops(boxes: np.ndarray, step_m: float) -> None:
    """Level each top with a larger one that it touches, since a step of mere noise would trip objects."""
    order = np.argsort(-np.prod(boxes[:, 1, :2] - boxes[:, 0, :2], axis=1), kind="stable")
    for rank, row in enumerate(order):
        box = boxes[row]
        larger = boxes[order[:rank]]
        touching = ((larger[:, 0, :2] <= box[1, :2]) & (larger[:, 1, :2] >= box[0, :2])).all(axis=1)
        tops = larger[touching & (np.abs(larger[:, 1, 2] - box[1, 2]) < step_m), 1, 2]
        if len(tops):
            box[:, 2] = min(box[0, 2], tops[0] - THICKNESS_MIN_M), tops[0]


def fit_boxes(capture: SplatCapture, grid: OccupancyGrid, count_max: int) -> np.ndarray:
    """Return (N, 2, 3) boxes in metres, those that cover the most first."""
    chosen = _greedy_cover(grid.solid, _grow_candidates(grid), count_max)
    grid = grid._replace(points=grid.points[np.argsort(grid.points[:, 0])])
    boxes = np.reshape([_snap_to_surface(capture, grid, cells) for cells in chosen], (-1, 2, 3))
    _level_adjacent_tops(boxes, _STEP_SHARE * grid.corner[2])
    return boxes


def signed_distances(points: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return each point's distance to the nearest of the floor and the boxes; negative inside."""
    nearest = points[:, 2].copy()
    for low, high in boxes:
        past = np.maximum(low - points, points - high)
        nearest = np.minimum(
            nearest, np.linalg.norm(np.maximum(past, 0), axis=1) + np.minimum(past.max(axis=1), 0)
        )
    return nearest
