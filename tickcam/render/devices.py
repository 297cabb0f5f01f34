"""Lists CUDA devices and picks this process's GPU, through ctypes so that no large library is imported."""

import contextlib
import ctypes
import glob
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tickcam.errors import BackendError
from tickcam.render import egl

_DEVICE_FILES = (
    "/dev/nvidia[0-9]*",
    "/dev/nvhost-gpu",  # A Jetson's, under its older and its newer name.
    "/dev/nvgpu/igpu[0-9]*",
    "/dev/dri/renderD*",  # Any DRM render node.
    "/dev/dxg",  # WSL's GPU.
)
_CUDA_ERROR_STUB_LIBRARY, _CUDA_ERROR_NO_DEVICE = 34, 100
_NVIDIA_DRIVER_VERSION = Path("/proc/driver/nvidia/version")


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


def has_cuda_driver() -> bool:
    """Tell whether its library is installed, without starting it."""
    return _cuda_driver() is not None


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


def egl_device(gpu_index: int = 0) -> egl.EglDevice:
    """Return the EGL device that is this one of CUDA's. If CUDA has none, another maker's GPU, or software.

    EGL has an order of its own, and lists the GPUs that `CUDA_VISIBLE_DEVICES` hides as well.
    """
    listed = egl.egl_devices()
    cuda = cuda_devices()
    if cuda or gpu_index:
        check_gpu_index(gpu_index, len(cuda or ()))
        assert cuda
        gpu = cuda[gpu_index]
        same = [device for device in listed if device.uuid == gpu.uuid]
        same += [device for device in listed if device.uuid is None and device.cuda_number == gpu_index]
        if not same:
            raise BackendError(
                f"None of EGL's {len(listed)} devices is this worker's GPU, {gpu.name}. Install NVIDIA's "
                "OpenGL driver; in a container, add `graphics` to NVIDIA_DRIVER_CAPABILITIES."
            )
        return same[0]
    allowed = [device for device in listed if cuda is None or not device.is_nvidia]
    if not allowed:
        raise BackendError("EGL has no device for this worker. Install a GPU's OpenGL driver, or Mesa's.")
    return min(allowed, key=lambda device: device.is_software)


def describe_cuda(gpu_index: int) -> str | None:
    """Return the model and the driver of a CUDA device; None if CUDA has no GPU at all."""
    cuda = cuda_devices()
    if not cuda:
        return None
    check_gpu_index(gpu_index, len(cuda))
    version = ctypes.c_int()
    _check_cuda_status(_cuda_driver().cuDriverGetVersion(ctypes.pointer(version)))
    description = f"{cuda[gpu_index].name}, CUDA {version.value}"
    with contextlib.suppress(OSError):  # Many releases of the driver share one version of CUDA.
        description += ", " + _NVIDIA_DRIVER_VERSION.read_text().partition("\n")[0]
    return description


def describe_opengl(gpu_index: int) -> str:
    """Return the model and the driver of the GPU that OpenGL would draw on. Raises if that is software."""
    context = egl.EglContext(egl_device(gpu_index))
    if context.is_software:
        raise BackendError(f"OpenGL runs only in software, on {context.renderer}. Install the GPU's driver.")
    return f"{context.renderer}, OpenGL {context.driver}"
