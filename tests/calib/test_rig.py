import json
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.support.sims import camera, lidar, pinhole
from tickcam import Camera, Intrinsics, Lidar, Rig, Scene, Splat, TickcamError

SAMPLE = Path(__file__).parents[1] / "samples" / "rig-v1.yaml"
EXPECTED = Rig(
    cameras={
        "front": Camera(
            body="cart",
            pos=(0.1, 0, 0.04),
            rpy_deg=(0, 10, 0),
            intrinsics=Intrinsics(width=64, height=48, fx=46.5, fy=47, cx=31.5, cy=23.25),
            size=(32, 24),
            rate_hz=25,
            outputs=("rgb", "depth", "range"),
            near_m=0.1,
            far_m=20,
            latency_s=0.02,
        ),
        "wrist": Camera(
            site="mast", quat_wxyz=(0.5, -0.5, 0.5, -0.5), axes="optical", intrinsics=pinhole(), rate_hz=None
        ),
        "own": Camera(mjcf="eye"),
    },
    lidars={
        "top": Lidar(
            pos=(0, 0, 2),
            look_at=(1, 0, 1.5),
            preset="velodyne-vlp16",
            rate_hz=20,
            near_m=0.2,
            far_m=50,
            latency_s=0.01,
        )
    },
)


def test_version_1_opens_whole():
    assert Rig.load(SAMPLE) == EXPECTED


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("suffix", [".yml", ".json"])
def test_files_as_editors_save_them(tmp_path, suffix, encoding):
    text = SAMPLE.read_text().replace("0.02", "2e-2").replace("rate_hz: 20", "rate_hz: 020")
    if suffix == ".json":
        text = json.dumps(yaml.safe_load(SAMPLE.read_text()), indent="\t")
    (path := tmp_path / f"rig{suffix}").write_text(text, encoding, newline="\r\n")
    assert Rig.load(path) == EXPECTED


def test_names_stay_text_and_anchors_merge(tmp_path):
    (path := tmp_path / "rig.yaml").write_text(
        "cameras:\nlidars:\n  0: &first {body: no, preset: velodyne-vlp16}\n  on: {<<: *first, body: 007}\n"
    )
    assert Rig.load(path) == Rig(lidars={"0": lidar(body="no"), "on": lidar(body="007")})


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("rate_hz: 25", "rate: 25", r"unknown field 'rate' in cameras\.front.*'rate_hz'"),
        ("  wrist:", "  front:", "'front' is given twice"),
        ("  top:", "  own:", "two sensors are named 'own'"),
        ("near_m: 0.1", "near_m: 0,1", r"cameras\.front\.near_m must be a number"),
        ("pos: [0, 0, 2]", "pos: [0, 2]", r"lidars\.top.*3 finite numbers"),
        ("fx: 46.5, ", "", r"cameras\.front.*fx"),
        ("far_m: 50", "far_m: 0.1", r"lidars\.top.*near_m \(0.2\) must be below far_m"),
        ("vlp16", "vlp17", "'velodyne-vlp16'"),
        ("version: 1", "version: 2", "version 2.*Upgrade"),
        ("    size:", "\tsize:", "not valid YAML.*line 9"),
    ],
)
def test_a_mistake_in_a_file_is_named_with_its_place(tmp_path, old, new, cause):
    (path := tmp_path / "rig.yaml").write_text(SAMPLE.read_text().replace(old, new))
    with pytest.raises(TickcamError, match=rf"rig\.yaml.*{cause}"):
        Rig.load(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\x00\xff\x01" * 9, "not valid"),
        (b" " * (5 << 20), "limit"),
        (b"[" * 9999, "not valid"),
    ],
    ids=range(4),
)
def test_what_is_no_rig_file_is_refused(tmp_path, content, cause):
    (path := tmp_path / "rig.yaml").write_bytes(content)
    with pytest.raises(TickcamError, match=cause):
        Rig.load(path)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Camera(), "give either intrinsics"),
        (lambda: Camera(mjcf="eye", body="cart"), "takes its mount from the model"),
        (lambda: camera(site="mast"), "only one of body and site"),
        (lambda: camera(rpy_deg=(0, 0, 0), look_at=(1, 1, 1)), "only one of rpy_deg and look_at"),
        (lambda: camera(look_at=(0.1, 0, 0)), "other than pos"),
        (lambda: camera(quat_wxyz=(0, 0, 0, 0)), "not zero"),
        (lambda: camera(pos=(0, np.nan, 0)), "3 finite numbers"),
        (lambda: camera(rate_hz=0), "rate_hz must be above 0"),
        (lambda: camera(outputs=["colour"]), "'rgb', 'depth', 'range'"),
        (lambda: pinhole(20_000, 10), "from 1 to 16384"),
        (lambda: pinhole(16_000, 16_000), "past the limit"),
        (lambda: Lidar(), "give a preset"),
        (lambda: Rig(cameras={"top": lidar()}), "tickcam.Camera"),
        (lambda: Splat("a.ply", up="y"), r"'\+z', '\+y', '-y'"),
        (lambda: Splat("a.ply", scale=-1), "scale must be above 0"),
        (lambda: Scene(splats=["a.ply"]), "tickcam.Splat"),
    ],
)
def test_records_check_themselves(make, cause):
    with pytest.raises(TickcamError, match=cause):
        make()


def test_records_take_numpy_and_are_frozen():
    made = camera(pos=np.array([0.1, 0, 0]), rate_hz=np.float32(30), intrinsics=pinhole(np.int64(32), 24))
    assert made == camera() and hash(made) == hash(camera())
    with pytest.raises(AttributeError):
        made.rate_hz = 10
