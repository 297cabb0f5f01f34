"""Finds the header and the columns of angles in a CSV file."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from tickcam.calib.lidars.files import parse_number

# The comma comes late, since it may be a decimal mark.
_DELIMITERS = ";\t|, "
_SNIFFED_CHARACTERS_MAX = 1000
# A header may follow a title, but is not looked for all through a large file.
_TITLE_LINES_MAX = 50
CSV_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A).*")  # But not a spreadsheet's #DIV/0! or #N/A.
# An empty row, a comment, or the SHA-256 that ends some Hesai files.
_NO_DATA = re.compile(rf'[\s,;|"]*+($|{CSV_COMMENT.pattern}|[0-9a-fA-F]{{64}}[\s,;|"]*$)')


class CsvTable:
    def __init__(self, text: str, names: Sequence[str]) -> None:
        """The header is the first row in which two cells match one of the `names` each."""
        self.header: list[str] = []  # In lower case; empty if the file has none.
        self._lines = text.split("\n")
        self._delimiter = _delimiter_of(self._lines)
        self._start = 0  # The first line after the header.
        titles = [line.lower().lstrip("# ") for line in self._lines[:_TITLE_LINES_MAX]]
        named = [n for n, line in enumerate(titles) if sum(bool(re.search(e, line)) for e in names) >= 2]
        for index in named:
            cells = self._cells(titles[index])
            is_sentence = self._delimiter == " " and len(cells) > 4
            if sum(bool(re.search("|".join(names), cell)) for cell in cells) >= 2 and not is_sentence:
                self.header = cells
                self._start = index + 1
                return
        if named:
            raise ValueError(
                f"line {named[0] + 1} names the columns, but is not split into cells as the rows are. "
                "Put commas between all cells."
            )

    @property
    def width(self) -> int:
        """The number of cells in the header, or else in the first row."""
        return len(self.header) or next((len(cells) for _, cells in self._rows()), 0)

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


def _delimiter_of(lines: list[str]) -> str:
    """Sniff a row from the middle, away from titles."""
    rows = [line for line in lines[: 4 * _TITLE_LINES_MAX] if not _NO_DATA.match(line)] or [""]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    try:
        return sniffer.sniff(rows[len(rows) // 2].strip()[:_SNIFFED_CHARACTERS_MAX], _DELIMITERS).delimiter
    except csv.Error:  # It has one column.
        return ","
