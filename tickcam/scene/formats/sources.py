"""Tells whether a splat has changed. A SOG or a glTF is made of several files."""

import functools
from pathlib import Path

from tickcam.errors import SceneError
from tickcam.revisions import Revision, revision_of
from tickcam.scene.formats.gltf_file import GltfFile


def splat_revision(path: Path) -> object:
    """Return a key that changes when any file of the splat is written."""
    try:
        if path.is_dir() or path.suffix.lower() == ".json":
            folder = path if path.is_dir() else path.parent
            files = sorted(folder.iterdir())
        elif path.suffix.lower() in (".gltf", ".glb") and path.is_file():
            files = [path, *_buffer_files(path.resolve(), revision_of(path))]
        else:
            files = [path]
        return path.resolve(), *map(revision_of, files)
    except (OSError, ValueError, SceneError):
        return object()  # The decoder will say what is wrong.


@functools.lru_cache(maxsize=256)
def _buffer_files(path: Path, revision: Revision) -> list[Path]:
    return GltfFile(path).buffer_files()
