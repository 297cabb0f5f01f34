"""Robust point-to-plane ICP with scale, on a batch of H candidate poses at once."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from tickcam.authoring.align.surfels import Surfels
from tickcam.authoring.align.target import AlignTarget, NearestSurface, dot_rows

_DAMPING = 1e-4  # Levenberg-Marquardt damping: an unconstrained direction stays where it started.
_STEP_MAX = 0.2  # Of the norm of one update: rotation, translation and log scale.
# Pulls the surface offset (see `refine_icp`) to 0 where it cannot be told from scale, as on a cube.
_SURFACE_OFFSET_PRIOR = 0.01
_POSES_PER_BATCH = 200
_INSIDE_OUT_WEIGHT = 0.4
_UPWARD_COS = 0.7


class SimilarityPoses(NamedTuple):
    """A batch of similarity transforms: p_target = t + scale * R p_surfel."""

    R: np.ndarray  # (H, 3, 3)
    t: np.ndarray  # (H, 3)
    scale: np.ndarray  # (H,)

    @classmethod
    def concatenate(cls, batches: Iterable["SimilarityPoses"]) -> "SimilarityPoses":
        return cls(*map(np.concatenate, zip(*batches, strict=True)))

    def select(self, which: np.ndarray | list[int] | slice) -> "SimilarityPoses":
        return SimilarityPoses(self.R[which], self.t[which], self.scale[which])

    def apply(self, points: np.ndarray) -> np.ndarray:
        """Map (N, 3) points to (H, N, 3)."""
        return points @ (self.R * self.scale[:, None, None]).transpose(0, 2, 1) + self.t[:, None]


class Correspondences(NamedTuple):
    """Each surfel's nearest point of the target, under each pose."""

    points: np.ndarray  # (H, N, 3)
    nearest: NearestSurface
    weights: np.ndarray  # (H, N): 1 for a surfel on the surface and parallel to it, falling to 0.
    cosines: np.ndarray  # (H, N) between the two normals.

    def jacobians(self) -> np.ndarray:
        """Return the (H, N, 7) Jacobians of the residuals by rotation, translation and log scale."""
        normals = self.nearest.normals
        # Residuals are measured in the splat's units; otherwise shrinking it would always reduce them.
        by_scale = dot_rows(self.points, normals) - self.nearest.heights
        return np.concatenate([np.cross(self.points, normals), normals, by_scale[..., None]], axis=-1)


def robust_weights(distances: np.ndarray, cosines: np.ndarray, width: float) -> np.ndarray:
    """Return Geman-McClure weights of the distances, reduced where the normals disagree."""
    return (cosines * cosines / (1 + (distances / width) ** 2)) ** 2


def facing_weights(
    target: AlignTarget, normals: np.ndarray, cosines: np.ndarray, outermost: np.ndarray
) -> np.ndarray:
    """Return a lower weight for matches that face the wrong way.

    A room is captured from inside, so its outermost surfels seldom lie on the back of a wall or the side of a
    cupboard.
    """
    inside_out = outermost & (cosines > 0) & (normals[..., 2] < _UPWARD_COS) & target.is_room
    return np.where(inside_out, _INSIDE_OUT_WEIGHT, 1.0)


def find_correspondences(
    poses: SimilarityPoses, surfels: Surfels, target: AlignTarget, width: float, *, exact: bool = False
) -> Correspondences:
    """`width` is that of the robust kernel. `exact` is as in `AlignTarget.nearest`."""
    points = poses.apply(surfels.points)
    nearest = target.nearest(points, exact=exact)
    cosines = dot_rows(surfels.normals @ poses.R.transpose(0, 2, 1), nearest.normals)
    weights = robust_weights(nearest.distances, cosines, width) * surfels.flatness
    return Correspondences(points, nearest, weights, cosines)


def coarse_scores(poses: SimilarityPoses, surfels: Surfels, target: AlignTarget, width: float) -> np.ndarray:
    """Score poses by their inlier share, which alone would favour shrinking, times the size matched."""
    scores = []
    for start in range(0, len(poses.t), _POSES_PER_BATCH):
        batch = poses.select(slice(start, start + _POSES_PER_BATCH))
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
    """Take one reweighted Gauss-Newton step for each width of the robust kernel."""
    for width in widths:
        matched = find_correspondences(poses, surfels, target, width, exact=exact)
        J = matched.jacobians()
        weighted = (J * matched.weights[..., None]).transpose(0, 2, 1)
        if exact and not target.is_room:
            # Gaussian means lie slightly below an object's surface. Marginalizing out that constant offset
            # keeps it from biasing the scale.
            total = matched.weights.sum(1, keepdims=True)
            shares = matched.weights / (total * (1 + _SURFACE_OFFSET_PRIOR) + 1e-300)
            weighted = weighted - weighted.sum(2, keepdims=True) * shares[:, None]
        damping = (_DAMPING * matched.weights.sum(1) + 1e-9)[:, None, None] * np.eye(7)
        step = -np.linalg.solve(weighted @ J + damping, weighted @ matched.nearest.heights[..., None])[..., 0]
        step /= np.maximum(1, np.linalg.norm(step, axis=1, keepdims=True) / _STEP_MAX)
        R_step = Rotation.from_rotvec(step[:, :3]).as_matrix()
        scale_step = np.exp(step[:, 6])
        t = scale_step[:, None] * (R_step @ poses.t[..., None])[..., 0] + step[:, 3:6]
        poses = SimilarityPoses(R_step @ poses.R, t, poses.scale * scale_step)
    return poses


def suppress_duplicates(
    poses: SimilarityPoses, scores: np.ndarray, surfels: Surfels, distance_min: float, count: int
) -> list[int]:
    """Non-maximum suppression: return the indices of up to `count` poses, best first.

    A pose is dropped if it places the splat within `distance_min` (RMS) of a better one.
    """
    positions = poses.apply(surfels.points[:24])
    remaining = np.argsort(-scores, kind="stable")
    # Flatten and scale, so that the distance between two rows is the RMS distance between their points.
    positions = positions.reshape(-1, 3 * positions.shape[1]) / np.sqrt(positions.shape[1])
    squares = dot_rows(positions, positions)
    chosen: list[int] = []
    while len(remaining) and len(chosen) < count:
        chosen.append(int(remaining[0]))
        gaps_squared = squares + squares[remaining[0]] - 2 * (positions @ positions[remaining[0]])
        remaining = remaining[1:][gaps_squared[remaining[1:]] > distance_min**2]
    return chosen
