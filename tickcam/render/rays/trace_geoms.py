"""The closest-hit kernel for primitives, meshes, height fields and splats' surfaces."""

from typing import Any, NamedTuple

import numpy as np

from tickcam.render import primitives
from tickcam.render.backend import DEPTH_TIE, NOTHING
from tickcam.render.kernels.jit import f32, i64, inline, kernel
from tickcam.render.kernels.pointers import Pointer, Record, borrow, stack_alloc
from tickcam.render.kernels.threads import next_task
from tickcam.render.kernels.vec3 import Float3, add_scaled, as_vec3, dot
from tickcam.render.rays import traversal, triangles
from tickcam.render.rays.motion import MotionKeys
from tickcam.render.rays.ray_batch import RAYS_PER_TASK, RayBatch, RayHits, TimedRay, load_ray, to_local_frame
from tickcam.render.rays.tlas import BVH_SHAPE, Tlas, nodes_at
from tickcam.render.rays.traversal import STACK_MAX

_NO_OBJECT: Any = np.int32(NOTHING)  # int32, as are the objects that replace it.
_NO_INSTANCE = 1 << 32  # Above every index, so that no instance wins a tie with a ray's initial range.


class _ClosestHit(NamedTuple):
    range_m: float
    object: int
    intensity: float
    instance: int


@inline
def _tie_limit(best: _ClosestHit) -> float:
    """Return the range from which a hit is neither nearer than the best nor tied with it."""
    return best.range_m * DEPTH_TIE


@inline
def _merge_hit(best: _ClosestHit, geom: Record, index: Any, range_m: float, intensity: float) -> _ClosestHit:
    """Merge a hit under the tie limit. Hits come in any order, and the last instance wins a tie."""
    nearest_m = min(range_m, best.range_m)
    is_first = best.instance == _NO_INSTANCE and range_m < best.range_m
    if is_first or index > best.instance or range_m * DEPTH_TIE < best.range_m:
        return _ClosestHit(nearest_m, geom.object, intensity, i64(index))
    return _ClosestHit(nearest_m, best.object, best.intensity, best.instance)


@inline
def _test_primitive(
    geom: Record, index: Any, shape: int, origin: Float3, direction: Float3, best: _ClosestHit
) -> _ClosestHit:
    size = as_vec3(geom.size)
    range_m = primitives.intersect(shape, size, origin, direction, f32(0))
    if range_m < _tie_limit(best):
        normal = primitives.normal_at(shape, size, add_scaled(origin, direction, range_m))
        intensity = triangles.uniform_albedo(geom) * abs(dot(normal, direction))
        return _merge_hit(best, geom, index, range_m, intensity)
    return best


@inline
def _test_triangles(
    geom: Record, index: Any, origin: Float3, direction: Float3, best: _ClosestHit, stack: Pointer
) -> _ClosestHit:
    limit = _tie_limit(best)
    if geom.grid_columns:
        range_m, intensity = triangles.intersect_height_field(geom, origin, direction, limit, stack)
    else:
        range_m, intensity = triangles.intersect_mesh(geom, origin, direction, limit, stack)
    return _merge_hit(best, geom, index, range_m, intensity) if range_m < limit else best


@inline
def _trace_ray(
    ray: TimedRay, tlas: Tlas, segments: np.ndarray, limit: float, tlas_stack: Pointer, mesh_stack: Pointer
) -> _ClosestHit:
    best = _ClosestHit(limit, _NO_OBJECT, f32(0), i64(_NO_INSTANCE))
    for n in range(len(tlas.unbounded)):
        index = np.uint32(tlas.unbounded[n])
        origin, direction = to_local_frame(tlas.to_local[index], ray, segments)
        best = _test_primitive(tlas.instances[index], index, primitives.PLANE, origin, direction, best)
    if len(tlas.nodes):
        nodes = nodes_at(tlas, ray)
        slab_ray, size = traversal.begin(ray.origin, ray.direction, tlas_stack)
        while True:
            leaf, size = traversal.next_leaf(nodes, slab_ray, tlas_stack, size, _tie_limit(best))
            if leaf == traversal.DONE:
                break
            index = np.uint32(tlas.instance_of_leaf[leaf])
            geom = tlas.instances[index]
            origin, direction = to_local_frame(tlas.to_local[index], ray, segments)
            if geom.shape == BVH_SHAPE:
                best = _test_triangles(geom, index, origin, direction, best, mesh_stack)
            else:
                best = _test_primitive(geom, index, geom.shape, origin, direction, best)
    return best


@kernel
def trace_geoms(counter: np.ndarray, rays: RayBatch, keys: MotionKeys, tlas: Tlas, hits: RayHits) -> None:
    """Record each ray's closest geom within the range that `hits` holds for it."""
    rays, keys, tlas, hits = borrow((rays, keys, tlas, hits))
    tlas_stack = stack_alloc(np.int64, STACK_MAX)
    mesh_stack = stack_alloc(np.int64, STACK_MAX)
    key = 0
    while True:
        start = next_task(counter) * RAYS_PER_TASK
        if start >= len(hits.ranges_m):
            break
        for index in range(start, min(start + RAYS_PER_TASK, len(hits.ranges_m))):
            ray = load_ray(rays, index, keys, key)
            key = ray.key
            row = np.uint64(index)
            best = _trace_ray(ray, tlas, keys.segments, hits.ranges_m[row], tlas_stack, mesh_stack)
            hits.ranges_m[row], hits.objects[row], hits.intensity[row], _ = best
