"""A GPU that does no work, on which all that is left to measure is the host's.

Triton's own launch path runs, and compiles each kernel for a real architecture. Only the driver is replaced.
"""

import contextlib
import types
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from tickcam.render.gpu.device import Device

_SHARED_MEMORY_BYTES = 163 << 10  # An A100's.


class StubDevice(Device):
    """Its tensors hold garbage."""

    def __init__(self) -> None:
        super().__init__("cpu")
        self.compiled: dict[str, list[Any]] = {}  # By a kernel's name, each variant that was launched.

    def zeros(self, shape: int | tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
        self.counts["launch"] += 1
        return self.empty(shape, dtype)

    def upload(self, destination: torch.Tensor, source: torch.Tensor) -> None:
        self.counts["upload"] += 1

    def download(self, tensor: torch.Tensor) -> np.ndarray:
        self.counts.update(("download", "wait"))
        return tensor.numpy()

    def run_kernel(self, kernel: Any, grid: tuple[int, ...], arguments: tuple, options: dict) -> None:
        compiled = super().run_kernel(kernel, grid, arguments, options)
        variants = self.compiled.setdefault(f"{kernel.fn.__module__}.{kernel.__name__}", [])
        if compiled not in variants:
            variants.append(compiled)


def _nothing(*_: Any) -> None:
    pass


@contextlib.contextmanager
def stub_device(capability: int = 90) -> Iterator[StubDevice]:
    """Yield a device whose kernels are compiled for sm_`capability`, and never run."""
    utils = types.SimpleNamespace(
        get_device_properties=lambda _: {"max_shared_mem": _SHARED_MEMORY_BYTES},
        load_binary=lambda *_: (None, None, 0, 0, 1024),
    )
    driver = types.SimpleNamespace(
        get_current_device=lambda: capability,  # Triton keeps its compiled kernels by device.
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", capability, 32),
        launcher_cls=lambda *_: _nothing,
        utils=utils,
    )
    with mock.patch.object(triton.runtime.driver, "_active", driver):
        yield StubDevice()
