"""Reconstructs the receivers of shadows and occlusion from a layer's depth, a SIMD vector at a time.

Points and directions are in the camera's frame.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.render.backend import NOTHING
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import inline
from tickcam.render.kernels.pointers import Record, floats_at, ints_at
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.vec3 import Float3, normalize

NEIGHBOR_RADIUS_PX = 2  # A pixel's normal reads this many neighbours each way.
ROWS_PER_TASK = 8
BLOCK_COLUMNS = 4 * LANES  # A task's rows are culled in blocks this wide.
# In place of a geom's index.
SPLAT = -1
UNSHADED = -2

# One view's layer.
IMAGE = np.dtype(
    [
        *((name, "i8") for name in ("rgb", "depth", "objects")),  # Addresses.
        *((name, "i8") for name in ("left", "top", "columns", "rows")),
        *((name, "f4") for name in ("fx", "fy", "cx", "cy")),
        ("view_index", "i8"),  # Into the tables that have a row for each view.
        # Addresses, for shadowed channels at 255, whose texture colour is lost: a (rows, columns, 3) mask,
        # and under it the float32 light to multiply the texture by. They are 0 if no geom is textured.
        *((name, "i8") for name in ("clipped_mask", "clipped_light")),
        ("has_clipped", "i8"),
    ]
)


class PixelBlock(NamedTuple):
    left: int
    top: int
    right: int  # Exclusive, as is the bottom.
    bottom: int


class PixelRun(NamedTuple):
    """`LANES` pixels of a row. Those past its end have infinite depth."""

    row: int
    column: int
    ray: Float3  # (x / z, y / z, 1).
    depth: Vector


class ReceiverPlane(NamedTuple):
    """The plane at each pixel, as inverse depth, which is linear over it, and its change for each pixel."""

    inverse_depth: Vector
    step_x: Vector
    step_y: Vector


@inline
def band_of(images: np.ndarray, tasks: np.ndarray, task: int) -> tuple[int, int, int]:
    """Return the index of a task's IMAGE, and the start and the stop of its rows."""
    index = tasks[task, 0]
    top = tasks[task, 1]
    return index, top, min(top + ROWS_PER_TASK, images[index].rows)


@inline
def _load_run(image: Record, pixels: np.ndarray, row: int, column: int, outside: float) -> Vector:
    """Load `LANES` pixels of the depth or the objects, with `outside` for those that the layer lacks."""
    if 0 <= row < image.rows and 0 <= column <= image.columns - LANES:
        return simd.load(pixels, row * image.columns + column, LANES)
    columns = simd.arange(LANES) + column
    is_inside = (columns >= 0) & (columns < image.columns) & (0 <= row < image.rows)
    indices = simd.where(is_inside, columns + row * image.columns, 0)
    return simd.where(is_inside, simd.gather(pixels, indices), outside)


@inline
def load_pixels(image: Record, row: int, column: int) -> PixelRun:
    ray_x = (simd.to_float(simd.arange(LANES) + (image.left + column)) - image.cx) * (1 / image.fx)
    ray_y = (simd.to_float(simd.full(image.top + row, LANES)) - image.cy) * (1 / image.fy)
    depth = _load_run(image, floats_at(image.depth), row, column, math.inf)
    return PixelRun(row, column, (ray_x, ray_y, simd.full(1.0, LANES)), depth)


@inline
def depth_range_of(image: Record, block: PixelBlock) -> tuple[float, float]:
    """Return the least and the greatest depth of a block's surfaces. The greatest is 0 if it shows none."""
    depths = floats_at(image.depth)
    nearest = simd.full(math.inf, LANES)
    farthest = simd.full(0.0, LANES)
    is_whole = block.right - block.left == BLOCK_COLUMNS
    for row in range(block.top, block.bottom):
        for step in range(0, BLOCK_COLUMNS, LANES):
            if is_whole:
                depth = simd.load(depths, row * image.columns + block.left + step, LANES)
            else:
                depth = _load_run(image, depths, row, block.left + step, math.inf)
            nearest = simd.minimum(simd.where(depth > 0, depth, math.inf), nearest)
            farthest = simd.maximum(simd.where(depth < math.inf, depth, 0), farthest)
    return simd.reduce_min(nearest), -simd.reduce_min(-farthest)


@inline
def volume_corners(image: Record, block: PixelBlock, near: float, far: float) -> Float3:
    """Return the eight corners of what a block sees between two depths."""
    corner = simd.arange(LANES)
    # The volume reaches a pixel past the block, which covers rounding.
    x = simd.where((corner & 1) == 0, simd.full(block.left - 1, LANES), block.right) + image.left
    y = simd.where((corner & 2) == 0, simd.full(block.top - 1, LANES), block.bottom) + image.top
    z = simd.where((corner & 4) == 0, simd.full(near, LANES), far)
    return (
        (simd.to_float(x) - image.cx) * z / image.fx,
        (simd.to_float(y) - image.cy) * z / image.fy,
        z,
    )


@inline
def load_objects(image: Record, row: int, column: int) -> Vector:
    return _load_run(image, ints_at(image.objects), row, column, NOTHING)


@inline
def geoms_of(geom_of_object: np.ndarray, objects: Vector) -> Vector:
    """Look objects up in an int32 table of a geom's index, SPLAT or UNSHADED, whose last is UNSHADED."""
    last = len(geom_of_object) - 1
    rows = simd.where(objects < 0, last, simd.minimum(objects, last))
    first = simd.lane(rows, 0)
    if not simd.bitmask(rows != first):
        return simd.full(geom_of_object[first], LANES)
    return simd.gather(geom_of_object, rows)


@inline
def _inverse_depth(image: Record, pixels: PixelRun, objects: Vector, down: int, right: int) -> Vector:
    """Return that of each pixel's neighbour, or NaN where the neighbour shows another object."""
    row = pixels.row + down
    column = pixels.column + right
    depth = _load_run(image, floats_at(image.depth), row, column, math.inf)
    return simd.where(load_objects(image, row, column) == objects, 1 / depth, math.nan)


@inline
def _derivative(image: Record, pixels: PixelRun, objects: Vector, down: int, right: int) -> Vector:
    """Return a one-sided difference of inverse depth, from the side that has no crease or silhouette."""
    here = 1 / pixels.depth
    derivative = simd.full(0.0, LANES)
    least_curvature = simd.full(math.inf, LANES)
    for side in range(-1, 2, 2):
        first = _inverse_depth(image, pixels, objects, side * down, side * right)
        second = _inverse_depth(image, pixels, objects, 2 * side * down, 2 * side * right)
        # A side with one neighbour has no known curvature, so all of its step may be a crease.
        curvature = abs(simd.where(second == second, here - 2 * first + second, first - here))
        is_flatter = curvature < least_curvature
        derivative = simd.where(is_flatter, (first - here) * side, derivative)
        least_curvature = simd.where(is_flatter, curvature, least_curvature)
    return derivative


@inline
def receiver_plane(image: Record, pixels: PixelRun, objects: Vector) -> ReceiverPlane:
    step_x = _derivative(image, pixels, objects, 0, 1)
    step_y = _derivative(image, pixels, objects, 1, 0)
    return ReceiverPlane(1 / pixels.depth, step_x, step_y)


@inline
def plane_normal(image: Record, pixels: PixelRun, plane: ReceiverPlane) -> Float3:
    x = plane.step_x * image.fx
    y = plane.step_y * image.fy
    z = plane.inverse_depth - x * pixels.ray[0] - y * pixels.ray[1]
    return normalize((-x, -y, -z))


@inline
def pixel_sides(image: Record, pixels: PixelRun, plane: ReceiverPlane) -> tuple[Float3, Float3]:
    """Return the two sides of each pixel's footprint on its plane."""
    depth = 1 / plane.inverse_depth
    x, y, _ = pixels.ray
    rise_x = -plane.step_x * depth * depth
    rise_y = -plane.step_y * depth * depth
    across = x * rise_x + depth * (1 / image.fx), y * rise_x, rise_x
    down = x * rise_y, y * rise_y + depth * (1 / image.fy), rise_y
    return across, down
