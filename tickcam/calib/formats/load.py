"""Finds a calibration file's format from its content, and reads it."""

import contextlib
import dataclasses
import functools
import itertools
import os
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tickcam.calib import lens, parsing, stereo, validation
from tickcam.calib.calibration import Calibration
from tickcam.calib.formats import (
    azure_kinect,
    basalt,
    colmap,
    depthai,
    ini_npz,
    kalibr,
    kitti,
    nerf,
    opencv,
    realsense,
    slam,
    zed,
)
from tickcam.calib.formats.common import Cameras
from tickcam.calib.formats.table import CalibTable
from tickcam.calib.intrinsics import IMAGE_SIDE_MAX, Intrinsics, at_size
from tickcam.calib.rectification import rescale_rectification
from tickcam.errors import InputError, TickcamWarning
from tickcam.file_changes import Fingerprint, file_fingerprint
from tickcam.geometry import transforms

# A transforms.json takes about a kilobyte for each frame.
FILE_BYTES_MAX = 32 << 20
# Of a reconstruction's many cameras, only the first are checked for folds until a rig uses them.
FOLD_CHECKS_MAX = 16
# A file with more cameras is a reconstruction, and is not searched for stereo pairs.
PAIRED_CAMERAS_MAX = 64

# The first that recognises a file reads it, so the formats with the most general keys come last.
_FORMATS = (
    (basalt.is_basalt, basalt.read),
    (azure_kinect.is_azure_kinect, azure_kinect.read),
    (depthai.is_depthai, depthai.read),
    (zed.is_zed, zed.read),
    (slam.is_orb_slam, slam.read_orb_slam),
    (realsense.is_viewer_table, realsense.read_viewer_table),
    (kalibr.is_chain, kalibr.read_chain),
    (kalibr.is_sensor, kalibr.read_sensor),
    (nerf.is_nerf, nerf.read),
    (opencv.has_cameras, opencv.read),
)
_FORMAT_NAMES = (
    "ROS, OpenCV, Kalibr, EuRoC, Basalt, camodocal, VINS, ORB-SLAM, KITTI, COLMAP, NeRF, 3DGS, RealSense, "
    "ZED, DepthAI and Azure Kinect"
)


def load_calibration(
    path: str | os.PathLike[str], *, size: tuple[int, int] | None = None
) -> dict[str, Calibration]:
    """Return the cameras of a calibration file by name, in the file's order.

    `size` is (width, height). It supplies the size of a file that states none, and rescales any other.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"load_calibration takes the path of a file, not {path!r}.")
    file = _file_at(path)
    cameras = _read(file, None if size is None else _checked(size), {})
    for name, camera in itertools.islice(cameras.items(), FOLD_CHECKS_MAX):
        warn_of_fold(camera.intrinsics, f"{file}, camera {name!r}")
    return cameras


def load_cached(path: str, size: tuple[int, int] | None) -> Cameras:
    """Return a file's cameras, and parse it only if it has changed. The result is shared: do not edit it."""
    file = _file_at(path)
    try:
        revision = file_fingerprint(file)
    except (OSError, ValueError):
        return _read(file, size, {})  # It says what is wrong.
    cameras, linked = _read_revision(file, size, revision)
    is_current = all(each.exists() and file_fingerprint(each) == linked[each] for each in linked)
    return cameras if is_current else _read(file, size, {})


@functools.lru_cache(maxsize=256)
def _read_revision(
    file: Path, size: tuple[int, int] | None, revision: Fingerprint
) -> tuple[Cameras, dict[Path, Fingerprint]]:
    linked: dict[Path, Fingerprint] = {}
    return _read(file, size, linked), linked


def warn_of_fold(intrinsics: Intrinsics, source: str) -> None:
    if share := _folded_share(intrinsics):
        warnings.warn(
            f"{source}: the distortion folds over near the corners, so {100 * share:.2g}% of the pixels have "
            "no ray and are marked invalid. To fill them, calibrate with the target in the corners.",
            TickcamWarning,
            stacklevel=1,
        )


@functools.lru_cache(maxsize=256)
def _folded_share(intrinsics: Intrinsics) -> float:
    # The sphere models end at an image circle, as the lenses that they describe do.
    has_circle = intrinsics.model == "double_sphere" or (
        intrinsics.model == "mei" and intrinsics.distortion[0] > 1
    )
    return 0.0 if has_circle or intrinsics.model == "pinhole" else lens.invalid_pixel_fraction(intrinsics)


def _checked(size: tuple[int, int]) -> tuple[int, int]:
    try:
        width, height = size
    except (TypeError, ValueError):
        width = height = 0
    if not all(
        validation.is_number(side) and 1 <= side <= IMAGE_SIDE_MAX and side % 1 == 0
        for side in (width, height)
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


def _parsed(file: Path, raw: bytes, text: str) -> Any:
    if text.lstrip().startswith("<"):
        return parsing.parse_xml(file, text)
    if not (ini_npz.is_npz(raw) or ini_npz.is_ini(text)):
        return parsing.parse(file, text, first_of_many=True)
    with _naming(file):
        return ini_npz.parse_npz(raw) if ini_npz.is_npz(raw) else ini_npz.parse_ini(text)


@contextlib.contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    except RecursionError:
        raise InputError(f"{file}: its mappings are nested too deeply.") from None


def _is_known_binary(raw: bytes) -> bool:
    return colmap.is_binary(raw) or ini_npz.is_npz(raw)


def _read(file: Path, size: tuple[int, int] | None, linked: dict[Path, Fingerprint] | None) -> Cameras:
    """Return a file's cameras. The files that it names go in `linked`; with None, it may name none."""
    raw = parsing.read_bytes(
        file, FILE_BYTES_MAX, lambda head: _is_known_binary(head) or parsing.is_text(head)
    )
    text = "" if _is_known_binary(raw) else parsing.decode(raw)

    def read_linked(name: str) -> Cameras:
        if linked is None:
            raise InputError("it names other files, where one camera's calibration is expected.")
        with contextlib.suppress(OSError, ValueError):  # Reading it says what is wrong.
            linked[file.parent / name] = file_fingerprint(file.parent / name)
        return _read(file.parent / name, size, None)

    if colmap.is_binary(raw):
        read = functools.partial(colmap.read_binary, raw)
    elif colmap.is_text(text):
        read = functools.partial(colmap.read_text, text)
    elif kitti.is_kitti(text):
        read = functools.partial(kitti.read, text, size)
    else:
        read = functools.partial(_read_content, _parsed(file, raw, text), size, read_linked)
    with _naming(file):
        return _finished(read(), size)


def _read_content(
    content: object, size: tuple[int, int] | None, read_linked: Callable[[str], Cameras]
) -> Cameras:
    if not content:
        raise InputError("it is empty; it should hold a camera's calibration.")
    if isinstance(content, list):
        content = nerf.as_transforms(content) if nerf.is_splat_cameras(content) else {"cameras": content}
    if isinstance(content, dict):
        table = CalibTable(content)
        if slam.is_vins_fusion(table):
            return slam.read_vins_fusion(table, read_linked)
        for recognises, read in _FORMATS:
            if recognises(table):
                return read(table, size)
    raise InputError(f"it holds no camera calibration that tickcam knows. It reads {_FORMAT_NAMES}.")


def _finished(cameras: Cameras, size: tuple[int, int] | None) -> Cameras:
    """Place each camera relative to the first, rectify the stereo pairs, and rescale."""
    if not cameras:
        raise InputError("it lists no camera.")
    T_rig_first = next(iter(cameras.values())).T_rig_camera
    for index, (name, camera) in enumerate(list(cameras.items())):
        if index and T_rig_first is not None and camera.T_rig_camera is not None:
            T_first_camera = transforms.invert(T_rig_first) @ camera.T_rig_camera
            cameras[name] = dataclasses.replace(camera, T_first_camera=T_first_camera)
    if len(cameras) <= PAIRED_CAMERAS_MAX:
        pairs = stereo.find_stereo_pairs(
            {name: stereo.MountedCalibration(each) for name, each in cameras.items()}
        )
        cameras |= {name: _with_rig_pose(each) for name, each in pairs.items()}
    return {name: rescaled(camera, size) for name, camera in cameras.items()}


def _with_rig_pose(camera: Calibration) -> Calibration:
    """A pair that only R and P have placed has its first camera as its rig."""
    if camera.T_rig_camera is not None:
        return camera
    T_first_camera = np.eye(4) if camera.T_first_camera is None else camera.T_first_camera
    return dataclasses.replace(camera, T_rig_camera=T_first_camera)


def rescaled(camera: Calibration, size: tuple[int, int] | None) -> Calibration:
    lens = at_size(camera.intrinsics, size)
    if lens is camera.intrinsics:
        return camera
    rectification = camera.rectification and rescale_rectification(
        camera.rectification, camera.intrinsics, lens
    )
    return dataclasses.replace(camera, intrinsics=lens, rectification=rectification)
