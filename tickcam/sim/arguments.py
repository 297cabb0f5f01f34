"""Checks of the plain arguments that a simulation's calls share."""

import math
import numbers

import numpy as np
from numpy.typing import ArrayLike

from tickcam.calib.fields import is_number
from tickcam.errors import InputError


def check_seed(seed: int | None) -> None:
    if seed is not None and not (isinstance(seed, numbers.Integral) and seed >= 0):
        raise InputError(f"seed must be a whole number of 0 or more, not {seed!r}.")


def check_timeout(timeout_s: float) -> float:
    if not (is_number(timeout_s) and 0 < timeout_s < math.inf):
        raise InputError(f"timeout_s must be a finite number of seconds above 0, not {timeout_s!r}.")
    return float(timeout_s)


def vector_of(values: ArrayLike, length: int, name: str) -> np.ndarray:
    """Return a user's values for a part of the state, or say what is wrong with them."""
    try:
        vector = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be {length} numbers, not {values!r:.200}.") from None
    if vector.shape != (length,):
        raise InputError(f"{name} must be {length} numbers, but has the shape {vector.shape}.")
    if not np.isfinite(vector).all():
        raise InputError(f"{name} must be finite, but entry {np.argmin(np.isfinite(vector))} is not.")
    return vector
