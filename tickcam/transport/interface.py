"""The transport that runs and workers share, and its form for a worker in the same process."""

import fnmatch
import logging
from collections.abc import Callable
from typing import Any, Protocol

from tickcam.errors import ProtocolError, WorkerError

log = logging.getLogger("tickcam")

OnMessage = Callable[[str, bytes, bytes], None]  # Key, payload, attachment.
OnQuery = Callable[[str], bytes]  # Raises ProtocolError to refuse.
OnToken = Callable[[str, bool], None]  # Key, and whether it is alive.
Undeclare = Callable[[], None]


class UnreachableError(WorkerError):
    """The other side did not answer. It may yet."""


class Transport(Protocol):
    """Callbacks run on the link's threads. One that raises ProtocolError has its message counted."""

    malformed: "MalformedCounter"

    def put(self, key: str, payload: bytes, attachment: bytes = b"") -> None: ...

    def subscribe(self, pattern: str, callback: OnMessage) -> Undeclare: ...

    def serve(self, pattern: str, callback: OnQuery) -> Undeclare: ...

    def ask(self, key: str) -> bytes: ...

    def announce(self, key: str) -> Undeclare: ...

    def watch(self, pattern: str, callback: OnToken) -> Undeclare: ...

    def close(self) -> None: ...


class MalformedCounter:
    """Counts the messages that were dropped, and logs ever fewer of them."""

    def __init__(self) -> None:
        self.count = 0

    def guard(self, callback: Callable[..., None], *args: Any) -> None:
        try:
            callback(*args)
        except ProtocolError as error:
            self.count += 1
            if self.count.bit_count() == 1:
                log.warning("Dropped a malformed message (%d so far): %s", self.count, error)


class MemoryTransport:
    """Calls the other side directly. It needs no socket or thread, so it also works in a forked process."""

    def __init__(self) -> None:
        self.malformed = MalformedCounter()
        self._subscribers: list[tuple[str, OnMessage]] = []
        self._servers: list[tuple[str, OnQuery]] = []
        self._watchers: list[tuple[str, OnToken]] = []
        self._tokens: set[str] = set()

    def put(self, key: str, payload: bytes, attachment: bytes = b"") -> None:
        for callback in _matching(self._subscribers, key):
            self.malformed.guard(callback, key, payload, attachment)

    def subscribe(self, pattern: str, callback: OnMessage) -> Undeclare:
        return _register(self._subscribers, pattern, callback)

    def serve(self, pattern: str, callback: OnQuery) -> Undeclare:
        return _register(self._servers, pattern, callback)

    def ask(self, key: str) -> bytes:
        for callback in _matching(self._servers, key):
            return callback(key)
        raise UnreachableError(f"Nobody serves {key}.")

    def announce(self, key: str) -> Undeclare:
        self._set_alive(key, True)
        return lambda: self._set_alive(key, False)

    def watch(self, pattern: str, callback: OnToken) -> Undeclare:
        for key in list(self._tokens):
            if _matches(pattern, key):
                self.malformed.guard(callback, key, True)
        return _register(self._watchers, pattern, callback)

    def close(self) -> None:
        self._subscribers, self._servers, self._watchers = [], [], []

    def _set_alive(self, key: str, alive: bool) -> None:
        self._tokens = self._tokens | {key} if alive else self._tokens - {key}
        for callback in _matching(self._watchers, key):
            self.malformed.guard(callback, key, alive)


def _matches(pattern: str, key: str) -> bool:
    return pattern.count("/") == key.count("/") and fnmatch.fnmatchcase(key, pattern)


def _matching(entries: list[tuple[str, Any]], key: str) -> list[Any]:
    return [callback for pattern, callback in list(entries) if _matches(pattern, key)]


def _register(entries: list[tuple[str, Any]], pattern: str, callback: Any) -> Undeclare:
    entries.append((pattern, callback))
    return lambda: entries.remove((pattern, callback))
