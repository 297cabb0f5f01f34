"""Ends a shadow at the first splat surface beyond its caster.

A shadow map gets a coarse grid of clip planes. In each cell a ray goes on from the caster, away from the
light, and the cell keeps the tangent plane of the surface that it hits. A receiver behind that plane is not
in the shadow. Unlike a depth, a plane needs no bias that grows as the light grazes.

Points are in the frame of the light's frustum, whose origin is the light.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd, vec3
from tickcam.render.kernels.jit import f32, i64, inline, kernel
from tickcam.render.kernels.pointers import Record, borrow, floats_at, int_pointer, load_floats, stack_alloc
from tickcam.render.kernels.rigid import rotate_back, rotate_forward, transform_vec3
from tickcam.render.kernels.simd import LANES, Vector
from tickcam.render.kernels.vec3 import Float3, absolute, add, add_scaled, as_vec3, dot, scaled, subtract
from tickcam.render.lighting.mesh_queries import RayHit, as_float32, first_hit, lane_of_least, mesh_transforms
from tickcam.render.rays.bvh import CHILDREN_ROW, NODE_WORDS
from tickcam.render.rays.traversal import STACK_MAX

# A geom may stand this deep in a surface, which is known no better, and is still on top of it.
SUNK_M = 0.02
# A shadow reaches this far behind a plane, since the surface may be rough, and fades out over as much again.
CLIP_BIAS_M = 0.005
CLIP_BIAS_CELLS = 0.7
# A sheet's two sides coincide. The far one, which gets no shadow, has the normal of all four planes around
# it, to within these cosines. A looser test would speckle a rough surface.
FAR_SIDE_COSINE_MIN = 0.9
FAR_SIDE_COSINE_FULL = 0.97
FINE_CELL_SHIFT = 3  # The finest levels have cells of 2^3 texels a side.
_CROSSINGS_MAX = 8
_ROUNDING_M = 1e-3  # Rays are cast in float32.
# Where rays leave a caster's bounds for the light, as fractions of their width and height.
_LAYER_SAMPLES = ((0.5, 0.5), (0.1, 0.1), (0.1, 0.9), (0.9, 0.1), (0.9, 0.9))

NO_CLIP_PLANES = np.empty((0, 0, 8), np.float32)


class ClippedPoints(NamedTuple):
    """A point for each lane."""

    u: Vector  # In texels of level 0, as is the scale below.
    v: Vector
    texels_per_m: Vector
    point: Float3
    normal: Float3  # Zero on a geom.


@inline
def cell_shift(level: int) -> int:
    """Return the base-2 logarithm of a cell's side in texels. No cell is much finer than a penumbra."""
    return FINE_CELL_SHIFT if level <= 1 else FINE_CELL_SHIFT - 1


@inline
def _cast(
    meshes: np.ndarray, T_mesh_eyes: np.ndarray, origin: Float3, direction: Float3, limit_m: float
) -> RayHit:
    """Return the first hit on any of the meshes. The ray and the hit's normal are in the eye's frame."""
    found = RayHit(f32(math.inf), as_float32(direction))
    for index in range(len(meshes)):
        T_mesh_eye = T_mesh_eyes[index]
        start = as_float32(transform_vec3(T_mesh_eye, origin))
        along = as_float32(rotate_forward(T_mesh_eye, direction))
        hit = first_hit(meshes[index], start, along, min(found.distance_m, f32(limit_m)))
        if hit.distance_m < found.distance_m:
            found = RayHit(hit.distance_m, as_float32(rotate_back(T_mesh_eye, hit.normal)))
    return found


@inline
def _caster_in_cell(depth: np.ndarray, top: int, left: int, side: int) -> tuple[int, int, float]:
    """Return the row and the column of a texel that shows a caster, and the cell's least depth.

    It is the middle one if that will do, and else the one nearest to the light.
    """
    bottom = min(top + side, depth.shape[0])
    right = min(left + side, depth.shape[1])
    first = min(left, depth.shape[1] - LANES)
    columns = simd.arange(LANES) + first
    least = simd.full(math.inf, LANES)
    rows = simd.full(top, LANES)
    for row in range(top, bottom):
        texels = simd.load(depth, row * depth.shape[1] + first, LANES)
        rows = simd.where(texels < least, row, rows)
        least = simd.minimum(texels, least)
    least = simd.where((columns >= left) & (columns < right), least, math.inf)
    lane = lane_of_least(least)
    middle_row = (top + bottom) // 2
    middle_column = (left + right) // 2
    if depth[middle_row, middle_column] < math.inf:
        return middle_row, middle_column, simd.lane(least, lane)
    return i64(simd.lane(rows, lane)), first + lane, simd.lane(least, lane)


@inline
def _trace_plane(meshes: np.ndarray, T_mesh_eyes: np.ndarray, caster: Float3, plane: np.ndarray) -> None:
    """Store the normal, away from the light, and the offset of any surface beyond a point."""
    direction = scaled(caster, 1 / math.sqrt(dot(caster, caster)))
    origin = add_scaled(caster, direction, -SUNK_M)
    distance_m, across = _cast(meshes, T_mesh_eyes, origin, direction, math.inf)
    if distance_m == math.inf:
        return
    hit = add_scaled(origin, direction, distance_m)
    normal = scaled(across, math.copysign(1 / math.sqrt(dot(across, across) + 1e-60), dot(across, direction)))
    for axis in range(3):
        plane[axis] = normal[axis]
    plane[3] = -dot(normal, hit)


@inline
def _spread(planes: np.ndarray, steps: np.ndarray, sign: int) -> None:
    """One of a distance transform's two passes, which gives each cell the plane of the nearest caster."""
    rows, columns = steps.shape
    for n in range(rows):
        row = n if sign > 0 else rows - 1 - n
        for m in range(columns):
            column = m if sign > 0 else columns - 1 - m
            for y, x in ((row - sign, column), (row, column - sign)):
                if 0 <= y < rows and 0 <= x < columns and steps[y, x] + 1 < steps[row, column]:
                    steps[row, column] = steps[y, x] + 1
                    for field in range(4):
                        planes[row, column, field] = planes[y, x, field]


@kernel
def clip_planes(
    shadow_map: np.ndarray,
    level: int,
    pinhole: Float3,
    surfaces: np.ndarray,
    T_world_entities: np.ndarray,
    T_world_eye: np.ndarray,
) -> np.ndarray:
    """Return (rows, columns, 8): each cell's plane, and then that of the cell on its right.

    `pinhole` has the map's focal length, cx and cy. A plane of zeros clips nothing. A penumbra lies in cells
    that hold no caster, so those take their planes from the nearest that do.
    """
    depth, meshes = borrow((shadow_map, surfaces))
    focal, cx, cy = pinhole
    side = 1 << cell_shift(level)
    rows = (depth.shape[0] + side - 1) // side
    columns = (depth.shape[1] + side - 1) // side
    T_mesh_eyes = mesh_transforms(surfaces, T_world_entities, T_world_eye)
    planes = np.zeros((rows, columns, 8), np.float32)
    steps = np.full((rows, columns), rows + columns, np.int32)
    for row in range(rows):
        for column in range(columns):
            v, u, z = _caster_in_cell(depth, row * side, column * side, side)
            if z < math.inf:
                caster = (u - cx) * z / focal, (v - cy) * z / focal, np.float64(z)
                _trace_plane(meshes, borrow(T_mesh_eyes), caster, borrow(planes)[row, column])
                steps[row, column] = 0
    for sign in (1, -1):
        _spread(borrow(planes), borrow(steps), sign)
    for row in range(rows):
        for column in range(columns):
            for field in range(4):
                planes[row, column, 4 + field] = planes[row, min(column + 1, columns - 1), field]
    return planes


@inline
def _clip_in_row(
    planes: np.ndarray, cells: Vector, across: Vector, receiver: ClippedPoints, per_m: Vector
) -> tuple[Vector, Vector]:
    """Return how much of a shadow a pair of planes let through, and their lesser cosine to the normal."""
    x, y, z, offset, next_x, next_y, next_z, next_offset = simd.load_transposed(planes, cells)
    left = simd.saturate(2 - (dot((x, y, z), receiver.point) + offset) * per_m)
    right = simd.saturate(2 - (dot((next_x, next_y, next_z), receiver.point) + next_offset) * per_m)
    cosine = simd.minimum(dot((x, y, z), receiver.normal), dot((next_x, next_y, next_z), receiver.normal))
    return left + (right - left) * across, cosine


@inline
def unclipped_fraction(shadow_map: Record, level: int, receiver: ClippedPoints) -> Vector:
    """Return how much of a shadow reaches each lane's point."""
    u, v, texels_per_m, _, _ = receiver
    shift = cell_shift(level)
    rows = (shadow_map.height + (1 << shift) - 1) >> shift
    columns = (shadow_map.width + (1 << shift) - 1) >> shift
    side = 1 << (shift + level)
    x = simd.clamp(u * (1 / side) - 0.5, 0, columns - 1)
    y = simd.clamp(v * (1 / side) - 0.5, 0, rows - 1)
    column = simd.to_int(x)
    row = simd.to_int(y)
    across = x - simd.to_float(column)
    per_m = texels_per_m / (CLIP_BIAS_M * texels_per_m + CLIP_BIAS_CELLS * side)
    planes = floats_at(shadow_map.clip_planes)
    next_row = simd.minimum(row + 1, rows - 1)
    upper, upper_cosine = _clip_in_row(planes, row * columns + column, across, receiver, per_m)
    lower, lower_cosine = _clip_in_row(planes, next_row * columns + column, across, receiver, per_m)
    shortfall = FAR_SIDE_COSINE_FULL - simd.minimum(upper_cosine, lower_cosine)
    near_side = simd.saturate(shortfall * (1 / (FAR_SIDE_COSINE_FULL - FAR_SIDE_COSINE_MIN)))
    return (upper + (lower - upper) * (y - simd.to_float(row))) * near_side


@inline
def _count_crossings(
    meshes: np.ndarray, T_mesh_eyes: np.ndarray, origin: Float3, direction: Float3, length_m: float
) -> int:
    """Count the surfaces along a segment. Those that lie within `SUNK_M` of each other count once."""
    count = 0
    travelled_m = SUNK_M
    while travelled_m < length_m and count < _CROSSINGS_MAX:
        start = add_scaled(origin, direction, travelled_m)
        distance_m = _cast(meshes, T_mesh_eyes, start, direction, length_m - travelled_m).distance_m
        if distance_m == math.inf:
            break
        count += 1
        travelled_m += distance_m + SUNK_M
    return count


@kernel
def _touches_leaf(mesh: Record, low_m: Float3, high_m: Float3) -> bool:
    """Say whether a box in a mesh's frame overlaps that of any leaf of its BVH."""
    nodes = int_pointer(mesh.nodes)
    low = as_float32(scaled(low_m, mesh.units_per_m))
    high = as_float32(scaled(high_m, mesh.units_per_m))
    stack = stack_alloc(np.int32, STACK_MAX)
    stack[0] = 0
    size = 1
    while size:
        size -= 1
        node = stack[size] * NODE_WORDS
        slots = (1 << LANES) - 1
        for axis in range(3):
            slots &= simd.bitmask(load_floats(nodes, node + axis * LANES) <= high[axis])
            slots &= simd.bitmask(load_floats(nodes, node + (3 + axis) * LANES) >= low[axis])
        while slots:
            stack[size] = nodes[node + CHILDREN_ROW * LANES + simd.lowest_bit(slots)]
            if stack[size] < 0:
                return True
            size += 1
            slots &= slots - 1
    return False


@inline
def _bounds_of_rays(
    box: np.ndarray, is_spot: bool, near_m: float, T_mesh_light: np.ndarray
) -> tuple[Float3, Float3]:
    """Return a box in a mesh's frame around all the rays of `_layer_of`."""
    left, top, z = as_vec3(box[0])
    right, bottom, _ = as_vec3(box[1])
    secant = 1.0
    if is_spot:
        secant = math.sqrt(1 + max(-left, right) ** 2 + max(-top, bottom) ** 2)
        left, right = min(left * z, left * near_m), max(right * z, right * near_m)
        top, bottom = min(top * z, top * near_m), max(bottom * z, bottom * near_m)
    far_m = max(z - SUNK_M / secant, near_m)
    center = transform_vec3(T_mesh_light, ((left + right) / 2, (top + bottom) / 2, (near_m + far_m) / 2))
    half = (right - left) / 2, (bottom - top) / 2, (far_m - near_m) / 2
    reach = (
        dot(absolute(as_vec3(T_mesh_light[0])), half) + _ROUNDING_M,
        dot(absolute(as_vec3(T_mesh_light[1])), half) + _ROUNDING_M,
        dot(absolute(as_vec3(T_mesh_light[2])), half) + _ROUNDING_M,
    )
    return subtract(center, reach), add(center, reach)


@kernel
def _layer_of(
    box: np.ndarray, is_spot: bool, near_m: float, meshes: np.ndarray, T_mesh_lights: np.ndarray
) -> int:
    z = box[0, 2]
    layer = 0
    for across, down in _LAYER_SAMPLES:
        x = box[0, 0] + (box[1, 0] - box[0, 0]) * across
        y = box[0, 1] + (box[1, 1] - box[0, 1]) * down
        origin = (x * z, y * z, z) if is_spot else (x, y, z)
        ray = (x, y, 1.0) if is_spot else (0.0, 0.0, 1.0)
        secant = math.sqrt(dot(ray, ray))
        to_light = scaled(ray, -1 / secant)
        layer = max(layer, _count_crossings(meshes, T_mesh_lights, origin, to_light, (z - near_m) * secant))
    return layer


@inline
def count_layers(
    boxes: np.ndarray,
    members: np.ndarray,
    is_spot: bool,
    meshes: np.ndarray,
    T_world_entities: np.ndarray,
    T_world_light: np.ndarray,
    layers: np.ndarray,
) -> None:
    """Store how many surfaces lie between each member and the depth of the one nearest to the light.

    `boxes` has (N, 2, 3) bounds in the light's frame: of x, y and z, or for a spot x / z, y / z and z. Most
    casters stand in the open, so rays are cast only where a box around them comes near a surface.
    """
    near_m = math.inf
    for member in members:
        near_m = min(near_m, boxes[member, 0, 2])
        layers[member] = 0
    near_m = max(near_m, 0.0) if is_spot else near_m
    T_mesh_lights = mesh_transforms(meshes, T_world_entities, T_world_light)
    for index, mesh in enumerate(meshes):
        T_mesh_light = borrow(T_mesh_lights)[index]
        all_low = math.inf, math.inf, math.inf
        all_high = -math.inf, -math.inf, -math.inf
        for member in members:
            low, high = _bounds_of_rays(boxes[member], is_spot, near_m, T_mesh_light)
            all_low = vec3.least(all_low, low)
            all_high = vec3.greatest(all_high, high)
        if not _touches_leaf(mesh, all_low, all_high):
            continue
        for member in members:
            low, high = _bounds_of_rays(boxes[member], is_spot, near_m, T_mesh_light)
            if not layers[member] and _touches_leaf(mesh, low, high):
                layers[member] = _layer_of(boxes[member], is_spot, near_m, meshes, T_mesh_lights)
