"""Writes the meta file for a folder of assets."""

import json
import os
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from tickcam.errors import InputError, SceneError
from tickcam.scene.description import Splat
from tickcam.scene.package.location import Location, find_meta
from tickcam.scene.package.meta import ARTIFACT_FRAMES, VERSION, VERSION_KEY, Alignment, Spawn
from tickcam.scene.package.reader import (
    META_BYTES_MAX,
    Package,
    hash_folder,
    named_assets,
    read_document,
    validate,
)

_ENTITY_PATH_KEYS = ("visual_path", "collision_paths")


def write_package(
    folder: Location,
    *,
    splats: Sequence[Splat] | None = None,
    visuals: Sequence[Location] | None = None,
    collision: Location | None = None,
    alignment: Alignment | Mapping[str, Any] | None = None,
    spawn: Spawn | Mapping[str, Any] | None = None,
    preview: Location | None = None,
    entities: Sequence[Mapping[str, Any]] | None = None,
    source: str | None = None,
    stats: Mapping[str, Any] | None = None,
) -> Package:
    """Write the folder's meta file with fresh hashes. Of one that exists, all that is not given here is kept.

    Paths are relative to the folder, or absolute and inside it. Each splat carries its whole placement, and
    `collision` is an MJCF file in the world's frame; `alignment` applies to `visuals` alone.
    """
    path = find_meta(folder)
    if not (os.path.isfile(path) or (os.path.isdir(path.parent) and path.suffix == ".json")):
        raise SceneError(f"{path}: there is no such folder. Make it, and put the scene's assets in it.")
    document = read_document(path) if path.exists() else _blank()
    root = validate(path, document).folder
    artifacts = document.setdefault("artifacts", {})
    if splats is not None:
        if not (isinstance(splats, Sequence) and all(isinstance(each, Splat) for each in splats)):
            raise InputError(f"splats must be a list of tickcam.Splat, not {splats!r}.")
        document["splats"] = [
            msgspec.structs.asdict(each) | {"path": _inside(root, each.path)} for each in splats
        ]
    if visuals is not None:
        names = [
            _inside(root, each) for each in ([visuals] if isinstance(visuals, str | os.PathLike) else visuals)
        ]
        shared = next((name for name in names if name.lower().endswith(".glb")), None)
        artifacts |= {"browser_visual": shared, "browser_visuals": {}}
        document["visuals"] = [name for name in names if name != shared]
    if collision is not None:
        artifacts["mujoco_scene"] = _inside(root, collision)
    if preview is not None:
        document["preview"] = _inside(root, preview)
    if isinstance(entities, list | tuple):
        entities = [_with_relative_paths(root, each) for each in entities]
    given = {
        "alignment": alignment,
        "spawn": spawn,
        "entities": entities,
        "source_path": source and Path(source).name,
        "stats": stats,
    }
    document |= {key: value for key, value in given.items() if value is not None}
    document["artifact_frames"] = ARTIFACT_FRAMES | document["artifact_frames"]
    document |= {VERSION_KEY: VERSION, "sha256": hash_folder(root, path)}

    text = json.dumps(document, indent=2, default=_plain) + "\n"
    if len(text) > META_BYTES_MAX:
        raise SceneError(
            f"{path}: it would be over {META_BYTES_MAX >> 20} MiB. Keep bulk data in other files."
        )
    package = validate(path, json.loads(text))
    for asset in named_assets(package):
        if not os.path.exists(asset):
            raise SceneError(f"{path}: its asset {asset} is missing. Put it in the folder first.")
    _replace(path, text)
    return package


def _blank() -> dict[str, Any]:
    alignment = msgspec.to_builtins(Alignment())
    return {VERSION_KEY: VERSION, "source_path": "", "package_dir": ".", "alignment": alignment} | {
        "artifact_frames": {},
        "entities": [],
        "stats": {},
    }


def _plain(value: Any) -> Any:
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise InputError(f"{value!r} cannot be written as JSON. Give numbers, text, lists and dictionaries.")


def _inside(root: Path, name: Location) -> str:
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"An asset is given by its path, not {name!r}.")
    path = root / os.path.expanduser(name)
    for form in (os.path.normpath, os.path.realpath):
        if Path(form(path)).is_relative_to(form(root)):
            return Path(form(path)).relative_to(form(root)).as_posix()
    raise InputError(
        f"{name} lies outside {root}, so the package could not be moved. Copy it into the folder."
    )


def _with_relative_paths(root: Path, entity: Any) -> Any:
    """An absolute path would tie the package to this machine. What is malformed is left for `validate`."""

    def relative(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [relative(each) for each in value]
        is_absolute = isinstance(value, str | os.PathLike) and os.path.isabs(os.path.expanduser(value))
        return _inside(root, value) if is_absolute else value

    if not isinstance(entity, Mapping):
        return entity
    return {key: relative(value) if key in _ENTITY_PATH_KEYS else value for key, value in entity.items()}


def _replace(path: Path, text: str) -> None:
    """An interrupted write leaves the old file whole."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        try:
            draft.write_text(text, encoding="utf-8")
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise SceneError(f"{path}: cannot be written ({error.strerror}). Check the folder.") from None
