"""Turns the present state into samples on their way, under one episode's number and seed."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any, Literal

import numpy as np
import xxhash

from tickcam.errors import InputError
from tickcam.geometry import transforms
from tickcam.pool.channel import Channel
from tickcam.runtime.sample_queue import AT_ONCE, PendingSample, Render
from tickcam.runtime.samples import Envelope, Sample, Stamp
from tickcam.runtime.source import ImuSpec, SensorMount
from tickcam.sim.poses.history import KNOTS_MAX
from tickcam.sim.poses.imu import Drift, MocapMotion, mocap_motion, mocap_root
from tickcam.sim.poses.source import MujocoSource
from tickcam.sync.cadence import Cadence
from tickcam.sync.messages import MESSAGE_BYTES_MAX, Capture, WorldStateFrame

# Which sensors are due on a tick, and the number that each sample gets.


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


# What a frame may take besides its poses and surfaces: names, and the times of its knots.
_FRAME_OVERHEAD_BYTES = 16 << 10

Cause = Literal["tick", "capture", "reset"]


class Episode:
    def __init__(self, number: int, seed: int, channel: Channel) -> None:
        self.number = number
        self.seed = seed
        self.has_samples = False
        self._channel = channel
        self._drifts: dict[str, Drift] = {}

    def prepare(
        self, binding: MujocoSource, sequences: Mapping[str, int], tick: int, context: Any, cause: Cause
    ) -> list[PendingSample]:
        """Capture one sample of each named sensor, without sending any. It may be called again."""
        if not sequences:
            return []
        history, flights = binding.history, []
        poses, time_ns = history.poses(history.state()), binding.clock.time_ns(tick)
        inertial = [isinstance(binding.mounts[name].spec, ImuSpec) for name in sequences]
        surfaces = () if all(inertial) else binding.appearance.deformables.surfaces(history.posed)
        if any(inertial):
            binding.dynamics.update()
        for name, sequence in sequences.items():
            sensor = binding.mounts[name]
            stamp = Stamp(episode=self.number, tick=tick, time_ns=time_ns, sequence=sequence)
            envelope = _envelope(sensor, stamp, poses, context)
            content: Sample | Render
            if isinstance(spec := sensor.spec, ImuSpec):
                mocap = _mocap_motion_of(binding, sensor.body, tick)
                reading = binding.dynamics.read(sensor.body, sensor.T_entity_sensor, mocap)
                content = envelope.inertial(reading + self._drift(spec, sequence))
            else:
                knots = []
                if span := sensor.history_ticks:
                    knots_max = _knots_max(poses, surfaces)
                    if cause != "capture" or history.is_continuous(tick, span):
                        knots = history.motion(tick, span, knots_max)
                frame = self._frame(binding, sensor, stamp, poses, knots, surfaces)
                content = Render(frame, self._channel.prepare(frame, binding.served), envelope, spec)
            due_tick = tick + sensor.latency_ticks if cause == "tick" else AT_ONCE
            flights.append(PendingSample(name, sequence, due_tick, content, on_demand=cause == "capture"))
        return flights

    def _seed_of(self, stream: str) -> int:
        """Return 63 bits, which every language's integers hold."""
        return xxhash.xxh3_64_intdigest(stream.encode(), self.seed) >> 1

    def _drift(self, spec: ImuSpec, sequence: int) -> np.ndarray | float:
        if spec.noise is None:
            return 0.0
        if spec.name not in self._drifts:
            self._drifts[spec.name] = Drift(self._seed_of(f"/{spec.name}"))
        return self._drifts[spec.name].at(sequence, spec.noise, spec.period_s)

    def _frame(
        self,
        binding: MujocoSource,
        sensor: SensorMount,
        stamp: Stamp,
        poses: np.ndarray,
        knots: list[tuple[int, np.ndarray]],
        surfaces: tuple[bytes, ...],
    ) -> WorldStateFrame:
        name, sequence = sensor.spec.name, stamp.sequence
        capture = Capture(
            sensor=name, sequence=sequence, seed=self._seed_of(f"{sequence}/{name}"), truth=sensor.truth
        )
        return WorldStateFrame(
            run_id=self._channel.run_id,
            episode=stamp.episode,
            tick=stamp.tick,
            time_ns=stamp.time_ns,
            scene_revision=binding.served.revision,
            poses=poses.tobytes(),
            history_ns=tuple(binding.clock.time_ns(tick) for tick, _ in knots),
            history=b"".join(earlier.data for _, earlier in knots),
            surfaces=surfaces,
            captures=(capture,),
        )


def _knots_max(poses: np.ndarray, surfaces: tuple[bytes, ...]) -> int:
    """Return how many earlier instants a frame may carry. That is fewer in a model of very many bodies."""
    room = MESSAGE_BYTES_MAX - _FRAME_OVERHEAD_BYTES - sum(map(len, surfaces)) - poses.nbytes
    if room < poses.nbytes:
        raise InputError(
            f"Two states of the model, which a sweep or a rolling shutter needs, are past the limit of "
            f"{MESSAGE_BYTES_MAX >> 20} MB for a message. Use fewer bodies, or coarser flexes and skins."
        )
    return min(KNOTS_MAX, room // poses.nbytes)


def _mocap_motion_of(binding: MujocoSource, body: int, tick: int) -> MocapMotion | None:
    if (root := mocap_root(binding.sources.model, body)) is None:
        return None
    return mocap_motion(binding.history.mocap_track(root, tick), tick, binding.clock.timestep_s)


def _envelope(sensor: SensorMount, stamp: Stamp, poses: np.ndarray, context: Any) -> Envelope:
    T_body_sensor, T_world_sensor = sensor.T_entity_sensor.copy(), None
    if sensor.truth or sensor.spec.entity != sensor.body:
        T_world_sensor = transforms.transform_from_pose(poses[sensor.spec.entity]) @ sensor.T_entity_sensor
        if sensor.spec.entity != sensor.body:
            T_body_sensor = (
                transforms.invert(transforms.transform_from_pose(poses[sensor.body])) @ T_world_sensor
            )
    return Envelope(
        stamp=stamp,
        T_body_sensor=T_body_sensor,
        T_world_sensor=T_world_sensor if sensor.truth else None,
        context=context,
    )
