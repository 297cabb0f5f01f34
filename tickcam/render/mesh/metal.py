"""How a `Reflection` colours its geom, shared by the mesh back ends and shadows."""

from collections.abc import Sequence

import numpy as np

from tickcam.render.backend import View
from tickcam.render.kernels import simd
from tickcam.render.kernels.jit import f32, inline
from tickcam.render.kernels.pointers import Record, floats_at
from tickcam.render.kernels.simd import LANES, saturate
from tickcam.render.kernels.vec3 import Float3, add_scaled, dot, multiply, scaled, subtract

# A `Reflection` as kernels see it. Its `environment` is 0 for a geom that has none.
REFLECTION = np.dtype(
    [
        ("environment", "i8"),  # An address. The view keeps the map alive.
        ("side", "i4"),
        ("weight", "f4"),
        ("R_world_camera", "f4", 9),  # Row by row.
    ],
    align=True,
)


def _places(views: Sequence[View]) -> tuple[np.ndarray, np.ndarray]:
    """Return the view and the geom of each of the views' reflections."""
    numbers = np.arange(len(views)).repeat([len(view.reflections) for view in views])
    return numbers, np.array([geom for view in views for geom in view.reflections], np.intp)


def fill_reflections(table: np.ndarray, views: Sequence[View]) -> None:
    """Put the views' reflections in a (views, geoms) table of REFLECTION."""
    places = _places(views)
    reflections = [each for view in views for each in view.reflections.values()]
    table["environment"][places] = [each.environment.ctypes.data for each in reflections]
    table["side"][places] = [len(each.environment) for each in reflections]
    table["weight"][places] = [each.weight for each in reflections]
    table["R_world_camera"] = np.array([view.T_world_camera[:3, :3] for view in views]).reshape(-1, 1, 9)


def split_colors(materials: np.ndarray, views: Sequence[View]) -> None:
    """Keep each reflecting geom's colour in `metal_rgb`, and leave in `rgba` the share that lights fall on.

    `materials` is a (views, geoms) structured array. Their lighting then needs no change.
    """
    places = _places(views)
    diffuse_shares = np.array([1 - each.weight for view in views for each in view.reflections.values()])
    rgb = materials["rgba"][..., :3]
    materials["metal_rgb"][places] = rgb[places]
    rgb[places] *= diffuse_shares[:, None]
    materials["emission"][places] /= diffuse_shares  # It multiplies `rgba`, and must stay as bright.


@inline
def _sample_environment(reflection: Record, direction: Float3) -> Float3:
    """Filter the octahedral map bilinearly. Whatever the direction holds, reads stay inside the map."""
    x, y, z = scaled(direction, 1 / (abs(direction[0]) + abs(direction[1]) + abs(direction[2])))
    u = simd.where(z < 0, simd.where(x < 0, abs(y) - 1, 1 - abs(y)), x)
    v = simd.where(z < 0, simd.where(y < 0, abs(x) - 1, 1 - abs(x)), y)
    side = reflection.side
    across = saturate(0.5 + 0.5 * u) * f32(side - 1)
    down = saturate(0.5 + 0.5 * v) * f32(side - 1)
    column = simd.minimum(simd.to_int(across), side - 2)
    row = simd.minimum(simd.to_int(down), side - 2)
    right = across - simd.to_float(column)
    lower = down - simd.to_float(row)
    texels = floats_at(reflection.environment)
    zero = simd.full(0.0, LANES)
    color = zero, zero, zero
    for corner in range(4):
        index = 3 * ((row + (corner >> 1)) * side + column + (corner & 1))
        texel = simd.gather(texels, index), simd.gather(texels, index + 1), simd.gather(texels, index + 2)
        weight = (right if corner & 1 else 1 - right) * (lower if corner >> 1 else 1 - lower)
        color = add_scaled(color, texel, weight)
    return color


@inline
def reflected_light(reflection: Record, base: Float3, ray: Float3, normal: Float3) -> Float3:
    """Return the colour that a REFLECTION adds. Rays and normals are unit vectors in the camera's frame."""
    cosine = -dot(ray, normal)
    mirrored = add_scaled(ray, normal, 2 * cosine)
    R = reflection.R_world_camera
    x = dot(mirrored, (R[0], R[1], R[2]))
    y = dot(mirrored, (R[3], R[4], R[5]))
    z = dot(mirrored, (R[6], R[7], R[8]))
    seen = scaled(_sample_environment(reflection, (x, y, z)), reflection.weight)
    grazing = 1 - saturate(abs(cosine))
    squared = grazing * grazing
    fresnel = add_scaled(base, subtract((f32(1), f32(1), f32(1)), base), squared * squared * grazing)
    return multiply(fresnel, seen)
