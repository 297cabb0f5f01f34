"""The `cpu` mesh back end: loads a world, and runs the rasterizer's stages on batches of views."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tickcam.errors import InputError
from tickcam.render.backend import NO_AMBIENT, NOTHING, Edges, Glass, Layer, MeshImage, Overrides, View
from tickcam.render.kernels import jit
from tickcam.render.kernels.pointers import Record
from tickcam.render.kernels.threads import run_tasks
from tickcam.render.mesh.cpu.meshlets import MeshletMesh, build_meshlets
from tickcam.render.mesh.cpu.passes import draw_tiles, transform_and_cull, transform_lights
from tickcam.render.mesh.cpu.rasterize import TILE_PIXELS
from tickcam.render.mesh.cpu.scene_tables import (
    CAMERA,
    FIRST_GEOM,
    INSTANCE,
    CpuSceneTables,
    build_tables,
    override_tables,
)
from tickcam.render.mesh.cpu.silhouettes import PADDING_PIXELS, compact_edges, find_edges
from tickcam.render.mesh.deforming import DeformingMeshCache
from tickcam.render.mesh.validation import check_view, count_entities_used
from tickcam.scene.assets import Assets
from tickcam.scene.world import World

# Bounds the tables of a batch, views times geoms, to some tens of megabytes.
_INSTANCES_MAX = 1 << 16
_PIXEL_MAX = 1 << 20  # Kernels hold pixel coordinates in float32.


class _EdgeBuffers(NamedTuple):
    """One view's buffers for antialiasing: an int32 a pixel each."""

    geoms: np.ndarray
    face_ids: np.ndarray
    shares: np.ndarray


class _EdgeScratch:
    """The memory of `_EdgeBuffers`, which all scenes of a back end reuse."""

    def __init__(self) -> None:
        self._memory = np.zeros((3, 0), np.int32)
        self._is_in_use = False

    def acquire(self, views: Sequence[View]) -> list[_EdgeBuffers]:
        """Return buffers for each view, with all shares zero."""
        sizes = (view.color * view.rect[2] * view.rect[3] + PADDING_PIXELS for view in views)
        offsets = [0, *itertools.accumulate(sizes)]
        # If it is still in use, a batch was interrupted and may have left shares behind.
        if offsets[-1] > self._memory.shape[1] or self._is_in_use:
            self._memory = np.zeros((3, offsets[-1]), np.int32)
        self._is_in_use = True
        return [_EdgeBuffers(*self._memory[:, start:end]) for start, end in itertools.pairwise(offsets)]

    def release(self) -> None:
        """Call this once all shares are zero again."""
        self._is_in_use = False


class _Batch:
    """The tables that kernels read for a batch of views."""

    def __init__(self, environments: Sequence[CpuSceneTables], view_environments: Sequence[int]) -> None:
        """`view_environments` has an index into `environments` for each view."""
        self.geoms = _stack([tables.geoms for tables in environments])
        self.lights = _stack([tables.lights for tables in environments]).take(view_environments, axis=0)
        self.cameras = np.zeros(len(view_environments), CAMERA)
        self.cameras["environment"] = view_environments
        self.instances = np.empty((len(view_environments), self.geoms.shape[1]), INSTANCE)
        self.draw_lists = np.empty(self.instances.shape, np.int32)
        self.has_visible_geoms = False

    def set_view(self, number: int, view: View, buffers: _EdgeBuffers) -> MeshImage:
        """Transform and cull for one view. Return the image that the kernels will draw it into."""
        camera = self.cameras[number]
        camera["fx"], camera["fy"] = view.fx, view.fy
        camera["cx"], camera["cy"] = view.cx, view.cy
        camera["left"], camera["top"], camera["columns"], camera["rows"] = view.rect
        camera["clip_m"] = view.clip_m
        camera["color"] = view.color

        # Copies, so that kernels see one type whether or not the caller's arrays are writable.
        T_world_camera = np.array(view.T_world_camera, float, order="C")
        T_world_entities = np.array(view.T_world_entities, float, order="C")
        headlight_world = np.array(view.headlight_world, float)
        transform_lights(T_world_camera, T_world_entities, headlight_world, self.lights[number])
        geoms = self.geoms[camera["environment"]]
        instances = self.instances[number]
        draw_list = self.draw_lists[number]
        opaque_count, glass_count = transform_and_cull(
            camera, T_world_camera, T_world_entities, geoms, instances, draw_list
        )
        camera["opaque_count"] = opaque_count
        camera["glass_count"] = glass_count
        self.has_visible_geoms |= opaque_count + glass_count > 0
        ambient = NO_AMBIENT if view.ambient is None else view.ambient
        instances["ambient"][FIRST_GEOM:] = ambient.reshape(-1, NO_AMBIENT.size)

        opaque = _new_layer(view)
        framebuffer = camera["opaque"]
        _attach_layer(framebuffer, opaque)
        if view.color:
            framebuffer["geoms"] = buffers.geoms.ctypes.data
            framebuffer["face_ids"] = buffers.face_ids.ctypes.data
            camera["shares"] = buffers.shares.ctypes.data
        if not glass_count:
            return MeshImage(opaque=opaque)
        rows = draw_list[: opaque_count + glass_count]
        rows[:] = rows[np.argsort(instances["sort_key"][rows], kind="stable")]
        glass = Glass(layer=_new_layer(view), alpha=np.empty_like(opaque.depth))
        _attach_layer(camera["glass"], glass.layer)
        camera["glass"]["alpha"] = glass.alpha.ctypes.data
        return MeshImage(opaque=opaque, glass=glass)


class CpuMeshes:
    version = "4"
    hardware = jit.instruction_set()
    supports_overrides = True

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

    def draw(self, views: Sequence[View]) -> list[MeshImage]:
        for view in views:
            self._check(view)
        if not self._world.geoms and self._world.skybox is None:
            return [_cleared(MeshImage(opaque=_new_layer(view))) for view in views]
        meshes = {}
        if any(view.overrides for view in views):
            meshes = self._deforming.prepare(self, views, lambda _, arrays: build_meshlets(arrays))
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

    def _draw_batch(
        self, views: Sequence[View], meshes: dict[Overrides, dict[int, MeshletMesh]]
    ) -> list[MeshImage]:
        distinct = dict.fromkeys(view.overrides for view in views)
        environments = {overrides: number for number, overrides in enumerate(distinct)}
        tables = [
            override_tables(self._tables, self._world, each, meshes[each]) if each else self._tables
            for each in environments
        ]
        batch = _Batch(tables, [environments[view.overrides] for view in views])
        buffers = self._scratch.acquire(views)
        images = [batch.set_view(number, view, buffers[number]) for number, view in enumerate(views)]
        color = any(view.color for view in views)
        # Nothing is in view, as is usual for a robot's own camera in a scene of splats.
        if not batch.has_visible_geoms and self._world.skybox is None and color in self._warmed_up:
            self._scratch.release()
            return [_cleared(image) for image in images]

        threads_max = 1 + sum(image.opaque.depth.size for image in images) // TILE_PIXELS
        run_tasks(
            draw_tiles,
            batch.geoms,
            self._tables.objects,
            batch.cameras,
            batch.instances,
            batch.draw_lists,
            batch.lights,
            threads_max=threads_max,
        )
        self._warmed_up.add(color)
        if color:
            run_tasks(find_edges, batch.geoms, batch.cameras, batch.instances, threads_max=threads_max)
        images = [
            replace(image, edges=_collect_edges(view_buffers)) if view.color else image
            for view, image, view_buffers in zip(views, images, buffers, strict=True)
        ]
        self._scratch.release()
        return images


def _stack(tables: Sequence[np.ndarray]) -> np.ndarray:
    """As `np.stack`, but it keeps a structured type exactly, and does not copy a single table."""
    if len(tables) == 1:
        return tables[0][None]
    stacked = np.empty((len(tables), len(tables[0])), tables[0].dtype)
    for number, table in enumerate(tables):
        stacked[number] = table
    return stacked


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


def _attach_layer(framebuffer: Record, layer: Layer) -> None:
    framebuffer["rgb"] = layer.rgb.ctypes.data
    framebuffer["depth"] = layer.depth.ctypes.data
    framebuffer["objects"] = layer.objects.ctypes.data


def _cleared(image: MeshImage) -> MeshImage:
    image.opaque.rgb.fill(0)
    image.opaque.depth.fill(np.inf)
    image.opaque.objects.fill(NOTHING)
    return image


def _collect_edges(buffers: _EdgeBuffers) -> Edges:
    """The visibility buffer is no longer needed, so its two arrays hold the list while it is made."""
    pixels = buffers.geoms
    shares = buffers.face_ids
    count = compact_edges(buffers.shares, len(buffers.shares) - PADDING_PIXELS, pixels, shares)
    return Edges(pixels=pixels[:count].copy(), shares=shares[:count].copy().view(np.uint8).reshape(-1, 4))
