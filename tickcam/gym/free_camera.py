"""Converts MuJoCo's free camera, which is not part of a model, to a camera that is fixed in the world."""

import mujoco
import numpy as np
from msgspec.structs import replace

from tickcam.calib.camera import Camera
from tickcam.calib.intrinsics import Intrinsics
from tickcam.errors import InputError
from tickcam.geometry import transforms
from tickcam.sim.model.mjcf_cameras import DEFAULT_SIZE, T_mjcf_optical

FREE_CAMERA = "free"


def names_free_camera(camera: Camera, model: mujoco.MjModel) -> bool:
    """Return whether it has `mjcf="free"`, and the model has no camera of that name."""
    return (
        camera.mjcf == FREE_CAMERA and mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, FREE_CAMERA) < 0
    )


def at_free_camera(
    camera: Camera, model: mujoco.MjModel, view: mujoco.MjvCamera, default_size: tuple[int, int] | None
) -> Camera:
    """Return the camera with the pose and the lens of `view`. Its offset and other fields still hold."""
    if model.vis.global_.orthographic:
        raise InputError("The environment's free camera is orthographic; use a perspective one.")
    azimuth, elevation = np.radians([view.azimuth, view.elevation])
    forward = np.array(
        [np.cos(elevation) * np.cos(azimuth), np.cos(elevation) * np.sin(azimuth), np.sin(elevation)]
    )
    right = np.array([np.sin(azimuth), -np.cos(azimuth), 0])
    T_world_mjcf = np.eye(4)
    T_world_mjcf[:3, :3] = np.column_stack([right, np.cross(right, forward), -forward])
    T_world_mjcf[:3, 3] = view.lookat - view.distance * forward
    T_world_optical = T_world_mjcf @ T_mjcf_optical(camera)

    width, height = camera.size or default_size or DEFAULT_SIZE
    focal = height / 2 / np.tan(np.radians(model.vis.global_.fovy) / 2)
    return replace(
        camera,
        mjcf=None,
        size=None,
        intrinsics=Intrinsics(
            width=width, height=height, fx=focal, fy=focal, cx=(width - 1) / 2, cy=(height - 1) / 2
        ),
        pos=tuple(T_world_optical[:3, 3].tolist()),
        quat_wxyz=transforms.quat_from_rotation(T_world_optical[:3, :3]),
        axes="optical",
        rpy_deg=None,
        look_at=None,
    )
