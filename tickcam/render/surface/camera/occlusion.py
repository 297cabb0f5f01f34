"""Before the splats are drawn, moves each geom's depth out of the surfaces' fog, and keeps the true one.

A back end hides the Gaussians that lie behind a layer's depth. So a geom in front of a surface gets the depth
at which its ray enters the fog, which then cannot veil it. One just behind a surface gets no depth at all, so
that all the Gaussians of that surface cover it.
"""

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import Record, borrow, bytes_at, floats_at, ints_at
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.threads import next_task
from tickcam.render.surface.camera import lattice, occupancy, spans
from tickcam.render.surface.camera.lattice import LatticeBand, SpanCells
from tickcam.render.surface.camera.occupancy import BRICK_SIDE, FOG, NEAR_UNFUSED
from tickcam.render.surface.camera.spans import PixelSpan
from tickcam.render.surface.camera.tables import is_in_columns, list_in_rows, points_along, ray_directions

# A geom is in front of a surface that is at least this share of its own depth, so that neither flickers
# through the other where they coincide.
GEOM_TIE = 1 - 1e-4

_BURIED_VOXELS = 8.0  # A geom that lies deeper is behind all of a surface's Gaussians as it is.
_SILHOUETTE_VOXELS = 4.0  # How far behind a face the Gaussians of its soft edge may lie.
_STEPS_MAX = 512


@inline
def _march(
    surface: Record, rays: tuple[Vector, Vector], starts: Vector, stops: Vector, only_in_fog: bool
) -> Vector:
    """Step from the depths `starts` towards the camera, as far as an unfused Gaussian or `stops`."""
    x, y = rays
    directions = ray_directions(surface, x, y)
    cell_depths = occupancy.cell_m(surface, 0) / simd.sqrt(x * x + y * y + 1.0)
    depths = starts
    is_active = depths > stops
    for _ in range(_STEPS_MAX):
        if not simd.bitmask(is_active):
            break
        points = occupancy.locate(surface, 0, points_along(surface, directions, depths))
        flags = occupancy.flags_at(surface, points)
        is_active &= ~occupancy.touches_unfused(surface, points, flags)
        if only_in_fog:
            is_active &= flags & FOG != 0
        steps = simd.where(flags & NEAR_UNFUSED != 0, cell_depths, cell_depths * BRICK_SIDE)
        depths = simd.where(is_active, simd.maximum(depths - steps, stops), depths)
        is_active &= depths > stops
    return simd.where(is_active, stops, depths)


@inline
def _fog_entries(
    surfaces: np.ndarray, listed: np.ndarray, view: Record, span: PixelSpan, depths: Vector, stops: Vector
) -> Vector:
    """Return the least depths, down to `stops`, from which only fog lies before the geoms."""
    rays = spans.span_rays(view, span)
    entries = depths
    for index in listed:
        surface = surfaces[np.uint64(index)]
        if surface.nodes and is_in_columns(surface, span.x, span.x + LANES):
            entries = simd.minimum(entries, _march(surface, rays, depths, stops, True))
    if len(surfaces) > 1 and simd.bitmask(entries < depths):  # One splat's things may stand in another's fog.
        for index in listed:
            surface = surfaces[np.uint64(index)]
            if is_in_columns(surface, span.x, span.x + LANES):
                entries = _march(surface, rays, depths, entries, False)
    return entries


@inline
def _depths_for_splats(
    surfaces: np.ndarray,
    listed: np.ndarray,
    view: Record,
    band: LatticeBand,
    span: PixelSpan,
    depths: Vector,
    is_geom: Vector,
) -> Vector:
    cells = lattice.load_cells(band, span.x, span.y)
    dv = span.y & (1 << band.shift) - 1
    mesh = lattice.mesh_surface(band, cells, dv)
    is_behind = mesh.inverse_depths * depths * GEOM_TIE > 1.0
    is_covered, stops = _silhouettes_in_front(band, cells, dv, depths)
    stops = simd.maximum(stops, view.clip_m * f32(0.5))  # The back end draws nothing this near.
    stops = simd.where(is_geom & ~is_behind, simd.minimum(stops, depths), depths)
    moved = _fog_entries(surfaces, listed, view, span, depths, stops)
    is_buried = is_geom & is_behind & is_covered
    if simd.bitmask(is_buried):
        distances = lattice.plane_distances(view, band, cells, span.x, span.y, mesh, depths)
        moved = simd.where(is_buried & (distances < mesh.voxels_m * _BURIED_VOXELS), np.inf, moved)
    return moved


@inline
def _silhouettes_in_front(
    band: LatticeBand, cells: SpanCells, dv: int, depths: Vector
) -> tuple[Vector, Vector]:
    """Return where no silhouette uncovers the geoms, and the depths up to which soft edges may veil them."""
    is_covered = ~cells.is_near_cut
    stops = simd.full(0.0, LANES)
    if simd.bitmask(cells.is_near_cut):
        are_all_in_front = cells.is_near_cut
        for sample in range(lattice.WINDOW_SAMPLES):
            other = lattice.sample_surface(band, cells, (sample & 3) - 1, (sample >> 2) - 1, dv)
            is_in_front = cells.is_near_cut & (other.inverse_depths * depths > 1.0)
            are_all_in_front &= is_in_front
            backs = 1.0 / other.inverse_depths + other.voxels_m * _SILHOUETTE_VOXELS
            stops = simd.where(is_in_front, simd.maximum(backs, stops), stops)
        is_covered |= are_all_in_front
    return is_covered, stops


@kernel
def move_geoms(counter: np.ndarray, views: np.ndarray, surfaces: np.ndarray, bands: int) -> None:
    """Change the depth of each view's layer, of at most `bands` bands. A task is a band."""
    views, surfaces = borrow((views, surfaces))
    flags = np.empty(lattice.flag_capacity(views), np.int32)
    indices = np.empty(surfaces.shape[1], np.int64)
    while True:
        number, band_number = divmod(next_task(counter), bands)
        if number >= len(views):
            break
        view = views[number]
        band = borrow(lattice.load_band(view, band_number, flags))
        listed = borrow(list_in_rows(surfaces[number], band.top, band.bottom, indices))
        for y in range(band.top, band.bottom):
            for x in spans.span_starts(view):
                span = spans.span_at(view, x, y)
                depths = spans.load_span(floats_at(view.depth), span)
                shows_geom = simd.bitmask(depths < np.inf) != 0
                bytes_at(view.shows_geom)[np.uint64(span.number)] = shows_geom
                if not shows_geom:
                    continue
                simd.store(floats_at(view.geom_depth), span.number * LANES, depths)
                objects = spans.load_span(ints_at(view.objects), span)
                simd.store(ints_at(view.geom_objects), span.number * LANES, objects)
                is_geom = (depths > 0.0) & (depths < np.inf)  # A pixel that no lens reads has depth 0.
                if simd.bitmask(is_geom):
                    moved = _depths_for_splats(surfaces[number], listed, view, band, span, depths, is_geom)
                    spans.store_span(floats_at(view.depth), span, moved)
