"""The model's surface, indexed for nearest-point queries by a lookup grid and a k-d tree."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import distance_transform_edt
from scipy.spatial import cKDTree

from tickcam.authoring.align.solids import GeomSolid, bounds_of, sample_surface
from tickcam.errors import InputError

_SAMPLES = 80_000
_GRID_CELLS = 600_000
_MARGIN_RADII = 0.25
_REACH_RADII = 0.12  # The search radius of the k-d tree.


class NearestSurface(NamedTuple):
    """The nearest surface to each point of a (..., 3) array."""

    normals: np.ndarray
    heights: np.ndarray  # Signed point-to-plane distances.
    distances: np.ndarray
    on_solid: np.ndarray  # False on a plane.


class AlignTarget:
    """Points are normalized: (p - center) / radius_m. Planes are infinite, as they are in collisions."""

    def __init__(self, solids: Sequence[GeomSolid], *, is_room: bool) -> None:
        planes = [solid for solid in solids if solid.is_plane]
        self.is_room = is_room
        self.only_planes = len(planes) == len(solids)
        if self.only_planes:
            origins = np.array([plane.pos for plane in planes])
            bounds = np.array([origins.min(0) - 1, origins.max(0) + 1])
        else:
            bounds = bounds_of(solids)
        samples = sample_surface(solids, bounds, _SAMPLES)
        on_solid = ~np.array([solid.is_plane for solid in solids])[samples.owners] | self.only_planes
        if not on_solid.any():
            raise InputError("Every geom to fit to lies under a plane or inside another. Check the model.")
        self.center = bounds.mean(0)
        self.radius_m = float(np.linalg.norm(np.ptp(bounds, axis=0)) / 2)
        self.samples = samples._replace(points=(samples.points - self.center) / self.radius_m)
        self.surface = self.samples.where(np.random.default_rng(0).permutation(np.flatnonzero(on_solid)))
        self._planes = [(p.R[:, 2], (p.pos - self.center) @ p.R[:, 2] / self.radius_m) for p in planes]
        self._tree = cKDTree(self.surface.points, balanced_tree=False, compact_nodes=False)
        self._build_grid()

    def _build_grid(self) -> None:
        """Store the index of the nearest sample in each cell, by a distance transform."""
        points = self.surface.points
        self._low = points.min(0) - _MARGIN_RADII
        size = np.ptp(points, axis=0) + 2 * _MARGIN_RADII
        self._cell = (size.prod() / _GRID_CELLS) ** (1 / 3)
        self._shape = np.ceil(size / self._cell).astype(int)
        sample_of_cell = np.full(self._shape, -1, np.int32)
        sample_of_cell.ravel()[self._cells(points)] = np.arange(len(points))
        nearest = distance_transform_edt(sample_of_cell < 0, return_distances=False, return_indices=True)
        self._grid = sample_of_cell[tuple(nearest)].ravel()

    def _cells(self, points: np.ndarray) -> np.ndarray:
        x, y, z = (  # Axis by axis, since NumPy is slow over a last axis of three.
            np.clip((points[..., n] - self._low[n]) / self._cell, 0, self._shape[n] - 1).astype(np.intp)
            for n in range(3)
        )
        return (x * self._shape[1] + y) * self._shape[2] + z

    def nearest(self, points: np.ndarray, *, exact: bool) -> NearestSurface:
        """Look up the nearest surface in the grid. If `exact`, use the k-d tree for points close to it."""
        index = self._grid[self._cells(points)]
        if exact:
            distances, found = self._tree.query(points, distance_upper_bound=_REACH_RADII, eps=0.05)
            index = np.where(np.isfinite(distances), found, index)
        offsets = points - self.surface.points.take(index, 0)
        normals = self.surface.normals.take(index, 0)
        heights = dot_rows(offsets, normals)
        # Samples are about a cell apart, so that much tangential offset still counts as on the surface.
        tangential = np.sqrt(np.maximum(dot_rows(offsets, offsets) - heights**2, 0)) - self._cell
        distances = np.sqrt(heights**2 + np.maximum(tangential, 0) ** 2)
        on_solid = np.ones(index.shape, bool)
        for normal, offset in self._planes:
            plane_heights = points @ normal - offset
            closer = np.flatnonzero(abs(plane_heights) < distances)
            plane_heights = plane_heights.take(closer)
            normals.reshape(-1, 3)[closer] = normal
            heights.put(closer, plane_heights)
            distances.put(closer, abs(plane_heights))
            on_solid.put(closer, self.only_planes)
        return NearestSurface(normals, heights, distances, on_solid)


def dot_rows(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", a, b)
