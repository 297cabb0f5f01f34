"""Tick-exact cameras and lidars for MuJoCo, rendered outside the physics loop."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tickcam.version import __version__ as __version__

if sys.platform == "win32":
    raise ImportError("tickcam runs on Linux and macOS. On Windows, install it inside WSL 2.")

if TYPE_CHECKING:
    from tickcam import bridges, checks
    from tickcam import gym as gym  # It needs an extra, so `import *` leaves it out.
    from tickcam.calib.camera import Camera
    from tickcam.calib.files import Calibration, load_calibration
    from tickcam.calib.imu import Imu
    from tickcam.calib.intrinsics import Intrinsics
    from tickcam.calib.lidar import Lidar
    from tickcam.calib.lidars import LidarGrid
    from tickcam.calib.noise import CameraNoise, ImuNoise, LidarNoise
    from tickcam.calib.rig import Rig
    from tickcam.errors import TickcamError, TickcamWarning
    from tickcam.hosting.client import SimClient
    from tickcam.hosting.control import ControlChannel
    from tickcam.pool.pool import Pool
    from tickcam.scene.description import Scene, Splat
    from tickcam.scene.formats import load_splats
    from tickcam.sim.attach import attach
    from tickcam.sim.many import capture_all, reset_all, tick_all
    from tickcam.sim.models import load_model
    from tickcam.sim.obstacles import Obstacle
    from tickcam.sim.package import ScenePackage
    from tickcam.sim.samples import Frame, ImuReading, Scan
    from tickcam.sim.sensors import Sensors
    from tickcam.sim.session import SimSession

__all__ = [
    "Calibration",
    "Camera",
    "CameraNoise",
    "ControlChannel",
    "Frame",
    "Imu",
    "ImuNoise",
    "ImuReading",
    "Intrinsics",
    "Lidar",
    "LidarGrid",
    "LidarNoise",
    "Obstacle",
    "Pool",
    "Rig",
    "Scan",
    "Scene",
    "ScenePackage",
    "Sensors",
    "SimClient",
    "SimSession",
    "Splat",
    "TickcamError",
    "TickcamWarning",
    "attach",
    "bridges",
    "capture_all",
    "checks",
    "load_calibration",
    "load_model",
    "load_splats",
    "reset_all",
    "tick_all",
]

# Names load on first use, so that `import tickcam` costs nothing and a worker never loads MuJoCo.
_MODULES = {
    "calib.intrinsics": ("Intrinsics",),
    "calib.camera": ("Camera",),
    "calib.files": ("Calibration", "load_calibration"),
    "calib.imu": ("Imu",),
    "calib.lidar": ("Lidar",),
    "calib.lidars": ("LidarGrid",),
    "calib.noise": ("CameraNoise", "ImuNoise", "LidarNoise"),
    "calib.rig": ("Rig",),
    "errors": ("TickcamError", "TickcamWarning"),
    "hosting.client": ("SimClient",),
    "hosting.control": ("ControlChannel",),
    "pool.pool": ("Pool",),
    "scene.description": ("Scene", "Splat"),
    "scene.formats": ("load_splats",),
    "sim.attach": ("attach",),
    "sim.many": ("capture_all", "reset_all", "tick_all"),
    "sim.models": ("load_model",),
    "sim.obstacles": ("Obstacle",),
    "sim.package": ("ScenePackage",),
    "sim.samples": ("Frame", "ImuReading", "Scan"),
    "sim.sensors": ("Sensors",),
    "sim.session": ("SimSession",),
}


def __getattr__(name: str) -> Any:
    if name in ("bridges", "checks", "gym"):
        return import_module(f"tickcam.{name}")
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = getattr(import_module(f"tickcam.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'tickcam' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
