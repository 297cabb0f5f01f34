"""The arrays that the kernels draw into, and their loads and stores by blocks of samples."""

from typing import NamedTuple

import numpy as np

from tickcam.render.backend import Layer, View
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import i64, inline
from tickcam.render.kernels.pixels import load_block, load_block_doubled, store_block, store_block_halved
from tickcam.render.kernels.pointers import floats_at, writable
from tickcam.render.kernels.simd import Vector
from tickcam.render.splat.cpu.footprints import BLOCK_SIDE, TILE
from tickcam.render.splat.inputs import check_layer


class SplatFramebuffer(NamedTuple):
    """A layer's arrays, padded to whole blocks of samples."""

    rgb: np.ndarray
    depth: np.ndarray
    objects: np.ndarray
    left: int  # In pixels of the whole image.
    top: int
    samples: int  # Along each side of a pixel: 1 or 2.


def framebuffer_of(view: View, layer: Layer, samples: int) -> SplatFramebuffer:
    """Use the layer's own arrays or, if its edges cut through blocks, copies padded with a depth of 0."""
    check_layer(view, layer)
    left, top, columns, rows = map(int, view.rect)
    arrays = [
        writable(layer.rgb, np.uint8),
        writable(layer.depth, np.float32),
        writable(layer.objects, np.int32),
    ]
    side = BLOCK_SIDE // samples
    x, y = left % side, top % side
    shape = y + rows + -(y + rows) % side, x + columns + -(x + columns) % side
    if shape != (rows, columns):
        for n, array in enumerate(arrays):
            arrays[n] = np.zeros((*shape, *array.shape[2:]), array.dtype)
            arrays[n][y : y + rows, x : x + columns] = array
    return SplatFramebuffer(arrays[0], arrays[1], arrays[2], left - x, top - y, samples)


def layer_of(view: View, framebuffer: SplatFramebuffer) -> Layer:
    """Crop the padding off again."""
    left, top, columns, rows = view.rect
    x, y = left - framebuffer.left, top - framebuffer.top
    crop = np.s_[y : y + rows, x : x + columns]
    rgb, depth, objects = (np.ascontiguousarray(array[crop]) for array in framebuffer[:3])
    return Layer(rgb=rgb, depth=depth, objects=objects)


@inline
def prefetch_tile(framebuffer: SplatFramebuffer, image: np.ndarray, x: int, y: int) -> None:
    """Prefetch the tile from sample (x, y) on, whose short rows the processor cannot foresee.

    A tile may reach past the array, where a prefetch does no harm.
    """
    shift = framebuffer.samples - 1
    side = TILE >> shift
    row_bytes, pixel_bytes = image.strides[:2]
    start = ((y >> shift) - framebuffer.top) * row_bytes + ((x >> shift) - framebuffer.left) * pixel_bytes
    start += i64(image.ctypes.data)
    for row in range(side):
        for offset in (0, side * pixel_bytes // 2, side * pixel_bytes - 1):
            simd.prefetch(floats_at(start + row * row_bytes + offset), 0)


@inline
def load_samples(framebuffer: SplatFramebuffer, image: np.ndarray, x: int, y: int) -> Vector:
    """Load the block from sample (x, y) of the whole image on, from one of the framebuffer's arrays."""
    if framebuffer.samples == 1:
        return load_block(image, x - framebuffer.left, y - framebuffer.top)
    return load_block_doubled(image, (x >> 1) - framebuffer.left, (y >> 1) - framebuffer.top)


@inline
def store_samples(framebuffer: SplatFramebuffer, image: np.ndarray, x: int, y: int, block: Vector) -> None:
    """The reverse of `load_samples`. The samples of each pixel must be equal."""
    if framebuffer.samples == 1:
        store_block(image, x - framebuffer.left, y - framebuffer.top, block)
    else:
        store_block_halved(image, (x >> 1) - framebuffer.left, (y >> 1) - framebuffer.top, block)
