"""A socket between a pool's process and a worker that it started, for their small messages.

A message wakes one thread here, and three by Zenoh. Nothing depends on the line: what it cannot take at once
goes by the link. So whoever hears a probe, a status or a run's end by the link calls `drain` first, to hear
what was said before it.
"""

import contextlib
import logging
import select
import socket
import threading
import weakref

import msgspec

from tickcam.transport.interface import MalformedCounter, OnMessage

log = logging.getLogger("tickcam")

# Linux lets a socket hold 208 kB, which also bounds what waits on the line.
BYTES_MAX = 64 << 10
_FRAMING_BYTES_MAX = 32
_DECODER = msgspec.msgpack.Decoder(tuple[str, bytes, bytes])


class Line:
    """One end."""

    def __init__(self, end: socket.socket) -> None:
        self._socket, self._lock = end, threading.Lock()
        weakref.finalize(self, end.close).atexit = False
        self._listener: tuple[OnMessage, MalformedCounter] | None = None

    def listen(self, callback: OnMessage, malformed: MalformedCounter) -> None:
        """Call back for each message, from a thread that ends when either end closes."""
        self._listener = callback, malformed
        threading.Thread(target=self._run, name="tickcam-line", daemon=True).start()

    def put(self, key: str, payload: bytes, attachment: bytes = b"") -> bool:
        """Never waits. False: the message must go another way."""
        if len(key) + len(payload) + len(attachment) + _FRAMING_BYTES_MAX > BYTES_MAX:
            return False
        try:
            message = msgspec.msgpack.encode((key, payload, attachment))
            self._socket.send(message, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
        except OSError:
            return False
        return True

    def drain(self) -> bool:
        """Handle all that has been sent so far, and tell whether more may come."""
        assert self._listener
        callback, malformed = self._listener
        with self._lock:
            while True:
                try:
                    message = self._socket.recv(BYTES_MAX, socket.MSG_DONTWAIT)
                except OSError as error:
                    return isinstance(error, BlockingIOError)
                if not message:
                    return False
                try:
                    malformed.guard(callback, *_DECODER.decode(message))
                except Exception:
                    log.exception("A message could not be handled.")

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def _run(self) -> None:
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        while poll.poll() and self.drain():
            pass
