"""`Gaussians`: the arrays of a Gaussian splat, which every file format is decoded to."""

from dataclasses import dataclass, replace

import numpy as np

SH_C0 = 0.28209479177387814  # The spherical harmonic of degree 0: 1 / (2 sqrt(pi)).

# Large captures hold 5 to 20 million.
GAUSSIANS_MAX = 100_000_000
# Beyond this distance, float32's resolution is coarser than 0.1 mm.
_DISTANCE_MAX = 1024
_SAMPLES_MAX = 10_000


@dataclass(frozen=True, kw_only=True)
class Gaussians:
    """Finite arrays in the file's stored axes. All are float32, except means that need float64."""

    means: np.ndarray  # (N, 3); float64 for a georeferenced file.
    quats_wxyz: np.ndarray  # (N, 4), unit.
    scales: np.ndarray  # (N, 3), standard deviations, linear.
    opacities: np.ndarray  # (N,), 0 to 1.
    sh: np.ndarray  # (N, K, 3) with K = 1, 4, 9 or 16; the base colour is 0.5 + 0.2821 * sh[:, 0].
    up: str | None = None  # "+y", "-y" or "+z", where the format or the header states it.
    antialiased: bool = False  # Trained with the opacity compensation of Mip-Splatting.


def recentered(gaussians: Gaussians) -> tuple[np.ndarray, Gaussians]:
    """Return a (3,) origin, and the Gaussians with float32 means relative to it, for rendering.

    The origin is zero unless they lie far from the file's origin, as georeferenced ones do.
    """
    sample = gaussians.means[:: 1 + len(gaussians.means) // _SAMPLES_MAX]
    origin = np.round(np.median(sample.astype(np.float64), axis=0))
    if np.abs(origin).max() <= _DISTANCE_MAX:
        return np.zeros(3), replace(gaussians, means=gaussians.means.astype(np.float32, copy=False))
    return origin, replace(gaussians, means=(gaussians.means - origin).astype(np.float32))
