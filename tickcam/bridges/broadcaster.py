"""What the bridges that publish over Zenoh have in common."""

import atexit
import os
import warnings
import weakref
from typing import Self

from tickcam.bridges.outbox import Outbox, Undelivered
from tickcam.bridges.reorder import ReorderBuffer
from tickcam.bridges.wire import Wire
from tickcam.errors import TickcamWarning
from tickcam.sim.events import Event, Listener


class Broadcaster(Listener):
    """A subclass checks its options, calls `_start`, and from then on uses the wire only in outbox jobs."""

    def _start(self, wire: Wire) -> None:
        self._wire, self._outbox = wire, Outbox(type(self).__name__)
        self._reorder = ReorderBuffer()
        self._finish = weakref.finalize(self, _finish, self._outbox, wire, os.getpid())
        self._process_id = os.getpid()
        atexit.register(_close_at_exit, weakref.ref(self))

    @property
    def dropped(self) -> dict[str, int]:
        """How many messages of each topic or port live mode has dropped for slow subscribers."""
        return self._outbox.dropped

    @property
    def endpoint(self) -> str | None:
        """Where it dials or listens, with the port that it took if 0 was given."""
        return self._wire.endpoint

    def close(self) -> None:
        """Send what is queued, and leave the network."""
        if not self._finish.alive or os.getpid() != self._process_id:
            return
        try:
            self._outbox.put_for(self._reorder.flush(), self._publish)
        finally:
            self._finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _hear(self, event: Event) -> None:
        self._outbox.put_for(self._reorder.push(event), self._publish)
        self._outbox.throttle()

    def _publish(self, event: Event) -> None:
        """Queue the event's messages."""
        raise NotImplementedError


def _close_at_exit(reference: weakref.ref[Broadcaster]) -> None:
    if bridge := reference():
        bridge.close()


def _finish(outbox: Outbox, wire: Wire, process_id: int) -> None:
    if os.getpid() != process_id:  # A forked child has the objects, but none of their threads.
        return
    try:
        outbox.close()
    finally:
        try:
            wire.close()
        except Undelivered as error:
            if not outbox.live:
                raise
            warnings.warn(str(error), TickcamWarning, stacklevel=1)
