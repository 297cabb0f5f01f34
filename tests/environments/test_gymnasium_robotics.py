"""Other projects' environments get the picture that they would draw themselves."""

import gymnasium
import gymnasium_robotics
import mujoco
import numpy as np
import pytest

import tickcam
from tests.support.worlds import data_path

gymnasium.register_envs(gymnasium_robotics)

FREE = tickcam.Rig(cameras={"view": tickcam.Camera(mjcf="free")})


def psnr_db(ours, theirs):
    return 10 * np.log10(255**2 / np.mean((ours.astype(float) - theirs) ** 2))


@pytest.mark.parametrize("name", ["FetchPickAndPlace-v4", "Ant-v5", "HandManipulateBlock-v1"])
def test_the_free_camera_shows_what_render_does(pool, name):
    with tickcam.gym.Cameras(gymnasium.make(name, render_mode="rgb_array"), FREE, workers=pool) as env:
        model, data = env.unwrapped.model, env.unwrapped.data
        model.mat_reflectance[:] = 0
        env.action_space.seed(0)
        for seed in (0, 1):
            assert psnr_db(env.reset(seed=seed)[0]["view"], env.render()) > 30
            for _ in range(5):
                observation = env.step(env.action_space.sample())[0]
            mujoco.mj_forward(model, data)  # Or MuJoCo would draw the state of a step ago.
            assert psnr_db(observation["view"], env.render()) > 30


def test_fetch_shows_its_goal_in_the_kitchen_and_moves_as_it_does_unwatched(pool):
    turn = (0.36, 0, 0, -0.93)  # Its open side faces the camera.
    kitchen = tickcam.Splat(data_path("scenes/kitchen/scene.spz"), up="+y", pos=(1, 0.5, 0), quat_wxyz=turn)
    bare = gymnasium.make("FetchPickAndPlace-v4")
    env = tickcam.gym.Cameras(
        gymnasium.make("FetchPickAndPlace-v4"), FREE, scene=kitchen, truth=True, workers=pool
    )
    with bare, env:
        for each in (bare, env):
            each.reset(seed=0)
        bare.action_space.seed(0)
        for action in [bare.action_space.sample() for _ in range(5)]:
            observation = env.step(action)[0]
            np.testing.assert_array_equal(observation["observation"], bare.step(action)[0]["observation"])
        frame = env.samples["view"]
    x, y, z, _ = np.linalg.inv(frame.truth.T_world_sensor) @ (*observation["desired_goal"], 1)
    lens = frame.intrinsics
    pixel = round(lens.fy * y / z + lens.cy), round(lens.fx * x / z + lens.cx)
    red, green, blue = observation["view"][pixel].astype(int)
    assert red > 100 > 2 * max(green, blue)
    assert observation["view_depth"][pixel] == pytest.approx(z - 0.02, abs=0.003)
    assert np.mean(frame.truth.objects == env.unwrapped.model.ngeom) > 0.3, "the kitchen is around it"
