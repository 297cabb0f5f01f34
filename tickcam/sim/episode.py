"""Turns the present state into samples on their way, under one episode's number and seed."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import xxhash

from tickcam.calib import frames
from tickcam.errors import InputError
from tickcam.pool.channel import Channel
from tickcam.sim.binding import Binding
from tickcam.sim.deliveries import AT_ONCE, Flight, Render
from tickcam.sim.history import KNOTS_MAX
from tickcam.sim.inertial import Drift, ImuSpec
from tickcam.sim.mocap_motion import MocapMotion, mocap_motion, mocap_root
from tickcam.sim.mounts import Mount
from tickcam.sim.samples import Envelope, Sample, Stamp
from tickcam.sync.messages import MESSAGE_BYTES_MAX, Capture, WorldStateFrame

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
        self, binding: Binding, sequences: Mapping[str, int], tick: int, context: Any, cause: Cause
    ) -> list[Flight]:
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
            flights.append(Flight(name, sequence, due_tick, content, on_demand=cause == "capture"))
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


def _knots_max(poses: np.ndarray, surfaces: tuple[bytes, ...]) -> int:
    """Return how many earlier instants a frame may carry. That is fewer in a model of very many bodies."""
    room = MESSAGE_BYTES_MAX - _FRAME_OVERHEAD_BYTES - sum(map(len, surfaces)) - poses.nbytes
    if room < poses.nbytes:
        raise InputError(
            f"Two states of the model, which a sweep or a rolling shutter needs, are past the limit of "
            f"{MESSAGE_BYTES_MAX >> 20} MB for a message. Use fewer bodies, or coarser flexes and skins."
        )
    return min(KNOTS_MAX, room // poses.nbytes)


def _mocap_motion_of(binding: Binding, body: int, tick: int) -> MocapMotion | None:
    if (root := mocap_root(binding.sources.model, body)) is None:
        return None
    return mocap_motion(binding.history.mocap_track(root, tick), tick, binding.clock.timestep_s)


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
