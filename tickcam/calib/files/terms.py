"""What the formats share: image sizes, camera matrices, and the many names of the same lens models."""

import contextlib
import re
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path

import numpy as np

from tickcam.calib.files.calibration import Calibration
from tickcam.calib.files.table import Table
from tickcam.calib.intrinsics import Intrinsics
from tickcam.errors import InputError, TickcamWarning

Size = tuple[float, float]  # (width, height)
Cameras = dict[str, Calibration]

# A reconstruction may have a camera for each photograph.
CAMERAS_MAX = 20_000
# A skew that moves no pixel further than this is not worth a word.
SKEW_SHIFT_MAX_PX = 0.05

OPENCV_ORDER = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6")

_source = ContextVar("source", default="")

# Without case or punctuation.
_MODEL_NAMES = {
    "pinhole": ("none", "pinhole"),
    # RealSense's SDK projects forwards with all three of its Brown-Conrady forms. Two of them apply the
    # tangential terms after the radial ones; its ROS driver publishes all three as plumb_bob.
    "plumb_bob": (
        *("plumbbob", "rationalpolynomial", "radtan", "radialtangential"),
        *("brownconrady", "modifiedbrownconrady", "inversebrownconrady"),
    ),
    "equidistant": ("equidistant", "equi", "fisheye", "kannalabrandt", "kannalabrandt4", "kb4"),
}


def cannot_draw(model: str, choices: str) -> InputError:
    return InputError(f"tickcam cannot draw the lens model {model!r}. Calibrate with {choices} instead.")


def check_count(count: int) -> None:
    if count > CAMERAS_MAX:
        raise InputError(f"it holds more than {CAMERAS_MAX:,} cameras; keep those that you need.")


def image_size(table: Table, given: Size | None) -> Size:
    """Return the size that the file states, or else the one that the user gave."""
    widths, heights = ("image_width", "width", "w"), ("image_height", "height", "h")
    if table.has(*widths, *heights):
        stated = table.number(*widths), table.number(*heights)
    elif table.has("resolution", "image_size"):
        stated = tuple(table.numbers("resolution", "image_size", count=2))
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


def focal_and_centre(table: Table, keys: tuple[str, ...], height: float) -> tuple[float, ...]:
    """Return fx, fy, cx and cy from a 3x3 camera matrix."""
    K = table.numbers(*keys, count=9).reshape(3, 3)
    if not K.any():
        raise InputError("its camera matrix is all zeros, which means uncalibrated. Calibrate the camera.")
    if K[2, :2].any() and not K[:2, 2].any():  # Open3D and MATLAB write it column by column.
        K = K.T
    if K[1, 0] or not np.allclose(K[2], (0, 0, 1)):
        raise InputError(f"a camera matrix reads fx 0 cx, 0 fy cy, 0 0 1, not {K.ravel().tolist()}.")
    if abs(K[0, 1]) > SKEW_SHIFT_MAX_PX * K[1, 1] / max(height / 2, 1) > 0:
        warn(
            f"The camera matrix has a skew of {K[0, 1]:g}, which tickcam leaves out. Calibrate without skew."
        )
    return K[0, 0], K[1, 1], K[0, 2], K[1, 2]


@contextlib.contextmanager
def reading(file: Path) -> Iterator[None]:
    """Errors and warnings within name the file."""
    token = _source.set(f"{file}: ")
    try:
        yield
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    finally:
        _source.reset(token)


def warn(message: str) -> None:
    warnings.warn(_source.get() + message, TickcamWarning, stacklevel=1)


def make_intrinsics(
    size: Size, projection: Iterable[float], model: str = "pinhole", distortion: Iterable[float] = ()
) -> Intrinsics:
    """Take `projection` as fx, fy, cx and cy, and a model of ours."""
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


def _plain(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower()).removeprefix("rs2").removeprefix("distortion")


def model_named(name: str) -> str:
    for model, names in _MODEL_NAMES.items():
        if _plain(name) in names:
            return model
    raise cannot_draw(name, "plumb_bob (radtan), rational_polynomial or equidistant")


def named_lens(name: str, coefficients: Iterable[float]) -> tuple[str, tuple[float, ...]]:
    """Return our model and its distortion, from a file's name for it and coefficients in OpenCV's order."""
    model, terms = model_named(name), tuple(coefficients)
    if model == "plumb_bob" and not terms:
        model = "pinhole"
    # Drivers pad the coefficients with zeros, and some call all eight of them plumb_bob.
    if model == "plumb_bob" and (_plain(name) == "rationalpolynomial" or any(terms[5:])):
        model = "rational_polynomial"
    least, most = {"pinhole": (0, 0), "plumb_bob": (4, 5), "rational_polynomial": (8, 8)}.get(model, (4, 4))
    if model == "rational_polynomial" and any(terms[most:]):
        raise InputError(
            "tickcam cannot draw thin-prism or tilt terms. Calibrate with 8 coefficients at most."
        )
    if len(terms) < least or any(terms[most:]):
        raise InputError(f"the distortion model {name!r} takes {most} coefficients, not {len(terms)}.")
    return model, terms[:most]


def from_half_centres(projection: Iterable[float]) -> tuple[float, ...]:
    """Convert fx, fy, cx and cy from a grid whose first pixel's centre is at (0.5, 0.5)."""
    fx, fy, cx, cy = projection
    return fx, fy, cx - 0.5, cy - 0.5
