"""The deferred shadow pass: darkens a finished layer's pixels from their depth and the shadow maps.

Geoms receive percentage-closer filtering (PCF), and splats percentage-closer soft shadows (PCSS). A geom's
pixel is lit again with and without the blocked light, and scaled by the ratio, which preserves its texture.
That fails only where a lit texture is clipped at white, and those channels are left to the caller.
Points and directions are in the camera's frame unless their names say otherwise.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline, kernel
from tickcam.render.kernels.pointers import Record, borrow, floats_at
from tickcam.render.kernels.simd import Vector
from tickcam.render.kernels.threads import next_task
from tickcam.render.kernels.vec3 import Float3, add, as_vec3, dot, multiply, scaled, subtract

NEIGHBOR_RADIUS_PX = 2  # A pixel's normal and its smoothed depth read this many neighbours each way.
_ROWS_PER_TASK = 8
# In place of an index into the surfaces.
SPLAT = -1
UNSHADED = -2

# The sides of the squares of texels that the filters read. A filter is at least one texel narrower.
_PCF_WINDOW = 4
SOFT_WINDOW = 24
# The depth bias has a constant part and a slope-scaled part.
_BIAS_TEXELS = 1.0
_BIAS_PER_SLOPE = 0.5
_SLOPE_MAX = 30.0
# A capture's lights are broad and its surfaces rough, so there a penumbra widens with the gap to the caster.
_SOFT_RADIUS_MIN = 3.0
_SOFT_RADIUS_PER_GAP = 0.1

# A capture was lit from all sides, so no geom can block more than this fraction of its light.
_SPLAT_SHADOW_MAX = 0.6
_SPLAT_LIGHT_MIN = 0.01  # Makes a shadow fade out where the only light does.
_DEPTH_NOISE_MAX = 0.08  # A greater relative step in a splat's depth is a silhouette.

MAP = np.dtype(
    [
        ("T_map_camera", "f8", 12),  # The first three rows.
        *((name, "f8") for name in ("focal", "cx", "cy")),
        *((name, "i8") for name in ("texels", "width", "height", "light")),  # `texels` is an address.
    ]
)
LIGHT = np.dtype(
    [
        *((name, "f8", 3) for name in ("pos", "direction", "ambient", "diffuse", "specular", "attenuation")),
        ("cutoff_cosine", "f8"),
        ("exponent", "f8"),
        *((name, "i8") for name in ("is_head", "is_local", "is_spot", "has_own_pass")),
    ]
)
SURFACE = np.dtype(
    [
        ("rgb", "f8", 3),
        *((name, "f8") for name in ("emission", "specular", "exponent")),
        ("ambient", "f8", 16),  # The geom's part of `View.ambient`.
        ("is_textured", "i8"),
        ("is_mesh", "i8"),
    ]
)


class ResolveImage(NamedTuple):
    rgb: np.ndarray
    depth: np.ndarray
    objects: np.ndarray
    rays_x: np.ndarray  # x / z of each column's rays.
    rays_y: np.ndarray  # y / z of each row's rays.
    fx: float
    fy: float


class ResolveTables(NamedTuple):
    maps: np.ndarray  # MAP
    lights: np.ndarray  # LIGHT
    surfaces: np.ndarray  # SURFACE, for each geom.
    surface_of_object: np.ndarray  # int32: an index into the surfaces, SPLAT or UNSHADED.


class ClippedChannels(NamedTuple):
    """Shadowed channels at 255, whose texture colour is lost. The arrays are empty if no geom is textured."""

    mask: np.ndarray  # (rows, columns, 3) bool.
    light: np.ndarray  # (rows, columns, 3) float32: under the mask, what to multiply the texture by.


# Filtering a shadow map.


class _MapPoint(NamedTuple):
    """A point projected into a shadow map."""

    u: float
    v: float
    biased_depth: float  # A texel that is nearer than this blocks the light.
    texel_m: float  # The size of a texel at the point's depth.


@inline
def _project(shadow_map: Record, point_in_map: Float3) -> _MapPoint:
    x, y, z = point_in_map
    texels_per_m = shadow_map.focal / z
    texel_m = z / shadow_map.focal
    u, v = x * texels_per_m + shadow_map.cx, y * texels_per_m + shadow_map.cy
    return _MapPoint(u, v, z - _BIAS_TEXELS * texel_m, texel_m)


@inline
def _is_inside(shadow_map: Record, point: _MapPoint) -> bool:
    """Say whether the widest window lies within the map. The filters check no bounds of their own."""
    half = SOFT_WINDOW // 2
    is_within = half <= point.u < shadow_map.width - half and half <= point.v < shadow_map.height - half
    return is_within and point.biased_depth > 0


@inline
def _window(shadow_map: Record, point: _MapPoint, side: int) -> tuple[int, float, float]:
    """Return the index of the first texel of the window around a point, and its offsets in u and v."""
    left, top = int(point.u) - side // 2 + 1, int(point.v) - side // 2 + 1
    return top * shadow_map.width + left, f32(left - point.u), f32(top - point.v)


@inline
def _box_weights(offsets: Vector, radius: float) -> Vector:
    """Return how much of each texel lies within a box filter's radius."""
    return simd.saturate(f32(radius + 0.5) - abs(offsets))


@inline
def _box_weight(offset: float, radius: float) -> float:
    return f32(min(max(radius + 0.5 - abs(offset), 0.0), 1.0))


@inline
def _sum_lanes(vector: Vector, lanes: int) -> float:
    total = f32(0)
    for lane in range(lanes):
        total += simd.lane(vector, lane)
    return total


@inline
def _is_unblocked(shadow_map: Record, point: _MapPoint) -> bool:
    """Say whether no texel of the PCF window blocks the light, so that the normal is not needed."""
    texels = floats_at(shadow_map.texels)
    start = _window(shadow_map, point, _PCF_WINDOW)[0]
    nearest = simd.load(texels, start, _PCF_WINDOW)
    for row in range(1, _PCF_WINDOW):
        nearest = simd.minimum(nearest, simd.load(texels, start + row * shadow_map.width, _PCF_WINDOW))
    return simd.bitmask(nearest < f32(point.biased_depth)) == 0


@inline
def _pcf(shadow_map: Record, point: _MapPoint, normal_in_map: Float3, cosine: float) -> float:
    """Return the blocked fraction. A receiver-plane bias, on the side towards the light, prevents acne."""
    slope_scale = point.texel_m / max(cosine, 1 / _SLOPE_MAX)
    slope_x, slope_y = f32(normal_in_map[0] * slope_scale), f32(normal_in_map[1] * slope_scale)
    limit = f32(point.biased_depth - _BIAS_PER_SLOPE * (abs(slope_x) + abs(slope_y)))
    texels = floats_at(shadow_map.texels)
    start, offset_u, offset_v = _window(shadow_map, point, _PCF_WINDOW)
    radius = (_PCF_WINDOW - 1) / 2
    offsets_u = simd.to_float(simd.arange(_PCF_WINDOW)) + offset_u
    total = simd.full(0.0, _PCF_WINDOW)
    for row in range(_PCF_WINDOW):
        limits = simd.minimum(offsets_u * slope_x + f32(offset_v + row) * slope_y, 0) + limit
        blocks = simd.load(texels, start + row * shadow_map.width, _PCF_WINDOW) < limits
        total += simd.where(blocks, simd.full(_box_weight(offset_v + row, radius), _PCF_WINDOW), 0)
    return min(_sum_lanes(total * _box_weights(offsets_u, radius), _PCF_WINDOW) / (2 * radius) ** 2, 1.0)


@inline
def _search_blockers(shadow_map: Record, point: _MapPoint, radius: float) -> tuple[float, float]:
    """Return the fraction of the texels within the radius that block the light, and the mean gap to them."""
    texels = floats_at(shadow_map.texels)
    start, offset_u, offset_v = _window(shadow_map, point, SOFT_WINDOW)
    counts = gaps = simd.full(0.0, SOFT_WINDOW)
    for row in range(SOFT_WINDOW):
        weight = _box_weight(offset_v + row, radius)
        if weight > 0:
            depths = simd.load(texels, start + row * shadow_map.width, SOFT_WINDOW)
            gap = simd.maximum(f32(point.biased_depth) - depths, 0)
            counts = counts + simd.where(gap > 0, simd.full(weight, SOFT_WINDOW), 0)
            gaps = gaps + gap * weight
    if not simd.bitmask(counts > 0):
        return 0.0, 0.0
    weights = _box_weights(simd.to_float(simd.arange(SOFT_WINDOW)) + offset_u, radius)
    count = _sum_lanes(counts * weights, SOFT_WINDOW)
    return min(count / (2 * radius) ** 2, 1.0), _sum_lanes(gaps * weights, SOFT_WINDOW) / (count + 1e-20)


@inline
def _pcss(shadow_map: Record, point: _MapPoint) -> float:
    """Return the blocked fraction, with a radius that grows with the gap to the blockers."""
    widest = (SOFT_WINDOW - 1) / 2
    blocked, gap_m = _search_blockers(shadow_map, point, widest)
    radius = _SOFT_RADIUS_MIN + _SOFT_RADIUS_PER_GAP * gap_m / point.texel_m
    return _search_blockers(shadow_map, point, radius)[0] if blocked > 0 and radius < widest else blocked


# Reconstructing a pixel's surface from the depth image.


@inline
def _normalize(a: Float3) -> Float3:
    return scaled(a, 1 / math.sqrt(dot(a, a) + 1e-60))


@inline
def _transform(rows: np.ndarray, v: Float3, w: float) -> Float3:
    """Multiply (v, w) by a flattened 3 by 4 matrix."""
    return (
        rows[0] * v[0] + rows[1] * v[1] + rows[2] * v[2] + rows[3] * w,
        rows[4] * v[0] + rows[5] * v[1] + rows[6] * v[2] + rows[7] * w,
        rows[8] * v[0] + rows[9] * v[1] + rows[10] * v[2] + rows[11] * w,
    )


@inline
def _inverse_depth(image: ResolveImage, row: int, column: int, own_object: int) -> float:
    """Return inverse depth, which is linear over a plane, or NaN for a pixel of another object."""
    rows, columns = image.depth.shape
    if 0 <= row < rows and 0 <= column < columns and image.objects[row, column] == own_object:
        return 1.0 / image.depth[row, column]
    return math.nan


@inline
def _derivative(image: ResolveImage, row: int, column: int, down: int, right: int) -> float:
    """Return a one-sided difference of inverse depth, from the side that has no crease or silhouette."""
    own_object = image.objects[row, column]
    here = 1.0 / image.depth[row, column]
    derivative = 0.0
    least_curvature = math.inf
    for side in range(-1, 2, 2):
        first = _inverse_depth(image, row + side * down, column + side * right, own_object)
        second = _inverse_depth(image, row + 2 * side * down, column + 2 * side * right, own_object)
        curvature = abs(here - 2 * first + second) if second == second else here + abs(first - here)
        if curvature < least_curvature:
            derivative = side * (first - here)
            least_curvature = curvature
    return derivative


@inline
def _normal(image: ResolveImage, row: int, column: int) -> Float3:
    x = _derivative(image, row, column, 0, 1) * image.fx
    y = _derivative(image, row, column, 1, 0) * image.fy
    z = 1.0 / image.depth[row, column] - x * image.rays_x[column] - y * image.rays_y[row]
    return _normalize((-x, -y, -z))


@inline
def _smoothing_factor(image: ResolveImage, row: int, column: int) -> float:
    """Return smoothed depth over depth. The noise in a splat's depth would speckle a shadow's edge.

    Neighbours are averaged in opposite pairs, so that a plane stays where it is.
    """
    own_object = image.objects[row, column]
    here = 1.0 / image.depth[row, column]
    total = here
    count = 1
    for down in range(NEIGHBOR_RADIUS_PX + 1):
        for right in range(-NEIGHBOR_RADIUS_PX if down else 1, NEIGHBOR_RADIUS_PX + 1):
            pair = _inverse_depth(image, row + down, column + right, own_object)
            pair += _inverse_depth(image, row - down, column - right, own_object)
            if abs(pair - 2 * here) < 2 * _DEPTH_NOISE_MAX * here:
                total += pair
                count += 2
    return here * count / total


@inline
def _blocked_fraction(
    shadow_map: Record, point: Float3, image: ResolveImage, row: int, column: int, on_splat: bool
) -> float:
    point_in_map = _transform(shadow_map.T_map_camera, point, 1.0)
    projected = _project(shadow_map, point_in_map)
    if not _is_inside(shadow_map, projected):
        return 0.0
    if on_splat:
        point = scaled(point, _smoothing_factor(image, row, column))
        projected = _project(shadow_map, _transform(shadow_map.T_map_camera, point, 1.0))
        return _pcss(shadow_map, projected) if _is_inside(shadow_map, projected) else 0.0
    if _is_unblocked(shadow_map, projected):
        return 0.0
    normal_in_map = _transform(shadow_map.T_map_camera, _normal(image, row, column), 0.0)
    return _pcf(shadow_map, projected, normal_in_map, -dot(normal_in_map, point_in_map) / point_in_map[2])


# Taking the blocked light away. `blocked` has the blocked fraction of each light.


@inline
def _incident_light(light: Record, point: Float3) -> tuple[Float3, float]:
    """Return the unit direction from a point to a light, and the fraction of its strength that arrives."""
    if not light.is_local:
        return scaled(as_vec3(light.direction), -1.0), 1.0
    offset = subtract(as_vec3(light.pos), point)
    distance = math.sqrt(dot(offset, offset) + 1e-30)
    to_light = scaled(offset, 1 / distance)
    strength = 1 / dot(as_vec3(light.attenuation), (1.0, distance, distance * distance))
    if light.is_spot:
        cosine = -dot(to_light, as_vec3(light.direction))
        strength *= max(cosine, 0.0) ** light.exponent if cosine >= light.cutoff_cosine else 0.0
    return to_light, strength


@inline
def _splat_brightness(lights: np.ndarray, blocked: np.ndarray, point: Float3) -> float:
    """Return the factor for a splat's colour. Its light is baked in, so the lights give only proportions."""
    total = _SPLAT_LIGHT_MIN
    lost = 0.0
    thirds = 1 / 3, 1 / 3, 1 / 3
    for number in range(len(lights)):
        light = lights[number]
        strength = _incident_light(light, point)[1]
        direct = 0.0 if light.is_head else strength * dot(as_vec3(light.diffuse), thirds)
        total += direct + strength * dot(as_vec3(light.ambient), thirds)
        lost += direct * blocked[number]
    return 1 - _SPLAT_SHADOW_MAX * lost / total


@inline
def _saturate(a: Float3) -> Float3:
    return min(max(a[0], 0.0), 1.0), min(max(a[1], 0.0), 1.0), min(max(a[2], 0.0), 1.0)


@inline
def _blinn_phong(
    lights: np.ndarray, blocked: np.ndarray, surface: Record, point: Float3, normal: Float3, gloss: float
) -> tuple[Float3, Float3]:
    """Return the colour before texturing, as the mesh back ends compute it: without shadows, and with them.

    `gloss` scales the specular term.
    """
    rgb = as_vec3(surface.rgb)
    factors = surface.ambient  # Its last row has the factors for the headlight and for ambient terms.
    from_splats = _transform(surface.ambient, normal, 1.0)
    from_splats = max(from_splats[0], 0.0), max(from_splats[1], 0.0), max(from_splats[2], 0.0)
    shared_pass = add(multiply(rgb, from_splats), scaled(rgb, surface.emission))
    lit = shadowed = 0.0, 0.0, 0.0
    for number in range(len(lights)):
        light = lights[number]
        to_light, strength = _incident_light(light, point)
        cosine = dot(normal, to_light)
        direct = scaled(multiply(rgb, as_vec3(light.diffuse)), strength * max(cosine, 0.0))
        specular = scaled(as_vec3(light.specular), gloss * surface.specular * strength)
        if cosine > 0 and dot(specular, specular) > 0:
            halfway = _normalize(subtract(to_light, _normalize(point)))
            direct = add(direct, scaled(specular, max(dot(normal, halfway), 0.0) ** surface.exponent))
        if light.is_head:
            direct = multiply(direct, (factors[12], factors[13], factors[14]))
        ambient = scaled(multiply(rgb, as_vec3(light.ambient)), strength * factors[15])
        if light.has_own_pass:
            own_pass = _saturate(add(direct, ambient))
            lit = add(lit, own_pass)
            shadowed = add(shadowed, scaled(own_pass, 1 - blocked[number]))
        else:
            shared_pass = add(shared_pass, add(direct, ambient))
    return add(lit, _saturate(shared_pass)), add(shadowed, _saturate(shared_pass))


@inline
def _observed_gloss(image: ResolveImage, row: int, column: int, matte: Float3, glossy: Float3) -> float:
    """Return how much of its highlight an untextured pixel shows, given its colour without it and with it.

    A mesh has Gouraud shading, which misses a highlight that lies within a triangle.
    """
    observed = highlight = 0.0
    for channel in range(3):
        if image.rgb[row, column, channel] < 255:
            observed += image.rgb[row, column, channel] / 255 - matte[channel]
            highlight += glossy[channel] - matte[channel]
    return min(max(observed / highlight, 0.0), 1.0) if highlight > 0 else 1.0


@inline
def _scale_channel(image: ResolveImage, row: int, column: int, channel: int, brightness: float) -> None:
    factor = min(brightness, 1.0) if brightness > 0 else 0.0
    image.rgb[row, column, channel] = int(image.rgb[row, column, channel] * factor + 0.5)


@inline
def _darken_geom(
    image: ResolveImage,
    clipped: ClippedChannels,
    row: int,
    column: int,
    surface: Record,
    lights: np.ndarray,
    blocked: np.ndarray,
    point: Float3,
) -> None:
    normal = _normal(image, row, column)
    lit, shadowed = _blinn_phong(lights, blocked, surface, point, normal, 1.0)
    if surface.is_mesh and not surface.is_textured:
        matte_lit, matte_shadowed = _blinn_phong(lights, blocked, surface, point, normal, 0.0)
        gloss = _observed_gloss(image, row, column, matte_lit, lit)
        lit = add(matte_lit, scaled(subtract(lit, matte_lit), gloss))
        shadowed = add(matte_shadowed, scaled(subtract(shadowed, matte_shadowed), gloss))
    for channel in range(3):
        before = lit[channel]
        after = shadowed[channel]
        if not surface.is_textured:
            before = min(before, 1.0)
            after = min(after, 1.0)
        if before > 1 and image.rgb[row, column, channel] == 255:
            clipped.mask[row, column, channel] = True
            clipped.light[row, column, channel] = after
        elif before > 0:
            _scale_channel(image, row, column, channel, after / before)


@kernel
def resolve_shadows(
    counter: np.ndarray, layer: ResolveImage, channels: ClippedChannels, tables: ResolveTables, on_splat: bool
) -> None:
    """Darken either the pixels of splats or those of geoms."""
    image, clipped, (maps, lights, surfaces, surface_of_object) = borrow((layer, channels, tables))
    rows, columns = image.depth.shape
    blocked = np.zeros(len(lights))
    while True:
        top = next_task(counter) * _ROWS_PER_TASK
        if top >= rows:
            break
        for row in range(top, min(top + _ROWS_PER_TASK, rows)):
            for column in range(columns):
                own_object = image.objects[row, column]
                surface = (
                    surface_of_object[own_object] if 0 <= own_object < len(surface_of_object) else UNSHADED
                )
                if not (surface == SPLAT if on_splat else surface >= 0):
                    continue
                depth = np.float64(image.depth[row, column])
                point = image.rays_x[column] * depth, image.rays_y[row] * depth, depth
                is_shadowed = False
                for number in range(len(maps)):
                    fraction = _blocked_fraction(maps[number], point, image, row, column, on_splat)
                    if fraction > 0:
                        blocked[maps[number].light] = max(blocked[maps[number].light], fraction)
                        is_shadowed = True
                if not is_shadowed:
                    continue
                if on_splat:
                    brightness = _splat_brightness(lights, blocked, point)
                    for channel in range(3):
                        _scale_channel(image, row, column, channel, brightness)
                else:
                    _darken_geom(image, clipped, row, column, surfaces[surface], lights, blocked, point)
                for number in range(len(lights)):
                    blocked[number] = 0
