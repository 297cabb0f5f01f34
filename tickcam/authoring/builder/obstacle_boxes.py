"""Covers the occupancy grid's surface samples with oriented boxes, by greedy set cover.

Each candidate starts at a sample, in a frame that follows the surface there. It grows until it meets free
space, and its faces then move onto the samples. A box is held as (2, 3) bounds along its axes from that seed.
"""

import heapq
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from tickcam.authoring.builder.boxes import THICKNESS_MIN_M, OrientedBox, signed_distances
from tickcam.authoring.builder.occupancy import FREE, UNOBSERVED, OccupancyGrid
from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.threads import next_task, run_tasks

# A sample's role.
UNCOVERED = 0
COVERED = 1
SUPPORT = 2  # It lies on the floor or on a support plane, where a box would hold things above the surface.
IGNORED = 3

# The least gain of a box in each round, as a multiple of the last's. Each seeds what is left.
_ROUNDS = (100, 40, 16, 8, 4, 2.5, 1.5, 1, 1)
_REWEIGHTED_ROUND = 2.5
_GAP_TOLERANCES = (1.0, 3.0)
_GAP_WEIGHTS = (0.6, 2.5)
_SEEDS_PER_BOX = 14  # For each box of the round's least gain that the uncovered samples could fill.
_SEEDS_MIN = 300
_NEIGHBOR_COUNTS = (8, 30, 120)  # The scales at which a seed's frame is estimated.
_SQUARE_COS = np.cos(np.radians(8))
_SQUARE_BONUS = 1.2  # A box that is square to the axes is the cheaper for MuJoCo, and more often right.
_FREE_SHARE_MAX = 0.12  # Of each layer that a box grows by; and at most `_FREE_COUNT_MAX` voxels,
_FREE_COUNT_MAX = 3  # so that no length of wall outvotes a doorway.
_EMPTY_LAYERS_MAX = 12  # A box may grow through this much unobserved space, to a thing's other side.
_FREE_PENALTY = 1.0  # In samples, for each free voxel in a box,
_SUPPORT_PENALTY = 4.0  # and for each sample of a support that it buries.
_SUPPORT_LIFTS_M = (0.004, 0.035)  # A box may also hover over it.
_BAND_VOXELS_MIN = 0.8  # In a thinner band, the voxels' own steps would stop a box that follows a wall.
_FACING_COS = 0.25
_SNAP_TOLERANCES = 2.0
_SNAP_SHARE_MIN = 0.25
_BACKED_THICKNESS_M = 0.1  # Of a box that has unobserved space behind it.


class CoverProblem(NamedTuple):
    """What the boxes should cover. The arrays are by sample of the grid."""

    grid: OccupancyGrid
    roles: np.ndarray  # (N,) uint8.
    weights: np.ndarray  # (N,): what it is worth to cover it.
    tolerances_m: np.ndarray  # (N,): a box may stop this far short of it, or reach this far past it.


class _BoxCandidates(NamedTuple):
    seeds: np.ndarray  # (N, 3)
    rotations: np.ndarray  # (N, 3, 3): R_world_box.
    late_axes: np.ndarray  # (N,): this axis grows after the others, so that boxes differ. 3 is none.
    bounds: np.ndarray  # (N, 2, 3)
    penalties: np.ndarray  # (N,)
    gains: np.ndarray  # (N,)


def fit_obstacle_boxes(problem: CoverProblem, gain_min: float, slabs: list[OrientedBox]) -> list[OrientedBox]:
    """Return boxes to add to the slabs, that each cover at least `gain_min` of weight that no other does."""
    base_weights = problem.weights
    grid = problem.grid._replace(voxels=problem.grid.voxels.copy())
    problem = problem._replace(grid=grid, roles=problem.roles.copy(), weights=base_weights.copy())
    _clear_tolerance_band(problem)
    reach_m = float(problem.tolerances_m.max(initial=0))
    rng = np.random.default_rng(0)
    is_wanted = problem.roles == UNCOVERED
    obstacle_points = grid.points[is_wanted]
    tree = KDTree(obstacle_points)
    chosen: list[tuple[OrientedBox, np.ndarray]] = []
    for factor in _ROUNDS:
        uncovered = np.flatnonzero(problem.roles == UNCOVERED)
        if factor <= _REWEIGHTED_ROUND:
            # Of what is left, a chair's leg that stands alone matters more than a bump on a wall.
            tolerances_m = problem.tolerances_m[uncovered]
            gaps_m = signed_distances(grid.points[uncovered], slabs + [box for box, _ in chosen], 2 * reach_m)
            factors = np.interp(gaps_m / tolerances_m, _GAP_TOLERANCES, _GAP_WEIGHTS)
            problem.weights[uncovered] = base_weights[uncovered] * factors
        weights = problem.weights[uncovered]
        if weights.sum() < factor * gain_min:
            continue
        count = min(_SEEDS_MIN + int(_SEEDS_PER_BOX * weights.sum() / (factor * gain_min)), len(uncovered))
        seeds = grid.points[rng.choice(uncovered, count, p=weights / weights.sum())]
        frames = _seed_frames(tree, obstacle_points, seeds)
        # A turned frame's first axis is the normal. A sheet spreads farthest if it stays thin meanwhile.
        is_sheet = (frames[:, 0, 0] != 1) & (rng.random(count) < 0.5)
        candidates = _BoxCandidates(
            seeds,
            frames,
            np.where(is_sheet, 0, rng.integers(4, size=count)),
            np.zeros((count, 2, 3)),
            np.zeros(count),
            np.zeros(count),
        )
        run_tasks(_fit_candidates, problem, reach_m, candidates)
        chosen += _choose_greedily(problem, reach_m, candidates, factor * gain_min)
        chosen = _without_redundant(chosen, problem._replace(weights=problem.weights * is_wanted), gain_min)
    return [box for box, _ in chosen]


@kernel
def _clear_tolerance_band(problem: CoverProblem) -> None:
    """Mark as unobserved the free voxels that are within an obstacle's tolerance, so that boxes may enter."""
    grid = problem.grid
    for sample in range(len(grid.points)):
        if problem.roles[sample] > COVERED:
            continue
        radius = max(problem.tolerances_m[sample] / grid.voxel_m, _BAND_VOXELS_MIN)
        x = (grid.points[sample, 0] - grid.corner[0]) / grid.voxel_m - 0.5
        y = (grid.points[sample, 1] - grid.corner[1]) / grid.voxel_m - 0.5
        z = (grid.points[sample, 2] - grid.corner[2]) / grid.voxel_m - 0.5
        for i in range(max(int(x - radius), 0), min(int(x + radius) + 1, grid.voxels.shape[0])):
            for j in range(max(int(y - radius), 0), min(int(y + radius) + 1, grid.voxels.shape[1])):
                for k in range(max(int(z - radius), 0), min(int(z + radius) + 1, grid.voxels.shape[2])):
                    if (
                        grid.voxels[i, j, k] == FREE
                        and (i - x) ** 2 + (j - y) ** 2 + (k - z) ** 2 < radius**2
                    ):
                        grid.voxels[i, j, k] = UNOBSERVED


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
        side = side / np.linalg.norm(side, axis=1, keepdims=True)
        frames[kind::kinds] = np.stack([main, side, np.cross(main, side)], axis=2)
    return frames


def _choose_greedily(
    problem: CoverProblem, reach_m: float, candidates: _BoxCandidates, gain_min: float
) -> list[tuple[OrientedBox, np.ndarray]]:
    """Lazy greedy set cover: a box's gain can only fall, so a stale gain in the heap is an upper bound.

    Return each box with the samples that it covers.
    """
    bonuses = np.where((candidates.rotations == np.eye(3)).all(axis=(1, 2)), _SQUARE_BONUS, 1.0)
    queue = sorted((-gain, row) for row, gain in enumerate((bonuses * candidates.gains).tolist()))
    chosen = []
    while queue and -queue[0][0] >= gain_min:
        _, row = heapq.heappop(queue)
        box = candidates.seeds[row], candidates.rotations[row], candidates.bounds[row]
        samples, _ = _samples_in(problem, *box, reach_m)
        added = samples[problem.roles[samples] == UNCOVERED]
        gain = bonuses[row] * (problem.weights[added].sum() - candidates.penalties[row])
        if gain < gain_min:
            continue
        if queue and gain < -queue[0][0]:
            heapq.heappush(queue, (-gain, row))
        else:
            problem.roles[added] = COVERED
            chosen.append((OrientedBox.from_bounds(*box), samples.copy()))
    return chosen


def _without_redundant(
    chosen: list[tuple[OrientedBox, np.ndarray]], problem: CoverProblem, gain_min: float
) -> list[tuple[OrientedBox, np.ndarray]]:
    """Drop each box that later ones have left with too little of its own, and uncover that."""
    counts = np.zeros(len(problem.roles), int)
    for _, samples in chosen:
        counts[samples] += 1
    kept = []
    for box, samples in chosen:
        own = samples[(counts[samples] == 1) & (problem.weights[samples] > 0)]
        if _SQUARE_BONUS * problem.weights[own].sum() >= gain_min:
            kept.append((box, samples))
        else:
            counts[samples] -= 1
            problem.roles[own] = UNCOVERED
    return kept


@kernel
def _fit_candidates(
    counter: np.ndarray, problem: CoverProblem, reach_m: float, candidates: _BoxCandidates
) -> None:
    points = problem.grid.points
    while True:
        row = next_task(counter)
        if row >= len(candidates.seeds):
            break
        seed = candidates.seeds[row]
        R = candidates.rotations[row]
        bounds = candidates.bounds[row]
        _grow(problem.grid, problem.roles, seed, R, candidates.late_axes[row], bounds)
        _fit_to_samples(problem, seed, R, bounds)
        samples, free_count = _samples_in(problem, seed, R, bounds, reach_m)
        penalty = _FREE_PENALTY * free_count
        gain = 0.0
        for sample in samples:
            if problem.roles[sample] == UNCOVERED:
                gain += problem.weights[sample]
            elif problem.roles[sample] == SUPPORT:
                x, y, z = points[sample, 0], points[sample, 1], points[sample, 2]
                is_buried = False
                for lift_m in _SUPPORT_LIFTS_M:
                    is_buried |= _overshoot(seed, R, bounds, x, y, z + lift_m) < 0
                penalty += _SUPPORT_PENALTY * is_buried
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
    problem: CoverProblem, seed: np.ndarray, R: np.ndarray, bounds: np.ndarray, margin_m: float
) -> tuple[np.ndarray, int]:
    """Return the samples within both their tolerance and a margin of a box, and its count of free voxels."""
    grid = problem.grid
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
                    if _overshoot(seed, R, bounds, x, y, z) <= min(margin_m, problem.tolerances_m[state]):
                        rows[count] = state
                        count += 1
                elif state == FREE:
                    x = grid.corner[0] + grid.voxel_m * (i + 0.5)
                    y = grid.corner[1] + grid.voxel_m * (j + 0.5)
                    z = grid.corner[2] + grid.voxel_m * (k + 0.5)
                    free_count += _overshoot(seed, R, bounds, x, y, z) < grid.voxel_m / 4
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
    grid: OccupancyGrid,
    roles: np.ndarray,
    seed: np.ndarray,
    R: np.ndarray,
    late_axis: int,
    bounds: np.ndarray,
) -> None:
    """Grow a box from one voxel, a layer at a time, until it meets free space or runs out of obstacles."""
    for axis in range(3):
        bounds[0, axis] = -grid.voxel_m / 2
        bounds[1, axis] = grid.voxel_m / 2
    blocked_faces = 0  # A bit for each.
    empty_layers = np.zeros(6, np.int64)
    for phase in range(3):
        held_axis = late_axis if phase == 0 else 3
        empty_layers_max = _EMPTY_LAYERS_MAX if phase == 2 else 0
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
                elif has_obstacle or empty_layers[face] < empty_layers_max:
                    empty_layers[face] = 0 if has_obstacle else empty_layers[face] + 1
                    bounds[side, axis] += step_m
                    has_grown = True


@kernel
def _fit_to_samples(problem: CoverProblem, seed: np.ndarray, R: np.ndarray, bounds: np.ndarray) -> None:
    """Shrink a box to its samples, and move each face that is seen to the median of those that face it."""
    grid = problem.grid
    roles = problem.roles
    samples = _samples_in(problem, seed, R, bounds, 0.0)[0]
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
            is_near = sign * (bounds[side, axis] - along) < _SNAP_TOLERANCES * problem.tolerances_m[sample]
            if (
                is_near
                and roles[sample] != IGNORED
                and sign * _sample_facing(grid, sample, R, axis) > _FACING_COS
            ):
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
