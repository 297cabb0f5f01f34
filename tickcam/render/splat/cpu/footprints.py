"""The screen-space records that the stages share: footprints, and the window of tiles that they land on.

A *footprint* is a Gaussian projected into one view: an ellipse with a color and a depth plane. At (dx, dy)
pixels from its center, its *level* is

    PEAK - (ACROSS * (dx - SHEAR * dy)) ** 2 - (DOWN * dy) ** 2,

which is LEVEL_OPAQUE + LEVEL_PER_LOG * log(alpha). This is the Cholesky form of the conic: unlike the conic's
three terms, two squares cannot cancel along a long thin ellipse.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import inline
from tickcam.render.kernels.simd import Vector, clamp
from tickcam.render.splat.limits import ALPHA_MIN

# By a minimax fit, (level ** 2 + ROOT_OFFSET) ** 16 is alpha: within 0.001 of it, and within 1.2%.
LEVEL_OPAQUE = 0.75341707
LEVEL_PER_LOG = 0.04124879
LEVEL_MIN = LEVEL_OPAQUE + LEVEL_PER_LOG * math.log(ALPHA_MIN)
ROOT_OFFSET = 0.9995 ** (1 / 16) - LEVEL_OPAQUE**2

# The fields of a footprint, which fill one cache line. TIP is the dy of its rightmost point. The slopes are
# those of inverse depth, per pixel. OBJECT and RANK hold the bits of an int32; RANK breaks ties in depth.
U, V, SHEAR, ACROSS, DOWN, PEAK, TIP, RANK = range(8)
RED, GREEN, BLUE, DEPTH, EXTENT, SLOPE_U, SLOPE_V, OBJECT = range(8, 16)
FOOTPRINT_FLOATS = 16

BATCH = 1024  # The Gaussians that one thread projects as one task.

BLOCK_SHIFT = 2
BLOCK_SIDE = 1 << BLOCK_SHIFT
TILE_SHIFT = 5
TILE = 1 << TILE_SHIFT  # Tiles are fixed to the whole image, so that no arithmetic depends on the rectangle.
WINDOW = 1024  # A rectangle is drawn in windows of at most this side, which bounds the scratch memory.


class SplatWindow(NamedTuple):
    """A view's pinhole camera and a scissor rectangle of whole blocks, in pixels of the whole image.

    In a supersampled view, what the kernels call a pixel is a sample: a quarter of one of the view's pixels.
    """

    fx: float
    fy: float
    cx: float
    cy: float
    clip_m: float
    jacobian_x: tuple[float, float]  # The limits of x / z in the Jacobian.
    jacobian_y: tuple[float, float]
    left: int
    top: int
    right: int  # The last column.
    bottom: int  # The last row.
    tiles_x: int
    tiles_y: int
    color: bool
    supersampled: bool
    dilation: float  # These two are those of `PixelFilter`.
    blur: float


class FootprintBuffer(NamedTuple):
    """Batch b holds `filled[b]` footprints, from slot b * BATCH on."""

    fields: np.ndarray  # (slots, FOOTPRINT_FLOATS) float32.
    depths: np.ndarray  # (slots,) int32: the bits of DEPTH, which sort as it does.
    boxes: np.ndarray  # (slots,) int32: the tiles that each may touch; see `pack_box`.
    filled: np.ndarray  # (batches,) int32.


@inline
def pack_box(
    window: SplatWindow, left: Vector, top: Vector, right: Vector, bottom: Vector, shift: int
) -> tuple[Vector, Vector]:
    """Clip a box to the window. Return whether it holds a pixel, and its first and last cells in four bytes.

    Cells are tiles or blocks, of 2 ** shift pixels, and count from the window's first.
    """
    x0 = simd.to_int(simd.ceil(clamp(left, window.left, window.right + 1)))
    y0 = simd.to_int(simd.ceil(clamp(top, window.top, window.bottom + 1)))
    x1 = simd.to_int(simd.floor(simd.maximum(simd.minimum(right, window.right), window.left - 1)))
    y1 = simd.to_int(simd.floor(simd.maximum(simd.minimum(bottom, window.bottom), window.top - 1)))
    column = window.left >> shift
    row = window.top >> shift
    first = ((x0 >> shift) - column) | ((y0 >> shift) - row) << 8
    last = ((x1 >> shift) - column) | ((y1 >> shift) - row) << 8
    return (x0 <= x1) & (y0 <= y1), first | last << 16


@inline
def unpack_box(box: int) -> tuple[int, int, int, int]:
    """Return x0, y0, x1 and y1, all inclusive."""
    return box & 255, box >> 8 & 255, box >> 16 & 255, box >> 24 & 255


@inline
def depth_positions(window: SplatWindow, pixels: Vector) -> Vector:
    """Return where depth is taken for columns or rows. A sample takes it at the center of its pixel."""
    if window.supersampled:
        return simd.to_float(pixels & -2) + 0.5
    return simd.to_float(pixels)


@inline
def inverse_depth_limits(depth: Vector, extent: Vector, clip_m: float) -> tuple[Vector, Vector]:
    """Return the least and the greatest 1 / z that a footprint has at any pixel."""
    return 1.0 / (depth + extent), 1.0 / simd.maximum(depth - extent, clip_m)
