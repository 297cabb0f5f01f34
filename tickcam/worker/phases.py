"""Tracks what a worker is doing, for the `WorkerStatus` that answers a probe."""

import contextlib
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Literal

import numba.core.event

from tickcam.render.startup.triton_compiles import KernelPhase, watching_triton
from tickcam.scene.world import World
from tickcam.sync.messages import Phase

AssetGroup = Literal["", "splats", "meshes"]
_NO_BUILD: tuple[AssetGroup, float] = ("", 0.0)


class PhaseTracker(numba.core.event.Listener):
    """What the worker is doing, and since when. A run holds only `rendering` to a capture's timeout.

    Numba loads or compiles a kernel at its first call, in mid-render and on any thread. Its events tell us.
    Triton does so on the thread that launches, and its hooks tell us.
    """

    def __init__(self, on_slow_phase: Callable[[], None]) -> None:
        self._on_slow_phase = on_slow_phase
        self._lock = threading.Lock()
        self._entered: Phase = "idle"  # The phase, but for the events below.
        self._open_events: Counter[str] = Counter()  # By kind: those that have started and not ended.
        self._triton_phase: KernelPhase = None
        self._current: tuple[Phase, int] = ("idle", 0)  # With its start, in nanoseconds.

    @contextlib.contextmanager
    def watching_compilers(self) -> Iterator[None]:
        install = numba.core.event.install_listener
        with (
            install("numba:compile", self),
            install("numba:compiler_lock", self),
            watching_triton(self._on_triton_phase),
        ):
            yield

    @contextlib.contextmanager
    def preparing_asset(self) -> Iterator[None]:
        """Count this as loading, also in mid-render."""
        self._count("asset", 1)
        try:
            yield
        finally:
            self._count("asset", -1)

    def enter(self, phase: Phase) -> None:
        self._entered = phase
        self._triton_phase = None  # A compile that fails reports no end.
        self._update(restart=True)

    def current(self) -> tuple[Phase, int]:
        """Return the phase, and how many nanoseconds it has lasted."""
        phase, since_ns = self._current
        return phase, 0 if phase == "idle" else time.monotonic_ns() - since_ns

    def on_start(self, event: Any) -> None:
        self._count(event.kind, 1)

    def on_end(self, event: Any) -> None:
        self._count(event.kind, -1)

    def _on_triton_phase(self, phase: KernelPhase) -> None:
        self._triton_phase = phase
        self._update(restart=False)

    def _count(self, kind: str, change: int) -> None:
        with self._lock:
            self._open_events[kind] = max(0, self._open_events[kind] + change)
        self._update(restart=False)

    def _update(self, *, restart: bool) -> None:
        with self._lock:
            previous = self._current[0]
            phase = self._entered
            if phase != "idle" and self._triton_phase:
                phase = self._triton_phase
            elif phase != "idle" and (self._open_events["numba:compiler_lock"] or self._open_events["asset"]):
                phase = "compiling" if self._open_events["numba:compile"] else "loading"
            if restart or phase != previous:
                self._current = (phase, time.monotonic_ns())
        if phase != previous and phase in ("loading", "compiling"):
            self._on_slow_phase()


class BuildTracker:
    """How far the latest scene's levels are built. Its meshes are one job, and its splats another."""

    def __init__(self) -> None:
        self.current = _NO_BUILD  # What is being built, and the share that is done.
        self._splats: set[str] = set()
        self._meshes: set[str] = set()
        self._done: dict[str, set[str]] = {}  # Digests, by the kind of data.

    def start_scene(self, world: World) -> None:
        self._splats = {splat.asset for splat in world.splats}
        self._meshes = {geom.mesh for geom in (*world.geoms, *world.shadow_geoms) if geom.mesh}
        self._done.clear()

    @contextlib.contextmanager
    def preparing(self, digest: str, kind: str) -> Iterator[Callable[[float], None]]:
        """Follow one asset. It counts as done afterwards, also if it was found on disk."""
        group: AssetGroup = "splats" if digest in self._splats else "meshes"
        count = len(self._splats if digest in self._splats else self._meshes)
        done = self._done.setdefault(kind, set())

        def report_progress(share: float) -> None:
            self.current = (group, (len(done) + share) / max(count, len(done) + 1))

        yield report_progress
        done.add(digest)
        if len(done) >= count:
            self.stop()

    def stop(self) -> None:
        self.current = _NO_BUILD
