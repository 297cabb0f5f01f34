"""Recognises a splat file, hands it to its decoder, and puts the file's name on whatever goes wrong."""

import codecs
import functools
import os
import warnings
from pathlib import Path

import numpy as np

from tickcam.errors import InputError, SceneError, TickcamWarning
from tickcam.file_changes import Fingerprint, file_fingerprint
from tickcam.scene.formats import gltf, gltf_file, ply, sog, splat, spz
from tickcam.scene.formats.builder import FETCH_AGAIN, GaussiansBuilder
from tickcam.scene.formats.gltf_file import GltfFile
from tickcam.scene.gaussians import Gaussians

# Tells whether a splat has changed. A SOG or a glTF is made of several files.


def splat_fingerprint(path: Path) -> object:
    """Return a key that changes when any file of the splat is written."""
    try:
        if path.is_dir() or path.suffix.lower() == ".json":
            folder = path if path.is_dir() else path.parent
            files = sorted(folder.iterdir())
        elif path.suffix.lower() in (".gltf", ".glb") and path.is_file():
            files = [path, *_buffer_files(path.resolve(), file_fingerprint(path))]
        else:
            files = [path]
        return path.resolve(), *map(file_fingerprint, files)
    except (OSError, ValueError, SceneError):
        return object()  # The decoder will say what is wrong.


@functools.lru_cache(maxsize=256)
def _buffer_files(path: Path, revision: Fingerprint) -> list[Path]:
    return GltfFile(path).buffer_files()


_SUPPORTED = "PLY, compressed PLY, SPZ, SOG, .splat or glTF"


def load_splats(path: str | os.PathLike[str]) -> Gaussians:
    """Read a PLY, compressed PLY, SPZ, SOG (folder, meta.json or zip), .splat or glTF, in its own axes."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"load_splats takes the path of a splat file, not a {type(path).__name__}.")
    path = Path(os.path.expanduser(path))
    try:
        # Damaged numbers may overflow on the way; `finish` finds them all.
        with np.errstate(all="ignore"):
            draft = _decode(path)
            cloud = draft.finish()
    except SceneError as error:
        raise SceneError(f"{path}: {error}") from None
    except OSError as error:
        raise SceneError(f"{path}: cannot be read ({error.strerror or error}). Check the path.") from None
    except MemoryError:
        raise SceneError(f"{path}: it does not fit in memory. Prune or crop the capture.") from None
    for caveat in draft.caveats:
        warnings.warn(f"{path}: {caveat}", TickcamWarning, stacklevel=2)
    return cloud


def _decode(path: Path) -> GaussiansBuilder:
    if not path.exists():
        raise SceneError("there is no such file. Check the path.")
    if path.is_dir():
        return sog.read_folder(path / sog.META_NAME)
    if not path.is_file():
        raise SceneError("it is a pipe or a device. Save its content to a file first.")
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        start = file.read(splat.SNIFFED_BYTES)
        file.seek(0)
        if start.startswith(ply.MAGICS):
            return ply.read(file, size)
        if start.startswith(spz.MAGIC):
            return spz.read_bare(file, size)
        if start.startswith(sog.ZIP_MAGICS):
            return sog.read_zip(file, size)
        if start.startswith(gltf_file.MAGIC):
            return gltf.read(path)
        # The marks that follow are so short that a .splat may start with one by chance.
        if splat.is_plausible(start):
            return splat.read(file, size)
        if start.startswith(spz.GZIP_MAGIC):
            return spz.read_gzipped(file, size)
        if start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
            return gltf.read(path) if gltf_file.is_document(file) else sog.read_folder(path)
    raise SceneError(_what_it_is_instead(start, path.suffix.lower()))


def _what_it_is_instead(start: bytes, suffix: str) -> str:
    if not start:
        return f"the file is empty. {FETCH_AGAIN}"
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, not the data. Run `git lfs pull`."
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "it is a web page, not the data. Download the raw file."
    if start.startswith(b"RIFF"):
        return f"it is an image. For a SOG, give its folder or its {sog.META_NAME}."
    # These have no magic number, so their name is all there is to go by.
    if suffix == ".splat":
        return f"its rows are not those of a .splat, so it is damaged or mislabelled. {FETCH_AGAIN}"
    if suffix == ".ksplat":
        return f".ksplat files are not supported. Convert the file to {_SUPPORTED}."
    return f"it is not a splat file: it starts with {start[:12]!r}. Give a {_SUPPORTED} file."
