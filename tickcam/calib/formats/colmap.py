"""COLMAP's cameras.txt and cameras.bin. A camera's name is its id."""

import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

from tickcam.calib.calibration import Calibration
from tickcam.calib.formats import common
from tickcam.calib.formats.common import Cameras, Size
from tickcam.calib.formats.table import as_number
from tickcam.errors import InputError


class _Model(NamedTuple):
    id: int
    lens_model: str
    # The parameters are `focals` focal lengths, cx, cy, and the lens model's first `coefficients`.
    focals: int
    coefficients: int

    @property
    def parameter_count(self) -> int:
        return self.focals + 2 + self.coefficients


_MODELS = {
    "SIMPLE_PINHOLE": _Model(0, "pinhole", 1, 0),
    "PINHOLE": _Model(1, "pinhole", 2, 0),
    "SIMPLE_RADIAL": _Model(2, "plumb_bob", 1, 1),
    "RADIAL": _Model(3, "plumb_bob", 1, 2),
    "OPENCV": _Model(4, "plumb_bob", 2, 4),
    "OPENCV_FISHEYE": _Model(5, "equidistant", 2, 4),
    "FULL_OPENCV": _Model(6, "rational_polynomial", 2, 8),
    "SIMPLE_RADIAL_FISHEYE": _Model(8, "equidistant", 1, 1),
    "RADIAL_FISHEYE": _Model(9, "equidistant", 1, 2),
}
_NAMES = {model.id: name for name, model in _MODELS.items()} | {7: "FOV", 10: "THIN_PRISM_FISHEYE"}

_COUNT = struct.Struct("<Q")
_CAMERA = struct.Struct("<IiQQ")  # Its id, model, width and height; the parameters follow as doubles.
_SEPARATOR = re.compile(r"[\s;]+|,\s+")
_FIRST_LINE = re.compile(r"^[ \t]*([^#\s].*)", re.MULTILINE)


def matches_binary(raw: bytes) -> bool:
    """The file starts with a small 64-bit count. Text never has so many zero bytes in a row."""
    return raw[3:8] == bytes(5)


def matches_text(text: str) -> bool:
    line = _FIRST_LINE.search(text)
    return bool(line and re.match(r"\d+[\s;,]+[A-Za-z_]+[\s;,]+\d", line[1]))


def read_binary(raw: bytes) -> Cameras:
    cameras: Cameras = {}
    (count,) = _COUNT.unpack_from(raw)
    offset = _COUNT.size
    common.check_camera_count(count)
    try:
        for _ in range(count):
            number, model_id, width, height = _CAMERA.unpack_from(raw, offset)
            model = _model(_NAMES.get(model_id, f"number {model_id}"))
            layout = struct.Struct(f"<{model.parameter_count}d")
            _add_camera(
                cameras, str(number), model, (width, height), layout.unpack_from(raw, offset + _CAMERA.size)
            )
            offset += _CAMERA.size + layout.size
    except struct.error:
        raise InputError("it ends early. Give COLMAP's whole cameras.bin.") from None
    if offset != len(raw):
        raise InputError("it goes on past its cameras. Of COLMAP's files, give cameras.bin.")
    return cameras


def read_text(text: str, size: Size | None) -> Cameras:
    cameras: Cameras = {}
    for number, line in enumerate(text.splitlines(), 1):
        words = [word for word in _SEPARATOR.split(line.partition("#")[0]) if word]
        if not words:
            continue
        if len(words) < 4:
            raise InputError(f"line {number} must read CAMERA_ID MODEL WIDTH HEIGHT PARAMS.")
        model = _model(words[1].upper())
        width, height, *parameters = (as_number(word, f"line {number}") for word in words[2:])
        expected = model.parameter_count
        if len(parameters) != expected:
            raise InputError(f"line {number}: {words[1]} takes {expected} parameters, not {len(parameters)}.")
        _add_camera(cameras, words[0], model, (width, height), parameters)
        common.check_camera_count(len(cameras))
    return cameras


def _model(name: str) -> _Model:
    if name not in _MODELS:
        raise common.unsupported_model(name, "OPENCV, FULL_OPENCV or OPENCV_FISHEYE")
    return _MODELS[name]


def _add_camera(cameras: Cameras, name: str, model: _Model, size: Size, parameters: Sequence[float]) -> None:
    if name in cameras:
        raise InputError(f"camera {name} is given twice; keep one.")
    focals = parameters[: model.focals]
    cx, cy, *distortion = parameters[model.focals :]
    if distortion:
        distortion += [0.0] * (4 - len(distortion))
    projection = common.from_half_pixel_centers((focals[0], focals[-1], cx, cy))
    cameras[name] = Calibration(
        intrinsics=common.make_intrinsics(size, projection, model.lens_model, distortion)
    )
