"""Lets one process do slow work, while the others that need its result wait and report its progress.

The kernel frees the lock when its holder dies, so none is ever stale.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from tickcam.errors import BackendError
from tickcam.render.startup.display import showing_progress
from tickcam.render.startup.progress import StartupStep, current_listener, report, reporting_to

_POLL_S = 0.1
_RECORD_BYTES = 512  # The lock file holds one record: the holder's clock and its step, padded with spaces.


@contextlib.contextmanager
def work_lock(path: Path, is_done: Callable[[], bool], *, silence_s: float) -> Iterator[tuple[int, ...]]:
    """Enter with the lock held, or else once `is_done`. Raise if its holder is silent for `silence_s`.

    It yields the descriptors that a child must inherit, for the lock to last until that child has ended.
    """
    with showing_progress(), contextlib.ExitStack() as stack:
        descriptors: tuple[int, ...] = ()
        with contextlib.suppress(OSError):  # Where no lock can be had, a lone worker should still start.
            path.parent.mkdir(parents=True, exist_ok=True)
            lock = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            stack.callback(os.close, lock)
            if _acquire(path, lock, is_done, silence_s):
                descriptors = (lock,)
                stack.enter_context(_sharing_progress(lock))
        yield descriptors


def _acquire(path: Path, lock: int, is_done: Callable[[], bool], silence_s: float) -> bool:
    record = b""
    silent_polls = 0
    while not is_done():
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        latest = path.read_bytes()  # Opened afresh, or NFS would answer from its cache.
        silent_polls = silent_polls + 1 if latest == record else 0
        record = latest
        if silent_polls * _POLL_S > silence_s:
            raise BackendError(
                f"Another process holds {path}, and has made no progress for {silence_s:g} s. "
                "Resume it if it is stopped, or end it, and try again."
            )
        with contextlib.suppress(msgspec.DecodeError):  # It is empty, or half written.
            report(msgspec.json.decode(record, type=tuple[float, StartupStep])[1])
        time.sleep(_POLL_S)
    return False


@contextlib.contextmanager
def _sharing_progress(lock: int) -> Iterator[None]:
    listener = current_listener()
    assert listener

    def share(step: StartupStep) -> None:
        with contextlib.suppress(OSError):
            os.pwrite(lock, msgspec.json.encode((time.monotonic(), step)).ljust(_RECORD_BYTES), 0)
        listener(step)

    with reporting_to(share):
        yield
