"""Finds the MuJoCo simulation inside an environment, and how the environment itself draws it.

Gymnasium has no interface for either, so this module knows the attributes of Gymnasium's `MujocoEnv`,
Gymnasium-Robotics, robosuite and dm_control. It imports none of them.
"""

import copy
import types
from collections.abc import Iterable
from typing import Any

import gymnasium
import mujoco
import numpy as np
import xxhash

from tickcam.errors import InputError
from tickcam.scene.description import DEFAULT_GROUPS
from tickcam.sim import mujoco_versions
from tickcam.sim.batch.fields import model_field
from tickcam.sim.model.loading import ROBOSUITE_GROUPS, is_from_robosuite, unwrap_data, unwrap_model

# A dm_control environment inside a Gymnasium one holds its physics two attributes deep.
SEARCH_DEPTH_MAX = 3
SEARCH_OBJECTS_MAX = 2000  # At each depth.

# The arrays of a model that an environment may edit within an episode, to move a goal or to randomise.
_APPEARANCE = {
    "cam": ("pos", "quat", "fovy", "intrinsic"),
    "geom": ("pos", "quat", "size", "rgba", "matid", "group", "type", "dataid"),
    "hfield": ("data",),
    "light": ("pos", "dir", "active", "ambient", "diffuse", "specular", "castshadow"),
    "mat": ("rgba", "emission", "specular", "shininess", "texid", "texrepeat"),
    "site": ("pos", "quat", "size", "rgba", "matid", "group"),
    "tendon": ("rgba", "matid", "group"),
    "tex": ("data",),
}
APPEARANCE_FIELDS = tuple(f"{kind}_{field}" for kind, fields in _APPEARANCE.items() for field in fields)


def field_hashes(model: mujoco.MjModel, names: Iterable[str]) -> dict[str, int]:
    return {name: xxhash.xxh3_64_intdigest(model_field(model, name).ravel().data) for name in names}


class EnvSimulation:
    """An environment's model, data and view settings. Make a new one after each reset.

    It holds no reference to the environment's renderers. If robosuite's is freed after its successor is made,
    it destroys the successor's OpenGL context.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        objects = _reachable_objects(env.unwrapped)
        owner = next(filter(_has_physics, objects), None)
        if owner is None:
            raise InputError(
                f"{type(env.unwrapped).__name__} holds no MuJoCo model and data that tickcam can find. "
                "Give it the attributes `model` and `data`, or use tickcam.attach."
            )
        self.model: mujoco.MjModel = unwrap_model(owner.model)
        self._env_data: mujoco.MjData = unwrap_data(owner.data)
        # Gymnasium-Robotics places its goal markers only when it renders, in a hook that also writes to the
        # data. It runs here on a copy, so that the physics is as it would be with no picture taken.
        has_hook = hasattr(owner, "_render_callback") and vars(owner).get("data") is self._env_data
        self._hook_owner = owner if has_hook else None
        self.data: mujoco.MjData = mujoco.MjData(self.model) if has_hook else self._env_data

        renderer = _find_attribute(objects, "mujoco_renderer")
        self.geom_groups, self.site_groups = _groups_drawn(objects, owner, renderer)
        self.free_camera = _free_camera(self.model, self._env_data, renderer)
        width = getattr(renderer, "width", None)
        height = getattr(renderer, "height", None)
        self.image_size: tuple[int, int] | None = (width, height) if width and height else None

    def prepare_to_draw(self) -> None:
        """Run the environment's render hook, if any, so that the model and `data` match its `render()`."""
        owner = self._hook_owner
        if owner is None:
            return
        mujoco_versions.copy_state(self.model, self._env_data, self.data)
        mujoco.mj_kinematics(self.model, self.data)
        owner.data = self.data
        try:
            owner._render_callback()  # noqa: SLF001
        finally:
            owner.data = self._env_data


def _groups_drawn(objects: list[Any], owner: Any, renderer: Any) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the geom groups and the site groups."""
    viewer = getattr(renderer, "viewer", None) or _find_attribute(objects, "_render_context_offscreen")
    if viewer is not None:
        geoms = np.flatnonzero(viewer.vopt.geomgroup)
        sites = np.flatnonzero(viewer.vopt.sitegroup)
        return tuple(geoms.tolist()), tuple(sites.tolist())
    if not is_from_robosuite(owner):
        return DEFAULT_GROUPS, DEFAULT_GROUPS
    switches = {
        0: _find_attribute(objects, "render_collision_mesh"),
        1: _find_attribute(objects, "render_visual_mesh"),
    }
    groups = (each for each in DEFAULT_GROUPS if switches.get(each, each in ROBOSUITE_GROUPS))
    return tuple(groups), DEFAULT_GROUPS


def _free_camera(model: mujoco.MjModel, data: mujoco.MjData, renderer: Any) -> mujoco.MjvCamera:
    """Return the camera of Gymnasium's viewer, or the one that it would start with now, or MuJoCo's own."""
    viewer = getattr(renderer, "viewer", None)
    if viewer is not None:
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


def _reachable_objects(env: object) -> list[Any]:
    """Return the environment and the objects reachable through its attributes, breadth first."""
    objects = {id(env): env}
    level = [env]
    for _ in range(SEARCH_DEPTH_MAX):
        held = {
            id(value): value for holder in level for value in vars(holder).values() if _is_instance(value)
        }
        level = [value for key, value in held.items() if key not in objects][:SEARCH_OBJECTS_MAX]
        objects |= {id(value): value for value in level}
    return list(objects.values())


def _is_instance(value: object) -> bool:
    return isinstance(getattr(value, "__dict__", None), dict) and not isinstance(value, types.ModuleType)


def _has_physics(holder: Any) -> bool:
    has_model = unwrap_model(getattr(holder, "model", None)) is not None
    return has_model and unwrap_data(getattr(holder, "data", None)) is not None


def _find_attribute(objects: list[Any], name: str) -> Any:
    """Return the attribute of the first object that has it, or None."""
    values = (vars(holder).get(name) for holder in objects)
    return next((value for value in values if value is not None), None)
