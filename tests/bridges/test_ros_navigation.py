"""What a navigation stack needs of the ROS 2 bridge: scans, the map, smaller images, attitude and cmd_vel."""

import importlib.util
import math
import os
import shutil
import struct

import cv2
import mujoco
import numpy as np
import pytest
import yaml
import zenoh.ext
from PIL import Image
from scipy.spatial.transform import Rotation

import tickcam
from tests.support import sims, stacks
from tests.support.stacks import OFFSET_NS, ns, xyz, xyzw
from tickcam import checks
from tickcam.errors import InputError, TickcamWarning

pytest.importorskip("rosbags")
msgs = pytest.importorskip("ros2_pyterfaces.cyclone.all_msgs")

from tests.support import recordings  # noqa: E402
from tickcam.bridges import Mcap, Ros2, messages  # noqa: E402
from tickcam.bridges.ros import environment  # noqa: E402
from tickcam.recording.reader import Recording  # noqa: E402
from tickcam.replay.rerender import open_render_client  # noqa: E402
from tickcam.replay.state_replay import replay_states  # noqa: E402

# A wall ahead, a low sill to the left, a high beam to the right, and a mast on the robot itself.
ROOM = """
<mujoco>
  <option timestep="0.002" gravity="0 0 0"/>
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody>
    <light directional="true" dir="1 0.3 -1" castshadow="false"/>
    <geom type="plane" pos="0 0 2" size="0 0 1" rgba="0.1 0.3 0.9 1"/>
    <geom type="box" pos="3.1 0 3" size="0.1 1.5 1" rgba="0.9 0.3 0.1 1"/>
    <geom type="box" pos="0 1.5 2" size="1 0.5 0.05"/>
    <geom type="box" pos="0 -3 3.7" size="1 0.5 0.2"/>
    <body name="cart" pos="0 0 2.3" euler="0 8 20">
      <freejoint/>
      <geom size="0.3" mass="100"/>
      <body pos="0.5 0 0.3"><joint name="pan" axis="0 0 1" armature="1"/><geom size="0.04"/></body>
    </body>
  </worldbody>
</mujoco>
"""
IMU_ONLY = sims.rig(imu=tickcam.Imu(body="cart", rpy_deg=(10, 60, -30), rate_hz=50))
SETTINGS = ("RMW_IMPLEMENTATION", "ROS_DISTRO", "ROS_VERSION", "ROS_DOMAIN_ID", "ROS_LOCALHOST_ONLY")
RANGE = "ROS_AUTOMATIC_DISCOVERY_RANGE"


@pytest.fixture(autouse=True)
def _no_settings(monkeypatch):
    for name in (*SETTINGS, RANGE, "ROS_DISCOVERY_SERVER"):
        monkeypatch.delenv(name, raising=False)


def recorded(folder, pool, rig, *, xml=ROOM, qvel=(1, 0, 0, 0, 0, 0, 0), scene=None, steps=50, **options):
    """Return the topics, as mcap-ros2-support decodes them, and each sensor's last sample."""
    model, data = sims.load(xml, qvel)
    with (
        Mcap(folder / "run.mcap", overwrite=True, **options) as recorder,
        tickcam.attach(model, data, rig, scene=scene, workers=pool, truth=True, sinks=[recorder]) as sensors,
    ):
        sensors.reset(seed=0)
        sims.run(model, data, sensors, steps)
        latest = sensors.latest
    return recordings.decoded(folder / "run.mcap"), latest


def angles_of(scan):
    angles = scan.angle_min + scan.angle_increment * np.arange(len(scan.ranges))
    assert angles[-1] == pytest.approx(scan.angle_max, abs=1e-5)
    return angles


@pytest.mark.parametrize(
    "fields",
    [{"preset": "planar"}, {"preset": None, "pattern": {"columns": 271, "azimuth_span_deg": (-135, 135)}}],
    ids=["all round", "270 degrees"],
)
def test_a_planar_lidar_has_a_scan_with_each_ray_at_its_own_time(tmp_path, pool, fields):
    rig = sims.rig(flat=sims.lidar(pos=(0, 0, 0.5), **fields), top=sims.lidar(pos=(0, 0, 0.5)))
    topics, _ = recorded(tmp_path, pool, rig, xml=ROOM.replace('euler="0 8 20"', ""))
    assert "/top/scan" not in topics and "/scan" not in topics
    scan = topics["/flat/scan"][-1]
    assert (scan.header.frame_id, ns(scan.header.stamp)) == ("flat_frame", OFFSET_NS)
    angles = angles_of(scan)
    to_wall_m = 3 - scan.time_increment * np.arange(len(angles))  # At 1 m/s.
    hits = (np.cos(angles) > 0) & (np.abs(to_wall_m * np.tan(angles)) < 1.5)
    np.testing.assert_allclose(scan.ranges, np.where(hits, to_wall_m / np.cos(angles), np.inf), atol=1e-4)
    assert np.array_equal(np.array(scan.intensities) > 0, hits) and scan.scan_time == pytest.approx(0.1)


def test_a_tilted_lidar_is_flattened_without_the_floor_the_robot_or_what_is_overhead(tmp_path, pool):
    rig = sims.rig(top=sims.lidar(preset="livox-mid360", pos=(0.2, 0, 0.4), rpy_deg=(0, 35, 0)))
    topics, latest = recorded(tmp_path, pool, rig, scan="top")
    assert {0, 1, 2, 3, 5} <= set(latest["top"].truth.objects)
    scan = topics["/scan"][-1]
    assert (scan.header.frame_id, ns(scan.header.stamp)) == ("base_link", OFFSET_NS + 10**8)
    R = stacks.pose_of(topics["/odom"][-1].pose.pose)[:3, :3]
    bearings = angles_of(scan) + math.atan2(R[1, 0], R[0, 0])
    ranges_m = np.array(scan.ranges)
    found = np.isfinite(ranges_m)
    np.testing.assert_allclose(ranges_m[found] * np.cos(bearings[found]), 2.9, atol=0.015)
    assert found[np.abs(bearings) < 0.45].all() and not found[np.abs(bearings) > 0.5].any()
    assert np.isposinf(ranges_m).sum() > 90 and np.isnan(ranges_m).sum() > 30  # Floor alone; nothing at all.

    topics, _ = recorded(tmp_path, pool, rig, scan="top", scan_heights_m=(1.45, 2))
    ranges_m = np.array(topics["/scan"][-1].ranges)
    assert np.isfinite(ranges_m[np.abs(bearings + math.pi / 2) < 0.2]).any()


def test_a_late_sample_has_the_scan_of_the_lidar_that_took_it(tmp_path, pool):
    def rig(columns, rows):
        pattern = {"columns": columns, "elevations_deg": [0, 5][:rows]}
        return sims.rig(top=sims.lidar(preset=None, pattern=pattern, pos=(0, 0, 0.5), latency_s=0.05))

    model, data = sims.load(ROOM, (0,) * 7)
    with (
        Mcap(tmp_path / "run.mcap", scan="top") as recorder,
        tickcam.attach(model, data, rig(500, 1), workers=pool, sinks=[recorder]) as sensors,
    ):
        sensors.reset()
        for changed in (rig(20, 1), rig(30, 2), rig(40, 1)):
            sims.run(model, data, sensors, 50)
            sensors.refresh(rig=changed)
        sims.run(model, data, sensors, 75)
    scans = recordings.decoded(tmp_path / "run.mcap")["/scan"]
    assert [len(each.ranges) for each in scans] == [500, 500, 20, 360, 40]


def test_smaller_images_and_an_attitude_are_recorded_and_pass_the_checks(tmp_path, pool):
    front = sims.camera(pos=(0, 0, 0.6), intrinsics=sims.pinhole(64, 48), outputs=("rgb", "depth"))
    rig = sims.rig(front=front, flat=sims.lidar(preset="planar"), imu=IMU_ONLY.imus["imu"])
    options = {"compressed": True, "depth_encoding": "16UC1", "imu_orientation": True, "scan": "flat"}
    topics, latest = recorded(tmp_path, pool, rig, qvel=(1, 0, 0, 0.5, 1, 1, 0), steps=100, **options)
    frame = latest["front"]
    jpeg = topics["/front/color/image_raw/compressed"][-1]
    assert (jpeg.format, ns(jpeg.header.stamp)) == ("rgb8; jpeg compressed bgr8", OFFSET_NS + 2 * 10**8)
    bgr = cv2.imdecode(np.frombuffer(jpeg.data, np.uint8), cv2.IMREAD_COLOR).astype(float)
    assert np.abs(bgr[..., ::-1] - frame.rgb).mean() < 3 < np.abs(bgr - frame.rgb).mean() / 10
    millimeters = stacks.pixels_of(topics["/front/depth/image_raw"][-1])
    np.testing.assert_allclose(millimeters, np.where(frame.depth < 65.535, 1000 * frame.depth, 0), atol=0.51)
    imu = topics["/imu/data"][-1]
    R_world_imu = Rotation.from_quat(xyzw(imu.orientation)).as_matrix()
    np.testing.assert_allclose(R_world_imu, latest["imu"].truth.T_world_sensor[:3, :3], atol=1e-12)
    assert imu.orientation_covariance[0] == 0 and len(topics["/scan"][0].ranges) == 1440
    assert checks.replay(tmp_path / "run.mcap", workers=pool).ok
    report = checks.timing(tmp_path / "run.mcap")
    assert report.ok, str(report)


@pytest.mark.parametrize("topic", ["/scan", "/flat/scan", "/front/color/image_raw/compressed"])
def test_timing_finds_a_gap_in_a_topic_whose_raw_one_is_off(tmp_path, pool, topic):
    rig = sims.rig(
        front=sims.camera(rate_hz=25),
        flat=sims.lidar(preset=None, pattern={"columns": 20, "elevations_deg": [0]}, rate_hz=25),
        top=recordings.small_lidar(),
    )
    off = dict.fromkeys(["front/color/image_raw", "flat/points", "top/points"])
    recorded(tmp_path, pool, rig, steps=100, scan="top", compressed=True, topics=off)
    report = checks.timing(tmp_path / "run.mcap")
    assert report.ok, str(report)

    gap = tmp_path / "gap.mcap"
    recordings.rewrite(tmp_path / "run.mcap", gap, message=lambda name, n, _: (name, n) != (topic, 2))
    failed = {(each.subject, each.measure) for each in checks.timing(gap).findings if not each.ok}
    assert failed == {(topic, "rate"), (topic, "gaps")}


def test_a_distance_that_16_bits_cannot_hold_is_zero():
    distances_m = np.array([np.inf, -np.inf, np.nan, -1, 0.0004, 1.2346, 65.535, 65.536, 1e30], np.float32)
    assert messages.to_millimeters(distances_m).tolist() == [0, 0, 0, 0, 0, 1235, 65535, 0, 0]


def package_with_map(folder, gray=((0, 254, 205), (254, 128, 50)), **keys):
    folder.mkdir()
    Image.fromarray(np.array(gray, np.uint8)).save(folder / "map.png")
    thresholds = {"occupied_thresh": 0.65, "free_thresh": 0.196, "negate": 0}
    content = {"image": "map.png", "resolution": 0.25, "origin": [1, -2, math.pi / 3], **thresholds, **keys}
    (folder / "map.yaml").write_text(yaml.safe_dump(content))
    return tickcam.ScenePackage.write(folder, map="map.yaml")


@pytest.mark.parametrize(
    ("keys", "cells"),
    [
        ({}, [0, -1, 100, 100, 0, -1]),
        ({"negate": 1}, [100, -1, -1, 0, 100, 100]),
        ({"mode": "scale"}, [0, 67, 100, 100, 0, 0]),
        ({"mode": "raw"}, [-1, -1, 50, 0, -1, -1]),
    ],
)
def test_the_map_is_read_as_nav2_reads_it(tmp_path, pool, keys, cells):
    scene = package_with_map(tmp_path / "scene", **keys)
    topics, _ = recorded(tmp_path, pool, IMU_ONLY, scene=scene, map_tf=True, frames={"map": "site"})
    (grid,) = topics["/map"]
    info = grid.info
    assert (grid.header.frame_id, info.width, info.height, info.resolution) == ("site", 3, 2, 0.25)
    assert list(grid.data) == cells
    np.testing.assert_allclose(
        [*xyz(info.origin.position), *xyzw(info.origin.orientation)], [1, -2, 0, 0, 0, 0.5, 0.75**0.5]
    )
    frames = stacks.TfBuffer(topics["/tf"], topics["/tf_static"])
    np.testing.assert_array_equal(frames.at("site", "odom", OFFSET_NS), np.eye(4))


def test_the_map_leaves_odom_to_the_user_and_a_bad_one_ends_no_run(tmp_path, pool):
    scene = package_with_map(tmp_path / "scene")
    topics, _ = recorded(tmp_path, pool, IMU_ONLY, scene=scene)
    assert "/map" in topics and "odom" not in stacks.TfBuffer(topics["/tf"], topics["/tf_static"]).parents
    topics, _ = recorded(tmp_path, pool, IMU_ONLY, scene=scene, frames={"odom": "map"})
    assert topics["/map"][0].header.frame_id == topics["/odom"][0].header.frame_id == "map"
    assert "/map" not in recorded(tmp_path, pool, IMU_ONLY, scene=scene, topics={"map": None})[0]
    (tmp_path / "scene/map.png").write_bytes(b"no picture")
    with pytest.warns(TickcamWarning, match="map is not published"):
        topics, _ = recorded(tmp_path, pool, IMU_ONLY, scene=tickcam.ScenePackage.write(tmp_path / "scene"))
    assert "/map" not in topics and "/odom" in topics


def test_a_replay_has_the_map_after_its_package_is_gone(tmp_path, pool):
    scene = package_with_map(tmp_path / "scene")
    (recorded_map,) = recorded(tmp_path, pool, IMU_ONLY, scene=scene, steps=5)[0]["/map"]
    shutil.rmtree(tmp_path / "scene")
    with (
        Recording(tmp_path / "run.mcap") as recording,
        Mcap(tmp_path / "again.mcap") as recorder,
        open_render_client(0, "cpu", "cpu") as client,
    ):
        list(replay_states(recording, client, sinks=[recorder]))
    (replayed_map,) = recordings.decoded(tmp_path / "again.mcap")["/map"]
    assert list(replayed_map.data) == list(recorded_map.data) == [0, -1, 100, 100, 0, -1]
    assert repr(replayed_map.info) == repr(recorded_map.info)


def test_the_map_is_latched_sent_once_and_follows_the_scene(tmp_path, pool):
    def latched_cells():
        history = zenoh.ext.HistoryConfig(detect_late_publishers=True)
        subscriber = zenoh.ext.declare_advanced_subscriber(peer.session, "0/map/**", history=history)
        payload = sims.eventually(subscriber.try_recv).payload.to_bytes()
        subscriber.undeclare()
        return list(msgs.OccupancyGrid.deserialize(payload).data)

    first = package_with_map(tmp_path / "first", [[0]])
    model, data = sims.load(ROOM, (0,) * 7)
    with stacks.zenoh_recorder() as peer:
        with (
            Ros2(peer.endpoint) as ros,
            tickcam.attach(model, data, IMU_ONLY, scene=first, workers=pool, sinks=[ros]) as sensors,
        ):
            sensors.reset()
            sims.run(model, data, sensors, 600)
            sensors.reset()
            assert latched_cells() == [100]
            sensors.refresh(scene=package_with_map(tmp_path / "second", [[254]]))
            sims.eventually(lambda: latched_cells() == [0])
            sensors.refresh(scene=tickcam.Scene())
            sims.eventually(lambda: not peer.tokens("@ros2_lv/0/*/*/*/MP/*/*/*/%map/**"))
            sims.eventually(lambda: len(ros._node._zenoh._caches) == 1)
        peer.wait_until_alone()
    assert sum(key.startswith("0/map/") for key, *_ in peer.received) == 2


def test_another_client_finds_the_added_topics_on_zenoh_by_its_own_type_hashes(pool):
    types = {"scan": msgs.LaserScan, "front/color/image_raw/compressed": msgs.CompressedImage}
    rig = sims.rig(front=sims.camera(), flat=sims.lidar(preset="planar", pos=(0, 0, 0.5)))
    with stacks.zenoh_recorder() as peer:
        with (
            Ros2(peer.endpoint, scan="flat", compressed=True) as ros,
            tickcam.attach(*sims.load(ROOM, (0,) * 7), rig, workers=pool, sinks=[ros]) as sensors,
        ):
            sensors.reset()
        peer.wait_until_alone()
    payloads = {key: payload for key, payload, _ in peer.received}
    scan, jpeg = (
        kind.deserialize(payloads[f"0/{topic}/sensor_msgs::msg::dds_::{kind.__name__}_/{kind.hash_rihs01()}"])
        for topic, kind in types.items()
    )
    assert len(scan.ranges) == 1440 and bytes(jpeg.data).startswith(b"\xff\xd8")


def twist(vx=0.0, vy=0.0, wz=0.0, vz=0.0):
    return msgs.Twist(msgs.Vector3(vx, vy, vz), msgs.Vector3(0.0, 0.0, wz))


def stamped(*velocity, frame="base_link"):
    return msgs.TwistStamped(msgs.Header(frame_id=frame), twist(*velocity))


def deliver(peer, inbox, key, payload, command):
    """Send until it has arrived, since a subscription takes a moment to be known."""
    sims.eventually(lambda: peer.session.put(key, payload) or inbox.current(0) == command)


@pytest.mark.parametrize("keys", ["rmw_zenoh", "rmw_zenoh_humble", "ros2dds"])
def test_commands_of_both_types_come_over_zenoh_and_bad_ones_stop_the_robot(keys, caplog):
    def key(name):
        return "dog/go" if keys == "ros2dds" else f"0/dog/go/geometry_msgs::msg::dds_::{name}_/AnyHash"

    good = twist(0.4, -0.2, 0.3).serialize()
    bad = [twist(math.nan), twist(wz=-math.inf), twist(vy=1e9), twist(1, vz=math.nan)]
    bad = [("Twist", each.serialize()) for each in bad]
    bad += [("Twist", each) for each in (b"", good[:-1], b"\xff" * 52, good + bytes(8), bytes(1 << 20))]
    bad += [("TwistStamped", each) for each in (stamped(math.nan).serialize(), good[:12] + b"\xff" * 72)]
    options = {"keys": keys, "namespace": "dog", "topics": {"cmd_vel": "go"}}
    with stacks.zenoh_recorder() as peer, Ros2(peer.endpoint, cmd_vel=True, **options) as ros:
        for number, frame in enumerate(("", "odd", "base_link")):
            payload = stamped(0.1, 0, number, frame=frame).serialize()
            deliver(peer, ros.commands, key("TwistStamped"), payload, (0.1, 0, number))
        big_endian = bytes(4) + struct.pack(">6d", 1, 2, 0, 0, 0, 3)
        deliver(peer, ros.commands, key("Twist"), big_endian, (1, 2, 3))
        assert not ros.commands.faults
        for name, payload in bad:
            deliver(peer, ros.commands, key("Twist"), good, (0.4, -0.2, 0.3))
            deliver(peer, ros.commands, key(name), payload, (0, 0, 0))
        assert ros.commands.faults["refused"] >= len(bad) and "which ROS 2 was driving" in caplog.text
        assert len(peer.tokens("@ros2_lv/0/*/*/*/MS/*/*/*/%dog%go/**")) == (0 if keys == "ros2dds" else 2)


def test_a_session_is_driven_through_a_router_that_starts_late(pool):
    endpoint = stacks.free_endpoint()
    xml = ROOM.replace('euler="0 8 20"', "").replace('<geom contype="0" conaffinity="0"/>', "")
    with (
        Ros2(endpoint, cmd_vel=True) as ros,
        tickcam.SimSession.load(
            mujoco.MjSpec.from_string(xml), IMU_ONLY, base="kinematic", workers=pool, sinks=[ros]
        ) as session,
        stacks.zenoh_recorder(endpoint=endpoint) as peer,
    ):
        session.reset()
        key = f"0/cmd_vel/geometry_msgs::msg::dds_::Twist_/{msgs.Twist.hash_rihs01()}"

        def is_followed():
            peer.session.put(key, twist(0.4).serialize())
            session.step()
            return session.command == (0.4, 0, 0)

        sims.eventually(is_followed)
        assert any(key.removeprefix("0/cmd_vel") in each for each in peer.tokens("@ros2_lv/0/*/*/*/MS/**"))
        session.step(steps=500)
        assert session.command == (0, 0, 0) and ros.commands.faults["expired"] >= 1
        assert session.data.qpos[0] >= 0.19


def test_commands_are_taken_only_when_asked_for():
    with stacks.zenoh_recorder() as peer, Ros2(peer.endpoint) as ros:
        sims.eventually(lambda: peer.tokens("@ros2_lv/**"))
        assert (
            ros.commands is None
            and not peer.session.declare_publisher(
                "0/cmd_vel/**", allowed_destination=zenoh.Locality.REMOTE
            ).matching_status.matching
        )


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"cmd_vel": True, "topics": {"cmd_vel": None}}, "turns their topic off"),
        ({"middleware": "rclpy", "listen": True}, "listen is for Zenoh"),
        ({"middleware": "rclp"}, "rclpy"),
        ({"map_tf": True, "odom_drift": True}, "Leave out map_tf"),
        ({"scan_heights_m": (1, 0.5)}, "a lower and then a greater"),
    ],
)
def test_options_that_cannot_work_are_refused(options, text):
    with pytest.raises(InputError, match=text):
        Ros2(**options)


def test_a_scan_of_no_lidar_is_refused(tmp_path, pool):
    with pytest.raises(InputError, match=r"'tpo', which is no lidar.*top"):
        recorded(tmp_path, pool, sims.rig(top=sims.lidar()), scan="tpo")


def test_without_rclpy_the_error_says_what_to_do():
    program = (
        "import sys; sys.modules['rclpy'] = None; import tickcam.bridges as b; b.Ros2(middleware='rclpy')"
    )
    with sims.process("-c", program) as child:
        assert "Source your ROS 2's setup.bash" in child.communicate(timeout=120)[1]


@pytest.mark.parametrize(
    ("settings", "keys", "suggests"),
    [
        ({"RMW_IMPLEMENTATION": "rmw_cyclonedds_cpp"}, "rmw_zenoh", True),
        ({"ROS_DISTRO": "jazzy"}, "rmw_zenoh", True),
        ({"ROS_DISTRO": "jazzy"}, "ros2dds", False),
        ({"ROS_DISTRO": "jazzy", "RMW_IMPLEMENTATION": "rmw_zenoh_cpp"}, "rmw_zenoh", False),
        ({"ROS_DISTRO": "noetic", "ROS_VERSION": "1"}, "rmw_zenoh", False),
        ({}, "rmw_zenoh", False),
    ],
)
def test_rclpy_is_suggested_where_ros_is_on_dds(monkeypatch, caplog, settings, keys, suggests):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    Ros2("tcp/127.0.0.1:0", listen=True, keys=keys).close()
    assert ("--rclpy" in caplog.text) == suggests


@pytest.mark.parametrize(
    ("settings", "humble", "later"),
    [
        ({}, "1", "LOCALHOST"),
        ({RANGE: "LOCALHOST"}, "1", "LOCALHOST"),
        ({RANGE: "OFF"}, "1", "OFF"),
        ({RANGE: "SUBNET", "ROS_LOCALHOST_ONLY": "1"}, "1", "LOCALHOST"),
        ({RANGE: "SUBNET"}, None, "SUBNET"),
        ({"ROS_LOCALHOST_ONLY": "0"}, "0", None),
        ({"ROS_DISCOVERY_SERVER": "127.0.0.1:11811"}, None, None),
    ],
)
def test_each_distribution_is_told_to_stay_on_localhost_in_its_own_words(
    monkeypatch, settings, humble, later
):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    before = dict(os.environ)
    for spec, name, value in ((None, "ROS_LOCALHOST_ONLY", humble), (True, RANGE, later)):
        with monkeypatch.context() as patch:
            patch.setattr(importlib.util, "find_spec", lambda _, spec=spec: spec)
            with environment.localhost_by_default():
                assert os.environ.get(name) == value
        assert dict(os.environ) == before
