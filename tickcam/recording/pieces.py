"""Cuts bulk data into pieces that are named by their content, so that none is stored twice."""

import ntpath
from collections.abc import Iterator

import mujoco
import numpy as np
import xxhash

from tickcam.errors import SceneError
from tickcam.recording.records import Blob
from tickcam.scene.arrays import Buffer
from tickcam.sim import mujoco_versions

# No reader need hold more than this of a scene at once.
PIECE_BYTES_MAX = 4 << 20
# A model's pieces end at these two bytes, which noise has every 64 kB. Cuts so move with the content, and a
# model with one more body shares nearly all its pieces with the last.
_MARK, _PIECE_BYTES_MIN = b"\x9c\x5a", 64 << 10


def piece_name(piece: Buffer) -> str:
    return xxhash.xxh3_128_hexdigest(piece)


class PieceStore:
    def __init__(self) -> None:
        self._known: set[str] = set()
        self.unwritten: dict[str, Buffer] = {}  # The writer clears it.
        self._assets: dict[str, Blob] = {}
        self._last_model: tuple[str, Blob] = ("", ())

    def of_bytes(self, content: bytes) -> Blob:
        view, starts = memoryview(content), range(0, len(content), PIECE_BYTES_MAX)
        return tuple(self._add(view[start : start + PIECE_BYTES_MAX]) for start in starts)

    def of_assets(self, assets: dict[str, bytes]) -> dict[str, Blob]:
        known = self._assets
        self._assets = {digest: known.get(digest) or self.of_bytes(each) for digest, each in assets.items()}
        return self._assets

    def of_model(self, model: mujoco.MjModel) -> Blob:
        content = _saved(model)
        if (name := piece_name(content)) != self._last_model[0]:
            self._last_model = name, tuple(self._add(piece, copy=True) for piece in _at_marks(content))
        return self._last_model[1]

    def _add(self, piece: memoryview, *, copy: bool = False) -> str:
        if (name := piece_name(piece)) not in self._known:
            self.unwritten[name] = bytes(piece) if copy else piece  # A view would keep the whole alive.
            self._known.add(name)
        return name


def _saved(model: mujoco.MjModel) -> bytearray:
    try:
        model = mujoco_versions.with_textures_embedded(model)
    except (ValueError, mujoco.FatalError) as error:
        raise SceneError(f"Cannot record the model, since a file of it is unreadable: {error}") from None
    content = bytearray(mujoco.mj_sizeModel(model))
    mujoco.mj_saveModel(model, None, np.frombuffer(content, np.uint8))
    _remove_folders(content, model.paths)
    return content


def _remove_folders(content: bytearray, paths: bytes) -> None:
    """Cut each asset's path in an MJB down to its file's name. The assets themselves are in the MJB."""
    # `ntpath` knows both kinds of slash. Padding leaves each path where the model's addresses expect it.
    names = [ntpath.basename(path).ljust(len(path), b"\0") for path in paths.split(b"\0")]
    start = content.rindex(paths)
    content[start : start + len(paths)] = b"\0".join(names)


def _at_marks(content: bytearray) -> Iterator[memoryview]:
    start = 0
    while start < len(content):
        end = content.find(_MARK, start + _PIECE_BYTES_MIN, start + PIECE_BYTES_MAX)
        end = start + PIECE_BYTES_MAX if end < 0 else end
        yield memoryview(content)[start:end]
        start = end
