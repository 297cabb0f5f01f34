"""Where entities and the sensor are when each ray is fired.

Rays travel in the *cast frame*: the world's axes, with the origin where the sensor ends. So float32 is
enough however far from the world's origin that is. Each entity that moves has a *track*, a step from each
knot to the next; whatever stands still is placed in the cast frame once.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.geometry import transforms
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import Record, borrow, read_only
from tickcam.render.kernels.vec3 import Float3, add, as_vec3, dot, rotate, subtract
from tickcam.render.primitives import point_at

STILL = -1  # The track of an entity that does not move.

# At a share s of the step, the quaternion is quat * cos(s * angle) + across * sin(s * angle).
_STEP = np.dtype(
    [("position", "f4", 3), ("travel", "f4", 3), ("quat", "f4", 4), ("across", "f4", 4), ("angle", "f4")],
    align=True,
)
# A transform, from or to the entity of a track or else the cast frame.
LINK = np.dtype([("matrix", "f4", (3, 4)), ("track", "i4")], align=True)


class Tracks(NamedTuple):
    times_s: np.ndarray  # (knots,) float64.
    steps: np.ndarray  # (knots, moving entities) of _STEP.
    of_entity: np.ndarray  # (entities,) int32: each one's track.
    last_poses: np.ndarray  # (entities, 7) float64 in the cast frame, with unit quaternions.


class Rays(NamedTuple):
    sensor: np.ndarray  # (1,) of LINK, from the sensor's frame.
    directions: np.ndarray  # (rays, 3) float32.
    origins: np.ndarray  # (rays, 3) float32, or (0, 3) if all start at the sensor's origin.
    times_s: np.ndarray  # (rays,) float32.
    clip_m: float  # float32. Gaussians whose means are less deep than this are left out.


@inline
def _unit_quat(pose: np.ndarray) -> tuple[float, float, float, float]:
    length = math.sqrt(pose[3] ** 2 + pose[4] ** 2 + pose[5] ** 2 + pose[6] ** 2)
    return pose[3] / length, pose[4] / length, pose[5] / length, pose[6] / length


@inline
def _write_step(step: Record, before: np.ndarray, after: np.ndarray, origin: Float3) -> None:
    for axis in range(3):
        step.position[axis], step.travel[axis] = before[axis] - origin[axis], after[axis] - before[axis]
    a, b = _unit_quat(before), _unit_quat(after)
    cosine = a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]
    sine = math.sqrt(max(1 - cosine * cosine, 1e-20))
    for part in range(4):
        step.quat[part] = a[part]
        step.across[part] = (b[part] - cosine * a[part]) / math.copysign(sine, cosine)
    step.angle = math.atan2(sine, abs(cosine))


@kernel
def _lay_tracks(poses: np.ndarray, origin: Float3, tracks: Tracks) -> None:
    poses, last = borrow(poses), len(poses) - 1
    for entity in range(poses.shape[1]):
        quat = _unit_quat(poses[last, entity])
        for axis in range(3):
            tracks.last_poses[entity, axis] = poses[last, entity, axis] - origin[axis]
        for part in range(4):
            tracks.last_poses[entity, 3 + part] = quat[part]
        track = tracks.of_entity[entity]
        if track != STILL:
            for knot in range(len(poses)):
                after = poses[min(knot + 1, last), entity]
                _write_step(tracks.steps[knot, track], poses[knot, entity], after, origin)


def follow(motion: transforms.Motion, entity: int, T_entity_sensor: np.ndarray) -> tuple[Tracks, np.ndarray]:
    """Return the motion in a sensor's cast frame, and the sensor's link."""
    poses = read_only(motion.poses, np.float64)
    knots, entities, _ = poses.shape
    of_entity, moving = np.full(entities, STILL, np.int32), 0
    if knots > 1:
        moves = (poses[:-1] != poses[-1]).any(axis=0).any(axis=1)
        moving = int(np.count_nonzero(moves))
        of_entity[moves] = np.arange(moving)
    times_s = read_only(motion.times_s, np.float64)
    tracks = Tracks(times_s, np.empty((knots, moving), _STEP), of_entity, np.empty((entities, 7)))
    T_cast_sensor = transforms.transform_from_pose(poses[-1, entity]) @ T_entity_sensor
    _lay_tracks(poses, tuple(T_cast_sensor[:3, 3].tolist()), tracks)
    T_cast_sensor[:3, 3] = 0
    T_parent_sensor = T_cast_sensor if of_entity[entity] == STILL else T_entity_sensor
    return tracks, np.array([(T_parent_sensor[:3], of_entity[entity])], LINK)


@inline
def locate(times_s: np.ndarray, time_s: float, knot: int) -> tuple[int, float]:
    """Return the step that a time falls in, searching from `knot`, and the share of it that has passed."""
    last = len(times_s) - 1
    while knot < last and times_s[knot + 1] <= time_s:
        knot += 1
    while knot > 0 and times_s[knot] > time_s:
        knot -= 1
    if knot == last or time_s <= times_s[knot]:
        return knot, f32(0)
    return knot, f32(time_s - times_s[knot]) / f32(times_s[knot + 1] - times_s[knot])


@inline
def _sine_and_cosine(x: float) -> tuple[float, float]:
    """Taylor's series, good to float32 up to a right angle, and cheaper than two calls."""
    s = x * x
    sine = f32(-1 / 5040) + s * (f32(1 / 362880) + s * f32(-1 / 39916800))
    cosine = f32(-1 / 720) + s * (f32(1 / 40320) + s * (f32(-1 / 3628800) + s * f32(1 / 479001600)))
    sine = x + x * s * (f32(-1 / 6) + s * (f32(1 / 120) + s * sine))
    return sine, f32(1) + s * (f32(-1 / 2) + s * (f32(1 / 24) + s * cosine))


@inline
def _pose_at(step: Record, share: float) -> tuple[Float3, float, Float3]:
    """Return the position, and w and xyz of the quaternion."""
    sine, cosine = _sine_and_cosine(share * step.angle)
    a, b = step.quat, step.across
    xyz = a[1] * cosine + b[1] * sine, a[2] * cosine + b[2] * sine, a[3] * cosine + b[3] * sine
    return point_at(as_vec3(step.position), as_vec3(step.travel), share), a[0] * cosine + b[0] * sine, xyz


@inline
def _transformed(link: Record, origin: Float3, direction: Float3) -> tuple[Float3, Float3]:
    m = link.matrix
    x, y, z = (m[0, 0], m[0, 1], m[0, 2]), (m[1, 0], m[1, 1], m[1, 2]), (m[2, 0], m[2, 1], m[2, 2])
    moved = dot(x, origin) + m[0, 3], dot(y, origin) + m[1, 3], dot(z, origin) + m[2, 3]
    return moved, (dot(x, direction), dot(y, direction), dot(z, direction))


class Shot(NamedTuple):
    """One ray in the cast frame, and its moment."""

    origin: Float3
    direction: Float3
    knot: int
    share: float


@inline
def fire(rays: Rays, index: int, tracks: Tracks, knot: int) -> Shot:
    """Return a ray as it leaves the sensor. `knot` is that of the ray before."""
    row, sensor, share = np.uint64(index), rays.sensor[0], f32(0)
    origin = f32(0), f32(0), f32(0)
    if len(rays.origins):
        origin = rays.origins[row, 0], rays.origins[row, 1], rays.origins[row, 2]
    direction = rays.directions[row, 0], rays.directions[row, 1], rays.directions[row, 2]
    origin, direction = _transformed(sensor, origin, direction)
    if tracks.steps.shape[1]:
        knot, share = locate(tracks.times_s, rays.times_s[row], knot)
    if sensor.track != STILL:
        position, w, xyz = _pose_at(tracks.steps[knot, sensor.track], share)
        origin, direction = add(rotate(w, xyz, origin), position), rotate(w, xyz, direction)
    return Shot(origin, direction, knot, share)


@inline
def seen_from(link: Record, shot: Shot, steps: np.ndarray) -> tuple[Float3, Float3]:
    """Return a ray's origin and direction in an instance's own frame. Distances along it stay the same."""
    origin, direction = shot.origin, shot.direction
    if link.track != STILL:
        position, w, xyz = _pose_at(steps[shot.knot, link.track], shot.share)
        origin, direction = rotate(-w, xyz, subtract(origin, position)), rotate(-w, xyz, direction)
    return _transformed(link, origin, direction)
