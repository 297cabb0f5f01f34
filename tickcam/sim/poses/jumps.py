"""Detects jumps, such as a reset or a pose set by hand, in a series of poses.

A move is a jump if the speeds just before and after it do not explain it. MuJoCo's velocities alone would not
do, since a body that is moved by hand at every step has none.
"""

import numpy as np

# Each pair is (translation, rotation), in metres and radians, or in those per second.
_MOVE_MIN = np.array([0.005, 0.02])  # A smaller move is taken for contact jitter.
# How much faster a body may be during steps that no `tick()` saw. Legged robots that thrash about under
# random controls stay below these.
_ROOT_SPEED_MARGIN = np.array([2.0, 15.0])
_LIMB_SPEED_MARGIN = np.array([12.0, 100.0])
# An interval this many times as long as the one before may hide a reset, so it gets a tenth of those speeds.
_LONG_INTERVAL = 4
# The cap on a neighbouring interval's speed, so that two jumps in a row do not explain each other.
_SPEED_MAX = np.array([100.0, np.inf])
# Repeated teleports up to this size count as scripted motion, and not as jumps.
_STEP_MAX = np.array([0.1, 0.2])


def find_jumps(
    ticks: np.ndarray, timestep_s: float, poses: np.ndarray, known_speeds: np.ndarray, is_root: np.ndarray
) -> np.ndarray:
    """Return (instants - 1, entities): whether each entity jumps from one instant to the next.

    Args:
        ticks: (instants,), ascending.
        poses: (instants, entities, 7).
        known_speeds: (entities, 2): a linear and an angular speed that each entity is known to have had.
        is_root: (entities,): whether each is the root of its tree.
    """
    gaps = np.diff(ticks)[:, None, None]
    distances = np.linalg.norm(np.diff(poses[..., :3], axis=0), axis=-1)
    cosines = np.abs((poses[1:, :, 3:] * poses[:-1, :, 3:]).sum(axis=-1))
    moves = np.stack([distances, 2 * np.arccos(np.minimum(cosines, 1))], axis=-1)

    speeds = np.minimum(moves / (gaps * timestep_s), _SPEED_MAX)
    nearby_speeds = np.zeros_like(speeds) + known_speeds
    nearby_speeds[1:] = np.maximum(nearby_speeds[1:], speeds[:-1])
    nearby_speeds[:-1] = np.maximum(nearby_speeds[:-1], speeds[1:])
    unseen_s = (gaps - 1.0) * timestep_s
    unseen_s[1:][gaps[1:] >= _LONG_INTERVAL * gaps[:-1]] /= 10
    unseen_speeds = np.where(is_root[:, None], _ROOT_SPEED_MARGIN, _LIMB_SPEED_MARGIN)
    reach = _MOVE_MIN + 2 * nearby_speeds * gaps * timestep_s + unseen_speeds * unseen_s

    sudden = (moves > reach).any(axis=-1)
    steps = sudden & (moves <= _STEP_MAX).all(axis=-1)
    return sudden & ~(steps & (steps.sum(axis=0) > 1))
