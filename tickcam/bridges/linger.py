"""A lingering close for a Zenoh session.

Zenoh closes its sockets without waiting for its peers. A slow peer's next keep-alive is then answered with a
TCP reset, and it discards all that it had yet to read. So we hold duplicates of the sockets open until each
peer hangs up, which it does on reading the session's last message.
"""

import contextlib
import os
import select
import socket
import stat
import time

import zenoh


def close_session(session: zenoh.Session, timeout_s: float) -> bool:
    """Close it, and return whether every peer read all that was sent within the time."""
    deadline = time.monotonic() + timeout_s
    with contextlib.ExitStack() as resources:
        sockets = [resources.enter_context(each) for each in _duplicate_sockets(session)]
        # Zenoh gives its own queue only a moment to drain, so there must be room for that.
        have_room = [_wait_for(each, select.POLLOUT, deadline) for each in sockets]
        with contextlib.suppress(zenoh.ZError):
            session.close()
        return all(have_room) and all(_wait_for_hangup(each, deadline) for each in sockets)


def _duplicate_sockets(session: zenoh.Session) -> list[socket.socket]:
    """Zenoh tells only a link's addresses, so its TCP socket is found among ours by both ports."""
    links = {(_port_of(link.src), _port_of(link.dst)) for link in session.info.links()}
    found = []
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError), contextlib.ExitStack() as unless_kept:
            # Zenoh's do not block. Wrapping one that does could change that, for its owner too.
            if os.get_blocking(descriptor) or not stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                continue
            duplicate = unless_kept.enter_context(socket.socket(fileno=os.dup(descriptor)))
            if _ports_of(duplicate) in links:
                found.append(duplicate)
                unless_kept.pop_all()
    return found


def _port_of(locator: str) -> str:
    return locator.partition("?")[0].rpartition(":")[2]


def _ports_of(link: socket.socket) -> tuple[str, str] | None:
    if link.family not in (socket.AF_INET, socket.AF_INET6) or link.type != socket.SOCK_STREAM:
        return None
    return str(link.getsockname()[1]), str(link.getpeername()[1])


def _wait_for(link: socket.socket, event: int, deadline: float) -> bool:
    poller = select.poll()
    poller.register(link, event)
    return bool(poller.poll(max(0.0, deadline - time.monotonic()) * 1e3))


def _wait_for_hangup(link: socket.socket, deadline: float) -> bool:
    while time.monotonic() < deadline and _wait_for(link, select.POLLIN, deadline):
        try:
            if not link.recv(1 << 16):
                return True
        except BlockingIOError:
            continue
        except OSError:  # The peer has left.
            return True
    return False
