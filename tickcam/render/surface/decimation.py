"""Decimates a surface net by half-edge collapses. A vertex on a plane only ever moves to another on it.

So planes stay exact and need no error measure. Elsewhere the measure is the quadric of Garland and Heckbert.
Unlike `lod/edge_collapse.py`, this measures nothing against the original and may change the topology: a
surface net has millions of triangles, and its small handles are noise.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import borrow
from tickcam.render.kernels.vec3 import Float3, add_scaled, cross, dot, scaled, subtract
from tickcam.render.surface.planes import NO_PLANE, LocalShape, Planes
from tickcam.render.surface.surface_nets import QuadMesh, incidence

# The cost that each pass allows, in squared tolerances. Cheap collapses go first, since they keep the shape.
_COST_LIMITS = (0.25, 0.25, 0.5, 0.5, *[1.0] * 36)
_PROGRESS_MIN = 0.003  # A pass that removes a smaller share of the triangles is the last.
_TARGETS_MAX = 4
_COST_PER_SQUARED_LENGTH = 1e-7  # Among equal costs the shortest edge goes first.
_TURN_COSINE_MIN = 0.0
_HEIGHT_MIN = 1e-3  # In voxels. A triangle of a plane that is any lower counts as folded.
_RIM_AREA_MAX = 0.2  # A quad with less is the rim of a sheet.
# The RMS error that may be left away from planes, in voxels.
_TOLERANCE_MIN = 0.1
_TOLERANCE_MAX = 1.0
_TOLERANCE_PER_FOG = 0.5
_UNMEASURED_TOLERANCE = 0.35  # More, for a quad whose line has no crossing.
_WEIGHT = 10  # A quadric is the upper triangle of a symmetric 4 by 4 matrix, and then the sum of weights.
_GONE = -1


class _NetMesh(NamedTuple):
    vertices: np.ndarray  # (vertices, 3) float64
    on_planes: np.ndarray  # (vertices, 3) int32
    quadrics: np.ndarray  # (vertices, 11) float64
    is_stuck: np.ndarray  # (vertices,) bool: it cannot go until its neighbourhood changes.
    faces: np.ndarray  # (faces, 3) int32
    face_planes: np.ndarray  # (faces,) int32
    equations: np.ndarray  # (planes, 4) float64


def decimate(
    quads: QuadMesh, vertices: np.ndarray, on_planes: np.ndarray, planes: Planes, shape: LocalShape
) -> np.ndarray:
    """Return the triangles that are left."""
    mesh = _NetMesh(
        vertices=vertices,
        on_planes=on_planes,
        quadrics=np.zeros((len(vertices), _WEIGHT + 1)),
        is_stuck=np.zeros(len(vertices), bool),
        faces=np.empty((2 * len(shape.fog), 3), np.int32),
        face_planes=np.empty(2 * len(shape.fog), np.int32),
        equations=planes.equations,
    )
    _triangulate(quads, shape, mesh)
    for limit in _COST_LIMITS:
        before = len(mesh.faces)
        count = _collapse_pass(mesh, *incidence(mesh.faces, len(vertices)), limit)
        mesh = mesh._replace(faces=mesh.faces[:count], face_planes=mesh.face_planes[:count])
        if limit == 1 and before - count <= _PROGRESS_MIN * before:
            break
    return mesh.faces


@inline
def _position(mesh: _NetMesh, vertex: int) -> Float3:
    return mesh.vertices[vertex, 0], mesh.vertices[vertex, 1], mesh.vertices[vertex, 2]


@inline
def _is_on(mesh: _NetMesh, vertex: int, plane: int) -> bool:
    on = mesh.on_planes
    return (
        (plane == NO_PLANE) | (on[vertex, 0] == plane) | (on[vertex, 1] == plane) | (on[vertex, 2] == plane)
    )


@kernel
def _triangulate(quads: QuadMesh, shape: LocalShape, owned: _NetMesh) -> None:
    """Split each quad along its shorter diagonal, and add those on no plane to their vertices' quadrics."""
    mesh = borrow(owned)
    for quad in range(len(shape.fog)):
        corners = (
            quads.corners[quad, 0],
            quads.corners[quad, 1],
            quads.corners[quad, 2],
            quads.corners[quad, 3],
        )
        plane = NO_PLANE
        for slot in range(3):
            shared = mesh.on_planes[corners[0], slot]
            for vertex in corners:
                shared = shared if _is_on(mesh, vertex, shared) else NO_PLANE
            plane = shared if plane == NO_PLANE else plane
        even = subtract(_position(mesh, corners[2]), _position(mesh, corners[0]))
        odd = subtract(_position(mesh, corners[3]), _position(mesh, corners[1]))
        first = int(dot(odd, odd) < dot(even, even))
        for half in range(2):
            mesh.face_planes[2 * quad + half] = plane
            for corner in range(3):
                mesh.faces[2 * quad + half, corner] = corners[(first + 2 * half + corner) % 4]
        if plane != NO_PLANE:
            continue
        normal = cross(even, odd)
        area = math.sqrt(dot(normal, normal)) / 2
        tolerance = min(_TOLERANCE_MIN + _TOLERANCE_PER_FOG * shape.fog[quad], _TOLERANCE_MAX)
        if quads.thicknesses[quad] < 0:
            tolerance += _UNMEASURED_TOLERANCE
        # A quad's own normal is noise in fog, and at a sheet's rim it follows the grid's steps.
        trust = 0.0 if area < _RIM_AREA_MAX else _TOLERANCE_MIN / tolerance
        smooth = shape.normals[quad, 0] + 0.0, shape.normals[quad, 1] + 0.0, shape.normals[quad, 2] + 0.0
        normal = add_scaled(scaled(smooth, 1 - trust), normal, trust * trust / (2 * area + 1e-30))
        normal = scaled(normal, 1 / (tolerance * math.sqrt(dot(normal, normal) + 1e-30)))
        for vertex in corners:
            equation = (*normal, -dot(normal, _position(mesh, vertex)))
            index = 0
            for row in range(4):
                for column in range(row, 4):
                    mesh.quadrics[vertex, index] += equation[row] * equation[column] * (1 + (row != column))
                    index += 1
            mesh.quadrics[vertex, _WEIGHT] += 1


@inline
def _cost(mesh: _NetMesh, source: int, target: int) -> float:
    """Return the mean squared distance of the target from the source's quads, in their tolerances."""
    for slot in range(3):
        if not _is_on(mesh, target, mesh.on_planes[source, slot]):
            return math.inf
    x, y, z = _position(mesh, target)
    move = subtract((x, y, z), _position(mesh, source))
    cost = _COST_PER_SQUARED_LENGTH * dot(move, move)
    q = mesh.quadrics
    if q[source, _WEIGHT] == 0:
        return min(cost, 0.1)
    total = x * (q[source, 0] * x + q[source, 1] * y + q[source, 2] * z + q[source, 3])
    total += y * (q[source, 4] * y + q[source, 5] * z + q[source, 6])
    total += z * (q[source, 7] * z + q[source, 8]) + q[source, 9]
    return min(cost, 0.1) + max(total, 0.0) / q[source, _WEIGHT]


@inline
def _opposite_edge(mesh: _NetMesh, face: int, vertex: int) -> tuple[int, int]:
    a, b, c = mesh.faces[face, 0], mesh.faces[face, 1], mesh.faces[face, 2]
    return (b, c) if a == vertex else (c, a) if b == vertex else (a, b)


@inline
def _keeps_orientation(mesh: _NetMesh, ring: np.ndarray, source: int, target: int) -> bool:
    """Snapping folds some of a plane's triangles over. A collapse may undo that, but not add to it."""
    folded = 0.0
    for face in ring:
        if mesh.faces[face, 0] == _GONE:
            continue
        b, c = _opposite_edge(mesh, face, source)
        start = _position(mesh, b)
        edge = subtract(_position(mesh, c), start)
        old = cross(edge, subtract(_position(mesh, source), start))
        new = cross(edge, subtract(_position(mesh, target), start))
        stays = b != target and c != target
        plane = mesh.face_planes[face]
        if plane != NO_PLANE:
            normal = mesh.equations[plane, 0], mesh.equations[plane, 1], mesh.equations[plane, 2]
            least = _HEIGHT_MIN * (abs(edge[0]) + abs(edge[1]) + abs(edge[2]))
            folded += stays * max(least - dot(new, normal), 0.0) - max(least - dot(old, normal), 0.0)
        elif (
            stays
            and max(dot(old, old), dot(new, new)) > _RIM_AREA_MAX**2
            and dot(old, new) < _TURN_COSINE_MIN * math.sqrt(dot(old, old) * dot(new, new))
        ):
            return False
    return folded <= 0


@kernel
def _collapse_pass(owned: _NetMesh, starts: np.ndarray, incident: np.ndarray, limit: float) -> int:
    """Collapse edges that share no vertex, move the faces that are left to the front, and count them."""
    mesh, incident = borrow((owned, incident))
    has_grown = np.zeros(len(mesh.vertices), np.bool_)
    costs = np.empty(len(mesh.faces))
    for source in range(len(mesh.vertices)):
        if has_grown[source] or mesh.is_stuck[source] or starts[source] == starts[source + 1]:
            continue
        ring = incident[starts[source] : starts[source + 1]]
        must_wait = limit < 1
        for index, face in enumerate(ring):
            costs[index] = math.inf
            if mesh.faces[face, 0] != _GONE:
                target = _opposite_edge(mesh, face, source)[0]
                must_wait |= has_grown[target]
                costs[index] = math.inf if has_grown[target] else _cost(mesh, source, target)
        mesh.is_stuck[source] = not must_wait
        for _ in range(_TARGETS_MAX):
            best = 0
            for index in range(len(ring)):
                best = index if costs[index] < costs[best] else best
            if costs[best] > limit:
                break
            costs[best] = math.inf
            target = _opposite_edge(mesh, ring[best], source)[0]
            if _keeps_orientation(mesh, ring, source, target):
                _collapse(mesh, ring, source, target)
                has_grown[target] = True
                break
    count = 0
    for face in range(len(mesh.faces)):
        if mesh.faces[face, 0] != _GONE:
            for corner in range(3):
                mesh.faces[count, corner] = mesh.faces[face, corner]
            mesh.face_planes[count] = mesh.face_planes[face]
            count += 1
    return count


@inline
def _collapse(mesh: _NetMesh, ring: np.ndarray, source: int, target: int) -> None:
    for face in ring:
        if mesh.faces[face, 0] == _GONE:
            continue
        b, c = _opposite_edge(mesh, face, source)
        mesh.is_stuck[b] = mesh.is_stuck[c] = False
        mesh.faces[face, 0] = _GONE if b == target or c == target else target
        mesh.faces[face, 1] = b
        mesh.faces[face, 2] = c
    for index in range(_WEIGHT + 1):
        mesh.quadrics[target, index] += mesh.quadrics[source, index]
