"""The files of a package: when they changed, and what they hold."""

import functools
import hashlib
import os
from pathlib import Path

from tickcam import revisions
from tickcam.errors import SceneError

# Notes, and the Python package around an installed scene, may change without changing the scene.
_UNHASHED_SUFFIXES = (".md", ".py", ".pyc", ".rst", ".txt")
FILES_MAX = 100_000


def revision_of(path: Path) -> revisions.Revision:
    """Return the revision of a file that the package needs."""
    try:
        revision = revisions.revision_of(path)
    except FileNotFoundError:
        raise SceneError(f"{path}: the file is missing. Copy the package's whole folder.") from None
    except (OSError, ValueError) as error:
        raise SceneError(f"{path}: cannot be read ({error}). Check the path.") from None
    if not path.is_file():
        raise SceneError(f"{path}: it is a folder, a pipe or a device, where a file should be.")
    return revision


def sha256_of(path: Path) -> str:
    return _sha256_of(path, revision_of(path))


@functools.lru_cache(maxsize=FILES_MAX)
def _sha256_of(path: Path, revision: object) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise SceneError(f"{path}: cannot be read ({error.strerror}). Check its permissions.") from None


def hash_folder(folder: Path, meta_path: Path) -> dict[str, str]:
    """Hash every asset, since an MJCF, OBJ or glTF file may lean on any of the others."""
    paths: list[Path] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        assets = (name for name in names if not (name.startswith(".") or name.endswith(_UNHASHED_SUFFIXES)))
        paths += (Path(parent, name) for name in assets)
        if len(paths) > FILES_MAX:
            raise SceneError(
                f"{folder}: it has over {FILES_MAX:,} files. Give the scene a folder of its own."
            )
    return {
        path.relative_to(folder).as_posix(): sha256_of(path) for path in sorted(paths) if path != meta_path
    }
