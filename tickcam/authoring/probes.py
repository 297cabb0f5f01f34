"""Probes a world that stands still with the same rays as a lidar's, so that it is met where that sees it."""

import numpy as np

from tickcam.calib import frames
from tickcam.render.rays import Hits, RayScene

_STILL = frames.Motion(np.zeros(1), np.array([[(*frames.ORIGIN, *frames.NO_TURN)]]))


def probe(scene: RayScene, origins: np.ndarray, directions: np.ndarray, near_m: float, far_m: float) -> Hits:
    """The scene has one entity, in whose frame the (N, 3) rays are. They may share one direction."""
    return scene.cast(
        entity=0,
        T_entity_sensor=np.eye(4),
        origins=origins,
        directions=np.broadcast_to(directions, origins.shape),
        times_s=np.zeros(len(origins), np.float32),
        motion=_STILL,
        near_m=near_m,
        far_m=far_m,
    )
