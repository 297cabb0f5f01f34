"""Finds the triangle across each side of each triangle, so that a surface can be followed to its outline.

Sides are matched by where their ends lie, since a mesh may repeat a vertex for each face that uses it.
"""

import math

import numpy as np

from tickcam.render.kernels.jit import i64, inline, kernel
from tickcam.render.kernels.pointers import ints_at
from tickcam.render.kernels.vec3 import Float3, cross, dot, subtract
from tickcam.render.mesh.cpu.corners import corner_at, corner_indices
from tickcam.render.mesh.cpu.records import Record

# A link is a triangle's number, plus CREASE if shading or texture jumps there. Side n starts at corner n.
UNLINKED, CREASE = -1, 1 << 30

_SMOOTH_COSINE = 0.999
_PROBES_MAX = 32  # Bounds the work for a mesh in which thousands of triangles share a side.
_NO_UVS = np.empty((0, 3, 2), np.float32)


def link_triangles(corners: np.ndarray, normals: np.ndarray, uvs: np.ndarray | None) -> np.ndarray:
    """Return (triangles, 3) int32 links. `corners`, (triangles, 3, 3) float32, loses its minus zeros."""
    corners += 0.0
    links = np.full(3 * len(corners), UNLINKED, np.int32)
    waiting = np.full(1 << (len(links) - 1).bit_length(), UNLINKED, np.int32)
    by_corner = corners.view(np.int32).reshape(-1, 3), normals.reshape(-1, 3)
    _link(*by_corner, (_NO_UVS if uvs is None else uvs).reshape(-1, 2), waiting, links)
    return links.reshape(-1, 3)


@inline
def _end_of(side: int) -> int:
    return side - 2 if side % 3 == 2 else side + 1


@inline
def _place(bits: np.ndarray, corner: int) -> tuple[int, int, int]:
    return bits[corner, 0], bits[corner, 1], bits[corner, 2]


@inline
def _scrambled(place: tuple[int, int, int]) -> int:
    return place[0] * 0x1E3779B97F4A7C15 + place[1] * 0x42B2AE3D27D4EB4F + place[2] * 0x165667B19E3779F9


@inline
def _look_alike(normals: np.ndarray, uvs: np.ndarray, a: int, b: int) -> bool:
    cosine = normals[a, 0] * normals[b, 0] + normals[a, 1] * normals[b, 1] + normals[a, 2] * normals[b, 2]
    return cosine > _SMOOTH_COSINE and (len(uvs) == 0 or (uvs[a, 0] == uvs[b, 0] and uvs[a, 1] == uvs[b, 1]))


@kernel
def _link(
    bits: np.ndarray, normals: np.ndarray, uvs: np.ndarray, waiting: np.ndarray, links: np.ndarray
) -> None:
    """Each side waits in a hash table for one that runs the other way."""
    for side in range(len(links)):
        start, end = _place(bits, side), _place(bits, _end_of(side))
        first_slot = (_scrambled(start) + _scrambled(end)) >> 32
        for probe in range(_PROBES_MAX):
            slot = (first_slot + probe) & (len(waiting) - 1)
            other = waiting[slot]
            if other == UNLINKED:
                waiting[slot] = side
                break
            is_reverse = _place(bits, other) == end and _place(bits, _end_of(other)) == start
            if is_reverse and links[other] == UNLINKED:
                starts_alike = _look_alike(normals, uvs, side, _end_of(other))
                crease = 0 if starts_alike and _look_alike(normals, uvs, _end_of(side), other) else CREASE
                links[side], links[other] = other // 3 + crease, side // 3 + crease
                break


@inline
def _area_normal(mesh: Record, triangle: int) -> Float3:
    a, b, c = corner_indices(mesh, triangle)
    first = corner_at(mesh, a)
    return cross(subtract(corner_at(mesh, b), first), subtract(corner_at(mesh, c), first))


@inline
def _link_in_grid(mesh: Record, triangle: int, side: int) -> int:
    """A lower triangle meets only upper ones, and the reverse."""
    columns, points = mesh.grid_columns, mesh.grid_points
    if triangle < points:
        cell = triangle + (-columns if side == 0 else 1 if side == 1 else 0)
        other = cell + points
    else:
        other = cell = triangle - points + (0 if side == 0 else columns if side == 1 else -1)
    if not 0 <= cell < points - columns or cell % columns == columns - 1:
        return UNLINKED
    own, beside = _area_normal(mesh, triangle), _area_normal(mesh, other)
    is_smooth = dot(own, beside) > _SMOOTH_COSINE * math.sqrt(dot(own, own) * dot(beside, beside))
    return other if is_smooth else other + CREASE


@inline
def link_across(mesh: Record, triangle: int, side: int) -> int:
    if mesh.grid_columns:
        return _link_in_grid(mesh, triangle, side)
    return i64(ints_at(mesh.links)[3 * triangle + side])
