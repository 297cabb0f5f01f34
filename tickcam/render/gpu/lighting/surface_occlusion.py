"""The ambient light that the splats' surfaces block from geoms, as in `lighting.surface_occlusion`.

The plane at a node of the lattice is kept in a direct-mapped cache. An *entry* is one int64, so that no store
can be torn: a tag, and the plane's normal and distance, rounded. Fresh planes are rounded alike, so the cache
alters no result. No kernel both reads it and writes it.

Points are blocks of pixels, and nodes are blocks of (pixels, 8): the corners of each point's cell.
"""

import triton
import triton.language as tl

from tickcam.render.gpu import vectors
from tickcam.render.gpu.lighting import octahedral
from tickcam.render.gpu.surface.bvh import MeshTables, closest_point, mesh_bounds
from tickcam.render.gpu.vectors import (
    Float3,
    as_columns,
    as_float32,
    clamp,
    dot,
    saturate,
    scaled,
    select,
    subtract,
)
from tickcam.render.lighting import surface_occlusion as lattice

CORNERS = 8
_CORNERS = tl.constexpr(CORNERS)
_REACH_M = tl.constexpr(lattice.REACH_M)
_PITCH_M = tl.constexpr(lattice.PITCH_M)
_SEARCH_M = tl.constexpr(lattice.SEARCH_M)
_ON_SURFACE_M = tl.constexpr(lattice.ON_SURFACE_M)
_SUNK_M = tl.constexpr(lattice.SUNK_M)
_COORDINATE_MAX_M = tl.constexpr(lattice.CELLS_MAX * lattice.PITCH_M)
# The corners are summed in fixed point, so that the order, which differs between kernels, changes nothing.
_FIXED_ONE = tl.constexpr(1 << 20)

# An entry's low bits have the plane: the normal's octahedral u and v, and the distance.
_NORMAL_BITS = tl.constexpr(11)
_NORMAL_MAX = tl.constexpr(1023)
_DISTANCE_MAX = tl.constexpr(4095)  # Stands for SEARCH_M or more.
_PLANE_BITS = tl.constexpr(34)

# The tag is a node's i and j. With them, the slot decides its k and its mesh, so a match is exact. Nodes of
# later meshes, or over 327 m from a splat's origin, are found afresh each time.
_AXIS_BITS = tl.constexpr(15)
_AXIS_MIDDLE = tl.constexpr(1 << 14)
_MESHES_MAX = tl.constexpr(64)
CACHE_ENTRIES = _MESHES_MAX.value << _AXIS_BITS.value
_CACHE_ENTRIES = tl.constexpr(CACHE_ENTRIES)
# A lattice hash: the nodes of a box of any shape seldom share a slot.
_HASH_I = tl.constexpr(887011)
_HASH_J = tl.constexpr(1018871)


@triton.jit
def within_bounds(meshes: MeshTables, mesh: tl.tensor, point: Float3) -> tl.tensor:
    """Return the points that a mesh may darken. They are in its frame."""
    low, high = mesh_bounds(meshes, mesh)
    is_inside = tl.full(point[0].shape, True, tl.int1)
    for axis in tl.static_range(3):
        is_inside &= (point[axis] > low[axis] - _SEARCH_M) & (point[axis] < high[axis] + _SEARCH_M)
        is_inside &= tl.abs(point[axis]) < _COORDINATE_MAX_M
    return is_inside


@triton.jit
def first_nodes(point: Float3, mask: tl.tensor) -> Float3:
    """Return the lowest corner of each masked point's cell."""
    x, y, z = select(mask, scaled(point, 1 / _PITCH_M), (0.0, 0.0, 0.0))
    return tl.floor(x).to(tl.int32), tl.floor(y).to(tl.int32), tl.floor(z).to(tl.int32)


@triton.jit
def cell_corners(first: Float3) -> Float3:
    corner = tl.arange(0, _CORNERS)[None, :]
    return vectors.add(as_columns(first), (corner & 1, corner >> 1 & 1, corner >> 2))


@triton.jit
def _cache_place(mesh: tl.tensor, nodes: Float3) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return each node's slot, its tag in place, and whether it may be cached. An empty entry's tag is 0."""
    i = (nodes[0] + _AXIS_MIDDLE).to(tl.int64)
    j = (nodes[1] + _AXIS_MIDDLE).to(tl.int64)
    k = (nodes[2] + _AXIS_MIDDLE).to(tl.int64)
    # The mesh joins the other bits, since Triton's interpreter broadcasts a scalar comparison as integers.
    fits = (i > 0) & (((i | j | k) >> _AXIS_BITS | mesh // _MESHES_MAX) == 0)
    slot = (i * _HASH_I + j * _HASH_J + k + (mesh << _AXIS_BITS)) & (_CACHE_ENTRIES - 1)
    return slot, (i << _AXIS_BITS | j) << _PLANE_BITS, fits


@triton.jit
def cached_entries(
    cache: tl.tensor, mesh: tl.tensor, nodes: Float3, mask: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return the entries at the masked nodes, of any shape, and which are theirs."""
    slot, tag, fits = _cache_place(mesh, nodes)
    entries = tl.load(cache + slot, mask & fits, 0)
    return entries, mask & fits & ((entries ^ tag) >> _PLANE_BITS == 0)


@triton.jit
def _distance_steps(entries: tl.tensor) -> tl.tensor:
    return (entries >> 2 * _NORMAL_BITS).to(tl.int32) & _DISTANCE_MAX


@triton.jit
def is_far(entries: tl.tensor) -> tl.tensor:
    """Return whether a node is so far from the surface that no point of its cells is darkened."""
    return _distance_steps(entries) == _DISTANCE_MAX


@triton.jit
def _packed_plane(normal: Float3, distance_m: tl.tensor) -> tl.tensor:
    u, v = octahedral.to_square(normal)
    u_steps = ((u + 1) * _NORMAL_MAX + 0.5).to(tl.int64)
    v_steps = ((v + 1) * _NORMAL_MAX + 0.5).to(tl.int64)
    steps = (saturate(distance_m * (1 / _SEARCH_M)) * _DISTANCE_MAX + 0.5).to(tl.int64)
    return (steps << _NORMAL_BITS | v_steps) << _NORMAL_BITS | u_steps


@triton.jit
def _unpacked_plane(entries: tl.tensor) -> tuple[Float3, tl.tensor]:
    low_bits = entries.to(tl.int32)
    u_steps = low_bits & (2 * _NORMAL_MAX + 1)
    v_steps = low_bits >> _NORMAL_BITS & (2 * _NORMAL_MAX + 1)
    normal = octahedral.to_direction(
        (u_steps - _NORMAL_MAX) / _NORMAL_MAX, (v_steps - _NORMAL_MAX) / _NORMAL_MAX
    )
    return normal, _distance_steps(entries) * (_SEARCH_M / _DISTANCE_MAX)


@triton.jit
def fresh_entries(
    cache: tl.tensor, meshes: MeshTables, mesh: tl.tensor, nodes: Float3, mask: tl.tensor
) -> tl.tensor:
    """Find the planes at the corners of the masked points' cells, and put them in the cache."""
    count: tl.constexpr = nodes[0].numel
    flat = tl.reshape(nodes[0], (count,)), tl.reshape(nodes[1], (count,)), tl.reshape(nodes[2], (count,))
    is_wanted = tl.reshape(tl.broadcast_to(mask[:, None], nodes[0].shape), (count,))
    distance_m, offset, normal = closest_point(
        meshes, mesh, scaled(as_float32(flat), _PITCH_M), _SEARCH_M, is_wanted
    )
    facing = scaled(normal, tl.where(dot(normal, offset) < 0, -1.0, 1.0))
    slot, tag, fits = _cache_place(mesh, flat)
    entries = tag | _packed_plane(select(distance_m < _ON_SURFACE_M, facing, offset), distance_m)
    tl.store(cache + slot, entries, is_wanted & fits)
    return tl.reshape(entries, nodes[0].shape)


@triton.jit
def surface_occlusion(
    entries: tl.tensor, nodes: Float3, point: Float3, normal: Float3, eye: Float3
) -> tl.tensor:
    """Return the fraction of each point's ambient light that is blocked, from the entries at its corners."""
    up, distance_m = _unpacked_plane(entries)
    offset = subtract(as_columns(point), scaled(as_float32(nodes), _PITCH_M))
    x, y, z = scaled(offset, 1 / _PITCH_M)
    weight = (1 - tl.abs(x)) * (1 - tl.abs(y)) * (1 - tl.abs(z))
    height_m = distance_m + dot(offset, up)
    eye_height_m = height_m + dot(as_columns(subtract(eye, point)), up)
    side = tl.where(height_m + clamp(eye_height_m, -_SUNK_M, _SUNK_M) > 0, 1.0, -1.0)
    nearness = saturate(1 - side * height_m * (1 / _REACH_M))
    blocked = weight * nearness * nearness * (0.5 - 0.5 * side * dot(as_columns(normal), up))
    return saturate(tl.sum((saturate(blocked) * _FIXED_ONE).to(tl.int32), 1) / _FIXED_ONE)
