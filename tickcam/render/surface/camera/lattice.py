"""A view's *lattice*: the plane of the nearest face, sampled at every first, second or fourth pixel.

Samples are fixed to the whole image, so that no pixel depends on the rectangle.
"""

from typing import NamedTuple

from tickcam.render.backend import View
from tickcam.render.kernels.simd import LANES

# A lattice is float32 of shape (rows, FIELDS, columns). Where no face is, OBJECT is NOTHING and the rest 0.
INVERSE_DEPTH = 0
SLOPE_U = 1  # These two are those of inverse depth, per pixel.
SLOPE_V = 2
OBJECT = 3  # The bits of an int32.
VOXEL_M = 4  # The pitch at which the surface was fused, or a pixel's width there if that is more.
VOXEL_SHARE = 5  # A point that is nearer than the plane by this share of its depth is a voxel off it.
FIELDS = 6
PADDING_FLOATS = 2 * LANES  # After a lattice, since a vector may start at any sample.

# A pixel reads the 8x8 samples of its *window*: the one at or before it, and this many before and after that.
WINDOW_BEFORE, WINDOW_AFTER = 3, 4


class LatticeLayout(NamedTuple):
    """The fields of `SURFACE_VIEW` that place a lattice."""

    shift: int
    first_column: int
    first_row: int
    columns: int  # A multiple of LANES.
    rows: int


def lattice_layout(view: View, shift: int) -> LatticeLayout:
    """Cover the window of every pixel in the spans of a view's rectangle."""
    left, top, columns, rows = view.rect
    first_column = ((left & -LANES) >> shift) - WINDOW_BEFORE
    last_column = (((left + columns - 1) | (LANES - 1)) >> shift) + WINDOW_AFTER
    first_row = (top >> shift) - WINDOW_BEFORE
    last_row = ((top + rows - 1) >> shift) + WINDOW_AFTER
    column_count = (last_column - first_column + LANES) & -LANES
    return LatticeLayout(shift, first_column, first_row, column_count, last_row - first_row + 1)
