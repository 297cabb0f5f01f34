"""Finds the Gaussians that stand for the sky, which has colour but no range."""

import numpy as np

from tickcam.render.surface.ellipsoids import Ellipsoids

_SAMPLE = 20_000
_COUNT_MIN = 64
_FIT_WIDTHS = (0.5, 0.3, 0.2, 0.1, 0.1)  # Shares of the radius: each fit of a sphere keeps a thinner shell.
_SHELL_START = 0.85  # Of the radius.
_GAP_START = 0.6  # From here to the shell there is next to nothing, whereas a room's floor meets its wall.
_GAP_SHARE_MAX = 0.02  # Of the Gaussians within the shell.
_SHELL_AREA_SHARE_MIN = 0.5
# The least second moment of the shell's directions. It is 1/3 for a dome, and near 0 for a ring or a wall.
_SPREAD_MIN = 0.12
_ANGLE_MIN = 0.002  # The median Gaussian's size, as seen from the centre. A finer shell is a surface.
# A shell with nothing in it may be a ball or a bowl, so it must also be coarse, and large if in metres.
_EMPTY_ANGLE_MIN = 0.01
_EMPTY_RADIUS_MIN = 10.0
_BACKDROP_DISTANCE_MIN = 20.0  # In radii of the scene. From half as far to there, space is empty.
_BACKDROP_SPREAD_MIN = 0.15  # The middle second moment: 1/2 for a whole horizon, and near 0 for a facade.
# A blob is also sky if it is this many times as far from the middle as most Gaussians, and looks this large.
_BLOB_DISTANCE_MIN = 5.0
_BLOB_ANGLE_MIN = 0.02


def find_sky(ellipsoids: Ellipsoids) -> np.ndarray:
    """Return a mask of the Gaussians on a dome or backdrop round the scene, and of large blobs beyond it."""
    if len(ellipsoids.rows) < _COUNT_MIN:
        return np.zeros(len(ellipsoids.rows), bool)
    sample = ellipsoids.sample(_SAMPLE)
    middle = np.median(sample.means, axis=0)
    distances = _distances(ellipsoids.means, middle)
    is_sky = distances > _BLOB_DISTANCE_MIN * np.quantile(_distances(sample.means, middle), 0.9)
    far = ellipsoids.take(is_sky)
    is_sky[is_sky] = ~far.is_flat() & (far.sorted_scales()[1] > _BLOB_ANGLE_MIN * distances[is_sky])
    is_sky |= distances >= _backdrop_distance(sample.means - middle)
    if (dome := _find_dome(sample)) is not None:
        center, radius = dome
        is_sky |= _distances(ellipsoids.means, center) > _SHELL_START * radius
    return is_sky


def _distances(points: np.ndarray, center: np.ndarray) -> np.ndarray:
    offsets = points - center.astype(points.dtype)
    return np.sqrt(np.einsum("nc,nc->n", offsets, offsets))


def _backdrop_distance(offsets: np.ndarray) -> float:
    """Return how far off a backdrop of any shape begins, that lies all round the scene; or infinity."""
    distances = _distances(offsets, np.zeros(3))
    ordered = np.sort(distances[distances > 0])
    if len(ordered) < 2 * _COUNT_MIN:
        return np.inf
    counts = np.arange(len(ordered) // 2, len(ordered) - _COUNT_MIN // 2)  # Of the scene's Gaussians.
    starts = ordered[counts]
    is_far = starts > _BACKDROP_DISTANCE_MIN * ordered[(0.9 * counts).astype(int)]
    follows_gap = counts - np.searchsorted(ordered, starts / 2) <= _GAP_SHARE_MAX * (len(ordered) - counts)
    # The last such start is the foot of the backdrop itself, and not a stray Gaussian before it.
    found = starts[is_far & follows_gap]
    if not len(found):
        return np.inf
    is_beyond = distances >= found[-1]
    spreads = _spreads(offsets[is_beyond] / distances[is_beyond, None])
    return float(found[-1] / 2) if spreads[1] >= _BACKDROP_SPREAD_MIN else np.inf


def _spreads(directions: np.ndarray) -> np.ndarray:
    """Return the principal second moments of unit vectors, the least first. They add up to 1."""
    return np.linalg.eigvalsh(directions.T @ directions / len(directions))


def _find_dome(sample: Ellipsoids) -> tuple[np.ndarray, float] | None:
    """Return the centre and radius of the sphere that most of the Gaussians' area lies on, if it is sky."""
    points = sample.means.astype(float)
    _, middle, greatest = sample.sorted_scales().astype(float)
    areas = middle * greatest * sample.opacities
    # A few giants must not decide the fit.
    areas = np.minimum(areas, np.partition(areas, -_COUNT_MIN // 4)[-_COUNT_MIN // 4])
    on_shell = np.ones(len(points), bool)
    for width in _FIT_WIDTHS:
        center, radius = _fit_sphere(points[on_shell], areas[on_shell])
        distances = _distances(points, center)
        on_shell = abs(distances - radius) < width * radius
        if on_shell.sum() < _COUNT_MIN // 4:
            return None
    if areas[on_shell].sum() < _SHELL_AREA_SHARE_MIN * areas.sum():
        return None
    if _spreads((points[on_shell] - center) / distances[on_shell, None])[0] < _SPREAD_MIN:
        return None
    angle = np.median(greatest[on_shell]) / radius
    within = distances[distances <= _SHELL_START * radius]
    if len(within):
        is_sky = angle > _ANGLE_MIN and np.mean(within > _GAP_START * radius) <= _GAP_SHARE_MAX
    else:
        is_sky = angle > _EMPTY_ANGLE_MIN and radius > _EMPTY_RADIUS_MIN
    return (center, radius) if is_sky else None


def _fit_sphere(points: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, float]:
    """Weighted algebraic least squares."""
    shares = weights / weights.sum()
    centroid = shares @ points
    offsets = points - centroid
    squares = np.einsum("nc,nc->n", offsets, offsets)
    weighted = offsets.T * shares
    shift = np.linalg.lstsq(2 * weighted @ offsets, weighted @ squares, rcond=None)[0]
    return centroid + shift, float(np.sqrt(shares @ squares + shift @ shift))
