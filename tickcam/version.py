"""The release, and the finer version that tells one renderer from another."""

import functools
import hashlib
from pathlib import Path

__version__ = "0.2.0"

_RENDERING_CODE = ("calib/**/*.py", "render/**/*.py", "render/**/shaders/*")


@functools.cache
def renderer_version() -> str:
    """Add a hash of the code that decides a sample's bytes, so that a stale checkout is told apart too."""
    package, digest = Path(__file__).parent, hashlib.sha256()
    for file in sorted(
        (file for pattern in _RENDERING_CODE for file in package.glob(pattern)), key=Path.as_posix
    ):
        digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return f"{__version__}+{digest.hexdigest()[:8]}"
