"""Plans a sub-view for each pair of a pinhole tile and a shutter band, and the table that stitches them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tickcam.calib.intrinsics import Intrinsics
from tickcam.render.backend import View
from tickcam.render.camera.pinhole_tiles import TILINGS_CACHED, LensTiling, PinholeTile, tiling_of
from tickcam.render.camera.rolling_shutter import ShutterBand, global_shutter
from tickcam.render.camera.stitch import BORDER_AFTER, BORDER_BEFORE, SPAN, StitchTable

_BLOCK_PX = 4  # The CPU splat back end must copy a rectangle whose edges are not multiples of this.
_PAD_PX = 1  # A rectangle's outermost pixels lack neighbours to be antialiased with, so none is sampled.
# A turning camera sees past its tile. To bound the cost, a sub-view reaches at most this fraction of the
# pinhole's whole image past each of its sides.
_OVERREACH_MAX = 0.5
_UNREAD_FRACTION_MIN = 0.05  # Marking fewer unread pixels costs more than it saves.
_NO_PIXELS = np.empty(0, np.intp)


@dataclass(frozen=True)
class SubView:
    """The rectangle of one tile's pinhole that one band needs."""

    band: int
    T_camera_tile: np.ndarray
    view_fields: dict[str, Any]  # The intrinsics, the rectangle and its unread pixels.
    spans: np.ndarray  # SPAN

    def view(self, camera: View) -> View:
        return replace(camera, T_world_camera=camera.T_world_camera @ self.T_camera_tile, **self.view_fields)


def plan_subviews(tiling: LensTiling, bands: Sequence[ShutterBand]) -> tuple[list[SubView], StitchTable]:
    candidates = (
        _subview(tile, tiling.principal_point, band, number)
        for number, band in enumerate(bands)
        for tile in tiling.tiles
    )
    subviews = [subview for subview in candidates if subview]
    for number, subview in enumerate(subviews):
        subview.spans["source"] = number
    spans = np.frombuffer(b"".join(subview.spans.tobytes() for subview in subviews), SPAN)
    spans = spans.take(np.argsort(spans["row"], kind="stable"))
    row_starts = np.searchsorted(spans["row"], np.arange(len(tiling.rays))).astype(np.int64)
    shapes = np.array([subview.view_fields["rect"][:1:-1] for subview in subviews], np.int64).reshape(-1, 2)
    return subviews, StitchTable(tiling.rays, tiling.column_weights, spans, row_starts, shapes)


@functools.lru_cache(maxsize=TILINGS_CACHED)
def plan_global_shutter(intrinsics: Intrinsics) -> tuple[list[SubView], StitchTable]:
    """This plan serves every frame, so it is worth finding the pixels that it never reads."""
    subviews, table = plan_subviews(tiling_of(intrinsics), [global_shutter(intrinsics.height)])
    return [_with_unread_pixels(subview, table.rays) for subview in subviews], table


def _with_unread_pixels(subview: SubView, rays: np.ndarray) -> SubView:
    """Mark the pixels that are a block or more from every sample. All spans must have one homography.

    A barrel lens reads a pincushion shape of its view, and skips about a seventh.
    """
    first, last = subview.spans[[0, -1]]
    tile_rays = rays[first["row"] : last["row"] + 1, :, first["left"] : first["right"]]
    u, v, w = (first["homography"].reshape(3, 3) @ tile_rays).swapaxes(0, 1)
    columns, rows = subview.view_fields["rect"][2:]
    read = np.zeros((rows // _BLOCK_PX + 3, columns // _BLOCK_PX + 3), bool)
    valid = w > 0
    down, across = (
        np.floor((axis[valid] / w[valid] + 0.5) / _BLOCK_PX).astype(np.intp) + 1 for axis in (v, u)
    )
    read[down.clip(0, len(read) - 1), across.clip(0, read.shape[1] - 1)] = True
    read = read[:-2] | read[1:-1] | read[2:]  # Dilate by one block.
    read = read[:, :-2] | read[:, 1:-1] | read[:, 2:]
    unread = ~read.repeat(_BLOCK_PX, 0).repeat(_BLOCK_PX, 1)[:rows, :columns]
    if unread.mean() < _UNREAD_FRACTION_MIN:
        return subview
    return replace(subview, view_fields=subview.view_fields | {"unread": np.flatnonzero(unread)})


def _subview(
    tile: PinholeTile, principal_point: np.ndarray, band: ShutterBand, number: int
) -> SubView | None:
    """Return None if the tile and the band share no valid pixel."""
    top = max(tile.rows.start, band.top)
    bottom = min(tile.rows.stop, band.top + len(band.weights))
    if top >= bottom:
        return None
    rows = np.arange(top, bottom)
    rows = rows[np.isfinite(tile.row_slopes[rows - tile.rows.start, 0, 0])]
    if not len(rows):
        return None
    tile_rows = rows - tile.rows.start
    band_rows = rows - band.top
    R_tile_row = tile.R_tile_camera @ band.R_band_row[band_rows]
    slopes = _swept_slopes(tile, tile.row_slopes[tile_rows], R_tile_row)
    view_fields, K = _fit_rectangle(tile, principal_point, slopes)

    gives_depth = (
        band.gives_depth[band_rows] & (tile.rows.depth_start <= rows) & (rows < tile.rows.depth_stop)
    )
    spans = np.zeros(len(rows), SPAN)
    spans["row"] = rows
    spans["grid_column"] = tile.grid_column
    spans["left"] = tile.columns.start
    spans["right"] = tile.columns.stop
    spans["depth_left"] = tile.columns.depth_start
    spans["depth_right"] = gives_depth * tile.columns.depth_stop
    spans["weight"] = tile.rows.weights[tile_rows] * band.weights[band_rows]
    spans["homography"] = (K @ R_tile_row).reshape(-1, 9)
    T_camera_tile = np.eye(4)
    T_camera_tile[:3, :3] = tile.R_tile_camera.T
    return SubView(number, T_camera_tile, view_fields, spans)


def _swept_slopes(tile: PinholeTile, row_slopes: np.ndarray, R_tile_row: np.ndarray) -> np.ndarray:
    """Return the least and the greatest slope of the rows, each rotated as the camera was at its time."""
    corners = np.ones((len(row_slopes), 3, 4))
    corners[:, 0] = row_slopes[:, [0, 1, 0, 1], 0]
    corners[:, 1] = row_slopes[:, [0, 0, 1, 1], 1]
    rotated = R_tile_row @ tile.R_tile_camera.T @ corners
    slopes = rotated[:, :2] / np.maximum(rotated[:, 2:], 1e-9)
    low, high = tile.image_slopes
    overreach = _OVERREACH_MAX * (high - low)
    return np.array([slopes.min(axis=(0, 2)), slopes.max(axis=(0, 2))]).clip(
        low - overreach, high + overreach
    )


def _fit_rectangle(
    tile: PinholeTile, principal_point: np.ndarray, slopes: np.ndarray
) -> tuple[dict[str, Any], np.ndarray]:
    """Return the fields of the view that covers the slopes, and the camera matrix of its rectangle."""
    # Pixels are counted from the lens's own origin, so that a pinhole lens's samples fall on drawn pixels.
    start, stop = _enclosing_blocks(slopes * tile.focals + principal_point)
    image_start, image_stop = _enclosing_blocks(tile.image_slopes * tile.focals + principal_point)
    image_start = np.minimum(image_start, start)
    image_stop = np.maximum(image_stop, stop)
    fx, fy = tile.focals.tolist()
    cx, cy = (principal_point - image_start).tolist()
    width, height = (image_stop - image_start).tolist()
    left, top = (start - image_start).tolist()
    rect = (left, top, *(stop - start).tolist())
    fields = {"fx": fx, "fy": fy, "cx": cx, "cy": cy, "width": width, "height": height, "rect": rect}
    fields["unread"] = _NO_PIXELS  # Even an empty array tells the compositor that there is a border already.
    fields["exact_depth"] = False  # Resampling moves an outline by more than a level of detail does.
    return fields, np.array([[fx, 0, cx - left], [0, fy, cy - top], [0, 0, 1]])


def _enclosing_blocks(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the start and the stop of the whole blocks that hold a (2, 2) box of samples and its border."""
    slack = _PAD_PX + 0.1  # The fraction covers rounding in float32.
    start = np.floor((pixels[0] - BORDER_BEFORE - slack) / _BLOCK_PX)
    stop = np.ceil((pixels[1] + BORDER_AFTER + 1 + slack) / _BLOCK_PX)
    return start.astype(np.int64) * _BLOCK_PX, stop.astype(np.int64) * _BLOCK_PX
