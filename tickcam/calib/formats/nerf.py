"""The transforms.json of NeRF's Blender scenes, Instant NGP and nerfstudio, and 3DGS's cameras.json."""

import math
from typing import Any

from tickcam.calib.calibration import Calibration
from tickcam.calib.formats import common, lens_fields
from tickcam.calib.formats.common import Cameras, Size
from tickcam.calib.formats.table import CalibTable, normalize_key
from tickcam.calib.intrinsics import Intrinsics
from tickcam.errors import InputError

_FOCAL = ("fl_x", "camera_angle_x", "fl_y", "camera_angle_y")
_KEYS = (*_FOCAL, *common.OPENCV_ORDER, "w", "h", "cx", "cy", "camera_model", "is_fisheye")
_PERSPECTIVE = ("OPENCV", "FULL_OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL")
_FISHEYE = ("OPENCV_FISHEYE", "RADIAL_FISHEYE", "SIMPLE_RADIAL_FISHEYE")


def matches(table: CalibTable) -> bool:
    return table.has(*_FOCAL, "frames") and not lens_fields.has_projection(table)


def is_3dgs_cameras(content: list[Any]) -> bool:
    return isinstance(content[0], dict) and CalibTable(content[0]).has("img_name")


def from_3dgs_cameras(content: list[Any]) -> dict[str, Any]:
    """Return the views of a cameras.json as the frames of a transforms.json."""
    names = {"fx": "fl_x", "fy": "fl_y", "width": "w", "height": "h"}
    views = CalibTable({"views": content}).tables("views")
    return {
        "frames": [{names.get(normalize_key(k), k): v for k, v in view.content.items()} for view in views]
    }


def read(table: CalibTable, size: Size | None) -> Cameras:
    """A frame may override the file's intrinsics. Frames with equal intrinsics become one camera."""
    shared = _lens_entries(table)
    variants = (
        {tuple(_lens_entries(frame).items()): None for frame in table.tables("frames")}
        if table.has("frames")
        else {}
    )
    common.check_camera_count(len(variants))
    lenses = dict.fromkeys(
        _intrinsics(CalibTable(shared | dict(overrides)), size) for overrides in variants or [()]
    )
    return {f"cam{index}": Calibration(intrinsics=lens) for index, lens in enumerate(lenses)}


def _lens_entries(table: CalibTable) -> dict[str, str]:
    lens_fields.check_no_unread_distortion(table, _KEYS, check_lists=False)
    return {key: table.text(key) for key in _KEYS if table.has(key)}


def _focal(table: CalibTable, axis: str, side: float) -> float | None:
    if table.has(f"fl_{axis}"):
        return table.number(f"fl_{axis}")
    key = f"camera_angle_{axis}"
    if not table.has(key):
        return None
    angle = table.number(key)
    if not 1e-6 < angle < math.pi:
        raise InputError(f"{key} must be in radians, between 0 and pi, not {angle:g}.")
    return side / 2 / math.tan(angle / 2)


def _intrinsics(table: CalibTable, size: Size | None) -> Intrinsics:
    if not table.has(*_FOCAL):
        raise InputError("it has neither fl_x nor camera_angle_x; add one.")
    width, height = common.image_size(table, size)
    focals = [each for each in (_focal(table, "x", width), _focal(table, "y", height)) if each is not None]
    center = table.number("cx", default=width / 2), table.number("cy", default=height / 2)
    projection = common.from_half_pixel_centers((focals[0], focals[-1], *center))
    return common.make_intrinsics((width, height), projection, *_lens(table))


def _lens(table: CalibTable) -> tuple[str, list[float]]:
    name = table.text("camera_model", default="OPENCV").upper()
    rational = [table.number(key, default=0.0) for key in common.OPENCV_ORDER]
    k1, k2, p1, p2, k3, k4, k5, k6 = rational
    if name not in _PERSPECTIVE + _FISHEYE:
        raise common.unsupported_model(name, "OPENCV or OPENCV_FISHEYE")
    if name in _FISHEYE or table.flag("is_fisheye"):
        if p1 or p2 or k5 or k6:
            raise common.unsupported_model(f"{name} with p1, p2, k5 or k6", "k1 to k4 alone")
        return "equidistant", [k1, k2, k3, k4]
    if name == "FULL_OPENCV":
        return "rational_polynomial", rational
    if k4 or k5 or k6:  # Here k4 would multiply the eighth power of the radius, unlike OpenCV's.
        raise common.unsupported_model(f"{name} with k4", "k1, k2, k3, p1 and p2 alone")
    return ("plumb_bob", [k1, k2, p1, p2, k3]) if any(rational) else ("pinhole", [])
