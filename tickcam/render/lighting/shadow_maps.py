"""Fits each light's frusta to the casters, and draws their shadow maps.

A shadow map is a depth image from a light, drawn by the mesh back end on a world that holds only casters.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from tickcam.render.backend import MeshBackend, MeshScene, Overrides, View
from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.rigid import transform_vec3
from tickcam.render.kernels.vec3 import Float3, as_vec3, cross, dot, scaled, subtract
from tickcam.render.lighting.geom_bounds import GeomBounds
from tickcam.render.lighting.geom_subset import GeomSubset, showing_only
from tickcam.render.lighting.shadow_clipping import NO_CLIP_PLANES, caster_layers, clip_planes
from tickcam.render.lighting.shadow_filter import WINDOW, min_max_map
from tickcam.render.lighting.summed_areas import SummedAreas, summed_areas
from tickcam.scene.assets import Assets
from tickcam.scene.world import Light, World

TEXEL_M = 0.003  # At level 0, unless a map's side would then exceed MAP_SIDE_MAX.
MAP_SIDE_MAX = 1024

# A spot's maps reach this many texels past its beam, so that no light leaks in around a caster that fills it.
_SPOT_MARGIN = WINDOW // 2
_LAYERS_MAX = 4  # Of casters with surfaces between them, as on a table and under it.
_SPLITS_MAX = 3  # Casters that lie far apart get up to 2^3 frusta.
# Back ends draw only pinholes, so a directional light is a pinhole this many radii from the casters. Its rays
# are parallel to a quarter of a degree, and float32 still holds depth to a small part of a texel.
_DISTANCE_RADII = 256
_SPOT_CLIP_M = 0.01
_CUTOFF_MAX_DEG = 80.0


class ShadowMap(NamedTuple):
    depth: np.ndarray
    min_max: np.ndarray
    clip_planes: np.ndarray
    summed: SummedAreas | None
    row: tuple[float, ...]  # MAP, with the addresses of them all.


class CasterState(NamedTuple):
    """A group of casters in one environment."""

    overrides: Overrides | None  # For the group's own scene.
    corners: np.ndarray  # (casters, 8, 3): their bounds, each in its entity's frame.
    is_casting: np.ndarray  # (casters,) bool.
    key: Hashable  # Equal in environments whose casters have the same shapes.


class FrustumWindow(NamedTuple):
    """A frustum's pinhole, in texels of level 0. Its maps cover from (0, 0) to (width, height)."""

    focal: float
    cx: float
    cy: float
    width: float
    height: float
    near_m: float  # No caster is nearer.

    def pinhole(self, level: int) -> Float3:
        """Return the focal length, cx and cy of a level's map, whose texels' centres lie on integers."""
        scale = 1 << level
        return self.focal / scale, self.cx / scale - 0.5, self.cy / scale - 0.5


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
        scale = 1 << level
        width = max(math.ceil(self.window.width / scale), WINDOW)
        height = math.ceil(self.window.height / scale)
        focal, cx, cy = self.window.pinhole(level)
        return View(
            fx=focal,
            fy=focal,
            cx=cx,
            cy=cy,
            width=width,
            height=height,
            rect=(0, 0, width, height),
            clip_m=max(self.window.near_m / 2, _SPOT_CLIP_M),
            T_world_camera=self.T_world_eye,
            T_world_entities=self.T_world_entities,
            headlight_world=self.T_world_eye[:3, 2],
            color=False,
            exact_depth=False,
            overrides=self.overrides,
        )


class CasterGroup:
    """Geoms that share their maps. A light's maps are reused until it, a geom or a splat moves."""

    def __init__(
        self,
        world: World,
        indices: list[int],
        is_casting: np.ndarray,
        surfaces: np.ndarray,
        backend: MeshBackend,
        assets: Assets,
    ) -> None:
        geoms = [world.geoms[index] for index in indices]
        self._indices = np.array(indices)
        self._subset = GeomSubset(world, indices, is_casting, backend, assets)
        self._bounds = GeomBounds(geoms, assets)
        self._surfaces = surfaces
        self._can_hide = getattr(backend, "supports_overrides", False)
        self._entities = np.union1d(self._bounds.entities, surfaces["entity"])
        self._frusta: dict[Hashable, list[LightFrustum]] = {}
        self._earlier_frusta: dict[Hashable, list[LightFrustum]] = {}

    def state(self, overrides: Overrides, is_casting: np.ndarray) -> CasterState:
        own = self._subset.own_overrides(overrides, is_casting)
        meshes = own.meshes if own else {}
        own_is_casting = is_casting[self._indices]
        key = own_is_casting.tobytes(), overrides if meshes else None
        return CasterState(own, self._bounds.corners(meshes), own_is_casting, key)

    def frusta(self, light: Light, state: CasterState, T_world_entities: np.ndarray) -> list[LightFrustum]:
        poses = T_world_entities.take(self._entities, axis=0).tobytes()
        light_pose = T_world_entities[light.entity].tobytes()
        key = poses, light_pose, light.pos, light.direction, light.kind, light.cutoff_deg, state.key
        if key not in self._frusta:
            earlier = self._earlier_frusta.get(key)
            self._frusta[key] = self._fit(light, state, T_world_entities) if earlier is None else earlier
        return self._frusta[key]

    def drop_unused(self) -> None:
        """Keep only the frusta that were asked for since the last call."""
        self._earlier_frusta = self._frusta
        self._frusta = {}

    def _fit(self, light: Light, state: CasterState, T_world_entities: np.ndarray) -> list[LightFrustum]:
        # A copy, since a map may be drawn in a later call than this.
        T_world_entities = np.array(T_world_entities, float, order="C")
        is_spot = light.kind == "spot"
        rim = math.tan(math.radians(min(light.cutoff_deg, _CUTOFF_MAX_DEG))) if is_spot else math.inf
        T_world_light, boxes, casters = _boxes_from_light(
            T_world_entities,
            light.entity,
            np.array([light.pos, light.direction], float),
            rim,
            self._bounds.entities,
            state.corners,
            state.is_casting,
        )
        if not len(boxes):
            return []
        layers = [(boxes, state.overrides)]
        if len(self._surfaces) and self._can_hide:
            # A map holds only the caster nearest to the light, whose shadow may end above another. So those
            # beyond a surface are also drawn without the ones before it.
            counts = caster_layers(boxes, is_spot, self._surfaces, T_world_entities, T_world_light)
            for count in sorted(set(counts.tolist()))[1:_LAYERS_MAX]:
                is_shown = np.zeros(len(self._indices), bool)
                is_shown[casters[counts >= count]] = True
                overrides = showing_only(is_shown, state.overrides.meshes if state.overrides else {})
                layers.append((boxes[counts >= count], overrides))
        return [
            LightFrustum(self._subset.scene, self._surfaces, *pinhole, T_world_entities, overrides)
            for own_boxes, overrides in layers
            for pinhole in _pinholes(own_boxes, is_spot, T_world_light)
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
        planes = clip_planes(depth, level, frustum.window.pinhole(level), frustum.surfaces, *poses)
    height, width = depth.shape
    addresses = depth.ctypes.data, min_max.ctypes.data, planes.ctypes.data if len(planes) else 0
    # Only splats get filters so wide that a table pays, and only at the finest level.
    summed = summed_areas(depth) if len(frustum.surfaces) and level == 0 else None
    sums = (summed.table.ctypes.data, summed.farthest.ctypes.data, *summed[2:]) if summed else (0, 0, 0, 0)
    return ShadowMap(depth, min_max, planes, summed, (*addresses, *sums, width, height, False))


def _pinholes(
    boxes: np.ndarray, is_spot: bool, T_world_light: np.ndarray
) -> list[tuple[np.ndarray, FrustumWindow]]:
    """Return the poses and the windows that together see the casters' (N, 2, 3) bounds."""
    if not is_spot:
        hulls = _cluster_hulls(boxes, TEXEL_M, _SPLITS_MAX)
        return [_directional_pinhole(*hull, T_world_light) for hull in hulls]
    distance_m = float(boxes[:, 1, 2].max())
    hulls = _cluster_hulls(boxes, TEXEL_M / distance_m, _SPLITS_MAX)
    return [(T_world_light, _window(*hull, distance_m, _SPOT_MARGIN)) for hull in hulls]


def _directional_pinhole(
    low: Float3, high: Float3, T_world_light: np.ndarray
) -> tuple[np.ndarray, FrustumWindow]:
    """Return the pose and the window of a distant pinhole that sees a box of the light's frame."""
    half_x, half_y, half_z = ((b - a) / 2 for a, b in zip(low, high, strict=True))
    distance_m = _DISTANCE_RADII * max(math.hypot(half_x, half_y, half_z), TEXEL_M)
    T_world_eye = T_world_light.copy()
    T_world_eye[:, 3] = T_world_light @ (low[0] + half_x, low[1] + half_y, low[2] + half_z - distance_m, 1)
    near_m = distance_m - half_z
    x = half_x / near_m
    y = half_y / near_m
    return T_world_eye, _window((-x, -y, near_m), (x, y, near_m), distance_m, margin=1)


def _window(low: Float3, high: Float3, distance_m: float, margin: int) -> FrustumWindow:
    """Cover a box of x / z, y / z and z, with texels that measure TEXEL_M at the distance."""
    across = high[0] - low[0]
    down = high[1] - low[1]
    focal = 1 / max(TEXEL_M / distance_m, max(across, down) / (MAP_SIDE_MAX - 2 * margin - 1))
    return FrustumWindow(
        focal=focal,
        cx=margin - low[0] * focal,
        cy=margin - low[1] * focal,
        width=across * focal + 2 * margin,
        height=down * focal + 2 * margin,
        near_m=max(low[2], _SPOT_CLIP_M),
    )


def _cluster_hulls(boxes: np.ndarray, texel: float, splits: int) -> list[tuple[Float3, Float3]]:
    """Split (N, 2, 3) boxes at their widest gaps, so that no map is mostly empty. Return each part's hull."""
    low, high = _hull(boxes)
    axis = int(high[1] - low[1] > high[0] - low[0])
    if splits and len(boxes) > 1 and high[axis] - low[axis] > texel * MAP_SIDE_MAX / 2:
        boxes = boxes[np.argsort(boxes[:, 0, axis], kind="stable")]
        gaps = boxes[1:, 0, axis] - np.maximum.accumulate(boxes[:-1, 1, axis])
        if gaps.max() > texel * MAP_SIDE_MAX / 8:
            sides = np.split(boxes, [gaps.argmax() + 1])
            return [hull for side in sides for hull in _cluster_hulls(side, texel, splits - 1)]
    return [(low, high)]


@inline
def _least(a: Float3, b: Float3) -> Float3:
    return min(a[0], b[0]), min(a[1], b[1]), min(a[2], b[2])


@inline
def _greatest(a: Float3, b: Float3) -> Float3:
    return max(a[0], b[0]), max(a[1], b[1]), max(a[2], b[2])


@kernel
def _hull(boxes: np.ndarray) -> tuple[Float3, Float3]:
    low = as_vec3(boxes[0, 0])
    high = as_vec3(boxes[0, 1])
    for n in range(1, len(boxes)):
        low = _least(low, as_vec3(boxes[n, 0]))
        high = _greatest(high, as_vec3(boxes[n, 1]))
    return low, high


@inline
def _light_pose(T_world_entity: np.ndarray, pos: Float3, direction: Float3) -> np.ndarray:
    """Return `T_world_light`: an optical frame that looks along the direction, with no roll in its entity."""
    longest = max(abs(direction[0]), abs(direction[1]), abs(direction[2]))
    forward = direction[0] / longest, direction[1] / longest, direction[2] / longest
    forward = scaled(forward, 1 / math.sqrt(dot(forward, forward)))
    level = math.sqrt(forward[0] ** 2 + forward[1] ** 2)
    right = (forward[1] / level, -forward[0] / level, 0.0) if level > 1e-9 else (0.0, -1.0, 0.0)
    T_world_light = np.zeros((4, 4))
    for column, vector in enumerate((right, cross(forward, right), forward, pos)):
        for row in range(3):
            T_world_light[row, column] = dot(as_vec3(T_world_entity[row]), vector)
    for row in range(4):
        T_world_light[row, 3] += T_world_entity[row, 3]
    return T_world_light


@inline
def _box_in_beam(corners: np.ndarray, low: Float3, high: Float3, rim: float) -> tuple[Float3, Float3]:
    """Return the bounds of x / z, y / z and z of a box's corners, within a spot's beam."""
    if low[2] < _SPOT_CLIP_M:  # A box that crosses the near plane may cover the whole beam.
        return (-rim, -rim, low[2]), (rim, rim, high[2])
    low = rim, rim, low[2]
    high = -rim, -rim, high[2]
    for n in range(len(corners)):
        x, y, z = as_vec3(corners[n])
        ray = min(max(x / z, -rim), rim), min(max(y / z, -rim), rim), z
        low = _least(low, ray)
        high = _greatest(high, ray)
    return low, high


@kernel
def _boxes_from_light(
    T_world_entities: np.ndarray,
    light_entity: int,
    pos_and_direction: np.ndarray,
    rim: float,
    entities: np.ndarray,
    corners: np.ndarray,
    is_casting: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `T_world_light`, and the (N, 2, 3) bounds and the indices of the casters that the light reaches.

    `rim` is the slope of a spot's beam, whose coordinates are x / z, y / z and z. It is inf for the others.
    """
    pos = as_vec3(pos_and_direction[0])
    T_world_light = _light_pose(T_world_entities[light_entity], pos, as_vec3(pos_and_direction[1]))
    origin = as_vec3(T_world_light[:, 3])
    boxes = np.empty((len(corners), 2, 3))
    casters = np.empty(len(corners), np.int64)
    in_light = np.empty((corners.shape[1], 3))
    count = 0
    for geom in range(len(corners)):
        low = math.inf, math.inf, math.inf
        high = -math.inf, -math.inf, -math.inf
        is_reached = is_casting[geom]
        for n in range(len(in_light)):
            corner = transform_vec3(T_world_entities[entities[geom]], as_vec3(corners[geom, n]))
            offset = subtract(corner, origin)
            for axis in range(3):
                in_light[n, axis] = dot(offset, as_vec3(T_world_light[:, axis]))
                is_reached &= math.isfinite(in_light[n, axis])
            low = _least(low, as_vec3(in_light[n]))
            high = _greatest(high, as_vec3(in_light[n]))
        if rim < math.inf:
            is_beside = max(low[0], low[1], -high[0], -high[1]) > rim * high[2]
            is_reached &= high[2] > _SPOT_CLIP_M and not is_beside
            low, high = _box_in_beam(in_light, low, high, rim)
        for axis in range(3):
            boxes[count, 0, axis] = low[axis]
            boxes[count, 1, axis] = high[axis]
        casters[count] = geom
        count += is_reached
    return T_world_light, boxes[:count], casters[:count]


def load_kernels(surfaces: np.ndarray) -> None:
    """Compile now: no map may be needed during warm-up, and no later frame should wait."""
    _hull(np.zeros((1, 2, 3)))
    min_max_map(np.zeros((1, WINDOW), np.float32))
    if len(surfaces):
        summed_areas(np.zeros((1, WINDOW), np.float32))
        poses = np.empty((0, 4, 4)), np.eye(4)
        clip_planes(np.empty((0, 0), np.float32), 0, (1.0, 0.0, 0.0), surfaces[:0], *poses)
        caster_layers(np.empty((0, 2, 3)), False, surfaces[:0], *poses)
