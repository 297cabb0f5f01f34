"""The projection of a camera that the model defines."""

import mujoco
import numpy as np

from tickcam.calib.intrinsics import Intrinsics
from tickcam.errors import InputError

DEFAULT_SIZE = (640, 480)  # For a camera that states no resolution.


def mjcf_intrinsics(model: mujoco.MjModel, index: int, size: tuple[int, int] | None, who: str) -> Intrinsics:
    """Return the projection that `mujoco.Renderer` uses for this camera at this size."""
    is_pinhole = model.cam_projection[index] == mujoco.mjtProjection.mjPROJ_PERSPECTIVE.value
    if not is_pinhole or model.cam_distortion[index].any():
        raise InputError(f"{who} names a camera that is orthographic, fisheye or distorted; use a pinhole.")
    resolution = model.cam_resolution[index].tolist()
    width, height = size or (resolution if max(resolution) > 1 else DEFAULT_SIZE)
    if model.cam_sensorsize[index].all():
        pixels_per_m = np.tile(np.divide((width, height), model.cam_sensorsize[index]), 2)
        fx, fy, shift_x, shift_y = model.cam_intrinsic[index] * pixels_per_m
    else:
        fx = fy = height / 2 / np.tan(np.radians(model.cam_fovy[index]) / 2)
        shift_x = shift_y = 0
    cx, cy = (width - 1) / 2 - shift_x, (height - 1) / 2 - shift_y
    return Intrinsics(width=width, height=height, fx=fx, fy=fy, cx=cx, cy=cy)
