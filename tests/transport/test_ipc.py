import os
import socket
import threading

import pytest

from tests.support.sims import eventually
from tickcam.errors import ProtocolError
from tickcam.transport.interface import MalformedCounter
from tickcam.transport.ipc import BYTES_MAX, Line


@pytest.fixture
def ends():
    lines = [Line(end) for end in socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)]
    yield lines
    lines[0].close()


def test_after_a_drain_all_that_was_sent_has_been_handled_in_order(ends):
    (sender, receiver), heard, sent = ends, [], []
    receiver.listen(lambda *message: heard.append(message), MalformedCounter())
    for burst in range(200):
        for size in range(burst % 5):
            sent.append((f"key/{burst}", os.urandom(9000 * size), b"a" * size))
            assert sender.put(*sent[-1])
        assert receiver.drain() and heard == sent


def test_what_it_cannot_take_at_once_is_refused_and_the_rest_arrives(ends):
    (sender, receiver), heard = ends, []
    assert not sender.put("key", bytes(BYTES_MAX))
    largest = next(size for size in range(BYTES_MAX, 0, -1) if sender.put("key", bytes(size)))
    taken = 1 + sum(sender.put("key", bytes(largest)) for _ in range(1000))
    receiver.listen(lambda key, payload, attachment: heard.append(len(payload)), MalformedCounter())
    receiver.drain()
    assert taken < 1000 and heard == [largest] * taken


def test_a_message_that_cannot_be_handled_does_not_end_it(ends, caplog):
    (sender, receiver), heard, malformed = ends, [], MalformedCounter()

    def handle(key, *_):
        if key != "good":
            raise {"malformed": ProtocolError, "bug": KeyError}[key]
        heard.append(key)

    receiver.listen(handle, malformed)
    assert all(sender.put(key, b"") for key in ("malformed", "bug", "good"))
    eventually(lambda: heard)
    assert malformed.count == 1 and "KeyError" in caplog.text


@pytest.mark.parametrize("closer", [0, 1])
def test_closing_either_end_ends_the_listener_and_refuses_messages(ends, closer):
    before = set(threading.enumerate())
    ends[1].listen(print, MalformedCounter())
    (listener,) = (each for each in set(threading.enumerate()) - before if each.name == "tickcam-line")
    ends[closer].close()
    listener.join(30)
    assert not listener.is_alive() and not any(end.put("key", b"") for end in ends)
