"""Where to start looking: poses that lay planes on planes, and poses that match overall shapes."""

import itertools

import numpy as np
from scipy import fft
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from tickcam.authoring.align.icp import SimilarityPoses
from tickcam.authoring.align.solids import SurfaceSamples
from tickcam.authoring.align.surfels import Surfels
from tickcam.authoring.align.target import AlignTarget

_PARALLEL_COS = np.cos(np.radians(12))
_DIRECTIONS_MAX = 4
_DIRECTION_SHARE_MIN = 0.02
_ROTATIONS_MAX = 96
# The splat's radius in those of the model: from a corner of the model to a room around it.
_SCALES = np.geomspace(0.12, 6, 160)
_BIN, _BINS = 0.015, 1024
_PEAKS = 3
_PLANE_POSES_MAX = 8000


def _dominant_directions(normals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the (D, 3) directions that most normals share, up to sign, commonest first."""
    found, weights = [], weights / weights.sum()
    parallel = (abs(normals[:400] @ normals.T) > _PARALLEL_COS).astype(np.float32)
    for _ in range(_DIRECTIONS_MAX):
        support = parallel @ weights.astype(np.float32)
        if support.max() < _DIRECTION_SHARE_MIN:
            break
        direction = normals[support.argmax()]
        for _ in range(4):
            cosines = normals @ direction
            direction = (weights * cosines * (abs(cosines) > _PARALLEL_COS)) @ normals
            direction /= np.linalg.norm(direction)
        found.append(direction)
        weights = weights * (abs(normals @ direction) < np.cos(np.radians(25)))
    return np.reshape(found, (-1, 3))


def _orthonormal_frame(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    c = np.cross(a, b) / np.linalg.norm(np.cross(a, b))
    return np.column_stack([a, np.cross(c, a), c])


def _candidate_rotations(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Return the rotations that take two of our directions to two of theirs."""
    turns = np.empty((0, 3, 3))
    for (a, b), (c, d) in itertools.product(
        itertools.combinations(ours, 2), itertools.permutations(theirs, 2)
    ):
        for one, other in itertools.product((c, -c), (d, -d)):
            if abs(a @ b - one @ other) < 0.12 and max(abs(a @ b), abs(c @ d)) < 0.9:
                R = _orthonormal_frame(one, other) @ _orthonormal_frame(a, b).T
                if not ((turns * R).sum((1, 2)) > 1 + 2 * np.cos(np.radians(6))).any():
                    turns = np.concatenate([turns, R[None]])
    return turns[:_ROTATIONS_MAX]


def _histogram_spectra(offsets: np.ndarray, weights: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return the Fourier transform of the histogram of offsets at each scale."""
    bins = np.rint(scales[:, None] * offsets / _BIN).astype(int)
    rows = np.arange(len(scales))[:, None] * _BINS
    counts = np.bincount(
        (rows + bins % _BINS).ravel(), (weights * (abs(bins) < _BINS // 2)).ravel(), len(scales) * _BINS
    )
    return fft.rfft(counts.reshape(-1, _BINS).astype(np.float32))


def _best_shifts(
    surfels: Surfels, weights: np.ndarray, direction: np.ndarray, profile: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (scales, peaks) shifts along a direction that best lay planes on planes, and their votes."""
    facing = (abs(surfels.normals @ direction) > _PARALLEL_COS) & (weights > 0)
    ours = _histogram_spectra(surfels.points[facing] @ direction, weights[facing], _SCALES)
    votes = fft.irfft(profile * ours.conj())
    votes *= (votes >= np.roll(votes, 1, 1)) & (votes > np.roll(votes, -1, 1))
    peaks = np.argpartition(-votes, _PEAKS, axis=1)[:, :_PEAKS]
    return ((peaks + _BINS // 2) % _BINS - _BINS // 2) * _BIN, np.take_along_axis(votes, peaks, 1)


def _area_spectrum(samples: SurfaceSamples, axis: np.ndarray) -> np.ndarray:
    facing = samples.where(abs(samples.normals @ axis) > _PARALLEL_COS)
    areas = fft.irfft(_histogram_spectra(facing.points @ axis, facing.areas_m2, np.ones(1))[0])
    # The root keeps a table's top from being lost beside the floor.
    return fft.rfft(gaussian_filter1d(np.sqrt(np.maximum(areas, 0)), 1.2, mode="wrap"))


def from_planes(surfels: Surfels, target: AlignTarget) -> list[SimilarityPoses]:
    """Turn common normals onto each other, then find scale and shift along each of three by correlation."""
    few = target.samples.where(np.random.default_rng(0).permutation(len(target.samples.points))[:4000])
    surfels = surfels.first(4000)
    theirs = _dominant_directions(few.normals, few.areas_m2)
    turns = _candidate_rotations(_dominant_directions(surfels.normals, surfels.flatness), theirs)
    if not len(turns):
        return []
    thirds = [each for each in theirs[2:] if abs(np.linalg.det([*theirs[:2], each])) > 0.3]
    axes = np.array([*theirs[:2], thirds[0] if thirds else _orthonormal_frame(*theirs[:2])[:, 2]])
    # A capture's walls outvote its furniture, which may be all that the model has. So that votes alone too.
    polls = [(surfels.flatness, target.samples)]
    if target.is_room:
        polls.append((surfels.flatness * ~surfels.outermost, target.surface))
    return [_top_voted_poses(surfels, weights, turns, axes, samples) for weights, samples in polls]


def _top_voted_poses(
    surfels: Surfels, weights: np.ndarray, turns: np.ndarray, axes: np.ndarray, samples: SurfaceSamples
) -> SimilarityPoses:
    profiles = [_area_spectrum(samples, axis) for axis in axes]
    known: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = {}

    def along(axis: int, R: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        direction = axes[axis] @ R
        key = axis, *np.rint(20 * direction).astype(int).tolist()  # Many turns share a direction.
        if key not in known:
            known[key] = _best_shifts(surfels, weights, direction, profiles[axis])
        return known[key]

    choices = np.array(list(itertools.product(range(_PEAKS), repeat=3)))
    batches, votes = [], []
    for R in turns:
        peaks = np.array([along(axis, R) for axis in range(3)])
        shifts, vote = peaks.transpose(1, 2, 0, 3)[:, :, np.arange(3), choices]  # (scales, choices, axes)
        t, scale = shifts.reshape(-1, 3) @ np.linalg.inv(axes).T, _SCALES.repeat(len(choices))
        batches.append(SimilarityPoses(np.broadcast_to(R, (len(t), 3, 3)), t, scale))
        votes.append(vote.sum(-1))
    # A small splat gets votes more easily, so each scale sends its own best.
    by_scale = np.array(votes).transpose(1, 0, 2).reshape(len(_SCALES), -1)
    turn, choice = np.divmod(np.argsort(-by_scale)[:, : _PLANE_POSES_MAX // len(_SCALES)], len(choices))
    best = (turn * len(_SCALES) + np.arange(len(_SCALES))[:, None]) * len(choices) + choice
    return SimilarityPoses.joined(batches).pick(best.ravel())


def _moments(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """Return the centre, the size and the principal axes, unswayed by the farthest points."""
    distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    weights = weights * (distances < 3 * np.median(distances))
    spreads, axes = np.linalg.eigh(np.cov(points.T, aweights=weights))
    return np.average(points, 0, weights), float(np.sqrt(spreads.sum())), axes * np.linalg.det(axes)


def from_principal_axes(surfels: Surfels, target: AlignTarget) -> SimilarityPoses:
    """Match centres and sizes, with the principal axes laid together every way and with turns between."""
    our_centre, our_size, ours = _moments(surfels.points, np.ones(len(surfels.points)))
    their_centre, their_size, theirs = _moments(target.surface.points, target.surface.areas_m2)
    between = Rotation.from_euler("z", 20, degrees=True) * Rotation.create_group("I")
    R = theirs @ np.concatenate([Rotation.create_group("O").as_matrix(), between.as_matrix()]) @ ours.T
    scale = their_size / our_size
    return SimilarityPoses(R, their_centre - scale * R @ our_centre, np.full(len(R), scale))
