"""Refuses what would take a mesh back end out of bounds."""

import numpy as np

from tickcam.errors import InputError, SceneError
from tickcam.render.backend import View
from tickcam.scene.arrays import Arrays
from tickcam.scene.world import World

# Reads the assets of meshes and textures. Kernels and drivers check no bounds, so it is done here.


def gather_corners(mesh: Arrays, values: str, indices: str, width: int) -> np.ndarray:
    """Return (triangles, 3, width) float32."""
    try:
        found = mesh[values].take(mesh[indices], axis=0)
        return found.reshape(len(mesh["faces"]), 3, width).astype(np.float32, copy=False)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise SceneError(f"A mesh's {indices} do not fit its {values} ({error}). Check its file.") from None


def texture_shape(pixels: np.ndarray, is_cube: bool) -> tuple[int, int, int]:
    """Return the number of faces, and their height and width."""
    faces, height, width, channels = pixels.shape if pixels.ndim == 4 else (0, 0, 0, 0)
    fits = faces in (1, 6) and height == width if is_cube else faces == 1
    if not (fits and channels == 4 and pixels.dtype == np.uint8 and pixels.size):
        raise SceneError(f"A texture of shape {pixels.shape} is no RGBA image or cube. Check its file.")
    return faces, height, width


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
