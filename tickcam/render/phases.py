"""What a worker is doing, and since when. A run holds only `rendering` to a capture's timeout."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import numba.core.event

from tickcam.sync.messages import Phase


class Phases(numba.core.event.Listener):
    """Numba loads or compiles a kernel at its first call, in mid-render and on any thread; this notices."""

    def __init__(self, on_slow_phase: Callable[[], None]) -> None:
        self._on_slow_phase, self._lock = on_slow_phase, threading.Lock()
        self._step: Phase = "idle"
        self._open: Counter[str] = Counter()  # Numba's events that have started and not ended.
        self._current: tuple[Phase, int] = ("idle", 0)

    @contextlib.contextmanager
    def watching_numba(self) -> Iterator[None]:
        install = numba.core.event.install_listener
        with install("numba:compile", self), install("numba:compiler_lock", self):
            yield

    def enter(self, step: Phase) -> None:
        self._step = step
        self._update(restart=True)

    def current(self) -> tuple[Phase, int]:
        """Return the phase, and how many nanoseconds it has lasted."""
        phase, since_ns = self._current
        return phase, 0 if phase == "idle" else time.monotonic_ns() - since_ns

    def on_start(self, event: Any) -> None:
        self._count(event.kind, 1)

    def on_end(self, event: Any) -> None:
        self._count(event.kind, -1)

    def _count(self, kind: str, change: int) -> None:
        with self._lock:
            self._open[kind] = max(0, self._open[kind] + change)
        self._update(restart=False)

    def _update(self, *, restart: bool) -> None:
        with self._lock:
            before, phase = self._current[0], self._step
            if phase != "idle" and self._open["numba:compiler_lock"]:
                phase = "compiling" if self._open["numba:compile"] else "loading"
            if restart or phase != before:
                self._current = phase, time.monotonic_ns()
        if phase != before and phase in ("loading", "compiling"):
            self._on_slow_phase()
