"""Turns a lidar's points so that up is up in a preview, however it is mounted and however its body leans."""

import dataclasses
from collections import OrderedDict
from typing import TypeVar

import numpy as np

from tickcam.bridges.pose_buffer import PENDING_MAX, PoseBuffer
from tickcam.calib.specs import LidarSpec
from tickcam.runtime.observer import CaptureRequested, Event, Observer, SampleDelivered, SceneLoaded
from tickcam.runtime.samples import Scan, Stamp

SampleT = TypeVar("SampleT")

# An x axis with less of a horizontal part than this points up or down, and gives no steady heading.
_HORIZONTAL_MIN = 0.2


def leveled(sample: SampleT, T_world_sensor: np.ndarray) -> SampleT:
    """Return a scan with its points in a level frame at the sensor, whose x is the sensor's heading.

    Any other sample is returned as it is.
    """
    if not isinstance(sample, Scan):
        return sample
    R_world_sensor = T_world_sensor[:3, :3]
    heading = R_world_sensor[:2, 0]
    if np.linalg.norm(heading) < _HORIZONTAL_MIN:  # Take the heading that it had before it was pitched.
        heading = -np.sign(R_world_sensor[2, 0]) * R_world_sensor[:2, 2]
    cosine, sine = heading / np.linalg.norm(heading)
    R_level_sensor = np.array([[cosine, sine, 0], [-sine, cosine, 0], [0, 0, 1]]) @ R_world_sensor
    return dataclasses.replace(sample, points=sample.points @ R_level_sensor.T.astype(np.float32))


class LidarLeveler(Observer):
    """A sink that notes the pose of each scan, which the scan itself does not carry."""

    def __init__(self) -> None:
        self._pending = PoseBuffer(LidarSpec)
        self._delivered: OrderedDict[tuple[str, Stamp], np.ndarray] = OrderedDict()

    def on_event(self, event: Event) -> None:
        if isinstance(event, SceneLoaded):
            self._pending.load(event)
        elif isinstance(event, CaptureRequested):
            self._pending.add(event.frame)
        elif isinstance(event, SampleDelivered):
            trajectory = self._pending.take(event.name, event.sample)
            if trajectory:
                self._delivered[event.name, event.sample.stamp] = trajectory.T_world_sensor
                if len(self._delivered) > PENDING_MAX:
                    self._delivered.popitem(last=False)

    def level(self, name: str, sample: SampleT) -> SampleT:
        """Return a delivered sample, `leveled`. If its pose is forgotten, its body is taken to be level."""
        if not isinstance(sample, Scan):
            return sample
        return leveled(sample, self._delivered.pop((name, sample.stamp), sample.T_body_sensor))
