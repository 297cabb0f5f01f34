"""What the log of a tickcam recording says was owed: its episodes, its rates and its calls of `tick()`."""

import struct
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import msgspec

from tickcam.recording import records


@dataclass(eq=False)
class RateSegment:
    """An episode, or a part of one in which no rate changes."""

    world: records.WorldRecord
    after_tick: int = -1  # It owes the samples that fall due after this.
    first_call: int | None = None  # Ticks on which `tick()` or `reset()` was called.
    last_call: int | None = None
    # By sensor: the ticks of its captures, and that of the last one handed over.
    requests: defaultdict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    answered: dict[str, int] = field(default_factory=dict)
    # By IMU: the ticks on which `capture()` read it.
    imu_captures: defaultdict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))


class RunLog:
    def __init__(self) -> None:
        self.spells: list[RateSegment] = []
        self.stride = 1  # The most ticks from one call of `tick()` to the next.
        self.sensors: dict[str, str] = {}  # By topic, for images and clouds.
        self.dropped: dict[str, int] = {}
        self.is_legible = True
        self._tick = -1  # Of the last call in this episode.

    def add(self, message: bytes) -> None:
        try:
            record = records.decode(message)
        except (msgspec.DecodeError, struct.error):
            self.is_legible = False
            return
        if isinstance(record, records.WorldRecord):
            self._world(record)
        elif isinstance(record, records.DroppedRecord):
            self.dropped = record.counts
        elif not self.spells:
            self.is_legible = False
        elif isinstance(record, records.StateRecord):
            self._state(record, self.spells[-1])
        elif isinstance(record, records.RequestRecord):
            for capture in record.frame.captures:
                self.spells[-1].requests[capture.sensor][record.frame.tick] += 1
        else:
            self.sensors |= dict.fromkeys(record.topics.values(), record.ready.sensor)
            tick = record.ready.source_tick
            # With latency, it may be of an earlier part of the episode.
            spell = next(each for each in reversed(self.spells) if each.after_tick < max(tick, 0))
            spell.answered[record.ready.sensor] = max(tick, spell.answered.get(record.ready.sensor, 0))

    def _world(self, world: records.WorldRecord) -> None:
        if world.starts_episode or not self.spells:
            self._tick = -1
        elif _rates(world) == _rates(self.spells[-1].world):
            return
        self.spells.append(RateSegment(msgspec.structs.replace(world, assets={}, model=()), self._tick))

    def _state(self, state: records.StateRecord, spell: RateSegment) -> None:
        for name in state.imus:
            spell.imu_captures[name][state.tick] += 1
        if state.ticked:
            self.stride, self._tick = max(self.stride, state.tick - max(self._tick, 0)), state.tick
            spell.first_call = state.tick if spell.first_call is None else spell.first_call
            spell.last_call = state.tick


def _rates(world: records.WorldRecord) -> dict[str, float | None]:
    return {name: sensor.rate_hz for name, sensor in world.sensors.items()}
