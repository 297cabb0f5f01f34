"""The workers that a pool runs itself, wherever they are: it keeps so many alive."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from tickcam.pool.dispatcher import Dispatcher
from tickcam.worker.process import worker_name

# Importing Numba takes a second on an idle machine; a GPU back end may build itself first.
START_S_MAX = 900.0
# A worker that cannot start this many times in a row is not started again.
FAILED_STARTS_MAX = 3
# Once one worker is there, a run waits this long for the rest. A cluster may have no room for them yet.
STRAGGLERS_S = 10.0
# A dying worker closes its link a moment before the cause of its death can be read.
_DYING_S = 0.1


class Runner(Protocol):
    """One worker's process, actor or thread."""

    def has_ended(self) -> bool: ...

    def end(self, reason: str | None) -> tuple[str, bool]:
        """Make sure that it is gone. Say how it went, and whether it found that it can never start."""


# Takes the worker's name, its place, the number of places, and the dispatcher that it will serve.
Launch = Callable[[str, int, int, Dispatcher], Runner]


@dataclass(eq=False)
class _Member:
    name: str
    runner: Runner
    started_at: float
    joined_at: float | None = None
    lost: tuple[str, float] | None = None  # Why, and when.


class Supervisor:
    """`tend` and `stop` are called from the pool's one supervising thread."""

    def __init__(self, dispatcher: Dispatcher, size: int, launch: Launch, *, restarts: bool = True) -> None:
        self.size = size
        self.failure: str | None = None  # Why workers cannot be started.
        self.starting = size > 0
        self.settled = threading.Event()  # Set while there is no point in waiting for more workers.
        self._dispatcher, self._launch, self._restarts = dispatcher, launch, restarts
        self._members: dict[int, _Member] = {}  # By place.
        self._failed_starts: dict[int, int] = {}

    def on_lost(self, worker: str, reason: str) -> bool:
        """Replace a worker that hangs or has lost its link, and tell whether it is ours to replace."""
        for member in list(self._members.values()):
            if member.name == worker and self._restarts:
                member.lost = member.lost or (reason, time.monotonic())
                return True
        return False

    def tend(self) -> None:
        """Report what has died, and start what is missing."""
        present, now, size = self._dispatcher.workers, time.monotonic(), self.size
        for place, member in list(self._members.items()):
            if member.joined_at is None and (member.name in present or member.lost):
                member.joined_at = now
            if member.runner.has_ended():
                self._retire(place, None)
            elif place >= size:
                self._retire(place, "was ended because the pool shrank")
            elif member.lost and now - member.lost[1] > _DYING_S:
                self._retire(place, member.lost[0])
            elif member.joined_at is None and now - member.started_at > START_S_MAX:
                self._retire(place, f"did not start within {START_S_MAX:g} s")
        for place in range(size):
            if place not in self._members and self._failed_starts.get(place, 0) < FAILED_STARTS_MAX:
                name = worker_name()
                self._members[place] = _Member(name, self._launch(name, place, size, self._dispatcher), now)
        joined_at = [member.joined_at for member in self._members.values() if member.joined_at is not None]
        self.starting = len(joined_at) < len(self._members)
        if not self.starting or (joined_at and now - max(joined_at) > STRAGGLERS_S):
            self.settled.set()

    def stop(self) -> None:
        while self._members:
            self._members.popitem()[1].runner.end(None)
        self.settled.set()

    def _retire(self, place: int, reason: str | None) -> None:
        member = self._members[place]
        fate, is_hopeless = member.runner.end(reason)
        if member.joined_at is not None and self._restarts:
            self._failed_starts[place] = 0
        elif place < self.size:
            tries = FAILED_STARTS_MAX if is_hopeless or not self._restarts else 1
            self._failed_starts[place] = self._failed_starts.get(place, 0) + tries
            if self._failed_starts[place] >= FAILED_STARTS_MAX:
                self.failure = f"A worker could not start: it {fate}"
                self._dispatcher.note(self.failure, loudly=bool(self._dispatcher.workers))
        del self._members[place]
        self._dispatcher.worker_left(member.name, fate)
