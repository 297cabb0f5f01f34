"""Opens the bridges that a command's flags ask for, with their options from a file."""

import inspect
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import msgspec

from tickcam import bridges
from tickcam.calib import parsing
from tickcam.errors import InputError, suggest

# Each section of the file bears the name of its flag.
_CLASSES = {"ros2": "Ros2", "dimos": "Dimos", "view": "Viewer", "record": "Mcap"}
_FLAGS = {"yes": True, "on": True, "no": False, "off": False}  # Besides true and false.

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
        raise InputError("--bridge-config sets up bridges; give --ros2, --dimos, --view or --record too.")
    return {
        name: _typed(name, sections.get(name) or {}, config) | flagged[name]
        for name in _CLASSES
        if name in flagged
    }


def _typed(name: str, options: dict[str, Any], config: Path | None) -> dict[str, Any]:
    """YAML leaves every scalar as text, so the bridge's signature says which are flags and numbers."""
    parameters = inspect.signature(getattr(bridges, _CLASSES[name])).parameters
    known, typed = sorted(parameters.keys() - {"path"}), {}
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
        if kind is bool and isinstance(value, str):
            value = _FLAGS.get(value.lower(), value)
        try:
            typed[option] = msgspec.convert(value, kind, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(f"{config}: {name}: {option} cannot be {value!r:.200}. {error}.") from None
    return typed


def open_bridges(outlets: BridgeConfig, resources: ExitStack) -> dict[str, Any]:
    """Return each bridge, by its flag."""
    return {
        name: resources.enter_context(getattr(bridges, _CLASSES[name])(**options))
        for name, options in outlets.items()
    }
