"""Traces a pixel's surface towards a neighbouring pixel, to find how far it extends.

A mesh is walked from triangle to adjacent triangle, for eight pixels at a time. A primitive is sampled with
eight rays at a time.
"""

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, i64, inline, kernel
from tickcam.render.kernels.pointers import Record, floats_at
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.vec3 import Float3, add_scaled, as_vec3, dot, scaled, select, subtract
from tickcam.render.mesh.cpu.meshlets import (
    CREASE,
    NO_NEIGHBOR,
    gather_triangles,
    neighbors_across,
    prefetch_triangle,
)
from tickcam.render.mesh.cpu.rasterize import intersect_primitive, ray_in_geom
from tickcam.render.mesh.cpu.scene_tables import SKY

MIDPOINT = 0.5  # An edge halfway between two centres leaves both pixels as they are.
NO_FACE = -1

# The outcomes of a trace.
SMOOTH = 0  # It crossed no crease.
CREASED = 1
CONNECTED = 2  # It reached the very triangle that the neighbour shows.

# Bounds the walk over a mesh. A distant robot has dozens of triangles across a pixel.
WALK_TRIANGLES_MAX = 48
# A surface that turns away may come back from behind a bump. It is traced this far backwards, in pixels.
BACKTRACK_PX = 0.05

# The line from a pixel's centre to its neighbour's, and what the pixel shows. It is one vector wide.
SEGMENT = np.dtype(
    [
        ("x", "f4"),  # In the whole image.
        ("y", "f4"),
        ("step_x", "f4"),
        ("step_y", "f4"),
        ("depth", "f4"),
        ("face_id", "i4"),
        ("neighbor_face_id", "i4"),  # NO_FACE if the neighbour shows another geom.
        ("row", "i4"),  # Of the geom table.
    ]
)

# How far a surface extends along a segment. It is one vector wide too.
TRACE = np.dtype(
    [
        ("extent", "f4"),  # From 0 to 1. If CONNECTED, it is the mean position of the creases instead.
        ("inverse_depth", "f4"),  # At that extent. It is linear in the image across a flat face.
        ("outcome", "i4"),
        # The rest is the state of a walk over a mesh.
        ("triangle", "i4"),
        ("entering_along", "f4"),  # Where it enters that triangle, as from `_project`.
        ("entering_depth", "f4"),
        ("creases", "f4"),  # How many it has crossed, and the sum of their positions.
        ("crease_total", "f4"),
    ]
)
_TRIANGLE = 3  # The index of that field.


@inline
def _segment_axes(
    camera: Record, instance: Record, x: Vector, y: Vector, step_x: Vector, step_y: Vector
) -> tuple[Float3, ...]:
    """Return the rows of the projection that `_project` applies, for eight segments."""
    forward = scaled(as_vec3(instance.forward), simd.full(1.0, LANES))
    right = add_scaled(scaled(as_vec3(instance.right), camera.fx), forward, camera.cx - x)
    down = add_scaled(scaled(as_vec3(instance.down), camera.fy), forward, camera.cy - y)
    ahead = scaled(add_scaled(scaled(right, step_x), down, step_y), 1 / (step_x * step_x + step_y * step_y))
    return ahead, add_scaled(scaled(down, step_x), right, -step_y), forward


@inline
def _project(corner: Float3, eye: Float3, axes: tuple[Float3, ...]) -> Float3:
    """Return a corner in homogeneous coordinates: along the segment, across it, and its depth."""
    point = subtract(corner, eye)
    return dot(point, axes[0]), dot(point, axes[1]), dot(point, axes[2])


@inline
def _leave_triangles(
    mesh: Record, triangles: Vector, eye: Float3, axes: tuple[Float3, ...]
) -> tuple[Vector, Vector, Float3]:
    """Return whether each segment's line crosses its triangle, and the side and the point where it leaves."""
    corners = gather_triangles(mesh, triangles)
    a = _project(corners[0], eye, axes)
    b = _project(corners[1], eye, axes)
    c = _project(corners[2], eye, axes)
    is_first = (a[1] > 0) & (b[1] <= 0)
    is_second = (b[1] > 0) & (c[1] <= 0)
    start = select(is_first, a, select(is_second, b, c))
    end = select(is_first, b, select(is_second, c, a))
    side = simd.where(is_first, 0, simd.where(is_second, 1, simd.full(2, LANES)))
    leaving = add_scaled(start, subtract(end, start), start[1] / (start[1] - end[1]))
    return (start[1] > 0) & (end[1] <= 0), side, leaving


@inline
def _step(
    camera: Record,
    instance: Record,
    mesh: Record,
    segment: tuple[Vector, ...],
    trace: tuple[Vector, ...],
    is_first: bool,
) -> tuple[tuple[Vector, ...], Vector]:
    """Cross one triangle on each of eight walks. Return the new columns of TRACE, and which walks go on."""
    x, y, step_x, step_y, _, _, neighbor_bits, _ = segment
    extent, inverse_depth, outcome_bits, triangle_bits, entering_along, entering_depth, creases, total = trace
    outcome = simd.as_int(outcome_bits)
    triangles = simd.as_int(triangle_bits)
    axes = _segment_axes(camera, instance, x, y, step_x, step_y)
    crosses, side, (along, _, depth) = _leave_triangles(mesh, triangles, as_vec3(instance.eye), axes)
    if is_first:  # The line may only graze the pixel's own triangle.
        extent = simd.where(crosses, extent, MIDPOINT)

    before = entering_depth - entering_along
    after = along - depth
    ends_inside = after >= 0
    reach = simd.where(ends_inside, 1, along / depth)
    at_end = (before + after) / (entering_depth * after + depth * before)
    advances = crosses & (ends_inside | (reach > extent))
    extent = simd.where(advances, reach, extent)
    inverse_depth = simd.where(advances, simd.where(ends_inside, at_end, 1 / depth), inverse_depth)
    outcome = simd.where(advances & (creases > 0), CREASED, outcome)

    neighbors = neighbors_across(mesh, triangles, side)
    goes_on = (
        crosses & ~ends_inside & (neighbors != NO_NEIGHBOR) & (depth > 0) & (reach > extent - BACKTRACK_PX)
    )
    is_crease = (neighbors & CREASE) != 0
    creases = simd.where(is_crease, creases + 1, creases)
    total = simd.where(is_crease, total + extent, total)
    triangles = neighbors & ~CREASE
    is_connected = goes_on & (triangles == simd.as_int(neighbor_bits))
    outcome = simd.where(is_connected, CONNECTED, outcome)
    extent = simd.where(is_connected, simd.where(creases > 0, total / creases, MIDPOINT), extent)
    trace = (
        extent,
        inverse_depth,
        simd.as_float(outcome),
        simd.as_float(triangles),
        along,
        depth,
        creases,
        total,
    )
    return trace, goes_on & ~is_connected


@kernel
def trace_mesh(
    camera: Record,
    instance: Record,
    mesh: Record,
    segments: np.ndarray,
    traces: np.ndarray,
    indices: np.ndarray,
) -> None:
    """Walk along some segments of one geom, until each ends or its surface turns away.

    Walks differ widely in length, so all take a step, and then those that go on are packed into full vectors
    again. That overwrites `indices`, the int32 indices into `segments` and `traces`.
    """
    count = len(indices)
    for position in range(count):
        segment = segments[indices[position]]
        trace = traces[indices[position]]
        trace.extent = trace.entering_along = trace.creases = trace.crease_total = 0
        trace.inverse_depth = 1 / segment.depth
        trace.outcome = SMOOTH
        trace.triangle = segment.face_id
        trace.entering_depth = segment.depth
        prefetch_triangle(mesh, i64(segment.face_id))
    segment_rows = floats_at(segments.ctypes.data)
    trace_rows = floats_at(traces.ctypes.data)
    for steps in range(WALK_TRIANGLES_MAX):
        kept = 0
        for first in range(0, count, LANES):
            rows = simd.gather(indices, simd.minimum(simd.arange(LANES) + first, count - 1))
            before = simd.load_transposed(trace_rows, rows)
            after, goes_on = _step(
                camera, instance, mesh, simd.load_transposed(segment_rows, rows), before, steps == 0
            )
            simd.store_transposed(trace_rows, rows, after)
            lanes = simd.bitmask(goes_on)
            for lane in range(min(count - first, LANES)):
                indices[kept] = simd.lane(rows, lane)
                kept += (lanes >> lane) & 1
            next_triangles = simd.where(goes_on, simd.as_int(after[_TRIANGLE]), 0)
            for lane in range(LANES):
                prefetch_triangle(mesh, i64(simd.lane(next_triangles, lane)))
        count = kept
        if not count:
            break


@kernel
def trace_primitive(camera: Record, instance: Record, geom: Record, segment: Record, trace: Record) -> None:
    """Cast eight rays along the segment, then eight between the last that hit and the first that missed."""
    trace.extent = 1.0
    trace.inverse_depth = 0.0
    trace.outcome = SMOOTH
    if geom.shape == SKY:
        return
    extent = 0.0
    spacing = 1.0
    start = inverse_depth = 1.0 / segment.depth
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
            inverse_depth = 1.0 / simd.lane(depths, hits - 1)
            trace.outcome = SMOOTH if simd.lane(face_ids, hits - 1) == segment.face_id else CREASED
        if extent >= 1:
            trace.inverse_depth = inverse_depth
            return
    trace.extent = extent + spacing / 2
    trace.inverse_depth = start + (inverse_depth - start) / max(extent, spacing) * trace.extent
