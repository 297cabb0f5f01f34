"""Surface nets: a quad across each grid edge from a solid node to a free one, and a vertex in each cell."""

from typing import NamedTuple

import numpy as np

from tickcam.render.kernels.jit import i64, kernel
from tickcam.render.kernels.pointers import borrow
from tickcam.render.surface.dexels import COLUMN_AXES, ROW_AXES, Dexels, nearest_crossing

# How far a crossing may lie before and behind an edge's middle. A slanted sheet lies deep within its nodes.
_HEIGHT_MAX = 1.3
_DEPTH_MAX = 2.0


class QuadMesh(NamedTuple):
    """In the grid's frame."""

    corners: np.ndarray  # (quads, 4) int32 vertices, anticlockwise from the free node.
    nodes: np.ndarray  # (quads,) int32: the flat index of the solid node.
    axes: np.ndarray  # (quads,) int8: that of the edge.
    signs: np.ndarray  # (quads,) int8: 1 if the free node follows the solid one, or else -1.
    points: np.ndarray  # (quads, 3) float32: the crossing on the edge's line, or else the edge's middle.
    thicknesses: np.ndarray  # (quads,) float32: the crossing's, or -1 where there is none.
    gaussians: np.ndarray  # (quads,) int32: the crossing's, or 0.


def surface_net(solid: np.ndarray, dexels: Dexels) -> tuple[QuadMesh, int]:
    """Return the quads and the number of their vertices. The grid's outer nodes must be free."""
    nodes = solid.reshape(-1)
    count = sum(np.count_nonzero(nodes[stride:] != nodes[:-stride]) for stride in solid.strides)
    quads = QuadMesh(
        corners=np.empty((count, 4), np.int32),
        nodes=np.empty(count, np.int32),
        gaussians=np.zeros(count, np.int32),
        axes=np.empty(count, np.int8),
        signs=np.empty(count, np.int8),
        points=np.empty((count, 3), np.float32),
        thicknesses=np.empty(count, np.float32),
    )
    return quads, _write_quads(solid, dexels, quads)


@kernel
def _write_quads(solid: np.ndarray, dexels: Dexels, quads: QuadMesh) -> int:
    dexels, quads = borrow((dexels, quads))
    cells = np.full((2, solid.shape[1], solid.shape[2]), -1, np.int32)  # The vertices of two layers.
    vertices = 0
    quad = 0
    for x in range(1, solid.shape[0] - 1):
        cells[x & 1] = -1
        for y in range(1, solid.shape[1] - 1):
            for z in range(1, solid.shape[2] - 1):
                here = solid[x, y, z]
                following = solid[x + 1, y, z], solid[x, y + 1, z], solid[x, y, z + 1]
                if (following[0] == here) & (following[1] == here) & (following[2] == here):
                    continue
                node = x, y, z
                for axis in range(3):
                    if following[axis] == here:
                        continue
                    sign = i64(1 if here else -1)
                    for corner in range(4):
                        turn = corner if here else 3 - corner
                        # How far the cell lies behind the node, along the edge's axis and the two after it.
                        behind = i64(0), i64(turn == 0 or turn == 3), i64(turn < 2)
                        cell = (
                            x - behind[-axis % 3] & 1,
                            y - behind[(1 - axis) % 3],
                            z - behind[(2 - axis) % 3],
                        )
                        if cells[cell] < 0:
                            cells[cell] = vertices
                            vertices += 1
                        quads.corners[quad, corner] = cells[cell]
                    position = node[axis] + 0.5
                    row = node[ROW_AXES[axis]]
                    found = nearest_crossing(dexels, axis, row, node[COLUMN_AXES[axis]], position, sign)
                    quads.thicknesses[quad] = -1
                    if -_DEPTH_MAX < sign * (found.position - position) < _HEIGHT_MAX:
                        position = found.position
                        quads.thicknesses[quad] = found.thickness
                        quads.gaussians[quad] = found.gaussian
                    for each in range(3):
                        quads.points[quad, each] = position if each == axis else node[each]
                    index = (x * solid.shape[1] + y) * solid.shape[2] + z
                    quads.nodes[quad] = index if here else index + solid.strides[axis]
                    quads.axes[quad] = axis
                    quads.signs[quad] = sign
                    quad += 1
    return vertices


@kernel
def vertex_means(corners: np.ndarray, values: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """Return for each vertex the weighted mean of its quads' rows of float32 values."""
    sums = np.zeros((count, values.shape[1]), np.float32)
    totals = np.zeros(count, np.float32)
    for quad in range(len(corners)):
        for corner in range(4):
            vertex = corners[quad, corner]
            totals[vertex] += weights[quad]
            for column in range(values.shape[1]):
                sums[vertex, column] += weights[quad] * values[quad, column]
    for vertex in range(count):
        for column in range(values.shape[1]):
            sums[vertex, column] /= totals[vertex]
    return sums


@kernel
def quad_means(corners: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return for each quad the mean of its vertices' rows of float32 values."""
    means = np.zeros((len(corners), values.shape[1]), np.float32)
    for quad in range(len(corners)):
        for corner in range(4):
            for column in range(values.shape[1]):
                means[quad, column] += values[corners[quad, corner], column] / 4
    return means


def smoothed(quads: QuadMesh, vertex_count: int, values: np.ndarray, rounds: int) -> np.ndarray:
    """Diffuse (quads, columns) float32 values over the mesh, by about a voxel in each round."""
    weights = np.ones(len(values), np.float32)
    for _ in range(rounds):
        values = quad_means(quads.corners, vertex_means(quads.corners, values, weights, vertex_count))
    return values


@kernel
def incidence(corners: np.ndarray, vertex_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the polygons at each vertex, in compressed sparse rows: the rows' starts, and their items."""
    starts = np.zeros(vertex_count + 2, np.int32)
    for polygon in range(len(corners)):
        for corner in range(corners.shape[1]):
            starts[corners[polygon, corner] + 2] += 1
    for vertex in range(2, len(starts)):
        starts[vertex] += starts[vertex - 1]
    polygons = np.empty(corners.size, np.int32)
    for polygon in range(len(corners)):
        for corner in range(corners.shape[1]):
            vertex = corners[polygon, corner]
            polygons[starts[vertex + 1]] = polygon
            starts[vertex + 1] += 1
    return starts, polygons
