"""A layer as the kernels see it: a rectangle of whole blocks, read and written a block at a time."""

from typing import NamedTuple

import numpy as np

from tickcam.render.backend import Layer, View
from tickcam.render.splat.cpu.footprints import BLOCK_SIDE


class Canvas(NamedTuple):
    rgb: np.ndarray
    depth: np.ndarray
    objects: np.ndarray
    left: int  # In the whole image.
    top: int


def canvas_of(view: View, layer: Layer) -> Canvas:
    """Take the layer's own arrays, or copies with a border of depth 0 if its edges cut through blocks."""
    left, top, columns, rows = map(int, view.rect)
    arrays = [
        np.require(array, dtype, ["C", "A", "W"])
        for array, dtype in ((layer.rgb, np.uint8), (layer.depth, np.float32), (layer.objects, np.int32))
    ]
    if [array.shape for array in arrays] != [(rows, columns, 3), (rows, columns), (rows, columns)]:
        raise ValueError(f"The layer behind does not have the shape of the rectangle {view.rect}.")
    x, y = left % BLOCK_SIDE, top % BLOCK_SIDE
    shape = y + rows + -(y + rows) % BLOCK_SIDE, x + columns + -(x + columns) % BLOCK_SIDE
    if shape != (rows, columns):
        for n, array in enumerate(arrays):
            arrays[n] = np.zeros((*shape, *array.shape[2:]), array.dtype)
            arrays[n][y : y + rows, x : x + columns] = array
    return Canvas(arrays[0], arrays[1], arrays[2], left - x, top - y)


def layer_of(view: View, canvas: Canvas) -> Layer:
    left, top, columns, rows = view.rect
    x, y = left - canvas.left, top - canvas.top
    rgb, depth, objects = (np.ascontiguousarray(array[y : y + rows, x : x + columns]) for array in canvas[:3])
    return Layer(rgb=rgb, depth=depth, objects=objects)
