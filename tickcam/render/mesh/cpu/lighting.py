"""MuJoCo's lights: OpenGL's fixed Blinn-Phong model, worked out in the camera's frame."""

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline
from tickcam.render.kernels.simd import LANES, Vector, power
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
    subtract,
)
from tickcam.render.mesh.appearance import OPAQUE_ALPHA
from tickcam.render.mesh.cpu.records import HEAD, POINT, SPOT, Record


@inline
def _reach(light: Record, point: Float3) -> tuple[Float3, Vector]:
    """Return the unit direction from points to a light, and the share of its strength that arrives."""
    strength = simd.full(1.0, LANES)
    if light.kind != SPOT and light.kind != POINT:
        return scaled(as_vec3(light.direction), -strength), strength
    offset = subtract(as_vec3(light.pos), point)
    distance = simd.sqrt(dot(offset, offset) + 1e-30)
    towards = scaled(offset, 1 / distance)
    constant, linear, quadratic = as_vec3(light.attenuation)
    strength /= constant + distance * (linear + distance * quadratic)
    if light.kind == SPOT:
        cosine = -dot(towards, as_vec3(light.direction))
        strength = simd.where(cosine >= light.cutoff_cosine, strength * power(cosine, light.exponent), 0)
    return towards, strength


@inline
def _from_splats(placement: Record, at: int, normal: Float3) -> Vector:
    ambient = placement.ambient
    return simd.maximum(dot(normal, (ambient[at], ambient[at + 1], ambient[at + 2])) + ambient[at + 3], 0)


@inline
def _clamped_pass(material: Record, matt: Float3, glossy: Float3) -> Float3:
    return saturate_vec3(add(multiply(matt, as_vec3(material.rgba)), glossy))


@inline
def lit_color(
    lights: np.ndarray, material: Record, placement: Record, point: Float3, normal: Float3
) -> Float3:
    """Return the colour of a surface before its texture. Its passes may add up to more than 1."""
    zero = simd.full(0.0, LANES)
    shared_matt = (
        _from_splats(placement, 0, normal) + material.emission,
        _from_splats(placement, 4, normal) + material.emission,
        _from_splats(placement, 8, normal) + material.emission,
    )
    shared_glossy = own_passes = zero, zero, zero
    factors = placement.ambient
    for row in range(len(lights)):
        light = lights[row]
        towards, strength = _reach(light, point)
        cosine = dot(normal, towards)
        tint = (factors[12], factors[13], factors[14]) if light.kind == HEAD else (f32(1), f32(1), f32(1))
        matt = scaled(scaled(as_vec3(light.ambient), factors[15]), strength)
        matt = add_scaled(matt, multiply(as_vec3(light.diffuse), tint), strength * simd.maximum(cosine, 0))
        glossy = zero, zero, zero
        specular = scaled(multiply(as_vec3(light.specular), tint), material.specular)
        if dot(specular, specular) > f32(0):
            halfway = normalize(subtract(towards, normalize(point)))
            gloss = power(dot(normal, halfway), material.specular_exponent)
            glossy = scaled(specular, simd.where(cosine > 0, strength * gloss, 0))
        if light.has_own_pass and placement.alpha >= OPAQUE_ALPHA:
            own_passes = add(own_passes, _clamped_pass(material, matt, glossy))
        else:
            shared_matt = add(shared_matt, matt)
            shared_glossy = add(shared_glossy, glossy)
    return add(own_passes, _clamped_pass(material, shared_matt, shared_glossy))
