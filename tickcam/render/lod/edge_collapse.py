"""Simplifies a mesh by half-edge collapses, within a tolerance that is measured against the original.

Quadric error metrics (Garland and Heckbert) only put the collapses in order. Each is then checked both ways:
every original vertex must stay within the tolerance of a triangle, and points of each changed triangle within
it of the original surface, with the texture coordinates that it has there. A vertex only ever moves onto
another, so the mesh stays inside its bounding box, and a closed one stays closed.

Normals that bend away from their faces show relief that the shape lacks. Its measure is the squared bend
times the area, and a vertex may take in only so much of it.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, i64, inline, kernel
from tickcam.render.kernels.pointers import borrow
from tickcam.render.kernels.simd import LANES
from tickcam.render.kernels.vec3 import Float3, add_scaled, cross, dot, scaled, subtract
from tickcam.render.lod.closest_point import NO_TRIANGLE, ReferenceSurface, closest_in_group, find_point

_NONE = -1  # Ends a linked list, and fills the row of a triangle that is gone.

_VALENCE_MAX = 64  # A vertex with more triangles waits until its neighbours have been collapsed.
_TARGETS_MAX = 3  # How many of a vertex's edges are tried, the cheapest first.
_PASSES_MAX = 24
# Meshes are lit at their vertices, so even on a flat face none may move further than this many tolerances.
_MOVE_MAX = 32
# Meshes often meet along their open borders, where any error is a crack. Its square counts this many times.
_BORDER_WEIGHT = 9
_RELIEF_MAX = 64  # In squared tolerances.
_TURN_COSINE_MIN = 0.2  # A triangle that turns further may fold over.
_HEIGHT_MIN = 1e-4  # No triangle shrinks to this share of its base: it would have no normal.
# The barycentric weights of the two fixed corners at the points of a changed triangle that are measured.
_SAMPLES = np.array([[1 / 3, 1 / 3], [1 / 2, 0], [0, 1 / 2], [1 / 8, 1 / 8]], np.float32)

# A quadric is the upper triangle of a symmetric 4 by 4 matrix, and the sum of its planes' weights.
_WEIGHT = 10
_FACES, _BORDERS = range(2)


class _Mesh(NamedTuple):
    """A mesh as it is simplified. Corner 3 t + n is corner n of triangle t."""

    vertices: np.ndarray  # (vertices, 3) float32
    facings: np.ndarray  # (vertices, 3) float32: the sum of each one's original face normals.
    corner_vertices: np.ndarray  # (corners,) int32
    uvs: np.ndarray  # (corners, 2) float32, or empty.
    quadrics: np.ndarray  # (vertices, 2, 11) float64: of the faces, and of the borders.
    relief: np.ndarray  # (vertices,) float64: the cost of all that each has taken in.
    first_corner: np.ndarray  # (vertices,) int32: with the next, a linked list of each vertex's corners.
    next_corner: np.ndarray  # (corners,) int32
    first_point: np.ndarray  # (triangles,) int32: with the next, the original vertices that each stands for.
    next_point: np.ndarray  # (vertices,) int32
    is_stuck: np.ndarray  # (vertices,) bool: it cannot be collapsed until its neighbourhood changes.


class _Fan(NamedTuple):
    """Scratch arrays: the triangles around both ends of an edge, as they would be after its collapse."""

    ring: np.ndarray  # (_VALENCE_MAX,) int32: the corners of the vertex that moves.
    uvs: np.ndarray  # (_VALENCE_MAX, 2) float32: their new texture coordinates.
    triangles: np.ndarray  # (2 * _VALENCE_MAX,) int32
    groups: np.ndarray  # (groups, 3, 3, 8) float32: the corners of `triangles`.
    homes: np.ndarray  # (vertices,) int32: the triangle that each point would move to.


class Simplifier:
    """Coarsens one mesh step by step. Each step goes on from the last, and is measured from the original."""

    def __init__(self, corners: np.ndarray, normals: np.ndarray, reference: ReferenceSurface) -> None:
        """The arrays are (triangles, 3, 3) float32. Corners at one position become one vertex."""
        positions = corners.reshape(-1, 3) + np.float32(0)  # Turns -0.0 into 0.0.
        self._originals, corner_vertices = _weld(positions)
        count = len(self._originals)
        self._reference = reference
        self._mesh = _Mesh(
            vertices=positions[self._originals],
            facings=np.zeros((count, 3), np.float32),
            corner_vertices=corner_vertices,
            uvs=reference.uvs.reshape(-1, 2).copy(),
            quadrics=np.zeros((count, 2, _WEIGHT + 1)),
            relief=np.bincount(corner_vertices, _relief(corners, normals).repeat(3) / (3 * _RELIEF_MAX)),
            first_corner=np.full(count, _NONE, np.int32),
            next_corner=np.full(len(positions), _NONE, np.int32),
            first_point=np.full(len(corners), _NONE, np.int32),
            next_point=np.full(count, _NONE, np.int32),
            is_stuck=np.zeros(count, bool),
        )
        self._fan = _Fan(
            ring=np.empty(_VALENCE_MAX, np.int32),
            uvs=np.zeros((_VALENCE_MAX, 2), np.float32),
            triangles=np.empty(2 * _VALENCE_MAX, np.int32),
            groups=np.empty((2 * _VALENCE_MAX // LANES, 3, 3, LANES), np.float32),
            homes=np.empty(count, np.int32),
        )
        _link(self._mesh, _find_borders(corner_vertices.reshape(-1, 3)))

    def simplify(self, tolerance: float) -> int:
        """Collapse every edge that can go within the tolerance. Return the number of triangles left."""
        mesh = self._mesh
        mesh.is_stuck.fill(False)
        for _ in range(_PASSES_MAX):
            vertices = np.flatnonzero((mesh.first_corner != _NONE) & ~mesh.is_stuck)
            costs = np.empty(len(vertices))
            _least_costs(mesh, self._fan, vertices, tolerance, costs)
            order = np.argsort(costs, kind="stable")[: np.count_nonzero(costs < np.inf)]
            if not _collapse_pass(mesh, self._fan, self._reference, vertices[order], tolerance):
                break
        return int(np.count_nonzero(mesh.corner_vertices[::3] != _NONE))

    def triangles(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (triangles, 3) original corner at the position of each corner, and the corners' uvs."""
        mesh = self._mesh
        is_left = mesh.corner_vertices != _NONE
        uvs = mesh.uvs[is_left] if len(mesh.uvs) else mesh.uvs
        return self._originals[mesh.corner_vertices[is_left]].reshape(-1, 3), uvs


def _weld(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return one corner at each distinct position, and each corner's index among those."""
    order = np.lexsort(positions.T)
    in_order = positions[order]
    is_new = np.append(True, (in_order[1:] != in_order[:-1]).any(axis=1))
    indices = np.empty(len(positions), np.int32)
    indices[order] = np.cumsum(is_new) - 1
    return order[is_new], indices


def _relief(corners: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Return each triangle's area times the mean squared distance of its corners' normals from its own."""
    flat = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]).astype(float)
    return np.maximum(np.linalg.norm(flat, axis=1) - np.einsum("ta,tca->t", flat, normals) / 3, 0)


def _find_borders(faces: np.ndarray) -> np.ndarray:
    """Return for each corner whether the edge that starts there belongs to only one triangle."""
    ends = np.roll(faces, -1, axis=1)
    keys = (np.minimum(faces, ends).astype(np.int64) << 32) + np.maximum(faces, ends)
    _, edges, counts = np.unique(keys.ravel(), return_inverse=True, return_counts=True)
    return counts[edges] == 1


# Connectivity.


@inline
def _position(mesh: _Mesh, vertex: int) -> Float3:
    return mesh.vertices[vertex, 0], mesh.vertices[vertex, 1], mesh.vertices[vertex, 2]


@inline
def _turned(corner: int, steps: int) -> int:
    """Return the corner that follows by so many steps in the same triangle."""
    return corner - corner % 3 + (corner + steps) % 3


@inline
def _corner_with(mesh: _Mesh, corner: int, vertex: int) -> int:
    """Return the other corner of this corner's triangle that is at the vertex, or _NONE."""
    for steps in range(1, 3):
        if mesh.corner_vertices[_turned(corner, steps)] == vertex:
            return _turned(corner, steps)
    return _NONE


@inline
def _gather_ring(mesh: _Mesh, vertex: int, ring: np.ndarray) -> int:
    """List a vertex's corners, and unlink those of triangles that are gone. Return 0 for too many."""
    count = 0
    previous = _NONE
    corner = mesh.first_corner[vertex]
    while corner != _NONE:
        if mesh.corner_vertices[corner] != _NONE:
            if count == _VALENCE_MAX:
                return 0
            ring[count] = corner
            count += 1
            previous = corner
        elif previous == _NONE:
            mesh.first_corner[vertex] = mesh.next_corner[corner]
        else:
            mesh.next_corner[previous] = mesh.next_corner[corner]
        corner = mesh.next_corner[corner]
    return count


@inline
def _push(firsts: np.ndarray, nexts: np.ndarray, owner: int, item: int) -> None:
    nexts[item] = firsts[owner]
    firsts[owner] = item


# Quadrics.


@inline
def _add_plane(mesh: _Mesh, vertex: int, kind: int, normal: Float3, weight: float) -> None:
    """Add the plane through the vertex with this normal, which may have any length."""
    x, y, z = scaled(normal, 1 / math.sqrt(dot(normal, normal) + 1e-300))
    plane = x, y, z, -dot((x, y, z), _position(mesh, vertex))
    index = 0
    for row in range(4):
        for column in range(row, 4):
            mesh.quadrics[vertex, kind, index] += weight * plane[row] * plane[column] * (1 + (row != column))
            index += 1
    mesh.quadrics[vertex, kind, _WEIGHT] += weight


@inline
def _mean_squared_distance(mesh: _Mesh, vertex: int, kind: int, position: Float3) -> float:
    x, y, z = scaled(position, 1.0)
    point = x, y, z, 1.0
    total = 0.0
    index = 0
    for row in range(4):
        for column in range(row, 4):
            total += mesh.quadrics[vertex, kind, index] * point[row] * point[column]
            index += 1
    return total / (mesh.quadrics[vertex, kind, _WEIGHT] + 1e-300)


@kernel
def _link(owned: _Mesh, is_border: np.ndarray) -> None:
    """Drop the triangles that repeat a vertex, and fill the linked lists and the quadrics."""
    mesh = borrow(owned)
    for first in range(0, len(mesh.corner_vertices), 3):
        a, b, c = (
            mesh.corner_vertices[first],
            mesh.corner_vertices[first + 1],
            mesh.corner_vertices[first + 2],
        )
        if (a == b) | (b == c) | (c == a):
            for corner in range(first, first + 3):
                mesh.corner_vertices[corner] = _NONE
            continue
        origin = scaled(_position(mesh, a), 1.0)
        normal = cross(subtract(_position(mesh, b), origin), subtract(_position(mesh, c), origin))
        for corner in range(first, first + 3):
            vertex = mesh.corner_vertices[corner]
            if mesh.first_corner[vertex] == _NONE:
                _push(mesh.first_point, mesh.next_point, first // 3, vertex)
            _push(mesh.first_corner, mesh.next_corner, vertex, corner)
            _add_plane(mesh, vertex, _FACES, normal, math.sqrt(dot(normal, normal)))
            for axis in range(3):
                mesh.facings[vertex, axis] += normal[axis]
            if is_border[corner]:
                end = mesh.corner_vertices[_turned(corner, 1)]
                edge = subtract(_position(mesh, end), _position(mesh, vertex))
                for each in (vertex, end):
                    _add_plane(mesh, each, _BORDERS, cross(edge, normal), math.sqrt(dot(edge, edge)))


@kernel
def _cheapest_target(
    owned: _Mesh, ring: np.ndarray, count: int, source: int, tolerance: float, above: float
) -> tuple[float, int]:
    """Return the least cost over `above` of a collapse of `source`, and its target. It is inf for none."""
    mesh = borrow(owned)
    least = math.inf
    best = _NONE
    is_on_border = mesh.quadrics[source, _BORDERS, _WEIGHT] > 0
    for index in range(count):
        for steps in range(1, 2 + is_on_border):  # Elsewhere each neighbour follows in some triangle.
            target = mesh.corner_vertices[_turned(ring[index], steps)]
            position = _position(mesh, target)
            move = subtract(position, _position(mesh, source))
            cost = _mean_squared_distance(mesh, source, _FACES, position)
            if is_on_border:
                cost += _BORDER_WEIGHT * _mean_squared_distance(mesh, source, _BORDERS, position)
            cost = max(cost, 0.0) + dot(move, move) / _MOVE_MAX**2 + mesh.relief[source] + mesh.relief[target]
            if above < cost < least and cost <= tolerance * tolerance:
                least = cost
                best = target
    return least, best


@kernel
def _least_costs(owned: _Mesh, fan: _Fan, vertices: np.ndarray, tolerance: float, costs: np.ndarray) -> None:
    mesh = borrow(owned)
    ring = borrow(fan.ring)
    for index in range(len(vertices)):
        vertex = vertices[index]
        count = _gather_ring(mesh, vertex, ring)
        costs[index], target = _cheapest_target(mesh, ring, count, vertex, tolerance, -math.inf)
        mesh.is_stuck[vertex] = target == _NONE


# Checking one collapse. `count` is the number of corners in `fan.ring`.


@inline
def _keeps_orientation(mesh: _Mesh, fan: _Fan, count: int, source: int, target: int) -> bool:
    for index in range(count):
        corner = fan.ring[index]
        if _corner_with(mesh, corner, target) == _NONE:
            b = scaled(_position(mesh, mesh.corner_vertices[_turned(corner, 1)]), 1.0)
            edge = subtract(_position(mesh, mesh.corner_vertices[_turned(corner, 2)]), b)
            old = cross(edge, subtract(_position(mesh, source), b))
            new = cross(edge, subtract(_position(mesh, target), b))
            if dot(old, new) < _TURN_COSINE_MIN * math.sqrt(dot(old, old) * dot(new, new)):
                return False
            if dot(new, new) < min(dot(old, old), (_HEIGHT_MIN * dot(edge, edge)) ** 2):
                return False
    return True


@inline
def _map_uvs(mesh: _Mesh, fan: _Fan, count: int, target: int) -> bool:
    """Fill `fan.uvs`. Each texture chart at the source must reach the target, so seams only get shorter."""
    for index in range(count if len(mesh.uvs) else 0):
        corner = fan.ring[index]
        is_mapped = False
        for other_index in range(count):
            other = fan.ring[other_index]
            at_target = _corner_with(mesh, other, target)
            is_same = mesh.uvs[other, 0] == mesh.uvs[corner, 0] and mesh.uvs[other, 1] == mesh.uvs[corner, 1]
            if is_same and at_target != _NONE:
                fan.uvs[index, 0] = mesh.uvs[at_target, 0]
                fan.uvs[index, 1] = mesh.uvs[at_target, 1]
                is_mapped = True
        if not is_mapped:
            return False
    return True


@inline
def _fill_fan(mesh: _Mesh, fan: _Fan, source: int, target: int) -> int:
    """List the triangles that the target would have, padded with the last. Return the number of groups."""
    size = 0
    for vertex, other_end in ((source, target), (target, source)):
        corner = mesh.first_corner[vertex]
        while corner != _NONE and size < len(fan.triangles):
            if mesh.corner_vertices[corner] != _NONE and _corner_with(mesh, corner, other_end) == _NONE:
                fan.triangles[size] = corner // 3
                size += 1
            corner = mesh.next_corner[corner]
    groups = -(-size // LANES)
    for slot in range(groups * LANES):
        triangle = fan.triangles[min(slot, size - 1)]
        fan.triangles[slot] = triangle
        for number in range(3):
            at = mesh.corner_vertices[3 * triangle + number]
            position = _position(mesh, target if at == source else at)
            for axis in range(3):
                fan.groups[slot // LANES, number, axis, slot % LANES] = position[axis]
    return groups


@inline
def _covers_points(mesh: _Mesh, fan: _Fan, count: int, groups: int, tolerance: float) -> bool:
    """Fill `fan.homes` for the ring's points, if each has a triangle of the fan within the tolerance.

    It must face the point's way, or a thin shell would lose one side, and be culled from there.
    """
    for index in range(count):
        point = mesh.first_point[fan.ring[index] // 3]
        while point != _NONE:
            least = f32(math.inf)
            facing = mesh.facings[point, 0], mesh.facings[point, 1], mesh.facings[point, 2]
            for group in range(groups):
                distances, _, _, normals = closest_in_group(fan.groups, group, _position(mesh, point))
                distances = simd.where(dot(normals, facing) >= 0, distances, math.inf)
                nearest = simd.reduce_min(distances)
                if nearest < least:
                    least = nearest
                    lane = simd.lowest_bit(simd.bitmask(distances == nearest))
                    fan.homes[point] = fan.triangles[group * LANES + lane]
            if not least <= tolerance * tolerance:
                return False
            point = mesh.next_point[point]
    return True


@inline
def _sample_uv(mesh: _Mesh, fan: _Fan, index: int, sample: int, axis: int) -> float:
    if not len(mesh.uvs):
        return f32(0)
    a = fan.uvs[index, axis]
    b = mesh.uvs[_turned(fan.ring[index], 1), axis]
    c = mesh.uvs[_turned(fan.ring[index], 2), axis]
    return a + (b - a) * _SAMPLES[sample, 0] + (c - a) * _SAMPLES[sample, 1]


@inline
def _stays_on_surface(
    mesh: _Mesh, fan: _Fan, count: int, target: int, reference: ReferenceSurface, tolerance: float
) -> bool:
    a = _position(mesh, target)
    for index in range(count):
        corner = fan.ring[index]
        if _corner_with(mesh, corner, target) != _NONE:
            continue
        ab = subtract(_position(mesh, mesh.corner_vertices[_turned(corner, 1)]), a)
        ac = subtract(_position(mesh, mesh.corner_vertices[_turned(corner, 2)]), a)
        for sample in range(len(_SAMPLES)):
            point = add_scaled(add_scaled(a, ab, _SAMPLES[sample, 0]), ac, _SAMPLES[sample, 1])
            uv = _sample_uv(mesh, fan, index, sample, 0), _sample_uv(mesh, fan, index, sample, 1)
            if find_point(reference, point, cross(ab, ac), uv, tolerance, False).triangle == NO_TRIANGLE:
                return False
    return True


# Collapsing.


@inline
def _move_points(mesh: _Mesh, fan: _Fan, count: int) -> None:
    """Empty all of the ring's lists into one first, since a point's new triangle may be in the ring."""
    moving = _NONE
    for index in range(count):
        triangle = fan.ring[index] // 3
        while mesh.first_point[triangle] != _NONE:
            point = mesh.first_point[triangle]
            mesh.first_point[triangle] = mesh.next_point[point]
            mesh.next_point[point] = moving
            moving = point
    while moving != _NONE:
        rest = mesh.next_point[moving]
        _push(mesh.first_point, mesh.next_point, fan.homes[moving], moving)
        moving = rest


@inline
def _collapse(mesh: _Mesh, fan: _Fan, count: int, source: int, target: int) -> None:
    _move_points(mesh, fan, count)
    for index in range(count):
        corner = fan.ring[index]
        is_gone = _corner_with(mesh, corner, target) != _NONE
        for steps in range(3):
            mesh.is_stuck[mesh.corner_vertices[_turned(corner, steps)]] = False
            if is_gone:
                mesh.corner_vertices[_turned(corner, steps)] = _NONE
        if not is_gone:
            mesh.corner_vertices[corner] = target
            _push(mesh.first_corner, mesh.next_corner, target, corner)
            for axis in range(2 if len(mesh.uvs) else 0):
                mesh.uvs[corner, axis] = fan.uvs[index, axis]
    mesh.first_corner[source] = _NONE
    mesh.relief[target] += mesh.relief[source]
    for kind in range(2):
        for index in range(_WEIGHT + 1):
            mesh.quadrics[target, kind, index] += mesh.quadrics[source, kind, index]


@kernel
def _collapse_pass(
    owned: _Mesh, scratch: _Fan, surface: ReferenceSurface, sources: np.ndarray, tolerance: float
) -> int:
    """Try to collapse each vertex in turn, and return how many went.

    One that has taken in another stays for this pass, since its place in the order no longer holds.
    """
    mesh, fan, reference = borrow((owned, scratch, surface))
    has_grown = np.zeros(len(mesh.vertices), np.bool_)
    collapses = 0
    for index in range(len(sources)):
        source = sources[index]
        if has_grown[source]:
            continue
        count = _gather_ring(mesh, source, fan.ring)
        mesh.is_stuck[source] = True
        cost = -math.inf
        for _ in range(_TARGETS_MAX):
            cost, target = _cheapest_target(mesh, fan.ring, count, source, tolerance, cost)
            if target == _NONE:
                break
            if (
                _keeps_orientation(mesh, fan, count, source, target)
                and _map_uvs(mesh, fan, count, target)
                and _covers_points(mesh, fan, count, _fill_fan(mesh, fan, source, i64(target)), tolerance)
                and _stays_on_surface(mesh, fan, count, target, reference, tolerance)
            ):
                _collapse(mesh, fan, count, source, target)
                has_grown[target] = True
                collapses += 1
                break
    return collapses
