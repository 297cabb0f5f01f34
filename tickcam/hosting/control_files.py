"""A control channel's files, and the `flock`s that show who uses it. A lock ends with its process."""

import fcntl
import os
import re
import stat
import tempfile
import time
from pathlib import Path
from typing import BinaryIO

from tickcam.errors import InputError

# `is_locked` takes the lock for an instant, so one failure to lock proves nothing.
_LOCK_TRIES = 20
_LOCK_PAUSE_S = 0.005
# A wait for the other side spins at first, and then sleeps between polls.
_SPIN_S = 200e-6
_POLL_S_MAX = 2e-3


def channel_path(name: str) -> Path:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name)):
        raise InputError(f"A control channel's name is 1 to 64 letters, digits, - and _, not {name!r}.")
    folder = Path(
        "/dev/shm" if os.path.isdir("/dev/shm") else tempfile.gettempdir(), f"tickcam-{os.getuid()}"
    )
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid():
        raise InputError(f"{folder} is not a folder of your own, so it cannot hold a control channel.")
    return folder / name


def open_locked(path: Path) -> BinaryIO | None:
    """Open or create a file, locked until it is closed. Return None if another process holds the lock."""
    for _ in range(_LOCK_TRIES):
        file = path.open("ab")
        # Its last holder may have removed it between our opening and our locking it.
        if _try_lock(file, fcntl.LOCK_EX) and os.fstat(file.fileno()).st_nlink:
            return file
        file.close()
        time.sleep(_LOCK_PAUSE_S)
    return None


def is_locked(file: BinaryIO) -> bool:
    if _try_lock(file, fcntl.LOCK_SH):
        fcntl.flock(file, fcntl.LOCK_UN)
        return False
    return True


def poll_interval_s(waited_s: float) -> float:
    """Return how long to sleep before polling again. The sleep adds at most a tenth to the wait."""
    return 0.0 if waited_s < _SPIN_S else min(waited_s / 10, _POLL_S_MAX)


def _try_lock(file: BinaryIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
