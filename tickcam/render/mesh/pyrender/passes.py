"""Draws a view in render passes: the opaque geoms, their edges, then the glass.

The viewport is always the whole image and the rectangle only a scissor, so no pixel depends on the rectangle.
"""

from typing import get_args

import numpy as np

from tickcam.render.backend import DEPTH_TIE, NOTHING, Edges, Glass, Layer, MeshImage, View
from tickcam.render.mesh.pyrender import programs
from tickcam.render.mesh.pyrender.context import GlContext, gl
from tickcam.render.mesh.pyrender.framebuffers import (
    COLOR,
    DEPTH,
    FLOAT32,
    INT32,
    OBJECTS,
    RESOLVED_BYTES,
    RESOLVED_FLOAT,
    RGB8,
    RGBA8,
    GlAttachment,
    GlFramebuffers,
)
from tickcam.render.mesh.pyrender.programs import SAMPLES, GeomKind, GlProgram, PassOutput, geom_program
from tickcam.render.mesh.pyrender.resources import GlEnvironmentMap, fullscreen_triangle, unit_box
from tickcam.render.mesh.pyrender.scene_tables import GlDrawList

_BLACK = (0.0, 0.0, 0.0, 1.0)


class GlRenderPasses:
    """The programs and framebuffers that all scenes share. The context must be current for every call."""

    def __init__(self, context: GlContext) -> None:
        self._context = context
        self._framebuffers = GlFramebuffers(context, 1, 1)
        # All are compiled here, so that a driver that refuses one does so before the worker reports ready.
        self._geom_programs = {
            (kind, output): geom_program(kind, output)
            for kind in get_args(GeomKind)
            for output in get_args(PassOutput)
        }
        self._sky_program = GlProgram(("shading.glsl", "sky.frag"))
        self._edges_program = GlProgram(("edges.frag",))
        self._glass_program = GlProgram(("glass.frag",))
        self._box = unit_box(context)
        self._environment = GlEnvironmentMap(context)
        self._screen = fullscreen_triangle(context)
        self._camera_buffer, self._geom_buffer = map(int, gl.glGenBuffers(2))
        for capability in (
            gl.GL_SCISSOR_TEST,
            gl.GL_DEPTH_TEST,
            gl.GL_CULL_FACE,
            gl.GL_TEXTURE_CUBE_MAP_SEAMLESS,
        ):
            gl.glEnable(capability)
        gl.glDisable(gl.GL_DITHER)
        gl.glFrontFace(gl.GL_CW)  # The image's top row is OpenGL's lowest, so that nothing needs flipping.
        gl.glDepthFunc(gl.GL_GREATER)  # Reversed Z: the z-buffer holds inverse depth in float32.
        gl.glClearDepth(0)
        gl.glPixelStorei(gl.GL_PACK_ALIGNMENT, 1)

    def draw(self, draw_list: GlDrawList, view: View) -> MeshImage:
        opaque = self.draw_opaque(draw_list, view)
        edges = self._edges_pass(draw_list, view) if view.color else None
        glass = self._glass_pass(draw_list, view) if draw_list.glass or draw_list.backs_of_planes else None
        return MeshImage(opaque=opaque, glass=glass, edges=edges)

    def draw_opaque(self, draw_list: GlDrawList, view: View) -> Layer:
        """Set up the view, and run only the first pass."""
        width, height = self._framebuffers.width, self._framebuffers.height
        if view.width > width or view.height > height:
            self._framebuffers = GlFramebuffers(
                self._context, max(view.width, width), max(view.height, height)
            )
        for buffer, blocks in ((self._geom_buffer, draw_list.geoms), (self._camera_buffer, draw_list.camera)):
            gl.glBindBuffer(gl.GL_UNIFORM_BUFFER, buffer)
            gl.glBufferData(gl.GL_UNIFORM_BUFFER, blocks.nbytes, blocks.view(np.uint8), gl.GL_STREAM_DRAW)
        gl.glBindBufferBase(gl.GL_UNIFORM_BUFFER, programs.CAMERA_BINDING, self._camera_buffer)
        gl.glViewport(0, 0, view.width, view.height)
        gl.glScissor(*view.rect)
        return self._opaque_pass(draw_list, view)

    def _opaque_pass(self, draw_list: GlDrawList, view: View) -> Layer:
        target = self._framebuffers.surfaces
        target.clear(_BLACK, np.inf, NOTHING)
        gl.glClear(gl.GL_DEPTH_BUFFER_BIT)
        if draw_list.sky and view.color:
            draw_list.sky.bind(programs.SKY_UNIT)
            self._draw_fullscreen(self._sky_program)
        self._draw_with_prepass(draw_list, draw_list.opaque, "unlit", "shaded" if view.color else "unlit")
        depth = target.read(DEPTH, view.rect, FLOAT32)
        objects = target.read(OBJECTS, view.rect, INT32)
        rgb = target.read(COLOR, view.rect, RGB8) if view.color else np.zeros((*depth.shape, 3), np.uint8)
        return Layer(rgb=rgb, depth=depth, objects=objects)

    def _edges_pass(self, draw_list: GlDrawList, view: View) -> Edges:
        """Multisample the objects alone: colour, depth and labels stay those of the pixel's centre."""
        targets = self._framebuffers
        targets.samples.clear(float(NOTHING))
        gl.glClear(gl.GL_DEPTH_BUFFER_BIT)
        self._draw_with_prepass(draw_list, draw_list.opaque, "samples", "samples")
        positions = [
            gl.glGetMultisamplefv(gl.GL_SAMPLE_POSITION, n, np.empty(2, np.float32)) for n in range(SAMPLES)
        ]
        targets.resolved.bind()
        program = self._edges_program
        program.use()
        gl.glUniform2fv(program.location("sample_positions"), SAMPLES, np.array(positions, np.float32))
        gl.glUniform4i(program.location("rect"), *view.rect)
        self._draw_fullscreen(program, targets.surfaces.colors[OBJECTS], *targets.samples.colors)
        shares = targets.resolved.read(RESOLVED_BYTES, view.rect, RGBA8).reshape(-1, 4)
        pixels = np.flatnonzero(shares.view(np.uint32))
        return Edges(pixels=pixels.astype(np.int32), shares=shares[pixels])

    def _glass_pass(self, draw_list: GlDrawList, view: View) -> Glass:
        """MuJoCo blends all glass twice, front to back and then back to front. One draw accumulates both."""
        targets = self._framebuffers
        targets.glass.clear(_BLACK, _BLACK)
        gl.glEnable(gl.GL_BLEND)
        gl.glDepthMask(False)
        gl.glBlendFuncSeparatei(0, gl.GL_DST_ALPHA, gl.GL_ONE, gl.GL_ZERO, gl.GL_ONE_MINUS_SRC_ALPHA)
        gl.glBlendFunci(1, gl.GL_ONE, gl.GL_ONE_MINUS_SRC_ALPHA)
        try:
            self._draw_geoms(draw_list, draw_list.glass + draw_list.backs_of_planes, "glass", DEPTH_TIE)
        finally:
            gl.glDepthMask(True)
            gl.glDisable(gl.GL_BLEND)
        targets.resolved.bind()
        self._draw_fullscreen(self._glass_program, *targets.glass.colors)
        rgb = targets.resolved.read(RESOLVED_BYTES, view.rect, RGB8)
        alpha = targets.resolved.read(RESOLVED_FLOAT, view.rect, FLOAT32)

        # Drawn over the opaque surfaces, whose depth and object remain behind the back of a plane.
        targets.surfaces.bind()
        self._draw_with_prepass(draw_list, sorted(draw_list.glass), "nearest_glass", "nearest_glass")
        depth = targets.surfaces.read(DEPTH, view.rect, FLOAT32)
        objects = targets.surfaces.read(OBJECTS, view.rect, INT32)
        depth[alpha == 0] = np.inf
        objects[alpha == 0] = NOTHING
        return Glass(layer=Layer(rgb=rgb, depth=depth, objects=objects), alpha=alpha)

    def _draw_with_prepass(
        self, draw_list: GlDrawList, geoms: list[int], prepass: PassOutput, output: PassOutput
    ) -> None:
        """Fill the z-buffer and the depth image, then draw in order every geom that ties with them."""
        self._draw_geoms(draw_list, geoms, prepass, 1.0)
        gl.glDepthMask(False)
        gl.glColorMaski(DEPTH, False, False, False, False)
        try:
            self._draw_geoms(draw_list, geoms, output, DEPTH_TIE)
        finally:
            gl.glColorMaski(DEPTH, True, True, True, True)
            gl.glDepthMask(True)

    def _draw_geoms(self, draw_list: GlDrawList, geoms: list[int], output: PassOutput, bias: float) -> None:
        size = programs.GEOM.itemsize
        bound_kind = None
        for index in geoms:
            kind, mesh, texture, _ = draw_list.draw_calls[index]
            if kind != bound_kind:
                program = self._geom_programs[kind, output]
                program.use()
                gl.glUniform1f(program.location("depth_bias"), bias)
                bound_kind = kind
            if texture:
                texture.bind(programs.CUBE_UNIT if texture.is_cube else programs.TEXTURE_2D_UNIT)
            if index in draw_list.reflections and output in ("shaded", "glass"):
                self._environment.upload_and_bind(draw_list.reflections[index].environment)
            gl.glBindBufferRange(
                gl.GL_UNIFORM_BUFFER, programs.GEOM_BINDING, self._geom_buffer, index * size, size
            )
            geometry = mesh or (self._box if kind == "primitive" else self._screen)
            geometry.draw()

    def _draw_fullscreen(self, program: GlProgram, *inputs: GlAttachment) -> None:
        """Run a program on every pixel, with no depth test."""
        for number, attachment in enumerate(inputs):
            attachment.bind(programs.FIRST_INPUT_UNIT + number)
        program.use()
        gl.glDisable(gl.GL_DEPTH_TEST)
        self._screen.draw()
        gl.glEnable(gl.GL_DEPTH_TEST)
