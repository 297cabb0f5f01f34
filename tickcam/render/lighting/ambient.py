"""The ambient light that the world's splats give each geom, from a grid of light probes.

A splat's probes are baked once, by marching rays through a voxel copy of it, and interpolated at each geom.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.errors import InputError
from tickcam.geometry import transforms
from tickcam.render.backend import Overrides, View
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import borrow
from tickcam.render.kernels.simd import LANES
from tickcam.render.kernels.threads import next_task, run_tasks
from tickcam.render.kernels.vec3 import (
    Float3,
    add,
    add_scaled,
    as_vec3,
    dot,
    load_vec3_strided,
    scaled,
    subtract,
)
from tickcam.render.lighting.geom_bounds import GeomBounds, rotate_back, transform_point
from tickcam.render.lighting.splat_voxels import march, splat_bounds, voxelize
from tickcam.scene.arrays import Arrays
from tickcam.scene.assets import Assets
from tickcam.scene.world import PlacedSplat, World

# The splats' light replaces the model's as they come to cover from the first to the second fraction of a
# geom's surroundings. So a captured floor is enough, and a captured mug in a room of meshes changes nothing.
_COVERAGE_MIN = 0.1
_COVERAGE_FULL = 0.35
# A capture clips its lamps and its sky to white, so a surface that faces up gets this much more light.
_OVERHEAD_BOOST = 0.25
# A white surface is brighter than the mean colour of its room.
_EXPOSURE = 1.25
# The headlight stands in for the same light, so the exposure falls as the headlight gets stronger.
_HEADLIGHT_WEIGHT = 1.5

# A surface ceases to count as grey between these saturations, and as black between these values.
_NEUTRAL_SATURATIONS = 0.05, 0.3
_LIT_VALUES = 0.05, 0.25
# Grey surfaces decide the light once they fill this share of what a geom sees. The colours of the others then
# keep the second share of their effect.
_NEUTRAL_SHARE_FULL = 0.1
_COLOR_BLEED = 0.15
# The brightest greys count most, by this power of their value, since they are the nearest to white.
_WHITE_EXPONENT = 6
_WHITE_ALBEDO = 0.85  # Of white paint, and so of those greys.
# What is brighter than this many times the mean is a window or a lamp, and no white surface in this light.
_WHITE_RATIO_MAX = 1.4
_LUMA_WEIGHTS = 0.299, 0.587, 0.114  # Of Rec. 601, since the colours are not linear.

_SAMPLES = 1 << 16  # Points drawn from the Gaussians to fill the voxels.
_VOXELS = 40  # Along the splat's longest side.
_VOXELS_PER_PROBE = 3
# The grid extends past the splat, since geoms on it or beside it are lit too. The outermost probes fade to 0.
_BORDER_PROBES = 7
_FADING_PROBES = 5
_RAYS_PER_PROBE = 6 * LANES

# A probe's rows, after those of red, green and blue.
_COVERAGE, _NEUTRAL, _WHITE, _ROWS = 3, 4, 5, 6

_NO_OVERRIDES = Overrides()


class _ProbeGrid(NamedTuple):
    """A probe holds first-order moments: the mean, over directions d, of RGBA's outer product with (d, 1).

    Two more rows have the mean RGBA weighted by how grey each surface is, and by how white.
    """

    moments: np.ndarray  # (x, y, z, 6, 4) float32, in the asset's axes.
    origin: np.ndarray
    spacing: float


class _FixedSplat(NamedTuple):
    splat: PlacedSplat
    probes: _ProbeGrid
    T_entity_splat: np.ndarray


class AmbientLight:
    def __init__(self, world: World, assets: Assets) -> None:
        self._lights = world.lights
        self._gain = float(world.ambient_gain)
        self._bounds = GeomBounds(world.geoms, assets)
        self._entities_used = self._bounds.entities.max() + 1
        self._loaded_centers = self._centers(_NO_OVERRIDES)
        self._splats = {
            index: _fixed_splat(splat, assets)
            for index, splat in enumerate(world.splats)
            if splat.entity == 0
        }
        self._cache_key: tuple[bytes, Overrides] | None = None
        self._cached_moments = np.empty((0, _ROWS, 4))

    def for_view(self, view: View) -> np.ndarray:
        """Return `View.ambient`. Consecutive views of one instant and environment share the probe lookup."""
        overrides = view.overrides or _NO_OVERRIDES
        key = view.T_world_entities.tobytes(), overrides
        if key != self._cache_key:
            self._cached_moments = self._moments(view.T_world_entities, overrides)
            self._cache_key = key
        T_world_camera = np.array(view.T_world_camera, float, order="C")
        return _ambient_terms(self._cached_moments, self._gain, self._exposure(overrides), T_world_camera)

    def _moments(self, T_world_entities: np.ndarray, overrides: Overrides) -> np.ndarray:
        """Sum the splats' probe moments at each geom's centre, in the world's axes."""
        if len(T_world_entities) < self._entities_used:
            raise InputError("A view needs a 4 by 4 pose for each entity of the world.")
        T_world_entities = np.array(T_world_entities, float, order="C")
        centers = self._centers(overrides) if overrides.meshes else self._loaded_centers
        total = np.zeros((len(centers), _ROWS, 4))
        for index, (splat, probes, T_entity_splat) in self._splats.items():
            tint = np.array(
                splat.tint if overrides.splat_tints is None else overrides.splat_tints[index], float
            )
            placement = T_world_entities[0] @ T_entity_splat, float(splat.scale), tint
            _add_moments(*probes, *placement, T_world_entities, self._bounds.entities, centers, total)
        return total

    def _centers(self, overrides: Overrides) -> np.ndarray:
        """Return the (geoms, 3) centres, each in the frame of its geom's entity."""
        return self._bounds.corners(overrides.meshes).mean(axis=1)

    def _exposure(self, overrides: Overrides) -> float:
        lights = self._lights if overrides.lights is None else overrides.lights
        headlight = sum(sum(light.diffuse) / 3 for light in lights if light.kind == "head")
        return _EXPOSURE / (1 + _HEADLIGHT_WEIGHT * max(headlight, 0))


@inline
def _grid_cell(coordinate: float, size: int) -> tuple[int, float]:
    """Return the cell of the probe grid along one axis, and the fraction of the way across it."""
    clamped = min(coordinate, size - 1.0) if coordinate > 0 else 0.0
    cell = min(int(clamped), size - 2)
    return cell, clamped - cell


@kernel
def _add_moments(
    grid: np.ndarray,
    origin: np.ndarray,
    spacing: float,
    T_world_splat: np.ndarray,
    scale: float,
    tint: np.ndarray,
    T_world_entities: np.ndarray,
    entities: np.ndarray,
    centers: np.ndarray,
    total: np.ndarray,
) -> None:
    """Add one splat's trilinear moments at each geom's centre. They are 0 from the grid's faces out."""
    moments = np.empty((_ROWS, 4))
    for geom in range(len(centers)):
        center = transform_point(T_world_entities[entities[geom]], centers[geom])
        offset = subtract(center, as_vec3(T_world_splat[:, 3]))
        in_asset = scaled(rotate_back(T_world_splat, offset), 1 / scale)
        x, y, z = scaled(subtract(in_asset, as_vec3(origin)), 1 / spacing)
        i, along_x = _grid_cell(x, grid.shape[0])
        j, along_y = _grid_cell(y, grid.shape[1])
        k, along_z = _grid_cell(z, grid.shape[2])
        moments.fill(0)
        for corner in range(8):
            di, dj, dk = corner >> 2, corner >> 1 & 1, corner & 1
            weight = abs((1 - di - along_x) * (1 - dj - along_y) * (1 - dk - along_z))
            for row in range(_ROWS):
                for column in range(4):
                    moments[row, column] += weight * grid[i + di, j + dj, k + dk, row, column]
        for row in range(4):
            factor = tint[row] if row < 3 else 1.0
            for axis in range(3):
                total[geom, row, axis] += factor * dot(as_vec3(T_world_splat[axis]), as_vec3(moments[row]))
            total[geom, row, 3] += factor * moments[row, 3]
            total[geom, _NEUTRAL, row] += factor * moments[_NEUTRAL, row]
            total[geom, _WHITE, row] += factor * moments[_WHITE, row]


@inline
def _smoothstep(value: float, low: float, high: float) -> float:
    ramp = min(max((value - low) / (high - low), 0.0), 1.0)
    return ramp * ramp * (3 - 2 * ramp)


@inline
def _luma(rgb: Float3) -> float:
    return dot(rgb, _LUMA_WEIGHTS)


@inline
def _illuminant(moments: np.ndarray, mean: Float3, coverage: float) -> tuple[Float3, float]:
    """Return the light's mean colour at a geom, and the share of its surroundings' hue that is left in it.

    A surface's colour is its albedo times the light, so the mean of the surroundings is as green as a curtain
    among them. Grey and white surfaces show the light itself (white-patch colour constancy). Without any, as
    in a red room, the mean is all that is known.
    """
    trust = (1 - _COLOR_BLEED) * _smoothstep(moments[_NEUTRAL, 3] / coverage, 0.0, _NEUTRAL_SHARE_FULL)
    white = scaled(as_vec3(moments[_WHITE]), 1 / max(moments[_WHITE, 3], 1e-30))
    whiteness = max(_luma(white), 1e-6)
    # No albedo exceeds 1, so a dark grey surface says nothing against a brighter mean.
    brightness = max(whiteness / (_WHITE_ALBEDO * _EXPOSURE), _luma(mean))
    brightness = min(brightness, _WHITE_RATIO_MAX * _luma(mean))
    return add_scaled(mean, subtract(scaled(white, brightness / whiteness), mean), trust), 1 - trust


@inline
def _gradient(moments: np.ndarray, channel: int, mean: float, coverage: float) -> Float3:
    """Return how one channel's irradiance changes with the normal."""
    excess = add_scaled(as_vec3(moments[channel]), as_vec3(moments[_COVERAGE]), -mean)
    return scaled(excess, 2 / max(coverage, 1.0))


@kernel
def _ambient_terms(
    moments: np.ndarray, ambient_gain: float, exposure: float, T_world_camera: np.ndarray
) -> np.ndarray:
    """Return `View.ambient` for the (geoms, 6, 4) moments, which are in the world's axes."""
    ambient = np.empty((len(moments), 4, 4), np.float32)
    for geom in range(len(moments)):
        own = borrow(moments)[geom]
        coverage = max(own[_COVERAGE, 3], 1e-6)
        weight = _smoothstep(coverage, _COVERAGE_MIN, _COVERAGE_FULL)
        # Directions in which the capture has nothing count as the mean of the others.
        mean = scaled((own[0, 3], own[1, 3], own[2, 3]), 1 / coverage)
        light, bleed = _illuminant(own, mean, coverage)
        red = _gradient(own, 0, mean[0], coverage)
        green = _gradient(own, 1, mean[1], coverage)
        blue = _gradient(own, 2, mean[2], coverage)
        # The side that faces a window stays the brighter in full, and only the gradient's hue is reduced.
        grey = (
            _luma((red[0], green[0], blue[0])),
            _luma((red[1], green[1], blue[1])),
            _luma((red[2], green[2], blue[2])),
        )
        for channel, colored in enumerate((red, green, blue)):
            uncolored = scaled(grey, light[channel] / max(_luma(light), 1e-6))
            gradient = add_scaled(uncolored, subtract(colored, uncolored), bleed)
            gradient = add(gradient, (0.0, 0.0, light[channel] * _OVERHEAD_BOOST))
            for column, term in enumerate((*rotate_back(T_world_camera, gradient), light[channel])):
                ambient[geom, channel, column] = ambient_gain * exposure * weight * term
            ambient[geom, 3, channel] = 1 - weight + ambient_gain * weight * light[channel]
        ambient[geom, 3, 3] = 1 - weight
    return ambient


def _fixed_splat(splat: PlacedSplat, assets: Assets) -> _FixedSplat:
    probes = assets.derived("light probes", [splat.asset], lambda: _bake_probes(assets.arrays(splat.asset)))
    return _FixedSplat(splat, probes, transforms.transform_from_pose((*splat.pos, *splat.quat_wxyz)))


def _bake_probes(splat: Arrays) -> _ProbeGrid:
    if not len(splat["means"]):
        return _ProbeGrid(np.zeros((2, 2, 2, _ROWS, 4), np.float32), np.zeros(3), 1.0)
    low, high = splat_bounds(splat)
    voxels = voxelize(splat, low, high, max((high - low).max(), 1e-6) / _VOXELS, _SAMPLES)
    counts = np.array(voxels.texels.shape) // _VOXELS_PER_PROBE + 1 + 2 * _BORDER_PROBES
    moments = np.zeros((*counts, _ROWS, 4), np.float32)
    run_tasks(_integrate_probes, voxels.texels, _ray_directions(), moments)
    x, y, z = (np.minimum(np.minimum(n, n[::-1]) / _FADING_PROBES, 1) for n in map(np.arange, counts))
    moments *= (x[:, None, None] * y[:, None] * z)[..., None, None]
    spacing = float(_VOXELS_PER_PROBE * voxels.size)
    return _ProbeGrid(moments, low - _BORDER_PROBES * spacing, spacing)


def _ray_directions() -> np.ndarray:
    """Return (3, rays): a Fibonacci hemisphere and its opposites, so that uniform light gives no gradient."""
    n = np.arange(_RAYS_PER_PROBE // 2) + 0.5
    z = n / len(n)
    angles = n * math.pi * (3 - math.sqrt(5))
    upper = np.column_stack([np.sqrt(1 - z**2) * np.cos(angles), np.sqrt(1 - z**2) * np.sin(angles), z])
    return np.ascontiguousarray(np.concatenate([upper, -upper]).T, np.float32)


@inline
def _probe_coordinate(index: int) -> float:
    """Return a probe's position along one axis, in voxels."""
    return (index - _BORDER_PROBES) * _VOXELS_PER_PROBE + 0.5


@inline
def _add_ray(probe: np.ndarray, ray: Float3, rgb: Float3, opacity: float) -> None:
    """`rgb` is premultiplied by the opacity."""
    value = max(rgb) / opacity
    saturation = 1 - min(rgb) / max(max(rgb), 1e-9)
    neutrality = (1 - _smoothstep(saturation, *_NEUTRAL_SATURATIONS)) * _smoothstep(value, *_LIT_VALUES)
    whiteness = neutrality * value**_WHITE_EXPONENT
    rgba = (*rgb, opacity)
    for column, basis in enumerate((*ray, f32(1))):
        for row in range(4):
            probe[row, column] += rgba[row] * basis / _RAYS_PER_PROBE
        probe[_NEUTRAL, column] += neutrality * rgba[column] / _RAYS_PER_PROBE
        probe[_WHITE, column] += whiteness * rgba[column] / _RAYS_PER_PROBE


@inline
def _lane(vectors: Float3, lane: int) -> Float3:
    return simd.lane(vectors[0], lane), simd.lane(vectors[1], lane), simd.lane(vectors[2], lane)


@kernel
def _integrate_probes(counter: np.ndarray, grid: np.ndarray, rays: np.ndarray, moments: np.ndarray) -> None:
    voxels = borrow(grid)
    probes = borrow(moments)
    while True:
        i = next_task(counter)
        if i >= len(probes):
            break
        for j in range(probes.shape[1]):
            for k in range(probes.shape[2]):
                start = _probe_coordinate(i), _probe_coordinate(j), _probe_coordinate(k)
                for first in range(0, _RAYS_PER_PROBE, LANES):
                    directions = load_vec3_strided(rays, first, _RAYS_PER_PROBE)
                    rgb, opacities, _ = march(voxels, start, directions)
                    for lane in range(LANES):
                        opacity = simd.lane(opacities, lane)
                        if opacity > 0:
                            _add_ray(probes[i, j, k], _lane(directions, lane), _lane(rgb, lane), opacity)
