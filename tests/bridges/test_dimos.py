"""The DimOS bridge over real Zenoh, read by dimos-lcm."""

import importlib
import json
import struct
from collections import defaultdict

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import tickcam
from tests.support import sims, stacks
from tests.support.stacks import OFFSET_NS, ns
from tickcam.bridges import Dimos

pytest.importorskip("dimos_lcm")

IMU = tickcam.Imu(body="head", rate_hz=50)


def decoded(received, prefix="dimos/"):
    """Each generated class checks the fingerprint, and must write the same bytes again."""
    ports = defaultdict(list)
    for key, payload, attachment in received:
        assert key.startswith(prefix) and attachment is None
        port, _, type_name = key.removeprefix(prefix).rpartition("/")
        package, name = type_name.split(".")
        if package == "sim2":
            ports[port].append(json.loads(payload))
            continue
        ports[port].append(getattr(importlib.import_module(f"dimos_lcm.{package}"), name).lcm_decode(payload))
        assert ports[port][-1].lcm_encode() == payload
    return ports


def published(
    pool, rig, steps=50, then=lambda reference, sensors: None, wrap=lambda bridge: bridge, **options
):
    reference = stacks.ReferenceRun(*stacks.rover())
    with stacks.zenoh_recorder("peer") as peer:
        with Dimos(peer.endpoint, **options) as dimos:
            keywords = {"workers": pool, "truth": True, "sinks": [wrap(dimos), reference]}
            with tickcam.attach(reference.model, reference.data, rig, **keywords) as sensors:
                reference.run(sensors, steps)
                then(reference, sensors)
        peer.wait_until_alone()
    return peer.received, reference


def test_dimos_lcm_reads_every_stream_of_version_1(pool):
    received, reference = published(pool, stacks.rig(), lidar_frame="sensor")
    assert {key for key, *_ in received} == {
        *(f"dimos/{each}_image/sensor_msgs.Image" for each in ("color", "depth", "range")),
        *(f"dimos/{each}camera_info/sensor_msgs.CameraInfo" for each in ("", "depth_", "range_")),
        "dimos/lidar/sensor_msgs.PointCloud2",
        "dimos/imu/sensor_msgs.Imu",
        "dimos/tf/tf2_msgs.TFMessage",
        "dimos/odom/geometry_msgs.PoseStamped",
        "dimos/odometry/nav_msgs.Odometry",
        "dimos/joint_state/sensor_msgs.JointState",
    }
    for _, payload, _ in received:
        assert b"secret" not in payload and struct.pack(">d", -2.71828) not in payload
    odom = [payload for key, payload, _ in received if key.startswith("dimos/odom/")][1]
    assert odom[:30].hex() == "6a82696458c279a0000000000000000a0098968000000006" + b"world\0".hex()
    ports = decoded(received)
    for message, state in reference.timed(ports["odom"]):
        np.testing.assert_allclose(stacks.pose_of(message.pose), state["chassis"], atol=1e-12)
    reference.check_odometry(ports["odometry"], "world")
    reference.check_joints(ports["joint_state"])
    reference.check_imu(ports["imu"])
    reference.check_clouds(ports["lidar"])
    reference.check_images(ports["color_image"], ports["camera_info"], "rgb")
    for output in ("depth", "range"):
        reference.check_images(ports[f"{output}_image"], ports[f"{output}_camera_info"], output)
    reference.check_frames(stacks.TfBuffer(ports["tf"]), "world")


def test_clouds_are_in_the_world_with_the_motion_taken_out(pool):
    top = sims.lidar(body="head", pos=(0, 0.02, 0.2), rpy_deg=(0, 8, 30), latency_s=0.02)
    received, reference = published(pool, sims.rig(top=top), 60)
    for cloud, scan in reference.pairs(decoded(received)["lidar"], "top", early_ns=100_000_000):
        points, _ = stacks.points_of(cloud)
        objects = scan.truth.objects
        floor, wall, ball = (points[objects == each] for each in (0, 2, 3))
        assert cloud.header.frame_id == "world" and min(map(len, (floor, wall, ball))) > 100
        np.testing.assert_allclose(wall[:, 1], 2.4, atol=1e-3)
        np.testing.assert_allclose(floor[:, 2], 0, atol=1e-3)
        np.testing.assert_allclose(np.linalg.norm(ball - (2, 1, 0.8), axis=1), 0.5, atol=1e-3)


def test_terrain_has_nothing_of_the_robot_and_nothing_high(pool):
    grid = tickcam.LidarGrid(columns=180, rows=40, elevation_span_deg=(-89, 30))
    top = tickcam.Lidar(body="head", pos=(0, 0.02, 0.2), pattern=grid, near_m=0.01)
    everything, reference = published(pool, sims.rig(top=top), 60)
    terrain, _ = published(pool, sims.rig(top=top), 60, terrain_height_m=0.4)
    pairs = reference.pairs(decoded(everything)["lidar"], "top", early_ns=100_000_000)
    robot = [reference.model.body(name).id for name in ("chassis", "head")]
    top_m = 1 - 0.05 + 0.4  # The chassis is a ball that drifts at one height.
    for (whole, scan), cloud in zip(pairs, decoded(terrain)["lidar"], strict=True):
        points, _ = stacks.points_of(whole)
        is_own = np.isin(scan.truth.labels, robot)
        kept = {tuple(point) for point in stacks.points_of(cloud)[0]}
        is_kept = np.array([tuple(point) in kept for point in points])
        is_high = points[:, 2] > top_m + 0.01
        is_low = points[:, 2] < top_m - 0.01
        assert min(is_own.sum(), is_high.sum(), is_kept.sum()) > 100 and is_kept.sum() == cloud.width
        assert not is_kept[is_own | is_high].any() and is_kept[is_low & ~is_own].all()


def test_a_scan_that_a_capture_overtakes_is_in_the_world_too(pool):
    def overtake(reference, sensors):
        sensors.capture()
        sims.run(reference.model, reference.data, sensors, 10)

    received, _ = published(pool, sims.rig(top=sims.lidar(body="head", latency_s=0.02)), 50, overtake)
    assert [cloud.header.frame_id for cloud in decoded(received)["lidar"]] == ["world"] * 3


def test_a_scan_with_no_returns_is_published(pool):
    received, _ = published(pool, sims.rig(top=sims.lidar(body="head", near_m=0.01, far_m=0.02)), 0)
    assert [(cloud.header.frame_id, cloud.width) for cloud in decoded(received)["lidar"]] == [("world", 0)]


def test_further_sensors_have_their_names_in_their_ports_and_ports_can_be_changed(pool):
    def refresh(reference, sensors):
        sensors.refresh(rig=sims.rig(b=IMU))
        sims.run(reference.model, reference.data, sensors, 10)

    rig = sims.rig(a=IMU, b=IMU, **{"c/*": IMU})
    ports = {"odom": "r1/pose", "tf": None}
    received, _ = published(pool, rig, 0, refresh, domain="run-1", ports=ports, frames={"world": "map"})
    ports = decoded(received, "dimos-domains/run-1/")
    assert ports.keys() == {"imu", "b/imu", "c_0262ce5e/imu", "r1/pose", "odometry", "joint_state"}
    assert [each.header.frame_id for each in ports["imu"]] == ["a_frame", "b_frame"]
    assert ports["r1/pose"][0].header.frame_id == "map"


def test_stamps_go_on_across_a_reset_from_samples_alone(pool):
    def wrap(bridge):
        return lambda name, sample: bridge(name, sample)

    ports = decoded(published(pool, stacks.rig(), 20, lambda _, sensors: sensors.reset(), wrap)[0])
    times_ms = {
        port: [(ns(each.header.stamp) - OFFSET_NS) / 1e6 for each in ports[port]] for port in ("imu", "lidar")
    }
    assert times_ms == {"imu": [0, 20, 40, 2000], "lidar": [-100, 1900]}
    assert ports["lidar"][0].header.frame_id == "top_frame"
    assert stacks.TfBuffer(ports["tf"]).parents["top_frame"] == "top_body"


def test_the_sim2_messages(pool):
    received, reference = published(
        pool, sims.rig(imu=IMU), 500, lambda _, sensors: sensors.reset(), sim2=True
    )
    ports = decoded(received)
    keys = [key for key, *_ in received if "sim2" in key or "/imu/" in key]
    assert keys[:4] == [
        "dimos/world_manifest/sim2.WorldManifest",
        "dimos/world_state/sim2.WorldStateFrame",
        "dimos/imu/sensor_msgs.Imu",
        "dimos/sensor_ready/sim2.SensorReady",
    ]
    manifest, _, _ = ports["world_manifest"]  # At the start, after a second, and at the reset.
    assert (manifest["version"], manifest["frame_id"]) == (1, "world")
    assert [each["entity_id"] for each in manifest["entities"]] == ["chassis", "head", "secret"]
    secret = manifest["entities"][2]
    assert (secret["kind"], secret["shape_hint"], secret["extents"]) == ("dynamic", "box", [0.2, 0.4, 0.6])
    states = ports["world_state"]
    counts = [
        (each["episode_id"], each["physics_tick"], each["control_tick"], each["sim_time"]) for each in states
    ]
    assert counts == [*((1, 10 * n, n, n / 50) for n in range(51)), (2, 0, 0, 0)]
    assert (states[7]["version"], states[7]["scene_revision"]) == (2, manifest["scene_revision"])
    for entity in states[7]["entities"]:
        T = stacks.matrix(entity["position"], Rotation.from_quat(entity["quaternion_xyzw"]))
        np.testing.assert_allclose(T, reference.states[140_000_000][entity["entity_id"]], atol=1e-12)
    assert states[7]["entities"][2]["angular_velocity"] == pytest.approx([0, 0, 2])
    assert [payload for key, payload, _ in received if "sensor_ready" in key][1] == (
        b'{"version":1,"sensor_id":"imu","episode_id":1,"source_tick":10,"sim_time":0.02,"sequence":2}'
    )


def test_by_default_it_listens_for_a_peer_to_dial(pool, monkeypatch):
    monkeypatch.setattr("tickcam.bridges.dimos.bridge.LISTEN", "tcp/127.0.0.1:0")
    model, data = stacks.rover()
    with (
        Dimos() as dimos,
        stacks.zenoh_recorder("peer", dimos.endpoint, dial=True) as peer,
        tickcam.attach(model, data, sims.rig(imu=IMU), workers=pool, sinks=[dimos]) as sensors,
    ):
        sims.eventually(lambda: sims.run(model, data, sensors, 10) and decoded(list(peer.received))["imu"])
        dimos.close()
        with pytest.raises(tickcam.TickcamError, match="Dimos is closed"):
            sensors.reset()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"scout": True}, "either scouts or"),
        ({"domain": "a/b"}, "domain may have"),
        ({"lidar_frame": "odom"}, "'world', 'sensor'"),
        ({"ports": {"imu": "**"}}, "is no port"),
        ({"ports": {"image": "x"}}, "'image'.*'imu'"),
        ({"ports": {"imu": "tf"}}, "'tf' and 'imu' the one name"),
        ({"rates_hz": {"world_state": 10}}, "'world_state'.*'tf'"),
    ],
)
def test_bad_options_are_named(pool, options, words):
    with pytest.raises(tickcam.TickcamError, match=words):
        published(pool, sims.rig(imu=IMU), 0, **options)
