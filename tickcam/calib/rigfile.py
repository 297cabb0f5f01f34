"""Reads the YAML and JSON files that people write by hand into typed records."""

import json
import os
import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from tickcam.errors import InputError, suggest

T = TypeVar("T")

FORMAT_VERSION = 1
TEXT_BYTES_MAX = 4 << 20
# YAML aliases let a few lines stand for billions of values.
VALUES_MAX = 200_000


def _unique(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    mapping: dict[Any, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ValueError(f"{key!r} is given twice; keep one")
        mapping[key] = value
    return mapping


class _Loader(yaml.SafeLoader):
    """YAML without its traps: `no` and `0` stay names, `090` is ninety, and a repeated key is an error."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012 - PyYAML keeps them on the class.

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _unique([(key.value, None) for key, _ in node.value if key.value != "<<"])
        return super().construct_mapping(node, deep)


# Every other scalar stays text until the record's type says that it is a number.
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("^(~|null|Null|NULL|)$"), None)
_Loader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile("^<<$"), None)


def read_text(path: Path) -> str:
    """Return a small text file's content, whichever encoding an editor chose for it."""
    try:
        with path.open("rb") as file:
            raw = file.read(TEXT_BYTES_MAX + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(raw) > TEXT_BYTES_MAX:
        raise InputError(f"{path} is past the limit of {TEXT_BYTES_MAX >> 20} MB; is it the right file?")
    try:
        return raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


def _parse(path: Path) -> Any:
    text = read_text(path)
    try:
        try:
            return json.loads(text, object_pairs_hook=_unique)
        except json.JSONDecodeError:
            if path.suffix.lower() == ".json" and text.strip():
                raise
        return yaml.load(text, _Loader)
    except (ValueError, TypeError, RecursionError, yaml.YAMLError) as error:
        reason = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        raise InputError(f"{path} is not valid YAML or JSON: {reason}") from None


class _Fitter:
    """Walks parsed values beside their types: reads numbers, and refuses a misspelt field."""

    def __init__(self) -> None:
        self._budget = VALUES_MAX

    def fit(self, value: Any, kind: msgspec.inspect.Type, place: str) -> Any:
        self._budget -= 1
        if self._budget < 0:
            raise ValueError(f"it holds more than {VALUES_MAX:,} values")
        types = msgspec.inspect
        match kind, value:
            case types.UnionType(types=options), _ if value is not None:
                return self.fit(value, next(o for o in options if not isinstance(o, types.NoneType)), place)
            case types.StructType(cls=record, fields=known), dict():
                kinds = {field.name: field.type for field in known}
                for key in value.keys() - kinds.keys():
                    raise ValueError(f"unknown field {key!r} in {place or 'the file'}. {suggest(key, kinds)}")
                fields = {k: self.fit(v, kinds[k], f"{place}.{k}".lstrip(".")) for k, v in value.items()}
                try:  # Record by record, since msgspec's own paths leave out the names of sensors.
                    return msgspec.convert(fields, record)
                except msgspec.ValidationError as error:
                    raise ValueError(f"{place}: {error}" if place else error) from None
            case types.DictType(), None:
                return {}
            case types.DictType(value_type=item), dict():
                return {key: self.fit(each, item, f"{place}.{key}") for key, each in value.items()}
            case types.VarTupleType(item_type=types.StrType()), str():
                return [value]
            case ((types.VarTupleType(item_type=item) | types.TupleType(item_types=(item, *_))), list()):
                return [self.fit(each, item, place) for each in value]
            case ((types.FloatType() | types.IntType()), str() | float()):
                try:
                    number = float(value)
                except ValueError:
                    raise ValueError(f"{place} must be a number such as 0.25, not {value!r}") from None
                return int(number) if number.is_integer() else number
        return value


def read_record(path: str | os.PathLike[str], kind: type[T]) -> T:
    """Read a file into a record. An optional top-level `version` names the format's version."""
    file = Path(path).expanduser()
    content = _parse(file)
    if not content:
        raise InputError(f"{file} is empty; it should describe a {kind.__name__.lower()}.")
    version = content.pop("version", FORMAT_VERSION) if isinstance(content, dict) else FORMAT_VERSION
    if str(version) not in (str(FORMAT_VERSION), f"{FORMAT_VERSION}.0"):
        raise InputError(f"{file} has version {version}; this tickcam reads {FORMAT_VERSION}. Upgrade it.")
    try:
        return msgspec.convert(_Fitter().fit(content, msgspec.inspect.type_info(kind), ""), kind)
    except (ValueError, msgspec.ValidationError) as error:
        raise InputError(f"{file}: {error}") from None
