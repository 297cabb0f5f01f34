"""Finds the nearest triangle of a mesh at each pixel of a tile.

Coverage is the watertight ray test of Woop, Benthin and Wald, in the camera's frame. It needs no projection,
so a triangle that crosses the near plane is never split: its pixels are cut by their depth.
"""

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, i64, inline, kernel
from tickcam.render.kernels.pointers import floats_at
from tickcam.render.kernels.simd import LANES, Vector, fma, subtract_unfused
from tickcam.render.kernels.vec3 import (
    Float3,
    add_scaled,
    as_vec3,
    cross,
    dot,
    load_vec3,
    load_vec3_strided,
    scaled,
    subtract,
)
from tickcam.render.mesh.cpu.corners import CLUSTER_SIZE, axis_stride, corner_indices, group_start
from tickcam.render.mesh.cpu.packing import (
    BOUNDS_ROWS,
    CENTRE,
    CONE_AXIS,
    CONE_SINE,
    HALF_EXTENTS,
)
from tickcam.render.mesh.cpu.records import Record
from tickcam.render.mesh.cpu.tiles import BLOCK_HEIGHT, BLOCK_WIDTH, Region, block_at, keep_nearer, rays_at

# Every shortcut is widened by this many pixels, far more than rounding: only the exact test decides.
_MARGIN_PX = 1 / 64
# A triangle wider than this is narrowed to its span in each row of blocks.
_WIDE_PX = 16

Plane = tuple[Float3, float]  # A normal and an offset; inside is where normal . p + offset >= 0.


@inline
def _side(placement: Record, axis: Float3, origin: float, ray: float, sign: float) -> Plane:
    """Return the plane through the eye that holds the rays with this x or y, in the geom's frame."""
    normal = add_scaled(axis, as_vec3(placement.forward), f32(-ray))
    return scaled(normal, f32(sign)), f32(sign * (origin - ray * placement.origin[2]))


@inline
def _frustum(placement: Record, camera: Record, region: Region) -> tuple[Plane, ...]:
    right, down, (x, y, z) = as_vec3(placement.right), as_vec3(placement.down), as_vec3(placement.origin)
    return (
        _side(placement, right, x, (region[0] - 0.25 - camera.cx) / camera.fx, 1.0),
        _side(placement, down, y, (region[1] - 0.25 - camera.cy) / camera.fy, 1.0),
        _side(placement, right, x, (region[2] - 0.75 - camera.cx) / camera.fx, -1.0),
        _side(placement, down, y, (region[3] - 0.75 - camera.cy) / camera.fy, -1.0),
        (as_vec3(placement.forward), f32(z - 0.99 * camera.clip_m)),
    )


@inline
def _clusters_in_view(bounds: np.ndarray, start: int, frustum: tuple[Plane, ...], eye: Float3) -> int:
    """Return a bit for each of eight clusters that touches the frustum and may face the eye."""
    centre = load_vec3(bounds, start + CENTRE * LANES)
    half = load_vec3(bounds, start + HALF_EXTENTS * LANES)
    inside = half[0] >= 0
    for side in range(len(frustum)):
        (x, y, z), offset = frustum[side]
        inside &= dot(centre, (x, y, z)) + dot(half, (abs(x), abs(y), abs(z))) + offset >= 0
    if not simd.bitmask(inside):
        return 0
    sight, axis = subtract(centre, eye), load_vec3(bounds, start + CONE_AXIS * LANES)
    least_along_axis = dot(sight, axis) - dot(half, (abs(axis[0]), abs(axis[1]), abs(axis[2])))
    furthest = abs(sight[0]) + half[0], abs(sight[1]) + half[1], abs(sight[2]) + half[2]
    sine = simd.load(bounds, start + CONE_SINE * LANES, LANES)
    return simd.bitmask(inside & ~(least_along_axis > sine * simd.sqrt(dot(furthest, furthest))))


@inline
def _transform(row: np.ndarray, offset: float, p: Float3) -> Vector:
    """A corner that triangles share must round alike in each, so the compiler is left no choice."""
    total = fma(simd.full(row[0], LANES), p[0], simd.full(offset, LANES))
    total = fma(simd.full(row[1], LANES), p[1], total)
    return fma(simd.full(row[2], LANES), p[2], total)


@inline
def _take_corner(
    tile: Record, placement: Record, corners: np.ndarray, start: int, stride: int, corner: int
) -> Float3:
    """Put one corner of eight triangles in the camera's frame and in hand. Return its ray and depth."""
    row = 3 * corner * LANES
    p = load_vec3_strided(corners, start, stride)
    x = _transform(placement.right, placement.origin[0], p)
    y = _transform(placement.down, placement.origin[1], p)
    z = _transform(placement.forward, placement.origin[2], p)
    simd.store(tile.corners, row, x)
    simd.store(tile.corners, row + LANES, y)
    simd.store(tile.corners, row + 2 * LANES, z)
    inverse = 1 / z
    return x * inverse, y * inverse, z


@inline
def _extent(a: Vector, b: Vector, c: Vector) -> tuple[Vector, Vector]:
    return simd.minimum(simd.minimum(a, b), c), simd.maximum(simd.maximum(a, b), c)


@inline
def _pixel_range(rays: tuple[Vector, Vector], lens: Float3, start: int, end: int, cut: Vector) -> Float3:
    """Return the first and last pixel centres between two rays and in start..end, and the full extent."""
    focal, centre, margin = lens
    low, high = rays[0] * focal + (centre - margin), rays[1] * focal + (centre + margin)
    first = simd.where(cut, start, simd.maximum(simd.ceil(low), start))
    last = simd.where(cut, end - 1, simd.minimum(simd.floor(high), end - 1))
    return first, last, high - low


@inline
def _set_up(
    tile: Record, region: Region, camera: Record, placement: Record, mesh: Record, first: int
) -> tuple[int, int]:
    """Take eight triangles in hand. Return bits for those that may cover a pixel, and for the wide ones."""
    corners, starts, stride = floats_at(mesh.corners), corner_indices(mesh, first), axis_stride(mesh)
    a = _take_corner(tile, placement, corners, starts[0], stride, 0)
    b = _take_corner(tile, placement, corners, starts[1], stride, 1)
    c = _take_corner(tile, placement, corners, starts[2], stride, 2)
    fx, fy, margin = f32(camera.fx), f32(camera.fy), f32(_MARGIN_PX)
    nearest, furthest = _extent(a[2], b[2], c[2])
    cut = nearest < camera.clip_m
    xs, ys = _extent(a[0], b[0], c[0]), _extent(a[1], b[1], c[1])
    left, right, width = _pixel_range(xs, (fx, f32(camera.cx), margin), region[0], region[2], cut)
    top, bottom, height = _pixel_range(ys, (fy, f32(camera.cy), margin), region[1], region[3], cut)
    area = ((b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])) * (fx * fy)
    facing = cut | (area < (width + height) * (_MARGIN_PX / 16))
    covering = facing & (left <= right) & (top <= bottom) & (furthest >= camera.clip_m)
    simd.store(tile.boxes, 0, simd.to_int(left) & -BLOCK_WIDTH)
    simd.store(tile.boxes, LANES, simd.to_int(top) & -BLOCK_HEIGHT)
    simd.store(tile.boxes, 2 * LANES, simd.to_int(right))
    simd.store(tile.boxes, 3 * LANES, simd.to_int(bottom))
    return simd.bitmask(covering), simd.bitmask(cut | (width > _WIDE_PX))


@inline
def _in_hand(tile: Record, lane: int, corner: int) -> Float3:
    index, corners = 3 * corner * LANES + (lane & (LANES - 1)), tile.corners
    return corners[index], corners[index + LANES], corners[index + 2 * LANES]


@inline
def _sheared(corner: Float3, ray_x: Vector, ray_y: Vector) -> tuple[Vector, Vector]:
    """Return a corner's offset from each ray, at the corner's depth."""
    x, y, z = simd.full(corner[0], LANES), simd.full(corner[1], LANES), simd.full(corner[2], LANES)
    return fma(-ray_x, z, x), fma(-ray_y, z, y)


@inline
def _cover(tile: Record, x: int, y: int, triangle: tuple[Float3, ...], geom: int, number: int) -> None:
    a, b, c = triangle
    ray_x, ray_y = rays_at(tile, x, y)
    (ax, ay), (bx, by), (cx, cy) = (
        _sheared(a, ray_x, ray_y),
        _sheared(b, ray_x, ray_y),
        _sheared(c, ray_x, ray_y),
    )
    weight_a = subtract_unfused(cx * by, cy * bx)
    weight_b = subtract_unfused(ax * cy, ay * cx)
    weight_c = subtract_unfused(bx * ay, by * ax)
    inside = simd.minimum(simd.minimum(weight_a, weight_b), weight_c) >= 0
    depth = (weight_a * a[2] + weight_b * b[2] + weight_c * c[2]) / (weight_a + weight_b + weight_c)
    keep_nearer(tile, block_at(tile, x, y), inside, depth, geom, simd.full(number, LANES))


@inline
def _edge(start: Float3, end: Float3, camera: Record) -> Float3:
    """Return (p, q, r) in float64, such that p x + q y + r >= 0 at the pixels inside a triangle's edge."""
    p, q, r = cross(scaled(end, 1.0), scaled(start, 1.0))
    p, q = p / camera.fx, q / camera.fy
    return p, q, r - p * camera.cx - q * camera.cy + (abs(p) + abs(q)) * _MARGIN_PX


@inline
def _span(edges: tuple[Float3, ...], y: int, left: int, right: int) -> tuple[int, int]:
    """Narrow left..right to the blocks of the row at `y` that reach inside every edge."""
    low, high = float(left), float(right)
    for side in range(3):
        p, q, r = edges[side]
        rest = max(q * y, q * (y + BLOCK_HEIGHT - 1)) + r
        if p * low + rest < 0:
            if not p * high + rest >= 0:
                return left, left - 1
            low = -rest / p
        elif p * high + rest < 0:
            high = -rest / p
    return max(int(low) & -BLOCK_WIDTH, left), min(int(high), right)


@inline
def _draw_triangle(tile: Record, camera: Record, lane: int, is_wide: bool, geom: int, number: int) -> None:
    a, b, c = triangle = _in_hand(tile, lane, 0), _in_hand(tile, lane, 1), _in_hand(tile, lane, 2)
    boxes, lane = tile.boxes, lane & (LANES - 1)
    left, top = i64(boxes[lane]), i64(boxes[lane + LANES])
    right, bottom = i64(boxes[lane + 2 * LANES]), i64(boxes[lane + 3 * LANES])
    if is_wide:
        edges = _edge(a, b, camera), _edge(b, c, camera), _edge(c, a, camera)
        for y in range(top, bottom + 1, BLOCK_HEIGHT):
            first, last = _span(edges, y, left, right)
            for x in range(first, last + 1, BLOCK_WIDTH):
                _cover(tile, x, y, triangle, geom, number)
        return
    # One loop rather than two: with a block or two per triangle, mispredicted exits are most of the cost.
    x, y = left, top
    while y <= bottom:
        _cover(tile, x, y, triangle, geom, number)
        wraps = x + BLOCK_WIDTH > right
        x, y = left if wraps else x + BLOCK_WIDTH, y + wraps * BLOCK_HEIGHT


@kernel
def draw_mesh(
    tile: Record, region: Region, camera: Record, placement: Record, mesh: Record, geom: int
) -> None:
    bounds = floats_at(mesh.bounds)
    frustum, eye = _frustum(placement, camera, region), as_vec3(placement.eye)
    for batch in range(0, mesh.clusters, LANES):
        clusters = _clusters_in_view(bounds, batch * BOUNDS_ROWS, frustum, eye)
        while clusters:
            cluster = batch + simd.lowest_bit(clusters)
            clusters &= clusters - 1
            for group in range(CLUSTER_SIZE // LANES):
                first = group_start(mesh, cluster, group)
                covering, wide = _set_up(tile, region, camera, placement, mesh, first)
                while covering:
                    lane = simd.lowest_bit(covering)
                    covering &= covering - 1
                    _draw_triangle(tile, camera, lane, (wide >> lane) & 1 != 0, geom, first + lane)
