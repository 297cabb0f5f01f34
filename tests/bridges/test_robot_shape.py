"""The robot's shape, against MuJoCo's own distances and the true labels of lidar points."""

import mujoco
import numpy as np
import pytest

import tickcam
from tests.support import sims
from tickcam.bridges.pose_buffer import PoseBuffer
from tickcam.bridges.robot_shape import RobotShape
from tickcam.calib.specs import LidarSpec
from tickcam.runtime.observer import CaptureRequested, Observer, SampleDelivered, SceneLoaded

ROBOT = """
<mujoco>
  <option timestep="0.002" gravity="0 0 0"/>
  <asset><mesh name="wedge" vertex="0 0 0  0.3 0 0  0 0.2 0  0 0 -0.2"/></asset>
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1"/>
    <geom type="box" pos="2 0 1" size="0.1 3 1"/>
    <body name="cart" pos="0 0 1" euler="20 -30 10">
      <freejoint/>
      <geom size="0.05" mass="100"/>
      <body name="limb">
        <joint axis="0 0 1"/>
        <geom name="limb" pos="0.4 0 -0.2" euler="30 10 0" mass="0.1" {shape}/>
      </body>
    </body>
  </worldbody>
</mujoco>
"""
SHAPES = {
    "sphere": 'size="0.15"',
    "capsule": 'size="0.1 0.2"',
    "cylinder": 'size="0.15 0.1"',
    "ellipsoid": 'size="0.1 0.2 0.15"',
    "box": 'size="0.1 0.2 0.15"',
    "mesh": 'mesh="wedge"',
}


class LastSweep(Observer):
    def __init__(self):
        self.poses = PoseBuffer(LidarSpec, with_robot=True)

    def on_event(self, event):
        if isinstance(event, SceneLoaded):
            self.shape = RobotShape(event)
            self.poses.load(event)
        elif isinstance(event, CaptureRequested):
            self.poses.add(event.frame)
        elif isinstance(event, SampleDelivered):
            self.scan = event.sample
            self.trajectory = self.poses.take(event.name, event.sample)


@pytest.mark.parametrize("shape", SHAPES)
def test_it_holds_the_returns_from_a_moving_robot_and_knows_its_lowest_point(pool, shape):
    xml = ROBOT.format(shape=f'type="{shape}" {SHAPES[shape]}')
    model, data = sims.load(xml, (2, 0, 0, 0, 0, 1, 4))
    last = LastSweep()
    rig = sims.rig(top=sims.lidar(preset="ouster-os0-32", near_m=0.06))
    with tickcam.attach(model, data, rig, workers=pool, truth=True, sinks=[last]) as sensors:
        sensors.reset()
        sims.run(model, data, sensors, 50)
    scan = last.scan
    points = last.trajectory.points_in_world(scan.points, scan.time_s, -0.1)
    inside = last.shape.contains(points, scan.time_s / 0.1, last.trajectory.robot_poses)
    assert inside.sum() > 100
    np.testing.assert_array_equal(inside, scan.truth.labels > 0)
    mujoco.mj_kinematics(model, data)
    height_m = mujoco.mj_geomDistance(model, data, model.geom("floor").id, model.geom("limb").id, 9, None)
    assert last.shape.lowest_z(last.trajectory.robot_poses[-1]) == pytest.approx(height_m, abs=0.01)
