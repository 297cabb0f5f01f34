"""Validates assets, worlds and views for the mesh back ends, since kernels and drivers check no bounds."""

import numpy as np

from tickcam.errors import InputError, SceneError
from tickcam.render.backend import Overrides, Reflection, View
from tickcam.scene.arrays import Arrays
from tickcam.scene.world import World


def gather_corners(mesh: Arrays, values: str, indices: str, width: int) -> np.ndarray:
    """Return an indexed vertex attribute at each corner of each triangle: (triangles, 3, width) float32."""
    try:
        gathered = mesh[values].take(mesh[indices], axis=0)
        return gathered.reshape(len(mesh["faces"]), 3, width).astype(np.float32, copy=False)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise SceneError(f"A mesh's {indices} do not fit its {values} ({error}). Check its file.") from None


def texture_shape(pixels: np.ndarray, is_cube: bool) -> tuple[int, int, int]:
    """Return the number of faces, and their height and width."""
    faces, height, width, channels = pixels.shape if pixels.ndim == 4 else (0, 0, 0, 0)
    fits = faces in (1, 6) and height == width if is_cube else faces == 1
    if not (fits and channels == 4 and pixels.dtype == np.uint8 and pixels.size):
        raise SceneError(f"A texture of shape {pixels.shape} is no RGBA image or cube. Check its file.")
    return faces, height, width


def count_entities_used(world: World) -> int:
    """Return how many entity poses a view must have for this world's geoms and lights."""
    used = {0, *(geom.entity for geom in world.geoms), *(light.entity for light in world.lights)}
    if min(used) < 0 or max(used) >= len(world.entities):
        raise InputError(f"A geom or light rides on none of the world's {len(world.entities)} entities.")
    return max(used) + 1


def check_view(view: View, world: World, entities_used: int) -> None:
    if not (view.fx > 0 and view.fy > 0 and view.clip_m > 0):
        raise InputError("A view's focal lengths and its clipping depth must be above 0.")
    shapes = view.T_world_camera.shape, view.T_world_entities.shape[1:], np.shape(view.headlight_world)
    if shapes != ((4, 4), (4, 4), (3,)) or len(view.T_world_entities) < entities_used:
        raise InputError("A view needs a 4 by 4 pose for its camera and for each entity of the world.")
    if view.overrides:
        _check_overrides(view.overrides, world)
    for index, reflection in view.reflections.items():
        _check_reflection(index, reflection, world)


def _check_reflection(index: int, reflection: Reflection, world: World) -> None:
    if not (0 <= index < len(world.geoms) and 0 <= reflection.weight < 1):
        raise InputError(
            f"A view's reflection needs a geom of the world and a weight from 0 to below 1, not geom {index} "
            f"and {reflection.weight}."
        )
    texels = reflection.environment
    side = max(len(texels), 2)
    if texels.shape != (side, side, 3) or texels.dtype != np.float32 or not texels.flags.c_contiguous:
        raise InputError(
            f"An environment map must be C-contiguous float32 of shape {(side, side, 3)}, not {texels.dtype} "
            f"of shape {texels.shape}."
        )


def _check_overrides(overrides: Overrides, world: World) -> None:
    rgba_shape = (len(world.geoms), 4)
    if overrides.geom_rgba is not None and overrides.geom_rgba.shape != rgba_shape:
        raise InputError(f"A view's geom_rgba must have shape {rgba_shape}, not {overrides.geom_rgba.shape}.")
    if overrides.lights is not None:
        entities = [light.entity for light in world.lights]
        if [light.entity for light in overrides.lights] != entities:
            raise InputError(f"A view's lights must be as many as the world's, and on entities {entities}.")
    for index in overrides.meshes:
        if not (0 <= index < len(world.geoms) and world.geoms[index].shape == "mesh"):
            raise InputError(f"A view replaces the mesh of geom {index}, which is not a mesh of the world.")
