"""Stereo pairs: their relative pose, and their R and P."""

import cv2
import numpy as np
import pytest
import yaml

from tests.support import stereo
from tickcam import Camera, Rig, TickcamError, checks, load_calibration
from tickcam.calib.camera import optics_of, rectification_of, resolve_cameras
from tickcam.calib.mount import mount_transform

MOUNT = {"body": "head", "pos": (0.1, 0.2, 0.3), "rpy_deg": (5, 20, -40)}


def poses(cameras):
    return {name: mount_transform(each) @ optics_of(name, each)[1] for name, each in cameras.items()}


def matrices(camera):
    rectification = rectification_of(camera)
    return np.reshape(rectification.R, (3, 3)), np.reshape(rectification.P, (3, 4))


@pytest.mark.parametrize(
    "offset", [(-0.2, 0.004, -0.006), (0.2, 0.01, 0.02), (0.01, -0.1, 0), (0, 0.1, 0.01)]
)
def test_the_exported_rotations_are_opencvs_and_the_offset_is_on_the_right(tmp_path, offset):
    cameras = load_calibration(stereo.opencv_file(tmp_path, offset=offset)["left"])
    theirs = stereo.opencv_rectification(offset=np.array(offset, float))
    offsets = []
    for side, camera in cameras.items():
        info = yaml.safe_load(camera.to_camera_info())
        np.testing.assert_allclose(info["rectification_matrix"]["data"], theirs[side][0].ravel(), atol=1e-12)
        P = np.reshape(info["projection_matrix"]["data"], (3, 4))
        offsets.append(P[:, 3] / P[0, 0])
    P2 = theirs["right"][1]
    np.testing.assert_allclose(offsets[1] - offsets[0], P2[:, 3] / P2[0, 0], atol=1e-12)
    assert np.max(offsets) == 0


@pytest.mark.parametrize("as_records", [False, True])
@pytest.mark.parametrize("order", [("left", "right"), ("right", "left")])
def test_ros_files_on_one_mount_are_the_true_pair(tmp_path, order, as_records):
    sources = stereo.ros_files(tmp_path)
    if as_records:
        sources = {side: load_calibration(path)["cam0"] for side, path in sources.items()}
    cameras = resolve_cameras({side: Camera(calibration=sources[side], **MOUNT) for side in order})
    placed = poses(cameras)
    np.testing.assert_allclose(
        placed["left"], poses({"left": Camera(calibration=sources["left"], **MOUNT)})["left"]
    )
    np.testing.assert_allclose(
        np.linalg.inv(placed["left"]) @ placed["right"], stereo.T_LEFT_RIGHT, atol=2e-6
    )
    for side, (R, P) in stereo.opencv_rectification().items():
        np.testing.assert_array_equal(np.hstack(matrices(cameras[side])), np.hstack([R, P]).round(6))


def test_ros_files_on_mounts_of_their_own_stay_there_and_are_rectified_as_they_sit(tmp_path):
    paths = stereo.ros_files(tmp_path)
    given = {
        side: Camera(calibration=paths[side], pos=(0, y, 0)) for side, y in (("left", 0.15), ("right", -0.15))
    }
    cameras = resolve_cameras(given)
    np.testing.assert_equal(poses(cameras), poses(given))
    R, P = matrices(cameras["right"])
    np.testing.assert_allclose(R, np.eye(3), atol=1e-12)
    assert P[0, 3] / P[0, 0] == pytest.approx(-0.3)


def test_two_heads_share_their_files_and_a_camera_alone_is_no_pair(tmp_path):
    paths = stereo.ros_files(tmp_path)
    given = {
        f"{side} {yaw}": Camera(calibration=paths[side], rpy_deg=(0, 0, yaw))
        for side, yaw in (("left", 0), ("left", 180), ("right", 180), ("right", 0))
    }
    cameras = resolve_cameras(given | {"alone": Camera(calibration=paths["right"], body="arm")})
    placed = poses(cameras)
    for yaw in (0, 180):
        T_left_right = np.linalg.inv(placed[f"left {yaw}"]) @ placed[f"right {yaw}"]
        np.testing.assert_allclose(T_left_right, stereo.T_LEFT_RIGHT, atol=2e-6)
    assert rectification_of(cameras["alone"]) is None and not placed["alone"][:3, 3].any()


def test_any_two_cameras_of_a_file_are_rectified_to_each_other(tmp_path):
    lines = (f"P{n}: 500 0 400 {-500 * x} 0 500 300 0 0 0 1 0\n" for n, x in enumerate((0, 0.5, -0.06, 0.47)))
    path = tmp_path / "calib.txt"
    path.write_text("".join(lines))
    for names, offsets in [("12", (-0.56, 0)), ("13", (-0.03, 0)), ("2013", (0, 0, -0.5, -0.53))]:
        cameras = resolve_cameras({f"cam{n}": Camera(calibration=path, size=(800, 600)) for n in names})
        assert [matrices(each)[1][0, 3] / 500 for each in cameras.values()] == pytest.approx(offsets)


def test_cameras_that_look_different_ways_are_no_pair(tmp_path):
    path = stereo.opencv_file(tmp_path, rotation=cv2.Rodrigues(np.array([0, 1.5, 0]))[0])["left"]
    assert [each.rectification for each in load_calibration(path).values()] == [None, None]


@pytest.mark.parametrize("write", [stereo.ros_files, stereo.opencv_file])
def test_size_rescales_the_projection(tmp_path, write):
    whole, half = (
        resolve_cameras({side: Camera(calibration=path, size=size) for side, path in write(tmp_path).items()})
        for size in (None, (160, 120))
    )
    halving = np.array([[0.5, 0, -0.25], [0, 0.5, -0.25], [0, 0, 1]])
    np.testing.assert_allclose(matrices(half["right"])[1], halving @ matrices(whole["right"])[1], atol=1e-9)


def test_a_baseline_in_millimeters_is_refused(tmp_path):
    paths = stereo.ros_files(tmp_path, offset=1000 * stereo.T)
    with pytest.raises(TickcamError, match=r"'right' puts it 200\.1\d* m.*in metres"):
        Rig(cameras={side: Camera(calibration=path) for side, path in paths.items()})


def test_the_calibration_check_finds_a_ros_pair_where_its_files_put_it(tmp_path, pool):
    cameras = {side: Camera(calibration=path) for side, path in stereo.ros_files(tmp_path).items()}
    believed = stereo.opencv_file(tmp_path)["left"]
    report = checks.calib(Rig(cameras=cameras), believed=believed, workers=pool)
    assert report.ok, report
