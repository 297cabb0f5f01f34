"""IMUs, read in the physics process."""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import mujoco
import numpy as np

from tickcam.calib.noise import ImuNoise
from tickcam.errors import SimulationError
from tickcam.sim import mujoco_versions
from tickcam.sim.model.state import forward
from tickcam.sim.poses.jumps import find_jumps

# The velocity and acceleration of a mocap body, which are zero in MuJoCo, from its recent poses.


# A controller may set the pose only every few steps. One that is held for longer than this is at rest.
HOLD_MAX_S = 0.1
# A cubic through four poses gives the acceleration at the last to second order.
_UPDATES = 4
MOCAP_HISTORY_S = _UPDATES * HOLD_MAX_S
# An update may come this much later than those before it did, before the body counts as stopped.
_LATE_FACTOR = 1.25


class MocapMotion(NamedTuple):
    """In the world's axes, of the body's origin."""

    acceleration: np.ndarray
    angular_velocity: np.ndarray
    angular_acceleration: np.ndarray


def mocap_root(model: mujoco.MjModel, body: int) -> int | None:
    """Return the mocap body that a body is, or hangs from."""
    root = int(model.body_rootid[body])
    return root if model.body_mocapid[root] >= 0 else None


def mocap_motion(track: Iterable[tuple[int, bytes]], tick: int, timestep_s: float) -> MocapMotion | None:
    """Return the motion on `tick`, or None at rest. `track` has (tick, 7 float64) from then backwards."""
    updates = _updates(track, HOLD_MAX_S / timestep_s)[::-1]
    ticks = np.array([each for each, _ in updates])
    if len(ticks) < 2 or tick - ticks[-1] > _LATE_FACTOR * np.diff(ticks).max():
        return None
    poses = np.array([np.frombuffer(pose) for _, pose in updates])
    for pose in poses:
        mujoco.mju_normalize4(pose[3:])
    times_s = (ticks - ticks[-1]) * timestep_s
    jumps = np.flatnonzero(find_jumps(ticks, timestep_s, poses[:, None], np.zeros((1, 2)), np.array([True])))
    first = jumps[-1] + 1 if len(jumps) else 0
    if first == len(ticks) - 1:
        return None
    offsets = np.array([_offset(pose, poses[-1]) for pose in poses[first:-1]])
    # Fit offset(t) = c1 t + c2 t^2 + c3 t^3, or with fewer poses a lower degree.
    terms = np.zeros((_UPDATES - 1, 6))
    powers = np.vander(times_s[first:-1], len(offsets) + 1, increasing=True)[:, 1:]
    terms[: len(offsets)] = np.linalg.solve(powers, offsets)
    return MocapMotion(2 * terms[1, :3], terms[0, 3:], 2 * terms[1, 3:])


def _updates(track: Iterable[tuple[int, bytes]], hold_ticks_max: float) -> list[tuple[int, bytes]]:
    """Return the latest distinct poses since the body was at rest, each with the tick when it was set."""
    updates: list[tuple[int, bytes]] = []
    held_until = 0
    for tick, pose in track:
        if updates and pose == updates[-1][1]:
            if held_until - tick > hold_ticks_max:
                return updates[:-1]
            updates[-1] = (tick, pose)
        elif len(updates) == _UPDATES:
            break
        else:
            updates.append((tick, pose))
            held_until = tick
    return updates


def _offset(pose: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Return the translation and the rotation vector from one pose to another, in the world's axes."""
    local, rotation = np.empty(3), np.empty(3)
    mujoco.mju_subQuat(local, pose[3:], origin[3:])
    mujoco.mju_rotVecQuat(rotation, local, origin[3:])
    return np.concatenate([pose[:3] - origin[:3], rotation])


_BLOCK = 1024  # Samples whose noise is drawn at once.


class ImuModel:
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
