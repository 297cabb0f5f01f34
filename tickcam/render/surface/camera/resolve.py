"""After the splats are drawn, gives each pixel the depth and object of the mesh, a geom or an unfused thing.

The Gaussians' median depth, which the back end drew, only says which of those the colour shows.
"""

from typing import NamedTuple

import numba
import numpy as np

from tickcam.render.backend import NOTHING
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import Record, borrow, bytes_at, floats_at, ints_at, stack_alloc
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.threads import next_task
from tickcam.render.rays.traversal import STACK_MAX
from tickcam.render.surface.camera import lattice, occupancy, spans
from tickcam.render.surface.camera.lattice import JUMP_VOXELS, LatticeBand, SpanCells, SpanSurface
from tickcam.render.surface.camera.occlusion import GEOM_TIE
from tickcam.render.surface.camera.occupancy import PARTLY_UNFUSED
from tickcam.render.surface.camera.packets import SETUP_FLOATS, RayPacket, TraceScratch, trace_packet
from tickcam.render.surface.camera.spans import PixelSpan
from tickcam.render.surface.camera.tables import list_in_rows, points_along, ray_directions

# A median that is nearer than a surface by this factor is a floater, and no sign that the colour shows it.
_FLOATER_RATIO = 1.3
# Of the planes that suit a median, the nearest sample's wins: each step away counts as this many voxels.
_VOXELS_PER_STEP = 0.5
_UNFUSED_VOXELS_MIN = 1.0  # An unfused thing is part of its own splat's mesh unless it is this far before it.
_BRICK_PIXEL_CELLS = 1.5  # A pixel this wide blurs a Gaussian past its cells, so whole bricks count.
_MISSED_VOXELS_MIN = 4.0  # A median by the mesh, but this far from the sampled plane, is by another face.


class _ViewScene(NamedTuple):
    """What all the spans of a band share."""

    surfaces: np.ndarray  # The view's PLACED_SURFACE of each splat.
    listed: np.ndarray  # The indices of those that may show in the band.
    splat_of_object: np.ndarray
    scratch: TraceScratch


@inline
def _follow_color(
    band: LatticeBand, cells: SpanCells, dv: int, mesh: SpanSurface, medians: Vector, geoms: Vector
) -> SpanSurface:
    """Near a silhouette, return the surface of each pixel's window that lies nearest to the median.

    `medians` and `geoms` are inverse depths. What lies behind a geom counts as that geom.
    """
    own = simd.maximum(mesh.inverse_depths, geoms)
    least_cost = abs(own - medians)
    is_in_doubt = cells.is_near_cut & (least_cost > mesh.voxels_m * (JUMP_VOXELS / 2) * own * medians)
    if not simd.bitmask(is_in_doubt):
        return mesh
    best = mesh
    least_cost = simd.where(is_in_doubt, least_cost, 0.0)
    step_cost = medians * medians * _VOXELS_PER_STEP
    for sample in range(lattice.WINDOW_SAMPLES):
        column, row = (sample & 3) - 1, (sample >> 2) - 1
        other = lattice.sample_surface(band, cells, column, row, dv)
        seen = simd.maximum(other.inverse_depths, geoms)
        steps = (column < 0 or column > 1) + (row < 0 or row > 1)
        cost = abs(seen - medians) + step_cost * other.voxels_m * steps
        is_other = abs(seen - own) > other.voxels_m * JUMP_VOXELS * seen * own
        is_better = is_other & (cost < least_cost) & ((seen < own) | (medians < seen * _FLOATER_RATIO))
        least_cost = simd.where(is_better, cost, least_cost)
        best = lattice.select_surface(is_better, other, best)
    return best


@inline
def _look_up(
    surface: Record, view: Record, span: PixelSpan, depths: Vector, is_asked: Vector
) -> tuple[Vector, Vector]:
    """Tell which medians of one splat lie on its unfused Gaussians, and which by its mesh."""
    is_unfused = is_asked & surface.is_all_unfused
    is_by_mesh = is_asked & False
    if surface.is_all_unfused:
        return is_unfused, is_by_mesh
    x, y = spans.span_rays(view, span)
    positions = points_along(surface, ray_directions(surface, x, y), depths)
    for level in range(surface.level_count):
        points = occupancy.locate(surface, level, positions)
        flags = simd.where(is_asked, occupancy.flags_at(surface, points), 0)
        is_blurred = depths > occupancy.cell_m(surface, level) * view.fx * f32(_BRICK_PIXEL_CELLS)
        is_unfused |= occupancy.touches_unfused(surface, points, flags)
        is_unfused |= is_blurred & (flags & PARTLY_UNFUSED != 0)
        is_by_mesh |= occupancy.touches_mesh(points, flags)
        is_asked &= ~points.is_inside
        if not simd.bitmask(is_asked):
            break
    return is_unfused, is_by_mesh


@inline
def _classify_medians(
    scene: _ViewScene, view: Record, span: PixelSpan, depths: Vector, objects: Vector, is_asked: Vector
) -> tuple[Vector, Vector]:
    """Tell which medians lie on unfused Gaussians, and which on a face that the lattice may have missed."""
    is_unfused = is_asked & False
    is_narrow = is_asked & False
    while simd.bitmask(is_asked):
        own_object = simd.lane(objects, simd.lowest_bit(simd.bitmask(is_asked)))
        is_own = is_asked & (objects == own_object)
        is_asked &= ~is_own
        if not 0 <= own_object < len(scene.splat_of_object):  # A plug-in back end may write any object.
            continue
        surface = scene.surfaces[np.uint64(scene.splat_of_object[np.uint64(own_object)])]
        on_unfused, by_mesh = _look_up(surface, view, span, depths, is_own)
        is_unfused |= on_unfused
        # Nothing narrower than a voxel is fused, so nearer samples miss nothing.
        is_narrow |= by_mesh & (depths * (1 << view.shift) > surface.voxel_m * view.fx)
    return is_unfused, is_narrow & ~is_unfused & (view.shift > 0)


@inline
def _trace_span(scene: _ViewScene, view: Record, span: PixelSpan) -> SpanSurface:
    half = f32((LANES - 1) / 2)
    du = simd.to_float(simd.arange(LANES)) - half
    packet = RayPacket(f32(span.x) + half, f32(span.y), half, f32(0), du, du * 0.0)
    planes = trace_packet(scene.surfaces, scene.listed, view, packet, scene.scratch)
    return SpanSurface(planes.inverse_depths, planes.voxels_m, planes.objects)


@inline
def _resolve_span(
    scene: _ViewScene, view: Record, band: LatticeBand, cells: SpanCells, span: PixelSpan
) -> None:
    geom_depths = simd.full(np.inf, LANES)
    geom_objects = simd.full(NOTHING, LANES)
    if view.shows_geom and bytes_at(view.shows_geom)[np.uint64(span.number)]:
        geom_depths = simd.load(floats_at(view.geom_depth), span.number * LANES, LANES)
        geom_objects = simd.load(ints_at(view.geom_objects), span.number * LANES, LANES)
    drawn_objects = spans.load_span(ints_at(view.objects), span)
    drawn_depths = spans.load_span(floats_at(view.depth), span)
    has_median = (drawn_objects != geom_objects) & (drawn_depths < geom_depths)
    medians = simd.where(has_median, drawn_depths, geom_depths)

    dv = span.y & (1 << band.shift) - 1
    mesh = lattice.mesh_surface(band, cells, dv)
    shown = mesh
    if simd.bitmask(cells.is_near_cut):
        shown = _follow_color(band, cells, dv, mesh, 1.0 / medians, 1.0 / geom_depths)
    depths = 1.0 / shown.inverse_depths
    objects = shown.objects

    margins = simd.where(drawn_objects == objects, shown.voxels_m * _UNFUSED_VOXELS_MIN, 0.0)
    is_before_mesh = has_median & (medians < depths - margins)
    if simd.bitmask(is_before_mesh):
        is_unfused, is_missed = _classify_medians(scene, view, span, medians, drawn_objects, is_before_mesh)
        is_missed &= shown.inverse_depths == mesh.inverse_depths
        if simd.bitmask(is_missed):
            distances = lattice.plane_distances(view, band, cells, span.x, span.y, mesh, medians)
            is_missed &= distances < mesh.voxels_m * -_MISSED_VOXELS_MIN
        if simd.bitmask(is_missed):
            exact = _trace_span(scene, view, span)
            depths = simd.where(is_missed, 1.0 / exact.inverse_depths, depths)
            objects = simd.where(is_missed, exact.objects, objects)
        depths = simd.where(is_unfused, medians, depths)
        objects = simd.where(is_unfused, drawn_objects, objects)
        is_geom = ~is_unfused & (geom_depths * GEOM_TIE <= depths)
    else:
        is_geom = geom_depths * GEOM_TIE <= depths
    spans.store_span(floats_at(view.depth), span, simd.where(is_geom, geom_depths, depths))
    spans.store_span(ints_at(view.objects), span, simd.where(is_geom, geom_objects, objects))


@kernel
def resolve_depths(
    counter: np.ndarray, views: np.ndarray, surfaces: np.ndarray, splat_of_object: np.ndarray, bands: int
) -> None:
    """Rewrite the depth and objects of each view's layer, of at most `bands` bands. A task is a band."""
    views, surfaces, splat_of_object = borrow((views, surfaces, splat_of_object))
    setup = numba.carray(stack_alloc(numba.float32, SETUP_FLOATS), SETUP_FLOATS)
    scratch = TraceScratch(stack_alloc(numba.int64, STACK_MAX), setup)
    flags = np.empty(lattice.flag_capacity(views), np.int32)
    indices = np.empty(surfaces.shape[1], np.int64)
    while True:
        number, band_number = divmod(next_task(counter), bands)
        if number >= len(views):
            break
        view = views[number]
        band = borrow(lattice.load_band(view, band_number, flags))
        listed = borrow(list_in_rows(surfaces[number], band.top, band.bottom, indices))
        scene = _ViewScene(surfaces[number], listed, splat_of_object, scratch)
        top = band.top
        while top < band.bottom:
            bottom = min((top | (1 << band.shift) - 1) + 1, band.bottom)
            for x in spans.span_starts(view):
                cells = lattice.load_cells(band, x, top)
                for y in range(top, bottom):
                    _resolve_span(scene, view, band, cells, spans.span_at(view, x, y))
            top = bottom
