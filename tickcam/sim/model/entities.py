"""A model's entities, the moving frames whose poses are sent to workers, and their forward kinematics."""

import mujoco
import numpy as np

from tickcam.geometry import transforms
from tickcam.scene.world import Entity
from tickcam.sim.model.names import names_of


class Entities:
    """Every body, then each light and camera that tracks something and so is fixed to no body."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        self._lights = np.flatnonzero(model.light_mode != mujoco.mjtCamLight.mjCAMLIGHT_FIXED.value).tolist()
        self._cameras = np.flatnonzero(model.cam_mode != mujoco.mjtCamLight.mjCAMLIGHT_FIXED.value).tolist()
        self.records = (
            *(Entity(name=name) for name in names_of(model, "body")),
            *(Entity(name=f"light {index}") for index in self._lights),
            *(Entity(name=f"camera {index}") for index in self._cameras),
        )

    def of_light(self, light: int) -> int | None:
        """Return a tracking light's entity, which shines along its x axis."""
        return self._model.nbody + self._lights.index(light) if light in self._lights else None

    def of_camera(self, camera: int) -> int | None:
        """Return a tracking camera's entity, which has MuJoCo's camera axes."""
        first = self._model.nbody + len(self._lights)
        return first + self._cameras.index(camera) if camera in self._cameras else None

    def poses(self, data: mujoco.MjData) -> np.ndarray:
        """Run kinematics on `data`, which must not be the user's, and return (entities, 7) poses."""
        mujoco.mj_kinematics(self._model, data)
        return self.poses_after_kinematics(data)

    def poses_after_kinematics(self, data: mujoco.MjData) -> np.ndarray:
        """As `poses`, for data that has its bodies' `xpos`, `xquat`, `xmat` and `xipos` already."""
        poses = np.empty((len(self.records), 7))
        first_light = self._model.nbody
        first_camera = first_light + len(self._lights)
        poses[:first_light, :3] = data.xpos
        poses[:first_light, 3:] = data.xquat
        if self._lights or self._cameras:
            mujoco.mj_comPos(self._model, data)
            mujoco.mj_camlight(self._model, data)
            for row, light in enumerate(self._lights, first_light):
                poses[row, :3] = data.light_xpos[light]
                poses[row, 3:] = _quat_from_x_axis(data.light_xdir[light])
            for row, camera in enumerate(self._cameras, first_camera):
                poses[row, :3] = data.cam_xpos[camera]
                poses[row, 3:] = transforms.quat_from_rotation(data.cam_xmat[camera])
        return poses


def _quat_from_x_axis(direction: np.ndarray) -> np.ndarray:
    """Return the shortest rotation that takes the x axis to a unit vector."""
    x, y, z = direction
    quat = np.array((1 + x, 0, -z, y) if x > -1 + 1e-12 else (0, 0, 0, 1), np.float64)
    mujoco.mju_normalize4(quat)
    return quat
