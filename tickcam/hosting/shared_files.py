"""Where a control channel lives, and who holds it. A lock ends with its process, however that ends."""

import fcntl
import os
import re
import stat
import tempfile
import time
from pathlib import Path
from typing import BinaryIO

from tickcam.errors import InputError

# Asking whether a file is held takes its lock for an instant, so one refusal proves nothing.
_LOCK_TRIES, _LOCK_PAUSE_S = 20, 0.005
_SPIN_S, _NAP_MAX_S = 200e-6, 2e-3


def path_of(name: str) -> Path:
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


def claim(path: Path) -> BinaryIO | None:
    """Open a file, making it if need be, and hold it until it is closed. None: someone else holds it."""
    for _ in range(_LOCK_TRIES):
        file = path.open("ab")
        # Its last holder may have removed it between our opening and our locking it.
        if _lock(file, fcntl.LOCK_EX) and os.fstat(file.fileno()).st_nlink:
            return file
        file.close()
        time.sleep(_LOCK_PAUSE_S)
    return None


def is_held(file: BinaryIO) -> bool:
    if _lock(file, fcntl.LOCK_SH):
        fcntl.flock(file, fcntl.LOCK_UN)
        return False
    return True


def nap_s(waited_s: float) -> float:
    """Return how long to sleep before looking again: an answer is seen within a tenth of the time it took."""
    return 0.0 if waited_s < _SPIN_S else min(waited_s / 10, _NAP_MAX_S)


def _lock(file: BinaryIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
