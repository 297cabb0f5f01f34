"""Kalibr's camchain, and EuRoC's sensor.yaml, which describes one camera with the same keys."""

import re

import numpy as np

from tickcam.calib.calibration import Calibration, as_rigid_transform
from tickcam.calib.formats import common, lens_fields
from tickcam.calib.formats.common import Cameras, Size
from tickcam.calib.formats.table import CalibTable
from tickcam.calib.intrinsics import Intrinsics
from tickcam.errors import InputError
from tickcam.geometry import transforms

_DISTORTION = ("distortion_coeffs", "distortion_coefficients")
_SUPPORTED = "pinhole-radtan, pinhole-equi, omni-radtan, omni-none or ds-none"


def matches_sensor(table: CalibTable) -> bool:
    """Here `intrinsics` is a short list of numbers. In other formats it is a camera matrix or a mapping."""
    if not (table.has_array("intrinsics") and table.has("camera_model", "distortion_model")):
        return False
    return len(table.numbers("intrinsics")) != 9


def matches_chain(table: CalibTable) -> bool:
    return any(matches_sensor(child) for _, child in table.children())


def read_sensor(table: CalibTable, size: Size | None) -> Cameras:
    return {"cam0": _camera(table, size, _T_body_camera(table))}


def read_chain(table: CalibTable, size: Size | None) -> Cameras:
    # `cam0` is a key of the format, in any letter case. Any other is a name that the user chose.
    links = {
        key.lower() if re.fullmatch(r"cam\d+", key.lower()) else key: child
        for key, child in table.children()
        if child.has("intrinsics", "camera_model")
    }
    # `T_cn_cnm1` refers to the previous number, not the previous entry: YAML writers put cam10 before cam2.
    numbered = all(re.fullmatch(r"cam\d+", name) for name in links)
    order = sorted(links, key=lambda name: (len(name), name)) if numbered else list(links)
    poses = dict(zip(order, _poses([links[name] for name in order]), strict=True))
    return {name: _camera(link, size, poses[name]) for name, link in links.items()}


def _transform(table: CalibTable, key: str) -> np.ndarray:
    return as_rigid_transform(table.numbers(key, count=16), f"{table.key_path}.{key}".lstrip("."))


def _T_body_camera(table: CalibTable) -> np.ndarray | None:
    if table.has("T_cam_imu"):
        return transforms.invert(_transform(table, "T_cam_imu"))
    return next((_transform(table, key) for key in ("T_imu_cam", "T_BS") if table.has(key)), None)


def _poses(links: list[CalibTable]) -> list[np.ndarray | None]:
    """Return each `T_rig_camera`: in the IMU's frame if the first camera has that, else in its own."""
    poses = [_T_body_camera(link) for link in links]
    if poses[0] is None and any(link.has("T_cn_cnm1") for link in links[1:]):
        poses = [np.eye(4), *[None] * (len(links) - 1)]
    for index, link in enumerate(links[1:], 1):
        T_rig_previous = poses[index - 1]
        if poses[index] is None and T_rig_previous is not None and link.has("T_cn_cnm1"):
            poses[index] = T_rig_previous @ transforms.invert(_transform(link, "T_cn_cnm1"))
    return poses


def _camera(table: CalibTable, size: Size | None, T_rig_camera: np.ndarray | None) -> Calibration:
    return Calibration(
        intrinsics=_intrinsics(table, common.image_size(table, size)),
        T_rig_camera=T_rig_camera,
        time_shift_s=table.number("timeshift_cam_imu") if table.has("timeshift_cam_imu") else None,
    )


def _intrinsics(table: CalibTable, size: Size) -> Intrinsics:
    projection = table.text("camera_model", default="pinhole").lower()
    coefficients = table.numbers(*_DISTORTION) if table.has(*_DISTORTION) else np.zeros(0)
    distortion = table.text("distortion_model", default=None if coefficients.any() else "none").lower()
    if projection not in ("pinhole", "omni", "ds") or distortion == "fov":
        raise common.unsupported_model(f"{projection}-{distortion}", _SUPPORTED)
    if distortion != "none" and not table.has(*_DISTORTION):
        raise InputError(f"{table.key_path or 'it'} has no distortion_coeffs; add them.")
    if not coefficients.any():
        lens_fields.check_no_unread_distortion(table, ("intrinsics", *_DISTORTION))
    model, lens = common.convert_distortion(distortion, coefficients)
    if projection == "pinhole":
        return common.make_intrinsics(size, table.numbers("intrinsics", count=4), model, lens)
    if projection == "omni" and model in ("pinhole", "plumb_bob") and not any(lens[4:]):
        xi, *rest = table.numbers("intrinsics", count=5)
        return common.make_intrinsics(size, rest, "mei", (xi, *(lens[:4] or (0, 0, 0, 0))))
    if projection == "ds" and not any(lens):
        xi, alpha, *rest = table.numbers("intrinsics", count=6)
        return common.make_intrinsics(size, rest, "double_sphere", (xi, alpha))
    raise common.unsupported_model(f"{projection}-{distortion}", _SUPPORTED)
