"""Initial poses for ICP: from dominant planes, and from principal axes."""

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
# Candidate radii of the splat, in radii of the model: from a corner of the model to a room around it.
_SCALES = np.geomspace(0.12, 6, 160)
_BIN = 0.015  # The width of a histogram bin, in radii of the model.
_BINS = 1024
_PEAKS = 3  # Correlation peaks kept for each axis and scale.
_PLANE_POSES_MAX = 8000


def _dominant_directions(normals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the (D, 3) dominant normal directions, up to sign, strongest first (by mean shift)."""
    found = []
    weights = weights / weights.sum()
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
    """Return the rotation whose x axis is `a` and whose xy plane contains `b`."""
    c = np.cross(a, b) / np.linalg.norm(np.cross(a, b))
    return np.column_stack([a, np.cross(c, a), c])


def _candidate_rotations(splat_directions: np.ndarray, model_directions: np.ndarray) -> np.ndarray:
    """Return the distinct rotations that map two of the splat's directions onto two of the model's."""
    rotations = np.empty((0, 3, 3))
    for (a, b), (c, d) in itertools.product(
        itertools.combinations(splat_directions, 2), itertools.permutations(model_directions, 2)
    ):
        for one, other in itertools.product((c, -c), (d, -d)):
            if abs(a @ b - one @ other) < 0.12 and max(abs(a @ b), abs(c @ d)) < 0.9:
                R = _orthonormal_frame(one, other) @ _orthonormal_frame(a, b).T
                if not ((rotations * R).sum((1, 2)) > 1 + 2 * np.cos(np.radians(6))).any():
                    rotations = np.concatenate([rotations, R[None]])
    return rotations[:_ROTATIONS_MAX]


def _histogram_spectra(offsets: np.ndarray, weights: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Return the Fourier transform of the histogram of offsets at each scale."""
    bins = np.rint(scales[:, None] * offsets / _BIN).astype(int)
    rows = np.arange(len(scales))[:, None] * _BINS
    counts = np.bincount(
        (rows + bins % _BINS).ravel(), (weights * (abs(bins) < _BINS // 2)).ravel(), len(scales) * _BINS
    )
    return fft.rfft(counts.reshape(-1, _BINS).astype(np.float32))


def _best_shifts(
    surfels: Surfels, weights: np.ndarray, direction: np.ndarray, model_spectrum: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Cross-correlate the splat's plane offsets along a direction with the model's, at every scale.

    Returns the (scales, peaks) shifts of the highest peaks, and their heights as votes.
    """
    facing = (abs(surfels.normals @ direction) > _PARALLEL_COS) & (weights > 0)
    spectra = _histogram_spectra(surfels.points[facing] @ direction, weights[facing], _SCALES)
    votes = fft.irfft(model_spectrum * spectra.conj())
    votes *= (votes >= np.roll(votes, 1, 1)) & (votes > np.roll(votes, -1, 1))
    peaks = np.argpartition(-votes, _PEAKS, axis=1)[:, :_PEAKS]
    return ((peaks + _BINS // 2) % _BINS - _BINS // 2) * _BIN, np.take_along_axis(votes, peaks, 1)


def _area_spectrum(samples: SurfaceSamples, axis: np.ndarray) -> np.ndarray:
    """Return the Fourier transform of the model's area that faces along an axis, by offset."""
    facing = samples.where(abs(samples.normals @ axis) > _PARALLEL_COS)
    areas = fft.irfft(_histogram_spectra(facing.points @ axis, facing.areas_m2, np.ones(1))[0])
    # The square root keeps a large plane, such as the floor, from swamping a table top.
    return fft.rfft(gaussian_filter1d(np.sqrt(np.maximum(areas, 0)), 1.2, mode="wrap"))


def from_planes(surfels: Surfels, target: AlignTarget) -> list[SimilarityPoses]:
    """Return poses that align dominant normals, with scale and translation found by FFT cross-correlation."""
    subsample = target.samples.where(np.random.default_rng(0).permutation(len(target.samples.points))[:4000])
    surfels = surfels.first(4000)
    model_directions = _dominant_directions(subsample.normals, subsample.areas_m2)
    splat_directions = _dominant_directions(surfels.normals, surfels.flatness)
    rotations = _candidate_rotations(splat_directions, model_directions)
    if not len(rotations):
        return []
    # Correlate along three independent axes: the model's dominant directions, as far as it has them.
    first, second, *others = model_directions
    thirds = [each for each in others if abs(np.linalg.det([first, second, each])) > 0.3]
    axes = np.array([first, second, thirds[0] if thirds else _orthonormal_frame(first, second)[:, 2]])
    # A capture's walls outweigh its furniture, which may be all that the model has. So a second vote leaves
    # the outermost surfels out.
    vote_inputs = [(surfels.flatness, target.samples)]
    if target.is_room:
        vote_inputs.append((surfels.flatness * ~surfels.outermost, target.surface))
    return [_top_voted_poses(surfels, weights, rotations, axes, samples) for weights, samples in vote_inputs]


def _top_voted_poses(
    surfels: Surfels, weights: np.ndarray, rotations: np.ndarray, axes: np.ndarray, samples: SurfaceSamples
) -> SimilarityPoses:
    """Combine each rotation with each scale and each choice of peaks, and keep those with the most votes."""
    model_spectra = [_area_spectrum(samples, axis) for axis in axes]
    cache: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = {}

    def shifts_along(axis: int, R: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        direction = axes[axis] @ R
        key = axis, *np.rint(20 * direction).astype(int).tolist()  # Rotations share directions.
        if key not in cache:
            cache[key] = _best_shifts(surfels, weights, direction, model_spectra[axis])
        return cache[key]

    choices = np.array(list(itertools.product(range(_PEAKS), repeat=3)))
    batches = []
    votes = []
    for R in rotations:
        peaks = np.array([shifts_along(axis, R) for axis in range(3)])
        shifts, vote = peaks.transpose(1, 2, 0, 3)[:, :, np.arange(3), choices]  # (scales, choices, axes)
        t = shifts.reshape(-1, 3) @ np.linalg.inv(axes).T
        scale = _SCALES.repeat(len(choices))
        batches.append(SimilarityPoses(np.broadcast_to(R, (len(t), 3, 3)), t, scale))
        votes.append(vote.sum(-1))
    # Small scales collect votes more easily, so keep the same number of poses at each scale.
    by_scale = np.array(votes).transpose(1, 0, 2).reshape(len(_SCALES), -1)
    rotation, choice = np.divmod(np.argsort(-by_scale)[:, : _PLANE_POSES_MAX // len(_SCALES)], len(choices))
    best = (rotation * len(_SCALES) + np.arange(len(_SCALES))[:, None]) * len(choices) + choice
    return SimilarityPoses.concatenate(batches).select(best.ravel())


def _moments(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float, np.ndarray]:
    """Return the centroid, the RMS radius and the principal axes, ignoring distant outliers."""
    distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
    weights = weights * (distances < 3 * np.median(distances))
    variances, axes = np.linalg.eigh(np.cov(points.T, aweights=weights))
    return np.average(points, 0, weights), float(np.sqrt(variances.sum())), axes * np.linalg.det(axes)


def from_principal_axes(surfels: Surfels, target: AlignTarget) -> SimilarityPoses:
    """Match centroids and sizes, with all 24 pairings of the principal axes and 60 rotations in between."""
    splat_center, splat_size, splat_axes = _moments(surfels.points, np.ones(len(surfels.points)))
    model_center, model_size, model_axes = _moments(target.surface.points, target.surface.areas_m2)
    between = Rotation.from_euler("z", 20, degrees=True) * Rotation.create_group("I")
    pairings = np.concatenate([Rotation.create_group("O").as_matrix(), between.as_matrix()])
    R = model_axes @ pairings @ splat_axes.T
    scale = model_size / splat_size
    return SimilarityPoses(R, model_center - scale * R @ splat_center, np.full(len(R), scale))
