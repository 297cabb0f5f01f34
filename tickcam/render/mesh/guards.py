"""Refuses what would take a mesh back end out of bounds."""

import numpy as np

from tickcam.errors import InputError
from tickcam.render.backend import View
from tickcam.scene.world import World


def count_entities_used(riders: np.ndarray, world: World) -> int:
    """`riders` has the entity of each geom and light."""
    if riders.min() < 0 or riders.max() >= len(world.entities):
        raise InputError(f"A geom or light rides on none of the world's {len(world.entities)} entities.")
    return int(riders.max()) + 1


def check_view(view: View, entities_used: int) -> None:
    if not (view.fx > 0 and view.fy > 0 and view.clip_m > 0):
        raise InputError("A view's focal lengths and its clipping depth must be above 0.")
    shapes = view.T_world_camera.shape, view.T_world_entities.shape[1:], np.shape(view.headlight_world)
    if shapes != ((4, 4), (4, 4), (3,)) or len(view.T_world_entities) < entities_used:
        raise InputError("A view needs a 4 by 4 pose for its camera and for each entity of the world.")
