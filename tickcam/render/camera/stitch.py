"""The kernel that resamples drawn sub-views into a frame, row by row.

Colour is filtered from 4 by 4 pixels. Range and object come from the nearest pixel, so that they never blend
across a silhouette, and range is then extrapolated along that pixel's surface to the exact ray.

Each stage is a loop of its own over a part of a row. Short loops let the processor overlap their iterations.
"""

from typing import NamedTuple

import numpy as np

from tickcam.render.backend import NOTHING
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import Record, borrow, bytes_at, floats_at, ints_at
from tickcam.render.kernels.resample import ACROSS_ONE, DOWN_ONE, filter_rgb, gather_runs, store_filtered
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.threads import next_task

# The part of one row of the frame that one sub-view gives.
SPAN = np.dtype(
    [
        ("source", "i4"),  # The index of the sub-view.
        ("row", "i4"),
        ("grid_column", "i4"),  # That of its tile.
        ("left", "i4"),  # It colours the pixels from `left` up to `right`,
        ("right", "i4"),
        ("depth_left", "i4"),  # and gives these their depth.
        ("depth_right", "i4"),
        ("weight", "f4"),
        ("homography", "f4", (9,)),  # Takes a ray to homogeneous pixels of the sub-view's rectangle.
    ]
)

# A drawn sub-view: the addresses of its arrays, and their shape.
SOURCE = np.dtype([("rgb", "i8"), ("depth", "i8"), ("objects", "i8"), ("columns", "i4"), ("rows", "i4")])

# A sample must lie this many pixels inside its rectangle. Filters reach two pixels each way, and a load of
# colours runs on into the next row.
BORDER_BEFORE = 2
BORDER_AFTER = 3

_ROWS_PER_TASK = 16
_PREFETCH_ROWS = 5  # A row of the frame curves across a sub-view, which the processor cannot foresee.
_COLOR_LANES = 4 * LANES

# What the outer weights of the colour filter gain for each square pixel of the step between samples. A box
# filter's variance would take 1 / 24, but a box lets fine stripes alias.
WIDENING = 1 / 10
TENT = 0.25  # The widest filter's outer weight.

# On a plane, inverse depth changes by equal steps from pixel to pixel. Both limits are fractions of it.
CURVATURE_MAX = 1e-3  # Steps that differ by more cross an edge.
SMALL_STEP_MAX = 1e-2  # Larger steps count only within one object, since a sliver may happen to lie halfway.


class StitchTable(NamedTuple):
    """Where each pixel of a frame lies in the sub-views."""

    rays: np.ndarray  # (height + 1, 3, over width + LANES) float32; NaN outside the lens's valid region.
    column_weights: np.ndarray  # (columns of tiles, as wide as `rays`) float32.
    spans: np.ndarray  # SPAN, in order of row.
    row_starts: np.ndarray  # (height + 1,) int64: each row's first span.
    shapes: np.ndarray  # (sub-views, 2) int64: the rows and columns of each.


class StitchedFrame(NamedTuple):
    """The kernel's outputs. An array that is not wanted has no rows."""

    width: int
    rgb: np.ndarray  # (height, 3 * width)
    depth: np.ndarray
    range: np.ndarray
    objects: np.ndarray
    near_m: float
    far_m: float
    limits_range: bool  # Whether the two limits are on range, and not on depth.


class _RowRays(NamedTuple):
    """`StitchTable.rays` from one row on, flattened."""

    values: np.ndarray
    stride: int  # From x to y, and from y to z.


class _Scratch(NamedTuple):
    """One thread's values for each pixel of the row in hand, and for some lanes past its end."""

    u: np.ndarray  # With `v` and `range_per_depth`, the `_Samples` of the span in hand.
    v: np.ndarray
    range_per_depth: np.ndarray
    taps: np.ndarray  # The four vectors of int32 that `filter_rgb` takes, for each LANES pixels.
    colors: np.ndarray  # The sums of the spans' filtered colours.
    ranges: np.ndarray
    depths: np.ndarray
    objects: np.ndarray


class _Samples(NamedTuple):
    """Where LANES rays lie in a sub-view."""

    u: Vector
    v: Vector
    range_per_depth: Vector


@inline
def _aligned(x: int) -> int:
    return x & -LANES


@inline
def _project(m: tuple[float, ...], rays: _RowRays, index: int) -> _Samples:
    x = simd.load(rays.values, index, LANES)
    y = simd.load(rays.values, index + rays.stride, LANES)
    z = simd.load(rays.values, index + 2 * rays.stride, LANES)
    per_z = 1.0 / (x * m[6] + y * m[7] + z * m[8])
    return _Samples((x * m[0] + y * m[1] + z * m[2]) * per_z, (x * m[3] + y * m[4] + z * m[5]) * per_z, per_z)


@inline
def _homography_of(span: Record) -> tuple[float, ...]:
    """A tuple stays in registers, where an array would be read again after every store."""
    m = span.homography
    return m[0], m[1], m[2], m[3], m[4], m[5], m[6], m[7], m[8]


@inline
def _project_span(span: Record, rays: _RowRays, scratch: _Scratch) -> None:
    """Find the samples of the span's pixels, and of the one after them."""
    homography = _homography_of(span)
    for x in range(_aligned(span.left), span.right + 1, LANES):
        samples = _project(homography, rays, x)
        simd.store(scratch.u, x, samples.u)
        simd.store(scratch.v, x, samples.v)
        simd.store(scratch.range_per_depth, x, samples.range_per_depth)


@inline
def _load_samples(scratch: _Scratch, x: int, columns: int, rows: int) -> tuple[_Samples, Vector]:
    """Return samples around which it is safe to read, even for NaN, and the lanes that were valid."""
    u, v = simd.load(scratch.u, x, LANES), simd.load(scratch.v, x, LANES)
    range_per_depth = simd.load(scratch.range_per_depth, x, LANES)
    safe_u = simd.clamp(u, BORDER_BEFORE, columns - 1 - BORDER_AFTER)
    safe_v = simd.clamp(v, BORDER_BEFORE, rows - 1 - BORDER_AFTER)
    return _Samples(safe_u, safe_v, range_per_depth), (safe_u == u) & (safe_v == v) & (range_per_depth > 0.0)


# Colour.


@inline
def _outer_weight(t: Vector, right: Vector, below: Vector) -> Vector:
    """Return k, which sets the weights of four pixels along one axis, for a sample `t` past the second.

    They are k (1 - t), 1 - t + k (3 t - 2), t + k (1 - 3 t) and k t. No k shifts the image.

    `right` and `below` are the steps along that axis to the samples of the frame's next pixels. For a step of
    one pixel the filter is Catmull-Rom, which is sharp. For longer steps its variance grows with their
    square, until it is a tent.
    """
    catmull_rom = (t * t - t) * 0.5
    excess = simd.maximum(right * right + below * below - 1.0, 0.0)
    return simd.minimum(catmull_rom + excess * WIDENING, TENT)


@inline
def _rounded(values: Vector) -> Vector:
    return simd.to_int(simd.floor(values + 0.5))


@inline
def _weights_across(t: Vector, k: Vector) -> Vector:
    """Return the weights as packed int8. The inner two are derived, so rounding keeps sum and mean."""
    first = _rounded((k - k * t) * ACROSS_ONE)
    fourth = _rounded(k * t * ACROSS_ONE)
    third = simd.to_int(t * ACROSS_ONE + 0.5) + first - 2 * fourth
    second = ACROSS_ONE - first - third - fourth
    return (first & 0xFF) | ((second & 0xFF) << 8) | ((third & 0xFF) << 16) | (fourth << 24)


@inline
def _weights_down(t: Vector, k: Vector, gain: Vector) -> tuple[Vector, Vector]:
    """Return the first two weights and the last two, as packed int16."""
    one = gain * DOWN_ONE
    fourth = k * one * t
    first = k * one - fourth
    third = t * one + first - 2.0 * fourth
    second = one - first - third - fourth
    upper = (simd.to_int(first) & 0xFFFF) | (simd.to_int(second) << 16)
    lower = (simd.to_int(third) & 0xFFFF) | (simd.to_int(fourth) << 16)
    return upper, lower


@inline
def _fill_taps(span: Record, source: Record, rays: _RowRays, weights: np.ndarray, scratch: _Scratch) -> None:
    """`weights` are 0 outside the span, so the lanes there add nothing."""
    homography = _homography_of(span)
    columns, rows = source.columns, source.rows
    row_weight = span.weight
    for x in range(_aligned(span.left), span.right, LANES):
        here, is_valid = _load_samples(scratch, x, columns, rows)
        right_u, right_v = simd.load(scratch.u, x + 1, LANES), simd.load(scratch.v, x + 1, LANES)
        below = _project(homography, rays, x + 3 * rays.stride)
        u, v = simd.floor(here.u), simd.floor(here.v)
        k_across = _outer_weight(here.u - u, right_u - here.u, below.u - here.u)
        k_down = _outer_weight(here.v - v, right_v - here.v, below.v - here.v)
        gain = simd.where(is_valid, simd.load(weights, x, LANES) * row_weight, 0.0)
        upper, lower = _weights_down(here.v - v, k_down, gain)
        offsets = simd.to_int(v) * (3 * columns) + simd.to_int(u * 3.0) - 3 * (columns + 1)
        simd.store(scratch.taps, 4 * x, offsets)
        simd.store(scratch.taps, 4 * x + LANES, _weights_across(here.u - u, k_across))
        simd.store(scratch.taps, 4 * x + 2 * LANES, upper)
        simd.store(scratch.taps, 4 * x + 3 * LANES, lower)


@inline
def _accumulate_colors(span: Record, source: Record, rays: _RowRays, scratch: _Scratch) -> None:
    address = source.rgb
    row_bytes = 3 * source.columns
    taps = scratch.taps
    for at in range(4 * _aligned(span.left), 4 * span.right, 4 * LANES):
        offsets = simd.load(taps, at, LANES)
        across = simd.load(taps, at + LANES, LANES)
        down = simd.load(taps, at + 2 * LANES, LANES), simd.load(taps, at + 3 * LANES, LANES)
        simd.prefetch(floats_at(address + simd.lane(offsets, 0) + _PREFETCH_ROWS * row_bytes), 0)
        for component in range(6, 9):  # The rays two rows down.
            simd.prefetch(rays.values, at // 4 + component * rays.stride)
        colors = filter_rgb(address, row_bytes, offsets, across, down)
        simd.store(scratch.colors, at, simd.load(scratch.colors, at, _COLOR_LANES) + colors)


@inline
def _store_colors(scratch: _Scratch, row: np.ndarray) -> None:
    """Round the sums into the bytes of one row. Those that do not fill a vector go by way of `taps`."""
    whole = _aligned(len(row) // 3)
    for x in range(0, whole, LANES):
        store_filtered(np.int64(row.ctypes.data) + 3 * x, simd.load(scratch.colors, 4 * x, _COLOR_LANES))
    store_filtered(scratch.taps.ctypes.data, simd.load(scratch.colors, 4 * whole, _COLOR_LANES))
    rest = bytes_at(scratch.taps.ctypes.data)
    for n in range(len(row) - 3 * whole):
        row[3 * whole + n] = rest[n]


# Range, depth and objects.


class _Line(NamedTuple):
    """The inverse depths of five pixels in a line, for LANES lines."""

    far_before: Vector
    before: Vector
    center: Vector
    after: Vector
    far_after: Vector


@inline
def _slope(line: _Line, same_before: Vector, same_after: Vector) -> tuple[Vector, Vector]:
    """Return the change in inverse depth per pixel, where three pixels in a line agree on it, or else 0.

    The two masks say which neighbours show the centre's object. Also return the lanes in which they mattered.
    """
    after = line.after - line.center
    before = line.center - line.before
    curvature_max = line.center * CURVATURE_MAX
    small_step_max = line.center * SMALL_STEP_MAX
    steep_after = abs(after) > small_step_max
    steep_before = abs(before) > small_step_max
    joins_after = same_after | ~steep_after
    joins_before = same_before | ~steep_before
    use_both = (abs(after - before) <= curvature_max) & joins_after & joins_before
    use_after = (abs(line.far_after - line.after - after) <= curvature_max) & joins_after
    use_before = (abs(line.before - line.far_before - before) <= curvature_max) & joins_before
    one_sided = simd.where(use_after, after, simd.where(use_before, before, 0.0))
    needs_objects = ((use_both | use_after) & steep_after) | ((use_both | use_before) & steep_before)
    return simd.where(use_both, (after + before) * 0.5, one_sided), needs_objects


@inline
def _inverse_depths(address: int, index: Vector, offset: int) -> Vector:
    return 1.0 / simd.gather(floats_at(address + 4 * offset), index)


@inline
def _objects_at(address: int, index: Vector, offset: int) -> Vector:
    return simd.gather(ints_at(address + 4 * offset), index)


@inline
def _store_lanes(values: np.ndarray, x: int, vector: Vector, is_written: Vector) -> None:
    kept = simd.load(values, x, LANES)
    simd.compiler_barrier()
    simd.store(values, x, simd.where(is_written, vector, kept))


@inline
def _resample_run(
    span: Record, source: Record, start: int, compares_objects: bool, with_objects: bool, scratch: _Scratch
) -> int:
    """Resample from `start` on while `compares_objects` is the right choice. Return where that ends."""
    columns, rows = source.columns, source.rows
    depths, objects = source.depth, source.objects
    left, right = span.depth_left, span.depth_right
    for x in range(start, right, LANES):
        samples, is_valid = _load_samples(scratch, x, columns, rows)
        u, v = simd.floor(samples.u + 0.5), simd.floor(samples.v + 0.5)
        index = simd.to_int(v) * columns + simd.to_int(u)
        simd.prefetch(floats_at(depths), simd.lane(index, 0) + _PREFETCH_ROWS * columns)
        run = gather_runs(depths - 8, index)
        inverse = 1.0 / run[2]
        across = _Line(1.0 / run[0], 1.0 / run[1], inverse, 1.0 / run[3], _inverse_depths(depths, index, 2))
        down = _Line(
            _inverse_depths(depths, index, -2 * columns),
            _inverse_depths(depths, index, -columns),
            inverse,
            _inverse_depths(depths, index, columns),
            _inverse_depths(depths, index, 2 * columns),
        )
        same_left = same_right = same_above = same_below = index == index
        if compares_objects:
            leftward, own, rightward, _ = gather_runs(objects - 4, index)
            same_left = simd.as_int(leftward) == simd.as_int(own)
            same_right = simd.as_int(rightward) == simd.as_int(own)
            same_above = _objects_at(objects, index, -columns) == simd.as_int(own)
            same_below = _objects_at(objects, index, columns) == simd.as_int(own)
        slope_across, needs_across = _slope(across, same_left, same_right)
        slope_down, needs_down = _slope(down, same_above, same_below)
        needs_objects = simd.bitmask(needs_across | needs_down) != 0
        if needs_objects and not compares_objects:
            return x
        extrapolated = simd.fma(samples.v - v, slope_down, simd.fma(samples.u - u, slope_across, inverse))
        # Past a plane's horizon, the extrapolated inverse depth is negative.
        range_m = samples.range_per_depth / simd.where(extrapolated > 0.0, extrapolated, inverse)
        pixels = simd.arange(LANES) + x
        is_written = is_valid & (pixels >= left) & (pixels < right)
        _store_lanes(scratch.ranges, x, range_m, is_written)
        if with_objects:
            _store_lanes(scratch.objects, x, _objects_at(objects, index, 0), is_written)
        if compares_objects and not needs_objects:
            return x + LANES
    return right


@inline
def _resample_ranges(span: Record, source: Record, with_objects: bool, scratch: _Scratch) -> None:
    """Neighbours' objects matter only to steep slopes, so a second loop reads them only there."""
    x = _aligned(span.depth_left)
    while x < span.depth_right:
        x = _resample_run(span, source, x, False, with_objects, scratch)
        x = _resample_run(span, source, x, True, with_objects, scratch)


@inline
def _apply_limits(frame: StitchedFrame, rays: _RowRays, scratch: _Scratch) -> None:
    """Mark what is too near or too far in a row, and derive its depths from its ranges."""
    for x in range(0, frame.width, LANES):
        range_m = simd.load(scratch.ranges, x, LANES)
        z = simd.load(rays.values, x + 2 * rays.stride, LANES)
        limited = range_m if frame.limits_range else range_m * z
        too_far = limited > frame.far_m
        range_m = simd.where(too_far, f32(np.inf), simd.where(limited < frame.near_m, f32(-np.inf), range_m))
        simd.store(scratch.ranges, x, range_m)
        simd.store(scratch.depths, x, simd.where(z > 0.0, range_m * z, f32(np.nan)))
        if len(frame.objects):
            _store_lanes(scratch.objects, x, simd.full(NOTHING, LANES), too_far)


@inline
def _copy_row(values: np.ndarray, image: np.ndarray, row: int) -> None:
    if len(image):
        width = image.shape[1]
        for x in range(0, _aligned(width), LANES):
            simd.store(image, row * width + x, simd.load(values, x, LANES))
        for x in range(_aligned(width), width):
            image[row, x] = values[x]


@inline
def _stitch_row(
    table: StitchTable, sources: np.ndarray, frame: StitchedFrame, row: int, scratch: _Scratch
) -> None:
    rays = _RowRays(floats_at(table.rays[row].ctypes.data), table.rays.shape[2])
    with_color = len(frame.rgb) > 0
    with_objects = len(frame.objects) > 0
    with_ranges = with_objects or len(frame.depth) > 0 or len(frame.range) > 0
    scratch.colors.fill(0)
    scratch.ranges.fill(np.nan)
    scratch.objects.fill(NOTHING)
    for n in range(table.row_starts[row], table.row_starts[row + 1]):
        span = table.spans[n]
        source = sources[span.source]
        _project_span(span, rays, scratch)
        if with_color:
            _fill_taps(span, source, rays, table.column_weights[span.grid_column], scratch)
            _accumulate_colors(span, source, rays, scratch)
        if with_ranges:
            _resample_ranges(span, source, with_objects, scratch)
    if with_color:
        _store_colors(scratch, frame.rgb[row])
    if with_ranges:
        _apply_limits(frame, rays, scratch)
        _copy_row(scratch.depths, frame.depth, row)
        _copy_row(scratch.ranges, frame.range, row)
        _copy_row(scratch.objects, frame.objects, row)


@kernel
def stitch_rows(counter: np.ndarray, table: StitchTable, sources: np.ndarray, frame: StitchedFrame) -> None:
    table, sources, frame = borrow((table, sources, frame))
    height = len(table.row_starts) - 1
    length = _aligned(frame.width) + 2 * LANES
    scratch = _Scratch(
        np.zeros(length, np.float32),
        np.zeros(length, np.float32),
        np.zeros(length, np.float32),
        np.empty(4 * length, np.int32),
        np.empty(4 * length, np.int16),
        np.empty(length, np.float32),
        np.empty(length, np.float32),
        np.empty(length, np.int32),
    )
    while True:
        first = next_task(counter) * _ROWS_PER_TASK
        if first >= height:
            break
        for row in range(first, min(first + _ROWS_PER_TASK, height)):
            _stitch_row(table, sources, frame, row, borrow(scratch))
