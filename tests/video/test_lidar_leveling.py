"""Lidar previews are level, whatever the mount."""

import mujoco
import numpy as np
from PIL import Image
from typer.testing import CliRunner

import tickcam
from tests.support import sims
from tickcam.cli.main import app
from tickcam.geometry.color import TURBO
from tickcam.video.lidar_leveling import LidarLeveler

# The body leans, and so does each mount on it. The wall is 2 m ahead, and the floor 1 m below.
XML = """
<mujoco>
  <worldbody>
    <geom type="plane" size="0 0 1"/>
    <geom type="box" pos="0 2.1 0" size="30 0.1 30"/>
    <body name="mast" pos="0 0 1" euler="20 0 90"><joint axis="0 0 1"/><geom size="0.001"/></body>
  </worldbody>
</mujoco>
"""
MOUNTS = [(0, 0, 0), (0, 60, 0), (180, 2.3, 0), (0, 105, 0), (0, -70, 0), (90, 0, 0)]


def test_the_floor_is_flat_and_the_wall_ahead_for_any_mount():
    model = mujoco.MjModel.from_xml_string(XML)
    lidars = {str(each): sims.lidar(body="mast", rpy_deg=each) for each in MOUNTS}
    leveler = LidarLeveler()
    with tickcam.attach(
        model, mujoco.MjData(model), sims.rig(**lidars), workers=0, truth=True, sinks=[leveler]
    ) as sensors:
        scans = sensors.reset()
    for name, scan in scans.items():
        points = leveler.level(name, scan).points
        floor, wall = (points[scan.truth.objects == each] for each in (0, 1))
        assert len(floor) > 50 and len(wall) > 50, name
        np.testing.assert_allclose(floor[:, 2], -1, atol=1e-3, err_msg=name)
        np.testing.assert_allclose(wall[:, 0], 2, atol=1e-3, err_msg=name)


def test_a_run_and_both_kinds_of_replay_draw_the_same_level_floor(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The lidar hangs upside down, by a mount and a body that are each on their side.
    (tmp_path / "model.xml").write_text(
        '<mujoco><worldbody><geom type="plane" size="0 0 1"/><body name="b" pos="0 0 1" euler="90 0 0"/>'
        "</worldbody></mujoco>"
    )
    rig = "lidars: {top: {body: b, rpy_deg: [90, 0, 0], preset: velodyne-vlp16}}"
    (tmp_path / "rig.yaml").write_text(rig)
    commands = {
        "run": "run rig.yaml --model model.xml --seconds 0 --record run.mcap",
        "frames": "replay run.mcap",
        "states": "replay run.mcap --rig rig.yaml",
    }
    for out, command in commands.items():
        result = CliRunner().invoke(app, [*command.split(), "--workers", "0", "--out", out])
        assert result.exit_code == 0, result.output
        picture = np.asarray(Image.open(tmp_path / out / "sensors.png")).astype(int)
        # Points are coloured by height, bluer below the sensor. All else is grey, bar the arrow's edge.
        colored = picture[np.ptp(picture, axis=-1) > 40]
        color = np.median(colored, axis=0)
        assert len(colored) > 1000 and (colored == color).all(axis=1).mean() > 0.99, out
        assert color[2] > TURBO[90, 2], out
