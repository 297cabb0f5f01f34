"""The same scene gives the same depth under this MuJoCo and under that of `TICKCAM_OTHER_PYTHON`."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tests.support.worlds import data_path

CAPTURE = """
import sys, mujoco, numpy as np, tickcam
robot, kitchen, out = sys.argv[1:]
lens = tickcam.Intrinsics(width=640, height=480, fx=460, fy=460, cx=319.5, cy=239.5)
chase = tickcam.Camera(pos=(-0.6, 0.8, 0.7), look_at=(0, 0, 0.2), intrinsics=lens)
rig = tickcam.Rig(cameras={"chase": chase})
with tickcam.SimSession.load(robot, rig, scene=tickcam.Splat(kitchen, up="+y"), truth=True) as session:
    frame = session.reset(seed=0)["chase"]
np.savez(out, version=mujoco.__version__, depth=frame.depth, labels=frame.truth.labels)
"""


def test_the_go2_in_the_kitchen_has_the_same_depth(tmp_path):
    if not (other := os.environ.get("TICKCAM_OTHER_PYTHON")):
        pytest.skip("TICKCAM_OTHER_PYTHON names no Python with another MuJoCo")
    files = data_path("robots/unitree_go2/scene.xml"), data_path("scenes/kitchen/scene.spz")
    for name, python in (("ours", sys.executable), ("theirs", other)):
        subprocess.run(
            [python, "-c", CAPTURE, *files, tmp_path / name], check=True, timeout=900, cwd=tmp_path
        )
    ours, theirs = np.load(tmp_path / "ours.npz"), np.load(tmp_path / "theirs.npz")
    assert ours["version"] != theirs["version"]
    assert np.mean(ours["labels"] > 0) > 0.05 and np.mean(ours["labels"] == 0) > 0.5
    np.testing.assert_allclose(ours["depth"], theirs["depth"], rtol=0, atol=1e-4)
