"""A lidar that fires along the rays of a camera's pixels."""

import numpy as np

from tickcam.calib import frames
from tickcam.render.rays import RayScene


def scan(staged, view):
    """Return a lidar's objects and intensities along the rays of a view's pixels."""
    rows, columns = np.indices((view.height, view.width)).reshape(2, -1)
    rays = np.stack([(columns - view.cx) / view.fx, (rows - view.cy) / view.fy, np.ones(len(rows))], axis=1)
    hits = RayScene(staged.world, staged.assets).cast(
        entity=0,
        T_entity_sensor=view.T_world_camera,
        directions=rays / np.linalg.norm(rays, axis=1, keepdims=True),
        times_s=np.zeros(len(rays)),
        motion=frames.Motion(np.zeros(1), staged.poses[None]),
        near_m=0.05,
        far_m=100.0,
    )
    return hits.objects.reshape(view.height, view.width), hits.intensity.reshape(view.height, view.width)
