"""Checks that a user can run on a rig or a scene, from the command line or from pytest."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tickcam.checks.alignment.check import align
    from tickcam.checks.calibration.check import calib
    from tickcam.checks.replaying.check import replay
    from tickcam.checks.report import Report
    from tickcam.checks.timing_check import timing

__all__ = ["Report", "align", "calib", "replay", "timing"]

# Each loads on first use: alignment brings in Numba and trimesh, which the others do without.
_MODULES = {
    "Report": "report",
    "align": "alignment.check",
    "calib": "calibration.check",
    "replay": "replaying.check",
    "timing": "timing_check",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'tickcam.checks' has no attribute {name!r}")
    return getattr(import_module(f"tickcam.checks.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
