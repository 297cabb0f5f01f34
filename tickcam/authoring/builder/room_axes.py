"""Finds a room's three axes, and which of their six ends is up.

The normals of real Gaussians are degrees off, even on average. So they only propose frames: the one that
counts is that in which the centres pile up in the thinnest sheets.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, median_filter
from scipy.spatial.transform import Rotation

from tickcam.authoring.builder.patches import SurfacePatches

# Lengths are for a capture that has been brought to roughly the size of a room.
_REACH_M = 15.0
_PLANE_THICKNESS_M = 0.04
_BENEATH_FLOOR_MAX = 0.1  # The share of the surface that may lie under a floor: reflections and noise.
_TRIALS, _VOTERS, _FINALISTS, _COARSE_SAMPLES = 400, 3000, 6, 8000


class UpCandidate(NamedTuple):
    R_upright_square: np.ndarray
    floor_z: float
    score: float


def _height_histogram(heights: np.ndarray, areas: np.ndarray, bin_m: float) -> np.ndarray:
    """Return the area in each bin from -_REACH_M on, each patch shared between its two nearest."""
    count = int(2 * _REACH_M / bin_m)
    inside = np.abs(heights) < _REACH_M - 2 * bin_m
    place, areas = (heights[inside] + _REACH_M) / bin_m, areas[inside]
    below = place.astype(int)
    above = areas * (place - below)
    return np.bincount(below, areas - above, count) + np.bincount(below + 1, above, count)


def _sharpness(patches: SurfacePatches, axes: np.ndarray, sheet_m: float) -> float:
    """Measure thin sheets only: the room's overall shape would pull the axes towards its own."""
    profiles = np.array(
        [_height_histogram(each, patches.areas, sheet_m / 2) for each in axes @ patches.points.T]
    )
    return float(np.square(gaussian_filter1d(profiles, 1) - gaussian_filter1d(profiles, 5)).sum())


def _maximize_sharpness(
    patches: SurfacePatches, R: np.ndarray, steps_deg: list[float], keep_z: bool
) -> np.ndarray:
    pivots, rows = (np.eye(3)[2:], slice(2)) if keep_z else (np.eye(3), slice(3))
    for step_deg in steps_deg:
        sheet_m = _PLANE_THICKNESS_M * np.clip(step_deg, 0.5, 2)
        turns = Rotation.from_rotvec(
            step_deg * np.vstack([np.zeros(3), pivots, -pivots]), degrees=True
        ).as_matrix()
        for _ in range(10):
            if (best := np.argmax([_sharpness(patches, (turn @ R)[rows], sheet_m) for turn in turns])) == 0:
                break
            R = turns[best] @ R
    return R


def _candidate_frames(patches: SurfacePatches) -> np.ndarray:
    """Return the frames that most normals agree with, and the principal axes."""
    rng, weights = np.random.default_rng(0), patches.areas * (patches.flatness + 1e-9)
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


def _coarse_subset(patches: SurfacePatches) -> SurfacePatches:
    return SurfacePatches(*(each[:_COARSE_SAMPLES] for each in patches))


def manhattan_frame(patches: SurfacePatches) -> np.ndarray:
    """Return the rotation that puts floors and walls square to the axes, in any order."""
    few = _coarse_subset(patches)
    frames = [_maximize_sharpness(few, R, [4, 2, 1], keep_z=False) for R in _candidate_frames(patches)]
    best = max(frames, key=lambda R: _sharpness(patches, R, _PLANE_THICKNESS_M))
    return _maximize_sharpness(patches, best, [0.5, 0.25, 0.1], keep_z=False)


def wall_aligning_yaw(patches: SurfacePatches) -> np.ndarray:
    """Return the turn about z that puts the walls of a level capture square to x and y."""
    turns = Rotation.from_rotvec(np.outer(np.arange(-45, 45, 1.5), [0, 0, 1]), degrees=True).as_matrix()
    few = _coarse_subset(patches)
    best = max(turns, key=lambda R: _sharpness(few, R[:2], 2 * _PLANE_THICKNESS_M))
    return _maximize_sharpness(patches, best, [1, 0.4, 0.15, 0.05, 0.02], keep_z=True)


def _floor_plane(heights: np.ndarray, areas: np.ndarray) -> tuple[float, float]:
    """Return the height and area of the largest sheet that has next to nothing beneath it."""
    bin_m = _PLANE_THICKNESS_M / 2
    profile = _height_histogram(heights, areas, bin_m)
    sheets = np.convolve(profile - median_filter(profile, 31), [0.5, 1, 1, 1, 0.5], "same")
    beneath = np.r_[np.zeros(6), np.cumsum(profile)[:-6]]
    best = int(np.argmax(np.where(beneath <= _BENEATH_FLOOR_MAX, sheets, 0)))
    return best * bin_m - _REACH_M, max(float(sheets[best]), 1e-6)


def rank_up_directions(patches: SurfacePatches) -> list[UpCandidate]:
    """Rate the six ways to stand a square capture up, best first.

    A floor is a large sheet with nothing beneath it. So are ceilings and walls, but a room's contents keep
    to the half that is nearer the floor.
    """
    turns = [
        np.roll(np.eye(3), shift, axis=0) * [[1], [sign], [sign]] for shift in range(3) for sign in (1, -1)
    ]
    heights = [patches.points @ R[2] for R in turns]
    sheets = [_floor_plane(each, patches.areas) for each in heights]
    is_inside = np.all(
        [each > z + 3 * _PLANE_THICKNESS_M for each, (z, _) in zip(heights, sheets, strict=True)], axis=0
    )
    contents, middle = patches.areas * is_inside, np.mean(patches.bounds(), axis=0)
    rated = []
    for R, each, (z, area) in zip(turns, heights, sheets, strict=True):
        # The small terms leave a bare room undecided.
        low_share = (contents[each < middle @ R[2]].sum() + 0.005) / (contents.sum() + 0.01)
        rated.append(UpCandidate(R, z, area * low_share**2))
    return sorted(rated, key=lambda each: -each.score)
