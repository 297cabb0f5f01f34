"""Finds a calibration file's format from its content, and reads it."""

import dataclasses
import functools
import itertools
import os
from pathlib import Path

from tickcam.calib import documents, fields, frames, lenses
from tickcam.calib.files import basalt, colmap, kalibr, nerf, opencv, realsense, terms
from tickcam.calib.files.calibration import Calibration
from tickcam.calib.files.table import Table
from tickcam.calib.files.terms import Cameras
from tickcam.calib.intrinsics import IMAGE_SIDE_MAX, Intrinsics, resized
from tickcam.errors import InputError

# A transforms.json takes about a kilobyte for each frame.
FILE_BYTES_MAX = 32 << 20
# Of a reconstruction's many cameras, only the first are checked for folds until a rig uses them.
FOLD_CHECKS_MAX = 16

# The first that recognises a file reads it, so the formats with the most general keys come last.
_FORMATS = (
    (basalt.is_basalt, basalt.read),
    (kalibr.is_chain, kalibr.read_chain),
    (kalibr.is_sensor, kalibr.read_sensor),
    (opencv.is_pair, opencv.read_pair),
    (opencv.is_single, opencv.read_single),
    (realsense.is_viewer_table, realsense.read_viewer_table),
    (realsense.has_streams, realsense.read_streams),
    (nerf.is_nerf, nerf.read),
)
_FORMAT_NAMES = "ROS camera_info, OpenCV, Kalibr, EuRoC, Basalt, COLMAP, NeRF transforms.json and RealSense"


def load_calibration(
    path: str | os.PathLike[str], *, size: tuple[int, int] | None = None
) -> dict[str, Calibration]:
    """Return the cameras of a calibration file by name, in the file's order.

    `size` is (width, height). It supplies the size of a file that states none, and rescales any other.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"load_calibration takes the path of a file, not {path!r}.")
    file = _file_at(path)
    cameras = _read(file, None if size is None else _checked(size))
    for name, camera in itertools.islice(cameras.items(), FOLD_CHECKS_MAX):
        warn_of_fold(camera.intrinsics, f"{file}, camera {name!r}")
    return cameras


def load_cached(path: str, size: tuple[int, int] | None) -> Cameras:
    """Return a file's cameras, and parse it only if it has changed. The result is shared: do not edit it."""
    file = _file_at(path)
    try:
        status = file.stat()
    except (OSError, ValueError):
        return _read(file, size)  # It says what is wrong.
    return _read_version(file, size, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@functools.lru_cache(maxsize=256)
def _read_version(file: Path, size: tuple[int, int] | None, version: tuple[int, ...]) -> Cameras:
    return _read(file, size)


def warn_of_fold(intrinsics: Intrinsics, source: str) -> None:
    if share := _folded_share(intrinsics):
        terms.warn(
            f"{source}: the distortion folds over near the corners, so {100 * share:.2g}% of the pixels have "
            "no ray and are marked invalid. To fill them, calibrate with the target in the corners."
        )


@functools.lru_cache(maxsize=256)
def _folded_share(intrinsics: Intrinsics) -> float:
    # The sphere models end at an image circle, as the lenses that they describe do.
    has_circle = intrinsics.model == "double_sphere" or (
        intrinsics.model == "mei" and intrinsics.distortion[0] > 1
    )
    return 0.0 if has_circle or intrinsics.model == "pinhole" else lenses.invalid_share(intrinsics)


def _checked(size: tuple[int, int]) -> tuple[int, int]:
    try:
        width, height = size
    except (TypeError, ValueError):
        width = height = 0
    if not all(
        fields.is_number(side) and 1 <= side <= IMAGE_SIDE_MAX and side % 1 == 0 for side in (width, height)
    ):
        raise InputError(
            f"size must be (width, height) in whole pixels up to {IMAGE_SIDE_MAX}, not {size!r}."
        )
    return int(width), int(height)


def _file_at(path: str | os.PathLike[str]) -> Path:
    """COLMAP's users think of a model as its folder."""
    given = Path(os.path.expanduser(path))
    return next(
        (given / name for name in ("cameras.bin", "cameras.txt") if os.path.isfile(given / name)), given
    )


def _read(file: Path, size: tuple[int, int] | None) -> Cameras:
    raw = documents.read_bytes(file, FILE_BYTES_MAX)
    text = "" if colmap.is_binary(raw) else documents.decode(raw)
    if colmap.is_binary(raw):
        read = functools.partial(colmap.read_binary, raw)
    elif colmap.is_text(text):
        read = functools.partial(colmap.read_text, text)
    elif text.lstrip().startswith("<"):
        read = functools.partial(_read_content, documents.parse_xml(file, text), size)
    else:
        read = functools.partial(_read_content, documents.parse(file, text, first_of_many=True), size)
    with terms.reading(file):
        return _finished(read(), size)


def _read_content(content: object, size: tuple[int, int] | None) -> Cameras:
    if not content:
        raise InputError("it is empty; it should hold a camera's calibration.")
    if isinstance(content, dict):
        table = Table(content)
        for recognises, read in _FORMATS:
            if recognises(table):
                return read(table, size)
    raise InputError(f"it holds no camera calibration that tickcam knows. It reads {_FORMAT_NAMES}.")


def _finished(cameras: Cameras, size: tuple[int, int] | None) -> Cameras:
    """Rescale each camera, and place it relative to the first."""
    if not cameras:
        raise InputError("it lists no camera.")
    T_rig_first = next(iter(cameras.values())).T_rig_camera
    for index, (name, camera) in enumerate(list(cameras.items())):
        if index and T_rig_first is not None and camera.T_rig_camera is not None:
            camera = dataclasses.replace(
                camera, T_first_camera=frames.invert(T_rig_first) @ camera.T_rig_camera
            )
        cameras[name] = dataclasses.replace(camera, intrinsics=at_size(camera.intrinsics, size))
    return cameras


def at_size(intrinsics: Intrinsics, size: tuple[int, int] | None) -> Intrinsics:
    """Rescale, but keep every digit where the size is the same."""
    return intrinsics if size in (None, (intrinsics.width, intrinsics.height)) else resized(intrinsics, *size)
