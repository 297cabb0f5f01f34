"""Plans one frame's sub-views for the CPU: their `View`s, and the spans of rows that stitch them."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tickcam.calib.intrinsics import Intrinsics
from tickcam.render.backend import View
from tickcam.render.camera.pinhole_tiles import TILINGS_CACHED, LensTiling, tiling_of
from tickcam.render.camera.rolling_shutter import GLOBAL_SHUTTER, Readouts
from tickcam.render.camera.stitch import SPAN, StitchTable
from tickcam.render.camera.subviews import BLOCK_PX, plan_subviews

_UNREAD_FRACTION_MIN = 0.05  # Marking fewer unread pixels costs more than it saves.
_NO_PIXELS = np.empty(0, np.intp)
_ONE_FRAME = np.zeros(1, np.int64)


@dataclass(frozen=True)
class SubView:
    """The rectangle of one tile's pinhole that one band needs."""

    band: int
    T_camera_tile: np.ndarray
    view_fields: dict[str, Any]  # The intrinsics, the rectangle and its unread pixels.
    spans: np.ndarray  # SPAN

    def view(self, camera: View) -> View:
        return replace(camera, T_world_camera=camera.T_world_camera @ self.T_camera_tile, **self.view_fields)


def plan_frame(tiling: LensTiling, readout: Readouts) -> tuple[list[SubView], StitchTable]:
    records = plan_subviews(tiling.tilings, _ONE_FRAME, readout)
    records = records[records["rect"][:, 2] > 0]
    subviews = [_subview(tiling, readout, record, source) for source, record in enumerate(records)]
    spans = np.frombuffer(b"".join(subview.spans.tobytes() for subview in subviews), SPAN)
    spans = spans.take(np.argsort(spans["row"], kind="stable"))
    row_starts = np.searchsorted(spans["row"], np.arange(len(tiling.rays))).astype(np.int64)
    shapes = records["rect"][:, :1:-1].copy()
    return subviews, StitchTable(tiling.rays, tiling.column_weights, spans, row_starts, shapes)


@functools.lru_cache(maxsize=TILINGS_CACHED)
def plan_global_shutter(intrinsics: Intrinsics) -> tuple[list[SubView], StitchTable]:
    """This plan serves every frame, so it is worth finding the pixels that it never reads."""
    subviews, table = plan_frame(tiling_of(intrinsics), GLOBAL_SHUTTER)
    return [_with_unread_pixels(subview, table.rays) for subview in subviews], table


def _with_unread_pixels(subview: SubView, rays: np.ndarray) -> SubView:
    """Mark the pixels that are a block or more from every sample. All spans must have one homography.

    A barrel lens reads a pincushion shape of its view, and skips about a seventh.
    """
    first, last = subview.spans[[0, -1]]
    tile_rays = rays[first["row"] : last["row"] + 1, :, first["left"] : first["right"]]
    u, v, w = (first["homography"].reshape(3, 3) @ tile_rays).swapaxes(0, 1)
    columns, rows = subview.view_fields["rect"][2:]
    read = np.zeros((rows // BLOCK_PX + 3, columns // BLOCK_PX + 3), bool)
    valid = w > 0
    down, across = (
        np.floor((axis[valid] / w[valid] + 0.5) / BLOCK_PX).astype(np.intp) + 1 for axis in (v, u)
    )
    read[down.clip(0, len(read) - 1), across.clip(0, read.shape[1] - 1)] = True
    read = read[:-2] | read[1:-1] | read[2:]  # Dilate by one block.
    read = read[:, :-2] | read[:, 1:-1] | read[:, 2:]
    unread = ~read.repeat(BLOCK_PX, 0).repeat(BLOCK_PX, 1)[:rows, :columns]
    if unread.mean() < _UNREAD_FRACTION_MIN:
        return subview
    return replace(subview, view_fields=subview.view_fields | {"unread": np.flatnonzero(unread)})


def _subview(tiling: LensTiling, readout: Readouts, record: np.void, source: int) -> SubView:
    """`record` is a SUBVIEW."""
    fields = dict(zip(("fx", "fy", "cx", "cy"), record["intrinsics"].tolist(), strict=True))
    fields["width"], fields["height"] = record["size"].tolist()
    fields["rect"] = tuple(record["rect"].tolist())
    fields["unread"] = _NO_PIXELS  # Even an empty array tells the compositor that there is a border already.
    fields["exact_depth"] = False  # Resampling moves an outline by more than a level of detail does.
    spans = _spans(tiling, readout, record)
    spans["source"] = source
    return SubView(int(record["instant"]), record["T_camera_tile"], fields, spans)


def _spans(tiling: LensTiling, readout: Readouts, record: np.void) -> np.ndarray:
    column_strips, row_strips = tiling.tilings.grids[0]
    grid_row, grid_column = divmod(record["tile"], column_strips["count"])
    top, bottom = record["rows"].tolist()
    rows = top + np.flatnonzero(np.isfinite(tiling.tilings.row_slopes[record["tile"], top:bottom, 0, 0]))
    depth_top, depth_bottom = row_strips["edges"][grid_row : grid_row + 2]
    gives_depth = (depth_top <= rows) & (rows < depth_bottom)
    weights = tiling.row_weights[grid_row, rows]
    homographies = record["homography"]
    if len(readout.frames):
        row_steps = readout.row_steps[0, rows]
        gives_depth &= np.round(row_steps) == record["instant"]
        weights *= 1 - np.abs(row_steps - record["instant"])
        homographies = homographies @ readout.R_world_rows[0, rows]

    spans = np.zeros(len(rows), SPAN)
    spans["row"] = rows
    spans["grid_column"] = grid_column
    spans["left"], spans["right"] = record["columns"]
    spans["depth_left"] = column_strips["edges"][grid_column]
    spans["depth_right"] = gives_depth * column_strips["edges"][grid_column + 1]
    spans["weight"] = weights
    spans["homography"] = homographies.reshape(-1, 9)
    return spans
