"""The uniform blocks of `shaders/blocks.glsl` as NumPy records, in the std140 layout."""

from typing import Any

import numpy as np

LIGHTS_MAX = 128  # With these a block fits the 16 kB that every driver allows.
_ALIGNMENT = 256  # The most that a driver may ask of a block's place in a buffer.

# Texture units. The last two hold the images that a pass reads.
FLAT_UNIT, CUBE_UNIT, SKY_UNIT, GRID_UNIT, FIRST_UNIT, SECOND_UNIT = range(6)


def _block(fields: list[tuple[Any, ...]]) -> np.dtype:
    return np.dtype([*fields, ("padding", "u1", -np.dtype(fields).itemsize % _ALIGNMENT)])


GEOM = _block(
    [
        ("T_camera_geom", "f4", (4, 4)),
        ("rgba", "f4", 4),
        ("eye", "f4", 3),  # In the geom's frame.
        ("shape", "i4"),
        ("size", "f4", 3),  # Half-lengths; a capsule's last is that of its axis.
        ("object", "i4"),
        ("half_extents", "f4", 3),
        ("slack_m", "f4"),  # How far a mesh's exact depth may lie from the interpolated one.
        ("texture_scale", "f4", 3),
        ("mapping", "i4"),
        ("haze_rgb", "f4", 3),
        ("haze_m", "f4"),
        ("eye_uv", "f4", 2),
        ("haze_share", "f4"),
        ("emission", "f4"),
        ("specular", "f4"),
        ("specular_exponent", "f4"),
        ("grid_columns", "i4"),  # These two are 0 for all but a height field.
        ("grid_points", "i4"),
        ("ambient", "f4", (4, 4)),  # As in `View`.
    ]
)

LIGHT = np.dtype(
    [
        ("pos", "f4", 3),  # In the camera's frame, as is the direction.
        ("is_local", "f4"),
        ("direction", "f4", 3),
        ("is_spot", "f4"),
        ("ambient", "f4", 3),
        ("cutoff_cosine", "f4"),
        ("diffuse", "f4", 3),
        ("exponent", "f4"),
        ("specular", "f4", 3),
        ("is_head", "f4"),
        ("attenuation", "f4", 3),
        ("has_own_pass", "f4"),
    ]
)

CAMERA = _block(
    [
        ("T_sky_camera", "f4", (4, 4)),
        ("focal", "f4", 2),
        ("centre", "f4", 2),  # In OpenGL's pixels, whose centres lie on halves.
        ("size", "f4", 2),
        ("clip_m", "f4"),
        ("light_count", "i4"),
        ("lights", LIGHT, LIGHTS_MAX),
    ]
)
