"""The thread that does a bridge's slow work, so that no consumer can hold up the physics."""

import itertools
import logging
import threading
from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

from tickcam.errors import TickcamError

log = logging.getLogger("tickcam")

# About a second of a 720p camera with depth.
BYTES_MAX = 256 << 20
CLOSE_TIMEOUT_S = 30.0
_JOB_BYTES = 2048  # What a job holds beyond its payload; this also bounds their number.


class _Job(NamedTuple):
    number: int
    stream: str
    run: Callable[[], object]
    size: int


class Outbox:
    """Runs jobs in order. When it is full it drops the oldest that it may, and counts them."""

    def __init__(self, owner: str, bytes_max: int = BYTES_MAX) -> None:
        self.dropped: Counter[str] = Counter()  # By stream.
        self._owner, self._bytes_max = owner, bytes_max
        self._kept, self._others, self._numbers = deque[_Job](), deque[_Job](), itertools.count()
        self._bytes, self._open = 0, True
        self._error: Exception | None = None
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._work, name=f"tickcam-{owner}", daemon=True)
        self._thread.start()

    def put(self, stream: str, run: Callable[[], object], size: int = 0, *, keep: bool = False) -> None:
        """Queue a job that holds `size` bytes, and never wait. Raise what an earlier job raised.

        A job to `keep` is never dropped. Those may take twice the room; past that, this raises.
        """
        with self._changed:
            if self._error:
                raise self._error
            if not self._open:
                raise TickcamError(f"{self._owner} is closed; make a new one.")
            job = _Job(next(self._numbers), stream, run, size + _JOB_BYTES)
            self._make_room(job.size)
            if self._bytes > 2 * self._bytes_max:
                raise TickcamError(f"{self._owner} is over {self._bytes >> 20} MB behind the simulation.")
            (self._kept if keep else self._others).append(job)
            self._bytes += job.size
            self._changed.notify()

    def close(self, timeout_s: float = CLOSE_TIMEOUT_S) -> None:
        """Finish what is queued. Raise what a job raised, or if that takes too long."""
        with self._changed:
            self._open = False
            self._changed.notify()
        self._thread.join(timeout_s)
        with self._changed:
            self._forget_jobs()
        if self._error:
            raise self._error
        if self._thread.is_alive():
            raise TickcamError(f"{self._owner} did not finish within {timeout_s:g} s.")

    def _make_room(self, size: int) -> None:
        while self._others and self._bytes + size > self._bytes_max:
            job = self._others.popleft()
            self._bytes -= job.size
            if not self.dropped:
                log.warning("%s cannot keep up with the simulation, so it drops messages.", self._owner)
            self.dropped[job.stream] += 1

    def _forget_jobs(self) -> None:
        self._kept.clear()
        self._others.clear()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._kept or self._others or not self._open)
                if not (queues := [queue for queue in (self._kept, self._others) if queue]):
                    return
                job = min(queues, key=lambda queue: queue[0].number).popleft()
                self._bytes -= job.size
            try:
                job.run()
            except Exception as error:
                with self._changed:
                    self._error = error
                    self._forget_jobs()
                return
            del job  # Else the last sample would stay in memory until the next.
