"""The samples that sensors return. A sample belongs to the user: nothing later writes to it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tickcam.calib.intrinsics import Intrinsics


@dataclass(frozen=True, kw_only=True)
class Stamp:
    episode: int  # Counts from 0.
    tick: int  # Physics steps since the reset.
    time_ns: int  # Simulated time since the reset, of the state that the sample shows.
    sequence: int  # Counts this sensor's samples in the episode, skipped and dropped ones too.


@dataclass(frozen=True, kw_only=True, eq=False)
class Truth:
    """What an evaluator may know and a policy may not."""

    T_world_sensor: np.ndarray  # (4, 4) at the stamp; a camera's is its optical frame.
    # int32 per pixel or point, and -1 for nothing; an IMU has none.
    labels: np.ndarray | None = field(default=None, repr=False)  # Body ids.
    objects: np.ndarray | None = field(default=None, repr=False)  # Geom ids; splats come after the geoms.


@dataclass(frozen=True, kw_only=True, eq=False)
class _Sample:
    stamp: Stamp
    T_body_sensor: np.ndarray = field(repr=False)  # (4, 4); a camera's is its optical frame.
    context: Any = None  # What was given to the `tick()` that captured it.
    truth: Truth | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class Frame(_Sample):
    """A camera's sample. Outputs that the camera does not ask for are None."""

    intrinsics: Intrinsics
    rgb: np.ndarray | None = field(default=None, repr=False)  # (H, W, 3) uint8.
    # (H, W) float32 metres; +inf is nothing in range, -inf is too near.
    depth: np.ndarray | None = field(default=None, repr=False)  # Along optical z.
    range: np.ndarray | None = field(default=None, repr=False)  # Along the pixel's ray.


@dataclass(frozen=True, kw_only=True, eq=False)
class Scan(_Sample):
    """A lidar's sweep, which ends at the stamp. It holds returns only."""

    start_time_ns: int
    points: np.ndarray = field(repr=False)  # (N, 3) float32, in the sensor's frame at each firing time.
    time_s: np.ndarray = field(repr=False)  # (N,) float32 from the start, ascending.
    ring: np.ndarray = field(repr=False)  # (N,) uint16; 0 is the lowest beam.
    intensity: np.ndarray = field(repr=False)  # (N,) float32, 0 to 1.


@dataclass(frozen=True, kw_only=True, eq=False)
class ImuReading(_Sample):
    """An IMU's sample, in its own frame."""

    linear_acceleration: np.ndarray  # (3,) m/s^2, as an accelerometer reads it: 9.81 upwards at rest.
    angular_velocity: np.ndarray  # (3,) rad/s.


Sample = Frame | Scan | ImuReading
# By sensor name: Frames, Scans and ImuReadings. A union here would make callers narrow every sample.
Samples = dict[str, Any]
