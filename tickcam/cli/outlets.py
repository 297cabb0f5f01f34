"""Opens the bridges that a command's flags ask for, with their options from a file."""

import inspect
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tickcam import bridges
from tickcam.calib import documents
from tickcam.errors import InputError, suggest
from tickcam.sim.audience import Sink

# Each section of the file bears the name of its flag.
_CLASSES = {"ros2": "Ros2", "dimos": "Dimos", "view": "Viewer", "record": "Mcap"}

Outlets = dict[str, dict[str, Any]]  # The keywords of each bridge, by its flag.


def read_outlets(flagged: Outlets, config: Path | None) -> Outlets:
    """Add the file's options to those of the flags. One file may serve runs with different flags."""
    sections = documents.parse(config, documents.decode(documents.read_bytes(config))) if config else None
    sections = {} if sections is None else sections
    if not isinstance(sections, dict):
        raise InputError(f"{config} must map {', '.join(_CLASSES)} to their options.")
    for name, options in sections.items():
        if name not in _CLASSES:
            raise InputError(f"{config} has a section {name!r}. {suggest(name, _CLASSES)}")
        if not isinstance(options, dict | None):
            raise InputError(f"{config}: {name} must map options to values, not {options!r}.")
        if name in flagged:
            known = set(inspect.signature(getattr(bridges, _CLASSES[name])).parameters) - {"path"}
            for option in (options or {}).keys() - known:
                raise InputError(
                    f"{config}: {name} has no option {option!r}. {suggest(option, sorted(known))}"
                )
    if config and not flagged:
        raise InputError("--bridge-config sets up bridges; give --ros2, --dimos, --view or --record too.")
    return {name: (sections.get(name) or {}) | flagged[name] for name in _CLASSES if name in flagged}


def open_outlets(outlets: Outlets, resources: ExitStack) -> list[Sink]:
    return [
        resources.enter_context(getattr(bridges, _CLASSES[name])(**options))
        for name, options in outlets.items()
    ]
