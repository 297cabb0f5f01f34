"""Splits a tickcam recording's log into constant-rate segments, with the ticks and requests of each."""

import struct
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import msgspec

from tickcam.recording import records


@dataclass(eq=False)
class RateSegment:
    """An episode, or a part of one in which no rate changes."""

    world: records.WorldRecord
    after_tick: int = -1  # Samples due after this tick belong to the segment.
    first_call: int | None = None  # The first and last ticks on which `tick()` or `reset()` was called.
    last_call: int | None = None
    # By sensor: the ticks of its requests, and the tick of the last sample delivered.
    requests: defaultdict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    answered: dict[str, int] = field(default_factory=dict)
    # By IMU: the ticks on which `capture()` read it.
    imu_captures: defaultdict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))


class RunLog:
    """Consumes the messages of the log topic in order."""

    def __init__(self) -> None:
        self.segments: list[RateSegment] = []
        self.stride = 1  # The most ticks from one call of `tick()` to the next.
        self.sensors: dict[str, str] = {}  # By topic, for images, clouds and laser scans.
        self.flattened_topics = set[str]()  # Laser scans that are stamped at the end of their sweep.
        self.dropped: dict[str, int] = {}
        self.is_readable = True
        self._tick = -1  # Of the last call in this episode.

    def add(self, message: bytes) -> None:
        try:
            record = records.decode(message)
        except (msgspec.DecodeError, struct.error):
            self.is_readable = False
            return
        if isinstance(record, records.WorldRecord):
            self._world(record)
        elif isinstance(record, records.DroppedRecord):
            self.dropped = record.counts
        elif not self.segments:
            self.is_readable = False
        elif isinstance(record, records.StateRecord):
            self._state(record, self.segments[-1])
        elif isinstance(record, records.RequestRecord):
            for capture in record.frame.captures:
                self.segments[-1].requests[capture.sensor][record.frame.tick] += 1
        else:
            topics = record.topics | record.derived_topics
            self.sensors |= dict.fromkeys(topics.values(), record.ready.sensor)
            if "flattened" in topics:
                self.flattened_topics.add(topics["flattened"])
            tick = record.ready.source_tick
            # With latency, the answer may belong to an earlier segment of the episode.
            segment = next(each for each in reversed(self.segments) if each.after_tick < max(tick, 0))
            segment.answered[record.ready.sensor] = max(tick, segment.answered.get(record.ready.sensor, 0))

    def _world(self, world: records.WorldRecord) -> None:
        if world.starts_episode or not self.segments:
            self._tick = -1
        elif _rates(world) == _rates(self.segments[-1].world):
            return
        self.segments.append(RateSegment(msgspec.structs.replace(world, assets={}, model=()), self._tick))

    def _state(self, state: records.StateRecord, segment: RateSegment) -> None:
        for name in state.imus:
            segment.imu_captures[name][state.tick] += 1
        if state.ticked:
            self.stride = max(self.stride, state.tick - max(self._tick, 0))
            self._tick = state.tick
            segment.first_call = state.tick if segment.first_call is None else segment.first_call
            segment.last_call = state.tick


def _rates(world: records.WorldRecord) -> dict[str, float | None]:
    return {name: sensor.rate_hz for name, sensor in world.sensors.items()}
