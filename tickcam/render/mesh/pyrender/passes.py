"""Draws a view in passes: the opaque geoms, their edges, then the glass.

The viewport is always the whole image and the rectangle only a scissor, so no pixel depends on the rectangle.
"""

import numpy as np

from tickcam.render.backend import DEPTH_TIE, NOTHING, Edges, Glass, Layer, MeshImage, View
from tickcam.render.mesh.pyrender import blocks
from tickcam.render.mesh.pyrender.canvas import BYTES, FLOAT, INTEGER, RGB, SAMPLES, Canvas, Image
from tickcam.render.mesh.pyrender.context import Context
from tickcam.render.mesh.pyrender.graph import Graph, Placed
from tickcam.render.mesh.pyrender.libraries import gl
from tickcam.render.mesh.pyrender.programs import Program, geom_program
from tickcam.render.mesh.pyrender.resources import unit_box, whole_screen

_CAMERA_BINDING, _GEOM_BINDING = 0, 1
_DEPTH_IMAGE = 1  # Its place among the images of `Canvas.surfaces`.
_BLACK = (0.0, 0.0, 0.0, 1.0)
_KINDS = ("mesh", "solid", "plane")
_OUTPUTS = ("shaded", "unlit", "samples", "panes", "nearest_pane")


class Passes:
    """What all scenes of a context share. The context must be current for every call."""

    def __init__(self, context: Context) -> None:
        self._context, self._canvas = context, Canvas(context, 1, 1)
        # All are compiled here, so that a driver that refuses one does so before the worker reports ready.
        self._programs = {
            (kind, output): geom_program(kind, output) for kind in _KINDS for output in _OUTPUTS
        }
        self._sky = Program(("shading.glsl", "sky.frag"))
        self._edges, self._glass = Program(("edges.frag",)), Program(("glass.frag",))
        self._box, self._screen = unit_box(context), whole_screen(context)
        self._camera_buffer, self._geom_buffer = map(int, gl.glGenBuffers(2))
        for ability in (
            gl.GL_SCISSOR_TEST,
            gl.GL_DEPTH_TEST,
            gl.GL_CULL_FACE,
            gl.GL_TEXTURE_CUBE_MAP_SEAMLESS,
        ):
            gl.glEnable(ability)
        gl.glDisable(gl.GL_DITHER)
        gl.glFrontFace(gl.GL_CW)  # The image's top row is OpenGL's lowest, so that nothing needs flipping.
        gl.glDepthFunc(gl.GL_GREATER)  # The z-buffer holds inverse depth in float32.
        gl.glClearDepth(0)
        gl.glPixelStorei(gl.GL_PACK_ALIGNMENT, 1)

    def draw(self, graph: Graph, view: View) -> MeshImage:
        if view.width > self._canvas.width or view.height > self._canvas.height:
            size = max(view.width, self._canvas.width), max(view.height, self._canvas.height)
            self._canvas = Canvas(self._context, *size)
        placed = graph.place(view)
        for buffer, rows in ((self._geom_buffer, graph.geoms), (self._camera_buffer, graph.camera)):
            gl.glBindBuffer(gl.GL_UNIFORM_BUFFER, buffer)
            gl.glBufferData(gl.GL_UNIFORM_BUFFER, rows.nbytes, rows.view(np.uint8), gl.GL_STREAM_DRAW)
        gl.glBindBufferBase(gl.GL_UNIFORM_BUFFER, _CAMERA_BINDING, self._camera_buffer)
        gl.glViewport(0, 0, view.width, view.height)
        gl.glScissor(*view.rect)
        opaque = self._draw_opaque(graph, view, placed.opaque)
        edges = self._draw_edges(graph, view, placed.opaque) if view.color else None
        glass = self._draw_glass(graph, view, placed) if placed.glass or placed.tints else None
        return MeshImage(opaque=opaque, glass=glass, edges=edges)

    def _draw_geoms(self, graph: Graph, rows: list[int], output: str, depth_bias: float) -> None:
        size, kind_in_use = blocks.GEOM.itemsize, None
        for row in rows:
            kind, mesh, texture = graph.nodes[row]
            if kind != kind_in_use:
                program = self._programs[kind, output]
                program.use()
                gl.glUniform1f(program.location("depth_bias"), depth_bias)
                kind_in_use = kind
            if texture:
                texture.bind(blocks.CUBE_UNIT if texture.is_cube else blocks.FLAT_UNIT)
            gl.glBindBufferRange(gl.GL_UNIFORM_BUFFER, _GEOM_BINDING, self._geom_buffer, row * size, size)
            (mesh or (self._box if kind == "solid" else self._screen)).draw()

    def _draw_nearest(self, graph: Graph, rows: list[int], prepass: str, output: str) -> None:
        """Fill the z-buffer and the depth image, then draw in order every geom that ties with them."""
        self._draw_geoms(graph, rows, prepass, 1.0)
        gl.glDepthMask(False)
        gl.glColorMaski(_DEPTH_IMAGE, False, False, False, False)
        try:
            self._draw_geoms(graph, rows, output, DEPTH_TIE)
        finally:
            gl.glColorMaski(_DEPTH_IMAGE, True, True, True, True)
            gl.glDepthMask(True)

    def _fill(self, program: Program, *sources: Image) -> None:
        """Run a program on every pixel, whatever the z-buffer holds."""
        for number, image in enumerate(sources):
            image.bind(blocks.FIRST_UNIT + number)
        program.use()
        gl.glDisable(gl.GL_DEPTH_TEST)
        self._screen.draw()
        gl.glEnable(gl.GL_DEPTH_TEST)

    def _draw_opaque(self, graph: Graph, view: View, rows: list[int]) -> Layer:
        target = self._canvas.surfaces
        target.clear(_BLACK, np.inf, NOTHING)
        gl.glClear(gl.GL_DEPTH_BUFFER_BIT)
        if graph.sky and view.color:
            graph.sky.bind(blocks.SKY_UNIT)
            self._fill(self._sky)
        self._draw_nearest(graph, rows, "unlit", "shaded" if view.color else "unlit")
        depth, objects = target.read(1, view.rect, FLOAT), target.read(2, view.rect, INTEGER)
        rgb = target.read(0, view.rect, RGB) if view.color else np.zeros((*depth.shape, 3), np.uint8)
        return Layer(rgb=rgb, depth=depth, objects=objects)

    def _draw_edges(self, graph: Graph, view: View, rows: list[int]) -> Edges:
        """Multisample the objects alone: colour, depth and labels stay those of the pixel's centre."""
        canvas = self._canvas
        canvas.samples.clear(float(NOTHING))
        gl.glClear(gl.GL_DEPTH_BUFFER_BIT)
        self._draw_nearest(graph, rows, "samples", "samples")
        places = [
            gl.glGetMultisamplefv(gl.GL_SAMPLE_POSITION, n, np.empty(2, np.float32)) for n in range(SAMPLES)
        ]
        canvas.resolved.bind()
        self._edges.use()
        gl.glUniform2fv(self._edges.location("sample_places"), SAMPLES, np.array(places, np.float32))
        gl.glUniform4i(self._edges.location("rect"), *view.rect)
        self._fill(self._edges, canvas.surfaces.images[2], canvas.samples.images[0])
        shares = canvas.resolved.read(0, view.rect, BYTES).reshape(-1, 4)
        pixels = np.flatnonzero(shares.view(np.uint32))
        return Edges(pixels=pixels.astype(np.int32), shares=shares[pixels])

    def _draw_glass(self, graph: Graph, view: View, placed: Placed) -> Glass:
        """MuJoCo blends all glass twice, front to back and then back to front. Both sums are made at once."""
        canvas = self._canvas
        canvas.panes.clear(_BLACK, _BLACK)
        gl.glEnable(gl.GL_BLEND)
        gl.glDepthMask(False)
        gl.glBlendFuncSeparatei(0, gl.GL_DST_ALPHA, gl.GL_ONE, gl.GL_ZERO, gl.GL_ONE_MINUS_SRC_ALPHA)
        gl.glBlendFunci(1, gl.GL_ONE, gl.GL_ONE_MINUS_SRC_ALPHA)
        try:
            self._draw_geoms(graph, placed.glass + placed.tints, "panes", DEPTH_TIE)
        finally:
            gl.glDepthMask(True)
            gl.glDisable(gl.GL_BLEND)
        canvas.resolved.bind()
        self._fill(self._glass, *canvas.panes.images)
        rgb, alpha = canvas.resolved.read(0, view.rect, RGB), canvas.resolved.read(1, view.rect, FLOAT)

        # Drawn over the opaque surfaces, whose depth and object remain where there is only a tint.
        canvas.surfaces.bind()
        self._draw_nearest(graph, sorted(placed.glass), "nearest_pane", "nearest_pane")
        depth, objects = (
            canvas.surfaces.read(1, view.rect, FLOAT),
            canvas.surfaces.read(2, view.rect, INTEGER),
        )
        depth[alpha == 0], objects[alpha == 0] = np.inf, NOTHING
        return Glass(layer=Layer(rgb=rgb, depth=depth, objects=objects), alpha=alpha)
