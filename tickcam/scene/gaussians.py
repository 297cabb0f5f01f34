"""A cloud of Gaussians in the one form that every file format is decoded to."""

from dataclasses import dataclass

import numpy as np

# Large captures hold 5 to 20 million.
GAUSSIANS_MAX = 100_000_000


@dataclass(frozen=True, kw_only=True)
class Gaussians:
    """Finite float32 arrays in the file's stored axes."""

    means: np.ndarray  # (N, 3)
    quats_wxyz: np.ndarray  # (N, 4), unit.
    scales: np.ndarray  # (N, 3), standard deviations, linear.
    opacities: np.ndarray  # (N,), 0 to 1.
    sh: np.ndarray  # (N, K, 3) with K = 1, 4, 9 or 16; the base colour is 0.5 + 0.2821 * sh[:, 0].
    up: str | None = None  # "+y", "-y" or "+z", where the format or the header states it.
    antialiased: bool = False  # Trained with the opacity compensation of Mip-Splatting.
