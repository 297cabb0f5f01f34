"""Tells whether a file has changed, for the caches of what was read from it."""

import os
import time

_SECOND_NS = 10**9
# File times advance in steps: a timer interrupt on most file systems, one or two seconds on the oldest.
_TIME_STEP_NS = 20_000_000
_COARSE_TIME_STEP_NS = 2 * _SECOND_NS

Fingerprint = tuple[int, ...]


def file_fingerprint(path: str | os.PathLike[str]) -> Fingerprint:
    """Return a key that changes whenever the file is written or replaced. Take it before reading the file.

    It includes the inode's change time, which `cp -p`, `rsync -t` and `os.utime` cannot set back.
    Raises what `os.stat` raises.
    """
    status = os.stat(path)
    step_ns = _TIME_STEP_NS if status.st_ctime_ns % _SECOND_NS else _COARSE_TIME_STEP_NS
    age_ns = time.time_ns() - status.st_ctime_ns
    if 0 <= age_ns < step_ns:
        # Another write within this step would leave the same times, so let the step pass.
        time.sleep((step_ns - age_ns) / _SECOND_NS)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
