"""A model, a rig and a scene, read together at one moment. A refresh replaces it whole or not at all."""

import functools
import os
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import mujoco

from tickcam.calib.rig import Rig, paired_sensors, sensors_of
from tickcam.errors import InputError, suggest
from tickcam.pool.channel import Channel
from tickcam.scene.description import DEFAULT_GROUPS, Scene, SceneLike, as_scene
from tickcam.sim.appearance import read_appearance
from tickcam.sim.history import History
from tickcam.sim.inertial import Dynamics, ImuSpec
from tickcam.sim.mocap_motion import MOCAP_HISTORY_S
from tickcam.sim.model_wrappers import ROBOSUITE_GROUPS, is_from_robosuite, unwrap_data, unwrap_model
from tickcam.sim.mounts import mount
from tickcam.sim.robot import Robot
from tickcam.sim.shapes import Library
from tickcam.sync.cadence import Clock
from tickcam.sync.messages import make_manifest

RigLike = Rig | str | os.PathLike[str]


def as_rig(rig: RigLike) -> Rig:
    rig = Rig.load(rig) if isinstance(rig, str | os.PathLike) else rig
    if not isinstance(rig, Rig):
        raise InputError(f"rig must be a tickcam.Rig or the path of a rig file, not {rig!r}.")
    if not sensors_of(rig):
        raise InputError("The rig has no sensor; give it cameras, lidars or imus.")
    return rig


@dataclass(frozen=True)
class Sources:
    """The user's own objects."""

    model: mujoco.MjModel
    data: mujoco.MjData
    rig: Rig
    scene: Scene
    default_groups: tuple[int, ...] = DEFAULT_GROUPS  # The geom groups to draw if the scene names none.

    @classmethod
    def of(cls, given_model: Any, given_data: Any, rig: RigLike, scene: SceneLike) -> "Sources":
        model, data = unwrap_model(given_model), unwrap_data(given_data)
        if model is None or data is None:
            kinds = f"{type(given_model).__name__} and {type(given_data).__name__}"
            raise InputError(f"model and data must be a mujoco.MjModel and its mujoco.MjData, not {kinds}.")
        if (len(data.qpos), len(data.xpos), len(data.mocap_pos)) != (model.nq, model.nbody, model.nmocap):
            raise InputError("The data belongs to another model. Give a model together with its own MjData.")
        groups = ROBOSUITE_GROUPS if is_from_robosuite(given_model) else DEFAULT_GROUPS
        return cls(model, data, as_rig(rig), as_scene(scene), groups)

    @property
    def groups(self) -> tuple[int, ...]:
        return self.default_groups if self.scene.groups is None else self.scene.groups

    def updated(
        self, model: Any = None, data: Any = None, rig: RigLike | None = None, scene: SceneLike = None
    ) -> "Sources":
        if model is not None and unwrap_model(model) is not self.model and data is None:
            raise InputError("A new model needs its data too: give both, as MjSpec.recompile returns them.")
        news, olds = (model, data, rig, scene), (self.model, self.data, self.rig, self.scene)
        sources = Sources.of(*(old if new is None else new for new, old in zip(news, olds, strict=True)))  # type: ignore[arg-type]
        return replace(sources, default_groups=self.default_groups) if model is None else sources


def sensor_names(names: Any, known: Collection[str], argument: str) -> list[str]:
    """Take one name or several, and return each once."""
    names = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    for name in names:
        if not (isinstance(name, str) and name in known):
            raise InputError(
                f"{argument} names {name!r}, which is no sensor of the rig. {suggest(name, known)}"
            )
    return list(dict.fromkeys(names))


class Binding:
    def __init__(
        self, sources: Sources, truth: bool | Collection[str], channel: Channel, library: Library
    ) -> None:
        model = sources.model
        self.sources = sources
        self.clock = Clock(model.opt.timestep)
        self.appearance = read_appearance(model, sources.scene, library, sources.default_groups)
        self.mounts = {
            name: mount(name, sensor, model, self.appearance, self.clock, _asks(truth, name))
            for name, sensor in paired_sensors(sources.rig).items()
        }
        self.serve(channel)
        history_ticks = max(each.history_ticks for each in self.mounts.values())
        if model.nmocap and sources.rig.imus:
            history_ticks = max(history_ticks, self.clock.ticks_in(MOCAP_HISTORY_S))
        self.history = History(model, sources.data, self.appearance.entities, history_ticks)
        self.dynamics = Dynamics(model, sources.data)

    def serve(self, channel: Channel) -> None:
        """Let workers fetch the manifest of this appearance and these mounts."""
        specs = tuple(each.spec for each in self.mounts.values() if not isinstance(each.spec, ImuSpec))
        manifest = make_manifest(
            self.appearance.world, specs, timestep_s=self.clock.timestep_s, run_id=channel.run_id
        )
        self.served = channel.serve(manifest, self.appearance.assets)

    @functools.cached_property
    def robot(self) -> Robot:
        return Robot(self.sources.model, (each.body for each in self.mounts.values()))


def _asks(truth: bool | Collection[str], name: str) -> bool:
    return truth if isinstance(truth, bool) else name in truth
