"""A grid of light probes through a splat: what colour each point sees around it, and from which side."""

import math
from typing import NamedTuple

import numpy as np

from tickcam.geometry import transforms
from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import borrow
from tickcam.render.kernels.threads import next_task, run_tasks
from tickcam.render.kernels.vec3 import Float3
from tickcam.scene.arrays import Arrays

_SAMPLES = 1 << 16
_VOXELS = 40  # Along the splat's longest side.
_VOXELS_PER_PROBE = 3
# Probes around the splat, since what stands on it or beside it is lit too. Over the outer ones it fades.
_BORDER, _FADE = 7, 5
_STRAY_SHARE = 0.005  # Of the Gaussians, at each end of each axis: floaters must not coarsen the grid.
_RAYS = 48
_STEP = 0.75  # In voxels.
_BASE_HARMONIC = 0.5 / math.sqrt(math.pi)


class Probes(NamedTuple):
    """Each probe has means over all directions d: of colour times (d, 1), then of opacity times (d, 1)."""

    moments: np.ndarray  # (x, y, z, 4, 4) float32, in the asset's axes.
    origin: np.ndarray
    spacing: float

    def at(self, points: np.ndarray) -> np.ndarray:
        """Interpolate at (N, 3) points. The outermost probes hold zeros, and so does all beyond them."""
        shape = np.array(self.moments.shape[:3])
        places = np.fmin(np.fmax((points - self.origin) / self.spacing, 0), shape - 1)
        cells = np.minimum(places.astype(int), shape - 2)
        corners = np.indices((2, 2, 2)).reshape(3, 8).T
        weights = np.abs(1 - corners - (places - cells)[:, None]).prod(axis=2)
        around = self.moments[*(cells[:, None] + corners).transpose(2, 0, 1)]
        return np.einsum("nc,ncij->nij", weights, around)


def make_probes(cloud: Arrays) -> Probes:
    if not len(cloud["means"]):
        return Probes(np.zeros((2, 2, 2, 4, 4), np.float32), np.zeros(3), 1.0)
    points, areas, colors = _samples(cloud)
    stray = int(_STRAY_SHARE * len(points))
    low, high = np.sort(points.T, axis=1)[:, [stray, -1 - stray]].T.astype(float)
    voxel = max((high - low).max(), 1e-6) / _VOXELS
    shape = np.rint((high - low) / voxel).astype(int) + 1
    voxels = _voxels(np.rint((points - low) / voxel), areas / voxel**2, colors, shape)
    counts = shape // _VOXELS_PER_PROBE + 1 + 2 * _BORDER
    moments = np.zeros((*counts, 4, 4), np.float32)
    run_tasks(_look_around, voxels, _directions(), moments)
    x, y, z = (np.minimum(np.minimum(n, n[::-1]) / _FADE, 1) for n in map(np.arange, counts))
    moments *= (x[:, None, None] * y[:, None] * z)[..., None, None]
    spacing = _VOXELS_PER_PROBE * voxel
    return Probes(moments, low - _BORDER * spacing, spacing)


def _voxels(places: np.ndarray, areas: np.ndarray, colors: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Return each voxel's colour, and its opacity over one step."""
    inside = ((places >= 0) & (places < shape)).all(axis=1)
    cells, areas = np.ravel_multi_index(tuple(places[inside].astype(int).T), tuple(shape)), areas[inside]
    covered = np.bincount(cells, areas, shape.prod())
    means = [np.bincount(cells, areas * each, shape.prod()) / (covered + 1e-30) for each in colors[inside].T]
    return np.column_stack([*means, -np.expm1(-_STEP * covered)]).astype(np.float32).reshape(*shape, 4)


def _samples(cloud: Arrays) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return points spread through the Gaussians, the opaque area that each stands for, and its colour."""
    rng, count = np.random.default_rng(0), len(cloud["means"])
    picks = ((np.arange(_SAMPLES) + rng.random(_SAMPLES)) * (count / _SAMPLES)).astype(int).clip(0, count - 1)
    means, quats, scales, opacities = (
        cloud[name].take(picks, axis=0) for name in ("means", "quats_wxyz", "scales", "opacities")
    )
    offsets = scales * rng.standard_normal(scales.shape, np.float32)
    points = means + np.einsum("nij,nj->ni", transforms.rotation_from_quat(quats), offsets)
    x, y, z = scales.T.astype(float)
    areas = 2 * math.pi * np.maximum(np.maximum(x * y, y * z), z * x) * opacities * (count / _SAMPLES)
    return points, areas, np.clip(0.5 + _BASE_HARMONIC * cloud["sh"][picks, 0], 0, 1)


def _directions() -> np.ndarray:
    """Spread rays over the sphere in opposite pairs, so that an even light has no direction."""
    n = np.arange(_RAYS // 2) + 0.5
    z, angles = n / len(n), n * math.pi * (3 - math.sqrt(5))
    upper = np.column_stack([np.sqrt(1 - z**2) * np.cos(angles), np.sqrt(1 - z**2) * np.sin(angles), z])
    return np.concatenate([upper, -upper])


@inline
def _narrowed(span: tuple[float, float], start: float, step: float, size: int) -> tuple[float, float]:
    """Cut a span of distances along a ray to where one of its coordinates lies from 0 to `size`."""
    first, second = -start / step, (size - start) / step
    return max(span[0], min(first, second)), min(span[1], max(first, second))


@inline
def _march(voxels: np.ndarray, start: Float3, ray: Float3) -> tuple[float, float, float, float]:
    """Return the colour and the opacity that a ray meets once it has left its first voxel."""
    size_x, size_y, size_z, _ = voxels.shape
    span = _narrowed(_narrowed((1.0, math.inf), start[0], ray[0], size_x), start[1], ray[1], size_y)
    distance, end = _narrowed(span, start[2], ray[2], size_z)
    red, green, blue, clear = 0.0, 0.0, 0.0, 1.0
    while distance < end and clear > 0.01:
        x = min(int(start[0] + distance * ray[0]), size_x - 1)
        y = min(int(start[1] + distance * ray[1]), size_y - 1)
        z = min(int(start[2] + distance * ray[2]), size_z - 1)
        if voxels[x, y, z, 3] > 0:
            share = clear * voxels[x, y, z, 3]
            red, green = red + share * voxels[x, y, z, 0], green + share * voxels[x, y, z, 1]
            blue, clear = blue + share * voxels[x, y, z, 2], clear - share
        distance += _STEP
    return red, green, blue, 1 - clear


@kernel
def _look_around(counter: np.ndarray, grid: np.ndarray, rays: np.ndarray, moments: np.ndarray) -> None:
    (voxels,) = borrow((grid,))
    while True:
        i = next_task(counter)
        if i >= len(moments):
            break
        for j in range(moments.shape[1]):
            for k in range(moments.shape[2]):
                x, y, z = (
                    (i - _BORDER) * _VOXELS_PER_PROBE,
                    (j - _BORDER) * _VOXELS_PER_PROBE,
                    (k - _BORDER) * _VOXELS_PER_PROBE,
                )
                for n in range(len(rays)):
                    ray = rays[n, 0], rays[n, 1], rays[n, 2]
                    seen, factors = _march(voxels, (x + 0.5, y + 0.5, z + 0.5), ray), (*ray, 1.0)
                    for row in range(4 if seen[3] > 0 else 0):
                        for column in range(4):
                            moments[i, j, k, row, column] += seen[row] * factors[column] / _RAYS
