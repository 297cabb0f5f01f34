"""Reads a scan pattern, a list of azimuths and elevations, from a .npy or CSV file."""

import io
import math
import warnings
from pathlib import Path

import numpy as np

from tickcam.calib import parsing
from tickcam.calib.lidars.common import CsvTable, decode_text, reading_file
from tickcam.calib.lidars.patterns import LISTED_ANGLE, LISTED_POINTS_MAX
from tickcam.errors import TickcamWarning
from tickcam.file_changes import cache_until_changed

ANGLE_UNITS = {"deg": np.pi / 180, "rad": 1.0}

_BYTES_MAX = 64 << 20
# Regular expressions for the column headers.
_AZIMUTH = r"azim|\baz"
_ELEVATION = r"elev|altitude|\bel"
_ZENITH = "zenith"
_LIMITS_RAD = np.array([2 * np.pi, np.pi / 2]) + 1e-4  # With room for rounding.
_WHOLE_TURN_RAD = (0.995 * 2 * np.pi, 2 * np.pi + 1e-4)
_ROUND_STEP = 0.05


def read_pattern_file(path: str, unit: str | None) -> bytes:
    """Return the `angles` of a `ListedPattern`. `unit` is for a file that states none."""
    with reading_file(path):
        return _parse(Path(path), unit)


@cache_until_changed(entries_max=16)
def _parse(path: Path, unit: str | None) -> bytes:
    raw = parsing.read_bytes(path, _BYTES_MAX)
    if raw.startswith(np.lib.format.MAGIC_PREFIX):
        angles = _from_npy(raw)
        angles *= ANGLE_UNITS[unit or _infer_unit(angles)]
    else:
        angles = _from_csv(decode_text(raw), unit)
    if len(angles) > LISTED_POINTS_MAX:
        raise ValueError(f"its {len(angles):,} points are past the limit of {LISTED_POINTS_MAX:,}.")
    wrong = np.flatnonzero(~(np.abs(angles) <= _LIMITS_RAD).all(axis=1))
    if len(wrong):
        azimuth, elevation = np.degrees(angles[wrong[0]])
        raise ValueError(
            f"point {wrong[0] + 1} has azimuth {azimuth:g} and elevation {elevation:g} degrees, but they "
            "must lie within 360 and 90 of zero. Check the units, and that azimuth comes first."
        )
    return angles.astype(LISTED_ANGLE).tobytes()


def _infer_unit(angles: np.ndarray, level_rad: float = 0.0) -> str:
    """Infer the unit from the values. `level_rad` is what the second column holds for a level ray."""
    if not (np.abs(angles - (0, level_rad)) <= _LIMITS_RAD).all():
        return "deg"
    # The values are radians if they span a whole turn, or if their limits are round numbers in degrees.
    limits = np.array([angles.min(axis=0), angles.max(axis=0)])
    azimuth_span = np.ptp(limits[:, 0])
    is_whole_turn = _WHOLE_TURN_RAD[0] <= azimuth_span <= _WHOLE_TURN_RAD[1]
    if is_whole_turn or _is_round(np.degrees(limits), 5e-5):
        return "rad"
    advice = 'Give the lidar angle_unit="deg" or angle_unit="rad".'
    # A span below pi degrees would be a field of view of 3 by 3 degrees at most, which no lidar has.
    if azimuth_span > np.pi or _is_round(limits, 1e-6):
        raise ValueError(
            f"it states no unit, and its angles, up to {np.abs(angles).max():.3g}, could be degrees or "
            f"radians. {advice}"
        )
    text = f"A lidar pattern states no unit. It is too narrow for degrees, so is read as radians. {advice}"
    warnings.warn(text, TickcamWarning, stacklevel=1)
    return "rad"


def _is_round(values: np.ndarray, tolerance: float) -> bool:
    return np.allclose(values, _ROUND_STEP * np.round(values / _ROUND_STEP), rtol=0, atol=tolerance)


def _from_npy(raw: bytes) -> np.ndarray:
    """The header is checked against the file's size first, since NumPy allocates whatever it claims."""
    stream = io.BytesIO(raw)
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read_header(stream)
    if dtype.kind not in "fiu" or len(shape) != 2 or shape[1] != 2 or shape[0] < 1:
        raise ValueError(f"a pattern is an (N, 2) array of azimuth and elevation, not {shape} of {dtype}.")
    if len(raw) - stream.tell() < math.prod(shape) * dtype.itemsize:
        raise ValueError("the file is cut off. Copy or save it again.")
    values = np.frombuffer(raw, dtype, math.prod(shape), stream.tell())
    return values.reshape(shape, order="F" if fortran else "C").astype(np.float64)


def _from_csv(content: str, unit: str | None) -> np.ndarray:
    table = CsvTable(content, (_AZIMUTH, _ELEVATION, _ZENITH))
    azimuth, elevation, zenith = (
        map(table.find, (_AZIMUTH, _ELEVATION, _ZENITH)) if table.header else (0, 1, None)
    )
    vertical = zenith if elevation is None else elevation
    if azimuth is None or vertical is None:
        raise ValueError("the header must name an azimuth, and an elevation or a zenith.")
    if table.find("^(channel|laser ?_?id)$") == 0 and table.header[1:] == ["elevation", "azimuth"]:
        raise ValueError("this is a Hesai beam file. Give it as `calibration`, not as `pattern`.")
    try:
        angles = table.numbers([azimuth, vertical], len(table.header) or 2)
    except ValueError as error:
        hint = (
            ""
            if table.header
            else " A pattern needs two columns, or a header such as azimuth_deg,elevation_deg."
        )
        raise ValueError(f"{error}{hint}") from None
    stated = [
        _unit_in_header(table.header[column]) if table.header else None for column in (azimuth, vertical)
    ]
    if unit and not {unit, None}.issuperset(stated):
        raise ValueError(f"its header states another unit than angle_unit={unit!r}. Leave that out.")
    unit = unit or stated[0] or stated[1] or _infer_unit(angles, np.pi / 2 * (elevation is None))
    angles *= [ANGLE_UNITS[each or unit] for each in stated]
    if elevation is None:
        angles[:, 1] = np.pi / 2 - angles[:, 1]
    return angles


def _unit_in_header(name: str) -> str | None:
    return "deg" if "deg" in name or "°" in name else "rad" if "rad" in name else None
