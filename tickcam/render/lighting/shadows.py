"""Shadows that geoms cast on geoms and on splats."""

import math
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from tickcam.geometry import transforms
from tickcam.render.backend import NO_AMBIENT, Layer, MeshBackend, MeshScene, View
from tickcam.render.kernels.threads import run_tasks
from tickcam.render.lighting import shadow_resolve
from tickcam.render.lighting.filters import MAP
from tickcam.render.lighting.maps import Casters, ShadowMap
from tickcam.render.mesh.appearance import OPAQUE_ALPHA, has_own_pass
from tickcam.scene.assets import Assets
from tickcam.scene.world import Light, Material, World

CASTING_LIGHTS_MAX = 8  # As many as OpenGL has, and so MuJoCo.
_PIXELS_PER_THREAD = 1 << 14
_NO_PICTURE = shadow_resolve.Picture(
    np.empty((0, 0, 3), np.uint8),
    np.empty((0, 0), np.float32),
    np.empty((0, 0), np.int32),
    np.empty(0),
    np.empty(0),
    1.0,
    1.0,
)


@dataclass(frozen=True)
class ShadowView:
    """The shadows of one view, for any rectangle of it."""

    setting: shadow_resolve.Setting
    held: list[ShadowMap]  # What the setting names by address.
    textures: MeshScene | None  # The textured geoms, unlit.

    def darken(self, view: View, layer: Layer, *, splats: bool) -> None:
        """Darken the layer's splats, or else its geoms, in place."""
        left, top, columns, rows = view.rect
        rays_x = (np.arange(left, left + columns) - view.cx) / view.fx
        rays_y = (np.arange(top, top + rows) - view.cy) / view.fy
        focals = float(view.fx), float(view.fy)
        picture = shadow_resolve.Picture(layer.rgb, layer.depth, layer.objects, rays_x, rays_y, *focals)
        threads_max = 1 + layer.depth.size // _PIXELS_PER_THREAD
        clipped = _none_clipped(layer.depth.shape if self.textures and not splats else (0, 0))
        run_tasks(shadow_resolve.darken, picture, clipped, self.setting, splats, threads_max=threads_max)
        if self.textures and clipped.mask.any():
            _relight(clipped, self.textures, view, layer)


def _none_clipped(shape: tuple[int, ...]) -> shadow_resolve.Clipped:
    return shadow_resolve.Clipped(np.zeros((*shape, 3), bool), np.empty((*shape, 3), np.float32))


def _relight(clipped: shadow_resolve.Clipped, textures: MeshScene, view: View, layer: Layer) -> None:
    """Draw the texels that the clipped channels hide, and give them the light that is left."""
    rows = np.flatnonzero(clipped.mask.any(axis=(1, 2))).tolist()
    columns = np.flatnonzero(np.any(clipped.mask.any(axis=0), axis=1)).tolist()
    window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    mask = clipped.mask[window]
    rect = (view.rect[0] + columns[0], view.rect[1] + rows[0], mask.shape[1], mask.shape[0])
    (unlit,) = textures.draw([replace(view, rect=rect, unread=None, ambient=None)])
    shaded = unlit.opaque.rgb[mask] * clipped.light[window][mask]
    layer.rgb[window][mask] = np.minimum(shaded + 0.5, 255)


class Shadows:
    def __init__(self, world: World, casters: list[Casters], textures: MeshScene | None) -> None:
        casting = [(n, light) for n, light in enumerate(world.lights) if _casts(light)]
        self._casting, self._casters = casting[:CASTING_LIGHTS_MAX], casters
        self._textures = textures
        self._lights = np.array([_light_row(light) for light in world.lights], shadow_resolve.LIGHT)
        self._light_entities = np.array([light.entity for light in world.lights], int)
        materials = np.array([_surface_row(material) for material in world.materials], shadow_resolve.SURFACE)
        self._surfaces = materials[[geom.material for geom in world.geoms]]
        self._surfaces["is_mesh"] = [geom.shape == "mesh" for geom in world.geoms]
        rows = {geom.object: row for row, geom in enumerate(world.geoms)}
        # A splat lies in and about the geoms that it stands for, which would blotch it.
        covered = {geom.entity for geom in world.shadow_geoms}
        rows |= {splat.object: shadow_resolve.SPLAT for splat in world.splats if splat.entity not in covered}
        self._rows = np.full(max(rows, default=0) + 1, shadow_resolve.UNSHADED, np.int32)
        self._rows[list(rows)] = list(rows.values())
        # No caster need be in a spot's beam at first, and the frame when one is must not wait for a compiler.
        setting = shadow_resolve.Setting(np.empty(0, MAP), self._lights, self._surfaces, self._rows)
        run_tasks(shadow_resolve.darken, _NO_PICTURE, _none_clipped((0, 0)), setting, False, threads_max=1)

    def for_view(self, view: View) -> ShadowView | None:
        """Views of one instant that come one after another share their maps."""
        maps = [
            shadow
            for casters in self._casters
            for number, light in self._casting
            for shadow in casters.maps(number, light, view.T_world_entities)
        ]
        if not maps:
            return None
        table = np.array([_map_row(shadow, view) for shadow in maps], MAP)
        surfaces = self._surfaces
        if view.ambient is not None:
            surfaces = surfaces.copy()
            surfaces["ambient"] = view.ambient.reshape(len(surfaces), NO_AMBIENT.size)
        setting = shadow_resolve.Setting(table, self._lights_seen_from(view), surfaces, self._rows)
        return ShadowView(setting, maps, self._textures)

    def _lights_seen_from(self, view: View) -> np.ndarray:
        lights = self._lights.copy()
        T_camera_lights = transforms.invert(view.T_world_camera) @ view.T_world_entities[self._light_entities]
        turns = T_camera_lights[:, :3, :3]
        lights["pos"] = (turns @ lights["pos"][..., None])[..., 0] + T_camera_lights[:, :3, 3]
        directions = (turns @ lights["direction"][..., None])[..., 0]
        directions[lights["is_head"] > 0] = view.headlight_world @ view.T_world_camera[:3, :3]
        lights["direction"] = directions / (np.linalg.norm(directions, axis=1, keepdims=True) + 1e-30)
        return lights


def load_shadows(world: World, backend: MeshBackend, assets: Assets) -> Shadows | None:
    geoms = [
        geom for geom in (*world.geoms, *world.shadow_geoms) if geom.casts_shadow and geom.shape != "plane"
    ]
    if not (geoms and any(map(_casts, world.lights))):
        return None
    # Apart, a room's maps are drawn once, and a robot's are as fine in a hall as on a table.
    groups = [[geom for geom in geoms if (geom.entity == 0) == is_fixed] for is_fixed in (True, False)]
    casters = [Casters(group, world, backend, assets) for group in groups if group]
    return Shadows(world, casters, _load_textures(world, backend, assets))


def _is_textured(material: Material) -> bool:
    """Glass does not count, since it receives no shadow."""
    return material.texture is not None and material.rgba[3] >= OPAQUE_ALPHA


def _load_textures(world: World, backend: MeshBackend, assets: Assets) -> MeshScene | None:
    """Return a scene in which each textured geom shows its bare texture."""
    geoms = tuple(geom for geom in world.geoms if _is_textured(world.materials[geom.material]))
    if not geoms:
        return None
    white = tuple(structs.replace(each, rgba=(1, 1, 1, 1), emission=1) for each in world.materials)
    return backend.load(World(entities=world.entities, geoms=geoms, materials=white), assets)


def _casts(light: Light) -> bool:
    is_aimed = 0 < math.hypot(*light.direction) < math.inf
    return is_aimed and has_own_pass(light)


def _light_row(light: Light) -> tuple[object, ...]:
    vectors = light.pos, light.direction, light.ambient, light.diffuse, light.specular, light.attenuation
    kinds = light.kind == "head", light.kind in ("spot", "point"), light.kind == "spot"
    return *vectors, math.cos(math.radians(light.cutoff_deg)), light.exponent, *kinds, has_own_pass(light)


def _surface_row(material: Material) -> tuple[object, ...]:
    shine = material.specular, 128 * material.shininess
    return material.rgba[:3], material.emission, *shine, NO_AMBIENT.ravel(), _is_textured(material), False


def _map_row(shadow: ShadowMap, view: View) -> tuple[object, ...]:
    eye = shadow.view
    T_map_camera = transforms.invert(eye.T_world_camera) @ view.T_world_camera
    texels = shadow.depth.ctypes.data, eye.width, eye.height
    return T_map_camera[:3].ravel(), eye.fx, eye.cx, eye.cy, *texels, shadow.light
