"""How each sensor moved while a sample was taken, which may be long before that sample comes."""

from collections import OrderedDict, defaultdict
from typing import NamedTuple

import numpy as np

from tickcam.calib import frames
from tickcam.sim.events import Setting
from tickcam.sim.mounts import SAMPLES_DELAYED_MAX, Mount
from tickcam.sim.samples import Sample, Scan
from tickcam.sync.messages import WorldStateFrame, motions_of

# A live run drops samples without a word, so of each sensor's captures the oldest are forgotten.
PENDING_MAX = 2 * SAMPLES_DELAYED_MAX

_AT_ORIGIN = frames.Motion(np.zeros(1), np.array([[(*frames.ORIGIN, *frames.NO_TURN)]]))


class Capture(NamedTuple):
    T_entity_sensor: np.ndarray
    motion: frames.Motion = _AT_ORIGIN  # Of that one entity.

    @property
    def T_world_sensor(self) -> np.ndarray:
        """At the stamp."""
        return frames.transform_from_pose(self.motion.poses[-1, 0]) @ self.T_entity_sensor

    def in_world(self, points: np.ndarray, time_s: np.ndarray, start_s: float) -> np.ndarray:
        """Place each of a scan's points by the pose at its firing."""
        times_s, firing = np.unique(time_s, return_inverse=True)
        T_world_entity = frames.transform_from_pose(self.motion.at(start_s + times_s.astype(float))[:, 0])
        T = (T_world_entity @ self.T_entity_sensor)[firing, :3]
        return np.einsum("nij,nj->ni", T[..., :3], points) + T[..., 3]


def start_of(scan: Scan) -> float:
    """Return when its sweep starts, in seconds from its stamp."""
    return (scan.start_time_ns - scan.stamp.time_ns) / 1e9


class Captures:
    """Those whose samples are on their way, for the sensors with these `kinds` of spec."""

    def __init__(self, *kinds: type) -> None:
        self._kinds = kinds
        self._mounts: dict[str, Mount] = {}
        self._taken: dict[str, int] = {}  # By sensor: the last sequence.
        self._pending: defaultdict[str, OrderedDict[int, Capture]] = defaultdict(OrderedDict)  # By sequence.

    def set(self, setting: Setting) -> None:
        mounts = setting.binding.mounts
        self._mounts = {name: each for name, each in mounts.items() if isinstance(each.spec, self._kinds)}
        if setting.starts_episode:
            self._pending.clear()
            self._taken.clear()

    def note(self, frame: WorldStateFrame) -> None:
        for asked in frame.captures:
            if mount := self._mounts.get(asked.sensor):
                whole, pending = motions_of(frame, asked)[0], self._pending[asked.sensor]
                motion = frames.Motion(whole.times_s, whole.poses[:, [mount.spec.entity]])
                pending[asked.sequence] = Capture(mount.T_entity_sensor, motion)
                if len(pending) > PENDING_MAX:
                    pending.popitem(last=False)

    def take(self, name: str, sample: Sample) -> Capture | None:
        """Earlier ones stay, since `capture()` may overtake them. So does this one, in case of a retry."""
        pending, sequence = self._pending[name], sample.stamp.sequence
        if (last := self._taken.get(name, sequence)) != sequence:
            pending.pop(last, None)
        self._taken[name] = sequence
        return pending.get(sequence)
