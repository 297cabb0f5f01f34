"""Coarse-to-fine search for the best pose, with tests for ambiguous and under-constrained fits."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from tickcam.authoring.align import initial_poses
from tickcam.authoring.align.icp import (
    Correspondences,
    SimilarityPoses,
    coarse_scores,
    facing_weights,
    find_correspondences,
    refine_icp,
    robust_weights,
    suppress_duplicates,
)
from tickcam.authoring.align.surfels import Surfels
from tickcam.authoring.align.target import AlignTarget, dot_rows

# Lengths here, including the widths of the robust kernel, are in radii of the model.
_KERNEL_WIDTH = 0.025
_KERNEL_WIDTH_MIN = 0.001
_SAME_POSE_RMS = 0.08  # Poses that move the splat's points by less count as the same.
_AMBIGUOUS_RATIO = 0.85  # A second pose with this share of the best score makes the fit ambiguous.
_EQUAL_RATIO = 0.97  # With this share, it counts as equally good.
_TIE_MARGIN_MIN = 0.005  # To break a tie, the best pose alone must explain this share of the splat.
_STIFFNESS_MIN = 0.002  # A motion is unconstrained if less than about this share of the surface resists it.
_ON_MODEL_MIN = 0.2
_COVERED_MIN = 0.1
_OVERLAP_MIN = 0.12


class SurfaceFit(NamedTuple):
    pose: SimilarityPoses  # A batch of one.
    error_m: float  # The RMS distance of the matched surface.
    on_model: float  # The share of the splat's surface that lies on the model.
    covered: float  # The share of the model's surface that the splat lies on.
    problems: list[str]  # Reasons not to trust the fit, as sentences for the user.


class _Overlap(NamedTuple):
    """How well splat and model overlap, for each of H poses."""

    on_model: np.ndarray
    covered: np.ndarray
    scores: np.ndarray  # The product of those two, less matches that no capture could have seen.
    explained: np.ndarray  # (H, N) inlier weights from 0 to 1, of the first N surfels.


def find_best_fit(surfels: Surfels, target: AlignTarget) -> SurfaceFit:
    finalists = _coarse_to_fine(surfels, target)
    finalist_overlap = _overlap(finalists, surfels, target)
    restarted = _restart_nearby(finalists.select(np.argsort(-finalist_overlap.scores)[:3]), surfels, target)
    finalists = SimilarityPoses.concatenate([finalists, restarted])
    both = zip(finalist_overlap, _overlap(restarted, surfels, target), strict=True)
    overlap = _Overlap(*map(np.concatenate, both))
    best, *rivals = _best_and_alternatives(finalists, overlap, surfels)
    on_model = float(overlap.on_model[best])
    covered = float(overlap.covered[best])
    pose, error = _final_icp(finalists.select([best]), surfels, target)
    problems = _degeneracy_warnings(find_correspondences(pose, surfels, target, _KERNEL_WIDTH, exact=True))
    if on_model < _ON_MODEL_MIN or covered < _COVERED_MIN or on_model * covered < _OVERLAP_MIN:
        problems.append(
            "Too little agrees. Check that splat and model show the same thing, or crop the splat."
        )
    elif rivals and not problems:
        problems.append(_ambiguity_warning(pose, finalists.select(rivals[:1]), target))
    return SurfaceFit(pose, error * target.radius_m, on_model, covered, problems)


def _best_and_alternatives(poses: SimilarityPoses, overlap: _Overlap, surfels: Surfels) -> list[int]:
    """Return the index of the best pose, then those of the distinct poses that fit about as well."""
    scores = overlap.scores
    explained = overlap.explained
    best, *others = suppress_duplicates(poses, scores, surfels, _SAME_POSE_RMS, len(scores))
    tied = [best]
    for other in others:
        # One small object can break a room's symmetry while hardly changing the score.
        lead = explained[best] - explained[other]
        wins = (lead > 0.5).mean()
        losses = (lead < -0.5).mean()
        settled = wins > _TIE_MARGIN_MIN + 3 * losses and overlap.covered[best] > overlap.covered[other]
        if scores[other] >= _AMBIGUOUS_RATIO * scores[best] and not settled:
            tied.append(other)
    # Among equal fits, the smallest rotation is the most likely.
    return sorted(
        tied, key=lambda each: (scores[each] < _EQUAL_RATIO * scores[best], -np.trace(poses.R[each]))
    )


def _top_poses(
    poses: SimilarityPoses, surfels: Surfels, target: AlignTarget, width: float, count: int
) -> SimilarityPoses:
    scores = coarse_scores(poses, surfels, target, width)
    return poses.select(suppress_duplicates(poses, scores, surfels, _SAME_POSE_RMS, count))


def _coarse_to_fine(surfels: Surfels, target: AlignTarget) -> SimilarityPoses:
    """Refine the initial poses on more and more surfels, keeping fewer poses at each stage."""
    wide = 2 * _KERNEL_WIDTH
    coarse = surfels.first(250)
    by_axes = initial_poses.from_principal_axes(surfels, target)
    starts = [refine_icp(by_axes, coarse, target, np.geomspace(0.3, wide, 12))]
    for by_planes in initial_poses.from_planes(surfels, target):
        starts.append(_top_poses(by_planes, coarse, target, wide, 100))
    poses = SimilarityPoses.concatenate(starts)
    poses = refine_icp(poses, surfels.first(400), target, np.geomspace(wide, _KERNEL_WIDTH, 5))
    poses = _top_poses(poses, surfels.first(800), target, _KERNEL_WIDTH, 24)
    return refine_icp(poses, surfels.first(1500), target, np.geomspace(wide, _KERNEL_WIDTH, 8))


def _restart_nearby(poses: SimilarityPoses, surfels: Surfels, target: AlignTarget) -> SimilarityPoses:
    """Restart ICP around each pose, to escape a local minimum such as the back face of a wall."""
    perturbations = _SAME_POSE_RMS * np.concatenate([np.eye(4), -np.eye(4), [[0, 0, 0, 2], [0, 0, 0, -2]]])
    widths = np.geomspace(3 * _KERNEL_WIDTH, _KERNEL_WIDTH, 10)
    winners = []
    for R, t, scale in zip(*poses, strict=True):
        near = SimilarityPoses(
            np.array([R] * len(perturbations)), t + perturbations[:, :3], scale * np.exp(perturbations[:, 3])
        )
        near = refine_icp(near, surfels.first(800), target, widths)
        winners.append(_top_poses(near, surfels.first(1500), target, _KERNEL_WIDTH, 2))
    return refine_icp(SimilarityPoses.concatenate(winners), surfels.first(3000), target, [_KERNEL_WIDTH] * 3)


def _overlap(poses: SimilarityPoses, surfels: Surfels, target: AlignTarget) -> _Overlap:
    subsample = surfels.first(3000)
    _, nearest, weights, cosines = find_correspondences(poses, subsample, target, _KERNEL_WIDTH)
    credit = (weights * facing_weights(target, nearest.normals, cosines, subsample.outermost)).sum(1)
    if target.is_room:
        # Penalize surfels deep inside a solid, which no camera in the room could have seen.
        buried = (nearest.heights < -2 * _KERNEL_WIDTH) & (nearest.distances < -1.1 * nearest.heights)
        credit = np.maximum(credit - buried @ subsample.flatness, 0.1 * credit)
    covered, covered_credit = _model_coverage(poses, surfels, target)
    total = subsample.flatness.sum()
    return _Overlap(
        weights.sum(1) / total, covered, credit / total * covered_credit, weights / subsample.flatness
    )


def _model_coverage(poses: SimilarityPoses, surfels: Surfels, target: AlignTarget) -> np.ndarray:
    """Return (2, H): the share of the model's area that the splat covers, then that by `facing_weights`."""
    tree = cKDTree(surfels.points)
    points, normals, areas, _ = target.surface.where(slice(2000))
    spacing = np.median(tree.query(surfels.points[:300], 4)[0][:, -1])
    covered = []
    for R, t, scale in zip(*poses, strict=True):
        local = (points - t) @ R / scale
        distances, index = tree.query(local, distance_upper_bound=spacing + 2 * _KERNEL_WIDTH / scale)
        found = np.flatnonzero(np.isfinite(distances))
        index = index[found]
        facing = normals[found] @ R
        heights = dot_rows(local[found] - surfels.points[index], facing)
        gaps = scale * np.maximum(abs(heights), distances[found] - spacing)
        cosines = dot_rows(surfels.normals[index], facing)
        matched_areas = robust_weights(gaps, cosines, _KERNEL_WIDTH) * areas[found]
        weighted = matched_areas @ facing_weights(target, normals[found], cosines, surfels.outermost[index])
        covered.append((matched_areas.sum(), weighted))
    return np.transpose(covered) / areas.sum()


def _final_icp(pose: SimilarityPoses, surfels: Surfels, target: AlignTarget) -> tuple[SimilarityPoses, float]:
    """Return the final pose and its RMS error. The kernel shrinks to the residuals, to reject clutter."""
    width = _KERNEL_WIDTH
    for _ in range(4):
        pose = refine_icp(pose, surfels, target, [width] * 3, exact=True)
        _, nearest, weights, _ = find_correspondences(pose, surfels, target, width, exact=True)
        scatter = np.average(abs(nearest.heights), weights=weights + 1e-300)
        width = float(np.clip(6 * scatter, _KERNEL_WIDTH_MIN, _KERNEL_WIDTH))
    return pose, float(np.sqrt(np.average(nearest.heights**2, weights=weights + 1e-300)))


def _degeneracy_warnings(matched: Correspondences) -> list[str]:
    """Describe the motions that the geometry leaves unconstrained.

    Those slide the matched surface along itself. They are the small eigenvalues of the point-to-plane
    Hessian, relative to the point-to-point one.
    """
    J = matched.jacobians()[0]
    weights = matched.weights[0]
    # An infinite plane constrains the fit, but must not swamp the few geoms that fix the other directions.
    counted = weights * np.where(matched.nearest.on_solid[0], 1, 0.02)
    points = matched.points[0][:, None]
    axes = np.broadcast_to(np.eye(3), (len(J), 3, 3))
    velocities = np.concatenate([np.cross(axes, points), axes, points], axis=1)  # (N, 7, 3)
    point_to_plane = (J.T * weights) @ J
    point_to_point = np.tensordot(velocities * counted[:, None, None], velocities, ([0, 2], [0, 2]))
    point_to_point += 1e-9 * np.eye(7)

    def unconstrained(count: int, first: int = 0) -> np.ndarray:
        block = np.s_[first : first + count, first : first + count]
        shares, motions = eigh(point_to_plane[block], point_to_point[block])
        return (motions / np.linalg.norm(motions, axis=0))[:, shares < _STIFFNESS_MIN].T

    slides = unconstrained(3, first=3)
    rigid = unconstrained(6)
    with_scale = unconstrained(7)
    motions = []
    if len(slides):
        along = f"along {_axis_name(slides[0])}" if len(slides) == 1 else "within a plane"
        motions.append(f"slide {along}")
    rotations = len(rigid) - len(slides)
    if rotations:
        axis = np.linalg.svd(rigid[:, :3])[2][0]
        motions.append(f"turn about {_axis_name(axis) if rotations == 1 else 'several axes'}")
    if len(with_scale) > len(rigid):
        motions.append("change its scale")
    if not motions:
        return []
    return [f"The geometry leaves the splat free to {' and '.join(motions)}. Add geoms, or give point pairs."]


def _axis_name(direction: np.ndarray) -> str:
    main = int(abs(direction).argmax())
    return "xyz"[main] if abs(direction[main]) > 0.99 else "({:.2f}, {:.2f}, {:.2f})".format(*direction)


def _ambiguity_warning(pose: SimilarityPoses, rival: SimilarityPoses, target: AlignTarget) -> str:
    angle = np.degrees(Rotation.from_matrix(rival.R[0] @ pose.R[0].T).magnitude())
    shift_m = np.linalg.norm(rival.t - pose.t) * target.radius_m
    return (
        f"The splat fits two ways or more: another is about as good, turned by {angle:.0f} degrees, moved by "
        f"{shift_m:.2f} m and {rival.scale[0] / pose.scale[0]:.2f} times the size. "
        "Add a geom that tells them apart, or give point pairs."
    )
