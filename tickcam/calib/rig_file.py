"""Reads the YAML and JSON files that people write by hand into typed records."""

import difflib
import os
import reprlib
import types
import typing
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from tickcam.calib import parsing
from tickcam.errors import InputError, suggest

T = TypeVar("T")

FORMAT_VERSION = 1
# YAML aliases let a few lines stand for billions of values.
VALUES_MAX = 200_000
# Text in these fields names a file, relative to the file that is being read.
PATH_FIELDS = ("calibration", "pattern")

_SWITCHES = yaml.SafeLoader.bool_values | {"none": False}


def _is_record(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, msgspec.Struct)


def _options(kind: Any) -> tuple[Any, ...]:
    is_union = typing.get_origin(kind) in (typing.Union, types.UnionType)
    return typing.get_args(kind) if is_union else (kind,)


def _wanted(kind: Any) -> str:
    if _is_record(kind):
        return f"a mapping with fields such as {kind.__struct_fields__[0]}"
    words = {dict: "a mapping by name", tuple: "a list, in brackets", str: "text", int: "a whole number"}
    return words.get(typing.get_origin(kind) or kind, "a number such as 0.25")


class _Fitter:
    """Walks parsed values beside their types: finds paths, and refuses a misspelt or blank field."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._budget = VALUES_MAX

    def fit(self, value: Any, kind: Any, place: str) -> Any:
        self._budget -= 1
        if self._budget < 0:
            raise ValueError(f"it holds more than {VALUES_MAX:,} values")
        options = _options(kind)
        first = options[0]
        origin, arguments = typing.get_origin(first), typing.get_args(first)
        if origin is dict and (isinstance(value, dict) or value in (None, "")):  # A section may be empty.
            return {
                key: self.fit(each, arguments[1], f"{place}.{key}") for key, each in (value or {}).items()
            }
        if value == "":
            fixes = "remove the key, or write null" if types.NoneType in options else "or remove the key"
            raise ValueError(f"{place} is blank; give it a value, {fixes}")
        if value is None and types.NoneType in options:
            return None
        if _is_record(first) and isinstance(value, dict):
            return self._record(value, first, place)
        if origin is tuple and isinstance(value, list):
            return [self.fit(each, arguments[0], place) for each in value]
        if isinstance(value, str) and (str in options or str in arguments):
            return value
        # `noise: true`. The record that has the field decides whether it takes a switch.
        if _is_record(first) and place and isinstance(value, str | bool) and str(value).lower() in _SWITCHES:
            return _SWITCHES[str(value).lower()]
        try:
            # msgspec reads only JSON's numbers from text, and people also write `.5`, `1.` and `090`.
            return msgspec.convert(float(value) if isinstance(value, str) else value, first, strict=False)
        except (ValueError, msgspec.ValidationError):
            found = "null" if value is None else reprlib.repr(value)
            raise ValueError(f"{place or 'the file'} must be {_wanted(first)}, not {found}") from None

    def _record(self, given: dict[Any, Any], record: type[msgspec.Struct], place: str) -> msgspec.Struct:
        known = {field.name: field for field in msgspec.structs.fields(record)}
        where = place or "the file"
        values: dict[str, Any] = {}
        for key, value in given.items():
            name = str(key).strip().lower()
            if name not in known:
                nearest = difflib.get_close_matches(name, known, n=1)
                hint = f"Did you mean {nearest[0]!r}?" if nearest else suggest(name, known)
                raise ValueError(f"unknown field {key!r} in {where}. {hint}")
            if name in values:
                raise ValueError(f"{name!r} is given twice in {where}; keep one")
            values[name] = self.fit(value, known[name].type, f"{place}.{name}".lstrip("."))
            if name in PATH_FIELDS and isinstance(values[name], str):
                values[name] = self._path(values[name])
        if missing := [name for name, field in known.items() if field.required and name not in values]:
            raise ValueError(f"{where} needs {', '.join(missing)}")
        try:
            return record(**values)
        except InputError as error:
            raise ValueError(f"{place}: {error}" if place else error) from None

    def _path(self, text: str) -> str:
        path = self._folder / os.path.expanduser(text)
        # A rig that was written on Windows has backslashes.
        return str(
            path if os.path.exists(path) else self._folder / os.path.expanduser(text.replace("\\", "/"))
        )


def read_record(path: str | os.PathLike[str], kind: type[T]) -> T:
    """Read a file into a record. An optional top-level `version` names the format's version."""
    file = Path(os.path.expanduser(path))
    content = parsing.parse(file, parsing.read_text(file), verbatim=True)
    if not content:
        raise InputError(f"{file} is empty; it should describe a {kind.__name__.lower()}.")
    for key in list(content) if isinstance(content, dict) else ():
        if str(key).strip().lower() != "version":
            continue
        version = reprlib.repr(content.pop(key)).strip("'")
        if not version:
            raise InputError(f"{file}: version is blank; write {FORMAT_VERSION}, or remove the key.")
        if version not in (str(FORMAT_VERSION), f"{FORMAT_VERSION}.0"):
            raise InputError(
                f"{file} has version {version}; this tickcam reads {FORMAT_VERSION}. Upgrade it."
            )
    try:
        return _Fitter(file.absolute().parent).fit(content, kind, "")
    except ValueError as error:
        raise InputError(f"{file}: {error}") from None
