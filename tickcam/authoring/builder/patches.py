"""Treats Gaussians as small surface patches with a normal and an area, and detects floaters."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from tickcam.authoring.builder.capture import SplatCapture

_SAMPLES_MAX = 60_000
# A floater has fewer than `_NEIGHBORS_MIN` others within `_GAP_M` plus `_GAP_SIGMAS` of its own deviations.
_NEIGHBORS_MIN = 12
_GAP_M = 0.2
_GAP_SIGMAS = 5


class SurfacePatches(NamedTuple):
    points: np.ndarray  # (N, 3)
    normals: np.ndarray  # (N, 3): the thinnest axis, of either sign.
    areas: np.ndarray  # (N,): each one's share of the visible surface. They sum to 1.
    flatness: np.ndarray  # (N,): 0 for a ball or a needle, whose normal means nothing, and 1 for a disc.

    def bounds(self, share: float = 0.01) -> tuple[np.ndarray, np.ndarray]:
        """Return the corners of a bounding box that excludes `share` of the area on each side."""
        low, high = np.transpose(
            [weighted_quantiles(each, self.areas, [share, 1 - share]) for each in self.points.T]
        )
        return low, high


def weighted_quantiles(values: np.ndarray, weights: np.ndarray, shares: list[float]) -> np.ndarray:
    order = np.argsort(values)
    return np.interp(shares, np.cumsum(weights[order]) / weights.sum(), values[order])


def surface_patches(capture: SplatCapture) -> SurfacePatches:
    """Return a seeded random sample of the capture's Gaussians, in the world's frame."""
    cloud = capture.cloud
    rows = np.random.default_rng(0).permutation(len(cloud.means))[:_SAMPLES_MAX]
    axes = Rotation.from_quat(cloud.quats_wxyz[rows][:, [1, 2, 3, 0]]).as_matrix()
    normals = axes[np.arange(len(rows)), :, cloud.scales[rows].argmin(axis=1)]
    thin, narrow, wide = np.sort(cloud.scales[rows].astype(float) + 1e-30).T
    # Cap the area, so that a few huge Gaussians, such as the sky's, do not outweigh the room.
    areas = (cloud.opacities[rows] + 1e-6) * np.minimum(narrow * wide, np.quantile(narrow * wide, 0.9))
    return SurfacePatches(
        capture.means()[rows], normals @ capture.R_world_file.T, areas / areas.sum(), 1 - thin / narrow
    )


def floater_mask(capture: SplatCapture) -> np.ndarray:
    """Return a mask of the Gaussians that are isolated, or in a small isolated cluster."""
    means = capture.means()
    tree = KDTree(means, balanced_tree=False)
    gaps_m = _GAP_M + _GAP_SIGMAS * capture.scale * capture.cloud.scales.max(axis=1)
    return tree.query(means, [_NEIGHBORS_MIN + 1])[0][:, 0] > gaps_m
