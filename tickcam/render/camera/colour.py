"""Filters a view's colours into a row of the frame, from 4 by 4 pixels each."""

import numpy as np

from tickcam.render.camera.lookup import Rays, Record, confine, project
from tickcam.render.camera.records import LANES
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline
from tickcam.render.kernels.pixels import load_channels, split_pixels, store_channels
from tickcam.render.kernels.simd import Vector

# Scratch for one run of pixels: four weights across, four down, and the first pixel that each reads.
_ACROSS, _DOWN, _FIRST = 0, 4 * LANES, 8 * LANES
TAPS_FLOATS = 9 * LANES


@inline
def _store_weights(taps: np.ndarray, at: int, t: Vector, right: Vector, below: Vector, gain: Vector) -> None:
    """Weigh four pixels along one axis, for a sample `t` past the second.

    `right` and `below` are the steps along that axis to the samples of the frame's next pixels. Where they
    make one pixel the filter is Catmull-Rom, which is sharp. By two it is a tent, which does not alias.
    Neither shifts the image.
    """
    wide = simd.maximum(simd.minimum(simd.sqrt(right * right + below * below) - 1.0, 1.0), 0.0)
    cubic, tent, s = (1.0 - wide) * gain, wide * gain * 0.25, 1.0 - t
    dip = s * t * -0.5
    simd.store(taps, at, cubic * dip * s + tent * s)
    simd.store(taps, at + LANES, cubic * (1.0 + t * t * (t * 1.5 - 2.5)) + tent * (1.0 + s))
    simd.store(taps, at + 2 * LANES, cubic * (1.0 + s * s * (s * 1.5 - 2.5)) + tent * (1.0 + t))
    simd.store(taps, at + 3 * LANES, cubic * dip * t + tent * t)


@inline
def _prepare(span: Record, source: Record, rays: Rays, x: int, weights: Vector, taps: np.ndarray) -> None:
    here, inside = confine(project(span, rays, x), source)
    right, below = project(span, rays, x + 1), project(span, rays, x + 3 * rays.stride)
    u, v = simd.floor(here.u), simd.floor(here.v)
    gain = simd.where(inside, weights, 0.0)
    _store_weights(taps, _ACROSS, here.u - u, right.u - here.u, below.u - here.u, gain)
    _store_weights(taps, _DOWN, here.v - v, right.v - here.v, below.v - here.v, simd.full(1.0, LANES))
    simd.store(taps, _FIRST, simd.as_float((simd.to_int(v) - 1) * source.columns + simd.to_int(u) - 1))


@inline
def _filtered(taps: np.ndarray, lane: int, rgb: int, row_bytes: int) -> Vector:
    at = rgb + 3 * simd.lane(simd.as_int(simd.load(taps, _FIRST + lane, 1)), 0)
    merged = load_channels(at) * _tap(taps, _DOWN + lane, 0)
    for n in range(1, 4):
        merged += load_channels(at + n * row_bytes) * _tap(taps, _DOWN + lane, n)
    a, b, c, d = split_pixels(merged)
    first = _ACROSS + lane
    return (a * _tap(taps, first, 0) + b * _tap(taps, first, 1)) + (
        c * _tap(taps, first, 2) + d * _tap(taps, first, 3)
    )


@inline
def _tap(taps: np.ndarray, first: int, number: int) -> float:
    return taps[np.uint64(first + number * LANES)]


@inline
def add_span(
    span: Record, source: Record, rays: Rays, weights: np.ndarray, taps: np.ndarray, sums: np.ndarray
) -> None:
    """Add the span's share to `sums`, which has four floats for each pixel of the row."""
    rgb, row_bytes = source.rgb, 3 * source.columns
    for x in range(span.left, span.right, LANES):
        _prepare(span, source, rays, x, simd.load(weights, x, LANES) * span.weight, taps)
        for lane in range(min(LANES, span.right - x)):
            at = 4 * (x + lane)
            simd.store(sums, at, simd.load(sums, at, 4) + _filtered(taps, lane, rgb, row_bytes))


@inline
def write_row(sums: np.ndarray, row: np.ndarray) -> None:
    """Round the sums into the bytes of one row."""
    width = len(row) // 3
    for x in range(0, width - 3, 4):
        levels = simd.minimum(simd.maximum(simd.load(sums, 4 * x, 16) + 0.5, 0.0), 255.0)
        store_channels(np.int64(row.ctypes.data) + 3 * x, simd.to_int(levels))
    for x in range(width - width % 4, width):
        for channel in range(3):
            row[3 * x + channel] = np.uint8(min(max(sums[4 * x + channel] + f32(0.5), 0), 255))
