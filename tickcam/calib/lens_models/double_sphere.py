"""The double sphere model of Usenko, Demmel and Cremers, as in Basalt and Kalibr."""

import numpy as np

from tickcam.calib.lens_models.base import Coefficients, LensModel, PlanePoints, UnitRays
from tickcam.calib.lens_models.mei import lift_to_sphere, shift_viewpoint


class DoubleSphere(LensModel):
    name = "double_sphere"
    coefficient_names = ("xi", "alpha")
    general_terms = coefficient_names
    is_fisheye = True
    has_image_circle = True

    def __init__(self, xi: float, alpha: float) -> None:
        self._xi = xi
        self._alpha = alpha
        # The valid region ends where the image radius is infinite (alpha < 0.5), or else where it peaks.
        self._z_min = -min(alpha, 1 - alpha) / max(alpha, 1 - alpha)

    @classmethod
    def check_coefficients(cls, coefficients: Coefficients) -> None:
        xi, alpha = coefficients
        if not (xi > -1 and 0 <= alpha <= 1):
            raise ValueError("(xi, alpha), with xi above -1 and alpha from 0 to 1")

    def to_plane(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> PlanePoints:
        x, y, z = shift_viewpoint(self._xi, x, y, z)
        divisor = np.where(z > self._z_min, self._alpha + (1 - self._alpha) * z, np.nan)
        return x / divisor, y / divisor

    def to_rays(self, x: np.ndarray, y: np.ndarray) -> UnitRays:
        alpha = self._alpha
        r2 = x * x + y * y
        z = (1 - alpha * alpha * r2) / (alpha * np.sqrt(1 - (2 * alpha - 1) * r2) + 1 - alpha)
        length = np.sqrt(r2 + z * z)
        return lift_to_sphere(self._xi, x / length, y / length, z / length)
