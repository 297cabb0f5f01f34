"""The ambient light that the world's splats give each geom, from a grid of light probes.

A splat's probes are baked once, by marching rays through a voxel copy of it, and interpolated at each geom.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.errors import InputError
from tickcam.geometry import transforms
from tickcam.render.backend import Overrides, View
from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import borrow
from tickcam.render.kernels.threads import next_task, run_tasks
from tickcam.render.kernels.vec3 import Float3, add_scaled, as_vec3, dot, scaled, subtract
from tickcam.render.lighting.geom_bounds import GeomBounds, transform_point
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


class _FixedSplat(NamedTuple):
    splat: PlacedSplat
    probes: _ProbeGrid
    T_entity_splat: np.ndarray


class AmbientLight:
    def __init__(self, world: World, assets: Assets) -> None:
        self._lights = world.lights
        self._bounds = GeomBounds(world.geoms, assets)
        self._entities_used = self._bounds.entities.max() + 1
        self._loaded_centers = self._centers(_NO_OVERRIDES)
        self._splats = {
            index: _fixed_splat(splat, assets)
            for index, splat in enumerate(world.splats)
            if splat.entity == 0
        }
        self._cache_key: tuple[bytes, Overrides] | None = None
        self._cached_moments = np.empty((0, 4, 4))

    def for_view(self, view: View) -> np.ndarray:
        """Return `View.ambient`. Consecutive views of one instant and environment share the probe lookup."""
        overrides = view.overrides or _NO_OVERRIDES
        key = view.T_world_entities.tobytes(), overrides
        if key != self._cache_key:
            self._cached_moments = self._moments(view.T_world_entities, overrides)
            self._cache_key = key
        T_world_camera = np.array(view.T_world_camera, float, order="C")
        return _ambient_terms(self._cached_moments, self._gain(overrides), T_world_camera)

    def _moments(self, T_world_entities: np.ndarray, overrides: Overrides) -> np.ndarray:
        """Sum the splats' probe moments at each geom's centre, in the world's axes."""
        if len(T_world_entities) < self._entities_used:
            raise InputError("A view needs a 4 by 4 pose for each entity of the world.")
        T_world_entities = np.array(T_world_entities, float, order="C")
        centers = self._centers(overrides) if overrides.meshes else self._loaded_centers
        total = np.zeros((len(centers), 4, 4))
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

    def _gain(self, overrides: Overrides) -> float:
        lights = self._lights if overrides.lights is None else overrides.lights
        headlight = sum(sum(light.diffuse) / 3 for light in lights if light.kind == "head")
        return _GAIN / (1 + _HEADLIGHT_WEIGHT * max(headlight, 0))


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
    moments = np.empty((4, 4))
    for geom in range(len(centers)):
        center = transform_point(T_world_entities[entities[geom]], centers[geom])
        offset = subtract(center, as_vec3(T_world_splat[:, 3]))
        in_asset = scaled(_rotate_back(T_world_splat, offset), 1 / scale)
        x, y, z = scaled(subtract(in_asset, as_vec3(origin)), 1 / spacing)
        i, along_x = _grid_cell(x, grid.shape[0])
        j, along_y = _grid_cell(y, grid.shape[1])
        k, along_z = _grid_cell(z, grid.shape[2])
        moments.fill(0)
        for corner in range(8):
            di, dj, dk = corner >> 2, corner >> 1 & 1, corner & 1
            weight = abs((1 - di - along_x) * (1 - dj - along_y) * (1 - dk - along_z))
            for row in range(4):
                for column in range(4):
                    moments[row, column] += weight * grid[i + di, j + dj, k + dk, row, column]
        for row in range(4):
            factor = tint[row] if row < 3 else 1.0
            for axis in range(3):
                total[geom, row, axis] += factor * dot(as_vec3(T_world_splat[axis]), as_vec3(moments[row]))
            total[geom, row, 3] += factor * moments[row, 3]


@inline
def _rotate_back(T_a_b: np.ndarray, vector_a: Float3) -> Float3:
    """Return the vector in the axes of frame b."""
    x = dot(as_vec3(T_a_b[:, 0]), vector_a)
    y = dot(as_vec3(T_a_b[:, 1]), vector_a)
    z = dot(as_vec3(T_a_b[:, 2]), vector_a)
    return x, y, z


@kernel
def _ambient_terms(moments: np.ndarray, gain: float, T_world_camera: np.ndarray) -> np.ndarray:
    """Return `View.ambient` for the (geoms, 4, 4) moments, which are in the world's axes."""
    ambient = np.empty(moments.shape, np.float32)
    for geom in range(len(moments)):
        coverage = max(moments[geom, 3, 3], 1e-6)
        ramp = min(max((coverage - _COVERAGE_MIN) / (_COVERAGE_FULL - _COVERAGE_MIN), 0.0), 1.0)
        weight = ramp * ramp * (3 - 2 * ramp)
        for channel in range(3):
            # Directions in which the capture has nothing count as the mean of the others.
            mean = moments[geom, channel, 3] / coverage
            excess = add_scaled(as_vec3(moments[geom, channel]), as_vec3(moments[geom, 3]), -mean)
            gradient = add_scaled((0.0, 0.0, mean * _OVERHEAD_BOOST), excess, 2 / max(coverage, 1.0))
            for column, term in enumerate((*_rotate_back(T_world_camera, gradient), mean)):
                ambient[geom, channel, column] = gain * weight * term
            ambient[geom, 3, channel] = 1 - weight + weight * mean
        ambient[geom, 3, 3] = 1 - weight
    return ambient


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
    spacing = float(_VOXELS_PER_PROBE * voxel_size)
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
