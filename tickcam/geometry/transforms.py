"""Rigid transforms. `T_a_b` takes points from b to a; a *pose* is a row of (x, y, z, qw, qx, qy, qz)."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

Vec3 = tuple[float, float, float]
Quat = tuple[float, float, float, float]

ORIGIN: Vec3 = (0.0, 0.0, 0.0)
IDENTITY_QUAT: Quat = (1.0, 0.0, 0.0, 0.0)

# A mount has x forward, y left, z up; an optical frame has z forward, x right, y down.
R_MOUNT_OPTICAL = np.array([[0.0, 0.0, 1.0], [-1.0, 0.0, 0.0], [0.0, -1.0, 0.0]])

# Each entry of a rotation matrix is a quadratic form in the quaternion; one product evaluates all nine.
_W, _X, _Y, _Z = np.eye(4)
_o = np.outer
_QUADRATIC_FORMS = np.reshape(
    [
        _o(_W, _W) + _o(_X, _X) - _o(_Y, _Y) - _o(_Z, _Z),
        2 * (_o(_X, _Y) - _o(_W, _Z)),
        2 * (_o(_X, _Z) + _o(_W, _Y)),
        2 * (_o(_X, _Y) + _o(_W, _Z)),
        _o(_W, _W) - _o(_X, _X) + _o(_Y, _Y) - _o(_Z, _Z),
        2 * (_o(_Y, _Z) - _o(_W, _X)),
        2 * (_o(_X, _Z) - _o(_W, _Y)),
        2 * (_o(_Y, _Z) + _o(_W, _X)),
        _o(_W, _W) - _o(_X, _X) - _o(_Y, _Y) + _o(_Z, _Z),
    ],
    (9, 16),
).T


def rotation_from_quat(quat_wxyz: ArrayLike) -> np.ndarray:
    """Map (..., 4) quaternions of any length to (..., 3, 3) rotations."""
    q = np.asarray(quat_wxyz, np.float64)
    products = (q[..., :, None] * q[..., None, :]).reshape(*q.shape[:-1], 16)
    entries = products @ _QUADRATIC_FORMS / (q * q).sum(-1, keepdims=True)
    return entries.reshape(*q.shape[:-1], 3, 3)


def quat_from_rotation(R: np.ndarray) -> Quat:
    """Map a (3, 3) rotation to the unit quaternion with w >= 0."""
    forms = (_QUADRATIC_FORMS @ np.ravel(R)).reshape(4, 4)
    outer = (forms + forms.T) / 2 + np.eye(4)  # 4 q q^T; its longest row is the best conditioned.
    row = outer[np.argmax(np.diag(outer))]
    w, x, y, z = (row / np.linalg.norm(row) * (-1 if row[0] < 0 else 1)).tolist()
    return w, x, y, z


def rotation_from_rpy(rpy_deg: ArrayLike) -> np.ndarray:
    """Return the rotation of URDF's fixed-axis roll, pitch and yaw."""
    half = np.radians(rpy_deg) / 2
    roll, pitch, yaw = rotation_from_quat(np.column_stack([np.cos(half), np.diag(np.sin(half))]))
    return yaw @ pitch @ roll


def rotation_from_rotvec(rotvec: ArrayLike) -> np.ndarray:
    """Return the rotation about a vector by its length in radians, as `cv2.Rodrigues` does."""
    half = np.linalg.norm(rotvec) / 2
    return rotation_from_quat((np.cos(half), *(np.asarray(rotvec) * np.sinc(half / np.pi) / 2)))


def rotation_facing(forward: ArrayLike) -> np.ndarray:
    """Return the level mount whose x axis is `forward`. Looking straight down, the image's top is +x."""
    x = np.asarray(forward, np.float64) / np.linalg.norm(forward)
    left = np.array([-x[1], x[0], 0.0])
    y = left / np.linalg.norm(left) if np.linalg.norm(left) > 1e-9 else np.array([0.0, 1.0, 0.0])
    return np.column_stack([x, y, np.cross(x, y)])


def transform_from_pose(poses: ArrayLike) -> np.ndarray:
    """Map (..., 7) poses to (..., 4, 4) transforms."""
    rows = np.asarray(poses, np.float64)
    T = np.zeros((*rows.shape[:-1], 4, 4))
    T[..., :3, :3], T[..., :3, 3], T[..., 3, 3] = rotation_from_quat(rows[..., 3:]), rows[..., :3], 1
    return T


def invert(T_a_b: np.ndarray) -> np.ndarray:
    """Return `T_b_a` for (..., 4, 4) rigid transforms."""
    T_b_a = np.zeros_like(T_a_b)
    T_b_a[..., :3, :3] = np.swapaxes(T_a_b[..., :3, :3], -1, -2)
    T_b_a[..., :3, 3:] = -T_b_a[..., :3, :3] @ T_a_b[..., :3, 3:]
    T_b_a[..., 3, 3] = 1
    return T_b_a


@dataclass(frozen=True)
class Motion:
    """The poses of every entity over the time that a capture takes. Outside that time they stand still."""

    times_s: np.ndarray  # (knots,) ascending; the last is 0, the instant of the stamp.
    poses: np.ndarray  # (knots, entities, 7) float64, in the world.

    def at(self, time_s: ArrayLike) -> np.ndarray:
        """Return (..., entities, 7) poses: positions blend linearly, rotations by the shorter way."""
        place = np.interp(np.asarray(time_s), self.times_s, np.arange(len(self.times_s)))
        index = np.floor(place).astype(np.intp)
        before, after = self.poses[index], self.poses[np.minimum(index + 1, len(self.poses) - 1)]
        share = np.reshape(place - index, (*index.shape, 1, 1))
        q0, q1 = before[..., 3:], after[..., 3:]
        cosine = (q0 * q1).sum(-1, keepdims=True)
        turns = np.arccos(np.minimum(np.abs(cosine), 1)) / np.pi
        q = (1 - share) * np.sinc((1 - share) * turns) * q0
        q += np.copysign(share * np.sinc(share * turns), cosine) * q1
        positions = before[..., :3] + share * (after[..., :3] - before[..., :3])
        return np.concatenate([positions, q / np.linalg.norm(q, axis=-1, keepdims=True)], axis=-1)
