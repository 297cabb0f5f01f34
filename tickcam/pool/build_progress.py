"""Shows the user, in their own process, that workers are building levels of detail or surfaces."""

import logging
import threading
import time

from tickcam.render.startup.display import QUIET_S, TerminalBar, is_terminal

log = logging.getLogger("tickcam")


class BuildProgressBar:
    """One bar for all of a pool's workers, on standard error. Where that is no terminal, one logged line."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # A signal handler may close the pool in the middle of a call.
        self._builds: dict[str, tuple[float, str]] = {}  # By worker: the share that is done, and of what.
        self._started_at = 0.0
        self._has_logged = False
        self._has_logged_compiling = False
        self._bar = TerminalBar()

    def update(self, worker: str, building: str, progress: float) -> None:
        """The arguments are as in `WorkerStatus`."""
        if not building:
            self.remove(worker)
            return
        with self._lock:
            if not self._builds:
                self._started_at = time.monotonic()
            self._builds[worker] = (progress, building)
            if time.monotonic() - self._started_at >= QUIET_S:
                self._show(*min(self._builds.values()))

    def remove(self, worker: str) -> None:
        """Erase the bar, if this was the last worker that was building."""
        with self._lock:
            self._builds.pop(worker, None)
            if not self._builds:
                self.clear()

    def clear(self) -> None:
        with self._lock:
            self._builds.clear()
            self._bar.erase()

    def log_compiling(self) -> None:
        """Say once that kernels are being compiled. The next update draws the bar again."""
        with self._lock:
            if not self._has_logged_compiling:
                self._has_logged_compiling = True
                self._bar.erase()
                log.warning(
                    "tickcam is compiling its kernels. This takes a minute, once: they are kept on disk."
                )

    def _show(self, progress: float, building: str) -> None:
        if is_terminal():
            self._bar.draw(f"Preparing {building}, once: {progress:4.0%} ", progress)
        elif not self._has_logged:
            self._has_logged = True
            log.warning("tickcam is building levels of detail and surfaces, once: they are kept on disk.")
