"""What all lenses share: the step between a model's image plane and pixels."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from tickcam.calib.intrinsics import Intrinsics

PlanePoints = tuple[np.ndarray, np.ndarray]  # x and y, in focal lengths from the principal point.
UnitRays = tuple[np.ndarray, np.ndarray, np.ndarray]  # x, y and z of unit vectors in the optical frame.


class LensModel(Protocol):
    """Outside the valid region, both ways give NaN in at least one coordinate."""

    def to_plane(self, x: np.ndarray, y: np.ndarray, z: np.ndarray) -> PlanePoints: ...

    def to_rays(self, x: np.ndarray, y: np.ndarray) -> UnitRays: ...


@dataclass(frozen=True)
class Lens:
    """Outside the valid region both ways give NaN. The image's borders are no limit to either."""

    intrinsics: Intrinsics
    model: LensModel

    def project(self, points: ArrayLike) -> np.ndarray:
        """Map (..., 3) points in the optical frame to (..., 2) pixels."""
        k, (x, y, z) = self.intrinsics, np.moveaxis(np.asarray(points, np.float64), -1, 0)
        with np.errstate(all="ignore"):
            length = np.sqrt(x * x + y * y + z * z)
            x, y = self.model.to_plane(x / length, y / length, z / length)
            return _rows(x * k.fx + k.cx, y * k.fy + k.cy)

    def unproject(self, pixels: ArrayLike) -> np.ndarray:
        """Map (..., 2) pixels to (..., 3) unit rays in the optical frame."""
        k, (u, v) = self.intrinsics, np.moveaxis(np.asarray(pixels, np.float64), -1, 0)
        with np.errstate(all="ignore"):
            return _rows(*self.model.to_rays((u - k.cx) / k.fx, (v - k.cy) / k.fy))

    def axial_focals(self) -> tuple[float, float]:
        """Return the pixels per radian on the optical axis. With an `xi`, they are not `fx` and `fy`."""
        angle = 1e-9
        gain = float(self.model.to_plane(*np.array([[angle], [0], [1]]))[0][0]) / angle
        return gain * self.intrinsics.fx, gain * self.intrinsics.fy


def _rows(*columns: np.ndarray) -> np.ndarray:
    rows = np.stack(columns, axis=-1)
    rows[~np.isfinite(sum(columns))] = np.nan
    return rows
