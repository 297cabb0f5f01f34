"""Prepares a mesh for drawing: clusters of triangles that lie together and face the same way.

Each triangle has its own copy of its corners, so that eight triangles load as nine vectors with no gather.
A height field needs no copy: its clusters are the blocks of its grid.
"""

import math
from dataclasses import dataclass

import numpy as np

from tickcam.errors import SceneError
from tickcam.geometry.transforms import Vec3
from tickcam.render.height_grid import BLOCK_COLUMNS, BLOCK_ROWS, HeightGrid
from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import floats_at
from tickcam.render.kernels.simd import LANES
from tickcam.render.kernels.vec3 import Float3, add_scaled, cross, dot, scaled, subtract
from tickcam.render.mesh.appearance import CREASE_COSINE
from tickcam.render.mesh.cpu.corners import CLUSTER_SIZE, corner_indices, group_start
from tickcam.render.mesh.cpu.links import link_triangles
from tickcam.render.mesh.cpu.records import PACKED_MESH, Record
from tickcam.render.mesh.validation import gather_corners
from tickcam.scene.arrays import Arrays

TRIANGLES_MAX = 1 << 27  # Kernels index a mesh's floats with int32.

# The first row of each field in the bounds of eight clusters: a box, and a cone around the normals.
CENTRE, HALF_EXTENTS, CONE_AXIS, CONE_SINE, BOUNDS_ROWS = 0, 3, 6, 9, 10

_CELLS = 512  # Along the longest side of the grid that orders triangles.
# Each number of a cell with its bits three places apart, to be interleaved.
_SPREAD = np.array([int(f"{cell:b}", 8) for cell in range(_CELLS)])


@dataclass(frozen=True, kw_only=True)
class PackedMesh:
    """Every array but the links is float32. NaN pads the last cluster, and the bounds after it."""

    bounds: np.ndarray  # (clusters / 8, BOUNDS_ROWS, 8)
    corners: np.ndarray  # (triangles / 8, 3 corners x 3 axes, 8)
    normals: np.ndarray  # (triangles, 3 corners x 3 axes)
    uvs: np.ndarray | None  # (triangles, 3 corners, 2)
    links: np.ndarray  # (triangles, 3 sides) int32
    centre: Vec3
    half_extents: Vec3

    @property
    def has_uvs(self) -> bool:
        return self.uvs is not None

    @property
    def record(self) -> tuple[int, ...]:
        """Return a row of `PACKED_MESH`, valid for as long as this object lives."""
        uvs = 0 if self.uvs is None else self.uvs.ctypes.data
        clusters = len(self.corners) * LANES // CLUSTER_SIZE
        geometry = self.bounds.ctypes.data, self.corners.ctypes.data, self.normals.ctypes.data
        return *geometry, uvs, self.links.ctypes.data, clusters, 0, 0


@dataclass(frozen=True, kw_only=True)
class PackedGrid:
    """A height field. Kernels work out its normals and links from its vertices."""

    bounds: np.ndarray  # As in `PackedMesh`.
    grid: HeightGrid
    clusters: int
    centre: Vec3
    half_extents: Vec3
    has_uvs = False

    @property
    def record(self) -> tuple[int, ...]:
        """Return a row of `PACKED_MESH`, valid for as long as this object lives."""
        geometry = self.bounds.ctypes.data, self.grid.vertices.ctypes.data
        return *geometry, 0, 0, 0, self.clusters, self.grid.columns, self.grid.points


def _empty_bounds(clusters: int) -> np.ndarray:
    return np.full((-(-clusters // LANES), BOUNDS_ROWS, LANES), np.nan, np.float32)


def pack_grid(grid: HeightGrid) -> PackedGrid:
    clusters = (grid.vertices.shape[1] // BLOCK_ROWS) * (grid.columns // BLOCK_COLUMNS)
    low = grid.vertices.min(axis=(1, 2)).astype(float)
    high = grid.vertices.max(axis=(1, 2)).astype(float)
    packed = PackedGrid(
        bounds=_empty_bounds(clusters),
        grid=grid,
        clusters=clusters,
        centre=tuple((low + high) / 2),
        half_extents=tuple((high - low) / 2),
    )
    _bound_blocks(np.array([packed.record], PACKED_MESH)[0], packed.bounds)
    return packed


def pack_mesh(mesh: Arrays) -> PackedMesh:
    corners = gather_corners(mesh, "vertices", "faces", 3)
    if not (0 < len(corners) <= TRIANGLES_MAX and np.isfinite(mesh["vertices"]).all()):
        raise SceneError(f"A mesh needs finite vertices and 1 to {TRIANGLES_MAX} triangles. Check its file.")
    by_axis = np.ascontiguousarray(mesh["vertices"].T, np.float64)
    low, high = by_axis.min(axis=1), by_axis.max(axis=1)
    keys = np.empty(len(corners), np.int64)
    _sort_keys(corners, low, (_CELLS - 1) / max(np.max(high - low), 1e-30), keys)
    order = np.sort(keys) & (TRIANGLES_MAX - 1)

    clusters = -(-len(order) // CLUSTER_SIZE)
    bounds = _empty_bounds(clusters)
    packed = np.full((clusters * CLUSTER_SIZE // LANES, 9, LANES), np.nan, np.float32)
    corners = corners.take(order, axis=0)
    normals = gather_corners(mesh, "normals", "face_normals", 3).take(order, axis=0).reshape(-1, 9)
    uvs = gather_corners(mesh, "uvs", "face_uvs", 2).take(order, axis=0) if "uvs" in mesh else None
    _fill_clusters(corners, CREASE_COSINE if uvs is None else -math.inf, packed, normals, bounds)
    return PackedMesh(
        bounds=bounds,
        corners=packed,
        normals=normals,
        uvs=uvs,
        links=link_triangles(corners, normals, uvs),
        centre=tuple((low + high) / 2),
        half_extents=tuple((high - low) / 2),
    )


@inline
def _corner(corners: np.ndarray, triangle: int, corner: int) -> Float3:
    x, y, z = corners[triangle, corner, 0], corners[triangle, corner, 1], corners[triangle, corner, 2]
    return np.float64(x), np.float64(y), np.float64(z)


@inline
def _face_normal(corners: np.ndarray, triangle: int) -> Float3:
    """Return the unit normal, or zero for a triangle with no area."""
    first = _corner(corners, triangle, 0)
    normal = cross(
        subtract(_corner(corners, triangle, 1), first), subtract(_corner(corners, triangle, 2), first)
    )
    return scaled(normal, 1 / math.sqrt(dot(normal, normal) + 1e-300))


@kernel
def _sort_keys(corners: np.ndarray, low: np.ndarray, cells_per_m: float, keys: np.ndarray) -> None:
    """Key each triangle by the side that it faces, then by its place on a Z curve, then by its number."""
    for triangle in range(len(corners)):
        normal = _face_normal(corners, triangle)
        place = main_axis = 0
        for axis in range(3):
            total = 0.0 + corners[triangle, 0, axis] + corners[triangle, 1, axis] + corners[triangle, 2, axis]
            place |= _SPREAD[min(max(int((total / 3 - low[axis]) * cells_per_m), 0), _CELLS - 1)] << axis
            if abs(normal[axis]) > abs(normal[main_axis]):
                main_axis = axis
        side = 2 * main_axis + (normal[main_axis] < 0)
        keys[triangle] = (side * _CELLS**3 + place) * TRIANGLES_MAX + triangle


@inline
def _bound_cluster(corners: np.ndarray, first: int, cluster: int, bounds: np.ndarray) -> None:
    """The cluster's triangles are those of `corners` from `first` on."""
    end = min(first + CLUSTER_SIZE, len(corners))
    batch, lane = cluster // LANES, cluster % LANES
    cone_axis, cosine = (0.0, 0.0, 0.0), 1.0
    for triangle in range(first, end):
        cone_axis = add_scaled(cone_axis, _face_normal(corners, triangle), 1.0)
    cone_axis = scaled(cone_axis, 1 / math.sqrt(dot(cone_axis, cone_axis) + 1e-300))
    for triangle in range(first, end):
        normal = _face_normal(corners, triangle)
        if dot(normal, normal) > 0:
            cosine = min(cosine, dot(normal, cone_axis))
    # The margin covers rounding; a cone wider than a half-space never faces away.
    bounds[batch, CONE_SINE, lane] = math.sqrt(1 - cosine * cosine) + 1e-3 if cosine > 0 else 2.0
    for axis in range(3):
        low = high = corners[first, 0, axis]
        for triangle in range(first, end):
            for corner in range(3):
                low, high = (
                    min(low, corners[triangle, corner, axis]),
                    max(high, corners[triangle, corner, axis]),
                )
        bounds[batch, CENTRE + axis, lane] = (low + high) / 2
        bounds[batch, HALF_EXTENTS + axis, lane] = (high - low) / 2 + 1e-6 * (abs(low) + abs(high))
        bounds[batch, CONE_AXIS + axis, lane] = cone_axis[axis]


@kernel
def _fill_clusters(
    corners: np.ndarray, crease_cosine: float, packed: np.ndarray, normals: np.ndarray, bounds: np.ndarray
) -> None:
    for triangle in range(len(corners)):
        flat = _face_normal(corners, triangle)
        for corner in range(3):
            row = 3 * corner
            smooth = normals[triangle, row], normals[triangle, row + 1], normals[triangle, row + 2]
            is_crease = dot(smooth, flat) < crease_cosine
            for axis in range(3):
                packed[triangle // LANES, row + axis, triangle % LANES] = corners[triangle, corner, axis]
                if is_crease:
                    normals[triangle, row + axis] = flat[axis]
    for cluster in range(len(packed) * LANES // CLUSTER_SIZE):
        _bound_cluster(corners, cluster * CLUSTER_SIZE, cluster, bounds)


@kernel
def _bound_blocks(mesh: Record, bounds: np.ndarray) -> None:
    vertices, corners = floats_at(mesh.corners), np.empty((CLUSTER_SIZE, 3, 3), np.float32)
    for cluster in range(mesh.clusters):
        for group in range(CLUSTER_SIZE // LANES):
            indices = corner_indices(mesh, group_start(mesh, cluster, group))
            for corner in range(3):
                for axis in range(3):
                    start = indices[corner] + axis * mesh.grid_points
                    for lane in range(LANES):
                        corners[group * LANES + lane, corner, axis] = vertices[start + lane]
        _bound_cluster(corners, 0, cluster, bounds)
