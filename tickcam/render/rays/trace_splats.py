"""The kernel that finds where each ray's transmittance through the splats falls to one half.

As in a camera, Gaussians count in the order of their means' depth. Trees give them up only roughly in that
order, and several splats may overlap. So a ray keeps a *veil*: the Gaussians met so far, sorted, up to the
one that takes it to one half. A box whose means all lie past that one is never visited.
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
from tickcam.render.rays.motion import Rays, Shot, Tracks, fire, seen_from
from tickcam.render.rays.ray_batch import RAYS_PER_TASK, RayHits
from tickcam.render.rays.tlas import Stage, nodes_at
from tickcam.render.rays.traversal import STACK_MAX

_HALF = f32(0.5)
_OPEN = f32(1e30)
# This many of the faintest Gaussians halve the light; then come one being added and a margin for rounding.
_LAYERS_MAX = math.ceil(math.log(0.5) / math.log(1 - gaussians.ALPHA_MIN)) + 8


class _Layers(NamedTuple):
    depths_m: Pointer
    passed: Pointer  # The share of the light that each lets through.
    sources: Pointer  # Its instance in the high 32 bits, over leaf * LANES + lane.


class _Veil(NamedTuple):
    layers: int
    transmittance: float
    depth_m: float  # That of the last layer once the transmittance is down to one half; until then _OPEN.
    clip_m: float
    limit_m: float  # The range of the geom behind, or the farthest.


@inline
def _add(layers: _Layers, veil: _Veil, depth_m: float, passed: float, source: int) -> _Veil:
    place = veil.layers
    while place > 0 and layers.depths_m[place - 1] > depth_m:
        layers.depths_m[place], layers.passed[place] = layers.depths_m[place - 1], layers.passed[place - 1]
        layers.sources[place] = layers.sources[place - 1]
        place -= 1
    layers.depths_m[place], layers.passed[place], layers.sources[place] = depth_m, passed, source
    last, transmittance = veil.layers, veil.transmittance * passed
    if transmittance > _HALF:
        return _Veil(min(last + 1, _LAYERS_MAX - 1), transmittance, veil.depth_m, veil.clip_m, veil.limit_m)
    while last > 0 and transmittance <= _HALF * layers.passed[last]:
        transmittance /= layers.passed[last]
        last -= 1
    return _Veil(
        min(last + 1, _LAYERS_MAX - 1), transmittance, layers.depths_m[last], veil.clip_m, veil.limit_m
    )


@inline
def _cross_splat(
    stage: Stage, index: int, ray: tuple[Float3, Float3], veil: _Veil, layers: _Layers, stack: Pointer
) -> _Veil:
    nodes, leaves = int_pointer(stage.instances[index].nodes), int_pointer(stage.instances[index].leaves)
    (probe, height), ruler = traversal.begin(ray[0], ray[1], stack), traversal.ruler_of(ray[0], ray[1])
    while True:
        limits = veil.limit_m, veil.depth_m
        leaf, height = traversal.next_leaf_by_centres(nodes, probe, ruler, stack, height, limits)
        if leaf == traversal.DONE:
            return veil
        seen = gaussians.sight(leaves, leaf, ray[1], ruler)
        met = simd.bitmask(
            gaussians.pierced(seen, veil.limit_m) & (seen.depths > veil.clip_m) & (seen.depths < veil.depth_m)
        )
        if met:
            reach_left = gaussians.footprints(seen)
            passed = 1 - gaussians.alphas(reach_left)
            met &= simd.bitmask(reach_left > 0)
            while met:
                lane = simd.lowest_bit(met)
                met &= met - 1
                depth_m = simd.lane(seen.depths, lane)
                if depth_m < veil.depth_m:
                    source = index << 32 | leaf * LANES + lane
                    veil = _add(layers, veil, depth_m, simd.lane(passed, lane), source)


@inline
def _trace(
    shot: Shot, stage: Stage, steps: np.ndarray, veil: _Veil, layers: _Layers, stacks: Pointer
) -> _Veil:
    nodes, (outer, inner) = nodes_at(stage, shot), stacks
    probe, height = traversal.begin(shot.origin, shot.direction, outer)
    while True:
        leaf, height = traversal.next_leaf(nodes, probe, outer, height, veil.limit_m)
        if leaf == traversal.DONE:
            return veil
        index = stage.of_leaf[leaf]
        veil = _cross_splat(stage, index, seen_from(stage.links[index], shot, steps), veil, layers, inner)


@inline
def _surface(shot: Shot, stage: Stage, steps: np.ndarray, source: int) -> tuple[float, int, float]:
    """Return the range, the object and the intensity of the Gaussian that a ray ends on."""
    splat, (leaf, lane) = stage.instances[source >> 32], divmod(source & 0xFFFFFFFF, LANES)
    (origin, direction), leaves = seen_from(stage.links[source >> 32], shot, steps), int_pointer(splat.leaves)
    seen = gaussians.sight(leaves, leaf, direction, traversal.ruler_of(origin, direction))
    intensity = gaussians.intensity(leaves, leaf, lane, seen, as_vec3(splat.albedo))
    return gaussians.surface_range(seen, lane), splat.object, intensity


@kernel
def cast(counter: np.ndarray, rays: Rays, tracks: Tracks, stage: Stage, hits: RayHits) -> None:
    """Record each ray's splat surface, where that is nearer than the range that it has so far."""
    rays, tracks, stage, hits = borrow((rays, tracks, stage, hits))
    stacks = stack_alloc(np.int64, STACK_MAX), stack_alloc(np.int64, STACK_MAX)
    layers = _Layers(
        stack_alloc(np.float32, _LAYERS_MAX),
        stack_alloc(np.float32, _LAYERS_MAX),
        stack_alloc(np.int64, _LAYERS_MAX),
    )
    knot = 0
    while len(stage.nodes):
        start = next_task(counter) * RAYS_PER_TASK
        if start >= len(hits.ranges_m):
            break
        for index in range(start, min(start + RAYS_PER_TASK, len(hits.ranges_m))):
            shot = fire(rays, index, tracks, knot)
            knot = shot.knot
            veil = _Veil(0, f32(1), _OPEN, rays.clip_m, hits.ranges_m[index])
            veil = _trace(shot, stage, tracks.steps, veil, layers, stacks)
            if veil.depth_m < _OPEN:
                range_m, met, intensity = _surface(shot, stage, tracks.steps, layers.sources[veil.layers - 1])
                if range_m < hits.ranges_m[index]:
                    hits.ranges_m[index], hits.objects[index], hits.intensity[index] = range_m, met, intensity
