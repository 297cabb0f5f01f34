"""What the bridges that publish over Zenoh have in common."""

import os
import weakref
from typing import Self

from tickcam.bridges.outbox import Outbox
from tickcam.bridges.wire import Wire
from tickcam.sim.events import Listener


class Broadcaster(Listener):
    """A subclass checks its options, calls `_start`, and from then on uses the wire only in outbox jobs."""

    def _start(self, wire: Wire) -> None:
        self._wire, self._outbox = wire, Outbox(type(self).__name__)
        self._finish = weakref.finalize(self, _finish, self._outbox, wire, os.getpid())

    @property
    def endpoint(self) -> str | None:
        """Where it dials or listens, with the port that it took if 0 was given."""
        return self._wire.endpoint

    def close(self) -> None:
        """Send what is queued, and leave the network."""
        self._finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _finish(outbox: Outbox, wire: Wire, process_id: int) -> None:
    if os.getpid() != process_id:  # A forked child has the objects, but none of their threads.
        return
    try:
        outbox.close()
    finally:
        wire.close()
