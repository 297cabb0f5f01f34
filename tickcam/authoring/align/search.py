"""Narrows thousands of guesses to one fit, and judges whether it can be trusted."""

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

# Widths of the robust kernel, and other lengths, are in radii of the model.
_KERNEL_WIDTH = 0.025
_KERNEL_WIDTH_MIN = 0.001
_SAME_POSE_RMS = 0.08  # Fits that differ by less are one fit.
_AMBIGUOUS_RATIO, _EQUAL_RATIO = (
    0.85,
    0.97,
)  # Shares of the best score: a second fit casts doubt, or is as good.
_LEAD_MIN = 0.005  # The share of the splat that only the best fit must explain, to settle a tie.
_STIFFNESS_MIN = 0.002  # A direction is free if about this share of the matched surface resists it, or less.
_ON_MODEL_MIN, _COVERED_MIN, _OVERLAP_MIN = 0.2, 0.1, 0.12


class SurfaceFit(NamedTuple):
    pose: SimilarityPoses  # Just one.
    error_m: float  # The RMS distance of the matched surface.
    on_model: float  # The share of the splat's surface that lies on the model.
    covered: float  # The share of the model's surface that the splat lies on.
    doubts: list[str]


class _Overlap(NamedTuple):
    """One value for each pose."""

    on_model: np.ndarray
    covered: np.ndarray
    scores: np.ndarray  # Their product, less what no capture could have seen.
    explained: np.ndarray  # (H, N) from 0 to 1, for the first surfels.


def find_best_fit(surfels: Surfels, target: AlignTarget) -> SurfaceFit:
    finalists = _coarse_to_fine(surfels, target)
    first = _overlap(finalists, surfels, target)
    shaken = _restart_nearby(finalists.pick(np.argsort(-first.scores)[:3]), surfels, target)
    finalists = SimilarityPoses.joined([finalists, shaken])
    agreement = _Overlap(*map(np.concatenate, zip(first, _overlap(shaken, surfels, target), strict=True)))
    best, *rivals = _best_and_rivals(finalists, agreement, surfels)
    on_model, covered = float(agreement.on_model[best]), float(agreement.covered[best])
    pose, error = _final_icp(finalists.pick([best]), surfels, target)
    doubts = _degeneracy_warnings(find_correspondences(pose, surfels, target, _KERNEL_WIDTH, exact=True))
    if on_model < _ON_MODEL_MIN or covered < _COVERED_MIN or on_model * covered < _OVERLAP_MIN:
        doubts.append("Too little agrees. Check that splat and model show the same thing, or crop the splat.")
    elif rivals and not doubts:
        doubts.append(_ambiguity_warning(pose, finalists.pick(rivals[:1]), target))
    return SurfaceFit(pose, error * target.radius_m, on_model, covered, doubts)


def _best_and_rivals(poses: SimilarityPoses, agreement: _Overlap, surfels: Surfels) -> list[int]:
    """Return the best pose, and then the others that the evidence does not rule out."""
    scores, explained = agreement.scores, agreement.explained
    best, *others = suppress_duplicates(poses, scores, surfels, _SAME_POSE_RMS, len(scores))
    tied = [best]
    for other in others:
        # One small thing can settle a symmetric room, and hardly move the score.
        lead = explained[best] - explained[other]
        wins, losses = (lead > 0.5).mean(), (lead < -0.5).mean()
        settled = wins > _LEAD_MIN + 3 * losses and agreement.covered[best] > agreement.covered[other]
        if scores[other] >= _AMBIGUOUS_RATIO * scores[best] and not settled:
            tied.append(other)
    # Of equal fits, the one that turns the splat least is the likeliest.
    return sorted(
        tied, key=lambda each: (scores[each] < _EQUAL_RATIO * scores[best], -np.trace(poses.R[each]))
    )


def _top_poses(
    poses: SimilarityPoses, surfels: Surfels, target: AlignTarget, width: float, count: int
) -> SimilarityPoses:
    return poses.pick(
        suppress_duplicates(
            poses, coarse_scores(poses, surfels, target, width), surfels, _SAME_POSE_RMS, count
        )
    )


def _coarse_to_fine(surfels: Surfels, target: AlignTarget) -> SimilarityPoses:
    few, more = surfels.first(250), surfels.first(1500)
    starts = [
        refine_icp(
            initial_poses.from_principal_axes(surfels, target),
            few,
            target,
            np.geomspace(0.3, 2 * _KERNEL_WIDTH, 12),
        )
    ]
    starts += [
        _top_poses(each, few, target, 2 * _KERNEL_WIDTH, 100)
        for each in initial_poses.from_planes(surfels, target)
    ]
    poses = refine_icp(
        SimilarityPoses.joined(starts),
        surfels.first(400),
        target,
        np.geomspace(2 * _KERNEL_WIDTH, _KERNEL_WIDTH, 5),
    )
    poses = _top_poses(poses, surfels.first(800), target, _KERNEL_WIDTH, 24)
    return refine_icp(poses, more, target, np.geomspace(2 * _KERNEL_WIDTH, _KERNEL_WIDTH, 8))


def _restart_nearby(poses: SimilarityPoses, surfels: Surfels, target: AlignTarget) -> SimilarityPoses:
    """Search again around each pose, since a fit can catch on a near surface, such as a wall's back."""
    nudges = _SAME_POSE_RMS * np.concatenate([np.eye(4), -np.eye(4), [[0, 0, 0, 2], [0, 0, 0, -2]]])
    winners = []
    for R, t, scale in zip(*poses, strict=True):
        near = SimilarityPoses(np.array([R] * len(nudges)), t + nudges[:, :3], scale * np.exp(nudges[:, 3]))
        near = refine_icp(
            near, surfels.first(800), target, np.geomspace(3 * _KERNEL_WIDTH, _KERNEL_WIDTH, 10)
        )
        winners.append(_top_poses(near, surfels.first(1500), target, _KERNEL_WIDTH, 2))
    return refine_icp(SimilarityPoses.joined(winners), surfels.first(3000), target, [_KERNEL_WIDTH] * 3)


def _overlap(poses: SimilarityPoses, surfels: Surfels, target: AlignTarget) -> _Overlap:
    some = surfels.first(3000)
    _, nearest, weights, cosines = find_correspondences(poses, some, target, _KERNEL_WIDTH)
    credit = (weights * facing_weights(target, nearest.normals, cosines, some.outermost)).sum(1)
    if target.is_room:
        buried = (nearest.heights < -2 * _KERNEL_WIDTH) & (nearest.distances < -1.1 * nearest.heights)
        credit = np.maximum(credit - buried @ some.flatness, 0.1 * credit)
    covered, covered_credit = _model_coverage(poses, surfels, target)
    total = some.flatness.sum()
    return _Overlap(weights.sum(1) / total, covered, credit / total * covered_credit, weights / some.flatness)


def _model_coverage(poses: SimilarityPoses, surfels: Surfels, target: AlignTarget) -> np.ndarray:
    """Return the share of the model that each pose lays the splat on: plain, and weighed by its worth."""
    tree, (points, normals, areas, _) = cKDTree(surfels.points), target.surface.where(slice(2000))
    spacing = np.median(tree.query(surfels.points[:300], 4)[0][:, -1])
    covered = []
    for R, t, scale in zip(*poses, strict=True):
        local = (points - t) @ R / scale
        distances, index = tree.query(local, distance_upper_bound=spacing + 2 * _KERNEL_WIDTH / scale)
        found = np.flatnonzero(np.isfinite(distances))
        index, facing = index[found], normals[found] @ R
        heights = dot_rows(local[found] - surfels.points[index], facing)
        gaps = scale * np.maximum(abs(heights), distances[found] - spacing)
        cosines = dot_rows(surfels.normals[index], facing)
        each = robust_weights(gaps, cosines, _KERNEL_WIDTH) * areas[found]
        covered.append(
            (each.sum(), each @ facing_weights(target, normals[found], cosines, surfels.outermost[index]))
        )
    return np.transpose(covered) / areas.sum()


def _final_icp(pose: SimilarityPoses, surfels: Surfels, target: AlignTarget) -> tuple[SimilarityPoses, float]:
    """Return the final pose and its RMS error. The kernel narrows to the scatter, which sheds clutter."""
    width = _KERNEL_WIDTH
    for _ in range(4):
        pose = refine_icp(pose, surfels, target, [width] * 3, exact=True)
        _, nearest, weights, _ = find_correspondences(pose, surfels, target, width, exact=True)
        scatter = np.average(abs(nearest.heights), weights=weights + 1e-300)
        width = float(np.clip(6 * scatter, _KERNEL_WIDTH_MIN, _KERNEL_WIDTH))
    return pose, float(np.sqrt(np.average(nearest.heights**2, weights=weights + 1e-300)))


def _degeneracy_warnings(matched: Correspondences) -> list[str]:
    """Name the motions that move the matched surface along itself, and hardly at all across."""
    J, weights = matched.jacobians()[0], matched.weights[0]
    # An endless floor resists, but must not swamp the few geoms that fix the other directions.
    counted = weights * np.where(matched.nearest.on_solid[0], 1, 0.02)
    points, axes = matched.points[0][:, None], np.broadcast_to(np.eye(3), (len(J), 3, 3))
    moves = np.concatenate([np.cross(axes, points), axes, points], axis=1)  # (N, 7, 3)
    across = (J.T * weights) @ J
    in_all = np.tensordot(moves * counted[:, None, None], moves, ([0, 2], [0, 2])) + 1e-9 * np.eye(7)

    def free(count: int, first: int = 0) -> np.ndarray:
        block = np.s_[first : first + count, first : first + count]
        shares, motions = eigh(across[block], in_all[block])
        return (motions / np.linalg.norm(motions, axis=0))[:, shares < _STIFFNESS_MIN].T

    slides, rigid, every = free(3, first=3), free(6), free(7)
    motions = []
    if len(slides):
        along = f"along {_axis_name(slides[0])}" if len(slides) == 1 else "within a plane"
        motions.append(f"slide {along}")
    if turns := len(rigid) - len(slides):
        axis = np.linalg.svd(rigid[:, :3])[2][0]
        motions.append(f"turn about {_axis_name(axis) if turns == 1 else 'several axes'}")
    if len(every) > len(rigid):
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
