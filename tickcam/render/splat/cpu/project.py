"""The geometry stage: culls chunks of Gaussians, and turns the rest into footprints by EWA projection.

Every culling test is conservative: in doubt, it keeps the chunk. Occlusion is tested against a Hi-Z buffer,
which has for each block of pixels the inverse depth of the farthest mesh surface behind its active pixels, or
infinity once all its pixels have terminated. A summed-area table of the active blocks rejects most hidden
boxes first, in constant time.
"""

from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import Record, borrow, floats_at, int16s_at
from tickcam.render.kernels.simd import LANES, Vector, clamp
from tickcam.render.kernels.threads import next_task
from tickcam.render.kernels.vec3 import Float3, as_vec3, cross, dot, multiply, scaled
from tickcam.render.splat.cpu import scene_tables
from tickcam.render.splat.cpu.binning import DepthSlab, count_batch
from tickcam.render.splat.cpu.footprints import (
    ALPHA_MIN,
    BATCH,
    BLOCK_SHIFT,
    BLUR_PX2,
    EXTENT_SIGMAS,
    LEVEL_MIN,
    LEVEL_OPAQUE,
    LEVEL_PER_LOG,
    SIGMAS_MAX,
    TILE_SHIFT,
    FootprintBuffer,
    SplatWindow,
    pack_box,
    unpack_box,
)
from tickcam.render.splat.cpu.scene_tables import (
    BOUND_FIELDS,
    CENTER,
    CHUNK,
    HALF_SIZE,
    SCALE_MAX,
    SplatTransform,
    ViewedSplats,
    direction_to_camera,
    direction_to_splat,
    load_field,
    load_field3,
    point_to_camera,
    transform_of,
)

# A chunk that is in the frustum.
CANDIDATE = np.dtype(
    [
        ("splat", "i4"),
        ("chunk", "i4"),
        ("box", "i4"),  # In blocks.
        ("depth_key", "i4"),  # The bits of a lower bound on the depths of its Gaussians' centers.
        ("front_m", "f4"),  # A lower bound on its footprints' depths at any pixel.
    ]
)

_DEPTH_SHIFT = 13  # Chunks are sorted by the bits of their depths above this, so to a thousandth.
BLUR_RADIUS_PX = 2.0  # How far the low-pass filter can widen a footprint.
_ROUNDING = 4e-6  # Covers float32's error, as a fraction of the numbers that went into a sum.


@inline
def radius_per_scale(jacobian: tuple[float, float]) -> float:
    """Bound a footprint's radius along an image axis, measured at its own depth, per unit of scale."""
    slant = max(abs(jacobian[0]), abs(jacobian[1]))
    return f32(1.001 * SIGMAS_MAX * np.sqrt(1 + slant * slant))


@inline
def _half_size(transform: SplatTransform, axis: int, center: Float3, half: Float3) -> Vector:
    """Return the half size of a transformed box along one of the camera's axes, padded for rounding."""
    row = transform.rows[axis]
    padding = (abs(center[0]) + abs(center[1]) + abs(center[2]) + half[0] + half[1] + half[2]) * _ROUNDING
    rotated = dot((abs(row[0]), abs(row[1]), abs(row[2])), half)
    return (rotated + padding) * transform.scale + abs(transform.offset[axis]) * _ROUNDING


@inline
def _span(middle: Vector, half: Vector, near: Vector, far: Vector, focal: float, center: float) -> Vector:
    """Return the pixels between which a range of x or y appears, at any depth from `near` to `far`."""
    low = middle - half
    high = middle + half
    low = low / simd.where(low < 0.0, near, far)
    high = high / simd.where(high > 0.0, near, far)
    return low * focal + (center - BLUR_RADIUS_PX), high * focal + (center + BLUR_RADIUS_PX)


@kernel
def frustum_cull(instances: ViewedSplats, window: SplatWindow, candidates: np.ndarray) -> int:
    """List the chunks in the window's frustum, and return their number."""
    instances = borrow(instances)
    radius_x = radius_per_scale(window.jacobian_x)
    radius_y = radius_per_scale(window.jacobian_y)
    found = 0
    for splat in range(len(instances.table)):
        transform = transform_of(instances, splat)
        chunks = instances.table[splat].chunks
        bounds = floats_at(instances.table[splat].bounds)
        for first in range(0, chunks, LANES):
            at = first * BOUND_FIELDS
            center = load_field3(bounds, at, CENTER)
            half = load_field3(bounds, at, HALF_SIZE)
            size = load_field(bounds, at, SCALE_MAX) * transform.scale
            x, y, z = point_to_camera(transform, center)
            half_z = _half_size(transform, 2, center, half)
            near = simd.maximum(z - half_z, window.clip_m)
            far = z + half_z
            half_x = _half_size(transform, 0, center, half) + size * radius_x
            half_y = _half_size(transform, 1, center, half) + size * radius_y
            left, right = _span(x, half_x, near, far, window.fx, window.cx)
            top, bottom = _span(y, half_y, near, far, window.fy, window.cy)
            inside, box = pack_box(window, left, top, right, bottom, BLOCK_SHIFT)
            front = near * 0.999 - size * (1.001 * EXTENT_SIGMAS)
            depth_key = simd.as_int(near) >> _DEPTH_SHIFT << _DEPTH_SHIFT
            kept = simd.bitmask(inside & ~(far < window.clip_m) & (simd.arange(LANES) < chunks - first))
            while kept:
                lane = simd.lowest_bit(kept)
                kept &= kept - 1
                entry = candidates[found]
                entry.splat = splat
                entry.chunk = first + lane
                entry.box = simd.lane(box, lane)
                entry.depth_key = simd.lane(depth_key, lane)
                entry.front_m = simd.lane(front, lane)
                found += 1
    return found


@kernel
def sort_candidates(candidates: np.ndarray, ordered: np.ndarray) -> None:
    """A counting sort by `depth_key`, nearest first."""
    low = 1 << 31
    high = 0
    for n in range(len(candidates)):
        low = min(low, candidates[n].depth_key)
        high = max(high, candidates[n].depth_key)
    offsets = np.zeros((high - low >> _DEPTH_SHIFT) + 2, np.uint32)
    for n in range(len(candidates)):
        offsets[np.uint64((candidates[n].depth_key - low >> _DEPTH_SHIFT) + 1)] += np.uint32(1)
    for n in range(1, len(offsets)):
        offsets[n] += offsets[n - 1]
    for n in range(len(candidates)):
        bucket = np.uint64(candidates[n].depth_key - low >> _DEPTH_SHIFT)
        ordered[offsets[bucket]] = candidates[n]
        offsets[bucket] += np.uint32(1)


@inline
def _first_block(window: SplatWindow) -> tuple[int, int]:
    """Return the column and row of the window's first block within its first tile."""
    return window.left >> BLOCK_SHIFT & 7, window.top >> BLOCK_SHIFT & 7


@inline
def _passes_hi_z(box: int, front_m: float, window: SplatWindow, hi_z: np.ndarray) -> bool:
    x0, y0, x1, y1 = unpack_box(box)
    left, top = _first_block(window)
    inverse_front = f32(1) / front_m if front_m > 0 else f32(np.inf)
    for y in range(y0 + top, y1 + top + 1):
        for x in range(x0, x1 + 1, LANES):
            in_front = simd.load(hi_z, y * hi_z.shape[1] + left + x, LANES) < inverse_front
            if simd.bitmask(in_front & (simd.arange(LANES) <= x1 - x)):
                return True
    return False


@kernel
def take_unoccluded(
    waiting: np.ndarray, window: SplatWindow, hi_z: np.ndarray, active_sums: np.ndarray, taken: np.ndarray
) -> tuple[int, int]:
    """Fill `taken` with the first of the waiting candidates that pass the occlusion tests.

    Return how many it got, and the index in `waiting` of the next that passes, or else the end.
    """
    hi_z = borrow(hi_z)
    active_sums = borrow(active_sums)
    boxes = np.zeros(LANES, np.int32)
    count = 0
    for first in range(0, len(waiting), LANES):
        lanes = min(LANES, len(waiting) - first)
        kept = (1 << lanes) - 1
        if len(active_sums):
            for lane in range(lanes):
                boxes[lane] = waiting[first + lane].box
            kept &= simd.bitmask(has_active_block(active_sums, simd.load(boxes, 0, LANES)))
        while kept:
            index = first + simd.lowest_bit(kept)
            kept &= kept - 1
            if _passes_hi_z(waiting[index].box, waiting[index].front_m, window, hi_z):
                if count == len(taken):
                    return count, index
                taken[count] = waiting[index]
                count += 1
    return count, len(waiting)


@kernel
def sum_active_blocks(hi_z: np.ndarray, window: SplatWindow) -> np.ndarray:
    """Return the summed-area table of the window's active blocks, with a first row and column of zeros."""
    left, top = _first_block(window)
    sums = np.zeros((len(hi_z) - top + 1, hi_z.shape[1] - left + 1), np.int32)
    for y in range(len(sums) - 1):
        row = hi_z[top + y, left:]
        above = sums[y, 1:]
        below = sums[y + 1, 1:]
        in_row = 0
        for x in range(len(row)):
            in_row += row[x] < np.inf
            below[x] = above[x] + in_row
    return sums


@inline
def has_active_block(sums: np.ndarray, boxes: Vector) -> Vector:
    """Look boxes of blocks up in the table of `sum_active_blocks`."""
    x0, y0, x1, y1 = unpack_box(boxes)
    above = y0 * sums.shape[1]
    below = (y1 + 1) * sums.shape[1]
    right = simd.gather(sums, below + x1 + 1) - simd.gather(sums, above + x1 + 1)
    return right > simd.gather(sums, below + x0) - simd.gather(sums, above + x0)


CHUNKS_PER_BATCH = BATCH // CHUNK
_GROUPS_PER_CHUNK = CHUNK // LANES
_FLOATS_PER_CACHE_LINE = 16

_FLATNESS_MIN = 1e-3  # For the depth plane, no scale counts as less than this fraction of the largest.
_SLOPE_MAX = 1e20  # Keeps a slope times a distance finite.
_EXTENT_MAX = 1e20  # Keeps every inverse depth above 0.
_COLOR_MAX = 1e6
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
    unfiltered_determinant: Vector


@inline
def _axes(transform: SplatTransform, gaussians: np.ndarray, at: int) -> tuple[Float3, Float3, Float3]:
    """Return the columns of each quaternion's rotation matrix, in the camera's frame."""
    w = load_field(gaussians, at, scene_tables.QUAT)
    x, y, z = load_field3(gaussians, at, scene_tables.QUAT + 1)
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
def _covariance(window: SplatWindow, group: _Group, inverse_z: Vector) -> _Covariance:
    slant_x = clamp(group.x, window.jacobian_x[0], window.jacobian_x[1])
    a = _apply_jacobian_row(group, 0, slant_x, inverse_z * window.fx)
    slant_y = clamp(group.y, window.jacobian_y[0], window.jacobian_y[1])
    b = _apply_jacobian_row(group, 1, slant_y, inverse_z * window.fy)
    # As a sum of squares the determinant keeps its precision for needles, where uu * vv - uv * uv has none.
    area = cross(a, b)
    uu = dot(a, a)
    vv = dot(b, b)
    unfiltered = dot(area, area)
    return _Covariance(
        uu + BLUR_PX2, dot(a, b), vv + BLUR_PX2, unfiltered + BLUR_PX2 * (uu + vv + BLUR_PX2), unfiltered
    )


@inline
def _relative_precision(scale: Vector, largest: Vector) -> Vector:
    """Return an axis's inverse variance, as a multiple of that of the longest axis."""
    ratio = simd.minimum(largest / scale, 1 / _FLATNESS_MIN)  # 0 / 0 gives the limit too.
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
    slope_u = clamp(dot(normal, xs) * per_distance * (1 / window.fx), -_SLOPE_MAX, _SLOPE_MAX)
    slope_v = clamp(dot(normal, ys) * per_distance * (1 / window.fy), -_SLOPE_MAX, _SLOPE_MAX)
    spread = multiply(zs, scales)
    return simd.minimum(EXTENT_SIGMAS * simd.sqrt(dot(spread, spread)), _EXTENT_MAX), slope_u, slope_v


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
    at = group_index * scene_tables.FIELDS * LANES
    red, green, blue = load_field3(gaussians, at, scene_tables.BASE_COLOR)
    if splat.sh_terms:
        per_length = 1.0 / simd.sqrt(group.x * group.x + group.y * group.y + 1.0)
        direction = direction_to_splat(transform, (group.x * per_length, group.y * per_length, per_length))
        higher = _evaluate_sh(int16s_at(splat.harmonics), group_index, splat.sh_terms, direction)
        step = load_field(gaussians, at, scene_tables.SH_STEP)
        red, green, blue = red + step * higher[0], green + step * higher[1], blue + step * higher[2]
    return (
        clamp(red * tint[0], 0.0, _COLOR_MAX),
        clamp(green * tint[1], 0.0, _COLOR_MAX),
        clamp(blue * tint[2], 0.0, _COLOR_MAX),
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
    group_index: int,
    window: SplatWindow,
    active_sums: np.ndarray,
    out: FootprintBuffer,
    slot: int,
) -> int:
    """Write the footprints that reach the window from `slot` on, and return the next free slot."""
    gaussians = floats_at(splat.gaussians)
    at = group_index * scene_tables.FIELDS * LANES
    x, y, z = point_to_camera(transform, load_field3(gaussians, at, scene_tables.MEAN))
    inverse_z = 1.0 / z
    x, y = x * inverse_z, y * inverse_z
    u, v = x * window.fx + window.cx, y * window.fy + window.cy
    scales = scaled(load_field3(gaussians, at, scene_tables.SCALE), transform.scale)
    largest = simd.maximum(scales[0], simd.maximum(scales[1], scales[2]))
    visible = (z >= window.clip_m) & _may_reach(window, u, v, largest * inverse_z)
    if not simd.bitmask(visible):
        return slot

    group = _Group(x, y, z, _axes(transform, gaussians, at), scales, largest)
    covariance = _covariance(window, group, inverse_z)
    opacity = load_field(gaussians, at, scene_tables.OPACITY)
    if splat.antialiased:
        opacity *= simd.sqrt(covariance.unfiltered_determinant / covariance.determinant)
    peak = LEVEL_OPAQUE + LEVEL_PER_LOG * simd.log(opacity)
    sigmas = simd.sqrt((peak - LEVEL_MIN) * (2 / LEVEL_PER_LOG))  # Where alpha falls to ALPHA_MIN.
    sigma_u = simd.sqrt(covariance.uu)
    # The margins keep rounding from drawing a pixel outside the box: that pixel would depend on the window.
    rx, ry = (sigmas + 0.005) * sigma_u, (sigmas + 0.005) * simd.sqrt(covariance.vv)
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
    rank = simd.as_float(simd.as_int(load_field(gaussians, at, scene_tables.RANK)) + splat.first_rank)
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
    at = group_index * scene_tables.FIELDS * LANES
    for line in range(0, scene_tables.FIELDS * LANES, _FLOATS_PER_CACHE_LINE):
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
                next_chunk = chunks[min(n + 1, len(chunks) - 1)]
                next_splat = instances.table[next_chunk.splat]
                for group in range(_GROUPS_PER_CHUNK):
                    _prefetch_group(next_splat, next_chunk.chunk * _GROUPS_PER_CHUNK + group)
                    index = chunks[n].chunk * _GROUPS_PER_CHUNK + group
                    slot = _project_group(splat, transform, tint, index, window, slab.active_sums, out, slot)
            out.filled[batch] = slot - batch * BATCH
        count_batch(out, batch, slab, partition)
