"""Camera calibration files. Each format has a reader of its own, and `load` picks it by content."""

from tickcam.calib.calibration import Calibration
from tickcam.calib.formats.load import load_calibration

__all__ = ["Calibration", "load_calibration"]
