"""Narrows thousands of guesses to one fit, and judges whether it can be trusted."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from tickcam.authoring.align import guesses
from tickcam.authoring.align.poses import Match, Poses, closeness, distinct, match, refine, rough_scores
from tickcam.authoring.align.surfels import Surfels
from tickcam.authoring.align.target import Target, dots

# Widths of the robust kernel, and other lengths, are in radii of the model.
_WIDTH = 0.025
_WIDTH_MIN = 0.001
_APART = 0.08  # Fits that differ by less are one fit.
_TIE = 0.95  # A second fit with this share of the best score is as good.
_STIFFNESS_MIN = 0.002  # A direction is free if about this share of the matched surface resists it, or less.
_ON_MODEL_MIN, _COVERED_MIN, _AGREEMENT_MIN = 0.2, 0.1, 0.12


class Fit(NamedTuple):
    pose: Poses  # Just one.
    error_m: float  # The RMS distance of the matched surface.
    on_model: float  # The share of the splat's surface that lies on the model.
    covered: float  # The share of the model's surface that the splat lies on.
    doubts: list[str]


def search(surfels: Surfels, target: Target) -> Fit:
    finalists = _finalists(surfels, target)
    on_model, covered = _shares(finalists, surfels, target)
    shaken = _shake(finalists.pick(np.argsort(-on_model * covered)[:3]), surfels, target)
    finalists = Poses.joined([finalists, shaken])
    on_model, covered = np.hstack([(on_model, covered), _shares(shaken, surfels, target)])
    scores = on_model * covered
    ranked = distinct(finalists, scores, surfels, _APART, len(scores))
    tied = [index for index in ranked if scores[index] >= _TIE * scores[ranked[0]]]
    # Of equal fits, the one that turns the splat least is the likeliest.
    best, *rivals = sorted(tied, key=lambda index: -np.trace(finalists.R[index]))
    pose, error = _polish(finalists.pick([best]), surfels, target)
    matched = match(pose, surfels, target, _WIDTH, exact=True)
    doubts = _freedoms(matched)
    if on_model[best] < _ON_MODEL_MIN or covered[best] < _COVERED_MIN or scores[best] < _AGREEMENT_MIN:
        doubts.append(
            f"Too little agrees: {on_model[best]:.0%} of the splat lies on the model, and covers "
            f"{covered[best]:.0%} of it. Check that both show the same thing, or crop the splat."
        )
    elif rivals and not doubts:
        doubts.append(_two_ways(pose, finalists.pick(rivals[:1]), target))
    return Fit(pose, error * target.radius_m, float(on_model[best]), float(covered[best]), doubts)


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


def _shares(poses: Poses, surfels: Surfels, target: Target) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each pose, the share of the splat that lies on the model, and of the model on the splat."""
    some = surfels.first(3000)
    _, nearest, weights = match(poses, some, target, _WIDTH)
    on_model = (weights * nearest.worth).sum(1) / some.flatness.sum()
    tree, (points, normals, areas, _) = cKDTree(surfels.points), target.surface.where(slice(2000))
    spacing = np.median(tree.query(some.points[:300], 4)[0][:, -1])
    areas = areas * target.worth[: len(areas)] ** 2
    covered = []
    for R, t, scale in zip(*poses, strict=True):
        local = (points - t) @ R / scale
        distances, index = tree.query(local, distance_upper_bound=spacing + 2 * _WIDTH / scale)
        found = np.isfinite(distances)
        index, facing = index[found], normals[found] @ R
        heights = dots(local[found] - surfels.points[index], facing)
        gaps = scale * np.maximum(abs(heights), distances[found] - spacing)
        covered.append(closeness(gaps, dots(surfels.normals[index], facing), _WIDTH) @ areas[found])
    return on_model, np.array(covered) / areas.sum()


def _polish(pose: Poses, surfels: Surfels, target: Target) -> tuple[Poses, float]:
    """Return the final pose and its RMS error. The kernel narrows to the scatter, which sheds clutter."""
    width = _WIDTH
    for _ in range(4):
        pose = refine(pose, surfels, target, [width] * 3, exact=True)
        _, nearest, weights = match(pose, surfels, target, width, exact=True)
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
        f"The splat fits two ways or more: another fit is as good, turned by {angle:.0f} degrees, moved by "
        f"{shift_m:.2f} m and {rival.scale[0] / pose.scale[0]:.2f} times the size. "
        "Add a geom that tells them apart, or give point pairs."
    )
