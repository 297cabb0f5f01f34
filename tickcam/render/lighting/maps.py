"""Shadow maps: depth views from a light, fitted to the geoms that cast and drawn by the mesh back end."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tickcam.geometry import transforms
from tickcam.render.backend import MeshBackend, View
from tickcam.render.lighting.filters import SOFT
from tickcam.render.lighting.geom_bounds import Boxes, carry
from tickcam.scene.assets import Assets
from tickcam.scene.world import Geom, Light, World

TEXEL_M = 0.003  # Unless that would take more than SIDE_MAX.
SIDE_MAX = 1024
_MARGIN = SOFT + 1  # Texels with no caster, so that the filter fades out before it leaves the map.
_SPLITS_MAX = 3  # Casters that lie far apart get up to 2^3 maps.
# Back ends draw only pinholes. From this many radii off, rays are parallel to a quarter of a degree, and
# float32 still holds depth to a small part of a texel.
_FAR_RADII = 256
_CLIP_M = 0.01
_CUTOFF_MAX_DEG = 80.0


class ShadowMap(NamedTuple):
    light: int  # An index into the world's lights.
    view: View
    depth: np.ndarray


class Casters:
    """Geoms that share their maps. The latest maps serve for as long as these geoms and the light rest."""

    def __init__(self, geoms: Sequence[Geom], world: World, backend: MeshBackend, assets: Assets) -> None:
        opaque = tuple(replace(geom, material=0) for geom in geoms)  # As in MuJoCo, glass casts too.
        self._scene = backend.load(World(entities=world.entities, geoms=opaque), assets)
        self._boxes = Boxes(geoms, assets)
        self._entities = sorted({geom.entity for geom in geoms})
        self._latest: dict[int, tuple[bytes, list[ShadowMap]]] = {}

    def maps(self, number: int, light: Light, T_world_entities: np.ndarray) -> list[ShadowMap]:
        poses = T_world_entities[[light.entity, *self._entities]].tobytes()
        if number not in self._latest or self._latest[number][0] != poses:
            views = self._views(light, T_world_entities)
            drawn = zip(views, self._scene.draw(views), strict=True)
            self._latest[number] = poses, [ShadowMap(number, view, im.opaque.depth) for view, im in drawn]
        return self._latest[number][1]

    def _views(self, light: Light, T_world_entities: np.ndarray) -> list[View]:
        T_entity_light = np.eye(4)
        T_entity_light[:3, :3] = transforms.rotation_facing(light.direction) @ transforms.R_MOUNT_OPTICAL
        T_entity_light[:3, 3] = light.pos
        T_world_light = T_world_entities[light.entity] @ T_entity_light
        corners = carry(transforms.invert(T_world_light), self._boxes.corners(T_world_entities))
        corners = corners[np.isfinite(corners).all(axis=(1, 2))]
        if light.kind == "spot":
            return _from_spot(corners, light.cutoff_deg, T_world_light, T_world_entities)
        parts = _apart(corners[..., :2] / TEXEL_M)
        return [_from_afar(corners[part].reshape(-1, 3), T_world_light, T_world_entities) for part in parts]


def _from_afar(points: np.ndarray, T_world_light: np.ndarray, T_world_entities: np.ndarray) -> View:
    low, high = points.min(axis=0), points.max(axis=0)
    distance_m = _FAR_RADII * max(math.dist(low, high) / 2, TEXEL_M)
    T_light_eye = np.eye(4)
    T_light_eye[:3, 3] = (low + high) / 2 - (0, 0, distance_m)
    seen = points - T_light_eye[:3, 3]
    rays = seen[:, :2] / seen[:, 2:]
    return _fitted(rays, distance_m, distance_m / 2, T_world_light @ T_light_eye, T_world_entities)


def _from_spot(
    corners: np.ndarray, cutoff_deg: float, T_world_light: np.ndarray, T_world_entities: np.ndarray
) -> list[View]:
    rim = math.tan(math.radians(min(cutoff_deg, _CUTOFF_MAX_DEG)))
    depths = corners[..., 2]
    rays = corners[..., :2] / np.maximum(depths[..., None], _CLIP_M)
    is_beside = (corners[..., :2].min(axis=1) > rim * depths.max(axis=1)[:, None]).any(axis=1)
    is_beside |= (corners[..., :2].max(axis=1) < -rim * depths.max(axis=1)[:, None]).any(axis=1)
    rays[depths.min(axis=1) < _CLIP_M, :2] = (-rim, -rim), (rim, rim)  # These may reach across the beam.
    in_beam = (depths.max(axis=1) > _CLIP_M) & ~is_beside
    if not in_beam.any():
        return []
    rays, distance_m = rays[in_beam].clip(-rim, rim), depths[in_beam].max()
    return [
        _fitted(rays[part].reshape(-1, 2), distance_m, _CLIP_M, T_world_light, T_world_entities)
        for part in _apart(rays * (distance_m / TEXEL_M))
    ]


def _apart(texels: np.ndarray, splits: int = _SPLITS_MAX) -> list[np.ndarray]:
    """Group geoms, by their (geoms, 8, 2) corners, so that no map spends its texels on a wide gap."""
    if len(texels) < 2:
        return [np.arange(1)] * len(texels)
    lows, highs = texels.min(axis=1), texels.max(axis=1)
    extents = highs.max(axis=0) - lows.min(axis=0)
    if splits and extents.max() > SIDE_MAX / 2:
        axis = extents.argmax()
        order = np.argsort(lows[:, axis], kind="stable")
        gaps = lows[order[1:], axis] - np.maximum.accumulate(highs[order[:-1], axis])
        if gaps.max() > SIDE_MAX / 8:
            sides = np.split(order, [gaps.argmax() + 1])
            return [side[part] for side in sides for part in _apart(texels[side], splits - 1)]
    return [np.arange(len(texels))]


def _fitted(
    rays: np.ndarray, distance_m: float, clip_m: float, T_world_eye: np.ndarray, T_world_entities: np.ndarray
) -> View:
    """Return the view that holds (N, 2) rays, whose z is 1."""
    low, high = rays.min(axis=0), rays.max(axis=0)
    focal = 1 / max(TEXEL_M / distance_m, (high - low).max() / (SIDE_MAX - 2 * _MARGIN - 1))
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
        clip_m=clip_m,
        T_world_camera=T_world_eye,
        T_world_entities=T_world_entities,
        headlight_world=T_world_eye[:3, 2],
        color=False,
    )
