"""OpenCV's radial, tangential and tilt terms: `pinhole`, `plumb_bob` and `rational_polynomial`."""

import math

import numpy as np
from numpy.polynomial import Polynomial

from tickcam.calib.lens_models.base import PlanePoints, UnitRays
from tickcam.calib.lens_models.polynomials import STEPS_MAX, TABLE_SIZE, TOLERANCE, first_root, in_squares
from tickcam.geometry import transforms

_RADIUS_MAX = 1e6  # For a distortion that never folds.


class Distortion:
    """Moves points of the image plane. It is valid in the largest disc in which it folds in no direction."""

    def __init__(self, *coefficients: float) -> None:
        k1, k2, self._p1, self._p2, k3, k4, k5, k6 = (*coefficients, *[0.0] * 8)[:8]
        self._above, self._below = (k1, k2, k3), (k4, k5, k6)
        r, below = Polynomial([0, 1]), in_squares(k4, k5, k6)
        above = r * in_squares(k1, k2, k3)
        # In the worst direction the tangential terms take 6 |p| r from the slope of the distorted radius.
        tangential = 6 * math.hypot(self._p1, self._p2) * r * below**2
        slope = above.deriv() * below - above * below.deriv() - tangential
        self._radius_max = first_root(slope, first_root(below, _RADIUS_MAX)) * (1 - 1e-9)
        self._radii = np.tan(np.linspace(0, math.atan(self._radius_max), TABLE_SIZE))
        self._distorted_radii = above(self._radii) / below(self._radii)

    def apply(self, x: np.ndarray, y: np.ndarray) -> PlanePoints:
        r2 = x * x + y * y
        return self._moved(x, y, np.where(r2 <= self._radius_max**2, self._gain(r2)[0], np.nan))

    def remove(self, xd: np.ndarray, yd: np.ndarray) -> PlanePoints:
        distorted = np.maximum(np.hypot(xd, yd), 1e-300)
        # A start on the fold itself would have no slope to follow.
        start = np.minimum(np.interp(distorted, self._distorted_radii, self._radii), 0.98 * self._radius_max)
        x, y, p1, p2 = xd * (start / distorted), yd * (start / distorted), self._p1, self._p2
        tolerance = TOLERANCE * (1 + distorted)
        for _ in range(STEPS_MAX):
            r2 = x * x + y * y
            gain, slope = self._gain(np.where(r2 <= self._radius_max**2, r2, np.nan))
            moved_x, moved_y = self._moved(x, y, gain)
            error_x, error_y = moved_x - xd, moved_y - yd
            error = np.abs(error_x) + np.abs(error_y)
            if not (error > tolerance).any():
                break
            xx = gain + 2 * (x * x * slope + p1 * y + 3 * p2 * x)
            yy = gain + 2 * (y * y * slope + p2 * x + 3 * p1 * y)
            xy = 2 * (x * y * slope + p1 * x + p2 * y)
            determinant = xx * yy - xy * xy
            x, y = (
                x - (yy * error_x - xy * error_y) / determinant,
                y - (xx * error_y - xy * error_x) / determinant,
            )
        return np.where(error <= tolerance, x, np.nan), y

    def _gain(self, r2: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the radial factor, and its derivative by the squared radius."""
        (above, rise), (below, fall) = _cubic(r2, *self._above), _cubic(r2, *self._below)
        gain = above / below
        return gain, (rise - gain * fall) / below

    def _moved(self, x: np.ndarray, y: np.ndarray, gain: np.ndarray) -> PlanePoints:
        r2, along = x * x + y * y, gain + 2 * (self._p1 * y + self._p2 * x)
        return x * along + self._p2 * r2, y * along + self._p1 * r2


def _cubic(t: np.ndarray, a: float, b: float, c: float) -> tuple[np.ndarray, np.ndarray]:
    return 1 + t * (a + t * (b + t * c)), a + t * (2 * b + t * (3 * c))


def _tilt_homography(tau_x: float, tau_y: float) -> np.ndarray:
    """Return the map from the image plane to a sensor that is tilted about its x axis and then its y axis."""
    R = transforms.rotation_from_rpy(np.degrees([-tau_x, -tau_y, 0]))
    return np.array([[R[2, 2], 0, -R[0, 2]], [0, R[2, 2], -R[1, 2]], [0, 0, 1]]) @ R


def _mapped(homography: np.ndarray, x: np.ndarray, y: np.ndarray) -> PlanePoints:
    u, v, w = (row[0] * x + row[1] * y + row[2] for row in homography)
    w = np.where(w > 0, w, np.nan)
    return u / w, v / w


class Perspective:
    def __init__(self, *coefficients: float) -> None:
        self._distortion = Distortion(*coefficients)
        self._tilt = _tilt_homography(*coefficients[12:]) if coefficients[12:] else None

    def to_plane(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> PlanePoints:
        ahead = np.where(z > 0, z, np.nan)
        x, y = self._distortion.apply(x / ahead, y / ahead)
        return (x, y) if self._tilt is None else _mapped(self._tilt, x, y)

    def to_rays(self, x: np.ndarray, y: np.ndarray) -> UnitRays:
        if self._tilt is not None:
            x, y = _mapped(np.linalg.inv(self._tilt), x, y)
        x, y = self._distortion.remove(x, y)
        z = 1 / np.sqrt(x * x + y * y + 1)
        return x * z, y * z, z
