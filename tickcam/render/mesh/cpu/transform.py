"""Transform and cull: puts geoms and lights in a camera's frame, and lists the geoms that it may see.

This is the only stage that handles world coordinates, and it does so in float64. All later stages work
relative to the camera, so a scene may lie far from the world's origin.
"""

import math

import numpy as np

from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import Record
from tickcam.render.kernels.vec3 import Float3, add_scaled, as_vec3, dot, multiply, scaled, subtract
from tickcam.render.mesh.appearance import BACK_OF_PLANE_ALPHA, MESH, OPAQUE_ALPHA
from tickcam.render.mesh.cpu.rasterize import Region, align_to_blocks, intersection, is_empty, view_region
from tickcam.render.mesh.cpu.scene_tables import BACKGROUND, HEAD
from tickcam.render.primitives import PLANE

_PLANE_SORT_KEY = 1e30  # Transparent planes are blended behind all other glass.
_PIXEL_MAX = 2.0**30  # Keeps a projected bounding box within int32.

# A rigid transform by its columns: the x, y and z axes, and the origin.
Columns = tuple[Float3, Float3, Float3, Float3]


@inline
def _columns(T: np.ndarray) -> Columns:
    return (
        (T[0, 0], T[1, 0], T[2, 0]),
        (T[0, 1], T[1, 1], T[2, 1]),
        (T[0, 2], T[1, 2], T[2, 2]),
        (T[0, 3], T[1, 3], T[2, 3]),
    )


@inline
def _rotate(T: Columns, v: Float3) -> Float3:
    return add_scaled(add_scaled(scaled(T[0], v[0]), T[1], v[1]), T[2], v[2])


@inline
def _rotate_inverse(T: Columns, v: Float3) -> Float3:
    return dot(T[0], v), dot(T[1], v), dot(T[2], v)


@inline
def _transform_point(T: Columns, point: Float3) -> Float3:
    return add_scaled(T[3], _rotate(T, point), 1.0)


@inline
def _relative(T_world_a: Columns, T_world_b: Columns) -> Columns:
    """Return T_a_b."""
    return (
        _rotate_inverse(T_world_a, T_world_b[0]),
        _rotate_inverse(T_world_a, T_world_b[1]),
        _rotate_inverse(T_world_a, T_world_b[2]),
        _rotate_inverse(T_world_a, subtract(T_world_b[3], T_world_a[3])),
    )


@inline
def _compose(T_a_b: Columns, T_b_c: Columns) -> Columns:
    """Return T_a_c."""
    x, y, z, origin = T_b_c
    return _rotate(T_a_b, x), _rotate(T_a_b, y), _rotate(T_a_b, z), _transform_point(T_a_b, origin)


@inline
def _assign(array: np.ndarray, value: Float3) -> None:
    array[0], array[1], array[2] = value


@inline
def _box_corner(geom: Record, T_camera_geom: Columns, number: int) -> Float3:
    """Return a corner of the bounding box. The three bits of `number` are its signs along x, y and z."""
    signs = (number & 1) * 2.0 - 1, (number & 2) - 1.0, (number & 4) / 2 - 1
    corner = add_scaled(as_vec3(geom.center), multiply(signs, as_vec3(geom.half_extents)), 1.0)
    return _transform_point(T_camera_geom, corner)


@inline
def _to_pixel(ray: float, focal: float, center: float) -> int:
    pixel = ray * focal + center
    return math.floor(min(pixel, _PIXEL_MAX) if pixel > -_PIXEL_MAX else -_PIXEL_MAX)


@inline
def _screen_bounds(geom: Record, T_camera_geom: Columns, camera: Record) -> Region:
    """Return the pixels that the geom's bounding box may cover, once it is clipped at the near plane."""
    left = top = math.inf
    right = bottom = -math.inf
    for number in range(8):
        corner = _box_corner(geom, T_camera_geom, number)
        is_clipped = corner[2] < camera.clip_m
        # A clipped corner gives way to the points at which its three edges cross the near plane.
        for edge in range(3 if is_clipped else 1):
            point = corner
            if is_clipped:
                other = _box_corner(geom, T_camera_geom, number ^ (1 << edge))
                if other[2] < camera.clip_m:
                    continue
                along_edge = subtract(other, corner)
                point = add_scaled(corner, along_edge, (camera.clip_m - corner[2]) / (other[2] - corner[2]))
            x, y, _ = scaled(point, 1 / max(point[2], camera.clip_m))
            left, top = min(left, x), min(top, y)
            right, bottom = max(right, x), max(bottom, y)
    return align_to_blocks(
        _to_pixel(left, camera.fx, camera.cx),
        _to_pixel(top, camera.fy, camera.cy),
        _to_pixel(right, camera.fx, camera.cx) + 2,
        _to_pixel(bottom, camera.fy, camera.cy) + 2,
    )


@inline
def _fill_instance(geom: Record, T_camera_geom: Columns, instance: Record) -> None:
    for axis in range(3):
        instance.right[axis], instance.down[axis], instance.forward[axis] = T_camera_geom[axis]
    eye = _rotate_inverse(T_camera_geom, scaled(T_camera_geom[3], -1.0))
    _assign(instance.origin, T_camera_geom[3])
    _assign(instance.eye, eye)
    for axis in range(2):
        coordinate = eye[axis] * geom.texture_scale[axis] + geom.texture_offset[axis]
        instance.eye_uv[axis] = coordinate - np.floor(coordinate)
    is_plane = geom.shape == PLANE
    instance.alpha = geom.material.rgba[3] * (BACK_OF_PLANE_ALPHA if is_plane and eye[2] < 0 else 1.0)
    if instance.alpha >= OPAQUE_ALPHA:
        instance.sort_key = -math.inf
    elif is_plane:
        instance.sort_key = _PLANE_SORT_KEY
    else:  # The distance to the bounding sphere.
        half = as_vec3(geom.half_extents)
        instance.sort_key = math.sqrt(dot(eye, eye)) - math.sqrt(dot(half, half))


@kernel
def transform_and_cull(
    camera: Record,
    T_world_camera: np.ndarray,
    T_world_entities: np.ndarray,
    geoms: np.ndarray,  # (geoms,) GEOM
    instances: np.ndarray,  # (geoms,) INSTANCE
    draw_list: np.ndarray,  # (geoms,) int32
) -> tuple[int, int]:
    """Fill the instances of the geoms that may be in view, and list their rows in the world's order.

    Return how many of them are opaque, and how many are glass.
    """
    whole = view_region(camera)
    count = glass_count = 0
    for row in range(len(geoms)):
        geom = geoms[row]
        if geom.shape == MESH and geom.mesh.meshlets == 0:
            continue
        instance = instances[row]
        T_camera_entity = _relative(_columns(T_world_camera), _columns(T_world_entities[geom.entity]))
        T_camera_geom = _compose(T_camera_entity, _columns(geom.T_entity_geom))
        region = intersection(_screen_bounds(geom, T_camera_geom, camera), whole)
        if row != BACKGROUND and is_empty(region):
            continue
        _fill_instance(geom, T_camera_geom, instance)
        if row != BACKGROUND:
            instance.region[0], instance.region[1], instance.region[2], instance.region[3] = region
            draw_list[count] = row
            count += 1
            glass_count += instance.sort_key != -math.inf
    return count - glass_count, glass_count


@kernel
def transform_lights(
    T_world_camera: np.ndarray, T_world_entities: np.ndarray, headlight_world: np.ndarray, lights: np.ndarray
) -> None:
    """Fill in each light's position and unit direction in the camera's frame."""
    camera = _columns(T_world_camera)
    for row in range(len(lights)):
        light = lights[row]
        T_camera_entity = _relative(camera, _columns(T_world_entities[light.entity]))
        direction = _rotate(T_camera_entity, as_vec3(light.direction_entity))
        if light.kind == HEAD:
            direction = _rotate_inverse(camera, as_vec3(headlight_world))
        _assign(light.pos, _transform_point(T_camera_entity, as_vec3(light.pos_entity)))
        _assign(light.direction, scaled(direction, 1 / math.sqrt(dot(direction, direction) + 1e-30)))
