"""What both back ends need: rays and poses."""

import numpy as np
from scipy.spatial.transform import Rotation

from tickcam.conformance import View


def rays_of(view: View) -> np.ndarray:
    """Return (rows, columns, 3) rays in the camera's frame. Their z is 1, so distance along them is depth."""
    left, top, columns, rows = view.rect
    v, u = np.mgrid[top : top + rows, left : left + columns]
    return np.dstack([(u - view.cx) / view.fx, (v - view.cy) / view.fy, np.ones(u.shape)])


def rotation_of(quat_wxyz) -> np.ndarray:
    return Rotation.from_quat(np.array(quat_wxyz), scalar_first=True).as_matrix()


def pose_in_camera(view: View, part) -> tuple[np.ndarray, np.ndarray]:
    """Return the rotation and the origin of a geom or a splat, in the camera's frame."""
    T = np.linalg.inv(view.T_world_camera) @ view.T_world_entities[part.entity]
    return T[:3, :3] @ rotation_of(part.quat_wxyz), T[:3, :3] @ part.pos + T[:3, 3]
