"""Mei's unified model, as in `cv2.omnidir`: a distorted pinhole `xi` behind the centre of a unit sphere."""

import numpy as np

from tickcam.calib.lens_models.base import PlanePoints, UnitRays
from tickcam.calib.lens_models.perspective import Perspective


def from_behind(xi: float, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> UnitRays:
    """Return the directions in which points of the unit sphere are seen from `xi` behind its centre."""
    # From outside the sphere, its near side would land on the same pixels as its far side.
    length = np.where(xi * z > -1, np.sqrt(x * x + y * y + (z + xi) ** 2), np.nan)
    return x / length, y / length, (z + xi) / length


def onto_sphere(xi: float, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> UnitRays:
    """Undo `from_behind`."""
    reach = xi * z + np.sqrt(1 - xi * xi * (x * x + y * y))
    reach = np.where(reach > 0, reach, np.nan)
    return reach * x, reach * y, reach * z - xi


class Mei:
    def __init__(self, xi: float, k1: float, k2: float, p1: float, p2: float) -> None:
        self._xi, self._perspective = xi, Perspective(k1, k2, p1, p2)

    def to_plane(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> PlanePoints:
        return self._perspective.to_plane(*from_behind(self._xi, x, y, z))

    def to_rays(self, x: np.ndarray, y: np.ndarray) -> UnitRays:
        return onto_sphere(self._xi, *self._perspective.to_rays(x, y))
