"""The `Transport` interface, and how things are addressed on it: keys and patterns.

No key holds a user's text. Importing this module does not import Zenoh.
"""

import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

from tickcam.errors import ProtocolError, WorkerError
from tickcam.scene.arrays import Buffer
from tickcam.sync.messages import DirectAddress, WorkerInfo, decode, encode

log = logging.getLogger("tickcam")

T = TypeVar("T")

# Takes the key, the payload and the attachment. A payload that is `bytes` may be kept. Any other is a view
# of the sender's memory, valid only until the callback returns.
OnMessage = Callable[[str, Buffer, bytes], None]
OnQuery = Callable[[str], bytes]  # Takes the key and returns the reply. Raises ProtocolError to refuse.
OnToken = Callable[[str, bool], None]  # Takes the key, and whether the token is alive.
# Ends a declaration; a second call does nothing. Hold on to it: Zenoh ends a token that is garbage collected.
Undeclare = Callable[[], None]
ZenohConfig = str | os.PathLike[str] | Mapping[str, Any] | None  # A JSON5 file, or its content.

QUERY_TIMEOUT_S = 20.0
WORKER_TOKENS = "tickcam/alive/worker/*/*"
RUN_TOKENS = "tickcam/alive/run/*"
DIRECT_TOKENS = "tickcam/direct/*/*"
POOL_ACCESS_KEY = "tickcam/access"


class UnreachableError(WorkerError):
    """The peer did not answer. A retry may succeed."""


class MalformedCounter:
    """Counts the messages that were dropped as malformed, and logs the 1st, 2nd, 4th, 8th and so on."""

    def __init__(self) -> None:
        self.count = 0

    def guard(self, callback: Callable[..., None], *args: Any) -> None:
        """Run a message's callback, so that no exception from it ends the receiving thread."""
        try:
            callback(*args)
        except ProtocolError as error:
            self.count += 1
            if self.count.bit_count() == 1:
                log.warning("Dropped a malformed message (%d so far): %s", self.count, error)
        except Exception:
            log.exception("A message could not be handled.")


class Transport(Protocol):
    """Publish/subscribe, queries and liveliness tokens, with Zenoh's semantics.

    A key is a path of segments separated by `/`. In a pattern, the segment `*` matches any one segment.
    Messages between two peers keep their order, but may be lost. Callbacks may run on any thread.
    """

    malformed: MalformedCounter

    @property
    def connected(self) -> bool:
        """Whether any peer can be reached."""

    def put(self, key: str, payload: bytes, attachment: bytes = b"") -> None:
        """Send a message to the peers that subscribe to `key`."""

    def put_buffers(self, key: str, buffers: Sequence[Buffer], attachment: bytes = b"") -> Buffer:
        """Send the concatenation of `buffers`, and return it. The result is valid until the next call."""

    def subscribe(self, pattern: str, callback: OnMessage) -> Undeclare: ...

    def serve(self, pattern: str, callback: OnQuery) -> Undeclare:
        """Answer the queries whose key matches `pattern`."""

    def query(self, key: str) -> bytes:
        """Return a peer's reply. Raises ProtocolError if it refuses, and UnreachableError if none answers."""

    def announce(self, key: str) -> Undeclare:
        """Hold a liveliness token, which also ends when this transport closes or its process dies."""

    def watch(self, pattern: str, callback: OnToken) -> Undeclare:
        """Report the tokens that are alive now, and each later change. An end may be reported twice."""

    def close(self) -> None: ...


class PatternTable(Generic[T]):
    """Values registered under key patterns. A lookup costs the same however many runs have registered.

    Changes need a lock of the caller's; lookups need none.
    """

    def __init__(self) -> None:
        self._values: dict[str, tuple[T, ...]] = {}
        self._wildcards: tuple[tuple[bool, ...], ...] = ()  # For each form of pattern, its `*` segments.

    def add(self, pattern: str, value: T) -> None:
        wildcards = tuple(segment == "*" for segment in pattern.split("/"))
        if wildcards not in self._wildcards:
            self._wildcards += (wildcards,)
        self._values[pattern] = (*self._values.get(pattern, ()), value)

    def remove(self, pattern: str, value: T) -> None:
        """Remove one registration, if there is one."""
        values = list(self._values.get(pattern, ()))
        if value in values:
            values.remove(value)
        if values:
            self._values[pattern] = tuple(values)
        else:
            self._values.pop(pattern, None)

    def matching(self, key: str) -> tuple[T, ...]:
        segments = key.split("/")
        found: tuple[T, ...] = ()
        for wildcards in self._wildcards:
            if len(wildcards) == len(segments):
                masked = ["*" if is_wild else each for each, is_wild in zip(segments, wildcards, strict=True)]
                found += self._values.get("/".join(masked), ())
        return found


def undeclare_all(*declarations: Undeclare) -> Undeclare:
    """Return one declaration that ends these, in order."""

    def undeclare() -> None:
        for each in declarations:
            each()

    return undeclare


def matches(pattern: str, key: str) -> bool:
    wanted = pattern.split("/")
    segments = key.split("/")
    return len(wanted) == len(segments) and all(a in ("*", b) for a, b in zip(wanted, segments, strict=True))


def message_key(kind: str, recipient: str) -> str:
    """A worker gets `frame`, `probe` and `refusal`; a run gets the other kinds."""
    return f"tickcam/{kind}/{recipient}"


def inbox_pattern(recipient: str) -> str:
    """Return the pattern of all messages to a worker or a run."""
    return message_key("*", recipient)


def message_kind(key: str) -> str:
    return key.split("/")[1] if "/" in key else ""


def chunk_key(kind: str, run_id: str, digest: str, index: int) -> str:
    """Name one piece of a `manifest`, by its revision, or of an `asset`, by its hash."""
    return f"tickcam/{kind}/{run_id}/{digest}/{index}"


def chunk_pattern(run_id: str) -> str:
    return f"tickcam/*/{run_id}/*/*"


def parse_chunk_key(key: str) -> tuple[str, str, int]:
    """Return the kind, the digest and the index."""
    parts = re.fullmatch(r"tickcam/(manifest|asset)/[^/]+/([0-9a-f]{64})/([0-9]{1,9})", key)
    if not parts:
        raise ProtocolError("Manifests and assets are served by their SHA-256 and a chunk number.")
    return parts[1], parts[2], int(parts[3])


def run_token(run_id: str) -> str:
    return f"tickcam/alive/run/{run_id}"


def worker_token(worker: str, info: WorkerInfo) -> str:
    """The key carries the `WorkerInfo`, so a pool can admit or refuse a worker as soon as it appears."""
    return f"tickcam/alive/worker/{worker}/{encode(info).hex()}"


def parse_worker_token(key: str) -> tuple[str, WorkerInfo]:
    parts = re.fullmatch(r"tickcam/alive/worker/([\w.-]{1,80})/((?:[0-9a-f]{2})+)", key)
    if not parts:
        raise ProtocolError(f"Malformed worker token {key[:200]!r}.")
    return parts[1], decode(bytes.fromhex(parts[2]), WorkerInfo)


def direct_token(name: str, address: DirectAddress) -> str:
    return f"tickcam/direct/{name}/{encode(address).hex()}"


def parse_direct_token(key: str) -> tuple[str, DirectAddress]:
    parts = re.fullmatch(r"tickcam/direct/([0-9a-f]{1,80})/((?:[0-9a-f]{2})+)", key)
    if not parts:
        raise ProtocolError("Malformed token of a direct path.")  # The key may hold a secret.
    return parts[1], decode(bytes.fromhex(parts[2]), DirectAddress)
