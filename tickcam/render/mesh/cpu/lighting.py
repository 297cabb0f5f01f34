"""MuJoCo's lights: OpenGL's fixed Blinn-Phong model, worked out in the camera's frame."""

import numpy as np

from tickcam.render import simd
from tickcam.render.jit import f32, inline
from tickcam.render.mesh.cpu.records import HEAD, POINT, SPOT, Record
from tickcam.render.mesh.cpu.vectors import LANES, along, power, saturate_triple, scaled, unit
from tickcam.render.mesh.looks import OPAQUE_ALPHA
from tickcam.render.simd import Vector
from tickcam.render.triples import Triple, dot, minus, plus, times, triple


@inline
def _reach(light: Record, point: Triple) -> tuple[Triple, Vector]:
    """Return the unit direction from points to a light, and the share of its strength that arrives."""
    strength = simd.full(1.0, LANES)
    if light.kind != SPOT and light.kind != POINT:
        return scaled(triple(light.direction), -strength), strength
    offset = minus(triple(light.pos), point)
    distance = simd.sqrt(dot(offset, offset) + 1e-30)
    towards = scaled(offset, 1 / distance)
    constant, linear, quadratic = triple(light.attenuation)
    strength /= constant + distance * (linear + distance * quadratic)
    if light.kind == SPOT:
        cosine = -dot(towards, triple(light.direction))
        strength = simd.where(cosine >= light.cutoff_cosine, strength * power(cosine, light.exponent), 0)
    return towards, strength


@inline
def _from_splats(placement: Record, at: int, normal: Triple) -> Vector:
    ambient = placement.ambient
    return simd.maximum(dot(normal, (ambient[at], ambient[at + 1], ambient[at + 2])) + ambient[at + 3], 0)


@inline
def _clamped_pass(material: Record, matt: Triple, glossy: Triple) -> Triple:
    return saturate_triple(plus(times(matt, triple(material.rgba)), glossy))


@inline
def lit_color(
    lights: np.ndarray, material: Record, placement: Record, point: Triple, normal: Triple
) -> Triple:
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
        matt = scaled(scaled(triple(light.ambient), factors[15]), strength)
        matt = along(matt, times(triple(light.diffuse), tint), strength * simd.maximum(cosine, 0))
        glossy = zero, zero, zero
        specular = scaled(times(triple(light.specular), tint), material.specular)
        if dot(specular, specular) > f32(0):
            halfway = unit(minus(towards, unit(point)))
            gloss = power(dot(normal, halfway), material.specular_exponent)
            glossy = scaled(specular, simd.where(cosine > 0, strength * gloss, 0))
        if light.has_own_pass and placement.alpha >= OPAQUE_ALPHA:
            own_passes = plus(own_passes, _clamped_pass(material, matt, glossy))
        else:
            shared_matt = plus(shared_matt, matt)
            shared_glossy = plus(shared_glossy, glossy)
    return plus(own_passes, _clamped_pass(material, shared_matt, shared_glossy))
