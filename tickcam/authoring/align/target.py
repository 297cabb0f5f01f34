"""The geometry that a splat is fitted to, made ready for questions about the nearest surface."""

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
_REACH_RADII = 0.12  # Exact searches look no farther.


class NearestSurface(NamedTuple):
    """For points of any shape (..., 3)."""

    normals: np.ndarray
    heights: np.ndarray  # Over the surface's tangent plane.
    distances: np.ndarray
    on_solid: np.ndarray  # False on a plane.


class AlignTarget:
    """Lengths are in units of `radius_m`, from `centre`. Planes are endless, as they are in collisions."""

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
        self.centre, self.radius_m = bounds.mean(0), float(np.linalg.norm(np.ptp(bounds, axis=0)) / 2)
        self.samples = samples._replace(points=(samples.points - self.centre) / self.radius_m)
        self.surface = self.samples.where(np.random.default_rng(0).permutation(np.flatnonzero(on_solid)))
        self._planes = [(p.R[:, 2], (p.pos - self.centre) @ p.R[:, 2] / self.radius_m) for p in planes]
        self._tree = cKDTree(self.surface.points, balanced_tree=False, compact_nodes=False)
        self._build_grid()

    def _build_grid(self) -> None:
        points = self.surface.points
        self._low, size = points.min(0) - _MARGIN_RADII, np.ptp(points, axis=0) + 2 * _MARGIN_RADII
        self._cell = (size.prod() / _GRID_CELLS) ** (1 / 3)
        self._shape = np.ceil(size / self._cell).astype(int)
        held = np.full(self._shape, -1, np.int32)
        held.ravel()[self._cells(points)] = np.arange(len(points))
        nearest = distance_transform_edt(held < 0, return_distances=False, return_indices=True)
        self._grid = held[tuple(nearest)].ravel()

    def _cells(self, points: np.ndarray) -> np.ndarray:
        x, y, z = (  # Axis by axis, since NumPy is slow over a last axis of three.
            np.clip((points[..., n] - self._low[n]) / self._cell, 0, self._shape[n] - 1).astype(np.intp)
            for n in range(3)
        )
        return (x * self._shape[1] + y) * self._shape[2] + z

    def nearest(self, points: np.ndarray, *, exact: bool) -> NearestSurface:
        """Look the surface up in the grid; or, if `exact`, search for it wherever it is near."""
        index = self._grid[self._cells(points)]
        if exact:
            distances, found = self._tree.query(points, distance_upper_bound=_REACH_RADII, eps=0.05)
            index = np.where(np.isfinite(distances), found, index)
        offsets, normals = points - self.surface.points.take(index, 0), self.surface.normals.take(index, 0)
        heights = dot_rows(offsets, normals)
        # Samples lie about a cell apart, so that much sideways offset is no distance from the surface.
        sideways = np.sqrt(np.maximum(dot_rows(offsets, offsets) - heights**2, 0)) - self._cell
        distances = np.sqrt(heights**2 + np.maximum(sideways, 0) ** 2)
        on_solid = np.ones(index.shape, bool)
        for normal, offset in self._planes:
            over = points @ normal - offset
            at = np.flatnonzero(abs(over) < distances)
            over = over.take(at)
            normals.reshape(-1, 3)[at] = normal
            heights.put(at, over)
            distances.put(at, abs(over))
            on_solid.put(at, self.only_planes)
        return NearestSurface(normals, heights, distances, on_solid)


def dot_rows(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", a, b)
