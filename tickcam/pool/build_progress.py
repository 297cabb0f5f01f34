"""Shows the user, in their own process, that workers are building levels of detail or surfaces."""

import contextlib
import logging
import os
import sys
import threading
import time
from typing import TYPE_CHECKING

from tickcam.sync.messages import WorkerStatus

if TYPE_CHECKING:
    from rich.console import Console

log = logging.getLogger("tickcam")

# A build that is over sooner is not worth a word.
QUIET_S = 1.0
_BAR_COLUMNS = 30


class BuildProgressBar:
    """One bar for all of a pool's workers, on standard error. Where that is no terminal, one logged line.

    It starts no thread, redirects no stream and leaves the cursor visible, since the terminal is the user's.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()  # A signal handler may close the pool in the middle of a call.
        self._statuses: dict[str, WorkerStatus] = {}  # The latest from each worker that is building.
        self._started_at = 0.0
        self._has_logged = False
        self._console: Console | None = None  # Set while the bar shows.

    def update(self, status: WorkerStatus) -> None:
        if not status.building:
            self.remove(status.worker)
            return
        with self._lock:
            if not self._statuses:
                self._started_at = time.monotonic()
            self._statuses[status.worker] = status
            if time.monotonic() - self._started_at >= QUIET_S:
                with contextlib.suppress(OSError, ValueError):  # Standard error may be closed.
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
            with contextlib.suppress(OSError, ValueError):
                if self._console:
                    _erase_line(self._console)
            self._console = None

    def _show(self, status: WorkerStatus) -> None:
        if sys.stderr and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            self._draw(status)
        elif not self._has_logged:
            self._has_logged = True
            log.warning("tickcam is building levels of detail and surfaces, once: they are kept on disk.")

    def _draw(self, status: WorkerStatus) -> None:
        # Imported here, so that a run that builds nothing does without rich.
        from rich.console import Console
        from rich.progress_bar import ProgressBar

        console = self._console or Console(stderr=True, highlight=False)
        self._console = console
        label = f"Preparing {status.building}, once: {status.progress:4.0%} "
        label = label[-(console.width - 2) :]
        width = min(_BAR_COLUMNS, console.width - 1 - len(label))
        with console:  # It writes the line in one piece.
            _erase_line(console)
            console.print(label, end="")
            console.print(ProgressBar(total=1.0, completed=status.progress, width=width), end="")


def _erase_line(console: "Console") -> None:
    from rich.control import Control
    from rich.segment import ControlType

    console.control(Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2)))
