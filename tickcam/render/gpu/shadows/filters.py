"""Finds the fraction of a light that its casters block, by the filters of `shadow_resolve`.

Geoms get percentage-closer filtering (PCF), and splats percentage-closer soft shadows (PCSS). Every texel
under a filter is read: the CPU's min/max maps and summed areas only save it work. Lengths in a frustum are in
texels of level 0, unless their names say otherwise.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from tickcam.render.gpu.shadows.clipping import unclipped_fraction
from tickcam.render.gpu.shadows.receivers import GpuReceiverPlane, Receivers, pixel_sides, plane_normal
from tickcam.render.gpu.shadows.tables import (
    CroppedMap,
    GroupTables,
    ViewFrustum,
    load_frustum,
    load_map,
    map_at_level,
)
from tickcam.render.gpu.vectors import (
    Float3,
    any_lane,
    clamp,
    dot,
    rotate_forward,
    saturate,
    scaled,
    transform_vec3,
)
from tickcam.render.lighting import shadow_filter, shadow_resolve

_INF = tl.constexpr(math.inf)
_RADIUS_MAX = tl.constexpr(shadow_filter.RADIUS_MAX)
_LAST_LEVEL = tl.constexpr(shadow_resolve.LEVELS - 1)
_TEXEL_MAX_PX = tl.constexpr(shadow_resolve.TEXEL_MAX_PX)
_FADE = tl.constexpr(shadow_resolve.FADE)
_FOOTPRINT_RADIUS_MAX_PX = tl.constexpr(shadow_resolve.FOOTPRINT_RADIUS_MAX_PX)
_REACH = tl.constexpr(shadow_resolve.REACH)
_REACH_PX = tl.constexpr(shadow_resolve.REACH_PX)
_PCF_RADIUS = tl.constexpr(shadow_resolve.PCF_RADIUS)
_BIAS_TEXELS = tl.constexpr(shadow_resolve.BIAS_TEXELS)
_BIAS_PER_SLOPE = tl.constexpr(shadow_resolve.BIAS_PER_SLOPE)
_BIAS_PX = tl.constexpr(shadow_resolve.BIAS_PX)
_COSINE_MIN = tl.constexpr(1 / shadow_resolve.SLOPE_MAX)
_UMBRA_FRACTION = tl.constexpr(shadow_resolve.UMBRA_FRACTION)
_SOFT_RADIUS_MIN = tl.constexpr(shadow_resolve.SOFT_RADIUS_MIN)
_SOFT_RADIUS_PER_GAP = tl.constexpr(shadow_resolve.SOFT_RADIUS_PER_GAP)
_TAPS = tl.constexpr(8)  # A pixel reads this many texels of a row at once, which is one sector of memory.


class _MapPoints(NamedTuple):
    """Pixels projected into a frustum."""

    u: tl.tensor
    v: tl.tensor
    in_map: Float3
    texels_per_m: tl.tensor
    size: tl.tensor  # The pixel's width, if it faced the camera.


class _Footprints(NamedTuple):
    # The squared radii of a box that has the variance of the pixel's footprint.
    across: tl.tensor
    down: tl.tensor
    normal: Float3  # The receiver's, in the frustum's frame.


class _FilterBox(NamedTuple):
    """A box filter, in a level's texels, whose centres lie on integers."""

    u: tl.tensor
    v: tl.tensor
    radius_u: tl.tensor
    radius_v: tl.tensor


@triton.jit
def _project(frustum: ViewFrustum, receivers: Receivers) -> tuple[_MapPoints, tl.tensor]:
    """Also return which pixels a filter could connect with the frustum's casters."""
    in_map = transform_vec3(frustum.T_map_camera, scaled(receivers.ray, receivers.depth))
    texels_per_m = frustum.focal / in_map[2]
    u = in_map[0] * texels_per_m + frustum.cx
    v = in_map[1] * texels_per_m + frustum.cy
    size = receivers.depth * texels_per_m / tl.maximum(receivers.fx, receivers.fy)
    reach = size * _REACH_PX + _REACH
    is_within = (u > -reach) & (u < reach + frustum.width) & (v > -reach) & (v < reach + frustum.height)
    return _MapPoints(u, v, in_map, texels_per_m, size), is_within & (in_map[2] > frustum.near_m)


@triton.jit
def _footprints(
    frustum: ViewFrustum, points: _MapPoints, receivers: Receivers, plane: GpuReceiverPlane
) -> _Footprints:
    ray = scaled(points.in_map, 1.0 / points.in_map[2])
    sides = pixel_sides(receivers, plane)
    across = tl.zeros(points.u.shape, tl.float32)
    down = across
    for side in tl.static_range(2):
        x, y, z = scaled(rotate_forward(frustum.T_map_camera, sides[side]), points.texels_per_m * 0.5)
        half_u = x - ray[0] * z
        half_v = y - ray[1] * z
        across += half_u * half_u
        down += half_v * half_v
    return _Footprints(across, down, rotate_forward(frustum.T_map_camera, plane_normal(receivers, plane)))


@triton.jit
def _box(points: _MapPoints, footprints: _Footprints, softness: tl.tensor, shrink: tl.tensor) -> _FilterBox:
    """Return a box that has the variance of a penumbra seen through the pixel."""
    most = tl.minimum((points.size * _FOOTPRINT_RADIUS_MAX_PX + _RADIUS_MAX) * shrink, _RADIUS_MAX)
    radius_u = clamp(tl.sqrt(footprints.across + softness * softness) * shrink, 0.5, most)
    radius_v = clamp(tl.sqrt(footprints.down + softness * softness) * shrink, 0.5, most)
    return _FilterBox(points.u * shrink - 0.5, points.v * shrink - 0.5, radius_u, radius_v)


@triton.jit
def _span(
    center: tl.tensor, radius: tl.tensor, start: tl.tensor, size: tl.tensor, mask: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Return the first and the count of the texels of a map's rectangle that a box overlaps along an axis."""
    low = start.to(tl.float32)
    high = (start + size).to(tl.float32)
    first = clamp(center - radius + 0.5, low, high).to(tl.int32)
    return first, tl.where(mask, clamp(center + radius + 1.5, low, high).to(tl.int32) - first, 0)


@triton.jit
def _filter(
    texels: tl.tensor,
    shadow_map: CroppedMap,
    box: _FilterBox,
    depth: tl.tensor,
    tilt: Float3,
    mask: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Return the fraction of the box that is nearer to the light than the receiver, and its mean gap in m.

    `tilt` is None, or the receiver's changes in depth from texel to texel, and how far its plane is followed
    away from the light.
    """
    left, columns = _span(box.u, box.radius_u, shadow_map.left, shadow_map.columns, mask)
    top, rows = _span(box.v, box.radius_v, shadow_map.top, shadow_map.rows, mask)
    corner = shadow_map.first_texel + (top - shadow_map.top) * shadow_map.columns + (left - shadow_map.left)
    most_columns = tl.max(columns)
    most_rows = tl.max(rows)
    taps = tl.arange(0, _TAPS)[None, :]
    areas = tl.zeros((mask.shape[0], _TAPS), tl.float32)
    gaps = areas
    column = tl.zeros((), tl.int32)
    while column < most_columns:
        offsets_u = (left[:, None] + (taps + column)).to(tl.float32) - box.u[:, None]
        weights_u = saturate(box.radius_u[:, None] + 0.5 - tl.abs(offsets_u))
        own_rows = tl.where(taps + column < columns[:, None], rows[:, None], 0)
        indices = corner[:, None] + (taps + column)
        offset_v = (top.to(tl.float32) - box.v)[:, None]
        reach_v = box.radius_v[:, None] + 0.5
        row = tl.zeros((), tl.int32)
        while row < most_rows:
            limit = depth[:, None]
            if tilt is not None:
                limit += tl.minimum(
                    offsets_u * tilt[0][:, None] + offset_v * tilt[1][:, None], tilt[2][:, None]
                )
            gap = limit - tl.load(texels + indices, row < own_rows, _INF)
            weights = weights_u * saturate(reach_v - tl.abs(offset_v))
            areas += tl.where(gap > 0, weights, 0.0)
            gaps += tl.where(gap > 0, weights * gap, 0.0)
            indices += shadow_map.columns[:, None]
            offset_v += 1.0
            row += 1
        column += _TAPS
    area = tl.sum(areas, 1)
    return area / (4 * box.radius_u * box.radius_v), tl.sum(gaps, 1) / (area + 1e-20)


@triton.jit
def _bias(points: _MapPoints, scale: tl.tensor) -> tl.tensor:
    return scale * _BIAS_TEXELS + points.size * _BIAS_PX


@triton.jit
def _pcf(
    texels: tl.tensor,
    shadow_map: CroppedMap,
    points: _MapPoints,
    footprints: _Footprints,
    scale: tl.tensor,
    mask: tl.tensor,
) -> tl.tensor:
    """A receiver-plane bias prevents acne."""
    cosine = -dot(footprints.normal, points.in_map) / points.in_map[2]
    slope_scale = scale / (points.texels_per_m * tl.maximum(cosine, _COSINE_MIN))
    slope_u = footprints.normal[0] * slope_scale
    slope_v = footprints.normal[1] * slope_scale
    slope = tl.abs(slope_u) + tl.abs(slope_v)
    bias_m = _bias(points, scale) / points.texels_per_m + slope * _BIAS_PER_SLOPE
    # A coarse level's bias would lose low casters, so on the far side it shrinks to that of level 0.
    rise_m = tl.minimum(bias_m * (1 - 1.0 / scale), slope * _REACH)
    box = _box(points, footprints, _PCF_RADIUS, 1.0 / scale)
    return _filter(texels, shadow_map, box, points.in_map[2] - bias_m, (slope_u, slope_v, rise_m), mask)[0]


@triton.jit
def _pcss(
    texels: tl.tensor,
    shadow_map: CroppedMap,
    points: _MapPoints,
    footprints: _Footprints,
    scale: tl.tensor,
    mask: tl.tensor,
) -> tl.tensor:
    """The blocker search uses the widest box, so it is also the result where the penumbra is widest."""
    bias = _bias(points, scale)
    depth = points.in_map[2] - bias / points.texels_per_m
    widest = _box(points, footprints, _RADIUS_MAX, 1.0 / scale)
    fraction, gap_m = _filter(texels, shadow_map, widest, depth, None, mask)
    softness = (gap_m * points.texels_per_m + bias - _BIAS_TEXELS) * _SOFT_RADIUS_PER_GAP + _SOFT_RADIUS_MIN
    is_narrower = (gap_m > 0) & (softness < _RADIUS_MAX)
    box = _box(points, footprints, softness, 1.0 / scale)
    return tl.where(is_narrower, _filter(texels, shadow_map, box, depth, None, is_narrower)[0], fraction)


@triton.jit
def _levels(size: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return the coarsest level that suits each size, and the weight with which the next one fades in."""
    texel = size * _TEXEL_MAX_PX
    level = clamp((texel.to(tl.int32, bitcast=True) >> 23) - 127, 0, _LAST_LEVEL)  # The float's exponent.
    fade_in = saturate((texel / (2 << level).to(tl.float32) - (1 - _FADE)) / _FADE)
    return level, tl.where(level < _LAST_LEVEL, fade_in, 0.0)


@triton.jit
def _blocked_in_frustum(
    group: GroupTables,
    frustum: ViewFrustum,
    points: _MapPoints,
    footprints: _Footprints,
    mask: tl.tensor,
    ON_SPLAT: tl.constexpr,
) -> tl.tensor:
    """Filter each pixel's own level, and then the next where that fades in."""
    level, next_weight = _levels(points.size)
    weight = 1 - next_weight
    blocked = tl.zeros(mask.shape, tl.float32)
    while any_lane(mask):
        index, is_drawn = map_at_level(frustum, level)
        shadow_map = load_map(group.maps, index)
        scale = (1 << level).to(tl.float32)
        if ON_SPLAT:
            found = _pcss(group.texels, shadow_map, points, footprints, scale, mask & is_drawn)
        else:
            found = _pcf(group.texels, shadow_map, points, footprints, scale, mask & is_drawn)
        is_blocked = found > 0
        found = tl.where(found > _UMBRA_FRACTION, 1.0, found)
        if group.clip_planes is not None:
            texel = scaled((points.u, points.v, points.texels_per_m), 1.0 / scale)
            normal = scaled(footprints.normal, 1.0 if ON_SPLAT else 0.0)
            found *= unclipped_fraction(
                group.clip_planes, shadow_map, texel, points.in_map, normal, is_blocked
            )
        blocked += tl.where(is_blocked, weight * found, 0.0)
        mask &= next_weight > 0
        level += 1
        weight = next_weight
        next_weight = tl.zeros(mask.shape, tl.float32)
    return blocked


@triton.jit
def is_near_casters(
    groups: tl.tuple, light_count: tl.tensor, receivers: Receivers, mask: tl.tensor
) -> tl.tensor:
    """Return the masked pixels that lie in any frustum of any light."""
    is_near = tl.zeros(mask.shape, tl.int1)
    for number in tl.static_range(len(groups)):
        starts = groups[number].starts + receivers.view * light_count
        index = tl.load(starts)
        stop = tl.load(starts + light_count)
        while any_lane(mask & (index < stop)):
            is_near |= _project(load_frustum(groups[number].frusta, index), receivers)[1] & (index < stop)
            index = tl.minimum(index + 1, stop)
    return is_near & mask


@triton.jit
def blocked_fraction(
    groups: tl.tuple,
    view_light: tl.tensor,
    receivers: Receivers,
    plane: GpuReceiverPlane,
    mask: tl.tensor,
    ON_SPLAT: tl.constexpr,
) -> tl.tensor:
    """Return the most that any frustum blocks of a light, and 0 outside the mask.

    `view_light` is the view times the count of lights, plus the light.
    """
    blocked = tl.zeros(mask.shape, tl.float32)
    for number in tl.static_range(len(groups)):
        index = tl.load(groups[number].starts + view_light)
        stop = tl.load(groups[number].starts + view_light + 1)
        while any_lane(mask & (index < stop)):
            frustum = load_frustum(groups[number].frusta, index)
            points, is_within = _project(frustum, receivers)
            footprints = _footprints(frustum, points, receivers, plane)
            is_near = mask & (index < stop) & is_within
            found = _blocked_in_frustum(groups[number], frustum, points, footprints, is_near, ON_SPLAT)
            blocked = tl.maximum(blocked, found)
            index = tl.minimum(index + 1, stop)
    return blocked
