"""Samples the splats' meshes on the views' lattices by ray casting, and marks the cells that are cut.

A view's lattice is laid out as in `surface.camera.lattice`, with one more field. Its bits are those of the
inverse depth without the lowest six, and bit 0 says that the cell to the lower right of the sample is cut.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from tickcam.render import backend
from tickcam.render.gpu.device import gpu_kernel
from tickcam.render.gpu.layers import program_items
from tickcam.render.gpu.records import load_int
from tickcam.render.gpu.surface.bvh import MeshTables, first_hit
from tickcam.render.gpu.surface.tables import (
    CLIP_M,
    CX,
    CY,
    DOWN,
    FIRST_COLUMN,
    FIRST_ROW,
    FIRST_SAMPLE,
    FORWARD,
    FX,
    FY,
    GEOM_CLIP_M,
    LATTICE_COLUMNS,
    LATTICE_ROWS,
    ORIGIN,
    RIGHT,
    SCALE,
    SHIFT,
    SPLAT_OBJECT,
    SPLAT_VOXEL_M,
    SurfaceTables,
    is_fixed,
    load_float,
    load_float3,
    may_show_at,
    surface_record,
    view_record,
)
from tickcam.render.gpu.vectors import Float3, add_scaled, any_lane, dot, length, scaled, select
from tickcam.render.surface.camera import cells, lattice

INVERSE_DEPTH = tl.constexpr(lattice.INVERSE_DEPTH)
SLOPE_U = tl.constexpr(lattice.SLOPE_U)
SLOPE_V = tl.constexpr(lattice.SLOPE_V)
OBJECT = tl.constexpr(lattice.OBJECT)
VOXEL_M = tl.constexpr(lattice.VOXEL_M)
VOXEL_SHARE = tl.constexpr(lattice.VOXEL_SHARE)
KEY = tl.constexpr(lattice.FIELDS)
FIELDS = tl.constexpr(lattice.FIELDS + 1)

JUMP_VOXELS = tl.constexpr(cells.JUMP_VOXELS)
_JUMP_SHARE = tl.constexpr(cells.JUMP_SHARE)
_KEY_BITS = tl.constexpr(-(1 << cells.PLACE_BITS))
_NOTHING = tl.constexpr(backend.NOTHING)
_INF = tl.constexpr(math.inf)
# Rays are cast down strips of this many columns, so that those of one warp form a square.
_STRIP = tl.constexpr(4)


class Lattice(NamedTuple):
    """The lattice of each lane's view. The last three are as in `SURFACE_VIEW`."""

    samples: tl.tensor  # A pointer.
    columns: tl.tensor
    shift: tl.tensor
    first_column: tl.tensor
    first_row: tl.tensor


@triton.jit
def lattice_of(tables: SurfaceTables, view: tl.tensor) -> Lattice:
    """`view` is a record."""
    return Lattice(
        tables.samples + tl.load(view + FIRST_SAMPLE).to(tl.int64) * FIELDS,
        tl.load(view + LATTICE_COLUMNS),
        tl.load(view + SHIFT),
        tl.load(view + FIRST_COLUMN),
        tl.load(view + FIRST_ROW),
    )


@triton.jit
def sample_at(grid: Lattice, column: tl.tensor, row: tl.tensor) -> tl.tensor:
    """Return a pointer to a sample's first field. The next ones follow at steps of `grid.columns`."""
    return grid.samples + (row * FIELDS * grid.columns + column)


@triton.jit
def _locate_sample(
    tables: SurfaceTables, view_count: tl.tensor, item: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return the view of samples by a binary search, and their index in its lattice."""
    view = tl.zeros(item.shape, tl.int32)
    left = view_count
    while left > 1:
        middle = view + left // 2
        view = tl.where(tl.load(view_record(tables, middle) + FIRST_SAMPLE) <= item, middle, view)
        left -= left // 2
    return view, item - tl.load(view_record(tables, view) + FIRST_SAMPLE)


@triton.jit
def _cast(
    meshes: MeshTables,
    splat: tl.tensor,
    surface: tl.tensor,
    view: tl.tensor,
    ray: Float3,
    limit_m: tl.tensor,
    mask: tl.tensor,
) -> tuple[tl.tensor, Float3]:
    """Return the depth of one splat's mesh along rays with a z of 1, and its normal in the camera's frame."""
    right = load_float3(surface + RIGHT)
    down = load_float3(surface + DOWN)
    forward = load_float3(surface + FORWARD)
    origin_m = scaled(load_float3(surface + ORIGIN), load_float(surface + SCALE))
    direction = add_scaled(add_scaled(forward, right, ray[0]), down, ray[1])
    # A body's splat may house the camera, which then looks out between the Gaussians it clips.
    clip_m = load_float(view + tl.where(is_fixed(surface), GEOM_CLIP_M, CLIP_M))
    depth, normal = first_hit(meshes, splat, origin_m, direction, clip_m, limit_m, mask)
    return depth, (dot(normal, right), dot(normal, down), dot(normal, forward))


@gpu_kernel
def sample_meshes(
    count: int,
    tables: SurfaceTables,
    view_count: int,
    meshes: MeshTables,
    splat_count: int,
    BLOCK: tl.constexpr,
) -> None:
    """Fill in all fields of `count` samples but the key."""
    item, exists = program_items(count, BLOCK)
    number, index = _locate_sample(tables, view_count, item)
    view = view_record(tables, number)
    grid = lattice_of(tables, view)
    strip_samples = tl.load(view + LATTICE_ROWS) * _STRIP
    column = index // strip_samples * _STRIP + index % _STRIP
    row = index % strip_samples // _STRIP
    u = ((column + grid.first_column) * (1 << grid.shift)).to(tl.float32)
    v = ((row + grid.first_row) * (1 << grid.shift)).to(tl.float32)
    fx, fy = load_float(view + FX), load_float(view + FY)
    zeros = tl.zeros(item.shape, tl.float32)
    ray = (u - load_float(view + CX)) / fx, (v - load_float(view + CY)) / fy, zeros + 1

    depth = zeros + _INF
    plane = zeros, zeros, zeros  # Its product with a ray is the inverse depth.
    nearest = tl.zeros(item.shape, tl.int32)
    splat = tl.zeros((), tl.int32)
    while splat < splat_count:
        surface = surface_record(tables, number, splat_count, splat)
        may_show = exists & may_show_at(surface, u, v)
        if any_lane(may_show):
            hit_depth, normal = _cast(meshes, splat, surface, view, ray, depth, may_show)
            hit_plane = scaled(normal, 1.0 / (dot(normal, ray) * hit_depth))
            is_nearer = (hit_depth < depth) & (dot(hit_plane, hit_plane) < _INF)
            plane = select(is_nearer, hit_plane, plane)
            nearest = tl.where(is_nearer, splat, nearest)
            depth = tl.where(is_nearer, hit_depth, depth)
        splat += 1

    shown = surface_record(tables, number, splat_count, nearest)
    voxel_m = tl.where(depth < _INF, tl.maximum(load_float(shown + SPLAT_VOXEL_M), depth / fx), 0.0)
    objects = tl.where(depth < _INF, tl.load(shown + SPLAT_OBJECT), _NOTHING)
    sample = sample_at(grid, column, row)
    tl.store(sample + grid.columns * INVERSE_DEPTH, 1.0 / depth, exists)
    tl.store(sample + grid.columns * SLOPE_U, plane[0] / fx, exists)
    tl.store(sample + grid.columns * SLOPE_V, plane[1] / fy, exists)
    tl.store(sample + grid.columns * OBJECT, objects.to(tl.float32, bitcast=True), exists)
    tl.store(sample + grid.columns * VOXEL_M, voxel_m, exists)
    tl.store(sample + grid.columns * VOXEL_SHARE, voxel_m * length(plane), exists)


@triton.jit
def _is_jump(grid: Lattice, sample: tl.tensor, neighbor: tl.tensor, slope: tl.constexpr) -> tl.tensor:
    """Tell where a silhouette lies between samples and the next along the axis of the field `slope`."""
    first, second = tl.load(sample), tl.load(neighbor)
    # At a crease, the change lies between those that the two planes predict.
    spacing = (1 << grid.shift).to(tl.float32)
    first_error = tl.load(sample + grid.columns * slope) * spacing + (first - second)
    second_error = tl.load(neighbor + grid.columns * slope) * spacing + (first - second)
    tolerance = tl.load(sample + grid.columns * VOXEL_M) * JUMP_VOXELS * first * second
    is_jump = tl.minimum(first_error, second_error) > tolerance
    is_jump |= tl.maximum(first_error, second_error) < -tolerance
    is_large = tl.abs(second - first) > tl.maximum(first, second) * _JUMP_SHARE
    is_jump |= is_large & (tl.abs(first_error - second_error) > tolerance)
    return is_jump | (load_int(sample + grid.columns * OBJECT) != load_int(neighbor + grid.columns * OBJECT))


@gpu_kernel
def mark_cuts(count: int, tables: SurfaceTables, view_count: int, BLOCK: tl.constexpr) -> None:
    """Fill in the keys. No window reads bit 0 in a lattice's last row or column."""
    item, exists = program_items(count, BLOCK)
    number, index = _locate_sample(tables, view_count, item)
    view = view_record(tables, number)
    grid = lattice_of(tables, view)
    column, row = index % grid.columns, index // grid.columns
    next_column = tl.minimum(column + 1, grid.columns - 1)
    next_row = tl.minimum(row + 1, tl.load(view + LATTICE_ROWS) - 1)
    top_left, top_right = sample_at(grid, column, row), sample_at(grid, next_column, row)
    bottom_left, bottom_right = sample_at(grid, column, next_row), sample_at(grid, next_column, next_row)
    is_cut = _is_jump(grid, top_left, top_right, SLOPE_U) | _is_jump(grid, bottom_left, bottom_right, SLOPE_U)
    is_cut |= _is_jump(grid, top_left, bottom_left, SLOPE_V) | _is_jump(
        grid, top_right, bottom_right, SLOPE_V
    )
    key = load_int(top_left) & _KEY_BITS | is_cut.to(tl.int32)
    tl.store(top_left + grid.columns * KEY, key.to(tl.float32, bitcast=True), exists)
