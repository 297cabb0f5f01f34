"""Lists CUDA devices and picks this process's GPU, through ctypes so that no large library is imported."""

import ctypes
import glob
from dataclasses import dataclass
from typing import Any

from tickcam.errors import BackendError
from tickcam.render.egl import EglDevice, egl_devices

_DEVICE_FILES = (
    "/dev/nvidia[0-9]*",
    "/dev/nvhost-gpu",  # A Jetson's, under its older and its newer name.
    "/dev/nvgpu/igpu[0-9]*",
    "/dev/dri/renderD*",  # Any DRM render node.
    "/dev/dxg",  # WSL's GPU.
)
_CUDA_ERROR_STUB_LIBRARY, _CUDA_ERROR_NO_DEVICE = 34, 100


@dataclass(frozen=True, kw_only=True)
class CudaDevice:
    name: str
    uuid: str  # 32 hexadecimal digits.
    memory_bytes: int


def may_have_gpu() -> bool:
    """Return False where there is surely no GPU, without loading a driver."""
    return any(glob.glob(pattern) for pattern in _DEVICE_FILES)


def _cuda_driver() -> Any:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None


def cuda_devices() -> list[CudaDevice] | None:
    """Return the GPUs that `CUDA_VISIBLE_DEVICES` leaves, in CUDA's order; None where there is no driver."""
    driver = _cuda_driver()
    status = driver.cuInit(0) if driver else _CUDA_ERROR_STUB_LIBRARY
    if status == _CUDA_ERROR_STUB_LIBRARY:
        return None
    if status == _CUDA_ERROR_NO_DEVICE:
        return []
    _check_cuda_status(status)
    count = ctypes.c_int()
    devices = []
    _check_cuda_status(driver.cuDeviceGetCount(ctypes.pointer(count)))
    for number in range(count.value):
        device = ctypes.c_int()
        memory = ctypes.c_size_t()
        name = ctypes.create_string_buffer(256)
        uuid = ctypes.create_string_buffer(16)
        _check_cuda_status(driver.cuDeviceGet(ctypes.pointer(device), number))
        _check_cuda_status(driver.cuDeviceGetName(name, len(name), device))
        _check_cuda_status(driver.cuDeviceGetUuid(uuid, device))
        _check_cuda_status(driver.cuDeviceTotalMem_v2(ctypes.pointer(memory), device))
        model = name.value.decode(errors="replace")
        devices.append(CudaDevice(name=model, uuid=uuid.raw.hex(), memory_bytes=memory.value))
    return devices


def _check_cuda_status(status: int) -> None:
    if status:
        raise BackendError(
            f"NVIDIA's driver failed with CUDA error {status}. See whether `nvidia-smi` works."
        )


def check_gpu_index(gpu_index: int, count: int) -> None:
    if not 0 <= gpu_index < count:
        raise BackendError(
            f"There is no GPU {gpu_index}: CUDA gives this process {count}, numbered from 0. "
            "See `nvidia-smi` and CUDA_VISIBLE_DEVICES."
        )


def egl_device(gpu_index: int = 0) -> EglDevice:
    """Return the EGL device that is this one of CUDA's. If CUDA has none, another maker's GPU, or software.

    EGL has an order of its own, and lists the GPUs that `CUDA_VISIBLE_DEVICES` hides as well.
    """
    egl = egl_devices()
    cuda = cuda_devices()
    if cuda or gpu_index:
        check_gpu_index(gpu_index, len(cuda or ()))
        assert cuda
        gpu = cuda[gpu_index]
        same = [device for device in egl if device.uuid == gpu.uuid]
        same += [device for device in egl if device.uuid is None and device.cuda_number == gpu_index]
        if not same:
            raise BackendError(
                f"None of EGL's {len(egl)} devices is this worker's GPU, {gpu.name}. Install NVIDIA's "
                "OpenGL driver; in a container, add `graphics` to NVIDIA_DRIVER_CAPABILITIES."
            )
        return same[0]
    allowed = [device for device in egl if cuda is None or not device.is_nvidia]
    if not allowed:
        raise BackendError("EGL has no device for this worker. Install a GPU's OpenGL driver, or Mesa's.")
    return min(allowed, key=lambda device: device.is_software)
