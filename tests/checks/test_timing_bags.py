"""A healthy robot's bag passes in every form that it comes in, and each planted fault is named."""

import contextlib
import functools
import json
import shutil
import sqlite3
import struct
import tracemalloc

import numpy as np
import pytest
from typer.testing import CliRunner

import tickcam
from tests.support.reports import failures, notes_of
from tests.support.sims import camera, lidar, rig
from tests.support.worlds import data_path
from tickcam.cli.check import checks

pytest.importorskip("mcap_ros2")
pytest.importorskip("rosbags")
from mcap.writer import CompressionType, IndexType

from tests.support import bags

COLOR = "/cam/color/image_raw/compressed"
INFO = "/cam/color/camera_info"
DEPTH = "/cam/depth/image_rect_raw"
BASE = "/tf odom > link0"
LINKS = "/tf link0 > link1 and 5 more"
POINTS = "/top/points"
HEADER = "\n" + "=" * 80 + "\nMSG: std_msgs/Header\nbuiltin_interfaces/Time stamp\nstring frame_id\n"


def rates(report):
    return {each.subject: round(each.value) for each in report.findings if each.measure == "rate"}


@pytest.fixture(scope="module")
def rows():
    return bags.encoded(bags.robot_messages(bags.robot_stamps()))


@pytest.fixture(scope="module")
def healthy(rows, tmp_path_factory):
    return tickcam.checks.timing(bags.write_mcap(tmp_path_factory.mktemp("bag") / "robot.mcap", rows))


def test_a_healthy_robot_passes_with_every_periodic_stream_checked(healthy):
    assert healthy.ok, healthy
    cameras = dict.fromkeys([COLOR, INFO, DEPTH], 30)
    joints = {"/joint_states (elbow)": 50, "/joint_states (finger)": 20}
    assert rates(healthy) == cameras | joints | {POINTS: 10, "/imu": 200, "/odom": 40, BASE: 40, LINKS: 25}
    cross_stream = {
        each.subject: each.value for each in healthy.findings if each.measure in ("skew", "TF coverage")
    }
    assert cross_stream == pytest.approx(
        {f"{COLOR} and {INFO}": 0, f"{COLOR} and {DEPTH}": 0.4, COLOR: 0, POINTS: 0}
    )
    for left_out in (
        "/tf map > odom",
        "/diagnostics",
        "steady rate: /goal",
        "header: /chatter",
        "frames: imu",
    ):
        assert left_out in " ".join(notes_of(healthy))


def split(folder, rows):
    """Twelve parts, so that their names do not sort as text; and no metadata.yaml, as after a kill."""
    folder.mkdir()
    for n, part in enumerate(np.array_split(np.arange(len(rows)), 12)):
        bags.write_mcap(folder / f"bag_{n}.mcap", rows[part[0] : part[-1] + 1])
    return folder


def split_ros1(folder, rows):
    folder.mkdir()
    bags.write_rosbag1(folder / "2026-03-01-09-59-58_0.bag", rows[:900])
    bags.write_rosbag1(folder / "2026-03-01-10-00-01_1.bag", rows[900:])
    return folder


def killed_sqlite(folder, rows):
    """The messages are all in the write-ahead log, and there is no metadata.yaml."""
    (source,) = bags.write_rosbag2(folder.with_name("whole"), rows, storage="SQLITE3").glob("*.db3")
    folder.mkdir()
    with contextlib.closing(sqlite3.connect(source, isolation_level=None)) as database:
        database.executescript(
            "CREATE TABLE later AS SELECT * FROM messages; DELETE FROM messages; PRAGMA journal_mode = WAL;"
            "PRAGMA wal_autocheckpoint = 0; INSERT INTO messages SELECT * FROM later;"
        )
        shutil.copy(source, folder / "bag_0.db3")
        shutil.copy(f"{source}-wal", folder / "bag_0.db3-wal")
    return folder


@pytest.mark.parametrize(
    "write",
    [
        lambda path, rows: bags.write_mcap(path, rows, compression=CompressionType.LZ4),
        lambda path, rows: bags.write_mcap(path, rows, use_chunking=False, index_types=IndexType.NONE),
        lambda path, rows: bags.write_mcap(path, [(*row[:3], b"", row[4]) for row in rows], "unknown"),
        bags.write_rosbag2,
        lambda path, rows: bags.write_rosbag2(path, rows, "MESSAGE"),
        lambda path, rows: bags.write_rosbag2(path, rows, "FILE"),
        split,
        lambda path, rows: bags.write_rosbag2(path, rows, storage="SQLITE3").rename(f"{path} #1? 50%"),
        lambda path, rows: bags.write_rosbag2(path, rows, "FILE", "SQLITE3"),
        killed_sqlite,
        lambda path, rows: bags.write_rosbag1(path, rows, "LZ4"),
        split_ros1,
    ],
    ids=[
        *("lz4", "no chunks or index", "no definitions", "rosbag2", "zstd messages", "zstd file", "split"),
        *("SQLite", "SQLite in zstd", "SQLite with a log", "ROS 1", "split ROS 1"),
    ],
)
def test_the_form_of_the_bag_changes_nothing(healthy, rows, tmp_path, write):
    assert tickcam.checks.timing(write(tmp_path / "bag", rows)).findings == healthy.findings


def without(times, *indices):
    return np.delete(times, indices)


def jittered(times, ms):
    return np.sort(times + np.random.default_rng(5).uniform(-ms, ms, len(times)) / 1e3)


@pytest.mark.parametrize(
    ("name", "change", "expected"),
    [
        ("lidar", lambda t: without(t, 30), [(POINTS, "gaps")]),
        ("lidar", lambda t: without(t, *range(20, 26)), [(POINTS, "gaps"), (POINTS, "silence")]),
        ("lidar", lambda t: t[:30], [(POINTS, "silence")]),
        ("lidar", lambda t: t[:1], [(POINTS, "samples")]),
        ("lidar", lambda t: jittered(t, 22), [(POINTS, "jitter")]),
        ("lidar", lambda t: np.append(t[:30], t[30] + np.arange(25) * 0.12), [(POINTS, "rate")]),
        ("imu", lambda t: np.insert(t, 99, t[99]), [("/imu", "duplicates")]),
        ("imu", lambda t: t[[*range(50), 51, 50, *range(52, len(t))]], [("/imu", "order")]),
        ("imu", lambda t: without(t, 700), []),
        ("imu", lambda t: t + np.isin(np.arange(len(t)), np.arange(9, 1000, 90)) * 0.0035, []),
        ("depth", lambda t: t + 0.008, [(f"{COLOR} and {DEPTH}", "skew")]),
        ("info", lambda t: t + 1e-4, [(f"{COLOR} and {INFO}", "skew")]),
        ("info", lambda t: t[:1], []),
        (
            "links",
            lambda t: without(t, *range(60, 75)),
            [(LINKS, "gaps"), (LINKS, "silence"), (COLOR, "TF coverage")],
        ),
    ],
    ids=[
        *("one lost sweep", "dropout", "dies halfway", "dies at once", "jitter", "slows down", "duplicate"),
        *(
            "order",
            "one in a thousand lost",
            "late but made up",
            "depth skew",
            "info skew",
            "one info",
            "TF gap",
        ),
    ],
)
def test_faults_in_one_stream(rows, tmp_path, name, change, expected):
    report = tickcam.checks.timing(replaced(tmp_path, rows, name, change))
    assert failures(report) == set(expected), report


@functools.cache
def healthy_payloads(name):
    return {row[4] for row in bags.encoded(bags.robot_messages({name: bags.robot_stamps()[name]}))}


def replaced(folder, rows, name, change, late_s=None):
    """Encode only the stream that changes, which is the slow part."""
    new = bags.encoded(bags.robot_messages({name: change(bags.robot_stamps()[name])}, late_s))
    rows = [row for row in rows if row[4] not in healthy_payloads(name)] + new
    return bags.write_mcap(folder / "robot.mcap", sorted(rows, key=lambda row: row[0]))


@pytest.mark.parametrize(
    ("name", "measures"), [("lidar", {"clock skew", "TF coverage"}), ("base", {"TF coverage"})]
)
def test_a_computer_whose_clock_is_off(rows, tmp_path, name, measures):
    report = tickcam.checks.timing(replaced(tmp_path, rows, name, lambda t: t - 2, {name: 2.01}))
    assert {measure for _, measure in failures(report)} == measures
    assert (POINTS, "TF coverage") in failures(report)


def test_a_rig_states_rates_and_a_tolerance_widens_jitter(rows, tmp_path):
    path = bags.write_mcap(tmp_path / "robot.mcap", rows)
    assert tickcam.checks.timing(path, rig=rig(cam=camera(), top=lidar())).ok
    report = tickcam.checks.timing(path, rig=rig(top=lidar(rate_hz=20), rear=camera()))
    assert failures(report) == {(POINTS, "rate"), ("rear", "samples")}
    path = replaced(tmp_path, rows, "lidar", lambda t: jittered(t, 22))
    assert tickcam.checks.timing(path, tolerance_s=0.045).ok


def test_silent_sensors_are_listed_in_the_same_order_in_every_run(tmp_path):
    path = bags.write_mcap(tmp_path / "a.mcap", big_endian(5))
    report = tickcam.checks.timing(path, rig=rig(**dict.fromkeys("abcdefgh", camera())))
    assert [each.subject for each in report.findings if not each.ok] == list("abcdefgh")


IDL = """================================================================================
IDL: acme/msg/Probe
#include "std_msgs/msg/Header.idl"
module acme { module msg { struct Probe { string label; std_msgs::msg::Header header; }; }; };
"""


@pytest.mark.parametrize(
    ("fields", "make", "encoding"),
    [
        ("std_msgs/Header header\nfloat32 x", lambda h: {"header": h}, "ros2msg"),
        ("std_msgs/Header header\nfloat32 x", lambda h: {"header": h}, None),
        ("string label\nstd_msgs/Header header", lambda h: {"label": "odd", "header": h}, "ros2msg"),
        ("string label\nstd_msgs/Header header", lambda h: {"label": "odd", "header": h}, "ros2idl"),
        ("uint8 mode\nbuiltin_interfaces/Time stamp", lambda h: {"stamp": h["stamp"]}, "ros2msg"),
        (
            "float64[] gains\nacme/Inner inner\n" + "=" * 80 + "\nMSG: acme/Inner\nstd_msgs/Header header",
            lambda h: {"gains": [1.0, 2.0], "inner": {"header": h}},
            "ros2msg",
        ),
    ],
    ids=["first", "no schema", "after a string", "IDL", "bare stamp", "nested"],
)
def test_the_stamp_of_a_custom_type_is_found(tmp_path, fields, make, encoding):
    times = without(bags.clock(20, 1, seconds=2), 17)
    messages = [(n, "/probe", "acme/msg/Probe", make(bags.header(t, "tip"))) for n, t in enumerate(times)]
    rows = bags.encoded(messages, {"acme/msg/Probe": fields + HEADER})
    rows = [(*row[:3], IDL.encode(), row[4]) for row in rows] if encoding == "ros2idl" else rows
    report = tickcam.checks.timing(bags.write_mcap(tmp_path / "probe.mcap", rows, encoding))
    assert (rates(report), failures(report)) == ({"/probe": 20}, {("/probe", "gaps")})


def test_the_stamp_of_a_custom_ros1_type_is_found(tmp_path):
    kind = "acme/msg/Probe"
    fields = "string label\nstd_msgs/Header header"
    times = without(bags.clock(20, 1, seconds=2), 17)
    messages = [(t, "/probe", kind, {"label": "odd", "header": bags.header(t, "tip")}) for t in times]
    rows = bags.encoded(messages, {kind: fields + HEADER})
    report = tickcam.checks.timing(
        bags.write_rosbag1(tmp_path / "probe.bag", rows, definitions={kind: fields})
    )
    assert (rates(report), failures(report)) == ({"/probe": 20}, {("/probe", "gaps")})


def test_a_type_that_a_database_does_not_define_is_skipped(rows, tmp_path):
    chosen = [row for row in rows if row[1] in ("/chatter", POINTS)]
    (path,) = bags.write_rosbag2(tmp_path / "bag", chosen, storage="SQLITE3").glob("*.db3")
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript(
            "UPDATE topics SET type = 'acme/msg/Secret' WHERE name = '/chatter';"
            "UPDATE message_definitions SET topic_type = 'acme/msg/Secret', encoding = 'unknown',"
            " encoded_message_definition = '' WHERE topic_type = 'std_msgs/msg/String';"
        )
    before = path.read_bytes()
    report = tickcam.checks.timing(path)
    assert report.ok and rates(report) == {POINTS: 10} and "/chatter" in notes_of(report)[0]
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("bag", "expected"),
    [
        ("husky_ros1", {"/imu/data": 30.01, "/husky_velocity_controller/odom": 10, "/fix": 2.5}),
        ("vlp16_sqlite", {"/velodyne_packets": 9.98}),
    ],
)
def test_real_bags_pass_at_their_rates(bag, expected):
    path = data_path(f"bags/{bag}")
    report = tickcam.checks.timing(path)
    assert report.ok, report
    measured = {each.subject: each.value for each in report.findings if each.measure == "rate"}
    assert measured == pytest.approx(expected, abs=0.01)
    assert str(path.parent) not in report.to_json() + report.to_html()


def stamped(folder, times_s, kind="sensor_msgs/msg/FluidPressure", others=()):
    rows = []
    for time_ns in np.round(np.asarray(times_s) * 1e9).astype(int).tolist():
        payload = struct.pack(">4xiII2s", *divmod(time_ns, 10**9), 2, b"a")
        rows.append((time_ns, "/probe", kind, b"", payload))
    return bags.write_mcap(folder / "probe.mcap", sorted([*rows, *others]))


def bursts(size, rate_hz, spacing_s=1e-4, count=100):
    return (np.arange(count)[:, None] * size / rate_hz + np.arange(size) * spacing_s).ravel()


def polled(rate_hz, poll_hz, count=600):
    return np.ceil(np.arange(count) / rate_hz * poll_hz) / poll_hz + np.arange(count) * 1e-7


@pytest.mark.parametrize(
    ("times_s", "rate_hz", "missing"),
    [
        (bursts(2, 20), 20, 0),
        (bursts(2, 20, spacing_s=0.015), 20, 0),
        (bursts(2, 20)[1:-1], 20, 0),
        (without(bursts(2, 20), 31, 100, 101), 20, 3),
        (bursts(20, 400)[7:-9], 400, 0),
        (without(bursts(20, 400), *range(400, 460)), 400, 60),
        (polled(100, 30), 100, 0),
        (np.arange(600) / 50 + (np.arange(600) % 10 == 4) * 0.0199, 50, 0),
    ],
    ids=["pairs", "wide pairs", "cut pairs", "lossy pairs", "twenties", "dropout", "polled", "some pairs"],
)
def test_bursts_give_the_true_rate_and_fail_on_jitter(tmp_path, times_s, rate_hz, missing):
    report = tickcam.checks.timing(stamped(tmp_path, times_s))
    found = {each.measure: each for each in report.findings}
    assert found["rate"].value == pytest.approx(rate_hz, rel=0.003) and found["rate"].ok
    assert found["gaps"].value == missing
    assert found["jitter"].value > 500 / rate_hz and not found["jitter"].ok


def test_no_measurement_of_a_bag_depends_on_the_tolerance(rows, tmp_path):
    path = replaced(tmp_path, rows, "lidar", lambda t: without(jittered(t, 22), 30))
    reports = [tickcam.checks.timing(path, tolerance_s=each) for each in (1e-4, 1)]
    strict, loose = ([(f.subject, f.measure, f.value) for f in report.findings] for report in reports)
    assert strict == loose and (POINTS, "gaps") in failures(reports[1])


def test_a_lidars_packets_are_checked_however_unsteady(tmp_path):
    times_s = np.cumsum(np.random.default_rng(0).uniform(0.02, 0.3, 30))
    path = stamped(tmp_path, times_s, "velodyne_msgs/msg/VelodyneScan", big_endian(5))
    assert ("/probe", "jitter") in failures(tickcam.checks.timing(path))


@pytest.mark.parametrize(
    ("name", "expected"), [("base", (POINTS, "TF coverage")), ("info", (f"{COLOR} and {INFO}", "skew"))]
)
def test_streams_that_were_never_recorded_together_fail(rows, tmp_path, name, expected):
    report = tickcam.checks.timing(replaced(tmp_path, rows, name, lambda t: t[:20] + 6.4))
    assert expected in failures(report)


def big_endian(count, size=0):
    for n in range(count):
        payload = struct.pack(">4xiII2s", n, 0, 2, b"a") + bytes(size)
        yield n * 10**9, "/image", "sensor_msgs/msg/Image", b"", payload


def test_stamps_that_were_never_set_and_messages_that_are_cut_short(tmp_path):
    first, *_ = good = list(big_endian(5))
    assert tickcam.checks.timing(bags.write_mcap(tmp_path / "a.mcap", good)).ok
    for rows, measure in (([first] * 9, "duplicates"), ([*good, (*first[:4], b"\0\1")], "unreadable")):
        assert failures(tickcam.checks.timing(bags.write_mcap(tmp_path / "a.mcap", rows))) == {
            ("/image", measure)
        }
    latched = [*good, (0, "/map_cloud", "sensor_msgs/msg/PointCloud2", *first[3:])]
    assert tickcam.checks.timing(bags.write_mcap(tmp_path / "a.mcap", latched, latched=["/map_cloud"])).ok


def test_memory_does_not_grow_with_the_data(tmp_path):
    path = bags.write_mcap(tmp_path / "large.mcap", big_endian(200, 1 << 20))
    tracemalloc.start()
    try:
        assert rates(tickcam.checks.timing(path)) == {"/image": 1}
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_many_edges_make_a_short_report(tmp_path):
    messages = [
        (t, "/tf", "tf2_msgs/msg/TFMessage", bags.edges(t, ("base", f"leg{n}")))
        for n in range(20)
        for t in bags.clock(10, 1, seconds=1.5, seed=n)[: 15 if n < 19 else 12].repeat(1 + (n == 19))
    ]
    report = tickcam.checks.timing(bags.write_mcap(tmp_path / "legs.mcap", bags.encoded(messages)))
    assert failures(report) == {("/tf base > leg19", "duplicates")} and len(rates(report)) == 5


def test_the_commands_status(rows, tmp_path):
    def check(path, *options):
        return CliRunner().invoke(checks, ["timing", str(path), "--json", "--out", str(tmp_path), *options])

    path = bags.write_mcap(tmp_path / "robot.mcap", rows)
    whole = path.read_bytes()
    assert (check(path).exit_code, check(path, "--tolerance-ms", "0.1").exit_code) == (0, 1)
    assert check(path, "--seconds", "1").exit_code == 2
    path.write_bytes(whole[: len(whole) // 2])
    result = check(path)
    assert result.exit_code == 0 and "never closed" in json.loads(result.stdout)["notes"][0]
    for content, status in (
        (whole[:3000] + bytes(99) + whole[3099:], 2),
        (b"version: 1", 2),
        (whole[:40], 3),
    ):
        path.write_bytes(content)
        assert check(path).exit_code == status
    for chosen, options in (
        ("/chatter", {}),
        ("/chatter", {"encoding": None}),
        ("/imu", {"message_encoding": "json"}),
    ):
        result = check(bags.write_mcap(path, [row for row in rows if row[1] == chosen], **options))
        assert result.exit_code == 3 and chosen in json.loads(result.stdout)["notes"][0]
    (tmp_path / "empty.db3").touch()
    whole = bags.write_rosbag1(tmp_path / "whole.bag", rows[:200]).read_bytes()
    (tmp_path / "cut.bag").write_bytes(whole[: len(whole) // 2])
    for name, text in (
        ("empty.db3", "damaged"),
        ("cut.bag", "rosbag reindex"),
        ("absent.mcap", "no such file"),
    ):
        with pytest.raises(tickcam.TickcamError, match=text):
            tickcam.checks.timing(tmp_path / name)


def test_a_rig_file_that_starts_with_a_comment_like_a_bags_signature_is_not_a_bag(tmp_path):
    path = tmp_path / "rig.yaml"
    path.write_text("#ROSBAG rig\nimus: {imu: {rate_hz: 100}}")
    assert rates(tickcam.checks.timing(path, seconds=0.1, workers=0)) == {"imu": 100}
