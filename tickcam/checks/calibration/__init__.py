"""The calibration check. docs/check-calib.md says what it measures."""
