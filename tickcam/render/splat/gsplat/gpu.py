"""Finds the GPU and builds gsplat for it, or says what is missing."""

import contextlib
import importlib
import os
import shutil
import sysconfig
import time
from collections.abc import Iterator
from dataclasses import dataclass

from tickcam.errors import BackendError, GpuMemoryError
from tickcam.extras import missing_extra_message
from tickcam.machine import cache_dir
from tickcam.render.devices import check_gpu_index

BUILD_WAIT_S_MAX = 840.0  # Less than a pool gives a worker to start, so that this error is seen.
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
    _build_gsplat()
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


def _build_gsplat() -> None:
    """Importing gsplat's back end builds it, unless that was done before."""
    import torch

    toolkit = f"the CUDA toolkit {torch.version.cuda}"
    if not shutil.which("ninja"):  # pip put it beside Python, which is off the path until that is activated.
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    with _build_lock():
        try:
            extension = importlib.import_module("gsplat.cuda._backend")._C  # noqa: SLF001
        except Exception as error:
            raise BackendError(
                f"gsplat could not build or load its CUDA code. It needs {toolkit} and a C++ compiler "
                f"that suits it; set MAX_JOBS=2 if memory ran out. {CPU_FALLBACK_HINT}\n{str(error)[-2000:]}"
            ) from error
    if extension is None:
        raise BackendError(
            f"gsplat builds its CUDA code with nvcc, and found none. Install {toolkit}, and put nvcc on "
            f"PATH or set CUDA_HOME. {CPU_FALLBACK_HINT}"
        )


@contextlib.contextmanager
def _build_lock() -> Iterator[None]:
    """Hold a file lock, since gsplat begins by deleting any build that another worker has under way."""
    import fcntl

    path = cache_dir() / "gsplat-build.lock"
    deadline = time.monotonic() + BUILD_WAIT_S_MAX
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Where no lock can be had, a lone worker should still start.
            path.parent.mkdir(parents=True, exist_ok=True)
            lock = stack.enter_context(path.open("a"))
            while True:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if time.monotonic() > deadline:
                    raise BackendError(
                        f"Another process has been building gsplat for {BUILD_WAIT_S_MAX:g} s, and holds "
                        f"{path}. Try again once it has finished."
                    )
                time.sleep(0.1)
        yield
