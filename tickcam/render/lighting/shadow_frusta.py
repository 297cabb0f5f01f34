"""Fits lights' frusta around casters, for many instants in one kernel.

A *box* is a caster's (2, 3) bounds in a light's frame: of x, y and z, or for a spot of x / z, y / z and z.
"""

import math
from typing import NamedTuple

import numba
import numpy as np

from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import borrow, stack_alloc
from tickcam.render.kernels.rigid import relative_transform, rotate_forward, transform_vec3
from tickcam.render.kernels.vec3 import (
    Float3,
    absolute,
    add,
    as_vec3,
    cross,
    dot,
    greatest,
    least,
    scaled,
    subtract,
)
from tickcam.render.lighting.shadow_clipping import count_layers
from tickcam.render.lighting.shadow_filter import WINDOW
from tickcam.scene.world import Light

TEXEL_M = 0.003  # At level 0, unless a map's side would then exceed MAP_SIDE_MAX.
MAP_SIDE_MAX = 1024

# A spot's maps reach this many texels past its beam, so that no light leaks in around a caster that fills it.
_SPOT_MARGIN = WINDOW // 2
_LAYERS_MAX = 4  # Of casters with surfaces between them, as on a table and under it.
_SPLITS_MAX = 3  # Casters that lie far apart get up to 2^3 frusta.
_CLUSTERS_MAX = 1 << _SPLITS_MAX
# Back ends draw only pinholes, so a directional light is a pinhole this many radii from the casters. Its rays
# are parallel to a quarter of a degree, and float32 still holds depth to a small part of a texel.
_DISTANCE_RADII = 256
_SPOT_CLIP_M = 0.01
_CUTOFF_MAX_DEG = 80.0


class FrustumWindow(NamedTuple):
    """A frustum's pinhole, in texels of level 0. Its maps cover from (0, 0) to (width, height)."""

    focal: float
    cx: float
    cy: float
    width: float
    height: float
    near_m: float  # No caster is nearer.


class MapPinhole(NamedTuple):
    """That of one level's map, whose texels' centres lie on integers."""

    focal: float
    cx: float
    cy: float
    width: int
    height: int
    clip_m: float


class LightPoses(NamedTuple):
    """N lights to fit, each at an instant."""

    instants: np.ndarray  # (N,) int64.
    shapes: np.ndarray  # (N,) int64: the row of the casters' corners.
    T_world_lights: np.ndarray  # (N, 4, 4)
    beam_slopes: np.ndarray  # (N,)
    is_casting: np.ndarray  # (N, casters) bool.


class Casters(NamedTuple):
    entities: np.ndarray  # (casters,) int64.
    corners: np.ndarray  # (shapes, casters, 8, 3): their bounds, each in its entity's frame.
    T_world_entities: np.ndarray  # (instants, entities, 4, 4)
    surfaces: np.ndarray  # PLACED_MESH: those that part them into layers.


class Frusta(NamedTuple):
    """The F frusta of N fits."""

    starts: np.ndarray  # (N + 1,) int64: each fit's first frustum, and then F.
    T_world_eyes: np.ndarray  # (F, 4, 4)
    windows: np.ndarray  # (F, 6): the fields of `FrustumWindow`.
    is_shown: np.ndarray  # (F, casters) bool: those that its maps hold.


class _Scratch(NamedTuple):
    boxes: np.ndarray  # (casters, 2, 3)
    members: np.ndarray  # (casters,) int64: those that are being fitted.
    layers: np.ndarray  # (casters,) int64.
    hulls: np.ndarray  # (clusters, 2, 3)
    parts: np.ndarray  # (clusters, 3) int64: the start and the stop in the members, and the splits left.


def beam_slope(light: Light) -> float:
    """Return the tangent of the angle that a spot's shadows reach, and infinity for another light."""
    return (
        math.tan(math.radians(min(light.cutoff_deg, _CUTOFF_MAX_DEG))) if light.kind == "spot" else math.inf
    )


@kernel
def map_pinhole(window: FrustumWindow, level: int) -> MapPinhole:
    scale = 1 << level
    return MapPinhole(
        window.focal / scale,
        window.cx / scale - 0.5,
        window.cy / scale - 0.5,
        max(math.ceil(window.width / scale), WINDOW),
        math.ceil(window.height / scale),
        max(window.near_m / 2, _SPOT_CLIP_M),
    )


@inline
def set_light_pose(
    T_world_light: np.ndarray, T_world_entity: np.ndarray, pos: Float3, direction: Float3
) -> None:
    """Fill in an optical frame that looks along the direction, with no roll in its entity."""
    longest = max(abs(direction[0]), abs(direction[1]), abs(direction[2]))
    forward = direction[0] / longest, direction[1] / longest, direction[2] / longest
    forward = scaled(forward, 1 / math.sqrt(dot(forward, forward)))
    level = math.sqrt(forward[0] ** 2 + forward[1] ** 2)
    right = (forward[1] / level, -forward[0] / level, 0.0) if level > 1e-9 else (0.0, -1.0, 0.0)
    for column, vector in enumerate((right, cross(forward, right), forward, pos)):
        for row in range(3):
            T_world_light[row, column] = dot(as_vec3(T_world_entity[row]), vector)
        T_world_light[3, column] = 0
    for row in range(4):
        T_world_light[row, 3] += T_world_entity[row, 3]


@inline
def _set_box(box: np.ndarray, low: Float3, high: Float3) -> None:
    for axis in range(3):
        box[0, axis] = low[axis]
        box[1, axis] = high[axis]


@inline
def _bounds(T_light_entity: np.ndarray, corners: np.ndarray) -> tuple[Float3, Float3]:
    """Return those of an oriented box, from the three edges at its first corner. NaN is passed on."""
    first = as_vec3(corners[0])
    low = high = transform_vec3(T_light_entity, first)
    for neighbor in (1, 2, 4):
        edge = rotate_forward(T_light_entity, subtract(as_vec3(corners[neighbor]), first))
        low = add(low, scaled(subtract(edge, absolute(edge)), 0.5))
        high = add(high, scaled(add(edge, absolute(edge)), 0.5))
    return low, high


@inline
def _bounds_in_beam(T_light_entity: np.ndarray, corners: np.ndarray, slope: float) -> tuple[Float3, Float3]:
    """Return the bounds of x / z, y / z and z of corners that are in front of a spot, within its beam."""
    low = slope, slope, math.inf
    high = -slope, -slope, -math.inf
    for corner in corners:
        x, y, z = transform_vec3(T_light_entity, as_vec3(corner))
        ray = min(max(x / z, -slope), slope), min(max(y / z, -slope), slope), z
        low = least(low, ray)
        high = greatest(high, ray)
    return low, high


@inline
def _find_box(T_light_entity: np.ndarray, slope: float, corners: np.ndarray, box: np.ndarray) -> bool:
    """Fill in a caster's box, and say whether the light reaches it."""
    low, high = _bounds(T_light_entity, corners)
    if not math.isfinite(dot(subtract(high, low), (1.0, 1.0, 1.0))):
        return False
    if slope < math.inf:
        if high[2] <= _SPOT_CLIP_M or max(low[0], low[1], -high[0], -high[1]) > slope * high[2]:
            return False
        if low[2] < _SPOT_CLIP_M:  # A box that crosses the near plane may cover the whole beam.
            low, high = (-slope, -slope, low[2]), (slope, slope, high[2])
        else:
            low, high = _bounds_in_beam(T_light_entity, corners, slope)
    _set_box(box, low, high)
    return True


@inline
def _hull(boxes: np.ndarray, members: np.ndarray) -> tuple[Float3, Float3]:
    low = math.inf, math.inf, math.inf
    high = -math.inf, -math.inf, -math.inf
    for member in members:
        low = least(low, as_vec3(boxes[member, 0]))
        high = greatest(high, as_vec3(boxes[member, 1]))
    return low, high


@kernel
def _sort_to_widest_gap(boxes: np.ndarray, members: np.ndarray, axis: int) -> tuple[int, float]:
    """Sort the members along an axis. Return how many lie before their widest gap, and its width."""
    lows = np.empty(len(members))
    for position, member in enumerate(members):
        lows[position] = boxes[member, 0, axis]
    unsorted = members.copy()
    for position, index in enumerate(np.argsort(lows, kind="mergesort")):
        members[position] = unsorted[index]
    before = 0
    widest = reached = -math.inf
    for position, member in enumerate(members):
        gap = boxes[member, 0, axis] - reached
        if position and gap > widest:
            before = position
            widest = gap
        reached = max(reached, boxes[member, 1, axis])
    return before, widest


@inline
def _cluster(members: np.ndarray, texel: float, scratch: _Scratch) -> int:
    """Split boxes at their widest gaps, so that no map is mostly empty. Store and count the parts' hulls."""
    boxes = scratch.boxes
    parts = scratch.parts
    parts[0] = 0, len(members), _SPLITS_MAX
    count = 1
    part = 0
    while part < count:
        start, stop, splits = as_vec3(parts[part])
        low, high = _hull(boxes, members[start:stop])
        axis = int(high[1] - low[1] > high[0] - low[0])
        if splits and high[axis] - low[axis] > texel * MAP_SIDE_MAX / 2:
            before, gap = _sort_to_widest_gap(boxes, members[start:stop], axis)
            if gap > texel * MAP_SIDE_MAX / 8:
                parts[part] = start, start + before, splits - 1
                parts[count] = start + before, stop, splits - 1
                count += 1
                continue
        _set_box(scratch.hulls[part], low, high)
        part += 1
    return count


@inline
def _window(low: Float3, high: Float3, distance_m: float, margin: int) -> FrustumWindow:
    """Cover a box of x / z, y / z and z, with texels that measure TEXEL_M at the distance."""
    across = high[0] - low[0]
    down = high[1] - low[1]
    focal = 1 / max(TEXEL_M / distance_m, max(across, down) / (MAP_SIDE_MAX - 2 * margin - 1))
    cx = margin - low[0] * focal
    cy = margin - low[1] * focal
    near_m = max(low[2], _SPOT_CLIP_M)
    return FrustumWindow(focal, cx, cy, across * focal + 2 * margin, down * focal + 2 * margin, near_m)


@inline
def _move_to_distant_pinhole(T_world_eye: np.ndarray, low: Float3, high: Float3) -> FrustumWindow:
    """Move a directional light's frame to a pinhole that sees a box, and return its window."""
    half = scaled(subtract(high, low), 0.5)
    distance_m = _DISTANCE_RADII * max(math.sqrt(dot(half, half)), TEXEL_M)
    eye = transform_vec3(T_world_eye, (low[0] + half[0], low[1] + half[1], low[2] + half[2] - distance_m))
    for axis in range(3):
        T_world_eye[axis, 3] = eye[axis]
    near_m = distance_m - half[2]
    x = half[0] / near_m
    y = half[1] / near_m
    return _window((-x, -y, near_m), (x, y, near_m), distance_m, 1)


@inline
def _set_pinhole(
    frusta: Frusta, frustum: int, T_world_light: np.ndarray, hull: np.ndarray, spot_distance_m: float
) -> None:
    """The distance is 0 for a directional light."""
    for row in range(4):
        for column in range(4):
            frusta.T_world_eyes[frustum, row, column] = T_world_light[row, column]
    if spot_distance_m:
        window = _window(as_vec3(hull[0]), as_vec3(hull[1]), spot_distance_m, _SPOT_MARGIN)
    else:
        window = _move_to_distant_pinhole(frusta.T_world_eyes[frustum], as_vec3(hull[0]), as_vec3(hull[1]))
    for field, value in enumerate(window):
        frusta.windows[frustum, field] = value


@inline
def _deeper_members(members: np.ndarray, layers: np.ndarray) -> np.ndarray:
    """Return the members that are not in their first layer, which overwrite the others."""
    first = layers[members[0]]
    for member in members:
        first = min(first, layers[member])
    kept = 0
    for member in members:
        members[kept] = member
        kept += layers[member] > first
    return members[:kept]


@inline
def _add_layers(
    frusta: Frusta, count: int, poses: LightPoses, fit: int, members: np.ndarray, scratch: _Scratch
) -> int:
    """Add a fit's frusta to the `count` that there are, and return the new count.

    A map holds only the caster nearest to the light, whose shadow may end above another. So those beyond a
    surface are also drawn without the ones before it.
    """
    is_spot = poses.beam_slopes[fit] < math.inf
    for layer in range(_LAYERS_MAX):
        if not len(members):
            break
        spot_distance_m = _hull(scratch.boxes, members)[1][2] if is_spot else 0.0
        texel = TEXEL_M / spot_distance_m if is_spot else TEXEL_M
        for part in range(_cluster(members, texel, scratch)):
            _set_pinhole(frusta, count, poses.T_world_lights[fit], scratch.hulls[part], spot_distance_m)
            for caster, is_casting in enumerate(poses.is_casting[fit]):
                frusta.is_shown[count, caster] = is_casting and layer == 0
            for member in members:
                frusta.is_shown[count, member] = True
            count += 1
        members = _deeper_members(members, scratch.layers)
    return count


@kernel
def _fill_frusta(all_frusta: tuple, all_poses: tuple, all_casters: tuple) -> None:
    """Takes plain tuples of the fields, since Numba is slow to find the type of a named one."""
    frusta = Frusta(*borrow(all_frusta))
    poses = LightPoses(*borrow(all_poses))
    casters = Casters(*borrow(all_casters))
    count = len(casters.entities)
    scratch = _Scratch(
        boxes=np.empty((count, 2, 3)),
        members=np.empty(count, np.int64),
        layers=np.empty(count, np.int64),
        hulls=np.empty((_CLUSTERS_MAX, 2, 3)),
        parts=np.empty((_CLUSTERS_MAX, 3), np.int64),
    )
    _fit_each(frusta, poses, casters, scratch)


@kernel
def _fit_each(frusta: Frusta, poses: LightPoses, casters: Casters, all_scratch: _Scratch) -> None:
    scratch = borrow(all_scratch)
    T_light_entity = numba.carray(stack_alloc(np.float64, 12), (3, 4))
    for fit, slope in enumerate(poses.beam_slopes):
        T_world_light = poses.T_world_lights[fit]
        T_world_entities = casters.T_world_entities[poses.instants[fit]]
        corners = casters.corners[poses.shapes[fit]]
        reached = 0
        for caster, entity in enumerate(casters.entities):
            if not caster or entity != casters.entities[caster - 1]:
                relative_transform(T_world_light, T_world_entities[entity], T_light_entity)
            scratch.members[reached] = caster
            if poses.is_casting[fit, caster]:
                box = scratch.boxes[caster]
                reached += _find_box(T_light_entity, slope, corners[caster], box)
        members = scratch.members[:reached]
        is_spot = slope < math.inf
        count_layers(
            scratch.boxes, members, is_spot, casters.surfaces, T_world_entities, T_world_light, scratch.layers
        )
        frusta.starts[fit + 1] = _add_layers(frusta, frusta.starts[fit], poses, fit, members, scratch)


def fit_frusta(poses: LightPoses, casters: Casters) -> Frusta:
    fits, count = poses.is_casting.shape
    most = fits * _CLUSTERS_MAX * _LAYERS_MAX  # Pages that are never touched take no memory.
    starts = np.zeros(fits + 1, np.int64)
    T_world_eyes = np.empty((most, 4, 4))
    windows = np.empty((most, 6))
    is_shown = np.empty((most, count), bool)
    _fill_frusta((starts, T_world_eyes, windows, is_shown), tuple(poses), tuple(casters))
    used = int(starts[-1])
    return Frusta(starts, T_world_eyes[:used], windows[:used], is_shown[:used])
