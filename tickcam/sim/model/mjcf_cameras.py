"""The projection and the axes of a camera that the model defines."""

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


def T_mjcf_optical(camera: Camera) -> np.ndarray:
    """Return the pose of a rig camera's optical frame, with its offset, in the MJCF camera that it names."""
    T_mjcf_parent = _T_MJCF_OPTICAL if camera.axes == "optical" else _T_MJCF_OPTICAL @ T_MOUNT_OPTICAL.T
    return T_mjcf_parent @ mount_transform(camera) @ T_MOUNT_OPTICAL


def near_clip_m(model: mujoco.MjModel) -> float:
    """Return the near clipping distance. `znear` is a fraction of the model's extent."""
    return float(model.vis.map.znear * model.stat.extent)


def mjcf_intrinsics(model: mujoco.MjModel, index: int, size: tuple[int, int] | None, who: str) -> Intrinsics:
    """Return the camera's intrinsics at this size, as `mujoco.Renderer` has them. `who` begins an error."""
    if mujoco_versions.projection_of(model, index) == "orthographic":
        raise InputError(f"{who} names an orthographic camera; use a perspective or a fisheye one.")
    resolution = model.cam_resolution[index].tolist()
    width, height = size or (resolution if max(resolution) > 1 else DEFAULT_SIZE)
    if model.cam_sensorsize[index].all():
        pixels_per_m = np.tile(np.divide((width, height), model.cam_sensorsize[index]), 2)
        fx, fy, shift_x, shift_y = model.cam_intrinsic[index] * pixels_per_m
        shift_y = abs(shift_y) * mujoco_versions.principal_y_sign(model, index)
    else:
        fx = fy = height / 2 / np.tan(np.radians(model.cam_fovy[index]) / 2)
        shift_x = shift_y = 0
    cx, cy = (width - 1) / 2 - shift_x, (height - 1) / 2 + shift_y
    name, distortion = _lens_model(model, index)
    return Intrinsics(
        width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy, model=name, distortion=distortion
    )


def _lens_model(model: mujoco.MjModel, index: int) -> tuple[str, tuple[float, ...]]:
    coefficients = mujoco_versions.distortion_of(model, index)
    if mujoco_versions.projection_of(model, index) == "fisheye":
        return "equidistant", coefficients[:4]
    if any(coefficients[5:]):
        return "rational_polynomial", coefficients
    return ("plumb_bob", coefficients[:5]) if any(coefficients) else ("pinhole", ())
