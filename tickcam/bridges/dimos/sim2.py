"""The three JSON messages with which DimOS's Sim2 runtime drives sensors that live outside it."""

from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
import numpy as np

from tickcam.bridges.names import UniqueNames
from tickcam.bridges.stamp_clock import SECOND_NS
from tickcam.runtime.observer import Event, SampleDelivered, SceneLoaded, StateSampled
from tickcam.runtime.source import BodyPrimitive

RATE_HZ = 50.0  # Sim2's own control rate.
MANIFEST, STATE, READY = "world_manifest", "world_state", "sensor_ready"
TYPES = {MANIFEST: "sim2.WorldManifest", STATE: "sim2.WorldStateFrame", READY: "sim2.SensorReady"}
ENTITY_BYTES = 400

# What MuJoCo's radii and half-lengths are multiplied by, for each shape that Sim2 knows.
_EXTENT_FACTORS = {"box": (2, 2, 2), "sphere": (1,), "cylinder": (1, 2)}

# A port, the size in bytes roughly, and what gives the payload later.
Sim2Message = tuple[str, int, Callable[[], bytes]]


class Sim2Adapter:
    """Sim2 counts episodes and sequences from 1, and its time starts again with each episode."""

    def __init__(self, world_frame: str) -> None:
        self._frame, self._revision, self._manifest = world_frame, "", b""
        self._ids: list[str] = []  # Of every body but the world.
        self._states = self._repeat_ns = 0

    def from_event(self, event: Event) -> list[Sim2Message]:
        if isinstance(event, SceneLoaded):
            self._read(event)
            return self._announce(event.time_ns)
        if isinstance(event, StateSampled) and STATE in event.due:
            state = partial(_state, event, self._states, self._revision, self._frame, self._ids)
            self._states += 1
            repeat = self._announce(event.time_ns) if event.time_ns >= self._repeat_ns else []
            return [*repeat, (STATE, ENTITY_BYTES * len(self._ids), state)]
        return []

    @staticmethod
    def ready(event: SampleDelivered) -> Sim2Message:
        stamp = event.sample.stamp
        fields = {
            "version": 1,
            "sensor_id": event.name,
            "episode_id": stamp.episode + 1,
            "source_tick": stamp.tick,
            "sim_time": stamp.time_ns / SECOND_NS,
            "sequence": stamp.sequence + 1,
        }
        return READY, 0, partial(msgspec.json.encode, fields)

    def _announce(self, time_ns: int) -> list[Sim2Message]:
        """Nothing latches the manifest, so it goes out again every second."""
        self._repeat_ns, manifest = time_ns + SECOND_NS, self._manifest
        return [(MANIFEST, len(manifest), lambda: manifest)]

    def _read(self, setting: SceneLoaded) -> None:
        robot = set(setting.robot.bodies)
        entities, distinct = [], UniqueNames()
        for body, info in enumerate(setting.bodies[1:], 1):
            entity: dict[str, Any] = {
                "entity_id": distinct.of(body, info.name.removeprefix("entity:") or f"body_{body}"),
                "kind": info.kind,
                "backend_name": info.name or None,
                "mesh_ref": "",
                "shape_hint": "mesh",
                "extents": [],
                "mass": info.mass_kg,
            }
            entities.append(entity if body in robot else entity | _shape(info.primitive))
        self._ids, self._revision = list(distinct.names.values()), setting.revision
        self._manifest = msgspec.json.encode(
            {"version": 1, "scene_revision": self._revision, "frame_id": self._frame, "entities": entities}
        )
        if setting.starts_episode:
            self._states = 0


def _shape(primitive: BodyPrimitive | None) -> dict[str, Any]:
    """Sim2 can describe a body that is one primitive, centred on it and not turned."""
    if primitive is None or primitive.shape not in _EXTENT_FACTORS:
        return {}
    factors = _EXTENT_FACTORS[primitive.shape]
    extents = np.multiply(primitive.size[: len(factors)], factors).tolist()
    return {"shape_hint": primitive.shape, "extents": extents, "rgba": primitive.rgba}


def _state(moment: StateSampled, count: int, revision: str, frame: str, ids: list[str]) -> bytes:
    entities = [
        {
            "entity_id": name,
            "frame_id": frame,
            "position": pose[:3],
            "quaternion_xyzw": [*pose[4:], pose[3]],
            "linear_velocity": velocity[:3],
            "angular_velocity": velocity[3:],
        }
        for name, pose, velocity in zip(
            ids, moment.poses[1:].tolist(), moment.velocities[1:].tolist(), strict=False
        )
    ]
    return msgspec.json.encode(
        {
            "version": 2,
            "episode_id": moment.episode + 1,
            "physics_tick": moment.tick,
            "control_tick": count,
            "sim_time": moment.time_ns / SECOND_NS,
            "scene_revision": revision,
            "entities": entities,
        }
    )
