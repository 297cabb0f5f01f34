"""Compiles the compute shaders, with the structs of `tables.py` and the constants of the CPU's method."""

from importlib.resources import files
from typing import Literal

import numpy as np

from tickcam.errors import BackendError
from tickcam.render import backend, height_grid, primitives
from tickcam.render.mesh import appearance
from tickcam.render.mesh.cpu import meshlets, passes, silhouettes, tracing
from tickcam.render.mesh.pyrender import tables
from tickcam.render.mesh.pyrender.context import gl, unchecked
from tickcam.render.rays import bvh

Stage = Literal["depth", "opaque", "silhouettes", "supersampling", "glass"]

_INTERSECTING = ("common.glsl", "primitives.glsl", "meshes.glsl", "intersection.glsl")
_CASTING = (*_INTERSECTING, "instances.glsl")
_SHADING = (*_CASTING, "textures.glsl", "shading.glsl")
# GLSL has no #include, so these files go before each stage's own.
_LIBRARIES: dict[Stage, tuple[str, ...]] = {
    "depth": _INTERSECTING,
    "opaque": _SHADING,
    "silhouettes": (*_CASTING, "edges.glsl", "tracing.glsl"),
    "supersampling": (*_SHADING, "edges.glsl"),
    "glass": _SHADING,
}

_FIRST_GROUP_LOCATION = 0
# What every driver allows. It also keeps a dispatch to a few million rays, well within a desktop's watchdog.
GROUPS_PER_DISPATCH_MAX = 65535

_SHARED_CONSTANTS = {
    backend: "NOTHING DEPTH_TIE",
    appearance: "MESH UNTEXTURED PROJECTED STORED CUBE OPAQUE_ALPHA",
    primitives: "PLANE SPHERE CAPSULE ELLIPSOID CYLINDER BOX",
    height_grid: "BLOCK_COLUMNS BLOCK_ROWS",
    bvh: "CHILDREN_ROW NODE_WORDS DEPTH_MAX",
    meshlets: "NO_NEIGHBOR CREASE SMOOTH_COSINE",
    tracing: "MIDPOINT NO_FACE SMOOTH CREASED CONNECTED WALK_TRIANGLES_MAX BACKTRACK_PX",
    silhouettes: "CONTRAST_MIN INVERSE_DEPTH_TIE",
    passes: "PEELS_PER_MESH PEEL_DEPTH_RATIO",
    tables: "NO_ADDRESS MESH_UNIT TEXTURE_UNIT TILES SAMPLE_GROUPS TILE_SIDE SAMPLES_PER_GROUP LEVELS_MAX",
}

_GLSL_TYPES = {
    np.dtype("f4"): "float",
    np.dtype(("f4", 2)): "vec2",
    np.dtype(("f4", 3)): "vec3",
    np.dtype(("f4", 4)): "vec4",
    np.dtype(("f4", (3, 4))): "mat3",
    np.dtype(("f4", (4, 4))): "mat4",
    np.dtype("i4"): "int",
    np.dtype(("i4", 2)): "ivec2",
    np.dtype(("i4", 4)): "ivec4",
}


def shader_source(stage: Stage) -> str:
    constants = {
        name: getattr(module, name) for module, names in _SHARED_CONSTANTS.items() for name in names.split()
    }
    constants |= {name.upper(): binding for name, binding in tables.BINDINGS.items()}
    constants["FIRST_GROUP_LOCATION"] = _FIRST_GROUP_LOCATION
    lines = ["#version 430 core", *(f"#define {name} {value}" for name, value in constants.items())]
    for name, row in (tables.DEPTH_STRUCTS if stage == "depth" else tables.STRUCTS).items():
        members = " ".join(f"{_GLSL_TYPES[row[field]]} {field};" for field in row.names or ())
        lines.append(f"struct {name} {{ {members} }};")
    folder = files(__package__) / "shaders"
    return "\n".join(
        [*lines, *((folder / name).read_text() for name in (*_LIBRARIES[stage], f"{stage}.comp"))]
    )


class GlProgram:
    """It lives as long as its context."""

    def __init__(self, stage: Stage) -> None:
        shader = gl.glCreateShader(gl.GL_COMPUTE_SHADER)
        gl.glShaderSource(shader, shader_source(stage))
        gl.glCompileShader(shader)
        if not gl.glGetShaderiv(shader, gl.GL_COMPILE_STATUS):
            raise _refusal(stage, gl.glGetShaderInfoLog(shader))
        self._name = gl.glCreateProgram()
        gl.glAttachShader(self._name, shader)
        gl.glLinkProgram(self._name)
        gl.glDeleteShader(shader)
        if not gl.glGetProgramiv(self._name, gl.GL_LINK_STATUS):
            raise _refusal(stage, gl.glGetProgramInfoLog(self._name))

    def run(self, groups: int) -> None:
        """Whatever comes next sees what this wrote."""
        unchecked.glUseProgram(self._name)
        for first in range(0, groups, GROUPS_PER_DISPATCH_MAX):
            unchecked.glUniform1i(_FIRST_GROUP_LOCATION, first)
            gl.glDispatchCompute(min(groups - first, GROUPS_PER_DISPATCH_MAX), 1, 1)
        unchecked.glMemoryBarrier(gl.GL_SHADER_STORAGE_BARRIER_BIT)


def _refusal(stage: Stage, log: bytes | str) -> BackendError:
    text = log.decode(errors="replace") if isinstance(log, bytes) else log
    return BackendError(f'The OpenGL driver refused the {stage} shader. Choose mesh="cpu". It said: {text}')
