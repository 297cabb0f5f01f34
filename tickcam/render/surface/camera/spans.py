"""Loads and stores a layer's pixels in spans: eight of a row, from a multiple of eight in the whole image."""

from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import inline
from tickcam.render.kernels.pointers import Record, bytes_at, floats_at, ints_at
from tickcam.render.kernels.simd import LANES, Vector


class LayerSpans(NamedTuple):
    """The pixels of a `SURFACE_VIEW`. The arrays are flat."""

    left: int
    top: int
    right: int  # Exclusive.
    spans_per_row: int
    depth: np.ndarray
    objects: np.ndarray
    has_geoms: bool  # Whether the next three exist.
    shows_geom: np.ndarray
    geom_depth: np.ndarray
    geom_objects: np.ndarray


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
def layer_of(view: Record) -> LayerSpans:
    right = view.left + view.columns
    return LayerSpans(
        view.left,
        view.top,
        right,
        ((right - 1) >> 3) - (view.left >> 3) + 1,
        floats_at(view.depth),
        ints_at(view.objects),
        view.shows_geom != 0,
        bytes_at(view.shows_geom),
        floats_at(view.geom_depth),
        ints_at(view.geom_objects),
    )


@inline
def span_starts(layer: LayerSpans) -> range:
    return range(layer.left & -LANES, layer.right, LANES)


@inline
def span_at(layer: LayerSpans, x: int, y: int) -> PixelSpan:
    at = (y - layer.top) * (layer.right - layer.left) + x - layer.left
    number = (y - layer.top) * layer.spans_per_row + (x >> 3) - (layer.left >> 3)
    return PixelSpan(x, y, at, max(layer.left - x, 0), min(layer.right - x, LANES), number)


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
