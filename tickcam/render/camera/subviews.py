"""Turns faces and instants into the views to draw, and the table that joins them."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tickcam.calib.intrinsics import Intrinsics
from tickcam.render.backend import View
from tickcam.render.camera.pinhole_tiles import LAYOUTS_KEPT, Face, Layout, layout_of
from tickcam.render.camera.records import BORDER_AFTER, BORDER_BEFORE, SPAN, Mosaic
from tickcam.render.camera.rolling_shutter import Instant

_BLOCK = 4  # The CPU's splat back end copies a rectangle whose edges are not on multiples of this.
_PAD = 1  # The composite adds this to each side of a rectangle, as far as the whole image goes.
# A turning camera sees past its face. This share of the face's whole image, on each side, bounds the cost.
_SWING_MAX = 0.5
_UNREAD_SHARE_MIN = 0.05  # Fewer do not pay for marking them.


@dataclass(frozen=True)
class Patch:
    """What one face needs of one instant."""

    instant: int
    T_camera_face: np.ndarray
    fields: dict[str, Any]  # Those of `View` that describe its pixels.
    spans: np.ndarray

    def view(self, camera: View) -> View:
        return replace(camera, T_world_camera=camera.T_world_camera @ self.T_camera_face, **self.fields)


def cut(layout: Layout, instants: Sequence[Instant]) -> tuple[list[Patch], Mosaic]:
    patches = [
        patch
        for number, instant in enumerate(instants)
        for face in layout.faces
        if (patch := _patch(face, layout.centre, instant, number))
    ]
    for number, patch in enumerate(patches):
        patch.spans["source"] = number
    spans = np.frombuffer(b"".join(patch.spans.tobytes() for patch in patches), SPAN)
    spans = spans.take(np.argsort(spans["row"], kind="stable"))
    starts = np.searchsorted(spans["row"], np.arange(len(layout.rays))).astype(np.int64)
    shapes = np.array([patch.fields["rect"][:1:-1] for patch in patches], np.int64).reshape(-1, 2)
    return patches, Mosaic(layout.rays, layout.column_weights, spans, starts, shapes)


@functools.lru_cache(maxsize=LAYOUTS_KEPT)
def unread_pixels(
    intrinsics: Intrinsics, matrix: tuple[float, ...], rect: tuple[int, int, int, int]
) -> np.ndarray | None:
    """Return the pixels of a lens's only view that are a block or more from every sample, if many are."""
    rays = layout_of(intrinsics).rays[: intrinsics.height, :, : intrinsics.width]
    u, v, w = np.tensordot(np.array(matrix, np.float32).reshape(3, 3), rays, (1, 1))
    columns, rows = rect[2:]
    read = np.zeros((rows // _BLOCK + 3, columns // _BLOCK + 3), bool)
    valid = w > 0
    down, across = (((axis[valid] / w[valid] + 0.5) // _BLOCK).astype(np.intp) + 1 for axis in (v, u))
    read[down.clip(0, len(read) - 1), across.clip(0, read.shape[1] - 1)] = True
    read = read[:-2] | read[1:-1] | read[2:]
    read = read[:, :-2] | read[:, 1:-1] | read[:, 2:]
    unread = ~read.repeat(_BLOCK, 0).repeat(_BLOCK, 1)[:rows, :columns]
    return np.flatnonzero(unread) if unread.mean() > _UNREAD_SHARE_MIN else None


def _patch(face: Face, centre: np.ndarray, instant: Instant, number: int) -> Patch | None:
    top, bottom = max(face.down.start, instant.top), min(face.down.stop, instant.top + len(instant.weights))
    if top >= bottom:
        return None
    rows = np.arange(top, bottom)
    rows = rows[np.isfinite(face.bounds[rows - face.down.start, 0, 0])]
    if not len(rows):
        return None
    of_face, of_instant = rows - face.down.start, rows - instant.top
    R_face_row = face.R_face_camera @ instant.R_instant_row[of_instant]
    fields, K = _rectangle(face, centre, _swept(face, face.bounds[of_face], R_face_row))

    owned = instant.owned[of_instant] & (face.down.own_start <= rows) & (rows < face.down.own_stop)
    spans = np.zeros(len(rows), SPAN)
    spans["row"], spans["column"] = rows, face.column
    spans["left"], spans["right"] = face.across.start, face.across.stop
    spans["own_left"], spans["own_right"] = face.across.own_start, owned * face.across.own_stop
    spans["weight"] = face.down.weights[of_face] * instant.weights[of_instant]
    spans["matrix"] = (K @ R_face_row).reshape(-1, 9)
    T_camera_face = np.eye(4)
    T_camera_face[:3, :3] = face.R_face_camera.T
    return Patch(number, T_camera_face, fields, spans)


def _swept(face: Face, bounds: np.ndarray, R_face_row: np.ndarray) -> np.ndarray:
    """Return the least and the greatest (x / z, y / z) of the rows' boxes, each turned as its row is."""
    corners = np.ones((len(bounds), 3, 4))
    corners[:, 0], corners[:, 1] = bounds[:, [0, 1, 0, 1], 0], bounds[:, [0, 0, 1, 1], 1]
    turned = R_face_row @ face.R_face_camera.T @ corners
    slopes = turned[:, :2] / np.maximum(turned[:, 2:], 1e-9)
    swing = _SWING_MAX * (face.whole[1] - face.whole[0])
    swept = np.array([slopes.min(axis=(0, 2)), slopes.max(axis=(0, 2))])
    return swept.clip(face.whole[0] - swing, face.whole[1] + swing)


def _rectangle(face: Face, centre: np.ndarray, slopes: np.ndarray) -> tuple[dict[str, Any], np.ndarray]:
    """Return a view's fields, and the camera matrix of its rectangle."""
    # Pixels are counted from the lens's own origin, so that a pinhole's fall on the frame's.
    (start, stop), whole = _blocks(slopes * face.focals + centre), _blocks(face.whole * face.focals + centre)
    origin, end = np.minimum(whole[0], start), np.maximum(whole[1], stop)
    start, stop = start + _PAD * (start > origin), stop - _PAD * (stop < end)
    (fx, fy), (cx, cy), (width, height) = (
        face.focals.tolist(),
        (centre - origin).tolist(),
        (end - origin).tolist(),
    )
    left, top, _, _ = rect = (*(start - origin).tolist(), *(stop - start).tolist())
    fields = {"fx": fx, "fy": fy, "cx": cx, "cy": cy, "width": width, "height": height, "rect": rect}
    return fields, np.array([[fx, 0, cx - left], [0, fy, cy - top], [0, 0, 1]])


def _blocks(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return where the blocks start and stop that hold a box of samples and their border."""
    slack = _PAD + 0.1  # The fraction is for float32.
    start = np.floor((pixels[0] - BORDER_BEFORE - slack) / _BLOCK)
    stop = np.ceil((pixels[1] + BORDER_AFTER + 1 + slack) / _BLOCK)
    return start.astype(np.int64) * _BLOCK, stop.astype(np.int64) * _BLOCK
