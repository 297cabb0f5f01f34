"""Shows the user, in their own process, that workers are building levels of detail or surfaces."""

import logging
import threading
import time

from tickcam.render.startup.display import QUIET_S, TerminalBar, is_terminal
from tickcam.sync.messages import WorkerStatus

log = logging.getLogger("tickcam")


class BuildProgressBar:
    """One bar for all of a pool's workers, on standard error. Where that is no terminal, one logged line."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # A signal handler may close the pool in the middle of a call.
        self._statuses: dict[str, WorkerStatus] = {}  # The latest from each worker that is building.
        self._started_at = 0.0
        self._has_logged = False
        self._bar = TerminalBar()

    def update(self, status: WorkerStatus) -> None:
        if not status.building:
            self.remove(status.worker)
            return
        with self._lock:
            if not self._statuses:
                self._started_at = time.monotonic()
            self._statuses[status.worker] = status
            if time.monotonic() - self._started_at >= QUIET_S:
                self._show(min(self._statuses.values(), key=lambda each: each.progress))

    def remove(self, worker: str) -> None:
        """Erase the bar, if this was the last worker that was building."""
        with self._lock:
            self._statuses.pop(worker, None)
            if not self._statuses:
                self.clear()

    def clear(self) -> None:
        with self._lock:
            self._statuses.clear()
            self.erase()

    def erase(self) -> None:
        """Make way for other text. The next status draws the bar again."""
        with self._lock:
            self._bar.erase()

    def _show(self, status: WorkerStatus) -> None:
        if is_terminal():
            self._bar.draw(f"Preparing {status.building}, once: {status.progress:4.0%} ", status.progress)
        elif not self._has_logged:
            self._has_logged = True
            log.warning("tickcam is building levels of detail and surfaces, once: they are kept on disk.")
