"""Content-addressed storage of bulk data. It is cut into pieces named by their hash, each stored once."""

import ntpath
from collections.abc import Iterator

import mujoco
import numpy as np
import xxhash

from tickcam.errors import SceneError
from tickcam.recording.records import Blob
from tickcam.scene.arrays import Buffer
from tickcam.sim import mujoco_versions

# This bounds what a reader must decompress at once.
PIECE_BYTES_MAX = 4 << 20
# Content-defined chunking: a model is cut where these two bytes occur, which in random data is every 64 kB.
# The cuts move with the content, so a model with one more body shares nearly all pieces with the last.
_CUT_MARKER = b"\x9c\x5a"
_PIECE_BYTES_MIN = 64 << 10


def piece_name(piece: Buffer) -> str:
    return xxhash.xxh3_128_hexdigest(piece)


class PieceStore:
    """Cuts data into pieces, and collects in `unwritten` those that it has not seen before."""

    def __init__(self) -> None:
        self._known: set[str] = set()
        self.unwritten: dict[str, Buffer] = {}  # By name. The caller writes them, and clears this.
        self._assets: dict[str, Blob] = {}
        self._model_name = ""  # The hash of the last model.
        self._model_blob: Blob = ()

    def add_bytes(self, content: bytes) -> Blob:
        view = memoryview(content)
        starts = range(0, len(content), PIECE_BYTES_MAX)
        return tuple(self._add_piece(view[start : start + PIECE_BYTES_MAX]) for start in starts)

    def add_assets(self, assets: dict[str, bytes]) -> dict[str, Blob]:
        known = self._assets
        self._assets = {digest: known.get(digest) or self.add_bytes(each) for digest, each in assets.items()}
        return self._assets

    def add_model(self, model: mujoco.MjModel) -> Blob:
        content = _to_mjb(model)
        name = piece_name(content)
        if name != self._model_name:
            self._model_blob = tuple(self._add_piece(piece, copy=True) for piece in _cut_at_markers(content))
            self._model_name = name
        return self._model_blob

    def _add_piece(self, piece: memoryview, *, copy: bool = False) -> str:
        name = piece_name(piece)
        if name not in self._known:
            self.unwritten[name] = bytes(piece) if copy else piece  # A view would pin the whole MJB.
            self._known.add(name)
        return name


def _to_mjb(model: mujoco.MjModel) -> bytearray:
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


def _cut_at_markers(content: bytearray) -> Iterator[memoryview]:
    start = 0
    while start < len(content):
        end = content.find(_CUT_MARKER, start + _PIECE_BYTES_MIN, start + PIECE_BYTES_MAX)
        end = start + PIECE_BYTES_MAX if end < 0 else end
        yield memoryview(content)[start:end]
        start = end
