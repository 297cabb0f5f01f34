import threading
from functools import partial

import pytest

from tickcam import TickcamError
from tickcam.bridges.outbox import Outbox

MB = 1 << 20


@pytest.fixture
def held():
    """An outbox of 10 MB whose thread is inside a job, and what lets that job end."""
    outbox, started, release = Outbox("Test", 10 * MB), threading.Event(), threading.Event()
    outbox.put("slow", lambda: (started.set(), release.wait(60)))
    assert started.wait(60)
    yield outbox, release
    release.set()


def test_a_full_outbox_drops_the_oldest_but_not_those_to_keep(held, caplog):
    (outbox, release), done = held, []
    for n in range(10):
        outbox.put("odd" if n % 2 else "even", partial(done.append, n), 3 * MB, keep=n == 1)
    release.set()
    outbox.close()
    assert done == [1, 8, 9] and outbox.dropped == {"even": 4, "odd": 3}
    assert caplog.text.count("cannot keep up") == 1


def test_jobs_to_keep_have_a_bound_too(held):
    with pytest.raises(TickcamError, match="behind the simulation"):
        for _ in range(9):
            held[0].put("kept", int, 3 * MB, keep=True)


def test_closing_has_a_deadline_and_is_final(held):
    with pytest.raises(TickcamError, match="did not finish"):
        held[0].close(0.01)
    with pytest.raises(TickcamError, match="is closed"):
        held[0].put("late", int)


def test_the_error_of_a_job_reaches_the_caller(held):
    (outbox, release), done = held, []
    outbox.put("bad", lambda: 1 / 0)
    outbox.put("next", partial(done.append, 1))
    release.set()
    for call in (outbox.close, partial(outbox.put, "later", int)):
        with pytest.raises(ZeroDivisionError):
            call()
    assert not done
