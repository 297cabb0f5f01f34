"""Moves a lidar's points into the world, where the mappers of DimOS expect them."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import cast

import numpy as np

from tickcam.bridges.messages import Cloud, Content
from tickcam.calib import frames
from tickcam.calib.specs import LidarSpec
from tickcam.sim.events import Requested, Setting
from tickcam.sim.mounts import SAMPLES_DELAYED_MAX
from tickcam.sim.samples import Scan
from tickcam.sync.messages import motion_of

# Past this, the oldest belong to scans that were dropped.
_PENDING_MAX = 2 * SAMPLES_DELAYED_MAX


class Sweeps:
    """How each lidar's body moved during the scans that are on their way."""

    def __init__(self) -> None:
        self._entities: dict[str, int] = {}
        self._pending: defaultdict[str, dict[int, frames.Motion]] = defaultdict(dict)  # By sequence.

    def set(self, setting: Setting) -> None:
        specs = [each.spec for each in setting.binding.mounts.values()]
        self._entities = {spec.name: spec.entity for spec in specs if isinstance(spec, LidarSpec)}
        if setting.starts_episode:
            self._pending.clear()

    def note(self, event: Requested) -> None:
        for capture in event.frame.captures:
            if (entity := self._entities.get(capture.sensor)) is not None:
                motion, pending = motion_of(event.frame), self._pending[capture.sensor]
                pending[capture.sequence] = frames.Motion(motion.times_s, motion.poses[:, [entity]])
                if len(pending) > _PENDING_MAX:
                    del pending[next(iter(pending))]

    def in_world(
        self, name: str, scan: Scan, cloud: Callable[[], Content], world: str
    ) -> Callable[[], Content]:
        """Return what makes the scan's cloud in the world's frame, if its motion is known."""
        motion = self._pending[name].get(scan.stamp.sequence)
        self._pending[name] = {n: each for n, each in self._pending[name].items() if n > scan.stamp.sequence}
        start_s = (scan.start_time_ns - scan.stamp.time_ns) / 1e9
        return partial(_moved, cloud, motion, start_s, scan.T_body_sensor.copy(), world) if motion else cloud


def _moved(
    content: Callable[[], Content],
    motion: frames.Motion,
    start_s: float,
    T_body_sensor: np.ndarray,
    world: str,
) -> Cloud:
    cloud = cast(Cloud, content())
    times_s, firing = np.unique(cloud.time_s, return_inverse=True)
    T_world_sensor = frames.transform_from_pose(motion.at(start_s + times_s)[:, 0]) @ T_body_sensor
    T = T_world_sensor[firing, :3]
    return cloud._replace(frame=world, points=np.einsum("nij,nj->ni", T[..., :3], cloud.points) + T[..., 3])
