"""EGL's devices, and headless OpenGL contexts on them, through ctypes."""

import contextlib
import ctypes
import functools
import threading
import weakref
from collections.abc import Iterator
from ctypes import POINTER, c_char_p, c_int, c_ssize_t, c_uint, c_void_p
from dataclasses import dataclass
from typing import Any

from tickcam.errors import BackendError, GpuMemoryError

# From Khronos's egl.h and eglext.h.
_BAD_ALLOC, _NONE, _EXTENSIONS, _DRAW, _READ, _OPENGL_API = 0x3003, 0x3038, 0x3055, 0x3059, 0x305A, 0x30A2

_BAD_ACCESS = 0x3002

_PLATFORM_DEVICE, _CUDA_DEVICE_NV, _DEVICE_UUID, _RENDERER = 0x313F, 0x323A, 0x335C, 0x335F

_DRM_DEVICE_FILE = 0x3233

_SURFACE_TYPE, _PBUFFER_BIT, _RENDERABLE_TYPE, _OPENGL_BIT = 0x3033, 1, 0x3040, 8

_MAJOR_VERSION, _MINOR_VERSION, _PROFILE_MASK, _CORE_PROFILE_BIT = 0x3098, 0x30FB, 0x30FD, 1

_SIGNATURES: dict[str, tuple[Any, ...]] = {  # The result, then the arguments.
    "eglBindAPI": (c_uint, c_uint),
    "eglChooseConfig": (c_uint, c_void_p, POINTER(c_int), POINTER(c_void_p), c_int, POINTER(c_int)),
    "eglCreateContext": (c_void_p, c_void_p, c_void_p, c_void_p, POINTER(c_int)),
    "eglDestroyContext": (c_uint, c_void_p, c_void_p),
    "eglGetCurrentContext": (c_void_p,),
    "eglGetCurrentDisplay": (c_void_p,),
    "eglGetCurrentSurface": (c_void_p, c_int),
    "eglGetError": (c_int,),
    "eglGetPlatformDisplayEXT": (c_void_p, c_uint, c_void_p, c_void_p),
    "eglInitialize": (c_uint, c_void_p, c_void_p, c_void_p),
    "eglMakeCurrent": (c_uint, c_void_p, c_void_p, c_void_p, c_void_p),
    "eglQueryDeviceAttribEXT": (c_uint, c_void_p, c_int, POINTER(c_ssize_t)),
    "eglQueryDeviceBinaryEXT": (c_uint, c_void_p, c_int, c_int, c_void_p, POINTER(c_int)),
    "eglQueryDeviceStringEXT": (c_char_p, c_void_p, c_int),
    "eglQueryDevicesEXT": (c_uint, c_int, POINTER(c_void_p), POINTER(c_int)),
    "glGetString": (c_char_p, c_uint),
}

_GL_RENDERER, _GL_VERSION = 0x1F01, 0x1F02

_DEVICES_MAX = 256

_OPENGL_VERSION = (4, 3)

# Mesa falls back on these where a device has no driver of its own.
_SOFTWARE_RENDERERS = ("llvmpipe", "softpipe", "swrast", "swiftshader", "software")


@dataclass(frozen=True, kw_only=True)
class EglDevice:
    handle: int
    name: str
    is_software: bool = False
    is_nvidia: bool = False
    uuid: str | None = None  # 32 hexadecimal digits.
    cuda_number: int | None = None  # Among the GPUs that `CUDA_VISIBLE_DEVICES` leaves.


@functools.cache
def _function(name: str) -> Any:
    try:
        find = ctypes.CDLL("libEGL.so.1").eglGetProcAddress
    except OSError:
        raise BackendError("EGL is missing. On Debian or Ubuntu, run `apt install libegl1`.") from None
    find.restype = c_void_p
    if not (address := find(name.encode())):
        raise BackendError(f"EGL lacks {name}. Install a GPU's OpenGL driver, or Mesa's.")
    return ctypes.CFUNCTYPE(*_SIGNATURES[name])(address)


def _call_checked(name: str, *arguments: Any) -> Any:
    last_error = _function("eglGetError")  # Looking a function up clears the error, so it comes first.
    if result := _function(name)(*arguments):
        return result
    if (code := last_error()) == _BAD_ALLOC:
        raise GpuMemoryError("The GPU has no room for OpenGL. Run fewer workers on it.")
    if name == "eglMakeCurrent" and code == _BAD_ACCESS:
        raise BackendError(
            "EGL cannot draw on a thread where a GLX context is current, as that of `mujoco.Renderer` is by "
            "default. Set MUJOCO_GL=egl, or render on another thread or in worker processes."
        )
    needed = ".".join(map(str, _OPENGL_VERSION))
    raise BackendError(f"{name} failed with EGL error {code:#x}. It takes a driver for OpenGL {needed}.")


def egl_devices() -> list[EglDevice]:
    handles = (c_void_p * _DEVICES_MAX)()
    count = c_int()
    _function("eglQueryDevicesEXT")(_DEVICES_MAX, handles, ctypes.pointer(count))
    return [_describe_device(handle) for handle in handles[: count.value] if handle]


def _describe_device(handle: int) -> EglDevice:
    def text(name: int) -> str:
        return (_function("eglQueryDeviceStringEXT")(handle, name) or b"").decode(errors="replace")

    extensions = text(_EXTENSIONS).split()
    is_software = "EGL_MESA_device_software" in extensions
    is_nvidia = "EGL_NV_device_cuda" in extensions
    number = c_ssize_t()
    uuid = ctypes.create_string_buffer(16)
    has_number = is_nvidia and _function("eglQueryDeviceAttribEXT")(
        handle, _CUDA_DEVICE_NV, ctypes.pointer(number)
    )
    has_uuid = "EGL_EXT_device_persistent_id" in extensions and _function("eglQueryDeviceBinaryEXT")(
        handle, _DEVICE_UUID, len(uuid), uuid, ctypes.pointer(c_int())
    )
    return EglDevice(
        handle=handle,
        name=text(_RENDERER) or text(_DRM_DEVICE_FILE) or ("Mesa" if is_software else "unnamed"),
        is_software=is_software,
        is_nvidia=is_nvidia,
        uuid=uuid.raw.hex() if has_uuid else None,
        cuda_number=number.value if has_number else None,
    )


def _attributes(*values: int) -> Any:
    return (c_int * (len(values) + 1))(*values, _NONE)


class EglContext:
    """A headless OpenGL context. One thread at a time may use it, beside other libraries' contexts."""

    def __init__(self, device: EglDevice) -> None:
        # MuJoCo's renderer gets the same display, so it is never terminated.
        self._display = _call_checked("eglGetPlatformDisplayEXT", _PLATFORM_DEVICE, device.handle, None)
        _call_checked("eglInitialize", self._display, None, None)
        _call_checked("eglBindAPI", _OPENGL_API)
        config = c_void_p()
        wanted = _attributes(_SURFACE_TYPE, _PBUFFER_BIT, _RENDERABLE_TYPE, _OPENGL_BIT)
        _call_checked(
            "eglChooseConfig", self._display, wanted, ctypes.pointer(config), 1, ctypes.pointer(c_int())
        )
        major, minor = _OPENGL_VERSION
        version = _attributes(_MAJOR_VERSION, major, _MINOR_VERSION, minor, _PROFILE_MASK, _CORE_PROFILE_BIT)
        self._context = _call_checked("eglCreateContext", self._display, config, None, version)
        weakref.finalize(self, _function("eglDestroyContext"), self._display, self._context).atexit = False
        self._lock = threading.Lock()
        with self.current():
            self.renderer, self.driver = (
                _function("glGetString")(name).decode(errors="replace")
                for name in (_GL_RENDERER, _GL_VERSION)
            )
        self.is_software = any(word in self.renderer.lower() for word in _SOFTWARE_RENDERERS)

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Make the context current on this thread, and afterwards the one that was."""
        with self._lock:
            _call_checked("eglBindAPI", _OPENGL_API)
            display = _function("eglGetCurrentDisplay")() or self._display
            surfaces = [_function("eglGetCurrentSurface")(side) for side in (_DRAW, _READ)]
            context = _function("eglGetCurrentContext")()
            _call_checked("eglMakeCurrent", self._display, None, None, self._context)
            try:
                yield
            finally:
                if not _function("eglMakeCurrent")(display, *surfaces, context):
                    _function("eglMakeCurrent")(self._display, None, None, None)
