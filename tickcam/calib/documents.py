"""Parses YAML, JSON and XML, as people and their tools save them, into dictionaries, lists and text."""

import json
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from tickcam.errors import InputError

TEXT_BYTES_MAX = 4 << 20

# OpenCV writes `%YAML:1.0`, which is not YAML, and leaves out the `---` that a directive needs.
_DIRECTIVE = re.compile(r"^ *%YAML[: ].*", re.IGNORECASE | re.MULTILINE)
_INDENT = re.compile(r"^[ \t]++(?=[^\n])", re.MULTILINE)
# A string, to keep; or a comment or a trailing comma, which editors allow and JSON does not.
_JSON_EXTRAS = re.compile(r'("(?:\\.|[^"\\])*+"?)|//.*|,(?=(?:\s|//.*+)*+[]}])')


def without_repeats(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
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
        without_repeats([(key.value, None) for key, _ in node.value if key.value != "<<"])
        return super().construct_mapping(node, deep)


# Every other scalar stays text until its reader knows that it is a number.
_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("^(~|null|Null|NULL|)$"), None)
_Loader.add_implicit_resolver("tag:yaml.org,2002:merge", re.compile("^<<$"), None)
_Loader.add_multi_constructor(
    "tag:yaml.org,2002:opencv-", lambda loader, _, node: loader.construct_mapping(node)
)
_Loader.add_constructor("tag:yaml.org,2002:python/tuple", _Loader.yaml_constructors["tag:yaml.org,2002:seq"])


def read_bytes(path: Path, bytes_max: int = TEXT_BYTES_MAX) -> bytes:
    try:
        with path.open("rb") as file:
            raw = file.read(bytes_max + 1)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot read {path}: {getattr(error, 'strerror', error)}. Check the path."
        ) from None
    if len(raw) > bytes_max:
        raise _too_large(path, bytes_max)
    return raw


def _too_large(path: Path, bytes_max: int) -> InputError:
    return InputError(f"{path} is past the limit of {bytes_max >> 20} MB; is it the right file?")


def decode(raw: bytes) -> str:
    """Return text, whichever encoding and line ends an editor chose for it."""
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    # Text that was copied from a web page has no-break spaces.
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\N{NO-BREAK SPACE}", " ")


def _tidy_yaml(text: str) -> str:
    text = _DIRECTIVE.sub("", text)
    # Tabs have one reading only where nothing is indented with spaces alone.
    if all(indent.startswith("\t") for indent in _INDENT.findall(text)):
        return _INDENT.sub(lambda indent: indent[0].expandtabs(), text)
    return text


def parse(path: Path, text: str, *, first_of_many: bool = False) -> Any:
    """Return the content of YAML or JSON. `first_of_many` allows a stream, such as a topic's messages."""
    try:
        if text.lstrip().startswith(("{", "[", "//")):
            try:
                return json.loads(_JSON_EXTRAS.sub(r"\1", text), object_pairs_hook=without_repeats)
            except json.JSONDecodeError:
                if path.suffix.lower() == ".json":
                    raise
        if len(text) <= TEXT_BYTES_MAX:  # YAML parses a hundred times slower than JSON.
            found = (each for each in yaml.load_all(_tidy_yaml(text), _Loader) if each is not None)
            content = next(found, None)
            if not first_of_many and next(found, None) is not None:
                raise ValueError("it holds several documents; remove the `---` between them")
            return content
    except (ValueError, TypeError, RecursionError, yaml.YAMLError) as error:
        reason = " ".join(str(error).replace('in "<unicode string>", ', "at ").split())
        if "'\\t'" in reason:
            reason += " Indent with spaces, not tabs."
        raise InputError(f"{path} is not valid YAML or JSON: {reason}") from None
    raise _too_large(path, TEXT_BYTES_MAX)


def parse_xml(path: Path, text: str) -> Any:
    """Return the content of OpenCV's XML, in the shape that its YAML has."""
    try:
        return _content(ElementTree.fromstring(text.lstrip()))
    except (ElementTree.ParseError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid XML: {error}") from None


def _content(element: ElementTree.Element) -> Any:
    if len(element) == 0:
        text = (element.text or "").strip()
        words = [text.strip('"')] if text.startswith('"') else text.split()
        return words[0] if len(words) == 1 else words
    if element[0].tag == "_":
        return [_content(child) for child in element]
    return without_repeats([(child.tag, _content(child)) for child in element])
