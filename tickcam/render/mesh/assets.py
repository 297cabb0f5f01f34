"""Reads the assets of meshes and textures. Kernels and drivers check no bounds, so it is done here."""

import numpy as np

from tickcam.errors import SceneError
from tickcam.scene.arrays import Arrays


def per_corner(mesh: Arrays, values: str, indices: str, width: int) -> np.ndarray:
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
