"""Tells a thread when Triton is making a kernel ready for its first launch."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, Literal

# "loading" is from Triton's cache on disk. None means that the kernel is ready.
KernelPhase = Literal["loading", "compiling"] | None
KernelListener = Callable[[KernelPhase], None]

_listener: ContextVar[KernelListener | None] = ContextVar("listener", default=None)


@contextlib.contextmanager
def watching_triton(listener: KernelListener) -> Iterator[None]:
    """Call the listener with each change of phase. A compile that fails reports no end.

    Triton must have been imported before, as a back end that uses it does when it opens.
    """
    triton = sys.modules.get("triton")
    if triton and not isinstance(triton.knobs.runtime.jit_cache_hook, _Hooks):
        _Hooks(triton.knobs)
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def _notify(phase: KernelPhase) -> None:
    if listener := _listener.get():
        listener(phase)


class _Hooks:
    """They stay installed, since other threads may be watching, and call the hooks that they replace."""

    def __init__(self, knobs: Any) -> None:
        self._replaced_start = knobs.runtime.jit_cache_hook
        self._replaced_listener = knobs.compilation.listener
        # Triton tells only afterwards if a kernel was on disk, so each is taken to be like the one before.
        self._phase: KernelPhase = "loading"
        knobs.runtime.jit_cache_hook = self
        knobs.compilation.listener = self._on_compiled
        # After the compile, a C compiler may still build the kernel's launcher.
        knobs.runtime.kernel_load_end_hook.add(lambda *_: _notify(None))

    def __call__(self, **details: Any) -> Any:
        is_skipped = self._replaced_start and self._replaced_start(**details)
        if not is_skipped:
            _notify(self._phase)
        return is_skipped

    def _on_compiled(self, **details: Any) -> None:
        self._phase = "loading" if details["cache_hit"] else "compiling"
        _notify(self._phase)
        if self._replaced_listener:
            self._replaced_listener(**details)
