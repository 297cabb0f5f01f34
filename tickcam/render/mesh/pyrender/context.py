"""The back end's OpenGL context: who may call it, what its errors mean, and when its memory is freed."""

import contextlib
import weakref
from collections import deque
from collections.abc import Callable, Iterator

from tickcam.errors import BackendError, GpuMemoryError
from tickcam.render import devices
from tickcam.render.mesh.pyrender.libraries import GLError, gl, platform


class Context:
    def __init__(self) -> None:
        self._egl = devices.EglContext(devices.egl_device())
        self.renderer = self._egl.renderer
        self._unowned: deque[Callable[[], None]] = deque()
        with self.current():
            if not platform.GetCurrentContext():
                raise BackendError(
                    "PyOpenGL is already loaded for another platform than EGL. Use worker processes, or set "
                    "PYOPENGL_PLATFORM=egl before anything imports it."
                )
            limits = gl.GL_MAX_TEXTURE_SIZE, gl.GL_MAX_CUBE_MAP_TEXTURE_SIZE
            self.side_max = int(min(gl.glGetIntegerv(limit) for limit in limits))

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """All calls to OpenGL happen inside this."""
        with self._egl.current():
            try:
                while self._unowned:
                    self._unowned.pop()()
                yield
                if code := gl.glGetError():  # In case PyOpenGL's own checks are switched off.
                    raise GLError(err=code)
            except GLError as error:
                if error.err == gl.GL_OUT_OF_MEMORY:
                    raise GpuMemoryError(
                        f"{self.renderer} is out of memory. Run fewer workers on it, use smaller textures "
                        'or images, or choose mesh="cpu".'
                    ) from None
                call = getattr(error.baseOperation, "__name__", "OpenGL")
                raise BackendError(
                    f"{call} failed with error {int(error.err):#x} on {self.renderer}."
                ) from None

    def free_with(self, owner: object, free: Callable[[], None]) -> None:
        """An owner may be dropped on any thread, so this waits until the context is next current."""
        weakref.finalize(owner, self._unowned.append, free).atexit = False

    def new_texture(self, owner: object, target: int) -> int:
        """Return a new texture, bound."""
        name = int(gl.glGenTextures(1))
        self.free_with(owner, lambda: gl.glDeleteTextures([name]))
        gl.glBindTexture(target, name)
        return name
