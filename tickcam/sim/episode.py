"""Turns the present state into samples on their way, under one episode's number and seed."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xxhash

from tickcam.calib import frames
from tickcam.pool.channel import Channel
from tickcam.sim.binding import Binding
from tickcam.sim.deliveries import Flight
from tickcam.sim.inertial import Drift, ImuSpec
from tickcam.sim.mounts import Mount
from tickcam.sim.samples import Envelope, Stamp
from tickcam.sync.messages import Capture, WorldStateFrame


class Episode:
    def __init__(
        self, number: int, seed: int, channel: Channel, tell: Callable[[WorldStateFrame], None] | None = None
    ) -> None:
        self.number, self.seed, self.has_samples = number, seed, False
        self._channel, self._tell = channel, tell
        self._drifts: dict[str, Drift] = {}

    def launch(
        self, binding: Binding, sequences: Mapping[str, int], tick: int, context: Any, *, on_demand: bool
    ) -> list[Flight]:
        """Start one sample of each named sensor."""
        history, flights, self.has_samples = binding.history, [], True
        poses, time_ns = history.poses(history.state()), binding.clock.time_ns(tick)
        inertial = [isinstance(binding.mounts[name].spec, ImuSpec) for name in sequences]
        surfaces = () if all(inertial) else binding.appearance.deformables.surfaces(history.posed)
        if any(inertial):
            binding.dynamics.update()
        for name, sequence in sequences.items():
            sensor, stamp = (
                binding.mounts[name],
                Stamp(episode=self.number, tick=tick, time_ns=time_ns, sequence=sequence),
            )
            envelope, due_tick = _envelope(sensor, stamp, poses, context), tick + sensor.latency_ticks
            if isinstance(spec := sensor.spec, ImuSpec):
                reading = binding.dynamics.read(sensor.body, sensor.T_entity_sensor) + self._drift(
                    spec, sequence
                )
                flights.append(Flight(name, due_tick, envelope.inertial(reading)))
                continue
            span = sensor.history_ticks
            moving = span and (not on_demand or history.is_continuous(tick, span))
            frame = self._frame(
                binding, sensor, stamp, poses, history.before(tick, span) if moving else [], surfaces
            )
            flights.append(
                Flight(name, due_tick, (self._channel.submit(frame, binding.served), envelope, spec))
            )
            if self._tell:
                self._tell(frame)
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
        binding: Binding,
        sensor: Mount,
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


def _envelope(sensor: Mount, stamp: Stamp, poses: np.ndarray, context: Any) -> Envelope:
    T_body_sensor, T_world_sensor = sensor.T_entity_sensor.copy(), None
    if sensor.truth or sensor.spec.entity != sensor.body:
        T_world_sensor = frames.transform_from_pose(poses[sensor.spec.entity]) @ sensor.T_entity_sensor
        if sensor.spec.entity != sensor.body:
            T_body_sensor = frames.invert(frames.transform_from_pose(poses[sensor.body])) @ T_world_sensor
    return Envelope(
        stamp=stamp,
        T_body_sensor=T_body_sensor,
        T_world_sensor=T_world_sensor if sensor.truth else None,
        context=context,
    )
