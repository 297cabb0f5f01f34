"""Ends a shadow at the first splat surface beyond its caster, by the clip planes of `shadow_clipping`.

Points are in the frame of the light's frustum, whose origin is the light.
"""

import math

import torch
import triton
import triton.language as tl

from tickcam.render.gpu.device import Device, gpu_kernel
from tickcam.render.gpu.layers import program_items
from tickcam.render.gpu.shadows import tables
from tickcam.render.gpu.shadows.tables import PLANE_FLOATS, CroppedMap, GroupTables, load_map, map_of_cell
from tickcam.render.gpu.surface.bvh import QUERY_LAUNCH, GpuBvhs, MeshTables, first_hit_on_any
from tickcam.render.gpu.vectors import (
    Float3,
    add_scaled,
    clamp,
    dot,
    lerp,
    load_vec3_masked,
    normalize,
    saturate,
    scaled,
    select,
    store_vec3,
)
from tickcam.render.lighting import shadow_clipping

_INF = tl.constexpr(math.inf)
_SUNK_M = tl.constexpr(shadow_clipping.SUNK_M)
_BIAS_M = tl.constexpr(shadow_clipping.CLIP_BIAS_M)
_BIAS_CELLS = tl.constexpr(shadow_clipping.CLIP_BIAS_CELLS)
_FAR_SIDE_COSINE_FULL = tl.constexpr(shadow_clipping.FAR_SIDE_COSINE_FULL)
_FAR_SIDE_FADE = tl.constexpr(shadow_clipping.FAR_SIDE_COSINE_FULL - shadow_clipping.FAR_SIDE_COSINE_MIN)
_CELL_SIDE_MAX = tl.constexpr(1 << shadow_clipping.FINE_CELL_SHIFT)
_SPREAD_CELLS = tl.constexpr(tables.SPREAD_CELLS)
_SPREAD_SIDE = tl.constexpr(2 * tables.SPREAD_CELLS + 1)
_SPREAD_SLOTS = tl.constexpr(triton.next_power_of_2(_SPREAD_SIDE.value**2))
_NO_KEY = tl.constexpr(2**31 - 1)


def fill_clip_planes(
    device: Device, group: GroupTables, cell_count: int, T_mesh_eyes: torch.Tensor, bvhs: GpuBvhs
) -> None:
    """Fill in `group.clip_planes`, which has a row at least. The maps must be drawn."""
    count = max(cell_count, 1)  # With nothing to do, the kernels are still compiled, as warm-up needs.
    has_caster = device.empty(count, torch.int8)
    arguments = group.maps, len(T_mesh_eyes), has_caster, group.clip_planes
    surfaces = bvhs.tables, bvhs.count, T_mesh_eyes
    device.launch(_trace_planes, count, *arguments, group.texels, *surfaces, **QUERY_LAUNCH)
    device.launch(_spread_planes, count, *arguments, block=32)


@triton.jit
def _cells_in(texels: tl.tensor, shadow_map: CroppedMap) -> tl.tensor:
    return (texels + (1 << shadow_map.cell_shift) - 1) >> shadow_map.cell_shift


@triton.jit
def _locate_cell(shadow_map: CroppedMap, cell: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return its column and row within the map's rectangle."""
    columns = tl.maximum(_cells_in(shadow_map.columns, shadow_map), 1)
    index = cell - shadow_map.first_cell
    return index % columns, index // columns


@triton.jit
def _caster_in_cell(texels: tl.tensor, shadow_map: CroppedMap, cell: tl.tensor) -> Float3:
    """Return the column and the row of a texel that shows a caster, and the cell's least depth.

    It is the middle one if that will do, and else the one nearest to the light.
    """
    cell_column, cell_row = _locate_cell(shadow_map, cell)
    side = 1 << shadow_map.cell_shift
    left = cell_column * side
    top = cell_row * side
    width = tl.minimum(side, shadow_map.columns - left)
    height = tl.minimum(side, shadow_map.rows - top)
    corner = texels + (shadow_map.first_texel + top * shadow_map.columns + left)
    slots = tl.arange(0, _CELL_SIDE_MAX * _CELL_SIDE_MAX)[None, :]
    across = slots % _CELL_SIDE_MAX
    down = slots // _CELL_SIDE_MAX
    is_inside = (across < width[:, None]) & (down < height[:, None])
    depths = tl.load(corner[:, None] + (down * shadow_map.columns[:, None] + across), is_inside, _INF)
    least = tl.min(depths, 1)
    nearest = tl.min(tl.where(depths == least[:, None], across * _CELL_SIDE_MAX + down, _NO_KEY), 1)
    middle = tl.load(corner + (height // 2 * shadow_map.columns + width // 2), least < _INF, _INF)
    column = left + tl.where(middle < _INF, width // 2, nearest // _CELL_SIDE_MAX)
    row = top + tl.where(middle < _INF, height // 2, nearest % _CELL_SIDE_MAX)
    return (shadow_map.left + column).to(tl.float32), (shadow_map.top + row).to(tl.float32), least


@gpu_kernel
def _trace_planes(
    count: int,
    maps: tl.tensor,
    map_count: int,
    has_caster: tl.tensor,
    planes: tl.tensor,
    texels: tl.tensor,
    meshes: MeshTables,
    mesh_count: int,
    T_mesh_eyes: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """Store the normal, away from the light, and the offset of any surface beyond each cell's caster."""
    cell, exists = program_items(count, BLOCK)
    index = map_of_cell(maps, map_count, cell)
    u, v, z = _caster_in_cell(texels, load_map(maps, index), cell)
    focal, cx, cy = tables.load_pinhole(maps, index)
    ray = (u - cx) / focal, (v - cy) / focal, tl.full(cell.shape, 1.0, tl.float32)
    direction = normalize(ray)
    origin = add_scaled(scaled(ray, z), direction, -_SUNK_M)
    own_transforms = T_mesh_eyes + index * mesh_count * 12
    distance_m, across = first_hit_on_any(
        meshes, mesh_count, own_transforms, origin, direction, _INF, z < _INF
    )
    is_hit = distance_m < _INF
    normal = scaled(normalize(across), tl.where(dot(across, direction) < 0, -1.0, 1.0))
    offset = -dot(normal, add_scaled(origin, direction, distance_m))
    plane = planes + cell * PLANE_FLOATS
    store_vec3(plane, select(is_hit, normal, (0.0, 0.0, 0.0)), exists)
    tl.store(plane + 3, tl.where(is_hit, offset, 0.0), exists)
    tl.store(has_caster + cell, (z < _INF).to(tl.int8), exists)


@triton.jit
def _source_rank(across: tl.tensor, down: tl.tensor) -> tl.tensor:
    """Order cells by their L1 distance. Ties go as in the two passes of the CPU's distance transform."""
    on_right = tl.where(down > 0, _SPREAD_SIDE - down, 2 * _SPREAD_SIDE + down)
    return (tl.abs(across) + tl.abs(down)) * (3 * _SPREAD_SIDE) + tl.where(across > 0, on_right, down)


@gpu_kernel
def _spread_planes(
    count: int, maps: tl.tensor, map_count: int, has_caster: tl.tensor, planes: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """Give each cell that holds no caster the plane of the nearest that does, since a penumbra lies there.

    Only cells with a caster are read, and only the others are written.
    """
    cell, exists = program_items(count, BLOCK)
    shadow_map = load_map(maps, map_of_cell(maps, map_count, cell))
    column, row = _locate_cell(shadow_map, cell)
    columns = _cells_in(shadow_map.columns, shadow_map)
    slots = tl.arange(0, _SPREAD_SLOTS)[None, :]
    across = slots % _SPREAD_SIDE - _SPREAD_CELLS
    down = slots // _SPREAD_SIDE - _SPREAD_CELLS
    x = column[:, None] + across
    y = row[:, None] + down
    is_inside = (
        (x >= 0) & (x < columns[:, None]) & (y >= 0) & (y < _cells_in(shadow_map.rows, shadow_map)[:, None])
    )
    neighbors = cell[:, None] + down * columns[:, None] + across
    is_source = tl.load(has_caster + neighbors, is_inside & (down <= _SPREAD_CELLS), 0) != 0
    key = tl.min(tl.where(is_source, _source_rank(across, down) * _SPREAD_SLOTS + slots, _NO_KEY), 1)
    slot = key % _SPREAD_SLOTS
    source = cell + (slot // _SPREAD_SIDE - _SPREAD_CELLS) * columns + (slot % _SPREAD_SIDE - _SPREAD_CELLS)
    takes = (exists & (key != _NO_KEY) & (source != cell))[:, None]
    fields = tl.arange(0, PLANE_FLOATS)[None, :]
    plane = tl.load(planes + source[:, None] * PLANE_FLOATS + fields, takes, 0.0)
    tl.store(planes + cell[:, None] * PLANE_FLOATS + fields, plane, takes)


@triton.jit
def _cells_around(
    texel: tl.tensor, shadow_map: CroppedMap, start: tl.tensor, size: tl.tensor, whole_size: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return the two cells of the rectangle that a position lies between along an axis, and how far on."""
    side = (1 << shadow_map.cell_shift).to(tl.float32)
    position = clamp(texel / side - 0.5, 0.0, (_cells_in(whole_size, shadow_map) - 1).to(tl.float32))
    whole = position.to(tl.int32)
    last = _cells_in(size, shadow_map) - 1
    first = clamp(whole - (start >> shadow_map.cell_shift), 0, last)
    return first, tl.minimum(first + 1, last), position - whole.to(tl.float32)


@triton.jit
def _clip_by_plane(
    plane: tl.tensor, point: Float3, normal: Float3, per_m: tl.tensor, mask: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return how much of a shadow a plane lets through, and its cosine to the normal."""
    plane_normal = load_vec3_masked(plane, mask)
    behind_m = dot(plane_normal, point) + tl.load(plane + 3, mask, 0.0)
    return saturate(2 - behind_m * per_m), dot(plane_normal, normal)


@triton.jit
def _clip_in_row(
    row: tl.tensor, columns: tl.tuple, point: Float3, normal: Float3, per_m: tl.tensor, mask: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    left, left_cosine = _clip_by_plane(row + columns[0] * PLANE_FLOATS, point, normal, per_m, mask)
    right, right_cosine = _clip_by_plane(row + columns[1] * PLANE_FLOATS, point, normal, per_m, mask)
    return lerp(left, right, columns[2]), tl.minimum(left_cosine, right_cosine)


@triton.jit
def unclipped_fraction(
    planes: tl.tensor,
    shadow_map: CroppedMap,
    texel: Float3,
    point: Float3,
    normal: Float3,
    mask: tl.tensor,
) -> tl.tensor:
    """Return how much of a shadow reaches each masked point. Its normal is zero on a geom.

    `texel` has its u and v, from the map's corner, and the texels per metre, all at the map's level.
    """
    u, v, texels_per_m = texel
    columns = _cells_around(u, shadow_map, shadow_map.left, shadow_map.columns, shadow_map.width)
    top, bottom, down = _cells_around(v, shadow_map, shadow_map.top, shadow_map.rows, shadow_map.height)
    per_m = texels_per_m / (
        texels_per_m * _BIAS_M + (1 << shadow_map.cell_shift).to(tl.float32) * _BIAS_CELLS
    )
    first = planes + shadow_map.first_cell * PLANE_FLOATS
    stride = _cells_in(shadow_map.columns, shadow_map) * PLANE_FLOATS
    upper, upper_cosine = _clip_in_row(first + top * stride, columns, point, normal, per_m, mask)
    lower, lower_cosine = _clip_in_row(first + bottom * stride, columns, point, normal, per_m, mask)
    near_side = saturate((_FAR_SIDE_COSINE_FULL - tl.minimum(upper_cosine, lower_cosine)) / _FAR_SIDE_FADE)
    return lerp(upper, lower, down) * near_side
