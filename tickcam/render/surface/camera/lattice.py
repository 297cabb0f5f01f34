"""The meshes as a view sees them: planes sampled on a lattice of its pixels, and read at any pixel.

A *cell* lies between four samples. It is *cut* if a silhouette passes between them; in any other, inverse
depth is bilinear, which is exact on a plane. A cell's *window* is the 4x4 samples around it. Pixels are read
in *spans*, eight of a row. Samples, packets and spans are fixed to the whole image, so that no pixel depends
on the rectangle.
"""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import intrinsic

from tickcam.render.backend import View
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import Record, borrow, floats_at, stack_alloc
from tickcam.render.kernels.simd import LANES, Vector, emit_shuffle, fma
from tickcam.render.kernels.threads import next_task
from tickcam.render.rays.traversal import STACK_MAX
from tickcam.render.surface.camera.packets import (
    SETUP_FLOATS,
    MeshPlanes,
    RayPacket,
    TraceScratch,
    trace_packet,
)
from tickcam.render.surface.camera.tables import list_in_rows

# A lattice is float32 of shape (rows, FIELDS, columns), with the fields of `MeshPlanes`.
INVERSE_DEPTH, SLOPE_U, SLOPE_V, VOXEL_M, OBJECT, FIELDS = range(6)
PADDING_FLOATS = 2 * LANES  # After the last lattice, since a vector may start at any sample.
PACKET_SIDE = 4
_PACKET_RAYS = PACKET_SIDE**2
BAND_ROWS = 32  # The rows of pixels in one task.
WINDOW_SAMPLES = 16
CUT, NEAR_CUT = 1, 2  # A cell's flags. The second says that a cell of its window is cut.

# Two planes that are further apart along a ray than this many voxels are two surfaces.
JUMP_VOXELS = 1.5
# A face that is seen edge-on has a slope that explains any jump, so slopes excuse none past this share.
_JUMP_SHARE = 0.1


class LatticeLayout(NamedTuple):
    """The fields of `SURFACE_VIEW` that place a lattice."""

    shift: int
    first_column: int
    first_row: int
    columns: int
    rows: int


def lattice_layout(view: View, shift: int) -> LatticeLayout:
    """Cover the window of each pixel of the rectangle's spans with whole packets. One starts at -1."""
    left, top, columns, rows = view.rect
    first_column, column_count = _packet_range(left & -LANES, (left + columns - 1) | LANES - 1, shift)
    first_row, row_count = _packet_range(top, top + rows - 1, shift)
    return LatticeLayout(shift, first_column, first_row, column_count, row_count)


def _packet_range(first_px: int, last_px: int, shift: int) -> tuple[int, int]:
    start = (first_px >> shift) & -PACKET_SIDE
    stop = ((last_px >> shift) + 3 + PACKET_SIDE) & -PACKET_SIDE
    return start - 1, stop - start


@inline
def _store_packet(lattice: np.ndarray, at: int, stride: int, values: Vector) -> None:
    upper, lower = simd.split(values)
    for row, quad in enumerate((*simd.split(upper), *simd.split(lower))):
        simd.store(lattice, at + row * stride, quad)


@kernel
def trace_lattices(counter: np.ndarray, views: np.ndarray, surfaces: np.ndarray, packet_rows: int) -> None:
    """Fill each view's lattice, of at most `packet_rows` rows of packets. A task is one such row."""
    views, surfaces = borrow((views, surfaces))
    setup = numba.carray(stack_alloc(numba.float32, SETUP_FLOATS), SETUP_FLOATS)
    scratch = TraceScratch(stack_alloc(numba.int64, STACK_MAX), setup)
    indices = np.empty(surfaces.shape[1], np.int64)
    lanes = simd.arange(_PACKET_RAYS)
    while True:
        number, packet_row = divmod(next_task(counter), packet_rows)
        if number >= len(views):
            break
        view = views[number]
        row = packet_row * PACKET_SIDE
        if row >= view.lattice_rows:
            continue
        spacing = 1 << view.shift
        half = f32(spacing * (PACKET_SIDE - 1) / 2)
        du = simd.to_float((lanes & 3) * spacing) - half
        dv = simd.to_float((lanes >> 2) * spacing) - half
        top = (view.first_row + row) * spacing
        listed = borrow(list_in_rows(surfaces[number], top, top + PACKET_SIDE * spacing, indices))
        lattice = floats_at(view.lattice)
        columns = view.lattice_columns
        stride = FIELDS * columns
        for column in range(0, columns, PACKET_SIDE):
            packet = RayPacket(
                f32((view.first_column + column) * spacing) + half, f32(top) + half, half, half, du, dv
            )
            planes = trace_packet(surfaces[number], listed, view, packet, scratch)
            at = row * stride + column
            _store_packet(lattice, at + INVERSE_DEPTH * columns, stride, planes.inverse_depths)
            _store_packet(lattice, at + SLOPE_U * columns, stride, planes.slopes_u)
            _store_packet(lattice, at + SLOPE_V * columns, stride, planes.slopes_v)
            _store_packet(lattice, at + VOXEL_M * columns, stride, planes.voxels_m)
            _store_packet(lattice, at + OBJECT * columns, stride, simd.as_float(planes.objects))


class LatticeBand(NamedTuple):
    """Some rows of a view's pixels, with the flags of their cells."""

    samples: np.ndarray  # The whole lattice, flat.
    columns: int  # Of the lattice.
    shift: int
    first_column: int
    first_row: int
    top: int  # In pixels of the whole image.
    bottom: int  # Exclusive.
    flags: np.ndarray  # Flat int32: `columns` for each row of cells, from that of `top` on.


@inline
def flag_capacity(views: np.ndarray) -> int:
    """Return the length of the scratch array that `load_band` needs."""
    columns = 0
    for view in views:
        columns = max(columns, view.lattice_columns)
    return 2 * (BAND_ROWS + 3) * (columns + LANES)


@inline
def _is_jump(
    samples: np.ndarray, at: int, step: int, slope_offset: int, columns: int, spacing: int
) -> Vector:
    """Tell where a silhouette lies between eight samples and those that are `step` floats further."""
    first = simd.load(samples, at, LANES)
    second = simd.load(samples, at + step, LANES)
    # At a crease, the change lies between those that the two planes predict.
    first_error = simd.load(samples, at + slope_offset, LANES) * spacing - (second - first)
    second_error = simd.load(samples, at + step + slope_offset, LANES) * spacing - (second - first)
    tolerance = simd.load(samples, at + VOXEL_M * columns, LANES) * JUMP_VOXELS * first * second
    is_jump = simd.minimum(first_error, second_error) > tolerance
    is_jump |= simd.maximum(first_error, second_error) < -tolerance
    is_large = abs(second - first) > simd.maximum(first, second) * _JUMP_SHARE
    is_jump |= is_large & (abs(first_error - second_error) > tolerance)
    objects = simd.as_int(simd.load(samples, at + OBJECT * columns, LANES))
    return is_jump | (objects != simd.as_int(simd.load(samples, at + step + OBJECT * columns, LANES)))


@inline
def load_band(view: Record, band: int, scratch: np.ndarray) -> LatticeBand:
    """Find the flags of a view's nth band. Past the last one, a band has no rows."""
    start = (view.top & -BAND_ROWS) + band * BAND_ROWS
    top = max(start, view.top)
    bottom = min(start + BAND_ROWS, view.top + view.rows)
    samples = floats_at(view.lattice)
    columns = view.lattice_columns
    stride = FIELDS * columns
    spacing = 1 << view.shift
    first_row = (top >> view.shift) - view.first_row
    rows = ((bottom - 1) >> view.shift) - (top >> view.shift) + 1 if top < bottom else -2
    cuts = scratch[len(scratch) // 2 :]  # With a row more on each side.
    for row in range(rows + 2):
        for column in range(0, columns, LANES):
            at = (first_row + row - 1) * stride + column
            is_cut = _is_jump(samples, at, 1, SLOPE_U * columns, columns, spacing)
            is_cut |= _is_jump(samples, at + stride, 1, SLOPE_U * columns, columns, spacing)
            is_cut |= _is_jump(samples, at, stride, SLOPE_V * columns, columns, spacing)
            is_cut |= _is_jump(samples, at + 1, stride, SLOPE_V * columns, columns, spacing)
            simd.store(cuts, row * columns + column, simd.where(is_cut, simd.full(CUT, LANES), 0))
    for at in range(1, rows * columns, LANES):
        near = simd.full(0, LANES)
        for row in range(3):
            for column in range(-1, 2):
                near |= simd.load(cuts, at + row * columns + column, LANES)
        simd.store(scratch, at, simd.load(cuts, at + columns, LANES) + near * NEAR_CUT)
    return LatticeBand(samples, columns, view.shift, view.first_column, view.first_row, top, bottom, scratch)


def _lane_repeater(times: int) -> Any:
    @intrinsic
    def repeat_lanes(typing: Any, vector: Any) -> Any:
        picks = [lane // times for lane in range(vector.count)]
        return vector(vector), lambda _, builder, __, args: emit_shuffle(builder, picks, *args)

    return repeat_lanes


_repeat_twice = _lane_repeater(2)
_repeat_four_times = _lane_repeater(4)


@inline
def _load_per_cell(array: np.ndarray, at: int, shift: int) -> Vector:
    """Load a value for each pixel of a span, from one for each of its cells."""
    values = simd.load(array, at, LANES)
    if shift == 2:
        return _repeat_four_times(values)
    return _repeat_twice(values) if shift else values


class SpanCells(NamedTuple):
    """The cells of a span's pixels, which the spans below it share down to the next row of samples."""

    at: int  # The index of the first cell's top left sample.
    du: Vector  # In pixels, from each pixel's top left sample.
    upper: Vector  # Inverse depths along the cells' upper edge.
    change: Vector  # Per row of pixels.
    voxels_m: Vector
    objects: Vector
    is_cut: Vector
    is_near_cut: Vector


@inline
def load_cells(band: LatticeBand, x: int, y: int) -> SpanCells:
    samples, columns, shift = band.samples, band.columns, band.shift
    column = (x >> shift) - band.first_column
    at = ((y >> shift) - band.first_row) * FIELDS * columns + column
    du = simd.to_float(simd.arange(LANES) & (1 << shift) - 1)
    per_pixel = f32(1) / f32(1 << shift)
    upper = _load_per_cell(samples, at, shift)
    upper = fma(_load_per_cell(samples, at + 1, shift) - upper, du * per_pixel, upper)
    lower = _load_per_cell(samples, at + FIELDS * columns, shift)
    lower = fma(_load_per_cell(samples, at + FIELDS * columns + 1, shift) - lower, du * per_pixel, lower)
    flags = _load_per_cell(band.flags, ((y >> shift) - (band.top >> shift)) * columns + column, shift)
    return SpanCells(
        at,
        du,
        upper,
        (lower - upper) * per_pixel,
        _load_per_cell(samples, at + VOXEL_M * columns, shift),
        simd.as_int(_load_per_cell(samples, at + OBJECT * columns, shift)),
        flags & CUT != 0,
        flags & NEAR_CUT != 0,
    )


class SpanSurface(NamedTuple):
    """A surface at each pixel of a span. The fields are as in `MeshPlanes`."""

    inverse_depths: Vector
    voxels_m: Vector
    objects: Vector


@inline
def select_surface(mask: Vector, a: SpanSurface, b: SpanSurface) -> SpanSurface:
    return SpanSurface(
        simd.where(mask, a.inverse_depths, b.inverse_depths),
        simd.where(mask, a.voxels_m, b.voxels_m),
        simd.where(mask, a.objects, b.objects),
    )


@inline
def _extrapolate(inverse_depths: Vector, slopes_u: Vector, slopes_v: Vector, du: Vector, dv: float) -> Vector:
    """Extend a sample's plane, but not without limit, since it may be edge-on."""
    extended = fma(slopes_u, du, fma(slopes_v, dv, inverse_depths))
    return simd.clamp(extended, inverse_depths * 0.5, inverse_depths * 2.0)


@inline
def _load_planes(band: LatticeBand, at: int) -> MeshPlanes:
    return MeshPlanes(
        _load_per_cell(band.samples, at + INVERSE_DEPTH * band.columns, band.shift),
        _load_per_cell(band.samples, at + SLOPE_U * band.columns, band.shift),
        _load_per_cell(band.samples, at + SLOPE_V * band.columns, band.shift),
        _load_per_cell(band.samples, at + VOXEL_M * band.columns, band.shift),
        simd.as_int(_load_per_cell(band.samples, at + OBJECT * band.columns, band.shift)),
    )


@inline
def sample_surface(band: LatticeBand, cells: SpanCells, column: int, row: int, dv: int) -> SpanSurface:
    """Return the plane of one sample of each pixel's window, at the pixel. `column` and `row` are -1 to 2.

    `dv` is the span's row within its cells.
    """
    planes = _load_planes(band, cells.at + row * FIELDS * band.columns + column)
    du = cells.du - (column << band.shift)
    extended = _extrapolate(
        planes.inverse_depths, planes.slopes_u, planes.slopes_v, du, dv - (row << band.shift)
    )
    return SpanSurface(extended, planes.voxels_m, planes.objects)


@inline
def mesh_surface(band: LatticeBand, cells: SpanCells, dv: int) -> SpanSurface:
    """Return the mesh at each pixel of a span. In a cut cell, that is the plane of the nearest sample."""
    surface = SpanSurface(fma(cells.change, dv, cells.upper), cells.voxels_m, cells.objects)
    if not simd.bitmask(cells.is_cut):
        return surface
    spacing = 1 << band.shift
    row = int(2 * dv > spacing)
    left = sample_surface(band, cells, 0, row, dv)
    right = sample_surface(band, cells, 1, row, dv)
    return select_surface(cells.is_cut, select_surface(cells.du * 2.0 > spacing, right, left), surface)


@inline
def plane_distances(
    view: Record, band: LatticeBand, cells: SpanCells, x: int, y: int, surface: SpanSurface, depths: Vector
) -> Vector:
    """Return how far the points at some depths lie behind the mesh, along its normal. Without it, -inf."""
    planes = _load_planes(band, cells.at)
    u = simd.to_float(simd.arange(LANES) + x) - view.cx
    v = f32(y) - view.cy
    normal_x = planes.slopes_u * view.fx
    normal_y = planes.slopes_v * view.fy
    normal_z = surface.inverse_depths - planes.slopes_u * u - planes.slopes_v * v
    length = simd.sqrt(normal_x * normal_x + normal_y * normal_y + normal_z * normal_z)
    return (depths * surface.inverse_depths - 1.0) / length
