"""TODO: say what this file does."""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from tickcam.calib.noise import ImuNoise
from tickcam.calib.specs import SensorSpec


@dataclass(frozen=True, kw_only=True)
class ImuSpec:
    name: str
    entity: int
    period_s: float
    noise: ImuNoise | None


# Each sample that is on its way holds memory.
SAMPLES_DELAYED_MAX = 1000


@dataclass(frozen=True, kw_only=True)
class SensorMount:
    """A sensor on a model."""

    spec: SensorSpec | ImuSpec
    body: int  # The spec's entity, unless the sensor tracks something.
    T_entity_sensor: np.ndarray
    period: Fraction | None  # In ticks.
    latency_ticks: int = 0
    history_ticks: int = 0  # How far back one sample looks.
    truth: bool
