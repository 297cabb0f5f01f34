"""The transport between a process and the workers that it starts. It opens no port and names no file.

Each side tells the other what it subscribes to, serves and announces, so a message goes only where it is
wanted. A parent has a connection to each child, and relays nothing between them.
"""

import enum
import functools
import itertools
import queue
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tickcam.errors import ProtocolError
from tickcam.scene.arrays import Buffer
from tickcam.transport.connection import IpcConnection
from tickcam.transport.interface import (
    QUERY_TIMEOUT_S,
    MalformedCounter,
    OnMessage,
    OnQuery,
    OnToken,
    PatternTable,
    Undeclare,
    UnreachableError,
    matches,
)


class _Kind(enum.IntEnum):
    """What a message on a connection is. A declaration's payload is `_DECLARE`, or empty to end it."""

    PUT = 0
    SUBSCRIBER = 1
    SERVER = 2
    TOKEN = 3
    QUERY = 4  # Its attachment is a number, which the reply or the refusal repeats.
    REPLY = 5
    REFUSAL = 6


_DECLARE = b"\x01"


@dataclass(frozen=True, eq=False)
class _Declaration:
    kind: _Kind
    pattern: str  # For a token, its key.


@dataclass(eq=False)
class _Peer:
    connection: IpcConnection
    declarations: list[tuple[int, str]] = field(default_factory=list)  # Kind and pattern.
    # Where the outcome of each open query goes, by the query's number.
    queries: dict[bytes, queue.SimpleQueue[bytes | Exception]] = field(default_factory=dict)


class IpcTransport:
    """Callbacks run on the reader thread of the connection that their message came by."""

    def __init__(self) -> None:
        self.malformed = MalformedCounter()
        self._lock = threading.RLock()  # Reentrant, since a signal handler may close a run at any point.
        self._peers: set[_Peer] = set()
        self._declarations: dict[_Declaration, None] = {}  # Ours, in order, to repeat to each new peer.
        self._subscribers = PatternTable[OnMessage]()
        self._servers = PatternTable[OnQuery]()
        self._watchers = PatternTable[OnToken]()
        self._peer_subscribers = PatternTable[_Peer]()
        self._peer_servers = PatternTable[_Peer]()
        self._query_numbers = itertools.count()

    @property
    def connected(self) -> bool:
        return bool(self._peers)

    def add_peer(self, connection: IpcConnection) -> None:
        """Use a connection until either end closes it."""
        peer = _Peer(connection)
        with self._lock:
            self._peers.add(peer)
            for declaration in list(self._declarations):
                connection.send(declaration.kind, declaration.pattern, _DECLARE)
        connection.start(functools.partial(self._on_receive, peer), functools.partial(self._remove, peer))

    def has_subscriber(self, key: str) -> bool:
        return bool(self._peer_subscribers.matching(key))

    def has_server(self, key: str) -> bool:
        return bool(self._peer_servers.matching(key))

    def put(self, key: str, payload: bytes, attachment: bytes = b"") -> None:
        for peer in set(self._peer_subscribers.matching(key)):
            peer.connection.send(_Kind.PUT, key, payload, attachment)

    def put_buffers(self, key: str, buffers: Sequence[Buffer], attachment: bytes = b"") -> Buffer:
        peers = set(self._peer_subscribers.matching(key))
        sent = [peer.connection.send_buffers(_Kind.PUT, key, buffers, attachment) for peer in peers]
        return sent[0] if sent else b"".join(buffers)

    def subscribe(self, pattern: str, callback: OnMessage) -> Undeclare:
        return self._declare(_Declaration(_Kind.SUBSCRIBER, pattern), self._subscribers, callback)

    def serve(self, pattern: str, callback: OnQuery) -> Undeclare:
        return self._declare(_Declaration(_Kind.SERVER, pattern), self._servers, callback)

    def query(self, key: str) -> bytes:
        unanswered = UnreachableError(f"Nobody answered the query for {key}.")
        outcomes = queue.SimpleQueue[bytes | Exception]()
        with self._lock:
            servers = self._peer_servers.matching(key)
            if not servers:
                raise unanswered
            peer = servers[0]
            number = b"%d" % next(self._query_numbers)
            peer.queries[number] = outcomes
        try:
            peer.connection.send(_Kind.QUERY, key, attachment=number)
            outcome = outcomes.get(timeout=QUERY_TIMEOUT_S)
        except queue.Empty:
            raise unanswered from None
        finally:
            del peer.queries[number]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def announce(self, key: str) -> Undeclare:
        return self._declare(_Declaration(_Kind.TOKEN, key), PatternTable(), None)

    def watch(self, pattern: str, callback: OnToken) -> Undeclare:
        def undeclare() -> None:
            with self._lock:
                self._watchers.remove(pattern, callback)

        with self._lock:  # Held over the callbacks, so that no token's end overtakes its start.
            self._watchers.add(pattern, callback)
            for kind, key in [each for peer in self._peers for each in peer.declarations]:
                if kind == _Kind.TOKEN and matches(pattern, key):
                    self.malformed.guard(callback, key, True)
        return undeclare

    def close(self) -> None:
        for peer in list(self._peers):
            peer.connection.close()

    def _declare(self, declaration: _Declaration, table: PatternTable[Any], callback: Any) -> Undeclare:
        def undeclare() -> None:
            with self._lock:
                if declaration in self._declarations:
                    del self._declarations[declaration]
                    table.remove(declaration.pattern, callback)
                    self._broadcast(declaration, b"")

        with self._lock:
            self._declarations[declaration] = None
            table.add(declaration.pattern, callback)
            self._broadcast(declaration, _DECLARE)
        return undeclare

    def _broadcast(self, declaration: _Declaration, payload: bytes) -> None:
        for peer in list(self._peers):
            peer.connection.send(declaration.kind, declaration.pattern, payload)

    def _on_receive(self, peer: _Peer, kind: int, key: str, payload: Buffer, attachment: bytes) -> None:
        if kind == _Kind.PUT:
            for callback in self._subscribers.matching(key):
                self.malformed.guard(callback, key, payload, attachment)
        elif kind == _Kind.QUERY:
            self.malformed.guard(self._answer, peer, key, attachment)
        elif kind in (_Kind.REPLY, _Kind.REFUSAL):
            if outcomes := peer.queries.get(attachment):  # Else the query has timed out.
                reply = bytes(payload)
                outcomes.put(reply if kind == _Kind.REPLY else ProtocolError(reply.decode()))
        else:
            self._on_declaration(peer, kind, key, alive=bool(payload))

    def _answer(self, peer: _Peer, key: str, number: bytes) -> None:
        try:
            servers = self._servers.matching(key)
            if not servers:
                raise ProtocolError(f"{key} is no longer served.")
            peer.connection.send(_Kind.REPLY, key, servers[0](key), number)
        except ProtocolError as error:
            peer.connection.send(_Kind.REFUSAL, key, str(error).encode(), number)

    def _on_declaration(self, peer: _Peer, kind: int, pattern: str, *, alive: bool) -> None:
        table = self._peer_subscribers if kind == _Kind.SUBSCRIBER else self._peer_servers
        with self._lock:
            if alive:
                peer.declarations.append((kind, pattern))
            else:
                peer.declarations.remove((kind, pattern))
            if kind != _Kind.TOKEN:
                (table.add if alive else table.remove)(pattern, peer)
                return
            watchers = self._watchers.matching(pattern)
        for callback in watchers:
            self.malformed.guard(callback, pattern, alive)

    def _remove(self, peer: _Peer) -> None:
        """End all that a disconnected peer had declared, and the queries that wait for it."""
        with self._lock:
            self._peers.discard(peer)
        for kind, pattern in list(peer.declarations):
            self._on_declaration(peer, kind, pattern, alive=False)
        for outcomes in list(peer.queries.values()):
            outcomes.put(UnreachableError("The connection closed before the query was answered."))
