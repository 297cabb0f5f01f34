"""Lidar models: which rays a sweep fires, and when."""

from tickcam.calib.lidars.grid import LidarGrid
from tickcam.calib.lidars.patterns import Firings, LidarModel, ScanPattern, check_sweep
from tickcam.calib.lidars.presets import PRESETS

__all__ = ["PRESETS", "Firings", "LidarGrid", "LidarModel", "ScanPattern", "check_sweep"]
