"""The ambient light that a splat's surface blocks from the points of a geom near it.

Each node of a lattice that is fixed to the splat takes the surface for the plane through its closest point.
A point blends the closed forms of the eight planes around it, so the result is exact over a flat surface and
continuous everywhere. Nodes are found on demand, and kept in a direct-mapped cache that alters no result.
"""

import math

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import Record
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.vec3 import Float3, dot, scaled, select, subtract
from tickcam.render.lighting.mesh_queries import as_float32, closest_point

REACH_M = 0.05  # The surface darkens nothing that is further from it.
PITCH_M = 0.02
# If one node of a cell is this far from the surface, no plane of the cell is within reach of any point in it.
SEARCH_M = REACH_M + 2 * math.sqrt(3) * PITCH_M
ON_SURFACE_M = 1e-3  # A nearer node takes its triangle's normal, since its offset is mostly rounding.
SUNK_M = 0.005  # A point that shows from this far behind a plane counts as lying on it.
CELLS_MAX = 1 << 24  # From the splat's origin, along each axis. Past that, float32 tells no nodes apart.

# A row has the plane's unit normal, towards the node, and its distance. Then, as int32, come the node's three
# coordinates and 1 more than the index of its mesh, so that zeros are an empty row.
CACHE_SHAPE = (1 << 14, 8)


@kernel
def _fill_row(row: np.ndarray, mesh: Record, key: int, i: int, j: int, k: int) -> None:
    found = closest_point(mesh, as_float32((i * PITCH_M, j * PITCH_M, k * PITCH_M)), f32(SEARCH_M))
    normal = scaled(found.offset, f32(1) / found.distance_m)
    if found.distance_m < ON_SURFACE_M:
        normal = scaled(found.normal, math.copysign(f32(1), dot(found.normal, found.offset)))
    for axis in range(3):
        row[axis] = normal[axis]
    row[3] = min(found.distance_m, f32(SEARCH_M))
    tags = row.view(np.int32)
    tags[4] = i
    tags[5] = j
    tags[6] = k
    tags[7] = key


@inline
def _planes(
    cache: np.ndarray, mesh: Record, index: int, nodes: Float3, mask: Vector
) -> tuple[Float3, Vector]:
    """Return the normal and the distance at each masked lane's node."""
    i, j, k = nodes
    # The factors are a lattice hash: the nodes of a small box of any shape fall in different rows.
    rows = (i * 29 + j * 839 + k * 7951 + index * 4099) & (CACHE_SHAPE[0] - 1)
    zeros = simd.full(0.0, LANES)
    normal = zeros, zeros, zeros
    distance = zeros + SEARCH_M
    while True:
        x, y, z, cached, tag_i, tag_j, tag_k, key = simd.load_transposed(cache, rows)
        is_hit = mask & (simd.as_int(tag_i) == i) & (simd.as_int(tag_j) == j) & (simd.as_int(tag_k) == k)
        is_hit &= simd.as_int(key) == index + 1
        normal = select(is_hit, (x, y, z), normal)
        distance = simd.where(is_hit, cached, distance)
        mask &= ~is_hit
        if not simd.bitmask(mask):
            return normal, distance
        lane = simd.lowest_bit(simd.bitmask(mask))
        row = cache[simd.lane(rows, lane)]
        _fill_row(row, mesh, index + 1, simd.lane(i, lane), simd.lane(j, lane), simd.lane(k, lane))


@inline
def _first_nodes(point: Float3, mask: Vector) -> Float3:
    """Return the lowest corner of each masked lane's cell."""
    x, y, z = select(mask, scaled(point, 1 / PITCH_M), (0.0, 0.0, 0.0))
    return simd.to_int(simd.floor(x)), simd.to_int(simd.floor(y)), simd.to_int(simd.floor(z))


@inline
def near_surface(cache: np.ndarray, mesh: Record, index: int, point: Float3, mask: Vector) -> Vector:
    """Return the masked lanes that `surface_occlusion` may darken. Points are in the mesh's frame."""
    for axis in range(3):
        mask &= (point[axis] > mesh.low[axis] - SEARCH_M) & (point[axis] < mesh.high[axis] + SEARCH_M)
        mask &= abs(point[axis]) < CELLS_MAX * PITCH_M
    if not simd.bitmask(mask):
        return mask
    return _planes(cache, mesh, index, _first_nodes(point, mask), mask)[1] < SEARCH_M


@inline
def surface_occlusion(
    cache: np.ndarray, mesh: Record, index: int, point: Float3, normal: Float3, eye: Float3, mask: Vector
) -> Vector:
    """Return the fraction of each masked lane's ambient light that is blocked, and 0 for the others.

    A plane blocks (1 - cos) / 2 at any distance, by the angle between the normals. That fades with height.
    """
    first = _first_nodes(point, mask)
    to_eye = subtract(eye, point)
    total = simd.full(0.0, LANES)
    for corner in range(8):
        i, j, k = first[0] + (corner & 1), first[1] + (corner >> 1 & 1), first[2] + (corner >> 2)
        up, distance_m = _planes(cache, mesh, index, (i, j, k), mask)
        offset = subtract(point, scaled((simd.to_float(i), simd.to_float(j), simd.to_float(k)), PITCH_M))
        weight = simd.full(PITCH_M**-3, LANES)
        for axis in range(3):
            weight *= PITCH_M - abs(offset[axis])
        height_m = distance_m + dot(offset, up)
        is_above = height_m + simd.clamp(height_m + dot(to_eye, up), -SUNK_M, SUNK_M) > 0
        side = simd.where(is_above, simd.full(1.0, LANES), -1)
        nearness = simd.saturate(1 - side * height_m * (1 / REACH_M))
        total += weight * nearness * nearness * (0.5 - 0.5 * side * dot(normal, up))
    return simd.where(mask, total, 0)
