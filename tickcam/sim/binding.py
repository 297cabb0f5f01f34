"""A model, a rig and a scene, read together at one moment. A refresh replaces it whole or not at all."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
import xxhash

from tickcam.calib import frames
from tickcam.calib.rig import Rig, sensors_of
from tickcam.errors import InputError, suggest
from tickcam.pool.channel import Channel
from tickcam.scene.description import Scene, SceneLike, as_scene
from tickcam.sim.appearance import read_appearance
from tickcam.sim.history import History
from tickcam.sim.mounts import Mount, mount
from tickcam.sim.samples import Envelope, Stamp
from tickcam.sim.shapes import Library
from tickcam.sync.cadence import Clock
from tickcam.sync.messages import Capture, WorldStateFrame, make_manifest

RigLike = Rig | str | os.PathLike[str]


def as_rig(rig: RigLike) -> Rig:
    rig = Rig.load(rig) if isinstance(rig, str | os.PathLike) else rig
    if not isinstance(rig, Rig):
        raise InputError(f"rig must be a tickcam.Rig or the path of a rig file, not {rig!r}.")
    if not sensors_of(rig):
        raise InputError("The rig has no sensor; give it cameras or lidars.")
    return rig


@dataclass(frozen=True)
class Sources:
    """The user's own objects."""

    model: mujoco.MjModel
    data: mujoco.MjData
    rig: Rig
    scene: Scene

    @classmethod
    def of(cls, model: mujoco.MjModel, data: mujoco.MjData, rig: RigLike, scene: SceneLike) -> "Sources":
        if not (isinstance(model, mujoco.MjModel) and isinstance(data, mujoco.MjData)):
            kinds = f"{type(model).__name__} and {type(data).__name__}"
            raise InputError(f"model and data must be a mujoco.MjModel and its mujoco.MjData, not {kinds}.")
        if (len(data.qpos), len(data.xpos), len(data.mocap_pos)) != (model.nq, model.nbody, model.nmocap):
            raise InputError("The data belongs to another model. Give a model together with its own MjData.")
        return cls(model, data, as_rig(rig), as_scene(scene))

    def updated(self, model: Any, data: Any, rig: RigLike | None, scene: SceneLike) -> "Sources":
        if model is not None and model is not self.model and data is None:
            raise InputError("A new model needs its data too: give both, as MjSpec.recompile returns them.")
        news, olds = (model, data, rig, scene), (self.model, self.data, self.rig, self.scene)
        return Sources.of(*(old if new is None else new for new, old in zip(news, olds, strict=True)))  # type: ignore[arg-type]


def check_names(names: Collection[str], known: Collection[str], argument: str) -> None:
    for name in names:
        if name not in known:
            raise InputError(
                f"{argument} names {name!r}, which is no sensor of the rig. {suggest(name, known)}"
            )


class Binding:
    def __init__(
        self, sources: Sources, truth: bool | Collection[str], channel: Channel, library: Library
    ) -> None:
        model = sources.model
        self.sources, self._run_id = sources, channel.run_id
        self.clock = Clock(model.opt.timestep)
        self.appearance = read_appearance(model, sources.scene, library)
        self.mounts = {
            name: mount(name, sensor, model, self.appearance, self.clock, _asks(truth, name))
            for name, sensor in sensors_of(sources.rig).items()
        }
        specs = tuple(each.spec for each in self.mounts.values())
        manifest = make_manifest(
            self.appearance.world, specs, timestep_s=self.clock.timestep_s, run_id=self._run_id
        )
        self.served = channel.serve(manifest, self.appearance.assets)
        history_ticks = max(each.history_ticks for each in self.mounts.values())
        self.history = History(model, sources.data, self.appearance.entities, history_ticks)

    def frame(
        self, sensor: Mount, stamp: Stamp, poses: np.ndarray, *, seed: int, moving: bool
    ) -> WorldStateFrame:
        """Return the frame that asks for one sample. Unless `moving`, the world has stood still."""
        name, ticks = sensor.spec.name, sensor.history_ticks
        knots = self.history.before(stamp.tick, ticks) if moving and ticks else []
        noise_seed = xxhash.xxh3_64_intdigest(f"{stamp.sequence}/{name}".encode(), seed) >> 1
        return WorldStateFrame(
            run_id=self._run_id,
            episode=stamp.episode,
            tick=stamp.tick,
            time_ns=stamp.time_ns,
            scene_revision=self.served.revision,
            poses=poses.tobytes(),
            history_ns=tuple(self.clock.time_ns(tick) for tick, _ in knots),
            history=b"".join(earlier.data for _, earlier in knots),
            captures=(Capture(sensor=name, sequence=stamp.sequence, seed=noise_seed, truth=sensor.truth),),
        )


def _asks(truth: bool | Collection[str], name: str) -> bool:
    return truth if isinstance(truth, bool) else name in truth


def envelope(sensor: Mount, stamp: Stamp, poses: np.ndarray, context: Any) -> Envelope:
    T_body_sensor, T_world_sensor = sensor.T_entity_sensor.copy(), None
    if sensor.truth or sensor.spec.entity != sensor.body:
        T_world_sensor = frames.transform_from_pose(poses[sensor.spec.entity]) @ sensor.T_entity_sensor
        if sensor.spec.entity != sensor.body:
            T_body_sensor = frames.invert(frames.transform_from_pose(poses[sensor.body])) @ T_world_sensor
    return Envelope(
        spec=sensor.spec,
        stamp=stamp,
        T_body_sensor=T_body_sensor,
        T_world_sensor=T_world_sensor if sensor.truth else None,
        context=context,
    )
