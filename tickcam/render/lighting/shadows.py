"""Shadow mapping: fits each light's maps to the casters, and gathers what one view needs to be darkened.

A shadow map is a depth image from a light, drawn by the mesh back end on a world that holds only casters.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from tickcam.geometry import transforms
from tickcam.geometry.transforms import transform_points
from tickcam.render.backend import NO_AMBIENT, Layer, MeshBackend, Overrides, View
from tickcam.render.kernels.threads import run_tasks
from tickcam.render.lighting import shadow_resolve
from tickcam.render.lighting.geom_bounds import GeomBounds
from tickcam.render.lighting.shadow_resolve import ClippedChannels, ResolveImage, ResolveTables
from tickcam.render.mesh.appearance import OPAQUE_ALPHA, SPECULAR_EXPONENT_MAX, has_own_pass
from tickcam.scene.assets import Assets
from tickcam.scene.world import Geom, Light, Material, World

CASTING_LIGHTS_MAX = 8  # As many as OpenGL has, and so MuJoCo.
TEXEL_M = 0.003  # Unless a map's side would then exceed MAP_SIDE_MAX.
MAP_SIDE_MAX = 1024

# A border of texels with no caster, so that the widest filter fades out before it leaves the map.
_MARGIN = shadow_resolve.SOFT_WINDOW + 1
_SPLITS_MAX = 3  # Casters that lie far apart get up to 2^3 maps.
# Back ends draw only pinholes, so a directional light is a pinhole this many radii from the casters. Its rays
# are parallel to a quarter of a degree, and float32 still holds depth to a small part of a texel.
_DISTANCE_RADII = 256
_SPOT_CLIP_M = 0.01
_CUTOFF_MAX_DEG = 80.0
_PIXELS_PER_THREAD = 1 << 14

_NO_OVERRIDES = Overrides()


class ShadowMap(NamedTuple):
    light: int  # An index into the world's lights.
    view: View
    depth: np.ndarray


class _GeomSubset:
    """Some of a world's geoms as a mesh scene of their own, in opaque white.

    A geom is hidden by an alpha of 0, which takes it out of the opaque layer and needs no reload.
    """

    def __init__(
        self, world: World, indices: Sequence[int], is_shown: np.ndarray, backend: MeshBackend, assets: Assets
    ) -> None:
        """`indices` pick the subset from `world.geoms`, and `is_shown` has a flag for all of them."""
        self._positions = {index: position for position, index in enumerate(indices)}
        self._indices = np.array(indices)
        self._loaded_is_shown = is_shown[self._indices]
        shown = [structs.replace(each, rgba=(1, 1, 1, 1), emission=1) for each in world.materials]
        hidden = [structs.replace(each, rgba=(1, 1, 1, 0)) for each in shown]
        geoms = [world.geoms[index] for index in indices]
        for position in np.flatnonzero(~self._loaded_is_shown):
            geoms[position] = structs.replace(geoms[position], material=geoms[position].material + len(shown))
        materials = shown if self._loaded_is_shown.all() else shown + hidden
        subset = World(entities=world.entities, geoms=tuple(geoms), materials=tuple(materials))
        self.scene = backend.load(subset, assets)

    def own_overrides(self, overrides: Overrides, is_shown: np.ndarray) -> Overrides | None:
        """Return the world's overrides indexed for this scene, or None if they change nothing in it."""
        meshes = {self._positions[n]: mesh for n, mesh in overrides.meshes.items() if n in self._positions}
        if np.array_equal(is_shown[self._indices], self._loaded_is_shown):
            return Overrides(meshes=meshes) if meshes else None
        rgba = np.ones((len(self._indices), 4))
        rgba[:, 3] = is_shown[self._indices]
        return Overrides(geom_rgba=rgba, meshes=meshes)


class _CasterState(NamedTuple):
    """A group of casters in one environment."""

    overrides: Overrides | None  # For the group's own scene.
    corners: np.ndarray  # (casters, 8, 3): their bounds, each in its entity's frame.
    is_casting: np.ndarray  # (casters,) bool.


class _CasterGroup:
    """Geoms that share their maps. A light's maps are reused until it or one of these geoms changes."""

    def __init__(
        self, world: World, indices: list[int], is_casting: np.ndarray, backend: MeshBackend, assets: Assets
    ) -> None:
        geoms = [world.geoms[index] for index in indices]
        self._indices = indices
        self._subset = _GeomSubset(world, indices, is_casting, backend, assets)
        self._bounds = GeomBounds(geoms, assets)
        self._entities = sorted({geom.entity for geom in geoms})
        self._cache_keys: dict[int, tuple[object, ...]] = {}
        self._cached: dict[int, list[ShadowMap]] = {}

    def state(self, overrides: Overrides, is_casting: np.ndarray) -> _CasterState:
        own = self._subset.own_overrides(overrides, is_casting)
        return _CasterState(own, self._bounds.corners(own.meshes if own else {}), is_casting[self._indices])

    def maps(
        self, number: int, light: Light, state: _CasterState, T_world_entities: np.ndarray
    ) -> list[ShadowMap]:
        poses = T_world_entities[[light.entity, *self._entities]].tobytes()
        key = poses, np.array([light.pos, light.direction], float).tobytes(), state.overrides
        if key != self._cache_keys.get(number):
            views = self._light_views(light, state, T_world_entities)
            drawn = zip(views, self._subset.scene.draw(views), strict=True)
            self._cached[number] = [ShadowMap(number, view, image.opaque.depth) for view, image in drawn]
            self._cache_keys[number] = key
        return self._cached[number]

    def _light_views(self, light: Light, state: _CasterState, T_world_entities: np.ndarray) -> list[View]:
        T_entity_light = np.eye(4)
        T_entity_light[:3, :3] = transforms.rotation_facing(light.direction) @ transforms.R_MOUNT_OPTICAL
        T_entity_light[:3, 3] = light.pos
        T_world_light = T_world_entities[light.entity] @ T_entity_light
        corners = transform_points(T_world_entities[self._bounds.entities], state.corners)
        corners = transform_points(transforms.invert(T_world_light), corners)
        corners = corners[state.is_casting & np.isfinite(corners).all(axis=(1, 2))]
        if light.kind == "spot":
            frusta = _spot_frusta(corners, light.cutoff_deg, T_world_light)
        else:
            clusters = _cluster(corners[..., :2] / TEXEL_M)
            frusta = [_directional_frustum(corners[each].reshape(-1, 3), T_world_light) for each in clusters]
        return [_fit_view(frustum, T_world_entities, state.overrides) for frustum in frusta]


class _Frustum(NamedTuple):
    """What one map must cover."""

    T_world_eye: np.ndarray
    rays: np.ndarray  # (N, 2): x / z and y / z of the casters' corners.
    distance_m: float  # The depth at which a texel should measure TEXEL_M.
    clip_m: float


def _directional_frustum(points: np.ndarray, T_world_light: np.ndarray) -> _Frustum:
    low = points.min(axis=0)
    high = points.max(axis=0)
    distance_m = _DISTANCE_RADII * max(math.dist(low, high) / 2, TEXEL_M)
    T_light_eye = np.eye(4)
    T_light_eye[:3, 3] = (low + high) / 2 - (0, 0, distance_m)
    from_eye = points - T_light_eye[:3, 3]
    return _Frustum(
        T_world_light @ T_light_eye, from_eye[:, :2] / from_eye[:, 2:], distance_m, distance_m / 2
    )


def _spot_frusta(corners: np.ndarray, cutoff_deg: float, T_world_light: np.ndarray) -> list[_Frustum]:
    rim = math.tan(math.radians(min(cutoff_deg, _CUTOFF_MAX_DEG)))
    depths = corners[..., 2]
    rays = corners[..., :2] / np.maximum(depths[..., None], _SPOT_CLIP_M)
    is_beside = (corners[..., :2].min(axis=1) > rim * depths.max(axis=1)[:, None]).any(axis=1)
    is_beside |= (corners[..., :2].max(axis=1) < -rim * depths.max(axis=1)[:, None]).any(axis=1)
    # A box that crosses the near plane may cover the whole beam.
    rays[depths.min(axis=1) < _SPOT_CLIP_M, :2] = (-rim, -rim), (rim, rim)
    in_beam = (depths.max(axis=1) > _SPOT_CLIP_M) & ~is_beside
    if not in_beam.any():
        return []
    rays = rays[in_beam].clip(-rim, rim)
    distance_m = depths[in_beam].max()
    clusters = _cluster(rays * (distance_m / TEXEL_M))
    return [_Frustum(T_world_light, rays[each].reshape(-1, 2), distance_m, _SPOT_CLIP_M) for each in clusters]


def _cluster(texels: np.ndarray, splits: int = _SPLITS_MAX) -> list[np.ndarray]:
    """Split geoms at the widest gaps between their (geoms, 8, 2) corners, so that no map is mostly empty."""
    if len(texels) < 2:
        return [np.arange(1)] * len(texels)
    lows = texels.min(axis=1)
    highs = texels.max(axis=1)
    extents = highs.max(axis=0) - lows.min(axis=0)
    if splits and extents.max() > MAP_SIDE_MAX / 2:
        axis = extents.argmax()
        order = np.argsort(lows[:, axis], kind="stable")
        gaps = lows[order[1:], axis] - np.maximum.accumulate(highs[order[:-1], axis])
        if gaps.max() > MAP_SIDE_MAX / 8:
            sides = np.split(order, [gaps.argmax() + 1])
            return [side[part] for side in sides for part in _cluster(texels[side], splits - 1)]
    return [np.arange(len(texels))]


def _fit_view(frustum: _Frustum, T_world_entities: np.ndarray, overrides: Overrides | None) -> View:
    low = frustum.rays.min(axis=0)
    high = frustum.rays.max(axis=0)
    focal = 1 / max(TEXEL_M / frustum.distance_m, (high - low).max() / (MAP_SIDE_MAX - 2 * _MARGIN - 1))
    width, height = (math.ceil(side) + 2 * _MARGIN for side in (high - low) * focal)
    cx, cy = (_MARGIN - low * focal).tolist()
    return View(
        fx=focal,
        fy=focal,
        cx=cx,
        cy=cy,
        width=width,
        height=height,
        rect=(0, 0, width, height),
        clip_m=frustum.clip_m,
        T_world_camera=frustum.T_world_eye,
        T_world_entities=T_world_entities,
        headlight_world=frustum.T_world_eye[:3, 2],
        color=False,
        overrides=overrides,
    )


class _UnlitTextures(NamedTuple):
    """The textured geoms with no lighting, in one environment."""

    subset: _GeomSubset
    overrides: Overrides | None

    def relight(self, clipped: ClippedChannels, view: View, layer: Layer) -> None:
        """Draw the texture colours behind the clipped channels, and multiply them by the unblocked light."""
        rows = np.flatnonzero(clipped.mask.any(axis=(1, 2))).tolist()
        columns = np.flatnonzero(np.any(clipped.mask.any(axis=0), axis=1)).tolist()
        window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
        mask = clipped.mask[window]
        rect = (view.rect[0] + columns[0], view.rect[1] + rows[0], mask.shape[1], mask.shape[0])
        unlit_view = replace(view, rect=rect, unread=None, ambient=None, overrides=self.overrides)
        (unlit,) = self.subset.scene.draw([unlit_view])
        shaded = unlit.opaque.rgb[mask] * clipped.light[window][mask]
        layer.rgb[window][mask] = np.minimum(shaded + 0.5, 255)


@dataclass(frozen=True)
class ShadowView:
    """The shadows of one view, for any rectangle of it."""

    tables: ResolveTables
    maps: list[ShadowMap]  # Kept alive here, since the tables hold only their addresses.
    textures: _UnlitTextures | None

    def darken(self, view: View, layer: Layer, *, splats: bool) -> None:
        """Darken the layer's splats, or else its geoms, in place."""
        left, top, columns, rows = view.rect
        rays_x = (np.arange(left, left + columns) - view.cx) / view.fx
        rays_y = (np.arange(top, top + rows) - view.cy) / view.fy
        image = ResolveImage(
            layer.rgb, layer.depth, layer.objects, rays_x, rays_y, float(view.fx), float(view.fy)
        )
        clipped = _no_clipped_channels(layer.depth.shape if self.textures and not splats else (0, 0))
        threads_max = 1 + layer.depth.size // _PIXELS_PER_THREAD
        run_tasks(
            shadow_resolve.resolve_shadows, image, clipped, self.tables, splats, threads_max=threads_max
        )
        if self.textures and clipped.mask.any():
            self.textures.relight(clipped, view, layer)


def _no_clipped_channels(shape: tuple[int, ...]) -> ClippedChannels:
    return ClippedChannels(np.zeros((*shape, 3), bool), np.empty((*shape, 3), np.float32))


class _Environment(NamedTuple):
    """All that shadows need of the world, with one environment's overrides applied."""

    overrides: Overrides
    casting_lights: list[tuple[int, Light]]  # Each with its index in the world.
    lights: np.ndarray  # LIGHT, each in its entity's frame.
    surfaces: np.ndarray  # SURFACE, for each geom.
    casters: list[_CasterState]  # For each group.
    textures: _UnlitTextures | None


class Shadows:
    def __init__(self, world: World, backend: MeshBackend, assets: Assets) -> None:
        self._world = world
        self._light_entities = np.array([light.entity for light in world.lights], int)
        materials = [geom.material for geom in world.geoms]
        self._geom_rgba = np.array([each.rgba for each in world.materials], float)[materials]
        self._surfaces = np.array([_surface_row(each) for each in world.materials], shadow_resolve.SURFACE)
        self._surfaces = self._surfaces[materials]
        self._surfaces["is_mesh"] = [geom.shape == "mesh" for geom in world.geoms]
        self._surface_of_object = _surface_of_object(world)

        # Casters have one plain material, since glass casts too, as in MuJoCo.
        casters = tuple(structs.replace(geom, material=0) for geom in (*world.geoms, *world.shadow_geoms))
        caster_world = World(entities=world.entities, geoms=casters)
        is_casting = self._is_casting(self._geom_rgba)
        self._groups = [
            _CasterGroup(caster_world, indices, is_casting, backend, assets)
            for indices in _group_casters(casters)
        ]
        textured = np.flatnonzero(self._surfaces["is_textured"]).tolist()
        is_opaque = self._geom_rgba[:, 3] >= OPAQUE_ALPHA
        self._textured = _GeomSubset(world, textured, is_opaque, backend, assets) if textured else None

        self._as_loaded = self._apply(_NO_OVERRIDES)
        self._latest = self._as_loaded
        self._load_kernel()

    def for_view(self, view: View) -> ShadowView | None:
        """Return None if nothing casts. Consecutive views of one instant and environment share their maps."""
        environment = self._environment(view.overrides)
        maps = [
            shadow_map
            for group, state in zip(self._groups, environment.casters, strict=True)
            for number, light in environment.casting_lights
            for shadow_map in group.maps(number, light, state, view.T_world_entities)
        ]
        if not maps:
            return None
        map_rows = np.array([_map_row(shadow_map, view) for shadow_map in maps], shadow_resolve.MAP)
        lights = self._in_camera_frame(environment.lights, view)
        surfaces = environment.surfaces
        if view.ambient is not None:
            surfaces = surfaces.copy()
            surfaces["ambient"] = view.ambient.reshape(len(surfaces), NO_AMBIENT.size)
        tables = ResolveTables(map_rows, lights, surfaces, self._surface_of_object)
        return ShadowView(tables, maps, environment.textures)

    def _environment(self, overrides: Overrides | None) -> _Environment:
        if overrides is None:
            return self._as_loaded
        if overrides is not self._latest.overrides:
            self._latest = self._apply(overrides)
        return self._latest

    def _apply(self, overrides: Overrides) -> _Environment:
        lights = self._world.lights if overrides.lights is None else overrides.lights
        rgba = self._geom_rgba if overrides.geom_rgba is None else overrides.geom_rgba
        is_opaque = rgba[:, 3] >= OPAQUE_ALPHA
        surfaces = self._surfaces.copy()
        surfaces["rgb"] = rgba[:, :3]
        surfaces["is_textured"] &= is_opaque  # Glass receives no shadow, so it is never relit.
        textures = None
        if self._textured and surfaces["is_textured"].any():
            textures = _UnlitTextures(self._textured, self._textured.own_overrides(overrides, is_opaque))
        casting_lights = [(number, light) for number, light in enumerate(lights) if _casts_shadows(light)]
        is_casting = self._is_casting(rgba)
        return _Environment(
            overrides=overrides,
            casting_lights=casting_lights[:CASTING_LIGHTS_MAX],
            lights=np.array([_light_row(light) for light in lights], shadow_resolve.LIGHT),
            surfaces=surfaces,
            casters=[group.state(overrides, is_casting) for group in self._groups],
            textures=textures,
        )

    def _is_casting(self, geom_rgba: np.ndarray) -> np.ndarray:
        """Return a flag for each geom and then each shadow geom. As in MuJoCo, alpha 0 casts nothing."""
        return np.append(geom_rgba[:, 3] > 0, np.ones(len(self._world.shadow_geoms), bool))

    def _in_camera_frame(self, lights: np.ndarray, view: View) -> np.ndarray:
        lights = lights.copy()
        T_camera_lights = transforms.invert(view.T_world_camera) @ view.T_world_entities[self._light_entities]
        rotations = T_camera_lights[:, :3, :3]
        lights["pos"] = (rotations @ lights["pos"][..., None])[..., 0] + T_camera_lights[:, :3, 3]
        directions = (rotations @ lights["direction"][..., None])[..., 0]
        directions[lights["is_head"] > 0] = view.headlight_world @ view.T_world_camera[:3, :3]
        lights["direction"] = directions / (np.linalg.norm(directions, axis=1, keepdims=True) + 1e-30)
        return lights

    def _load_kernel(self) -> None:
        """Compile now: a spot's beam may be empty during warm-up, and no later frame should wait."""
        image = ResolveImage(
            rgb=np.empty((0, 0, 3), np.uint8),
            depth=np.empty((0, 0), np.float32),
            objects=np.empty((0, 0), np.int32),
            rays_x=np.empty(0),
            rays_y=np.empty(0),
            fx=1.0,
            fy=1.0,
        )
        no_maps = np.empty(0, shadow_resolve.MAP)
        tables = ResolveTables(no_maps, self._as_loaded.lights, self._surfaces, self._surface_of_object)
        clipped = _no_clipped_channels((0, 0))
        run_tasks(shadow_resolve.resolve_shadows, image, clipped, tables, False, threads_max=1)


def load_shadows(world: World, backend: MeshBackend, assets: Assets) -> Shadows | None:
    """Return None for a world that has no shadows, whatever the overrides."""
    has_casters = any(map(_can_cast, (*world.geoms, *world.shadow_geoms)))
    return Shadows(world, backend, assets) if has_casters and any(map(has_own_pass, world.lights)) else None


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


def _surface_of_object(world: World) -> np.ndarray:
    surfaces = {geom.object: index for index, geom in enumerate(world.geoms)}
    # A splat that replaces a body's geoms lies partly inside them, so their shadows would blotch it.
    replaced = {geom.entity for geom in world.shadow_geoms}
    surfaces |= {splat.object: shadow_resolve.SPLAT for splat in world.splats if splat.entity not in replaced}
    table = np.full(max(surfaces, default=0) + 1, shadow_resolve.UNSHADED, np.int32)
    table[list(surfaces)] = list(surfaces.values())
    return table


def _light_row(light: Light) -> tuple[object, ...]:
    vectors = light.pos, light.direction, light.ambient, light.diffuse, light.specular, light.attenuation
    flags = light.kind == "head", light.kind in ("spot", "point"), light.kind == "spot", has_own_pass(light)
    return *vectors, math.cos(math.radians(light.cutoff_deg)), light.exponent, *flags


def _surface_row(material: Material) -> tuple[object, ...]:
    phong = (
        material.rgba[:3],
        material.emission,
        material.specular,
        SPECULAR_EXPONENT_MAX * material.shininess,
    )
    return *phong, NO_AMBIENT.ravel(), material.texture is not None, False


def _map_row(shadow_map: ShadowMap, view: View) -> tuple[object, ...]:
    light_view = shadow_map.view
    T_map_camera = transforms.invert(light_view.T_world_camera) @ view.T_world_camera
    pinhole = light_view.fx, light_view.cx, light_view.cy
    texels = shadow_map.depth.ctypes.data, light_view.width, light_view.height
    return T_map_camera[:3].ravel(), *pinhole, *texels, shadow_map.light
