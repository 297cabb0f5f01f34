"""The first stage: where each geom and light is for one camera.

This is the only stage in float64. All later ones work relative to the camera, so a scene may lie far from
the world's origin.
"""

import math

import numpy as np

from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.vec3 import Float3, add_scaled, as_vec3, dot, multiply, scaled, subtract
from tickcam.render.mesh.appearance import BACK_OF_PLANE_ALPHA, OPAQUE_ALPHA
from tickcam.render.mesh.cpu.records import BACKDROP, HEAD, Record
from tickcam.render.mesh.cpu.tiles import Region, is_empty, overlap, whole_blocks
from tickcam.render.primitives import PLANE

_PLANE_RANK = 1e30
_PIXEL_MAX = 2.0**30

# A frame's x, y and z axes and its origin, all in another frame.
Frame = tuple[Float3, Float3, Float3, Float3]


@inline
def _frame(T: np.ndarray) -> Frame:
    x, y = (T[0, 0], T[1, 0], T[2, 0]), (T[0, 1], T[1, 1], T[2, 1])
    return x, y, (T[0, 2], T[1, 2], T[2, 2]), (T[0, 3], T[1, 3], T[2, 3])


@inline
def _turn(frame: Frame, v: Float3) -> Float3:
    return add_scaled(add_scaled(scaled(frame[0], v[0]), frame[1], v[1]), frame[2], v[2])


@inline
def _unturn(frame: Frame, v: Float3) -> Float3:
    return dot(frame[0], v), dot(frame[1], v), dot(frame[2], v)


@inline
def _carry(frame: Frame, point: Float3) -> Float3:
    return add_scaled(frame[3], _turn(frame, point), 1.0)


@inline
def _seen_from(camera: Frame, entity: Frame) -> Frame:
    x, y, z = _unturn(camera, entity[0]), _unturn(camera, entity[1]), _unturn(camera, entity[2])
    return x, y, z, _unturn(camera, subtract(entity[3], camera[3]))


@inline
def _assign(array: np.ndarray, value: Float3) -> None:
    array[0], array[1], array[2] = value


@inline
def _box_corner(geom: Record, frame: Frame, number: int) -> Float3:
    signs = (number & 1) * 2.0 - 1, (number & 2) - 1.0, (number & 4) / 2 - 1
    return _carry(frame, add_scaled(as_vec3(geom.centre), multiply(signs, as_vec3(geom.half_extents)), 1.0))


@inline
def _pixel(ray: float, focal: float, centre: float) -> int:
    pixel = ray * focal + centre
    return math.floor(min(pixel, _PIXEL_MAX) if pixel > -_PIXEL_MAX else -_PIXEL_MAX)


@inline
def _covered(geom: Record, frame: Frame, camera: Record) -> Region:
    """Return the pixels that the geom's box may cover, once cut at the near plane."""
    left = top = math.inf
    right = bottom = -math.inf
    for number in range(8):
        corner = _box_corner(geom, frame, number)
        is_cut = corner[2] < camera.clip_m
        for edge in range(3 if is_cut else 1):
            point = corner
            if is_cut:
                other = _box_corner(geom, frame, number ^ (1 << edge))
                if other[2] < camera.clip_m:
                    continue
                point = add_scaled(
                    corner, subtract(other, corner), (camera.clip_m - corner[2]) / (other[2] - corner[2])
                )
            x, y, _ = scaled(point, 1 / max(point[2], camera.clip_m))
            left, top, right, bottom = min(left, x), min(top, y), max(right, x), max(bottom, y)
    return whole_blocks(
        _pixel(left, camera.fx, camera.cx),
        _pixel(top, camera.fy, camera.cy),
        _pixel(right, camera.fx, camera.cx) + 2,
        _pixel(bottom, camera.fy, camera.cy) + 2,
    )


@inline
def _place_geom(geom: Record, frame: Frame, placement: Record) -> None:
    for axis in range(3):
        placement.right[axis], placement.down[axis], placement.forward[axis] = frame[axis]
    eye = _unturn(frame, scaled(frame[3], -1.0))
    _assign(placement.origin, frame[3])
    _assign(placement.eye, eye)
    for axis in range(2):
        coordinate = eye[axis] * geom.texture_scale[axis] + geom.texture_offset[axis]
        placement.eye_uv[axis] = coordinate - np.floor(coordinate)
    is_plane = geom.shape == PLANE
    placement.alpha = geom.material.rgba[3] * (BACK_OF_PLANE_ALPHA if is_plane and eye[2] < 0 else 1.0)
    if placement.alpha >= OPAQUE_ALPHA:
        placement.rank = -math.inf
    elif is_plane:
        placement.rank = _PLANE_RANK
    else:
        half = as_vec3(geom.half_extents)
        placement.rank = math.sqrt(dot(eye, eye)) - math.sqrt(dot(half, half))


@kernel
def place_geoms(
    camera: Record,
    T_world_camera: np.ndarray,
    T_world_entities: np.ndarray,
    geoms: np.ndarray,
    placements: np.ndarray,
    in_view: np.ndarray,
) -> tuple[int, int]:
    """Place the geoms that may be in view and list their rows. Return the counts of opaque and of glass."""
    rect = whole_blocks(camera.left, camera.top, camera.left + camera.columns, camera.top + camera.rows)
    count = glass_count = 0
    for row in range(len(geoms)):
        geom, placement = geoms[row], placements[row]
        entity = _seen_from(_frame(T_world_camera), _frame(T_world_entities[geom.entity]))
        x, y, z, origin = _frame(geom.T_entity_geom)
        frame = _turn(entity, x), _turn(entity, y), _turn(entity, z), _carry(entity, origin)
        region = overlap(_covered(geom, frame, camera), rect)
        if row != BACKDROP and is_empty(region):
            continue
        _place_geom(geom, frame, placement)
        if row != BACKDROP:
            placement.region[0], placement.region[1], placement.region[2], placement.region[3] = region
            in_view[count] = row
            count += 1
            glass_count += placement.rank != -math.inf
    return count - glass_count, glass_count


@kernel
def place_lights(
    T_world_camera: np.ndarray, T_world_entities: np.ndarray, headlight_world: np.ndarray, lights: np.ndarray
) -> None:
    camera = _frame(T_world_camera)
    for row in range(len(lights)):
        light = lights[row]
        entity = _seen_from(camera, _frame(T_world_entities[light.entity]))
        direction = _turn(entity, as_vec3(light.direction_entity))
        if light.kind == HEAD:
            direction = _unturn(camera, as_vec3(headlight_world))
        _assign(light.pos, _carry(entity, as_vec3(light.pos_entity)))
        _assign(light.direction, scaled(direction, 1 / math.sqrt(dot(direction, direction) + 1e-30)))
