"""Mip maps, and their trilinear sampling.

A texture is one int32 array: where each level starts, then the levels. Each face of a level has a border of
one texel from across its edge, so the sampler reads two adjacent pairs and never wraps an index.
"""

from dataclasses import dataclass

import numpy as np

from tickcam.errors import SceneError
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import ints_at
from tickcam.render.kernels.simd import LANES, Vector, gather_pairs, log2, saturate
from tickcam.render.kernels.vec3 import Float3
from tickcam.render.mesh.cpu.records import Record
from tickcam.render.mesh.validation import texture_shape

TEXELS_MAX = 1 << 29  # With borders and smaller levels, indices still fit in int32.
SIDE_MAX = 1 << 20  # Texel positions are float32.
# A cube of one image needs six copies of it to blend across its edges. A larger one keeps sharp edges.
_SEAMLESS_SIDE_MAX = 1024

# For each face of an OpenGL cube map, the directions of its columns, of its rows, and of the face itself.
_CUBE_AXES = np.array(
    [
        [[0, 0, -1], [0, -1, 0], [1, 0, 0]],
        [[0, 0, 1], [0, -1, 0], [-1, 0, 0]],
        [[1, 0, 0], [0, 0, 1], [0, 1, 0]],
        [[1, 0, 0], [0, 0, -1], [0, -1, 0]],
        [[1, 0, 0], [0, -1, 0], [0, 0, 1]],
        [[-1, 0, 0], [0, -1, 0], [0, 0, -1]],
    ],
    np.float64,
)

_CODES = np.arange(256) / 255
_LINEAR = np.where(_CODES <= 0.04045, _CODES / 12.92, ((_CODES + 0.055) / 1.055) ** 2.4)
_LINEAR_FROM_SRGB = np.round(255 * _LINEAR).astype(np.uint8)

# Texture coordinates, and how they change from a pixel to the next on the right and below.
Footprint = tuple[tuple[Vector, Vector], tuple[Vector, Vector], tuple[Vector, Vector]]
Rgba = tuple[Vector, Vector, Vector, Vector]


@dataclass(frozen=True)
class MipMap:
    texels: np.ndarray
    record: tuple[int, ...]  # A row of `TEXTURE`, valid for as long as this object lives.


def make_mip_map(pixels: np.ndarray, is_cube: bool, srgb: bool) -> MipMap:
    faces, height, width = texture_shape(pixels, is_cube)
    if faces * height * width > TEXELS_MAX or max(height, width) > SIDE_MAX:
        raise SceneError(f"A texture of {width} by {height} is too large to draw. Scale it down.")
    level = np.array(pixels, order="C")
    if srgb:
        level[..., :3] = _LINEAR_FROM_SRGB[level[..., :3]]
    copies = 6 // faces if is_cube and width <= _SEAMLESS_SIDE_MAX else 1
    levels = [_bordered(level, is_cube, copies)]
    for number in range(1, max(height, width).bit_length()):
        larger, level = (
            level,
            np.empty((faces, max(height >> number, 1), max(width >> number, 1), 4), np.uint8),
        )
        _shrink(larger, level)
        levels.append(_bordered(level, is_cube, copies))
    starts = np.cumsum([len(levels), *(level.size for level in levels[:-1])], dtype=np.int32)
    texels = np.concatenate([starts, *(level.ravel() for level in levels)])
    return MipMap(texels, (texels.ctypes.data, width, height, faces * copies, len(levels) - 1))


def _bordered(level: np.ndarray, is_cube: bool, copies: int) -> np.ndarray:
    texels = level.view(np.int32)[..., 0].repeat(copies, axis=0)
    bordered = np.pad(texels, ((0, 0), (1, 1), (1, 1)), "edge" if is_cube else "wrap")
    faces, size, _ = texels.shape
    if faces == 6:
        every, ends = np.tile(np.arange(size + 2), 2), np.repeat([0, size + 1], size + 2)
        rows, columns = np.concatenate([every, ends]), np.concatenate([ends, every])
        on_face = np.column_stack([2 * columns - 1 - size, 2 * rows - 1 - size, np.full_like(rows, size)])
        directions = on_face @ _CUBE_AXES
        neighbours = np.argmax(directions @ _CUBE_AXES[:, 2].T, axis=-1)
        x, y, z = np.einsum("fnij,fnj->ifn", _CUBE_AXES[neighbours], directions)
        column, row = np.clip((np.stack([x, y]) / z + 1) / 2 * size, 0, size - 1).astype(np.intp)
        bordered[:, rows, columns] = texels[neighbours, row, column]
    return bordered


@inline
def _share(large: int, small: int, ratio: float) -> float:
    """Return the share of texel `small` that texel `large` covers, along one axis."""
    return max(min(large + 1.0, (small + 1) * ratio) - max(float(large), small * ratio), 0.0) / ratio


@kernel
def _shrink(large: np.ndarray, small: np.ndarray) -> None:
    """Average by area, so that a side of odd length loses nothing."""
    faces, height, width, _ = small.shape
    ratio_y, ratio_x = large.shape[1] / height, large.shape[2] / width
    rows, columns = 2 + large.shape[1] % 2, 2 + large.shape[2] % 2
    for face in range(faces):
        for y in range(height):
            for x in range(width):
                red = green = blue = alpha = 0.5
                for row in range(2 * y, min(2 * y + rows, large.shape[1])):
                    for column in range(2 * x, min(2 * x + columns, large.shape[2])):
                        weight = _share(row, y, ratio_y) * _share(column, x, ratio_x)
                        red += weight * large[face, row, column, 0]
                        green += weight * large[face, row, column, 1]
                        blue += weight * large[face, row, column, 2]
                        alpha += weight * large[face, row, column, 3]
                small[face, y, x, 0], small[face, y, x, 1] = int(red), int(green)
                small[face, y, x, 2], small[face, y, x, 3] = int(blue), int(alpha)


@inline
def _on_cube_face(v: Float3, on_x: Vector, on_y: Vector, sign: Vector) -> Float3:
    """Return a vector along the axes of `_CUBE_AXES`."""
    across = simd.where(on_x, -sign * v[2], simd.where(on_y, v[0], sign * v[0]))
    down = simd.where(on_y, sign * v[2], -v[1])
    return across, down, sign * simd.where(on_x, v[0], simd.where(on_y, v[1], v[2]))


@inline
def cube_footprint(direction: Float3, step_x: Float3, step_y: Float3) -> tuple[Vector, Footprint]:
    """Return the face of a cube that a direction points at, and the footprint there."""
    x, y, z = direction
    on_x = (abs(x) >= abs(y)) & (abs(x) >= abs(z))
    on_y = ~on_x & (abs(y) >= abs(z))
    negative = simd.where(on_x, x, simd.where(on_y, y, z)) < 0
    sign = simd.where(negative, -1, simd.full(1.0, LANES))
    face = simd.where(on_x, 0, simd.where(on_y, 2, simd.full(4, LANES)))
    across, down, out = _on_cube_face(direction, on_x, on_y, sign)
    a, b = _on_cube_face(step_x, on_x, on_y, sign), _on_cube_face(step_y, on_x, on_y, sign)
    half = 0.5 / out
    s, t = 2 * across * half, 2 * down * half
    return simd.where(negative, face + 1, face), (
        (0.5 * s + 0.5, 0.5 * t + 0.5),
        ((a[0] - s * a[2]) * half, (a[1] - t * a[2]) * half),
        ((b[0] - s * b[2]) * half, (b[1] - t * b[2]) * half),
    )


@inline
def _blend(texels: tuple[Vector, ...], weights: tuple[Vector, ...], mask: int) -> Vector:
    return (
        simd.to_float(texels[0] & mask) * weights[0]
        + simd.to_float(texels[1] & mask) * weights[1]
        + simd.to_float(texels[2] & mask) * weights[2]
        + simd.to_float(texels[3] & mask) * weights[3]
    )


@inline
def sample(texture: Record, face: Vector, footprint: Footprint, with_alpha: bool) -> Rgba:
    """Return RGBA from 0 to 1. Whatever the footprint holds, NaN included, reads stay inside the texture."""
    (u, v), (du_x, dv_x), (du_y, dv_y) = footprint
    u, v, face = saturate(u), saturate(v), simd.minimum(face, texture.faces - 1)
    du_x, du_y, dv_x, dv_y = (
        du_x * texture.width,
        du_y * texture.width,
        dv_x * texture.height,
        dv_y * texture.height,
    )
    squared = simd.maximum(du_x * du_x + dv_x * dv_x, du_y * du_y + dv_y * dv_y)
    detail = simd.minimum(simd.maximum(0.5 * log2(squared), 0), texture.last_level)
    level = simd.to_int(detail)
    coarser_share = detail - simd.to_float(level)
    share, texels = 1 - coarser_share, ints_at(texture.texels)
    red = green = blue = alpha = simd.full(0.0, LANES)
    for _ in range(2 if simd.bitmask(coarser_share > 0) else 1):
        width, height = simd.maximum(texture.width >> level, 1), simd.maximum(texture.height >> level, 1)
        x, y = u * simd.to_float(width) + 0.5, v * simd.to_float(height) + 0.5
        column, row = simd.to_int(x), simd.to_int(y)
        index = simd.gather(texels, level) + (face * (height + 2) + row) * (width + 2) + column
        four = gather_pairs(texels, index) + gather_pairs(texels, index + width + 2)
        right, lower = x - simd.to_float(column), (y - simd.to_float(row)) * share
        upper = share - lower
        weights = upper - upper * right, upper * right, lower - lower * right, lower * right
        red += _blend(four, weights, 0xFF)
        green += _blend(four, weights, 0xFF00)
        blue += _blend(four, weights, 0xFF0000)
        if with_alpha:
            alpha += _blend((four[0] >> 24, four[1] >> 24, four[2] >> 24, four[3] >> 24), weights, 0xFF)
        level, share = simd.minimum(level + 1, texture.last_level), coarser_share
    return red * (1 / 0xFF), green * (1 / 0xFF00), blue * (1 / 0xFF0000), alpha * (1 / 0xFF)
