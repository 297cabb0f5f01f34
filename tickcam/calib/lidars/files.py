"""What the readers of lidar files share: the cache, the text, and numbers."""

import functools
import math
import os
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, TypeVar

from tickcam.calib import parsing
from tickcam.errors import InputError
from tickcam.file_changes import Fingerprint, file_fingerprint

T = TypeVar("T")


def read_cached(path: str, parse: Callable[..., T], *options: Hashable) -> T:
    """Return `parse(path, *options)`, which runs again only if the file has changed.

    Its ValueErrors become errors that name the file.
    """
    try:
        revision = file_fingerprint(path)
        if not os.path.isfile(path):
            raise ValueError("this is not a file. Check the path.")
        return _parsed(path, revision, parse, options)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise InputError(str(error) if path in str(error) else f"{path}: {error}") from None


@functools.lru_cache(maxsize=16)
def _parsed(
    path: str, revision: Fingerprint, parse: Callable[..., Any], options: tuple[Hashable, ...]
) -> Any:
    return parse(Path(path), *options)


def decode_text(raw: bytes) -> str:
    # Tables that are copied from a data sheet have typeset minus signs.
    text = parsing.decode(raw).replace("\N{MINUS SIGN}", "-")
    if not text.strip():
        raise ValueError("the file is empty.")
    return text


def parse_number(value: Any, place: str) -> float:
    """Read a finite number, which may be text with a decimal comma."""
    try:
        result = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if isinstance(value, bool) or not math.isfinite(result):
        shown = "a list or mapping" if isinstance(value, list | dict) else repr(value)[:40]
        raise ValueError(f"{place} must be a finite number, not {shown}.")
    return result
