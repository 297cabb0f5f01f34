"""Places a recording's messages in its spells, and says which periods each spell owed."""

import math
from collections import Counter
from pathlib import Path

import numpy as np

from tickcam.bridges.ros.cdr import TYPES
from tickcam.checks.stream_timing.bags.contents import StampTrack
from tickcam.checks.stream_timing.bags.segments import RunLog
from tickcam.recording.reader import Recording
from tickcam.sim.poses.mounts import DEFAULT_SWEEP_S
from tickcam.sync.cadence import Clock

# In periods: more than a stamp's rounding, and less than any tick.
PERIOD_EPSILON = 1e-5


class RecordedRun:
    """The log's spells as arrays, with their timesteps."""

    def __init__(self, log: RunLog, path: Path) -> None:
        self.log, self.spells = log, log.spells
        with Recording(path) as recording:
            worlds = {each.world.manifest: each.world for each in self.spells}
            self.is_complete = recording.is_complete
            steps_s = {key: recording.manifest(world).timestep_s for key, world in worlds.items()}
        self.steps_s = np.array([steps_s[each.world.manifest] for each in self.spells])
        self.tolerance_s = float(log.stride * self.steps_s.max())
        self.offsets_ns = np.array([each.world.offset_ns for each in self.spells])
        # By the offset of each episode: its last call of `tick()`.
        self._end_ticks = {
            each.world.offset_ns: max(each.last_call or 0, each.after_tick) for each in self.spells
        }
        after_ticks = np.array([each.after_tick for each in self.spells])
        starts_s = (after_ticks + 0.5) * self.steps_s
        self._starts_ns = self.offsets_ns + np.round(starts_s * 1e9).astype(np.int64)

    def rates_hz(self, sensor: str) -> np.ndarray:
        """For each spell; 0 where the sensor has no rate, or is not there."""
        sensors = [each.world.sensors.get(sensor) for each in self.spells]
        return np.minimum([(each and each.rate_hz) or 0 for each in sensors], 1 / self.steps_s)

    def placed(self, track: StampTrack, sensor: str | None) -> tuple[np.ndarray, np.ndarray]:
        """Return each message's spell, and its time in the episode. A cloud's is that of its sweep's end."""
        logged_in = self._spells_at(track.logged_ns)
        stamps_ns = track.stamps_ns
        if sensor is not None and track.topic.type_name == TYPES["points"]:
            rates_hz = self.rates_hz(sensor)
            sweeps_s = np.divide(1, rates_hz, out=np.full(len(rates_hz), DEFAULT_SWEEP_S), where=rates_hz > 0)
            stamps_ns = stamps_ns + np.round(sweeps_s * 1e9).astype(np.int64)[logged_in]
        offsets_ns = self.offsets_ns[logged_in]
        spells = np.minimum(self._spells_at(np.maximum(stamps_ns, offsets_ns)), logged_in)
        return spells, stamps_ns - offsets_ns

    def _spells_at(self, times_ns: np.ndarray) -> np.ndarray:
        return np.maximum(np.searchsorted(self._starts_ns, times_ns, "right") - 1, 0)

    def on_demand(self, spell: int, sensor: str) -> Counter[int]:
        """Return the ticks of a rendered sensor's captures, less those of its rate and of the reset."""
        ticks = Counter(self.spells[spell].requests.get(sensor, ()))
        periods_a_tick = self.rates_hz(sensor)[spell] * self.steps_s[spell]
        firsts = {
            math.floor(tick * periods_a_tick + PERIOD_EPSILON): tick for tick in sorted(ticks, reverse=True)
        }
        return ticks - Counter(firsts.values() if periods_a_tick else [0])

    def last_due_tick(self, spell: int, sensor: str) -> float:
        """Return the last tick whose scheduled sample had waited out its latency when the episode ended."""
        record = self.spells[spell].world.sensors.get(sensor)
        end_tick = self._end_ticks[self.spells[spell].world.offset_ns]
        if record is None or not record.latency_s:
            return math.inf
        return max(0, end_tick - Clock(float(self.steps_s[spell])).ticks_in(record.latency_s))

    def first_period(self, spell: int, rate_hz: float) -> int:
        after_tick = self.spells[spell].after_tick
        return (
            0
            if after_tick < 0
            else math.floor(after_tick * self.steps_s[spell] * rate_hz + PERIOD_EPSILON) + 1
        )

    def last_period(self, spell: int, rate_hz: float, sensor: str | None) -> int:
        """Samples on their way are cancelled by a reset or by the end, and are not owed."""
        each = self.spells[spell]
        if sensor is not None and sensor in each.requests:
            tick = min(each.answered.get(sensor, -1), -1 if each.last_call is None else each.last_call)
            if tick > (due_tick := self.last_due_tick(spell, sensor)):  # That answer was to a `capture()`.
                tick = max((asked for asked in each.requests[sensor] if asked <= due_tick), default=-1)
        else:
            tick = -1 if each.last_call is None else each.last_call
        return math.floor(tick * self.steps_s[spell] * rate_hz + PERIOD_EPSILON)
