"""Reads the beam files of Velodyne, Ouster, Hesai and RoboSense, into the frame of each vendor's driver."""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tickcam.calib import parsing
from tickcam.calib.lidars import presets
from tickcam.calib.lidars.common import CsvTable, decode_text, parse_number, reading_file
from tickcam.calib.lidars.patterns import BEAMS_MAX, DEFAULT_RATE_HZ, LidarModel, SpinningPattern
from tickcam.file_changes import cache_until_changed
from tickcam.geometry import transforms

_OUSTER_SECTIONS = (
    "beam_intrinsics",
    "lidar_intrinsics",
    "config_params",
    "data_format",
    "lidar_data_format",
    "sensor_info",
)
_OUSTER_LIDAR_TO_SENSOR = [-1, 0, 0, 0, 0, -1, 0, 0, 0, 0, 1, 36.18, 0, 0, 0, 1]
# By the prefix of `prod_line`: the maximum range, and the default radius of the beams' origins.
_OUSTER_FAR_M = {"OS-0": 50.0, "OS-D": 45.0, "OS-2": 240.0}
_OUSTER_RADIUS_MM = {"OS-0": 27.67, "OS-1": 15.806, "OS-2": 13.762}
_OUSTER_FIRST_GENERATION_RADIUS_MM = 12.163
# Firmware 1.12 lists all 64 beams of these models, though they fire only some.
_OUSTER_ACTIVE_BEAMS = {"OS-1-16-A0": slice(3, None, 4), "OS-1-32-A02": slice(1, None, 2)}

# Hesai's binary correction files start with these bytes, and the next byte gives the family.
_HESAI_BINARY_MAGIC = b"\xee\xff"
_HESAI_BINARY_FAMILIES = {b"\x01": "AT128", b"\x02": "FT120", b"\x03": "ET25", b"\x04": "ATX"}
_HESAI_CHANNELS = (16, 20, 32, 40, 64, 90, 128)
_HESAI_AT128_SPAN_MAX_DEG = 30  # It spans 25 degrees of elevation; spinning 128-channel models span 40.


class _RoboSense(NamedTuple):
    column_period_s: float
    near_m: float
    far_m: float
    origin_m: transforms.Vec3  # Of the beams, at azimuth 0.


# From rs_driver's decoders, by the number of beams and whether they cover a hemisphere.
_ROBOSENSE = {
    (16, False): _RoboSense(55.5e-6, 0.4, 230.0, (0.03825, 0.0, 0.0)),  # RS-LiDAR-16.
    (32, False): _RoboSense(55.56e-6, 0.1, 180.0, (0.03498, 0.0, 0.0)),  # Helios.
    (32, True): _RoboSense(55.52e-6, 0.1, 150.0, (0.01473, 0.0, 0.09427)),  # Bpearl.
    (48, False): _RoboSense(55.56e-6, 0.4, 250.0, (0.02892, 0.0, 0.0)),  # Ruby Plus, as are 80 and 128.
    (80, False): _RoboSense(55.56e-6, 0.4, 250.0, (0.02892, 0.0, 0.0)),
    (96, False): _RoboSense(69.462e-6, 0.1, 150.0, (0.02171, 0.0, 0.045)),  # Fairy.
    (96, True): _RoboSense(111.08e-6, 0.1, 60.0, (0.01002, 0.0, 0.04532)),  # Airy.
    (128, False): _RoboSense(55.56e-6, 0.4, 250.0, (0.02892, 0.0, 0.0)),
}
_HEMISPHERE_MIN_DEG = 60


def read_beam_file(path: str) -> LidarModel:
    with reading_file(path):
        return _parse(Path(path))


@cache_until_changed(entries_max=16)
def _parse(path: Path) -> LidarModel:
    raw = parsing.read_bytes(path)
    if raw.startswith(_HESAI_BINARY_MAGIC):
        raise _solid_state_error(_HESAI_BINARY_FAMILIES.get(raw[2:3], "solid-state lidar"))
    content = decode_text(raw)
    lower = content.lower()
    if "beam_altitude_angles" in lower:
        return _ouster(_mapping(parsing.parse(path, content), "the file"))
    if "vert_correction" in lower:
        return _velodyne(_mapping(parsing.parse(path, content), "the file"))
    if "<boost_serialization" in lower:
        raise ValueError("this is Velodyne's XML. Convert it with velodyne_pointcloud's gen_calibration.py.")
    table = CsvTable(content, ("elev", "azim"))
    elevation = table.find("elev")
    azimuth = None if elevation is None else table.find("azim")
    if elevation is not None and azimuth is not None:
        return _hesai(table, elevation, azimuth)
    if not table.header and table.width <= 2 and re.search(r'(?m)^[ \t"]*[-+]?\d', content):
        return _robosense(table)
    raise ValueError(
        "this is not a Velodyne YAML (with `lasers`), an Ouster JSON (with `beam_altitude_angles`), a Hesai "
        "CSV (headed Channel,Elevation,Azimuth) or a RoboSense angle.csv (rows of two angles, with no "
        "header). Give a list of directions as `pattern`."
    )


def _solid_state_error(model: str) -> ValueError:
    return ValueError(
        f"this is the file of a Hesai {model}, which does not spin and is not modelled. Give its field of "
        "view as a LidarGrid, or a list of its directions, as `pattern`."
    )


def _mapping(value: Any, what: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{what} must be a mapping of names to values.")
    return {str(key).strip().lower(): each for key, each in value.items()}


def _list(document: dict[str, Any], key: str, length: int | None = None) -> list[Any]:
    values = document.get(key)
    if not (isinstance(values, list) and 0 < len(values) <= BEAMS_MAX and length in (None, len(values))):
        raise ValueError(f"{key} must be a list of {length or f'1 to {BEAMS_MAX}'} values.")
    return values


def _numbers(document: dict[str, Any], key: str, length: int | None = None) -> np.ndarray:
    return np.array([parse_number(value, f"each of {key}") for value in _list(document, key, length)])


def _beam_order(numbers: np.ndarray, what: str) -> np.ndarray:
    """Return the order of beams that are numbered from 0 or 1."""
    order = np.argsort(numbers)
    if numbers.min() not in (0, 1) or (np.diff(numbers[order]) != 1).any():
        raise ValueError(f"{what} must count up from 0 or 1, but one is missing or repeated.")
    return order


def _floats(values: np.ndarray) -> tuple[float, ...]:
    return tuple(values.tolist())


def _velodyne(document: dict[str, Any]) -> LidarModel:
    """Angles are radians, and `rot_correction` is anticlockwise. Offsets are perpendicular to the beam."""
    lasers = [_mapping(laser, "each of lasers") for laser in _list(document, "lasers")]
    beams = len(lasers)
    stated = parse_number(document.get("num_lasers", beams), "num_lasers")
    if stated != beams:
        raise ValueError(f"num_lasers is {stated:g}, but {beams} lasers are listed. Is the file cut off?")

    def column(key: str, default: float | None = None) -> np.ndarray:
        return np.array(
            [parse_number(each.get(key, default), f"{key} of laser {n}") for n, each in enumerate(lasers)]
        )

    order = _beam_order(column("laser_id"), "laser_id") if "laser_id" in lasers[0] else np.arange(beams)
    elevations = column("vert_correction")[order]
    azimuths = column("rot_correction", 0)[order]
    if np.abs(elevations).max() > np.pi / 2:
        raise ValueError("vert_correction must be in radians, from -1.57 to 1.57.")
    left = column("horiz_offset_correction", 0)[order]
    up = column("vert_offset_correction", 0)[order]
    # Each beam's origin in the horizontal plane, as x + iy.
    horizontal = (-up * np.sin(elevations) + 1j * left) * np.exp(1j * azimuths)
    origins = np.column_stack([horizontal.real, horizontal.imag, up * np.cos(elevations)])
    period_s, delays_s, far_m = _velodyne_timing(beams, math.degrees(elevations.min()))
    pattern = SpinningPattern(
        elevations_deg=_floats(np.degrees(elevations)),
        azimuths_deg=_floats(np.degrees(azimuths)),
        delays_s=delays_s,
        origins_m=tuple(map(tuple, origins.tolist())) if origins.any() else (),
        column_period_s=period_s,
    )
    return LidarModel(pattern, near_m=0.4, far_m=far_m)


def _velodyne_timing(beams: int, lowest_deg: float) -> tuple[float, tuple[float, ...], float]:
    """Infer the column period, the delays and the range from the beams, since the file names no model."""
    if beams == 16:
        return presets.VELODYNE_COLUMN_S, presets.velodyne_delays_s(16, 1), 100.0
    if beams == 32 and lowest_deg < -28:  # The HDL-32E.
        return 46.08e-6, presets.velodyne_delays_s(32, 1, 1.152e-6), 100.0
    if beams == 32:
        return presets.VELODYNE_COLUMN_S, presets.velodyne_delays_s(32, 2), 200.0
    return (48e-6, (), 120.0) if beams == 64 else (presets.VELODYNE_COLUMN_S, (), 200.0)


def _ouster(document: dict[str, Any]) -> LidarModel:
    """Angles are degrees, azimuths are clockwise, and lengths are millimetres."""
    for name in _OUSTER_SECTIONS:  # The legacy layout has most of the same keys at its top.
        # Old firmware answers a request for a section that it lacks with an error's text.
        section = document.get(name)
        if isinstance(section, dict):
            document = document | _mapping(section, name)
    document = {"lidar_to_sensor_transform": _OUSTER_LIDAR_TO_SENSOR} | document
    product = str(document.get("prod_line", "")).upper()
    elevations_deg, azimuths_deg = _ouster_beams(document, product)
    key = "lidar_origin_to_beam_origin_mm"
    radius_mm = _OUSTER_RADIUS_MM.get(product[:4], _OUSTER_FIRST_GENERATION_RADIUS_MM)
    x_mm = parse_number(document.get(key, radius_mm), key)
    z_mm = 0.0
    if "beam_to_lidar_transform" in document:
        x_mm, z_mm = _numbers(document, "beam_to_lidar_transform", 16)[[3, 11]].tolist()
    T_sensor_lidar = _numbers(document, "lidar_to_sensor_transform", 16).reshape(4, 4)
    R = T_sensor_lidar[:3, :3]
    if not (np.allclose(R @ R.T, np.eye(3), atol=1e-3) and np.linalg.det(R) > 0):
        raise ValueError("lidar_to_sensor_transform must hold a rotation, row by row.")
    mode, _, mode_hz = str(document.get("lidar_mode") or presets.OUSTER_COLUMNS).lower().partition("x")
    rate_hz = parse_number(mode_hz or document.get("fps") or DEFAULT_RATE_HZ, "lidar_mode's rate or fps")
    columns = int(parse_number(document.get("columns_per_frame", mode), "columns_per_frame or lidar_mode"))
    first, last = _numbers(document, "column_window", 2) if "column_window" in document else (0, columns - 1)
    if not 0 <= min(first, last) <= max(first, last) < columns:
        raise ValueError(f"column_window must lie within the {columns} columns of a frame.")
    x, y, z = (T_sensor_lidar[:3, 3] / 1000).tolist()
    pattern = SpinningPattern(
        elevations_deg=_floats(elevations_deg),
        azimuths_deg=_floats(-azimuths_deg),
        origins_m=((x_mm / 1000, 0.0, z_mm / 1000),) * len(elevations_deg),
        columns=columns,
        window=(int(first), int(last)),
        pos=(x, y, z),
        quat_wxyz=transforms.quat_from_rotation(R),
    )
    return LidarModel(pattern, near_m=0.3, far_m=_OUSTER_FAR_M.get(product[:4], 120.0), rate_hz=rate_hz)


def _ouster_beams(document: dict[str, Any], product: str) -> np.ndarray:
    """Return the (2, beams) altitudes and azimuths of the beams that fire."""
    altitudes = _numbers(document, "beam_altitude_angles")
    angles = np.array([altitudes, _numbers(document, "beam_azimuth_angles", len(altitudes))])
    # Firmware 1.13 pads both lists to 64 with zeros. One beam alone may really point straight ahead.
    is_zero = ~angles.any(axis=0)
    if is_zero.all():
        raise ValueError("all its beam angles are zero. Fetch the metadata again once the sensor is running.")
    if is_zero.sum() > 1:
        angles = angles[:, ~is_zero]
    elif len(altitudes) == 64:
        angles = angles[:, _OUSTER_ACTIVE_BEAMS.get(product, slice(None))]
    stated = re.match(r"OS-\w+-(\d+)", product)
    if stated and angles.shape[1] > int(stated[1]):
        raise ValueError(
            f"it lists {angles.shape[1]} beams, but an {product} fires {stated[1]}. "
            "Keep the angles of those, or fetch the metadata with firmware 1.14 or later."
        )
    return angles


def _hesai(table: CsvTable, elevation: int, azimuth: int) -> LidarModel:
    """Angles are degrees, and azimuths are clockwise from +y."""
    channel = next((n for n, name in enumerate(table.header) if re.search("chan|laser|id$", name)), None)
    if channel is None:
        raise ValueError("a Hesai beam file has a Channel column. Give a list of directions as `pattern`.")
    rows = table.numbers([channel, elevation, azimuth], len(table.header))
    beams = len(rows)
    if beams not in _HESAI_CHANNELS:
        raise ValueError(
            f"it lists {beams} channels, as no spinning Hesai has. Is the file cut off? "
            "The ATX, ET25 and FT120 do not spin and are not modelled: give their directions as `pattern`."
        )
    _, elevations_deg, azimuths_deg = rows[_beam_order(rows[:, 0], "the channels")].T
    if beams == 128 and np.ptp(elevations_deg) < _HESAI_AT128_SPAN_MAX_DEG:
        raise _solid_state_error("AT128")
    # The file names no model, so infer the family from the beams.
    if np.abs(elevations_deg).max() > 35:  # JT and QT.
        columns_hz = {16: 3000, 64: 6000}.get(beams, 9000)
        far_m = 60.0
    elif beams in (16, 32):  # XT.
        columns_hz = 20_000
        far_m = 120.0
    else:  # Pandar and OT.
        columns_hz = 18_000
        far_m = 200.0
    pattern = SpinningPattern(
        elevations_deg=_floats(elevations_deg),
        azimuths_deg=_floats(90 - azimuths_deg),
        column_period_s=1 / columns_hz,
    )
    return LidarModel(pattern, near_m=0.1, far_m=far_m)


def _robosense(table: CsvTable) -> LidarModel:
    """A row holds a beam's elevation and then, if any, its azimuth: degrees, clockwise from +x."""
    width = table.width
    rows = table.numbers(list(range(width)), width)
    device = _ROBOSENSE.get((len(rows), bool(rows[:, 0].max() > _HEMISPHERE_MIN_DEG)))
    if device is None:
        raise ValueError(
            f"it has the form of a RoboSense angle.csv, but its {len(rows)} beams are those of no RS-LiDAR, "
            "Helios, Bpearl, Ruby, Fairy or Airy. Is the file cut off? "
            "Give a list of directions as `pattern`."
        )
    pattern = SpinningPattern(
        elevations_deg=_floats(rows[:, 0]),
        azimuths_deg=_floats(-rows[:, 1]) if width > 1 else (),
        origins_m=(device.origin_m,) * len(rows),
        column_period_s=device.column_period_s,
    )
    return LidarModel(pattern, near_m=device.near_m, far_m=device.far_m)
