"""How MuJoCo makes a geom look, for every mesh back end."""

from tickcam.geometry.transforms import Vec3
from tickcam.render.primitives import SHAPE_CODES
from tickcam.scene.world import Geom, Light, Material, Texture

# How MuJoCo adds up its lights, for every mesh back end and for the shadows drawn over them.
# An opaque geom is lit in passes: one for its emission and all lights that cast no shadow, and one for each
# light that does. Each pass is clamped to 1 and multiplied by the texture, and the passes are added. So the
# light on a texture may exceed 1. Glass is lit in a single pass.


def has_own_pass(light: Light) -> bool:
    return light.casts_shadow and light.kind in ("directional", "spot")


MESH = len(SHAPE_CODES)  # The shape that follows the primitives.

# Where a geom's texture coordinates come from.
UNTEXTURED, PROJECTED, WRAPPED, STORED, CUBE = range(5)

OPAQUE_ALPHA = 0.995
# A plane shows from behind with this share of its alpha, behind all other glass.
BACK_OF_PLANE_ALPHA = 0.3
# Without texture coordinates, a vertex normal is dropped if it is further than this from its face's.
CREASE_COSINE = 0.8
# What a model with no light at all gets.
DEFAULT_LIGHT = Light(kind="directional", ambient=(0.3, 0.3, 0.3), diffuse=(0, 0, 0), specular=(0, 0, 0))
# A skybox's +y face is up: a quarter turn about x.
SKY_POSE = (0, 0, 0, 1, 1, 0, 0)

TextureMapping = tuple[int, Vec3, tuple[float, float]]  # A kind, a scale and an offset.
_UNTEXTURED: TextureMapping = (UNTEXTURED, (0, 0, 0), (0, 0))


def is_decoded_as_srgb(texture: Texture) -> bool:
    """A cube's bytes are drawn as they are."""
    return texture.srgb and texture.kind != "cube"


def texture_mapping(geom: Geom, material: Material, has_uvs: bool) -> TextureMapping:
    """Say how MuJoCo lays the material's texture on the geom."""
    if material.texture is None:
        return _UNTEXTURED
    first, second, _ = geom.size
    rounded = {
        "sphere": (first, first, first),
        "capsule": (first, first, second),
        "cylinder": (first, first, second),
    }
    size = rounded.get(geom.shape, geom.size)
    if material.texture.kind == "cube":
        return _UNTEXTURED if has_uvs else (CUBE, size if material.texuniform else (1, 1, 1), (0, 0))
    # How often the texture repeats over the geom, or over two metres of an endless plane.
    u, v = (
        repeat * (half if material.texuniform and half > 0 else 1)
        for repeat, half in zip(material.texrepeat, size, strict=False)
    )
    if has_uvs:
        return STORED, (u, v, 0), (0, 0)
    if geom.shape not in ("plane", "mesh"):
        return WRAPPED, (u, v, 0), (0, 0)
    x, y, _ = size
    scale = (u / 2 / (x if x > 0 else 1), -v / 2 / (y if y > 0 else 1), 0)
    if geom.shape == "mesh":
        return PROJECTED, scale, (0.5, 0.5)
    shift = 0 if x > 0 and y > 0 else 0.5
    return PROJECTED, scale, (shift + u / 2 * (x > 0), shift + v / 2 * (y > 0))
