"""What this machine gives tickcam to use: its cores, and a cache folder."""

import os
from pathlib import Path


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cache_dir() -> Path:
    """Return the folder for compiled kernels and fetched assets. It is always safe to delete."""
    if chosen := os.environ.get("TICKCAM_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tickcam"
