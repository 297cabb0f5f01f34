"""A Gymnasium environment: a rover must drive to a red ball, and observes only its camera's image.

python examples/gym_env.py
"""

import gymnasium
import mujoco
import numpy as np

import tickcam

WORLD = """
<mujoco>
  <option timestep="0.01" integrator="implicitfast"/>
  <visual><headlight ambient="0.4 0.4 0.4"/></visual>
  <worldbody>
    <light directional="true" dir="0.3 0.2 -1" castshadow="false"/>
    <geom type="plane" size="0 0 1" rgba="0.4 0.45 0.5 1"/>
    <body name="ball" pos="0 0 0.15"><geom size="0.15" rgba="0.9 0.1 0.1 1"/></body>
    <body name="rover" pos="0 0 0.1">
      <joint type="slide" axis="1 0 0" damping="10"/>
      <joint type="slide" axis="0 1 0" damping="10"/>
      <joint axis="0 0 1" damping="0.5"/>
      <geom type="cylinder" size="0.1 0.05" mass="1"/>
      <site name="drive"/>
    </body>
  </worldbody>
  <actuator>
    <motor name="forward" site="drive" gear="10 0 0 0 0 0" ctrlrange="-1 1"/>
    <motor name="left" site="drive" gear="0 0 0 0 0 1" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
"""
CAMERA = tickcam.Camera(
    body="rover",
    pos=(0.1, 0, 0.1),
    intrinsics=tickcam.Intrinsics(width=64, height=48, fx=48, fy=48, cx=31.5, cy=23.5),
    outputs=("rgb",),
    rate_hz=10,
    noise=tickcam.CameraNoise(),
)
STEPS_PER_FRAME = 10
REACHED_M = 0.4


class FindBall(gymnasium.Env):
    """An action is (forward, left), each from -1 to 1. The reward is the metres gained on the ball."""

    def __init__(self, workers=1):
        self.observation_space = gymnasium.spaces.Box(0, 255, (48, 64, 3), np.uint8)
        self.action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float32)
        rig = tickcam.Rig(cameras={"front": CAMERA})
        self._session = tickcam.SimSession.load(mujoco.MjSpec.from_string(WORLD), rig, workers=workers)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        bearing, heading = self.np_random.uniform(-np.pi, np.pi, 2)
        distance = self.np_random.uniform(1.5, 3)
        start = distance * np.cos(bearing), distance * np.sin(bearing), heading
        return self._session.reset(seed, qpos=start)["front"].rgb, {}

    def step(self, action):
        before = self._distance()
        frame = self._session.step(action, STEPS_PER_FRAME)["front"]
        after = self._distance()
        return frame.rgb, before - after, after < REACHED_M, False, {}

    def close(self):
        self._session.close()

    def _distance(self):
        T_world = self._session.truth().T_world_body
        return float(np.linalg.norm(T_world["ball"][:2, 3] - T_world["rover"][:2, 3]))


gymnasium.register("FindBall-v0", FindBall, max_episode_steps=100)


def chase_red(rgb):
    """Turn on the spot until something red is in view, then steer at it."""
    _, columns = np.nonzero(rgb[..., 0] / 2 > rgb[..., 1] + 10.0)
    return np.float32([1, 1 - columns.mean() / 31.5] if len(columns) else [0, 1])


if __name__ == "__main__":
    with gymnasium.make("FindBall-v0") as env:
        for seed in range(5):
            (rgb, _), reached, out_of_time, steps = env.reset(seed=seed), False, False, 0
            while not (reached or out_of_time):
                rgb, _, reached, out_of_time, _ = env.step(chase_red(rgb))
                steps += 1
            print(f"seed {seed}: {'reached the ball' if reached else 'gave up'} after {steps} steps")
