"""Files with no fixed layout: ROS camera_info, OpenCV's FileStorage, and what people's scripts write."""

import dataclasses
import re
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from tickcam.calib.calibration import Calibration
from tickcam.calib.formats import common, lens_fields
from tickcam.calib.formats.common import Cameras, Size
from tickcam.calib.formats.table import CalibTable, normalize_key
from tickcam.calib.intrinsics import Intrinsics, resized
from tickcam.calib.rectification import Rectification, rectification_from_matrices, rescale_rectification
from tickcam.calib.stereo import BASELINE_PLAUSIBLE_MAX_M
from tickcam.errors import InputError, suggest
from tickcam.geometry import transforms

# A camera's fields may lie as deep as {"cameras": {serial: {"color": {"intrinsics": fields}}}}.
NESTING_MAX = 4

_RECTIFICATION = ("rectification_matrix", "rectification", "R")
_PROJECTION = ("projection_matrix", "projection", "P")
_SIDES = {"left": ("1", "left", "l"), "right": ("2", "right", "r")}
_METERS_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001}


class _CameraEntry(NamedTuple):
    """The mappings of a file that describe one camera."""

    keys: tuple[str, ...]  # The keys that lead to it from the top of the file.
    tables: list[CalibTable]  # Mappings that describe only this camera, innermost first.
    shared: list[CalibTable]  # Mappings that also contain other cameras.


def matches(table: CalibTable) -> bool:
    return bool(_find_cameras(_group_by_side(table), (), set()))


def read(table: CalibTable, size: Size | None) -> Cameras:
    cameras: Cameras = {}
    for entry in _find_cameras(_group_by_side(table), (), set()):
        name = _name(entry)
        cameras[".".join(entry.keys) if name in cameras else name] = _camera(entry, size)
    if len(cameras) != 2 or not table.has("R", "T"):
        return cameras
    left, right = sorted(cameras, key=lambda name: "right" in name.lower())
    poses = {left: np.eye(4), right: transforms.invert(_T_right_left(table))}
    return {name: dataclasses.replace(cameras[name], T_rig_camera=pose) for name, pose in poses.items()}


def _group_by_side(table: CalibTable) -> CalibTable:
    """Gather a pair's keys, such as `K1` and `mtx_right`, into the mappings `left` and `right`."""
    rest = dict(table.content)
    written = {normalize_key(key): key for key in rest}
    sides: dict[str, dict[str, Any]] = {}
    for side, suffixes in _SIDES.items():
        sides[side] = {}
        for key in (*lens_fields.LENS_KEYS, *_RECTIFICATION, *_PROJECTION):
            for form in (side + key, *(key + suffix for suffix in suffixes)):
                if written.get(normalize_key(form)) in rest:
                    sides[side][key] = rest.pop(written[normalize_key(form)])
    is_pair = all(lens_fields.has_projection(CalibTable(fields)) for fields in sides.values())
    return CalibTable(rest | sides) if is_pair else table


def _find_cameras(table: CalibTable, keys: tuple[str, ...], seen: set[int]) -> list[_CameraEntry]:
    """Search depth first for mappings with a camera matrix or focal lengths."""
    if lens_fields.has_projection(table):
        return [_CameraEntry(keys, lens_fields.with_lens_groups(table), [])]
    if len(keys) == NESTING_MAX or id(table.content) in seen:  # YAML aliases repeat mappings.
        return []
    seen.add(id(table.content))
    entries: list[_CameraEntry] = []
    rest = {str(key): value for key, value in table.content.items()}
    for key, value in list(rest.items()):
        for name, child in _child_tables(key, value, table.key_path):
            if cameras := _find_cameras(child, (*keys, name), seen):
                entries += cameras
                common.check_camera_count(len(entries))
                rest.pop(key, None)
    surrounding = lens_fields.with_lens_groups(CalibTable(rest, table.key_path)) if entries else []
    for camera in entries:
        (camera.tables if len(entries) == 1 else camera.shared).extend(surrounding)
    return entries


def _child_tables(key: str, value: Any, key_path: str) -> list[tuple[str, CalibTable]]:
    """Return a mapping, or each mapping of a list, with a name."""
    key_path = f"{key_path}.{key}".lstrip(".")
    if isinstance(value, dict):
        return [(key, CalibTable(value, key_path))]
    if not (isinstance(value, list) and value and isinstance(value[0], dict)):
        return []
    common.check_camera_count(len(value))
    members = [CalibTable(each, f"{key_path}[{n}]") for n, each in enumerate(value) if isinstance(each, dict)]
    return [(each.text("name", default=f"cam{n}"), each) for n, each in enumerate(members)]


def _name(entry: _CameraEntry) -> str:
    words = (
        re.sub("(?i)_?intrinsics?$", "", key) for key in entry.keys if not lens_fields.is_lens_group(key)
    )
    if name := ".".join(word for word in words if word and normalize_key(word) != "cameras"):
        return name
    for table in entry.tables:
        if table.has("camera_name"):
            return table.text("camera_name")
        if table.has("header") and table.table("header").has("frame_id"):
            return table.table("header").text("frame_id")
    return "cam0"


def _camera(entry: _CameraEntry, size: Size | None) -> Calibration:
    table = entry.tables[0]
    full_sensor = lens_fields.read_lens(entry.tables, size, entry.shared)
    lens = _apply_roi_and_binning(table, full_sensor)
    stated = _rectification(table)
    posed = [each for each in entry.tables if each.has("extrinsicRotation")]
    return Calibration(
        intrinsics=lens,
        rectification=stated and rescale_rectification(stated, full_sensor, lens),
        T_rig_camera=_T_imu_camera(posed[0]) if posed else None,
    )


def _T_imu_camera(table: CalibTable) -> np.ndarray:
    """VINS-Mono keeps the camera's pose beside its lens."""
    rotation = table.numbers("extrinsicRotation", count=9)
    return common.rigid_transform(
        rotation, table.numbers("extrinsicTranslation", count=3), "extrinsicRotation"
    )


def _rectification(table: CalibTable) -> Rectification | None:
    """Return ROS's R and P, if valid. Drivers without them write zeros, and some scripts' P is K [R T]."""
    key = next(filter(table.has_array, _PROJECTION), None)
    if key is None:
        return None
    P = table.numbers(key)
    if len(P) != 12 or min(P[0], P[5]) <= 0 or P[[1, 4, 8, 9]].any() or P[10] != 1:
        return None
    R = table.numbers(*_RECTIFICATION, count=9) if table.has(*_RECTIFICATION) else np.zeros(9)
    R = R if R.any() else np.eye(3)
    common.rigid_transform(R, transforms.ORIGIN, _RECTIFICATION[0])  # Raises unless R is a rotation.
    return rectification_from_matrices(R, P)


def _apply_roi_and_binning(table: CalibTable, lens: Intrinsics) -> Intrinsics:
    """A ROS message calibrates the whole sensor. Return the intrinsics of its cropped and binned images."""
    roi = next((child for key, child in table.children() if normalize_key(key) == "roi"), None)
    if roi and roi.has("x_offset") and roi.number("width", default=0):
        center = lens.cx - roi.number("x_offset"), lens.cy - roi.number("y_offset")
        size = roi.number("width"), roi.number("height")
        lens = common.make_intrinsics(size, (lens.fx, lens.fy, *center), lens.model, lens.distortion)
    across, down = (max(int(table.number(key, default=1)), 1) for key in ("binning_x", "binning_y"))
    if across == down == 1:
        return lens
    width, height = lens.width // across, lens.height // down
    return resized(replace(lens, width=width * across, height=height * down), width, height)


def _T_right_left(table: CalibTable) -> np.ndarray:
    values = table.numbers("R")
    rotation = transforms.rotation_from_rotvec(values) if len(values) == 3 else table.numbers("R", count=9)
    offset = table.numbers("T", count=3)
    unit = table.text("T_unit", default="").lower()
    if unit and unit not in _METERS_PER_UNIT:
        raise InputError(f"unknown T_unit {unit!r}. {suggest(unit, _METERS_PER_UNIT)}")
    baseline = np.linalg.norm(offset)
    if not unit and baseline > BASELINE_PLAUSIBLE_MAX_M:
        raise InputError(
            f"T puts the two cameras {baseline:g} m apart, so it may be in the unit of the board's squares. "
            "Add `T_unit: mm`, `cm` or `m`, or give T in metres."
        )
    return common.rigid_transform(rotation, offset * _METERS_PER_UNIT[unit or "m"], "R")
