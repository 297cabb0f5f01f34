"""A Stereolabs ZED's factory calibration, SN<serial>.conf."""

import numpy as np

from tickcam.calib.calibration import Calibration
from tickcam.calib.formats import common, lens_fields
from tickcam.calib.formats.common import Cameras, Size
from tickcam.calib.formats.table import CalibTable
from tickcam.geometry import transforms

# Each mode crops the sensor differently and has its own section. The default is the first that a file has.
_MODES = {
    "HD": (1280, 720),
    "FHD1200": (1920, 1200),
    "FHD": (1920, 1080),
    "2K": (2208, 1242),
    "QHDPLUS": (3200, 1800),
    "SVGA": (960, 600),
    "VGA": (672, 376),
}


def _modes_in(table: CalibTable) -> list[str]:
    return [mode for mode in _MODES if table.has(f"LEFT_CAM_{mode}")]


def matches(table: CalibTable) -> bool:
    return bool(_modes_in(table))


def read(table: CalibTable, size: Size | None) -> Cameras:
    modes = _modes_in(table)
    mode = next((each for each in modes if _MODES[each] == size), modes[0])
    poses = {"left": np.eye(4), "right": transforms.invert(_T_right_left(table.table("STEREO"), mode))}
    cameras = {}
    for side, T_rig_camera in poses.items():
        projection = table.table(f"{side.upper()}_CAM_{mode}")
        # The SDK prefers this section, if present, to the shorter model listed with the focal lengths.
        distortion = table.table(f"{side}_DISTO") if table.has(f"{side}_DISTO") else projection
        is_fisheye = distortion.has("k4") and not distortion.has("p1")
        focal_and_center = CalibTable({key: projection.number(key) for key in ("fx", "fy", "cx", "cy")})
        lens = lens_fields.read_lens(
            [distortion, focal_and_center], _MODES[mode], model="equidistant" if is_fisheye else "pinhole"
        )
        cameras[side] = Calibration(intrinsics=lens, T_rig_camera=T_rig_camera)
    return cameras


def _T_right_left(stereo: CalibTable, mode: str) -> np.ndarray:
    """RX, CV (the convergence) and RZ form a rotation vector. Lengths are in millimetres."""
    rx, ry, rz, ty, tz = (
        stereo.number(f"{key}_{mode}", key, default=0.0) for key in ("RX", "CV", "RZ", "TY", "TZ")
    )
    offset_mm = np.array([-stereo.number("Baseline"), ty, tz])
    return common.rigid_transform(transforms.rotation_from_rotvec((rx, ry, rz)), offset_mm / 1000, "STEREO")
