"""IMUs, read in the physics process."""

import functools
import math
from dataclasses import dataclass

import mujoco
import numpy as np

from tickcam.calib.noise import ImuNoise
from tickcam.errors import SimulationError
from tickcam.sim import mujoco_versions
from tickcam.sim.forward import forward
from tickcam.sim.mocap_motion import MocapMotion

_BLOCK = 1024  # Samples whose noise is drawn at once.


@dataclass(frozen=True, kw_only=True)
class ImuSpec:
    name: str
    entity: int
    period_s: float
    noise: ImuNoise | None


class Dynamics:
    """Accelerations of the present state. Those in the user's data are of the state before the last step."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self._model, self._data = model, data

    @functools.cached_property
    def _own(self) -> mujoco.MjData:
        return mujoco.MjData(self._model)

    def update(self) -> None:
        model, own = self._model, self._own
        mujoco_versions.copy_state(model, self._data, own)
        forward(model, own, sensors=False)
        mujoco.mj_rnePostConstraint(model, own)

    def read(self, body: int, T_body_sensor: np.ndarray, mocap: MocapMotion | None) -> np.ndarray:
        """Return (2, 3): the specific force and the angular velocity, in the sensor's frame.

        `mocap` is the motion of the mocap body at the root of this body's tree.
        """
        own, velocity, acceleration = self._own, np.empty(6), np.empty(6)
        R_world_body, com = own.xmat[body].reshape(3, 3), own.subtree_com[self._model.body_rootid[body]]
        point, R_world_sensor = (
            own.xpos[body] + R_world_body @ T_body_sensor[:3, 3],
            R_world_body @ T_body_sensor[:3, :3],
        )
        for local, about_com in ((velocity, own.cvel[body]), (acceleration, own.cacc[body])):
            mujoco.mju_transformSpatial(local, about_com, 0, point, com, R_world_sensor.ravel())
        # A spatial acceleration lacks the term for the turning of the point's own velocity.
        reading = np.empty((2, 3))
        mujoco.mju_cross(reading[0], velocity[:3], velocity[3:])
        reading[0] += acceleration[3:]
        reading[1] = velocity[:3]
        if mocap:
            # MuJoCo's values are relative to the mocap body, which is a moving frame.
            linear, spin, spin_rate = np.array(mocap) @ R_world_sensor
            lever = (point - own.xpos[self._model.body_rootid[body]]) @ R_world_sensor
            centripetal_and_coriolis = np.cross(spin, np.cross(spin, lever) + 2 * velocity[3:])
            reading[0] += linear + np.cross(spin_rate, lever) + centripetal_and_coriolis
            reading[1] += spin
        if not math.isfinite(reading.sum()):
            raise SimulationError("An IMU reads NaN: qvel, ctrl or an applied force is not finite.")
        return reading


class Drift:
    """The noise of one IMU in one episode. Sample k's is the same whichever others were taken."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        # A block's number, white noise and random walk, in one value so that no interrupt can part them.
        self._drawn = (-1, np.zeros((_BLOCK, 2, 3)), np.zeros((_BLOCK + 1, 2, 3)))

    def at(self, sequence: int, noise: ImuNoise, period_s: float) -> np.ndarray:
        """Return (2, 3) to add to a reading. Sequences only rise."""
        block, index = divmod(sequence, _BLOCK)
        while (last := self._drawn)[0] < block:
            white, steps = np.random.default_rng([self._seed, last[0] + 1]).normal(size=(2, _BLOCK, 2, 3))
            self._drawn = (last[0] + 1, white, np.cumsum([last[2][-1], *steps], axis=0))
        _, white, walked = self._drawn
        density = np.array([[noise.accel_density], [noise.gyro_density]]) / math.sqrt(period_s)
        walk = np.array([[noise.accel_walk], [noise.gyro_walk]]) * math.sqrt(period_s)
        return density * white[index] + walk * walked[index]
