"""Mei's unified model, as in `cv2.omnidir`: a distorted pinhole `xi` behind the centre of a unit sphere."""

import numpy as np

from tickcam.calib.lens_models.base import Coefficients, LensModel, PlanePoints, UnitRays
from tickcam.calib.lens_models.perspective import PlumbBob


class Mei(LensModel):
    name = "mei"
    coefficient_names = ("xi", "k1", "k2", "p1", "p2")
    general_terms = coefficient_names
    is_fisheye = True

    def __init__(self, xi: float, k1: float, k2: float, p1: float, p2: float) -> None:
        self.has_image_circle = xi > 1  # From outside, the pinhole sees the sphere's outline.
        self._xi = xi
        self._perspective = PlumbBob(k1, k2, p1, p2)

    @classmethod
    def check_coefficients(cls, coefficients: Coefficients) -> None:
        if coefficients[0] <= -1:
            raise ValueError("(xi, k1, k2, p1, p2), with xi above -1")

    def to_plane(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> PlanePoints:
        return self._perspective.to_plane(*shift_viewpoint(self._xi, x, y, z))

    def to_rays(self, x: np.ndarray, y: np.ndarray) -> UnitRays:
        return lift_to_sphere(self._xi, *self._perspective.to_rays(x, y))


def shift_viewpoint(xi: float, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> UnitRays:
    """Return the unit directions from (0, 0, -xi) to points of the unit sphere."""
    # Seen from outside, the sphere's near side covers the same pixels as its far side, so it is invalid.
    length = np.where(xi * z > -1, np.sqrt(x * x + y * y + (z + xi) ** 2), np.nan)
    return x / length, y / length, (z + xi) / length


def lift_to_sphere(xi: float, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> UnitRays:
    """Invert `shift_viewpoint`: intersect rays from (0, 0, -xi) with the far side of the unit sphere."""
    distance = xi * z + np.sqrt(1 - xi * xi * (x * x + y * y))
    distance = np.where(distance > 0, distance, np.nan)
    return distance * x, distance * y, distance * z - xi
