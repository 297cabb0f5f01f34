"""A model, a rig and a scene, read together at one moment. A refresh replaces it whole or not at all."""

import functools
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import mujoco

from tickcam.calib.rig import Rig, resolve_sensors
from tickcam.errors import InputError
from tickcam.pool.channel import Channel
from tickcam.runtime.arguments import RigLike, as_rig
from tickcam.runtime.source import ImuSpec
from tickcam.scene.description import DEFAULT_GROUPS, Scene, SceneLike, as_scene
from tickcam.sim.model.loading import ROBOSUITE_GROUPS, is_from_robosuite, unwrap_data, unwrap_model
from tickcam.sim.model.robot import Robot
from tickcam.sim.poses.history import StateHistory
from tickcam.sim.poses.imu import MOCAP_HISTORY_S, ImuModel
from tickcam.sim.poses.mounts import mount_sensor
from tickcam.sim.visuals.assets import ModelAssetCache
from tickcam.sim.visuals.visual_scene import read_visual_scene
from tickcam.sync.cadence import Clock
from tickcam.sync.messages import make_manifest


@dataclass(frozen=True)
class SimInputs:
    """The user's own objects."""

    model: mujoco.MjModel
    data: mujoco.MjData
    rig: Rig
    scene: Scene
    default_groups: tuple[int, ...] = DEFAULT_GROUPS  # The geom groups to draw if the scene names none.

    @classmethod
    def of(cls, given_model: Any, given_data: Any, rig: RigLike, scene: SceneLike) -> "SimInputs":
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
    ) -> "SimInputs":
        if model is not None and unwrap_model(model) is not self.model and data is None:
            raise InputError("A new model needs its data too: give both, as MjSpec.recompile returns them.")
        news, olds = (model, data, rig, scene), (self.model, self.data, self.rig, self.scene)
        sources = SimInputs.of(*(old if new is None else new for new, old in zip(news, olds, strict=True)))  # type: ignore[arg-type]
        return replace(sources, default_groups=self.default_groups) if model is None else sources


class MujocoSource:
    def __init__(
        self, sources: SimInputs, truth: bool | Collection[str], channel: Channel, library: ModelAssetCache
    ) -> None:
        model = sources.model
        self.sources = sources
        self.clock = Clock(model.opt.timestep)
        self.appearance = read_visual_scene(model, sources.scene, library, sources.default_groups)
        self.mounts = {
            name: mount_sensor(name, sensor, model, self.appearance, self.clock, _asks(truth, name))
            for name, sensor in resolve_sensors(sources.rig).items()
        }
        self.serve(channel)
        history_ticks = max(each.history_ticks for each in self.mounts.values())
        if model.nmocap and sources.rig.imus:
            history_ticks = max(history_ticks, self.clock.ticks_in(MOCAP_HISTORY_S))
        self.history = StateHistory(model, sources.data, self.appearance.entities, history_ticks)
        self.dynamics = ImuModel(model, sources.data)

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
