"""The kernel that finds each ray's first primitive or mesh."""

from typing import Any, NamedTuple

import numpy as np

from tickcam.render import primitives
from tickcam.render.backend import DEPTH_TIE, NOTHING
from tickcam.render.kernels.jit import f32, i64, inline, kernel
from tickcam.render.kernels.pointers import Pointer, Record, borrow, int_pointer, stack_alloc
from tickcam.render.kernels.threads import next_task
from tickcam.render.kernels.vec3 import Float3, as_vec3, dot
from tickcam.render.rays import height_fields, traversal, triangles
from tickcam.render.rays.motion import Rays, Shot, Tracks, fire, seen_from
from tickcam.render.rays.ray_batch import RAYS_PER_TASK, RayHits
from tickcam.render.rays.tlas import TREE, Stage, nodes_at
from tickcam.render.rays.traversal import STACK_MAX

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
    geom: Record, index: Any, shape: int, origin: Float3, direction: Float3, best: _Nearest
) -> _Nearest:
    size = as_vec3(geom.size)
    range_m = primitives.intersect(shape, size, origin, direction, f32(0))
    if range_m < _tie_limit(best):
        normal = primitives.normal_at(shape, size, primitives.point_at(origin, direction, range_m))
        return _merged(best, geom, index, range_m, abs(dot(normal, direction)))
    return best


@inline
def _try_mesh(
    geom: Record, index: Any, origin: Float3, direction: Float3, best: _Nearest, stack: Pointer
) -> _Nearest:
    if geom.grid_columns:
        range_m, cosine = height_fields.intersect(geom, origin, direction, _tie_limit(best), stack)
    else:
        nodes, leaves = int_pointer(geom.nodes), int_pointer(geom.leaves)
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
        probe, height = traversal.begin(shot.origin, shot.direction, outer)
        while True:
            leaf, height = traversal.next_leaf(nodes, probe, outer, height, _tie_limit(best))
            if leaf == traversal.DONE:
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
def cast(counter: np.ndarray, rays: Rays, tracks: Tracks, stage: Stage, hits: RayHits) -> None:
    """Record each ray's first geom, where that is nearer than the range that it has so far."""
    rays, tracks, stage, hits = borrow((rays, tracks, stage, hits))
    stacks = stack_alloc(np.int64, STACK_MAX), stack_alloc(np.int64, STACK_MAX)
    knot = 0
    while True:
        start = next_task(counter) * RAYS_PER_TASK
        if start >= len(hits.ranges_m):
            break
        for index in range(start, min(start + RAYS_PER_TASK, len(hits.ranges_m))):
            shot = fire(rays, index, tracks, knot)
            knot, row = shot.knot, np.uint64(index)
            best = _trace(shot, stage, tracks.steps, hits.ranges_m[row], stacks)
            hits.ranges_m[row], hits.objects[row], hits.intensity[row], _ = best
