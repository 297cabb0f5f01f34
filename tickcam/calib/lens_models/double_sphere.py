"""The double sphere model of Usenko, Demmel and Cremers, as in Basalt and Kalibr."""

import numpy as np

from tickcam.calib.lens_models.base import PlanePoints, UnitRays
from tickcam.calib.lens_models.mei import from_behind, onto_sphere


class DoubleSphere:
    def __init__(self, xi: float, alpha: float) -> None:
        self._xi, self._alpha = xi, alpha
        # There the image's radius is endless if alpha is under one half, and else at its greatest.
        self._z_min = -min(alpha, 1 - alpha) / max(alpha, 1 - alpha)

    def to_plane(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> PlanePoints:
        x, y, z = from_behind(self._xi, x, y, z)
        divisor = np.where(z > self._z_min, self._alpha + (1 - self._alpha) * z, np.nan)
        return x / divisor, y / divisor

    def to_rays(self, x: np.ndarray, y: np.ndarray) -> UnitRays:
        alpha, r2 = self._alpha, x * x + y * y
        z = (1 - alpha * alpha * r2) / (alpha * np.sqrt(1 - (2 * alpha - 1) * r2) + 1 - alpha)
        length = np.sqrt(r2 + z * z)
        return onto_sphere(self._xi, x / length, y / length, z / length)
