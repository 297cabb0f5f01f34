"""Reads a lattice at any pixel: the mesh there, and the surfaces on both sides of a silhouette nearby.

A *cell* lies between four samples. It is *cut* if a silhouette passes between them. In any other, inverse
depth is bilinear, which is exact on a plane. A *band* is the pixels of some rows of cells.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline
from tickcam.render.kernels.pointers import Record, floats_at, ints_at
from tickcam.render.kernels.simd import LANES, Vector, emit_call, fma
from tickcam.render.surface.camera.lattice import (
    FIELDS,
    INVERSE_DEPTH,
    OBJECT,
    SLOPE_U,
    SLOPE_V,
    VOXEL_M,
    VOXEL_SHARE,
    WINDOW_AFTER,
    WINDOW_BEFORE,
)

BAND_CELLS = 16
# Two planes that are further apart along a ray than this many voxels are two surfaces.
JUMP_VOXELS = 1.5
# A face that is seen edge-on has a slope that explains any jump, so slopes excuse none past this share.
JUMP_SHARE = 0.1
WINDOW = WINDOW_BEFORE + 1 + WINDOW_AFTER

# The cell table is float32 of shape (BAND_CELLS, _CELL_FIELDS, columns). Its first field has the bits of the
# flags. Near a cut, the planes of the window's nearest and farthest sample follow, at the cell's corner.
_FLAGS, _NEAREST, _FARTHEST, _CELL_FIELDS = 0, 1, 1 + FIELDS, 1 + 2 * FIELDS
_CUT, _BESIDE_CUT, _NEAR_CUT = 1, 2, 4  # The cell is cut; it or a neighbour is; a cell of its window is.
# The row table is int32. For each sample it has what its window's row gives, and whether its cell is cut.
_GREATEST_KEY, _LEAST_KEY, _HAS_CUT, _IS_CUT, _ROW_FIELDS = range(5)
PLACE_BITS = 6  # A key is the bits of an inverse depth, with its sample's place in the window in the lowest.


class LatticeBand(NamedTuple):
    samples: np.ndarray  # The whole lattice, flat.
    columns: int  # These four are as in `SURFACE_VIEW`.
    shift: int
    first_column: int
    first_row: int
    top: int  # In pixels of the whole image.
    bottom: int  # Exclusive.
    cells: np.ndarray  # These two are the tables, flat.
    rows: np.ndarray


class SpanSurface(NamedTuple):
    """A surface at each pixel of a span. The fields are as in a lattice."""

    inverse_depths: Vector
    objects: Vector
    voxels_m: Vector
    voxel_shares: Vector


class SpanPlanes(NamedTuple):
    """A surface in the cells of a span's pixels, which the spans below share down to the next samples."""

    top: SpanSurface
    slopes_v: Vector


class SpanCells(NamedTuple):
    at: int  # In the lattice, of the first cell's top left sample.
    table_at: int
    du: Vector  # In pixels, from each pixel's top left sample.
    bilinear: SpanPlanes  # The mesh, where no cell is cut.
    is_cut: Vector
    is_beside_cut: Vector
    is_near_cut: Vector


class Silhouettes(NamedTuple):
    """The planes of a span's cells where any is near a cut."""

    upper: SpanPlanes  # The mesh, in the cells' upper and lower half. A cut cell has its closest sample's.
    lower: SpanPlanes
    nearest: SpanPlanes  # Of each window. These two are valid only near a cut.
    farthest: SpanPlanes


def band_count(layout_rows: int) -> int:
    return -(-(layout_rows - WINDOW + 1) // BAND_CELLS)


@inline
def allocate_tables(views: np.ndarray) -> np.ndarray:
    """Return the scratch memory for one band of any of the views."""
    columns = 0
    for view in views:
        columns = max(columns, view.lattice_columns)
    return np.empty(
        (BAND_CELLS * _CELL_FIELDS + (BAND_CELLS + WINDOW) * _ROW_FIELDS + 2) * columns, np.float32
    )


@inline
def band_at(view: Record, number: int, tables: np.ndarray) -> LatticeBand:
    """Return a view's nth band, with its tables still to fill. Past the last one, a band has no rows."""
    first_cell = (view.top >> view.shift) + number * BAND_CELLS
    top = max(first_cell << view.shift, view.top)
    bottom = min((first_cell + BAND_CELLS) << view.shift, view.top + view.rows)
    columns = view.lattice_columns
    cells = floats_at(tables.ctypes.data)
    rows = ints_at(tables.ctypes.data + 4 * (BAND_CELLS * _CELL_FIELDS + 1) * columns)
    samples = floats_at(view.lattice)
    return LatticeBand(
        samples, columns, view.shift, view.first_column, view.first_row, top, bottom, cells, rows
    )


@inline
def _is_jump(band: LatticeBand, at: int, step: int, slope: int) -> Vector:
    """Tell where a silhouette lies between eight samples and those that are `step` floats further."""
    samples, columns = band.samples, band.columns
    first = simd.load(samples, at, LANES)
    second = simd.load(samples, at + step, LANES)
    # At a crease, the change lies between those that the two planes predict.
    spacing = 1 << band.shift
    first_error = fma(simd.load(samples, at + slope * columns, LANES), spacing, first - second)
    second_error = fma(simd.load(samples, at + step + slope * columns, LANES), spacing, first - second)
    tolerance = simd.load(samples, at + VOXEL_M * columns, LANES) * JUMP_VOXELS * first * second
    is_jump = simd.minimum(first_error, second_error) > tolerance
    is_jump |= simd.maximum(first_error, second_error) < -tolerance
    is_large = abs(second - first) > simd.maximum(first, second) * JUMP_SHARE
    is_jump |= is_large & (abs(first_error - second_error) > tolerance)
    objects = simd.as_int(simd.load(samples, at + OBJECT * columns, LANES))
    return is_jump | (objects != simd.as_int(simd.load(samples, at + step + OBJECT * columns, LANES)))


@inline
def _flags_reaching(place: int) -> int:
    """Return the flags that a cell passes to the middle of a window, from a place along its row or column."""
    distance = abs(place - WINDOW_BEFORE)
    return _NEAR_CUT | _BESIDE_CUT * (distance <= 1) | _CUT * (distance == 0)


@inline
def _fill_row(band: LatticeBand, start: int, table_start: int, has_cells: bool) -> None:
    """Fill one row of the row table, from the samples at `start`."""
    columns = band.columns
    stride = FIELDS * columns
    for column in range(0, columns * has_cells, LANES):
        at = start + column
        is_cut = _is_jump(band, at, 1, SLOPE_U) | _is_jump(band, at + stride, 1, SLOPE_U)
        is_cut |= _is_jump(band, at, stride, SLOPE_V) | _is_jump(band, at + 1, stride, SLOPE_V)
        flags = simd.where(is_cut, simd.full(_CUT | _BESIDE_CUT | _NEAR_CUT, LANES), 0)
        simd.store(band.rows, table_start + _IS_CUT * columns + column, flags)
    for column in range(0, columns - WINDOW + 1, LANES):
        greatest = has_cut = simd.full(0, LANES)
        least = simd.full(2**31 - 1, LANES)
        for place in range(WINDOW):
            keys = simd.as_int(simd.load(band.samples, start + column + place, LANES)) & -(1 << PLACE_BITS)
            greatest = simd.maximum(keys | place, greatest)
            least = simd.minimum(keys | place, least)
        for place in range(WINDOW - 1):
            is_cut = simd.load(band.rows, table_start + _IS_CUT * columns + column + place, LANES)
            has_cut |= is_cut & _flags_reaching(place)
        at = table_start + WINDOW_BEFORE + column
        simd.store(band.rows, at + _GREATEST_KEY * columns, greatest)
        simd.store(band.rows, at + _LEAST_KEY * columns, least)
        simd.store(band.rows, at + _HAS_CUT * columns, has_cut)


@inline
def _store_planes(band: LatticeBand, at: int, keys: Vector, table_at: int) -> None:
    """Copy the samples that the keys name, in the windows of the eight from `at` on, to the cell table."""
    columns = band.columns
    across = (keys & WINDOW - 1) - WINDOW_BEFORE
    down = (keys >> 3 & WINDOW - 1) - WINDOW_BEFORE
    indices = down * (FIELDS * columns) + across + simd.arange(LANES)
    for field in range(FIELDS):
        values = simd.gather(floats_at(band.samples.ctypes.data + 4 * (at + field * columns)), indices)
        simd.store(band.cells, table_at + field * columns, values)
    spacing = 1 << band.shift
    inverse_depths = simd.load(band.cells, table_at + INVERSE_DEPTH * columns, LANES)
    slopes_u = simd.load(band.cells, table_at + SLOPE_U * columns, LANES)
    slopes_v = simd.load(band.cells, table_at + SLOPE_V * columns, LANES)
    du, dv = simd.to_float(across * -spacing), simd.to_float(down * -spacing)
    simd.store(band.cells, table_at, _extrapolate(inverse_depths, slopes_u, slopes_v, du, dv))


@inline
def fill_tables(band: LatticeBand) -> None:
    columns = band.columns
    stride = FIELDS * columns
    row_stride = _ROW_FIELDS * columns
    first_row = (band.top >> band.shift) - band.first_row
    count = ((band.bottom - 1) >> band.shift) - (band.top >> band.shift) + 1
    for row in range(count + WINDOW - 1):
        _fill_row(
            band, (first_row - WINDOW_BEFORE + row) * stride, row * row_stride, row < count + WINDOW - 2
        )
    for row in range(count):
        for column in range(WINDOW_BEFORE, columns - WINDOW_AFTER, LANES):
            at = row * row_stride + column
            has_cut = simd.full(0, LANES)
            for place in range(WINDOW - 1):
                flags = simd.load(band.rows, at + place * row_stride + _HAS_CUT * columns, LANES)
                has_cut |= flags & _flags_reaching(place)
            table_at = row * _CELL_FIELDS * columns + column
            simd.store(band.cells, table_at + _FLAGS * columns, simd.as_float(has_cut))
            if not simd.bitmask(has_cut != 0):
                continue
            greatest = simd.full(0, LANES)
            least = simd.full(2**31 - 1, LANES)
            for place in range(WINDOW):
                keys_at = at + place * row_stride
                keys = simd.load(band.rows, keys_at + _GREATEST_KEY * columns, LANES)
                greatest = simd.maximum(keys | place * WINDOW, greatest)
                keys = simd.load(band.rows, keys_at + _LEAST_KEY * columns, LANES)
                least = simd.minimum(keys | place * WINDOW, least)
            sample_at = (first_row + row) * stride + column
            _store_planes(band, sample_at, greatest, table_at + _NEAREST * columns)
            _store_planes(band, sample_at, least, table_at + _FARTHEST * columns)


@intrinsic
def _permute(typing: Any, vector: Any, lanes: Any) -> Any:
    """Pick a vector's lanes by a vector of indices. LLVM does not always find VPERMPS by itself."""

    def emit(context: Any, builder: Any, called: Any, args: Any) -> Any:
        if "+avx2" in context.codegen().magic_tuple()[2].split(","):
            return emit_call(builder, "llvm.x86.avx2.permps", vector.llvm, args)
        result = vector.llvm(None)
        for lane in map(cgutils.int32_t, range(vector.count)):
            picked = builder.extract_element(args[0], builder.extract_element(args[1], lane))
            result = builder.insert_element(result, picked, lane)
        return result

    return vector(vector, lanes), emit


@inline
def _load_per_cell(array: np.ndarray, at: int, shift: int) -> Vector:
    """Load a value for each pixel of a span, from one for each of its cells."""
    return _permute(simd.load(array, at, LANES), simd.arange(LANES) >> shift)


@inline
def _load_surface(band: LatticeBand, array: np.ndarray, at: int, inverse_depths: Vector) -> SpanSurface:
    return SpanSurface(
        inverse_depths,
        simd.as_int(_load_per_cell(array, at + OBJECT * band.columns, band.shift)),
        _load_per_cell(array, at + VOXEL_M * band.columns, band.shift),
        _load_per_cell(array, at + VOXEL_SHARE * band.columns, band.shift),
    )


@inline
def load_cells(band: LatticeBand, x: int, y: int) -> SpanCells:
    samples, columns, shift = band.samples, band.columns, band.shift
    column = (x >> shift) - band.first_column
    at = ((y >> shift) - band.first_row) * FIELDS * columns + column
    table_at = ((y >> shift) - (band.top >> shift)) * _CELL_FIELDS * columns + column
    du = simd.to_float(simd.arange(LANES) & (1 << shift) - 1)
    per_spacing = f32(1) / f32(1 << shift)
    upper = _load_per_cell(samples, at, shift)
    upper = fma(_load_per_cell(samples, at + 1, shift) - upper, du * per_spacing, upper)
    lower = _load_per_cell(samples, at + FIELDS * columns, shift)
    lower = fma(_load_per_cell(samples, at + FIELDS * columns + 1, shift) - lower, du * per_spacing, lower)
    flags = simd.as_int(_load_per_cell(band.cells, table_at + _FLAGS * columns, shift))
    bilinear = SpanPlanes(_load_surface(band, samples, at, upper), (lower - upper) * per_spacing)
    return SpanCells(
        at, table_at, du, bilinear, flags & _CUT != 0, flags & _BESIDE_CUT != 0, flags & _NEAR_CUT != 0
    )


@inline
def select_surface(mask: Vector, a: SpanSurface, b: SpanSurface) -> SpanSurface:
    return SpanSurface(
        simd.where(mask, a.inverse_depths, b.inverse_depths),
        simd.where(mask, a.objects, b.objects),
        simd.where(mask, a.voxels_m, b.voxels_m),
        simd.where(mask, a.voxel_shares, b.voxel_shares),
    )


@inline
def _extrapolate(
    inverse_depths: Vector, slopes_u: Vector, slopes_v: Vector, du: Vector, dv: Vector
) -> Vector:
    """Extend a sample's plane, but not without limit, since it may be edge-on."""
    extended = fma(slopes_u, du, fma(slopes_v, dv, inverse_depths))
    return simd.clamp(extended, inverse_depths * 0.5, inverse_depths * 2.0)


@inline
def _select_planes(mask: Vector, a: SpanPlanes, b: SpanPlanes) -> SpanPlanes:
    return SpanPlanes(select_surface(mask, a.top, b.top), simd.where(mask, a.slopes_v, b.slopes_v))


@inline
def _extended_planes(band: LatticeBand, array: np.ndarray, at: int, du: Vector, dv: int) -> SpanPlanes:
    """Load planes, and extend them over cells whose top pixels lie (du, dv) from their samples."""
    inverse_depths = _load_per_cell(array, at + INVERSE_DEPTH * band.columns, band.shift)
    slopes_u = _load_per_cell(array, at + SLOPE_U * band.columns, band.shift)
    slopes_v = _load_per_cell(array, at + SLOPE_V * band.columns, band.shift)
    spacing = 1 << band.shift
    top = _extrapolate(inverse_depths, slopes_u, slopes_v, du, dv)
    bottom = _extrapolate(inverse_depths, slopes_u, slopes_v, du, dv + spacing)
    return SpanPlanes(_load_surface(band, array, at, top), (bottom - top) * (f32(1) / f32(spacing)))


@inline
def _closest_planes(band: LatticeBand, cells: SpanCells, row: int) -> SpanPlanes:
    """Return the mesh, with the closer sample of each cut cell's upper (0) or lower (1) row."""
    spacing = 1 << band.shift
    at = cells.at + row * FIELDS * band.columns
    left = _extended_planes(band, band.samples, at, cells.du, -row * spacing)
    right = _extended_planes(band, band.samples, at + 1, cells.du - spacing, -row * spacing)
    return _select_planes(cells.is_cut, _select_planes(cells.du * 2.0 > spacing, right, left), cells.bilinear)


@inline
def load_silhouettes(band: LatticeBand, cells: SpanCells) -> Silhouettes:
    upper = lower = cells.bilinear
    if band.shift and simd.bitmask(cells.is_cut):
        upper = _closest_planes(band, cells, 0)
        lower = _closest_planes(band, cells, 1)
    nearest = _extended_planes(band, band.cells, cells.table_at + _NEAREST * band.columns, cells.du, 0)
    farthest = _extended_planes(band, band.cells, cells.table_at + _FARTHEST * band.columns, cells.du, 0)
    return Silhouettes(upper, lower, nearest, farthest)


@inline
def surface_at(band: LatticeBand, planes: SpanPlanes, y: int) -> SpanSurface:
    """Return the planes at a row of pixels within their cells."""
    inverse_depths, objects, voxels_m, voxel_shares = planes.top
    dv = y & (1 << band.shift) - 1
    return SpanSurface(fma(planes.slopes_v, dv, inverse_depths), objects, voxels_m, voxel_shares)


@inline
def mesh_at(band: LatticeBand, silhouettes: Silhouettes, y: int) -> SpanSurface:
    spacing = 1 << band.shift
    return surface_at(band, silhouettes.lower if 2 * (y & spacing - 1) > spacing else silhouettes.upper, y)
