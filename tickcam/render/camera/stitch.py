"""The kernel that resamples drawn sub-views into a frame, row by row.

Colour is filtered from 4 by 4 pixels. Range and object come from the nearest pixel, so that they never blend
across a silhouette, and range is then extrapolated along that pixel's surface to the exact ray.
"""

from typing import NamedTuple

import numpy as np

from tickcam.render.backend import NOTHING
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pixels import load_channels, split_pixels, store_channels
from tickcam.render.kernels.pointers import Record, floats_at, ints_at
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

# A sample must lie this many pixels inside its rectangle. Filters reach two pixels each way, and one load of
# colours covers more than five.
BORDER_BEFORE = 2
BORDER_AFTER = 4

_ROWS_PER_TASK = 16

# Offsets into the filter taps of LANES pixels: four weights across, four down, and the first pixel to read.
_TAPS_ACROSS = 0
_TAPS_DOWN = 4 * LANES
_TAPS_FIRST_PIXEL = 8 * LANES
_TAPS_SIZE = 9 * LANES

# On a plane, inverse depth changes by equal steps from pixel to pixel. Both limits are fractions of it.
_CURVATURE_MAX = 1e-3  # Steps that differ by more cross an edge.
_SMALL_STEP_MAX = 1e-2  # Larger steps count only within one object, since a sliver may happen to lie halfway.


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


class _Samples(NamedTuple):
    """Where LANES rays lie in a sub-view."""

    u: Vector
    v: Vector
    range_per_depth: Vector


@inline
def _project(span: Record, rays: _RowRays, index: int) -> _Samples:
    x = simd.load(rays.values, index, LANES)
    y = simd.load(rays.values, index + rays.stride, LANES)
    z = simd.load(rays.values, index + 2 * rays.stride, LANES)
    m = span.homography
    per_z = 1.0 / (x * m[6] + y * m[7] + z * m[8])
    return _Samples((x * m[0] + y * m[1] + z * m[2]) * per_z, (x * m[3] + y * m[4] + z * m[5]) * per_z, per_z)


@inline
def _clamp_to_source(samples: _Samples, source: Record) -> tuple[_Samples, Vector]:
    """Return samples around which it is safe to read, even for NaN, and the lanes that were valid."""
    u = simd.clamp(samples.u, BORDER_BEFORE, source.columns - 1 - BORDER_AFTER)
    v = simd.clamp(samples.v, BORDER_BEFORE, source.rows - 1 - BORDER_AFTER)
    is_valid = (u == samples.u) & (v == samples.v) & (samples.range_per_depth > 0.0)
    return _Samples(u, v, samples.range_per_depth), is_valid


# Colour.


@inline
def _store_weights(taps: np.ndarray, at: int, t: Vector, right: Vector, below: Vector, gain: Vector) -> None:
    """Store the weights of four pixels along one axis, for a sample that lies `t` past the second.

    `right` and `below` are the steps along that axis to the samples of the frame's next pixels. For a step of
    one pixel the filter is Catmull-Rom, which is sharp. By two pixels it has become a tent, which does not
    alias. Neither shifts the image.
    """
    tent_fraction = simd.maximum(simd.minimum(simd.sqrt(right * right + below * below) - 1.0, 1.0), 0.0)
    cubic = (1.0 - tent_fraction) * gain
    tent = tent_fraction * gain * 0.25
    s = 1.0 - t
    lobe = s * t * -0.5
    simd.store(taps, at, cubic * lobe * s + tent * s)
    simd.store(taps, at + LANES, cubic * (1.0 + t * t * (t * 1.5 - 2.5)) + tent * (1.0 + s))
    simd.store(taps, at + 2 * LANES, cubic * (1.0 + s * s * (s * 1.5 - 2.5)) + tent * (1.0 + t))
    simd.store(taps, at + 3 * LANES, cubic * lobe * t + tent * t)


@inline
def _fill_taps(
    span: Record, source: Record, rays: _RowRays, x: int, weights: Vector, taps: np.ndarray
) -> None:
    here, is_valid = _clamp_to_source(_project(span, rays, x), source)
    right = _project(span, rays, x + 1)
    below = _project(span, rays, x + 3 * rays.stride)
    u, v = simd.floor(here.u), simd.floor(here.v)
    gain = simd.where(is_valid, weights, 0.0)
    _store_weights(taps, _TAPS_ACROSS, here.u - u, right.u - here.u, below.u - here.u, gain)
    _store_weights(taps, _TAPS_DOWN, here.v - v, right.v - here.v, below.v - here.v, simd.full(1.0, LANES))
    first_pixels = (simd.to_int(v) - 1) * source.columns + simd.to_int(u) - 1
    simd.store(taps, _TAPS_FIRST_PIXEL, simd.as_float(first_pixels))


@inline
def _tap(taps: np.ndarray, first: int, number: int) -> float:
    return taps[np.uint64(first + number * LANES)]


@inline
def _filter_pixel(taps: np.ndarray, lane: int, rgb_address: int, row_bytes: int) -> Vector:
    """Apply one lane's separable filter: down the columns, and then across."""
    address = rgb_address + 3 * simd.lane(simd.as_int(simd.load(taps, _TAPS_FIRST_PIXEL + lane, 1)), 0)
    columns = load_channels(address) * _tap(taps, _TAPS_DOWN + lane, 0)
    for n in range(1, 4):
        columns += load_channels(address + n * row_bytes) * _tap(taps, _TAPS_DOWN + lane, n)
    a, b, c, d = split_pixels(columns)
    first = _TAPS_ACROSS + lane
    return (a * _tap(taps, first, 0) + b * _tap(taps, first, 1)) + (
        c * _tap(taps, first, 2) + d * _tap(taps, first, 3)
    )


@inline
def _accumulate_color(
    span: Record, source: Record, rays: _RowRays, weights: np.ndarray, taps: np.ndarray, sums: np.ndarray
) -> None:
    """Add the span's weighted colours to `sums`, which has four floats for each pixel of the row."""
    rgb_address = source.rgb
    row_bytes = 3 * source.columns
    for x in range(span.left, span.right, LANES):
        _fill_taps(span, source, rays, x, simd.load(weights, x, LANES) * span.weight, taps)
        for lane in range(min(LANES, span.right - x)):
            at = 4 * (x + lane)
            simd.store(sums, at, simd.load(sums, at, 4) + _filter_pixel(taps, lane, rgb_address, row_bytes))


@inline
def _resample_color(
    table: StitchTable, sources: np.ndarray, rays: _RowRays, row: int, sums: np.ndarray, taps: np.ndarray
) -> None:
    sums.fill(0)
    raw_sums = floats_at(sums.ctypes.data)
    raw_taps = floats_at(taps.ctypes.data)
    for n in range(table.row_starts[row], table.row_starts[row + 1]):
        span = table.spans[n]
        weights = floats_at(table.column_weights[span.grid_column].ctypes.data)
        _accumulate_color(span, sources[span.source], rays, weights, raw_taps, raw_sums)


@inline
def _quantize_color(sums: np.ndarray, row: np.ndarray) -> None:
    """Round the sums into the bytes of one row."""
    width = len(row) // 3
    for x in range(0, width - 3, 4):
        levels = simd.clamp(simd.load(sums, 4 * x, 16) + 0.5, 0.0, 255.0)
        store_channels(np.int64(row.ctypes.data) + 3 * x, simd.to_int(levels))
    for x in range(width - width % 4, width):
        for channel in range(3):
            row[3 * x + channel] = np.uint8(min(max(sums[4 * x + channel] + f32(0.5), 0), 255))


# Range, depth and objects.


class _NearestPixels(NamedTuple):
    index: Vector
    inverse_depth: Vector
    object: Vector


@inline
def _step_to(source: Record, nearest: _NearestPixels, offset: int) -> Vector:
    """Return the change in inverse depth to a neighbour."""
    return 1.0 / simd.gather(floats_at(source.depth), nearest.index + offset) - nearest.inverse_depth


@inline
def _is_same_surface(source: Record, nearest: _NearestPixels, offset: int, step: Vector) -> Vector:
    """Return where a neighbour may lie on the same surface. Small steps, the usual case, skip a gather."""
    is_same = abs(step) <= nearest.inverse_depth * _SMALL_STEP_MAX
    if simd.bitmask(~is_same):
        is_same |= simd.gather(ints_at(source.objects), nearest.index + offset) == nearest.object
    return is_same


@inline
def _inverse_depth_slope(source: Record, nearest: _NearestPixels, stride: int) -> Vector:
    """Return the change in inverse depth per pixel, where three pixels in a line agree on it, or else 0."""
    after = _step_to(source, nearest, stride)
    before = -_step_to(source, nearest, -stride)
    curvature_max = nearest.inverse_depth * _CURVATURE_MAX
    central = (after + before) * 0.5
    is_straight = abs(after - before) <= curvature_max
    is_smooth = is_straight & (abs(central) <= nearest.inverse_depth * _SMALL_STEP_MAX)
    if not simd.bitmask(~is_smooth):
        return central
    same_after = _is_same_surface(source, nearest, stride, after)
    same_before = _is_same_surface(source, nearest, -stride, before)
    use_after = same_after & (abs(_step_to(source, nearest, 2 * stride) - after * 2.0) <= curvature_max)
    use_before = same_before & (abs(_step_to(source, nearest, -2 * stride) + before * 2.0) <= curvature_max)
    one_sided = simd.where(use_after, after, simd.where(use_before, before, 0.0))
    return simd.where(is_smooth | (is_straight & same_after & same_before), central, one_sided)


@inline
def _resample_span_range(
    span: Record, source: Record, rays: _RowRays, ranges: np.ndarray, objects: np.ndarray
) -> None:
    for x in range(span.depth_left, span.depth_right, LANES):
        samples, is_valid = _clamp_to_source(_project(span, rays, x), source)
        u, v = simd.floor(samples.u + 0.5), simd.floor(samples.v + 0.5)
        index = simd.to_int(v) * source.columns + simd.to_int(u)
        inverse = 1.0 / simd.gather(floats_at(source.depth), index)
        nearest = _NearestPixels(index, inverse, simd.gather(ints_at(source.objects), index))
        extrapolated = inverse + (samples.u - u) * _inverse_depth_slope(source, nearest, 1)
        extrapolated += (samples.v - v) * _inverse_depth_slope(source, nearest, source.columns)
        # Past a plane's horizon, the extrapolated inverse depth is negative.
        range_m = samples.range_per_depth / simd.where(extrapolated > 0.0, extrapolated, inverse)
        is_written = is_valid & (simd.arange(LANES) < span.depth_right - x)
        if simd.bitmask(~is_written):  # These compile to masked stores, which are slow on AMD Zen.
            simd.store(ranges, x, simd.where(is_written, range_m, simd.load(ranges, x, LANES)))
            simd.store(objects, x, simd.where(is_written, nearest.object, simd.load(objects, x, LANES)))
        else:
            simd.store(ranges, x, range_m)
            simd.store(objects, x, nearest.object)


@inline
def _resample_range(
    table: StitchTable, sources: np.ndarray, rays: _RowRays, row: int, ranges: np.ndarray, objects: np.ndarray
) -> None:
    ranges.fill(np.nan)
    objects.fill(NOTHING)
    raw_ranges = floats_at(ranges.ctypes.data)
    raw_objects = ints_at(objects.ctypes.data)
    for n in range(table.row_starts[row], table.row_starts[row + 1]):
        span = table.spans[n]
        _resample_span_range(span, sources[span.source], rays, raw_ranges, raw_objects)


@inline
def _apply_limits(
    frame: StitchedFrame, rays: _RowRays, ranges: np.ndarray, depths: np.ndarray, objects: np.ndarray
) -> None:
    """Mark what is too near or too far in a row, and derive its depths from its ranges."""
    for x in range(0, frame.width, LANES):
        range_m = simd.load(ranges, x, LANES)
        z = simd.load(rays.values, x + 2 * rays.stride, LANES)
        limited = range_m if frame.limits_range else range_m * z
        too_far = limited > frame.far_m
        range_m = simd.where(too_far, f32(np.inf), simd.where(limited < frame.near_m, f32(-np.inf), range_m))
        simd.store(ranges, x, range_m)
        simd.store(depths, x, simd.where(z > 0.0, range_m * z, f32(np.nan)))
        if simd.bitmask(too_far):
            simd.store(objects, x, simd.where(too_far, NOTHING, simd.load(objects, x, LANES)))


@inline
def _copy_row(values: np.ndarray, image: np.ndarray, row: int) -> None:
    if len(image):
        width = image.shape[1]
        for x in range(0, width - LANES + 1, LANES):
            simd.store(image, row * width + x, simd.load(values, x, LANES))
        for x in range(width - width % LANES, width):
            image[row, x] = values[x]


@kernel
def stitch_rows(counter: np.ndarray, table: StitchTable, sources: np.ndarray, frame: StitchedFrame) -> None:
    height = len(table.row_starts) - 1
    padded_width = frame.width + LANES
    sums = np.empty(4 * padded_width, np.float32)
    taps = np.empty(_TAPS_SIZE, np.float32)
    ranges = np.empty(padded_width, np.float32)
    depths = np.empty(padded_width, np.float32)
    objects = np.empty(padded_width, np.int32)
    while True:
        first = next_task(counter) * _ROWS_PER_TASK
        if first >= height:
            break
        for row in range(first, min(first + _ROWS_PER_TASK, height)):
            rays = _RowRays(floats_at(table.rays[row].ctypes.data), table.rays.shape[2])
            if len(frame.rgb):
                _resample_color(table, sources, rays, row, sums, taps)
                _quantize_color(sums, frame.rgb[row])
            if len(frame.depth) or len(frame.range) or len(frame.objects):
                _resample_range(table, sources, rays, row, ranges, objects)
                _apply_limits(frame, rays, ranges, depths, objects)
                _copy_row(depths, frame.depth, row)
                _copy_row(ranges, frame.range, row)
                _copy_row(objects, frame.objects, row)
