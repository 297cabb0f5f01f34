"""Some functions of `transforms` for a stack of inputs, with the very bits that each gives alone.

BLAS sums a matrix product in another order than a product with one vector. So these keep an axis of length 1,
for which NumPy takes one vector at a time.
"""

import numpy as np

from tickcam.geometry import transforms


def transforms_from_poses(pos: np.ndarray, quat_wxyz: np.ndarray) -> np.ndarray:
    """Map (..., 3) positions and (..., 4) quaternions to (..., 4, 4) transforms."""
    poses = np.concatenate([pos, quat_wxyz], axis=-1)
    return transforms.transform_from_pose(poses[..., None, :])[..., 0, :, :]


def poses_from_transforms(T: np.ndarray) -> np.ndarray:
    """Map (..., 4, 4) transforms to (..., 7) poses, with the quaternions of `quat_from_rotation`."""
    forms = (transforms.QUADRATIC_FORMS @ T[..., :3, :3].reshape(-1, 9, 1)).reshape(-1, 4, 4)
    outer = (forms + forms.swapaxes(1, 2)) / 2 + np.eye(4)
    rows = outer[np.arange(len(outer)), outer.diagonal(axis1=1, axis2=2).argmax(axis=1)]
    quats = rows / _lengths(rows) * np.where(rows[:, :1] < 0, -1, 1)
    return np.concatenate([T[..., :3, 3], quats.reshape(*T.shape[:-2], 4)], axis=-1)


def rotations_facing(forward: np.ndarray) -> np.ndarray:
    """Map (N, 3) directions to the (N, 3, 3) rotations of `rotation_facing`."""
    x = forward / _lengths(forward)
    left = np.column_stack([-x[:, 1], x[:, 0], np.zeros(len(x))])
    lengths = _lengths(left)
    y = np.where(lengths > 1e-9, left / np.maximum(lengths, 1e-9), (0.0, 1.0, 0.0))
    return np.stack([x, y, np.cross(x, y)], axis=-1)


def _lengths(vectors: np.ndarray) -> np.ndarray:
    """Map (N, K) vectors to (N, 1) lengths."""
    return np.sqrt(vectors[:, None] @ vectors[:, :, None])[:, 0]
