"""What the bridges that publish over Zenoh have in common."""

import atexit
import os
import warnings
import weakref
from typing import Self

from tickcam.bridges.reorder import ReorderBuffer
from tickcam.bridges.send_queue import DeliveryError, SendQueue
from tickcam.bridges.zenoh_publisher import ZenohPublisher
from tickcam.errors import TickcamWarning
from tickcam.runtime.observer import Event, Observer


class ZenohBridge(Observer):
    """A subclass checks its options, calls `_start`, and from then on uses the wire only in outbox jobs."""

    def _start(self, wire: ZenohPublisher) -> None:
        self._zenoh, self._queue = wire, SendQueue(type(self).__name__)
        self._reorder = ReorderBuffer()
        self._finish = weakref.finalize(self, _finish, self._queue, wire, os.getpid())
        self._process_id = os.getpid()
        atexit.register(_close_at_exit, weakref.ref(self))

    @property
    def dropped(self) -> dict[str, int]:
        """How many messages of each topic or port live mode has dropped for slow subscribers."""
        return self._queue.dropped

    @property
    def endpoint(self) -> str | None:
        """Where it dials or listens, with the port that it took if 0 was given."""
        return self._zenoh.endpoint

    def close(self) -> None:
        """Send what is queued, and leave the network."""
        if not self._finish.alive or os.getpid() != self._process_id:
            return
        try:
            self._queue.put_for(self._reorder.flush(), self._publish)
        finally:
            self._finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def on_event(self, event: Event) -> None:
        self._queue.put_for(self._reorder.push(event), self._publish)
        self._queue.throttle()

    def _publish(self, event: Event) -> None:
        """Queue the event's messages."""
        raise NotImplementedError


def _close_at_exit(reference: weakref.ref[ZenohBridge]) -> None:
    if bridge := reference():
        bridge.close()


def _finish(outbox: SendQueue, wire: ZenohPublisher, process_id: int) -> None:
    if os.getpid() != process_id:  # A forked child has the objects, but none of their threads.
        return
    try:
        outbox.close()
    finally:
        try:
            wire.close()
        except DeliveryError as error:
            if not outbox.live:
                raise
            warnings.warn(str(error), TickcamWarning, stacklevel=1)
