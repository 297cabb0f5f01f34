"""`tickcam.gym.Cameras`, on small environments with known geometry and on Gymnasium's own Ant."""

import types

import mujoco
import numpy as np
import pytest

import tickcam
from tests.support import sims
from tests.support.cards import write_card

gymnasium = pytest.importorskip("gymnasium")
env_checker = pytest.importorskip("gymnasium.utils.env_checker")

WORLD = """<mujoco><option timestep="0.01" gravity="0 0 0"/><worldbody>
<geom name="wall" type="box" size=".1 5 5" pos="{} 0 0" contype="0" conaffinity="0"/>
<site name="goal" size=".1" pos="2 0 9" rgba="0 1 0 1"/>
<body name="cart"><joint type="slide" axis="1 0 0"/><geom size=".05"/></body></worldbody></mujoco>"""
EYE = sims.camera(pos=(0, 0, 0), intrinsics=sims.pinhole(33, 25))


class Corridor(gymnasium.Env):
    """An action is the cart's speed, for 0.1 s. Each reset builds a new model, with the wall further off."""

    def __init__(self, space=None):
        self.action_space = gymnasium.spaces.Box(-1, 1, (1,), np.float64)
        self.observation_space = space or gymnasium.spaces.Box(-9, 9, (1,), np.float64)
        self._wall_m = 3
        self._build()

    def _build(self):
        model = mujoco.MjModel.from_xml_string(WORLD.format(self._wall_m + 0.1))
        self.inner = types.SimpleNamespace(sim=types.SimpleNamespace(model=model, data=mujoco.MjData(model)))

    def _observe(self):
        is_dict = isinstance(self.observation_space, gymnasium.spaces.Dict)
        return self.observation_space.sample() if is_dict else self.inner.sim.data.qpos.copy()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._wall_m += 1
        self._build()
        return self._observe(), {}

    def step(self, action):
        self.inner.sim.data.qvel[:] = action
        mujoco.mj_step(self.inner.sim.model, self.inner.sim.data, 10)
        return self._observe(), 0.0, False, False, {}


def ahead_m(observation, name="eye"):
    return observation[f"{name}_depth"][12, 16]


def test_each_step_has_a_new_picture_of_a_model_that_each_reset_rebuilds(pool):
    with tickcam.gym.Cameras(Corridor(), sims.rig(eye=EYE), workers=pool) as env:
        for wall_m in (4, 5):
            observation, _ = env.reset()
            assert set(observation) == {"state", "eye", "eye_depth"} and observation in env.observation_space
            assert ahead_m(observation) == pytest.approx(wall_m)
            for step in (1, 2):
                observation = env.step([1.0])[0]
                assert ahead_m(observation) == pytest.approx(wall_m - 0.1 * step)
                assert observation["state"] == pytest.approx(0.1 * step)
                assert env.samples["eye"].stamp.tick == 10 * step


def test_a_late_camera_shows_the_past_and_other_sensors_keep_their_rates(pool):
    late = sims.camera(pos=(0, 0, 0), intrinsics=EYE.intrinsics, latency_s=0.2, outputs=["depth", "range"])
    rig = sims.rig(late=late, top=sims.lidar(rate_hz=5))
    with tickcam.gym.Cameras(Corridor(), rig, workers=pool) as env:
        assert set(env.reset()[0]) == {"state", "late_depth", "late_range"}
        depths_m = [ahead_m(env.step([1.0])[0], "late") for _ in range(5)]
        assert depths_m == pytest.approx([4, 4, 3.9, 3.8, 3.7])
        assert env.samples["top"].stamp.tick == 40


def test_sites_edits_within_an_episode_and_a_splat_show(pool, tmp_path):
    card = tickcam.Splat(write_card(tmp_path / "card.ply", (1, 0, 0)), pos=(3, 0, 0))
    with tickcam.gym.Cameras(Corridor(), sims.rig(eye=EYE), scene=card, workers=pool) as env:
        assert ahead_m(env.reset()[0]) == pytest.approx(3, abs=1e-3)
        env.unwrapped.inner.sim.model.site("goal").pos[2] = 0
        observation = env.step([0.0])[0]
    assert ahead_m(observation) == pytest.approx(1.9) and observation["eye"][12, 16].argmax() == 1


def test_the_scenes_own_choice_of_groups_and_sites_wins(pool):
    scene = tickcam.Scene(groups=[1], sites=False)
    with tickcam.gym.Cameras(Corridor(), sims.rig(eye=EYE), scene=scene, workers=pool) as env:
        env.reset()
        env.unwrapped.inner.sim.model.site("goal").pos[2] = 0
        assert np.isposinf(env.step([0.0])[0]["eye_depth"]).all()


def test_a_camera_may_replace_a_picture_of_the_environment_and_nothing_else(pool):
    spaces = gymnasium.spaces
    own = spaces.Dict(top=spaces.Box(0, 255, (4, 4, 3), np.uint8), speed=spaces.Discrete(3))
    with tickcam.gym.Cameras(Corridor(own), sims.rig(top=EYE), workers=pool) as env:
        observation = env.reset()[0]
    assert set(observation) == {"speed", "top", "top_depth"} and observation["top"].shape == (25, 33, 3)
    for rig in (sims.rig(speed=EYE), sims.rig(top=EYE, top_depth=EYE), sims.rig(top_depth=EYE, top=EYE)):
        with pytest.raises(tickcam.TickcamError, match=r"has an entry '(speed|top_depth)' already"):
            tickcam.gym.Cameras(Corridor(own), rig)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: tickcam.gym.Cameras(gymnasium.make("CartPole-v1"), sims.rig()), "holds no MuJoCo model"),
        (lambda: tickcam.gym.Cameras(gymnasium.make_vec("CartPole-v1"), sims.rig()), "Use VectorCameras"),
        (lambda: tickcam.gym.Cameras(Corridor(), sims.rig(a=tickcam.Camera(mjcf="b"))), "the model lacks"),
        (lambda: tickcam.gym.Cameras(Corridor(), sims.rig()).step([0]), r"call reset\(\) first"),
    ],
)
def test_what_cannot_work_is_refused(make, words):
    with pytest.raises(tickcam.TickcamError, match=words):
        make()


ANT_RIG = sims.rig(
    eye=tickcam.Camera(body="torso", pos=(0.3, 0, 0), intrinsics=sims.pinhole(), noise=True),
    view=tickcam.Camera(mjcf="free", size=(32, 24), outputs="rgb"),
)


@pytest.mark.filterwarnings("ignore:.*(infinity|different from the unwrapped)")
def test_gymnasiums_checker_accepts_it_and_the_seed_sets_the_noise():
    with tickcam.gym.Cameras(gymnasium.make("Ant-v5", reset_noise_scale=0), ANT_RIG, workers=0) as env:
        env_checker.check_env(env, skip_render_check=True)
        first, other, again = (env.reset(seed=seed)[0] for seed in (1, 2, 1))
    np.testing.assert_array_equal(first["view"], other["view"])
    np.testing.assert_array_equal(first["eye"], again["eye"])
    assert (first["eye"] != other["eye"]).any()


VECTORS = """
import gymnasium, numpy as np, tickcam
from tests.support import sims

rig = sims.rig(eye=sims.camera(body="torso", noise=True), view=tickcam.Camera(mjcf="track", size=(32, 24)))

def run(mode):
    wrap = lambda env: tickcam.gym.Cameras(env, rig)
    envs = gymnasium.make_vec("Ant-v5", 2, vectorization_mode=mode, wrappers=[wrap], max_episode_steps=2)
    observations = [envs.reset(seed=3)[0]] + [envs.step(np.ones((2, 8)))[0] for _ in range(4)]
    envs.close()
    return np.array([each["eye"] for each in observations])

# The last forks after this process has had workers of its own.
first, second, third = run("async"), run("sync"), run("async")
print(first.shape, np.array_equal(first, second), np.array_equal(first, third), len(np.unique(first, axis=0)))
"""


def test_both_vector_modes_give_the_same_images_through_an_automatic_reset():
    with sims.process("-c", VECTORS) as child:
        output, errors = child.communicate(timeout=300)
    assert output == "(5, 2, 24, 32, 3) True True 5\n", errors
