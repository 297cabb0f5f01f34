"""Local IPC and a network behind one `Transport`, for a `Pool` and the workers that it starts itself."""

import threading
from collections.abc import Sequence

from tickcam.scene.arrays import Buffer
from tickcam.transport.interface import OnMessage, OnQuery, OnToken, Transport, Undeclare, undeclare_all
from tickcam.transport.ipc import IpcTransport


class CombinedTransport:
    """Declares everything on both. A message or query takes local IPC if a peer there wants it."""

    def __init__(self, local: IpcTransport, network: Transport) -> None:
        self.malformed = network.malformed
        local.malformed = network.malformed
        self._local = local
        self._network = network

    @property
    def connected(self) -> bool:
        return self._network.connected

    def put(self, key: str, payload: bytes, attachment: bytes = b"") -> None:
        self._route(key).put(key, payload, attachment)

    def put_buffers(self, key: str, buffers: Sequence[Buffer], attachment: bytes = b"") -> Buffer:
        return self._route(key).put_buffers(key, buffers, attachment)

    def subscribe(self, pattern: str, callback: OnMessage) -> Undeclare:
        return undeclare_all(
            self._local.subscribe(pattern, callback), self._network.subscribe(pattern, callback)
        )

    def serve(self, pattern: str, callback: OnQuery) -> Undeclare:
        return undeclare_all(self._local.serve(pattern, callback), self._network.serve(pattern, callback))

    def query(self, key: str) -> bytes:
        transport = self._local if self._local.has_server(key) else self._network
        return transport.query(key)

    def announce(self, key: str) -> Undeclare:
        return undeclare_all(self._local.announce(key), self._network.announce(key))

    def watch(self, pattern: str, callback: OnToken) -> Undeclare:
        """A local peer's token comes both ways. Its start is reported once, and its end each time.

        The network's lease is what finds a frozen worker, and only the local end is sure to come after the
        peer's last message.
        """
        alive_keys: set[str] = set()
        lock = threading.RLock()

        def on_token(key: str, alive: bool) -> None:
            with lock:
                if not alive:
                    alive_keys.discard(key)
                    callback(key, False)
                elif key not in alive_keys:
                    alive_keys.add(key)
                    callback(key, True)

        return undeclare_all(self._local.watch(pattern, on_token), self._network.watch(pattern, on_token))

    def close(self) -> None:
        self._local.close()
        self._network.close()

    def _route(self, key: str) -> Transport:
        return self._local if self._local.has_subscriber(key) else self._network
