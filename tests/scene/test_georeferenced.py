"""A splat millions of metres from its file's origin keeps its millimetres in every consumer."""

import json
import re

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

import tickcam
from tests.support import splat_files
from tests.support.built_scenes import use_few_rays
from tests.support.overwriting import overwrite_unnoticed
from tests.support.rooms import ROOM, room_surface, room_xml, write_splat
from tests.support.splat_scenes import plain_cloud
from tickcam.cli.main import app

UTM = np.array([431_000.123, 5_210_000.456, 200.789])
ACROSS = np.arange(-2, 2, 0.04)
WALL = np.stack(np.meshgrid([3.0], ACROSS, ACROSS), -1).reshape(-1, 3)
LENS = tickcam.Intrinsics(width=32, height=24, fx=45, fy=45, cx=15.5, cy=11.5)
RIG = tickcam.Rig(
    cameras={"eye": tickcam.Camera(body="robot", intrinsics=LENS, outputs=("depth",))},
    lidars={"top": tickcam.Lidar(body="robot", pattern={"columns": 200, "azimuth_span_deg": (-25, 25)})},
)


def wall_ply(path, offset):
    return write_splat(path, WALL + offset, np.tile([1.0, 0, 0], (len(WALL), 1)), size=0.04, mean_type="f8")


def wall_gltf(path, offset, points=WALL):
    """Float positions under a node's translation, with the buffer in a folder below."""
    cloud = {
        name: np.asarray(each, float)
        for name, each in plain_cloud(points, (0.0008, 0.04, 0.04), 0.99).items()
    }
    document, buffer = splat_files.gltf_parts(cloud, nodes=[{"mesh": 0, "translation": list(offset)}])
    splat_files.write(path.parent / f"{path.stem}_data", {"wall.bin": buffer})
    content = splat_files.gltf_bytes(document, buffer, f"{path.stem}_data/wall.bin")
    return splat_files.write(path.with_suffix(".gltf"), content)


def attached(splat, robot_pos=(0, 0, 0)):
    pos = " ".join(map(str, robot_pos))
    model = mujoco.MjModel.from_xml_string(
        f'<mujoco><worldbody><body name="robot" pos="{pos}"/></worldbody></mujoco>'
    )
    return tickcam.attach(model, mujoco.MjData(model), RIG, scene=splat, workers=0)


@pytest.mark.parametrize("write", [wall_ply, wall_gltf])
@pytest.mark.parametrize("moved", ["splat", "robot"])
def test_cameras_and_lidars_measure_the_wall(tmp_path, write, moved):
    path = write(tmp_path / "wall", UTM)
    np.testing.assert_allclose(tickcam.load_splats(path).means, WALL + UTM, atol=1e-6, rtol=0)
    splat = tickcam.Splat(path, up="+z", pos=-UTM if moved == "splat" else (0, 0, 0))
    with attached(splat, UTM if moved == "robot" else (0, 0, 0)) as sensors:
        samples = sensors.reset()
    np.testing.assert_allclose(samples["top"].points[:, 0], np.full(200, 3), atol=1e-3)
    np.testing.assert_allclose(samples["eye"].depth, 3, atol=1e-3)


def test_doubles_near_the_origin_load_as_float32(tmp_path):
    assert tickcam.load_splats(wall_ply(tmp_path / "wall.ply", 0)).means.dtype == np.float32


@pytest.mark.parametrize(("name", "changed"), [("near.ply", "{}.ply"), ("near.gltf", "{}_data/wall.bin")])
def test_a_reset_reads_a_splat_that_was_overwritten_with_the_same_size_and_time(tmp_path, name, changed):
    for stem, shift in (("near", np.zeros(3)), ("far", np.array([1.0, 0, 0]))):
        wall_ply(tmp_path / f"{stem}.ply", shift)
        wall_gltf(tmp_path / stem, (0, 0, 0), WALL + shift)
    near, far = (tmp_path / changed.format(stem) for stem in ("near", "far"))
    with attached(tickcam.Splat(tmp_path / name, up="+z")) as sensors:
        assert np.median(sensors.reset()["eye"].depth) == pytest.approx(3, abs=1e-3)
        overwrite_unnoticed(near, far.read_bytes())
        assert np.median(sensors.reset()["eye"].depth) == pytest.approx(4, abs=1e-3)


@pytest.fixture(scope="module")
def room(tmp_path_factory):
    points, normals = room_surface(list(ROOM.values()), spacing=0.05, noise=0)
    rotation = Rotation.from_euler("z", 25, degrees=True)
    path = tmp_path_factory.mktemp("room") / "room.ply"
    (path.parent / "room.xml").write_text(room_xml(ROOM))
    return write_splat(path, rotation.apply(points) + UTM, rotation.apply(normals), size=0.04, mean_type="f8")


def test_the_splat_that_align_prints_is_right_to_a_millimeter(room):
    result = CliRunner().invoke(app, ["align", str(room), "--to", str(room.with_suffix(".xml"))])
    assert result.exit_code == 0, result.output
    splat = eval(re.search(r"tickcam\.Splat.*", result.stdout)[0])
    report = tickcam.checks.align(splat, model=room.with_suffix(".xml"), tolerance_mm=1)
    assert report.ok, report


def test_a_built_package_keeps_the_captures_coordinates_and_stands_on_its_floor(room, tmp_path, monkeypatch):
    use_few_rays(monkeypatch)
    options = ["--out", str(tmp_path / "built"), "--scale", "1", "--up", "+z", "--boxes", "0"]
    result = CliRunner().invoke(app, ["scene", "build", str(room), *options])
    assert result.exit_code == 0, result.output
    written = tickcam.load_splats(tmp_path / "built/splat.ply")
    np.testing.assert_allclose(written.means, tickcam.load_splats(room).means, atol=1e-6, rtol=0)
    report = tickcam.checks.align(tmp_path / "built", tolerance_mm=1, geoms_only=True)
    assert report.ok, report
    text = (tmp_path / "built/scene.meta.json").read_text()
    assert json.loads(text)["source_path"] == "room.ply" and str(tmp_path.parent) not in text
