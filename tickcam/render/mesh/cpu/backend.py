"""The `cpu` mesh back end: loads a world, and runs the rasterizer's stages on batches of views."""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tickcam.errors import InputError
from tickcam.render.backend import NO_AMBIENT, NOTHING, Edges, Glass, Layer, MeshImage, Overrides, View
from tickcam.render.kernels import jit
from tickcam.render.kernels.threads import run_calls, run_tasks
from tickcam.render.lod.meshes import allowed_error_rad
from tickcam.render.mesh.cpu.meshlets import MeshletMesh, build_meshlets
from tickcam.render.mesh.cpu.passes import draw_tiles, transform_and_cull
from tickcam.render.mesh.cpu.rasterize import TILE_PIXELS
from tickcam.render.mesh.cpu.scene_tables import (
    CAMERA,
    FIRST_GEOM,
    INSTANCE,
    CpuSceneTables,
    build_tables,
    tables_of_views,
)
from tickcam.render.mesh.cpu.silhouettes import PADDING_PIXELS, compact_edges, find_edges
from tickcam.render.mesh.deforming import DeformingMeshCache
from tickcam.render.mesh.metal import fill_reflections, split_colors
from tickcam.render.mesh.supersampling import (
    Rect,
    finer_error_rad,
    finer_view,
    load_kernel,
    resolve_samples,
    samples_per_side,
)
from tickcam.render.mesh.validation import check_view, count_entities_used
from tickcam.scene.assets import Assets
from tickcam.scene.world import World

# Bounds the tables of a batch, views times geoms, to some tens of megabytes.
_INSTANCES_MAX = 1 << 16
_PIXEL_MAX = 1 << 20  # Kernels hold pixel coordinates in float32.
# Bounds the memory of the finer views that are drawn at once, so that it stays in the processor's cache.
_FINER_VIEWS_MAX = 16

_CLEARED_PIXELS_PER_THREAD = 1 << 18  # Fewer take less time than waking a thread.

_DeformingMeshes = dict[Overrides, dict[int, MeshletMesh]]


class _EdgeBuffers(NamedTuple):
    """One view's buffers for antialiasing: an int32 a pixel each."""

    geoms: np.ndarray
    face_ids: np.ndarray
    shares: np.ndarray
    addresses: tuple[int, int, int]  # Of those three.


class _EdgeScratch:
    """The memory of `_EdgeBuffers`, which all scenes of a back end reuse."""

    def __init__(self) -> None:
        self._memory = np.zeros((3, 0), np.int32)
        self._is_in_use = False

    def acquire(self, views: Sequence[View]) -> list[_EdgeBuffers | None]:
        """Return buffers for each view with colour, with all shares zero."""
        sizes = (view.color * (view.rect[2] * view.rect[3] + PADDING_PIXELS) for view in views)
        offsets = [0, *itertools.accumulate(sizes)]
        # If it is still in use, a batch was interrupted and may have left shares behind.
        if offsets[-1] > self._memory.shape[1] or self._is_in_use:
            self._memory = np.zeros((3, offsets[-1]), np.int32)
        self._is_in_use = True
        geoms, face_ids, shares = self._memory
        first_address = self._memory.ctypes.data
        buffers: list[_EdgeBuffers | None] = []
        for start, end in itertools.pairwise(offsets):
            address = first_address + start * geoms.itemsize
            addresses = address, address + geoms.nbytes, address + 2 * geoms.nbytes
            own = _EdgeBuffers(geoms[start:end], face_ids[start:end], shares[start:end], addresses)
            buffers.append(own if end > start else None)
        return buffers

    def release(self) -> None:
        """Call this once all shares are zero again."""
        self._is_in_use = False


class _Batch:
    """A batch of views, transformed and culled: the tables that kernels read, and the layers they fill."""

    def __init__(
        self,
        views: Sequence[View],
        errors_rad: Sequence[float],
        buffers: Sequence[_EdgeBuffers | None],
        tables: CpuSceneTables,
        view_tables: tuple[np.ndarray, np.ndarray],
        entities_used: int,
    ) -> None:
        self._objects = tables.objects
        self.layers = [_new_layer(view) for view in views]
        self.geoms, self._lights = view_tables
        self.cameras = np.array(list(map(_camera_row, views, errors_rad, self.layers, buffers)), CAMERA)
        self.instances = np.empty(self.geoms.shape, INSTANCE)
        self._draw_lists = np.empty(self.geoms.shape, np.int32)
        ambient = self.instances["ambient"][:, FIRST_GEOM:]
        for number, view in enumerate(views):
            own = NO_AMBIENT if view.ambient is None else view.ambient
            ambient[number] = own.reshape(-1, NO_AMBIENT.size)
        if any(view.reflections for view in views):
            materials = self.geoms["material"][:, FIRST_GEOM:]
            fill_reflections(materials["reflection"], views)
            split_colors(materials, views)
        transform_and_cull(
            self.cameras,
            np.array([view.T_world_camera for view in views], float),
            np.array([view.T_world_entities[:entities_used] for view in views], float),
            np.array([view.headlight_world for view in views], float),
            tables.levels,
            self.geoms,
            self.instances,
            self._draw_lists,
            self._lights,
        )
        self.threads_max = 1 + sum(layer.depth.size for layer in self.layers) // TILE_PIXELS

    @property
    def has_visible_geoms(self) -> bool:
        return bool((self.cameras["opaque_count"] + self.cameras["glass_count"]).any())

    def add_glass(self, number: int, view: View) -> Glass:
        """Sort a view's glass from near to far, and return the layer that it will be drawn into."""
        camera = self.cameras[number]
        rows = self._draw_lists[number, : camera["opaque_count"] + camera["glass_count"]]
        rows[:] = rows[np.argsort(self.instances["sort_key"][number, rows], kind="stable")]
        layer = _new_layer(view)
        glass = Glass(layer=layer, alpha=np.empty_like(layer.depth))
        camera["glass"] = (*_addresses(layer), glass.alpha.ctypes.data, 0, 0)
        return glass

    def remove_glass(self) -> None:
        for number in np.flatnonzero(self.cameras["glass_count"]):
            camera = self.cameras[number]
            rows = self._draw_lists[number, : camera["opaque_count"] + camera["glass_count"]]
            rows[: camera["opaque_count"]] = rows[self.instances["sort_key"][number, rows] == -np.inf]
            camera["glass_count"] = 0

    def draw(self) -> None:
        tables = self.geoms, self._objects, self.cameras, self.instances, self._draw_lists, self._lights
        run_tasks(draw_tiles, *tables, threads_max=self.threads_max)

    def supersampled_windows(self, views: Sequence[View]) -> dict[int, Rect]:
        """Return the part of each supersampled view's rectangle that detailed meshes may cover, if any."""
        windows = {}
        regions = self.cameras["detailed"].tolist()
        for number in np.flatnonzero(self.cameras["is_supersampled"]).tolist():
            view_left, view_top, columns, rows = views[number].rect
            left, top, right, bottom = regions[number]
            left = max(left, view_left)
            top = max(top, view_top)
            right = min(right, view_left + columns)
            bottom = min(bottom, view_top + rows)
            if left < right and top < bottom:
                windows[number] = left, top, right - left, bottom - top
        return windows


class CpuMeshes:
    version = "6"
    hardware = jit.instruction_set()
    supports_overrides = True
    supports_reflections = True

    def __init__(self) -> None:
        self._scratch = _EdgeScratch()
        self._deforming = DeformingMeshCache[MeshletMesh]()

    def load(self, world: World, assets: Assets) -> "CpuMeshScene":
        return CpuMeshScene(world, assets, self._scratch, self._deforming)


class CpuMeshScene:
    def __init__(
        self, world: World, assets: Assets, scratch: _EdgeScratch, deforming: DeformingMeshCache[MeshletMesh]
    ) -> None:
        self._world = world
        self._tables = build_tables(world, assets)
        self._entities_used = count_entities_used(world)
        self._scratch = scratch
        self._deforming = deforming
        # The values of `View.color` for which the kernels have run. The first batch runs them even with
        # nothing in view, so that no later frame waits for them to load.
        self._warmed_up = set[bool]()
        if len(self._tables.levels):
            load_kernel()

    def draw(self, views: Sequence[View]) -> list[MeshImage]:
        for view in views:
            self._check(view)
        if not self._world.geoms and self._world.skybox is None:
            return _empty_images(list(map(_new_layer, views)))
        meshes = {}
        if environments := dict.fromkeys(view.overrides for view in views if view.overrides):
            prepared = self._deforming.prepare(self, [each.meshes for each in environments], build_meshlets)
            meshes = dict(zip(environments, prepared, strict=True))
        batch_size = max(_INSTANCES_MAX // len(self._tables.geoms), 1)
        images = []
        for start in range(0, len(views), batch_size):
            images += self._draw_batch(views[start : start + batch_size], meshes)
        return images

    def _check(self, view: View) -> None:
        """Refuse what would take a kernel out of bounds."""
        left, top, columns, rows = view.rect
        if min(view.rect) < 0 or max(left + columns, top + rows) > _PIXEL_MAX:
            raise InputError(
                f"A view's rectangle must lie from 0 to {_PIXEL_MAX} pixels, not at {view.rect}."
            )
        check_view(view, self._world, self._entities_used)

    def _new_batch(
        self,
        views: Sequence[View],
        errors_rad: Sequence[float],
        buffers: Sequence[_EdgeBuffers | None],
        meshes: _DeformingMeshes,
    ) -> _Batch:
        view_tables = tables_of_views(self._tables, self._world, [view.overrides for view in views], meshes)
        return _Batch(views, errors_rad, buffers, self._tables, view_tables, self._entities_used)

    def _draw_batch(self, views: Sequence[View], meshes: _DeformingMeshes) -> list[MeshImage]:
        buffers = self._scratch.acquire(views)
        batch = self._new_batch(views, list(map(allowed_error_rad, views)), buffers, meshes)
        color = any(buffers)
        # Nothing is in view, as is usual for a robot's own camera in a scene of splats.
        if not batch.has_visible_geoms and self._world.skybox is None and color in self._warmed_up:
            self._scratch.release()
            return _empty_images(batch.layers)

        with_glass = np.flatnonzero(batch.cameras["glass_count"]).tolist()
        glass = {number: batch.add_glass(number, views[number]) for number in with_glass}
        batch.draw()
        self._warmed_up.add(color)
        if color:
            run_tasks(find_edges, batch.geoms, batch.cameras, batch.instances, threads_max=batch.threads_max)
        images = [
            MeshImage(opaque=layer, glass=glass.get(number), edges=_collect_edges(each) if each else None)
            for number, (layer, each) in enumerate(zip(batch.layers, buffers, strict=True))
        ]
        self._scratch.release()
        windows = list(batch.supersampled_windows(views).items())
        for start in range(0, len(windows), _FINER_VIEWS_MAX):
            self._supersample(views, images, dict(windows[start : start + _FINER_VIEWS_MAX]), meshes)
        return images

    def _supersample(
        self,
        views: Sequence[View],
        images: list[MeshImage],
        windows: dict[int, Rect],
        meshes: _DeformingMeshes,
    ) -> None:
        """Replace the images of the views that `windows` names."""
        finer_views = [finer_view(views[number], window) for number, window in windows.items()]
        errors_rad = [finer_error_rad(views[number]) for number in windows]
        batch = self._new_batch(finer_views, errors_rad, [None] * len(windows), meshes)
        batch.remove_glass()
        batch.draw()
        is_detailed = self._tables.is_detailed
        for (number, window), finer in zip(windows.items(), batch.layers, strict=True):
            images[number] = resolve_samples(views[number], images[number], window, finer, is_detailed)


def _camera_row(
    view: View, error_rad: float, layer: Layer, buffers: _EdgeBuffers | None
) -> tuple[object, ...]:
    """Return a row of CAMERA, with zeros for what is known only after culling."""
    geoms, face_ids, shares = buffers.addresses if buffers else (0, 0, 0)
    pinhole = view.fx, view.fy, view.cx, view.cy, view.clip_m, error_rad, *view.rect
    flags = view.color, samples_per_side(view) > 1
    return *pinhole, *flags, (*_addresses(layer), 0, geoms, face_ids), shares, 0, 0, 0, 0, 0


def _new_layer(view: View) -> Layer:
    """Return a layer that is uninitialised, but for the black of a view without colour."""
    _, _, columns, rows = view.rect
    allocate = np.empty if view.color else np.zeros
    padded = allocate((rows * columns + PADDING_PIXELS, 3), np.uint8)
    return Layer(
        rgb=padded[: rows * columns].reshape(rows, columns, 3),
        depth=np.empty((rows, columns), np.float32),
        objects=np.empty((rows, columns), np.int32),
    )


def _addresses(layer: Layer) -> tuple[int, int, int]:
    return layer.rgb.ctypes.data, layer.depth.ctypes.data, layer.objects.ctypes.data


def _empty_images(layers: Sequence[Layer]) -> list[MeshImage]:
    fills = [functools.partial(layer.depth.fill, np.inf) for layer in layers]
    fills += [functools.partial(layer.objects.fill, NOTHING) for layer in layers]
    fills += [functools.partial(layer.rgb.fill, 0) for layer in layers]
    run_calls(fills, threads_max=1 + sum(layer.depth.size for layer in layers) // _CLEARED_PIXELS_PER_THREAD)
    return [MeshImage(opaque=layer, is_empty=True) for layer in layers]


def _collect_edges(buffers: _EdgeBuffers) -> Edges:
    """The visibility buffer is no longer needed, so its two arrays hold the list while it is made."""
    pixels = buffers.geoms
    shares = buffers.face_ids
    count = compact_edges(buffers.shares, len(buffers.shares) - PADDING_PIXELS, pixels, shares)
    return Edges(pixels=pixels[:count].copy(), shares=shares[:count].copy().view(np.uint8).reshape(-1, 4))
