"""Lidar models: scan patterns, presets, and the readers of beam and pattern files."""

from tickcam.calib.lidars.grid import LidarGrid
from tickcam.calib.lidars.patterns import Firings, LidarModel, ScanPattern, check_sweep
from tickcam.calib.lidars.presets import PRESETS

__all__ = ["PRESETS", "Firings", "LidarGrid", "LidarModel", "ScanPattern", "check_sweep"]
