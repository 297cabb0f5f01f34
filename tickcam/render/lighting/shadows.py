"""Darkens the layers of a batch of views by shadow mapping and, among splats, by ambient occlusion."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tickcam.errors import InputError
from tickcam.geometry import transforms
from tickcam.render.backend import NO_AMBIENT, Layer, MeshBackend, Overrides, View
from tickcam.render.kernels.threads import run_tasks
from tickcam.render.lighting import shadow_maps, shadow_resolve
from tickcam.render.lighting.ambient_occlusion import AmbientOcclusion, OcclusionTables
from tickcam.render.lighting.geom_subset import GeomSubset, SubsetScene
from tickcam.render.lighting.mesh_queries import SplatSurfaces
from tickcam.render.lighting.shadow_casters import group_casters, has_shadows
from tickcam.render.lighting.shadow_filter import MAP
from tickcam.render.lighting.shadow_maps import GroupMaps, LightFrustum, draw_maps
from tickcam.render.lighting.shadow_receivers import IMAGE, ROWS_PER_TASK
from tickcam.render.lighting.shadow_resolve import FRUSTUM, LEVELS, VIEW, ResolveTables
from tickcam.render.lighting.shadow_shading import LIGHT
from tickcam.render.lighting.shadow_tables import LightTable, geom_of_object, has_occlusion, material_table
from tickcam.render.mesh.appearance import OPAQUE_ALPHA
from tickcam.render.mesh.metal import REFLECTION, fill_reflections
from tickcam.render.view_batch import EnvironmentBatch, ViewBatch
from tickcam.scene.assets import Assets
from tickcam.scene.world import World

_PIXELS_PER_THREAD = 1 << 16
_NO_OVERRIDES = Overrides()
_NO_REFLECTIONS = np.zeros((0, 0), REFLECTION)


class ShadowTarget(NamedTuple):
    """A layer to darken."""

    number: int  # Of its view, in the batch.
    view: View  # That view, or another rectangle of it.
    layer: Layer


class _TexturedGeoms:
    """Draws the geoms' textures unlit."""

    def __init__(
        self, world: World, indices: list[int], geom_rgba: np.ndarray, backend: MeshBackend, assets: Assets
    ) -> None:
        self._indices = indices
        self._loaded_rgba = geom_rgba
        self._loaded = SubsetScene(GeomSubset(world, indices), self._is_opaque(geom_rgba), backend, assets)

    def draw(self, view: View) -> np.ndarray:
        overrides = view.overrides or _NO_OVERRIDES
        rgba = self._loaded_rgba if overrides.geom_rgba is None else overrides.geom_rgba
        own = self._loaded.overrides(self._is_opaque(rgba), overrides.meshes)
        unlit_view = replace(view, unread=None, ambient=None, reflections={}, overrides=own)
        return self._loaded.scene.draw([unlit_view])[0].opaque.rgb

    def _is_opaque(self, geom_rgba: np.ndarray) -> np.ndarray:
        return geom_rgba[self._indices, 3] >= OPAQUE_ALPHA


class _ClippedChannels(NamedTuple):
    """Shadowed channels at 255, whose texture colour is lost."""

    mask: np.ndarray  # (rows, columns, 3) bool.
    light: np.ndarray  # (rows, columns, 3) float32: under the mask, what to multiply the texture by.


class _MappedShadows:
    """The shadow maps of a batch of views."""

    def __init__(
        self,
        tables: ResolveTables,
        frusta: list[LightFrustum],
        addressed: list[np.ndarray],
        textured: _TexturedGeoms | None,
    ) -> None:
        """`frusta` has one for each row of the tables' frusta."""
        self._tables = tables
        self._frusta = frusta
        self._addressed = addressed  # Kept alive here, since the tables hold only their addresses.
        self._textured = textured

    def darken(
        self, targets: Sequence[ShadowTarget], images: np.ndarray, tasks: np.ndarray, splats: bool
    ) -> None:
        """`images` has an IMAGE for each target, and `tasks` has their bands of rows."""
        spans = np.empty((len(tasks), ROWS_PER_TASK, 2), np.int32)
        arguments = images, self._tables, splats, tasks, spans
        threads_max = _threads_for(targets)
        run_tasks(shadow_resolve.find_receivers, *arguments, threads_max=threads_max)
        if not self._provide_maps():
            return
        clipped = []
        if self._textured and not splats:
            clipped = [_no_clipped_channels(target.layer) for target in targets]
            images["clipped_mask"] = [each.mask.ctypes.data for each in clipped]
            images["clipped_light"] = [each.light.ctypes.data for each in clipped]
        run_tasks(shadow_resolve.resolve_shadows, *arguments, threads_max=4 * threads_max)
        for index in np.flatnonzero(images["has_clipped"]).tolist():
            self._relight(targets[index], clipped[index])

    def _provide_maps(self) -> bool:
        """Put the maps that are marked as needed in the table, and say whether there are any."""
        rows, levels = np.nonzero(self._tables.maps["is_needed"])
        if not len(rows):
            return False
        needed = [
            (self._frusta[row], level) for row, level in zip(rows.tolist(), levels.tolist(), strict=True)
        ]
        draw_maps(needed)
        self._tables.maps[rows, levels] = np.array(
            [frustum.maps[level].row for frustum, level in needed], MAP
        )
        return True

    def _relight(self, target: ShadowTarget, clipped: _ClippedChannels) -> None:
        """Draw the texture colours behind the clipped channels, and multiply them by the unblocked light."""
        assert self._textured
        _, view, layer = target
        rows = np.flatnonzero(clipped.mask.any(axis=(1, 2))).tolist()
        columns = np.flatnonzero(np.any(clipped.mask.any(axis=0), axis=1)).tolist()
        window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        mask = clipped.mask[window]
        rect = (view.rect[0] + columns[0], view.rect[1] + rows[0], mask.shape[1], mask.shape[0])
        shaded = self._textured.draw(replace(view, rect=rect))[mask] * clipped.light[window][mask]
        layer.rgb[window][mask] = np.minimum(shaded + 0.5, 255)


class ShadowBatch:
    """The shadows and the ambient occlusion of a batch of views, for any rectangles of them."""

    def __init__(
        self, mapped: _MappedShadows | None, occlusion: tuple[AmbientOcclusion, OcclusionTables] | None
    ) -> None:
        self._mapped = mapped
        self._occlusion = occlusion

    def darken(self, targets: Sequence[ShadowTarget], *, splats: bool) -> None:
        """Shade the layers' splats, or else their geoms, in place. Views without colour are left alone.

        Ambient occlusion comes with the splats, for both, so that no geom that they hide is worked on.
        """
        if not (targets and (self._mapped or splats)):
            return
        targets = [target for target in targets if target.view.color]
        images = np.array([_image_row(target) for target in targets], IMAGE)
        tasks = _row_bands(images["rows"])
        if self._mapped:
            self._mapped.darken(targets, images, tasks, splats)
        if self._occlusion and splats:
            occlusion, tables = self._occlusion
            occlusion.darken(images, tables, tasks, threads_max=_threads_for(targets))


class Shadows:
    def __init__(self, world: World, backend: MeshBackend, assets: Assets) -> None:
        self._as_loaded = EnvironmentBatch.of_world(world)
        self._lights = LightTable(world)
        self._materials = material_table(world)
        self._geom_of_object = geom_of_object(world)
        self._no_ambient = np.tile(NO_AMBIENT, (len(world.geoms), 1, 1))

        self._surfaces = SplatSurfaces(world, assets)
        surfaces = self._surfaces.meshes
        self._occlusion = None
        if has_occlusion(world):
            self._occlusion = AmbientOcclusion(world, assets, surfaces, self._geom_of_object)

        rgba = self._as_loaded.geom_rgba[0]
        self._groups = [
            GroupMaps(each, rgba, backend, assets) for each in group_casters(world, surfaces, assets)
        ]
        textured = np.flatnonzero(self._materials["is_textured"]).tolist() if self._groups else []
        self._textured = _TexturedGeoms(world, textured, rgba, backend, assets) if textured else None
        if self._groups:
            self._load_kernels()

    def for_views(self, views: Sequence[View]) -> ShadowBatch | None:
        """Return None if nothing darkens. Views share maps, also with the batch before, where they can."""
        if not any(view.color for view in views):
            return None
        batch = ViewBatch.of_views(views, self._as_loaded)
        mapped = self._mapped_shadows(views, batch)
        if not self._occlusion:
            return ShadowBatch(mapped, None) if mapped else None
        return ShadowBatch(mapped, (self._occlusion, self._occlusion.for_batch(batch)))

    def _mapped_shadows(self, views: Sequence[View], batch: ViewBatch) -> _MappedShadows | None:
        by_group = [group.frusta(batch) for group in self._groups]
        by_view = [
            [each for by_instant in by_group for each in by_instant[instant]] if view.color else []
            for view, instant in zip(views, batch.instants.tolist(), strict=True)
        ]
        frusta = [frustum for own in by_view for _, frustum in own]
        lights = self._lights.for_batch(batch)  # Also with no frustum, so that any warm-up compiles it.
        if not frusta:
            return None

        counts = np.array([len(own) for own in by_view])
        geom_rgb = np.ascontiguousarray(batch.environments.geom_rgba[..., :3], np.float32)
        ambients = [self._ambient_of(view) for view in views]
        view_table = np.empty(len(views), VIEW)
        view_table["frusta_stop"] = counts.cumsum()
        view_table["frusta_start"] = view_table["frusta_stop"] - counts
        view_table["geom_rgb"] = geom_rgb.ctypes.data + geom_rgb.strides[0] * batch.view_environments
        view_table["ambient"] = [ambient.ctypes.data for ambient in ambients]

        T_map_worlds = transforms.invert(np.array([frustum.T_world_eye for frustum in frusta]))
        T_map_cameras = T_map_worlds[:, :3] @ batch.T_world_cameras.repeat(counts, 0)
        frustum_table = np.array(
            [(0, *each.window, light) for own in by_view for light, each in own], FRUSTUM
        )
        frustum_table["T_map_camera"] = T_map_cameras.reshape(-1, 12)
        tables = ResolveTables(
            views=view_table,
            lights=lights,
            frusta=frustum_table,
            maps=np.zeros((len(frusta), LEVELS), MAP),
            materials=self._materials,
            geom_of_object=self._geom_of_object,
            reflections=self._reflection_table(views),
        )
        return _MappedShadows(tables, frusta, [geom_rgb, *ambients], self._textured)

    def _ambient_of(self, view: View) -> np.ndarray:
        if view.ambient is None:
            return self._no_ambient
        return np.ascontiguousarray(view.ambient, np.float32).reshape(self._no_ambient.shape)

    def _reflection_table(self, views: Sequence[View]) -> np.ndarray:
        """Return `ResolveTables.reflections`."""
        if not any(view.reflections for view in views):
            return _NO_REFLECTIONS
        table = np.zeros((len(views), len(self._materials)), REFLECTION)
        fill_reflections(table, views)
        return table

    def _load_kernels(self) -> None:
        """Compile now: no shadow may fall in view during warm-up, and no later frame should wait."""
        shadow_maps.load_kernels(self._surfaces.meshes)
        tables = ResolveTables(
            views=np.empty(0, VIEW),
            lights=np.empty((0, 0), LIGHT),
            frusta=np.empty(0, FRUSTUM),
            maps=np.empty((0, LEVELS), MAP),
            materials=self._materials,
            geom_of_object=self._geom_of_object,
            reflections=self._reflection_table([]),
        )
        tasks = _row_bands(np.empty(0, np.int64))
        spans = np.empty((0, ROWS_PER_TASK, 2), np.int32)
        for task in (shadow_resolve.find_receivers, shadow_resolve.resolve_shadows):
            run_tasks(task, np.empty(0, IMAGE), tables, False, tasks, spans, threads_max=1)


def load_shadows(world: World, backend: MeshBackend, assets: Assets) -> Shadows | None:
    """Return None for a world that has neither shadows nor ambient occlusion, whatever the overrides."""
    return Shadows(world, backend, assets) if has_shadows(world) or has_occlusion(world) else None


def _image_row(target: ShadowTarget) -> tuple[float, ...]:
    number, view, layer = target
    shape = view.rect[3], view.rect[2]
    addresses = (
        _address(layer.rgb, (*shape, 3), np.uint8),
        _address(layer.depth, shape, np.float32),
        _address(layer.objects, shape, np.int32),
    )
    return *addresses, *view.rect, view.fx, view.fy, view.cx, view.cy, number, 0, 0, False


def _address(array: np.ndarray, shape: tuple[int, ...], dtype: type) -> int:
    """Kernels check no bounds, and a plug-in back end may return any arrays."""
    if array.shape != shape or array.dtype != dtype or not array.flags.carray:
        raise InputError(
            f"A back end's layer has a {array.dtype} array of shape {array.shape}, where its view needs a "
            f"writable, C-contiguous {np.dtype(dtype)} array of shape {shape}."
        )
    return array.ctypes.data


def _threads_for(targets: Sequence[ShadowTarget]) -> int:
    return 1 + sum(target.layer.depth.size for target in targets) // _PIXELS_PER_THREAD


def _row_bands(rows: np.ndarray) -> np.ndarray:
    """Return (tasks, 2): the image and the first row of each band, for images of these heights."""
    counts = -(-rows // ROWS_PER_TASK)
    images = np.arange(len(rows)).repeat(counts)
    bands = np.arange(len(images)) - (counts.cumsum() - counts)[images]
    return np.column_stack([images, bands * ROWS_PER_TASK])


def _no_clipped_channels(layer: Layer) -> _ClippedChannels:
    return _ClippedChannels(np.zeros(layer.rgb.shape, bool), np.empty(layer.rgb.shape, np.float32))
