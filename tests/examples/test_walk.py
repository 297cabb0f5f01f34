"""The real policies walk the real robots from another process, in a real splat."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mcap.reader import make_reader
from typer.testing import CliRunner

from tests.support.hosts import new_channel
from tests.support.recordings import decoded
from tests.support.sims import process
from tests.support.worlds import data_path
from tickcam.cli.main import app

WALK = Path(__file__).parents[2] / "examples" / "walk.py"
LENS = {"width": 48, "height": 32, "fx": 30, "fy": 30, "cx": 23.5, "cy": 15.5}


def walk(robot, weights, folder, name):
    """Return the recording of a walk to the waypoint."""
    channel = new_channel()
    options = {
        "--model": data_path(f"robots/{robot}/scene.xml"),
        "--scene": data_path("scenes/lab/background_085.ply"),
        "--control": channel,
        "--control-timeout": 300,
        "--waypoints": folder / "route.csv",
        "--seconds": 6,
        "--workers": 0,
        "--record": folder / name,
    }
    with process(WALK, data_path(f"policies/{weights}"), channel) as policy:
        command = ["run", str(folder / "rig.json"), *(f"{flag}={value}" for flag, value in options.items())]
        result = CliRunner().invoke(app, command)
        assert result.exit_code == 0, result.output
        assert policy.wait(60) == 0, policy.stderr.read()
    return folder / name


def messages(path):
    """Return each one's topic, time and bytes. tickcam's own log also has a run's id and its wall times."""
    with path.open("rb") as file:
        rows = make_reader(file).iter_messages(log_time_order=False)
        return [(c.topic, m.log_time, m.data) for _, c, m in rows if c.topic != "/_tickcam/log"]


@pytest.mark.parametrize(
    ("robot", "body", "weights", "height_m"),
    [("unitree_go2", "base", "go2/policy.npz", 0.3), ("unitree_g1", "pelvis", "g1/locomotion.onnx", 0.75)],
)
def test_it_walks_three_metres_on_time_and_again_to_the_byte(robot, body, weights, height_m, tmp_path):
    pytest.importorskip("onnxruntime")
    rig = {
        "cameras": {"eye": {"body": body, "pos": [0.35, 0, 0], "intrinsics": LENS, "rate_hz": 1}},
        "imus": {"imu": {"body": body, "rate_hz": 50, "noise": {"accel_density": 0.01}}},
    }
    (tmp_path / "rig.json").write_text(json.dumps(rig))
    (tmp_path / "route.csv").write_text("x, y, speed\n3.2, 0.6, 1\n")
    first = walk(robot, weights, tmp_path, "first.mcap")
    positions = [message.pose.pose.position for message in decoded(first)["/odom"]]
    track = np.array([(each.x, each.y, each.z) for each in positions])
    assert np.linalg.norm(track[-1, :2]) > 3 and np.linalg.norm(track[-1, :2] - (3.2, 0.6)) < 0.2
    np.testing.assert_allclose(track[:, 2], height_m, atol=0.06)
    timing = CliRunner().invoke(app, ["check", "timing", str(first), "--out", str(tmp_path / "check")])
    assert timing.exit_code == 0, timing.output
    assert messages(walk(robot, weights, tmp_path, "second.mcap")) == messages(first)


def test_a_file_that_is_no_policy_is_named():
    result = subprocess.run([sys.executable, WALK, "policy.pt", "robot"], capture_output=True, timeout=120)
    assert result.returncode == 1 and b"policy.pt is neither" in result.stderr
