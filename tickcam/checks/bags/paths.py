"""Tells a bag from a rig, and finds its files. It needs no extra."""

import contextlib
import os
import re
from pathlib import Path

from tickcam.errors import InputError

_MCAP = (".mcap", ".mcap.zstd")
_OTHER_STORAGE = (".db3", ".db3.zstd", ".bag")
_MAGIC = b"\x89MCAP"


def is_bag(source: str | os.PathLike[str]) -> bool:
    path = Path(os.path.expanduser(source))
    with contextlib.suppress(OSError, ValueError):
        if path.is_dir():  # A folder may bear the name of a preset.
            return any(_is_named_so(each) or each.name == "metadata.yaml" for each in path.iterdir())
        if path.is_file() and not _is_named_so(path):
            with path.open("rb") as file:
                return path.name == "metadata.yaml" or file.read(len(_MAGIC)) == _MAGIC
    return _is_named_so(path)


def files_of(source: str | os.PathLike[str]) -> list[Path]:
    """Return a bag's files in order. A killed rosbag2 leaves no metadata.yaml, so they are found by name."""
    path = Path(os.path.expanduser(source))
    if not os.path.exists(path):
        raise InputError(f"{path}: there is no such file.")
    path = path.parent if path.name == "metadata.yaml" else path
    if path.is_dir():
        found = {each.name: each for each in path.iterdir() if each.name.lower().endswith(_MCAP)}
        files = [each for name, each in found.items() if name.endswith(".mcap") or each.stem not in found]
    else:
        files = [] if path.name.lower().endswith(_OTHER_STORAGE) else [path]
    if not files:
        raise InputError(
            f"{path} holds no MCAP. Convert it: rosbags-convert --src BAG --dst NEW --dst-storage mcap"
        )
    if len({re.sub(r"(_\d+)?\.mcap(\.zstd)?$", "", each.name) for each in files}) > 1:
        raise InputError(f"{path} holds several recordings, and not the parts of one. Give one of its files.")
    return sorted(files, key=lambda each: int(re.findall(r"\d+", f"0 {each.name}")[-1]))


def _is_named_so(path: Path) -> bool:
    return path.name.lower().endswith(_MCAP + _OTHER_STORAGE)
