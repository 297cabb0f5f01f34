"""How each sensor moved while a sample was taken, which may be long before that sample comes."""

from collections import OrderedDict, defaultdict
from typing import NamedTuple

import numpy as np

from tickcam.geometry import transforms
from tickcam.runtime.observer import SceneLoaded
from tickcam.runtime.samples import Sample, Scan
from tickcam.runtime.source import SAMPLES_DELAYED_MAX, SensorMount
from tickcam.sync.messages import WorldStateFrame, motions_of

# A live run drops samples without a word, so of each sensor's captures the oldest are forgotten.
PENDING_MAX = 2 * SAMPLES_DELAYED_MAX

_AT_ORIGIN = transforms.Motion(np.zeros(1), np.array([[(*transforms.ORIGIN, *transforms.IDENTITY_QUAT)]]))


class SensorTrajectory(NamedTuple):
    T_entity_sensor: np.ndarray
    motion: transforms.Motion = _AT_ORIGIN  # Of that one entity.

    @property
    def T_world_sensor(self) -> np.ndarray:
        """At the stamp."""
        return transforms.transform_from_pose(self.motion.poses[-1, 0]) @ self.T_entity_sensor

    def in_world(self, points: np.ndarray, time_s: np.ndarray, start_s: float) -> np.ndarray:
        """Place each of a scan's points by the pose at its firing."""
        times_s, firing = np.unique(time_s, return_inverse=True)
        T_world_entity = transforms.transform_from_pose(self.motion.at(start_s + times_s.astype(float))[:, 0])
        T = (T_world_entity @ self.T_entity_sensor)[firing, :3]
        return np.einsum("nij,nj->ni", T[..., :3], points) + T[..., 3]


def sweep_start_s(scan: Scan) -> float:
    """Return when its sweep starts, in seconds from its stamp."""
    return (scan.start_time_ns - scan.stamp.time_ns) / 1e9


class PoseBuffer:
    """Those whose samples are on their way, for the sensors with these `kinds` of spec."""

    def __init__(self, *kinds: type) -> None:
        self._kinds = kinds
        self._mounts: dict[str, SensorMount] = {}
        self._taken: dict[str, int] = {}  # By sensor: the last sequence.
        self._pending: defaultdict[str, OrderedDict[int, SensorTrajectory]] = defaultdict(
            OrderedDict
        )  # By sequence.

    def set(self, setting: SceneLoaded) -> None:
        mounts = setting.mounts
        self._mounts = {name: each for name, each in mounts.items() if isinstance(each.spec, self._kinds)}
        if setting.starts_episode:
            self._pending.clear()
            self._taken.clear()

    def note(self, frame: WorldStateFrame) -> None:
        for asked in frame.captures:
            if mount := self._mounts.get(asked.sensor):
                whole, pending = motions_of(frame, asked)[0], self._pending[asked.sensor]
                motion = transforms.Motion(whole.times_s, whole.poses[:, [mount.spec.entity]])
                pending[asked.sequence] = SensorTrajectory(mount.T_entity_sensor, motion)
                if len(pending) > PENDING_MAX:
                    pending.popitem(last=False)

    def take(self, name: str, sample: Sample) -> SensorTrajectory | None:
        """Earlier ones stay, since `capture()` may overtake them. So does this one, in case of a retry."""
        pending, sequence = self._pending[name], sample.stamp.sequence
        if (last := self._taken.get(name, sequence)) != sequence:
            pending.pop(last, None)
        self._taken[name] = sequence
        return pending.get(sequence)
