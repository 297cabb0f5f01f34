"""The settings files of ORB-SLAM 2 and 3, and of VINS-Fusion."""

import dataclasses
from collections.abc import Callable

import numpy as np

from tickcam.calib.calibration import Calibration, as_rigid_transform
from tickcam.calib.formats import lens_fields, opencv
from tickcam.calib.formats.common import Cameras, Size
from tickcam.calib.formats.table import CalibTable
from tickcam.geometry import transforms


def matches_orb_slam(table: CalibTable) -> bool:
    return table.has("Camera.fx", "Camera1.fx") and any("." in str(key) for key in table.content)


def read_orb_slam(table: CalibTable, size: Size | None) -> Cameras:
    if table.has("LEFT.K"):  # ORB-SLAM2's raw pair. Its `Camera` keys describe the rectified images.
        return opencv.read(CalibTable(_with_prefix(table, "left.", "right.")), size)
    common = _section(table, "Camera")
    model = "equidistant" if common.flag("bFishEye") else common.text("type", default="")
    first_table = _section(table, "Camera1") if table.has("Camera1.fx") else common
    first = lens_fields.read_lens([first_table], size, [common], model)
    T_body_first = _transform(table, "IMU.T_b_c1", "Tbc")
    T_first_second = _T_first_second(table, first.fx)
    if table.has("Camera2.fx"):
        second = lens_fields.read_lens([_section(table, "Camera2")], size, [common], model)
    elif T_first_second is not None:
        second = first
    else:
        return {"cam0": Calibration(intrinsics=first, T_rig_camera=T_body_first)}
    T_body_second = None
    if T_first_second is not None:
        T_body_first = np.eye(4) if T_body_first is None else T_body_first
        T_body_second = T_body_first @ T_first_second
    return {
        "left": Calibration(intrinsics=first, T_rig_camera=T_body_first),
        "right": Calibration(intrinsics=second, T_rig_camera=T_body_second),
    }


def _with_prefix(table: CalibTable, *prefixes: str) -> dict[str, object]:
    return {str(key): value for key, value in table.content.items() if str(key).lower().startswith(prefixes)}


def _section(table: CalibTable, name: str) -> CalibTable:
    entries = _with_prefix(table, f"{name.lower()}.")
    return CalibTable({key.partition(".")[2]: value for key, value in entries.items()}, name)


def _transform(table: CalibTable, *keys: str) -> np.ndarray | None:
    if not table.has(*keys):
        return None
    numbers = table.numbers(*keys)
    return as_rigid_transform(np.append(numbers, (0, 0, 0, 1)) if len(numbers) == 12 else numbers, keys[0])


def _T_first_second(table: CalibTable, fx: float) -> np.ndarray | None:
    if table.has("Stereo.T_c1_c2", "Tlr"):
        return _transform(table, "Stereo.T_c1_c2", "Tlr")
    # An RGB-D camera has a baseline too, but no second camera.
    if table.has("DepthMapFactor", "RGBD.DepthMapFactor") or not table.has("Stereo.b", "Camera.bf"):
        return None
    baseline_m = table.number("Stereo.b") if table.has("Stereo.b") else table.number("Camera.bf") / fx
    return transforms.transform_from_pose((baseline_m, 0, 0, *transforms.IDENTITY_QUAT))


def matches_vins_fusion(table: CalibTable) -> bool:
    return table.has("cam0_calib")


def read_vins_fusion(table: CalibTable, read_file: Callable[[str], Cameras]) -> Cameras:
    """The file has the poses, and refers to a calibration file for each lens, which `read_file` reads."""
    cameras = {}
    for name in ("cam0", "cam1")[: int(table.number("num_of_cam", default=2))]:
        if table.has(f"{name}_calib"):
            camera, *_ = read_file(table.text(f"{name}_calib")).values()
            cameras[name] = dataclasses.replace(camera, T_rig_camera=_transform(table, f"body_T_{name}"))
    return cameras
