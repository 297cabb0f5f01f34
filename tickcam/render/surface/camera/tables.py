"""The records that the kernels read: each view, and each splat's surface as a view has it."""

import math
from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import Record
from tickcam.render.kernels.simd import LANES, Vector, fma
from tickcam.render.kernels.vec3 import Float3, add_scaled, as_vec3

PLACED_SURFACE = np.dtype(
    [
        ("nodes", "i8"),  # The addresses of the mesh's BVH, or 0 if it has no face.
        ("leaves", "i8"),
        ("levels", "i8"),  # The addresses of the occupancy grid's arrays.
        ("flags", "i8"),
        ("unfused", "i8"),
        ("level_count", "i4"),
        ("object", "i4"),
        ("scale", "f4"),
        ("voxel_m", "f4"),
        ("is_all_unfused", "?"),
        ("is_fixed", "?"),
        ("low", "f4", 3),  # These two bound the mesh and the grid's level 0.
        ("high", "f4", 3),
        # The rest depend on the view.
        ("origin", "f4", 3),  # The camera, in the asset's frame.
        ("right", "f4", 3),  # The camera's unit axes, in the asset's frame.
        ("down", "f4", 3),
        ("forward", "f4", 3),
        ("first_ray", "f4", 3),  # These three are as in `PixelRays`.
        ("ray_per_u", "f4", 3),
        ("ray_per_v", "f4", 3),
        ("left_px", "f4"),  # These four bound that box in the image.
        ("top_px", "f4"),
        ("right_px", "f4"),
        ("bottom_px", "f4"),
    ],
    align=True,
)

SURFACE_VIEW = np.dtype(
    [
        ("fx", "f4"),
        ("fy", "f4"),
        ("cx", "f4"),
        ("cy", "f4"),
        ("clip_m", "f4"),
        ("geom_clip_m", "f4"),
        ("blur_focal", "f8"),  # Depth over the width that a pixel, or a merged Gaussian, blurs across.
        ("left", "i8"),  # These four are the rectangle.
        ("top", "i8"),
        ("columns", "i8"),
        ("rows", "i8"),
        ("shift", "i8"),  # The lattice's samples are 2 ** shift pixels apart.
        ("first_column", "i8"),  # Of the lattice, in samples from the whole image's first pixel.
        ("first_row", "i8"),
        ("lattice_columns", "i8"),  # A multiple of LANES.
        ("lattice_rows", "i8"),
        ("first_sample", "i8"),  # How many the lattices of the views before it have.
        ("lattice", "i8"),  # The rest are addresses.
        ("depth", "i8"),  # Of the layer.
        ("objects", "i8"),
        ("geom_depth", "i8"),  # What the layer had before the splats, for each span that shows a geom.
        ("geom_objects", "i8"),
        ("shows_geom", "i8"),  # A byte for each span. 0 in a world with no geoms.
    ],
    align=True,
)


@inline
def _bound_in_image(surface: Record, view: Record, T_camera_splat: np.ndarray) -> None:
    left = top = math.inf
    right = bottom = -math.inf
    corners_in_front = 0
    for corner in range(8):
        point = T_camera_splat[0, 3], T_camera_splat[1, 3], T_camera_splat[2, 3]
        for axis in range(3):
            along = surface.high[axis] if corner >> axis & 1 else surface.low[axis]
            point = add_scaled(point, as_vec3(T_camera_splat[:, axis]), along * surface.scale)
        if point[2] > 0:
            corners_in_front += 1
            u = point[0] / point[2] * view.fx + view.cx
            v = point[1] / point[2] * view.fy + view.cy
            left, top, right, bottom = min(left, u), min(top, v), max(right, u), max(bottom, v)
    if 0 < corners_in_front < 8:
        left = top = -math.inf
        right = bottom = math.inf
    surface.left_px = left
    surface.top_px = top
    surface.right_px = right
    surface.bottom_px = bottom


@kernel
def place_surfaces(views: np.ndarray, T_camera_splats: np.ndarray, surfaces: np.ndarray) -> None:
    """Fill in what depends on the view, in (views, splats) records, from as many rigid transforms."""
    for number in range(len(views)):
        view = views[number]
        for splat in range(surfaces.shape[1]):
            T = T_camera_splats[number, splat]
            surface = surfaces[number, splat]
            for axis in range(3):
                offset = T[0, axis] * T[0, 3] + T[1, axis] * T[1, 3] + T[2, axis] * T[2, 3]
                surface.origin[axis] = -offset / surface.scale
                surface.right[axis] = T[0, axis]
                surface.down[axis] = T[1, axis]
                surface.forward[axis] = T[2, axis]
                per_u = T[0, axis] / (surface.scale * view.fx)
                per_v = T[1, axis] / (surface.scale * view.fy)
                surface.ray_per_u[axis] = per_u
                surface.ray_per_v[axis] = per_v
                surface.first_ray[axis] = T[2, axis] / surface.scale - per_u * view.cx - per_v * view.cy
            _bound_in_image(surface, view, T)


@inline
def is_in_rectangle(surface: Record, left: int, top: int, right: int, bottom: int) -> bool:
    is_in_columns = surface.left_px <= right and surface.right_px >= left
    return is_in_columns and surface.top_px <= bottom and surface.bottom_px >= top


class PixelRays(NamedTuple):
    """A camera's rays in an asset's frame. A direction is in the asset's units per metre of depth."""

    origin: Float3
    first: Float3  # The direction of the image's first pixel.
    per_u: Float3
    per_v: Float3


@inline
def pixel_rays(surface: Record) -> PixelRays:
    origin, first = as_vec3(surface.origin), as_vec3(surface.first_ray)
    return PixelRays(origin, first, as_vec3(surface.ray_per_u), as_vec3(surface.ray_per_v))


@inline
def _multiply_add(a: Float3, factor: Vector, b: Float3) -> Float3:
    """Fused, so that every loop finds a point in the same cell."""
    return fma(a[0], factor, b[0]), fma(a[1], factor, b[1]), fma(a[2], factor, b[2])


@inline
def ray_directions(rays: PixelRays, x: int, y: int) -> Float3:
    """Return those of eight pixels of a row, from (x, y) on."""
    row = _multiply_add(rays.per_v, simd.to_float(simd.full(y, LANES)), rays.first)
    return _multiply_add(rays.per_u, simd.to_float(simd.arange(LANES) + x), row)


@inline
def points_along(rays: PixelRays, directions: Float3, depths: Vector) -> Float3:
    return _multiply_add(directions, depths, rays.origin)
