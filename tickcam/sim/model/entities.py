"""The frames whose poses travel to workers, and the kinematics that give those poses."""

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
        """Run kinematics on `data`, which must be our own, and return (entities, 7) poses."""
        mujoco.mj_kinematics(self._model, data)
        poses = np.empty((len(self.records), 7))
        bodies, trackers = poses[: self._model.nbody], poses[self._model.nbody :]
        bodies[:, :3], bodies[:, 3:] = data.xpos, data.xquat
        if len(trackers):
            mujoco.mj_comPos(self._model, data)
            mujoco.mj_camlight(self._model, data)
            for pose, light in zip(trackers, self._lights, strict=False):
                (x, y, z), w = data.light_xdir[light], 1 + data.light_xdir[light, 0]
                pose[:3], pose[3:] = data.light_xpos[light], (w, 0, -z, y) if x > -1 + 1e-12 else (0, 0, 0, 1)
                mujoco.mju_normalize4(pose[3:])
            for pose, camera in zip(trackers[len(self._lights) :], self._cameras, strict=True):
                pose[:3], pose[3:] = (
                    data.cam_xpos[camera],
                    transforms.quat_from_rotation(data.cam_xmat[camera]),
                )
        return poses
