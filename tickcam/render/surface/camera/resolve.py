"""After the splats are drawn, gives each pixel the depth and object of the mesh, a geom or an unfused thing.

The Gaussians' median depth, which the back end drew, only says which of those the colour shows.
"""

from typing import NamedTuple

import numpy as np

from tickcam.render.backend import NOTHING
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import Record, borrow
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.threads import next_task
from tickcam.render.surface.camera import cells, occupancy, spans
from tickcam.render.surface.camera.cells import JUMP_VOXELS, LatticeBand, SpanCells, SpanSurface
from tickcam.render.surface.camera.occlusion import GEOM_TIE
from tickcam.render.surface.camera.occupancy import PARTLY_UNFUSED
from tickcam.render.surface.camera.spans import LayerSpans, PixelSpan
from tickcam.render.surface.camera.tables import points_along, ray_directions

# A median chooses another surface than the mesh's own only if it is this many times as close to it.
_PREFERENCE = 2.0
# A median that is nearer than a surface by this factor is a floater, and no sign that the colour shows it.
_FLOATER_RATIO = 1.3
# These two are along the normal. An unfused thing that is closer to the mesh is a part of it.
_UNFUSED_VOXELS_MIN = 0.5
_FOG_VOXELS = 4.0  # A median that is further from a plane shows something else.
_BRICK_PIXEL_CELLS = 1.5  # A pixel this wide blurs a Gaussian past its cells, so whole bricks count.


class _ViewSplats(NamedTuple):
    surfaces: np.ndarray  # The view's PLACED_SURFACE of each splat.
    splat_of_object: np.ndarray
    focal_px: float


@inline
def _follow_color(
    band: LatticeBand, span_cells: SpanCells, dv: int, medians: Vector, geoms: Vector
) -> SpanSurface:
    """Return the mesh or, near a silhouette, the side of it that the median shows.

    `medians` and `geoms` are inverse depths. What lies behind a geom counts as that geom.
    """
    mesh = cells.mesh_surface(band, span_cells, dv)
    own = simd.maximum(mesh.inverse_depths, geoms)
    errors = abs(own - medians)
    is_in_doubt = span_cells.is_near_cut & (errors > mesh.voxels_m * JUMP_VOXELS * own * medians)
    is_before = is_in_doubt & (medians > own)
    is_behind = is_in_doubt & (medians < own)
    shown = mesh
    if simd.bitmask(is_before):
        near = cells.window_surface(band, span_cells, cells.NEAREST, dv)
        is_before &= abs(near.inverse_depths - medians) * _PREFERENCE < errors
        is_before &= medians < near.inverse_depths * _FLOATER_RATIO
        shown = cells.select_surface(is_before, near, shown)
    if simd.bitmask(is_behind):
        far = cells.window_surface(band, span_cells, cells.FARTHEST, dv)
        seen = simd.maximum(far.inverse_depths, geoms)
        is_past_fog = errors > medians * mesh.voxel_shares * _FOG_VOXELS
        is_behind &= (seen < own) & (is_past_fog | (abs(seen - medians) * _PREFERENCE < errors))
        shown = cells.select_surface(is_behind, far, shown)
    return shown


@inline
def _look_up(
    surface: Record, focal_px: float, span: PixelSpan, depths: Vector, is_asked: Vector
) -> tuple[Vector, Vector]:
    """Tell which medians of one splat lie on its unfused Gaussians, and which by its mesh."""
    is_unfused = is_asked & surface.is_all_unfused
    is_by_mesh = is_asked & False
    positions = points_along(surface, ray_directions(surface, span.x, span.y), depths)
    for level in range(surface.level_count):
        points = occupancy.locate(surface, level, positions)
        flags = simd.where(is_asked, occupancy.flags_at(surface, points), 0)
        is_by_mesh |= occupancy.touches_mesh(points, flags)
        if simd.bitmask(flags & occupancy.ANY_UNFUSED != 0):
            is_blurred = depths > occupancy.cell_m(surface, level) * focal_px * f32(_BRICK_PIXEL_CELLS)
            is_unfused |= occupancy.touches_unfused(surface, points, flags)
            is_unfused |= is_blurred & (flags & PARTLY_UNFUSED != 0)
        is_asked &= ~points.is_inside
        if not simd.bitmask(is_asked):
            break
    return is_unfused, is_by_mesh


@inline
def _keeps_median(
    splats: _ViewSplats, span: PixelSpan, medians: Vector, objects: Vector, shown: SpanSurface
) -> Vector:
    """Tell which medians show a thing in front of the surface: an unfused one, or a part of the mesh.

    The latter is too narrow for the lattice, or its colour reaches past the window.
    """
    shares = 1.0 - medians * shown.inverse_depths  # NaN or -inf where there is no median.
    is_asked = shares > simd.where(objects == shown.objects, shown.voxel_shares * _UNFUSED_VOXELS_MIN, 0.0)
    is_kept = is_asked & False
    while simd.bitmask(is_asked):
        own_object = simd.lane(objects, simd.lowest_bit(simd.bitmask(is_asked)))
        is_own = is_asked & (objects == own_object)
        is_asked &= ~is_own
        if 0 <= own_object < len(splats.splat_of_object):  # A plug-in back end may write any object.
            surface = splats.surfaces[np.uint64(splats.splat_of_object[np.uint64(own_object)])]
            is_unfused, is_by_mesh = _look_up(surface, splats.focal_px, span, medians, is_own)
            is_kept |= is_unfused | (is_by_mesh & (shares > shown.voxel_shares * _FOG_VOXELS))
    return is_kept


@inline
def _resolve_span(
    splats: _ViewSplats, layer: LayerSpans, band: LatticeBand, span_cells: SpanCells, span: PixelSpan
) -> None:
    medians = spans.load_span(layer.depth, span)
    drawn_objects = spans.load_span(layer.objects, span)
    geom_depths = simd.full(np.inf, LANES)
    geom_objects = simd.full(NOTHING, LANES)
    shows_geom = layer.has_geoms and layer.shows_geom[np.uint64(span.number)] != 0
    if shows_geom:
        geom_depths = simd.load(layer.geom_depth, span.number * LANES, LANES)
        geom_objects = simd.load(layer.geom_objects, span.number * LANES, LANES)
        medians = simd.where((drawn_objects != geom_objects) & (medians < geom_depths), medians, np.inf)

    dv = span.y & (1 << band.shift) - 1
    if simd.bitmask(span_cells.is_near_cut):
        geoms = 1.0 / geom_depths if shows_geom else simd.full(0.0, LANES)
        shown = _follow_color(band, span_cells, dv, simd.maximum(1.0 / medians, geoms), geoms)
    else:
        shown = cells.bilinear_surface(span_cells, dv)
    depths = 1.0 / abs(shown.inverse_depths)
    objects = shown.objects
    if shows_geom:
        is_geom = geom_depths * GEOM_TIE <= depths
        depths = simd.where(is_geom, geom_depths, depths)
        objects = simd.where(is_geom, geom_objects, objects)
    is_kept = _keeps_median(splats, span, medians, drawn_objects, shown)
    spans.store_span(layer.depth, span, simd.where(is_kept, medians, depths))
    spans.store_span(layer.objects, span, simd.where(is_kept, drawn_objects, objects))


@kernel
def resolve_depths(
    counter: np.ndarray, views: np.ndarray, surfaces: np.ndarray, splat_of_object: np.ndarray, bands: int
) -> None:
    """Rewrite the depth and objects of each view's layer, of at most `bands` bands. A task is a band."""
    views, surfaces, splat_of_object = borrow((views, surfaces, splat_of_object))
    tables = cells.allocate_tables(views)
    while True:
        number, band_number = divmod(next_task(counter), bands)
        if number >= len(views):
            break
        view = views[number]
        band = cells.band_at(view, band_number, tables)
        if band.top >= band.bottom:
            continue
        cells.fill_tables(band)
        splats = _ViewSplats(surfaces[number], splat_of_object, view.fx)
        layer = spans.layer_of(view)
        top = band.top
        while top < band.bottom:
            bottom = min((top | (1 << band.shift) - 1) + 1, band.bottom)
            for x in spans.span_starts(layer):
                span_cells = cells.load_cells(band, x, top)
                for y in range(top, bottom):
                    _resolve_span(splats, layer, band, span_cells, spans.span_at(layer, x, y))
            top = bottom
