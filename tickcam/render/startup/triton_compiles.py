"""Tells a thread when Triton begins to compile a kernel for it, and when that kernel is ready."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

_listener: ContextVar[Callable[[bool], None] | None] = ContextVar("listener", default=None)


@contextlib.contextmanager
def watching_triton(listener: Callable[[bool], None]) -> Iterator[None]:
    """Call the listener with True as a compile begins, and with False as it ends, unless it fails.

    Triton must have been imported before, as a back end that uses it does when it opens.
    """
    if triton := sys.modules.get("triton"):
        _install_hooks(triton.knobs.runtime)
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def _notify(is_compiling: bool) -> None:
    if listener := _listener.get():
        listener(is_compiling)


class _CompileHook:
    """Triton has room for one such hook, so this calls the one that it replaces."""

    def __init__(self, replaced: Callable[..., Any] | None) -> None:
        self._replaced = replaced

    def __call__(self, **details: Any) -> Any:
        is_skipped = self._replaced and self._replaced(**details)
        if not is_skipped:
            _notify(True)
        return is_skipped


def _on_loaded(*_: Any) -> None:
    _notify(False)


def _install_hooks(hooks: Any) -> None:
    """They stay, since other threads may be watching. They cost a launch nothing."""
    if not isinstance(hooks.jit_cache_hook, _CompileHook):
        hooks.jit_cache_hook = _CompileHook(hooks.jit_cache_hook)
    # Not the hook that follows the compile: after that, a C compiler may still build the kernel's launcher.
    hooks.kernel_load_end_hook.add(_on_loaded)
