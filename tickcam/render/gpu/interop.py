"""Copies between OpenGL's buffers and torch's tensors: by CUDA's driver API, or else through the host."""

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Iterator, Sequence
from ctypes import POINTER, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any, Protocol

import torch

from tickcam.errors import BackendError, GpuMemoryError
from tickcam.render.mesh.pyrender.buffers import GlBuffer, Span

# From NVIDIA's cuda.h and cudaGL.h. Each returns a CUresult, and a CUdeviceptr has 64 bits.
_ARGUMENTS: dict[str, tuple[Any, ...]] = {
    "cuInit": (c_uint,),
    "cuDeviceGet": (POINTER(c_int), c_int),
    "cuDevicePrimaryCtxRetain": (POINTER(c_void_p), c_int),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxPopCurrent_v2": (POINTER(c_void_p),),
    "cuGraphicsGLRegisterBuffer": (POINTER(c_void_p), c_uint, c_uint),
    "cuGraphicsUnregisterResource": (c_void_p,),
    "cuGraphicsMapResources": (c_uint, POINTER(c_void_p), c_void_p),
    "cuGraphicsUnmapResources": (c_uint, POINTER(c_void_p), c_void_p),
    "cuGraphicsResourceGetMappedPointer_v2": (POINTER(c_uint64), POINTER(c_size_t), c_void_p),
    "cuMemcpyDtoDAsync_v2": (c_uint64, c_uint64, c_size_t, c_void_p),
}
_ERROR_OUT_OF_MEMORY = 2
_REGISTER_READ_ONLY, _REGISTER_WRITE_DISCARD = 1, 2

# Contiguous tensors, each with its place in a buffer.
Copies = Sequence[tuple[Span, torch.Tensor]]


class Interop(Protocol):
    """OpenGL's context must be current. A buffer is only ever read, or only ever written."""

    def read(self, buffer: GlBuffer, copies: Copies) -> None: ...

    def write(self, buffer: GlBuffer, copies: Copies) -> None: ...


def open_interop(device: torch.device) -> Interop:
    if device.type != "cuda":
        return HostInterop()
    index = torch.cuda.current_device() if device.index is None else device.index
    return CudaInterop(ctypes.CDLL("libcuda.so.1"), index)


class HostInterop:
    """For tensors in the host's memory."""

    def read(self, buffer: GlBuffer, copies: Copies) -> None:
        for span, tensor in copies:
            buffer.read(span, tensor.data_ptr())

    def write(self, buffer: GlBuffer, copies: Copies) -> None:
        for span, tensor in copies:
            buffer.write(span, tensor.data_ptr())


class CudaInterop:
    """Queues the copies on torch's current stream, and never waits for them.

    Mapping a buffer puts the stream after OpenGL's earlier work, and unmapping puts OpenGL after the stream.
    """

    def __init__(self, driver: ctypes.CDLL, index: int) -> None:
        self._functions = {name: driver[name] for name in _ARGUMENTS}
        for name, function in self._functions.items():
            function.argtypes = _ARGUMENTS[name]
        self._index = index
        self._resources = weakref.WeakKeyDictionary[GlBuffer, c_void_p]()
        device = c_int()
        self._context = c_void_p()  # The primary context, which is torch's. It lasts as long as the process.
        self._call("cuInit", 0)
        self._call("cuDeviceGet", device, index)
        self._call("cuDevicePrimaryCtxRetain", self._context, device)

    def read(self, buffer: GlBuffer, copies: Copies) -> None:
        with self._mapped(buffer, _REGISTER_READ_ONLY) as (address, stream):
            for span, tensor in copies:
                self._call("cuMemcpyDtoDAsync_v2", tensor.data_ptr(), address + span.start, span.size, stream)

    def write(self, buffer: GlBuffer, copies: Copies) -> None:
        with self._mapped(buffer, _REGISTER_WRITE_DISCARD) as (address, stream):
            for span, tensor in copies:
                self._call("cuMemcpyDtoDAsync_v2", address + span.start, tensor.data_ptr(), span.size, stream)

    @contextlib.contextmanager
    def _mapped(self, buffer: GlBuffer, flags: int) -> Iterator[tuple[int, int]]:
        """Yield the buffer's address on the device, and the stream."""
        stream = torch.cuda.current_stream(self._index).cuda_stream
        with self._current():
            resource = self._resources.get(buffer) or self._register(buffer, flags)
            self._call("cuGraphicsMapResources", 1, resource, stream)
            try:
                address = c_uint64()
                self._call("cuGraphicsResourceGetMappedPointer_v2", address, c_size_t(), resource)
                yield address.value, stream
            finally:
                self._call("cuGraphicsUnmapResources", 1, resource, stream)

    @contextlib.contextmanager
    def _current(self) -> Iterator[None]:
        """torch makes its context current on a thread only when that thread first needs it."""
        self._call("cuCtxPushCurrent_v2", self._context)
        try:
            yield
        finally:
            self._call("cuCtxPopCurrent_v2", c_void_p())

    def _register(self, buffer: GlBuffer, flags: int) -> c_void_p:
        resource = c_void_p()
        self._call("cuGraphicsGLRegisterBuffer", resource, buffer.name, flags)
        self._resources[buffer] = resource
        buffer.cleanups.append(functools.partial(self._unregister, resource))
        return resource

    def _unregister(self, resource: c_void_p) -> None:
        with self._current():
            self._call("cuGraphicsUnregisterResource", resource)

    def _call(self, name: str, *arguments: Any) -> None:
        """ctypes passes an argument by reference where the function takes a pointer to it."""
        status = self._functions[name](*arguments)
        if status == _ERROR_OUT_OF_MEMORY:
            raise GpuMemoryError(
                "The GPU has no room to share OpenGL's images with CUDA. Run fewer workers on it."
            )
        if status:
            raise BackendError(
                f"{name} failed with CUDA error {status}, so OpenGL cannot share its images with CUDA. "
                'Both must run on one GPU, with NVIDIA\'s drivers. Otherwise choose mesh="cpu".'
            )
