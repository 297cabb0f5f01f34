"""The result of a capture, which another thread fills in."""

import contextlib
import queue

from tickcam.sync.scheduler import CaptureResult


class Future:
    """It has no lock, unlike `concurrent.futures.Future`, whose lock Ctrl-C can leave held for good."""

    __slots__ = ("_outcome", "_wakeups")

    def __init__(self) -> None:
        self._outcome: CaptureResult | Exception | None = None
        self._wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()

    def resolve(self, outcome: CaptureResult | Exception) -> None:
        """The first outcome counts."""
        if self._outcome is None:
            self._outcome = outcome
        self._wakeups.put(None)

    def done(self) -> bool:
        return self._outcome is not None

    def wait(self) -> None:
        """The barrier ends every capture by a deadline; the short waits only let Ctrl-C through."""
        while self._outcome is None:
            with contextlib.suppress(queue.Empty):
                self._wakeups.get(timeout=0.5)

    def exception(self) -> Exception | None:
        return self._outcome if isinstance(self._outcome, Exception) else None

    def result(self) -> CaptureResult:
        self.wait()
        if isinstance(self._outcome, Exception):
            raise self._outcome
        assert self._outcome is not None
        return self._outcome
