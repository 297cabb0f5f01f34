"""Darkens the layers of a batch of views by shadow mapping and, among splats, by ambient occlusion."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from tickcam.errors import InputError
from tickcam.geometry import transforms
from tickcam.render.backend import NO_AMBIENT, Layer, MeshBackend, Overrides, View
from tickcam.render.kernels.threads import run_tasks
from tickcam.render.lighting import shadow_maps, shadow_resolve
from tickcam.render.lighting.ambient_occlusion import AmbientOcclusion, OcclusionTables
from tickcam.render.lighting.geom_subset import GeomSubset
from tickcam.render.lighting.mesh_queries import SplatSurfaces
from tickcam.render.lighting.shadow_filter import MAP
from tickcam.render.lighting.shadow_maps import CasterGroup, CasterState, LightFrustum, draw_maps
from tickcam.render.lighting.shadow_receivers import IMAGE, ROWS_PER_TASK, SPLAT, UNSHADED
from tickcam.render.lighting.shadow_resolve import FRUSTUM, LEVELS, VIEW, ResolveTables
from tickcam.render.lighting.shadow_shading import LIGHT, MATERIAL
from tickcam.render.mesh.appearance import OPAQUE_ALPHA, SPECULAR_EXPONENT_MAX, has_own_pass
from tickcam.render.mesh.metal import REFLECTION, fill_reflections
from tickcam.scene.assets import Assets
from tickcam.scene.world import Geom, Light, Material, World

CASTING_LIGHTS_MAX = 8  # As many as OpenGL has, and so MuJoCo.

_PIXELS_PER_THREAD = 1 << 16
_NO_OVERRIDES = Overrides()
_NO_REFLECTIONS = np.zeros((0, 0), REFLECTION)


class ShadowTarget(NamedTuple):
    """A layer to darken."""

    number: int  # Of its view, in the batch.
    view: View  # That view, or another rectangle of it.
    layer: Layer


class _Environment(NamedTuple):
    """All that shadows need of the world, with one environment's overrides applied."""

    overrides: Overrides
    lights: tuple[Light, ...]
    casting_lights: list[int]
    geom_rgb: np.ndarray  # (geoms, 3) float32.
    alphas: np.ndarray  # (geoms,)
    casters: list[CasterState]  # For each group.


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
        environments: list[_Environment],
        ambients: list[np.ndarray],
        textured: GeomSubset | None,
    ) -> None:
        """`frusta` has one for each row of the tables' frusta. The other lists have one for each view."""
        self._tables = tables
        self._frusta = frusta
        self._environments = environments
        self._ambients = ambients  # Kept alive here, since the tables hold only their addresses.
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
        number, view, layer = target
        rows = np.flatnonzero(clipped.mask.any(axis=(1, 2))).tolist()
        columns = np.flatnonzero(np.any(clipped.mask.any(axis=0), axis=1)).tolist()
        window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        mask = clipped.mask[window]
        rect = (view.rect[0] + columns[0], view.rect[1] + rows[0], mask.shape[1], mask.shape[0])
        environment = self._environments[number]
        overrides = self._textured.own_overrides(environment.overrides, environment.alphas >= OPAQUE_ALPHA)
        unlit_view = replace(view, rect=rect, unread=None, ambient=None, reflections={}, overrides=overrides)
        (unlit,) = self._textured.scene.draw([unlit_view])
        shaded = unlit.opaque.rgb[mask] * clipped.light[window][mask]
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
        self._world = world
        self._light_entities = np.array([light.entity for light in world.lights], int)
        self._is_headlight = np.array([light.kind == "head" for light in world.lights])
        materials = [geom.material for geom in world.geoms]
        self._geom_rgba = np.array([each.rgba for each in world.materials], float)[materials]
        self._materials = np.array([_material_row(each) for each in world.materials], MATERIAL)[materials]
        self._materials["is_mesh"] = [geom.shape == "mesh" for geom in world.geoms]
        self._geom_of_object = _geom_of_object(world)
        self._no_ambient = np.tile(NO_AMBIENT, (len(world.geoms), 1, 1))

        self._surfaces = SplatSurfaces(world, assets)
        surfaces = self._surfaces.meshes
        self._occlusion = None
        if _has_occlusion(world):
            self._occlusion = AmbientOcclusion(world, assets, surfaces, self._geom_of_object)

        # Casters have one plain material, since glass casts too, as in MuJoCo.
        casters = tuple(structs.replace(geom, material=0) for geom in (*world.geoms, *world.shadow_geoms))
        caster_world = World(entities=world.entities, geoms=casters)
        is_casting = self._is_casting(self._geom_rgba)
        self._groups = [
            CasterGroup(caster_world, indices, is_casting, surfaces, backend, assets)
            for indices in (_group_casters(casters) if _has_shadows(world) else ())
        ]
        self._loaded_casters = [group.state(_NO_OVERRIDES, is_casting) for group in self._groups]
        self._loaded_is_shown = (self._geom_rgba[:, 3] > 0).tobytes()
        textured = np.flatnonzero(self._materials["is_textured"]).tolist() if self._groups else []
        is_opaque = self._geom_rgba[:, 3] >= OPAQUE_ALPHA
        self._textured = GeomSubset(world, textured, is_opaque, backend, assets) if textured else None
        self._as_loaded = self._apply(_NO_OVERRIDES)
        if self._groups:
            self._load_kernels()

    def for_views(self, views: Sequence[View]) -> ShadowBatch | None:
        """Return None if nothing darkens. Views share maps, also with the batch before, where they can."""
        if not any(view.color for view in views):
            return None
        distinct = dict.fromkeys(view.overrides for view in views)
        applied = {each: self._apply(each) if each else self._as_loaded for each in distinct}
        environments = [applied[view.overrides] for view in views]
        mapped = self._mapped_shadows(views, environments)
        if not self._occlusion:
            return ShadowBatch(mapped, None) if mapped else None
        tables = self._occlusion.for_views(views, [each.alphas for each in environments])
        return ShadowBatch(mapped, (self._occlusion, tables))

    def _mapped_shadows(
        self, views: Sequence[View], environments: list[_Environment]
    ) -> _MappedShadows | None:
        ambients = [self._ambient_of(view) for view in views]
        frusta: list[LightFrustum] = []
        frustum_rows = []
        view_rows = []
        for view, environment, ambient in zip(views, environments, ambients, strict=True):
            start = len(frusta)
            for number, frustum in self._frusta_of(view, environment):
                frusta.append(frustum)
                frustum_rows.append((0, *frustum.window, number))
            view_rows.append((start, len(frusta), environment.geom_rgb.ctypes.data, ambient.ctypes.data))
        for group in self._groups:
            group.drop_unused()
        if not frusta:
            return None

        view_table = np.array(view_rows, VIEW)
        T_world_cameras = np.array([view.T_world_camera for view in views], float)
        counts = view_table["frusta_stop"] - view_table["frusta_start"]
        T_map_worlds = transforms.invert(np.array([frustum.T_world_eye for frustum in frusta]))
        frustum_table = np.array(frustum_rows, FRUSTUM)
        frustum_table["T_map_camera"] = (T_map_worlds[:, :3] @ T_world_cameras.repeat(counts, 0)).reshape(
            -1, 12
        )
        lights = self._lights_in_camera_frames(views, environments, T_world_cameras)
        maps = np.zeros((len(frusta), LEVELS), MAP)
        reflections = self._reflection_table(views)
        tables = ResolveTables(
            view_table, lights, frustum_table, maps, self._materials, self._geom_of_object, reflections
        )
        return _MappedShadows(tables, frusta, environments, ambients, self._textured)

    def _frusta_of(self, view: View, environment: _Environment) -> list[tuple[int, LightFrustum]]:
        """Return each with the index of its light."""
        return [
            (number, frustum)
            for group, state in zip(self._groups, environment.casters, strict=True)
            for number in (environment.casting_lights if view.color else ())
            for frustum in group.frusta(environment.lights[number], state, view.T_world_entities)
        ]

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

    def _apply(self, overrides: Overrides) -> _Environment:
        lights = self._world.lights if overrides.lights is None else overrides.lights
        rgba = self._geom_rgba if overrides.geom_rgba is None else overrides.geom_rgba
        casters = self._loaded_casters
        if overrides.meshes or (rgba[:, 3] > 0).tobytes() != self._loaded_is_shown:
            is_casting = self._is_casting(rgba)
            casters = [group.state(overrides, is_casting) for group in self._groups]
        casting_lights = [number for number, light in enumerate(lights) if _casts_shadows(light)]
        rgb = np.ascontiguousarray(rgba[:, :3], np.float32)
        return _Environment(overrides, lights, casting_lights[:CASTING_LIGHTS_MAX], rgb, rgba[:, 3], casters)

    def _is_casting(self, geom_rgba: np.ndarray) -> np.ndarray:
        """Return a flag for each geom and then each shadow geom. As in MuJoCo, alpha 0 casts nothing."""
        return np.append(geom_rgba[:, 3] > 0, np.ones(len(self._world.shadow_geoms), bool))

    def _lights_in_camera_frames(
        self, views: Sequence[View], environments: Sequence[_Environment], T_world_cameras: np.ndarray
    ) -> np.ndarray:
        """Return (views, lights) LIGHT."""
        rows = np.array([[_light_row(light) for light in each.lights] for each in environments], float)
        T_world_lights = np.array([view.T_world_entities.take(self._light_entities, 0) for view in views])
        T_camera_worlds = transforms.invert(T_world_cameras)[:, None, :3]
        T_camera_lights = T_camera_worlds @ T_world_lights
        positions = (T_camera_lights[..., :3] @ rows[..., 0:3, None])[..., 0] + T_camera_lights[..., 3]
        directions = T_camera_lights[..., :3] @ rows[..., 3:6, None]
        headlights = np.array([view.headlight_world for view in views])[:, None, :, None]
        directions[:, self._is_headlight] = T_camera_worlds[..., :3] @ headlights
        lights = rows.astype(np.float32).view(LIGHT)[..., 0]
        lights["pos"] = positions
        lights["direction"] = directions[..., 0] / (np.linalg.norm(directions, axis=2) + 1e-30)
        return np.ascontiguousarray(lights)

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
    return Shadows(world, backend, assets) if _has_shadows(world) or _has_occlusion(world) else None


def _has_shadows(world: World) -> bool:
    return any(map(_can_cast, (*world.geoms, *world.shadow_geoms))) and any(map(has_own_pass, world.lights))


def _has_occlusion(world: World) -> bool:
    """It lies between geoms and the splats that do not themselves stand for geoms."""
    replaced = {geom.entity for geom in world.shadow_geoms}
    return bool(world.geoms or replaced) and any(splat.entity not in replaced for splat in world.splats)


def _can_cast(geom: Geom) -> bool:
    return geom.casts_shadow and geom.shape != "plane"


def _casts_shadows(light: Light) -> bool:
    has_direction = 0 < math.hypot(*light.direction) < math.inf
    return has_direction and has_own_pass(light)


def _group_casters(geoms: Sequence[Geom]) -> list[list[int]]:
    """Return the indices of the world body's casters, and those of the others, omitting an empty group.

    That way a room's maps are drawn once, and a robot's are as fine in a hall as on a table.
    """
    fixed = [index for index, geom in enumerate(geoms) if _can_cast(geom) and geom.entity == 0]
    moving = [index for index, geom in enumerate(geoms) if _can_cast(geom) and geom.entity != 0]
    return [indices for indices in (fixed, moving) if indices]


def _geom_of_object(world: World) -> np.ndarray:
    geoms = {geom.object: index for index, geom in enumerate(world.geoms)}
    # A splat that replaces a body's geoms lies partly inside them, so their shadows would blotch it.
    replaced = {geom.entity for geom in world.shadow_geoms}
    geoms |= {splat.object: SPLAT for splat in world.splats if splat.entity not in replaced}
    table = np.full(max(geoms, default=0) + 2, UNSHADED, np.int32)
    table[list(geoms)] = list(geoms.values())
    return table


def _light_row(light: Light) -> tuple[float, ...]:
    """Return the fields of LIGHT in one flat row."""
    colors = *light.ambient, *light.diffuse, *light.specular
    falloff = *light.attenuation, math.cos(math.radians(light.cutoff_deg)), light.exponent
    flags = light.kind == "head", light.kind in ("spot", "point"), light.kind == "spot", has_own_pass(light)
    return *light.pos, *light.direction, *colors, *falloff, *flags


def _material_row(material: Material) -> tuple[float, ...]:
    exponent = SPECULAR_EXPONENT_MAX * material.shininess
    return material.emission, material.specular, exponent, material.texture is not None, False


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
