"""The engine needs only a pose source, and renders three environments as it does each of them alone."""

import pickle

import numpy as np
import pytest

from tests.support import array_source
from tests.support.array_source import MOUNT_X, SPEEDS, WALL_X
from tests.support.sims import fingerprint, process

NOISY = ("noisy", "noisy imu")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    path = tmp_path_factory.mktemp("arrays") / "results.pickle"
    with process(array_source.__file__, path) as child:
        _, errors = child.communicate(timeout=600)
    assert child.returncode == 0, errors
    return pickle.loads(path.read_bytes())


def test_mujoco_is_never_imported(results):
    assert "tickcam.runtime.engine" in results["modules"]
    assert not [name for name in results["modules"] if name.startswith(("mujoco", "tickcam.sim"))]


def test_one_frame_holds_every_rendered_sensor_of_an_instant(results):
    assert results["captures"] == [4, 4, 4]


@pytest.mark.parametrize("environment", range(3))
def test_each_environment_sees_its_own_motion_mount_and_color(results, environment):
    samples = results["batch"][environment]
    speed = SPEEDS[environment]
    start_distance = WALL_X - MOUNT_X[environment]
    frame = samples["still", 10]
    np.testing.assert_allclose(frame.depth, start_distance - speed * 0.1, atol=1e-4)
    assert frame.T_body_sensor[0, 3] == MOUNT_X[environment]
    assert frame.truth.T_world_sensor[0, 3] == pytest.approx(MOUNT_X[environment] + speed * 0.1)
    assert frame.rgb[6, 8].nonzero()[0].tolist() == [environment]
    scan = samples["lidar", 10]
    assert len(scan.points) > 50
    np.testing.assert_allclose(scan.points[:, 0], start_distance - speed * (0.05 + scan.time_s), atol=1e-4)
    # The first row is read out earlier than the last, by nearly all of the readout's 30 ms.
    rolling = samples["rolling", 10].depth
    assert rolling[0, 8] - rolling[-1, 8] == pytest.approx(speed * 0.03, rel=0.1)
    assert samples["imu", 10].angular_velocity.tolist() == [speed] * 3


@pytest.mark.parametrize("environment", range(3))
def test_a_batch_has_the_bytes_of_single_runs_but_for_its_own_noise(results, environment):
    batch = results["batch"][environment]
    single = results["singles"][environment]
    assert list(batch) == list(single) and len(batch) == 6 * 3
    for name, tick in batch:
        # Every single run has the seed of environment 0.
        is_same = fingerprint(batch[name, tick]) == fingerprint(single[name, tick])
        assert is_same == (environment == 0 or name not in NOISY), (name, tick)
