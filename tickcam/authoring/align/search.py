"""Narrows thousands of guesses to one fit, and judges whether it can be trusted."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from tickcam.authoring.align import guesses
from tickcam.authoring.align.poses import (
    Match,
    Poses,
    closeness,
    distinct,
    match,
    refine,
    rough_scores,
    worth,
)
from tickcam.authoring.align.surfels import Surfels
from tickcam.authoring.align.target import Target, dots

# Widths of the robust kernel, and other lengths, are in radii of the model.
_WIDTH = 0.025
_WIDTH_MIN = 0.001
_APART = 0.08  # Fits that differ by less are one fit.
_TIE, _EQUAL = 0.85, 0.97  # Shares of the best score: a second fit casts doubt, or is as good.
_LEAD_MIN = 0.005  # The share of the splat that only the best fit must explain, to settle a tie.
_STIFFNESS_MIN = 0.002  # A direction is free if about this share of the matched surface resists it, or less.
_ON_MODEL_MIN, _COVERED_MIN, _AGREEMENT_MIN = 0.2, 0.1, 0.12


class Fit(NamedTuple):
    pose: Poses  # Just one.
    error_m: float  # The RMS distance of the matched surface.
    on_model: float  # The share of the splat's surface that lies on the model.
    covered: float  # The share of the model's surface that the splat lies on.
    doubts: list[str]


class _Agreement(NamedTuple):
    """One value for each pose."""

    on_model: np.ndarray
    covered: np.ndarray
    scores: np.ndarray  # Their product, less what no capture could have seen.
    explained: np.ndarray  # (H, N) from 0 to 1, for the first surfels.


def search(surfels: Surfels, target: Target) -> Fit:
    finalists = _finalists(surfels, target)
    first = _agreement(finalists, surfels, target)
    shaken = _shake(finalists.pick(np.argsort(-first.scores)[:3]), surfels, target)
    finalists = Poses.joined([finalists, shaken])
    agreement = _Agreement(*map(np.concatenate, zip(first, _agreement(shaken, surfels, target), strict=True)))
    best, *rivals = _tied(finalists, agreement, surfels)
    on_model, covered = float(agreement.on_model[best]), float(agreement.covered[best])
    pose, error = _polish(finalists.pick([best]), surfels, target)
    doubts = _freedoms(match(pose, surfels, target, _WIDTH, exact=True))
    if on_model < _ON_MODEL_MIN or covered < _COVERED_MIN or on_model * covered < _AGREEMENT_MIN:
        doubts.append("Too little agrees. Check that splat and model show the same thing, or crop the splat.")
    elif rivals and not doubts:
        doubts.append(_two_ways(pose, finalists.pick(rivals[:1]), target))
    return Fit(pose, error * target.radius_m, on_model, covered, doubts)


def _tied(poses: Poses, agreement: _Agreement, surfels: Surfels) -> list[int]:
    """Return the best pose, and then the others that the evidence does not rule out."""
    scores, explained = agreement.scores, agreement.explained
    best, *others = distinct(poses, scores, surfels, _APART, len(scores))
    tied = [best]
    for other in others:
        # One small thing can settle a symmetric room, and hardly move the score.
        lead = explained[best] - explained[other]
        wins, losses = (lead > 0.5).mean(), (lead < -0.5).mean()
        settled = wins > _LEAD_MIN + 3 * losses and agreement.covered[best] > agreement.covered[other]
        if scores[other] >= _TIE * scores[best] and not settled:
            tied.append(other)
    # Of equal fits, the one that turns the splat least is the likeliest.
    return sorted(tied, key=lambda each: (scores[each] < _EQUAL * scores[best], -np.trace(poses.R[each])))


def _best(poses: Poses, surfels: Surfels, target: Target, width: float, count: int) -> Poses:
    return poses.pick(distinct(poses, rough_scores(poses, surfels, target, width), surfels, _APART, count))


def _finalists(surfels: Surfels, target: Target) -> Poses:
    few, more = surfels.first(250), surfels.first(1500)
    starts = [refine(guesses.from_shapes(surfels, target), few, target, np.geomspace(0.3, 2 * _WIDTH, 12))]
    starts += [_best(each, few, target, 2 * _WIDTH, 100) for each in guesses.from_planes(surfels, target)]
    poses = refine(Poses.joined(starts), surfels.first(400), target, np.geomspace(2 * _WIDTH, _WIDTH, 5))
    poses = _best(poses, surfels.first(800), target, _WIDTH, 24)
    return refine(poses, more, target, np.geomspace(2 * _WIDTH, _WIDTH, 8))


def _shake(poses: Poses, surfels: Surfels, target: Target) -> Poses:
    """Search again around each pose, since a fit can catch on a near surface, such as a wall's back."""
    nudges = _APART * np.concatenate([np.eye(4), -np.eye(4), [[0, 0, 0, 2], [0, 0, 0, -2]]])
    winners = []
    for R, t, scale in zip(*poses, strict=True):
        near = Poses(np.array([R] * len(nudges)), t + nudges[:, :3], scale * np.exp(nudges[:, 3]))
        near = refine(near, surfels.first(800), target, np.geomspace(3 * _WIDTH, _WIDTH, 10))
        winners.append(_best(near, surfels.first(1500), target, _WIDTH, 2))
    return refine(Poses.joined(winners), surfels.first(3000), target, [_WIDTH] * 3)


def _agreement(poses: Poses, surfels: Surfels, target: Target) -> _Agreement:
    some = surfels.first(3000)
    _, nearest, weights, cosines = match(poses, some, target, _WIDTH)
    credit = (weights * worth(target, nearest.normals, cosines, some.outermost)).sum(1)
    if target.is_room:
        buried = (nearest.heights < -2 * _WIDTH) & (nearest.distances < -1.1 * nearest.heights)
        credit = np.maximum(credit - buried @ some.flatness, 0.1 * credit)
    covered, covered_credit = _covered(poses, surfels, target)
    total = some.flatness.sum()
    return _Agreement(
        weights.sum(1) / total, covered, credit / total * covered_credit, weights / some.flatness
    )


def _covered(poses: Poses, surfels: Surfels, target: Target) -> np.ndarray:
    """Return the share of the model that each pose lays the splat on: plain, and weighed by its worth."""
    tree, (points, normals, areas, _) = cKDTree(surfels.points), target.surface.where(slice(2000))
    spacing = np.median(tree.query(surfels.points[:300], 4)[0][:, -1])
    covered = []
    for R, t, scale in zip(*poses, strict=True):
        local = (points - t) @ R / scale
        distances, index = tree.query(local, distance_upper_bound=spacing + 2 * _WIDTH / scale)
        found = np.flatnonzero(np.isfinite(distances))
        index, facing = index[found], normals[found] @ R
        heights = dots(local[found] - surfels.points[index], facing)
        gaps = scale * np.maximum(abs(heights), distances[found] - spacing)
        cosines = dots(surfels.normals[index], facing)
        each = closeness(gaps, cosines, _WIDTH) * areas[found]
        covered.append((each.sum(), each @ worth(target, normals[found], cosines, surfels.outermost[index])))
    return np.transpose(covered) / areas.sum()


def _polish(pose: Poses, surfels: Surfels, target: Target) -> tuple[Poses, float]:
    """Return the final pose and its RMS error. The kernel narrows to the scatter, which sheds clutter."""
    width = _WIDTH
    for _ in range(4):
        pose = refine(pose, surfels, target, [width] * 3, exact=True)
        _, nearest, weights, _ = match(pose, surfels, target, width, exact=True)
        scatter = np.average(abs(nearest.heights), weights=weights + 1e-300)
        width = float(np.clip(6 * scatter, _WIDTH_MIN, _WIDTH))
    return pose, float(np.sqrt(np.average(nearest.heights**2, weights=weights + 1e-300)))


def _freedoms(matched: Match) -> list[str]:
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
        along = f"along {_axis(slides[0])}" if len(slides) == 1 else "within a plane"
        motions.append(f"slide {along}")
    if turns := len(rigid) - len(slides):
        axis = np.linalg.svd(rigid[:, :3])[2][0]
        motions.append(f"turn about {_axis(axis) if turns == 1 else 'several axes'}")
    if len(every) > len(rigid):
        motions.append("change its scale")
    if not motions:
        return []
    return [f"The geometry leaves the splat free to {' and '.join(motions)}. Add geoms, or give point pairs."]


def _axis(direction: np.ndarray) -> str:
    main = int(abs(direction).argmax())
    return "xyz"[main] if abs(direction[main]) > 0.99 else "({:.2f}, {:.2f}, {:.2f})".format(*direction)


def _two_ways(pose: Poses, rival: Poses, target: Target) -> str:
    angle = np.degrees(Rotation.from_matrix(rival.R[0] @ pose.R[0].T).magnitude())
    shift_m = np.linalg.norm(rival.t - pose.t) * target.radius_m
    return (
        f"The splat fits two ways or more: another is about as good, turned by {angle:.0f} degrees, moved by "
        f"{shift_m:.2f} m and {rival.scale[0] / pose.scale[0]:.2f} times the size. "
        "Add a geom that tells them apart, or give point pairs."
    )
