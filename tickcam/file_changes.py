"""Detects that a file has changed, for every cache of something that was read from a file."""

import functools
import os
import time
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_SECOND_NS = 10**9
# The resolution of file timestamps: a timer interrupt on most file systems, one or two seconds on the oldest.
_RESOLUTION_NS = 20_000_000
_COARSE_RESOLUTION_NS = 2 * _SECOND_NS

Fingerprint = Hashable


def file_fingerprint(path: str | os.PathLike[str]) -> Fingerprint:
    """Return a key that changes whenever the file is written or replaced. Take it before reading the file.

    It includes the inode's change time, which `cp -p`, `rsync -t` and `os.utime` cannot set back.
    A missing file gets a key that equals no other, so a cache misses and the reader reports the error.
    """
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return object()
    resolution_ns = _RESOLUTION_NS if status.st_ctime_ns % _SECOND_NS else _COARSE_RESOLUTION_NS
    age_ns = time.time_ns() - status.st_ctime_ns
    if 0 <= age_ns < resolution_ns:
        # A second write this soon would get the same timestamps, so wait until it no longer could.
        time.sleep((resolution_ns - age_ns) / _SECOND_NS)
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def cache_until_changed(
    entries_max: int,
) -> Callable[[Callable[Concatenate[Path, P], T]], Callable[Concatenate[Path, P], T]]:
    """Decorate `read(path, ...)` with an LRU cache that misses once the file at `path` has changed.

    The other arguments must be hashable. Callers share a result, so they must not modify it.
    """

    def decorate(read: Callable[..., T]) -> Callable[..., T]:
        @functools.lru_cache(maxsize=entries_max)
        def read_once(fingerprint: Fingerprint, /, *args: Any, **kwargs: Any) -> T:
            return read(*args, **kwargs)

        @functools.wraps(read)
        def read_cached(path: Path, /, *args: Any, **kwargs: Any) -> T:
            return read_once(file_fingerprint(path), path, *args, **kwargs)

        return read_cached

    return decorate
