"""Covers the occupancy grid's surface samples with oriented boxes, by greedy set cover.

Each candidate starts at a sample, in a frame that follows the surface there. It grows until it meets free
space, and its faces then move onto the samples. A box is held as (2, 3) bounds along its axes from that seed.
"""

import heapq
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from tickcam.authoring.builder.boxes import THICKNESS_MIN_M, OrientedBox
from tickcam.authoring.builder.occupancy import FREE, UNOBSERVED, OccupancyGrid
from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.threads import next_task, run_tasks

# A sample's role.
UNCOVERED = 0
COVERED = 1
SUPPORT = 2  # It lies on the floor or on a support plane, where a box would hold things above the surface.
IGNORED = 3

COVER_VOXELS = 0.8  # A box stands for the samples within this distance of it.

# The least gain of a box in each round, in samples. Each round seeds its candidates in what is left.
_GAINS_MIN = (400, 100, 40, 20, 10, 6, 4, 4)
_SEEDS_PER_BOX = 6  # For each box of the round's least gain that the uncovered samples could fill.
_SEEDS_MIN = 300
_NEIGHBOR_COUNTS = (8, 30, 120)  # The scales at which a seed's frame is estimated.
_SQUARE_COS = np.cos(np.radians(8))
_SQUARE_BONUS = 1.1  # A box that is square to the axes is the cheaper for MuJoCo, and more often right.
_FREE_SHARE_MAX = 0.03  # Of each layer that a box grows by; and at most `_FREE_COUNT_MAX` voxels,
_FREE_COUNT_MAX = 3  # so that no length of wall outvotes a doorway.
_FREE_PENALTY = 1.0  # In samples, for each free voxel in a box,
_SUPPORT_PENALTY = 2.0  # and for each sample of a support that it buries.
_SUPPORT_LIFT_M = 0.004
_FACING_COS = 0.25
_SNAP_VOXELS = 1.5
_SNAP_SHARE_MIN = 0.25
_BACKED_THICKNESS_M = 0.1  # Of a box that has unobserved space behind it.


class _BoxCandidates(NamedTuple):
    seeds: np.ndarray  # (N, 3)
    rotations: np.ndarray  # (N, 3, 3): R_world_box.
    late_axes: np.ndarray  # (N,): this axis grows after the others, so that boxes differ. 3 is none.
    bounds: np.ndarray  # (N, 2, 3)
    penalties: np.ndarray  # (N,)
    gains: np.ndarray  # (N,)


def fit_obstacle_boxes(grid: OccupancyGrid, roles: np.ndarray) -> list[OrientedBox]:
    """Return boxes that cover the samples whose role is UNCOVERED, and update `roles`, (N,) uint8."""
    rng = np.random.default_rng(0)
    obstacle_points = grid.points[roles == UNCOVERED]
    tree = KDTree(obstacle_points)
    boxes = []
    for gain_min in _GAINS_MIN:
        uncovered = rng.permutation(np.flatnonzero(roles == UNCOVERED))
        if len(uncovered) < gain_min:
            continue
        seeds = grid.points[uncovered[: _SEEDS_MIN + _SEEDS_PER_BOX * len(uncovered) // gain_min]]
        candidates = _BoxCandidates(
            seeds,
            _seed_frames(tree, obstacle_points, seeds),
            rng.integers(4, size=len(seeds)),
            np.zeros((len(seeds), 2, 3)),
            np.zeros(len(seeds)),
            np.zeros(len(seeds)),
        )
        run_tasks(_fit_candidates, grid, roles, candidates)
        boxes += _choose_greedily(grid, roles, candidates, gain_min)
    return boxes


def _seed_frames(tree: KDTree, points: np.ndarray, seeds: np.ndarray) -> np.ndarray:
    """Return for each seed the axes, or the principal axes of the points around it, or those made upright."""
    frames = np.tile(np.eye(3), (len(seeds), 1, 1))
    kinds = len(_NEIGHBOR_COUNTS) + 1  # The last kind keeps the axes.
    for kind, count in enumerate(_NEIGHBOR_COUNTS):
        around = points[tree.query(seeds[kind::kinds], np.arange(min(count, len(points))) + 1)[1]]
        around -= around.mean(axis=1, keepdims=True)
        spreads, principal = np.linalg.eigh(around.swapaxes(1, 2) @ around)
        # A rod has no normal, and a sheet has no long axis. The other two axes are set by the horizontal.
        is_rod = spreads[:, 1] < 0.15 * spreads[:, 2]
        main = np.where(is_rod[:, None], principal[:, :, 2], principal[:, :, 0])
        is_square = np.abs(main).max(axis=1) > _SQUARE_COS
        main[np.abs(main[:, 2]) ** 2 < 1 - _SQUARE_COS**2, 2] = 0
        main[np.abs(main[:, 2]) > _SQUARE_COS] = (1, 0, 0)
        # The widest neighborhood is exact enough for a wall that is a few degrees off the axes.
        if count != max(_NEIGHBOR_COUNTS):
            main[is_square] = (1, 0, 0)
        main /= np.linalg.norm(main, axis=1, keepdims=True)
        side = np.cross((0, 0, 1), main)
        side /= np.linalg.norm(side, axis=1, keepdims=True)
        frames[kind::kinds] = np.stack([main, side, np.cross(main, side)], axis=2)
    return frames


def _choose_greedily(
    grid: OccupancyGrid, roles: np.ndarray, candidates: _BoxCandidates, gain_min: int
) -> list[OrientedBox]:
    """Lazy greedy set cover. A box's gain can only fall, so a stale gain in the heap is an upper bound."""
    weights = np.where((candidates.rotations == np.eye(3)).all(axis=(1, 2)), _SQUARE_BONUS, 1.0)
    queue = sorted((-gain, row) for row, gain in enumerate((weights * candidates.gains).tolist()))
    boxes = []
    while queue and -queue[0][0] >= gain_min:
        _, row = heapq.heappop(queue)
        box = candidates.seeds[row], candidates.rotations[row], candidates.bounds[row]
        covered = _samples_in(grid, *box, COVER_VOXELS * grid.voxel_m)[0]
        covered = covered[roles[covered] == UNCOVERED]
        gain = weights[row] * (len(covered) - candidates.penalties[row])
        if gain < gain_min:
            continue
        if queue and gain < -queue[0][0]:
            heapq.heappush(queue, (-gain, row))
        else:
            roles[covered] = COVERED
            boxes.append(OrientedBox.from_bounds(*box))
    return boxes


@kernel
def _fit_candidates(
    counter: np.ndarray, grid: OccupancyGrid, roles: np.ndarray, candidates: _BoxCandidates
) -> None:
    while True:
        row = next_task(counter)
        if row >= len(candidates.seeds):
            break
        seed = candidates.seeds[row]
        R = candidates.rotations[row]
        bounds = candidates.bounds[row]
        _grow(grid, roles, seed, R, candidates.late_axes[row], bounds)
        _fit_to_samples(grid, roles, seed, R, bounds)
        samples, free_count = _samples_in(grid, seed, R, bounds, COVER_VOXELS * grid.voxel_m)
        penalty = _FREE_PENALTY * free_count
        gain = 0.0
        for sample in samples:
            x, y, z = grid.points[sample, 0], grid.points[sample, 1], grid.points[sample, 2]
            if roles[sample] == UNCOVERED:
                gain += 1
            elif roles[sample] == SUPPORT and _overshoot(seed, R, bounds, x, y, z + _SUPPORT_LIFT_M) < 0:
                penalty += _SUPPORT_PENALTY
        candidates.penalties[row] = penalty
        candidates.gains[row] = gain - penalty


@inline
def _along(seed: np.ndarray, R: np.ndarray, axis: int, x: float, y: float, z: float) -> float:
    return (x - seed[0]) * R[0, axis] + (y - seed[1]) * R[1, axis] + (z - seed[2]) * R[2, axis]


@inline
def _overshoot(seed: np.ndarray, R: np.ndarray, bounds: np.ndarray, x: float, y: float, z: float) -> float:
    """Return how far a point lies past the face of the box that it is farthest past; negative inside."""
    farthest = -np.inf
    for axis in range(3):
        along = _along(seed, R, axis, x, y, z)
        farthest = max(farthest, bounds[0, axis] - along, along - bounds[1, axis])
    return farthest


@kernel
def _samples_in(
    grid: OccupancyGrid, seed: np.ndarray, R: np.ndarray, bounds: np.ndarray, margin_m: float
) -> tuple[np.ndarray, int]:
    """Return the rows of the samples within a margin of a box, and how many free voxels the box holds."""
    window = np.empty((2, 3), np.int64)
    for n in range(3):
        middle = seed[n] - grid.corner[n]
        reach = 0.0
        for axis in range(3):
            middle += R[n, axis] * (bounds[0, axis] + bounds[1, axis]) / 2
            reach += abs(R[n, axis]) * ((bounds[1, axis] - bounds[0, axis]) / 2 + margin_m)
        window[0, n] = max(int((middle - reach) / grid.voxel_m), 0)
        window[1, n] = min(int((middle + reach) / grid.voxel_m) + 1, grid.voxels.shape[n])
    volume = 1
    for n in range(3):
        volume *= max(window[1, n] - window[0, n], 0)
    rows = np.empty(min(volume, len(grid.points)), np.int64)
    count = 0
    free_count = 0
    for i in range(window[0, 0], window[1, 0]):
        for j in range(window[0, 1], window[1, 1]):
            for k in range(window[0, 2], window[1, 2]):
                state = grid.voxels[i, j, k]
                if state >= 0:
                    x, y, z = grid.points[state, 0], grid.points[state, 1], grid.points[state, 2]
                    if _overshoot(seed, R, bounds, x, y, z) <= margin_m:
                        rows[count] = state
                        count += 1
                elif state == FREE:
                    x = grid.corner[0] + grid.voxel_m * (i + 0.5)
                    y = grid.corner[1] + grid.voxel_m * (j + 0.5)
                    z = grid.corner[2] + grid.voxel_m * (k + 0.5)
                    free_count += _overshoot(seed, R, bounds, x, y, z) < 0
    return rows[:count], free_count


@kernel
def _survey_layer(
    grid: OccupancyGrid,
    roles: np.ndarray,
    seed: np.ndarray,
    R: np.ndarray,
    bounds: np.ndarray,
    axis: int,
    offset_m: float,
) -> tuple[bool, bool]:
    """Tell whether a box's cross-section, moved along an axis, meets free space, and whether an obstacle."""
    u_axis = (axis + 1) % 3
    v_axis = (axis + 2) % 3
    u_count = max(round((bounds[1, u_axis] - bounds[0, u_axis]) / grid.voxel_m), 1)
    v_count = max(round((bounds[1, v_axis] - bounds[0, v_axis]) / grid.voxel_m), 1)
    free_left = min(_FREE_SHARE_MAX * u_count * v_count, _FREE_COUNT_MAX)
    has_obstacle = False
    for u_step in range(u_count):
        u = bounds[0, u_axis] + (u_step + 0.5) * grid.voxel_m
        for v_step in range(v_count):
            v = bounds[0, v_axis] + (v_step + 0.5) * grid.voxel_m
            x = seed[0] + R[0, axis] * offset_m + R[0, u_axis] * u + R[0, v_axis] * v
            y = seed[1] + R[1, axis] * offset_m + R[1, u_axis] * u + R[1, v_axis] * v
            z = seed[2] + R[2, axis] * offset_m + R[2, u_axis] * u + R[2, v_axis] * v
            state = _state_at(grid, x, y, z)
            if state == FREE:
                free_left -= 1
                if free_left < 0:
                    return True, has_obstacle
            elif state >= 0 and roles[state] <= COVERED:
                has_obstacle = True
    return False, has_obstacle


@inline
def _state_at(grid: OccupancyGrid, x: float, y: float, z: float) -> int:
    i = (x - grid.corner[0]) / grid.voxel_m
    j = (y - grid.corner[1]) / grid.voxel_m
    k = (z - grid.corner[2]) / grid.voxel_m
    if 0 <= i < grid.voxels.shape[0] and 0 <= j < grid.voxels.shape[1] and 0 <= k < grid.voxels.shape[2]:
        return int(grid.voxels[int(i), int(j), int(k)])
    return UNOBSERVED


@kernel
def _grow(
    grid: OccupancyGrid, roles: np.ndarray, seed: np.ndarray, R: np.ndarray, late_axis: int, bounds: np.ndarray
) -> None:
    """Grow a box from one voxel, a layer at a time, while each layer has an obstacle and no free space."""
    for axis in range(3):
        bounds[0, axis] = -grid.voxel_m / 2
        bounds[1, axis] = grid.voxel_m / 2
    blocked_faces = 0  # A bit for each.
    for held_axis in (late_axis, 3):
        has_grown = True
        while has_grown:
            has_grown = False
            for face in range(6):
                axis, side = divmod(face, 2)
                if axis == held_axis or blocked_faces >> face & 1:
                    continue
                step_m = (2 * side - 1) * grid.voxel_m
                offset_m = bounds[side, axis] + step_m / 2
                meets_free, has_obstacle = _survey_layer(grid, roles, seed, R, bounds, axis, offset_m)
                if meets_free:
                    blocked_faces |= 1 << face
                elif has_obstacle:
                    bounds[side, axis] += step_m
                    has_grown = True


@kernel
def _fit_to_samples(
    grid: OccupancyGrid, roles: np.ndarray, seed: np.ndarray, R: np.ndarray, bounds: np.ndarray
) -> None:
    """Shrink a box to its samples, and move each face that is seen to the median of those that face it."""
    samples = _samples_in(grid, seed, R, bounds, 0.0)[0]
    offsets = np.empty(len(samples))
    facings = np.zeros(3)
    obstacle_count = 0
    for axis in range(3):
        bounds[0, axis] = 0
        bounds[1, axis] = 0
    for sample in samples:
        if roles[sample] <= COVERED:
            obstacle_count += 1
            for axis in range(3):
                along = _sample_offset(grid, sample, seed, R, axis)
                bounds[0, axis] = min(bounds[0, axis], along)
                bounds[1, axis] = max(bounds[1, axis], along)
                facings[axis] += _sample_facing(grid, sample, R, axis)
    for face in range(6):
        axis, side = divmod(face, 2)
        sign = 2 * side - 1
        count = 0
        for sample in samples:
            along = _sample_offset(grid, sample, seed, R, axis)
            is_near = sign * (bounds[side, axis] - along) < _SNAP_VOXELS * grid.voxel_m
            if is_near and roles[sample] != IGNORED and sign * _sample_facing(grid, sample, R, axis) > _FACING_COS:
                offsets[count] = along
                count += 1
        area_voxels = 1.0
        for other in ((axis + 1) % 3, (axis + 2) % 3):
            area_voxels *= (bounds[1, other] - bounds[0, other]) / grid.voxel_m + 1
        if count >= max(_SNAP_SHARE_MIN * area_voxels, 3):
            bounds[side, axis] = np.median(offsets[:count])
    for axis in range(3):
        _thicken(grid, roles, seed, R, bounds, axis, facings[axis] / max(obstacle_count, 1))


@inline
def _sample_offset(grid: OccupancyGrid, sample: int, seed: np.ndarray, R: np.ndarray, axis: int) -> float:
    return _along(seed, R, axis, grid.points[sample, 0], grid.points[sample, 1], grid.points[sample, 2])


@inline
def _sample_facing(grid: OccupancyGrid, sample: int, R: np.ndarray, axis: int) -> float:
    facings = grid.facings
    return facings[sample, 0] * R[0, axis] + facings[sample, 1] * R[1, axis] + facings[sample, 2] * R[2, axis]


@inline
def _thicken(
    grid: OccupancyGrid,
    roles: np.ndarray,
    seed: np.ndarray,
    R: np.ndarray,
    bounds: np.ndarray,
    axis: int,
    facing: float,
) -> None:
    """Thicken a thin box away from the side that it is seen from, or evenly if it is seen from both."""
    thickness_m = bounds[1, axis] - bounds[0, axis]
    if abs(facing) < _FACING_COS:
        missing_m = max(THICKNESS_MIN_M - thickness_m, 0.0)
        upper_share = 0.0 if R[2, axis] > _SQUARE_COS else 0.5  # A shelf's top stays where it is.
        bounds[0, axis] -= (1 - upper_share) * missing_m
        bounds[1, axis] += upper_share * missing_m
    elif thickness_m < _BACKED_THICKNESS_M:
        front = int(facing > 0)
        sign = 2 * front - 1
        wanted_m = _BACKED_THICKNESS_M
        for layer in range(3):
            offset_m = bounds[front, axis] - sign * (_BACKED_THICKNESS_M + layer * grid.voxel_m)
            if _survey_layer(grid, roles, seed, R, bounds, axis, offset_m)[0]:
                wanted_m = max(thickness_m, THICKNESS_MIN_M)
        bounds[1 - front, axis] = bounds[front, axis] - sign * wanted_m
