"""tickcam's own recordings are checked to the tick, with no false alarm."""

import struct

import mujoco
import pytest

import tickcam
from tests.support.reports import failures
from tests.support.sims import CART, camera, lidar, load, rig, run
from tests.support.worlds import data_path

pytest.importorskip("mcap")
pytest.importorskip("rosbags")
from mcap.reader import make_reader
from mcap.writer import Writer

from tickcam.bridges import Mcap

MEASURES = {"samples", "rate", "jitter", "gaps", "duplicates", "order"}
RGB = "/front/color/image_raw"
TF = "/tf odom > base_link"
RIG = rig(
    front=camera(latency_s=0.05),
    photo=camera(rate_hz=None, outputs="rgb"),
    top=lidar(preset=None, pattern=tickcam.LidarGrid(columns=16), rate_hz=15),
    imu=tickcam.Imu(body="cart", rate_hz=400),
)


def stated_rates(report):
    """Return the stated rate of each stream that had every measure taken."""
    rates = {each.subject: each.limit for each in report.findings if each.measure == "rate"}
    for subject in rates:
        assert {each.measure for each in report.findings if each.subject == subject} >= MEASURES
    return {subject: limit.partition(" Hz")[0] for subject, limit in rates.items()}


@pytest.mark.parametrize(
    ("folder", "preset", "camera_name", "camera_hz"),
    [
        ("unitree_go2", "unitree-go2", "front", "30"),
        ("unitree_g1", "unitree-g1", "head", "30"),
        ("ufactory_xarm7", "ufactory-xarm7", "wrist", "15"),
    ],
)
def test_each_presets_recording_passes(pool, tmp_path, folder, preset, camera_name, camera_hz):
    model = data_path(f"robots/{folder}/scene.xml")
    path = tmp_path / "run.mcap"
    with (
        Mcap(path) as recorder,
        tickcam.SimSession.load(model, preset, workers=pool, sinks=[recorder]) as session,
    ):
        session.reset(seed=0)
        session.step(steps=round(0.21 / session.model.opt.timestep))
    report = tickcam.checks.timing(path)
    assert report.ok, report
    rates = stated_rates(report)
    [tf] = [name for name in rates if name.startswith("/tf odom > base_link and ")]
    expected = dict.fromkeys([tf, "/odom", "/joint_states"], "100")
    for output in ("color", "depth"):
        expected |= {f"/{camera_name}/{output}/{leaf}": camera_hz for leaf in ("image_raw", "camera_info")}
    if "unitree" in preset:
        expected |= {"/lidar/points": "10", "/imu/data": "200"}
    assert rates == expected
    covered = [each for each in report.findings if each.measure == "TF coverage"]
    assert len(covered) == (3 if "unitree" in preset else 1)


@pytest.fixture(scope="module")
def eventful(pool, tmp_path_factory):
    """No reset at first; then captures on and off the grid, a short episode, and a new rate mid-episode."""
    model, data = load()
    path = tmp_path_factory.mktemp("recording") / "run.mcap"
    with Mcap(path) as recorder, tickcam.attach(model, data, RIG, workers=pool, sinks=[recorder]) as sensors:
        run(model, data, sensors, 113)
        sensors.reset()
        for steps in (0, 7, 43, 61):
            run(model, data, sensors, steps)
            sensors.capture(["photo", "top", "imu"])
        sensors.reset()
        run(model, data, sensors, 3)
        sensors.reset()
        run(model, data, sensors, 77)
        sensors.refresh(
            rig=rig(**RIG.cameras | RIG.lidars | RIG.imus | {"front": camera(rate_hz=50, latency_s=0.05)})
        )
        run(model, data, sensors, 68)
    return path


def test_an_eventful_run_raises_no_false_alarm(eventful):
    report = tickcam.checks.timing(eventful)
    assert report.ok, report
    expected = {
        f"{RGB} at 30 Hz": "30",
        f"{RGB} at 50 Hz": "50",
        "/top/points": "15",
        "/imu/data": "400",
        TF: "100",
    }
    assert stated_rates(report).items() >= expected.items()
    ordered = {each.subject for each in report.findings if each.measure == "order"}
    assert ordered >= {"/clock", "/photo/color/image_raw on demand"}


def test_captures_that_overtake_and_those_of_an_imu_alone_are_no_fault(pool, tmp_path):
    model, data = load()
    path = tmp_path / "run.mcap"
    sensors = rig(front=camera(latency_s=0.05), imu=tickcam.Imu(body="cart", rate_hz=100))
    with Mcap(path) as recorder, tickcam.attach(model, data, sensors, workers=pool, sinks=[recorder]) as live:
        for _ in range(2):
            live.reset()
            for steps, name in ((50, "front"), (5, "imu"), (7, "imu"), (38, "front")):
                run(model, data, live, steps)
                live.capture(name)
    report = tickcam.checks.timing(path)
    assert report.ok and stated_rates(report).items() >= {RGB: "30", "/imu/data": "100"}.items(), report


def tampered(source, target, topic, change):
    """Copy a recording, with `change` made to the list of one topic's payloads. None leaves one out."""
    with open(source, "rb") as file, open(target, "wb") as out:
        reader = make_reader(file)
        writer = Writer(out, chunk_size=10_000)
        channels = {}
        writer.start("ros2", "test")
        for each in reader.iter_metadata():
            writer.add_metadata(each.name, each.metadata)
        for each in reader.iter_attachments():
            writer.add_attachment(0, 0, each.name, each.media_type, each.data)
        rows = list(reader.iter_messages(log_time_order=False))
        payloads = [message.data for _, channel, message in rows if channel.topic == topic]
        change(payloads)
        for schema, channel, message in rows:
            if channel.id not in channels:
                number = writer.register_schema(schema.name, schema.encoding, schema.data)
                channels[channel.id] = writer.register_channel(channel.topic, "cdr", number)
            payload = payloads.pop(0) if channel.topic == topic else message.data
            for each in payload if isinstance(payload, tuple) else filter(None, [payload]):
                writer.add_message(channels[channel.id], message.log_time, each, message.publish_time)
        writer.finish()
    return target


def replace_at(index, make):
    return lambda payloads: payloads.__setitem__(index, make(payloads[index]))


def a_tick_early(payload):
    return payload[:8] + struct.pack("<I", struct.unpack_from("<I", payload, 8)[0] - 2_000_000) + payload[12:]


def drop_all(payloads):
    return [None] * len(payloads)


@pytest.mark.parametrize(
    ("topic", "change", "expected"),
    [
        ("/odom", lambda _: None, set()),
        ("/odom", replace_at(9, lambda _: None), {("/odom", "gaps"), ("/odom", "rate")}),
        ("/top/points", replace_at(0, lambda _: None), {("/top/points", "gaps")}),
        ("/joint_states", replace_at(slice(-3, None), drop_all), {("/joint_states", "gaps")}),
        (RGB, replace_at(-1, lambda _: None), {(f"{RGB} at 50 Hz", "gaps")}),
        ("/top/points", replace_at(slice(None), drop_all), {("/top/points", "samples")}),
        ("/imu/data", replace_at(20, lambda each: (each, each)), {("/imu/data", "duplicates")}),
        ("/tf", replace_at(slice(0, 5), drop_all), {("/top/points", "TF coverage")}),
    ],
    ids=[
        "untouched",
        "gap",
        "first lost",
        "ends early",
        "last lost",
        "silent",
        "duplicate",
        "no TF before tick 0",
    ],
)
def test_faults_planted_in_a_recording(eventful, tmp_path, topic, change, expected):
    report = tickcam.checks.timing(tampered(eventful, tmp_path / "bad.mcap", topic, change))
    assert failures(report) == expected, report


def test_depth_one_tick_from_its_colour_fails(eventful, tmp_path):
    depth = "/front/depth/image_raw"
    report = tickcam.checks.timing(
        tampered(eventful, tmp_path / "bad.mcap", depth, replace_at(1, a_tick_early))
    )
    assert (f"{RGB} at 30 Hz and {depth} at 30 Hz", "skew") in failures(report)


def test_a_recording_that_was_cut_off_passes_as_far_as_it_goes(eventful, tmp_path):
    content = tampered(eventful, tmp_path / "cut.mcap", "", lambda _: None).read_bytes()
    for share in (0.5, 0.7, 0.9):
        (tmp_path / "cut.mcap").write_bytes(content[: int(share * len(content))])
        report = tickcam.checks.timing(tmp_path / "cut.mcap")
        assert not {each for each in failures(report) if each[1] != "samples"} and TF in stated_rates(
            report
        ), report


def test_other_names_rates_and_a_loop_that_ticks_every_few_steps(pool, tmp_path):
    model, data = load(CART.replace('timestep="0.002"', f'timestep="{1 / 720}"'))
    sensors = rig(front=camera(), imu=tickcam.Imu(body="cart", rate_hz=120))
    options = {"namespace": "r1", "frames": {"imu_frame": "gyro"}, "rates_hz": {"odom": 37}}
    with (
        Mcap(tmp_path / "run.mcap", **options) as recorder,
        tickcam.attach(model, data, sensors, workers=pool, sinks=[recorder]) as live,
    ):
        live.reset()
        run(model, data, live, 200, every=5)
    report = tickcam.checks.timing(tmp_path / "run.mcap")
    assert report.ok, report
    assert stated_rates(report).items() >= {"/r1/imu/data": "120", "/r1/odom": "37", TF: "100"}.items()


def test_a_rig_on_a_model_has_its_robot_state_streams_checked_too(pool):
    report = tickcam.checks.timing(
        rig(), model=mujoco.MjModel.from_xml_string(CART), workers=pool, seconds=0.2
    )
    assert report.ok, report
    assert stated_rates(report) == {"front": "30", "/tf": "100", "/odom": "100", "/joint_states": "100"}
