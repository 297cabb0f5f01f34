"""What the ROS 2 messages say: times, frames, names and lenses."""

import re
from collections import defaultdict
from functools import partial

import cv2
import mujoco
import numpy as np
import pytest

import tickcam
from tests.support import sims, stacks
from tests.support.stacks import OFFSET_NS, ns
from tickcam.errors import TickcamWarning
from tickcam.runtime.observer import Observer

typesys = pytest.importorskip("rosbags.typesys")

from tickcam.bridges import Ros2  # noqa: E402
from tickcam.bridges.options import RosMessageOptions  # noqa: E402
from tickcam.bridges.ros.translator import RosTranslator  # noqa: E402

STORE = typesys.get_typestore(typesys.Stores.ROS2_HUMBLE)
IMU = tickcam.Imu(body="head", rate_hz=50)


class MessageLog(Observer):
    def __init__(self, **options):
        self.translator = RosTranslator(RosMessageOptions(**options))
        self.sent = []
        self.rates_hz = self.translator.rates_hz

    def __call__(self, name, sample):
        self.sent += self.translator.from_sample(name, sample)

    def on_event(self, event):
        self.sent += self.translator.from_event(event)

    def topics(self):
        topics = defaultdict(list)
        for each in self.sent:
            topics[each.topic].append(STORE.deserialize_cdr(each.encode(), each.type_name))
        return topics

    def frames(self):
        topics = self.topics()
        return stacks.TfBuffer(topics["/tf"], topics["/tf_static"])

    def check_time(self):
        """Check, on the decoded messages, that stamps never decrease and never pass the clock."""
        clock_ns = 0
        latest = {}
        for each in self.sent:
            message = STORE.deserialize_cdr(each.encode(), each.type_name)
            if each.topic == "/clock":
                assert ns(message.clock) > clock_ns
                clock_ns = ns(message.clock)
                continue
            stamp_ns = ns(getattr(message, "transforms", [message])[0].header.stamp)
            assert latest.get(each.topic, 10**9) <= stamp_ns == each.stamp_ns <= clock_ns == each.publish_ns
            latest[each.topic] = stamp_ns


def logged(pool, rig, xml=stacks.ROVER, steps=10, **options):
    model, data = stacks.rover(xml)
    log = MessageLog(**options)
    with tickcam.attach(model, data, rig, workers=pool, truth=True, sinks=[log]) as sensors:
        sensors.reset()
        sims.run(model, data, sensors, steps)
        return log, sensors.latest


@pytest.mark.parametrize("bare", [False, True], ids=["events", "samples alone"])
def test_time_never_runs_backwards(pool, bare):
    front = sims.camera(body="head", latency_s=0.05)
    rig = stacks.rig(front=front, top=sims.lidar(body="chassis", latency_s=0.01))
    log = MessageLog()
    sink = (lambda name, sample: log(name, sample)) if bare else log
    spec = mujoco.MjSpec.from_string(stacks.ROVER)
    with tickcam.SimSession.load(spec, rig, workers=pool, sinks=[sink]) as session:
        session.reset()
        session.step(steps=20)
        snapshot = session.snapshot()
        session.step(steps=0)
        session.step(steps=25)
        session.restore(snapshot)
        session.reset()
        session.step(steps=3)
        session.data.time = 0  # This too starts an episode.
        session.step(steps=1)
    with tickcam.SimSession.load(spec, rig, workers=pool, sinks=[sink]) as session:
        session.reset()
    log.check_time()
    assert len(log.topics()["/top/points"]) >= 4 and log.translator.offset_ns >= OFFSET_NS + 4 * 10**9


def test_a_sweep_that_starts_before_the_last_is_sent_all_the_same(pool):
    model, data = stacks.rover()
    log = MessageLog()
    quick, slow = (sims.rig(top=sims.lidar(body="chassis", rate_hz=rate)) for rate in (10, 0.5))
    with tickcam.attach(model, data, quick, workers=pool, sinks=[log]) as sensors:
        sensors.reset()
        sensors.refresh(rig=slow)
        sensors.capture()
    assert [OFFSET_NS - ns(each.header.stamp) for each in log.topics()["/top/points"]] == [10**8, 2 * 10**9]


@pytest.mark.parametrize("resets", [True, False])
def test_tf_covers_the_first_sweep_with_a_world_that_stands_still(pool, resets):
    model, data = stacks.rover()
    log = MessageLog(rates_hz={"tf": 30})
    start = stacks.body_pose(model, data, "chassis")
    rig = sims.rig(top=sims.lidar(body="chassis", rate_hz=7))
    with tickcam.attach(model, data, rig, workers=pool, sinks=[log]) as sensors:
        if resets:
            sensors.reset()
        sims.run(model, data, sensors, 1)
    (cloud,) = log.topics()["/top/points"]
    for stamp_ns in (ns(cloud.header.stamp), OFFSET_NS):
        np.testing.assert_allclose(log.frames().at("odom", "base_link", stamp_ns), start, atol=1e-12)
    log.check_time()


def test_each_stream_keeps_its_own_rate(pool):
    log, _ = logged(pool, sims.rig(imu=IMU), steps=100, rates_hz={"tf": 30, "odom": 10, "joint_states": 9999})
    ticks = defaultdict(list)
    for each in log.sent:
        ticks[each.topic].append((each.stamp_ns - OFFSET_NS) // 2_000_000)
    assert (ticks["/tf"], ticks["/odom"]) == ([0, 17, 34, 50, 67, 84, 100], [0, 50, 100])
    assert ticks["/joint_states"] == ticks["/clock"] == list(range(101))


@pytest.mark.parametrize("fixed", [False, True], ids=["floating", "fixed"])
def test_every_sensor_is_where_tf_says(pool, fixed):
    cameras = {"front": sims.camera(body="head"), "chase": tickcam.Camera(mjcf="chase", size=(8, 6))}
    rig = sims.rig(**cameras, wall=sims.camera(body=None, pos=(1, 2, 3), rpy_deg=(0, 20, 9)))
    log, latest = logged(pool, rig, stacks.ROVER.replace("<freejoint/>", "" if fixed else "<freejoint/>"), 50)
    frames = log.frames()
    for name, sample in latest.items():
        T_odom_optical = frames.at("odom", f"{name}_optical_frame", OFFSET_NS + sample.stamp.time_ns)
        np.testing.assert_allclose(T_odom_optical, sample.truth.T_world_sensor, atol=1e-12)
        T_frame_optical = frames.at(f"{name}_frame", f"{name}_optical_frame", 0)
        np.testing.assert_allclose(T_frame_optical[:3, 2], (1, 0, 0), atol=1e-12)
    assert frames.parents == {
        "base_link": "odom",
        "world": "odom",
        "head": "base_link",
        "front_frame": "head",
        "chase_frame": "base_link",
        "wall_frame": "world",
        **{f"{name}_optical_frame": f"{name}_frame" for name in latest},
    }


def test_edges_can_be_left_to_other_nodes(pool):
    rig = sims.rig(imu=IMU, still=tickcam.Imu(rate_hz=50))
    mounts = {"imu_frame": "head", "still_frame": "world"}
    log, _ = logged(pool, rig, odom_tf=False)
    assert log.frames().parents == mounts | {"head": "base_link"} and log.topics()["/odom"]
    assert logged(pool, rig, link_tf=False)[0].frames().parents == mounts | {
        "base_link": "odom",
        "world": "odom",
    }


def test_a_model_with_no_robot_has_no_odometry(pool):
    log, _ = logged(pool, sims.rig(imu=tickcam.Imu(rate_hz=50)), re.sub("<actuator>.*", "", stacks.ROVER))
    assert log.topics().keys() == {"/clock", "/tf_static", "/imu/data"}


def test_a_refresh_takes_another_model_and_rig(pool):
    model, data = stacks.rover()
    log = MessageLog()
    with tickcam.attach(model, data, sims.rig(eye=IMU), workers=pool, truth=True, sinks=[log]) as sensors:
        sensors.reset()
        sims.run(model, data, sensors, 4)
        time_s = data.time
        extra = '<body name="mast" pos="0 0 1"><joint/><geom size="0.1"/></body>'
        model, data = sims.load(stacks.ROVER.replace("<freejoint/>", f"<freejoint/>{extra}"), [0.3] * 9)
        data.time = time_s
        sensors.refresh(model, data, sims.rig(eye=sims.camera(body="mast", rate_hz=50)))
        ((_, _, frame),) = sims.run(model, data, sensors, 6)
    topics = log.topics()
    assert [each.name for each in topics["/joint_states"]] == [["pan"], *[["joint_1", "pan"]] * 2]
    frames = stacks.TfBuffer(topics["/tf"], topics["/tf_static"][-1:])
    T_odom_optical = frames.at(
        "odom", "eye_optical_frame", ns(topics["/eye/color/image_raw"][0].header.stamp)
    )
    np.testing.assert_allclose(T_odom_optical, frame.truth.T_world_sensor, atol=1e-12)
    log.check_time()


def test_any_names_give_legal_and_distinct_topics_and_frames(pool):
    names = ["a b", "a_b", "a/b", "a__b", "*", "**", "$*?#", "相机", "9", "_", "tf", "x" * 200, "x" * 199]
    bodies = ["odom", "base_link", "/odom", "a_b_frame", "", "body_2", "ü b"]
    links = "".join(f'<body name="{name}"/>' for name in bodies)
    xml = stacks.ROVER.replace("<freejoint/>", f"<freejoint/>{links}")
    log, _ = logged(pool, sims.rig(**dict.fromkeys(names, IMU)), xml)
    readings = {topic: messages[0] for topic, messages in log.topics().items() if topic.endswith("/data")}
    assert len(readings) == len(names) and {"/a_b/data", "/tf/data"} <= readings.keys()
    assert all(re.fullmatch("/[a-z]([a-z0-9]|_(?!_)){0,120}/data", topic) for topic in readings)
    parents = log.frames().parents
    assert len(parents) == len(names) + len(bodies) + 2 and "odom" not in parents
    assert all(parents[each.header.frame_id] == "head" for each in readings.values())


def test_topics_and_frames_can_be_changed(pool):
    topics = {"/imu/data": "inertial", "odom": "/wheels/odom", "joint_states": None}
    frames = {"odom": "start", "base_link": "r1/base", "imu_frame": "imu_link"}
    log, _ = logged(pool, sims.rig(imu=IMU), namespace="r1", topics=topics, frames=frames)
    assert log.topics().keys() == {"/clock", "/tf", "/tf_static", "/r1/inertial", "/wheels/odom"}
    assert log.frames().parents == {"r1/base": "start", "head": "r1/base", "imu_link": "head"}
    assert log.topics()["/r1/inertial"][0].header.frame_id == "imu_link"
    assert log.topics()["/wheels/odom"][0].child_frame_id == "r1/base"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"topics": {"imu/raw": "x"}}, "'imu/raw'.*'imu/data'"),
        ({"topics": {"imu/data": "odom"}}, "'odom' and 'imu/data' the one name"),
        ({"frames": {"base": "x"}}, "'base'.*'base_link'"),
        ({"frames": {"head": "odom"}}, "'odom' and 'head' the one name"),
    ],
)
def test_names_are_checked_against_the_rig(pool, options, words):
    with pytest.raises(tickcam.TickcamError, match=words):
        logged(pool, sims.rig(imu=IMU), **options)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"endpoint": "localhost"}, "tcp/HOST:PORT"),
        ({"endpoint": None}, "tcp/HOST:PORT"),
        ({"keys": "dds"}, "'ros2dds'"),
        ({"domain_id": -1}, "domain_id must be a whole number"),
        ({"namespace": "my robot"}, "no ROS name"),
        ({"topics": {"odom": "a/*"}}, "no ROS name"),
        ({"topics": ["odom"]}, "must be a dictionary"),
        ({"frames": {"odom": "/odom"}}, "no slash"),
        ({"rates_hz": {"imu": 5}}, "'joint_states'"),
        ({"rates_hz": {"tf": 0}}, "must be from"),
        ({"odom_tf": "no"}, "true or false"),
        ({"zenoh_config": {"nonsense": 1}}, "Zenoh config"),
    ],
)
def test_bad_options_are_named(options, words):
    with pytest.raises(tickcam.TickcamError, match=words):
        Ros2(**{"endpoint": stacks.free_endpoint()} | options)


def lens_info(pool, model, distortion):
    lens = tickcam.Intrinsics(
        width=32, height=24, fx=30, fy=33, cx=14, cy=13, model=model, distortion=distortion
    )
    camera = sims.camera(body="head", intrinsics=lens, outputs=("depth", "range"))
    topics = logged(pool, sims.rig(eye=camera), steps=0)[0].topics()
    depth, ranges = (stacks.pixels_of(topics[f"/eye/{each}/image_raw"][0]) for each in ("depth", "range"))
    return topics["/eye/depth/camera_info"][0], depth, ranges


@pytest.mark.parametrize(
    ("model", "distortion", "count"),
    [
        ("plumb_bob", (-0.2, 0.03, 0.01, -0.01), 5),
        ("rational_polynomial", (0.1, 0, 0.01, 0, 0, 0.3, 0, 0.01), 8),
        ("equidistant", (-0.07, -0.02, 0, 0.01), 4),
    ],
)
def test_opencv_finds_the_rays_from_the_camera_info(pool, model, distortion, count):
    info, depth, ranges = lens_info(pool, model, distortion)
    assert (info.distortion_model, len(info.d)) == (model, count)
    rows, columns = np.nonzero(np.isfinite(depth))
    # OpenCV's default of five rounds does not converge in the corners.
    undistort = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
    undistort = partial(undistort, R=None, P=None, criteria=(cv2.TERM_CRITERIA_COUNT, 50, 0))
    undistort = cv2.fisheye.undistortPoints if model == "equidistant" else undistort
    rays = undistort(np.column_stack([columns, rows])[:, None] * 1.0, info.k.reshape(3, 3), info.d.copy())
    assert len(rays) > 400
    secants = np.sqrt(1 + (rays[:, 0] ** 2).sum(1))
    np.testing.assert_allclose(ranges[rows, columns] / depth[rows, columns], secants, rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "distortion"), [("double_sphere", (-0.2, 0.6)), ("mei", (1, 0.1, 0, 0, 0))]
)
def test_a_lens_that_ros_lacks_keeps_its_name(pool, model, distortion):
    with pytest.warns(TickcamWarning, match=f"ROS has no {model} lens"):
        info, _, _ = lens_info(pool, model, distortion)
    assert (info.distortion_model, tuple(info.d)) == (model, distortion)


def test_messages_hold_their_own_copies(pool):
    log, latest = logged(pool, stacks.rig(), steps=0)
    before = [each.encode() for each in log.sent]
    for sample in latest.values():
        for array in (each for each in vars(sample).values() if isinstance(each, np.ndarray)):
            array[...] = 7
    assert [each.encode() for each in log.sent] == before


def test_samples_alone_hang_from_a_frame_that_can_be_named(pool):
    log = MessageLog(frames={"front_body": "head"})
    latest = logged(pool, stacks.rig(), steps=0)[1]
    for name, sample in latest.items():
        log(name, sample)
    frames = log.frames()
    np.testing.assert_allclose(
        frames.at("head", "front_optical_frame", 0), latest["front"].T_body_sensor, atol=1e-12
    )
    assert frames.parents["top_frame"] == "top_body"


def test_a_sample_of_the_users_own_joins_the_episode_that_is_under_way(pool):
    log, latest = logged(pool, sims.rig(imu=IMU))
    log("filtered", latest["imu"])
    topics = log.topics()
    assert topics["/filtered/data"][0].header.stamp == topics["/imu/data"][-1].header.stamp


def test_two_simulations_at_once_are_refused(pool):
    model, data = stacks.rover()
    other, others = sims.load()
    log = MessageLog()
    with tickcam.attach(model, data, sims.rig(imu=IMU), workers=pool, sinks=[log]) as sensors:
        sensors.reset()
        with tickcam.attach(other, others, sims.rig(), workers=pool, sinks=[log]) as second:
            second.reset()
        with pytest.raises(tickcam.TickcamError, match="one simulation at a time"):
            sims.run(model, data, sensors, 5)
