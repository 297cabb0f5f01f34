"""Compiles the shaders. Each program is the shared files, its own, and a few switches."""

from importlib.resources import files

from tickcam.errors import BackendError
from tickcam.render import primitives
from tickcam.render.mesh import appearance
from tickcam.render.mesh.pyrender import blocks, canvas
from tickcam.render.mesh.pyrender.libraries import ShaderProgram, gl

_CONSTANTS = {
    **{shape.upper(): code for shape, code in primitives.SHAPE_CODES.items()},
    **{name: getattr(appearance, name) for name in ("UNTEXTURED", "PROJECTED", "CUBE")},
    **{name: value for name, value in vars(blocks).items() if name.endswith(("_UNIT", "_MAX"))},
    "SAMPLES": canvas.SAMPLES,
}


class Program(ShaderProgram):
    def __init__(self, fragment_files: tuple[str, ...], switches: tuple[str, ...] = ()) -> None:
        super().__init__(
            ("shading.glsl", "place.vert"), fragment_files, defines=_CONSTANTS | dict.fromkeys(switches, 1)
        )
        try:
            self._add_to_context()
        except RuntimeError as error:  # Its first argument is the log, and the next the whole source.
            raise BackendError(f"The OpenGL driver refused a shader: {error.args[0]}") from None

    def _load(self, names: tuple[str, ...]) -> str:
        """pyrender reads one file a stage, and GLSL has no way to include another."""
        lines = ["#version 420 core", *(f"#define {name} {value}" for name, value in self.defines.items())]
        folder = files(__package__) / "shaders"
        return "\n".join([*lines, *((folder / name).read_text() for name in ("blocks.glsl", *names))])

    def use(self) -> None:
        self._bind()

    def location(self, uniform: str) -> int:
        return gl.glGetUniformLocation(self._program_id, uniform)


def geom_program(kind: str, output: str) -> Program:
    """`kind` is a node's. `output` is "shaded", "unlit", "panes", "nearest_pane" or "samples"."""
    surface = "triangles.glsl" if kind == "mesh" else "solids.glsl"
    return Program((surface, "shading.glsl", "geom.frag"), (f"DRAWS_{kind.upper()}", f"FOR_{output.upper()}"))
