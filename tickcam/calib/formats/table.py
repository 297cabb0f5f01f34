"""Typed access to a mapping in a calibration file, ignoring the case and punctuation of its keys."""

import math
import re
import reprlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from tickcam.errors import InputError

NUMBERS_MAX = 64  # In one entry. A 4x4 matrix is the most that any format needs.

# Separates numbers as NumPy and MATLAB print them. A comma with no space after it may be a decimal comma.
_SEPARATOR = re.compile(r"(?:[][()\s;]|,\s|(?<=\d)x(?=\d))+")


def normalize_key(key: Any) -> str:
    """`camera_matrix`, `cameraMatrix` and `Camera_Matrix` all give the same result."""
    return "".join(str(key).lower().replace("_", "").replace("-", "").replace(".", "").split())


def as_number(value: Any, name: str) -> float:
    # msgspec reads only JSON's numbers from text, and OpenCV writes `1.`.
    try:
        number = float(value) if type(value) in (str, int, float) else math.nan
    except (ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{name} must hold finite numbers such as 0.25, not {reprlib.repr(value)}.")
    return number


class CalibTable:
    """Each getter takes a key's aliases, in order of preference. An entry with no value counts as absent.

    `key_path`, such as `cam0.intrinsics`, locates the mapping in error messages.
    """

    def __init__(self, content: Any, key_path: str = "") -> None:
        if not isinstance(content, dict):
            raise InputError(f"{key_path} must be a mapping of keys to values, not {reprlib.repr(content)}.")
        self.content: dict[Any, Any] = content
        self.key_path = key_path
        self._keys: dict[str, list[Any]] = {}
        self._blank: set[str] = set()
        for key, value in content.items():
            if value is None or value == "":
                self._blank.add(normalize_key(key))
            else:
                self._keys.setdefault(normalize_key(key), []).append(key)

    def has(self, *keys: str) -> bool:
        return any(normalize_key(key) in self._keys for key in keys)

    def has_blank(self, *keys: str) -> bool:
        return any(normalize_key(key) in self._blank for key in keys)

    def has_scalar(self, key: str) -> bool:
        return self.has(key) and not isinstance(self.lookup((key,))[0], dict | list)

    def has_array(self, key: str) -> bool:
        """Return whether the key holds a list, a matrix with `data`, or a text of several numbers."""
        for spelling in self._keys.get(normalize_key(key), ()):
            value = self.content[spelling]
            if isinstance(value, dict):
                return CalibTable(value).has("data")
            if isinstance(value, list):
                return not (value and isinstance(value[0], dict))
            return isinstance(value, str) and bool(re.search(r"\d(x|[.,]?\s+[-+.]*)\d", value))
        return False

    def lookup(self, keys: tuple[str, ...]) -> tuple[Any, str]:
        """Return a value, and its key path for error messages."""
        for key in keys:
            match self._keys.get(normalize_key(key)):
                case [spelling]:
                    return self.content[spelling], f"{self.key_path}.{spelling}".lstrip(".")
                case [first, second, *_]:
                    raise InputError(f"{self.key_path or 'it'} has both {first!r} and {second!r}; keep one.")
        raise InputError(f"{self.key_path or 'it'} has no {keys[0]}; add it.")

    def text(self, *keys: str, default: str | None = None) -> str:
        if default is not None and not self.has(*keys):
            return default
        value, name = self.lookup(keys)
        if isinstance(value, dict | list):
            raise InputError(f"{name} must be text, not {reprlib.repr(value)}.")
        return str(value).strip()

    def flag(self, *keys: str) -> bool:
        return self.text(*keys, default="").lower() in ("1", "1.", "1.0", "true", "yes")

    def number(self, *keys: str, default: float | None = None) -> float:
        return default if default is not None and not self.has(*keys) else as_number(*self.lookup(keys))

    def numbers(self, *keys: str, count: int | None = None) -> np.ndarray:
        """Return the numbers of a list, a list of rows, a matrix with `data` or a text, row by row."""
        value, name = self.lookup(keys)
        if isinstance(value, dict):
            value, _ = CalibTable(value, name).lookup(("data",))
        if isinstance(value, str):
            value = [word for word in _SEPARATOR.split(value) if word]
        rows = value if isinstance(value, list) else [value]
        rows = [row if isinstance(row, list) else [row] for row in rows]
        found = sum(map(len, rows))
        if found > NUMBERS_MAX or count not in (None, found):
            raise InputError(f"{name} must have {count or f'at most {NUMBERS_MAX}'} numbers, not {found}.")
        return np.array([as_number(each, name) for row in rows for each in row])

    def items(self, *keys: str) -> list[Any]:
        value, name = self.lookup(keys)
        if not isinstance(value, list):
            raise InputError(f"{name} must be a list, not {reprlib.repr(value)}.")
        return value

    def table(self, *keys: str) -> "CalibTable":
        return CalibTable(*self.lookup(keys))

    def tables(self, *keys: str) -> Iterator["CalibTable"]:
        _, name = self.lookup(keys)
        return (CalibTable(each, f"{name}[{index}]") for index, each in enumerate(self.items(*keys)))

    def children(self) -> Iterator[tuple[str, "CalibTable"]]:
        """Yield each entry that is a mapping, under its key as written."""
        for key, value in self.content.items():
            if isinstance(value, dict):
                yield str(key), CalibTable(value, f"{self.key_path}.{key}".lstrip("."))
