"""CUDA-OpenGL interop, against a mock driver whose prototypes come from the CUDA headers in Triton."""

import ctypes
import gc
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("triton")

import torch
import triton

from tests.support.backends import shared_backend
from tickcam.errors import BackendError, GpuMemoryError
from tickcam.render.gpu.interop import open_interop
from tickcam.render.mesh.pyrender.buffers import GlBuffer, Span
from tickcam.render.mesh.pyrender.context import gl

# Handles lie above 32 bits, so that one that is passed as an int is noticed.
CONTEXT, STREAM, RESOURCES = 1 << 40, 2 << 40, 3 << 40
GPU = 3
SUCCESS, INVALID_VALUE, OUT_OF_MEMORY = 0, 1, 2
READ_ONLY, WRITE_DISCARD = 1, 2
C_TYPES = {
    **dict.fromkeys(("int", "CUdevice"), ctypes.c_int),
    **dict.fromkeys(("unsigned int", "GLuint"), ctypes.c_uint),
    **dict.fromkeys(("CUcontext", "CUstream", "CUgraphicsResource"), ctypes.c_void_p),
    "CUdeviceptr": ctypes.c_ulonglong,
    "size_t": ctypes.c_size_t,
}
MAPPING = ["cuGraphicsMapResources", "cuGraphicsResourceGetMappedPointer"]
UNMAPPING = ["cuGraphicsUnmapResources", "cuCtxPopCurrent"]


class MockDriver:
    """The device's memory is the host's. A call that CUDA would refuse returns an error."""

    def __init__(self):
        folder = Path(triton.__file__).parent / "backends/nvidia/include"
        self.header = (folder / "cuda.h").read_text() + (folder / "cudaGL.h").read_text()
        self.calls = []
        self.failures = {}
        self.contexts = []
        self.registered = {}
        self.mapped = {}
        self.callbacks = []

    def __getitem__(self, symbol):
        name = symbol.removesuffix("_v2")
        assert (f"{name}_v2" in self.header) == (symbol != name)
        parameters = re.search(rf"CUresult CUDAAPI {name}\((.*)\);", self.header)[1]
        found = re.findall(r"(\w[\w ]*?) (\*?)\w+(?:,|$)", parameters)
        types = [ctypes.POINTER(C_TYPES[kind]) if star else C_TYPES[kind] for kind, star in found]

        def call(*arguments):
            self.calls.append(name)
            if name.startswith(("cuGraphics", "cuMemcpy")) and self.contexts != [CONTEXT]:
                return INVALID_VALUE
            return self.failures.pop(name, None) or (
                SUCCESS if getattr(self, name)(*arguments) else INVALID_VALUE
            )

        self.callbacks.append(ctypes.CFUNCTYPE(ctypes.c_int, *types)(call))
        return ctypes.cast(self.callbacks[-1], ctypes.CFUNCTYPE(ctypes.c_int))

    def cuInit(self, flags):
        return flags == 0

    def cuDeviceGet(self, device, ordinal):
        device[0] = 100 + ordinal
        return True

    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = CONTEXT
        return device == 100 + GPU

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)
        return True

    def cuCtxPopCurrent(self, _):
        return self.contexts.pop() == CONTEXT

    def cuGraphicsGLRegisterBuffer(self, resource, name, flags):
        resource[0] = RESOURCES + name
        self.registered[resource[0]] = flags
        return gl.glIsBuffer(name)

    def cuGraphicsUnregisterResource(self, resource):
        return self.registered.pop(resource) and not self.mapped and gl.glIsBuffer(resource - RESOURCES)

    def cuGraphicsMapResources(self, count, resources, stream):
        gl.glBindBuffer(gl.GL_ARRAY_BUFFER, resources[0] - RESOURCES)
        access = {READ_ONLY: gl.GL_READ_ONLY, WRITE_DISCARD: gl.GL_WRITE_ONLY}[self.registered[resources[0]]]
        self.mapped[resources[0]] = gl.glMapBuffer(gl.GL_ARRAY_BUFFER, access)
        return (count, stream) == (1, STREAM)

    def cuGraphicsResourceGetMappedPointer(self, address, _size, resource):
        address[0] = self.mapped[resource]
        return True

    def cuMemcpyDtoDAsync(self, destination, source, size, stream):
        ctypes.memmove(destination, source, size)
        return self.mapped and stream == STREAM

    def cuGraphicsUnmapResources(self, count, resources, stream):
        del self.mapped[resources[0]]
        return gl.glUnmapBuffer(gl.GL_ARRAY_BUFFER) and (count, stream) == (1, STREAM)


@pytest.fixture
def context():
    context = shared_backend("mesh", "pyrender").context
    with context.current():
        yield context
        gc.collect()
        context.delete_unused()


@pytest.fixture
def driver():
    return MockDriver()


@pytest.fixture
def interop(driver, context, monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_stream", {GPU: SimpleNamespace(cuda_stream=STREAM)}.get)
    with monkeypatch.context() as patch:
        patch.setattr(ctypes, "CDLL", {"libcuda.so.1": driver}.get)
        interop = open_interop(torch.device("cuda", GPU))
    driver.calls.clear()
    return interop


def filled(context):
    buffer = GlBuffer(context, 256)
    buffer.replace(np.arange(256, dtype=np.uint8))
    return buffer


def test_a_buffer_is_registered_once_and_mapped_once_for_all_its_copies(interop, driver, context):
    buffer = filled(context)
    for registering in (["cuGraphicsGLRegisterBuffer"], []):
        driver.calls.clear()
        first, second = torch.zeros(3, dtype=torch.uint8), torch.zeros(2, dtype=torch.uint8)
        interop.read(buffer, [(Span(1, 3), first), (Span(200, 2), second)])
        assert (first.tolist(), second.tolist()) == ([1, 2, 3], [200, 201])
        copies = ["cuMemcpyDtoDAsync"] * 2
        assert driver.calls == ["cuCtxPushCurrent", *registering, *MAPPING, *copies, *UNMAPPING]
    del buffer
    context.delete_unused()
    assert not driver.registered and not driver.contexts


def test_a_tensor_is_written_to_its_place_in_a_buffer(interop, driver, context):
    buffer = GlBuffer(context, 256)
    interop.write(buffer, [(Span(16, 8), torch.tensor([1.5, -2.0]))])
    values = np.zeros(2, np.float32)
    buffer.read(Span(16, 8), values.ctypes.data)
    assert values.tolist() == [1.5, -2.0]
    assert list(driver.registered.values()) == [WRITE_DISCARD]


@pytest.mark.parametrize("call", ["cuGraphicsGLRegisterBuffer", *MAPPING, "cuMemcpyDtoDAsync"])
@pytest.mark.parametrize(("status", "error"), [(OUT_OF_MEMORY, GpuMemoryError), (999, BackendError)])
def test_a_failure_leaves_nothing_mapped_and_the_next_copy_works(
    interop, driver, context, call, status, error
):
    buffer = filled(context)
    tensor = torch.zeros(2, dtype=torch.uint8)
    driver.failures[call] = status
    with pytest.raises(error, match="no room" if error is GpuMemoryError else f"{call}.* error 999"):
        interop.read(buffer, [(Span(7, 2), tensor)])
    assert not driver.mapped and not driver.contexts
    interop.read(buffer, [(Span(7, 2), tensor)])
    assert tensor.tolist() == [7, 8]
