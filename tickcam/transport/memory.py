"""The transport for a worker thread in the same process, as with `workers=0`."""

import threading
from collections.abc import Sequence
from typing import Any

from tickcam.scene.arrays import Buffer
from tickcam.transport.interface import (
    MalformedCounter,
    OnMessage,
    OnQuery,
    OnToken,
    PatternTable,
    Undeclare,
    UnreachableError,
    matches,
)


class MemoryTransport:
    """Both sides share one instance, and each call runs the other side's callbacks directly."""

    def __init__(self) -> None:
        self.malformed = MalformedCounter()
        self.connected = True
        self._lock = threading.RLock()  # Reentrant, since a signal handler may close a run at any point.
        self._subscribers = PatternTable[OnMessage]()
        self._servers = PatternTable[OnQuery]()
        self._watchers = PatternTable[OnToken]()
        self._tokens: set[str] = set()

    def put(self, key: str, payload: bytes, attachment: bytes = b"") -> None:
        for callback in self._subscribers.matching(key):
            self.malformed.guard(callback, key, payload, attachment)

    def put_buffers(self, key: str, buffers: Sequence[Buffer], attachment: bytes = b"") -> Buffer:
        payload = b"".join(buffers)
        self.put(key, payload, attachment)
        return payload

    def subscribe(self, pattern: str, callback: OnMessage) -> Undeclare:
        return self._register(self._subscribers, pattern, callback)

    def serve(self, pattern: str, callback: OnQuery) -> Undeclare:
        return self._register(self._servers, pattern, callback)

    def query(self, key: str) -> bytes:
        for callback in self._servers.matching(key):
            return callback(key)
        raise UnreachableError(f"Nobody answered the query for {key}.")

    def announce(self, key: str) -> Undeclare:
        with self._lock:
            self._tokens.add(key)
            watchers = self._watchers.matching(key)
        for callback in watchers:
            self.malformed.guard(callback, key, True)
        return lambda: self._withdraw(key)

    def watch(self, pattern: str, callback: OnToken) -> Undeclare:
        with self._lock:
            undeclare = self._register(self._watchers, pattern, callback)
            alive = [key for key in list(self._tokens) if matches(pattern, key)]
        for key in alive:
            self.malformed.guard(callback, key, True)
        return undeclare

    def close(self) -> None:
        self.connected = False
        for key in list(self._tokens):
            self._withdraw(key)
        self._subscribers = PatternTable()
        self._servers = PatternTable()
        self._watchers = PatternTable()

    def _withdraw(self, key: str) -> None:
        with self._lock:
            watchers = self._watchers.matching(key) if key in self._tokens else ()
            self._tokens.discard(key)
        for callback in watchers:
            self.malformed.guard(callback, key, False)

    def _register(self, table: PatternTable[Any], pattern: str, callback: Any) -> Undeclare:
        def undeclare() -> None:
            with self._lock:
                table.remove(pattern, callback)

        with self._lock:
            table.add(pattern, callback)
        return undeclare
