"""The kernel that finds where each ray's transmittance through the unfused Gaussians falls to one half.

As in a camera, Gaussians are composited in order of their means' depth. A BVH yields them only roughly in
that order, and splats may overlap. So each ray keeps a k-buffer: the Gaussians hit so far, sorted by depth,
up to the one that takes the transmittance to one half. A box whose means all lie behind that one is skipped.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import Pointer, borrow, int_pointer, stack_alloc
from tickcam.render.kernels.simd import LANES
from tickcam.render.kernels.threads import next_task
from tickcam.render.kernels.vec3 import Float3, as_vec3
from tickcam.render.rays import gaussians, traversal
from tickcam.render.rays.motion import MotionKeys
from tickcam.render.rays.ray_batch import RAYS_PER_TASK, RayBatch, RayHits, TimedRay, load_ray, to_local_frame
from tickcam.render.rays.tlas import Tlas, nodes_at
from tickcam.render.rays.traversal import STACK_MAX

_HALF = f32(0.5)
_NO_SURFACE = f32(1e30)
# As many of the faintest Gaussians as halve the light, with room for one being inserted and for rounding.
_CAPACITY = math.ceil(math.log(0.5) / math.log(1 - gaussians.ALPHA_MIN)) + 8


class _KBuffer(NamedTuple):
    depths_m: Pointer
    transmittances: Pointer  # 1 - alpha of each Gaussian.
    ids: Pointer  # The instance in the high 32 bits, and leaf * LANES + lane in the low.


class _RayState(NamedTuple):
    entries: int  # In the k-buffer.
    transmittance: float  # Through all of them.
    surface_depth_m: float  # The last entry's, once the transmittance is down to one half; or _NO_SURFACE.
    clip_m: float
    limit_m: float  # The range of the ray's closest geom, or else its greatest range.


@inline
def _insert(buffer: _KBuffer, state: _RayState, depth_m: float, passed: float, gaussian_id: int) -> _RayState:
    """Insert a Gaussian that passes this fraction of the light, and drop those behind the surface."""
    slot = state.entries
    while slot > 0 and buffer.depths_m[slot - 1] > depth_m:
        buffer.depths_m[slot] = buffer.depths_m[slot - 1]
        buffer.transmittances[slot] = buffer.transmittances[slot - 1]
        buffer.ids[slot] = buffer.ids[slot - 1]
        slot -= 1
    buffer.depths_m[slot] = depth_m
    buffer.transmittances[slot] = passed
    buffer.ids[slot] = gaussian_id
    last = state.entries
    transmittance = state.transmittance * passed
    if transmittance > _HALF:
        entries = min(last + 1, _CAPACITY - 1)
        return _RayState(entries, transmittance, state.surface_depth_m, state.clip_m, state.limit_m)
    while last > 0 and transmittance <= _HALF * buffer.transmittances[last]:
        transmittance /= buffer.transmittances[last]
        last -= 1
    entries = min(last + 1, _CAPACITY - 1)
    return _RayState(entries, transmittance, buffer.depths_m[last], state.clip_m, state.limit_m)


@inline
def _trace_instance(
    tlas: Tlas,
    index: int,
    origin: Float3,
    direction: Float3,
    state: _RayState,
    buffer: _KBuffer,
    stack: Pointer,
) -> _RayState:
    nodes = int_pointer(tlas.instances[index].nodes)
    leaves = int_pointer(tlas.instances[index].leaves)
    slab_ray, size = traversal.begin(origin, direction, stack)
    axis = traversal.depth_axis(origin, direction)
    while True:
        leaf, size = traversal.next_leaf_by_centers(
            nodes, slab_ray, axis, stack, size, state.limit_m, state.surface_depth_m
        )
        if leaf == traversal.DONE:
            return state
        local = gaussians.load_local_rays(leaves, leaf, direction, axis)
        is_hit = gaussians.is_hit(local, state.limit_m)
        lanes = simd.bitmask(is_hit & (local.depths > state.clip_m) & (local.depths < state.surface_depth_m))
        if lanes:
            margins = gaussians.footprint_margins(local)
            passed = 1 - gaussians.alphas(margins)
            lanes &= simd.bitmask(margins > 0)
            while lanes:
                lane = simd.lowest_bit(lanes)
                lanes &= lanes - 1
                depth_m = simd.lane(local.depths, lane)
                if depth_m < state.surface_depth_m:
                    gaussian_id = index << 32 | leaf * LANES + lane
                    state = _insert(buffer, state, depth_m, simd.lane(passed, lane), gaussian_id)


@inline
def _trace_ray(
    ray: TimedRay,
    tlas: Tlas,
    segments: np.ndarray,
    state: _RayState,
    buffer: _KBuffer,
    tlas_stack: Pointer,
    splat_stack: Pointer,
) -> _RayState:
    nodes = nodes_at(tlas, ray)
    slab_ray, size = traversal.begin(ray.origin, ray.direction, tlas_stack)
    while True:
        leaf, size = traversal.next_leaf(nodes, slab_ray, tlas_stack, size, state.limit_m)
        if leaf == traversal.DONE:
            return state
        index = tlas.instance_of_leaf[leaf]
        origin, direction = to_local_frame(tlas.to_local[index], ray, segments)
        state = _trace_instance(tlas, index, origin, direction, state, buffer, splat_stack)


@inline
def _surface_hit(
    ray: TimedRay, tlas: Tlas, segments: np.ndarray, gaussian_id: int
) -> tuple[float, int, float]:
    """Return the range, the object and the intensity of the Gaussian that a ray ends on."""
    index = gaussian_id >> 32
    leaf, lane = divmod(gaussian_id & 0xFFFFFFFF, LANES)
    splat = tlas.instances[index]
    origin, direction = to_local_frame(tlas.to_local[index], ray, segments)
    leaves = int_pointer(splat.leaves)
    local = gaussians.load_local_rays(leaves, leaf, direction, traversal.depth_axis(origin, direction))
    intensity = gaussians.intensity(leaves, leaf, lane, local, as_vec3(splat.albedo))
    return gaussians.surface_range(local, lane), splat.object, intensity


@kernel
def trace_splats(counter: np.ndarray, rays: RayBatch, keys: MotionKeys, tlas: Tlas, hits: RayHits) -> None:
    """Record each ray's splat surface, if that is nearer than the range that `hits` holds for it."""
    rays, keys, tlas, hits = borrow((rays, keys, tlas, hits))
    tlas_stack = stack_alloc(np.int64, STACK_MAX)
    splat_stack = stack_alloc(np.int64, STACK_MAX)
    buffer = _KBuffer(
        stack_alloc(np.float32, _CAPACITY),
        stack_alloc(np.float32, _CAPACITY),
        stack_alloc(np.int64, _CAPACITY),
    )
    key = 0
    while len(tlas.nodes):
        start = next_task(counter) * RAYS_PER_TASK
        if start >= len(hits.ranges_m):
            break
        for index in range(start, min(start + RAYS_PER_TASK, len(hits.ranges_m))):
            ray = load_ray(rays, index, keys, key)
            key = ray.key
            state = _RayState(0, f32(1), _NO_SURFACE, rays.clip_m, hits.ranges_m[index])
            state = _trace_ray(ray, tlas, keys.segments, state, buffer, tlas_stack, splat_stack)
            if state.surface_depth_m < _NO_SURFACE:
                gaussian_id = buffer.ids[state.entries - 1]
                range_m, hit_object, intensity = _surface_hit(ray, tlas, keys.segments, gaussian_id)
                if range_m < hits.ranges_m[index]:
                    hits.ranges_m[index] = range_m
                    hits.objects[index] = hit_object
                    hits.intensity[index] = intensity
