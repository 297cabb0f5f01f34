import functools
import threading
import weakref

import numpy as np
import pytest

from tickcam.render.kernels import threads


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 3)
    pool = threads._ThreadPool()  # The process's own may have grown larger.
    monkeypatch.setattr(threads, "_thread_pool", lambda process_id: pool)


@pytest.mark.parametrize("more_follows", [False, True])
def test_an_error_on_a_pool_thread_reaches_the_caller_and_the_pool_survives(more_follows):
    caller = threading.current_thread()
    together = threading.Barrier(3, timeout=60)
    ran = set()

    def task(counter, error):
        together.wait()
        ran.add(threading.current_thread())
        if error and threading.current_thread() is not caller:
            raise error

    with pytest.raises(MemoryError):
        threads.run_tasks(task, MemoryError, more_follows=more_follows)
    threads.run_tasks(task, None)
    assert len(ran) == 3


def test_idle_threads_keep_none_of_a_calls_arrays():
    together = threading.Barrier(3, timeout=60)
    array = np.zeros(1)
    threads.run_tasks(lambda *_: together.wait(), array)
    array = weakref.ref(array)
    assert array() is None


def test_a_limit_holds_for_its_block_alone(monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 4)

    def threads_used(expected):
        """Each waits for the others, so the caller cannot finish the work alone."""
        barrier = threading.Barrier(expected, timeout=30)
        used = set()

        def task(counter):
            used.add(threading.get_ident())
            barrier.wait()

        threads.run_tasks(task)
        return len(used)

    for limit, expected in ((1, 1), (2, 2), (9, 4), (0, 4)):
        with threads.limit_threads(limit):
            assert threads_used(expected) == expected
    assert threads_used(4) == 4


def test_each_call_is_made_once_and_they_share_the_threads():
    together = threading.Barrier(3, timeout=60)
    made = []
    calls = [together.wait] * 3 + [functools.partial(made.append, number) for number in range(100)]
    threads.run_calls(calls)
    assert sorted(made) == list(range(100))
    threads.run_calls([])
