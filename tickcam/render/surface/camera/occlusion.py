"""Before the splats are drawn, moves each geom's depth out of the surfaces' fog, and keeps the true one.

A back end hides the Gaussians that lie behind a layer's depth. So a geom in front of a surface gets the depth
at which its ray enters the fog, which then cannot veil it. One just behind a surface gets no depth at all, so
that all the Gaussians of that surface cover it.
"""

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import Record, borrow
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.threads import next_task
from tickcam.render.kernels.vec3 import dot
from tickcam.render.surface.camera import cells, occupancy, spans
from tickcam.render.surface.camera.cells import LatticeBand
from tickcam.render.surface.camera.occupancy import ANY_UNFUSED, BRICK_SIDE, FOG, NEAR_UNFUSED
from tickcam.render.surface.camera.spans import LayerSpans, PixelSpan
from tickcam.render.surface.camera.tables import is_in_rectangle, pixel_rays, points_along, ray_directions

# A geom is in front of a surface that is at least this share of its own depth, so that neither flickers
# through the other where they coincide.
GEOM_TIE = 1 - 1e-4

BURIED_VOXELS = 8.0  # A geom that lies deeper is behind all of a surface's Gaussians as it is.
SILHOUETTE_VOXELS = 4.0  # How far behind a face the Gaussians of its soft edge may lie.
STEPS_MAX = 512


@inline
def _march(surface: Record, span: PixelSpan, starts: Vector, stops: Vector, only_in_fog: bool) -> Vector:
    """Step from the depths `starts` towards the camera, as far as an unfused Gaussian or `stops`."""
    rays = pixel_rays(surface)
    level = occupancy.grid_level(surface, 0)
    directions = ray_directions(rays, span.x, span.y)
    cell_depths = 1.0 / (simd.sqrt(dot(directions, directions)) * level.cells_per_unit)
    depths = starts
    is_active = depths > stops
    for _ in range(STEPS_MAX):
        if not simd.bitmask(is_active):
            break
        points = occupancy.locate(level, points_along(rays, directions, depths))
        flags = occupancy.cell_flags(level, points, occupancy.brick_flags(level, points))
        is_active &= flags & ANY_UNFUSED == 0
        if only_in_fog:
            is_active &= flags & FOG != 0
        steps = simd.where(flags & NEAR_UNFUSED != 0, cell_depths, cell_depths * BRICK_SIDE)
        depths = simd.where(is_active, simd.maximum(depths - steps, stops), depths)
        is_active &= depths > stops
    return simd.where(is_active, stops, depths)


@inline
def _fog_entries(
    surfaces: np.ndarray, listed: np.ndarray, span: PixelSpan, depths: Vector, stops: Vector
) -> Vector:
    """Return the least depths, down to `stops`, from which only fog lies before the geoms."""
    entries = depths
    for index in listed:
        surface = surfaces[np.uint64(index)]
        if surface.nodes and is_in_rectangle(surface, span.x, span.y, span.x + LANES, span.y):
            entries = simd.minimum(entries, _march(surface, span, depths, stops, True))
    if len(surfaces) > 1 and simd.bitmask(entries < depths):  # One splat's things may stand in another's fog.
        for index in listed:
            surface = surfaces[np.uint64(index)]
            if is_in_rectangle(surface, span.x, span.y, span.x + LANES, span.y):
                entries = _march(surface, span, depths, entries, False)
    return entries


@inline
def _depths_for_splats(
    surfaces: np.ndarray,
    listed: np.ndarray,
    band: LatticeBand,
    span: PixelSpan,
    depths: Vector,
    clip_m: float,
) -> Vector:
    span_cells = cells.load_cells(band, span.x, span.y)
    silhouettes = cells.load_silhouettes(band, span_cells)
    mesh = cells.mesh_at(band, silhouettes, span.y)
    is_geom = (depths > 0.0) & (depths < np.inf)  # A pixel that no lens reads has depth 0.
    is_behind = mesh.inverse_depths * depths * GEOM_TIE > 1.0
    is_buried = is_behind & (mesh.inverse_depths * depths - 1.0 < mesh.voxel_shares * BURIED_VOXELS)
    stops = simd.full(clip_m * f32(0.5), LANES)  # The back end draws nothing this near.
    if simd.bitmask(span_cells.is_near_cut):
        # Near a silhouette, the back end decides whether the soft edge of what is in front hides the geom.
        near = cells.surface_at(band, silhouettes.nearest, span.y)
        far = cells.surface_at(band, silhouettes.farthest, span.y)
        backs = 1.0 / near.inverse_depths + near.voxels_m * SILHOUETTE_VOXELS
        stops = simd.where(span_cells.is_near_cut & (near.inverse_depths * depths > 1.0), backs, stops)
        is_buried &= ~span_cells.is_near_cut | (far.inverse_depths * depths > 1.0)
    stops = simd.where(is_geom & ~is_behind, simd.minimum(stops, depths), depths)
    return simd.where(is_buried, np.inf, _fog_entries(surfaces, listed, span, depths, stops))


@inline
def _keep_geoms(layer: LayerSpans, band: LatticeBand) -> bool:
    """Copy the spans of a band that show a geom, and tell whether there is any."""
    shows_any = False
    for y in range(band.top, band.bottom):
        for x in spans.span_starts(layer):
            span = spans.span_at(layer, x, y)
            depths = spans.load_span(layer.depth, span)
            shows_geom = simd.bitmask(depths < np.inf) != 0
            layer.shows_geom[np.uint64(span.number)] = shows_geom
            if shows_geom:
                simd.store(layer.geom_depth, span.number * LANES, depths)
                simd.store(layer.geom_objects, span.number * LANES, spans.load_span(layer.objects, span))
                shows_any |= simd.bitmask((depths > 0.0) & (depths < np.inf)) != 0
    return shows_any


@inline
def _list_in_band(
    surfaces: np.ndarray, layer: LayerSpans, band: LatticeBand, indices: np.ndarray
) -> np.ndarray:
    """Return the part of `indices` that gets those of the surfaces that may show in a band."""
    count = 0
    for index in range(len(surfaces)):
        indices[count] = index
        count += is_in_rectangle(
            surfaces[index], layer.left - LANES, band.top, layer.right + LANES, band.bottom
        )
    return indices[:count]


@kernel
def move_geoms(counter: np.ndarray, views: np.ndarray, surfaces: np.ndarray, bands: int) -> None:
    """Change the depth of each view's layer, of at most `bands` bands. A task is a band."""
    views, surfaces = borrow((views, surfaces))
    tables = cells.allocate_tables(views)
    indices = np.empty(surfaces.shape[1], np.int64)
    while True:
        number, band_number = divmod(next_task(counter), bands)
        if number >= len(views):
            break
        view = views[number]
        band = cells.band_at(view, band_number, tables)
        layer = spans.layer_of(view)
        if not _keep_geoms(layer, band):
            continue
        cells.fill_tables(band)
        listed = borrow(_list_in_band(surfaces[number], layer, band, indices))
        for y in range(band.top, band.bottom):
            for x in spans.span_starts(layer):
                span = spans.span_at(layer, x, y)
                if layer.shows_geom[np.uint64(span.number)]:
                    depths = simd.load(layer.geom_depth, span.number * LANES, LANES)
                    moved = _depths_for_splats(surfaces[number], listed, band, span, depths, view.clip_m)
                    spans.store_span(layer.depth, span, moved)
