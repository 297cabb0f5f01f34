"""Helpers for the format readers: image sizes, camera matrices, and other tools' names for lens models."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from tickcam.calib.calibration import Calibration, as_rigid_transform
from tickcam.calib.formats.table import CalibTable
from tickcam.calib.intrinsics import Intrinsics
from tickcam.calib.lens import lens_of
from tickcam.errors import InputError

Size = tuple[float, float]  # (width, height)
Cameras = dict[str, Calibration]

# A reconstruction may have a camera for each photograph.
CAMERAS_MAX = 20_000
# A term that tickcam lacks is ignored if it moves no pixel further than this. Otherwise it is an error.
SKEW_SHIFT_MAX_PX = 0.05
TANGENTIAL_SHIFT_MAX_PX = 0.1

OPENCV_ORDER = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")

_WIDTH = ("image_width", "width", "w", "img_width", "frame_width")
_HEIGHT = ("image_height", "height", "h", "img_height", "frame_height")
SIZE_PAIR_KEYS = ("resolution", "image_size", "img_size", "frame_size", "DIM")
SIZE_KEYS = (*_WIDTH, *_HEIGHT, *SIZE_PAIR_KEYS)

# Other tools' names for each lens model, without case or punctuation.
_MODEL_NAMES = {
    "pinhole": ("none", "pinhole"),
    # RealSense's SDK applies all three of its Brown-Conrady models in the same direction, ray to pixel.
    "plumb_bob": (
        *("plumbbob", "rationalpolynomial", "radtan", "radialtangential", "opencv"),
        *("brownconrady", "modifiedbrownconrady", "inversebrownconrady"),
    ),
    "equidistant": (
        *("equidistant", "equi", "fisheye", "opencvfisheye"),
        *("kannalabrandt", "kannalabrandt4", "kannalabrandt8", "kb4"),
    ),
}


def unsupported_model(model: str, choices: str) -> InputError:
    return InputError(f"tickcam cannot draw the lens model {model!r}. Calibrate with {choices} instead.")


def check_camera_count(count: int) -> None:
    if count > CAMERAS_MAX:
        raise InputError(f"it holds more than {CAMERAS_MAX:,} cameras; keep those that you need.")


def _size_pair_key(table: CalibTable) -> str | None:
    """Return the key that holds (width, height), skipping any that holds a mapping or a word like `HD`."""
    return next(filter(table.has_array, SIZE_PAIR_KEYS), None)


def has_image_size(table: CalibTable) -> bool:
    return table.has(*_WIDTH, *_HEIGHT) or _size_pair_key(table) is not None


def image_size(table: CalibTable, given: Size | None) -> Size:
    """Return the size that the file states, or else the one that the user gave."""
    if table.has(*_WIDTH, *_HEIGHT):
        stated = table.number(*_WIDTH), table.number(*_HEIGHT)
    elif key := _size_pair_key(table):
        stated = tuple(table.numbers(key, count=2))
    else:
        stated = 0, 0
    if any(stated):
        return stated
    if given is None:
        raise InputError(
            "it states no image size. Give the size that the camera was calibrated at: "
            "size=(width, height), or `size: [width, height]` in a rig file."
        )
    return given


def check_size_order(table: CalibTable, size: Size, center: Sequence[float]) -> None:
    """Reject a size that a script took from an array's shape, which has the height first."""
    if table.has(*_WIDTH):
        return
    key = _size_pair_key(table)
    if key is None:
        return
    middle = np.divide(size, 2)
    off_center = np.abs(middle - center).sum()
    off_swapped = np.abs(middle[::-1] - center).sum()
    if off_center > 3 * off_swapped and off_center > min(size) / 10:
        raise InputError(
            f"by its principal point, {key} seems to be (height, width). Give `width` and `height` instead."
        )


def rigid_transform(rotation: ArrayLike, offset: ArrayLike, name: str) -> np.ndarray:
    T = np.eye(4)
    T[:3, :3] = np.reshape(rotation, (3, 3))
    T[:3, 3] = offset
    return as_rigid_transform(T, name)


def read_camera_matrix(table: CalibTable, keys: tuple[str, ...], height: float) -> tuple[float, ...]:
    """Return fx, fy, cx and cy from a 3x3 camera matrix."""
    K = table.numbers(*keys, count=9).reshape(3, 3)
    if not K.any():
        raise InputError("its camera matrix is all zeros, which means uncalibrated. Calibrate the camera.")
    if K[2, :2].any() and not K[:2, 2].any():  # Open3D and MATLAB write it column by column.
        K = K.T
    if K[1, 0] or not np.allclose(K[2], (0, 0, 1)):
        raise InputError(f"a camera matrix reads fx 0 cx, 0 fy cy, 0 0 1, not {K.ravel().tolist()}.")
    check_skew(K[0, 1], K[1, 1], height)
    return K[0, 0], K[1, 1], K[0, 2], K[1, 2]


def check_skew(skew: float, fy: float, height: float) -> None:
    shift_px = abs(skew) * height / 2 / fy if fy > 0 else 0.0
    if shift_px > SKEW_SHIFT_MAX_PX:
        raise InputError(
            f"its camera matrix has a skew of {skew:g}, which tickcam cannot draw. Calibrate without skew, "
            f"or set it to 0 and accept an error of up to {shift_px:.2g} pixels."
        )


def check_tangential_order(name: str, lens: Intrinsics) -> None:
    """Two RealSense models apply the tangential terms after the radial ones. Raise if that moves pixels."""
    if _normalize_model_name(name) not in ("modifiedbrownconrady", "inversebrownconrady") or not any(
        lens.distortion[2:4]
    ):
        return
    pixels = np.stack(np.meshgrid(np.linspace(0, lens.width, 17), np.linspace(0, lens.height, 17)), axis=-1)
    rays = lens_of(lens).unproject(pixels)
    x, y = rays[..., 0] / rays[..., 2], rays[..., 1] / rays[..., 2]
    k1, k2, p1, p2, k3 = (*lens.distortion, 0)[:5]
    r2 = x * x + y * y
    radial_factor = 1 + r2 * (k1 + r2 * (k2 + r2 * k3))
    shifts_px = 2 * (radial_factor**2 - 1) * (p1 * y + p2 * x) * np.hypot(lens.fx * x, lens.fy * y)
    shift_px = np.abs(np.nan_to_num(shifts_px)).max()
    if shift_px > TANGENTIAL_SHIFT_MAX_PX:
        raise InputError(
            f"tickcam cannot draw this {name!r} lens: plumb_bob, the nearest model, is up to {shift_px:.2g} "
            "pixels off. To accept that, as RealSense's ROS driver does, name the model plumb_bob."
        )


def make_intrinsics(
    size: Size, projection: Iterable[float], model: str = "pinhole", distortion: Iterable[float] = ()
) -> Intrinsics:
    """`projection` is (fx, fy, cx, cy), and `model` is tickcam's name for the lens model."""
    fx, fy, cx, cy = map(float, projection)
    width, height = (int(side) if float(side).is_integer() else float(side) for side in size)
    return Intrinsics(
        width=width,  # type: ignore[arg-type]
        height=height,  # type: ignore[arg-type]
        fx=fx,
        fy=fy,
        cx=cx,
        cy=cy,
        model=model,
        distortion=tuple(map(float, distortion)),
    )


def _normalize_model_name(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower()).removeprefix("rs2").removeprefix("distortion")


def lens_model_name(name: str) -> str:
    for model, names in _MODEL_NAMES.items():
        if _normalize_model_name(name) in names:
            return model
    raise unsupported_model(name, "plumb_bob (radtan), rational_polynomial or equidistant")


def convert_distortion(name: str, coefficients: Iterable[float]) -> tuple[str, tuple[float, ...]]:
    """Convert a file's model name and its coefficients, in OpenCV's order, to `model` and `distortion`."""
    model = lens_model_name(name)
    values = tuple(coefficients)
    if model == "plumb_bob" and not values:
        model = "pinhole"
    # Drivers pad the coefficients with zeros, and some call all eight of them plumb_bob.
    if model == "plumb_bob" and (_normalize_model_name(name) == "rationalpolynomial" or any(values[5:])):
        model = "rational_polynomial"
    count_min, count_max = {"pinhole": (0, 0), "plumb_bob": (4, 5), "rational_polynomial": (8, 8)}.get(
        model, (4, 4)
    )
    if model == "rational_polynomial" and any(values[8:12]):
        raise InputError("tickcam cannot draw thin-prism terms. Calibrate without them.")
    if model == "rational_polynomial" and len(values) == 14:
        count_max = 14  # The last two are the sensor's tilt.
    if len(values) < count_min or any(values[count_max:]):
        raise InputError(f"the distortion model {name!r} takes {count_max} coefficients, not {len(values)}.")
    return model, values[:count_max]


def from_half_pixel_centers(projection: Iterable[float]) -> tuple[float, ...]:
    """Convert fx, fy, cx and cy from a grid whose first pixel's centre is at (0.5, 0.5)."""
    fx, fy, cx, cy = projection
    return fx, fy, cx - 0.5, cy - 0.5
