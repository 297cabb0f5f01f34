"""Finds where a run of the frame's pixels lies in a view."""

from typing import Any, NamedTuple

import numpy as np

from tickcam.render.camera.records import BORDER_AFTER, BORDER_BEFORE, LANES
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import inline
from tickcam.render.kernels.simd import Vector

Record = Any  # One element of a structured array.


class Rays(NamedTuple):
    """One row of `Mosaic.rays`, and all after it."""

    values: np.ndarray
    stride: int  # From x to y, and from y to z.


class Place(NamedTuple):
    u: Vector
    v: Vector
    per_z: Vector  # The ray's length for one metre of the view's depth.


@inline
def project(span: Record, rays: Rays, at: int) -> Place:
    x, y = simd.load(rays.values, at, LANES), simd.load(rays.values, at + rays.stride, LANES)
    z, m = simd.load(rays.values, at + 2 * rays.stride, LANES), span.matrix
    per_z = 1.0 / (x * m[6] + y * m[7] + z * m[8])
    return Place((x * m[0] + y * m[1] + z * m[2]) * per_z, (x * m[3] + y * m[4] + z * m[5]) * per_z, per_z)


@inline
def confine(place: Place, source: Record) -> tuple[Place, Vector]:
    """Return a place around which it is safe to read, even for NaN, and the lanes that did not move."""
    u = simd.minimum(simd.maximum(place.u, BORDER_BEFORE), source.columns - 1 - BORDER_AFTER)
    v = simd.minimum(simd.maximum(place.v, BORDER_BEFORE), source.rows - 1 - BORDER_AFTER)
    return Place(u, v, place.per_z), (u == place.u) & (v == place.v) & (place.per_z > 0.0)
