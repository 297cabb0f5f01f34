"""Takes requests off the network and sends the replies, so that the physics loop does neither."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from tickcam.bridges.send_queue import SendQueue
from tickcam.errors import TickcamError
from tickcam.hosting import requests
from tickcam.transport.zenoh import Reply, ZenohTransport

# Each client has one request under way at a time.
WAITING_MAX = 64
ENDED = "The simulation has ended."


@dataclass(frozen=True, eq=False)
class PendingRequest:
    verb: str
    request: Any
    reply: Reply
    encode: Callable[[Any], bytes]


class ScenarioServer:
    def __init__(self, endpoint: str) -> None:
        self.orders: deque[PendingRequest] = deque()
        self._arrived, self._open = threading.Event(), True
        self._link = ZenohTransport.listen(endpoint)
        self.endpoint = self._link.endpoint
        self._outbox = SendQueue("Scenario control")
        self._link.serve_deferred(requests.KEYS, self._take)

    def wait(self, timeout_s: float) -> None:
        """Sleep, but wake for an order."""
        self._arrived.clear()
        if not self.orders:
            self._arrived.wait(timeout_s)

    def answer(self, order: PendingRequest, make: Callable[[], msgspec.Struct], size: int = 0) -> None:
        self._outbox.put(order.verb, lambda: order.reply(order.encode(make())), size)

    def refuse(self, order: PendingRequest, reason: str) -> None:
        self._outbox.put(order.verb, lambda: order.reply(reason))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open = False
        while self.orders:
            self.refuse(self.orders.popleft(), ENDED)
        with contextlib.closing(self._link):
            self._outbox.close()

    def _take(self, key: str, payload: bytes, reply: Reply) -> None:
        try:
            verb, request = requests.read(key, payload)
        except TickcamError as error:
            return reply(str(error))
        if not self._open or len(self.orders) >= WAITING_MAX:
            return reply(f"{WAITING_MAX} requests are waiting already; ask later." if self._open else ENDED)
        encode = msgspec.json.encode if requests.is_json(payload) else msgspec.msgpack.encode
        self.orders.append(PendingRequest(verb, request, reply, encode))
        self._arrived.set()
