"""Reads a list of azimuths and elevations from a .npy or CSV file."""

import io
import math
import warnings
from pathlib import Path

import numpy as np

from tickcam.calib import documents
from tickcam.calib.lidars import text
from tickcam.calib.lidars.patterns import LISTED_ANGLE, LISTED_POINTS_MAX
from tickcam.errors import TickcamWarning

_BYTES_MAX = 64 << 20
_AZIMUTH, _ELEVATION, _ZENITH = "azim|^az", "elev|altitude|^el", "zenith"
_LIMITS_RAD = np.array([2 * np.pi, np.pi / 2]) + 1e-4  # With room for rounding.


def read_angles(path: str) -> bytes:
    """Return the `angles` of a `Listed` pattern."""
    return text.read_file(path, _parse)


def _parse(path: Path) -> bytes:
    raw = documents.read_bytes(path, _BYTES_MAX)
    angles = _from_npy(raw) if raw.startswith(np.lib.format.MAGIC_PREFIX) else _from_csv(text.decode(raw))
    if len(angles) > LISTED_POINTS_MAX:
        raise ValueError(f"its {len(angles):,} points are past the limit of {LISTED_POINTS_MAX:,}.")
    if len(wrong := np.flatnonzero(~(np.abs(angles) <= _LIMITS_RAD).all(axis=1))):
        azimuth, elevation = np.degrees(angles[wrong[0]])
        raise ValueError(
            f"point {wrong[0] + 1} has azimuth {azimuth:g} and elevation {elevation:g} degrees, but they "
            "must lie within 360 and 90 of zero. Check the units, and that azimuth comes first."
        )
    return angles.astype(LISTED_ANGLE).tobytes()


def _fit_radians(angles: np.ndarray) -> bool:
    return not (np.abs(angles) > _LIMITS_RAD).any()


def _from_npy(raw: bytes) -> np.ndarray:
    """The header is checked against the file's size first, since NumPy allocates whatever it claims."""
    stream, npy = io.BytesIO(raw), np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(stream)
    if dtype.kind not in "fiu" or len(shape) != 2 or shape[1] != 2 or shape[0] < 1:
        raise ValueError(f"a pattern is an (N, 2) array of azimuth and elevation, not {shape} of {dtype}.")
    if len(raw) - stream.tell() < math.prod(shape) * dtype.itemsize:
        raise ValueError("the file is cut off. Copy or save it again.")
    values = np.frombuffer(raw, dtype, math.prod(shape), stream.tell())
    angles = values.reshape(shape, order="F" if fortran else "C").astype(np.float64)
    return angles if _fit_radians(angles) else np.radians(angles)


def _from_csv(content: str) -> np.ndarray:
    table = text.Table.of(content, (_AZIMUTH, _ELEVATION, _ZENITH))
    azimuth, elevation, zenith = (
        map(table.find, (_AZIMUTH, _ELEVATION, _ZENITH)) if table.header else (0, 1, None)
    )
    upward = zenith if elevation is None else elevation
    if azimuth is None or upward is None:
        raise ValueError("the header must name an azimuth, and an elevation or a zenith.")
    if table.find("^(channel|laser ?_?id)$") == 0 and table.header[1:] == ["elevation", "azimuth"]:
        raise ValueError("this is a Hesai beam file. Give it as `calibration`, not as `pattern`.")
    try:
        angles = table.numbers([azimuth, upward], len(table.header) or 2)
    except ValueError as error:
        hint = (
            ""
            if table.header
            else " A pattern needs two columns, or a header such as azimuth_deg,elevation_deg."
        )
        raise ValueError(f"{error}{hint}") from None
    units = [_unit(table.header[column]) if table.header else None for column in (azimuth, upward)]
    unstated = units[0] or units[1]
    if not unstated:
        unstated = "rad" if _fit_radians(angles - (0, np.pi / 2 * (elevation is None))) else "deg"
        if unstated == "rad":
            advice = "Name the columns azimuth_rad and elevation_rad, or azimuth_deg and elevation_deg."
            warnings.warn(
                TickcamWarning(f"A lidar pattern states no unit, so radians are assumed. {advice}"),
                stacklevel=1,
            )
    angles *= [1 if (unit or unstated) == "rad" else np.pi / 180 for unit in units]
    if elevation is None:
        angles[:, 1] = np.pi / 2 - angles[:, 1]
    return angles


def _unit(name: str) -> str | None:
    return "deg" if "deg" in name or "°" in name else "rad" if "rad" in name else None
