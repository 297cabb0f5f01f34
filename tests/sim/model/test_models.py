"""A session takes every file that MuJoCo loads, and can add obstacles to it."""

import mujoco
import numpy as np
import pytest

import tickcam
from tests.support.sims import camera, rig

URDF = """<robot name="slider">
  <link name="stand"><collision><geometry><sphere radius="0.01"/></geometry></collision></link>
  <link name="cart"><collision><geometry><sphere radius="0.02"/></geometry></collision></link>
  <link name="tip"><collision><geometry><sphere radius="0.03"/></geometry></collision></link>
  <joint name="rail" type="prismatic"><parent link="stand"/><child link="cart"/></joint>
  <joint name="weld" type="fixed"><parent link="cart"/><child link="tip"/><origin xyz="0 0 1"/></joint>
</robot>"""
MJCF = """<mujoco><include file="parts.xml"/><worldbody>
  <body name="cart"><joint type="slide"/><geom type="mesh" mesh="peak"/></body>
</worldbody></mujoco>"""
PARTS = """<mujoco><compiler meshdir="meshes"/>
<asset><mesh file="peak.obj" scale=".02 .02 .02"/></asset></mujoco>"""
PEAK = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


@pytest.mark.parametrize("name", ["robot.urdf", "robot.xml", "robot.mjcf", "robot.XML", "robot"])
def test_an_obstacle_is_a_body_of_its_own_whatever_the_file(pool, tmp_path, name):
    (tmp_path / "meshes").mkdir()
    (tmp_path / "meshes/peak.obj").write_text(PEAK)
    (tmp_path / "parts.xml").write_text(PARTS)
    path = tmp_path / name
    path.write_text(URDF if name.endswith("urdf") else MJCF)
    with tickcam.SimSession.load(path, rig(front=camera()), workers=pool, truth=True) as session:
        session.add_obstacle(tickcam.Obstacle(name="crate", pos=(2.6, 0, 0), size=(0.5, 1, 1)))
        frame = session.sensors.capture()["front"]
        bodies = ["stand", "cart", "tip"] if name.endswith("urdf") else ["cart"]
        assert list(session.truth().T_world_body) == ["world", *bodies, "crate"]
        own = mujoco.MjModel.from_xml_path(str(path))
        np.testing.assert_allclose(session.model.body("cart").mass, own.body("cart").mass)
    assert (frame.depth[12, 16], frame.truth.labels[12, 16]) == (pytest.approx(2), len(bodies) + 1)
