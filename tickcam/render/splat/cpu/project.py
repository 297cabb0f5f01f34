"""The geometry stage: turns chunks of Gaussians into footprints by EWA projection."""

from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import Record, borrow, floats_at, int16s_at
from tickcam.render.kernels.simd import LANES, Vector, clamp, fma
from tickcam.render.kernels.threads import next_task
from tickcam.render.kernels.vec3 import Float3, as_vec3, cross, dot, multiply, scaled
from tickcam.render.lod.splats import FADE_START
from tickcam.render.splat import packing
from tickcam.render.splat.chunking import CHUNK
from tickcam.render.splat.cpu.binning import DepthSlab, count_batch
from tickcam.render.splat.cpu.cull import has_active_block
from tickcam.render.splat.cpu.footprints import (
    BATCH,
    BLOCK_SHIFT,
    LEVEL_MIN,
    LEVEL_OPAQUE,
    LEVEL_PER_LOG,
    TILE_SHIFT,
    FootprintBuffer,
    SplatWindow,
    pack_box,
)
from tickcam.render.splat.cpu.scene_tables import (
    ViewedSplats,
    transform_of,
)
from tickcam.render.splat.frustum import BLUR_RADIUS_PX, radius_per_scale
from tickcam.render.splat.limits import (
    ALPHA_MIN,
    COLOR_MAX,
    EXTENT_MAX,
    EXTENT_SIGMAS,
    FLATNESS_MIN,
    SIGMAS_MARGIN,
    SLOPE_MAX,
)
from tickcam.render.splat.packing import load_field, load_field3
from tickcam.render.splat.pixel_filter import OPACITY_MAX
from tickcam.render.splat.transform import (
    SplatTransform,
    direction_to_camera,
    direction_to_splat,
    point_to_camera,
)

CHUNKS_PER_BATCH = BATCH // CHUNK
_GROUPS_PER_CHUNK = CHUNK // LANES
_FLOATS_PER_CACHE_LINE = 16

# For stream compaction: for each mask, the number of set lanes before each lane, and lastly in all.
_PREFIX_COUNTS = np.array(
    [[(mask % (1 << n)).bit_count() for n in range(LANES + 1)] for mask in range(256)], "i4"
)


class _Group(NamedTuple):
    """Eight Gaussians in the camera's frame."""

    x: Vector  # x / z.
    y: Vector  # y / z.
    z: Vector
    axes: tuple[Float3, Float3, Float3]  # Of unit length.
    scales: Float3
    largest_scale: Vector


class _Covariance(NamedTuple):
    """A 2D covariance in pixels, with the low-pass filter added."""

    uu: Vector
    uv: Vector
    vv: Vector
    determinant: Vector
    compensation: Vector  # The factor on opacity that conserves the footprint's integral.


class _CrossFade(NamedTuple):
    """A chunk's weight is one ramp in depth less another, each clamped to 0..1."""

    in_slope: float
    in_start: float
    out_slope: float


_RAMP_START = -FADE_START / (1 - FADE_START)


@inline
def _cross_fade(splat: Record, chunk: int, cells_per_depth: float) -> _CrossFade:
    bounds = floats_at(splat.chunk_bounds)
    at = chunk // LANES * packing.BOUND_FIELDS * LANES + chunk % LANES
    slope = cells_per_depth * f32(1 / (1 - FADE_START))
    faded_in = bounds[np.uint64(at + packing.FADED_IN * LANES)]
    out_slope = slope / bounds[np.uint64(at + packing.FADED_OUT * LANES)]
    if faded_in == 0:
        return _CrossFade(f32(0), f32(1), out_slope)
    return _CrossFade(slope / faded_in, f32(_RAMP_START), out_slope)


@inline
def _level_weight(fade: _CrossFade, z: Vector) -> Vector:
    faded_in = simd.saturate(fma(z, fade.in_slope, fade.in_start))
    return faded_in - simd.saturate(fma(z, fade.out_slope, _RAMP_START))


@inline
def _axes(transform: SplatTransform, gaussians: np.ndarray, at: int) -> tuple[Float3, Float3, Float3]:
    """Return the columns of each quaternion's rotation matrix, in the camera's frame."""
    w = load_field(gaussians, at, packing.QUAT)
    x, y, z = load_field3(gaussians, at, packing.QUAT + 1)
    x2, y2, z2 = x + x, y + y, z + z
    return (
        direction_to_camera(transform, (1.0 - y * y2 - z * z2, x * y2 + w * z2, x * z2 - w * y2)),
        direction_to_camera(transform, (x * y2 - w * z2, 1.0 - x * x2 - z * z2, y * z2 + w * x2)),
        direction_to_camera(transform, (x * z2 + w * y2, y * z2 - w * x2, 1.0 - x * x2 - y * y2)),
    )


@inline
def _components(group: _Group, axis: int) -> Float3:
    """Return the component of each of the three axes along one of the camera's."""
    return group.axes[0][axis], group.axes[1][axis], group.axes[2][axis]


@inline
def _apply_jacobian_row(group: _Group, axis: int, slant: Vector, zoom: Vector) -> Float3:
    """Return the three scaled axes in pixels along u or v. `zoom` is focal / z."""
    a = _components(group, axis)
    z = _components(group, 2)
    in_pixels = (a[0] - slant * z[0]) * zoom, (a[1] - slant * z[1]) * zoom, (a[2] - slant * z[2]) * zoom
    return multiply(in_pixels, group.scales)


@inline
def _covariance(window: SplatWindow, group: _Group, inverse_z: Vector, dilation: float) -> _Covariance:
    slant_x = clamp(group.x, window.jacobian_x[0], window.jacobian_x[1])
    a = _apply_jacobian_row(group, 0, slant_x, inverse_z * window.fx)
    slant_y = clamp(group.y, window.jacobian_y[0], window.jacobian_y[1])
    b = _apply_jacobian_row(group, 1, slant_y, inverse_z * window.fy)
    # As a sum of squares the determinant keeps its precision for needles, where uu * vv - uv * uv has none.
    area = cross(a, b)
    uu = dot(a, a)
    vv = dot(b, b)
    unfiltered = dot(area, area)
    blur = window.blur
    determinant = unfiltered + blur * (uu + vv + blur)
    dilated = unfiltered + dilation * (uu + vv + dilation)
    return _Covariance(uu + blur, dot(a, b), vv + blur, determinant, simd.sqrt(dilated / determinant))


@inline
def _relative_precision(scale: Vector, largest: Vector) -> Vector:
    """Return an axis's inverse variance, as a multiple of that of the longest axis."""
    ratio = simd.minimum(largest / scale, 1 / FLATNESS_MIN)  # 0 / 0 gives the limit too.
    return ratio * ratio


@inline
def _depth_plane(window: SplatWindow, group: _Group) -> Float3:
    """Return the extent in depth, and the slopes of 1 / z on the plane normal to inverse(Sigma) mu."""
    xs, ys, zs = _components(group, 0), _components(group, 1), _components(group, 2)
    x, y, z, _, scales, largest = group
    ray = xs[0] * x + ys[0] * y + zs[0], xs[1] * x + ys[1] * y + zs[1], xs[2] * x + ys[2] * y + zs[2]
    precisions = (
        _relative_precision(scales[0], largest),
        _relative_precision(scales[1], largest),
        _relative_precision(scales[2], largest),
    )
    normal = multiply(ray, precisions)
    per_distance = 1.0 / (dot(normal, ray) * z)
    slope_u = clamp(dot(normal, xs) * per_distance * (1 / window.fx), -SLOPE_MAX, SLOPE_MAX)
    slope_v = clamp(dot(normal, ys) * per_distance * (1 / window.fy), -SLOPE_MAX, SLOPE_MAX)
    spread = multiply(zs, scales)
    return simd.minimum(EXTENT_SIGMAS * simd.sqrt(dot(spread, spread)), EXTENT_MAX), slope_u, slope_v


@inline
def _add_sh_term(total: Float3, harmonics: np.ndarray, at: int, term: int, basis: Vector) -> Float3:
    at += term * 3 * LANES
    return (
        total[0] + basis * simd.to_float(simd.load(harmonics, at, LANES)),
        total[1] + basis * simd.to_float(simd.load(harmonics, at + LANES, LANES)),
        total[2] + basis * simd.to_float(simd.load(harmonics, at + 2 * LANES, LANES)),
    )


@inline
def _evaluate_sh(harmonics: np.ndarray, group_index: int, terms: int, direction: Float3) -> Float3:
    """Sum the real spherical harmonics of degrees 1 to 3 (3, 8 or 15 terms), in the order of splat files.

    `direction` is of unit length, in the asset's frame. The sum is in units of SH_STEP.
    """
    x, y, z = direction
    at = group_index * terms * 3 * LANES
    xx, yy, zz = x * x, y * y, z * z
    zero = x * 0.0
    total = _add_sh_term((zero, zero, zero), harmonics, at, 0, -0.4886025119 * y)
    total = _add_sh_term(total, harmonics, at, 1, 0.4886025119 * z)
    total = _add_sh_term(total, harmonics, at, 2, -0.4886025119 * x)
    if terms > 3:
        total = _add_sh_term(total, harmonics, at, 3, 1.0925484306 * x * y)
        total = _add_sh_term(total, harmonics, at, 4, -1.0925484306 * y * z)
        total = _add_sh_term(total, harmonics, at, 5, 0.3153915653 * (2.0 * zz - xx - yy))
        total = _add_sh_term(total, harmonics, at, 6, -1.0925484306 * x * z)
        total = _add_sh_term(total, harmonics, at, 7, 0.5462742153 * (xx - yy))
    if terms > 8:
        total = _add_sh_term(total, harmonics, at, 8, -0.5900435899 * y * (3.0 * xx - yy))
        total = _add_sh_term(total, harmonics, at, 9, 2.8906114426 * x * y * z)
        total = _add_sh_term(total, harmonics, at, 10, -0.4570457995 * y * (4.0 * zz - xx - yy))
        total = _add_sh_term(total, harmonics, at, 11, 0.3731763326 * z * (2.0 * zz - 3.0 * (xx + yy)))
        total = _add_sh_term(total, harmonics, at, 12, -0.4570457995 * x * (4.0 * zz - xx - yy))
        total = _add_sh_term(total, harmonics, at, 13, 1.4453057213 * z * (xx - yy))
        total = _add_sh_term(total, harmonics, at, 14, -0.5900435899 * x * (xx - 3.0 * yy))
    return total


@inline
def _color(splat: Record, transform: SplatTransform, tint: Float3, group_index: int, group: _Group) -> Float3:
    gaussians = floats_at(splat.gaussians)
    at = group_index * packing.FIELDS * LANES
    red, green, blue = load_field3(gaussians, at, packing.BASE_COLOR)
    if splat.sh_terms:
        per_length = 1.0 / simd.sqrt(group.x * group.x + group.y * group.y + 1.0)
        direction = direction_to_splat(transform, (group.x * per_length, group.y * per_length, per_length))
        higher = _evaluate_sh(int16s_at(splat.harmonics), group_index, splat.sh_terms, direction)
        step = load_field(gaussians, at, packing.SH_STEP)
        red, green, blue = red + step * higher[0], green + step * higher[1], blue + step * higher[2]
    return (
        clamp(red * tint[0], 0.0, COLOR_MAX),
        clamp(green * tint[1], 0.0, COLOR_MAX),
        clamp(blue * tint[2], 0.0, COLOR_MAX),
    )


@inline
def _may_reach(window: SplatWindow, u: Vector, v: Vector, size: Vector) -> Vector:
    """Test each Gaussian's bounding sphere against the window. `size` is its largest scale over its depth."""
    rx = size * (radius_per_scale(window.jacobian_x) * window.fx) + BLUR_RADIUS_PX
    ry = size * (radius_per_scale(window.jacobian_y) * window.fy) + BLUR_RADIUS_PX
    return (
        (u + rx >= window.left)
        & (u - rx <= window.right)
        & (v + ry >= window.top)
        & (v - ry <= window.bottom)
    )


@inline
def _project_group(
    splat: Record,
    transform: SplatTransform,
    tint: Float3,
    fade: _CrossFade,
    group_index: int,
    window: SplatWindow,
    active_sums: np.ndarray,
    out: FootprintBuffer,
    slot: int,
) -> int:
    """Write the footprints that reach the window from `slot` on, and return the next free slot."""
    gaussians = floats_at(splat.gaussians)
    at = group_index * packing.FIELDS * LANES
    x, y, z = point_to_camera(transform, load_field3(gaussians, at, packing.MEAN))
    inverse_z = 1.0 / z
    x, y = x * inverse_z, y * inverse_z
    u, v = x * window.fx + window.cx, y * window.fy + window.cy
    scales = scaled(load_field3(gaussians, at, packing.SCALE), transform.scale)
    largest = simd.maximum(scales[0], simd.maximum(scales[1], scales[2]))
    opacity = load_field(gaussians, at, packing.OPACITY) * _level_weight(fade, z)
    visible = (z >= window.clip_m) & (opacity >= ALPHA_MIN) & _may_reach(window, u, v, largest * inverse_z)
    if not simd.bitmask(visible):
        return slot

    group = _Group(x, y, z, _axes(transform, gaussians, at), scales, largest)
    covariance = _covariance(window, group, inverse_z, f32(0) if splat.antialiased else window.dilation)
    opacity = simd.minimum(opacity * covariance.compensation, OPACITY_MAX)
    peak = LEVEL_OPAQUE + LEVEL_PER_LOG * simd.log(opacity)
    sigmas = simd.sqrt((peak - LEVEL_MIN) * (2 / LEVEL_PER_LOG))  # Where alpha falls to ALPHA_MIN.
    sigma_u = simd.sqrt(covariance.uu)
    rx, ry = (sigmas + SIGMAS_MARGIN) * sigma_u, (sigmas + SIGMAS_MARGIN) * simd.sqrt(covariance.vv)
    inside, box = pack_box(window, u - rx, v - ry, u + rx, v + ry, TILE_SHIFT)
    if len(active_sums):
        blocks = pack_box(window, u - rx, v - ry, u + rx, v + ry, BLOCK_SHIFT)[1]
        inside &= has_active_block(active_sums, simd.where(inside, blocks, 0))
    finite = covariance.determinant + abs(u) + abs(v) + z < np.inf
    mask = simd.bitmask(visible & inside & finite & (opacity >= ALPHA_MIN) & (peak > LEVEL_MIN))
    if not mask:
        return slot

    # A culled lane writes to the slot of the next kept lane, which overwrites it, or to the next free one.
    slots = simd.load(_PREFIX_COUNTS, mask * (LANES + 1), LANES) + slot
    across = simd.sqrt(LEVEL_PER_LOG / 2 * covariance.vv / covariance.determinant)
    down = simd.sqrt(LEVEL_PER_LOG / 2 / covariance.vv)
    rank = simd.as_float(simd.as_int(load_field(gaussians, at, packing.RANK)) + splat.first_rank)
    shear = covariance.uv / covariance.vv
    tip = sigmas * covariance.uv / sigma_u
    simd.store_transposed(out.fields, slots * 2, (u, v, shear, across, down, peak, tip, rank))
    black = simd.full(0.0, LANES)
    red, green, blue = (
        _color(splat, transform, tint, group_index, group) if window.color else (black, black, black)
    )
    extent, slope_u, slope_v = _depth_plane(window, group)
    objects = simd.as_float(simd.full(splat.object, LANES))
    simd.store_transposed(out.fields, slots * 2 + 1, (red, green, blue, z, extent, slope_u, slope_v, objects))
    for lane in range(LANES):
        to = np.uint32(simd.lane(slots, lane))
        out.depths[to] = simd.lane(simd.as_int(z), lane)
        out.boxes[to] = simd.lane(box, lane)
    return slot + _PREFIX_COUNTS[mask, LANES]


@inline
def _prefetch_group(splat: Record, group_index: int) -> None:
    """Chunks in order of depth lie all over memory, where the hardware prefetcher cannot predict the next."""
    gaussians = floats_at(splat.gaussians)
    at = group_index * packing.FIELDS * LANES
    for line in range(0, packing.FIELDS * LANES, _FLOATS_PER_CACHE_LINE):
        simd.prefetch(gaussians, at + line)


@kernel
def project(
    counter: np.ndarray,
    instances: ViewedSplats,
    chunks: np.ndarray,
    window: SplatWindow,
    out: FootprintBuffer,
    slab: DepthSlab,
) -> None:
    """Project candidate chunks into a slab's last batches; its first were carried over from the slab before.

    A task is a batch. Each is counted for binning at once, while it is in the cache.
    """
    instances = borrow(instances)
    out = borrow(out)
    slab = borrow(slab)
    partition = next_task(slab.partition_counter)
    carried = len(slab.partitions) + len(chunks) // -CHUNKS_PER_BATCH
    while True:
        batch = next_task(counter)
        if batch >= len(slab.partitions):
            break
        if batch >= carried:
            slot = batch * BATCH
            first_chunk = (batch - carried) * CHUNKS_PER_BATCH
            for n in range(first_chunk, min(first_chunk + CHUNKS_PER_BATCH, len(chunks))):
                splat = instances.table[chunks[n].splat]
                transform = transform_of(instances, chunks[n].splat)
                tint = as_vec3(instances.tints[chunks[n].splat])
                fade = _cross_fade(splat, chunks[n].chunk, instances.cells_per_depth[chunks[n].splat])
                next_chunk = chunks[min(n + 1, len(chunks) - 1)]
                next_splat = instances.table[next_chunk.splat]
                for group in range(_GROUPS_PER_CHUNK):
                    _prefetch_group(next_splat, next_chunk.chunk * _GROUPS_PER_CHUNK + group)
                    index = chunks[n].chunk * _GROUPS_PER_CHUNK + group
                    slot = _project_group(
                        splat, transform, tint, fade, index, window, slab.active_sums, out, slot
                    )
            out.filled[batch] = slot - batch * BATCH
        count_batch(out, batch, slab, partition)
