"""Marks the depths that lie outside a camera's range."""

import numpy as np

from tickcam.render.kernels.jit import f32, kernel


@kernel
def limit_depths(depths: np.ndarray, near_m: float, far_m: float) -> None:
    """In place: what is too far becomes +inf, and what is too near -inf. Few are, so look before writing."""
    near_m, far_m, outside = f32(near_m), f32(far_m), False
    for n in range(len(depths)):
        outside |= (depths[n] < near_m) | ((depths[n] > far_m) & (depths[n] < f32(np.inf)))
    for n in range(len(depths) * outside):
        depths[n] = f32(-np.inf) if depths[n] < near_m else f32(np.inf) if depths[n] > far_m else depths[n]
