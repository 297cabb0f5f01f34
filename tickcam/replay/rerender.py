"""Renders a recording's own frames again. It needs no model, so no version of MuJoCo matters."""

import contextlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec
import numpy as np
from msgspec.structs import replace

from tickcam.calib.specs import SensorSpec
from tickcam.pool.access import open_run, wait_for_start
from tickcam.pool.channel import Channel, Served, Ticket
from tickcam.pool.pool import Pool
from tickcam.recording import records
from tickcam.recording.reader import Recording
from tickcam.runtime.samples import Envelope, Sample, Stamp
from tickcam.scene.world import World
from tickcam.sync.cadence import Clock
from tickcam.sync.messages import (
    CaptureId,
    SensorReady,
    WorldManifest,
    WorldStateFrame,
    acknowledged_id,
    capture_id,
    make_manifest,
)

TIMEOUT_S = 30.0  # As for `attach`.
# Each worker has one sample under way and one waiting. With its recorded twin, each holds memory.
AHEAD_PER_WORKER, AHEAD_MAX = 2, 64


@dataclass(frozen=True, kw_only=True, eq=False)
class RerenderedSample:
    spec: SensorSpec
    sample: Sample
    ready: SensorReady
    answer: records.AnswerRecord  # What was recorded of it,
    messages: dict[str, bytes]  # and those of the answer's messages that the file has, by output.


@dataclass(frozen=True, eq=False)
class _Asked:
    frame: WorldStateFrame
    spec: SensorSpec
    sensor: records.SensorRecord
    served: Served
    due_tick: int


@contextlib.contextmanager
def open_render_client(workers: int | Pool, mesh: str, splat: str) -> Iterator[Channel]:
    with contextlib.ExitStack() as resources:
        pool, channel = open_run(workers, mesh, splat, TIMEOUT_S, resources)
        wait_for_start(pool)
        yield channel


def world_of(manifest: WorldManifest) -> World:
    return World(**{field.name: getattr(manifest, field.name) for field in msgspec.structs.fields(World)})


def rerender(recording: Recording, channel: Channel) -> Iterator[RerenderedSample]:
    """Yield the samples that were handed over, in that order. Those that the run gave up are passed by."""
    ahead: deque[tuple[Ticket, _Asked, records.AnswerRecord, dict[str, bytes]]] = deque()
    for asked, answer, messages in _answered(recording, channel):
        frame = replace(asked.frame, run_id=channel.run_id, scene_revision=asked.served.revision)
        room = min(AHEAD_PER_WORKER * len(channel.dispatcher.workers) + 1, AHEAD_MAX)
        # Two runs in one file may number their samples alike.
        while len(ahead) >= room or (ahead and ahead[0][1].frame.run_id != asked.frame.run_id):
            yield _awaited(*ahead.popleft())
        ahead.append((channel.submit(frame, asked.served), asked, answer, messages))
        channel.raise_warnings()
    while ahead:
        yield _awaited(*ahead.popleft())


def _answered(
    recording: Recording, channel: Channel
) -> Iterator[tuple[_Asked, records.AnswerRecord, dict[str, bytes]]]:
    pending: dict[CaptureId, _Asked] = {}
    tick = 0
    for record, messages in recording.log():
        if isinstance(record, records.WorldRecord):
            world, manifest = record, recording.manifest(record)
            specs, clock = {spec.name: spec for spec in manifest.sensors}, Clock(manifest.timestep_s)
            # The revision is worked out afresh, since a worker trusts it to name what it has loaded.
            ours = make_manifest(
                world_of(manifest), manifest.sensors, timestep_s=manifest.timestep_s, run_id=channel.run_id
            )
            served = channel.serve(ours, recording.assets(world))
            if world.starts_episode:
                pending.clear()
        elif isinstance(record, records.StateRecord):
            tick = record.tick
        elif isinstance(record, records.RequestRecord):
            names = [capture.sensor for capture in record.frame.captures]
            if len(names) != 1 or names[0] not in specs.keys() & world.sensors.keys():
                raise recording.damaged(f"the frame of tick {record.frame.tick} names no sensor of its rig")
            frame, sensor = record.frame, world.sensors[names[0]]
            due_tick = frame.tick + clock.ticks_in(sensor.latency_s)
            pending[capture_id(frame, *frame.captures)] = _Asked(
                frame, specs[names[0]], sensor, served, due_tick
            )
        elif isinstance(record, records.AnswerRecord):
            if (asked := pending.pop(acknowledged_id(record.ready), None)) is None:
                raise recording.damaged(f"a sample of tick {record.ready.source_tick} lacks its frame")
            if asked.frame.tick < tick:  # So it is no `capture()`, which may overtake others.
                pending = {id: each for id, each in pending.items() if not _is_given_up(each, asked)}
            yield asked, record, messages


def _is_given_up(other: _Asked, answered: _Asked) -> bool:
    """A sensor's samples that are due are handed over in order, or never."""
    is_earlier = other.frame.tick < answered.frame.tick and other.due_tick <= answered.due_tick
    return is_earlier and other.spec.name == answered.spec.name


def _awaited(
    ticket: Ticket, asked: _Asked, answer: records.AnswerRecord, messages: dict[str, bytes]
) -> RerenderedSample:
    ticket.wait()
    delivery, frame = ticket.future.result(), asked.frame
    envelope = Envelope(
        stamp=Stamp(
            episode=frame.episode, tick=frame.tick, time_ns=frame.time_ns, sequence=ticket.id.sequence
        ),
        T_body_sensor=np.reshape(asked.sensor.T_entity_sensor, (4, 4)),
        T_world_sensor=None,
        context=None,
    )
    sample = envelope.rendered(asked.spec, delivery.sample, None)
    return RerenderedSample(
        spec=asked.spec, sample=sample, ready=delivery.ready, answer=answer, messages=messages
    )
