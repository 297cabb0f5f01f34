"""The xArm7 picks and places by its wrist camera, and its evaluator tells success from failure."""

import dataclasses
import runpy
import subprocess
import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from tests.support.sims import ROOT
from tests.support.worlds import data_path

SCRIPT = ROOT / "examples/xarm7_pick.py"
ARM = "robots/ufactory_xarm7/scene.xml"
example = SimpleNamespace(**runpy.run_path(str(SCRIPT)))


@pytest.fixture(scope="module")
def session(pool):
    with example.load(data_path(ARM), workers=pool) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def policy():
    return example.Policy(data_path(ARM))


def truths_of(session, policy, seed):
    return [session.truth() for _ in example.episode(session, policy, seed)]


def faults(truths):
    return {name for name, passed in example.judge(truths).items() if not passed}


def test_it_succeeds_on_ten_of_ten_seeds(session, policy):
    def without_truth(frame, joints):
        assert frame.truth is None and joints.shape == (7,) and joints.base is None
        return policy(frame, joints)

    episodes = [truths_of(session, without_truth, seed) for seed in range(10)]
    assert [faults(truths) for truths in episodes] == [set()] * 10
    # No fixed motion could do it: the cube starts in places, and at yaws, that are far apart.
    starts = np.array([truths[0].T_world_body["cube"] for truths in episodes])
    assert np.ptp(starts[:, :2, 3], axis=0).min() > 0.1
    assert np.ptp(np.arctan2(starts[:, 1, 0], starts[:, 0, 0]) % (np.pi / 2)) > 1


def blinded(frame):
    return dataclasses.replace(frame, rgb=np.zeros_like(frame.rgb))


def miscalibrated(frame):
    T_body_sensor = frame.T_body_sensor.copy()
    T_body_sensor[0, 3] += 0.05
    return dataclasses.replace(frame, T_body_sensor=T_body_sensor)


@pytest.mark.parametrize("spoil", [blinded, miscalibrated])
def test_it_fails_with_a_bad_camera(session, policy, spoil):
    truths = truths_of(session, lambda frame, joints: policy(spoil(frame), joints), seed=0)
    assert faults(truths) == {"lifted", "on target"}


@pytest.mark.parametrize(
    ("moves", "expected"),
    [([0, 1, 2, 3, 4, 5, 5], {"released"}), ([0, 1, 2, 3, 2, 1, 0], {"on target"})],
    ids=["never lets go", "puts it back"],
)
def test_the_evaluator_names_what_was_left_undone(session, policy, moves, expected):
    truths = truths_of(session, lambda *seen: np.array(policy(*seen))[moves], seed=0)
    assert faults(truths) == expected
    assert faults(truths[:5]) == {"on target", "at rest", "released"}  # Cut short as the cube goes up.


def test_the_script_succeeds_in_a_splat_and_draws_it(tmp_path):
    paths = [SCRIPT, data_path(ARM), data_path("scenes/lab/background_085.ply")]
    subprocess.run([sys.executable, *paths, "--seed", "11"], check=True, timeout=600, cwd=tmp_path)
    tiles = cv2.imread(str(tmp_path / "xarm7-pick.png")).reshape(2, 480, 3, 848, 3)
    red = tiles[..., 2] / 2 > tiles[..., :2].max(axis=-1) + 10.0
    assert red.sum(axis=(1, 3)).min() > 200
