"""Reads lidar files as people save them, and reads each again only when it changes."""

import functools
import math
import os
import re
import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from tickcam.calib import documents
from tickcam.errors import InputError

T = TypeVar("T")

# A header may follow a title, but is not looked for all through a large file.
_TITLE_LINES_MAX = 50
# An empty row or a comment, but not a spreadsheet's #DIV/0! or #N/A.
_NO_DATA = re.compile(r'[\s,;|"]*($|#(?![A-Z/0]+[!?]|N/A))')
_CHECKSUM = re.compile(r"[0-9a-fA-F]{64}")  # Some Hesai files end with their SHA-256.


def read_file(path: str, parse: Callable[[Path], T]) -> T:
    """Return what `parse` makes of a file. Its ValueErrors become errors that name the file."""
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError("this is not a file. Check the path.")
        return _parsed(path, parse, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise InputError(str(error) if path in str(error) else f"{path}: {error}") from None


@functools.lru_cache(maxsize=16)
def _parsed(path: str, parse: Callable[[Path], Any], version: tuple[int, ...]) -> Any:
    return parse(Path(path))


def decode(raw: bytes) -> str:
    text = documents.decode(raw).replace("\N{MINUS SIGN}", "-")
    if not (text := text.lstrip("\ufeff").rstrip("\x1a")).strip():
        raise ValueError("the file is empty.")
    return text


def number(value: Any, place: str) -> float:
    """Read a finite number, which may be text with a decimal comma."""
    try:
        result = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if isinstance(value, bool) or not math.isfinite(result):
        shown = "a list or mapping" if isinstance(value, list | dict) else repr(value)[:40]
        raise ValueError(f"{place} must be a finite number, not {shown}.")
    return result


def _cells(line: str, delimiter: str | None) -> list[str]:
    if '"' in line and delimiter == ",":  # Only a decimal comma has a reason to be quoted.
        line = re.sub(r'"[^"]*"', lambda quoted: quoted[0].replace(",", "."), line)
    cells = [cell.strip(" \t\"'") for cell in line.split(delimiter)]
    while cells and not cells[-1]:
        cells.pop()
    return cells


@dataclass(frozen=True)
class Table:
    """A CSV file, with commas, semicolons, tabs, bars or spaces between its cells."""

    header: list[str]  # In lower case; empty if the file has none.
    lines: list[str]
    start: int  # The first line after the header.
    delimiter: str | None

    @classmethod
    def of(cls, text: str, names: Iterable[str]) -> "Table":
        """The header is the first line in which two cells hold one of the `names` each."""
        lines, wanted = text.split("\n"), re.compile("|".join(names))
        for index, line in enumerate(lines[:_TITLE_LINES_MAX]):
            delimiter = _delimiter(line)
            cells = _cells(line.lower().lstrip("# "), delimiter)
            if sum(bool(wanted.search(cell)) for cell in cells) >= 2 and (delimiter or len(cells) < 5):
                return cls(cells, lines, index + 1, delimiter)
        return cls([], lines, 0, _delimiter(next((line for line in lines if _has_data(line)), "")))

    def find(self, name: str) -> int | None:
        found = [index for index, cell in enumerate(self.header) if re.search(name, cell)]
        if len(found) > 1:
            raise ValueError(
                f"the columns {' and '.join(repr(self.header[i]) for i in found)} clash; keep one."
            )
        return found[0] if found else None

    def numbers(self, columns: list[int], width: int) -> np.ndarray:
        """Return (rows, columns) of a table that is `width` cells wide."""
        values: list[float] = []
        for count, line in enumerate(self.lines[self.start :], self.start + 1):
            if not _has_data(line):
                continue
            cells = _cells(line, self.delimiter)
            if max(columns) < len(cells) <= width:
                values += [number(cells[column], f"cell {column + 1} of line {count}") for column in columns]
            elif not _CHECKSUM.fullmatch(line.strip(" ,;")):
                raise ValueError(
                    f"line {count} has {len(cells)} cells, not {width}. Is the file cut off, or do commas "
                    "mark both cells and decimals? Then save it with semicolons."
                )
        if not values:
            raise ValueError("the file has no rows of numbers.")
        return np.reshape(values, (-1, len(columns)))


def _has_data(line: str) -> bool:
    return not _NO_DATA.match(line)


def _delimiter(line: str) -> str | None:
    return next((mark for mark in ";\t|," if mark in line.strip()), None)
