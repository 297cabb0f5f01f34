"""Only the calibration check needs OpenCV, and it says so before it reads anything."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    ("cv2", "advice"),
    [
        ("raise ModuleNotFoundError(name='cv2')", 'pip install ".[opencv]"'),
        ("raise ImportError('libGL.so.1: cannot open shared object file')", "fails to load: libGL.so.1"),
        ("__version__ = '4.6.0'", "from 4.7 on"),
    ],
)
def test_the_calibration_check_says_what_it_lacks(tmp_path, cv2, advice):
    (tmp_path / "cv2.py").write_text(cv2)
    script = """
import tickcam, tickcam.checks
try:
    tickcam.checks.calib("no-such-rig.yaml")
except tickcam.TickcamError as error:
    print(error)
"""
    command = [sys.executable, "-c", script]
    message = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=60)
    assert message.startswith("The calibration check needs") and advice in message
