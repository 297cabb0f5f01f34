"""Loads and stores a layer's pixels in spans: eight of a row, from a multiple of eight in the whole image."""

from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline
from tickcam.render.kernels.pointers import Record
from tickcam.render.kernels.simd import LANES, Vector


class PixelSpan(NamedTuple):
    x: int  # Of the first lane, in the whole image.
    y: int
    at: int  # The first lane's index in the layer's flat arrays.
    first: int  # The lanes from `first` up to `stop` lie in the rectangle.
    stop: int
    number: int  # Among the view's spans, row by row.


def span_count(rect: tuple[int, int, int, int]) -> int:
    left, _, columns, rows = rect
    return rows * ((left + columns - 1) // LANES - left // LANES + 1)


@inline
def span_starts(view: Record) -> range:
    return range(view.left & -LANES, view.left + view.columns, LANES)


@inline
def span_at(view: Record, x: int, y: int) -> PixelSpan:
    right = view.left + view.columns
    per_row = ((right - 1) >> 3) - (view.left >> 3) + 1
    at = (y - view.top) * view.columns + x - view.left
    number = (y - view.top) * per_row + (x >> 3) - (view.left >> 3)
    return PixelSpan(x, y, at, max(view.left - x, 0), min(right - x, LANES), number)


@inline
def load_span(array: np.ndarray, span: PixelSpan) -> Vector:
    """A lane outside the rectangle repeats the nearest one inside."""
    if span.stop - span.first == LANES:
        return simd.load(array, span.at, LANES)
    return simd.gather(array, simd.clamp(simd.arange(LANES), span.first, span.stop - 1) + span.at)


@inline
def store_span(array: np.ndarray, span: PixelSpan, values: Vector) -> None:
    if span.stop - span.first == LANES:
        simd.store(array, span.at, values)
    else:
        for lane in range(span.first, span.stop):
            array[np.uint64(span.at + lane)] = simd.lane(values, lane)


@inline
def span_rays(view: Record, span: PixelSpan) -> tuple[Vector, Vector]:
    """Return x / z and y / z of each pixel."""
    x = (simd.to_float(simd.arange(LANES) + span.x) - view.cx) * (f32(1) / view.fx)
    return x, simd.full((f32(span.y) - view.cy) / view.fy, LANES)
