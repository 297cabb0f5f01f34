"""What the warp kernel reads and writes."""

from typing import NamedTuple

import numpy as np

LANES = 8

# One row of the frame, as far as one view gives it.
SPAN = np.dtype(
    [
        ("source", "i4"),  # The number of its view.
        ("row", "i4"),
        ("column", "i4"),  # Of the grid of faces.
        ("left", "i4"),  # It colours the pixels from `left` up to `right`,
        ("right", "i4"),
        ("own_left", "i4"),  # and gives these their depth.
        ("own_right", "i4"),
        ("weight", "f4"),
        ("matrix", "f4", (9,)),  # Takes a ray to homogeneous pixels of the view's rectangle.
    ]
)

# A painted view: the addresses of its arrays, and their shape.
SOURCE = np.dtype([("rgb", "i8"), ("depth", "i8"), ("objects", "i8"), ("columns", "i4"), ("rows", "i4")])

# A sample lies this far inside its rectangle. Filters reach two pixels, and colours load over five at once.
BORDER_BEFORE, BORDER_AFTER = 2, 4


class Mosaic(NamedTuple):
    """How views join to make a frame."""

    rays: np.ndarray  # (height + 1, 3, over width + LANES) float32; NaN outside the lens's valid region.
    column_weights: np.ndarray  # (columns of faces, as wide as `rays`) float32.
    spans: np.ndarray  # In order of row.
    starts: np.ndarray  # (height + 1,) int64: each row's first span.
    shapes: np.ndarray  # (views, 2) int64: the rows and columns of each.


class Frame(NamedTuple):
    """An array that is not wanted has no rows."""

    width: int
    rgb: np.ndarray  # (height, 3 * width)
    depth: np.ndarray
    range: np.ndarray
    objects: np.ndarray
    near_m: float
    far_m: float
    limits_range: bool  # Whether the two limits are on range, and not on depth.
