"""What metal geoms reflect: a prefiltered environment map for each, from the world's fixed splats.

A map is traced from the geom's centre through a voxel copy of each splat, and blurred by the material's
roughness. It depends only on that point, the tints and the map's size, so a geom at rest keeps its map.
"""

import functools
import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from tickcam.geometry import transforms
from tickcam.render.backend import Reflection, View
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import borrow, read_only
from tickcam.render.kernels.simd import LANES
from tickcam.render.kernels.threads import next_task, run_tasks
from tickcam.render.kernels.vec3 import (
    add_scaled,
    as_vec3,
    dot,
    load_vec3_strided,
    multiply,
    scaled,
    subtract,
)
from tickcam.render.lighting.geom_bounds import GeomBounds, rotate_back, transform_point
from tickcam.render.lighting.splat_voxels import (
    RaySamples,
    SplatVoxels,
    march,
    mark_empty_space,
    splat_bounds,
    voxelize,
)
from tickcam.render.lod.cache import ReportProgress, prepared
from tickcam.scene.arrays import Arrays
from tickcam.scene.assets import Assets
from tickcam.scene.world import Material, PlacedSplat, World

# From this roughness on, metal is drawn as any other material. A rough metal's lobe is close to the diffuse
# one, and this keeps glTF's default material, which is metal of roughness 1, from reflecting.
MATTE_ROUGHNESS = 0.9
_WEIGHT_MAX = 0.999  # See `Reflection.weight`.

_VOXELS_VERSION = 1  # Of what `_bake_voxels` returns, for caches.
# A roughness, and the most voxels for a metal that is smoother. Blur hides coarse ones, which are quick.
_VOXELS_BELOW_ROUGHNESS = ((0.3, 1 << 21), (math.inf, 1 << 16))
_VOXEL_MIN_M = 1 / 64  # So that a captured mug takes little memory.
_SAMPLES_PER_VOXEL = 4
_SAMPLES_MIN, _SAMPLES_MAX = 1 << 14, 1 << 21

_ROUGHNESS_STEP = 0.05  # Bounds how many filters are kept.
_SIDE_MIN = 12
# Focal lengths in pixels, and the longest side of a map in a view whose own is shorter. More would alias.
_SIDE_BELOW_FOCAL = ((128, 32), (384, 64), (math.inf, 128))
_SPHERE_SIDE_RAD = math.sqrt(4 * math.pi)  # Over a map's side, this is the mean width of its texels.
_BLUR_TEXELS = 1.0  # The blur's standard deviation that a map's side is chosen for.
_BLUR_TEXELS_MIN = 0.6  # Hides the voxels' edges in a mirror.
_FILTER_RADIUS = 2.7  # In standard deviations.
_RAYS_PER_TASK = 32 * LANES
_RAYS_PER_THREAD = 2048
# The rows of a map's samples, after those of red, green and blue. They are `RaySamples`, in metres.
_OPACITY, _DISTANCE, _SAMPLE_ROWS = 3, 4, 5

# What a capture leaves open is mostly its lamps or sky above, and unlit distance around. So a gap shows the
# room's light times the first factor up to the horizon, rising to the second at the zenith.
_GAP_BRIGHTNESS = 0.6, 1.5
_SOLID_OPACITY = 0.7  # A ray that is this opaque shows no gap, since voxels let some light through any wall.


class _MapFilter(NamedTuple):
    """The texels of a map, row by row, and the blur of each as a weighted sum of others."""

    side: int
    directions: np.ndarray  # (3, texels) float32 unit vectors, padded to whole SIMD vectors.
    taps: np.ndarray  # (texels, K) int32
    weights: np.ndarray  # (texels, K) float32


class _Finish(NamedTuple):
    """What a roughness decides. The maps of metals with one finish are traced together."""

    roughness_steps: int
    voxels_max: int


class _CachedMap(NamedTuple):
    key: object  # All that it depends on.
    environment: np.ndarray


class _ReflectedSplat(NamedTuple):
    splat: PlacedSplat
    voxels: dict[int, SplatVoxels]  # By `_Finish.voxels_max`.
    T_entity_splat: np.ndarray


class Reflections:
    def __init__(self, world: World, assets: Assets) -> None:
        materials = [world.materials[geom.material] for geom in world.geoms]
        self._geoms = np.flatnonzero([reflection_weight(each) for each in materials])
        self._finishes = [_finish(materials[geom].roughness) for geom in self._geoms]
        self._weights = np.array([reflection_weight(materials[geom]) for geom in self._geoms])
        self._is_plane = np.array([world.geoms[geom].shape == "plane" for geom in self._geoms], bool)
        self._bounds = GeomBounds(world.geoms, assets)
        self._entities = self._bounds.entities[self._geoms]
        self._loaded_spheres = self._spheres(self._bounds.corners({}))
        self._gain = world.ambient_gain
        self._splats = {
            index: _reflected_splat(splat, {finish.voxels_max for finish in self._finishes}, assets)
            for index, splat in enumerate(world.splats)
            if splat.entity == 0
        }
        self._latest: dict[tuple[int, int], _CachedMap] = {}  # By metal and longest side.
        self._load_kernels()

    def for_view(self, view: View) -> dict[int, Reflection]:
        """Return `View.reflections` for a view that has its `ambient`."""
        assert view.ambient is not None
        overrides = view.overrides
        spheres = self._loaded_spheres
        if overrides and overrides.meshes:
            spheres = self._spheres(self._bounds.corners(overrides.meshes))
        T_world_entities = np.array(view.T_world_entities, float, order="C")
        T_world_camera = np.array(view.T_world_camera, float, order="C")
        centers, in_view = _cull(spheres, self._entities, T_world_entities, T_world_camera, _ray_bounds(view))
        if not in_view.any():
            return {}

        presences, lights = _room_light(view.ambient[self._geoms])
        shown = np.flatnonzero(in_view & (presences > 0)).tolist()
        side_max = next(side for focal, side in _SIDE_BELOW_FOCAL if max(view.fx, view.fy) < focal)
        tints = self._tints(view)
        shared_key = T_world_entities[0].tobytes() + tints.tobytes()
        own_keys = np.concatenate([centers, lights], axis=1).tolist()
        stale: defaultdict[_Finish, list[int]] = defaultdict(list)
        for number in shown:
            latest = self._latest.get((number, side_max))
            if latest is None or latest.key != (shared_key, own_keys[number]):
                stale[self._finishes[number]].append(number)
        for finish, numbers in stale.items():
            map_filter = _map_filter(finish.roughness_steps, side_max)
            samples = self._trace(finish, map_filter, centers[numbers], T_world_entities[0], tints)
            maps = _prefilter(samples, lights[numbers], *map_filter)
            for number, environment in zip(numbers, maps, strict=True):
                # A copy, so that a metal at rest does not keep the maps that were made with its own.
                self._latest[number, side_max] = _CachedMap(
                    (shared_key, own_keys[number]), environment.copy()
                )
        geoms = self._geoms.tolist()
        weights = (self._weights * presences).tolist()
        return {
            geoms[number]: Reflection(
                environment=self._latest[number, side_max].environment, weight=weights[number]
            )
            for number in shown
        }

    def _spheres(self, corners: np.ndarray) -> np.ndarray:
        """Return (metals, 4): the centre and radius of each bounding sphere, in its entity's frame."""
        own = corners[self._geoms]
        centers = own.mean(axis=1)
        radii = np.where(self._is_plane, np.inf, np.linalg.norm(own[:, 0] - centers, axis=1))
        return np.column_stack([centers, radii])

    def _tints(self, view: View) -> np.ndarray:
        """Return (fixed splats, 3) factors for their colours, the gain included."""
        overridden = view.overrides.splat_tints if view.overrides else None
        tints = [each.splat.tint if overridden is None else overridden[n] for n, each in self._splats.items()]
        return self._gain * np.array(tints, float)

    def _trace(
        self,
        finish: _Finish,
        map_filter: _MapFilter,
        centers: np.ndarray,
        T_world_entity: np.ndarray,
        tints: np.ndarray,
    ) -> np.ndarray:
        """Return (maps, _SAMPLE_ROWS, rays): the samples of a map at each of these points of the world."""
        directions = map_filter.directions
        rays = directions.shape[1]
        samples = np.zeros((len(centers), _SAMPLE_ROWS, rays), np.float32)
        threads_max = 1 + len(centers) * rays // _RAYS_PER_THREAD
        for (splat, voxels, T_entity_splat), tint in zip(self._splats.values(), tints, strict=True):
            grid = voxels[finish.voxels_max]
            placement = T_world_entity @ T_entity_splat, float(splat.scale), tint
            run_tasks(_add_splat, *grid, *placement, centers, directions, samples, threads_max=threads_max)
        return samples

    def _load_kernels(self) -> None:
        """Compile now: no metal may be in view during warm-up, and no later frame should wait."""
        finish = self._finishes[0]
        map_filter = _map_filter(finish.roughness_steps, _SIDE_MIN)
        samples = self._trace(
            finish, map_filter, np.zeros((1, 3)), np.eye(4), np.ones((len(self._splats), 3))
        )
        _prefilter(samples, np.zeros((1, 3)), *map_filter)


def load_reflections(world: World, assets: Assets) -> Reflections | None:
    """Return None for a world that has no metal, or nothing for it to reflect."""
    has_metal = any(reflection_weight(world.materials[geom.material]) for geom in world.geoms)
    has_fixed_splat = any(splat.entity == 0 for splat in world.splats)
    return Reflections(world, assets) if has_metal and has_fixed_splat else None


def reflection_weight(material: Material) -> float:
    """Return the share of a material's colour that is reflection, well inside a splat.

    The rest stays diffuse, which stands for the long tails of a rough metal's lobe, and lets lamps light it.
    """
    smoothness = max(1 - (material.roughness / MATTE_ROUGHNESS) ** 2, 0.0)
    return min(material.metallic * smoothness, _WEIGHT_MAX)


def _finish(roughness: float) -> _Finish:
    voxels_max = next(count for limit, count in _VOXELS_BELOW_ROUGHNESS if roughness < limit)
    return _Finish(round(roughness / _ROUGHNESS_STEP), voxels_max)


def _room_light(ambient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From rows of `View.ambient`, return how far the splats' light replaces the model's, and its colour."""
    factors = ambient[:, 3].astype(float)
    presences = 1 - factors[:, 3]
    return presences, np.maximum(factors[:, :3] - factors[:, 3:], 0) / np.maximum(presences, 1e-6)[:, None]


def _ray_bounds(view: View) -> tuple[float, float, float, float]:
    """Return the least x / z and y / z of the view's rectangle, then the greatest, with a pixel's margin."""
    left, top, columns, rows = view.rect
    return (
        (left - 1 - view.cx) / view.fx,
        (top - 1 - view.cy) / view.fy,
        (left + columns - view.cx) / view.fx,
        (top + rows - view.cy) / view.fy,
    )


@kernel
def _cull(
    spheres: np.ndarray,
    entities: np.ndarray,
    T_world_entities: np.ndarray,
    T_world_camera: np.ndarray,
    ray_bounds: tuple[float, float, float, float],
) -> tuple[np.ndarray, np.ndarray]:
    """Return each sphere's centre in the world, and whether it reaches into the view's frustum."""
    centers = np.empty((len(spheres), 3))
    in_view = np.ones(len(spheres), np.bool_)
    left, top, right, bottom = ray_bounds
    for number in range(len(spheres)):
        center = transform_point(T_world_entities[entities[number]], spheres[number])
        centers[number] = center
        in_camera = rotate_back(T_world_camera, subtract(center, as_vec3(T_world_camera[:, 3])))
        for inward in ((1.0, 0.0, -left), (0.0, 1.0, -top), (-1.0, 0.0, right), (0.0, -1.0, bottom)):
            if dot(inward, in_camera) < -spheres[number, 3] * math.sqrt(dot(inward, inward)):
                in_view[number] = False
    return centers, in_view


# The voxels.


def _reflected_splat(splat: PlacedSplat, counts: set[int], assets: Assets) -> _ReflectedSplat:
    voxels = {count: _load_voxels(splat, count, assets) for count in counts}
    return _ReflectedSplat(splat, voxels, transforms.transform_from_pose((*splat.pos, *splat.quat_wxyz)))


def _load_voxels(splat: PlacedSplat, count_max: int, assets: Assets) -> SplatVoxels:
    # A power of two, so that a scale that is randomised seldom needs new voxels.
    exponent = round(math.log2(_VOXEL_MIN_M / splat.scale))
    kind = f"reflection voxels {count_max} {exponent}"

    def bake(_: ReportProgress) -> Arrays:
        return _bake_voxels(assets.arrays(splat.asset), count_max, 2.0**exponent)

    arrays = assets.derived(
        kind, [splat.asset], lambda: prepared(assets, splat.asset, kind, _VOXELS_VERSION, bake)
    )
    return SplatVoxels(arrays["texels"], read_only(arrays["origin"], np.float64), float(arrays["size"][0]))


def _bake_voxels(splat: Arrays, count_max: int, size_min: float) -> Arrays:
    if not len(splat["means"]):
        return {"texels": np.zeros((1, 1, 1), np.int32), "origin": np.zeros(3), "size": np.ones(1)}
    low, high = splat_bounds(splat)
    size = size_min
    while (count := np.prod((high - low) / size + 1)) > count_max:
        size *= 1.05
    voxels = voxelize(
        splat, low, high, size, int(np.clip(_SAMPLES_PER_VOXEL * count, _SAMPLES_MIN, _SAMPLES_MAX))
    )
    mark_empty_space(voxels)
    return {"texels": voxels.texels, "origin": voxels.origin, "size": np.array([size])}


@inline
def _merge(samples: np.ndarray, first: int, own: RaySamples) -> None:
    """Composite one splat's part of some rays with that of the splats before it, the nearer on top."""
    rays = samples.shape[1]
    earlier_opacity = simd.load(samples, _OPACITY * rays + first, LANES)
    earlier_distance = simd.load(samples, _DISTANCE * rays + first, LANES)
    is_nearer = (own.opacity > 0) & ((earlier_opacity == 0) | (own.distance < earlier_distance))
    own_share = simd.where(is_nearer, 1, 1 - earlier_opacity)
    earlier_share = simd.where(is_nearer, 1 - own.opacity, 1)
    for row, values in enumerate((*own.rgb, own.opacity)):
        earlier = simd.load(samples, row * rays + first, LANES)
        simd.store(samples, row * rays + first, earlier_share * earlier + own_share * values)
    simd.store(samples, _DISTANCE * rays + first, simd.where(is_nearer, own.distance, earlier_distance))


@kernel
def _add_splat(
    counter: np.ndarray,
    texels: np.ndarray,
    origin: np.ndarray,
    size: float,
    T_world_splat: np.ndarray,
    scale: float,
    tint: np.ndarray,
    centers: np.ndarray,
    directions: np.ndarray,
    samples: np.ndarray,
) -> None:
    """Trace the rays of a map at each centre through one splat."""
    voxel_m = size * scale
    T_world_splat, directions, tint = borrow((T_world_splat, directions, tint))
    count = directions.shape[1]
    tasks_per_map = -(-count // _RAYS_PER_TASK)
    while True:
        number, part = divmod(next_task(counter), tasks_per_map)
        if number >= len(centers):
            break
        # A small geom that rests on a surface lies in that surface's voxels, so look from a voxel higher.
        eye = add_scaled(as_vec3(centers[number]), (0.0, 0.0, 1.0), voxel_m)
        in_asset = scaled(rotate_back(T_world_splat, subtract(eye, as_vec3(T_world_splat[:, 3]))), 1 / scale)
        start = add_scaled((0.5, 0.5, 0.5), subtract(in_asset, as_vec3(origin)), 1 / size)
        for first in range(part * _RAYS_PER_TASK, min((part + 1) * _RAYS_PER_TASK, count), LANES):
            rays = rotate_back(T_world_splat, load_vec3_strided(directions, first, count))
            rgb, opacity, distance = march(borrow(texels), start, rays)
            tinted = multiply(rgb, as_vec3(tint))
            _merge(borrow(samples)[number], first, RaySamples(tinted, opacity, distance * voxel_m))


# The blur.


@functools.cache
def _map_filter(roughness_steps: int, side_max: int) -> _MapFilter:
    """Return a spherical Gaussian that matches the GGX lobe of reflected directions, seen head-on."""
    from scipy.spatial import KDTree  # Slow to import, and only metal needs it.

    blur_rad = math.sqrt(2) * (roughness_steps * _ROUGHNESS_STEP) ** 2
    wanted_side = math.ceil(_BLUR_TEXELS * _SPHERE_SIDE_RAD / max(blur_rad, 1e-6))
    side = min(max(wanted_side, _SIDE_MIN), side_max)
    texel_rad = _SPHERE_SIDE_RAD / side
    blur_rad = max(blur_rad, _BLUR_TEXELS_MIN * texel_rad)
    directions, solid_angles = _octahedral_texels(side)
    count = min(math.ceil(math.pi * (_FILTER_RADIUS * blur_rad / texel_rad) ** 2), side * side)
    chords, taps = KDTree(directions).query(directions, count)
    weights = solid_angles[taps] * np.exp(-0.5 * (chords / blur_rad) ** 2)
    weights /= weights.sum(axis=1, keepdims=True)
    padded = np.pad(directions.T, ((0, 0), (0, -len(directions) % LANES)), "edge")
    return _MapFilter(
        side, np.ascontiguousarray(padded, np.float32), taps.astype(np.int32), weights.astype(np.float32)
    )


def _octahedral_texels(side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each texel's direction, laid out as in `Reflection`, and its relative solid angle."""
    span = np.linspace(-1, 1, side)
    u, v = np.meshgrid(span, span)
    z = 1 - np.abs(u) - np.abs(v)
    x = np.where(z < 0, np.copysign(1 - np.abs(v), u), u)
    y = np.where(z < 0, np.copysign(1 - np.abs(u), v), v)
    points = np.stack([x, y, z], axis=-1).reshape(-1, 3)
    lengths = np.linalg.norm(points, axis=1)
    inside = np.where(np.abs(span) == 1, 0.5, 1.0)  # Half of a texel on the border lies outside the map.
    return points / lengths[:, None], np.outer(inside, inside).ravel() / lengths**3


@inline
def _fill_gaps(samples: np.ndarray, light: np.ndarray, directions: np.ndarray, texels: np.ndarray) -> None:
    low, high = _GAP_BRIGHTNESS
    for texel in range(len(texels)):
        opacity = samples[_OPACITY, texel]
        gap = max(1 - opacity / _SOLID_OPACITY, 0.0) * (low + (high - low) * max(directions[2, texel], 0.0))
        for channel in range(3):
            texels[texel, channel] = (
                samples[channel, texel] / max(opacity, _SOLID_OPACITY) + gap * light[channel]
            )


@kernel
def _prefilter(
    samples: np.ndarray,
    lights: np.ndarray,
    side: int,
    directions: np.ndarray,
    taps: np.ndarray,
    weights: np.ndarray,
) -> np.ndarray:
    """Return each map's `Reflection.environment`: its samples with its light in their gaps, and blurred."""
    # A texel is padded to four floats, so that it loads as one vector.
    sharp = np.zeros((side * side, 4), np.float32)
    blurred = np.empty((len(samples), side * side, 3), np.float32)
    for number in range(len(samples)):
        _fill_gaps(borrow(samples)[number], borrow(lights)[number], borrow(directions), borrow(sharp))
        for texel in range(side * side):
            total = simd.full(0.0, 4)
            for tap in range(taps.shape[1]):
                total += simd.load(sharp, 4 * taps[texel, tap], 4) * weights[texel, tap]
            for channel in range(3):
                blurred[number, texel, channel] = simd.lane(total, channel)
    return blurred.reshape(len(samples), side, side, 3)
