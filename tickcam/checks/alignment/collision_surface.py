"""The surface of a body's collision geoms, for ray casts and nearest-point queries."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import trimesh
from scipy.spatial import cKDTree

from tickcam.authoring.align.solids import GeomSolid
from tickcam.authoring.builder.capture import cast_static_rays
from tickcam.geometry import transforms
from tickcam.render.rays import RayScene
from tickcam.scene.assets import Asset, Assets
from tickcam.scene.world import Geom, World

_SAMPLES_MAX = 1_000_000
_CANDIDATES = 6  # The nearest triangle is sought among those of this many nearest samples.
_POINTS_PER_BATCH = 50_000


class NearestGeoms(NamedTuple):
    distances_m: np.ndarray  # (N,); +inf if no geom is within the bounds.
    normals: np.ndarray  # (N, 3), outward.
    owners: np.ndarray  # (N,) indices of solids.


class CollisionSurface:
    def __init__(self, solids: Sequence[GeomSolid], bounds: np.ndarray, spacing_m: float) -> None:
        """Nearest points are sought in `bounds`, among triangles that are sampled every `spacing_m`."""
        self._planes = {owner: solid for owner, solid in enumerate(solids) if solid.is_plane}
        triangles = np.concatenate([solid.triangles for solid in solids])
        owners = np.repeat(np.arange(len(solids)), [len(solid.triangles) for solid in solids])
        self._rays = _ray_scene(triangles, list(self._planes.values()))
        self._triangles, self._owners = _crop(triangles, owners, bounds)
        vectors = trimesh.triangles.cross(self._triangles) / 2
        areas_m2 = np.linalg.norm(vectors, axis=1)
        self._normals = vectors / areas_m2[:, None]
        counts = np.ceil(areas_m2 / max(spacing_m**2, areas_m2.sum() / _SAMPLES_MAX)).astype(int)
        self._sample_faces = np.repeat(np.arange(len(counts)), counts)
        weights = np.random.default_rng(0).dirichlet(np.ones(3), len(self._sample_faces))
        samples = np.einsum("nc,ncx->nx", weights, self._triangles[self._sample_faces])
        self._samples = cKDTree(samples, balanced_tree=False)

    def ranges(self, origins: np.ndarray, directions: np.ndarray, far_m: float) -> np.ndarray:
        return cast_static_rays(self._rays, origins, directions, 0.0, far_m).ranges_m

    def nearest(self, points: np.ndarray) -> NearestGeoms:
        count = len(points)
        result = NearestGeoms(np.full(count, np.inf), np.zeros((count, 3)), np.zeros(count, int))
        for start in range(0, count if len(self._triangles) else 0, _POINTS_PER_BATCH):
            batch = slice(start, start + _POINTS_PER_BATCH)
            result.distances_m[batch], faces = self._nearest_triangles(points[batch])
            result.normals[batch] = self._normals[faces]
            result.owners[batch] = self._owners[faces]
        for owner, plane in self._planes.items():
            distances_m = abs((points - plane.pos) @ plane.R[:, 2])
            is_nearer = distances_m < result.distances_m
            result.distances_m[is_nearer] = distances_m[is_nearer]
            result.normals[is_nearer] = plane.R[:, 2]
            result.owners[is_nearer] = owner
        return result

    def _nearest_triangles(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ranks = np.arange(min(_CANDIDATES, self._samples.n)) + 1
        faces = np.sort(self._sample_faces[self._samples.query(points, ranks)[1]], axis=1)
        rows, columns = np.nonzero(np.diff(faces, axis=1, prepend=-1))
        closest = trimesh.triangles.closest_point(self._triangles[faces[rows, columns]], points[rows])
        distances_m = np.full(faces.shape, np.inf)
        distances_m[rows, columns] = np.linalg.norm(closest - points[rows], axis=1)
        return distances_m.min(axis=1), faces[np.arange(len(points)), distances_m.argmin(axis=1)]


def _ray_scene(triangles: np.ndarray, planes: Sequence[GeomSolid]) -> RayScene:
    vertices = triangles.reshape(-1, 3).astype(np.float32)
    asset = Asset.of({"vertices": vertices, "faces": np.arange(len(vertices), dtype=np.int32).reshape(-1, 3)})
    geoms = [
        Geom(
            object=0,
            entity=0,
            shape="plane",
            size=(0, 0, 1),
            pos=tuple(plane.pos.tolist()),
            quat_wxyz=transforms.quat_from_rotation(plane.R),
        )
        for plane in planes
    ]
    if len(triangles):
        geoms.append(Geom(object=0, entity=0, shape="mesh", size=(1, 1, 1), mesh=asset.digest))
    return RayScene(World(geoms=tuple(geoms)), Assets({asset.digest: asset.content}.__getitem__))


def _crop(triangles: np.ndarray, owners: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keep what is in or near the bounds, so that a vast floor does not take all the samples."""
    edge_max_m = np.linalg.norm(np.ptp(bounds, axis=0))
    while True:
        kept = ((triangles.max(axis=1) >= bounds[0]) & (triangles.min(axis=1) <= bounds[1])).all(axis=1)
        kept &= trimesh.triangles.cross(triangles).any(axis=1)
        triangles = triangles[kept]
        owners = owners[kept]
        edges_m = np.linalg.norm(np.roll(triangles, -1, axis=1) - triangles, axis=2)
        is_long = edges_m.max(axis=1) > edge_max_m
        if not is_long.any():
            return triangles, owners
        # Bisect the longest edge, a to b.
        corners = (edges_m[is_long].argmax(axis=1) + np.arange(3)[:, None]) % 3
        a, b, c = triangles[np.flatnonzero(is_long), corners]
        halves = [np.stack(each, axis=1) for each in ((a, (a + b) / 2, c), ((a + b) / 2, b, c))]
        triangles = np.concatenate([triangles[~is_long], *halves])
        owners = np.concatenate([owners[~is_long], owners[is_long], owners[is_long]])
