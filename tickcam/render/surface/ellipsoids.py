"""The Gaussians that can be seen, as the builder's stages take them."""

from typing import NamedTuple

import numpy as np

from tickcam.scene.arrays import Arrays
from tickcam.scene.gaussians import SH_C0

_OPACITY_MIN = 1 / 255  # No back end draws a fainter Gaussian.
_LENGTH_MAX = 1e15
_LENGTH_MIN = 1e-15
_FLATNESS_MAX = 0.25  # A disc's least scale, as a share of its middle one.


class Ellipsoids(NamedTuple):
    """Finite float32 arrays, with one row for each Gaussian."""

    rows: np.ndarray  # (N,) int32, in the asset.
    means: np.ndarray  # (N, 3)
    quats_wxyz: np.ndarray  # (N, 4), of any length but zero.
    scales: np.ndarray  # (N, 3), positive.
    opacities: np.ndarray  # (N,)
    colors: np.ndarray  # (N, 3) uint8.

    def take(self, selection: np.ndarray | slice) -> "Ellipsoids":
        return Ellipsoids(*(np.ascontiguousarray(field[selection]) for field in self))

    def sample(self, count_max: int) -> "Ellipsoids":
        """Return a seeded random subset. A stride could fall in step with a regular grid of Gaussians."""
        if len(self.rows) <= count_max:
            return self
        return self.take(np.sort(np.random.default_rng(0).integers(len(self.rows), size=count_max)))

    def sorted_scales(self) -> np.ndarray:
        """Return (3, N): the least, middle and greatest scales."""
        x, y, z = self.scales.T
        low = np.minimum(x, y)
        high = np.maximum(x, y)
        return np.stack([np.minimum(low, z), np.clip(z, low, high), np.maximum(high, z)])

    def is_flat(self) -> np.ndarray:
        least, middle, _ = self.sorted_scales()
        return least <= _FLATNESS_MAX * middle

    def sorted_axes(self) -> np.ndarray:
        """Return (N, 3, 3) float64: the unit axes as rows, from the shortest to the longest."""
        quats = self.quats_wxyz.astype(float)
        quats /= np.linalg.norm(quats, axis=1, keepdims=True)
        w = quats[:, None, :1]
        xyz = quats[:, None, 1:]
        local = np.eye(3)[np.argsort(self.scales, axis=1, kind="stable")]
        twice = 2 * np.cross(xyz, local)
        return local + w * twice + np.cross(xyz, twice)


def visible_ellipsoids(gaussians: Arrays) -> Ellipsoids:
    """Leave out the Gaussians that are too faint to be seen, or not finite."""
    with np.errstate(over="ignore", invalid="ignore"):
        means, quats, scales, opacities = (
            np.asarray(gaussians[name], np.float32) for name in ("means", "quats_wxyz", "scales", "opacities")
        )
        lengths = np.einsum("nc,nc->n", quats, quats)
        sizes = np.einsum("nc,nc->n", means, means) + np.einsum("nc,nc->n", scales, scales)
        is_visible = (
            (opacities >= _OPACITY_MIN) & (sizes < _LENGTH_MAX**2) & (lengths > 0) & (lengths < np.inf)
        )
        rows = np.flatnonzero(is_visible).astype(np.int32)
        levels = np.fmin(np.fmax(0.5 + SH_C0 * gaussians["sh"][rows, 0], 0), 1)
    return Ellipsoids(
        rows=rows,
        means=means[rows],
        quats_wxyz=quats[rows],
        scales=np.maximum(np.abs(scales[rows]), _LENGTH_MIN),
        opacities=np.minimum(opacities[rows], 1),
        colors=np.rint(255 * levels).astype(np.uint8),
    )
