"""Where tickcam keeps files between runs."""

import os
from pathlib import Path


def cache_dir() -> Path:
    """Return the folder for compiled kernels and fetched assets. It is always safe to delete."""
    if chosen := os.environ.get("TICKCAM_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "tickcam"
