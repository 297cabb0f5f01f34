"""The kernel that finds where each ray's transmittance through the splats falls to one half.

Trees give up their Gaussians only roughly in order, and several splats may overlap. So a ray keeps a *veil*:
the peaks met so far, sorted, up to the one that takes it to one half. Boxes past that one are never visited.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.render import simd
from tickcam.render.jit import f32, inline, kernel
from tickcam.render.rays import gaussians, walk
from tickcam.render.rays.hits import RAYS_PER_TASK, Hits
from tickcam.render.rays.instances import Stage, nodes_at
from tickcam.render.rays.memory import LANES, Pointer, borrow, scratch, words_at
from tickcam.render.rays.motion import Rays, Shot, Tracks, fire, seen_from
from tickcam.render.rays.vectors import Triple, triple
from tickcam.render.rays.walk import STACK_MAX
from tickcam.render.threads import claim

_HALF = f32(0.5)
# This many of the faintest Gaussians halve the light; then come one being added and a margin for rounding.
_PEAKS_MAX = math.ceil(math.log(0.5) / math.log(1 - gaussians.ALPHA_MIN)) + 8


class _Peaks(NamedTuple):
    ranges_m: Pointer
    passed: Pointer  # The share of the light that each lets through.
    sources: Pointer  # Its instance in the high 32 bits, over leaf * LANES + lane.


class _Veil(NamedTuple):
    peaks: int
    transmittance: float
    limit_m: float  # The last peak once the transmittance is down to one half.


@inline
def _add(peaks: _Peaks, veil: _Veil, range_m: float, passed: float, source: int) -> _Veil:
    place = veil.peaks
    while place > 0 and peaks.ranges_m[place - 1] > range_m:
        peaks.ranges_m[place], peaks.passed[place] = peaks.ranges_m[place - 1], peaks.passed[place - 1]
        peaks.sources[place] = peaks.sources[place - 1]
        place -= 1
    peaks.ranges_m[place], peaks.passed[place], peaks.sources[place] = range_m, passed, source
    last, transmittance = veil.peaks, veil.transmittance * passed
    if transmittance > _HALF:
        return _Veil(min(last + 1, _PEAKS_MAX - 1), transmittance, veil.limit_m)
    while last > 0 and transmittance <= _HALF * peaks.passed[last]:
        transmittance /= peaks.passed[last]
        last -= 1
    return _Veil(min(last + 1, _PEAKS_MAX - 1), transmittance, peaks.ranges_m[last])


@inline
def _cross_splat(
    stage: Stage, index: int, ray: tuple[Triple, Triple], veil: _Veil, peaks: _Peaks, stack: Pointer
) -> _Veil:
    nodes, leaves = words_at(stage.instances[index].nodes), words_at(stage.instances[index].leaves)
    probe, height = walk.begin(ray[0], ray[1], stack)
    while True:
        leaf, height = walk.next_leaf(nodes, probe, stack, height, veil.limit_m)
        if leaf == walk.DONE:
            return veil
        ranges_m, reach_left = gaussians.peaks(leaves, leaf, ray[0], ray[1])
        met = simd.bits((reach_left > 0) & (ranges_m > 0) & (ranges_m < veil.limit_m))
        if met:
            passed = 1 - gaussians.alphas(reach_left)
            while met:
                lane = simd.lowest_bit(met)
                met &= met - 1
                range_m = simd.lane(ranges_m, lane)
                if range_m < veil.limit_m:
                    source = index << 32 | leaf * LANES + lane
                    veil = _add(peaks, veil, range_m, simd.lane(passed, lane), source)


@inline
def _trace(
    shot: Shot, stage: Stage, steps: np.ndarray, limit: float, peaks: _Peaks, stacks: Pointer
) -> _Veil:
    veil = _Veil(0, f32(1), limit)
    nodes, (outer, inner) = nodes_at(stage, shot), stacks
    probe, height = walk.begin(shot.origin, shot.direction, outer)
    while True:
        leaf, height = walk.next_leaf(nodes, probe, outer, height, veil.limit_m)
        if leaf == walk.DONE:
            return veil
        index = stage.of_leaf[leaf]
        veil = _cross_splat(stage, index, seen_from(stage.links[index], shot, steps), veil, peaks, inner)


@inline
def _surface(shot: Shot, stage: Stage, steps: np.ndarray, source: int) -> tuple[int, float]:
    """Return the object and the intensity of the Gaussian that a ray ends on."""
    splat, slot = stage.instances[source >> 32], source & 0xFFFFFFFF
    _, direction = seen_from(stage.links[source >> 32], shot, steps)
    leaves, albedo = words_at(splat.leaves), triple(splat.albedo)
    return splat.object, gaussians.intensity(leaves, slot // LANES, slot % LANES, direction, albedo)


@kernel
def cast(counter: np.ndarray, rays: Rays, tracks: Tracks, stage: Stage, hits: Hits) -> None:
    """Record each ray's splat surface, where that is nearer than the range that it has so far."""
    rays, tracks, stage, hits = borrow((rays, tracks, stage, hits))
    stacks = scratch(np.int64, STACK_MAX), scratch(np.int64, STACK_MAX)
    peaks = _Peaks(
        scratch(np.float32, _PEAKS_MAX), scratch(np.float32, _PEAKS_MAX), scratch(np.int64, _PEAKS_MAX)
    )
    knot = 0
    while len(stage.nodes):
        start = claim(counter) * RAYS_PER_TASK
        if start >= len(hits.ranges_m):
            break
        for index in range(start, min(start + RAYS_PER_TASK, len(hits.ranges_m))):
            shot = fire(rays, index, tracks, knot)
            knot = shot.knot
            veil = _trace(shot, stage, tracks.steps, hits.ranges_m[index], peaks, stacks)
            if veil.limit_m < hits.ranges_m[index]:
                met, intensity = _surface(shot, stage, tracks.steps, peaks.sources[veil.peaks - 1])
                hits.ranges_m[index], hits.objects[index], hits.intensity[index] = (
                    veil.limit_m,
                    met,
                    intensity,
                )
