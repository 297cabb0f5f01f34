"""The Kannala-Brandt fisheye model, as in `cv2.fisheye`, extended past 90 degrees from the axis."""

import numpy as np
from numpy.polynomial import Polynomial

from tickcam.calib.lens_models.base import (
    GUESS_TABLE_SIZE,
    NEWTON_STEPS_MAX,
    NEWTON_TOLERANCE,
    LensModel,
    PlanePoints,
    UnitRays,
    even_polynomial,
    first_root,
)


class Equidistant(LensModel):
    name = "equidistant"
    coefficient_names = ("k1", "k2", "k3", "k4")
    general_terms = coefficient_names
    distorts_angle = True
    ros_name = "equidistant"
    is_fisheye = True

    def __init__(self, k1: float, k2: float, k3: float, k4: float) -> None:
        # The image radius as a polynomial in the angle from the axis. It is valid while it grows.
        self._radius = Polynomial([0, 1]) * even_polynomial(k1, k2, k3, k4)
        self._slope = self._radius.deriv()
        self._angle_max = first_root(self._slope, np.pi) * (1 - 1e-9)
        self._angles = np.linspace(0, self._angle_max, GUESS_TABLE_SIZE)

    def to_plane(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> PlanePoints:
        sine = np.maximum(np.hypot(x, y), 1e-300)
        angle = np.arctan2(sine, z)
        scale = np.where(angle <= self._angle_max, self._radius(angle) / sine, np.nan)
        return x * scale, y * scale

    def to_rays(self, x: np.ndarray, y: np.ndarray) -> UnitRays:
        radius = np.maximum(np.hypot(x, y), 1e-300)
        angle = np.interp(radius, self._radius(self._angles), self._angles, right=np.nan)
        for _ in range(NEWTON_STEPS_MAX):
            error = self._radius(angle) - radius
            if not (np.abs(error) > NEWTON_TOLERANCE).any():
                break
            angle = np.clip(angle - error / self._slope(angle), 0, self._angle_max)
        scale = np.sin(angle) / radius
        return x * scale, y * scale, np.cos(angle)
