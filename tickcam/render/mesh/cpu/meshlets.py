"""Prepares a mesh for the rasterizer: meshlets with culling bounds, and triangle adjacency.

A meshlet is a group of eight triangles that lie together and face the same way, with a bounding box and a
normal cone. Each triangle has its own copy of its corners, in structure-of-arrays layout, so that a group
loads as nine vectors with no gather. A height field needs no copy: its meshlets are the blocks of its grid,
of four groups each, and kernels compute its normals and adjacency from its vertices.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tickcam.errors import SceneError
from tickcam.render.height_grid import BLOCK_COLUMNS, BLOCK_ROWS, HeightGrid
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import Record, floats_at, ints_at
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.vec3 import Float3, add_scaled, cross, dot, scaled, subtract
from tickcam.render.mesh.appearance import CREASE_COSINE
from tickcam.render.mesh.cpu.sah_order import sah_order
from tickcam.render.mesh.validation import gather_corners
from tickcam.scene.arrays import Arrays

PACKING_VERSION = 4  # Of the arrays from `pack_meshlets`, which are cached on disk.
BLOCK_GROUPS = 2 * BLOCK_ROWS  # In a height field's meshlet.
TRIANGLES_MAX = 1 << 27  # Kernels index a mesh's floats with int32.
FLOATS_PER_TRIANGLE = 9  # Three corners of three axes.

# The bounds of eight meshlets are rows of eight floats. These are the first rows of each field.
BOX_CENTER = 0
BOX_HALF_EXTENTS = 3
CONE_AXIS = 6
CONE_SINE = 9
BOUNDS_ROWS = 10

# An adjacency entry is the triangle across a side, plus CREASE if normals or texture coordinates are
# discontinuous there. Side n starts at corner n.
NO_NEIGHBOR = -1
CREASE = 1 << 30

_FLOAT_BYTES = 4
SMOOTH_COSINE = 0.999
_HASH_PROBES_MAX = 32  # Bounds the work for a mesh in which thousands of triangles share a side.
_NO_UVS = np.empty((0, 3, 2), np.float32)

_FACINGS = 6  # Either way along each axis.
_MORTON_CELLS = 512  # Along the longest side of the mesh's bounding box.
# Each cell coordinate with its bits spread three places apart, ready to be interleaved.
_MORTON_SPREAD = np.array([int(f"{cell:b}", 8) for cell in range(_MORTON_CELLS)])


class MeshRecord(NamedTuple):
    """A mesh as kernels see it. The first six are addresses of arrays, or 0 where the mesh has none."""

    bounds: int = 0  # (meshlets / 8, BOUNDS_ROWS, 8) float32, padded with NaN.
    cluster_bounds: int = 0  # The same, of each eight meshlets together.
    corners: int = 0  # (triangles / 8, 9, 8) float32, padded with NaN; or `HeightGrid.vertices`.
    normals: int = 0  # (triangles, 9) float32
    uvs: int = 0  # (triangles, 3, 2) float32
    adjacency: int = 0  # (triangles, 3) int32
    meshlets: int = 0
    grid_columns: int = 0  # These two are 0 for all but a height field.
    grid_points: int = 0


MESH_RECORD = np.dtype([(name, "i8") for name in MeshRecord._fields])


@dataclass(frozen=True, kw_only=True)
class MeshletMesh:
    record: MeshRecord
    keep_alive: tuple[np.ndarray, ...]  # The arrays that the record points to.
    center: Float3  # Of the bounding box.
    half_extents: Float3

    @property
    def has_uvs(self) -> bool:
        return self.record.uvs != 0


def build_meshlets(mesh: Arrays, *, adds_creases: bool = True) -> MeshletMesh:
    return from_packed(pack_meshlets(mesh, adds_creases=adds_creases))


def from_packed(packed: Arrays) -> MeshletMesh:
    addresses = {name: array.ctypes.data for name, array in packed.items() if name != "box"}
    meshlets = len(packed.get("corners", ()))
    low, high = packed["box"]
    return MeshletMesh(
        record=MeshRecord(**addresses, meshlets=meshlets),
        keep_alive=tuple(packed.values()),
        center=tuple((low + high) / 2),
        half_extents=tuple((high - low) / 2),
    )


def pack_meshlets(mesh: Arrays, *, adds_creases: bool = True, uses_sah: bool = False) -> Arrays:
    """Return the arrays of a `MeshRecord` by name, and the low and high corners of the mesh as `box`.

    `adds_creases` applies CREASE_COSINE to a mesh without texture coordinates. `uses_sah` gives tighter
    meshlets than Morton order, and takes longer.
    """
    corners = gather_corners(mesh, "vertices", "faces", 3)
    if len(corners) > TRIANGLES_MAX or not np.isfinite(mesh["vertices"]).all():
        raise SceneError(
            f"A mesh needs finite vertices and at most {TRIANGLES_MAX} triangles. Check its file."
        )
    if not len(corners):  # Such as a tendon that MuJoCo draws no segment of.
        return {"box": np.zeros((2, 3))}
    by_axis = np.ascontiguousarray(mesh["vertices"].T, np.float64)
    low, high = by_axis.min(axis=1), by_axis.max(axis=1)

    keys = np.empty(len(corners), np.int64)
    _sort_keys(corners, low, (_MORTON_CELLS - 1) / max(np.max(high - low), 1e-30), keys)
    keys.sort()
    order = keys & (TRIANGLES_MAX - 1)
    if uses_sah:
        facing_bounds = np.searchsorted(keys, np.arange(_FACINGS + 1) * _MORTON_CELLS**3 * TRIANGLES_MAX)
        order = order[sah_order(corners.take(order, axis=0), facing_bounds.tolist())]
    corners = corners.take(order, axis=0)
    normals = gather_corners(mesh, "normals", "face_normals", 3).take(order, axis=0)
    normals = normals.reshape(-1, FLOATS_PER_TRIANGLE)
    uvs = gather_corners(mesh, "uvs", "face_uvs", 2).take(order, axis=0) if "uvs" in mesh else None

    meshlets = -(-len(order) // LANES)
    bounds = _new_bounds(meshlets)
    packed = np.full((meshlets, FLOATS_PER_TRIANGLE, LANES), np.nan, np.float32)
    crease_cosine = CREASE_COSINE if adds_creases and uvs is None else -math.inf
    _fill_meshlets(corners, crease_cosine, packed, normals)
    cluster_bounds = _new_bounds(len(bounds))
    _bound_runs(corners, LANES, bounds)
    _bound_runs(corners, LANES * LANES, cluster_bounds)
    adjacency = _build_adjacency(corners, normals, uvs)
    arrays = {"bounds": bounds, "corners": packed, "normals": normals, "adjacency": adjacency}
    arrays |= {"cluster_bounds": cluster_bounds, "box": np.array([low, high])}
    return arrays if uvs is None else arrays | {"uvs": uvs}


def build_grid_meshlets(grid: HeightGrid) -> MeshletMesh:
    meshlets = (grid.vertices.shape[1] // BLOCK_ROWS) * (grid.columns // BLOCK_COLUMNS)
    bounds = _new_bounds(meshlets)
    record = MeshRecord(
        bounds=bounds.ctypes.data,
        corners=grid.vertices.ctypes.data,
        meshlets=meshlets,
        grid_columns=grid.columns,
        grid_points=grid.points,
    )
    _bound_grid_meshlets(np.array([record], MESH_RECORD)[0], bounds)
    low = grid.vertices.min(axis=(1, 2)).astype(float)
    high = grid.vertices.max(axis=(1, 2)).astype(float)
    return MeshletMesh(
        record=record,
        keep_alive=(bounds, grid.vertices),
        center=tuple((low + high) / 2),
        half_extents=tuple((high - low) / 2),
    )


# Indexing into `MeshRecord.corners`, in either layout.


@inline
def axis_stride(mesh: Record) -> int:
    """Return the step from a corner's x to its y, and on to its z."""
    return mesh.grid_points if mesh.grid_columns else LANES


@inline
def corner_indices(mesh: Record, triangle: int) -> tuple[int, int, int]:
    """Return the index of each corner's x. Within a group of eight, the next triangle's are one further."""
    columns = mesh.grid_columns
    if not columns:
        first = (triangle & -LANES) * FLOATS_PER_TRIANGLE + (triangle & (LANES - 1))
        return first, first + 3 * LANES, first + 6 * LANES
    if triangle < mesh.grid_points:
        return triangle, triangle + 1, triangle + columns + 1
    first = triangle - mesh.grid_points
    return first, first + columns + 1, first + columns


@inline
def corner_index_vectors(mesh: Record, triangles: Vector) -> tuple[Vector, Vector, Vector]:
    """As `corner_indices`, for a triangle in each lane."""
    columns = mesh.grid_columns
    if not columns:
        first = (triangles & -LANES) * FLOATS_PER_TRIANGLE + (triangles & (LANES - 1))
        return first, first + 3 * LANES, first + 6 * LANES
    is_lower = triangles < mesh.grid_points
    first = simd.where(is_lower, triangles, triangles - mesh.grid_points)
    opposite = first + (columns + 1)
    return first, simd.where(is_lower, first + 1, opposite), simd.where(is_lower, opposite, first + columns)


@inline
def _corner_at(mesh: Record, index: int) -> Float3:
    """Return the corner whose x has this index, in float64."""
    values = floats_at(mesh.corners)
    stride = axis_stride(mesh)
    return scaled((values[index], values[index + stride], values[index + 2 * stride]), 1.0)


@inline
def gather_vec3(address: int, index: Vector, stride: int) -> Float3:
    """The stride goes into the address, so that the lanes of `index` are extracted only once."""
    return (
        simd.gather(floats_at(address), index),
        simd.gather(floats_at(address + _FLOAT_BYTES * stride), index),
        simd.gather(floats_at(address + _FLOAT_BYTES * (2 * stride)), index),
    )


@inline
def gather_triangles(mesh: Record, triangles: Vector) -> tuple[Float3, Float3, Float3]:
    a, b, c = corner_index_vectors(mesh, triangles)
    corners = mesh.corners
    stride = axis_stride(mesh)
    return (
        gather_vec3(corners, a, stride),
        gather_vec3(corners, b, stride),
        gather_vec3(corners, c, stride),
    )


@inline
def groups_per_meshlet(mesh: Record) -> int:
    return BLOCK_GROUPS if mesh.grid_columns else 1


@inline
def group_start(mesh: Record, meshlet: int, group: int) -> int:
    """Return the first triangle in one of a meshlet's groups of eight."""
    columns = mesh.grid_columns
    if not columns:
        return meshlet * LANES
    down, across = divmod(meshlet, columns // BLOCK_COLUMNS)
    is_upper, row = divmod(group, BLOCK_ROWS)
    return (down * BLOCK_ROWS + row) * columns + across * BLOCK_COLUMNS + is_upper * mesh.grid_points


# Sorting and bounding. Here `corners` is (triangles, 3, 3) float32.


def _new_bounds(meshlets: int) -> np.ndarray:
    return np.full((-(-meshlets // LANES), BOUNDS_ROWS, LANES), np.nan, np.float32)


@inline
def _corner(corners: np.ndarray, triangle: int, corner: int) -> Float3:
    x, y, z = corners[triangle, corner, 0], corners[triangle, corner, 1], corners[triangle, corner, 2]
    return np.float64(x), np.float64(y), np.float64(z)


@inline
def _face_normal(corners: np.ndarray, triangle: int) -> Float3:
    """Return the unit normal, or zero for a degenerate triangle."""
    first = _corner(corners, triangle, 0)
    to_second = subtract(_corner(corners, triangle, 1), first)
    to_third = subtract(_corner(corners, triangle, 2), first)
    normal = cross(to_second, to_third)
    return scaled(normal, 1 / math.sqrt(dot(normal, normal) + 1e-300))


@kernel
def _sort_keys(corners: np.ndarray, low: np.ndarray, cells_per_m: float, keys: np.ndarray) -> None:
    """Key each triangle by its normal's signed main axis, then its centroid's Morton code, then its index."""
    for triangle in range(len(corners)):
        normal = _face_normal(corners, triangle)
        morton = main_axis = 0
        for axis in range(3):
            total = 0.0 + corners[triangle, 0, axis] + corners[triangle, 1, axis] + corners[triangle, 2, axis]
            cell = min(max(int((total / 3 - low[axis]) * cells_per_m), 0), _MORTON_CELLS - 1)
            morton |= _MORTON_SPREAD[cell] << axis
            if abs(normal[axis]) > abs(normal[main_axis]):
                main_axis = axis
        facing = 2 * main_axis + (normal[main_axis] < 0)
        keys[triangle] = (facing * _MORTON_CELLS**3 + morton) * TRIANGLES_MAX + triangle


@inline
def _bound_meshlet(corners: np.ndarray, first: int, end: int, meshlet: int, bounds: np.ndarray) -> None:
    """Store the normal cone and the box of the meshlet whose triangles are `corners[first:end]`."""
    batch, lane = divmod(meshlet, LANES)
    cone_axis = (0.0, 0.0, 0.0)
    for triangle in range(first, end):
        cone_axis = add_scaled(cone_axis, _face_normal(corners, triangle), 1.0)
    cone_axis = scaled(cone_axis, 1 / math.sqrt(dot(cone_axis, cone_axis) + 1e-300))
    cosine = 1.0
    for triangle in range(first, end):
        normal = _face_normal(corners, triangle)
        if dot(normal, normal) > 0:
            cosine = min(cosine, dot(normal, cone_axis))
    # The margin covers rounding. A cone wider than a half-space gets a sine that is never culled.
    bounds[batch, CONE_SINE, lane] = math.sqrt(1 - cosine * cosine) + 1e-3 if cosine > 0 else 2.0
    for axis in range(3):
        low = high = corners[first, 0, axis]
        for triangle in range(first, end):
            for corner in range(3):
                low = min(low, corners[triangle, corner, axis])
                high = max(high, corners[triangle, corner, axis])
        bounds[batch, BOX_CENTER + axis, lane] = (low + high) / 2
        bounds[batch, BOX_HALF_EXTENTS + axis, lane] = (high - low) / 2 + 1e-6 * (abs(low) + abs(high))
        bounds[batch, CONE_AXIS + axis, lane] = cone_axis[axis]


@kernel
def _fill_meshlets(
    corners: np.ndarray, crease_cosine: float, packed: np.ndarray, normals: np.ndarray
) -> None:
    """Fill `packed`, and replace the vertex normals at creases by face normals."""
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


@kernel
def _bound_runs(corners: np.ndarray, length: int, bounds: np.ndarray) -> None:
    """Bound each run of so many triangles."""
    for first in range(0, len(corners), length):
        _bound_meshlet(corners, first, min(first + length, len(corners)), first // length, bounds)


@kernel
def _bound_grid_meshlets(mesh: Record, bounds: np.ndarray) -> None:
    vertices = floats_at(mesh.corners)
    corners = np.empty((BLOCK_GROUPS * LANES, 3, 3), np.float32)
    for meshlet in range(mesh.meshlets):
        for group in range(BLOCK_GROUPS):
            indices = corner_indices(mesh, group_start(mesh, meshlet, group))
            for corner in range(3):
                for axis in range(3):
                    start = indices[corner] + axis * mesh.grid_points
                    for lane in range(LANES):
                        corners[group * LANES + lane, corner, axis] = vertices[start + lane]
        _bound_meshlet(corners, 0, len(corners), meshlet, bounds)


# Adjacency, with which antialiasing walks over a surface to its silhouette. Half-edge 3 t + n starts at
# corner n of triangle t, and that corner has the same index.


def _build_adjacency(corners: np.ndarray, normals: np.ndarray, uvs: np.ndarray | None) -> np.ndarray:
    """Return (triangles, 3) int32 adjacency entries.

    Half-edges are matched by the positions of their ends, since a mesh may repeat a vertex for each face that
    uses it. Positions are compared as bits, so this first turns each -0.0 in `corners` into 0.0.
    """
    corners += 0.0
    adjacency = np.full(3 * len(corners), NO_NEIGHBOR, np.int32)
    hash_table = np.full(1 << (len(adjacency) - 1).bit_length(), NO_NEIGHBOR, np.int32)
    position_bits = corners.view(np.int32).reshape(-1, 3)
    corner_uvs = (_NO_UVS if uvs is None else uvs).reshape(-1, 2)
    _match_half_edges(position_bits, normals.reshape(-1, 3), corner_uvs, hash_table, adjacency)
    return adjacency.reshape(-1, 3)


@inline
def _end_corner(half_edge: int) -> int:
    return half_edge - 2 if half_edge % 3 == 2 else half_edge + 1


@inline
def _position(position_bits: np.ndarray, corner: int) -> tuple[int, int, int]:
    return position_bits[corner, 0], position_bits[corner, 1], position_bits[corner, 2]


@inline
def _hash(bits: tuple[int, int, int]) -> int:
    return bits[0] * 0x1E3779B97F4A7C15 + bits[1] * 0x42B2AE3D27D4EB4F + bits[2] * 0x165667B19E3779F9


@inline
def _is_smooth(normals: np.ndarray, uvs: np.ndarray, a: int, b: int) -> bool:
    """Return whether two corners at one position have the same normal and texture coordinates."""
    cosine = normals[a, 0] * normals[b, 0] + normals[a, 1] * normals[b, 1] + normals[a, 2] * normals[b, 2]
    return cosine > SMOOTH_COSINE and (len(uvs) == 0 or (uvs[a, 0] == uvs[b, 0] and uvs[a, 1] == uvs[b, 1]))


@kernel
def _match_half_edges(
    position_bits: np.ndarray,
    normals: np.ndarray,
    uvs: np.ndarray,
    hash_table: np.ndarray,
    adjacency: np.ndarray,
) -> None:
    """Pair each half-edge with an earlier, opposite one, through a hash table with linear probing."""
    for edge in range(len(adjacency)):
        start = _position(position_bits, edge)
        end = _position(position_bits, _end_corner(edge))
        first_slot = (_hash(start) + _hash(end)) >> 32
        for probe in range(_HASH_PROBES_MAX):
            slot = (first_slot + probe) & (len(hash_table) - 1)
            other = hash_table[slot]
            if other == NO_NEIGHBOR:
                hash_table[slot] = edge
                break
            is_opposite = (
                _position(position_bits, other) == end
                and _position(position_bits, _end_corner(other)) == start
            )
            if is_opposite and adjacency[other] == NO_NEIGHBOR:
                starts_smooth = _is_smooth(normals, uvs, edge, _end_corner(other))
                crease = 0 if starts_smooth and _is_smooth(normals, uvs, _end_corner(edge), other) else CREASE
                adjacency[edge] = other // 3 + crease
                adjacency[other] = edge // 3 + crease
                break


@inline
def _area_normal(mesh: Record, triangle: int) -> Float3:
    a, b, c = corner_indices(mesh, triangle)
    first = _corner_at(mesh, a)
    return cross(subtract(_corner_at(mesh, b), first), subtract(_corner_at(mesh, c), first))


@inline
def _grid_neighbor(mesh: Record, triangle: int, side: int) -> int:
    """Each cell has a lower and an upper triangle. A lower one borders only upper ones, and the reverse."""
    columns = mesh.grid_columns
    points = mesh.grid_points
    if triangle < points:
        cell = triangle + (-columns if side == 0 else 1 if side == 1 else 0)
        other = cell + points
    else:
        other = cell = triangle - points + (0 if side == 0 else columns if side == 1 else -1)
    if not 0 <= cell < points - columns or cell % columns == columns - 1:
        return NO_NEIGHBOR
    own = _area_normal(mesh, triangle)
    beside = _area_normal(mesh, other)
    is_smooth = dot(own, beside) > SMOOTH_COSINE * math.sqrt(dot(own, own) * dot(beside, beside))
    return other if is_smooth else other + CREASE


@inline
def prefetch_triangle(mesh: Record, triangle: int) -> None:
    """Prefetch a triangle's corners and its adjacency. A height field's lie close to its neighbours'."""
    if not mesh.grid_columns:
        first = corner_indices(mesh, triangle)[0]
        for row in range(0, FLOATS_PER_TRIANGLE, 2):  # Two rows fill a cache line.
            simd.prefetch(floats_at(mesh.corners), first + row * LANES)
        simd.prefetch(floats_at(mesh.adjacency), 3 * triangle)


@inline
def neighbors_across(mesh: Record, triangles: Vector, sides: Vector) -> Vector:
    """Return the adjacency entry of one side of each triangle."""
    if not mesh.grid_columns:
        return simd.gather(ints_at(mesh.adjacency), 3 * triangles + sides)
    neighbors = triangles
    for lane in range(LANES):
        neighbor = _grid_neighbor(mesh, simd.lane(triangles, lane), simd.lane(sides, lane))
        neighbors = simd.where(simd.arange(LANES) == lane, neighbor, neighbors)
    return neighbors
