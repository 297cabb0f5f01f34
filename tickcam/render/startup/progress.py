"""Reports how far a slow start has come, within a thread and from a child process to its parent.

A report is also a heartbeat: it says that the work goes on, under a deadline of its own.
"""

import contextlib
import os
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import ContextVar

import msgspec


class StartupStep(msgspec.Struct, frozen=True):
    task: str  # Continues "tickcam is", as "building gsplat" does.
    done: int = 0
    total: int = 0  # 0 while it is unknown.
    unit: str = ""
    item: str = ""  # The one that is under way, if it has a name.

    def __str__(self) -> str:
        return f"{self.task}: {self.done} of {self.total} {self.unit}" if self.total else self.task


# It may raise, which ends the work.
ProgressListener = Callable[[StartupStep], None]

_listener: ContextVar[ProgressListener | None] = ContextVar("listener", default=None)


def report(step: StartupStep) -> None:
    if listener := _listener.get():
        listener(step)


def current_listener() -> ProgressListener | None:
    return _listener.get()


@contextlib.contextmanager
def reporting_to(listener: ProgressListener | None) -> Iterator[None]:
    """Send this thread's reports to the listener."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


class LatestStep:
    """Carries reports to another thread."""

    def __init__(self) -> None:
        self._steps: deque[StartupStep] = deque(maxlen=1)

    def put(self, step: StartupStep) -> None:
        self._steps.append(step)

    def take(self) -> StartupStep | None:
        """Return the latest report, if there has been one since the last call."""
        return self._steps.pop() if self._steps else None


class ProgressPipe:
    """Carries a child's reports. The child inherits `write_end`, which the parent then closes."""

    def __init__(self) -> None:
        read_end, self.write_end = os.pipe()
        os.set_blocking(read_end, False)
        os.set_blocking(self.write_end, False)
        self._reader = os.fdopen(read_end, "rb", buffering=0)

    def take(self) -> StartupStep | None:
        """Return the latest report, if there has been one since the last call."""
        lines = (self._reader.read() or b"").splitlines()
        return msgspec.json.decode(lines[-1], type=StartupStep) if lines else None

    def close(self) -> None:
        self._reader.close()


def pipe_listener(write_end: int) -> ProgressListener:
    """Return the child's side of a `ProgressPipe`. A write this short is whole or nothing."""

    def write(step: StartupStep) -> None:
        with contextlib.suppress(OSError):  # The parent is stopped, and the pipe is full; or it is gone.
            os.write(write_end, msgspec.json.encode(step) + b"\n")

    return write
