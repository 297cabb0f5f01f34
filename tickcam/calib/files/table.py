"""A mapping in a calibration file, read with no regard to the letter case of its keys."""

import math
import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tickcam.errors import InputError

NUMBERS_MAX = 64  # In one entry. A 4x4 matrix is the most that any format needs.


def _plain(key: Any) -> str:
    """`camera_matrix`, `cameraMatrix` and `Camera_Matrix` are one key."""
    return "".join(str(key).lower().replace("_", "").replace("-", "").split())


def as_number(value: Any, name: str) -> float:
    try:
        number = float(value) if type(value) in (str, int, float) else math.nan
    except (ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{name} must hold finite numbers such as 0.25, not {reprlib.repr(value)}.")
    return number


class Table:
    """Each getter takes a key's spellings, in order of preference. An entry with no value is absent."""

    def __init__(self, content: Any, place: str = "") -> None:
        if not isinstance(content, dict):
            raise InputError(f"{place} must be a mapping of keys to values, not {reprlib.repr(content)}.")
        self.content: dict[Any, Any] = content
        self.place = place
        self._keys: dict[str, list[Any]] = {}
        for key, value in content.items():
            if value is not None:
                self._keys.setdefault(_plain(key), []).append(key)

    def has(self, *keys: str) -> bool:
        return any(_plain(key) in self._keys for key in keys)

    def _entry(self, keys: tuple[str, ...]) -> tuple[Any, str]:
        """Return a value, and its name for messages."""
        for key in keys:
            match self._keys.get(_plain(key)):
                case [spelling]:
                    return self.content[spelling], f"{self.place}.{spelling}".lstrip(".")
                case [first, second, *_]:
                    raise InputError(f"{self.place or 'it'} has both {first!r} and {second!r}; keep one.")
        raise InputError(f"{self.place or 'it'} has no {keys[0]}; add it.")

    def text(self, *keys: str, default: str | None = None) -> str:
        if default is not None and not self.has(*keys):
            return default
        value, name = self._entry(keys)
        if isinstance(value, dict | list):
            raise InputError(f"{name} must be text, not {reprlib.repr(value)}.")
        return str(value).strip()

    def flag(self, *keys: str) -> bool:
        return self.text(*keys, default="").lower() in ("1", "1.", "1.0", "true", "yes")

    def number(self, *keys: str, default: float | None = None) -> float:
        return default if default is not None and not self.has(*keys) else as_number(*self._entry(keys))

    def numbers(self, *keys: str, count: int | None = None) -> np.ndarray:
        """Return the numbers of a list, of a list of rows, or of a matrix with `data`, row by row."""
        value, name = self._entry(keys)
        if isinstance(value, dict):
            value, _ = Table(value, name)._entry(("data",))
        rows = value if isinstance(value, list) else [value]
        rows = [row if isinstance(row, list) else [row] for row in rows]
        found = sum(map(len, rows))
        if found > NUMBERS_MAX or count not in (None, found):
            raise InputError(f"{name} must have {count or f'at most {NUMBERS_MAX}'} numbers, not {found}.")
        return np.array([as_number(each, name) for row in rows for each in row])

    def items(self, *keys: str) -> list[Any]:
        value, name = self._entry(keys)
        if not isinstance(value, list):
            raise InputError(f"{name} must be a list, not {reprlib.repr(value)}.")
        return value

    def table(self, *keys: str) -> "Table":
        return Table(*self._entry(keys))

    def tables(self, *keys: str) -> Iterator["Table"]:
        _, name = self._entry(keys)
        return (Table(each, f"{name}[{index}]") for index, each in enumerate(self.items(*keys)))

    def children(self) -> Iterator[tuple[str, "Table"]]:
        """Yield each entry that is a mapping, under its key as written."""
        for key, value in self.content.items():
            if isinstance(value, dict):
                yield str(key), Table(value, f"{self.place}.{key}".lstrip("."))
