"""Starts `dimos run tickcam.go2` with no options, reads it as DimOS's modules do, and then kills it."""

import queue
import subprocess

import numpy as np
import pytest
from dimos.core.transport_factory import make_transport
from dimos.msgs.geometry_msgs.PoseStamped import PoseStamped
from dimos.msgs.sensor_msgs.CameraInfo import CameraInfo
from dimos.msgs.sensor_msgs.Image import Image
from dimos.msgs.sensor_msgs.PointCloud2 import PointCloud2
from dimos.msgs.tf2_msgs.TFMessage import TFMessage

from tickcam.dimos import SceneControl
from tickcam.errors import InputError, TickcamWarning


def next_message(port, kind):
    arrived = queue.SimpleQueue()
    transport = make_transport(port, kind)
    transport.start()
    transport.subscribe(arrived.put)
    try:
        return arrived.get(timeout=300)
    finally:
        transport.stop()


def check_scene_control(scene):
    bed = scene.places["bed"]
    assert scene.semantic_object_bounds("Bed") == (*bed.min[:2], *bed.max[:2])
    with pytest.raises(InputError, match="'couch'"):
        scene.semantic_object_bounds("sofa")
    with pytest.raises(InputError, match="no ground"):
        scene.set_agent_position(-50, 0)
    with pytest.raises(InputError, match="two different ends"):
        scene.add_wall(1, 1, 1, 1)
    wall = scene.add_wall(3, -0.5, 3, 1.5)
    scene.set_agent_position(1.5, 0.5)
    np.testing.assert_allclose(scene.agent_position(), (1.5, 0.5, 0.288), atol=0.01)
    np.testing.assert_allclose(scene.sim.truth().T_world_body[wall][:3, 3], (3, 0.5, 1), atol=0.01)
    with pytest.warns(TickcamWarning, match="off its map"):
        scene.publish_goal(100, 0)


def check_ports():
    odom = next_message("/odom", PoseStamped)
    assert odom.frame_id == "world"
    np.testing.assert_allclose((odom.x, odom.y), (1.5, 0.5), atol=0.01)
    edges = {(each.frame_id, each.child_frame_id) for each in next_message("/tf", TFMessage).transforms}
    assert edges >= {("world", "base_link"), ("base_link", "camera_link"), ("camera_link", "camera_optical")}
    image = next_message("/color_image", Image)
    info = next_message("/camera_info", CameraInfo)
    assert image.frame_id == info.frame_id == "camera_optical"
    assert image.data.shape == (info.height, info.width, 3) and image.data.std() > 10
    for port in ("/lidar", "/pointcloud"):
        cloud = next_message(port, PointCloud2)
        x, y, z = cloud.points_f32().T
        assert cloud.frame_id == "world" and 0.45 < z.max() < 0.51
        assert not ((np.hypot(x - 1.5, y - 0.5) < 0.5) & (z > 0.05)).any()
        on_wall = (abs(y - 0.5) < 0.5) & (z > 0.1) & (x > 2)
        assert on_wall.sum() > 20
        np.testing.assert_allclose(x[on_wall], 2.9, atol=0.01)


dimos = subprocess.Popen(["dimos", "--viewer", "none", "run", "tickcam.go2"])
try:
    with SceneControl(dimos, timeout_s=600) as control:
        check_scene_control(control)
        check_ports()
finally:
    dimos.kill()
