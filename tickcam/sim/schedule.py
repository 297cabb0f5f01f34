"""Which sensors are due on a tick, and the number that each sample gets."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from fractions import Fraction

from tickcam.sync.cadence import Cadence


class Schedule:
    """Asking changes nothing, and `advance` is idempotent, so an interrupted tick can be tried again."""

    def __init__(self) -> None:
        self._cadences: dict[str, Cadence] = {}
        self._sequences: Counter[str] = Counter()  # Of each sensor's next sample.

    @property
    def due_tick(self) -> float:
        """That of the next sample of any sensor."""
        return min((cadence.due_tick for cadence in self._cadences.values()), default=math.inf)

    def restart(self) -> None:
        self._cadences.clear()
        self._sequences.clear()

    def set_periods(self, periods: Mapping[str, Fraction | None], start_tick: int) -> None:
        """A sensor whose period is unchanged keeps its place; any other joins its own grid of the episode."""
        kept = {name: each for name, each in self._cadences.items() if each.period == periods.get(name)}
        self._cadences = {
            name: kept.get(name) or Cadence(period, start_tick) for name, period in periods.items() if period
        }

    def due(self, tick: int) -> dict[str, int]:
        """Return the sensors that are due, and how many samples each has missed before this one."""
        return {name: each.missed(tick) for name, each in self._cadences.items() if each.due_tick <= tick}

    def sequences(self, missed: Mapping[str, int]) -> dict[str, int]:
        """Return the sequence of each sensor's next sample, after so many that it missed."""
        return {name: self._sequences[name] + count for name, count in missed.items()}

    def advance(self, tick: int, due: Iterable[str], sequences: Mapping[str, int]) -> None:
        """Note that the `due` sensors had their turn, and that these sequences are taken."""
        for name in due:
            self._cadences[name].take(tick)
        for name, sequence in sequences.items():
            self._sequences[name] = sequence + 1
