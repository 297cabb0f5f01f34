"""Batches of similarity transforms from surfels to a target: how well they fit, and how to improve them."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from tickcam.authoring.align.surfels import Surfels
from tickcam.authoring.align.target import AlignTarget, NearestSurface, dot_rows

_DAMPING = 1e-4  # It keeps a free direction where it started.
_STEP_MAX = 0.2
_SURFACE_OFFSET_PRIOR = 0.01  # Where depth and scale look alike, as on a cube, it keeps the depth at 0.
_POSES_PER_BATCH = 200
_INSIDE_OUT_WEIGHT = 0.4
_UPWARD_COS = 0.7


class SimilarityPoses(NamedTuple):
    """p_target = t + scale * R p_surfel."""

    R: np.ndarray  # (H, 3, 3)
    t: np.ndarray  # (H, 3)
    scale: np.ndarray  # (H,)

    @classmethod
    def joined(cls, batches: Iterable["SimilarityPoses"]) -> "SimilarityPoses":
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def pick(self, which: np.ndarray | list[int] | slice) -> "SimilarityPoses":
        return SimilarityPoses(self.R[which], self.t[which], self.scale[which])

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Map (N, 3) points to (H, N, 3)."""
        return points @ (self.R * self.scale[:, None, None]).transpose(0, 2, 1) + self.t[:, None]


class Correspondences(NamedTuple):
    points: np.ndarray  # (H, N, 3)
    nearest: NearestSurface
    weights: np.ndarray  # (H, N): 1 for a surfel on the surface and parallel to it, falling to 0.
    cosines: np.ndarray  # (H, N) between the two normals.

    def jacobians(self) -> np.ndarray:
        """Return how the (H, N) heights change with a turn, a shift and a growth about the origin."""
        normals = self.nearest.normals
        # Heights are taken in the splat's units, or shrinking it would always seem to help.
        growth = dot_rows(self.points, normals) - self.nearest.heights
        return np.concatenate([np.cross(self.points, normals), normals, growth[..., None]], axis=-1)


def robust_weights(distances: np.ndarray, cosines: np.ndarray, width: float) -> np.ndarray:
    return (cosines * cosines / (1 + (distances / width) ** 2)) ** 2


def facing_weights(
    target: AlignTarget, normals: np.ndarray, cosines: np.ndarray, outermost: np.ndarray
) -> np.ndarray:
    """A room is captured from within, so its shell is seldom the back of a wall or the side of a cupboard."""
    inside_out = outermost & (cosines > 0) & (normals[..., 2] < _UPWARD_COS) & target.is_room
    return np.where(inside_out, _INSIDE_OUT_WEIGHT, 1.0)


def find_correspondences(
    poses: SimilarityPoses, surfels: Surfels, target: AlignTarget, width: float, *, exact: bool = False
) -> Correspondences:
    points = poses.apply(surfels.points)
    nearest = target.nearest(points, exact=exact)
    cosines = dot_rows(surfels.normals @ poses.R.transpose(0, 2, 1), nearest.normals)
    return Correspondences(
        points, nearest, robust_weights(nearest.distances, cosines, width) * surfels.flatness, cosines
    )


def coarse_scores(poses: SimilarityPoses, surfels: Surfels, target: AlignTarget, width: float) -> np.ndarray:
    """Weigh the share of the splat on the model, which favours shrinking, against the area that it covers."""
    scores = []
    for start in range(0, len(poses.t), _POSES_PER_BATCH):
        batch = poses.pick(slice(start, start + _POSES_PER_BATCH))
        _, nearest, weights, cosines = find_correspondences(batch, surfels, target, width)
        weights *= facing_weights(target, nearest.normals, cosines, surfels.outermost)
        scores.append(weights.mean(1) * np.sqrt((weights * nearest.on_solid).mean(1)) * batch.scale)
    return np.concatenate(scores)


def refine_icp(
    poses: SimilarityPoses,
    surfels: Surfels,
    target: AlignTarget,
    widths: Iterable[float],
    *,
    exact: bool = False,
) -> SimilarityPoses:
    """Take one reweighted point-to-plane step for each width of the robust kernel."""
    for width in widths:
        matched = find_correspondences(poses, surfels, target, width, exact=exact)
        J = matched.jacobians()
        weighted = (J * matched.weights[..., None]).transpose(0, 2, 1)
        if exact and not target.is_room:
            # Means lie a little under an object's skin. Solving for that depth too keeps it out of the scale.
            shares = matched.weights / (
                matched.weights.sum(1, keepdims=True) * (1 + _SURFACE_OFFSET_PRIOR) + 1e-300
            )
            weighted = weighted - weighted.sum(2, keepdims=True) * shares[:, None]
        damping = (_DAMPING * matched.weights.sum(1) + 1e-9)[:, None, None] * np.eye(7)
        step = -np.linalg.solve(weighted @ J + damping, weighted @ matched.nearest.heights[..., None])[..., 0]
        step /= np.maximum(1, np.linalg.norm(step, axis=1, keepdims=True) / _STEP_MAX)
        turn, growth = Rotation.from_rotvec(step[:, :3]).as_matrix(), np.exp(step[:, 6])
        t = growth[:, None] * (turn @ poses.t[..., None])[..., 0] + step[:, 3:6]
        poses = SimilarityPoses(turn @ poses.R, t, poses.scale * growth)
    return poses


def suppress_duplicates(
    poses: SimilarityPoses, scores: np.ndarray, surfels: Surfels, apart: float, count: int
) -> list[int]:
    """Return the best poses, best first, leaving out each that places the splat as a better one does."""
    places, left = poses.apply(surfels.points[:24]), np.argsort(-scores, kind="stable")
    places = places.reshape(-1, 3 * places.shape[1]) / np.sqrt(places.shape[1])  # Norms are now RMS.
    squares = dot_rows(places, places)
    chosen: list[int] = []
    while len(left) and len(chosen) < count:
        chosen.append(int(left[0]))
        gaps_squared = squares + squares[left[0]] - 2 * (places @ places[left[0]])
        left = left[1:][gaps_squared[left[1:]] > apart**2]
    return chosen
