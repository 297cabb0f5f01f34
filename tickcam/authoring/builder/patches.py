"""Gaussians as patches of surface, and floaters, which belong to none."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from tickcam.authoring.builder.capture import SplatCapture

_SAMPLES_MAX = 60_000
# A floater has fewer than this many others within a gap plus a few of its own standard deviations.
_NEIGHBOURS_MIN, _GAP_M, _GAP_SIGMAS = 12, 0.2, 5


class SurfacePatches(NamedTuple):
    points: np.ndarray  # (N, 3)
    normals: np.ndarray  # (N, 3): the thinnest axis, of either sign.
    areas: np.ndarray  # (N,): the share of the visible surface that each makes. They sum to 1.
    flatness: np.ndarray  # (N,): 0 for a ball or a needle, whose normal means nothing, and 1 for a disc.

    def bounds(self, share: float = 0.01) -> tuple[np.ndarray, np.ndarray]:
        """Return the corners of a box that leaves out this share of the area on each side."""
        low, high = np.transpose(
            [weighted_quantiles(each, self.areas, [share, 1 - share]) for each in self.points.T]
        )
        return low, high


def weighted_quantiles(values: np.ndarray, weights: np.ndarray, shares: list[float]) -> np.ndarray:
    order = np.argsort(values)
    return np.interp(shares, np.cumsum(weights[order]) / weights.sum(), values[order])


def surface_patches(capture: SplatCapture) -> SurfacePatches:
    cloud = capture.cloud
    rows = np.random.default_rng(0).permutation(len(cloud.means))[:_SAMPLES_MAX]
    axes = Rotation.from_quat(cloud.quats_wxyz[rows][:, [1, 2, 3, 0]]).as_matrix()
    normals = axes[np.arange(len(rows)), :, cloud.scales[rows].argmin(axis=1)]
    thin, narrow, wide = np.sort(cloud.scales[rows].astype(float) + 1e-30).T
    # A few vast Gaussians, such as those of the sky, must not outvote the room.
    areas = (cloud.opacities[rows] + 1e-6) * np.minimum(narrow * wide, np.quantile(narrow * wide, 0.9))
    return SurfacePatches(
        capture.means()[rows], normals @ capture.R_world_file.T, areas / areas.sum(), 1 - thin / narrow
    )


def floater_mask(capture: SplatCapture) -> np.ndarray:
    """Return which Gaussians hang alone, or in a small clump."""
    means = capture.means()
    tree, gaps_m = (
        KDTree(means, balanced_tree=False),
        _GAP_M + _GAP_SIGMAS * capture.scale * capture.cloud.scales.max(axis=1),
    )
    return tree.query(means, [_NEIGHBOURS_MIN + 1])[0][:, 0] > gaps_m
