"""What became of each sensor's samples."""

import math
from collections import deque
from dataclasses import dataclass, field

import numpy as np

# Percentiles cover this many of the latest samples, so that memory stays flat.
TIMES_KEPT = 4096


@dataclass(frozen=True, kw_only=True)
class SensorStats:
    """Counts since `attach`. Times are wall-clock milliseconds, NaN before the first sample."""

    delivered: int
    skipped: int  # Never captured, because `tick()` was called too seldom.
    dropped: int  # Captured, but too late in live mode, or never returned because every call raised.
    retried: int  # Tries after the first, for a lost message or a lost worker.
    render_ms_p50: float  # In the worker.
    render_ms_p99: float
    wait_ms_p50: float  # How long the caller was held up by the time that the sample was in.
    wait_ms_p99: float


@dataclass
class Tally:
    delivered: int = 0
    skipped: int = 0
    dropped: int = 0
    retried: int = 0
    times_ms: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=TIMES_KEPT))

    def summary(self) -> SensorStats:
        medians, tails = np.percentile(self.times_ms or [(math.nan, math.nan)], (50, 99), axis=0).tolist()
        return SensorStats(
            delivered=self.delivered,
            skipped=self.skipped,
            dropped=self.dropped,
            retried=self.retried,
            render_ms_p50=medians[0],
            render_ms_p99=tails[0],
            wait_ms_p50=medians[1],
            wait_ms_p99=tails[1],
        )
