"""Ideal IMU readings from MuJoCo's dynamics, and from finite differences for mocap bodies."""

import functools
import math
from collections.abc import Iterable
from typing import NamedTuple

import mujoco
import numpy as np

from tickcam.errors import SimulationError
from tickcam.sim import mujoco_versions
from tickcam.sim.model.state import forward
from tickcam.sim.poses.jumps import find_jumps

# A controller may set a mocap pose only every few steps. One that is held for longer than this is at rest.
HOLD_MAX_S = 0.1
# A cubic through four poses gives the acceleration at the last to second order.
_FIT_POSES = 4
MOCAP_HISTORY_S = _FIT_POSES * HOLD_MAX_S
# A mocap body counts as stopped once its next update is this many times as late as any recent one.
_LATE_FACTOR = 1.25


class MocapMotion(NamedTuple):
    """Of a mocap body's origin, in the world's axes. In MuJoCo all of it is zero."""

    acceleration: np.ndarray
    angular_velocity: np.ndarray
    angular_acceleration: np.ndarray


class ImuModel:
    """Runs forward dynamics on a copy of the state, since the user's accelerations are a step old."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self._model = model
        self._data = data

    @functools.cached_property
    def _scratch(self) -> mujoco.MjData:
        return mujoco.MjData(self._model)

    def update(self) -> None:
        """Compute the accelerations of the present state, for `read`."""
        mujoco_versions.copy_state(self._model, self._data, self._scratch)
        forward(self._model, self._scratch, sensors=False)
        mujoco.mj_rnePostConstraint(self._model, self._scratch)

    def read(self, body: int, T_body_sensor: np.ndarray, mocap: MocapMotion | None) -> np.ndarray:
        """Return (2, 3): the specific force and the angular velocity, in the sensor's frame.

        `mocap` is the motion of the mocap body at the root of this body's tree, if there is one.
        """
        scratch = self._scratch
        root = int(self._model.body_rootid[body])
        R_world_body = scratch.xmat[body].reshape(3, 3)
        R_world_sensor = R_world_body @ T_body_sensor[:3, :3]
        position = scratch.xpos[body] + R_world_body @ T_body_sensor[:3, 3]
        com = scratch.subtree_com[root]
        # Spatial vectors at the sensor: angular, then linear.
        velocity = np.empty(6)
        acceleration = np.empty(6)
        mujoco.mju_transformSpatial(velocity, scratch.cvel[body], 0, position, com, R_world_sensor.ravel())
        mujoco.mju_transformSpatial(
            acceleration, scratch.cacc[body], 0, position, com, R_world_sensor.ravel()
        )
        # The classical acceleration is the spatial one plus omega x v.
        reading = np.empty((2, 3))
        mujoco.mju_cross(reading[0], velocity[:3], velocity[3:])
        reading[0] += acceleration[3:]
        reading[1] = velocity[:3]
        if mocap:
            # MuJoCo's values are relative to the mocap body, which is a moving frame.
            linear, omega, alpha = np.array(mocap) @ R_world_sensor
            lever = (position - scratch.xpos[root]) @ R_world_sensor
            centripetal_and_coriolis = np.cross(omega, np.cross(omega, lever) + 2 * velocity[3:])
            reading[0] += linear + np.cross(alpha, lever) + centripetal_and_coriolis
            reading[1] += omega
        if not math.isfinite(reading.sum()):
            raise SimulationError("An IMU reads NaN: qvel, ctrl or an applied force is not finite.")
        return reading


def mocap_motion(track: Iterable[tuple[int, bytes]], tick: int, timestep_s: float) -> MocapMotion | None:
    """Fit a polynomial to the poses since the last jump. Return its derivatives, or None at rest.

    Args:
        track: (tick, 7 float64), from `tick` backwards.
    """
    updates = _latest_updates(track, HOLD_MAX_S / timestep_s)[::-1]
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
    offsets = np.array([_pose_offset(pose, poses[-1]) for pose in poses[first:-1]])
    # Fit offset(t) = c1 t + c2 t^2 + c3 t^3, or with fewer poses a lower degree.
    coefficients = np.zeros((_FIT_POSES - 1, 6))
    powers = np.vander(times_s[first:-1], len(offsets) + 1, increasing=True)[:, 1:]
    coefficients[: len(offsets)] = np.linalg.solve(powers, offsets)
    return MocapMotion(2 * coefficients[1, :3], coefficients[0, 3:], 2 * coefficients[1, 3:])


def _latest_updates(track: Iterable[tuple[int, bytes]], hold_ticks_max: float) -> list[tuple[int, bytes]]:
    """Return the latest distinct poses since the body was at rest, each with the tick when it was set."""
    updates: list[tuple[int, bytes]] = []
    held_until = 0
    for tick, pose in track:
        if updates and pose == updates[-1][1]:
            if held_until - tick > hold_ticks_max:
                return updates[:-1]
            updates[-1] = (tick, pose)
        elif len(updates) == _FIT_POSES:
            break
        else:
            updates.append((tick, pose))
            held_until = tick
    return updates


def _pose_offset(pose: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """Return the translation and the rotation vector from `origin` to `pose`, in the world's axes."""
    local_rotvec = np.empty(3)
    world_rotvec = np.empty(3)
    mujoco.mju_subQuat(local_rotvec, pose[3:], origin[3:])
    mujoco.mju_rotVecQuat(world_rotvec, local_rotvec, origin[3:])
    return np.concatenate([pose[:3] - origin[:3], world_rotvec])
