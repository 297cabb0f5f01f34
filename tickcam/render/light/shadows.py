"""Shadows that geoms cast on geoms and on splats."""

import math
from dataclasses import dataclass

import numpy as np

from tickcam.calib import frames
from tickcam.render.backend import NO_AMBIENT, Layer, MeshBackend, View
from tickcam.render.light import darken
from tickcam.render.light.filters import MAP
from tickcam.render.light.maps import Casters, ShadowMap
from tickcam.render.threads import run_tasks
from tickcam.scene.assets import Assets
from tickcam.scene.world import Light, Material, World

CASTING_LIGHTS_MAX = 8  # As many as OpenGL has, and so MuJoCo.
_PIXELS_PER_THREAD = 1 << 14
_NO_PICTURE = darken.Picture(
    np.empty((0, 0, 3), np.uint8),
    np.empty((0, 0), np.float32),
    np.empty((0, 0), np.int32),
    np.empty(0),
    np.empty(0),
    1.0,
    1.0,
)


@dataclass(frozen=True)
class Shade:
    """The shadows of one view, for any rectangle of it."""

    setting: darken.Setting
    held: list[ShadowMap]  # What the setting names by address.

    def darken(self, view: View, layer: Layer, *, splats: bool) -> None:
        """Darken the layer's splats, or else its geoms, in place."""
        left, top, columns, rows = view.rect
        rays_x = (np.arange(left, left + columns) - view.cx) / view.fx
        rays_y = (np.arange(top, top + rows) - view.cy) / view.fy
        focals = float(view.fx), float(view.fy)
        picture = darken.Picture(layer.rgb, layer.depth, layer.objects, rays_x, rays_y, *focals)
        threads_max = 1 + layer.depth.size // _PIXELS_PER_THREAD
        run_tasks(darken.darken, picture, self.setting, splats, threads_max=threads_max)


class Shadows:
    def __init__(self, world: World, casters: list[Casters]) -> None:
        casting = [(n, light) for n, light in enumerate(world.lights) if _casts(light)]
        self._casting, self._casters = casting[:CASTING_LIGHTS_MAX], casters
        self._lights = np.array([_light_row(light) for light in world.lights], darken.LIGHT)
        self._light_entities = np.array([light.entity for light in world.lights], int)
        materials = np.array([_surface_row(material) for material in world.materials], darken.SURFACE)
        self._surfaces = materials[[geom.material for geom in world.geoms]]
        rows = {geom.object: row for row, geom in enumerate(world.geoms)}
        # A splat lies in and about the geoms that it stands for, which would blotch it.
        covered = {geom.entity for geom in world.shadow_geoms}
        rows |= {splat.object: darken.SPLAT for splat in world.splats if splat.entity not in covered}
        self._rows = np.full(max(rows, default=0) + 1, darken.UNSHADED, np.int32)
        self._rows[list(rows)] = list(rows.values())
        # No caster need be in a spot's beam at first, and the frame when one is must not wait for a compiler.
        setting = darken.Setting(np.empty(0, MAP), self._lights, self._surfaces, self._rows)
        run_tasks(darken.darken, _NO_PICTURE, setting, False, threads_max=1)

    def of(self, view: View) -> Shade | None:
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
        return Shade(darken.Setting(table, self._lights_seen_from(view), surfaces, self._rows), maps)

    def _lights_seen_from(self, view: View) -> np.ndarray:
        lights = self._lights.copy()
        T_camera_lights = frames.invert(view.T_world_camera) @ view.T_world_entities[self._light_entities]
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
    return Shadows(world, [Casters(group, world, backend, assets) for group in groups if group])


def _casts(light: Light) -> bool:
    is_aimed = 0 < math.hypot(*light.direction) < math.inf
    return light.casts_shadow and is_aimed and light.kind in ("directional", "spot")


def _light_row(light: Light) -> tuple[object, ...]:
    vectors = light.pos, light.direction, light.ambient, light.diffuse, light.specular, light.attenuation
    kinds = light.kind == "head", light.kind in ("spot", "point"), light.kind == "spot"
    return *vectors, math.cos(math.radians(light.cutoff_deg)), light.exponent, *kinds


def _surface_row(material: Material) -> tuple[object, ...]:
    shine = material.specular, 128 * material.shininess
    return material.rgba[:3], material.emission, *shine, NO_AMBIENT.ravel()


def _map_row(shadow: ShadowMap, view: View) -> tuple[object, ...]:
    eye = shadow.view
    T_map_camera = frames.invert(eye.T_world_camera) @ view.T_world_camera
    texels = shadow.depth.ctypes.data, eye.width, eye.height
    return T_map_camera[:3].ravel(), eye.fx, eye.cx, eye.cy, *texels, shadow.light
