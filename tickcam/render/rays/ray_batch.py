"""The rays of one cast and their hits, and how a kernel takes one ray from the batch."""

from typing import NamedTuple

import numpy as np

from tickcam.render.backend import NOTHING
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import Record
from tickcam.render.kernels.vec3 import Float3, add, rotate, subtract
from tickcam.render.rays.motion import STATIC, MotionKeys, find_segment, interpolate_pose, transform_ray

# Enough to hide the cost of claiming a task, and few enough that threads finish together.
RAYS_PER_TASK = 256

_INF = np.float32(np.inf)


class RayBatch(NamedTuple):
    sensor: np.ndarray  # (1,) of TRACKED_TRANSFORM, from the sensor's frame.
    directions: np.ndarray  # (rays, 3) float32.
    origins: np.ndarray  # (rays, 3) float32, or (0, 3) if all start at the sensor's origin.
    times_s: np.ndarray  # (rays,) float32.
    clip_m: float  # float32. Gaussians whose means are at a smaller depth are left out.


class RayHits(NamedTuple):
    ranges_m: np.ndarray  # (rays,) float32; +inf where there is no return.
    objects: np.ndarray  # (rays,) int32; NOTHING where there is no return.
    intensity: np.ndarray  # (rays,) float32 from 0 to 1; 0 where there is no return.


class TimedRay(NamedTuple):
    """One ray in the cast frame, with its time as a motion key and a fraction of the way to the next."""

    origin: Float3
    direction: Float3
    key: int
    fraction: float


@inline
def load_ray(rays: RayBatch, index: int, keys: MotionKeys, key: int) -> TimedRay:
    """Return a ray as it leaves the sensor. The search for its time starts at `key`, the previous ray's."""
    row = np.uint64(index)
    sensor = rays.sensor[0]
    fraction = f32(0)
    origin = f32(0), f32(0), f32(0)
    if len(rays.origins):
        origin = rays.origins[row, 0], rays.origins[row, 1], rays.origins[row, 2]
    direction = rays.directions[row, 0], rays.directions[row, 1], rays.directions[row, 2]
    origin, direction = transform_ray(sensor, origin, direction)
    if keys.segments.shape[1]:
        key, fraction = find_segment(keys.times_s, rays.times_s[row], key)
    if sensor.track != STATIC:
        position, w, xyz = interpolate_pose(keys.segments[key, sensor.track], fraction)
        origin = add(rotate(w, xyz, origin), position)
        direction = rotate(w, xyz, direction)
    return TimedRay(origin, direction, key, fraction)


@inline
def to_local_frame(transform: Record, ray: TimedRay, segments: np.ndarray) -> tuple[Float3, Float3]:
    """Return a ray's origin and direction in an instance's own frame. Distances along it stay the same."""
    origin = ray.origin
    direction = ray.direction
    if transform.track != STATIC:
        position, w, xyz = interpolate_pose(segments[ray.key, transform.track], ray.fraction)
        origin = rotate(-w, xyz, subtract(origin, position))
        direction = rotate(-w, xyz, direction)
    return transform_ray(transform, origin, direction)


def initial_hits(far_m: float, count: int) -> RayHits:
    """Return misses just past `far_m`. Each kernel then records only hits that are nearer."""
    limit = np.nextafter(np.float32(min(far_m, 1e30)), _INF)
    return RayHits(
        np.full(count, limit, np.float32), np.full(count, NOTHING, np.int32), np.zeros(count, np.float32)
    )


@kernel
def finalize_hits(hits: RayHits, near_m: float) -> None:
    """Mark as no return each ray that hit nothing or was blocked before `near_m`, and clamp intensity."""
    for index in range(len(hits.ranges_m)):
        range_m = hits.ranges_m[index]
        hit_object = hits.objects[index]
        intensity = hits.intensity[index]
        returns = (hit_object != NOTHING) & (range_m >= f32(near_m))
        hits.ranges_m[index] = range_m if returns else _INF
        hits.objects[index] = hit_object if returns else NOTHING
        hits.intensity[index] = min(intensity, f32(1)) if returns & (intensity > f32(0)) else f32(0)
