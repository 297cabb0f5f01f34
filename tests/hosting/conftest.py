import json

import pytest

# A puck, pushed along x and y, faces a wall at x = 4. A ball that is no part of it falls through the air.
MODEL = """
<mujoco>
  <option timestep="0.002"/>
  <worldbody>
    <light directional="true" dir="1 0 -1" castshadow="false"/>
    <geom name="wall" type="box" pos="4.1 0 1" size="0.1 6 3"/>
    <body name="ball" pos="-5 7.125 100"><freejoint name="fall"/><geom size="0.1"/></body>
    <body name="puck" pos="0 0 1" gravcomp="1">
      <freejoint name="float"/>
      <geom size="0.05" mass="2"/>
      <site name="hub"/>
    </body>
  </worldbody>
  <actuator>
    <motor name="x" site="hub" gear="1 0 0 0 0 0"/>
    <motor name="y" site="hub" gear="0 1 0 0 0 0"/>
  </actuator>
  <sensor><velocimeter site="hub"/></sensor>
</mujoco>
"""
LENS = {"width": 33, "height": 25, "fx": 24, "fy": 24, "cx": 16, "cy": 12}
RIG = {
    "cameras": {"eye": {"body": "puck", "pos": [0.1, 0, 0], "intrinsics": LENS, "rate_hz": 25}},
    "lidars": {"top": {"body": "puck", "preset": "velodyne-vlp16", "rate_hz": 10}},
    "imus": {"imu": {"body": "puck", "rate_hz": 50, "noise": {"accel_density": 0.01}}},
}


@pytest.fixture(scope="session")
def puck(tmp_path_factory):
    """The paths of a rig and its model."""
    folder = tmp_path_factory.mktemp("puck")
    (folder / "rig.json").write_text(json.dumps(RIG))
    (folder / "model.xml").write_text(MODEL)
    return folder / "rig.json", folder / "model.xml"
