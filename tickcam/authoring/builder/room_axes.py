"""Finds a room's Manhattan frame, and which of its six axis directions is up.

The normals of real Gaussians are off by degrees, even on average, so they only propose frames. The frame that
wins is the one in which the histograms of the Gaussians' centres have the sharpest peaks.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, median_filter
from scipy.spatial.transform import Rotation

from tickcam.authoring.builder.patches import SurfacePatches

# Lengths assume a capture that has been scaled to roughly the size of a room.
_REACH_M = 15.0
_PLANE_THICKNESS_M = 0.04
_BENEATH_FLOOR_MAX = 0.1  # The share of the surface that may lie under a floor: reflections and noise.
_TRIALS = 400  # RANSAC hypotheses.
_VOTERS = 3000  # Normals that score them.
_FINALISTS = 6
_COARSE_SAMPLES = 8000


class UpCandidate(NamedTuple):
    R_upright_manhattan: np.ndarray
    floor_z: float
    score: float


def _height_histogram(heights: np.ndarray, areas: np.ndarray, bin_m: float) -> np.ndarray:
    """Return the area in each bin from -_REACH_M up, with linear interpolation between bins."""
    count = int(2 * _REACH_M / bin_m)
    inside = np.abs(heights) < _REACH_M - 2 * bin_m
    position = (heights[inside] + _REACH_M) / bin_m
    areas = areas[inside]
    below = position.astype(int)
    above = areas * (position - below)
    return np.bincount(below, areas - above, count) + np.bincount(below + 1, above, count)


def _sharpness(patches: SurfacePatches, axes: np.ndarray, thickness_m: float) -> float:
    """Return the energy of the histograms along `axes`, after a difference-of-Gaussians filter.

    The filter keeps thin planes only. Without it, the room's overall shape would bias the axes.
    """
    histograms = np.array(
        [_height_histogram(each, patches.areas, thickness_m / 2) for each in axes @ patches.points.T]
    )
    return float(np.square(gaussian_filter1d(histograms, 1) - gaussian_filter1d(histograms, 5)).sum())


def _maximize_sharpness(
    patches: SurfacePatches, R: np.ndarray, steps_deg: list[float], keep_z: bool
) -> np.ndarray:
    """Hill-climb over rotations, with each step size in turn. With `keep_z`, rotate only about z."""
    rotation_axes = np.eye(3)[2:] if keep_z else np.eye(3)
    rows = slice(2) if keep_z else slice(3)
    for step_deg in steps_deg:
        thickness_m = _PLANE_THICKNESS_M * np.clip(step_deg, 0.5, 2)
        rotations = Rotation.from_rotvec(
            step_deg * np.vstack([np.zeros(3), rotation_axes, -rotation_axes]), degrees=True
        ).as_matrix()
        for _ in range(10):
            best = np.argmax([_sharpness(patches, (R_step @ R)[rows], thickness_m) for R_step in rotations])
            if best == 0:
                break
            R = rotations[best] @ R
    return R


def _candidate_frames(patches: SurfacePatches) -> np.ndarray:
    """Return the frames that most normals agree with, by RANSAC, and the principal axes."""
    rng = np.random.default_rng(0)
    weights = patches.areas * (patches.flatness + 1e-9)
    voters = patches.normals[rng.choice(len(weights), _VOTERS, p=weights / weights.sum())]
    z = voters[:_TRIALS]
    others = voters[rng.integers(_VOTERS, size=(_TRIALS, 5))] + rng.normal(0, 1e-3, (_TRIALS, 5, 3))
    crossed = np.cross(z[:, None], others)
    y = crossed[np.arange(_TRIALS), np.linalg.norm(crossed, axis=2).argmax(axis=1)]
    y /= np.linalg.norm(y, axis=1, keepdims=True)
    trials = np.stack([np.cross(y, z), y, z], axis=1)
    votes = [(np.abs(R @ voters.T).max(axis=0) ** 60).sum() for R in trials]
    near = patches.points[np.linalg.norm(patches.points, axis=1) < _REACH_M]
    principal = np.linalg.eigh(near.T @ near)[1].T
    return np.array([*trials[np.argsort(votes)[-_FINALISTS:]], principal * np.linalg.det(principal)])


def manhattan_frame(patches: SurfacePatches) -> np.ndarray:
    """Return the rotation that aligns floors and walls with the axes, in any order."""
    coarse = patches.where(np.s_[:_COARSE_SAMPLES])
    frames = [_maximize_sharpness(coarse, R, [4, 2, 1], keep_z=False) for R in _candidate_frames(patches)]
    best = max(frames, key=lambda R: _sharpness(patches, R, _PLANE_THICKNESS_M))
    return _maximize_sharpness(patches, best, [0.5, 0.25, 0.1], keep_z=False)


def wall_aligning_yaw(patches: SurfacePatches) -> np.ndarray:
    """Return the rotation about z that aligns the walls of a level capture with x and y."""
    rotations = Rotation.from_rotvec(np.outer(np.arange(-45, 45, 1.5), [0, 0, 1]), degrees=True).as_matrix()
    coarse = patches.where(np.s_[:_COARSE_SAMPLES])
    best = max(rotations, key=lambda R: _sharpness(coarse, R[:2], 2 * _PLANE_THICKNESS_M))
    return _maximize_sharpness(patches, best, [1, 0.4, 0.15, 0.05, 0.02], keep_z=True)


def _floor_plane(heights: np.ndarray, areas: np.ndarray) -> tuple[float, float]:
    """Return the height and area of the largest horizontal plane with almost nothing below it."""
    bin_m = _PLANE_THICKNESS_M / 2
    histogram = _height_histogram(heights, areas, bin_m)
    planes = np.convolve(histogram - median_filter(histogram, 31), [0.5, 1, 1, 1, 0.5], "same")
    beneath = np.r_[np.zeros(6), np.cumsum(histogram)[:-6]]
    best = int(np.argmax(np.where(beneath <= _BENEATH_FLOOR_MAX, planes, 0)))
    return best * bin_m - _REACH_M, max(float(planes[best]), 1e-6)


def rank_up_directions(patches: SurfacePatches) -> list[UpCandidate]:
    """Score the six up directions of an axis-aligned capture, best first.

    A floor is a large plane with nothing below it. Ceilings and walls are too, but a room's contents lie
    mostly in the half nearer the floor.
    """
    rotations = [
        np.roll(np.eye(3), shift, axis=0) * [[1], [sign], [sign]] for shift in range(3) for sign in (1, -1)
    ]
    heights = [patches.points @ R[2] for R in rotations]
    planes = [_floor_plane(up_heights, patches.areas) for up_heights in heights]
    is_inside = np.all(
        [up_heights > z + 3 * _PLANE_THICKNESS_M for up_heights, (z, _) in zip(heights, planes, strict=True)],
        axis=0,
    )
    contents = patches.areas * is_inside
    middle = np.mean(patches.bounds(), axis=0)
    candidates = []
    for R, up_heights, (z, area) in zip(rotations, heights, planes, strict=True):
        # The constants give an empty room a share of one half.
        low_share = (contents[up_heights < middle @ R[2]].sum() + 0.005) / (contents.sum() + 0.01)
        candidates.append(UpCandidate(R, z, area * low_share**2))
    return sorted(candidates, key=lambda candidate: -candidate.score)
