"""Antialiasing resolve for any mesh back end: blends the pixels in its `Edges` with their neighbours."""

import numpy as np

from tickcam.render.backend import Edges, Layer
from tickcam.render.kernels.jit import kernel

_FULL_COVERAGE = 256  # `Edges.shares` are fixed point, in 256ths of a pixel.


def blend_edges(layer: Layer, edges: Edges, mesh_objects: np.ndarray) -> None:
    """Blend a layer in place, after its splats are drawn.

    Args:
        layer: The composited colours and objects.
        edges: What the mesh back end found for this layer.
        mesh_objects: (N,) int32, the objects at `edges.pixels` before the splats were drawn.
    """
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
        is_behind_splat = objects[pixel] != mesh_objects[edge]
        red = green = blue = _FULL_COVERAGE // 2  # Rounds to nearest.
        own_share = _FULL_COVERAGE
        for side, step in enumerate((-1, 1, -columns, columns)):
            neighbor = min(max(pixel + step, 0), len(objects) - 1)
            # Where one splat covers both sides, blending would only draw the hidden edge as a line of blur.
            is_hidden = is_behind_splat and objects[neighbor] == objects[pixel]
            share = shares[edge, side] * (not is_hidden)
            red += share * rgb[neighbor, 0]
            green += share * rgb[neighbor, 1]
            blue += share * rgb[neighbor, 2]
            own_share -= share
        blended[edge, 0] = (red + own_share * rgb[pixel, 0]) // _FULL_COVERAGE
        blended[edge, 1] = (green + own_share * rgb[pixel, 1]) // _FULL_COVERAGE
        blended[edge, 2] = (blue + own_share * rgb[pixel, 2]) // _FULL_COVERAGE
    for edge in range(len(pixels)):
        for channel in range(3):
            rgb[pixels[edge], channel] = blended[edge, channel]
