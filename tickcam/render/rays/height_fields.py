"""A height field's tree, whose leaves are blocks of its grid, and the test of a ray against it."""

import itertools

import numpy as np

from tickcam.render.height_grid import BLOCK_COLUMNS, BLOCK_ROWS, HeightGrid
from tickcam.render.kernels.jit import f32, i64, inline
from tickcam.render.kernels.pointers import Pointer, Record, int_pointer
from tickcam.render.kernels.vec3 import Float3
from tickcam.render.rays import bvh, traversal, triangles


def build(grid: HeightGrid) -> bvh.Tree:
    """Return a tree in which each leaf is one int32: the first vertex of its block."""
    starts = grid.block_starts()
    boxes = np.full((len(starts), bvh.BOX_WORDS), np.inf, np.float32)
    for axis, plane in enumerate(grid.vertices):
        for row, column in itertools.product(range(BLOCK_ROWS + 1), range(BLOCK_COLUMNS + 1)):
            values = plane.take(starts + (row * grid.columns + column))
            np.minimum(boxes[:, axis], values, out=boxes[:, axis])
            np.minimum(boxes[:, bvh.HIGH + axis], -values, out=boxes[:, bvh.HIGH + axis])
    layout = bvh.arrange(boxes, 1)
    nodes = bvh.fit(layout, boxes[None])[0]
    return bvh.Tree(nodes, starts[layout.order[layout.leaves[:, 0]]], bvh.bounds_of(nodes))


@inline
def intersect(
    geom: Record, origin: Float3, direction: Float3, limit: float, stack: Pointer
) -> tuple[float, float]:
    """As `triangles.intersect`, for the instance of a height field."""
    nodes, starts, vertices = (
        int_pointer(geom.nodes),
        int_pointer(geom.leaves),
        int_pointer(geom.grid_vertices),
    )
    columns, points = geom.grid_columns, geom.grid_points
    probe, height = traversal.begin(origin, direction, stack)
    ray = triangles.shear(origin, direction, points)
    hit_corners, hit_lane = (0, 0, 0), -1
    while True:
        leaf, height = traversal.next_leaf(nodes, probe, stack, height, limit)
        if leaf == traversal.DONE:
            break
        for group in range(2 * BLOCK_ROWS):
            first = i64(starts[leaf]) + (group >> 1) * columns
            corners = first, first + columns + 1, first + (columns if group & 1 else 1)
            limit, lane = triangles.nearest_of_eight(vertices, corners, ray, limit)
            if lane >= 0:
                hit_corners, hit_lane = corners, lane
    if hit_lane < 0:
        return f32(np.inf), f32(0)
    return limit, triangles.incidence_cosine(vertices, hit_corners, points, hit_lane, direction)
