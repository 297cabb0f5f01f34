"""What differs between the versions of MuJoCo that tickcam runs on, from 3.3.7 to 4.2.

Each function tests for the feature itself where that can be done. Where an older MuJoCo cannot express
something, the result is what that MuJoCo does.
"""

import functools
from typing import Literal

import mujoco
import numpy as np

from tickcam.sim.model.state import FULL_STATE, get_state

Projection = Literal["perspective", "orthographic", "fisheye"]


def casts_shadow(model: mujoco.MjModel, geom: int) -> bool:
    return bool(model.geom_castshadow[geom]) if hasattr(model, "geom_castshadow") else True


def projects_textures() -> bool:
    """Before 3.12 primitives had no texture coordinates. Only the version number tells."""
    return bool(mujoco.mj_version() < 3_012_000)


def mesh_of_site(model: mujoco.MjModel, site: int) -> int:
    """Return the id of a site's mesh, or -1."""
    return int(model.site_dataid[site]) if hasattr(model, "site_dataid") else -1


def projection_of(model: mujoco.MjModel, camera: int) -> Projection:
    if not hasattr(model, "cam_projection"):
        return "orthographic" if model.cam_orthographic[camera] else "perspective"
    name = mujoco.mjtProjection(int(model.cam_projection[camera])).name
    return name.removeprefix("mjPROJ_").lower()


@functools.cache
def principal_y_sign() -> float:
    """Return 1 if a positive `principal` y moves a camera's principal point down its image, and -1 if up.

    It moves down in MuJoCo 3.3.7 and up in 3.8, so this asks the visualiser.
    """
    camera = '<camera resolution="2 2" sensorsize="1 1" focal="1 1" principal="0 0.25"/>'
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{camera}</worldbody></mujoco>")
    scene = mujoco.MjvScene()
    view = mujoco.MjvCamera()
    view.type = mujoco.mjtCamera.mjCAMERA_FIXED
    view.fixedcamid = 0
    mujoco.mjv_updateCamera(model, mujoco.MjData(model), view, scene)
    return float(np.sign(scene.camera[0].frustum_top + scene.camera[0].frustum_bottom))


def distortion_of(model: mujoco.MjModel, camera: int) -> tuple[float, ...]:
    """Return a camera's eight coefficients, in OpenCV's order."""
    return tuple(model.cam_distortion[camera].tolist()) if hasattr(model, "cam_distortion") else (0.0,) * 8


def actuator_count(model: mujoco.MjModel) -> int:
    """Newer actuators may have several controls, so there `nu` counts controls and not actuators."""
    return getattr(model, "nactuator", model.nu)


def first_controls(model: mujoco.MjModel) -> np.ndarray:
    """Return the index in `data.ctrl` of each actuator's first control."""
    return getattr(model, "actuator_ctrladr", np.arange(model.nu))


def first_outputs(model: mujoco.MjModel) -> np.ndarray:
    """Return the row of `model.actuator_gear` for each actuator's first output."""
    return getattr(model, "actuator_outadr", np.arange(model.nu))


def copy_state(model: mujoco.MjModel, source: mujoco.MjData, target: mujoco.MjData) -> None:
    """Copy all that the next step depends on."""
    if hasattr(mujoco, "mj_copyState"):
        mujoco.mj_copyState(model, source, target, FULL_STATE)
    else:
        mujoco.mj_setState(model, target, get_state(model, source), FULL_STATE)


def texture_pixels(model: mujoco.MjModel, texture: int) -> tuple[np.ndarray, int]:
    """Return a texture's (height, width, channels) pixels and its `mjtColorSpace`.

    Newer models may hold only the path of a texture's file, which is then read.
    """
    start = model.tex_adr[texture]
    if start < 0:
        return mujoco.mj_loadTexture(model, texture)
    shape = (model.tex_height[texture], model.tex_width[texture], model.tex_nchannel[texture])
    return model.tex_data[start : start + np.prod(shape)].reshape(shape), model.tex_colorspace[texture]


def with_textures_embedded(model: mujoco.MjModel) -> mujoco.MjModel:
    """Return the model, or a copy of it if it holds only the path of some texture."""
    return mujoco.mj_embedAssets(model) if (model.tex_adr < 0).any() else model


def extend_keyframes(spec: mujoco.MjSpec, before: mujoco.MjModel, after: mujoco.MjModel) -> None:
    """Start the joints and mocap bodies that were added last at their default pose in every keyframe.

    Newer versions do that themselves. MuJoCo 3.3.7 would put an attached free body at the origin.
    """
    added = np.flatnonzero(after.body_mocapid >= before.nmocap)
    for index, key in enumerate(spec.keys[: before.nkey]):
        key.qpos = [*before.key_qpos[index], *after.qpos0[before.nq :]]
        key.mpos = [*before.key_mpos[index], *after.body_pos[added].flat]
        key.mquat = [*before.key_mquat[index], *after.body_quat[added].flat]
