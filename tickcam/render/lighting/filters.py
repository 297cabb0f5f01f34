"""How much of a light a shadow map blocks at a point: the share of a square of texels that lie before it."""

from typing import Any, NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline
from tickcam.render.kernels.pointers import floats_at
from tickcam.render.kernels.simd import Vector
from tickcam.render.kernels.vec3 import Float3

Record = Any  # For annotations: a row of a table.

# The sides of the squares that are read, in texels. A filter is at most one texel narrower.
SHARP, SOFT = 4, 24
_BIAS_TEXELS, _BIAS_PER_SLOPE, _SLOPE_MAX = 1.0, 0.5, 30.0
# A capture's lights are broad and its surfaces rough, so there an edge widens with the gap to its caster.
_SOFT_RADIUS_MIN, _SOFT_RADIUS_PER_GAP = 3.0, 0.1

MAP = np.dtype(
    [
        ("T_map_camera", "f8", 12),  # Three rows.
        *((name, "f8") for name in ("focal", "cx", "cy")),
        *((name, "i8") for name in ("texels", "width", "height", "light")),
    ]
)


class Spot(NamedTuple):
    """A point as a map sees it."""

    u: float
    v: float
    limit: float  # What is nearer than this depth casts on it.
    texel_m: float


@inline
def find_spot(shadow: Record, seen: Float3) -> Spot:
    per_metre, texel_m = shadow.focal / seen[2], seen[2] / shadow.focal
    u, v = seen[0] * per_metre + shadow.cx, seen[1] * per_metre + shadow.cy
    return Spot(u, v, seen[2] - _BIAS_TEXELS * texel_m, texel_m)


@inline
def is_inside(shadow: Record, spot: Spot) -> bool:
    """No other spot may be given to the functions below."""
    half = SOFT // 2
    return half <= spot.u < shadow.width - half and half <= spot.v < shadow.height - half and spot.limit > 0


@inline
def _square(shadow: Record, spot: Spot, side: int) -> tuple[int, float, float]:
    """Return the index of the square's first texel, and how far that lies to the right and below."""
    left, top = int(spot.u) - side // 2 + 1, int(spot.v) - side // 2 + 1
    return top * shadow.width + left, f32(left - spot.u), f32(top - spot.v)


@inline
def _weights(offsets: Vector, radius: float) -> Vector:
    """Return how much of each texel lies within the radius."""
    return simd.minimum(simd.maximum(f32(radius + 0.5) - abs(offsets), 0), 1)


@inline
def _weight(offset: float, radius: float) -> float:
    return f32(min(max(radius + 0.5 - abs(offset), 0.0), 1.0))


@inline
def _sum(vector: Vector, lanes: int) -> float:
    total = f32(0)
    for lane in range(lanes):
        total += simd.lane(vector, lane)
    return total


@inline
def is_clear(shadow: Record, spot: Spot) -> bool:
    texels, start = floats_at(shadow.texels), _square(shadow, spot, SHARP)[0]
    nearest = simd.load(texels, start, SHARP)
    for row in range(1, SHARP):
        nearest = simd.minimum(nearest, simd.load(texels, start + row * shadow.width, SHARP))
    return simd.bitmask(nearest < f32(spot.limit)) == 0


@inline
def sharp_share(shadow: Record, spot: Spot, normal: Float3, facing: float) -> float:
    """Texels are held against the surface's plane where that rises to the light, lest it shade itself."""
    run = spot.texel_m / max(facing, 1 / _SLOPE_MAX)
    slope_x, slope_y = f32(normal[0] * run), f32(normal[1] * run)
    limit = f32(spot.limit - _BIAS_PER_SLOPE * (abs(slope_x) + abs(slope_y)))
    texels, (start, right, down), radius = (
        floats_at(shadow.texels),
        _square(shadow, spot, SHARP),
        (SHARP - 1) / 2,
    )
    across, total = simd.to_float(simd.arange(SHARP)) + right, simd.full(0.0, SHARP)
    for row in range(SHARP):
        limits = simd.minimum(across * slope_x + f32(down + row) * slope_y, 0) + limit
        is_before = simd.load(texels, start + row * shadow.width, SHARP) < limits
        total += simd.where(is_before, simd.full(_weight(down + row, radius), SHARP), 0)
    return min(_sum(total * _weights(across, radius), SHARP) / (2 * radius) ** 2, 1.0)


@inline
def _soft_square(shadow: Record, spot: Spot, radius: float) -> tuple[float, float]:
    """Return the share of the texels within the radius that cast, and the mean gap to them."""
    texels, (start, right, down) = floats_at(shadow.texels), _square(shadow, spot, SOFT)
    counts = gaps = simd.full(0.0, SOFT)
    for row in range(SOFT):
        weight = _weight(down + row, radius)
        if weight > 0:
            gap = simd.maximum(f32(spot.limit) - simd.load(texels, start + row * shadow.width, SOFT), 0)
            counts, gaps = counts + simd.where(gap > 0, simd.full(weight, SOFT), 0), gaps + gap * weight
    if not simd.bitmask(counts > 0):
        return 0.0, 0.0
    weights = _weights(simd.to_float(simd.arange(SOFT)) + right, radius)
    count = _sum(counts * weights, SOFT)
    return min(count / (2 * radius) ** 2, 1.0), _sum(gaps * weights, SOFT) / (count + 1e-20)


@inline
def soft_share(shadow: Record, spot: Spot) -> float:
    widest = (SOFT - 1) / 2
    share, gap_m = _soft_square(shadow, spot, widest)
    radius = _SOFT_RADIUS_MIN + _SOFT_RADIUS_PER_GAP * gap_m / spot.texel_m
    return _soft_square(shadow, spot, radius)[0] if share > 0 and radius < widest else share
