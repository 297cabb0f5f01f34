"""Motion keys: the pose of each entity at the time when a ray is fired.

Rays are traced in the cast frame, which has the world's axes and its origin at the sensor's last position. So
float32 is enough however far the sensor is from the world's origin. Each moving entity has a track, with one
segment from each key to the next. An entity that stands still is placed in the cast frame once.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.geometry import transforms
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import Record, borrow, read_only
from tickcam.render.kernels.vec3 import Float3, add_scaled, as_vec3, dot

STATIC = -1  # The track of an entity that does not move.

# At a fraction s of a segment, the position is position + s * travel, and the rotation is the slerp
# quat * cos(s * angle) + tangent * sin(s * angle).
_SEGMENT = np.dtype(
    [("position", "f4", 3), ("travel", "f4", 3), ("quat", "f4", 4), ("tangent", "f4", 4), ("angle", "f4")],
    align=True,
)
# A transform from or to the entity of `track`, or from or to the cast frame if that is STATIC.
TRACKED_TRANSFORM = np.dtype([("matrix", "f4", (3, 4)), ("track", "i4")], align=True)


class MotionKeys(NamedTuple):
    times_s: np.ndarray  # (keys,) float64.
    segments: np.ndarray  # (keys, tracks) of _SEGMENT.
    track_of_entity: np.ndarray  # (entities,) int32.
    last_poses: np.ndarray  # (entities, 7) float64 in the cast frame, with unit quaternions.


@inline
def _unit_quat(pose: np.ndarray) -> tuple[float, float, float, float]:
    length = math.sqrt(pose[3] ** 2 + pose[4] ** 2 + pose[5] ** 2 + pose[6] ** 2)
    return pose[3] / length, pose[4] / length, pose[5] / length, pose[6] / length


@inline
def _write_segment(segment: Record, before: np.ndarray, after: np.ndarray, origin: Float3) -> None:
    for axis in range(3):
        segment.position[axis] = before[axis] - origin[axis]
        segment.travel[axis] = after[axis] - before[axis]
    a = _unit_quat(before)
    b = _unit_quat(after)
    cosine = a[0] * b[0] + a[1] * b[1] + a[2] * b[2] + a[3] * b[3]
    sine = math.sqrt(max(1 - cosine * cosine, 1e-20))
    for part in range(4):
        segment.quat[part] = a[part]
        segment.tangent[part] = (b[part] - cosine * a[part]) / math.copysign(sine, cosine)
    segment.angle = math.atan2(sine, abs(cosine))


@kernel
def _fill_keys(poses: np.ndarray, origin: Float3, keys: MotionKeys) -> None:
    poses = borrow(poses)
    last = len(poses) - 1
    for entity in range(poses.shape[1]):
        quat = _unit_quat(poses[last, entity])
        for axis in range(3):
            keys.last_poses[entity, axis] = poses[last, entity, axis] - origin[axis]
        for part in range(4):
            keys.last_poses[entity, 3 + part] = quat[part]
        track = keys.track_of_entity[entity]
        if track != STATIC:
            for key in range(len(poses)):
                after = poses[min(key + 1, last), entity]
                _write_segment(keys.segments[key, track], poses[key, entity], after, origin)


def to_cast_frame(
    motion: transforms.Motion, entity: int, T_entity_sensor: np.ndarray
) -> tuple[MotionKeys, np.ndarray]:
    """Return the motion in a sensor's cast frame, and the (1,) TRACKED_TRANSFORM from the sensor's frame."""
    poses = read_only(motion.poses, np.float64)
    key_count, entity_count, _ = poses.shape
    track_of_entity = np.full(entity_count, STATIC, np.int32)
    track_count = 0
    if key_count > 1:
        moves = (poses[:-1] != poses[-1]).any(axis=0).any(axis=1)
        track_count = int(np.count_nonzero(moves))
        track_of_entity[moves] = np.arange(track_count)
    keys = MotionKeys(
        read_only(motion.times_s, np.float64),
        np.empty((key_count, track_count), _SEGMENT),
        track_of_entity,
        np.empty((entity_count, 7)),
    )
    T_cast_sensor = transforms.transform_from_pose(poses[-1, entity]) @ T_entity_sensor
    _fill_keys(poses, tuple(T_cast_sensor[:3, 3].tolist()), keys)
    T_cast_sensor[:3, 3] = 0
    T_parent_sensor = T_cast_sensor if track_of_entity[entity] == STATIC else T_entity_sensor
    return keys, np.array([(T_parent_sensor[:3], track_of_entity[entity])], TRACKED_TRANSFORM)


@inline
def find_segment(times_s: np.ndarray, time_s: float, key: int) -> tuple[int, float]:
    """Return the key at or before a time, searching from `key`, and the fraction of the way to the next."""
    last = len(times_s) - 1
    while key < last and times_s[key + 1] <= time_s:
        key += 1
    while key > 0 and times_s[key] > time_s:
        key -= 1
    if key == last or time_s <= times_s[key]:
        return key, f32(0)
    return key, f32(time_s - times_s[key]) / f32(times_s[key + 1] - times_s[key])


@inline
def _sine_and_cosine(x: float) -> tuple[float, float]:
    """Taylor series, accurate to float32 up to a right angle, and cheaper than two library calls."""
    s = x * x
    sine = f32(-1 / 5040) + s * (f32(1 / 362880) + s * f32(-1 / 39916800))
    cosine = f32(-1 / 720) + s * (f32(1 / 40320) + s * (f32(-1 / 3628800) + s * f32(1 / 479001600)))
    sine = x + x * s * (f32(-1 / 6) + s * (f32(1 / 120) + s * sine))
    return sine, f32(1) + s * (f32(-1 / 2) + s * (f32(1 / 24) + s * cosine))


@inline
def interpolate_pose(segment: Record, fraction: float) -> tuple[Float3, float, Float3]:
    """Return the position, and w and xyz of the quaternion."""
    sine, cosine = _sine_and_cosine(fraction * segment.angle)
    a = segment.quat
    b = segment.tangent
    xyz = a[1] * cosine + b[1] * sine, a[2] * cosine + b[2] * sine, a[3] * cosine + b[3] * sine
    position = add_scaled(as_vec3(segment.position), as_vec3(segment.travel), fraction)
    return position, a[0] * cosine + b[0] * sine, xyz


@inline
def transform_ray(transform: Record, origin: Float3, direction: Float3) -> tuple[Float3, Float3]:
    """Apply the matrix of a TRACKED_TRANSFORM."""
    m = transform.matrix
    x, y, z = (m[0, 0], m[0, 1], m[0, 2]), (m[1, 0], m[1, 1], m[1, 2]), (m[2, 0], m[2, 1], m[2, 2])
    moved = dot(x, origin) + m[0, 3], dot(y, origin) + m[1, 3], dot(z, origin) + m[2, 3]
    return moved, (dot(x, direction), dot(y, direction), dot(z, direction))
