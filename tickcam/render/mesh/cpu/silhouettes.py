"""Analytic antialiasing: finds where silhouettes and creases pass between the centres of adjacent pixels.

A finished view's visibility buffer gives the pairs of pixels that show different surfaces. Each pixel's
surface is traced along the line to the other until it ends, and where both reach, the nearer shows. A pixel
extends halfway to its neighbour, so an edge nearer than that gives the rest of the pixel to the neighbour.
"""

from typing import NamedTuple

import numpy as np

from tickcam.render.backend import DEPTH_TIE
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, i64, inline, kernel
from tickcam.render.kernels.pixels import load_rgb
from tickcam.render.kernels.pointers import Record, bytes_at, floats_at, ints_at
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.threads import next_task
from tickcam.render.kernels.vec3 import Float3, add_scaled, as_vec3, dot, scaled, subtract
from tickcam.render.mesh.appearance import MESH
from tickcam.render.mesh.cpu.meshlets import CREASE, NO_NEIGHBOR, corner_at, corner_indices, neighbor_across
from tickcam.render.mesh.cpu.rasterize import intersect_primitive, ray_in_geom
from tickcam.render.mesh.cpu.scene_tables import BACKGROUND, SKY

# Eight pixels are read at a time, so the arrays that are read need this many more after their last.
PADDING_PIXELS = LANES + 1

_LEFT, _RIGHT, _ABOVE, _BELOW = range(4)  # The bytes of a pixel's shares, as in `Edges`.
_FULL_COVERAGE = 256
_MIDPOINT = 0.5  # An edge halfway between two centres leaves both pixels as they are.

_ROWS_PER_TASK = 16
# Within a geom nearly every pixel may show another triangle, so only a colour difference of this many levels
# is traced. Blending across a smaller one would change a pixel by under half of it.
_CONTRAST_MIN = 12
# Bounds the walk over a mesh. A distant robot has dozens of triangles across a pixel.
_WALK_TRIANGLES_MAX = 48
# A surface that turns away may come back from behind a bump. It is traced this far backwards, in pixels.
_BACKTRACK_PX = 0.05
# Two inverse depths that differ by less than this fraction are a tie.
_INVERSE_DEPTH_TIE = 1e-5
# For the search for where a creased surface passes through another.
_BISECTIONS = 4

# The outcomes of a trace.
_SMOOTH = 0  # It crossed no crease.
_CREASED = 1
_CONNECTED = 2  # It reached the very triangle that the neighbour shows.

_NO_FACE = -1


class _Segment(NamedTuple):
    """The line from a pixel's centre to its neighbour's, and what the pixel shows."""

    x: int  # In the whole image.
    y: int
    step_x: float
    step_y: float
    depth: float
    face_id: int
    neighbor_face_id: int  # _NO_FACE if the neighbour shows another geom.


class _Trace(NamedTuple):
    """How far a surface extends along a segment."""

    extent: float  # From 0 to 1. If _CONNECTED, it is the mean position of the creases instead.
    inverse_depth: float  # At that extent. It is linear in the image across a flat face.
    outcome: int


Surface = tuple[Record, Record, _Segment]  # An instance, its geom, and a pixel that shows it.


# Tracing one surface.


@inline
def _segment_axes(camera: Record, instance: Record, segment: _Segment) -> tuple[Float3, Float3, Float3]:
    """Return the rows of the projection that `_project` applies to offsets from the eye."""
    forward = scaled(as_vec3(instance.forward), 1.0)
    right = add_scaled(scaled(as_vec3(instance.right), camera.fx), forward, camera.cx - segment.x)
    down = add_scaled(scaled(as_vec3(instance.down), camera.fy), forward, camera.cy - segment.y)
    ahead = add_scaled(scaled(right, segment.step_x), down, segment.step_y)
    ahead = scaled(ahead, 1 / (segment.step_x * segment.step_x + segment.step_y * segment.step_y))
    return ahead, add_scaled(scaled(down, segment.step_x), right, -segment.step_y), forward


@inline
def _project(mesh: Record, index: int, eye: Float3, axes: tuple[Float3, Float3, Float3]) -> Float3:
    """Return a corner in homogeneous coordinates: along the segment, across it, and its depth."""
    point = subtract(corner_at(mesh, index), eye)
    return dot(point, axes[0]), dot(point, axes[1]), dot(point, axes[2])


@inline
def _trace_mesh(camera: Record, instance: Record, mesh: Record, segment: _Segment) -> _Trace:
    """Walk from triangle to adjacent triangle along the segment, until it ends or the surface turns away."""
    axes = _segment_axes(camera, instance, segment)
    eye = as_vec3(instance.eye)
    triangle = segment.face_id
    entering = (0.0, 0.0, segment.depth)
    trace = _Trace(0.0, 1 / segment.depth, i64(_SMOOTH))
    creases = 0
    crease_total = 0.0
    for count in range(_WALK_TRIANGLES_MAX):
        if triangle == segment.neighbor_face_id:
            return _Trace(crease_total / creases if creases else _MIDPOINT, 0.0, i64(_CONNECTED))
        indices = corner_indices(mesh, triangle)
        a = _project(mesh, indices[0], eye, axes)
        b = _project(mesh, indices[1], eye, axes)
        c = _project(mesh, indices[2], eye, axes)
        side = 0 if a[1] > 0 >= b[1] else 1 if b[1] > 0 >= c[1] else 2
        start, end = (a, b) if side == 0 else (b, c) if side == 1 else (c, a)
        if not start[1] > 0 >= end[1]:  # The line only grazes the triangle.
            return trace if count else _Trace(_MIDPOINT, trace.inverse_depth, trace.outcome)
        leaving = add_scaled(start, subtract(end, start), start[1] / (start[1] - end[1]))
        outcome = _CREASED if creases else _SMOOTH
        if leaving[0] >= leaving[2]:  # The segment ends inside this triangle.
            before = entering[2] - entering[0]
            after = leaving[0] - leaving[2]
            return _Trace(1.0, (before + after) / (entering[2] * after + leaving[2] * before), outcome)
        extent = leaving[0] / leaving[2]
        entering = leaving
        if extent > trace.extent:
            trace = _Trace(extent, 1 / leaving[2], outcome)
        neighbor = neighbor_across(mesh, triangle, side)
        if neighbor == NO_NEIGHBOR or not (leaving[2] > 0 and extent > trace.extent - _BACKTRACK_PX):
            break
        if neighbor & CREASE:
            creases += 1
            crease_total += trace.extent
        triangle = neighbor & ~CREASE
    return trace


@inline
def _trace_primitive(camera: Record, instance: Record, geom: Record, segment: _Segment) -> _Trace:
    """Cast eight rays along the segment, then eight between the last that hit and the first that missed."""
    extent = 0.0
    spacing = 1.0
    depth = segment.depth
    outcome = _SMOOTH
    for _ in range(2):
        spacing /= LANES
        positions = simd.to_float(simd.arange(LANES) + 1) * spacing + extent
        ray_x = (positions * segment.step_x + (segment.x - camera.cx)) * f32(1 / camera.fx)
        ray_y = (positions * segment.step_y + (segment.y - camera.cy)) * f32(1 / camera.fy)
        ray = ray_in_geom(instance, ray_x, ray_y)
        hit, depths, face_ids = intersect_primitive(
            geom.shape, as_vec3(geom.size), as_vec3(instance.eye), ray
        )
        hit &= (depths >= camera.clip_m) & ((face_ids == segment.face_id) | (segment.neighbor_face_id < 0))
        hits = simd.lowest_bit(~simd.bitmask(hit))
        if hits:
            extent = extent + hits * spacing
            depth = simd.lane(depths, hits - 1)
            outcome = _SMOOTH if simd.lane(face_ids, hits - 1) == segment.face_id else _CREASED
        if extent >= 1:
            return _Trace(1.0, 1 / depth, outcome)
    end = extent + spacing / 2
    slope = (1 / depth - 1 / segment.depth) / max(extent, spacing)
    return _Trace(end, 1 / segment.depth + slope * end, outcome)


@kernel
def _trace(camera: Record, instance: Record, geom: Record, segment: _Segment) -> _Trace:
    if geom.shape == SKY:
        return _Trace(1.0, 0.0, i64(_SMOOTH))
    if geom.shape == MESH:
        return _trace_mesh(camera, instance, geom.mesh, segment)
    return _trace_primitive(camera, instance, geom, segment)


# The edge between two surfaces.


@inline
def _shortened(segment: _Segment, length: float) -> _Segment:
    step_x, step_y = segment.step_x * length, segment.step_y * length
    return _Segment(segment.x, segment.y, step_x, step_y, segment.depth, segment.face_id, _NO_FACE)


@inline
def _depth_lead(first: _Segment, ahead: _Trace, second: _Segment, back: _Trace, position: float) -> float:
    """Return the first surface's inverse depth less the second's at a position, taking both as flat."""
    first_slope = (ahead.inverse_depth - 1 / first.depth) / max(ahead.extent, 1e-9)
    second_slope = (back.inverse_depth - 1 / second.depth) / max(back.extent, 1e-9)
    return 1 / first.depth + first_slope * position - 1 / second.depth - second_slope * (1 - position)


@inline
def _edge_position(camera: Record, one: Surface, other: Surface, bias: float) -> float:
    """Return where one pixel's surface gives way to the other's, from 0 to 1 between their centres.

    `bias` multiplies the inverse depth of the first, so that the later of two geoms wins where they coincide.
    """
    instance, geom, first = one
    other_instance, other_geom, second = other
    ahead = _trace(camera, instance, geom, first)
    if ahead.outcome == _CONNECTED:
        return ahead.extent
    back = _trace(camera, other_instance, other_geom, second)
    if back.outcome == _CONNECTED:
        return 1 - back.extent
    low, high = 1 - back.extent, ahead.extent  # Where the two overlap.
    if low >= high:
        return (low + high) / 2
    lead_low = _depth_lead(first, ahead, second, back, low)
    lead_high = _depth_lead(first, ahead, second, back, high)
    if max(abs(lead_low), abs(lead_high)) < _INVERSE_DEPTH_TIE / first.depth:
        # They are coplanar. A surface that won its pixel, although the other reaches it, wins the overlap.
        return high if low == 0 and high < 1 else low if high == 1 and low > 0 else (low + high) / 2
    lead_low += (bias - 1) / first.depth
    lead_high += (bias - 1) / first.depth
    if not lead_low > 0 > lead_high:  # One is nearer throughout.
        return high if lead_low + lead_high > 0 else low
    if ahead.outcome == _SMOOTH and back.outcome == _SMOOTH:
        return low + (high - low) * lead_low / (lead_low - lead_high)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        ahead = _trace(camera, instance, geom, _shortened(first, middle))
        back = _trace(camera, other_instance, other_geom, _shortened(second, 1 - middle))
        low, high = (middle, high) if ahead.inverse_depth * bias > back.inverse_depth else (low, middle)
    return (low + high) / 2


# The stage.


@inline
def _has_contrast(first: Vector, second: Vector, channel_shift: int) -> Vector:
    step = ((first >> channel_shift) & 255) - ((second >> channel_shift) & 255)
    return simd.maximum(step, -step) >= _CONTRAST_MIN


@inline
def _candidate_pairs(framebuffer: Record, pixel: int, neighbor: int) -> int:
    """Return a bit for each of eight pairs of pixels between which an edge may show."""
    geoms = ints_at(framebuffer.geoms)
    face_ids = ints_at(framebuffer.face_ids)
    rgb = bytes_at(framebuffer.rgb)
    other_geom = simd.load(geoms, pixel, LANES) != simd.load(geoms, neighbor, LANES)
    other_face = simd.load(face_ids, pixel, LANES) != simd.load(face_ids, neighbor, LANES)
    if not simd.bitmask(other_face):
        return simd.bitmask(other_geom)
    a, b = load_rgb(rgb, 3 * pixel), load_rgb(rgb, 3 * neighbor)
    has_contrast = _has_contrast(a, b, 0) | _has_contrast(a, b, 8) | _has_contrast(a, b, 16)
    is_geom = simd.load(geoms, pixel, LANES) > BACKGROUND
    return simd.bitmask(other_geom | (other_face & has_contrast & is_geom))


@inline
def _measure_pair(
    camera: Record, geoms: np.ndarray, instances: np.ndarray, x: int, y: int, down: int
) -> None:
    """Store the share that the edge between a pixel and the next on its right, or below, takes from either.

    Each pair has bytes of its own, so threads never write the same one.
    """
    across = 1 - down
    rows = ints_at(camera.opaque.geoms)
    face_ids = ints_at(camera.opaque.face_ids)
    depths = floats_at(camera.opaque.depth)
    pixel = y * camera.columns + x
    other = pixel + across + down * camera.columns
    row, other_row = rows[pixel], rows[other]
    if camera.is_supersampled and (geoms[row].level_count or geoms[other_row].level_count):
        return
    face_id, other_face_id = i64(face_ids[pixel]), i64(face_ids[other])
    depth, other_depth = np.float64(depths[pixel]), np.float64(depths[other])
    x, y = x + camera.left, y + camera.top
    is_same = row == other_row
    step_x, step_y = float(across), float(down)
    first = _Segment(x, y, step_x, step_y, depth, face_id, other_face_id if is_same else _NO_FACE)
    second = _Segment(
        x + across, y + down, -step_x, -step_y, other_depth, other_face_id, face_id if is_same else _NO_FACE
    )
    surface = instances[row], geoms[row], first
    other_surface = instances[other_row], geoms[other_row], second
    bias = 1.0 if is_same else DEPTH_TIE if row > other_row else 1 / DEPTH_TIE
    edge = _edge_position(camera, surface, other_surface, bias)
    shares = bytes_at(camera.shares)
    if edge < _MIDPOINT:
        shares[4 * pixel + (_BELOW if down else _RIGHT)] = int((_MIDPOINT - edge) * _FULL_COVERAGE + 0.5)
    elif edge > _MIDPOINT:
        shares[4 * other + (_ABOVE if down else _LEFT)] = int((edge - _MIDPOINT) * _FULL_COVERAGE + 0.5)


@kernel
def find_edges(
    counter: np.ndarray,
    geoms: np.ndarray,  # (views, geoms) GEOM
    cameras: np.ndarray,  # (views,) CAMERA
    instances: np.ndarray,  # (views, geoms) INSTANCE
) -> None:
    """Fill the shares of every view that has them. Each task is a band of rows."""
    task = next_task(counter)
    first_task = 0
    for view in range(len(cameras)):
        camera = cameras[view]
        view_geoms = geoms[view]
        view_instances = instances[view]
        rows = camera.rows * (camera.shares != 0)
        columns = camera.columns
        count = -(-rows // _ROWS_PER_TASK)
        while task < first_task + count:
            top = (task - first_task) * _ROWS_PER_TASK
            for y in range(top, min(top + _ROWS_PER_TASK, rows)):
                for down in range(min(2, rows - y)):
                    end = columns if down else columns - 1
                    step = columns if down else 1
                    for x in range(0, end, LANES):
                        pairs = _candidate_pairs(camera.opaque, y * columns + x, y * columns + x + step)
                        pairs &= (1 << min(end - x, LANES)) - 1
                        while pairs:
                            column = x + simd.lowest_bit(pairs)
                            _measure_pair(camera, view_geoms, view_instances, column, y, down)
                            pairs &= pairs - 1
            task = next_task(counter)
        first_task += count


@inline
def _normalize_shares(packed: int) -> int:
    """A slanted edge is found along both axes. Scale the shares so that they add up to the larger axis's."""
    left, right, above, below = packed & 255, (packed >> 8) & 255, (packed >> 16) & 255, (packed >> 24) & 255
    scale = max(left + right, above + below) / (left + right + above + below)
    left, right = int(left * scale + 0.5), int(right * scale + 0.5)
    above, below = int(above * scale + 0.5), int(below * scale + 0.5)
    # Rounding can exceed a whole pixel, but only where both shares of an axis are large.
    excess = max(left + right + above + below - _FULL_COVERAGE, 0)
    if left > above:
        left -= excess
    else:
        above -= excess
    return left | (right << 8) | (above << 16) | (below << 24)


@kernel
def compact_edges(shares: np.ndarray, size: int, pixels: np.ndarray, pixel_shares: np.ndarray) -> int:
    """List the pixels that have shares, four bytes to an int32, and zero those. Return their number."""
    count = 0
    for first in range(0, size, LANES):
        lanes = simd.bitmask(simd.load(shares, first, LANES) != 0)
        while lanes:
            pixel = first + simd.lowest_bit(lanes)
            pixels[count] = pixel
            pixel_shares[count] = _normalize_shares(shares[pixel])
            shares[pixel] = 0
            count += 1
            lanes &= lanes - 1
    return count
