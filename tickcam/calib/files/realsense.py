"""RealSense intrinsics: the SDK's fields as its users save them, and the Viewer's calibration table."""

import re
from collections.abc import Iterator

from tickcam.calib.files import terms
from tickcam.calib.files.calibration import Calibration
from tickcam.calib.files.table import Table
from tickcam.calib.files.terms import Cameras, Size

# A stream's fields may lie as deep as {serial: {"color": {"intrinsics": fields}}}.
NESTING_MAX = 3

_DISTORTION = (
    *("coeffs", "distortion_coeffs", "distortion_coefficients"),
    *("dist_coeffs", "distortion", "dist", "D"),
)


def is_viewer_table(table: Table) -> bool:
    return table.has("rectified.0.fx")


def has_streams(table: Table) -> bool:
    return next(_streams(table, (), set()), None) is not None


def read_viewer_table(table: Table, size: Size | None) -> Cameras:
    """Return the rectified depth camera at each resolution, by names such as `848x480`."""
    cameras = {}
    for key in table.content:
        if found := re.fullmatch(r"(rectified\.\d+\.)fx", str(key).lower()):
            keys = ("width", "height", "fx", "fy", "ppx", "ppy")
            width, height, *projection = (table.number(found[1] + each) for each in keys)
            if width and height and projection[0]:  # Unused rows hold zeros.
                lens = terms.make_intrinsics((width, height), projection)
                cameras[f"{lens.width}x{lens.height}"] = Calibration(intrinsics=lens)
    return cameras


def read_streams(table: Table, size: Size | None) -> Cameras:
    cameras = {}
    for keys, stream in _streams(table, (), set()):
        name = ".".join(filter(None, (re.sub("(?i)_?intrinsics?$", "", key) for key in keys))) or "cam0"
        projection = [stream.number(*each) for each in (["fx"], ["fy"], ["ppx", "cx"], ["ppy", "cy"])]
        lens = terms.make_intrinsics(terms.image_size(stream, size), projection, *_lens(stream))
        cameras[".".join(keys) if name in cameras else name] = Calibration(intrinsics=lens)
        terms.check_count(len(cameras))
    return cameras


def _streams(table: Table, keys: tuple[str, ...], seen: set[int]) -> Iterator[tuple[tuple[str, ...], Table]]:
    if table.has("fx", "ppx"):
        yield keys, table
    elif len(keys) < NESTING_MAX and id(table.content) not in seen:  # YAML aliases repeat mappings.
        seen.add(id(table.content))
        for key, child in table.children():
            yield from _streams(child, (*keys, key), seen)


def _lens(stream: Table) -> tuple[str, tuple[float, ...]]:
    name = stream.text("distortion_model", "model", default="brown_conrady")
    # The SDK's enumeration, for those who saved its number.
    numbered = ("none", "modified_brown_conrady", "inverse_brown_conrady", "ftheta", "brown_conrady", "kb4")
    name = dict(zip("012345", numbered, strict=True)).get(name, name)
    if stream.has(*_DISTORTION):
        return terms.named_lens(name, stream.numbers(*_DISTORTION))
    keys = ("k1", "k2", "k3", "k4") if terms.model_named(name) == "equidistant" else terms.OPENCV_ORDER
    coefficients = [stream.number(key, default=0.0) for key in keys]
    return terms.named_lens(name, coefficients if stream.has(*keys) else ())
