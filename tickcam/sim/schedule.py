"""Which sensors are due on a tick, and the number that each sample gets."""

import math
import warnings
from collections import Counter
from collections.abc import Mapping
from fractions import Fraction

from tickcam.errors import TickcamWarning
from tickcam.sim.stats import Tally
from tickcam.sync.cadence import Cadence


class Schedule:
    def __init__(self, tallies: Mapping[str, Tally]) -> None:
        self.due_tick: float = math.inf  # Of the next sample of any sensor.
        self._tallies = tallies
        self._cadences: dict[str, Cadence] = {}
        self._sequences: Counter[str] = Counter()

    def restart(self) -> None:
        self._cadences.clear()
        self._sequences.clear()

    def set_periods(self, periods: Mapping[str, Fraction | None], start_tick: int) -> None:
        """A sensor whose period is unchanged keeps its place; any other joins its own grid of the episode."""
        kept = {name: each for name, each in self._cadences.items() if each.period == periods.get(name)}
        self._cadences = {
            name: kept.get(name) or Cadence(period, start_tick) for name, period in periods.items() if period
        }
        self._update()

    def take_due(self, tick: int) -> list[str]:
        due = [name for name, cadence in self._cadences.items() if cadence.due_tick <= tick]
        skips = {name: self._cadences[name].take(tick) for name in due}
        self._update()
        for name, skipped in skips.items():
            self._sequences[name] += skipped
            self._tallies[name].skipped += skipped
            if skipped and self._tallies[name].skipped == skipped:
                warnings.warn(
                    f"Sensor {name!r} skipped {skipped} samples, because tick() was not called "
                    "in time for them. Call it more often or lower rate_hz; stats() counts further skips.",
                    TickcamWarning,
                    stacklevel=4,
                )
        return due

    def next_sequence(self, name: str) -> int:
        self._sequences[name] += 1
        return self._sequences[name] - 1

    def _update(self) -> None:
        self.due_tick = min((cadence.due_tick for cadence in self._cadences.values()), default=math.inf)
