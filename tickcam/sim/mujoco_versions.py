"""What differs between the versions of MuJoCo that tickcam runs on, from 3.3.7 to 4.2.

Each function tests for the feature and not for a version number. Where an older MuJoCo cannot express
something, the result is what that MuJoCo does.
"""

from typing import Literal

import mujoco
import numpy as np

Projection = Literal["perspective", "orthographic", "fisheye"]


def casts_shadow(model: mujoco.MjModel, geom: int) -> bool:
    return bool(model.geom_castshadow[geom]) if hasattr(model, "geom_castshadow") else True


def mesh_of_site(model: mujoco.MjModel, site: int) -> int:
    """Return the id of a site's mesh, or -1."""
    return int(model.site_dataid[site]) if hasattr(model, "site_dataid") else -1


def projection_of(model: mujoco.MjModel, camera: int) -> Projection:
    if not hasattr(model, "cam_projection"):
        return "orthographic" if model.cam_orthographic[camera] else "perspective"
    name = mujoco.mjtProjection(int(model.cam_projection[camera])).name
    return name.removeprefix("mjPROJ_").lower()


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
    parts = mujoco.mjtState.mjSTATE_INTEGRATION.value
    if hasattr(mujoco, "mj_copyState"):
        mujoco.mj_copyState(model, source, target, parts)
        return
    state = np.empty(mujoco.mj_stateSize(model, parts))
    mujoco.mj_getState(model, source, state, parts)
    mujoco.mj_setState(model, target, state, parts)


def texture_pixels(model: mujoco.MjModel, texture: int) -> tuple[np.ndarray, int]:
    """Return a texture's (height, width, channels) pixels and its `mjtColorSpace`.

    Newer models may hold only the path of a texture's file, which is then read.
    """
    if (start := model.tex_adr[texture]) < 0:
        return mujoco.mj_loadTexture(model, texture)
    shape = (model.tex_height[texture], model.tex_width[texture], model.tex_nchannel[texture])
    return model.tex_data[start : start + np.prod(shape)].reshape(shape), model.tex_colorspace[texture]


def with_textures_embedded(model: mujoco.MjModel) -> mujoco.MjModel:
    """Return the model, or a copy of it if it holds only the path of some texture."""
    return mujoco.mj_embedAssets(model) if (model.tex_adr < 0).any() else model
