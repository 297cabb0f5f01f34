"""Recognises a USD file, without usd-core."""

import codecs
import struct
from pathlib import Path

from tickcam.scene.formats.builder import describe_placeholder

SUFFIXES = (".usd", ".usda", ".usdc", ".usdz")
SNIFFED_BYTES = 4096

_ZIP_HEADER = struct.Struct("<4s22xH2x")  # The magic and the length of the name, which follows.


def suffix_of_content(start: bytes) -> str | None:
    """Return the suffix that goes with a file's first bytes, or None if they are not USD."""
    if start.startswith(b"#usda "):
        return ".usda"
    if start.startswith(b"PXR-USDC"):
        return ".usdc"
    if len(start) < _ZIP_HEADER.size:
        return None
    # A usdz is a zip whose first entry is its root layer.
    magic, length = _ZIP_HEADER.unpack_from(start)
    name = start[_ZIP_HEADER.size :][:length].decode(errors="replace")
    return ".usdz" if magic == b"PK\x03\x04" and name.lower().endswith(SUFFIXES) else None


def describe_other_content(start: bytes) -> str:
    """Say what is wrong with a file that is only named as USD."""
    if start.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "it starts with a byte order mark, which USD forbids. Save it as UTF-8 without one."
    if b"#usda " in start:
        return "it has something before `#usda 1.0`, which must start its first line. Remove that."
    return describe_placeholder(start) or f"it is not USD: it starts with {start[:12]!r}. Export it again."


def is_usd(path: Path) -> bool:
    """Go by content and, for a file that is damaged or missing, by name."""
    try:
        if path.is_file():
            with path.open("rb") as file:
                if suffix_of_content(file.read(SNIFFED_BYTES)):
                    return True
    except (OSError, ValueError):
        pass  # Whatever reads the file reports this.
    return path.suffix.lower() in SUFFIXES
