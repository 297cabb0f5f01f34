"""Draws the shadow maps of lights' frusta on the CPU, and keeps them while their casters stand still.

A shadow map is a depth image from a light, drawn by the mesh back end on a world that holds only casters.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tickcam.render.backend import MeshBackend, MeshScene, Overrides, View
from tickcam.render.lighting.geom_subset import SubsetScene
from tickcam.render.lighting.shadow_casters import NO_FIT, BatchFrusta, CasterGroup, find_casting
from tickcam.render.lighting.shadow_clipping import NO_CLIP_PLANES, clip_planes
from tickcam.render.lighting.shadow_filter import WINDOW, min_max_map
from tickcam.render.lighting.shadow_frusta import FrustumWindow, map_pinhole
from tickcam.render.lighting.summed_areas import SummedAreas, summed_areas
from tickcam.render.view_batch import ViewBatch
from tickcam.scene.assets import Assets


class ShadowMap(NamedTuple):
    depth: np.ndarray
    min_max: np.ndarray
    clip_planes: np.ndarray
    summed: SummedAreas | None
    row: tuple[float, ...]  # MAP, with the addresses of them all.


@dataclass(eq=False)
class LightFrustum:
    """A light's view of some casters at one instant, and the maps of it that have been drawn."""

    scene: MeshScene  # Of the casters.
    surfaces: np.ndarray  # PLACED_MESH: those that stop its shadows.
    T_world_eye: np.ndarray
    window: FrustumWindow
    T_world_entities: np.ndarray
    overrides: Overrides | None
    maps: dict[int, ShadowMap] = field(default_factory=dict)  # By level.

    def view(self, level: int) -> View:
        focal, cx, cy, width, height, clip_m = map_pinhole(self.window, level)
        return View(
            fx=focal,
            fy=focal,
            cx=cx,
            cy=cy,
            width=width,
            height=height,
            rect=(0, 0, width, height),
            clip_m=clip_m,
            T_world_camera=self.T_world_eye,
            T_world_entities=self.T_world_entities,
            headlight_world=self.T_world_eye[:3, 2],
            color=False,
            exact_depth=False,
            overrides=self.overrides,
        )


class GroupMaps:
    """A group's frusta with their maps. A light's maps are reused until it, a caster or a splat moves."""

    def __init__(
        self, group: CasterGroup, geom_rgba: np.ndarray, backend: MeshBackend, assets: Assets
    ) -> None:
        """`geom_rgba` has the colours that the world was loaded with."""
        self._group = group
        is_casting = np.empty(len(group.subset.indices), bool)
        find_casting(geom_rgba, group.subset.indices, is_casting)
        self._casters = SubsetScene(group.subset, is_casting, backend, assets)
        self._can_hide = getattr(backend, "supports_overrides", False)
        self._frusta: dict[bytes, list[LightFrustum]] = {}

    def frusta(self, batch: ViewBatch) -> list[list[tuple[int, LightFrustum]]]:
        """Return each instant's, with the indices of their lights. Those of earlier batches are dropped."""
        fitted = self._group.fit(batch, in_layers=self._can_hide)
        keys = [key.tobytes() for key in fitted.keys]
        earlier = self._frusta
        self._frusta = {
            key: earlier.get(key) or self._frusta_of(batch, fitted, fit) for fit, key in enumerate(keys)
        }
        return [
            [
                (light, each)
                for light, fit in enumerate(fits)
                if fit != NO_FIT
                for each in self._frusta[keys[fit]]
            ]
            for fits in fitted.fits.tolist()
        ]

    def _frusta_of(self, batch: ViewBatch, fitted: BatchFrusta, fit: int) -> list[LightFrustum]:
        instant = fitted.poses.instants[fit]
        meshes = batch.environments.meshes[batch.instant_environments[instant]]
        starts, T_world_eyes, windows, is_shown = fitted.frusta
        return [
            LightFrustum(
                self._casters.scene,
                self._group.surfaces,
                T_world_eyes[row],
                FrustumWindow(*windows[row].tolist()),
                batch.T_world_entities[instant],
                self._casters.overrides(is_shown[row], meshes),
            )
            for row in range(starts[fit], starts[fit + 1])
        ]


def draw_maps(requests: Iterable[tuple[LightFrustum, int]]) -> None:
    """Draw a level of each frustum unless it is drawn, with one call of the back end for each group."""
    by_scene: defaultdict[int, list[tuple[LightFrustum, int]]] = defaultdict(list)
    for frustum, level in dict.fromkeys(requests):
        if level not in frustum.maps:
            by_scene[id(frustum.scene)].append((frustum, level))
    for missing in by_scene.values():
        images = missing[0][0].scene.draw([frustum.view(level) for frustum, level in missing])
        for (frustum, level), image in zip(missing, images, strict=True):
            frustum.maps[level] = _shadow_map(frustum, level, image.opaque.depth)


def _shadow_map(frustum: LightFrustum, level: int, depth: np.ndarray) -> ShadowMap:
    depth = np.ascontiguousarray(depth, np.float32)
    min_max = min_max_map(depth)
    planes = NO_CLIP_PLANES
    if len(frustum.surfaces):
        poses = frustum.T_world_entities, frustum.T_world_eye
        planes = clip_planes(depth, level, map_pinhole(frustum.window, level)[:3], frustum.surfaces, *poses)
    height, width = depth.shape
    addresses = depth.ctypes.data, min_max.ctypes.data, planes.ctypes.data if len(planes) else 0
    # Only splats get filters so wide that a table pays, and only at the finest level.
    summed = summed_areas(depth) if len(frustum.surfaces) and level == 0 else None
    sums = (summed.table.ctypes.data, summed.farthest.ctypes.data, *summed[2:]) if summed else (0, 0, 0, 0)
    return ShadowMap(depth, min_max, planes, summed, (*addresses, *sums, width, height, False))


def load_kernels(surfaces: np.ndarray) -> None:
    """Compile now: no map may be needed during warm-up, and no later frame should wait."""
    map_pinhole(FrustumWindow(1.0, 0.0, 0.0, 1.0, 1.0, 1.0), 0)
    min_max_map(np.zeros((1, WINDOW), np.float32))
    if len(surfaces):
        summed_areas(np.zeros((1, WINDOW), np.float32))
        poses = np.empty((0, 4, 4)), np.eye(4)
        clip_planes(np.empty((0, 0), np.float32), 0, (1.0, 0.0, 0.0), surfaces[:0], *poses)
