"""Compiles kernels with Numba, and caches their machine code on disk.

Numba's own cache notices a change to a kernel's file, but not to the helpers and constants that the kernel
inlines from other files. So each kernel is cached under a hash of all the code and data that it can reach.
"""

import contextlib
import functools
import hashlib
import inspect
import sys
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any, TypeVar

import llvmlite.binding
import numba
import numpy as np
from numba.core.caching import CompileResultCacheImpl, FunctionCache, InTreeCacheLocator, NullCache
from numba.extending import is_jitted, lower_builtin, overload

from tickcam.machine import cache_dir

F = TypeVar("F", bound=Callable[..., Any])

# Kernels use infinities as values, so the flags that assume them away stay off.
_OPTIONS = {"fastmath": {"contract", "nsz", "arcp", "afn"}, "error_model": "numpy", "nogil": True}

# Kernels see float32, but annotations say float, since Python's own type checkers know no other.
f32: Callable[[float], float] = numba.float32
i64: Callable[[Any], int] = numba.int64


def kernel(function: F) -> F:
    """Compile a function that Python calls, and keep its machine code on disk."""
    dispatcher = numba.njit(forceinline=False, **_OPTIONS)(function)
    dispatcher._cache = _KernelCache(function)  # noqa: SLF001 - Numba has no public way to choose a cache.
    return dispatcher


def inline(function: F) -> F:
    """Compile a helper that only kernels call; LLVM inlines it."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


def instruction_set() -> str:
    """Name the processor that kernels are compiled for."""
    return numba.config.CPU_NAME or llvmlite.binding.get_host_cpu_name()


def cache_key(function: Callable[..., Any]) -> str:
    """Hash a kernel's bytecode with that of its callees, the constants that they read, and the compiler.

    Comments, docstrings, line numbers and the place of the installation do not count.
    """
    packages = frozenset({"tickcam", _package_of(function.__module__)})
    compiler = (sys.version_info[:2], numba.__version__, llvmlite.__version__, np.__version__)
    flags = _Fingerprint(_OPTIONS, packages)
    digest = hashlib.sha256(repr(compiler).encode() + flags.digest.digest())
    pending: list[Any] = [function]
    visited = {function}
    while pending:
        fingerprint = _fingerprint_of(pending.pop(), packages)
        digest.update(fingerprint.digest.digest())
        pending += [each for each in fingerprint.dependencies if each not in visited]
        visited.update(fingerprint.dependencies)
    return digest.hexdigest()[:20]


class _Fingerprint:
    """The hash of one function, class or value, and the definitions of `packages` that it refers to."""

    def __init__(self, subject: Any, packages: frozenset[str]) -> None:
        self.digest = hashlib.sha256()
        self.dependencies: dict[Any, None] = {}  # An ordered set.
        self._packages = packages
        if isinstance(subject, FunctionType):
            self._add_function(subject)
        elif isinstance(subject, type):
            self._add([getattr(subject, "_fields", ()), getattr(subject, "_field_defaults", {})])
            self._add([member for member in vars(subject).values() if isinstance(member, FunctionType)])
        elif isinstance(subject, ModuleType):
            # A kernel reaches overloads and operators without naming them, so their whole module counts.
            if any(member is overload or member is lower_builtin for member in vars(subject).values()):
                self._write(inspect.getsource(subject))
        else:
            self._add(subject)

    def _add_function(self, function: FunctionType) -> None:
        self._write(f"{function.__module__}.{function.__qualname__}")
        self._add([function.__defaults__, function.__kwdefaults__])
        self._add([cell.cell_contents for cell in function.__closure__ or ()])
        self._add_code(function.__code__, function)

    def _add_code(self, code: CodeType, function: FunctionType) -> None:
        self._write(f"{code.co_code.hex()} {code.co_names} {code.co_varnames[: code.co_argcount]}")
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                self._add_code(constant, function)
            elif constant is not function.__doc__:
                self._add(constant)
        self._add_members(function.__globals__, code.co_names)

    def _add_members(self, namespace: dict[str, Any], names: tuple[str, ...]) -> None:
        """Add what these names mean in a module, and in each module of ours that they lead to."""
        for name in names:
            if name not in namespace:
                continue
            member = namespace[name]
            self._add(member)
            if isinstance(member, ModuleType) and _package_of(member.__name__) in self._packages:
                self._add_members(vars(member), tuple(other for other in names if other != name))

    def _add(self, value: Any) -> None:
        self._write(type(value).__name__)
        if is_jitted(value):
            self._add(value.targetoptions)
            self._add(value.py_func)
        elif isinstance(value, FunctionType | type):
            self._write(f"{value.__module__}.{value.__qualname__}")
            if _package_of(value.__module__) in self._packages:
                self.dependencies[value] = None
                self.dependencies[sys.modules.get(value.__module__)] = None
        elif isinstance(value, ModuleType):
            self._write(value.__name__)
        elif hasattr(value, "__wrapped__"):  # An intrinsic, or a memoized function.
            self._add(value.__wrapped__)
        elif isinstance(value, np.ndarray):
            self._write(f"{value.dtype} {value.shape} {value.tobytes().hex()}")
        elif isinstance(value, dict):
            self._add(list(value.items()))
        elif isinstance(value, set | frozenset):
            self._add(sorted(value, key=repr))
        elif isinstance(value, tuple | list):
            self._write(f"{len(value)} {getattr(value, '_fields', '')}")
            for item in value:
                self._add(item)
        else:
            self._write(repr(value).partition(" at 0x")[0])

    def _write(self, text: str) -> None:
        self.digest.update(text.encode() + b"\0")


_fingerprint_of = functools.cache(_Fingerprint)


def _package_of(module_name: str) -> str:
    return module_name.partition(".")[0]


class _CacheLocator(InTreeCacheLocator):
    """Puts a kernel in tickcam's cache folder, and reads it there even if the folder is read-only."""

    def __init__(self, function: Callable[..., Any], source_file: str) -> None:
        super().__init__(function, source_file)
        self._folder = cache_dir() / "kernels"
        self._key = cache_key(function)

    def get_cache_path(self) -> str:
        return str(self._folder)

    def ensure_cache_path(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)

    def get_disambiguator(self) -> str:
        return self._key

    def get_source_stamp(self) -> None:
        """The key already covers the source."""


class _CacheImpl(CompileResultCacheImpl):
    _locator_classes = (_CacheLocator,)


class _DiskCache(FunctionCache):
    _impl_class = _CacheImpl


class _KernelCache(NullCache):
    """A kernel's disk cache. A full or read-only disk, or a damaged file, only costs a compilation."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @functools.cached_property
    def _disk(self) -> Any:
        """Opened at the first call, when all that the kernel refers to has been defined."""
        try:
            return _DiskCache(self._function)
        except RuntimeError:  # The folder cannot be made.
            return NullCache()

    @property
    def cache_path(self) -> str | None:
        return self._disk.cache_path

    def load_overload(self, *args: Any) -> Any:
        disk = self._disk
        try:
            return disk.load_overload(*args)
        except Exception:  # Unpickling a truncated file can raise anything.
            with contextlib.suppress(OSError):
                disk.flush()
            return None

    def save_overload(self, *args: Any) -> None:
        with contextlib.suppress(OSError):
            self._disk.save_overload(*args)
