"""Parses INI, ROS's ost.txt and NumPy's .npz into dicts, lists and strings."""

import configparser
import io
import re
import zipfile
import zlib
from typing import Any

import numpy as np

from tickcam.errors import InputError

# Larger arrays are undistortion maps or detected corners.
ARRAY_BYTES_MAX = 4096
ARRAYS_MAX = 1024

_FIRST_LINE = re.compile(r"^[ \t]*([^#;\s].*)", re.MULTILINE)
_SECTION = re.compile(r"\[([^][{},\"]+)\]")
_OST_MATRIX = re.compile(r"^[ \t]*camera matrix[ \t]*$", re.IGNORECASE | re.MULTILINE)


def is_ini(text: str) -> bool:
    line = _FIRST_LINE.search(text)
    return bool(line and _SECTION.match(line[1]))


def parse_ini(text: str) -> dict[str, Any]:
    if _OST_MATRIX.search(text):
        return _parse_ost(text)
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    try:
        parser.read_string(text, "it")
    except configparser.Error as error:
        raise InputError(f"it is not valid INI: {' '.join(str(error).split())}") from None
    return {
        name: {key: value.strip("\"'") for key, value in parser[name].items()} for name in parser.sections()
    }


def _ost_sections(text: str) -> list[tuple[str, dict[str, list[str]]]]:
    """Return (name, entries) for each section. A key has a line of its own, with its value below it."""
    sections: list[tuple[str, dict[str, list[str]]]] = []
    lines: list[str] | None = None
    for line in filter(None, (re.split("[#;]", each)[0].strip() for each in text.splitlines())):
        if section := _SECTION.fullmatch(line):
            sections.append((section[1], {}))
            lines = None
        elif lines is not None and not (lines and line[0].isalpha()):
            lines.append(line)
        elif not sections or line in sections[-1][1]:
            raise InputError(f"{line!r} is given twice, or outside a section.")
        else:
            lines = sections[-1][1][line] = []
    return sections


def _parse_ost(text: str) -> dict[str, Any]:
    """Each camera's section follows an `image` section with its size. A stereo pair has two of each."""
    cameras: dict[str, Any] = {}
    image: dict[str, str] = {}
    for name, entries in _ost_sections(text):
        values = {key: " ".join(lines) for key, lines in entries.items()}
        if name.lower() == "image":
            image = values
        elif name in cameras:
            raise InputError(f"[{name}] is given twice; keep one.")
        elif name.lower() != "externals":
            # ROS's stereo calibrator calls them `narrow_stereo/left` and `narrow_stereo/right`.
            cameras[re.sub("^.*/(?=(left|right)$)", "", name)] = image | values
    return cameras


def is_npz(raw: bytes) -> bool:
    return raw.startswith(b"PK\3\4")


def parse_npz(raw: bytes) -> dict[str, Any]:
    """Return the small arrays as lists. Nothing is unpickled."""
    try:
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            members = [each for each in archive.infolist() if each.filename.endswith(".npy")]
            if not 0 < len(members) <= ARRAYS_MAX:
                raise InputError(f"it is a zip archive, but no .npz of 1 to {ARRAYS_MAX} arrays.")
            small = (each for each in members if each.file_size <= ARRAY_BYTES_MAX)
            return {each.filename.removesuffix(".npy"): _array(archive.read(each)) for each in small}
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise InputError(f"it is not a valid .npz: {error}.") from None


def _array(raw: bytes) -> Any:
    try:
        return np.load(io.BytesIO(raw), allow_pickle=False).tolist()
    except (ValueError, EOFError, MemoryError):
        # Scripts save ragged lists of poses too. This is an error only where a reader wants its numbers.
        return ["a pickled or damaged array"]
