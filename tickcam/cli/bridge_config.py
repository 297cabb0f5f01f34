"""Reads the file of `--bridge-config`, and opens the bridges that a command's flags ask for."""

import inspect
from contextlib import ExitStack
from pathlib import Path
from typing import Any, get_args

import msgspec

from tickcam import bridges
from tickcam.calib import parsing
from tickcam.errors import InputError, suggest

# By flag. The file's sections are named after the flags too.
_CLASSES = {"ros2": "Ros2", "dimos": "Dimos", "view": "Viewer", "record": "Mcap"}
_YAML_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}  # msgspec reads only true and false.

BridgeConfig = dict[str, dict[str, Any]]  # The keywords of each bridge, by its flag.


def read_bridge_config(config: Path | None, **flags: bool | Path | None) -> BridgeConfig:
    """Add the file's options to those of the flags. One file may serve runs with different flags."""
    flagged: BridgeConfig = {
        name: {} if flag is True else {"path": flag} for name, flag in flags.items() if flag
    }
    sections = parsing.parse(config, parsing.decode(parsing.read_bytes(config))) if config else None
    sections = {} if sections is None else sections
    if not isinstance(sections, dict):
        raise InputError(f"{config} must map {', '.join(_CLASSES)} to their options.")
    for name, options in sections.items():
        if name not in _CLASSES:
            raise InputError(f"{config} has a section {name!r}. {suggest(name, _CLASSES)}")
        if not isinstance(options, dict | None):
            raise InputError(f"{config}: {name} must map options to values, not {options!r}.")
    if config and not flagged:
        *others, last = (f"--{name}" for name in _CLASSES)
        raise InputError(f"--bridge-config sets up bridges; give {', '.join(others)} or {last} too.")
    return {
        name: _convert_section(name, sections.get(name) or {}, config) | flagged[name]
        for name in _CLASSES
        if name in flagged
    }


def _convert_section(name: str, options: dict[str, Any], config: Path | None) -> dict[str, Any]:
    """Convert YAML's text scalars to the types declared in bridges/options.py, which then checks them."""
    parameters = inspect.signature(getattr(bridges, _CLASSES[name])).parameters
    known = sorted(parameters.keys() - {"path"})
    typed = {}
    for option, value in options.items():
        if option not in known:
            raise InputError(f"{config}: {name} has no option {option!r}. {suggest(option, known)}")
        if value is None:
            continue
        if option == "zenoh_config":
            if not (isinstance(value, str) and config):
                raise InputError(f"{config}: {name}: zenoh_config must be the path of a JSON5 file.")
            typed[option] = config.parent / Path(value).expanduser()
            continue
        kind = parameters[option].annotation
        if bool in (kind, *get_args(kind)) and isinstance(value, str):
            value = _YAML_BOOLEANS.get(value.lower(), value)
        try:
            typed[option] = msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"{config}: {name}: {option} cannot be {value!r:.200}. {error}.") from None
    return typed


def ask_for_commands(config: BridgeConfig) -> None:
    """Make each bridge that can take velocity commands do so."""
    names = config.keys() & {"ros2", "dimos"}
    if not names:
        raise InputError("--cmd-vel takes commands from a bridge; give --ros2, --rclpy or --dimos too.")
    for name in names:
        config[name]["cmd_vel"] = True


def ask_for_drift(config: BridgeConfig) -> None:
    """Make the odometry of each bridge drift. One whose section has its own model keeps that."""
    names = config.keys() & {"ros2", "dimos", "record"}
    if not names:
        raise InputError(
            "--odom-drift changes a bridge's odometry; give --ros2, --rclpy, --dimos or --record too."
        )
    for name in names:
        config[name]["odom_drift"] = config[name].get("odom_drift") or True


def ask_for_scan(config: BridgeConfig, lidar: str) -> None:
    """Make each bridge that has ROS 2 messages give this lidar as its LaserScan."""
    names = config.keys() & {"ros2", "record"}
    if not names:
        raise InputError("--scan adds a ROS 2 topic; give --ros2, --rclpy or --record too.")
    for name in names:
        config[name]["scan"] = lidar


def open_bridges(config: BridgeConfig, resources: ExitStack) -> dict[str, Any]:
    """Return each bridge, by its flag."""
    return {
        name: resources.enter_context(getattr(bridges, _CLASSES[name])(**options))
        for name, options in config.items()
    }
