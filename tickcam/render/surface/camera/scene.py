"""The surfaces of a world's splats, and a splat back end's scene that takes its geometry from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tickcam.render.backend import NOTHING, Layer, SplatScene, View
from tickcam.render.kernels.pointers import writable
from tickcam.render.kernels.simd import LANES
from tickcam.render.kernels.threads import run_tasks, thread_count
from tickcam.render.rays.surface_bvh import surface_bvh
from tickcam.render.splat.inputs import SplatPlacements, check_layer
from tickcam.render.surface.camera.cells import band_count
from tickcam.render.surface.camera.grids import GRID_ARRAYS, occupancy_grid, splat_of_object, surface_records
from tickcam.render.surface.camera.lattice import FIELDS, PADDING_FLOATS, plan_lattices
from tickcam.render.surface.camera.occlusion import move_geoms
from tickcam.render.surface.camera.rasterize import rasterize_lattices
from tickcam.render.surface.camera.resolve import resolve_depths
from tickcam.render.surface.camera.spans import span_count
from tickcam.render.surface.camera.tables import SURFACE_VIEW, place_surfaces
from tickcam.scene.assets import Assets
from tickcam.scene.world import World

_SAMPLES_PER_THREAD = 4096  # Fewer take less time than waking a thread.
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
        self._surfaces = surface_records(world.splats, assets)
        self._splat_of_object = splat_of_object(world.splats)
        # The records hold these arrays' addresses, so the arrays must live as long as they do.
        self._grids = [occupancy_grid(assets, splat.asset) for splat in world.splats]
        self._bvhs = [surface_bvh(assets, splat.asset) for splat in world.splats]
        for name in GRID_ARRAYS:
            self._surfaces[name] = [grid[name].ctypes.data for grid in self._grids]
        self._surfaces["nodes"] = [bvh.nodes.ctypes.data if bvh else 0 for bvh in self._bvhs]
        self._surfaces["leaves"] = [bvh.leaves.ctypes.data if bvh else 0 for bvh in self._bvhs]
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
        intrinsics = np.array([(view.fx, view.fy, view.cx, view.cy) for view in views], float)
        rects = np.array([view.rect for view in views], np.int64)
        clips_m = np.array([view.clip_m for view in views], float)
        records = np.zeros(len(views), SURFACE_VIEW)
        samples = plan_lattices(intrinsics, rects, clips_m, np.array(geom_clips_m, float), records)
        sizes = 4 * FIELDS * records["lattice_rows"] * records["lattice_columns"] + 4 * PADDING_FLOATS
        lattices = _bind_buffer(records, "lattice", sizes)
        surfaces = np.repeat(self._surfaces[None], len(views), axis=0)
        place_surfaces(records, self._placements.T_cameras_splats(views), surfaces)
        threads = min(samples // _SAMPLES_PER_THREAD + 1, thread_count())
        parts = 1 if threads == 1 else -(-2 * threads // len(views))  # Each part walks the BVH again.
        arguments = records, surfaces, self._objects, self._voxels_m, parts
        run_tasks(rasterize_lattices, *arguments, threads_max=threads, more_follows=True)
        return _RasterizedViews(records, surfaces, [lattices], threads)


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
