"""The Gymnasium example, judged by Gymnasium's own checker."""

import runpy
import subprocess
import sys

import numpy as np
import pytest

from tests.support.sims import ROOT

gymnasium = pytest.importorskip("gymnasium")
env_checker = pytest.importorskip("gymnasium.utils.env_checker")

SCRIPT = ROOT / "examples/gym_env.py"


@pytest.fixture(scope="module")
def example():
    yield runpy.run_path(str(SCRIPT))
    del gymnasium.registry["FindBall-v0"]


def rollout(env, seed, policy):
    """Return the observations, the sum of the rewards, and whether the ball was reached."""
    images, total, reached, out_of_time = [env.reset(seed=seed)[0]], 0, False, False
    while not (reached or out_of_time):
        image, reward, reached, out_of_time, _ = env.step(policy(images[-1]))
        images.append(image)
        total += reward
    return np.array(images), total, reached


@pytest.mark.filterwarnings("error::UserWarning")
def test_gymnasium_accepts_it(example):
    with gymnasium.make("FindBall-v0", workers=0) as env:
        env_checker.check_env(env.unwrapped)


def test_a_seed_gives_the_same_images_in_process_and_through_a_worker(example, pool):
    policy = example["chase_red"]
    with gymnasium.make("FindBall-v0", workers=0) as one, gymnasium.make("FindBall-v0", workers=pool) as two:
        other = rollout(two, 4, policy)[0]
        images = rollout(one, 3, policy)[0]
        np.testing.assert_array_equal(rollout(two, 3, policy)[0], images)
    assert (other[0] != images[0]).any()


def test_it_is_solved_by_the_images_and_not_without_them(example):
    policy = example["chase_red"]
    with gymnasium.make("FindBall-v0", workers=0) as env:
        _, gained_m, reached = rollout(env, 7, policy)
        assert reached and 1.5 - 0.4 < gained_m < 3
        assert not rollout(env, 7, lambda rgb: policy(0 * rgb))[2]


VECTORS = """
import runpy, sys, gymnasium, numpy as np
runpy.run_path(sys.argv[1])
images = []
for mode in ("sync", "async"):
    envs = gymnasium.make_vec("FindBall-v0", 2, vectorization_mode=mode)
    envs.reset(seed=5)
    images.append(envs.step(np.float32([[1, 0], [0, 1]]))[0])
    envs.close()
print(np.array_equal(*images), (images[0][0] != images[0][1]).any())
"""


def test_both_vector_modes_give_the_same_images():
    assert subprocess.check_output([sys.executable, "-c", VECTORS, SCRIPT], timeout=300) == b"True True\n"


def test_the_script_reaches_the_ball_every_time():
    printed = subprocess.check_output([sys.executable, SCRIPT], text=True, timeout=600)
    assert [("reached the ball" in line) for line in printed.splitlines()] == [True] * 5
