"""Cameras that take their intrinsics and their pose from a calibration."""

import json
import pickle
from pathlib import Path

import mujoco
import numpy as np
import pytest

import tickcam
from tests.support.sims import load, pinhole
from tickcam import Camera, Rig, TickcamError, load_calibration
from tickcam.calib import parsing
from tickcam.calib.camera import optics_of
from tickcam.errors import TickcamWarning

CHAIN = Path(__file__).parents[1] / "samples" / "calib" / "camchain.yaml"

BOARD = """
<mujoco>
  <option timestep="0.002" gravity="0 0 0"/>
  <worldbody>
    <body name="cart" pos="0 0 1"><joint type="slide" axis="0 1 0"/><geom size="0.01" pos="-1 0 0"/></body>
    <geom type="box" pos="2.001 0 1" size="0.001 0.3 0.3"/>
  </worldbody>
</mujoco>
"""


def write_pair(path, baseline_m=0.2, focal=100):
    """The IMU is turned and off to one side, which must not move the pair from its mount."""
    link = {"camera_model": "pinhole", "intrinsics": [focal, focal, 47.5, 23.5], "resolution": [96, 48]}
    poses = [[[0, 1, 0, 0.3 - x], [0, 0, 1, 0.1], [1, 0, 0, 0.2], [0, 0, 0, 1]] for x in (0, baseline_m)]
    path.write_text(json.dumps({f"cam{n}": link | {"T_cam_imu": T} for n, T in enumerate(poses)}))
    return path


@pytest.mark.parametrize("as_records", [False, True])
def test_a_pair_is_captured_on_one_tick_with_the_right_disparity(tmp_path, as_records):
    path = write_pair(tmp_path / "pair.json")
    sources = load_calibration(path) if as_records else {"cam0": path, "cam1": path}
    rig = Rig(cameras={name: Camera(body="cart", calibration=each) for name, each in sources.items()})
    model, data = load(BOARD, qvel=(2.0,))
    pairs = []
    with tickcam.attach(model, data, rig, workers=0) as sensors:
        sensors.reset()
        for _ in range(51):
            mujoco.mj_step(model, data)
            samples = sensors.tick()
            pairs += [samples] if samples else []
    assert [[each.stamp.tick for each in pair.values()] for pair in pairs] == [[17, 17], [34, 34], [50, 50]]
    for pair in pairs:
        left, right = (np.argwhere(np.isfinite(pair[name].depth)).mean(axis=0) for name in ("cam0", "cam1"))
        np.testing.assert_allclose(left - right, (0, 100 * 0.2 / 2), atol=1e-9)
        moved_m = 2.0 * 0.002 * pair["cam0"].stamp.tick
        np.testing.assert_allclose(left, (23.5, 47.5 + 100 * moved_m / 2), atol=0.5)


def test_a_camera_of_a_file_is_picked_by_name():
    cameras = load_calibration(CHAIN)
    assert optics_of("cam2", Camera(calibration=CHAIN))[0] == cameras["cam2"].intrinsics
    intrinsics, T_mount_optical = optics_of("cam2", Camera(calibration=CHAIN, calibration_camera="cam1"))
    assert intrinsics == cameras["cam1"].intrinsics
    np.testing.assert_allclose(T_mount_optical[:3, 3], (0, -0.12, 0))
    with pytest.raises(TickcamError, match=r"'front'.*calibration_camera.*'cam0', 'cam1', 'cam2'"):
        Rig(cameras={"front": Camera(calibration=CHAIN)})


def test_size_supplies_or_rescales(tmp_path):
    path = tmp_path / "transforms.json"
    path.write_text(json.dumps({"camera_angle_x": np.pi / 2}))
    with pytest.raises(TickcamError, match=r"Camera 'front'.*no image size"):
        Rig(cameras={"front": Camera(calibration=path)})
    supplied, _ = optics_of("front", Camera(calibration=path, size=(32, 24)))
    assert (supplied.fx, supplied.cx) == pytest.approx((16, 15.5))
    record = Camera(calibration=tickcam.Calibration(intrinsics=pinhole(64, 48)), size=(32, 24))
    assert optics_of("front", record)[0] == pinhole(32, 24)
    twin = pickle.loads(pickle.dumps(record))
    assert twin == record and len({record, twin}) == 1


def test_a_file_is_parsed_again_only_when_it_changes(tmp_path, monkeypatch):
    reads = []
    read_bytes = parsing.read_bytes
    monkeypatch.setattr(parsing, "read_bytes", lambda *given: reads.append(given) or read_bytes(*given))
    monkeypatch.chdir(tmp_path)
    path = write_pair(tmp_path / "pair.json")
    camera = Camera(calibration="pair.json")
    monkeypatch.chdir("..")
    assert [optics_of(name, camera)[0].fx for name in ("cam0", "cam1", "cam0")] == [100] * 3
    assert len(reads) == 1
    write_pair(path, focal=90)
    assert optics_of("cam0", camera)[0].fx == 90


def test_a_fold_is_warned_of_with_the_name_of_the_camera(tmp_path):
    path = tmp_path / "cameras.txt"
    path.write_text("1 SIMPLE_RADIAL 64 48 50 32 24 -0.5")
    with pytest.warns(TickcamWarning, match="Camera 'front'.*folds over"):
        Rig(cameras={"front": Camera(calibration=path)})


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"calibration": CHAIN, "intrinsics": pinhole()}, "give either"),
        ({"calibration": {"cam0": None}}, "one of the values from load_calibration"),
        ({"intrinsics": pinhole(), "calibration_camera": "cam0"}, "give its path"),
        ({"calibration": "missing.yaml"}, r"Camera 'front': Cannot read.*missing\.yaml"),
    ],
)
def test_an_error_names_the_mistake(fields, cause):
    with pytest.raises(TickcamError, match=cause):
        Rig(cameras={"front": Camera(**fields)})
