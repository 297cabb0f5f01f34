"""The surfaces of a world's splats, and a splat back end's scene that takes its geometry from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tickcam.render.backend import NOTHING, Layer, SplatScene, View
from tickcam.render.kernels.pointers import writable
from tickcam.render.kernels.simd import LANES
from tickcam.render.kernels.threads import run_tasks, thread_count
from tickcam.render.lod.cache import prepared
from tickcam.render.lod.splats import lod_bias
from tickcam.render.rays.bvh import Bvh, root_bounds
from tickcam.render.rays.mesh_bvh import build_mesh
from tickcam.render.splat.inputs import FLOAT32_MAX, SplatPlacements, check_layer, checked_gaussian_count
from tickcam.render.surface.asset import SURFACE_VERSION, splat_surface
from tickcam.render.surface.camera.cells import band_count
from tickcam.render.surface.camera.lattice import FIELDS, PADDING_FLOATS, LatticeLayout, lattice_layout
from tickcam.render.surface.camera.occlusion import move_geoms
from tickcam.render.surface.camera.occupancy import build_occupancy, inner_bounds
from tickcam.render.surface.camera.rasterize import rasterize_lattices
from tickcam.render.surface.camera.resolve import resolve_depths
from tickcam.render.surface.camera.spans import span_count
from tickcam.render.surface.camera.tables import PLACED_SURFACE, SURFACE_VIEW, place_surfaces
from tickcam.scene.arrays import Arrays
from tickcam.scene.assets import Assets
from tickcam.scene.world import PlacedSplat, World

_TABLES_VERSION = 3
# From these focal lengths on, the lattice's samples are 2 and 4 pixels apart.
_SHIFT_FOCALS_PX = (160, 320)
_SAMPLES_PER_THREAD = 4096  # Fewer take less time than waking a thread.
_CLIP_M_MIN = 1e-6
_NO_ADDRESSES = (0,) * 6
_GEOM_SPAN_BYTES = {"geom_depth": 4 * LANES, "geom_objects": 4 * LANES, "shows_geom": 1}


class _RasterizedViews(NamedTuple):
    views: np.ndarray  # (views,) SURFACE_VIEW.
    surfaces: np.ndarray  # (views, splats) PLACED_SURFACE.
    buffers: list[np.ndarray]  # What `views` has the addresses of.
    threads_max: int


class SurfaceScene:
    """The surfaces of a world's splats, of which there is at least one, as cameras see them."""

    def __init__(self, world: World, assets: Assets) -> None:
        self.has_geoms = bool(world.geoms)
        self._placements = SplatPlacements(world.splats)
        # The records hold these arrays' addresses, so the arrays must live as long as they do.
        self._tables = [_camera_tables(assets, splat.asset) for splat in world.splats]
        self._surfaces = np.zeros(len(world.splats), PLACED_SURFACE)
        self._splat_of_object = np.zeros(max(splat.object for splat in world.splats) + 1, np.int32)
        for index, (splat, tables) in enumerate(zip(world.splats, self._tables, strict=True)):
            _fill_record(self._surfaces[index], splat, tables)
            self._splat_of_object[splat.object] = index
        self._objects = np.array([NOTHING, *self._surfaces["object"]], np.int32)
        self._voxels_m = np.array([0, *self._surfaces["voxel_m"]], np.float32)

    @property
    def is_all_unfused(self) -> bool:
        """Tell whether every Gaussian keeps its own depth, so that a back end alone draws the same."""
        return bool(self._surfaces["is_all_unfused"].all())

    def draw(
        self,
        splats: SplatScene,
        views: Sequence[View],
        behind: Sequence[Layer],
        geom_clips_m: Sequence[float],
    ) -> list[Layer]:
        """As `splats.draw`, but depth, objects and the occlusion of what is behind follow the surfaces.

        `geom_clips_m` is where each view cuts the geoms, and so the meshes of the splats that are fixed.
        """
        if not views:
            return []
        rasterized = self._rasterize(views, geom_clips_m)
        tasks = rasterized.views, rasterized.surfaces
        bands = max(band_count(int(rasterized.views["lattice_rows"].max())), 1)
        if self.has_geoms:
            behind = _bind_layers(rasterized.views, views, behind)
            spans = np.array([span_count(view.rect) for view in views])
            for field, span_bytes in _GEOM_SPAN_BYTES.items():
                rasterized.buffers.append(_bind_buffer(rasterized.views, field, spans * span_bytes))
            run_tasks(move_geoms, *tasks, bands, threads_max=rasterized.threads_max, more_follows=True)
        layers = _bind_layers(rasterized.views, views, splats.draw(views, behind))
        run_tasks(resolve_depths, *tasks, self._splat_of_object, bands, threads_max=rasterized.threads_max)
        return layers

    def _rasterize(self, views: Sequence[View], geom_clips_m: Sequence[float]) -> _RasterizedViews:
        layouts = [lattice_layout(view, _lattice_shift(view)) for view in views]
        records = np.array(list(map(_view_row, views, geom_clips_m, layouts)), SURFACE_VIEW)
        sizes = [4 * (layout.rows * FIELDS * layout.columns + PADDING_FLOATS) for layout in layouts]
        lattices = _bind_buffer(records, "lattice", np.array(sizes))
        surfaces = np.repeat(self._surfaces[None], len(views), axis=0)
        place_surfaces(records, self._placements.T_cameras_splats(views), surfaces)
        threads = sum(layout.rows * layout.columns for layout in layouts) // _SAMPLES_PER_THREAD + 1
        threads = min(threads, thread_count())
        parts = 1 if threads == 1 else -(-2 * threads // len(views))  # Each part walks the BVH again.
        arguments = records, surfaces, self._objects, self._voxels_m, parts
        run_tasks(rasterize_lattices, *arguments, threads_max=threads, more_follows=True)
        return _RasterizedViews(records, surfaces, [lattices], threads)


def surface_bvh(assets: Assets, digest: str) -> Bvh | None:
    """Return the read-only BVH of a splat's mesh, or None if that is empty."""
    tables = _camera_tables(assets, digest)
    nodes = tables["nodes"]
    return Bvh(nodes, tables["leaves"], root_bounds(nodes)) if nodes.size else None


def _camera_tables(assets: Assets, digest: str) -> Arrays:
    """Return the BVH and the occupancy grid of an asset's surface, which all worlds share."""

    def build() -> Arrays:
        surface = splat_surface(assets, digest)
        gaussians = assets.arrays(digest)
        bvh = build_mesh({"vertices": surface.vertices, "faces": surface.faces})
        is_all_unfused = bvh is None and len(surface.unfused) == checked_gaussian_count(gaussians)
        return build_occupancy(surface, gaussians) | {
            "nodes": bvh.nodes if bvh else np.empty(0, np.int32),
            "leaves": bvh.leaves if bvh else np.empty(0, np.int32),
            "voxel": np.array([surface.voxel]),
            "is_all_unfused": np.array([is_all_unfused], np.uint8),
        }

    kind = f"camera-surface-tables-{SURFACE_VERSION}"
    return assets.derived(
        kind, [digest], lambda: prepared(assets, digest, kind, _TABLES_VERSION, lambda _: build())
    )


def _fill_record(record: np.void, splat: PlacedSplat, tables: Arrays) -> None:
    for name in ("nodes", "leaves", "levels", "flags", "unfused"):
        record[name] = tables[name].ctypes.data if tables[name].size else 0
    corners = inner_bounds(tables["levels"])
    if tables["nodes"].size:
        corners = np.vstack([corners, root_bounds(tables["nodes"])])
    record["low"] = corners.min(axis=0)
    record["high"] = corners.max(axis=0)
    record["level_count"] = len(tables["levels"])
    record["object"] = splat.object
    record["is_fixed"] = splat.entity == 0
    record["scale"] = min(splat.scale, FLOAT32_MAX)
    record["voxel_m"] = min(splat.scale * float(tables["voxel"][0]), FLOAT32_MAX)
    record["is_all_unfused"] = tables["is_all_unfused"][0]


def _lattice_shift(view: View) -> int:
    return sum(min(view.fx, view.fy) >= focal_px for focal_px in _SHIFT_FOCALS_PX)


def _view_row(view: View, geom_clip_m: float, layout: LatticeLayout) -> tuple[float, ...]:
    """Return a SURFACE_VIEW without its addresses."""
    left, top, columns, rows = view.rect
    rect = left, top, columns, rows if columns else 0  # Or else a row would have a span with no pixel.
    clips_m = max(view.clip_m, _CLIP_M_MIN), max(geom_clip_m, _CLIP_M_MIN)
    blur_focal = view.fx / max(lod_bias(max(view.fx, view.fy)), 1)
    return view.fx, view.fy, view.cx, view.cy, *clips_m, blur_focal, *rect, *layout, *_NO_ADDRESSES


def _bind_layers(records: np.ndarray, views: Sequence[View], layers: Sequence[Layer]) -> list[Layer]:
    """Point the records at the layers, or at copies: a plug-in back end may return any arrays."""
    bound = []
    for view, layer in zip(views, layers, strict=True):
        check_layer(view, layer)
        depth = writable(layer.depth, np.float32)
        bound.append(Layer(rgb=layer.rgb, depth=depth, objects=writable(layer.objects, np.int32)))
    records["depth"] = [layer.depth.ctypes.data for layer in bound]
    records["objects"] = [layer.objects.ctypes.data for layer in bound]
    return bound


def _bind_buffer(records: np.ndarray, field: str, sizes_bytes: np.ndarray) -> np.ndarray:
    """Point each record at its part of a new buffer, which the caller must keep alive."""
    stops = sizes_bytes.cumsum()
    buffer = np.empty(stops[-1], np.uint8)
    records[field] = stops - sizes_bytes + buffer.ctypes.data
    return buffer
