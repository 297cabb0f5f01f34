"""Lidar models: which rays a sweep fires, and when."""

from dataclasses import dataclass

import numpy as np
from msgspec import Struct


@dataclass(frozen=True)
class Firings:
    """The rays of one sweep in the sensor's frame, in the order of firing."""

    directions: np.ndarray  # (rays, 3) float32, unit.
    times_s: np.ndarray  # (rays,) float32 from the start of the sweep, ascending.
    rings: np.ndarray  # (rays,) uint16; ring 0 is the lowest beam.


class Spinning(Struct, frozen=True, kw_only=True, tag="spinning"):
    """A column of beams that turns clockwise, seen from above, once in a sweep, from and to +x."""

    elevations_deg: tuple[float, ...]  # In the order of firing.
    column_period_s: float  # Fixed by the hardware, so a faster spin gives fewer columns.
    beam_period_s: float

    def firings(self, sweep_s: float) -> Firings:
        columns = max(1, int(sweep_s / self.column_period_s))
        beams = np.arange(len(self.elevations_deg))
        times_s = np.arange(columns)[:, None] * self.column_period_s + beams * self.beam_period_s
        azimuths, elevations = -2 * np.pi * times_s / sweep_s, np.radians(self.elevations_deg)
        level = np.cos(elevations)
        axes = np.broadcast_arrays(level * np.cos(azimuths), level * np.sin(azimuths), np.sin(elevations))
        return Firings(
            directions=np.stack(axes, axis=-1).reshape(-1, 3).astype(np.float32),
            times_s=times_s.ravel().astype(np.float32),
            rings=np.tile(np.argsort(np.argsort(elevations)), columns).astype(np.uint16),
        )


@dataclass(frozen=True)
class LidarModel:
    pattern: Spinning
    near_m: float
    far_m: float


PRESETS = {
    "velodyne-vlp16": LidarModel(
        Spinning(
            elevations_deg=(-15, 1, -13, 3, -11, 5, -9, 7, -7, 9, -5, 11, -3, 13, -1, 15),
            column_period_s=55.296e-6,
            beam_period_s=2.304e-6,
        ),
        near_m=0.4,
        far_m=100.0,
    ),
}
