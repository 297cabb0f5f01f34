"""Traces a packet of a camera's rays, one to a SIMD lane, through the BVHs of the splats' meshes.

A node's children are culled against the packet's frustum, eight at once, and each that is left against the
rays themselves. So a packet costs little more than one ray on a wall, and no more than its rays in clutter.
Triangles are tested in homogeneous pixel coordinates, which needs no clipping.
"""

from typing import NamedTuple

import numpy as np

from tickcam.render.backend import NOTHING
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline
from tickcam.render.kernels.pointers import Pointer, Record, floats_at, ints_at
from tickcam.render.kernels.simd import LANES, Vector, fma
from tickcam.render.kernels.vec3 import (
    Float3,
    add,
    add_scaled,
    as_vec3,
    cross,
    dot,
    load_vec3,
    scaled,
    subtract,
)
from tickcam.render.rays.bvh import CHILDREN_ROW, NODE_WORDS
from tickcam.render.rays.mesh_bvh import CORNER_WORDS, LEAF_WORDS
from tickcam.render.surface.camera.tables import is_in_columns, ray_directions

# Four planes of eight triangles: their three edges and their inverse depth, each linear in the pixel.
SETUP_FLOATS = 4 * 3 * LANES

_OVERLAP_PX = 0.01  # Triangles are grown by this, so that rounding opens no crack between them.
_FRUSTUM_MARGIN_PX = 0.1
_SLACK = 1 + 1e-5  # Covers rounding in the slab test.
_HIGH_ROWS = 3 * LANES


class MeshPlanes(NamedTuple):
    """The plane that each lane's pixel shows. All but `objects` are 0 where it shows none."""

    inverse_depths: Vector  # At the pixel.
    slopes_u: Vector  # Of inverse depth, per pixel.
    slopes_v: Vector
    voxels_m: Vector  # The pitch at which the surface was fused.
    objects: Vector


class RayPacket(NamedTuple):
    """Rays through a rectangle of the image, in pixels."""

    u: float  # Its centre.
    v: float
    half_width: float
    half_height: float
    du: Vector  # Each ray's pixel, from the centre.
    dv: Vector


class TraceScratch(NamedTuple):
    """One thread's scratch memory."""

    stack: Pointer  # STACK_MAX int64: the offsets of children's bounds among the nodes.
    setup: np.ndarray  # (SETUP_FLOATS,) float32.


_Projection = tuple[Float3, Float3, Float3]  # Rows that map an offset from the camera to (du z, dv z, z).


@inline
def _projection(surface: Record, view: Record, packet: RayPacket) -> _Projection:
    z = scaled(as_vec3(surface.forward), surface.scale)
    u = add_scaled(scaled(as_vec3(surface.right), surface.scale * view.fx), z, view.cx - packet.u)
    v = add_scaled(scaled(as_vec3(surface.down), surface.scale * view.fy), z, view.cy - packet.v)
    return u, v, z


@inline
def _absolute(a: Float3) -> Float3:
    return abs(a[0]), abs(a[1]), abs(a[2])


@inline
def _reaches(normal: Float3, centers: Float3, extents: Float3) -> Vector:
    """Tell which boxes reach the positive side of a plane through the camera."""
    return dot(centers, normal) + dot(extents, _absolute(normal)) >= 0


@inline
def _push_children(
    nodes: np.ndarray,
    node: int,
    origin: Float3,
    sides: tuple[Float3, Float3, Float3, Float3],
    forward: Float3,
    stack: Pointer,
    size: int,
) -> int:
    """Push a node's children that meet the frustum, the nearest on top, and return the stack's new size."""
    at = node * NODE_WORDS
    lows = load_vec3(nodes, at)
    extents = scaled(subtract(load_vec3(nodes, at + _HIGH_ROWS), lows), 0.5)
    centers = add(subtract(lows, origin), extents)  # NaN for an empty slot, which so reaches nothing.
    is_seen = _reaches(sides[0], centers, extents) & _reaches(sides[1], centers, extents)
    is_seen &= _reaches(sides[2], centers, extents) & _reaches(sides[3], centers, extents)
    depths = simd.maximum(dot(centers, forward) - dot(extents, _absolute(forward)), 0)
    # A rank sort. The lowest bits of each key hold its slot, which makes the keys distinct.
    keys = simd.where(is_seen, simd.as_int(depths) & (2**31 - LANES) | simd.arange(LANES), -1)
    remaining = simd.bitmask(is_seen)
    while remaining:
        slot = simd.lowest_bit(remaining)
        remaining &= remaining - 1
        stack[size + simd.popcount(simd.bitmask(keys > simd.lane(keys, slot)))] = at + slot
    return size + simd.popcount(simd.bitmask(is_seen))


@inline
def _slab(nodes: np.ndarray, at: int, origin: float, inverse: Vector) -> tuple[Vector, Vector]:
    low = inverse * (nodes[np.uint64(at)] - origin)
    high = inverse * (nodes[np.uint64(at + _HIGH_ROWS)] - origin)
    return simd.minimum(low, high), simd.maximum(low, high)


@inline
def _enters_box(nodes: np.ndarray, at: int, origin: Float3, inverses: Float3, inverse_depths: Vector) -> bool:
    """Tell whether any ray enters a child's box before its nearest hit so far."""
    x = _slab(nodes, at, origin[0], inverses[0])
    y = _slab(nodes, at + LANES, origin[1], inverses[1])
    z = _slab(nodes, at + 2 * LANES, origin[2], inverses[2])
    enter = simd.maximum(simd.maximum(x[0], y[0]), simd.maximum(z[0], 0))
    leave = simd.minimum(simd.minimum(x[1], y[1]), z[1])
    return simd.bitmask((enter <= leave * _SLACK) & (enter * inverse_depths <= _SLACK)) != 0


@inline
def _project(projection: _Projection, offset: Float3) -> Float3:
    return dot(offset, projection[0]), dot(offset, projection[1]), dot(offset, projection[2])


@inline
def _store_plane(setup: np.ndarray, index: int, plane: Float3, packet: RayPacket, grow_px: float) -> Vector:
    """Store a linear function of the pixel for eight triangles, and return its maximum in the packet."""
    constant = fma(abs(plane[0]) + abs(plane[1]), grow_px, plane[2])
    simd.store(setup, 3 * index * LANES, plane[0])
    simd.store(setup, (3 * index + 1) * LANES, plane[1])
    simd.store(setup, (3 * index + 2) * LANES, constant)
    return fma(abs(plane[0]), packet.half_width, fma(abs(plane[1]), packet.half_height, constant))


@inline
def _set_up_triangles(
    leaves: np.ndarray, at: int, origin: Float3, projection: _Projection, packet: RayPacket, setup: np.ndarray
) -> int:
    """Fill `setup` for a leaf, and return a bit for each triangle that may cover a ray, with either side."""
    first = load_vec3(leaves, at)
    a = _project(projection, subtract(first, origin))
    ab = _project(projection, subtract(load_vec3(leaves, at + CORNER_WORDS), first))
    ac = _project(projection, subtract(load_vec3(leaves, at + 2 * CORNER_WORDS), first))
    normal = cross(ab, ac)
    per_volume = 1.0 / dot(normal, a)
    edge_ab = scaled(cross(a, ab), per_volume)
    edge_ca = scaled(cross(ac, a), per_volume)
    edge_bc = scaled(cross(add(a, ab), subtract(ac, ab)), per_volume)
    may_cover = abs(per_volume) < np.inf
    may_cover &= _store_plane(setup, 0, edge_ab, packet, _OVERLAP_PX) >= 0
    may_cover &= _store_plane(setup, 1, edge_bc, packet, _OVERLAP_PX) >= 0
    may_cover &= _store_plane(setup, 2, edge_ca, packet, _OVERLAP_PX) >= 0
    may_cover &= _store_plane(setup, 3, scaled(normal, per_volume), packet, 0.0) > 0
    return simd.bitmask(may_cover)


@inline
def _evaluate(setup: np.ndarray, index: int, triangle: int, packet: RayPacket) -> Vector:
    at = 3 * index * LANES + triangle
    row = fma(packet.dv, setup[np.uint64(at + LANES)], setup[np.uint64(at + 2 * LANES)])
    return fma(packet.du, setup[np.uint64(at)], row)


@inline
def _trace_mesh(
    surface: Record, view: Record, packet: RayPacket, planes: MeshPlanes, scratch: TraceScratch
) -> MeshPlanes:
    nodes = floats_at(surface.nodes)
    origin = as_vec3(surface.origin)
    projection = _projection(surface, view, packet)
    u, v, z = projection
    wide = scaled(z, packet.half_width + f32(_FRUSTUM_MARGIN_PX))
    high = scaled(z, packet.half_height + f32(_FRUSTUM_MARGIN_PX))
    sides = add(wide, u), subtract(wide, u), add(high, v), subtract(high, v)
    size = _push_children(nodes, 0, origin, sides, z, scratch.stack, 0)
    if not size:
        return planes
    x = (packet.du + (packet.u - view.cx)) * (f32(1) / view.fx)
    y = (packet.dv + (packet.v - view.cy)) * (f32(1) / view.fy)
    dx, dy, dz = ray_directions(surface, x, y)
    # Finite inverses avoid 0 * inf for a ray that lies along an axis.
    inverses = (
        simd.clamp(1.0 / dx, -1e20, 1e20),
        simd.clamp(1.0 / dy, -1e20, 1e20),
        simd.clamp(1.0 / dz, -1e20, 1e20),
    )
    nearest, slopes_u, slopes_v, _, _ = planes
    inverse_clip = f32(1) / view.clip_m
    setup = scratch.setup
    while size:
        size -= 1
        at = scratch.stack[size]
        if not _enters_box(nodes, at, origin, inverses, nearest):
            continue
        child = ints_at(surface.nodes)[np.uint64(at + CHILDREN_ROW * LANES)]
        if child >= 0:
            size = _push_children(nodes, child, origin, sides, z, scratch.stack, size)
            continue
        leaves = floats_at(surface.leaves)
        triangles = _set_up_triangles(leaves, ~child * LEAF_WORDS, origin, projection, packet, setup)
        while triangles:
            triangle = simd.lowest_bit(triangles)
            triangles &= triangles - 1
            edges = simd.minimum(_evaluate(setup, 0, triangle, packet), _evaluate(setup, 1, triangle, packet))
            edges = simd.minimum(edges, _evaluate(setup, 2, triangle, packet))
            inverse_depths = _evaluate(setup, 3, triangle, packet)
            is_hit = (edges >= 0) & (inverse_depths > nearest) & (inverse_depths <= inverse_clip)
            nearest = simd.where(is_hit, inverse_depths, nearest)
            slopes_u = simd.where(is_hit, setup[np.uint64(9 * LANES + triangle)], slopes_u)
            slopes_v = simd.where(is_hit, setup[np.uint64(10 * LANES + triangle)], slopes_v)
    is_own = nearest > planes.inverse_depths
    voxels_m = simd.where(is_own, surface.voxel_m, planes.voxels_m)
    return MeshPlanes(
        nearest, slopes_u, slopes_v, voxels_m, simd.where(is_own, surface.object, planes.objects)
    )


@inline
def trace_packet(
    surfaces: np.ndarray, listed: np.ndarray, view: Record, packet: RayPacket, scratch: TraceScratch
) -> MeshPlanes:
    """Return the nearest face along each ray, among the `listed` rows of a view's `PLACED_SURFACE`s."""
    zero_bits = simd.as_int(packet.du) & 0  # In as many lanes as the packet has.
    zeros = simd.as_float(zero_bits)
    planes = MeshPlanes(zeros, zeros, zeros, zeros, zero_bits + NOTHING)
    for index in listed:
        surface = surfaces[np.uint64(index)]
        if surface.nodes and is_in_columns(
            surface, packet.u - packet.half_width, packet.u + packet.half_width
        ):
            planes = _trace_mesh(surface, view, packet, planes, scratch)
    return planes
