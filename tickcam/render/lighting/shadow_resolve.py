"""Darkens the pixels of a finished layer that lie in shadow, from their depth alone.

A geom's pixel is lit again with and without what is blocked, and is scaled by the ratio, which leaves its
texture as it is. That fails only where a lit texture is clipped at white, and such pixels are left to the
caller. All is in the camera's frame.
"""

import math
from typing import NamedTuple

import numpy as np

from tickcam.render.kernels.jit import inline, kernel
from tickcam.render.kernels.pointers import borrow
from tickcam.render.kernels.threads import next_task
from tickcam.render.kernels.vec3 import Float3, add, as_vec3, dot, multiply, subtract
from tickcam.render.lighting.filters import Record, find_spot, is_clear, is_inside, sharp_share, soft_share

NEIGHBOR_RADIUS_PX = 2  # A pixel's surface is judged from this many neighbours each way.
ROWS_PER_TASK = 8
SPLAT, UNSHADED = -1, -2  # In place of a row of the surfaces.

# A capture holds light from all round, of which no one geom can block more than a part.
SPLAT_SHADE_MAX = 0.6
_SPLAT_GLOOM = 0.01  # So that a shadow fades out where the only light does.
_GRAIN = 0.08  # A step in depth past this share is an outline.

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
        ("ambient", "f8", 16),
        ("is_textured", "i8"),
        ("is_mesh", "i8"),
    ]
)


class Picture(NamedTuple):
    rgb: np.ndarray
    depth: np.ndarray
    objects: np.ndarray
    rays_x: np.ndarray  # For each column, and for each row. A ray's z is 1.
    rays_y: np.ndarray
    fx: float
    fy: float


class Clipped(NamedTuple):
    """The channels in shadow that hide their texel, since they are at 255. Empty if no geom is textured."""

    mask: np.ndarray  # (rows, columns, 3) bool.
    light: np.ndarray  # (rows, columns, 3) float32: under the mask, the factor that the texel should have.


class Setting(NamedTuple):
    maps: np.ndarray  # MAP
    lights: np.ndarray  # LIGHT
    surfaces: np.ndarray  # SURFACE, for each geom; `ambient` is as in `View`.
    rows: np.ndarray  # int32, for each object: its surface, SPLAT or UNSHADED.


@inline
def _scaled(a: Float3, factor: float) -> Float3:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def _unit(a: Float3) -> Float3:
    return _scaled(a, 1 / math.sqrt(dot(a, a) + 1e-60))


@inline
def _transform(rows: np.ndarray, v: Float3, w: float) -> Float3:
    return (
        rows[0] * v[0] + rows[1] * v[1] + rows[2] * v[2] + rows[3] * w,
        rows[4] * v[0] + rows[5] * v[1] + rows[6] * v[2] + rows[7] * w,
        rows[8] * v[0] + rows[9] * v[1] + rows[10] * v[2] + rows[11] * w,
    )


@inline
def _nearness(picture: Picture, row: int, column: int, own: int) -> float:
    """Return inverse depth, which is linear over a plane, or NaN off the object."""
    rows, columns = picture.depth.shape
    if 0 <= row < rows and 0 <= column < columns and picture.objects[row, column] == own:
        return 1.0 / picture.depth[row, column]
    return math.nan


@inline
def _rate(picture: Picture, row: int, column: int, down: int, right: int) -> float:
    """Return the step in inverse depth to the next pixel, from the side with no crease or outline."""
    own, here = picture.objects[row, column], 1.0 / picture.depth[row, column]
    rate, least_bend = 0.0, math.inf
    for side in range(-1, 2, 2):
        first = _nearness(picture, row + side * down, column + side * right, own)
        second = _nearness(picture, row + 2 * side * down, column + 2 * side * right, own)
        bend = abs(here - 2 * first + second) if second == second else here + abs(first - here)
        if bend < least_bend:
            rate, least_bend = side * (first - here), bend
    return rate


@inline
def _normal(picture: Picture, row: int, column: int) -> Float3:
    x, y = _rate(picture, row, column, 0, 1) * picture.fx, _rate(picture, row, column, 1, 0) * picture.fy
    z = 1.0 / picture.depth[row, column] - x * picture.rays_x[column] - y * picture.rays_y[row]
    return _unit((-x, -y, -z))


@inline
def _smoothing(picture: Picture, row: int, column: int) -> float:
    """Return the factor that evens out a splat's depth, whose grain would speckle a shadow's edge.

    Neighbours count in opposite pairs, so that a plane stays where it is.
    """
    own, here = picture.objects[row, column], 1.0 / picture.depth[row, column]
    total, count = here, 1
    for down in range(NEIGHBOR_RADIUS_PX + 1):
        for right in range(-NEIGHBOR_RADIUS_PX if down else 1, NEIGHBOR_RADIUS_PX + 1):
            pair = _nearness(picture, row + down, column + right, own)
            pair += _nearness(picture, row - down, column - right, own)
            if abs(pair - 2 * here) < 2 * _GRAIN * here:
                total, count = total + pair, count + 2
    return here * count / total


@inline
def _blocked(shadow: Record, point: Float3, picture: Picture, row: int, column: int, on_splat: bool) -> float:
    seen = _transform(shadow.T_map_camera, point, 1.0)
    spot = find_spot(shadow, seen)
    if not is_inside(shadow, spot):
        return 0.0
    if on_splat:
        point = _scaled(point, _smoothing(picture, row, column))
        spot = find_spot(shadow, _transform(shadow.T_map_camera, point, 1.0))
        return soft_share(shadow, spot) if is_inside(shadow, spot) else 0.0
    if is_clear(shadow, spot):
        return 0.0
    normal = _transform(shadow.T_map_camera, _normal(picture, row, column), 0.0)
    return sharp_share(shadow, spot, normal, -dot(normal, seen) / seen[2])


@inline
def _reach(light: Record, point: Float3) -> tuple[Float3, float]:
    """Return the unit direction from a point to a light, and the share of its strength that arrives."""
    if not light.is_local:
        return _scaled(as_vec3(light.direction), -1.0), 1.0
    offset = subtract(as_vec3(light.pos), point)
    distance = math.sqrt(dot(offset, offset) + 1e-30)
    towards = _scaled(offset, 1 / distance)
    strength = 1 / dot(as_vec3(light.attenuation), (1.0, distance, distance * distance))
    if light.is_spot:
        cosine = -dot(towards, as_vec3(light.direction))
        strength *= max(cosine, 0.0) ** light.exponent if cosine >= light.cutoff_cosine else 0.0
    return towards, strength


@inline
def _kept_by_splat(lights: np.ndarray, blocked: np.ndarray, point: Float3) -> float:
    """A splat's light is baked in, so the model's lights only say what share of it each stands for."""
    whole, lost, thirds = _SPLAT_GLOOM, 0.0, (1 / 3, 1 / 3, 1 / 3)
    for number in range(len(lights)):
        light = lights[number]
        strength = _reach(light, point)[1]
        direct = 0.0 if light.is_head else strength * dot(as_vec3(light.diffuse), thirds)
        whole += direct + strength * dot(as_vec3(light.ambient), thirds)
        lost += direct * blocked[number]
    return 1 - SPLAT_SHADE_MAX * lost / whole


@inline
def _clamped(a: Float3) -> Float3:
    return min(max(a[0], 0.0), 1.0), min(max(a[1], 0.0), 1.0), min(max(a[2], 0.0), 1.0)


@inline
def _light_on_geom(
    lights: np.ndarray, blocked: np.ndarray, surface: Record, point: Float3, normal: Float3, shine: float
) -> tuple[Float3, Float3]:
    """Return the colour before the texture, as the mesh back ends make it, and then less what is blocked.

    `shine` is the share of the highlights that counts.
    """
    rgb, factors, glow = as_vec3(surface.rgb), surface.ambient, _transform(surface.ambient, normal, 1.0)
    glow = max(glow[0], 0.0), max(glow[1], 0.0), max(glow[2], 0.0)
    shared_pass = add(multiply(rgb, glow), _scaled(rgb, surface.emission))
    whole = left = 0.0, 0.0, 0.0
    for number in range(len(lights)):
        light = lights[number]
        towards, strength = _reach(light, point)
        cosine = dot(normal, towards)
        direct = _scaled(multiply(rgb, as_vec3(light.diffuse)), strength * max(cosine, 0.0))
        specular = _scaled(as_vec3(light.specular), shine * surface.specular * strength)
        if cosine > 0 and dot(specular, specular) > 0:
            gloss = max(dot(normal, _unit(subtract(towards, _unit(point)))), 0.0) ** surface.exponent
            direct = add(direct, _scaled(specular, gloss))
        if light.is_head:
            direct = multiply(direct, (factors[12], factors[13], factors[14]))
        ambient = _scaled(multiply(rgb, as_vec3(light.ambient)), strength * factors[15])
        if light.has_own_pass:
            own_pass = _clamped(add(direct, ambient))
            whole = add(whole, own_pass)
            left = add(left, _scaled(own_pass, 1 - blocked[number]))
        else:
            shared_pass = add(shared_pass, add(direct, ambient))
    return add(whole, _clamped(shared_pass)), add(left, _clamped(shared_pass))


@inline
def _shine_shown(picture: Picture, row: int, column: int, matt: Float3, glossy: Float3) -> float:
    """Return the share of its highlight that a plain pixel shows, given its colour with none and with all.

    A mesh is lit at its corners, so it lacks a highlight that lies within a triangle.
    """
    shown = highlight = 0.0
    for channel in range(3):
        if picture.rgb[row, column, channel] < 255:
            shown += picture.rgb[row, column, channel] / 255 - matt[channel]
            highlight += glossy[channel] - matt[channel]
    return min(max(shown / highlight, 0.0), 1.0) if highlight > 0 else 1.0


@inline
def _scale_channel(picture: Picture, row: int, column: int, channel: int, kept: float) -> None:
    factor = min(kept, 1.0) if kept > 0 else 0.0
    picture.rgb[row, column, channel] = int(picture.rgb[row, column, channel] * factor + 0.5)


@inline
def _darken_geom(
    picture: Picture,
    clipped: Clipped,
    row: int,
    column: int,
    surface: Record,
    lights: np.ndarray,
    blocked: np.ndarray,
    point: Float3,
) -> None:
    normal = _normal(picture, row, column)
    whole, left = _light_on_geom(lights, blocked, surface, point, normal, 1.0)
    if surface.is_mesh and not surface.is_textured:
        matt, matt_left = _light_on_geom(lights, blocked, surface, point, normal, 0.0)
        shine = _shine_shown(picture, row, column, matt, whole)
        whole = add(matt, _scaled(subtract(whole, matt), shine))
        left = add(matt_left, _scaled(subtract(left, matt_left), shine))
    for channel in range(3):
        lit, shaded = whole[channel], left[channel]
        if not surface.is_textured:
            lit, shaded = min(lit, 1.0), min(shaded, 1.0)
        if lit > 1 and picture.rgb[row, column, channel] == 255:
            clipped.mask[row, column, channel] = True
            clipped.light[row, column, channel] = shaded
        elif lit > 0:
            _scale_channel(picture, row, column, channel, shaded / lit)


@kernel
def darken(counter: np.ndarray, layer: Picture, found: Clipped, setting: Setting, on_splat: bool) -> None:
    """Darken either the pixels of splats or those of geoms."""
    picture, clipped, (maps, lights, surfaces, surface_rows) = borrow((layer, found, setting))
    (rows, columns), blocked = picture.depth.shape, np.zeros(len(lights))
    while True:
        top = next_task(counter) * ROWS_PER_TASK
        if top >= rows:
            break
        for row in range(top, min(top + ROWS_PER_TASK, rows)):
            for column in range(columns):
                own, depth = picture.objects[row, column], np.float64(picture.depth[row, column])
                surface = surface_rows[own] if 0 <= own < len(surface_rows) else UNSHADED
                if not (surface == SPLAT if on_splat else surface >= 0):
                    continue
                point, is_shaded = (picture.rays_x[column] * depth, picture.rays_y[row] * depth, depth), False
                for number in range(len(maps)):
                    share = _blocked(maps[number], point, picture, row, column, on_splat)
                    if share > 0:
                        blocked[maps[number].light] = max(blocked[maps[number].light], share)
                        is_shaded = True
                if not is_shaded:
                    continue
                if on_splat:
                    kept = _kept_by_splat(lights, blocked, point)
                    for channel in range(3):
                        _scale_channel(picture, row, column, channel, kept)
                else:
                    _darken_geom(picture, clipped, row, column, surfaces[surface], lights, blocked, point)
                for number in range(len(lights)):
                    blocked[number] = 0
