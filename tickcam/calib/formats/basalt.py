"""Basalt's calibration.json."""

import numpy as np

from tickcam.calib.calibration import Calibration
from tickcam.calib.formats import common
from tickcam.calib.formats.common import Cameras, Size
from tickcam.calib.formats.table import CalibTable
from tickcam.calib.intrinsics import Intrinsics
from tickcam.errors import InputError
from tickcam.geometry import transforms

# For each camera type: tickcam's lens model, and the keys of its coefficients in tickcam's order.
_TYPES = {
    "pinhole": ("pinhole", ()),
    "kb4": ("equidistant", ("k1", "k2", "k3", "k4")),
    "pinhole-radtan8": ("rational_polynomial", common.OPENCV_ORDER),
    "ds": ("double_sphere", ("xi", "alpha")),
    "ucm": ("double_sphere", ("alpha",)),
}


def matches(table: CalibTable) -> bool:
    return table.has("value0")


def read(table: CalibTable, size: Size | None) -> Cameras:
    rig = table.table("value0")
    count = len(rig.items("intrinsics"))
    common.check_camera_count(count)
    sizes = rig.items("resolution") if rig.has("resolution") else [None] * count
    poses = [_pose(each) for each in rig.tables("T_imu_cam")] if rig.has("T_imu_cam") else [None] * count
    if not count == len(sizes) == len(poses):
        raise InputError("intrinsics, resolution and T_imu_cam must each have one entry for each camera.")
    shift_s = rig.number("cam_time_offset_ns") / 1e9 if rig.has("cam_time_offset_ns") else None
    return {
        f"cam{index}": Calibration(
            intrinsics=_intrinsics(camera, common.image_size(CalibTable({"resolution": sizes[index]}), size)),
            T_rig_camera=poses[index],
            time_shift_s=shift_s,
        )
        for index, camera in enumerate(rig.tables("intrinsics"))
    }


def _pose(table: CalibTable) -> np.ndarray:
    pose = [table.number(key) for key in ("px", "py", "pz", "qw", "qx", "qy", "qz")]
    if not 0.9 < np.hypot.reduce(pose[3:]) < 1.1:
        raise InputError(f"{table.key_path} must have a quaternion of length 1.")
    return transforms.transform_from_pose(pose)


def _intrinsics(camera: CalibTable, size: Size) -> Intrinsics:
    kind = camera.text("camera_type").lower()
    values = camera.table("intrinsics")
    if kind not in _TYPES:
        raise common.unsupported_model(kind, f"one of {', '.join(_TYPES)}")
    model, keys = _TYPES[kind]
    distortion = [values.number(key) for key in keys]
    if kind == "ucm":  # The unified camera model is the double sphere with xi = 0.
        distortion.insert(0, 0.0)
    return common.make_intrinsics(size, map(values.number, ("fx", "fy", "cx", "cy")), model, distortion)
