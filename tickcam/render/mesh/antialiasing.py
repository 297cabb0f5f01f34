"""Mixes the pixels that a mesh's edge crosses with their neighbours, for any back end."""

import numpy as np

from tickcam.render.backend import Edges, Layer
from tickcam.render.kernels.jit import kernel

_WHOLE = 256  # The shares of a pixel add up to this.


def blend_edges(layer: Layer, edges: Edges, mesh_objects: np.ndarray) -> None:
    """Blend a finished layer in place. `mesh_objects` are what `edges.pixels` showed before the splats."""
    shares = np.ascontiguousarray(edges.shares, np.uint8).reshape(len(mesh_objects), 4)
    pixels = np.ascontiguousarray(edges.pixels, np.int32)
    _blend(layer.rgb.reshape(-1, 3), layer.objects.ravel(), layer.rgb.shape[1], pixels, shares, mesh_objects)


@kernel
def _blend(
    rgb: np.ndarray,  # (pixels, 3) uint8
    objects: np.ndarray,  # (pixels,) int32
    columns: int,
    pixels: np.ndarray,
    shares: np.ndarray,
    mesh_objects: np.ndarray,
) -> None:
    """All pixels are read before any is written, so their order does not matter."""
    blended = np.empty((len(pixels), 3), np.uint8)
    for edge in range(len(pixels)):
        pixel = pixels[edge]
        is_hidden = objects[pixel] != mesh_objects[edge]
        red = green = blue = _WHOLE // 2
        own = _WHOLE
        for side, step in enumerate((-1, 1, -columns, columns)):
            other = min(max(pixel + step, 0), len(objects) - 1)
            # Where one splat covers both sides, blending would only draw the hidden edge as a line of blur.
            share = shares[edge, side] * (not (is_hidden and objects[other] == objects[pixel]))
            red, green = red + share * rgb[other, 0], green + share * rgb[other, 1]
            blue, own = blue + share * rgb[other, 2], own - share
        blended[edge, 0] = (red + own * rgb[pixel, 0]) // _WHOLE
        blended[edge, 1] = (green + own * rgb[pixel, 1]) // _WHOLE
        blended[edge, 2] = (blue + own * rgb[pixel, 2]) // _WHOLE
    for edge in range(len(pixels)):
        for channel in range(3):
            rgb[pixels[edge], channel] = blended[edge, channel]
