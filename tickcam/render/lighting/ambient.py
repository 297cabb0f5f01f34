"""The ambient light that the world's splats give each geom, from a grid of light probes.

A splat's probes are baked once, by marching rays through a voxel copy of it, and interpolated at each geom.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.geometry import transforms
from tickcam.geometry.transforms import transform_points
from tickcam.render.backend import Overrides, View
from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import borrow
from tickcam.render.kernels.threads import next_task, run_tasks
from tickcam.render.kernels.vec3 import Float3
from tickcam.render.lighting.geom_bounds import GeomBounds
from tickcam.scene.arrays import Arrays
from tickcam.scene.assets import Assets
from tickcam.scene.gaussians import SH_C0
from tickcam.scene.world import PlacedSplat, World

# The splats' light replaces the model's as they come to cover from the first to the second fraction of a
# geom's surroundings. So a captured floor is enough, and a captured mug in a room of meshes changes nothing.
_COVERAGE_MIN = 0.1
_COVERAGE_FULL = 0.35
# A capture clips its lamps and its sky to white, so a surface that faces up gets this much more light.
_OVERHEAD_BOOST = 0.25
# A white surface is brighter than the mean colour of its room.
_GAIN = 1.25
# The headlight stands in for the same light, so the gain falls as the headlight gets stronger.
_HEADLIGHT_WEIGHT = 1.5

_SAMPLES = 1 << 16  # Points drawn from the Gaussians to fill the voxels.
_VOXELS = 40  # Along the splat's longest side.
_VOXELS_PER_PROBE = 3
# The grid extends past the splat, since geoms on it or beside it are lit too. The outermost probes fade to 0.
_BORDER_PROBES = 7
_FADING_PROBES = 5
_OUTLIER_FRACTION = 0.005  # Left out at each end of each axis, so that floaters do not coarsen the grid.
_RAYS_PER_PROBE = 48
_STEP_VOXELS = 0.75

_NO_OVERRIDES = Overrides()


class _ProbeGrid(NamedTuple):
    """A probe holds first-order moments: the mean, over directions d, of RGBA's outer product with (d, 1)."""

    moments: np.ndarray  # (x, y, z, 4, 4) float32, in the asset's axes.
    origin: np.ndarray
    spacing: float

    def interpolate(self, points: np.ndarray) -> np.ndarray:
        """Return the trilinear (N, 4, 4) moments at (N, 3) points. They are 0 from the grid's faces out."""
        shape = np.array(self.moments.shape[:3])
        coordinates = np.fmin(np.fmax((points - self.origin) / self.spacing, 0), shape - 1)
        cells = np.minimum(coordinates.astype(int), shape - 2)
        corners = np.indices((2, 2, 2)).reshape(3, 8).T
        weights = np.abs(1 - corners - (coordinates - cells)[:, None]).prod(axis=2)
        corner_moments = self.moments[*(cells[:, None] + corners).transpose(2, 0, 1)]
        return np.einsum("nc,ncij->nij", weights, corner_moments)


class _FixedSplat(NamedTuple):
    splat: PlacedSplat
    probes: _ProbeGrid
    T_entity_splat: np.ndarray


class AmbientLight:
    def __init__(self, world: World, assets: Assets) -> None:
        self._lights = world.lights
        self._bounds = GeomBounds(world.geoms, assets)
        self._loaded_centers = self._centers(_NO_OVERRIDES)
        self._splats = {
            index: _fixed_splat(splat, assets)
            for index, splat in enumerate(world.splats)
            if splat.entity == 0
        }
        self._cache_key: tuple[bytes, Overrides] | None = None
        self._cached = np.empty((0, 4, 4))

    def for_view(self, view: View) -> np.ndarray:
        """Return `View.ambient`. Consecutive views of one instant and environment share the probe lookup."""
        overrides = view.overrides or _NO_OVERRIDES
        key = view.T_world_entities.tobytes(), overrides
        if key != self._cache_key:
            self._cached = self._in_world_axes(view.T_world_entities, overrides)
            self._cache_key = key
        ambient = self._cached.copy()
        ambient[:, :3, :3] = ambient[:, :3, :3] @ view.T_world_camera[:3, :3]
        return ambient.astype(np.float32)

    def _in_world_axes(self, T_world_entities: np.ndarray, overrides: Overrides) -> np.ndarray:
        moments = self._moments(T_world_entities, overrides)
        coverage = np.maximum(moments[:, 3:, 3:], 1e-6)
        ramp = np.clip((coverage - _COVERAGE_MIN) / (_COVERAGE_FULL - _COVERAGE_MIN), 0, 1)
        weight = ramp * ramp * (3 - 2 * ramp)
        # Directions in which the capture has nothing count as the mean of the others.
        mean = moments[:, :3, 3:] / coverage
        gradient = 2 * (moments[:, :3, :3] - mean * moments[:, 3:, :3]) / np.maximum(coverage, 1)
        gradient += mean * (0, 0, _OVERHEAD_BOOST)
        added_light = self._gain(overrides) * weight * np.concatenate([gradient, mean], axis=2)
        light_factors = np.concatenate([1 - weight + weight * mean.swapaxes(-1, -2), 1 - weight], axis=2)
        return np.concatenate([added_light, light_factors], axis=1)

    def _moments(self, T_world_entities: np.ndarray, overrides: Overrides) -> np.ndarray:
        """Sum the splats' probe moments at each geom's centre, in the world's axes."""
        local_centers = self._centers(overrides) if overrides.meshes else self._loaded_centers
        centers = transform_points(T_world_entities[self._bounds.entities], local_centers)[:, 0]
        total = np.zeros((len(centers), 4, 4))
        for index, (splat, probes, T_entity_splat) in self._splats.items():
            T_world_splat = T_world_entities[0] @ T_entity_splat
            moments = probes.interpolate(
                transform_points(transforms.invert(T_world_splat), centers) / splat.scale
            )
            moments[..., :3] = moments[..., :3] @ T_world_splat[:3, :3].T
            tint = splat.tint if overrides.splat_tints is None else overrides.splat_tints[index]
            total += moments * np.array([*tint, 1])[:, None]
        return total

    def _centers(self, overrides: Overrides) -> np.ndarray:
        """Return the (geoms, 1, 3) centres, each in the frame of its geom's entity."""
        return self._bounds.corners(overrides.meshes).mean(axis=1, keepdims=True)

    def _gain(self, overrides: Overrides) -> float:
        lights = self._lights if overrides.lights is None else overrides.lights
        headlight = sum(sum(light.diffuse) / 3 for light in lights if light.kind == "head")
        return _GAIN / (1 + _HEADLIGHT_WEIGHT * max(headlight, 0))


def _fixed_splat(splat: PlacedSplat, assets: Assets) -> _FixedSplat:
    probes = assets.derived("light probes", [splat.asset], lambda: _bake_probes(assets.arrays(splat.asset)))
    return _FixedSplat(splat, probes, transforms.transform_from_pose((*splat.pos, *splat.quat_wxyz)))


def _bake_probes(splat: Arrays) -> _ProbeGrid:
    if not len(splat["means"]):
        return _ProbeGrid(np.zeros((2, 2, 2, 4, 4), np.float32), np.zeros(3), 1.0)
    points, areas, colors = _sample_points(splat)
    outliers = int(_OUTLIER_FRACTION * len(points))
    low, high = np.sort(points.T, axis=1)[:, [outliers, -1 - outliers]].T.astype(float)
    voxel_size = max((high - low).max(), 1e-6) / _VOXELS
    shape = np.rint((high - low) / voxel_size).astype(int) + 1
    voxels = _voxelize(np.rint((points - low) / voxel_size), areas / voxel_size**2, colors, shape)
    counts = shape // _VOXELS_PER_PROBE + 1 + 2 * _BORDER_PROBES
    moments = np.zeros((*counts, 4, 4), np.float32)
    run_tasks(_integrate_probes, voxels, _ray_directions(), moments)
    x, y, z = (np.minimum(np.minimum(n, n[::-1]) / _FADING_PROBES, 1) for n in map(np.arange, counts))
    moments *= (x[:, None, None] * y[:, None] * z)[..., None, None]
    spacing = _VOXELS_PER_PROBE * voxel_size
    return _ProbeGrid(moments, low - _BORDER_PROBES * spacing, spacing)


def _voxelize(
    coordinates: np.ndarray, areas: np.ndarray, colors: np.ndarray, shape: np.ndarray
) -> np.ndarray:
    """Return each voxel's colour, and its opacity over one step of a ray."""
    inside = ((coordinates >= 0) & (coordinates < shape)).all(axis=1)
    cells = np.ravel_multi_index(tuple(coordinates[inside].astype(int).T), tuple(shape))
    areas = areas[inside]
    density = np.bincount(cells, areas, shape.prod())
    means = [np.bincount(cells, areas * each, shape.prod()) / (density + 1e-30) for each in colors[inside].T]
    return np.column_stack([*means, -np.expm1(-_STEP_VOXELS * density)]).astype(np.float32).reshape(*shape, 4)


def _sample_points(splat: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a stratified sample of points in the Gaussians, with each one's opaque area and its colour."""
    rng = np.random.default_rng(0)
    count = len(splat["means"])
    picks = ((np.arange(_SAMPLES) + rng.random(_SAMPLES)) * (count / _SAMPLES)).astype(int).clip(0, count - 1)
    means, quats, scales, opacities = (
        splat[name].take(picks, axis=0) for name in ("means", "quats_wxyz", "scales", "opacities")
    )
    offsets = scales * rng.standard_normal(scales.shape, np.float32)
    points = means + np.einsum("nij,nj->ni", transforms.rotation_from_quat(quats), offsets)
    x, y, z = scales.T.astype(float)
    areas = 2 * math.pi * np.maximum(np.maximum(x * y, y * z), z * x) * opacities * (count / _SAMPLES)
    return points, areas, np.clip(0.5 + SH_C0 * splat["sh"][picks, 0], 0, 1)


def _ray_directions() -> np.ndarray:
    """Return a Fibonacci hemisphere and its opposites, so that uniform light gives no gradient."""
    n = np.arange(_RAYS_PER_PROBE // 2) + 0.5
    z = n / len(n)
    angles = n * math.pi * (3 - math.sqrt(5))
    upper = np.column_stack([np.sqrt(1 - z**2) * np.cos(angles), np.sqrt(1 - z**2) * np.sin(angles), z])
    return np.concatenate([upper, -upper])


@inline
def _clip_to_slab(interval: tuple[float, float], start: float, step: float, size: int) -> tuple[float, float]:
    """Clip an interval of distances along a ray to where one of its coordinates lies from 0 to `size`."""
    first = -start / step
    second = (size - start) / step
    return max(interval[0], min(first, second)), min(interval[1], max(first, second))


@inline
def _march(voxels: np.ndarray, start: Float3, ray: Float3) -> tuple[float, float, float, float]:
    """Return the colour and the opacity along a ray, composited front to back from one voxel away."""
    size_x, size_y, size_z, _ = voxels.shape
    interval = _clip_to_slab((1.0, math.inf), start[0], ray[0], size_x)
    interval = _clip_to_slab(interval, start[1], ray[1], size_y)
    distance, end = _clip_to_slab(interval, start[2], ray[2], size_z)
    red = green = blue = 0.0
    transmittance = 1.0
    while distance < end and transmittance > 0.01:
        x = min(int(start[0] + distance * ray[0]), size_x - 1)
        y = min(int(start[1] + distance * ray[1]), size_y - 1)
        z = min(int(start[2] + distance * ray[2]), size_z - 1)
        if voxels[x, y, z, 3] > 0:
            weight = transmittance * voxels[x, y, z, 3]
            red += weight * voxels[x, y, z, 0]
            green += weight * voxels[x, y, z, 1]
            blue += weight * voxels[x, y, z, 2]
            transmittance -= weight
        distance += _STEP_VOXELS
    return red, green, blue, 1 - transmittance


@inline
def _probe_coordinate(index: int) -> float:
    """Return a probe's position along one axis, in voxels."""
    return (index - _BORDER_PROBES) * _VOXELS_PER_PROBE + 0.5


@kernel
def _integrate_probes(counter: np.ndarray, grid: np.ndarray, rays: np.ndarray, moments: np.ndarray) -> None:
    voxels = borrow(grid)
    while True:
        i = next_task(counter)
        if i >= len(moments):
            break
        for j in range(moments.shape[1]):
            for k in range(moments.shape[2]):
                start = _probe_coordinate(i), _probe_coordinate(j), _probe_coordinate(k)
                for n in range(len(rays)):
                    ray = rays[n, 0], rays[n, 1], rays[n, 2]
                    rgba = _march(voxels, start, ray)
                    basis = (*ray, 1.0)
                    for row in range(4 if rgba[3] > 0 else 0):
                        for column in range(4):
                            moments[i, j, k, row, column] += rgba[row] * basis[column] / _RAYS_PER_PROBE
