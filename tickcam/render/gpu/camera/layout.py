"""Lays out one capture's views: a plain one for each pinhole's frame, and sub-views for the others."""

from typing import NamedTuple

import numpy as np

from tickcam.calib.specs import CameraSpec
from tickcam.render.camera.pipeline import mesh_clip_m
from tickcam.render.camera.rolling_shutter import Readouts
from tickcam.render.camera.subviews import AT_STAMP, plan_subviews
from tickcam.render.gpu.camera.lenses import FrameLenses
from tickcam.render.gpu.camera.stitch import StitchTables, stitch_tables, subview_rects
from tickcam.render.splat.inputs import SPLAT_CLIP_M


class Stitching(NamedTuple):
    """The frames that are stitched. Their sub-views follow the plain views."""

    tables: StitchTables
    rects: np.ndarray  # With `homographies`, as in `Subviews`.
    homographies: np.ndarray
    # For each sub-view that is not empty.
    T_camera_tiles: np.ndarray
    instants: np.ndarray  # Of `Readouts`, or AT_STAMP.


class CaptureLayout(NamedTuple):
    """What of a capture's plan depends on no pose, but for those of its `Readouts`. It may be shared."""

    lenses: FrameLenses
    readouts: Readouts
    view_frames: np.ndarray  # (V,) int64.
    view_fields: dict[str, np.ndarray]  # Those of `ViewBatch` that depend on no pose.
    pixel_count: int
    plain_frames: np.ndarray  # int32.
    stitching: Stitching | None


def lay_out(spec: CameraSpec, lenses: FrameLenses, readouts: Readouts) -> CaptureLayout:
    is_plain = lenses.is_pinhole.copy()
    is_plain[readouts.frames] = False
    plain_frames = np.flatnonzero(is_plain)
    view_frames = plain_frames
    intrinsics = lenses.intrinsics[plain_frames]
    rects = np.zeros((len(plain_frames), 4), np.int64)
    rects[:, 2:] = spec.intrinsics.width, spec.intrinsics.height
    sizes = rects[:, 2:].copy()

    stitching = None
    if len(plain_frames) < len(is_plain):
        frames = np.flatnonzero(~is_plain)
        among_stitched = readouts._replace(frames=np.searchsorted(frames, readouts.frames))
        subviews = plan_subviews(lenses.tilings, lenses.indices[frames], among_stitched)
        drawn = np.flatnonzero(subviews["rect"][:, 2])
        view_frames = np.concatenate([plain_frames, frames[subviews["frame"][drawn]]])
        intrinsics = np.concatenate([intrinsics, subviews["intrinsics"][drawn]])
        rects = np.concatenate([rects, subviews["rect"][drawn]])
        sizes = np.concatenate([sizes, subviews["size"][drawn]])
        stitching = Stitching(
            tables=stitch_tables(frames, lenses, among_stitched, subviews),
            rects=subview_rects(subviews),
            homographies=subviews["homography"].astype(np.float32),
            T_camera_tiles=subviews["T_camera_tile"][drawn],
            instants=subviews["instant"][drawn],
        )

    count = len(view_frames)
    exact_depth = np.zeros(count, bool)  # Resampling moves an outline by more than a level of detail does.
    exact_depth[: len(plain_frames)] = spec.outputs != ("rgb",)
    clip_m = mesh_clip_m(spec)
    view_fields = {
        "intrinsics": intrinsics,
        "sizes": sizes,
        "rects": rects,
        "clip_m": np.full(count, clip_m, float),
        "splat_clip_m": np.full(count, max(clip_m, min(spec.near_m, SPLAT_CLIP_M)), float),
        "color": np.full(count, "rgb" in spec.outputs),
        "exact_depth": exact_depth,
    }
    pixel_count = int(rects[:, 2] @ rects[:, 3])
    return CaptureLayout(
        lenses, readouts, view_frames, view_fields, pixel_count, plain_frames.astype(np.int32), stitching
    )


def posed_fields(
    layout: CaptureLayout, T_world_cameras: np.ndarray, first_environment: int, first_readout_instant: int
) -> dict[str, np.ndarray]:
    """Return the other fields of the views, for each frame's camera at the stamp."""
    T_world_views = T_world_cameras[layout.view_frames]
    headlights_world = T_world_views[:, :3, 2].copy()  # All views of a frame share the stamp's.
    instants = layout.view_frames + first_environment
    if stitching := layout.stitching:
        subviews = np.s_[len(layout.plain_frames) :]
        if len(layout.readouts.frames):
            is_rolling = stitching.instants != AT_STAMP
            own_instants = stitching.instants[is_rolling]
            T_world_views[subviews][is_rolling] = layout.readouts.T_world_cameras[own_instants]
            instants[subviews][is_rolling] = first_readout_instant + own_instants
        T_world_views[subviews] = T_world_views[subviews] @ stitching.T_camera_tiles
    return {"T_world_cameras": T_world_views, "headlights_world": headlights_world, "instants": instants}
