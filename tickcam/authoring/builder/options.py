"""The options of a scene build, and their validation."""

import math
from typing import Literal

import numpy as np
from msgspec import Struct

from tickcam.errors import InputError, suggest

AXES = {
    f"{sign}{name}": float(f"{sign}1") * axis
    for name, axis in zip("xyz", np.eye(3), strict=True)
    for sign in "+-"
}
HEIGHT_REFERENCES = ("table", "ceiling")
BOXES_MAX = 100_000


class BuildOptions(Struct, frozen=True, kw_only=True):
    """The fields are the options of `tickcam scene build`."""

    up: str | None = None
    height: float | None = None
    of: str = "table"
    length: float | None = None
    between: tuple[float, ...] | None = None  # Two points of the file.
    scale: float | None = None
    boxes: int | None = None

    def __post_init__(self) -> None:
        if self.up is not None and self.up not in AXES:
            raise InputError(f"--up cannot be {self.up!r}. {suggest(self.up, AXES)}")
        if self.of not in HEIGHT_REFERENCES:
            raise InputError(f"--of cannot be {self.of!r}. {suggest(self.of, HEIGHT_REFERENCES)}")
        values = {"height": self.height, "length": self.length, "scale": self.scale}
        given = {name: value for name, value in values.items() if value is not None}
        if len(given) > 1:
            raise InputError(f"--{' and --'.join(given)} each set the scale; give one.")
        for name, value in given.items():
            if not 0 < value < math.inf:
                raise InputError(f"--{name} must be a finite number above 0, not {value:g}.")
        if self.of != "table" and self.height is None:
            raise InputError(f"--of {self.of} needs its --height in metres.")
        if (self.length is None) != (self.between is None):
            raise InputError(
                "--length and --between go together: a distance in metres, and its two ends in the file."
            )
        if self.between is not None and not (
            len(self.between) == 6 and 0 < math.dist(self.between[:3], self.between[3:]) < math.inf
        ):
            raise InputError("--between takes two different points of the file: X Y Z X Y Z.")
        if self.boxes is not None and not 0 <= self.boxes <= BOXES_MAX:
            raise InputError(f"--boxes must be from 0 to {BOXES_MAX}, not {self.boxes}.")

    @property
    def stated_scale(self) -> float | None:
        """Metres per unit of the file, if the options give that directly."""
        if self.length is not None and self.between is not None:
            return self.length / math.dist(self.between[:3], self.between[3:])
        return self.scale

    @property
    def scale_from(self) -> Literal["table", "ceiling", "length", "scale", "nothing"]:
        if self.height is not None:
            return "table" if self.of == "table" else "ceiling"
        return "length" if self.length else "scale" if self.scale else "nothing"
