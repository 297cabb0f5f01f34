"""Polygon meshes: their triangulation, and their smooth normals."""

from dataclasses import dataclass

import numpy as np

from tickcam.errors import SceneError

# Ear clipping takes time in the square of this.
CONCAVE_CORNERS_MAX = 5000


@dataclass(frozen=True)
class Polygons:
    """A *corner* is one use of a point by a polygon, which USD calls a face-vertex."""

    points: np.ndarray  # (P, 3)
    counts: np.ndarray  # (F,) corners of each polygon.
    indices: np.ndarray  # (C,) the point of each corner, polygon after polygon.


def triangulate(polygons: Polygons) -> tuple[np.ndarray, np.ndarray]:
    """Return the (T, 3) corners of each triangle, wound as its polygon is, and the (T,) polygons."""
    starts = np.cumsum(polygons.counts) - polygons.counts
    sizes = np.maximum(polygons.counts - 2, 0)
    firsts = np.cumsum(sizes) - sizes
    owners = np.repeat(np.arange(len(sizes)), sizes)
    seconds = starts[owners] + 1 + np.arange(len(owners)) - firsts[owners]
    corners = np.column_stack([starts[owners], seconds, seconds + 1])
    # A fan covers its polygon unless some of its triangles face backwards.
    areas = _area_vectors(polygons.points[polygons.indices[corners]])
    normals = _sum_by(owners, areas, len(sizes))
    concave = np.unique(owners[np.einsum("ij,ij->i", areas, normals[owners]) < 0])
    # A concave quad needs only its other diagonal.
    quads = concave[sizes[concave] == 2]
    corners[firsts[quads]] = starts[quads, None] + (1, 2, 3)
    corners[firsts[quads] + 1] = starts[quads, None] + (1, 3, 0)
    for polygon in concave[sizes[concave] > 2].tolist():
        outline = polygons.points[polygons.indices[starts[polygon] :][: polygons.counts[polygon]]]
        corners[firsts[polygon] :][: sizes[polygon]] = starts[polygon] + _clip_ears(outline, normals[polygon])
    return corners, owners


def smooth_normals(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Return (P, 3) normals, not of unit length, from (T, 3) indices of points."""
    return _sum_by(triangles.ravel(), _area_vectors(points[triangles]).repeat(3, axis=0), len(points))


def flat_normals(points: np.ndarray, triangles: np.ndarray, owners: np.ndarray) -> np.ndarray:
    """Return each polygon's normal, not of unit length."""
    return _sum_by(owners, _area_vectors(points[triangles]), owners.max() + 1)


def _area_vectors(triangles: np.ndarray) -> np.ndarray:
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0])


def _sum_by(groups: np.ndarray, vectors: np.ndarray, count: int) -> np.ndarray:
    return np.column_stack([np.bincount(groups, column, count) for column in vectors.T])


def _clip_ears(outline: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Return the (N - 2, 3) triangles of a polygon of (N, 3) points."""
    if len(outline) > CONCAVE_CORNERS_MAX:
        raise SceneError(
            f"a concave polygon has {len(outline):,} corners, and the limit is {CONCAVE_CORNERS_MAX:,}. "
            "Export it as triangles."
        )
    # Project it so that it runs anticlockwise. As complex numbers, a cross product is one multiplication.
    axis = int(np.abs(normal).argmax())
    flat = outline[:, (axis + 1) % 3] + 1j * np.sign(normal[axis]) * outline[:, (axis + 2) % 3]
    remaining = list(range(len(outline)))
    triangles = []
    position = 0
    misses = 0
    while len(remaining) > 2:
        ear = [remaining[(position + step) % len(remaining)] for step in (-1, 0, 1)]
        # A polygon that crosses itself may have no ear left. Then the rest is cut as it comes.
        if misses > len(remaining) or _is_ear(flat, *flat[ear]):
            triangles.append(ear)
            remaining.remove(ear[1])
            misses = misses if misses > len(remaining) + 1 else 0
            position = (position - 1) % len(remaining)
        else:
            misses += 1
            position = (position + 1) % len(remaining)
    return np.array(triangles)


def _is_ear(points: np.ndarray, a: complex, b: complex, c: complex) -> bool:
    turn = ((b - a).conjugate() * (c - b)).imag
    if turn <= 0:
        return turn == 0  # A corner on a straight edge can go.
    # An outline that is joined to a hole's passes through some points twice.
    inside = (points != a) & (points != b) & (points != c)
    for start, end in ((a, b), (b, c), (c, a)):
        inside &= ((end - start).conjugate() * (points - start)).imag >= 0
    return not inside.any()
