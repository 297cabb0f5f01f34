"""Finds the MuJoCo simulation inside an environment, and how the environment itself draws it.

Gymnasium has no interface for either, so this module knows the attributes of Gymnasium's `MujocoEnv`,
Gymnasium-Robotics, robosuite and dm_control. It imports none of them.
"""

import copy
import types
from typing import Any

import gymnasium
import mujoco
import numpy as np

from tickcam.errors import InputError
from tickcam.scene.description import DEFAULT_GROUPS
from tickcam.sim import mujoco_versions
from tickcam.sim.model.loading import ROBOSUITE_GROUPS, is_from_robosuite, unwrap_data, unwrap_model

# A dm_control environment inside a Gymnasium one holds its physics two attributes deep.
SEARCH_DEPTH_MAX = 3
SEARCH_OBJECTS_MAX = 2000  # At each depth.


class EnvSimulation:
    """An environment's model, state and view, as they are now. After a reset, they may be other objects.

    It keeps none of the environment's renderers: robosuite's, if freed after its successor is made, takes
    that one's OpenGL context with it.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        parts = _parts_of(env.unwrapped)
        owner = next(filter(_has_physics, parts), None)
        if owner is None:
            raise InputError(
                f"{type(env.unwrapped).__name__} holds no MuJoCo model and data that tickcam can find. "
                "Give it the attributes `model` and `data`, or use tickcam.attach."
            )
        self.model: mujoco.MjModel = unwrap_model(owner.model)
        self._live: mujoco.MjData = unwrap_data(owner.data)
        # Gymnasium-Robotics places its goal markers only when it renders, in a hook that also writes to the
        # data. It runs here on a copy, so that the physics is as it would be with no picture taken.
        has_hook = hasattr(owner, "_render_callback") and vars(owner).get("data") is self._live
        self._hook_owner = owner if has_hook else None
        self.data: mujoco.MjData = mujoco.MjData(self.model) if has_hook else self._live

        renderer = _attribute(parts, "mujoco_renderer")
        self.geom_groups, self.site_groups = _groups_drawn(parts, owner, renderer)
        self.free_camera = _free_camera(self.model, self._live, renderer)
        width, height = getattr(renderer, "width", None), getattr(renderer, "height", None)
        self.image_size: tuple[int, int] | None = (width, height) if width and height else None

    def prepare_to_draw(self) -> None:
        """Bring the model and `data` to where they are in the environment's own `render()`."""
        if (owner := self._hook_owner) is None:
            return
        mujoco_versions.copy_state(self.model, self._live, self.data)
        mujoco.mj_kinematics(self.model, self.data)
        owner.data = self.data
        try:
            owner._render_callback()
        finally:
            owner.data = self._live


def _groups_drawn(parts: list[Any], owner: Any, renderer: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the geom groups and the site groups."""
    viewer = getattr(renderer, "viewer", None) or _attribute(parts, "_render_context_offscreen")
    if viewer is not None:
        geoms, sites = np.flatnonzero(viewer.vopt.geomgroup), np.flatnonzero(viewer.vopt.sitegroup)
        return tuple(geoms.tolist()), tuple(sites.tolist())
    if not is_from_robosuite(owner):
        return DEFAULT_GROUPS, DEFAULT_GROUPS
    switches = {0: _attribute(parts, "render_collision_mesh"), 1: _attribute(parts, "render_visual_mesh")}
    groups = (each for each in DEFAULT_GROUPS if switches.get(each, each in ROBOSUITE_GROUPS))
    return tuple(groups), DEFAULT_GROUPS


def _free_camera(model: mujoco.MjModel, data: mujoco.MjData, renderer: Any) -> mujoco.MjvCamera:
    """Return the camera of Gymnasium's viewer, or the one that it would start with now, or MuJoCo's own."""
    if (viewer := getattr(renderer, "viewer", None)) is not None:
        return copy.copy(viewer.cam)
    camera = mujoco.MjvCamera()
    if renderer is None or not model.ngeom:
        mujoco.mjv_defaultFreeCamera(model, camera)
        return camera
    camera.lookat = np.median(data.geom_xpos, axis=0)
    camera.distance = model.stat.extent
    for field, value in (renderer.default_cam_config or {}).items():
        setattr(camera, field, value)
    return camera


def _parts_of(env: object) -> list[Any]:
    """Return the environment and the objects that it holds, nearest first."""
    parts, level = {id(env): env}, [env]
    for _ in range(SEARCH_DEPTH_MAX):
        held = {id(value): value for part in level for value in vars(part).values() if _is_instance(value)}
        level = [value for key, value in held.items() if key not in parts][:SEARCH_OBJECTS_MAX]
        parts |= {id(value): value for value in level}
    return list(parts.values())


def _is_instance(value: object) -> bool:
    return isinstance(getattr(value, "__dict__", None), dict) and not isinstance(value, types.ModuleType)


def _has_physics(part: Any) -> bool:
    has_model = unwrap_model(getattr(part, "model", None)) is not None
    return has_model and unwrap_data(getattr(part, "data", None)) is not None


def _attribute(parts: list[Any], name: str) -> Any:
    """Return the attribute of the nearest part that has it, or None."""
    values = (vars(part).get(name) for part in parts)
    return next((value for value in values if value is not None), None)
