"""A Zenoh session that only publishes, on another stack's network."""

import contextlib
import logging
import secrets
import sys
import threading
import time
from typing import Any

import zenoh
import zenoh.ext

from tickcam.bridges.linger import close_session
from tickcam.bridges.outbox import Undelivered
from tickcam.errors import InputError
from tickcam.sync.zenoh_link import (
    CLIENT_SETTINGS,
    LOOPBACK,
    ZenohConfig,
    brief,
    config_text,
    free_port,
    open_session,
    split_endpoint,
)

log = logging.getLogger("tickcam")

REDIAL_S = 0.5
HANDSHAKE_S = 3.0
# A peer that stops reading holds up a message this long, and Zenoh then cuts it off.
SEND_TIMEOUT_S = 30.0

# With Zenoh's default, a busy link drops messages unseen: at our end, and at each router on the way.
_BLOCK = zenoh.CongestionControl.BLOCK
_BLOCK_TIMEOUT_US = "transport/link/tx/queue/congestion_control/block/wait_before_close"
_SETTINGS = {
    "timestamping/enabled": True,  # A cache orders its messages by these.
    "transport/unicast/open_timeout": round(HANDSHAKE_S * 1e3),
    # A peer that was suspended must not wake to find our lease expired, and discard what we sent meanwhile.
    "transport/link/tx/lease": 60_000,
    "transport/link/tx/keep_alive": 24,
    "connect/endpoints": [],
    "listen/endpoints": [],
}
# Peers that dial a router find each other by its gossip.
_ROUTER = {"mode": "router", "scouting/gossip/enabled": True}
_CLIENT = {"mode": "client", **CLIENT_SETTINGS}
_SCOUT = {
    "mode": "peer",
    "listen/endpoints": [LOOPBACK],
    "scouting/gossip/enabled": True,
    "scouting/multicast/enabled": True,
    "scouting/multicast/interface": "lo0" if sys.platform == "darwin" else "lo",
}


class Wire:
    """Dials an endpoint until it answers, or listens there; with none, it scouts for peers on loopback."""

    def __init__(self, owner: str, endpoint: str | None, *, listen: bool, config: ZenohConfig) -> None:
        self.endpoint = endpoint
        self._owner = owner
        # Tokens hold the id, and are made before there may be a session. Zenoh allows no leading zero.
        self.id = f"{secrets.randbits(127) | 1 << 127:x}"
        self._config = config_text(config)
        self._session: zenoh.Session | None = None
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._tokens: dict[str, zenoh.LivelinessToken | None] = {}
        self._latched: dict[str, tuple[bytes, bytes | None]] = {}
        self._caches: dict[str, zenoh.ext.AdvancedPublisher] = {}
        self._dialler: threading.Thread | None = None
        if endpoint is None:
            if failure := self._open(_SCOUT):
                raise InputError(f"{owner} cannot scout on loopback, so give it an endpoint: {failure}")
            return
        scheme, address, port, options = split_endpoint(endpoint)
        if listen:
            self.endpoint = f"{scheme}/{address}:{port or free_port()}{options}"
            if failure := self._open(_ROUTER | {"listen/endpoints": [self.endpoint]}):
                raise InputError(
                    f"{owner} cannot listen on {endpoint}. If a router is there, give that endpoint "
                    f"without listen; else choose another port. Zenoh said: {failure}"
                )
        elif self._open(settings := _CLIENT | {"connect/endpoints": [endpoint]}):
            log.warning(
                "No Zenoh router answers at %s, so nobody hears %s yet; it keeps trying. "
                "Start a router there, or set the option listen to be one.",
                endpoint,
                owner,
            )
            self._dialler = threading.Thread(target=self._dial, args=(settings,), daemon=True)
            self._dialler.start()

    def put(
        self, key: str, payload: bytes, attachment: bytes | None = None, *, latched: bool = False
    ) -> None:
        """Send it, if anyone is there, and wait while a peer is slow to read.

        The last that is `latched` is kept for those who ask later.
        """
        with self._lock:
            if latched:
                self._latched[key] = payload, attachment
            started = time.monotonic()
            self._send(key, payload, attachment)
            if time.monotonic() - started >= SEND_TIMEOUT_S:  # Zenoh gives no other sign of giving up.
                raise self._stalled()

    def announce(self, token: str) -> None:
        with self._lock:
            self._declare(token)

    def withdraw(self, token: str) -> None:
        with self._lock, contextlib.suppress(zenoh.ZError):
            if declared := self._tokens.pop(token):
                declared.undeclare()

    def close(self) -> None:
        """Wait until every peer has read all that was sent, and leave."""
        self._closed.set()
        if self._dialler:
            self._dialler.join(2 * HANDSHAKE_S)
        with self._lock:
            session, self._session = self._session, None
        if session and not close_session(session, SEND_TIMEOUT_S):
            raise self._stalled()

    def _stalled(self) -> Undelivered:
        return Undelivered(
            f"A subscriber or router held up {self._owner} for {SEND_TIMEOUT_S:g} s, so it was cut off and "
            "has lost messages. End it, or speed it up."
        )

    def _dial(self, settings: dict[str, Any]) -> None:
        """Once a session is open, Zenoh itself mends a broken connection."""
        while not self._closed.wait(REDIAL_S) and self._open(settings):
            pass

    def _open(self, settings: dict[str, Any]) -> str | None:
        """Return why it failed, if it did."""
        own = {"id": self.id, _BLOCK_TIMEOUT_US: round(SEND_TIMEOUT_S * 1e6)}
        try:
            session = open_session(self._config, {**own, **_SETTINGS, **settings})
        except zenoh.ZError as error:
            return brief(error)
        with self._lock:
            if self._closed.is_set():
                session.close()
                return None
            self._session = session
            for token in self._tokens:
                self._declare(token)
            for key, message in self._latched.items():
                self._send(key, *message)
        return None

    def _declare(self, token: str) -> None:
        self._tokens[token] = self._session.liveliness().declare_token(token) if self._session else None

    def _send(self, key: str, payload: bytes, attachment: bytes | None) -> None:
        if self._session is None:
            return
        try:
            if key not in self._latched:
                self._session.put(key, payload, attachment=attachment, congestion_control=_BLOCK)
                return
            if key not in self._caches:
                self._caches[key] = zenoh.ext.declare_advanced_publisher(
                    self._session,
                    key,
                    congestion_control=_BLOCK,
                    cache=zenoh.ext.CacheConfig(1),
                    publisher_detection=True,
                )
            self._caches[key].put(payload, attachment=attachment)
        except zenoh.ZError as error:
            raise Undelivered(f"{self._owner} could not send {key}: {brief(error)}") from None
