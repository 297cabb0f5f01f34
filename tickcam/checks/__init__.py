"""Checks that a user can run on a rig or a scene, from the command line or from pytest."""

from tickcam.checks.alignment.check import align
from tickcam.checks.calibration.check import calib
from tickcam.checks.replaying.check import replay
from tickcam.checks.report import Report
from tickcam.checks.timing_check import timing

__all__ = ["Report", "align", "calib", "replay", "timing"]
