"""Basalt's calibration.json."""

import numpy as np

from tickcam.calib import frames
from tickcam.calib.files import terms
from tickcam.calib.files.calibration import Calibration
from tickcam.calib.files.table import Table
from tickcam.calib.files.terms import Cameras, Size
from tickcam.calib.intrinsics import Intrinsics
from tickcam.errors import InputError

# Each camera type: our model, and the keys of its distortion in our order.
_TYPES = {
    "pinhole": ("pinhole", ()),
    "kb4": ("equidistant", ("k1", "k2", "k3", "k4")),
    "pinhole-radtan8": ("rational_polynomial", terms.OPENCV_ORDER),
    "ds": ("double_sphere", ("xi", "alpha")),
    "ucm": ("double_sphere", ("alpha",)),
}


def is_basalt(table: Table) -> bool:
    return table.has("value0")


def read(table: Table, size: Size | None) -> Cameras:
    rig = table.table("value0")
    count = len(rig.items("intrinsics"))
    terms.check_count(count)
    sizes = rig.items("resolution") if rig.has("resolution") else [None] * count
    poses = [_pose(each) for each in rig.tables("T_imu_cam")] if rig.has("T_imu_cam") else [None] * count
    if not count == len(sizes) == len(poses):
        raise InputError("intrinsics, resolution and T_imu_cam must each have one entry for each camera.")
    shift_s = rig.number("cam_time_offset_ns") / 1e9 if rig.has("cam_time_offset_ns") else None
    return {
        f"cam{index}": Calibration(
            intrinsics=_intrinsics(camera, terms.image_size(Table({"resolution": sizes[index]}), size)),
            T_rig_camera=poses[index],
            time_shift_s=shift_s,
        )
        for index, camera in enumerate(rig.tables("intrinsics"))
    }


def _pose(table: Table) -> np.ndarray:
    pose = [table.number(key) for key in ("px", "py", "pz", "qw", "qx", "qy", "qz")]
    if not 0.9 < np.hypot.reduce(pose[3:]) < 1.1:
        raise InputError(f"{table.place} must have a quaternion of length 1.")
    return frames.transform_from_pose(pose)


def _intrinsics(camera: Table, size: Size) -> Intrinsics:
    kind, values = camera.text("camera_type").lower(), camera.table("intrinsics")
    if kind not in _TYPES:
        raise terms.cannot_draw(kind, f"one of {', '.join(_TYPES)}")
    model, keys = _TYPES[kind]
    distortion = [values.number(key) for key in keys]
    if kind == "ucm":  # The double sphere whose spheres coincide.
        distortion.insert(0, 0.0)
    return terms.make_intrinsics(size, map(values.number, ("fx", "fy", "cx", "cy")), model, distortion)
