"""Helpers for the readers of lidar files: error reporting, numbers, and CSV tables of angles."""

import contextlib
import csv
import itertools
import math
import os
import re
import stat
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tickcam.calib import parsing
from tickcam.errors import InputError

# In order of preference. The comma comes late, since it may be a decimal mark.
_DELIMITERS = ";\t|, "
_SNIFFED_CHARACTERS_MAX = 1000
# A header may follow a title, and is looked for only in this many lines.
_TITLE_LINES_MAX = 50
CSV_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A).*")  # But not a spreadsheet's #DIV/0! or #N/A.
# An empty row, a comment, or the SHA-256 that ends some Hesai files.
_NO_DATA = re.compile(rf'[\s,;|"]*+($|{CSV_COMMENT.pattern}|[0-9a-fA-F]{{64}}[\s,;|"]*$)')


@contextlib.contextmanager
def reading_file(path: str) -> Iterator[None]:
    """Check that `path` is a regular file, and turn the block's ValueErrors into errors that name it."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise ValueError("this is not a file. Check the path.")
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise InputError(str(error) if path in str(error) else f"{path}: {error}") from None


def decode_text(raw: bytes) -> str:
    # Tables that are copied from a data sheet have typeset minus signs.
    text = parsing.decode(raw).replace("\N{MINUS SIGN}", "-")
    if not text.strip():
        raise ValueError("the file is empty.")
    return text


def parse_number(value: Any, what: str) -> float:
    """Read a finite number, which may be text with a decimal comma."""
    try:
        result = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if isinstance(value, bool) or not math.isfinite(result):
        shown = "a list or mapping" if isinstance(value, list | dict) else repr(value)[:40]
        raise ValueError(f"{what} must be a finite number, not {shown}.")
    return result


class CsvTable:
    """A CSV file of numbers, with a detected delimiter and an optional title and header."""

    def __init__(self, text: str, names: Sequence[str]) -> None:
        """The header is the first row in which two cells match the regular expressions in `names`."""
        self.header: list[str] = []  # In lower case; empty if the file has none.
        self._lines = text.split("\n")
        self._delimiter = _detect_delimiter(self._lines)
        self._start = 0  # The first line after the header.
        titles = [line.lower().lstrip("# ") for line in self._lines[:_TITLE_LINES_MAX]]
        candidates = [n for n, line in enumerate(titles) if sum(bool(re.search(e, line)) for e in names) >= 2]
        for index in candidates:
            cells = self._cells(titles[index])
            is_sentence = self._delimiter == " " and len(cells) > 4
            if sum(bool(re.search("|".join(names), cell)) for cell in cells) >= 2 and not is_sentence:
                self.header = cells
                self._start = index + 1
                return
        if candidates:
            raise ValueError(
                f"line {candidates[0] + 1} names the columns, but is not split into cells as the rows are. "
                "Put commas between all cells."
            )

    @property
    def width(self) -> int:
        """The number of cells in the header, or else in the first row."""
        return len(self.header) or next((len(cells) for _, cells in self._rows()), 0)

    def find(self, name: str) -> int | None:
        """Return the index of the column whose header matches a regular expression."""
        found = [index for index, cell in enumerate(self.header) if re.search(name, cell)]
        if len(found) > 1:
            raise ValueError(
                f"the columns {' and '.join(repr(self.header[i]) for i in found)} clash; keep one."
            )
        return found[0] if found else None

    def numbers(self, columns: list[int], width: int) -> np.ndarray:
        """Return the chosen columns as a (rows, columns) array. No row may have more than `width` cells."""
        values: list[float] = []
        for line, cells in self._rows():
            if not max(columns) < len(cells) <= width:
                raise ValueError(
                    f"line {line} has {len(cells)} cells, not {width}. Is the file cut off, or do commas "
                    "mark both cells and decimals? Then save it with semicolons."
                )
            values += [parse_number(cells[column], f"cell {column + 1} of line {line}") for column in columns]
        if not values:
            raise ValueError("the file has no rows of numbers.")
        return np.reshape(values, (-1, len(columns)))

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and the cells of each row of data."""
        for count, line in itertools.islice(enumerate(self._lines, 1), self._start, None):
            if not _NO_DATA.match(line):
                yield count, self._cells(line)

    def _cells(self, line: str) -> list[str]:
        try:
            (row,) = csv.reader([line], delimiter=self._delimiter, skipinitialspace=True)
        except csv.Error as error:
            raise ValueError(f"this is not a CSV file: {error}.") from None
        cells = [cell.strip() for cell in row]
        while cells and not cells[-1]:  # Spreadsheets pad rows to the widest.
            cells.pop()
        return cells


def _detect_delimiter(lines: list[str]) -> str:
    """Detect the delimiter from a row that is far enough down not to be a title."""
    rows = [line for line in lines[: 4 * _TITLE_LINES_MAX] if not _NO_DATA.match(line)] or [""]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        return sniffer.sniff(rows[len(rows) // 2].strip()[:_SNIFFED_CHARACTERS_MAX], _DELIMITERS).delimiter
    except csv.Error:  # It has one column.
        return ","
