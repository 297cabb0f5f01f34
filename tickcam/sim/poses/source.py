"""The pose source of a live MuJoCo simulation."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import msgspec
import mujoco
import numpy as np

from tickcam.calib.rig import Rig
from tickcam.errors import InputError
from tickcam.runtime.arguments import RigLike, as_rig
from tickcam.runtime.source import (
    BodyInfo,
    BodyPrimitive,
    CompiledScene,
    KinematicState,
    PoseSource,
    RobotInfo,
    SensorMount,
)
from tickcam.scene.description import DEFAULT_GROUPS, Scene, SceneLike, as_scene
from tickcam.sim.model.loading import ROBOSUITE_GROUPS, is_from_robosuite, unwrap_data, unwrap_model
from tickcam.sim.model.names import names_of
from tickcam.sim.model.robot import Robot
from tickcam.sim.poses.history import StateHistory
from tickcam.sim.poses.imu import MOCAP_HISTORY_S, ImuModel
from tickcam.sim.poses.mounts import mount_rig
from tickcam.sim.visuals.assets import ModelAssetCache
from tickcam.sim.visuals.geoms import PRIMITIVES
from tickcam.sim.visuals.visual_scene import VisualScene, read_visual_scene
from tickcam.sync.cadence import Clock


@dataclass(frozen=True)
class SimInputs:
    """What a `MujocoSource` is read from. The model and the data are the user's own objects."""

    model: mujoco.MjModel
    data: mujoco.MjData
    rig: Rig
    scene: Scene
    default_groups: tuple[int, ...] = DEFAULT_GROUPS  # The geom groups to draw if the scene names none.
    truth: Collection[str] | bool = False  # The sensors whose samples carry truth, or all or none.
    # It passes from each source to the next, so that a reload packs only the assets that changed.
    asset_cache: ModelAssetCache = field(default_factory=ModelAssetCache)

    @classmethod
    def checked(cls, given_model: Any, given_data: Any, rig: RigLike, scene: SceneLike) -> Self:
        """Take the arguments of `attach` in any of their forms."""
        model = unwrap_model(given_model)
        data = unwrap_data(given_data)
        if model is None or data is None:
            kinds = f"{type(given_model).__name__} and {type(given_data).__name__}"
            raise InputError(f"model and data must be a mujoco.MjModel and its mujoco.MjData, not {kinds}.")
        if (len(data.qpos), len(data.xpos), len(data.mocap_pos)) != (model.nq, model.nbody, model.nmocap):
            raise InputError("The data belongs to another model. Give a model together with its own MjData.")
        groups = ROBOSUITE_GROUPS if is_from_robosuite(given_model) else DEFAULT_GROUPS
        return cls(model, data, as_rig(rig), as_scene(scene), groups)

    @property
    def groups(self) -> tuple[int, ...]:
        """The geom groups to draw."""
        return self.default_groups if self.scene.groups is None else self.scene.groups

    def updated(self, model: Any, data: Any, rig: RigLike | None, scene: SceneLike) -> Self:
        """Return these inputs with each argument that is not None in place of the old one."""
        if model is not None and unwrap_model(model) is not self.model and data is None:
            raise InputError("A new model needs its data too: give both, as MjSpec.recompile returns them.")
        new = self.checked(
            self.model if model is None else model,
            self.data if data is None else data,
            self.rig if rig is None else rig,
            self.scene if scene is None else scene,
        )
        default_groups = self.default_groups if model is None else new.default_groups
        return replace(new, default_groups=default_groups, truth=self.truth, asset_cache=self.asset_cache)

    def read_visuals(self) -> VisualScene:
        scene = msgspec.structs.replace(self.scene, groups=self.groups)
        return read_visual_scene(self.model, scene, self.asset_cache)


class MujocoSource(PoseSource):
    """One environment: a model, a rig and a scene, compiled together, and the data that poses them."""

    def __init__(self, inputs: SimInputs, visuals: VisualScene, mounts: Mapping[str, SensorMount]) -> None:
        self.inputs = inputs
        self.model = inputs.model
        self.data = inputs.data
        self.visuals = visuals
        self.timer = inputs.data
        clock = Clock(self.model.opt.timestep)
        self.scene = CompiledScene(
            world=visuals.world, assets=visuals.assets, mounts=mounts, clock=clock, undrawn=visuals.undrawn
        )
        history_ticks = max(each.history_ticks for each in mounts.values())
        if self.model.nmocap and inputs.rig.imus:
            history_ticks = max(history_ticks, clock.ticks_in(MOCAP_HISTORY_S))
        self.history = StateHistory(self.model, self.data, visuals.entities, history_ticks)
        # This runs after every physics step, so no forwarding method stands in between.
        self.record = self.history.record  # type: ignore[method-assign]
        self._imu_model = ImuModel(self.model, self.data, self.history)

    @staticmethod
    def read(inputs: SimInputs) -> "MujocoSource":
        clock = Clock(inputs.model.opt.timestep)
        visuals = inputs.read_visuals()
        return MujocoSource(
            inputs, visuals, mount_rig(inputs.rig, inputs.model, visuals, clock, inputs.truth)
        )

    def reload(
        self, model: Any = None, data: Any = None, rig: RigLike | None = None, scene: SceneLike = None
    ) -> "MujocoSource":
        """Read everything again, with any of these in place of the old."""
        return MujocoSource.read(self.inputs.updated(model, data, rig, scene))

    def poses(self) -> np.ndarray:
        return self.history.present_poses()[None]

    def surfaces(self) -> tuple[bytes, ...]:
        return self.visuals.deformables.surfaces(self.history.scratch_data)

    def read_imus(self, mounts: Sequence[SensorMount], tick: int) -> list[np.ndarray]:
        self._imu_model.update()
        return [self._imu_model.read(each.body, each.T_entity_sensor, tick)[None] for each in mounts]

    def earlier_poses(
        self, tick: int, ticks: int, instants_max: int, *, on_demand: bool
    ) -> dict[int, np.ndarray]:
        if on_demand and not self.history.is_continuous(tick, ticks):
            return {}
        return {earlier: poses[None] for earlier, poses in self.history.motion(tick, ticks, instants_max)}

    def inherit_history(self, older: "MujocoSource") -> None:
        self.history.inherit(older.history)

    def timestep_s(self) -> float:
        return self.model.opt.timestep

    def check_state(self) -> None:
        self.history.present_state()

    def check_rewind(self) -> None:
        self.history.check_no_blow_up()

    def start_poses(self) -> np.ndarray:
        recorded = self.history.before(1, 1)
        return recorded[-1][1] if recorded else self.history.present_poses()

    def kinematic_state(self) -> KinematicState:
        poses = self.history.present_poses()
        joints = self.robot_parts.scalar_joints
        dofs = self.model.jnt_dofadr[joints]
        return KinematicState(
            poses=poses,
            velocities=self.history.velocities(),
            joint_positions=self.data.qpos[self.model.jnt_qposadr[joints]],
            joint_velocities=self.data.qvel[dofs],
            joint_efforts=self.data.qfrc_actuator[dofs],
        )

    @functools.cached_property
    def robot_parts(self) -> Robot:
        """The robot as MuJoCo's indices. It is found only if someone asks, since finding it may warn."""
        return Robot(self.model, (each.body for each in self.scene.mounts.values()))

    @functools.cached_property
    def robot(self) -> RobotInfo:
        parts = self.robot_parts
        joint_names = _joint_names(self.model, parts.scalar_joints.tolist())
        return RobotInfo(parts.base, tuple(parts.bodies.tolist()), joint_names)

    @functools.cached_property
    def bodies(self) -> tuple[BodyInfo, ...]:
        model = self.model
        parents = model.body_parentid.tolist()
        masses = model.body_mass.tolist()
        kinds = _body_kinds(model)
        primitives = _body_primitives(model)
        return tuple(
            BodyInfo(name, parents[body], kinds[body], masses[body], primitives.get(body))
            for body, name in enumerate(names_of(model, "body"))
        )


def _joint_names(model: mujoco.MjModel, joints: list[int]) -> tuple[str, ...]:
    """Name each unnamed joint by its id, with a number after that if the model uses the name already."""
    model_names = names_of(model, "joint")
    taken = set(model_names)
    names = []
    for joint in joints:
        name = model_names[joint] or f"joint_{joint}"
        count = 1
        while not model_names[joint] and name in taken:
            count += 1
            name = f"joint_{joint}_{count}"
        names.append(name)
    return tuple(names)


def _body_kinds(model: mujoco.MjModel) -> list[Literal["static", "kinematic", "dynamic"]]:
    is_mocap = model.body_mocapid[model.body_rootid] >= 0
    return np.where(is_mocap, "kinematic", np.where(model.body_weldid > 0, "dynamic", "static")).tolist()


def _body_primitives(model: mujoco.MjModel) -> dict[int, BodyPrimitive]:
    """Return, by body, the primitives that are a body's only geom and share its frame."""
    is_alone = model.body_geomnum[model.geom_bodyid] == 1
    is_offset = model.geom_pos.any(axis=1) | model.geom_quat[:, 1:].any(axis=1)
    geoms = np.flatnonzero(is_alone & ~is_offset & np.isin(model.geom_type, list(PRIMITIVES)))
    return {
        int(model.geom_bodyid[geom]): BodyPrimitive(
            PRIMITIVES[model.geom_type[geom]],
            tuple(model.geom_size[geom].tolist()),
            tuple(model.geom_rgba[geom].tolist()),
        )
        for geom in geoms.tolist()
    }
