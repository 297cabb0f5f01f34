"""Turns Gaussians into footprints, eight at a time."""

from typing import Any, NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import borrow, floats_at, int16s_at
from tickcam.render.kernels.simd import LANES, Vector, clamp, log, prefetch, store_transposed
from tickcam.render.kernels.threads import next_task
from tickcam.render.kernels.vec3 import Float3, cross, dot, multiply
from tickcam.render.splat.cpu import harmonics, packing
from tickcam.render.splat.cpu.binning import Slab, mark
from tickcam.render.splat.cpu.cull import BLUR_REACH_PX, holds_open_block, reach_per_scale
from tickcam.render.splat.cpu.footprints import (
    ALPHA_MIN,
    BATCH,
    BLOCK_SHIFT,
    BLUR_PX2,
    EXTENT_SIGMAS,
    LEVEL_MIN,
    LEVEL_OPAQUE,
    LEVEL_PER_LOG,
    TILE_SHIFT,
    Footprints,
    Window,
    pack_box,
)
from tickcam.render.splat.cpu.instances import (
    Placed,
    Pose,
    load_field,
    load_triple,
    pose_of,
    to_camera,
    turn,
    turn_back,
)
from tickcam.render.splat.cpu.packing import CHUNK

CHUNKS_PER_BATCH = BATCH // CHUNK
_GROUPS = CHUNK // LANES  # In a chunk.
_FLOATS_PER_LINE = 16  # Of the cache.

_FLATNESS_MIN = 1e-3  # For the depth plane, no scale counts as less than this share of the largest.
_SLOPE_MAX = 1e20  # Keeps a slope times a distance finite.
_EXTENT_MAX = 1e20  # Keeps every inverse depth above 0.
_COLOR_MAX = 1e6
# For each mask, the number of set lanes before each lane, and lastly in all.
_SET_BEFORE = np.array(
    [[(mask % (1 << n)).bit_count() for n in range(LANES + 1)] for mask in range(256)], "i4"
)


class _Group(NamedTuple):
    """Eight Gaussians in the camera's frame."""

    x: Vector  # x / z.
    y: Vector
    z: Vector
    axes: tuple[Float3, Float3, Float3]  # Of unit length.
    scales: Float3
    largest: Vector


class _Ellipse(NamedTuple):
    """A covariance in pixels, with the blur."""

    uu: Vector
    uv: Vector
    vv: Vector
    determinant: Vector
    sharp_determinant: Vector  # Without the blur.


@inline
def _axes(pose: Pose, gaussians: np.ndarray, at: int) -> tuple[Float3, Float3, Float3]:
    w, (x, y, z) = load_field(gaussians, at, packing.QUAT), load_triple(gaussians, at, packing.QUAT + 1)
    x2, y2, z2 = x + x, y + y, z + z
    return (
        turn(pose, (1.0 - y * y2 - z * z2, x * y2 + w * z2, x * z2 - w * y2)),
        turn(pose, (x * y2 - w * z2, 1.0 - x * x2 - z * z2, y * z2 + w * x2)),
        turn(pose, (x * z2 + w * y2, y * z2 - w * x2, 1.0 - x * x2 - y * y2)),
    )


@inline
def _component(group: _Group, axis: int) -> Float3:
    return group.axes[0][axis], group.axes[1][axis], group.axes[2][axis]


@inline
def _in_pixels(group: _Group, axis: int, slant: Vector, zoom: Vector) -> Float3:
    """Apply one row of the Jacobian to the three scaled axes."""
    a, z = _component(group, axis), _component(group, 2)
    seen = (a[0] - slant * z[0]) * zoom, (a[1] - slant * z[1]) * zoom, (a[2] - slant * z[2]) * zoom
    return multiply(seen, group.scales)


@inline
def _ellipse(window: Window, group: _Group, inverse_z: Vector) -> _Ellipse:
    a = _in_pixels(
        group, 0, clamp(group.x, window.jacobian_x[0], window.jacobian_x[1]), inverse_z * window.fx
    )
    b = _in_pixels(
        group, 1, clamp(group.y, window.jacobian_y[0], window.jacobian_y[1]), inverse_z * window.fy
    )
    # As a sum of squares the determinant keeps its precision for needles, where uu * vv - uv * uv has none.
    area = cross(a, b)
    uu, vv, sharp = dot(a, a), dot(b, b), dot(area, area)
    return _Ellipse(uu + BLUR_PX2, dot(a, b), vv + BLUR_PX2, sharp + BLUR_PX2 * (uu + vv + BLUR_PX2), sharp)


@inline
def _weight(scale: Vector, largest: Vector) -> Vector:
    thinness = simd.minimum(largest / scale, 1 / _FLATNESS_MIN)  # 0 / 0 gives the limit too.
    return thinness * thinness


@inline
def _depth_plane(window: Window, group: _Group) -> Float3:
    """Return the extent in depth, and the slopes of 1 / z on the plane normal to inverse(Sigma) mu."""
    xs, ys, zs = _component(group, 0), _component(group, 1), _component(group, 2)
    x, y, scales, largest = group.x, group.y, group.scales, group.largest
    ray = xs[0] * x + ys[0] * y + zs[0], xs[1] * x + ys[1] * y + zs[1], xs[2] * x + ys[2] * y + zs[2]
    normal = multiply(
        ray, (_weight(scales[0], largest), _weight(scales[1], largest), _weight(scales[2], largest))
    )
    per_distance = 1.0 / (dot(normal, ray) * group.z)
    slope_u = clamp(dot(normal, xs) * per_distance * (1 / window.fx), -_SLOPE_MAX, _SLOPE_MAX)
    slope_v = clamp(dot(normal, ys) * per_distance * (1 / window.fy), -_SLOPE_MAX, _SLOPE_MAX)
    spread = multiply(zs, scales)
    return simd.minimum(EXTENT_SIGMAS * simd.sqrt(dot(spread, spread)), _EXTENT_MAX), slope_u, slope_v


@inline
def _color(splat: Any, pose: Pose, gaussians: np.ndarray, number: int, group: _Group) -> Float3:
    at = number * packing.FIELDS * LANES
    red, green, blue = load_triple(gaussians, at, packing.BASE_COLOR)
    if splat.terms:
        per_length = 1.0 / simd.sqrt(group.x * group.x + group.y * group.y + 1.0)
        direction = turn_back(pose, (group.x * per_length, group.y * per_length, per_length))
        coefficients = int16s_at(splat.harmonics)
        rest = harmonics.evaluate(coefficients, number, splat.terms, direction)
        unit = load_field(gaussians, at, packing.SH_UNIT)
        red, green, blue = red + unit * rest[0], green + unit * rest[1], blue + unit * rest[2]
    return (
        clamp(red * splat.red, 0.0, _COLOR_MAX),
        clamp(green * splat.green, 0.0, _COLOR_MAX),
        clamp(blue * splat.blue, 0.0, _COLOR_MAX),
    )


@inline
def _may_reach(window: Window, u: Vector, v: Vector, size: Vector) -> Vector:
    """Test each Gaussian's bounding sphere, of scale `size` times its depth, against the window."""
    rx = size * (reach_per_scale(window.jacobian_x) * window.fx) + BLUR_REACH_PX
    ry = size * (reach_per_scale(window.jacobian_y) * window.fy) + BLUR_REACH_PX
    return (
        (u + rx >= window.left)
        & (u - rx <= window.right)
        & (v + ry >= window.top)
        & (v - ry <= window.bottom)
    )


@inline
def _project_group(
    splat: Any, pose: Pose, number: int, window: Window, open_blocks: np.ndarray, out: Footprints, slot: int
) -> int:
    """Write the footprints that reach the window from `slot` on, and return the next free slot."""
    gaussians, at = floats_at(splat.gaussians), number * packing.FIELDS * LANES
    x, y, z = to_camera(pose, load_triple(gaussians, at, packing.MEAN))
    inverse_z = 1.0 / z
    x, y = x * inverse_z, y * inverse_z
    u, v = x * window.fx + window.cx, y * window.fy + window.cy
    scales = multiply(load_triple(gaussians, at, packing.SCALE), (pose.scale, pose.scale, pose.scale))
    largest = simd.maximum(scales[0], simd.maximum(scales[1], scales[2]))
    seen = (z >= window.clip_m) & _may_reach(window, u, v, largest * inverse_z)
    if not simd.bitmask(seen):
        return slot

    group = _Group(x, y, z, _axes(pose, gaussians, at), scales, largest)
    ellipse, opacity = _ellipse(window, group, inverse_z), load_field(gaussians, at, packing.OPACITY)
    if splat.antialiased:
        opacity *= simd.sqrt(ellipse.sharp_determinant / ellipse.determinant)
    peak = LEVEL_OPAQUE + LEVEL_PER_LOG * log(opacity)
    sigmas = simd.sqrt((peak - LEVEL_MIN) * (2 / LEVEL_PER_LOG))
    sigma_u = simd.sqrt(ellipse.uu)
    # The margins keep rounding from drawing a pixel outside the box, where the window would decide its fate.
    rx, ry = (sigmas + 0.005) * sigma_u, (sigmas + 0.005) * simd.sqrt(ellipse.vv)
    inside, box = pack_box(window, u - rx, v - ry, u + rx, v + ry, TILE_SHIFT)
    if len(open_blocks):
        blocks = pack_box(window, u - rx, v - ry, u + rx, v + ry, BLOCK_SHIFT)[1]
        inside &= holds_open_block(open_blocks, simd.where(inside, blocks, 0))
    finite = ellipse.determinant + abs(u) + abs(v) + z < np.inf
    mask = simd.bitmask(seen & inside & finite & (opacity >= ALPHA_MIN) & (peak > LEVEL_MIN))
    if not mask:
        return slot

    # A lane that is not seen writes to the slot of the next that is, or to the next free one.
    slots = simd.load(_SET_BEFORE, mask * (LANES + 1), LANES) + slot
    across = simd.sqrt(LEVEL_PER_LOG / 2 * ellipse.vv / ellipse.determinant)
    down = simd.sqrt(LEVEL_PER_LOG / 2 / ellipse.vv)
    rank = simd.as_float(simd.as_int(load_field(gaussians, at, packing.RANK)) + splat.first_rank)
    shear, tip = ellipse.uv / ellipse.vv, sigmas * ellipse.uv / sigma_u
    store_transposed(out.fields, slots * 2, (u, v, shear, across, down, peak, tip, rank))
    black = simd.full(0.0, LANES)
    red, green, blue = (
        _color(splat, pose, gaussians, number, group) if window.color else (black, black, black)
    )
    extent, slope_u, slope_v = _depth_plane(window, group)
    label = simd.as_float(simd.full(splat.object, LANES))
    store_transposed(out.fields, slots * 2 + 1, (red, green, blue, z, extent, slope_u, slope_v, label))
    for lane in range(LANES):
        to = np.uint32(simd.lane(slots, lane))
        out.depths[to], out.boxes[to] = simd.lane(simd.as_int(z), lane), simd.lane(box, lane)
    return slot + _SET_BEFORE[mask, LANES]


@inline
def _prefetch_group(splat: Any, number: int) -> None:
    """Chunks in order of depth lie all over memory, where the processor cannot guess the next."""
    gaussians, at = floats_at(splat.gaussians), number * packing.FIELDS * LANES
    for line in range(0, packing.FIELDS * LANES, _FLOATS_PER_LINE):
        prefetch(gaussians, at + line)


@kernel
def project(
    counter: np.ndarray, placed: Placed, chunks: np.ndarray, window: Window, out: Footprints, slab: Slab
) -> None:
    """Project a list of candidates into a slab's last batches, and mark each while it is in the cache."""
    placed, out, slab = borrow(placed), borrow(out), borrow(slab)
    share, carried = next_task(slab.shares), len(slab.owners) + len(chunks) // -CHUNKS_PER_BATCH
    while True:
        batch = next_task(counter)
        if batch >= len(slab.owners):
            break
        if batch >= carried:
            slot, first_chunk = batch * BATCH, (batch - carried) * CHUNKS_PER_BATCH
            for n in range(first_chunk, min(first_chunk + CHUNKS_PER_BATCH, len(chunks))):
                splat, pose = placed.splats[chunks[n].splat], pose_of(placed, chunks[n].splat)
                following = chunks[min(n + 1, len(chunks) - 1)]
                for group in range(_GROUPS):
                    _prefetch_group(placed.splats[following.splat], following.chunk * _GROUPS + group)
                    number = chunks[n].chunk * _GROUPS + group
                    slot = _project_group(splat, pose, number, window, slab.open_blocks, out, slot)
            out.filled[batch] = slot - batch * BATCH
        mark(out, batch, slab, share)
