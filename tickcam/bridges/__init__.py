"""Sinks that carry a simulation into another stack. Each loads on first use, with its own extra."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tickcam.bridges.dimos.bridge import Dimos
    from tickcam.bridges.recording.recorder import Mcap
    from tickcam.bridges.ros.bridge import Ros2
    from tickcam.bridges.view.viewer import Viewer

__all__ = ["Dimos", "Mcap", "Ros2", "Viewer"]

_MODULES = {
    "Dimos": "dimos.bridge",
    "Mcap": "recording.recorder",
    "Ros2": "ros.bridge",
    "Viewer": "view.viewer",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tickcam.bridges' has no attribute {name!r}")
    return getattr(import_module(f"tickcam.bridges.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
