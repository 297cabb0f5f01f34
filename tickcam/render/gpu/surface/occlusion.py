"""Before the splats are drawn, moves each geom's depth out of the fog, as `surface.camera.occlusion` does."""

import math

import triton
import triton.language as tl

from tickcam.render.gpu.device import gpu_kernel
from tickcam.render.gpu.layers import ViewTables, program_items
from tickcam.render.gpu.surface.bvh import MeshTables, has_mesh
from tickcam.render.gpu.surface.cells import Pixel, pixel_at, window_at
from tickcam.render.gpu.surface.occupancy import (
    ANY_UNFUSED,
    BRICK_SIDE,
    FOG,
    NEAR_UNFUSED,
    flags_at,
    grid_level,
)
from tickcam.render.gpu.surface.tables import (
    CLIP_M,
    SurfaceTables,
    load_float,
    may_show_at,
    pixel_ray,
    surface_record,
)
from tickcam.render.gpu.vectors import add_scaled, any_lane, length
from tickcam.render.surface.camera import occlusion

GEOM_TIE = tl.constexpr(occlusion.GEOM_TIE)
_BURIED_VOXELS = tl.constexpr(occlusion.BURIED_VOXELS)
_SILHOUETTE_VOXELS = tl.constexpr(occlusion.SILHOUETTE_VOXELS)
_STEPS_MAX = tl.constexpr(occlusion.STEPS_MAX)
_INF = tl.constexpr(math.inf)


@triton.jit
def _march(
    surface: tl.tensor, pixel: Pixel, start: tl.tensor, stop: tl.tensor, ONLY_IN_FOG: tl.constexpr
) -> tl.tensor:
    """Step from the depth `start` towards the camera, as far as an unfused Gaussian or `stop`."""
    may_show = may_show_at(surface, pixel.u, pixel.v)
    is_active = may_show & (start > stop)
    depth = start if ONLY_IN_FOG else tl.where(may_show, start, stop)
    if any_lane(is_active):
        origin, direction = pixel_ray(surface, pixel.u, pixel.v)
        level = grid_level(surface, 0)
        cell_depth = 1.0 / (length(direction) * level.cells_per_unit)
        steps = tl.zeros((), tl.int32)
        while any_lane(is_active) & (steps < _STEPS_MAX):
            flags = flags_at(level, add_scaled(origin, direction, depth), is_active)[2]
            is_active &= flags & ANY_UNFUSED == 0
            if ONLY_IN_FOG:
                is_active &= flags & FOG != 0
            step = tl.where(flags & NEAR_UNFUSED != 0, cell_depth, cell_depth * BRICK_SIDE)
            depth = tl.where(is_active, tl.maximum(depth - step, stop), depth)
            is_active &= depth > stop
            steps += 1
    return tl.where(is_active, stop, depth)


@triton.jit
def _fog_entry(
    tables: SurfaceTables,
    meshes: MeshTables,
    splat_count: tl.tensor,
    pixel: Pixel,
    depth: tl.tensor,
    stop: tl.tensor,
) -> tl.tensor:
    """Return the least depth, down to `stop`, from which only fog lies before the geom."""
    entry = depth
    splat = tl.zeros((), tl.int32)
    while splat < splat_count:
        if has_mesh(meshes, splat):
            surface = surface_record(tables, pixel.number, splat_count, splat)
            entry = tl.minimum(entry, _march(surface, pixel, depth, stop, True))
        splat += 1
    if splat_count > 1:  # One splat's things may stand in another's fog.
        splat = tl.zeros((), tl.int32)
        while splat < splat_count:
            surface = surface_record(tables, pixel.number, splat_count, splat)
            entry = _march(surface, pixel, depth, entry, False)
            splat += 1
    return entry


@gpu_kernel
def move_geoms(
    count: int,
    views: ViewTables,
    tables: SurfaceTables,
    meshes: MeshTables,
    splat_count: int,
    depths: tl.tensor,
    objects: tl.tensor,
    geom_depths: tl.tensor,
    geom_objects: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Change a layer's depths, and keep what it had in `geom_depths` and `geom_objects`."""
    item, exists = program_items(count, BLOCK)
    depth = tl.load(depths + item, exists, _INF)
    tl.store(geom_depths + item, depth, exists)
    tl.store(geom_objects + item, tl.load(objects + item), exists)
    is_geom = (depth > 0) & (depth < _INF)  # A pixel that no lens reads has depth 0.
    if any_lane(is_geom):
        pixel = pixel_at(views, tables, item)
        mesh, near, far, _, is_near_cut = window_at(tables, pixel)
        is_behind = mesh.inverse_depth * depth * GEOM_TIE > 1.0
        is_buried = is_behind & (mesh.inverse_depth * depth - 1.0 < mesh.voxel_share * _BURIED_VOXELS)
        stop = load_float(pixel.view + CLIP_M) * 0.5  # The back end draws nothing this near.
        # Near a silhouette, the back end decides whether the soft edge of what is in front hides the geom.
        back = 1.0 / near.inverse_depth + near.voxel_m * _SILHOUETTE_VOXELS
        stop = tl.where(is_near_cut & (near.inverse_depth * depth > 1.0), back, stop)
        is_buried &= ~is_near_cut | (far.inverse_depth * depth > 1.0)
        stop = tl.where(is_geom & ~is_behind, tl.minimum(stop, depth), depth)
        entry = _fog_entry(tables, meshes, splat_count, pixel, depth, stop)
        tl.store(depths + item, tl.where(is_buried, _INF, entry), is_geom)
