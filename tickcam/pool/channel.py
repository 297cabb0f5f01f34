"""One run's connection to a pool: it serves the run's scenes and submits its captures."""

import secrets
import warnings
import weakref
from dataclasses import dataclass

from tickcam.errors import InputError, ProtocolError, TickcamWarning
from tickcam.pool.dispatcher import Dispatcher
from tickcam.pool.future import Future
from tickcam.sync.messages import (
    ASSET_CHUNK_BYTES,
    MESSAGE_BYTES_MAX,
    CaptureId,
    WorldManifest,
    WorldStateFrame,
    capture_id,
    encode,
)
from tickcam.sync.scheduler import CaptureRequest
from tickcam.transport import keys


@dataclass(frozen=True, eq=False)
class Served:
    """A scene revision. Workers can fetch it for as long as someone holds this."""

    revision: str
    manifest: bytes
    assets: dict[str, bytes]


@dataclass(frozen=True, slots=True)
class Ticket:
    request: CaptureRequest
    future: Future  # Once it is submitted, the barrier's deadlines bound how long it stays pending.
    served: Served

    @property
    def id(self) -> CaptureId:
        return self.request.id

    def wait(self) -> None:
        self.future.wait()


class Channel:
    def __init__(self, dispatcher: Dispatcher, timeout_s: float) -> None:
        self.run_id = dispatcher.family + secrets.token_hex(8)
        self.dispatcher = dispatcher
        self._timeout_s = timeout_s
        self._served: weakref.WeakValueDictionary[str, Served] = weakref.WeakValueDictionary()
        self._declared = [
            dispatcher.link.subscribe(keys.inbox(self.run_id), dispatcher.on_message),
            dispatcher.link.serve(keys.chunks_of(self.run_id), self._on_query),
            dispatcher.link.announce(keys.run_token(self.run_id)),
        ]

    def serve(self, manifest: WorldManifest, assets: dict[str, bytes]) -> Served:
        served = Served(manifest.scene_revision, _within_limit(encode(manifest), "manifest"), assets)
        return self._served.setdefault(served.revision, served)

    def prepare(self, frame: WorldStateFrame, served: Served) -> Ticket:
        """Return the ticket for a frame's one capture, without submitting it."""
        (capture,) = frame.captures
        payload = _within_limit(encode(frame), "state")
        request = CaptureRequest(capture_id(frame, capture), payload, capture.truth, self._timeout_s)
        return Ticket(request, Future(), served)

    def submit(self, frame: WorldStateFrame, served: Served) -> Ticket:
        """Ask for a frame's one capture."""
        ticket = self.prepare(frame, served)
        self.dispatcher.submit(ticket.request, ticket.future)
        return ticket

    def raise_warnings(self) -> None:
        while self.dispatcher.warnings:
            warnings.warn(self.dispatcher.warnings.popleft(), TickcamWarning, stacklevel=2)

    def close(self) -> None:
        self.dispatcher.cancel_run(self.run_id)
        while self._declared:
            self._declared.pop()()

    def _on_query(self, key: str) -> bytes:
        kind, digest, index = keys.parse_chunk(key)
        for served in [alive for ref in self._served.valuerefs() if (alive := ref())]:
            contents = served.assets if kind == "asset" else {served.revision: served.manifest}
            if digest in contents:
                return contents[digest][index * ASSET_CHUNK_BYTES : (index + 1) * ASSET_CHUNK_BYTES]
        raise ProtocolError(f"The run has no {kind} {digest}.")


def _within_limit(payload: bytes, what: str) -> bytes:
    if len(payload) >= MESSAGE_BYTES_MAX:
        raise InputError(
            f"The model's {what} takes {len(payload) >> 20} MB, past the limit of "
            f"{MESSAGE_BYTES_MAX >> 20} MB for a message. Use fewer bodies and geoms."
        )
    return payload
