"""Readers of camera calibration files, one for each format. `load` picks the reader by a file's content."""

from tickcam.calib.calibration import Calibration
from tickcam.calib.formats.load import load_calibration

__all__ = ["Calibration", "load_calibration"]
