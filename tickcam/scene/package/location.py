"""Finds a package's meta file, in a checkout or in an installed Python package."""

import os
from importlib import resources
from pathlib import Path

from tickcam.errors import InputError, SceneError

META_NAME = "scene.meta.json"
INSTALLED_PREFIX = "package:"
SOG_META_NAME = "meta.json"
STREAMED_SOG_INDEX_NAME = "lod-meta.json"

Location = str | os.PathLike[str]


def is_package(location: Location) -> bool:
    """Return whether this is a package and not a splat file. It goes by name, so a damaged one counts."""
    if os.fspath(location).startswith(INSTALLED_PREFIX):
        return True
    path = Path(os.path.expanduser(location))
    # A streamed SOG's index is also published as NAME.lod-meta.json.
    is_sog = path.name == SOG_META_NAME or Path(STREAMED_SOG_INDEX_NAME).stem in path.name.lower()
    return os.path.lexists(path / META_NAME) or (path.suffix.lower() == ".json" and not is_sog)


def is_sog_folder(path: Path) -> bool:
    return (path / SOG_META_NAME).exists() or (path / STREAMED_SOG_INDEX_NAME).exists()


def find_meta(location: Location) -> Path:
    """Return the absolute path of the meta file, given it, its folder or `package:module/path`."""
    if not isinstance(location, str | os.PathLike):
        raise InputError(f"A scene package is given by its folder or its {META_NAME}, not {location!r}.")
    text = os.fspath(location)
    path = _find_installed(text) if text.startswith(INSTALLED_PREFIX) else Path(os.path.expanduser(text))
    return (path / META_NAME if os.path.isdir(path) else path).absolute()


def _find_installed(text: str) -> Path:
    module, _, inside = text.removeprefix(INSTALLED_PREFIX).partition("/")
    if not all(part.isidentifier() for part in module.split(".")):
        raise SceneError(f"{text}: {module!r} is no module's name. Write {INSTALLED_PREFIX}module/folder.")
    try:
        path = resources.files(module).joinpath(inside or META_NAME)
    except (ImportError, TypeError) as error:
        raise SceneError(f"{text}: {error}. Install the Python package that holds the scene.") from None
    if not isinstance(path, Path):
        raise SceneError(f"{text}: {module} is not one folder on disk, as MuJoCo needs. Install it unzipped.")
    return path
