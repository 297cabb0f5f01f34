"""Support points of geoms, and the distance from a box to one by GJK.

`mj_geomDistance` is not used: in MuJoCo 3.3.7 it gives 0 for boxes that are apart but level with each other,
and wrong directions for cylinders and capsules.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import mujoco
import numpy as np

Support = Callable[[np.ndarray], np.ndarray]  # From a direction to a shape's furthest point along it.

_TOLERANCE_M = 1e-6
_ITERATIONS_MAX = 40  # Flat shapes take about five, and round ones up to twenty.
_DEGENERATE = 1e-12  # As the squared sine of an angle between a simplex's edges.
_TYPE = mujoco.mjtGeom


class Clearance(NamedTuple):
    """Between a box and one geom."""

    distance_m: float  # Negative where they overlap.
    point: np.ndarray  # The box's nearest point.
    normal: np.ndarray  # The unit direction in which the box would get nearer or deeper.


def geom_support(model: mujoco.MjModel, geom: int) -> Support:
    """Return it in the geom's frame. A mesh counts as its convex hull, as it does in MuJoCo's contacts."""
    size = model.geom_size[geom]
    up = np.array([0, 0, size[1]])
    match model.geom_type[geom]:
        case _TYPE.mjGEOM_SPHERE.value:
            return lambda direction: size[0] * _unit(direction)
        case _TYPE.mjGEOM_CAPSULE.value:
            return lambda direction: size[0] * _unit(direction) + np.copysign(up, direction)
        case _TYPE.mjGEOM_CYLINDER.value:
            return lambda direction: size[0] * _unit(direction * (1, 1, 0)) + np.copysign(up, direction)
        case _TYPE.mjGEOM_ELLIPSOID.value:
            return lambda direction: size * _unit(direction * size)
        case _TYPE.mjGEOM_BOX.value:
            return lambda direction: np.copysign(size, direction)
        case _TYPE.mjGEOM_MESH.value | _TYPE.mjGEOM_SDF.value:
            mesh = model.geom_dataid[geom]
            vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
            return lambda direction: vertices[np.argmax(vertices @ direction)]
    center, half_sizes_m = model.geom_aabb[geom].reshape(2, 3)
    return lambda direction: center + np.copysign(half_sizes_m, direction)


def plane_clearance(half_sizes_m: np.ndarray, position: np.ndarray, R_box_plane: np.ndarray) -> Clearance:
    """All is in the box's frame."""
    normal = -R_box_plane[:, 2]
    point = np.copysign(half_sizes_m, normal)
    return Clearance(float(normal @ (position - point)), point, normal)


def convex_clearance(
    half_sizes_m: np.ndarray, support: Support, position: np.ndarray, R_box_geom: np.ndarray, reach_m: float
) -> Clearance | None:
    """Return None for a geom that is out of reach. All but `support` is in the box's frame."""

    def nearest_pair(normal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the box's furthest point along a direction, and from there to the geom's nearest."""
        point = np.copysign(half_sizes_m, normal)
        return point, position + R_box_geom @ support(-normal @ R_box_geom) - point

    point, gap = nearest_pair(position)
    points = [point]
    simplex = [gap]
    weights: Sequence[float] = (1.0,)
    for _ in range(_ITERATIONS_MAX):
        distance_m = math.hypot(*gap.tolist())
        if distance_m <= _TOLERANCE_M:
            # They overlap. The way out is taken to be along an axis of one of them.
            axes = np.vstack([np.eye(3), R_box_geom.T])
            pairs = [(normal, *nearest_pair(normal)) for normal in (*axes, *-axes)]
            normal, point, gap = max(pairs, key=lambda each: each[0] @ each[2])
            return Clearance(min(float(normal @ gap), 0.0), point, normal)
        point, vertex = nearest_pair(gap)
        least_m = float(vertex @ gap) / distance_m
        if least_m >= reach_m:
            return None
        if distance_m - least_m <= _TOLERANCE_M:
            break
        simplex.append(vertex)
        points.append(point)
        kept, weights = _nearest_face([each.tolist() for each in simplex])
        simplex = [simplex[each] for each in kept]
        points = [points[each] for each in kept]
        gap = np.dot(weights, simplex) if len(kept) < 4 else np.zeros(3)
    return Clearance(math.hypot(*gap.tolist()), np.dot(weights, points), _unit(gap))


def _nearest_face(simplex: list[list[float]]) -> tuple[tuple[int, ...], Sequence[float]]:
    """Return the corners of the face that is nearest the origin, and the weights of its nearest point.

    The last corner is the newest, and so is one of them. Python's floats are faster here than NumPy.
    """
    *others, (x, y, z) = simplex
    edges = [(a - x, b - y, c - z) for a, b, c in others]
    gram = [[a * d + b * e + c * f for d, e, f in edges] for a, b, c in edges]
    pulls = [-(a * x + b * y + c * z) for a, b, c in edges]
    best: tuple[float, tuple[int, ...], list[float]] = (0.0, (), [])
    for count in range(1, len(edges) + 1):
        for chosen in itertools.combinations(range(len(edges)), count):
            shares = _solve([[gram[i][j] for j in chosen] + [pulls[i]] for i in chosen])
            if shares and min(shares) > 0 and sum(shares) < 1:
                # How much the squared distance falls from that of the last corner.
                gain = sum(share * pulls[i] for share, i in zip(shares, chosen, strict=True))
                best = max(best, (gain, chosen, shares))
    _, chosen, shares = best
    return (*chosen, len(edges)), [*shares, 1 - sum(shares)]


def _solve(rows: list[list[float]]) -> list[float] | None:
    """Solve by Gauss-Jordan elimination, given the augmented matrix. Return None if it is singular."""
    diagonal = [row[i] for i, row in enumerate(rows)]
    for i in range(len(rows)):
        pivot = rows[i][i]
        if pivot <= _DEGENERATE * diagonal[i]:
            return None
        scaled = [each / pivot for each in rows[i]]
        rows = [[a - row[i] * b for a, b in zip(row, scaled, strict=True)] for row in rows]
        rows[i] = scaled
    return [row[-1] for row in rows]


def _unit(vector: np.ndarray) -> np.ndarray:
    return vector / (math.hypot(*vector.tolist()) or 1.0)
