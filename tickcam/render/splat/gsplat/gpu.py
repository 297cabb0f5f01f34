"""Finds the GPU and builds gsplat for it, or says what is missing."""

import contextlib
import ctypes
import importlib
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from tickcam.errors import BackendError, GpuMemoryError
from tickcam.extras import missing_extra_message
from tickcam.render.devices import check_gpu_index
from tickcam.render.splat.gsplat import build

CPU_FALLBACK_HINT = 'Or draw on the CPU, with splat="cpu".'


@dataclass(frozen=True, kw_only=True)
class Gpu:
    device: str  # As torch names it.
    model: str
    memory_bytes: int
    gsplat_version: str

    @contextlib.contextmanager
    def explain_out_of_memory(self, what: str, advice: str) -> Iterator[None]:
        """Turn running out of memory into a GpuMemoryError."""
        import torch

        try:
            yield
        except RuntimeError as error:
            # Only torch's allocator has a class for it; the driver and Triton only have a message.
            if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):
                raise
            held_bytes = torch.cuda.memory_reserved(self.device) if torch.cuda.is_initialized() else 0
            raise GpuMemoryError(
                f"The {self.model} has no room for {what}. It has {self.memory_bytes / 1e6:,.0f} MB, of "
                f"which this process holds {held_bytes / 1e6:,.0f} MB. {advice}"
            ) from error


def open_gpu(gpu_index: int = 0) -> Gpu:
    """Return a CUDA device, numbered as this process sees them, with gsplat's CUDA code loaded."""
    try:
        import torch

        _check_cuda()
        _check_triton_can_load()
        import gsplat

        importlib.import_module("triton")
    except ModuleNotFoundError as error:
        missing = missing_extra_message("cuda", 'splat="gsplat"', error.name)
        raise BackendError(f"{missing}. {CPU_FALLBACK_HINT}") from error
    except (ImportError, OSError) as error:
        raise BackendError(
            f'splat="gsplat" needs torch, gsplat and triton, and one does not load ({error}). '
            f'Run `pip install ".[cuda]"` in a clone of tickcam. {CPU_FALLBACK_HINT}'
        ) from error
    try:
        check_gpu_index(gpu_index, torch.cuda.device_count())
        card = torch.cuda.get_device_properties(gpu_index)
    except RuntimeError as error:
        raise BackendError(f"CUDA cannot start: {error}\nCheck `nvidia-smi`. {CPU_FALLBACK_HINT}") from error
    try:
        _load_extension()
    except BackendError as error:
        raise BackendError(f"{error} {CPU_FALLBACK_HINT}") from error
    return Gpu(
        device=f"cuda:{gpu_index}",
        model=card.name,
        memory_bytes=card.total_memory,
        gsplat_version=gsplat.__version__,
    )


def _check_cuda() -> None:
    import torch

    if torch.version.cuda is None:
        raise BackendError(
            f'splat="gsplat" needs CUDA, and torch {torch.__version__} was built without it. '
            f"Install a CUDA build of torch, as pytorch.org describes. {CPU_FALLBACK_HINT}"
        )
    if not torch.cuda.is_available():
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hidden = "" if visible is None else f" with CUDA_VISIBLE_DEVICES={visible!r}"
        raise BackendError(
            f'splat="gsplat" needs an NVIDIA GPU, and torch finds none{hidden}. Check that `nvidia-smi` '
            f"lists one, with a driver for CUDA {torch.version.cuda}. {CPU_FALLBACK_HINT}"
        )


def _check_triton_can_load() -> None:
    """Triton would bind to an LLVM whose symbols are global, as Mesa's are, and crash the process."""
    if "triton" not in sys.modules and hasattr(ctypes.CDLL(None), "LLVMContextCreate"):
        raise BackendError(
            "Triton cannot load after another library's LLVM, such as that of Mesa's OpenGL driver. Put "
            f"`import triton` at the top of your program, or use worker processes. {CPU_FALLBACK_HINT}"
        )


def _load_extension() -> None:
    """Put our build where gsplat looks for a prebuilt one, unless it has its CUDA code already."""
    import gsplat
    import torch

    if getattr(sys.modules.get("gsplat.cuda._backend"), "_C", None):
        return
    try:
        importlib.import_module("gsplat.csrc")
    except ImportError:
        assert torch.version.cuda
        library = build.built_library(Path(gsplat.__file__).parent / "cuda", _variant(), torch.version.cuda)
        sys.modules["gsplat.csrc"] = _import_library(library)
    sys.modules.pop("gsplat.cuda._backend", None)  # It was imported with no compiler, and so has no code.
    importlib.import_module("gsplat.cuda._backend")


def _variant() -> str:
    """Name what the library is built for. torch compiles for all the GPUs that it sees, unless it is told."""
    import gsplat
    import torch

    capabilities = {torch.cuda.get_device_capability(n) for n in range(torch.cuda.device_count())}
    visible = "+".join(f"{major}.{minor}" for major, minor in sorted(capabilities))
    architectures = os.environ.get("TORCH_CUDA_ARCH_LIST", "").replace("native", "") or visible
    versions = f"{gsplat.__version__}-torch{torch.__version__}-cuda{torch.version.cuda}"
    return f"{versions}-{sysconfig.get_config_var('SOABI')}-sm{architectures}"


def _import_library(library: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(build.MODULE_NAME, library)
    assert spec and spec.loader
    try:
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except ImportError as error:
        raise BackendError(
            f"gsplat's CUDA code does not load ({error}). Delete {library.parent} to build it again."
        ) from error
    return module
