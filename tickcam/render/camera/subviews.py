"""Plans a sub-view for each pair of a pinhole tile and a shutter band, for any number of frames at once."""

import math

import numpy as np

from tickcam.render.camera.pinhole_tiles import Tilings
from tickcam.render.camera.rolling_shutter import Readouts
from tickcam.render.camera.stitch import BORDER_AFTER, BORDER_BEFORE
from tickcam.render.camera.tile_fit import color_range, slopes_of
from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import Record, borrow
from tickcam.render.kernels.rigid import rotate_back, rotate_forward
from tickcam.render.kernels.vec3 import as_vec3

BLOCK_PX = 4  # The CPU splat back end must copy a rectangle whose edges are not multiples of this.
_PAD_PX = 1  # A rectangle's outermost pixels lack neighbours to be antialiased with, so none is sampled.
# A turning camera sees past its tile. To bound the cost, a sub-view reaches at most this fraction of the
# pinhole's whole image past each of its sides.
_OVERREACH_MAX = 0.5

AT_STAMP = -1
# The rectangle of one tile's pinhole that one band needs. It is empty if they share no valid pixel.
SUBVIEW = np.dtype(
    [
        ("frame", "i8"),
        ("instant", "i8"),  # Of `Readouts`, or AT_STAMP.
        ("tile", "i8"),  # Of `Tilings`.
        ("columns", "i8", (2,)),  # The start and the stop of the frame's pixels that it colours.
        ("rows", "i8", (2,)),
        ("intrinsics", "f8", (4,)),  # With the next two, as in `ViewBatch`.
        ("size", "i8", (2,)),
        ("rect", "i8", (4,)),
        ("T_camera_tile", "f8", (4, 4)),
        # Takes a ray to homogeneous pixels of the rectangle: one in the camera's frame for a sub-view at the
        # stamp, and else one in the world's.
        ("homography", "f8", (3, 3)),
    ]
)


def plan_subviews(tilings: Tilings, frame_lenses: np.ndarray, readouts: Readouts) -> np.ndarray:
    """Return SUBVIEWs: frame by frame, then band by band, then for every tile of the frame's lens.

    `frame_lenses` is (F,) int64, the index in `tilings` of each frame's lens.
    """
    tile_counts = tilings.tile_counts
    first_tiles = np.cumsum(tile_counts) - tile_counts
    counts = tile_counts[frame_lenses]
    counts[readouts.frames] *= np.diff(readouts.first_instants)
    subviews = np.zeros(counts.sum(), SUBVIEW)
    _fill_subviews(tilings, first_tiles, frame_lenses, readouts, subviews)
    return subviews


@inline
def _band_rows(row_steps: np.ndarray, step: int) -> tuple[int, int]:
    """Return the start and the stop of the rows that are less than one step from an instant."""
    top = bottom = 0
    for row in range(len(row_steps)):
        top += row_steps[row] - step <= -1
        bottom += row_steps[row] - step < 1
    return top, bottom


@inline
def _include(slopes: np.ndarray, x: float, y: float) -> None:
    slopes[0, 0], slopes[0, 1] = min(slopes[0, 0], x), min(slopes[0, 1], y)
    slopes[1, 0], slopes[1, 1] = max(slopes[1, 0], x), max(slopes[1, 1], y)


@inline
def _include_turned(
    slopes: np.ndarray,
    row: np.ndarray,
    R_tile_camera: np.ndarray,
    R_world_row: np.ndarray,
    R_tile_rays: np.ndarray,
) -> None:
    """Include the corners of a row's slopes, rotated as the camera was at the row's time."""
    for corner in range(4):
        in_tile = np.float64(row[corner & 1, 0]), np.float64(row[corner >> 1, 1]), 1.0
        in_world = rotate_forward(R_world_row, rotate_back(R_tile_camera, in_tile))
        x, y = slopes_of(rotate_forward(R_tile_rays, in_world), 1e-9)
        _include(slopes, x, y)


@inline
def _enclosing_blocks(tile: Record, axis: int, least: float, greatest: float) -> tuple[int, int]:
    """Return the start and the stop of the whole blocks that hold samples of these slopes, and their border.

    Pixels are counted from the lens's own origin, so that a pinhole lens's samples fall on drawn pixels.
    """
    slack = _PAD_PX + 0.1  # The fraction covers rounding in float32.
    start = least * tile.focals[axis] + tile.principal_point[axis] - BORDER_BEFORE - slack
    stop = greatest * tile.focals[axis] + tile.principal_point[axis] + BORDER_AFTER + 1 + slack
    return math.floor(start / BLOCK_PX) * BLOCK_PX, math.ceil(stop / BLOCK_PX) * BLOCK_PX


@inline
def _fit_rectangle(tile: Record, slopes: np.ndarray, R_tile_rays: np.ndarray, subview: Record) -> None:
    """Fill in the view that covers the least and the greatest slopes."""
    for axis in range(2):
        low, high = tile.image_slopes[0, axis], tile.image_slopes[1, axis]
        overreach = _OVERREACH_MAX * (high - low)
        least = min(max(slopes[0, axis], low - overreach), high + overreach)
        greatest = min(max(slopes[1, axis], low - overreach), high + overreach)
        start, stop = _enclosing_blocks(tile, axis, least, greatest)
        image_start, image_stop = _enclosing_blocks(tile, axis, min(low, least), max(high, greatest))
        subview.intrinsics[axis] = tile.focals[axis]
        subview.intrinsics[2 + axis] = tile.principal_point[axis] - image_start
        subview.size[axis] = image_stop - image_start
        subview.rect[axis] = start - image_start
        subview.rect[2 + axis] = stop - start
        center = tile.principal_point[axis] - start
        for n in range(3):
            subview.homography[axis, n] = (
                tile.focals[axis] * R_tile_rays[axis, n] + center * R_tile_rays[2, n]
            )
    for n in range(3):
        subview.homography[2, n] = R_tile_rays[2, n]
        for axis in range(3):
            subview.T_camera_tile[n, axis] = tile.R_tile_camera[axis, n]
    subview.T_camera_tile[3, 3] = 1


@inline
def _fill_subview(
    tilings: Tilings, readouts: Readouts, readout: int, scratch: np.ndarray, subview: Record
) -> None:
    """Complete a sub-view that has its instant, its tile and its rows."""
    tile = tilings.tiles[subview.tile]
    is_turned = subview.instant != AT_STAMP
    R_tile_rays, slopes = scratch[0], scratch[1]  # The rays' frame is that of the homography.
    for axis in range(3):
        tile_axis = as_vec3(tile.R_tile_camera[axis])
        if is_turned:
            tile_axis = rotate_forward(readouts.T_world_cameras[subview.instant], tile_axis)
        R_tile_rays[axis, 0], R_tile_rays[axis, 1], R_tile_rays[axis, 2] = tile_axis
        slopes[0, axis], slopes[1, axis] = np.inf, -np.inf
    for row in range(subview.rows[0], subview.rows[1]):
        bounds = tilings.row_slopes[subview.tile, row]
        if math.isnan(bounds[0, 0]):
            continue
        if is_turned:
            _include_turned(
                slopes, bounds, tile.R_tile_camera, readouts.R_world_rows[readout, row], R_tile_rays
            )
        else:
            _include(slopes, bounds[0, 0], bounds[0, 1])
            _include(slopes, bounds[1, 0], bounds[1, 1])
    if slopes[0, 0] <= slopes[1, 0]:
        _fit_rectangle(tile, slopes, R_tile_rays, subview)


@kernel
def _fill_subviews(
    tilings: Tilings,
    first_tiles: np.ndarray,
    frame_lenses: np.ndarray,
    readouts: Readouts,
    subviews: np.ndarray,
) -> None:
    tilings, readouts, subviews = borrow((tilings, readouts, subviews))
    scratch = np.empty((2, 3, 3))
    number = readout = 0
    for frame in range(len(frame_lenses)):
        lens = frame_lenses[frame]
        columns, rows = tilings.grids[lens, 0], tilings.grids[lens, 1]
        is_moving = readout < len(readouts.frames) and readouts.frames[readout] == frame
        first = readouts.first_instants[readout] if is_moving else AT_STAMP
        stop = readouts.first_instants[readout + 1] if is_moving else AT_STAMP + 1
        for instant in range(first, stop):
            band_top, band_bottom = 0, tilings.row_slopes.shape[1]
            if is_moving:
                band_top, band_bottom = _band_rows(readouts.row_steps[readout], instant - first)
            for tile in range(columns.count * rows.count):
                subview = subviews[number]
                subview.frame = frame
                subview.instant = instant
                subview.tile = first_tiles[lens] + tile
                subview.columns[0], subview.columns[1] = color_range(columns, tile % columns.count)
                top, bottom = color_range(rows, tile // columns.count)
                subview.rows[0], subview.rows[1] = max(top, band_top), min(bottom, band_bottom)
                _fill_subview(tilings, readouts, readout, borrow(scratch), subview)
                number += 1
        readout += is_moving
