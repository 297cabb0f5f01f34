"""The kernel that finds each ray's first primitive or mesh."""

from typing import Any, NamedTuple

import numpy as np

from tickcam.render import primitives
from tickcam.render.addresses import borrow
from tickcam.render.backend import DEPTH_TIE, NOTHING
from tickcam.render.jit import f32, i64, inline, kernel
from tickcam.render.rays import height_fields, triangles, walk
from tickcam.render.rays.hits import RAYS_PER_TASK, Hits
from tickcam.render.rays.instances import TREE, Stage, nodes_at
from tickcam.render.rays.memory import Pointer, Record, scratch, words_at
from tickcam.render.rays.motion import Rays, Shot, Tracks, fire, seen_from
from tickcam.render.rays.walk import STACK_MAX
from tickcam.render.threads import claim
from tickcam.render.triples import Triple, dot, triple

_NO_OBJECT: Any = np.int32(NOTHING)  # Of the same width as the objects that replace it.
_NO_INSTANCE = 1 << 32  # After every instance, so that none wins a tie with the range that a ray starts from.


class _Nearest(NamedTuple):
    range_m: float
    object: int
    intensity: float
    instance: int


@inline
def _tie_limit(best: _Nearest) -> float:
    """Return the range beyond which a hit changes nothing."""
    return best.range_m * DEPTH_TIE


@inline
def _merged(best: _Nearest, geom: Record, index: Any, range_m: float, cosine: float) -> _Nearest:
    """Take in a hit within the tie limit. The tree gives any order, and the last instance wins a tie."""
    nearest_m = min(range_m, best.range_m)
    is_first = best.instance == _NO_INSTANCE and range_m < best.range_m
    if is_first or index > best.instance or range_m * DEPTH_TIE < best.range_m:
        albedo = geom.albedo[0] + geom.albedo[1] + geom.albedo[2]
        return _Nearest(nearest_m, geom.object, albedo * cosine, i64(index))
    return _Nearest(nearest_m, best.object, best.intensity, best.instance)


@inline
def _try_primitive(
    geom: Record, index: Any, shape: int, origin: Triple, direction: Triple, best: _Nearest
) -> _Nearest:
    size = triple(geom.size)
    range_m = primitives.intersect(shape, size, origin, direction, f32(0))
    if range_m < _tie_limit(best):
        normal = primitives.normal_at(shape, size, primitives.point_at(origin, direction, range_m))
        return _merged(best, geom, index, range_m, abs(dot(normal, direction)))
    return best


@inline
def _try_mesh(
    geom: Record, index: Any, origin: Triple, direction: Triple, best: _Nearest, stack: Pointer
) -> _Nearest:
    if geom.grid_columns:
        range_m, cosine = height_fields.intersect(geom, origin, direction, _tie_limit(best), stack)
    else:
        nodes, leaves = words_at(geom.nodes), words_at(geom.leaves)
        range_m, cosine = triangles.intersect(nodes, leaves, origin, direction, _tie_limit(best), stack)
    return _merged(best, geom, index, range_m, cosine) if range_m < _tie_limit(best) else best


@inline
def _trace(shot: Shot, stage: Stage, steps: np.ndarray, limit: float, stacks: Pointer) -> _Nearest:
    best = _Nearest(limit, _NO_OBJECT, f32(0), i64(_NO_INSTANCE))
    for place in range(len(stage.endless)):
        index = np.uint32(stage.endless[place])
        origin, direction = seen_from(stage.links[index], shot, steps)
        best = _try_primitive(stage.instances[index], index, primitives.PLANE, origin, direction, best)
    if len(stage.nodes):
        nodes, (outer, inner) = nodes_at(stage, shot), stacks
        probe, height = walk.begin(shot.origin, shot.direction, outer)
        while True:
            leaf, height = walk.next_leaf(nodes, probe, outer, height, _tie_limit(best))
            if leaf == walk.DONE:
                break
            index = np.uint32(stage.of_leaf[leaf])
            geom = stage.instances[index]
            origin, direction = seen_from(stage.links[index], shot, steps)
            if geom.shape == TREE:
                best = _try_mesh(geom, index, origin, direction, best, inner)
            else:
                best = _try_primitive(geom, index, geom.shape, origin, direction, best)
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
            hits.ranges_m[row], hits.objects[row], hits.intensity[row], _ = best
