"""The framebuffers that passes draw into, and their readback to NumPy."""

import functools
from typing import NamedTuple

import numpy as np

from tickcam.errors import BackendError
from tickcam.render.mesh.pyrender.context import GlContext, gl
from tickcam.render.mesh.pyrender.programs import FIRST_INPUT_UNIT, SAMPLES

# The colour attachments of `GlFramebuffers.surfaces`.
COLOR, DEPTH, OBJECTS = range(3)
# Those of `GlFramebuffers.resolved`.
RESOLVED_BYTES, RESOLVED_FLOAT = range(2)


class ReadbackFormat(NamedTuple):
    channels: tuple[int, ...]
    dtype: type
    gl_format: int
    gl_type: int


RGB8 = ReadbackFormat((3,), np.uint8, gl.GL_RGB, gl.GL_UNSIGNED_BYTE)
RGBA8 = ReadbackFormat((4,), np.uint8, gl.GL_RGBA, gl.GL_UNSIGNED_BYTE)
FLOAT32 = ReadbackFormat((), np.float32, gl.GL_RED, gl.GL_FLOAT)
INT32 = ReadbackFormat((), np.int32, gl.GL_RED_INTEGER, gl.GL_INT)


class GlAttachment:
    """A texture that one pass draws into, and a later one may read."""

    def __init__(
        self, context: GlContext, size: tuple[int, int], storage: int, is_multisampled: bool = False
    ) -> None:
        self._target = gl.GL_TEXTURE_2D_MULTISAMPLE if is_multisampled else gl.GL_TEXTURE_2D
        gl.glActiveTexture(gl.GL_TEXTURE0 + FIRST_INPUT_UNIT)
        self.name = context.new_texture(self, self._target)
        if is_multisampled:
            gl.glTexImage2DMultisample(self._target, SAMPLES, storage, *size, True)
        else:
            gl.glTexStorage2D(self._target, 1, storage, *size)
            for kind in (gl.GL_TEXTURE_MIN_FILTER, gl.GL_TEXTURE_MAG_FILTER):
                gl.glTexParameteri(self._target, kind, gl.GL_NEAREST)

    def bind(self, unit: int) -> None:
        gl.glActiveTexture(gl.GL_TEXTURE0 + unit)
        gl.glBindTexture(self._target, self.name)


class GlFramebuffer:
    """A shader's output n goes to colour attachment n."""

    def __init__(self, context: GlContext, *colors: GlAttachment, z_buffer: GlAttachment | None = None):
        self.colors = colors
        self.z_buffer = z_buffer
        self._name = name = int(gl.glGenFramebuffers(1))
        context.delete_with(self, lambda: gl.glDeleteFramebuffers(1, [name]))
        self.bind()
        for number, color in enumerate(colors):
            gl.glFramebufferTexture(gl.GL_FRAMEBUFFER, gl.GL_COLOR_ATTACHMENT0 + number, color.name, 0)
        if z_buffer:
            gl.glFramebufferTexture(gl.GL_FRAMEBUFFER, gl.GL_DEPTH_ATTACHMENT, z_buffer.name, 0)
        gl.glDrawBuffers(len(colors), [gl.GL_COLOR_ATTACHMENT0 + number for number in range(len(colors))])
        status = gl.glCheckFramebufferStatus(gl.GL_FRAMEBUFFER)
        if status != gl.GL_FRAMEBUFFER_COMPLETE:
            raise BackendError(f"{context.renderer} cannot draw into float images (status {status:#x}).")

    def bind(self) -> None:
        gl.glBindFramebuffer(gl.GL_FRAMEBUFFER, self._name)

    def clear(self, *values: float | tuple[float, ...]) -> None:
        """Bind the framebuffer and fill its colour attachments. One of integers takes an int."""
        self.bind()
        for number, value in enumerate(values):
            if isinstance(value, int):
                gl.glClearBufferiv(gl.GL_COLOR, number, np.full(4, value, np.int32))
            else:
                gl.glClearBufferfv(gl.GL_COLOR, number, np.full(4, value, np.float32))

    def read(self, attachment: int, rect: tuple[int, int, int, int], readback: ReadbackFormat) -> np.ndarray:
        """Return a rectangle of a colour attachment. The framebuffer must be bound."""
        pixels: np.ndarray = np.empty((rect[3], rect[2], *readback.channels), readback.dtype)
        gl.glReadBuffer(gl.GL_COLOR_ATTACHMENT0 + attachment)
        gl.glReadPixels(*rect, readback.gl_format, readback.gl_type, pixels)
        return pixels


class GlFramebuffers:
    """The framebuffers for images up to one size. Each is created when a pass first needs it."""

    def __init__(self, context: GlContext, width: int, height: int) -> None:
        self.width, self.height = width, height
        self._context = context

    @functools.cached_property
    def surfaces(self) -> GlFramebuffer:
        """Colour, depth in metres, and objects."""
        colors = map(self._attachment, (gl.GL_RGBA8, gl.GL_R32F, gl.GL_R32I))
        return GlFramebuffer(self._context, *colors, z_buffer=self._attachment(gl.GL_DEPTH_COMPONENT32F))

    @functools.cached_property
    def samples(self) -> GlFramebuffer:
        """The object at each sample, as a float, since not every driver multisamples integers."""
        objects = self._attachment(gl.GL_R32F, is_multisampled=True)
        z_buffer = self._attachment(gl.GL_DEPTH_COMPONENT32F, is_multisampled=True)
        return GlFramebuffer(self._context, objects, z_buffer=z_buffer)

    @functools.cached_property
    def glass(self) -> GlFramebuffer:
        """Glass blended with the near surfaces on top, and with the far ones on top."""
        colors = map(self._attachment, (gl.GL_RGBA32F, gl.GL_RGBA32F))
        return GlFramebuffer(self._context, *colors, z_buffer=self.surfaces.z_buffer)

    @functools.cached_property
    def resolved(self) -> GlFramebuffer:
        """The result of a full-screen pass over another framebuffer: four bytes and a float."""
        return GlFramebuffer(self._context, *map(self._attachment, (gl.GL_RGBA8, gl.GL_R32F)))

    def _attachment(self, storage: int, is_multisampled: bool = False) -> GlAttachment:
        return GlAttachment(self._context, (self.width, self.height), storage, is_multisampled)
