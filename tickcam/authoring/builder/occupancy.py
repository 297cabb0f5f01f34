"""Builds an occupancy grid of a level capture, by casting rays from many points above its ground."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from tickcam.authoring.builder.capture import UP, RoomCapture
from tickcam.authoring.builder.surface_map import SurfaceMap
from tickcam.render.kernels.jit import kernel

# A voxel's state, if it holds no sample.
UNOBSERVED = -1
FREE = -2

VOXELS_MAX = 40_000_000  # A larger room gets larger voxels.

_RAYS_PER_CELL = 40  # Of the ground. About five then end in each voxel of a surface.
_RAYS_MIN = 200_000
_RAYS_PER_VIEWPOINT = 50
_RAYS_PER_BATCH = 500_000
_EYE_RANGE_M = (0.15, 2.0)  # Low rays see under tables, and high ones see their tops.
_NOISE_COMPONENT_VOXELS = 4


class OccupancyGrid(NamedTuple):
    corner: np.ndarray  # (3,): the low corner of voxel (0, 0, 0).
    voxel_m: float
    voxels: np.ndarray  # (X, Y, Z) int32: the row of the voxel's sample, or else a state.
    points: np.ndarray  # (N, 3): for each voxel in which rays ended, the mean of their hits.
    facings: np.ndarray  # (N, 3): the mean direction back along those rays.
    hit_counts: np.ndarray  # (N,)

    def states_at(self, points: np.ndarray) -> np.ndarray:
        cells = np.floor((points - self.corner) / self.voxel_m).astype(int)
        is_inside = ((cells >= 0) & (cells < self.voxels.shape)).all(axis=-1)
        states = np.full(is_inside.shape, UNOBSERVED)
        states[is_inside] = self.voxels[tuple(cells[is_inside].T)]
        return states


def random_rays(surfaces: SurfaceMap, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the origins and directions of about `count` rays, from viewpoints above the ground."""
    is_inner = surfaces.is_ground
    for _ in range(2):  # Away from the ground's edge, where a viewpoint might lie inside a wall.
        eroded = is_inner & is_inner[surfaces.neighbors].all(axis=1)
        is_inner = eroded if eroded.any() else is_inner
    rows = np.sort(rng.choice(np.flatnonzero(is_inner), 1 + count // _RAYS_PER_VIEWPOINT))
    lowest_m, highest_m = _EYE_RANGE_M
    tops_m = np.minimum(surfaces.headroom_m[rows] - lowest_m, highest_m)
    heights_m = lowest_m + (tops_m - lowest_m) * rng.random(len(rows)) ** 1.5
    origins = np.repeat(surfaces.points[rows] + heights_m[:, None] * UP, _RAYS_PER_VIEWPOINT, axis=0)
    directions = rng.normal(size=origins.shape)
    return origins, directions / np.linalg.norm(directions, axis=1, keepdims=True)


def build_occupancy_grid(capture: RoomCapture, surfaces: SurfaceMap) -> OccupancyGrid:
    cells = surfaces.grid
    bottom_z = min(surfaces.points[surfaces.is_ground, 2].min(), 0) - 2 * cells.cell_m
    size_m = np.r_[cells.cell_m * np.array(cells.shape), surfaces.top_z - bottom_z]
    voxel_m = max(cells.cell_m, float(size_m.prod() / VOXELS_MAX) ** (1 / 3))
    # The floor runs through the middle of a layer, so that its noise does not fill two.
    corner = np.r_[cells.corner, voxel_m * (np.floor(bottom_z / voxel_m) - 0.5)]
    voxels = np.full(np.ceil(size_m / voxel_m).astype(int), UNOBSERVED, np.int32)

    rng = np.random.default_rng(0)
    ray_count = max(_RAYS_MIN, _RAYS_PER_CELL * int(surfaces.is_ground.sum()))
    batches = 1 + ray_count // _RAYS_PER_BATCH
    sums = np.zeros((0, 7))
    for _ in range(batches):
        origins, directions = random_rays(surfaces, ray_count // batches, rng)
        ranges_m = capture.ranges(origins, directions, float(np.linalg.norm(size_m)))
        used = len(sums)
        sums = np.pad(sums, ((0, len(origins)), (0, 0)))
        used = _integrate((origins - corner) / voxel_m, directions, ranges_m / voxel_m, voxels, sums, used)
        sums = sums[:used]
    points = corner + voxel_m * sums[:, 1:4] / sums[:, :1]
    facings = -sums[:, 4:] / sums[:, :1]

    # Drop specks, and number the other samples in the voxels' order.
    components, _ = ndimage.label(voxels >= 0, np.ones((3, 3, 3)))
    is_solid = (voxels >= 0) & (np.bincount(components.ravel()) > _NOISE_COMPONENT_VOXELS)[components]
    kept = voxels[is_solid]
    voxels[voxels >= 0] = FREE
    voxels[is_solid] = np.arange(len(kept))
    return OccupancyGrid(corner, voxel_m, voxels, points[kept], facings[kept], sums[kept, 0])


@kernel
def _integrate(
    origins: np.ndarray,
    directions: np.ndarray,
    ranges: np.ndarray,
    voxels: np.ndarray,
    sums: np.ndarray,
    used: int,
) -> int:
    """Carve free space along each ray, and add its hit to its voxel's row of `sums`. Lengths are in voxels.

    A row is a count, a sum of hits and a sum of directions. Return how many rows are now used.
    """
    for ray in range(len(origins)):
        if ranges[ray] < 1:  # It started inside a surface.
            continue
        distance = 0.0
        while True:
            is_end = distance > ranges[ray] - 0.5
            if is_end:
                distance = ranges[ray]
            x = origins[ray, 0] + distance * directions[ray, 0]
            y = origins[ray, 1] + distance * directions[ray, 1]
            z = origins[ray, 2] + distance * directions[ray, 2]
            if not (0 <= x < voxels.shape[0] and 0 <= y < voxels.shape[1] and 0 <= z < voxels.shape[2]):
                break
            cell = int(x), int(y), int(z)
            if is_end:
                if voxels[cell] < 0:
                    voxels[cell] = used
                    used += 1
                row = sums[voxels[cell]]
                row[0] += 1
                row[1] += x
                row[2] += y
                row[3] += z
                for axis in range(3):
                    row[4 + axis] += directions[ray, axis]
                break
            if voxels[cell] == UNOBSERVED:
                voxels[cell] = FREE
            distance += 1
    return used
