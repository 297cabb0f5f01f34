"""Reads the beam files of Velodyne, Ouster and Hesai, into the frame that each vendor's driver uses."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from tickcam.calib import documents, frames
from tickcam.calib.lidars import presets, text
from tickcam.calib.lidars.patterns import BEAMS_MAX, LidarModel, Spinning

_OUSTER_SECTIONS = (
    "beam_intrinsics",
    "lidar_intrinsics",
    "config_params",
    "data_format",
    "lidar_data_format",
    "sensor_info",
)
_OUSTER_LIDAR_TO_SENSOR = [-1, 0, 0, 0, 0, -1, 0, 0, 0, 0, 1, 36.18, 0, 0, 0, 1]


def read_beams(path: str) -> LidarModel:
    return text.read_file(path, _parse)


def _parse(path: Path) -> LidarModel:
    content = text.decode(documents.read_bytes(path))
    if "beam_altitude_angles" in (lower := content.lower()):
        return _ouster(_mapping(documents.parse(path, content), "the file"))
    if "vert_correction" in lower:
        return _velodyne(_mapping(documents.parse(path, content), "the file"))
    table = text.Table.of(content, ("elev", "azim"))
    if (elevation := table.find("elev")) is not None and (azimuth := table.find("azim")) is not None:
        return _hesai(table, elevation, azimuth)
    if "<boost_serialization" in lower:
        raise ValueError("this is Velodyne's XML. Convert it with velodyne_pointcloud's gen_calibration.py.")
    raise ValueError(
        "this is not a Velodyne YAML (with `lasers`), an Ouster JSON (with `beam_altitude_angles`) or a "
        "Hesai CSV (headed Channel,Elevation,Azimuth). Give a list of directions as `pattern`."
    )


def _mapping(value: Any, place: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{place} must be a mapping of names to values.")
    return {str(key).strip().lower(): each for key, each in value.items()}


def _list(document: dict[str, Any], key: str, length: int | None = None) -> list[Any]:
    values = document.get(key)
    if not (isinstance(values, list) and 0 < len(values) <= BEAMS_MAX and length in (None, len(values))):
        raise ValueError(f"{key} must be a list of {length or f'1 to {BEAMS_MAX}'} values.")
    return values


def _numbers(document: dict[str, Any], key: str, length: int | None = None) -> np.ndarray:
    return np.array([text.number(value, f"each of {key}") for value in _list(document, key, length)])


def _by_number(numbers: np.ndarray, what: str) -> np.ndarray:
    """Return the order of beams that are numbered from 0 or 1."""
    order = np.argsort(numbers)
    if numbers.min() not in (0, 1) or (np.diff(numbers[order]) != 1).any():
        raise ValueError(f"{what} must count up from 0 or 1, but one is missing or repeated.")
    return order


def _floats(values: np.ndarray) -> tuple[float, ...]:
    return tuple(values.tolist())


def _velodyne(document: dict[str, Any]) -> LidarModel:
    """Angles are radians, and `rot_correction` is anticlockwise. Offsets are square to the beam."""
    lasers = [_mapping(laser, "each of lasers") for laser in _list(document, "lasers")]
    beams = len(lasers)
    if (stated := text.number(document.get("num_lasers", beams), "num_lasers")) != beams:
        raise ValueError(f"num_lasers is {stated:g}, but {beams} lasers are listed. Is the file cut off?")

    def column(key: str, default: float | None = None) -> np.ndarray:
        return np.array(
            [text.number(each.get(key, default), f"{key} of laser {n}") for n, each in enumerate(lasers)]
        )

    order = _by_number(column("laser_id"), "laser_id") if "laser_id" in lasers[0] else np.arange(beams)
    elevations, azimuths = column("vert_correction")[order], column("rot_correction", 0)[order]
    if np.abs(elevations).max() > np.pi / 2:
        raise ValueError("vert_correction must be in radians, from -1.57 to 1.57.")
    left, up = column("horiz_offset_correction", 0)[order], column("vert_offset_correction", 0)[order]
    level = (-up * np.sin(elevations) + 1j * left) * np.exp(1j * azimuths)
    origins = np.column_stack([level.real, level.imag, up * np.cos(elevations)])
    period_s, delays_s, far_m = _velodyne_timing(beams, math.degrees(elevations.min()))
    pattern = Spinning(
        elevations_deg=_floats(np.degrees(elevations)),
        azimuths_deg=_floats(np.degrees(azimuths)),
        delays_s=delays_s,
        origins_m=tuple(map(tuple, origins.tolist())) if origins.any() else (),
        column_period_s=period_s,
    )
    return LidarModel(pattern, near_m=0.4, far_m=far_m)


def _velodyne_timing(beams: int, lowest_deg: float) -> tuple[float, tuple[float, ...], float]:
    """The file names no model, so its beams must tell the column's period, the delays and the range."""
    if beams == 16:
        return presets.VELODYNE_COLUMN_S, presets.velodyne_delays_s(16, 1), 100.0
    if beams == 32 and lowest_deg < -28:  # The HDL-32E.
        return 46.08e-6, presets.velodyne_delays_s(32, 1, 1.152e-6), 100.0
    if beams == 32:
        return presets.VELODYNE_COLUMN_S, presets.velodyne_delays_s(32, 2), 200.0
    return (48e-6, (), 120.0) if beams == 64 else (presets.VELODYNE_COLUMN_S, (), 200.0)


def _ouster(document: dict[str, Any]) -> LidarModel:
    """Angles are degrees, azimuths are clockwise, and lengths are millimetres."""
    for section in _OUSTER_SECTIONS:  # The legacy layout has most of the same keys at its top.
        document = document | _mapping(document.get(section) or {}, section)
    document = {"lidar_to_sensor_transform": _OUSTER_LIDAR_TO_SENSOR} | document
    elevations_deg = _numbers(document, "beam_altitude_angles")
    key = "lidar_origin_to_beam_origin_mm"
    x_mm, z_mm = text.number(document.get(key, 0), key), 0.0
    if "beam_to_lidar_transform" in document:
        x_mm, z_mm = _numbers(document, "beam_to_lidar_transform", 16)[[3, 11]].tolist()
    T_sensor_lidar = _numbers(document, "lidar_to_sensor_transform", 16).reshape(4, 4)
    R = T_sensor_lidar[:3, :3]
    if not (np.allclose(R @ R.T, np.eye(3), atol=1e-3) and np.linalg.det(R) > 0):
        raise ValueError("lidar_to_sensor_transform must hold a rotation, row by row.")
    mode = str(document.get("lidar_mode") or presets.OUSTER_COLUMNS).lower().partition("x")[0]
    columns = int(text.number(document.get("columns_per_frame", mode), "columns_per_frame or lidar_mode"))
    first, last = _numbers(document, "column_window", 2) if "column_window" in document else (0, columns - 1)
    if not 0 <= min(first, last) <= max(first, last) < columns:
        raise ValueError(f"column_window must lie within the {columns} columns of a frame.")
    x, y, z = (T_sensor_lidar[:3, 3] / 1000).tolist()
    pattern = Spinning(
        elevations_deg=_floats(elevations_deg),
        azimuths_deg=_floats(-_numbers(document, "beam_azimuth_angles", len(elevations_deg))),
        origins_m=((x_mm / 1000, 0.0, z_mm / 1000),) * len(elevations_deg),
        columns=columns,
        window=(int(first), int(last)),
        pos=(x, y, z),
        quat_wxyz=frames.quat_from_rotation(R),
    )
    line = str(document.get("prod_line", "")).upper()[:4]
    return LidarModel(pattern, near_m=0.3, far_m={"OS-0": 50.0, "OS-D": 45.0, "OS-2": 240.0}.get(line, 120.0))


def _hesai(table: text.Table, elevation: int, azimuth: int) -> LidarModel:
    """Angles are degrees, and azimuths are clockwise from +y."""
    channel = next((n for n, name in enumerate(table.header) if re.search("chan|laser|id$", name)), None)
    if channel is None:
        raise ValueError("a Hesai beam file has a Channel column. Give a list of directions as `pattern`.")
    rows = table.numbers([channel, elevation, azimuth], len(table.header))
    _, elevations_deg, azimuths_deg = rows[_by_number(rows[:, 0], "the channels")].T
    beams, wide = len(rows), np.abs(elevations_deg).max() > 35
    if beams not in (16, 20, 32, 40, 64, 128):
        raise ValueError(f"it lists {beams} channels, as no spinning Hesai has. Is the file cut off?")
    # The file names no model: these are the JT16 and the QT64, then the XT family, then the Pandars.
    columns_hz = {16: 3000, 64: 6000}.get(beams, 9000) if wide else 20_000 if beams in (16, 32) else 18_000
    pattern = Spinning(
        elevations_deg=_floats(elevations_deg),
        azimuths_deg=_floats(90 - azimuths_deg),
        column_period_s=1 / columns_hz,
    )
    return LidarModel(pattern, near_m=0.1, far_m=60.0 if wide else 120.0 if beams in (16, 32) else 200.0)
