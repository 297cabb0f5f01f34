"""The projection and the axes of a camera that the model defines."""

from typing import Any

import mujoco
import numpy as np

from tickcam.calib.camera import T_MOUNT_OPTICAL, Camera
from tickcam.calib.intrinsics import Intrinsics
from tickcam.calib.mount import mount_transform
from tickcam.errors import InputError
from tickcam.sim import mujoco_versions

DEFAULT_SIZE = (640, 480)  # For a camera that states no resolution.

# MuJoCo's cameras look along -z with y up.
_T_MJCF_OPTICAL = np.diag([1.0, -1.0, -1.0, 1.0])


def T_mjcf_optical(camera: Camera, T_parent_mount: np.ndarray | None = None) -> np.ndarray:
    """Return the pose of a rig camera's optical frame, with its offset, in the MJCF camera that it names.

    `T_parent_mount` is (..., 4, 4), to use in place of the camera's own offset.
    """
    T_parent_mount = mount_transform(camera) if T_parent_mount is None else T_parent_mount
    T_mjcf_parent = _T_MJCF_OPTICAL if camera.axes == "optical" else _T_MJCF_OPTICAL @ T_MOUNT_OPTICAL.T
    return T_mjcf_parent @ T_parent_mount @ T_MOUNT_OPTICAL


def near_clip_m(model: mujoco.MjModel) -> float:
    """Return the near clipping distance. `znear` is a fraction of the model's extent."""
    return float(model.vis.map.znear * model.stat.extent)


def mjcf_intrinsics(model: mujoco.MjModel, index: int, size: tuple[int, int] | None, who: str) -> Intrinsics:
    """Return the camera's intrinsics at this size, as `mujoco.Renderer` has them. `who` begins an error."""
    if mujoco_versions.projection_of(model, index) == "orthographic":
        raise InputError(f"{who} names an orthographic camera; use a perspective or a fisheye one.")
    resolution = model.cam_resolution[index].tolist()
    width, height = size or (resolution if max(resolution) > 1 else DEFAULT_SIZE)
    fx, fy, cx, cy = mjcf_projection(
        model, index, (width, height), model.cam_fovy[index], model.cam_intrinsic[index]
    )
    name, distortion = _lens_model(model, index)
    return Intrinsics(
        width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy, model=name, distortion=distortion
    )


def mjcf_projection(
    model: mujoco.MjModel, index: int, size: tuple[int, int], fovy_deg: np.ndarray, intrinsic: np.ndarray
) -> tuple[Any, Any, Any, Any]:
    """Return fx, fy, cx and cy, for one value of the camera's `cam_fovy` and `cam_intrinsic` or for N."""
    width, height = size
    if model.cam_sensorsize[index].all():
        pixels_per_m = np.tile(np.divide(size, model.cam_sensorsize[index]), 2)
        fx, fy, shift_x, shift_y = (intrinsic * pixels_per_m).T
        shift_y = shift_y * mujoco_versions.principal_y_sign()
    else:
        fx = fy = height / 2 / np.tan(np.radians(fovy_deg) / 2)
        shift_x = shift_y = 0
    return fx, fy, (width - 1) / 2 - shift_x, (height - 1) / 2 + shift_y


def _lens_model(model: mujoco.MjModel, index: int) -> tuple[str, tuple[float, ...]]:
    coefficients = mujoco_versions.distortion_of(model, index)
    if mujoco_versions.projection_of(model, index) == "fisheye":
        return "equidistant", coefficients[:4]
    if any(coefficients[5:]):
        return "rational_polynomial", coefficients
    return ("plumb_bob", coefficients[:5]) if any(coefficients) else ("pinhole", ())
