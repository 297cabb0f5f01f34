"""Packs a splat's Gaussians into a BVH, and intersects a ray with eight of them at a time.

A packed Gaussian takes 32 bytes, one word in each of a leaf's eight rows. Its mean is exact. Its rotation is
quantised to 1e-4 radians, its scales to 0.05% and its opacity to 0.01%. The opacity is stored as a cutoff:
the squared Mahalanobis distance at which alpha falls to ALPHA_MIN, which is 11.1 at most.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.errors import SceneError
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import Pointer, aligned_zeros, borrow, load_floats, load_ints, read_only
from tickcam.render.kernels.simd import LANES, float_bits
from tickcam.render.kernels.vec3 import Float3, add, cross, dot, multiply, rotate, subtract
from tickcam.render.rays import bvh
from tickcam.render.rays.bvh import Bvh, BvhTopology
from tickcam.render.rays.traversal import DepthAxis, depths_along
from tickcam.scene.arrays import Arrays
from tickcam.scene.gaussians import SH_C0

# As in the camera, a fainter Gaussian is skipped and none is quite opaque.
ALPHA_MIN = 1 / 255
_ALPHA_MAX = 0.999
_EXTENT_SIGMAS = 4  # How far a Gaussian's surface may lie before or behind its mean.
# A camera clamps the tangent of a mean's angle from its axis to 1.3 times that of half its field of view.
# This is the clamp of a 57-degree camera.
_TANGENT_MAX = 0.7

# The rows of a leaf. The first of a pair has the high 16 bits, and colour has 8 bits for each channel.
_MEAN = 0  # Three rows.
_QUAT_WX, _QUAT_YZ, _SCALES_XY, _SCALE_Z_CUTOFF, _COLOR = range(3, 8)
_ROWS = 8
# The fixed-point values of 1.
_QUAT_UNIT = 32767
_CUTOFF_UNIT = 5900
# A scale is stored as a 16-bit float of our own range, in which a product of four is a normal float32.
_SCALE_MIN = f32(2**-24)
_SCALE_MAX = f32(2**24)
_SCALE_BASE = int(np.float32(_SCALE_MIN).view(np.int32))
_SCALE_SHIFT = 13


class _SplatArrays(NamedTuple):
    means: np.ndarray
    quats_wxyz: np.ndarray
    scales: np.ndarray
    opacities: np.ndarray
    sh: np.ndarray


@inline
def _cutoff(splat: _SplatArrays, index: int) -> float:
    return 2 * math.log(min(splat.opacities[index], 1.0) / ALPHA_MIN)


@inline
def _scale(splat: _SplatArrays, index: int, axis: int) -> float:
    return min(max(abs(splat.scales[index, axis]), _SCALE_MIN), _SCALE_MAX)


@inline
def _unit_quat(splat: _SplatArrays, index: int) -> tuple[float, Float3]:
    q = splat.quats_wxyz
    w, x, y, z = q[index, 0], q[index, 1], q[index, 2], q[index, 3]
    length = math.sqrt(w * w + x * x + y * y + z * z)
    return w / length, (x / length, y / length, z / length)


@kernel
def _bound_gaussians(splat: _SplatArrays, boxes: np.ndarray, kept: np.ndarray) -> int:
    """List the Gaussians that a ray can hit in `kept` and their boxes in `boxes`. Return their number."""
    splat = borrow(splat)
    count = 0
    zero = f32(0)
    for index in range(len(boxes)):
        w, xyz = _unit_quat(splat, index)
        a = rotate(w, xyz, (_scale(splat, index, 0), zero, zero))
        b = rotate(w, xyz, (zero, _scale(splat, index, 1), zero))
        c = rotate(w, xyz, (zero, zero, _scale(splat, index, 2)))
        quantization_error = 1e-3 * math.sqrt(dot(a, a) + dot(b, b) + dot(c, c))
        sigmas = math.sqrt(_cutoff(splat, index))
        is_usable = True
        for axis in range(3):
            half = sigmas * (math.sqrt(a[axis] ** 2 + b[axis] ** 2 + c[axis] ** 2) + quantization_error)
            mean = splat.means[index, axis]
            boxes[count, axis] = mean - half
            boxes[count, bvh.HIGH + axis] = -mean - half
            is_usable &= abs(mean) + half < 1e18  # False for NaN, which too faint a Gaussian gives too.
        kept[count] = index
        count += is_usable
    return count


@kernel
def _bound_means(splat: _SplatArrays, topology: BvhTopology, kept: np.ndarray, boxes: np.ndarray) -> None:
    for item in range(len(boxes)):
        for axis in range(3):
            mean = splat.means[kept[topology.order[item]], axis]
            boxes[item, axis] = mean
            boxes[item, bvh.HIGH + axis] = -mean


@inline
def _pack_pair(high: float, low: float) -> int:
    return math.floor(high + 0.5) << 16 | math.floor(low + 0.5) & 0xFFFF


@inline
def _scale_code(splat: _SplatArrays, index: int, axis: int) -> float:
    return (float_bits(_scale(splat, index, axis)) - _SCALE_BASE) / (1 << _SCALE_SHIFT)


@kernel
def _pack_leaves(splat: _SplatArrays, topology: BvhTopology, kept: np.ndarray, leaves: np.ndarray) -> None:
    splat, leaves = borrow((splat, leaves))
    for leaf in range(len(leaves)):
        rows = leaves[leaf]
        start = topology.leaves[leaf, 0]
        end = topology.leaves[leaf, 1]
        for lane in range(LANES):
            index = kept[topology.order[min(start + lane, end - 1)]]
            color = 0
            for axis in range(3):
                rows[_MEAN + axis, lane] = float_bits(splat.means[index, axis])
                level = 0.5 + SH_C0 * splat.sh[index, 0, axis]
                color |= (int(255 * min(level, 1.0) + 0.5) if level > 0 else 0) << 8 * axis
            w, (x, y, z) = _unit_quat(splat, index)
            cutoff = _cutoff(splat, index) if start + lane < end else 0.0  # No ray hits a spare lane.
            rows[_QUAT_WX, lane] = _pack_pair(w * _QUAT_UNIT, x * _QUAT_UNIT)
            rows[_QUAT_YZ, lane] = _pack_pair(y * _QUAT_UNIT, z * _QUAT_UNIT)
            rows[_SCALES_XY, lane] = _pack_pair(_scale_code(splat, index, 0), _scale_code(splat, index, 1))
            rows[_SCALE_Z_CUTOFF, lane] = _pack_pair(_scale_code(splat, index, 2), cutoff * _CUTOFF_UNIT)
            rows[_COLOR, lane] = color


def build_splat(arrays: Arrays) -> Bvh | None:
    """Return the BVH of a splat's asset, or None if no ray can hit any of its Gaussians."""
    splat = _SplatArrays(*(read_only(arrays[name], np.float32) for name in _SplatArrays._fields))
    count = len(splat.means)
    coefficients = max(splat.sh.size // max(3 * count, 1), 1)
    shapes = [array.shape for array in splat]
    if count and shapes != [(count, 3), (count, 4), (count, 3), (count,), (count, coefficients, 3)]:
        raise SceneError(f"A splat's arrays do not fit each other: {shapes}.")
    boxes = np.zeros((count, bvh.BOX_WORDS), np.float32)
    kept = np.empty(count, np.int32)
    kept_count = _bound_gaussians(splat, boxes, kept)
    if not kept_count:
        return None
    boxes = boxes[:kept_count]
    topology = bvh.build_topology(boxes, LANES)
    nodes = aligned_zeros((len(topology.children), 2, bvh.CHILDREN_ROW + 1, LANES), np.int32)
    nodes[:, 0] = bvh.fit_nodes(topology, boxes[None])[0]
    _bound_means(splat, topology, kept, boxes)
    nodes[:, 1] = bvh.fit_nodes(topology, boxes[None])[0]
    del boxes  # They are as large as the leaves, so freeing them first lowers the peak memory.
    leaves = aligned_zeros((len(topology.leaves), _ROWS, LANES), np.int32)
    _pack_leaves(splat, topology, kept, leaves)
    return Bvh(nodes, leaves, bvh.root_bounds(nodes[:, 0]))


@inline
def _load_row(leaves: Pointer, leaf: int, row: int) -> simd.Vector:
    return load_ints(leaves, (leaf * _ROWS + row) * LANES)


@inline
def _inverse_quats(leaves: Pointer, leaf: int) -> tuple[simd.Vector, Float3]:
    """Return the quaternions that rotate a direction into each Gaussian's own axes."""
    wx = _load_row(leaves, leaf, _QUAT_WX)
    yz = _load_row(leaves, leaf, _QUAT_YZ)
    unit = 1 / _QUAT_UNIT
    x, y, z = simd.to_float(wx << 16), simd.to_float(yz >> 16), simd.to_float(yz << 16)
    return simd.to_float(wx >> 16) * -unit, (x * (unit / 65536), y * unit, z * (unit / 65536))


@inline
def _decode_variance(code: simd.Vector) -> simd.Vector:
    scale = simd.as_float(((code & 0xFFFF) << _SCALE_SHIFT) + _SCALE_BASE)
    return scale * scale


@inline
def _covariance_and_adjugate(leaves: Pointer, leaf: int) -> tuple[Float3, Float3]:
    """Return the diagonals of both. Unlike the inverse, the adjugate is safe for a flat Gaussian."""
    xy = _load_row(leaves, leaf, _SCALES_XY)
    x = _decode_variance(xy >> 16)
    y = _decode_variance(xy)
    z = _decode_variance(_load_row(leaves, leaf, _SCALE_Z_CUTOFF) >> 16)
    return (x, y, z), (y * z, z * x, x * y)


class LocalRays(NamedTuple):
    """One ray in the axes of each of eight Gaussians, with their shapes."""

    to_mean: Float3  # From the ray's origin.
    direction: Float3
    variances: Float3
    adjugate: Float3  # The inverse variances, times the product of the variances.
    cutoffs: simd.Vector
    depths: simd.Vector  # Of the means, along the ray.
    meters_per_unit: float  # The splat's scale.


@inline
def load_local_rays(leaves: Pointer, leaf: int, direction: Float3, axis: DepthAxis) -> LocalRays:
    start = (leaf * _ROWS + _MEAN) * LANES
    means = (
        load_floats(leaves, start),
        load_floats(leaves, start + LANES),
        load_floats(leaves, start + 2 * LANES),
    )
    w, xyz = _inverse_quats(leaves, leaf)
    to_mean = rotate(w, xyz, subtract(means, axis.origin))
    local_direction = rotate(w, xyz, direction)
    variances, adjugate = _covariance_and_adjugate(leaves, leaf)
    cutoffs = simd.to_float(_load_row(leaves, leaf, _SCALE_Z_CUTOFF) & 0xFFFF) * (1 / _CUTOFF_UNIT)
    scale = math.sqrt(dot(axis.gradient, axis.gradient))
    return LocalRays(to_mean, local_direction, variances, adjugate, cutoffs, depths_along(means, axis), scale)


@inline
def _scaled_mahalanobis(local: LocalRays, offset: Float3, line: Float3) -> simd.Vector:
    """Return the squared Mahalanobis distance to a line, times `dot(line, adjugate * line)`.

    It is a sum of squares, so there is no cancellation however far or thin the Gaussian is.
    """
    moment = cross(offset, line)
    return dot(multiply(moment, moment), local.variances)


@inline
def is_hit(local: LocalRays, limit: float) -> simd.Vector:
    """Return where the ray passes within the cutoff, with its peak density between 0 and `limit`."""
    normal = multiply(local.direction, local.adjugate)
    scale = dot(local.direction, normal)
    peak = dot(local.to_mean, normal)
    is_close = _scaled_mahalanobis(local, local.to_mean, local.direction) < local.cutoffs * scale
    return is_close & (peak > 0) & (peak < scale * limit)


@inline
def footprint_margins(local: LocalRays) -> simd.Vector:
    """Return the cutoff less the squared Mahalanobis distance, in the 2D footprint that a camera would draw.

    The camera looks along the ray. It projects a Gaussian along the line of sight to its mean, with that
    line's angle from the axis clamped.
    """
    direction = local.direction
    depths = local.depths
    lateral = subtract(local.to_mean, multiply(direction, (depths, depths, depths)))
    depths_min = simd.sqrt(dot(lateral, lateral)) * (local.meters_per_unit * f32(1 / _TANGENT_MAX))
    clamped = simd.maximum(depths_min, depths)
    line = add(multiply(direction, (clamped, clamped, clamped)), lateral)
    return local.cutoffs - _scaled_mahalanobis(local, lateral, line) / dot(
        line, multiply(line, local.adjugate)
    )


@inline
def alphas(margins: simd.Vector) -> simd.Vector:
    """Return ALPHA_MIN * exp(margins / 2), to 1e-5, for positive margins: a polynomial to the power 8."""
    x = simd.maximum(margins, 0) * (1 / 16)
    root = 1 + x * (
        1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 4620))))))
    )
    root *= root
    root *= root
    return simd.minimum(root * root * ALPHA_MIN, _ALPHA_MAX)


@inline
def surface_range(local: LocalRays, lane: int) -> float:
    """Return where the ray meets the plane through one Gaussian's mean from which a camera takes depth."""
    normal = multiply(local.to_mean, local.adjugate)
    squares = multiply(local.direction, local.direction)
    scale = local.meters_per_unit
    extent = _EXTENT_SIGMAS * simd.sqrt(dot(squares, local.variances)) * (scale * scale)
    plane = dot(normal, local.to_mean) / simd.maximum(dot(normal, local.direction), 1e-37)
    return simd.lane(simd.maximum(simd.minimum(plane, local.depths + extent), local.depths - extent), lane)


@inline
def intensity(leaves: Pointer, leaf: int, lane: int, local: LocalRays, albedo: Float3) -> float:
    """Return one Gaussian's Lambertian return. Its normal is that of the plane where parallel rays peak."""
    direction = local.direction
    x, y, z = multiply(direction, local.adjugate)
    rescale = 1 / (abs(x) + abs(y) + abs(z))
    normal = x * rescale, y * rescale, z * rescale
    cosine = dot(normal, direction) / simd.sqrt(dot(normal, normal) * dot(direction, direction))
    color = simd.lane(_load_row(leaves, leaf, _COLOR), lane)
    levels = f32(color & 255), f32(color >> 8 & 255), f32(color >> 16)
    return dot(levels, albedo) * f32(1 / 255) * simd.lane(cosine, lane)
