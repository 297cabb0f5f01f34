"""A splat's tree, and what a ray sees of eight Gaussians at once.

A Gaussian takes 32 bytes, one word in each of a leaf's eight rows. Its mean is exact; its turn is kept to
1e-4 radians, its scales to 0.05% and its opacity to 0.01%.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.errors import SceneError
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import Pointer, borrow, load_floats, load_ints, read_only
from tickcam.render.kernels.simd import LANES, float_bits
from tickcam.render.kernels.vec3 import Float3, add, cross, dot, multiply, rotate, subtract
from tickcam.render.rays import bvh
from tickcam.render.rays.bvh import aligned_words
from tickcam.render.rays.traversal import Ruler, depth_of
from tickcam.scene.arrays import Arrays

# As in the camera, a fainter Gaussian is skipped and none is quite opaque.
ALPHA_MIN = 1 / 255
_ALPHA_MAX = 0.999
_EXTENT_SIGMAS = 4  # How far a surface may lie before or behind its mean.
# A camera's limit is 1.3 times the tangent of half its field of view; this is that of 57 degrees.
_SLANT_MAX = 0.7

# The rows of a leaf. The first of a pair has the high 16 bits; colour has 8 bits to a channel.
_MEAN, _QUAT_WX, _QUAT_YZ, _SCALES_XY, _SCALE_Z_REACH, _COLOR = 0, 3, 4, 5, 6, 7
_ROWS = 8
_QUAT_UNIT = 32767
# A Gaussian's *reach* is the squared Mahalanobis distance at which it fades to ALPHA_MIN: 11.1 at most.
_REACH_UNIT = 5900
# Scales are floats with a short exponent and mantissa. In this range, products of four are normal float32.
_SCALE_MIN, _SCALE_MAX = f32(2**-24), f32(2**24)
_SCALE_BASE, _SCALE_SHIFT = int(np.float32(_SCALE_MIN).view(np.int32)), 13
_SH_0 = 0.28209479177387814


class _Cloud(NamedTuple):
    means: np.ndarray
    quats_wxyz: np.ndarray
    scales: np.ndarray
    opacities: np.ndarray
    sh: np.ndarray


@inline
def _reach(cloud: _Cloud, index: int) -> float:
    return 2 * math.log(min(cloud.opacities[index], 1.0) / ALPHA_MIN)


@inline
def _scale(cloud: _Cloud, index: int, axis: int) -> float:
    return min(max(abs(cloud.scales[index, axis]), _SCALE_MIN), _SCALE_MAX)


@inline
def _quat(cloud: _Cloud, index: int) -> tuple[float, Float3]:
    q = cloud.quats_wxyz
    w, x, y, z = q[index, 0], q[index, 1], q[index, 2], q[index, 3]
    length = math.sqrt(w * w + x * x + y * y + z * z)
    return w / length, (x / length, y / length, z / length)


@kernel
def _bound(cloud: _Cloud, boxes: np.ndarray, kept: np.ndarray) -> int:
    """List the Gaussians that a ray can meet, with their boxes, and return their number."""
    cloud, count, zero = borrow(cloud), 0, f32(0)
    for index in range(len(boxes)):
        w, xyz = _quat(cloud, index)
        a = rotate(w, xyz, (_scale(cloud, index, 0), zero, zero))
        b = rotate(w, xyz, (zero, _scale(cloud, index, 1), zero))
        c = rotate(w, xyz, (zero, zero, _scale(cloud, index, 2)))
        rounding = 1e-3 * math.sqrt(dot(a, a) + dot(b, b) + dot(c, c))  # Of the stored turn and scales.
        sigmas, usable = math.sqrt(_reach(cloud, index)), True
        for axis in range(3):
            half = sigmas * (math.sqrt(a[axis] ** 2 + b[axis] ** 2 + c[axis] ** 2) + rounding)
            mean = cloud.means[index, axis]
            boxes[count, axis], boxes[count, bvh.HIGH + axis] = mean - half, -mean - half
            usable &= abs(mean) + half < 1e18  # False for a NaN, such as the reach of too faint a Gaussian.
        kept[count] = index
        count += usable
    return count


@kernel
def _bound_means(cloud: _Cloud, layout: bvh.Layout, kept: np.ndarray, boxes: np.ndarray) -> None:
    for place in range(len(boxes)):
        for axis in range(3):
            mean = cloud.means[kept[layout.order[place]], axis]
            boxes[place, axis], boxes[place, bvh.HIGH + axis] = mean, -mean


@inline
def _pair(high: float, low: float) -> int:
    return math.floor(high + 0.5) << 16 | math.floor(low + 0.5) & 0xFFFF


@inline
def _scale_code(cloud: _Cloud, index: int, axis: int) -> float:
    return (float_bits(_scale(cloud, index, axis)) - _SCALE_BASE) / (1 << _SCALE_SHIFT)


@kernel
def _pack(cloud: _Cloud, layout: bvh.Layout, kept: np.ndarray, leaves: np.ndarray) -> None:
    cloud, leaves = borrow((cloud, leaves))
    for leaf in range(len(leaves)):
        rows, start, end = leaves[leaf], layout.leaves[leaf, 0], layout.leaves[leaf, 1]
        for lane in range(LANES):
            index, color = kept[layout.order[min(start + lane, end - 1)]], 0
            for axis in range(3):
                rows[_MEAN + axis, lane] = float_bits(cloud.means[index, axis])
                level = 0.5 + _SH_0 * cloud.sh[index, 0, axis]
                color |= (int(255 * min(level, 1.0) + 0.5) if level > 0 else 0) << 8 * axis
            w, (x, y, z) = _quat(cloud, index)
            reach = _reach(cloud, index) if start + lane < end else 0.0  # Nothing is within a reach of 0.
            rows[_QUAT_WX, lane] = _pair(w * _QUAT_UNIT, x * _QUAT_UNIT)
            rows[_QUAT_YZ, lane] = _pair(y * _QUAT_UNIT, z * _QUAT_UNIT)
            rows[_SCALES_XY, lane] = _pair(_scale_code(cloud, index, 0), _scale_code(cloud, index, 1))
            rows[_SCALE_Z_REACH, lane] = _pair(_scale_code(cloud, index, 2), reach * _REACH_UNIT)
            rows[_COLOR, lane] = color


def build(splat: Arrays) -> bvh.Tree | None:
    """Return the tree of a splat's asset, or None if no ray can meet any of its Gaussians."""
    cloud = _Cloud(*(read_only(splat[name], np.float32) for name in _Cloud._fields))
    count = len(cloud.means)
    shapes = [
        (count, 3),
        (count, 4),
        (count, 3),
        (count,),
        (count, max(cloud.sh.size // max(3 * count, 1), 1), 3),
    ]
    if count and [array.shape for array in cloud] != shapes:
        raise SceneError(f"A splat's arrays do not fit each other: {[array.shape for array in cloud]}.")
    boxes, kept = np.zeros((count, bvh.BOX_WORDS), np.float32), np.empty(count, np.int32)
    boxes = boxes[: _bound(cloud, boxes, kept)]
    if not len(boxes):
        return None
    layout = bvh.arrange(boxes, LANES)
    nodes = aligned_words(len(layout.children), 2, bvh.CHILDREN_ROW + 1, LANES)
    nodes[:, 0] = bvh.fit(layout, boxes[None])[0]
    _bound_means(cloud, layout, kept, boxes)
    nodes[:, 1] = bvh.fit(layout, boxes[None])[0]
    del boxes  # As large as the leaves, so the two must not be held at once.
    leaves = aligned_words(len(layout.leaves), _ROWS, LANES)
    _pack(cloud, layout, kept, leaves)
    return bvh.Tree(nodes, leaves, bvh.bounds_of(nodes[:, 0]))


@inline
def _row(leaves: Pointer, leaf: int, row: int) -> simd.Vector:
    return load_ints(leaves, (leaf * _ROWS + row) * LANES)


@inline
def _turn(leaves: Pointer, leaf: int) -> tuple[simd.Vector, Float3]:
    """Return the quaternions that take a direction to each Gaussian's own axes."""
    wx, yz, unit = _row(leaves, leaf, _QUAT_WX), _row(leaves, leaf, _QUAT_YZ), 1 / _QUAT_UNIT
    x, y, z = simd.to_float(wx << 16), simd.to_float(yz >> 16), simd.to_float(yz << 16)
    return simd.to_float(wx >> 16) * -unit, (x * (unit / 65536), y * unit, z * (unit / 65536))


@inline
def _variance(code: simd.Vector) -> simd.Vector:
    scale = simd.as_float(((code & 0xFFFF) << _SCALE_SHIFT) + _SCALE_BASE)
    return scale * scale


@inline
def _variances(leaves: Pointer, leaf: int) -> tuple[Float3, Float3]:
    """Return the variances, and their inverses times their product, which is safe for flat Gaussians."""
    xy = _row(leaves, leaf, _SCALES_XY)
    x, y, z = _variance(xy >> 16), _variance(xy), _variance(_row(leaves, leaf, _SCALE_Z_REACH) >> 16)
    return (x, y, z), (y * z, z * x, x * y)


class Sighting(NamedTuple):
    """A ray and eight Gaussians, in the axes of each."""

    to_mean: Float3
    along: Float3
    variances: Float3
    weights: Float3
    reach: simd.Vector
    depths: simd.Vector  # Of the means, along the ray.
    metres: float  # In one unit of the splat's frame.


@inline
def sight(leaves: Pointer, leaf: int, direction: Float3, ruler: Ruler) -> Sighting:
    start = (leaf * _ROWS + _MEAN) * LANES
    means = (
        load_floats(leaves, start),
        load_floats(leaves, start + LANES),
        load_floats(leaves, start + 2 * LANES),
    )
    w, xyz = _turn(leaves, leaf)
    to_mean, along = rotate(w, xyz, subtract(means, ruler.origin)), rotate(w, xyz, direction)
    variances, weights = _variances(leaves, leaf)
    reach = simd.to_float(_row(leaves, leaf, _SCALE_Z_REACH) & 0xFFFF) * (1 / _REACH_UNIT)
    metres = math.sqrt(dot(ruler.gradient, ruler.gradient))
    return Sighting(to_mean, along, variances, weights, reach, depth_of(means, ruler), metres)


@inline
def _miss(seen: Sighting, offset: Float3, line: Float3) -> simd.Vector:
    """Return the squared Mahalanobis distance to a line, times `line . (weights line)`.

    As a sum of squares it has nothing to cancel, however far or thin the Gaussian.
    """
    moment = cross(offset, line)
    return dot(multiply(moment, moment), seen.variances)


@inline
def pierced(seen: Sighting, limit: float) -> simd.Vector:
    """Return whether the ray comes within each one's reach, with the peak of density from 0 to `limit`."""
    normal = multiply(seen.along, seen.weights)
    unit, peak = dot(seen.along, normal), dot(seen.to_mean, normal)
    return (_miss(seen, seen.to_mean, seen.along) < seen.reach * unit) & (peak > 0) & (peak < unit * limit)


@inline
def footprints(seen: Sighting) -> simd.Vector:
    """Return the reach that is left at the centre of a camera that looks along the ray.

    A camera flattens a Gaussian along the line of sight to its mean, but slants that line only so far.
    """
    along, depths = seen.along, seen.depths
    aside = subtract(seen.to_mean, multiply(along, (depths, depths, depths)))
    run = simd.maximum(simd.sqrt(dot(aside, aside)) * (seen.metres * f32(1 / _SLANT_MAX)), depths)
    line = add(multiply(along, (run, run, run)), aside)
    return seen.reach - _miss(seen, aside, line) / dot(line, multiply(line, seen.weights))


@inline
def alphas(reach_left: simd.Vector) -> simd.Vector:
    """Return ALPHA_MIN * exp(reach_left / 2), to 1e-5, where `reach_left` is positive."""
    x = simd.maximum(reach_left, 0) * (1 / 16)
    root = 1 + x * (
        1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 4620))))))
    )
    root *= root
    root *= root
    return simd.minimum(root * root * ALPHA_MIN, _ALPHA_MAX)


@inline
def surface_range(seen: Sighting, lane: int) -> float:
    """Return where the ray meets one Gaussian's plane: the camera's, through the mean."""
    normal, squares = multiply(seen.to_mean, seen.weights), multiply(seen.along, seen.along)
    extent = _EXTENT_SIGMAS * simd.sqrt(dot(squares, seen.variances)) * (seen.metres * seen.metres)
    plane = dot(normal, seen.to_mean) / simd.maximum(dot(normal, seen.along), 1e-37)
    return simd.lane(simd.maximum(simd.minimum(plane, seen.depths + extent), seen.depths - extent), lane)


@inline
def intensity(leaves: Pointer, leaf: int, lane: int, seen: Sighting, albedo: Float3) -> float:
    """Light one Gaussian. It faces as does the plane in which rays of this direction peak."""
    along = seen.along
    x, y, z = multiply(along, seen.weights)
    size = 1 / (abs(x) + abs(y) + abs(z))
    normal = x * size, y * size, z * size
    cosine = dot(normal, along) / simd.sqrt(dot(normal, normal) * dot(along, along))
    color = simd.lane(_row(leaves, leaf, _COLOR), lane)
    levels = f32(color & 255), f32(color >> 8 & 255), f32(color >> 16)
    return dot(levels, albedo) * f32(1 / 255) * simd.lane(cosine, lane)
