"""Reads a lattice at any pixel, as `surface.camera.cells` does. Each pixel scans its own window."""

from typing import NamedTuple

import triton
import triton.language as tl

from tickcam.render.gpu.layers import ViewTables, locate
from tickcam.render.gpu.records import load_int
from tickcam.render.gpu.surface.lattice import (
    FIELDS,
    KEY,
    OBJECT,
    SLOPE_U,
    SLOPE_V,
    VOXEL_M,
    VOXEL_SHARE,
    Lattice,
    lattice_of,
    sample_at,
)
from tickcam.render.gpu.surface.tables import LEFT, TOP, SurfaceTables, view_record
from tickcam.render.gpu.vectors import clamp, lerp
from tickcam.render.surface.camera.cells import WINDOW
from tickcam.render.surface.camera.lattice import WINDOW_BEFORE


def _cells_within(radius: int) -> tl.constexpr:
    """Return a bit for each place of a window that is this near to the pixel's own cell."""
    places = range(WINDOW_BEFORE - radius, WINDOW_BEFORE + radius + 1)
    return tl.constexpr(sum(1 << row * WINDOW + column for row in places for column in places))


_WINDOW = tl.constexpr(WINDOW)
_BEFORE = tl.constexpr(WINDOW_BEFORE)
_OWN_CELL, _CELLS_BESIDE, _CELLS_NEAR = map(_cells_within, (0, 1, WINDOW_BEFORE))


class Pixel(NamedTuple):
    number: tl.tensor  # Its view's.
    view: tl.tensor  # That view's record.
    u: tl.tensor  # These two are int32, in the whole image.
    v: tl.tensor


class Surface(NamedTuple):
    """A surface at a pixel. The fields are as in a lattice."""

    inverse_depth: tl.tensor
    object: tl.tensor
    voxel_m: tl.tensor
    voxel_share: tl.tensor


class Window(NamedTuple):
    mesh: Surface  # A cut cell has its closest sample's plane.
    nearest: Surface
    farthest: Surface
    is_beside_cut: tl.tensor
    is_near_cut: tl.tensor


@triton.jit
def pixel_at(views: ViewTables, tables: SurfaceTables, item: tl.tensor) -> Pixel:
    number, column, row = locate(views, item)
    view = view_record(tables, number)
    return Pixel(number, view, column + tl.load(view + LEFT), row + tl.load(view + TOP))


@triton.jit
def select_surface(mask: tl.tensor, a: Surface, b: Surface) -> Surface:
    return Surface(
        tl.where(mask, a.inverse_depth, b.inverse_depth),
        tl.where(mask, a.object, b.object),
        tl.where(mask, a.voxel_m, b.voxel_m),
        tl.where(mask, a.voxel_share, b.voxel_share),
    )


@triton.jit
def _surface(grid: Lattice, sample: tl.tensor, inverse_depth: tl.tensor) -> Surface:
    return Surface(
        inverse_depth,
        load_int(sample + grid.columns * OBJECT),
        tl.load(sample + grid.columns * VOXEL_M),
        tl.load(sample + grid.columns * VOXEL_SHARE),
    )


@triton.jit
def _extrapolate(
    grid: Lattice, sample: tl.tensor, inverse_depth: tl.tensor, du: tl.tensor, dv: tl.tensor
) -> tl.tensor:
    """Go (du, dv) pixels along a sample's plane, but not without limit, since it may be edge-on."""
    along_u = tl.load(sample + grid.columns * SLOPE_U) * du
    along_v = tl.load(sample + grid.columns * SLOPE_V) * dv
    return clamp(inverse_depth + along_v + along_u, inverse_depth * 0.5, inverse_depth * 2.0)


@triton.jit
def _extended(
    grid: Lattice, sample: tl.tensor, inverse_depth: tl.tensor, du: tl.tensor, dv: tl.tensor, down: tl.tensor
) -> tl.tensor:
    """Extend a plane to a pixel that is the share `down` below a cell's top, which is (du, dv) away."""
    top = _extrapolate(grid, sample, inverse_depth, du, dv)
    return lerp(top, _extrapolate(grid, sample, inverse_depth, du, dv + (1 << grid.shift)), down)


@triton.jit
def _scan_window(grid: Lattice, corner: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return the places of the nearest and the farthest sample, and a bit for each place with a cut cell."""
    greatest = tl.zeros(corner.shape, tl.int32)
    least = greatest + (2**31 - 1)
    cuts = tl.zeros(corner.shape, tl.int64)
    stride = grid.columns * FIELDS
    first_key = corner + (grid.columns * KEY - stride * _BEFORE - _BEFORE)
    for row in range(_WINDOW):
        keys = first_key + stride * row
        row_cuts = tl.zeros(corner.shape, tl.int32)
        for column in tl.static_range(_WINDOW):
            key = load_int(keys + column)
            row_cuts |= (key & 1) << column
            key = key & -2 | (row * _WINDOW + column)
            greatest = tl.maximum(greatest, key)
            least = tl.minimum(least, key)
        cuts |= row_cuts.to(tl.int64) << (row * _WINDOW)
    return greatest % (_WINDOW * _WINDOW), least % (_WINDOW * _WINDOW), cuts


@triton.jit
def _window_sample(
    grid: Lattice, corner: tl.tensor, place: tl.tensor, du: tl.tensor, down: tl.tensor
) -> Surface:
    """Extend the plane of one of the window's samples to the cell's corner, and from there to the pixel."""
    columns, rows = place % _WINDOW - _BEFORE, place // _WINDOW - _BEFORE
    sample = corner + (rows * FIELDS * grid.columns + columns)
    spacing = 1 << grid.shift
    at_corner = _extrapolate(grid, sample, tl.load(sample), -columns * spacing, -rows * spacing)
    return _surface(grid, sample, _extended(grid, sample, at_corner, du, 0, down))


@triton.jit
def window_at(tables: SurfaceTables, pixel: Pixel) -> Window:
    grid = lattice_of(tables, pixel.view)
    spacing = 1 << grid.shift
    du, dv = pixel.u & (spacing - 1), pixel.v & (spacing - 1)
    across, down = du.to(tl.float32) / spacing, dv.to(tl.float32) / spacing
    corner = sample_at(
        grid, (pixel.u >> grid.shift) - grid.first_column, (pixel.v >> grid.shift) - grid.first_row
    )
    nearest_place, farthest_place, cuts = _scan_window(grid, corner)

    stride = grid.columns * FIELDS
    upper = lerp(tl.load(corner), tl.load(corner + 1), across)
    lower = lerp(tl.load(corner + stride), tl.load(corner + stride + 1), across)
    is_cut = cuts & _OWN_CELL != 0
    column = (is_cut & (2 * du > spacing)).to(tl.int32)
    row = (is_cut & (2 * dv > spacing)).to(tl.int32)
    closest = corner + (row * stride + column)
    extended = _extended(grid, closest, tl.load(closest), du - column * spacing, -row * spacing, down)
    return Window(
        _surface(grid, closest, tl.where(is_cut, extended, lerp(upper, lower, down))),
        _window_sample(grid, corner, nearest_place, du, down),
        _window_sample(grid, corner, farthest_place, du, down),
        cuts & _CELLS_BESIDE != 0,
        cuts & _CELLS_NEAR != 0,
    )
