"""The rows that shaders read and the planes that they write. `programs.py` declares the same for GLSL.

Rows are in the std430 layout: a vector of three starts on 16 bytes, and a row of NumPy is a matrix's column.
"""

import math
from typing import Literal, get_args

import numpy as np

from tickcam.render.mesh.supersampling import SAMPLE_COUNTS

NO_ADDRESS = -1  # Of a mesh or a mipmap.
MESH_UNIT, TEXTURE_UNIT = range(2)  # The texture units of the two heaps.

# A work group takes a square tile of pixels, or the samples of some supersampled pixels.
TILES, SAMPLE_GROUPS = range(2)
TILE_SIDE = 8
SAMPLES_PER_GROUP = math.lcm(*SAMPLE_COUNTS)

# A region is left, top, right and bottom, in pixels of the whole image. The last two are exclusive.
VIEW = np.dtype(
    [
        ("focal", "f4", 2),
        ("center", "f4", 2),
        ("region", "i4", 4),  # The rectangle.
        ("covered", "i4", 4),  # The region that opaque geoms may cover.
        ("window", "i4", 4),  # The region that is supersampled.
        ("R_world_camera", "f4", (3, 4)),
        ("R_sky_camera", "f4", (3, 4)),
        ("first_groups", "i4", 2),  # Its first of the TILES, and of the SAMPLE_GROUPS.
        ("first_pixel", "i4"),
        ("clip_m", "f4"),
        ("first_instance", "i4"),  # The opaque ones are in the world's order. Glass follows, nearest first.
        ("opaque_count", "i4"),
        ("glass_count", "i4"),
        ("light_count", "i4"),
        ("color", "i4"),
        ("has_texture_rgb", "i4"),
        ("samples_per_side", "i4"),
        ("sky", "i4"),  # The address of its mipmap.
    ]
)

# A geom in one view.
INSTANCE = np.dtype(
    [
        ("region", "i4", 4),  # That it may cover.
        ("right", "f4", 3),  # The camera's axes and position are in the geom's frame.
        ("geom", "i4"),
        ("down", "f4", 3),
        ("mesh", "i4"),  # The address of the level that the view draws.
        ("forward", "f4", 3),
        ("finer_mesh", "i4"),  # And of that which its samples draw.
        ("eye", "f4", 3),
        ("alpha", "f4"),
    ]
)

# What only shading needs of an instance.
APPEARANCE = np.dtype(
    [
        ("ambient", "f4", (4, 4)),  # As in `View`.
        ("rgb", "f4", 3),
        ("metal_weight", "f4"),
        ("eye_uv", "f4", 2),  # The fractional part of the projected texture coordinates at the eye.
        ("first_texel", "i4"),  # These two are of a metal's environment map.
        ("map_side", "i4"),
    ]
)

# A geom of the world, or a deforming one in one environment.
GEOM = np.dtype(
    [
        ("size", "f4", 3),  # Half-lengths; a capsule's last leaves out its caps.
        ("shape", "i4"),
        ("texture_scale", "f4", 3),
        ("mapping", "i4"),
        ("haze_rgb", "f4", 3),
        ("haze_m", "f4"),
        ("haze_share", "f4"),
        ("emission", "f4"),
        ("specular", "f4"),
        ("specular_exponent", "f4"),
        ("mipmap", "i4"),
        ("object", "i4"),
        ("index", "i4"),  # In `World.geoms`.
        ("is_detailed", "i4"),
    ]
)

# A light in one view.
LIGHT = np.dtype(
    [
        ("pos", "f4", 3),  # In the camera's frame, as is the direction.
        ("is_local", "i4"),
        ("direction", "f4", 3),
        ("is_spot", "i4"),
        ("ambient", "f4", 3),
        ("cutoff_cosine", "f4"),
        ("diffuse", "f4", 3),
        ("exponent", "f4"),
        ("specular", "f4", 3),
        ("is_head", "i4"),
        ("attenuation", "f4", 3),
        ("has_own_pass", "i4"),
    ]
)

STRUCTS = {"View": VIEW, "Instance": INSTANCE, "Appearance": APPEARANCE, "Geom": GEOM, "Light": LIGHT}

# An image that has only depth has these in place of VIEW and INSTANCE.
DEPTH_VIEW = np.dtype(
    [
        *((name, VIEW[name]) for name in ("focal", "center", "region", "first_groups", "first_pixel")),
        ("clip_m", "f4"),
        ("first_instance", "i4"),
        ("instance_count", "i4"),
        ("error_rad", "f4"),  # What levels of detail are allowed.
        ("padding", "i4"),
    ]
)
DEPTH_INSTANCE = np.dtype(
    [
        ("rays", "f4", 4),  # That may meet it: the least x / z and y / z, and then the greatest.
        ("right", "f4", 3),
        ("geom", "i4"),
        ("down", "f4", 3),
        ("mesh", "i4"),  # The address of the original.
        ("forward", "f4", 3),
        ("allowed_m_per_rad", "f4"),
        ("eye", "f4", 3),
        ("levels", "i4"),  # Its first LEVEL, times LEVELS_MAX, plus their count.
    ]
)
LEVELS_MAX = 256
# A level of detail. Those of one geom run from fine to coarse.
LEVEL = np.dtype([("error_m", "f4"), ("mesh", "i4")])

DEPTH_STRUCTS = {"View": DEPTH_VIEW, "Instance": DEPTH_INSTANCE, "Geom": GEOM, "Level": LEVEL}

# An array with a value for each pixel of all views, view by view and row by row.
Plane = Literal[
    "rgb",
    "depth",
    "objects",
    "texture_rgb",
    "shares",
    "fragments",
    "fragment_depths",
    "glass_rgb",
    "glass_depth",
    "glass_objects",
    "glass_alpha",
]
PLANE_DTYPES: dict[Plane, np.dtype] = dict.fromkeys(get_args(Plane), np.dtype("f4")) | {
    "rgb": np.dtype(("u1", 3)),
    "objects": np.dtype("i4"),
    "texture_rgb": np.dtype(("u1", 4)),
    "shares": np.dtype(("u1", 4)),
    "fragments": np.dtype(("u1", 4)),
    "glass_rgb": np.dtype(("u1", 3)),
    "glass_objects": np.dtype("i4"),
}
VISIBILITY_BYTES = 8  # For each pixel.

_TABLES = ("views", "instances", "geoms", "levels", "appearances", "lights", "metal_texels", "visibility")
BINDINGS: dict[str, int] = {name: number for number, name in enumerate((*_TABLES, *PLANE_DTYPES))}
