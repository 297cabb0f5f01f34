"""MuJoCo's rules for materials, texture coordinates and lights, shared by the mesh back ends and shadows."""

from typing import NamedTuple

from tickcam.geometry.transforms import Vec3
from tickcam.render.primitives import SHAPE_CODES
from tickcam.scene.world import Geom, Light, Material, Texture

MESH = len(SHAPE_CODES)  # The shape code of meshes and height fields, after those of the primitives.

# Kinds of texture mapping.
UNTEXTURED = 0
PROJECTED = 1  # Planar projection along the geom's z axis.
WRAPPED = 2  # A primitive's own parameterization, such as latitude and longitude.
STORED = 3  # A mesh's texture coordinates.
CUBE = 4

# A geom with a lower alpha is transparent, and is called glass.
OPAQUE_ALPHA = 0.995
# A plane seen from behind has its alpha multiplied by this, and is blended behind all other glass.
BACK_OF_PLANE_ALPHA = 0.3
# In a mesh without texture coordinates, the face normal replaces a vertex normal whose cosine to it is lower.
CREASE_COSINE = 0.8
# The Blinn-Phong exponent of a material with a shininess of 1.
SPECULAR_EXPONENT_MAX = 128
# The light of a model that has none.
DEFAULT_LIGHT = Light(kind="directional", ambient=(0.3, 0.3, 0.3), diffuse=(0, 0, 0), specular=(0, 0, 0))
# Position and quaternion of the skybox: a quarter turn about x, which puts its +y face up.
SKY_POSE = (0, 0, 0, 1, 1, 0, 0)


class TextureMapping(NamedTuple):
    kind: int
    scale: Vec3 = (0, 0, 0)  # Only a cube map uses the third.
    offset: tuple[float, float] = (0, 0)


def has_own_pass(light: Light) -> bool:
    """Return whether MuJoCo adds this light in a render pass of its own.

    An opaque geom gets one pass for its emission and all lights that cast no shadow, and one for each light
    that does. Each pass is clamped to 1 and multiplied by the texture, and the passes are added. So the light
    on a texture may exceed 1. Glass is lit in a single pass.
    """
    return light.casts_shadow and light.kind in ("directional", "spot")


def is_decoded_as_srgb(texture: Texture) -> bool:
    """MuJoCo never decodes a cube map, whatever its colour space."""
    return texture.srgb and texture.kind != "cube"


def texture_mapping(geom: Geom, material: Material, has_uvs: bool) -> TextureMapping:
    """Return how MuJoCo maps the material's texture onto the geom."""
    if material.texture is None:
        return TextureMapping(UNTEXTURED)
    size = _size_along_axes(geom)
    if material.texture.kind == "cube":
        if has_uvs:
            return TextureMapping(UNTEXTURED)
        return TextureMapping(CUBE, size if material.texuniform else (1, 1, 1))
    # How often the texture repeats over the geom, or over two metres of an infinite plane.
    u, v = (
        repeat * (half if material.texuniform and half > 0 else 1)
        for repeat, half in zip(material.texrepeat, size, strict=False)
    )
    if has_uvs:
        mapping = TextureMapping(STORED, (u, v, 0))
    elif geom.shape in ("plane", "mesh"):
        mapping = _planar_mapping(geom, u, v)
    else:
        mapping = TextureMapping(WRAPPED, (u, v, 0))
    return _as_texgen(geom, mapping) if material.texgen else mapping


def _size_along_axes(geom: Geom) -> Vec3:
    first, second, _ = geom.size
    if geom.shape == "sphere":
        return first, first, first
    if geom.shape in ("capsule", "cylinder"):
        return first, first, second
    return geom.size


def _planar_mapping(geom: Geom, repeats_u: float, repeats_v: float) -> TextureMapping:
    x, y, _ = geom.size
    scale = (repeats_u / 2 / (x if x > 0 else 1), -repeats_v / 2 / (y if y > 0 else 1), 0)
    if geom.shape == "mesh":
        return TextureMapping(PROJECTED, scale, (0.5, 0.5))
    shift = 0 if x > 0 and y > 0 else 0.5
    offset = (shift + repeats_u / 2 * (x > 0), shift + repeats_v / 2 * (y > 0))
    return TextureMapping(PROJECTED, scale, offset)


def _as_texgen(geom: Geom, mapping: TextureMapping) -> TextureMapping:
    """Convert a 2D mapping to that of MuJoCo before 3.12, which projected along z on every primitive."""
    if mapping.kind == STORED:
        return TextureMapping(STORED, (1, 1, 0))
    u, v, _ = mapping.scale
    if mapping.kind == WRAPPED:
        half_x = geom.size[0]
        half_y = geom.size[1] if geom.shape in ("box", "ellipsoid") else half_x
        u = u / 2 / half_x if half_x > 0 else 0
        v = -v / 2 / half_y if half_y > 0 else 0
    return TextureMapping(PROJECTED, (u, v, 0), (0.5, 0.5))
