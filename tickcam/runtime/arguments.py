"""Validates the arguments that several of a simulation's public calls take."""

import math
import numbers
import os
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tickcam.calib.rig import Rig, sensors_of
from tickcam.calib.validation import is_number
from tickcam.errors import InputError, suggest

RigLike = Rig | str | os.PathLike[str]


def check_seed(seed: int | None) -> None:
    if seed is not None and not (isinstance(seed, numbers.Integral) and seed >= 0):
        raise InputError(f"seed must be a whole number of 0 or more, not {seed!r}.")


def check_timeout(timeout_s: float) -> float:
    if not (is_number(timeout_s) and 0 < timeout_s < math.inf):
        raise InputError(f"timeout_s must be a finite number of seconds above 0, not {timeout_s!r}.")
    return float(timeout_s)


def as_vector(values: ArrayLike, length: int, name: str) -> np.ndarray:
    """Return a user's values as a finite (length,) float64 array, or raise an error that names them."""
    try:
        vector = np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be {length} numbers, not {values!r:.200}.") from None
    if vector.shape != (length,):
        raise InputError(f"{name} must be {length} numbers, but has the shape {vector.shape}.")
    if not np.isfinite(vector).all():
        raise InputError(f"{name} must be finite, but entry {np.argmin(np.isfinite(vector))} is not.")
    return vector


def as_rig(rig: RigLike) -> Rig:
    rig = Rig.load(rig) if isinstance(rig, str | os.PathLike) else rig
    if not isinstance(rig, Rig):
        raise InputError(f"rig must be a tickcam.Rig or the path of a rig file, not {rig!r}.")
    if not sensors_of(rig):
        raise InputError("The rig has no sensor; give it cameras, lidars or imus.")
    return rig


def as_truth(truth: bool | Iterable[str], rig: Rig) -> bool | list[str]:
    """Return one answer for all sensors, or the names of those whose samples carry truth."""
    return sensor_names(truth, sensors_of(rig), "truth") if isinstance(truth, Iterable) else bool(truth)


def sensor_names(names: Any, known: Collection[str], argument: str) -> list[str]:
    """Take one name or several, and return each once."""
    names = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in names:
        if not (isinstance(name, str) and name in known):
            raise InputError(
                f"{argument} names {name!r}, which is no sensor of the rig. {suggest(name, known)}"
            )
    return list(dict.fromkeys(map(str, names)))  # NumPy's strings cannot be encoded.
