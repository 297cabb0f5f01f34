"""The kernel that finds each ray's first primitive or mesh."""

from typing import Any, NamedTuple

import numpy as np

from tickcam.render import primitives
from tickcam.render.addresses import borrow
from tickcam.render.backend import NOTHING
from tickcam.render.jit import f32, inline, kernel
from tickcam.render.rays import triangles, walk
from tickcam.render.rays.hits import RAYS_PER_TASK, Hits
from tickcam.render.rays.instances import TREE, Stage, nodes_at
from tickcam.render.rays.memory import Pointer, Record, scratch, words_at
from tickcam.render.rays.motion import Rays, Shot, Tracks, fire, seen_from
from tickcam.render.rays.walk import STACK_MAX
from tickcam.render.threads import claim
from tickcam.render.triples import Triple, dot, triple

_NO_OBJECT: Any = np.int32(NOTHING)  # Of the same width as the objects that replace it.


class _Nearest(NamedTuple):
    range_m: float
    object: int
    intensity: float


@inline
def _lit(geom: Record, range_m: float, cosine: float) -> _Nearest:
    albedo = geom.albedo[0] + geom.albedo[1] + geom.albedo[2]
    return _Nearest(range_m, geom.object, albedo * cosine)


@inline
def _try_primitive(geom: Record, shape: int, origin: Triple, direction: Triple, best: _Nearest) -> _Nearest:
    size = triple(geom.size)
    range_m = primitives.intersect(shape, size, origin, direction, f32(0))
    if range_m < best.range_m:
        normal = primitives.normal_at(shape, size, primitives.point_at(origin, direction, range_m))
        return _lit(geom, range_m, abs(dot(normal, direction)))
    return best


@inline
def _try_mesh(geom: Record, origin: Triple, direction: Triple, best: _Nearest, stack: Pointer) -> _Nearest:
    nodes, leaves = words_at(geom.nodes), words_at(geom.leaves)
    range_m, cosine = triangles.intersect(nodes, leaves, origin, direction, best.range_m, stack)
    return _lit(geom, range_m, cosine) if range_m < best.range_m else best


@inline
def _trace(shot: Shot, stage: Stage, steps: np.ndarray, limit: float, stacks: Pointer) -> _Nearest:
    best = _Nearest(limit, _NO_OBJECT, f32(0))
    for place in range(len(stage.endless)):
        index = np.uint32(stage.endless[place])
        origin, direction = seen_from(stage.links[index], shot, steps)
        best = _try_primitive(stage.instances[index], primitives.PLANE, origin, direction, best)
    if len(stage.nodes):
        nodes, (outer, inner) = nodes_at(stage, shot), stacks
        probe, height = walk.begin(shot.origin, shot.direction, outer)
        while True:
            leaf, height = walk.next_leaf(nodes, probe, outer, height, best.range_m)
            if leaf == walk.DONE:
                break
            index = np.uint32(stage.of_leaf[leaf])
            geom = stage.instances[index]
            origin, direction = seen_from(stage.links[index], shot, steps)
            if geom.shape == TREE:
                best = _try_mesh(geom, origin, direction, best, inner)
            else:
                best = _try_primitive(geom, geom.shape, origin, direction, best)
    return best


@kernel
def cast(counter: np.ndarray, rays: Rays, tracks: Tracks, stage: Stage, hits: Hits) -> None:
    """Record each ray's first geom, where that is nearer than the range that it has so far."""
    rays, tracks, stage, hits = borrow((rays, tracks, stage, hits))
    stacks = scratch(np.int64, STACK_MAX), scratch(np.int64, STACK_MAX)
    knot = 0
    while True:
        start = claim(counter) * RAYS_PER_TASK
        if start >= len(hits.ranges_m):
            break
        for index in range(start, min(start + RAYS_PER_TASK, len(hits.ranges_m))):
            shot = fire(rays, index, tracks, knot)
            knot, row = shot.knot, np.uint64(index)
            best = _trace(shot, stage, tracks.steps, hits.ranges_m[row], stacks)
            hits.ranges_m[row], hits.objects[row], hits.intensity[row] = best
