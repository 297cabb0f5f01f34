"""The demo's room, and the rover that drives through it."""

import mujoco
import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import tickcam
from tickcam.demo import room, rover


@pytest.fixture(scope="module")
def room_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("room") / "room.ply"
    room.write_room(path)
    return path


def test_the_room_is_seeded(room_file, tmp_path):
    room.write_room(tmp_path / "again.ply")
    assert (tmp_path / "again.ply").read_bytes() == room_file.read_bytes()


def test_the_room_is_flat_gaussians_along_its_surfaces(room_file):
    cloud = tickcam.load_splats(room_file)
    assert 100_000 < len(cloud.means) < 350_000 and cloud.up == "+z"
    normals = Rotation.from_quat(cloud.quats_wxyz, scalar_first=True).apply([0, 0, 1])
    np.testing.assert_allclose(np.abs(normals[cloud.means[:, 2] == 0, 2]), 1, atol=1e-5)
    np.testing.assert_allclose(normals[cloud.means[:, 0] == -room.LENGTH_M / 2, 0], 1, atol=1e-5)
    assert cloud.scales[:, 2].max() < 1e-3


def test_the_room_has_no_holes(room_file):
    model, data = rover.load()
    with tickcam.attach(model, data, rover.RIG, scene=room_file, workers=0) as sensors:
        samples = sensors.reset()
    assert np.isfinite(samples["front"].depth).all()
    assert len(samples["vlp16"].points) > 0.99 * 16 * int(0.1 / 55.296e-6)


def test_the_wheels_drive_a_lap_clear_of_the_furniture(room_file):
    model, data = rover.load()
    start = data.qpos[:2].copy()
    path = []
    mujoco.mj_step(model, data, 500)
    assert np.linalg.norm(data.qpos[:2] - start) < 0.005
    for _ in range(8500):
        rover.drive(data)
        mujoco.mj_step(model, data)
        path.append(data.qpos[:2].copy())
    x, y = np.transpose(path)
    assert np.ptp(np.unwrap(np.arctan2(y, x))) > 2 * np.pi
    means = tickcam.load_splats(room_file).means
    obstacles = KDTree(means[(means[:, 2] > 0.02) & (means[:, 2] < 0.5), :2])
    assert obstacles.query(path[::25])[0].min() > 0.25
