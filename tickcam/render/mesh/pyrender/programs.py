"""Compiles the shader programs, and defines their inputs: uniform blocks, bindings and texture units."""

from importlib.resources import files
from typing import Any, Literal

import numpy as np

from tickcam.errors import BackendError
from tickcam.render import primitives
from tickcam.render.mesh import appearance
from tickcam.render.mesh.pyrender.context import ShaderProgram, gl

LIGHTS_MAX = 128  # With these a block fits the 16 kB that every driver allows.
SAMPLES = 4  # A pixel's samples in the multisampled pass. Every driver has this many.

CAMERA_BINDING, GEOM_BINDING = range(2)
# Texture units. The last two hold the attachments that a full-screen pass reads.
TEXTURE_2D_UNIT, CUBE_UNIT, SKY_UNIT, GRID_UNIT, ENVIRONMENT_UNIT, FIRST_INPUT_UNIT, SECOND_INPUT_UNIT = (
    range(7)
)

# What is rasterized for a geom: its triangles, its bounding box, or the whole screen.
GeomKind = Literal["mesh", "primitive", "plane"]
# What a pass writes: see the FOR_ switches in `shaders/geom.frag`.
PassOutput = Literal["shaded", "unlit", "samples", "glass", "nearest_glass"]

_BLOCK_ALIGNMENT = 256  # The most that a driver may ask of a uniform block's offset in a buffer.


def _uniform_block(fields: list[tuple[Any, ...]]) -> np.dtype:
    return np.dtype([*fields, ("padding", "u1", -np.dtype(fields).itemsize % _BLOCK_ALIGNMENT)])


# The uniform blocks of `shaders/common.glsl`, in the std140 layout.
GEOM = _uniform_block(
    [
        ("T_camera_geom", "f4", (4, 4)),
        ("rgba", "f4", 4),
        ("eye", "f4", 3),  # The camera's position in the geom's frame.
        ("shape", "i4"),
        ("size", "f4", 3),  # Half-lengths; a capsule's last leaves out its caps.
        ("object", "i4"),
        ("half_extents", "f4", 3),
        ("correction_max_m", "f4"),  # How far a mesh's exact depth may lie from the interpolated one.
        ("texture_scale", "f4", 3),
        ("mapping", "i4"),
        ("haze_rgb", "f4", 3),
        ("haze_m", "f4"),
        ("eye_uv", "f4", 2),  # The fractional part of the projected texture coordinates at the eye.
        ("haze_share", "f4"),
        ("emission", "f4"),
        ("specular", "f4"),
        ("specular_exponent", "f4"),
        ("grid_columns", "i4"),  # These two are 0 for all but a height field.
        ("grid_points", "i4"),
        ("ambient", "f4", (4, 4)),  # As in `View`.
        ("metal_rgb", "f4", 3),  # These two are 0 but for a geom with a `Reflection`.
        ("metal_weight", "f4"),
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

CAMERA = _uniform_block(
    [
        ("T_sky_camera", "f4", (4, 4)),
        ("T_world_camera", "f4", (4, 4)),  # Only the rotation, as for the sky.
        ("focal", "f4", 2),
        ("center", "f4", 2),  # In OpenGL's pixels, whose centres lie on halves.
        ("size", "f4", 2),
        ("clip_m", "f4"),
        ("light_count", "i4"),
        ("lights", LIGHT, LIGHTS_MAX),
    ]
)

_DEFINES = {
    **{shape.upper(): code for shape, code in primitives.SHAPE_CODES.items()},
    "UNTEXTURED": appearance.UNTEXTURED,
    "PROJECTED": appearance.PROJECTED,
    "CUBE": appearance.CUBE,
    "LIGHTS_MAX": LIGHTS_MAX,
    "SAMPLES": SAMPLES,
    "CAMERA_BINDING": CAMERA_BINDING,
    "GEOM_BINDING": GEOM_BINDING,
    "TEXTURE_2D_UNIT": TEXTURE_2D_UNIT,
    "CUBE_UNIT": CUBE_UNIT,
    "SKY_UNIT": SKY_UNIT,
    "GRID_UNIT": GRID_UNIT,
    "ENVIRONMENT_UNIT": ENVIRONMENT_UNIT,
    "FIRST_INPUT_UNIT": FIRST_INPUT_UNIT,
    "SECOND_INPUT_UNIT": SECOND_INPUT_UNIT,
}


class GlProgram(ShaderProgram):
    """The one vertex shader, and a fragment shader joined from files. Each switch is defined as 1."""

    def __init__(self, fragment_files: tuple[str, ...], switches: tuple[str, ...] = ()) -> None:
        defines = _DEFINES | dict.fromkeys(switches, 1)
        super().__init__(("shading.glsl", "transform.vert"), fragment_files, defines=defines)
        try:
            self._add_to_context()
        except RuntimeError as error:  # Its first argument is the log, and the next the whole source.
            raise BackendError(f"The OpenGL driver refused a shader: {error.args[0]}") from None

    def _load(self, names: tuple[str, ...]) -> str:
        """Override pyrender's loader, which reads one file a stage. GLSL has no #include."""
        lines = ["#version 420 core", *(f"#define {name} {value}" for name, value in self.defines.items())]
        folder = files(__package__) / "shaders"
        return "\n".join([*lines, *((folder / name).read_text() for name in ("common.glsl", *names))])

    def use(self) -> None:
        self._bind()

    def location(self, uniform: str) -> int:
        return gl.glGetUniformLocation(self._program_id, uniform)


def geom_program(kind: GeomKind, output: PassOutput) -> GlProgram:
    surface = "triangles.glsl" if kind == "mesh" else "primitives.glsl"
    switches = f"DRAWS_{kind.upper()}", f"FOR_{output.upper()}"
    return GlProgram((surface, "shading.glsl", "geom.frag"), switches)
