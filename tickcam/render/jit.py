"""How kernels are compiled and cached."""

import contextlib
import functools
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import llvmlite.binding
import numba
from numba.core.caching import CompileResultCacheImpl, FunctionCache, InTreeCacheLocator

from tickcam.paths import cache_dir

F = TypeVar("F", bound=Callable[..., Any])

# Kernels use infinities as values, so the flags that assume them away stay off.
_OPTIONS = {"fastmath": {"contract", "nsz", "arcp", "afn"}, "error_model": "numpy", "nogil": True}
# The modules from which a kernel in any folder may inline code.
_SHARED = (
    "jit.py",
    "simd.py",
    "threads.py",
    "addresses.py",
    "triples.py",
    "primitives.py",
    "mesh/looks.py",
    "backend.py",
    "height_grid.py",
)

# Kernels see float32, but annotations say float, since Python's own type checkers know no other.
f32: Callable[[float], float] = numba.float32
i64: Callable[[Any], int] = numba.int64


@functools.cache
def _cache_folder(source_folder: Path) -> str:
    """Numba notices a change to a kernel's own file only, so name the cache after all that it may inline."""
    files = [*sorted(source_folder.glob("*.py")), *(Path(__file__).parent / name for name in _SHARED)]
    sources = b"".join(file.read_bytes() for file in files if file.exists())
    return str(cache_dir() / "kernels" / hashlib.sha256(sources).hexdigest()[:16])


class _CacheLocator(InTreeCacheLocator):
    """Puts a kernel in tickcam's cache. Numba's own locators skip a folder that they cannot write to."""

    def __init__(self, function: Callable[..., Any], source_file: str) -> None:
        super().__init__(function, source_file)
        folder = _cache_folder(Path(source_file).parent)
        self._path = Path(folder, self.get_suitable_cache_subpath(source_file))

    def get_cache_path(self) -> str:
        return str(self._path)

    def ensure_cache_path(self) -> None:
        self._path.mkdir(parents=True, exist_ok=True)

    def get_source_stamp(self) -> None:
        """The folder's name already covers the sources. Older Numbas use file times, which copying loses."""


class _CacheImpl(CompileResultCacheImpl):
    _locator_classes = (_CacheLocator,)


class _ForgivingCache(FunctionCache):
    """A full or read-only disk, or a damaged file, costs a compilation, and not the run."""

    _impl_class = _CacheImpl

    def load_overload(self, *args: Any) -> Any:
        try:
            return super().load_overload(*args)
        except Exception:  # Unpickling a cut-off file can raise anything.
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *args: Any) -> None:
        with contextlib.suppress(OSError):
            super().save_overload(*args)


def kernel(function: F) -> F:
    """Compile a function that Python calls, and keep its machine code on disk."""
    dispatcher = numba.njit(forceinline=False, **_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # The folder cannot be made, so it compiles every time.
        dispatcher._cache = _ForgivingCache(function)
    return dispatcher


def inline(function: F) -> F:
    """Compile a helper that only kernels call; LLVM inlines it."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def instruction_set() -> str:
    """Name the processor that kernels are compiled for."""
    return numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name()
