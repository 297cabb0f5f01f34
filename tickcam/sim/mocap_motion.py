"""The velocity and acceleration of a mocap body, which are zero in MuJoCo, from its recent poses."""

from collections.abc import Iterable
from typing import NamedTuple

import mujoco
import numpy as np

from tickcam.sim.jumps import find_jumps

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
