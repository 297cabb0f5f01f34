"""Takes the blocked light away from a layer's pixels, as `shadow_shading` does.

A geom's pixel is lit again with and without the blocked light, and scaled by the ratio, which preserves its
texture. Where a lit texture is clipped at white, its own colour is multiplied by the unblocked light instead.
Points and directions are in the camera's frame.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from tickcam.render.gpu.device import gpu_kernel
from tickcam.render.gpu.layers import GpuLayer, ViewTables, program_items, view_environment
from tickcam.render.gpu.lighting.reflections import reflected_light
from tickcam.render.gpu.records import word_of, words_in
from tickcam.render.gpu.shadows.filters import blocked_fraction, is_near_casters
from tickcam.render.gpu.shadows.receivers import (
    Receivers,
    geoms_of,
    load_receivers,
    plane_normal,
    receiver_plane,
)
from tickcam.render.gpu.vectors import (
    Float3,
    add,
    add_scaled,
    any_lane,
    clamp,
    dot,
    lerp_vec3,
    load_rgb,
    load_vec3,
    multiply,
    normalize,
    saturate,
    saturate_vec3,
    scaled,
    select,
    store_rgb,
    subtract,
    transform_vec3,
)
from tickcam.render.lighting import shadow_receivers, shadow_shading
from tickcam.render.lighting.shadow_shading import LIGHT, MATERIAL

_INF = tl.constexpr(math.inf)
_SPLAT = tl.constexpr(shadow_receivers.SPLAT)
_BLOCKED_LIGHT_MAX = tl.constexpr(shadow_shading.BLOCKED_LIGHT_MAX)
_SPLAT_LIGHT_MIN = tl.constexpr(shadow_shading.SPLAT_LIGHT_MIN)
_AMBIENT_FLOATS = tl.constexpr(16)  # Of a geom's `View.ambient`.
_AMBIENT_FACTORS = tl.constexpr(12)  # Its last row: the headlight's tint, and the ambient terms' factor.

_LIGHT_WORDS = words_in(LIGHT)
_POS = word_of(LIGHT, "pos")
_DIRECTION = word_of(LIGHT, "direction")
_AMBIENT = word_of(LIGHT, "ambient")
_DIFFUSE = word_of(LIGHT, "diffuse")
_SPECULAR = word_of(LIGHT, "specular")
_ATTENUATION = word_of(LIGHT, "attenuation")
_CUTOFF_COSINE = word_of(LIGHT, "cutoff_cosine")
_SPOT_EXPONENT = word_of(LIGHT, "exponent")
_IS_HEAD = word_of(LIGHT, "is_head")
_IS_LOCAL = word_of(LIGHT, "is_local")
_IS_SPOT = word_of(LIGHT, "is_spot")
_HAS_OWN_PASS = word_of(LIGHT, "has_own_pass")

_MATERIAL_WORDS = words_in(MATERIAL)
_EMISSION = word_of(MATERIAL, "emission")
_SPECULAR_STRENGTH = word_of(MATERIAL, "specular")
_SPECULAR_EXPONENT = word_of(MATERIAL, "exponent")
_IS_TEXTURED = word_of(MATERIAL, "is_textured")
_IS_MESH = word_of(MATERIAL, "is_mesh")


class GeomTables(NamedTuple):
    materials: torch.Tensor  # A MATERIAL for each geom, with every field as float32.
    rgba: torch.Tensor  # (environments, geoms, 4) float32.
    ambient: torch.Tensor | None  # (views, geoms, 4, 4) float32, as `View.ambient`.


class _GeomSurface(NamedTuple):
    material: tl.tensor  # It points to the row.
    rgb: Float3
    normal: Float3
    headlight_tint: Float3
    ambient_factor: tl.tensor


class _Colors(NamedTuple):
    """A colour before texturing, without shadows and with them."""

    lit: Float3
    shadowed: Float3


@triton.jit
def _power(base: tl.tensor, exponent: tl.tensor) -> tl.tensor:
    """Raise a base from 0 to 1 to a power of 0 or more."""
    return tl.exp2(tl.log2(clamp(base, 1e-37, 1.0)) * exponent)


@triton.jit
def _incident_light(light: tl.tensor, point: Float3) -> tuple[Float3, tl.tensor]:
    """Return the unit direction from a point to a light, and the fraction of its strength that arrives."""
    backward = scaled(load_vec3(light + _DIRECTION), -1.0)
    offset = subtract(load_vec3(light + _POS), point)
    distance = tl.sqrt(dot(offset, offset) + 1e-30)
    to_light = scaled(offset, 1.0 / distance)
    constant, linear, quadratic = load_vec3(light + _ATTENUATION)
    strength = 1.0 / (constant + linear * distance + quadratic * distance * distance)
    cosine = dot(to_light, backward)
    beam = tl.where(
        cosine >= tl.load(light + _CUTOFF_COSINE), _power(cosine, tl.load(light + _SPOT_EXPONENT)), 0.0
    )
    strength *= tl.where(tl.load(light + _IS_SPOT) != 0, beam, 1.0)
    is_local = tl.load(light + _IS_LOCAL) != 0
    return select(is_local, to_light, backward), tl.where(is_local, strength, 1.0)


@triton.jit
def _mean_of(rgb: tl.tensor) -> tl.tensor:
    red, green, blue = load_vec3(rgb)
    return (red + green + blue) * (1 / 3)


@triton.jit
def _has_surface(receivers: Receivers) -> tl.tensor:
    return (receivers.depth > 0) & (receivers.depth < _INF)


@gpu_kernel
def darken_splats(
    count: int,
    views: ViewTables,
    layer: GpuLayer,
    geom_of_object: tl.tensor,
    table_size: int,
    groups: tl.tuple,
    lights: tl.tensor,
    light_count: int,
    BLOCK: tl.constexpr,
) -> None:
    """A splat's light is baked in, so the lights give only proportions."""
    pixel, exists = program_items(count, BLOCK)
    receivers = load_receivers(views, layer, pixel)
    is_splat = geoms_of(geom_of_object, table_size, receivers.objects) == _SPLAT
    mask = is_near_casters(groups, light_count, receivers, exists & is_splat & _has_surface(receivers))
    if any_lane(mask):
        plane = receiver_plane(layer, receivers)
        point = scaled(receivers.ray, receivers.depth)
        lost = tl.zeros(pixel.shape, tl.float32)
        total = lost + _SPLAT_LIGHT_MIN
        number = tl.zeros((), tl.int32)
        while number < light_count:
            view_light = receivers.view * light_count + number
            blocked = blocked_fraction(groups, view_light, receivers, plane, mask, True)
            light = lights + view_light * _LIGHT_WORDS
            strength = _incident_light(light, point)[1]
            direct = tl.where(tl.load(light + _IS_HEAD) != 0, 0.0, strength * _mean_of(light + _DIFFUSE))
            total += direct + strength * _mean_of(light + _AMBIENT)
            lost += direct * blocked
            number += 1
        is_shadowed = mask & (lost != 0)
        brightness = saturate(1 - lost / total * _BLOCKED_LIGHT_MAX)
        rgb = layer.rgb + pixel * 3
        store_rgb(rgb, scaled(load_rgb(rgb, is_shadowed), brightness), is_shadowed)


@triton.jit
def _geom_surface(
    tables: GeomTables,
    metals: tl.tuple,
    views: ViewTables,
    geom_count: tl.tensor,
    geom: tl.tensor,
    receivers: Receivers,
    normal: Float3,
    mask: tl.tensor,
) -> tuple[_GeomSurface, Float3, Float3]:
    """Also return the colour that it has with no lamp, and what metal adds to its lit colour."""
    material = tables.materials + geom * _MATERIAL_WORDS
    emission = tl.load(material + _EMISSION)
    rgb = load_vec3(tables.rgba + (view_environment(views, receivers.view) * geom_count + geom) * 4)
    zeros = tl.zeros(geom.shape, tl.float32)
    reflected = zeros, zeros, zeros
    if metals is not None:
        weight, seen = reflected_light(
            metals, receivers.view, geom, rgb, normalize(receivers.ray), normal, mask
        )
        reflected = add_scaled(seen, rgb, weight * emission)  # Its emission stays whole.
        rgb = scaled(rgb, 1 - weight)
    unlit = scaled(rgb, emission)
    tint = zeros + 1, zeros + 1, zeros + 1
    ambient_factor = zeros + 1
    if tables.ambient is not None:
        ambient = tables.ambient + (receivers.view * geom_count + geom).to(tl.int64) * _AMBIENT_FLOATS
        red, green, blue = transform_vec3(ambient, normal)
        from_splats = tl.maximum(red, 0.0), tl.maximum(green, 0.0), tl.maximum(blue, 0.0)
        unlit = add(unlit, multiply(rgb, from_splats))
        tint = load_vec3(ambient + _AMBIENT_FACTORS)
        ambient_factor = tl.load(ambient + _AMBIENT_FACTORS + 3)
    return _GeomSurface(material, rgb, normal, tint, ambient_factor), unlit, reflected


@triton.jit
def _blinn_phong(light: tl.tensor, surface: _GeomSurface, point: Float3) -> tuple[Float3, Float3]:
    """Return one light's colour as the mesh back ends compute it: without the highlight, and with it."""
    to_light, strength = _incident_light(light, point)
    cosine = dot(surface.normal, to_light)
    diffuse = scaled(multiply(surface.rgb, load_vec3(light + _DIFFUSE)), strength * tl.maximum(cosine, 0.0))
    halfway = normalize(subtract(to_light, normalize(point)))
    highlight = _power(dot(surface.normal, halfway), tl.load(surface.material + _SPECULAR_EXPONENT))
    highlight = tl.where(
        cosine > 0, highlight * strength * tl.load(surface.material + _SPECULAR_STRENGTH), 0.0
    )
    tint = select(tl.load(light + _IS_HEAD) != 0, surface.headlight_tint, (1.0, 1.0, 1.0))
    ambient = multiply(surface.rgb, load_vec3(light + _AMBIENT))
    matte = add_scaled(multiply(diffuse, tint), ambient, strength * surface.ambient_factor)
    return matte, add_scaled(matte, multiply(load_vec3(light + _SPECULAR), tint), highlight)


@triton.jit
def _add_pass(colors: _Colors, light: Float3, blocked: tl.tensor) -> _Colors:
    clamped = saturate_vec3(light)
    return _Colors(add(colors.lit, clamped), add_scaled(colors.shadowed, clamped, 1 - blocked))


@triton.jit
def _add_light(
    colors: _Colors, shared: Float3, light: Float3, has_own_pass: tl.tensor, blocked: tl.tensor
) -> tuple[_Colors, Float3]:
    """Add a light either as a pass of its own, or to the pass that the others share."""
    colors = _add_pass(colors, select(has_own_pass, light, (0.0, 0.0, 0.0)), blocked)
    return colors, select(has_own_pass, shared, add(shared, light))


@triton.jit
def _observed_gloss(rgb: Float3, matte: Float3, glossy: Float3) -> tl.tensor:
    """Return how much of its highlight an untextured pixel shows, given its colour without it and with it.

    A mesh has Gouraud shading, which misses a highlight that lies within a triangle.
    """
    observed = tl.zeros(rgb[0].shape, tl.float32)
    highlight = observed
    for channel in tl.static_range(3):
        is_unclipped = rgb[channel] < 255
        observed += tl.where(is_unclipped, rgb[channel] * (1 / 255) - matte[channel], 0.0)
        highlight += tl.where(is_unclipped, glossy[channel] - matte[channel], 0.0)
    return tl.where(highlight > 0, saturate(observed / highlight), 1.0)


@triton.jit
def _as_drawn(material: tl.tensor, rgb: Float3, matte: _Colors, glossy: _Colors) -> _Colors:
    """Only a texture is multiplied by more than 1."""
    gloss = tl.where(tl.load(material + _IS_MESH) != 0, _observed_gloss(rgb, matte.lit, glossy.lit), 1.0)
    lit = saturate_vec3(lerp_vec3(matte.lit, glossy.lit, gloss))
    shadowed = saturate_vec3(lerp_vec3(matte.shadowed, glossy.shadowed, gloss))
    is_textured = tl.load(material + _IS_TEXTURED) != 0
    return _Colors(select(is_textured, glossy.lit, lit), select(is_textured, glossy.shadowed, shadowed))


@triton.jit
def _darkened(rgb: Float3, light: _Colors, texture: Float3, channel: tl.constexpr) -> tl.tensor:
    before = light.lit[channel]
    after = light.shadowed[channel]
    by_ratio = rgb[channel] * tl.where(before > 0, saturate(after / before), 1.0)
    return tl.where((before > 1) & (rgb[channel] == 255), texture[channel] * after, by_ratio)


@gpu_kernel
def darken_geoms(
    count: int,
    views: ViewTables,
    layer: GpuLayer,
    geom_of_object: tl.tensor,
    table_size: int,
    groups: tl.tuple,
    lights: tl.tensor,
    light_count: int,
    tables: GeomTables,
    geom_count: int,
    metals: tl.tuple,
    texture_rgb: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """`metals` is None in a world without metal, and `texture_rgb` may be in one without textures."""
    pixel, exists = program_items(count, BLOCK)
    receivers = load_receivers(views, layer, pixel)
    geom = geoms_of(geom_of_object, table_size, receivers.objects)
    mask = is_near_casters(groups, light_count, receivers, exists & (geom >= 0) & _has_surface(receivers))
    if any_lane(mask):
        plane = receiver_plane(layer, receivers)
        point = scaled(receivers.ray, receivers.depth)
        normal = plane_normal(receivers, plane)
        surface, unlit, reflected = _geom_surface(
            tables, metals, views, geom_count, tl.maximum(geom, 0), receivers, normal, mask
        )
        shared_matte = unlit
        shared_glossy = unlit
        matte = _Colors(reflected, reflected)
        glossy = _Colors(reflected, reflected)
        is_shadowed = tl.zeros(pixel.shape, tl.int1)
        number = tl.zeros((), tl.int32)
        while number < light_count:
            view_light = receivers.view * light_count + number
            blocked = blocked_fraction(groups, view_light, receivers, plane, mask, False)
            is_shadowed |= blocked > 0
            light = lights + view_light * _LIGHT_WORDS
            has_own_pass = tl.load(light + _HAS_OWN_PASS) != 0
            own_matte, own_glossy = _blinn_phong(light, surface, point)
            matte, shared_matte = _add_light(matte, shared_matte, own_matte, has_own_pass, blocked)
            glossy, shared_glossy = _add_light(glossy, shared_glossy, own_glossy, has_own_pass, blocked)
            number += 1
        rgb = load_rgb(layer.rgb + pixel * 3, is_shadowed)
        colors = _as_drawn(
            surface.material, rgb, _add_pass(matte, shared_matte, 0.0), _add_pass(glossy, shared_glossy, 0.0)
        )
        texture = rgb
        if texture_rgb is not None:
            texture = load_rgb(texture_rgb + pixel * 4, is_shadowed)
        red = _darkened(rgb, colors, texture, 0)
        green = _darkened(rgb, colors, texture, 1)
        blue = _darkened(rgb, colors, texture, 2)
        store_rgb(layer.rgb + pixel * 3, (red, green, blue), is_shadowed)
