"""The back end's face: loads a world, and draws batches of views into new arrays."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tickcam.errors import InputError
from tickcam.render.backend import NO_AMBIENT, NOTHING, Edges, Glass, Layer, MeshImage, View
from tickcam.render.kernels import jit
from tickcam.render.kernels.threads import run_tasks
from tickcam.render.mesh.cpu.drawing import draw_tiles
from tickcam.render.mesh.cpu.edges import SLACK_PIXELS, collect_edges, find_edges
from tickcam.render.mesh.cpu.placing import place_geoms, place_lights
from tickcam.render.mesh.cpu.records import CAMERA, PLACEMENT
from tickcam.render.mesh.cpu.tables import build_tables
from tickcam.render.mesh.cpu.tiles import TILE_PIXELS
from tickcam.render.mesh.validation import check_view, count_entities_used
from tickcam.scene.assets import Assets
from tickcam.scene.world import World

# Bounds the scratch memory of a batch, views times geoms, to a few megabytes.
_PLACEMENTS_MAX = 1 << 16
_PIXEL_MAX = 1 << 20  # Kernels hold pixel coordinates in float32.
_NO_CANVAS = (0, 0, 0, 0, 0, 0)


class _Scratch:
    """Memory for finding edges, which all scenes of a back end share."""

    def __init__(self) -> None:
        self._planes = np.zeros((3, 0), np.int32)
        self.is_clear = True  # False after a batch that was interrupted.

    def take(self, views: Sequence[View]) -> list[np.ndarray]:
        """Return three planes for each view: geoms, parts, and shares, which are all zero."""
        ends = np.cumsum([view.color * view.rect[2] * view.rect[3] + SLACK_PIXELS for view in views])
        if ends[-1] > self._planes.shape[1] or not self.is_clear:
            self._planes = np.zeros((3, ends[-1]), np.int32)
        self.is_clear = False
        return [self._planes[:, start:end] for start, end in itertools.pairwise((0, *ends))]


class CpuMeshes:
    version = "4"
    hardware = jit.instruction_set()

    def __init__(self) -> None:
        self._scratch = _Scratch()

    def load(self, world: World, assets: Assets) -> "CpuMeshScene":
        return CpuMeshScene(world, assets, self._scratch)


class CpuMeshScene:
    def __init__(self, world: World, assets: Assets, scratch: _Scratch) -> None:
        self._tables, self._scratch = build_tables(world, assets), scratch
        self._has_sky = world.skybox is not None
        # The first picture with and without colour loads the kernels, so that no later geom waits for them.
        self._warm = set[bool]()
        entities = np.concatenate([self._tables.geoms["entity"], self._tables.lights["entity"]])
        self._entities_used = count_entities_used(entities, world)

    def draw(self, views: Sequence[View]) -> list[MeshImage]:
        size = max(_PLACEMENTS_MAX // len(self._tables.geoms), 1)
        return [
            image for start in range(0, len(views), size) for image in self._draw(views[start : start + size])
        ]

    def _draw(self, views: Sequence[View]) -> list[MeshImage]:
        tables = self._tables
        for view in views:
            self._check(view)
        if len(tables.geoms) == 1 and not self._has_sky:  # The one row is the backdrop.
            return [_blanked(MeshImage(opaque=_new_layer(view))) for view in views]
        cameras = np.empty(len(views), CAMERA)
        placements = np.empty((len(views), len(tables.geoms)), PLACEMENT)
        in_view = np.empty(placements.shape, np.int32)
        lights = tables.lights[None].repeat(len(views), axis=0)
        images, scratches, color = [], self._scratch.take(views), any(view.color for view in views)
        is_blank = not self._has_sky and color in self._warm
        for n, view in enumerate(views):
            lens = view.fx, view.fy, view.cx, view.cy, view.clip_m, *view.rect, view.color
            cameras[n] = (*lens, 0, 0, _NO_CANVAS, _NO_CANVAS, 0)
            # Copies, so that kernels see one type whether or not the caller's arrays can be written to.
            poses = (
                np.array(view.T_world_camera, float, order="C"),
                np.array(view.T_world_entities, float, order="C"),
            )
            place_lights(*poses, np.array(view.headlight_world, float), lights[n])
            counts = place_geoms(cameras[n], *poses, tables.geoms, placements[n], in_view[n])
            is_blank &= not any(counts)
            ambient = NO_AMBIENT if view.ambient is None else view.ambient
            placements["ambient"][n, 1:] = ambient.reshape(-1, NO_AMBIENT.size)
            opaque, glass, glass_canvas = _new_layer(view), None, _NO_CANVAS
            if counts[1]:
                rows = in_view[n, : sum(counts)]
                rows[:] = rows[np.argsort(placements["rank"][n, rows], kind="stable")]
                glass = Glass(layer=_new_layer(view), alpha=np.empty_like(opaque.depth))
                glass_canvas = (*_addresses(glass.layer), glass.alpha.ctypes.data, 0, 0)
            geoms, parts, shares = (plane.ctypes.data for plane in scratches[n])
            cameras[n] = (*lens, *counts, (*_addresses(opaque), 0, geoms, parts), glass_canvas, shares)
            images.append(MeshImage(opaque=opaque, glass=glass))
        if is_blank:  # As is usual for a robot's own camera in a splat.
            self._scratch.is_clear = True
            return [_blanked(image) for image in images]
        threads_max = 1 + sum(image.opaque.depth.size for image in images) // TILE_PIXELS
        arrays = tables.geoms, tables.objects, cameras, placements, in_view, lights
        run_tasks(draw_tiles, *arrays, threads_max=threads_max)
        self._warm.add(color)
        if color:
            run_tasks(find_edges, tables.geoms, cameras, placements, threads_max=threads_max)
        images = [
            replace(image, edges=_edges(*scratch)) if view.color else image
            for view, image, scratch in zip(views, images, scratches, strict=True)
        ]
        self._scratch.is_clear = True
        return images

    def _check(self, view: View) -> None:
        """Refuse what would take a kernel out of bounds."""
        left, top, columns, rows = view.rect
        if min(view.rect) < 0 or max(left + columns, top + rows) > _PIXEL_MAX:
            raise InputError(
                f"A view's rectangle must lie from 0 to {_PIXEL_MAX} pixels, not at {view.rect}."
            )
        check_view(view, self._entities_used)


def _new_layer(view: View) -> Layer:
    shape = view.rect[3], view.rect[2]
    size = shape[0] * shape[1]
    rgb = (np.empty if view.color else np.zeros)((size + SLACK_PIXELS, 3), np.uint8)[:size].reshape(*shape, 3)
    return Layer(rgb=rgb, depth=np.empty(shape, np.float32), objects=np.empty(shape, np.int32))


def _blanked(image: MeshImage) -> MeshImage:
    image.opaque.rgb.fill(0)
    image.opaque.depth.fill(np.inf)
    image.opaque.objects.fill(NOTHING)
    return image


def _addresses(layer: Layer) -> tuple[int, int, int]:
    return layer.rgb.ctypes.data, layer.depth.ctypes.data, layer.objects.ctypes.data


def _edges(geoms: np.ndarray, parts: np.ndarray, shares: np.ndarray) -> Edges:
    """The planes of geoms and parts have done their work, and hold the list while it is made."""
    count = collect_edges(shares, len(shares) - SLACK_PIXELS, geoms, parts)
    return Edges(pixels=geoms[:count].copy(), shares=parts[:count].copy().view(np.uint8).reshape(-1, 4))
