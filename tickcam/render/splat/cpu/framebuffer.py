"""Copies a layer into the framebuffer that the kernels draw into, and back: padding and supersampling."""

from typing import NamedTuple

import numpy as np

from tickcam.render.backend import Layer, View
from tickcam.render.kernels.jit import kernel
from tickcam.render.splat.cpu.footprints import BLOCK_SIDE
from tickcam.render.splat.inputs import check_layer


class SplatFramebuffer(NamedTuple):
    """A layer's arrays, with an element for each sample, padded to whole blocks."""

    rgb: np.ndarray
    depth: np.ndarray
    objects: np.ndarray
    left: int  # In the whole image.
    top: int


def framebuffer_of(view: View, layer: Layer, samples: int) -> SplatFramebuffer:
    """Use the layer's own arrays where they fit, and else copies that are padded with a depth of 0."""
    check_layer(view, layer)
    left, top, columns, rows = (samples * int(each) for each in view.rect)
    rgb = np.require(layer.rgb, np.uint8, "CAW")
    depth = np.require(layer.depth, np.float32, "CAW")
    objects = np.require(layer.objects, np.int32, "CAW")
    x, y = left % BLOCK_SIDE, top % BLOCK_SIDE
    shape = y + rows + -(y + rows) % BLOCK_SIDE, x + columns + -(x + columns) % BLOCK_SIDE
    if shape == depth.shape:
        return SplatFramebuffer(rgb, depth, objects, left, top)
    framebuffer = SplatFramebuffer(
        np.zeros((*shape, 3), np.uint8),
        np.zeros(shape, np.float32),
        np.zeros(shape, np.int32),
        left - x,
        top - y,
    )
    if samples == 1:
        for padded, array in zip(framebuffer[:3], (rgb, depth, objects), strict=True):
            padded[y : y + rows, x : x + columns] = array
    else:
        _upsample(rgb, depth, objects, x, y, framebuffer)
    return framebuffer


def layer_of(view: View, framebuffer: SplatFramebuffer, samples: int) -> Layer:
    """The reverse of `framebuffer_of`."""
    left, top, columns, rows = map(int, view.rect)
    x, y = samples * left - framebuffer.left, samples * top - framebuffer.top
    if samples == 1:
        crop = np.s_[y : y + rows, x : x + columns]
        rgb, depth, objects = (np.ascontiguousarray(array[crop]) for array in framebuffer[:3])
    else:
        rgb = np.empty((rows, columns, 3), np.uint8)
        depth = np.empty((rows, columns), np.float32)
        objects = np.empty((rows, columns), np.int32)
        _downsample(framebuffer, x, y, rgb, depth, objects)
    return Layer(rgb=rgb, depth=depth, objects=objects)


@kernel
def _upsample(
    rgb: np.ndarray, depth: np.ndarray, objects: np.ndarray, x: int, y: int, framebuffer: SplatFramebuffer
) -> None:
    """Copy each pixel to its 2 x 2 samples, which start at (x, y) in the framebuffer."""
    for row in range(2 * depth.shape[0]):
        to_rgb = framebuffer.rgb[y + row, x:]
        to_depth = framebuffer.depth[y + row, x:]
        to_objects = framebuffer.objects[y + row, x:]
        for column in range(depth.shape[1]):
            for sample in (2 * column, 2 * column + 1):
                to_depth[sample] = depth[row >> 1, column]
                to_objects[sample] = objects[row >> 1, column]
                for channel in range(3):
                    to_rgb[sample, channel] = rgb[row >> 1, column, channel]


@kernel
def _downsample(
    framebuffer: SplatFramebuffer, x: int, y: int, rgb: np.ndarray, depth: np.ndarray, objects: np.ndarray
) -> None:
    """Average the colors of each pixel's samples. They all have the pixel's depth and object."""
    for row in range(depth.shape[0]):
        upper = framebuffer.rgb[y + 2 * row, x:]
        lower = framebuffer.rgb[y + 2 * row + 1, x:]
        from_depth = framebuffer.depth[y + 2 * row, x:]
        from_objects = framebuffer.objects[y + 2 * row, x:]
        for column in range(depth.shape[1]):
            first = 2 * column
            depth[row, column] = from_depth[first]
            objects[row, column] = from_objects[first]
            for channel in range(3):
                total = upper[first, channel] + upper[first + 1, channel]
                total += lower[first, channel] + lower[first + 1, channel]
                rgb[row, column, channel] = (total + 2) // 4
