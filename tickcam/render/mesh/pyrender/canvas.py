"""The images that passes draw into, and their way back to NumPy."""

import functools
from typing import NamedTuple

import numpy as np

from tickcam.errors import BackendError
from tickcam.render.mesh.pyrender import blocks
from tickcam.render.mesh.pyrender.context import Context
from tickcam.render.mesh.pyrender.libraries import gl

SAMPLES = 4  # Every driver has these.

Rect = tuple[int, int, int, int]


class Form(NamedTuple):
    """How an image is read back."""

    channels: tuple[int, ...]
    dtype: type
    gl_format: int
    gl_type: int


RGB = Form((3,), np.uint8, gl.GL_RGB, gl.GL_UNSIGNED_BYTE)
BYTES = Form((4,), np.uint8, gl.GL_RGBA, gl.GL_UNSIGNED_BYTE)
FLOAT = Form((), np.float32, gl.GL_RED, gl.GL_FLOAT)
INTEGER = Form((), np.int32, gl.GL_RED_INTEGER, gl.GL_INT)


class Image:
    def __init__(self, context: Context, side: tuple[int, int], storage: int, is_multisampled: bool = False):
        self._target = gl.GL_TEXTURE_2D_MULTISAMPLE if is_multisampled else gl.GL_TEXTURE_2D
        gl.glActiveTexture(gl.GL_TEXTURE0 + blocks.FIRST_UNIT)
        self.name = context.new_texture(self, self._target)
        if is_multisampled:
            gl.glTexImage2DMultisample(self._target, SAMPLES, storage, *side, True)
        else:
            gl.glTexStorage2D(self._target, 1, storage, *side)
            for kind in (gl.GL_TEXTURE_MIN_FILTER, gl.GL_TEXTURE_MAG_FILTER):
                gl.glTexParameteri(self._target, kind, gl.GL_NEAREST)

    def bind(self, unit: int) -> None:
        gl.glActiveTexture(gl.GL_TEXTURE0 + unit)
        gl.glBindTexture(self._target, self.name)


class Target:
    """A framebuffer. A shader's output n goes to image n."""

    def __init__(self, context: Context, *images: Image, z_buffer: Image | None = None) -> None:
        self.images, self.z_buffer = images, z_buffer
        self._name = name = int(gl.glGenFramebuffers(1))
        context.free_with(self, lambda: gl.glDeleteFramebuffers(1, [name]))
        self.bind()
        for number, image in enumerate(images):
            gl.glFramebufferTexture(gl.GL_FRAMEBUFFER, gl.GL_COLOR_ATTACHMENT0 + number, image.name, 0)
        if z_buffer:
            gl.glFramebufferTexture(gl.GL_FRAMEBUFFER, gl.GL_DEPTH_ATTACHMENT, z_buffer.name, 0)
        gl.glDrawBuffers(len(images), [gl.GL_COLOR_ATTACHMENT0 + number for number in range(len(images))])
        if (status := gl.glCheckFramebufferStatus(gl.GL_FRAMEBUFFER)) != gl.GL_FRAMEBUFFER_COMPLETE:
            raise BackendError(f"{context.renderer} cannot draw into float images (status {status:#x}).")

    def bind(self) -> None:
        gl.glBindFramebuffer(gl.GL_FRAMEBUFFER, self._name)

    def clear(self, *values: float | tuple[float, ...]) -> None:
        """Bind the target and fill its images. An int fills an image of integers."""
        self.bind()
        for number, value in enumerate(values):
            if isinstance(value, int):
                gl.glClearBufferiv(gl.GL_COLOR, number, np.full(4, value, np.int32))
            else:
                gl.glClearBufferfv(gl.GL_COLOR, number, np.full(4, value, np.float32))

    def read(self, number: int, rect: Rect, form: Form) -> np.ndarray:
        """Return a rectangle of an image. The target must be bound."""
        pixels: np.ndarray = np.empty((rect[3], rect[2], *form.channels), form.dtype)
        gl.glReadBuffer(gl.GL_COLOR_ATTACHMENT0 + number)
        gl.glReadPixels(*rect, form.gl_format, form.gl_type, pixels)
        return pixels


class Canvas:
    """The targets for images up to one size. Each is made when a pass first needs it."""

    def __init__(self, context: Context, width: int, height: int) -> None:
        self.width, self.height, self._context = width, height, context
        self._image = functools.partial(Image, context, (width, height))

    @functools.cached_property
    def surfaces(self) -> Target:
        """Colour, depth and objects."""
        images = map(self._image, (gl.GL_RGBA8, gl.GL_R32F, gl.GL_R32I))
        return Target(self._context, *images, z_buffer=self._image(gl.GL_DEPTH_COMPONENT32F))

    @functools.cached_property
    def samples(self) -> Target:
        """The object at each sample, as a float, since not every driver multisamples integers."""
        objects, z_buffer = (self._image(storage, True) for storage in (gl.GL_R32F, gl.GL_DEPTH_COMPONENT32F))
        return Target(self._context, objects, z_buffer=z_buffer)

    @functools.cached_property
    def panes(self) -> Target:
        """Glass summed with the near panes on top, and with the far ones on top."""
        images = map(self._image, (gl.GL_RGBA32F, gl.GL_RGBA32F))
        return Target(self._context, *images, z_buffer=self.surfaces.z_buffer)

    @functools.cached_property
    def resolved(self) -> Target:
        """What is worked out from other targets: four bytes and a float."""
        return Target(self._context, *map(self._image, (gl.GL_RGBA8, gl.GL_R32F)))
