"""Colours each pixel of a tile once, after its nearest surface is known."""

from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.simd import LANES, Vector, saturate
from tickcam.render.kernels.vec3 import (
    Float3,
    add,
    add_scaled,
    as_vec3,
    dot,
    multiply,
    normalize,
    saturate_vec3,
    scaled,
    select,
    subtract,
)
from tickcam.render.mesh.appearance import CUBE, MESH, OPAQUE_ALPHA, PROJECTED, STORED, UNTEXTURED
from tickcam.render.mesh.cpu import surfaces
from tickcam.render.mesh.cpu.lighting import lit_color
from tickcam.render.mesh.cpu.records import BACKDROP, SKY, Record
from tickcam.render.mesh.cpu.solids import ray_in_geom
from tickcam.render.mesh.cpu.surfaces import Coordinate
from tickcam.render.mesh.cpu.textures import Footprint, cube_footprint, sample
from tickcam.render.mesh.cpu.tiles import BLOCK_HEIGHT, BLOCK_WIDTH, Region, block_at, pack_color, rays_at
from tickcam.render.primitives import PLANE


class Hit(NamedTuple):
    """Where eight rays meet one geom, in its frame. Lanes that show other geoms hold anything."""

    ray: Float3
    depth: Vector
    part: Vector
    point: Float3
    face_normal: Float3
    second: Coordinate  # The weights of a triangle's corners.
    third: Coordinate


@inline
def _hit(geom: Record, placement: Record, ray: Float3, depth: Vector, part: Vector) -> Hit:
    point = add_scaled(as_vec3(placement.eye), ray, depth)
    if geom.shape == MESH:
        normal, second, third = surfaces.on_triangles(geom.mesh, part, point)
    else:
        normal, second, third = surfaces.solid_normal(geom, part, point), (depth, ray), (depth, ray)
    return Hit(ray, depth, part, point, normal, second, third)


@inline
def _footprint(geom: Record, placement: Record, camera: Record, hit: Hit) -> tuple[Vector, Footprint]:
    """Return the face of the texture that each pixel shows, and its footprint there."""
    point, ray, depth, normal = hit.point, hit.ray, hit.depth, hit.face_normal
    scale = f32(geom.texture_scale[0]), f32(geom.texture_scale[1]), f32(geom.texture_scale[2])
    if geom.shape == SKY:
        point, depth, normal = ray, simd.full(1.0, LANES), ray
    step_x = surfaces.pixel_step(placement.right, camera.fx, ray, depth, normal)
    step_y = surfaces.pixel_step(placement.down, camera.fy, ray, depth, normal)
    if geom.shape != MESH and geom.shape != PLANE and geom.shape != SKY and geom.mapping != PROJECTED:
        point, rate = surfaces.unit_solid(geom, point)
        step_x, step_y = multiply(step_x, rate), multiply(step_y, rate)
    if geom.mapping == CUBE:
        return cube_footprint(multiply(point, scale), multiply(step_x, scale), multiply(step_y, scale))
    if geom.mapping == PROJECTED:
        u = placement.eye_uv[0] + ray[0] * depth * scale[0]
        v = placement.eye_uv[1] + ray[1] * depth * scale[1]
        du_x, dv_x, du_y, dv_y = step_x[0], step_x[1], step_y[0], step_y[1]
    else:
        if geom.mapping == STORED:
            u, u_gradient = surfaces.stored_coordinate(geom.mesh, hit.part * 6, hit.second, hit.third)
            v, v_gradient = surfaces.stored_coordinate(geom.mesh, hit.part * 6 + 1, hit.second, hit.third)
        else:
            (u, u_gradient), (v, v_gradient) = surfaces.wrapped_coordinates(geom, hit.part, point)
        u, v = u * scale[0], v * scale[1]
        du_x, dv_x = dot(u_gradient, step_x), dot(v_gradient, step_x)
        du_y, dv_y = dot(u_gradient, step_y), dot(v_gradient, step_y)
    return simd.full(0, LANES), (
        (u - simd.floor(u), v - simd.floor(v)),
        (du_x * scale[0], dv_x * scale[1]),
        (du_y * scale[0], dv_y * scale[1]),
    )


@inline
def _haze(geom: Record, hit: Hit) -> tuple[Vector, Vector]:
    """Return how much haze covers each point of the plane, and whether the skybox stands before it.

    MuJoCo's haze is a bowl that rises from the plane to the skybox at eye level. It is clear at its foot and
    its rim, and solid where it hides the line along which the plane meets the skybox.
    """
    reach = hit.depth * simd.sqrt(hit.ray[0] * hit.ray[0] + hit.ray[1] * hit.ray[1]) * (f32(1) / geom.haze_m)
    share = geom.haze_share
    height, solid = 1 - 1 / (reach + share), share / (f32(1) + share)
    return saturate(simd.minimum(height * (f32(1) / solid), (1 - height) * (f32(1) + share))), reach > 1


@inline
def _lit_corners(
    lights: np.ndarray, geom: Record, placement: Record, triangles: Vector, corners: Vector
) -> Float3:
    point, normal = surfaces.at_corners(geom.mesh, triangles, corners)
    point = add(surfaces.in_camera(placement, point), as_vec3(placement.origin))
    return lit_color(
        lights, geom.material, placement, point, normalize(surfaces.in_camera(placement, normal))
    )


@inline
def _lit_mesh(
    lights: np.ndarray, geom: Record, placement: Record, hit: Hit, mine: Vector, first: int
) -> Float3:
    """Light the corners and interpolate (Gouraud shading). `mine` marks the geom's lanes, from `first` on."""
    zero = simd.full(0.0, LANES)
    color = zero, zero, zero
    weights = 1 - hit.second[0] - hit.third[0], hit.second[0], hit.third[0]
    triangle = simd.lane(hit.part, first)
    if simd.bitmask(mine & (hit.part != triangle)):
        for corner in range(3):
            lit = _lit_corners(lights, geom, placement, hit.part, simd.full(corner, LANES))
            color = add_scaled(color, lit, weights[corner])
        return color
    # All lanes show one triangle, so its three corners fit in one vector.
    corners = simd.minimum(simd.arange(LANES), 2)
    red, green, blue = _lit_corners(lights, geom, placement, simd.full(triangle, LANES), corners)
    for corner in range(3):
        one = simd.lane(red, corner), simd.lane(green, corner), simd.lane(blue, corner)
        color = add_scaled(color, one, weights[corner])
    return color


@kernel
def shade(
    tile: Record,
    region: Region,
    camera: Record,
    geoms: np.ndarray,
    placements: np.ndarray,
    lights: np.ndarray,
) -> None:
    """Fill in colour and alpha. A block is shaded once for each geom that it shows: mostly one."""
    zero = simd.full(0.0, LANES)
    for y in range(region[1], region[3], BLOCK_HEIGHT):
        for x in range(region[0], region[2], BLOCK_WIDTH):
            block, (ray_x, ray_y) = block_at(tile, x, y), rays_at(tile, x, y)
            rows, depth = simd.load(tile.geom, block, LANES), simd.load(tile.depth, block, LANES)
            rgb, alpha, haze, haze_rgb = (zero, zero, zero), zero, zero, (f32(0), f32(0), f32(0))
            waiting = simd.bitmask(rows >= 0)
            while waiting:
                first = simd.lowest_bit(waiting)
                row = simd.lane(rows, first)
                geom, placement, mine = geoms[row], placements[row], rows == row
                part = simd.where(mine, simd.load(tile.part, block, LANES), 0)
                hit = _hit(geom, placement, ray_in_geom(placement, ray_x, ray_y), depth, part)
                is_glass = placement.alpha < OPAQUE_ALPHA
                if geom.haze_m > 0 and not is_glass:
                    thickness, is_sky = _haze(geom, hit)
                    haze, haze_rgb = simd.where(mine, thickness, haze), as_vec3(geom.haze_rgb)
                    rows = simd.where(mine & is_sky, BACKDROP, rows)
                    waiting |= simd.bitmask(mine & is_sky)
                    mine &= ~is_sky
                waiting &= ~simd.bitmask(mine)

                color, opacity = scaled(as_vec3(geom.material.rgba), zero + 1), zero + placement.alpha
                if geom.shape == MESH:
                    color = _lit_mesh(lights, geom, placement, hit, mine, first)
                elif geom.shape != SKY:
                    point = ray_x * depth, ray_y * depth, depth
                    normal = normalize(surfaces.in_camera(placement, hit.face_normal))
                    color = lit_color(lights, geom.material, placement, point, normal)
                if geom.mapping != UNTEXTURED:
                    face, footprint = _footprint(geom, placement, camera, hit)
                    red, green, blue, texel_alpha = sample(geom.material.texture, face, footprint, is_glass)
                    color, opacity = multiply(color, (red, green, blue)), opacity * texel_alpha
                rgb, alpha = select(mine, saturate_vec3(color), rgb), simd.where(mine, opacity, alpha)
            simd.store(tile.color, block, pack_color(add_scaled(rgb, subtract(haze_rgb, rgb), haze)))
            simd.store(tile.alpha, block, alpha)
