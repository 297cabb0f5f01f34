"""After the splats are drawn, chooses each pixel's depth and object, as `surface.camera.resolve` does."""

import math

import triton
import triton.language as tl

from tickcam.render import backend
from tickcam.render.gpu.device import gpu_kernel
from tickcam.render.gpu.layers import ViewTables, program_items
from tickcam.render.gpu.surface.cells import Pixel, Surface, Window, pixel_at, select_surface, window_at
from tickcam.render.gpu.surface.lattice import JUMP_VOXELS
from tickcam.render.gpu.surface.occlusion import GEOM_TIE
from tickcam.render.gpu.surface.occupancy import ANY_UNFUSED, FOG, MESH_OCTANTS, flags_at, grid_level
from tickcam.render.gpu.surface.tables import (
    LEVEL_COUNT,
    SCALE,
    SPLAT_VOXEL_M,
    SurfaceTables,
    blur_focal,
    is_all_unfused,
    load_float,
    pixel_ray,
    surface_record,
)
from tickcam.render.gpu.vectors import add_scaled, any_lane
from tickcam.render.surface.camera import resolve

_PREFERENCE = tl.constexpr(resolve.PREFERENCE)
_EDGE_VOXELS = tl.constexpr(resolve.EDGE_VOXELS)
_EDGE_SHARE = tl.constexpr(resolve.EDGE_SHARE)
_UNFUSED_VOXELS_MIN = tl.constexpr(resolve.UNFUSED_VOXELS_MIN)
_FOG_VOXELS = tl.constexpr(resolve.FOG_VOXELS)
_MESH_MEDIAN_VOXELS_MIN = tl.constexpr(resolve.MESH_MEDIAN_VOXELS_MIN)
_DISTANT_VOXELS = tl.constexpr(resolve.DISTANT_VOXELS)
_BRICK_PIXEL_CELLS = tl.constexpr(resolve.BRICK_PIXEL_CELLS)
_NOTHING = tl.constexpr(backend.NOTHING)
_INF = tl.constexpr(math.inf)


@triton.jit
def _follow_color(window: Window, median_m: tl.tensor, geom_depth: tl.tensor) -> Surface:
    """Return the mesh or, near a silhouette, the side of it that the median shows.

    Depths are compared by their inverses. What lies behind a geom counts as that geom.
    """
    mesh = window.mesh
    geom = 1.0 / geom_depth
    median = tl.maximum(1.0 / median_m, geom)
    own = tl.maximum(mesh.inverse_depth, geom)
    other = select_surface(median > own, window.nearest, window.farthest)
    seen = tl.maximum(other.inverse_depth, geom)
    own_error, other_error = tl.abs(own - median), tl.abs(seen - median)
    is_off_mesh = own_error > mesh.voxel_m * JUMP_VOXELS * own * median
    is_on_other = other_error < median * tl.minimum(other.voxel_share * _EDGE_VOXELS, _EDGE_SHARE)
    prefers_other = (other_error * _PREFERENCE < own_error) & ((median < own) | is_on_other)
    # Faint Gaussians leave no median either, so the lack of one only trims an outline.
    is_in_reach = tl.where(median > 0, window.is_near_cut, window.is_beside_cut)
    # Close up, a median, or the lack of one, is no reason to trade the mesh's outline against nothing.
    is_close = tl.maximum(own * mesh.voxel_m, seen * other.voxel_m) * _MESH_MEDIAN_VOXELS_MIN > 1.0
    keeps_outline = is_close & (tl.minimum(own, seen) == 0)
    return select_surface(is_in_reach & is_off_mesh & prefers_other & ~keeps_outline, other, mesh)


@triton.jit
def _look_up(surface: tl.tensor, pixel: Pixel, median_m: tl.tensor, is_asked: tl.tensor) -> tl.tensor:
    """Return the flags of a splat's grid at the medians asked for, and 0 at the rest."""
    found = tl.where(is_asked & is_all_unfused(surface), ANY_UNFUSED, 0)
    origin, direction = pixel_ray(surface, pixel.u, pixel.v)
    point = add_scaled(origin, direction, median_m)
    blur_depth = load_float(surface + SCALE) * blur_focal(pixel.view) * _BRICK_PIXEL_CELLS
    last_level = tl.load(surface + LEVEL_COUNT) - 1
    number = tl.zeros((), tl.int32)
    while any_lane(is_asked):
        level = grid_level(surface, tl.minimum(number, last_level))
        is_inside, brick_flags, cell_flags = flags_at(level, point, is_asked)
        found |= tl.where(median_m * level.cells_per_unit > blur_depth, brick_flags, cell_flags)
        is_asked &= ~is_inside & (number < last_level)
        number += 1
    return found


@triton.jit
def _flags_that_keep(
    voxel_m: tl.tensor, median_m: tl.tensor, is_past_fog: tl.tensor, shown: Surface, is_same_splat: tl.tensor
) -> tl.tensor:
    """Return the flags of a splat's grid at which its median stays.

    Those are its unfused things, and parts of its mesh that the lattice lacks: they are too narrow for it, or
    their colour reaches past the window.
    """
    # A fine splat's colour may stray past its octants. That shows before a coarser one, and from afar.
    is_distant = (shown.voxel_m == 0) & is_past_fog & (median_m > voxel_m * _DISTANT_VOXELS)
    is_outline = ~is_same_splat & ((shown.voxel_m > voxel_m) | is_distant)
    by_mesh = tl.where(is_outline, FOG, tl.where(is_past_fog, MESH_OCTANTS, 0))
    return tl.where(median_m > voxel_m * _MESH_MEDIAN_VOXELS_MIN, by_mesh, 0) | ANY_UNFUSED


@gpu_kernel
def resolve_depths(
    count: int,
    views: ViewTables,
    tables: SurfaceTables,
    splat_count: int,
    splat_of_object: tl.tensor,
    object_count: int,
    depths: tl.tensor,
    objects: tl.tensor,
    geom_depths: tl.tensor,
    geom_objects: tl.tensor,
    kept_count: int,
    BLOCK: tl.constexpr,
) -> None:
    """Rewrite a layer's depths and objects. `kept_count` pixels were kept by `move_geoms`: all or none."""
    item, exists = program_items(count, BLOCK)
    geom_depth = tl.load(geom_depths + item, item < kept_count, _INF)
    geom_object = tl.load(geom_objects + item, item < kept_count, _NOTHING)
    drawn_depth = tl.load(depths + item, exists, _INF)
    median_object = tl.load(objects + item, exists, _NOTHING)
    median_m = tl.where((median_object != geom_object) & (drawn_depth < geom_depth), drawn_depth, _INF)

    pixel = pixel_at(views, tables, item)
    window = window_at(tables, pixel)
    shown = _follow_color(window, median_m, geom_depth)
    mesh_depth = 1.0 / tl.abs(shown.inverse_depth)
    is_geom = geom_depth * GEOM_TIE <= mesh_depth

    # A median that lies before the surface, or far behind its silhouette, may show what the lattice lacks.
    share = 1.0 - median_m * shown.inverse_depth
    is_past_fog = tl.abs(share) > shown.voxel_share * _FOG_VOXELS
    is_same_splat = median_object == shown.object
    is_before = share > tl.where(is_same_splat, shown.voxel_share * _UNFUSED_VOXELS_MIN, 0.0)
    has_median = (median_m < _INF) & (median_object >= 0) & (median_object < object_count)
    is_in_doubt = has_median & (is_before | (window.is_near_cut & is_past_fog))
    splat = tl.load(splat_of_object + median_object, is_in_doubt, 0)
    surface = surface_record(tables, pixel.number, splat_count, splat)
    keeping = _flags_that_keep(
        load_float(surface + SPLAT_VOXEL_M), median_m, is_past_fog, shown, is_same_splat
    )
    is_median = _look_up(surface, pixel, median_m, is_in_doubt) & keeping != 0

    tl.store(depths + item, tl.where(is_median, median_m, tl.where(is_geom, geom_depth, mesh_depth)), exists)
    tl.store(
        objects + item,
        tl.where(is_median, median_object, tl.where(is_geom, geom_object, shown.object)),
        exists,
    )
