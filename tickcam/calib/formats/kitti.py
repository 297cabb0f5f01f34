"""KITTI's calib.txt, and the calib_cam_to_cam.txt of its raw recordings."""

import re

import numpy as np

from tickcam.calib import parsing
from tickcam.calib.calibration import Calibration
from tickcam.calib.formats import common
from tickcam.calib.formats.common import Cameras, Size
from tickcam.calib.formats.table import CalibTable
from tickcam.errors import InputError
from tickcam.geometry import transforms

_PROJECTION_LINE = re.compile(r"^[ \t]*P(0|_rect_0\d):?[ \t]+[-+.\d]", re.IGNORECASE | re.MULTILINE)
_LINE = re.compile(r"^[ \t]*(\w+):?[ \t]+(\S.*)", re.MULTILINE)  # Some of its files leave out the colon.


def matches(text: str) -> bool:
    return bool(_PROJECTION_LINE.search(text))


def read(text: str, size: Size | None) -> Cameras:
    try:
        table = CalibTable(parsing.dict_without_duplicates(_LINE.findall(text)))
    except ValueError as error:
        raise InputError(f"{error}.") from None
    cameras = {f"cam{n}": _raw_camera(table, n, size) for n in range(10) if table.has(f"K_0{n}")}
    suffix = "_rect" if cameras else ""
    # Every P projects from the rectified frame of camera 0.
    T_rig_rectified = np.eye(4)
    if cameras and table.has("R_rect_00"):
        rotation = table.numbers("R_rect_00", count=9)
        T_rig_rectified = transforms.invert(common.rigid_transform(rotation, transforms.ORIGIN, "R_rect_00"))
    for n in range(10):
        if table.has(f"P{n}", f"P_rect_0{n}"):
            cameras[f"cam{n}{suffix}"] = _rectified_camera(table, n, size, T_rig_rectified)
    return cameras


def _size(table: CalibTable, key: str, given: Size | None) -> Size:
    stated = {"resolution": table.numbers(key, count=2).tolist()} if table.has(key) else {}
    return common.image_size(CalibTable(stated), given)


def _raw_camera(table: CalibTable, n: int, size: Size | None) -> Calibration:
    size = _size(table, f"S_0{n}", size)
    projection = common.read_camera_matrix(table, (f"K_0{n}",), size[1])
    lens = common.make_intrinsics(
        size, projection, *common.convert_distortion("plumb_bob", table.numbers(f"D_0{n}"))
    )
    rotation = table.numbers(f"R_0{n}", count=9)
    offset = table.numbers(f"T_0{n}", count=3)
    return Calibration(
        intrinsics=lens, T_rig_camera=transforms.invert(common.rigid_transform(rotation, offset, f"R_0{n}"))
    )


def _rectified_camera(
    table: CalibTable, n: int, size: Size | None, T_rig_rectified: np.ndarray
) -> Calibration:
    size = _size(table, f"S_rect_0{n}", size)
    P = table.numbers(f"P{n}", f"P_rect_0{n}", count=12).reshape(3, 4)
    lens = common.make_intrinsics(
        size, common.read_camera_matrix(CalibTable({"P": P[:, :3].tolist()}), ("P",), size[1])
    )
    position = -np.linalg.solve(P[:, :3], P[:, 3])
    T_rectified_camera = transforms.transform_from_pose((*position, *transforms.IDENTITY_QUAT))
    return Calibration(intrinsics=lens, T_rig_camera=T_rig_rectified @ T_rectified_camera)
