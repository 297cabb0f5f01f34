"""Poses the lights and cameras that track a body, as `mj_camlight` does, for all rows of a batch at once."""

import mujoco
import numpy as np

from tickcam.geometry import stacked, transforms
from tickcam.sim.batch.fields import RowValues

_FIXED, _TRACK, _TRACK_COM, _TARGET, _TARGET_COM = (
    getattr(mujoco.mjtCamLight, f"mjCAMLIGHT_{mode}").value
    for mode in ("FIXED", "TRACK", "TRACKCOM", "TARGETBODY", "TARGETBODYCOM")
)


class Trackers:
    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        self._lights = np.flatnonzero(model.light_mode != _FIXED).tolist()
        self._cameras = np.flatnonzero(model.cam_mode != _FIXED).tolist()
        self._subtrees: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def poses(self, bodies: np.ndarray, values: RowValues) -> np.ndarray:
        """Map the bodies' (rows, nbody, 7) poses to those of the trackers, in the order of `Entities`."""
        poses = np.empty((len(bodies), len(self._lights) + len(self._cameras), 7))
        for column, light in enumerate(self._lights):
            poses[:, column] = self._light_poses(light, bodies, values)
        for column, camera in enumerate(self._cameras, len(self._lights)):
            poses[:, column] = self._camera_poses(camera, bodies, values)
        return poses

    def _light_poses(self, light: int, bodies: np.ndarray, values: RowValues) -> np.ndarray:
        pos, target = self._position_and_target("light", light, bodies, values)
        if self._model.light_mode[light] in (_TRACK, _TRACK_COM):
            direction = values["light_dir0"][:, light]
        elif target is None:
            direction = _rotated(
                bodies[:, self._model.light_bodyid[light], 3:], values["light_dir"][:, light]
            )
        else:
            direction = target - pos
        x, y, z = _unit(direction).T
        # The shortest rotation that takes the x axis to the direction.
        quat = np.column_stack([1 + x, np.zeros_like(x), -z, y])
        quat[x <= -1 + 1e-12] = 0, 0, 0, 1
        return np.hstack([pos, _unit(quat)])

    def _camera_poses(self, camera: int, bodies: np.ndarray, values: RowValues) -> np.ndarray:
        pos, target = self._position_and_target("cam", camera, bodies, values)
        if self._model.cam_mode[camera] in (_TRACK, _TRACK_COM):
            R_world_camera = values["cam_mat0"][:, camera].reshape(-1, 3, 3)
        elif target is None:
            R_world_body = transforms.rotation_from_quat(bodies[:, self._model.cam_bodyid[camera], 3:])
            R_world_camera = R_world_body @ transforms.rotation_from_quat(values["cam_quat"][:, camera])
        else:
            back = _unit(pos - target)
            right = _unit(np.cross((0, 0, 1), back))
            R_world_camera = np.stack([right, _unit(np.cross(back, right)), back], axis=-1)
        return stacked.poses_from_transforms(np.concatenate([R_world_camera, pos[..., None]], axis=-1))

    def _position_and_target(
        self, kind: str, index: int, bodies: np.ndarray, values: RowValues
    ) -> tuple[np.ndarray, np.ndarray | None]:
        mode, body, target = (
            getattr(self._model, f"{kind}_{field}")[index] for field in ("mode", "bodyid", "targetbodyid")
        )
        if mode == _TRACK:
            return bodies[:, body, :3] + values[f"{kind}_pos0"][:, index], None
        if mode == _TRACK_COM:
            return self._subtree_com(body, bodies) + values[f"{kind}_poscom0"][:, index], None
        pos = bodies[:, body, :3] + _rotated(bodies[:, body, 3:], values[f"{kind}_pos"][:, index])
        if target < 0:
            return pos, None
        return pos, bodies[:, target, :3] if mode == _TARGET else self._subtree_com(target, bodies)

    def _subtree_com(self, root: int, bodies: np.ndarray) -> np.ndarray:
        if root not in self._subtrees:
            self._subtrees[root] = _mass_shares(self._model, root)
        members, shares = self._subtrees[root]
        poses = bodies[:, members]
        centers = poses[..., :3] + _rotated(poses[..., 3:], self._model.body_ipos[members])
        return np.einsum("b,rbi->ri", shares, centers)


def _mass_shares(model: mujoco.MjModel, root: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a subtree's bodies, and the share of each in its mass. A massless one is its root alone."""
    if model.body_subtreemass[root] < mujoco.mjMINVAL:
        return np.array([root]), np.ones(1)
    is_member = np.arange(model.nbody) == root
    for body in range(root + 1, model.nbody):
        is_member[body] = is_member[model.body_parentid[body]]
    return np.flatnonzero(is_member), model.body_mass[is_member] / model.body_subtreemass[root]


def _rotated(quats: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Rotate (..., 3) vectors by (..., 4) unit quaternions."""
    w, x, y, z = np.moveaxis(quats, -1, 0)
    a, b, c = np.moveaxis(vectors, -1, 0)
    u = 2 * (y * c - z * b)
    v = 2 * (z * a - x * c)
    t = 2 * (x * b - y * a)
    return np.stack(
        [a + w * u + y * t - z * v, b + w * v + z * u - x * t, c + w * t + x * v - y * u], axis=-1
    )


def _unit(vectors: np.ndarray) -> np.ndarray:
    """Normalize rows. As in MuJoCo, one of no length becomes the first axis."""
    lengths = np.sqrt(np.einsum("ri,ri->r", vectors, vectors))
    is_zero = lengths < mujoco.mjMINVAL
    units = vectors / np.where(is_zero, 1, lengths)[:, None]
    units[is_zero] = np.eye(vectors.shape[1])[0]
    return units
