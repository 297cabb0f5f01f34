"""A height field's tree, whose leaves are blocks of its grid, and the test of a ray against it."""

import itertools

import numpy as np

from tickcam.render.height_grid import BLOCK_COLUMNS, BLOCK_ROWS, HeightGrid
from tickcam.render.jit import f32, i64, inline
from tickcam.render.rays import tree, triangles, walk
from tickcam.render.rays.memory import Pointer, Record, words_at
from tickcam.render.triples import Triple


def build(grid: HeightGrid) -> tree.Tree:
    """Return a tree in which each leaf is one int32: the first vertex of its block."""
    starts = grid.block_starts()
    boxes = np.full((len(starts), tree.BOX_WORDS), np.inf, np.float32)
    for axis, plane in enumerate(grid.vertices):
        for row, column in itertools.product(range(BLOCK_ROWS + 1), range(BLOCK_COLUMNS + 1)):
            values = plane.take(starts + (row * grid.columns + column))
            np.minimum(boxes[:, axis], values, out=boxes[:, axis])
            np.minimum(boxes[:, tree.HIGH + axis], -values, out=boxes[:, tree.HIGH + axis])
    layout = tree.arrange(boxes, 1)
    nodes = tree.fit(layout, boxes[None])[0]
    return tree.Tree(nodes, starts[layout.order[layout.leaves[:, 0]]], tree.bounds_of(nodes))


@inline
def intersect(
    geom: Record, origin: Triple, direction: Triple, limit: float, stack: Pointer
) -> tuple[float, float]:
    """As `triangles.intersect`, for the instance of a height field."""
    nodes, starts, vertices = words_at(geom.nodes), words_at(geom.leaves), words_at(geom.grid_vertices)
    columns, points = geom.grid_columns, geom.grid_points
    probe, height = walk.begin(origin, direction, stack)
    ray = triangles.shear(origin, direction, points)
    hit_corners, hit_lane = (0, 0, 0), -1
    while True:
        leaf, height = walk.next_leaf(nodes, probe, stack, height, limit)
        if leaf == walk.DONE:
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
