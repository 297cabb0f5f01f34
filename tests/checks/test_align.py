"""The alignment check measures each geom's distance from a generated splat, and fails misplaced ones."""

import json
import re

import mujoco
import pytest
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

import tickcam
from tests.support.reports import failures, notes_of
from tests.support.rooms import CLUTTER, ROOM, WALLS, room_model, room_surface, room_xml, write_splat
from tickcam import checks
from tickcam.authoring.align import align
from tickcam.cli.main import app

ON_THE_BENCH = [CLUTTER[1], ((1.6, 1.2, 1.0), (0.15, 0.15, 0.2))]
POINTS, NORMALS = room_surface([*ROOM.values(), *ON_THE_BENCH], spacing=0.05, noise=0)


def write_room(path, turn=(0, 0, 0), shift=(0, 0, 0), scale=1.0):
    turn = Rotation.from_rotvec(turn, degrees=True)
    return write_splat(path, scale * turn.apply(POINTS) + shift, turn.apply(NORMALS), size=0.04)


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    folder = tmp_path_factory.mktemp("room")
    (folder / "room.xml").write_text(room_xml(ROOM))
    return write_room(folder / "room.ply")


def distances(report):
    return {finding.subject: finding.value for finding in report.findings if "face (" in finding.measure}


def test_a_package_passes_on_its_own_geometry_despite_clutter_and_unseen_faces(room, tmp_path):
    tickcam.ScenePackage.write(room.parent, splats=[tickcam.Splat(room)], collision="room.xml")
    result = CliRunner().invoke(app, ["check", "align", str(room.parent), "--json", "--out", str(tmp_path)])
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"]) == (0, True)
    measured = [finding["value"] for finding in report["findings"] if finding["unit"] == "mm"]
    assert len(measured) == 1 + len(ROOM) and max(measured) < 0.5
    clutter = re.fullmatch(r"Things on or over the furniture.*: \((.*)\)\.", report["notes"][1])
    assert json.loads(f"[{clutter[1]}]") == pytest.approx(ON_THE_BENCH[1][0], abs=0.21)
    assert "Unseen" in report["notes"][0] and "east (+x" in report["notes"][0]
    page = (tmp_path / "align.html").read_text()
    assert "data:image/jpeg" in page and str(room.parent) not in page + result.stdout


def test_each_geom_gets_its_own_distance(room):
    wrong = {
        "bench": ((1.2, 1.1, 0.415), (0.8, 0.4, 0.415)),  # 30 mm too tall.
        "chest": ((-1.3, -0.4, 0.25), (0.285, 0.5, 0.25)),  # 15 mm short at each end.
    }
    report = checks.align(room, model=room_model(ROOM | wrong), tolerance_mm=20)
    expected = dict.fromkeys(["floor", *WALLS], 0) | {"bench": 30, "chest": 15}
    assert distances(report) == pytest.approx(expected, abs=0.5)
    assert [finding.subject for finding in report.findings if not finding.ok] == ["bench"]


@pytest.mark.parametrize(
    ("pos", "measure"),
    [
        ((-0.3, 0.3, 0.25), "faces seen"),
        ((-0.3, 0.3, 1.2), "faces seen"),
        ((9, 0, 0.25), "faces seen"),
        ((-1.3, -0.4, -3), "cannot be checked"),
    ],
    ids=["on the floor", "in the air", "outside", "under the floor"],
)
def test_a_wholly_misplaced_geom_does_not_pass_unless_it_is_ignored(room, pos, measure):
    model = room_model(ROOM | {"chest": (pos, (0.2, 0.25, 0.25))})
    report = checks.align(room, model=model, tolerance_mm=1000)
    assert failures(report) == {("chest", measure)} and report.findings[0].pos == pos
    report = checks.align(room, model=model, ignore=["chest"], geoms_only=True)
    assert report.ok and "Ignored: chest." in notes_of(report)


def test_standing_on_the_captured_floor_is_not_being_seen(room):
    xml = room_xml(ROOM | {"chest": ((-0.3, 0.3, 0.25), (0.2, 0.25, 0.25))})
    model = mujoco.MjModel.from_xml_string(xml.replace('name="floor"', 'contype="0" conaffinity="0"'))
    assert failures(checks.align(room, model=model, geoms_only=True)) == {("chest", "faces seen")}


def test_no_measurement_depends_on_the_tolerance(room):
    """The bench's top is 250 mm too low: farther than the first rays start."""
    model = room_model(ROOM | {"bench": ((1.2, 1.1, 0.275), (0.8, 0.4, 0.275))})
    reports = [checks.align(room, model=model, tolerance_mm=each) for each in (1, 100, 1000)]
    values = [[(each.subject, each.value, each.pos) for each in report.findings] for report in reports]
    assert values[0] == values[1] == values[2]
    assert distances(reports[0]) == pytest.approx(
        dict.fromkeys(["floor", *ROOM], 0) | {"bench": 250}, abs=0.5
    )
    assert [report.ok for report in reports] == [False, False, True]


@pytest.mark.parametrize("fault", [{"shift": (0.02, 0, 0)}, {"turn": (0, 0, 1)}, {"scale": 1.02}], ids=str)
def test_a_small_error_is_flagged_and_recovered(tmp_path, fault):
    path = write_room(tmp_path / "off.ply", **fault)
    model = room_model(ROOM)
    assert not checks.align(path, model=model).ok
    fit = align(path, model)
    fixed = tickcam.Splat(path, up=fit.up, pos=fit.pos, quat_wxyz=fit.quat_wxyz, scale=fit.scale)
    report = checks.align(tickcam.Scene(splats=[fixed]), model=model, tolerance_mm=1)
    assert fit.ok and report.ok, report


def test_a_splat_that_is_somewhere_else_fails(room):
    assert not checks.align(tickcam.Splat(room, pos=(0, 0, 30)), model=room_model(ROOM)).ok


def test_a_splat_on_a_body_is_measured_in_that_frame(tmp_path):
    normals = Rotation.random(6000, random_state=0).apply([0, 0, 1])
    path = write_splat(tmp_path / "ball.ply", 0.212 * normals + (0.1, 0, 0), normals, size=0.008)
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><body name="toy" pos="1 2 3" euler="10 20 30"><freejoint/>'
        '<geom name="ball" pos=".1 0 0" size=".2"/></body></worldbody></mujoco>'
    )
    report = checks.align(tickcam.Splat(path, body="toy"), model=model)
    assert not report.ok and distances(report) == pytest.approx({"ball": 12}, abs=1)


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--model", "room.xml", "--up", "+y"], 1, "FAIL"),
        ([], 2, "Give a model"),
        (["--model", "room.xml", "--ignore", "bench", "--ignore", "chess"], 2, "'chest'"),
        (["--model", "none.xml"], 2, "no such file"),
        (["--model", "room.xml", "--tolerance-mm", "0"], 2, "tolerance"),
    ],
)
def test_exit_codes(room, tmp_path, monkeypatch, options, status, message):
    monkeypatch.chdir(room.parent)
    result = CliRunner().invoke(app, ["check", "align", "room.ply", "--out", str(tmp_path), *options])
    assert result.exit_code == status and message in result.output
