"""A view's *lattice*: the plane of the nearest face, sampled at every first, second or fourth pixel.

Samples are fixed to the whole image, so that no pixel depends on the rectangle.
"""

import numpy as np

from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import Record
from tickcam.render.kernels.simd import LANES
from tickcam.render.lod.splats import lod_bias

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
# From these focal lengths on, the samples are 2 and 4 pixels apart.
_SHIFT_FOCALS_PX = (160, 320)
_CLIP_M_MIN = 1e-6


@inline
def _place_lattice(view: Record, focal_px: float) -> None:
    """Cover the window of every pixel in the spans of a view's rectangle."""
    shift = (focal_px >= _SHIFT_FOCALS_PX[0]) + (focal_px >= _SHIFT_FOCALS_PX[1])
    last_column = (((view.left + view.columns - 1) | (LANES - 1)) >> shift) + WINDOW_AFTER
    last_row = ((view.top + view.rows - 1) >> shift) + WINDOW_AFTER
    view.shift = shift
    view.first_column = ((view.left & -LANES) >> shift) - WINDOW_BEFORE
    view.first_row = (view.top >> shift) - WINDOW_BEFORE
    view.lattice_columns = (last_column - view.first_column + LANES) & -LANES
    view.lattice_rows = last_row - view.first_row + 1


@kernel
def plan_lattices(
    intrinsics: np.ndarray,
    rects: np.ndarray,
    clips_m: np.ndarray,
    geom_clips_m: np.ndarray,
    views: np.ndarray,
) -> int:
    """Fill in all but the addresses of SURFACE_VIEW records, from arrays as in `ViewBatch`.

    Return the number of samples in all.
    """
    samples = 0
    for number in range(len(views)):
        view = views[number]
        fx, fy, view.cx, view.cy = intrinsics[number]
        view.fx = fx
        view.fy = fy
        view.clip_m = max(clips_m[number], _CLIP_M_MIN)
        view.geom_clip_m = max(geom_clips_m[number], _CLIP_M_MIN)
        view.blur_focal = fx / max(lod_bias(max(fx, fy)), 1)
        view.left, view.top, view.columns, rows = rects[number]
        view.rows = rows if view.columns else 0  # Or else a row would have a span with no pixel.
        _place_lattice(view, min(fx, fy))
        view.first_sample = samples
        samples += view.lattice_rows * view.lattice_columns
    return samples
