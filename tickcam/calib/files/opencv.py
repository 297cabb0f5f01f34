"""Files built around a camera matrix: ROS camera_info, and OpenCV's FileStorage for one camera or a pair."""

import numpy as np
from msgspec.structs import replace

from tickcam.calib import frames
from tickcam.calib.files import terms
from tickcam.calib.files.calibration import Calibration, rigid
from tickcam.calib.files.table import Table
from tickcam.calib.files.terms import Cameras, Size
from tickcam.calib.intrinsics import Intrinsics, resized

# FileStorage leaves the keys to its user. These are ROS's, and those of OpenCV's samples and tutorials.
_MATRIX = ("camera_matrix", "K", "M", "mtx", "intrinsic_matrix")
_DISTORTION = (
    *("distortion_coefficients", "D", "dist_coeffs", "dist_coeff", "dist_coefs"),
    *("distortion_coeffs", "distortion", "dist"),
)
# OpenCV measures a baseline in the unit of the board's squares, which is often the millimetre.
BASELINE_PLAUSIBLE_MAX_M = 2.0


def _of_side(keys: tuple[str, ...], number: int, side: str) -> tuple[str, ...]:
    return tuple(form for key in keys for form in (f"{key}{number}", key + side, side + key, key + side[0]))


def is_single(table: Table) -> bool:
    return table.has(*_MATRIX)


def is_pair(table: Table) -> bool:
    return table.has(*_of_side(_MATRIX, 1, "left")) and not table.has("fx", "fl_x", "frames")


def read_single(table: Table, size: Size | None) -> Cameras:
    name = table.text("camera_name", default="")
    if not name and table.has("header"):
        name = table.table("header").text("frame_id", default="")
    intrinsics = _as_published(table, _intrinsics(table, _MATRIX, _DISTORTION, size))
    return {name or "cam0": Calibration(intrinsics=intrinsics)}


def read_pair(table: Table, size: Size | None) -> Cameras:
    poses = (np.eye(4), frames.invert(_T_right_left(table))) if table.has("R", "T") else (None, None)
    cameras = {}
    for number, side in enumerate(("left", "right"), 1):
        lens = _intrinsics(table, _of_side(_MATRIX, number, side), _of_side(_DISTORTION, number, side), size)
        cameras[side] = Calibration(intrinsics=lens, T_rig_camera=poses[number - 1])
    return cameras


def _intrinsics(
    table: Table, matrix: tuple[str, ...], distortion: tuple[str, ...], size: Size | None
) -> Intrinsics:
    size = terms.image_size(table, size)
    projection = terms.focal_and_centre(table, matrix, size[1])
    model = table.text("distortion_model", default="")
    if table.has("intrinsic_matrix") and not table.has(*distortion):  # Open3D's has no distortion.
        return terms.make_intrinsics(size, projection)
    coefficients = table.numbers(*distortion)
    if not model and len(coefficients) == 4 and coefficients.any() and not table.has("fisheye_model"):
        terms.warn(
            "The calibration has four distortion coefficients and names no model, so they are read as "
            "k1 k2 p1 p2. Add `distortion_model: equidistant` if cv2.fisheye made them, else `plumb_bob`."
        )
    model = model or ("equidistant" if table.flag("fisheye_model") else "plumb_bob")
    return terms.make_intrinsics(size, projection, *terms.named_lens(model, coefficients))


def _as_published(table: Table, lens: Intrinsics) -> Intrinsics:
    """A ROS message describes the whole sensor, and then the window and binning of its images."""
    if table.has("roi") and (roi := table.table("roi")).number("width", default=0):
        centre = lens.cx - roi.number("x_offset"), lens.cy - roi.number("y_offset")
        size = roi.number("width"), roi.number("height")
        lens = terms.make_intrinsics(size, (lens.fx, lens.fy, *centre), lens.model, lens.distortion)
    across, down = (max(int(table.number(key, default=1)), 1) for key in ("binning_x", "binning_y"))
    if across == down == 1:
        return lens
    width, height = lens.width // across, lens.height // down
    return resized(replace(lens, width=width * across, height=height * down), width, height)


def _T_right_left(table: Table) -> np.ndarray:
    T = np.eye(4)
    if len(turn := table.numbers("R")) == 3:  # A rotation vector.
        half = np.linalg.norm(turn) / 2
        T[:3, :3] = frames.rotation_from_quat((np.cos(half), *(turn * np.sinc(half / np.pi) / 2)))
    else:
        T[:3, :3] = table.numbers("R", count=9).reshape(3, 3)
    T[:3, 3] = table.numbers("T", count=3)
    if (baseline := np.linalg.norm(T[:3, 3])) > BASELINE_PLAUSIBLE_MAX_M:
        terms.warn(f"T puts the two cameras {baseline:g} m apart. If it is in another unit, make it metres.")
    return rigid(T, "R")
