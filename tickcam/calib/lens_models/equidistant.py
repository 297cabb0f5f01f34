"""Kannala and Brandt's fisheye, as in `cv2.fisheye`, continued past 90 degrees from the axis."""

import numpy as np
from numpy.polynomial import Polynomial

from tickcam.calib.lens_models.base import PlanePoints, UnitRays
from tickcam.calib.lens_models.polynomials import STEPS_MAX, TABLE_SIZE, TOLERANCE, first_root, in_squares


class Equidistant:
    def __init__(self, k1: float, k2: float, k3: float, k4: float) -> None:
        self._radius = Polynomial([0, 1]) * in_squares(k1, k2, k3, k4)  # Of the angle from the axis.
        self._slope = self._radius.deriv()
        self._angle_max = first_root(self._slope, np.pi) * (1 - 1e-9)
        self._angles = np.linspace(0, self._angle_max, TABLE_SIZE)

    def to_plane(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> PlanePoints:
        sine = np.maximum(np.hypot(x, y), 1e-300)
        angle = np.arctan2(sine, z)
        gain = np.where(angle <= self._angle_max, self._radius(angle) / sine, np.nan)
        return x * gain, y * gain

    def to_rays(self, x: np.ndarray, y: np.ndarray) -> UnitRays:
        radius = np.maximum(np.hypot(x, y), 1e-300)
        angle = np.interp(radius, self._radius(self._angles), self._angles, right=np.nan)
        for _ in range(STEPS_MAX):
            error = self._radius(angle) - radius
            if not (np.abs(error) > TOLERANCE).any():
                break
            angle = np.clip(angle - error / self._slope(angle), 0, self._angle_max)
        gain = np.sin(angle) / radius
        return x * gain, y * gain, np.cos(angle)
