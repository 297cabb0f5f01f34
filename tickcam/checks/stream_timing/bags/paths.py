"""Recognizes a bag's path, and finds its files. Unlike the readers, this needs no optional dependency."""

import contextlib
import enum
import os
import re
from pathlib import Path

from tickcam.calib import parsing
from tickcam.errors import InputError


class BagStorage(enum.Enum):
    """Each value is the format's magic bytes."""

    MCAP = parsing.MCAP_MAGIC
    SQLITE = parsing.SQLITE_MAGIC
    ROS1 = parsing.ROS1_BAG_MAGIC


_SUFFIX = re.compile(r"\.((mcap|db3)(\.zstd)?|bag(\.active)?)$", re.IGNORECASE)
_STORAGE_BY_SUFFIX = {".db3": BagStorage.SQLITE, ".bag": BagStorage.ROS1, ".active": BagStorage.ROS1}
# The parts of a recording are numbered. ROS 1 also dates each.
_PART = re.compile(r"(?P<recording>.*?)((?:_?\d{4}(?:-\d\d){5})?_(?P<number>\d+))?", re.DOTALL)


def is_bag(source: str | os.PathLike[str]) -> bool:
    path = Path(os.path.expanduser(source))
    with contextlib.suppress(OSError, ValueError):
        if path.is_dir():  # A folder may have the same name as a preset.
            return any(_SUFFIX.search(each.name) or each.name == "metadata.yaml" for each in path.iterdir())
        if path.is_file() and (path.name == "metadata.yaml" or _storage_by_content(path)):
            return True
    return bool(_SUFFIX.search(path.name))


def storage_of(path: Path) -> BagStorage:
    """Detect the format by content, or else by suffix, so that the right reader reports a damaged file."""
    return _storage_by_content(path) or _STORAGE_BY_SUFFIX.get(path.suffix.lower(), BagStorage.MCAP)


def _storage_by_content(path: Path) -> BagStorage | None:
    with contextlib.suppress(OSError), path.open("rb") as file:
        start = file.read(16)
        return next((each for each in BagStorage if start.startswith(each.value)), None)
    return None


def files_of(source: str | os.PathLike[str]) -> list[Path]:
    """Return a bag's files in order. A killed rosbag2 leaves no metadata.yaml, so they are found by name."""
    path = Path(os.path.expanduser(source))
    if not os.path.exists(path):
        raise InputError(f"{path}: there is no such file.")
    path = path.parent if path.name == "metadata.yaml" else path
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path} is a pipe or a device. Save its content to a file first.")
    found = {each.name: each for each in path.iterdir() if _SUFFIX.search(each.name) and each.is_file()}
    files = [each for each in found.values() if each.stem not in found]  # Skip a .zstd that is also unpacked.
    if not files:
        raise InputError(f"{path} holds no .mcap, .db3 or .bag file. Copy the bag's whole folder.")
    recordings, numbers = zip(*map(_recording_and_number, files), strict=True)
    if len(set(recordings)) > 1 or len(set(numbers)) < len(numbers):
        raise InputError(f"{path} holds several recordings, and not the parts of one. Give one of its files.")
    return sorted(files, key=_recording_and_number)


def _recording_and_number(path: Path) -> tuple[str, int]:
    part = _PART.fullmatch(_SUFFIX.sub("", path.name))
    assert part
    return part["recording"], int(part["number"] or -1)
