"""Finds the meshes and textures that a URDF names, with or without a ROS installation."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote
from xml.etree import ElementTree

from tickcam.errors import InputError

_PACKAGE_SCHEMES = ("package://", "model://")


class AssetPaths:
    def __init__(self, urdf: Path, robot: ElementTree.Element) -> None:
        self._urdf = Path(os.path.abspath(urdf))
        # A workspace built with symlinks has its packages beside either path.
        self._parents = list(dict.fromkeys((*self._urdf.parents, *urdf.resolve().parents)))
        compiler = robot.find("mujoco/compiler")
        self._compiler = {} if compiler is None else compiler.attrib
        names = (mesh.get("filename", "") for mesh in robot.iterfind("link/*/geometry/mesh"))
        self._packages = {name.split("/")[2] for name in names if name.startswith(_PACKAGE_SCHEMES)}
        self._found: dict[str, Path] = {}

    def find(self, name: str) -> Path:
        """Return the file for a `filename` attribute."""
        if name not in self._found:
            self._found[name] = self._search(name)
        return self._found[name]

    def _search(self, name: str) -> Path:
        tried = []
        for candidate in self._candidates(name.strip().replace("\\", "/")):
            for path in (candidate, Path(unquote(str(candidate)))):
                if os.path.isfile(path):
                    return path
            tried.append(str(candidate))
        message = f"{self._urdf}: it needs {name!r}, which is missing."
        if tried:
            message += f" Looked for {', '.join(dict.fromkeys(tried))}."
        if name.startswith(_PACKAGE_SCHEMES):
            message += (
                f" Package {name.split('/')[2]!r} must be a folder above the URDF, a folder in one of those,"
                " or on ROS_PACKAGE_PATH or AMENT_PREFIX_PATH."
            )
        raise InputError(message)

    def _candidates(self, name: str) -> Iterator[Path]:
        folder = self._urdf.parent
        meshdir = folder / self._compiler.get("meshdir", self._compiler.get("assetdir", ""))
        stripped = meshdir / Path(name).name
        if self._compiler.get("strippath") == "true":
            yield stripped
        if name.startswith(_PACKAGE_SCHEMES):
            package, _, rest = name.partition("://")[2].partition("/")
            yield from (root / rest.lstrip("/") for root in self._roots(package))
        else:
            yield from (base / name.removeprefix("file://") for base in (meshdir, folder, folder.parent))
        # Older MuJoCo strips by default, and URDFs were laid out for it.
        if "strippath" not in self._compiler:
            yield stripped

    def _roots(self, package: str) -> Iterator[Path]:
        """Yield the folders that may be the package, the nearest to the URDF first."""
        for parent in self._parents:
            if _is_package(parent, package):
                yield parent
        for parent in self._parents:
            if os.path.isdir(parent / package):
                yield parent / package
            with suppress(OSError):
                yield from (each for each in sorted(parent.iterdir()) if _manifest_name(each) == package)
        for root in _search_path("ROS_PACKAGE_PATH"):
            for folder, children, files in os.walk(root):
                if _is_package(Path(folder), package):
                    yield Path(folder)
                if "package.xml" in files:
                    children.clear()  # Packages do not nest.
            yield root / package  # The walk follows no symlink.
        for prefix in _search_path("AMENT_PREFIX_PATH"):
            yield prefix / "share" / package
        # The package may be a renamed copy with no package.xml. That is a safe guess only if there is one.
        if self._packages == {package} and not any(map(_manifest_name, self._parents[:2])):
            yield from self._parents[:2]


def _search_path(variable: str) -> list[Path]:
    return [Path(each).absolute() for each in os.environ.get(variable, "").split(os.pathsep) if each]


def _is_package(folder: Path, package: str) -> bool:
    return package in (folder.name, _manifest_name(folder))


def _manifest_name(folder: Path) -> str:
    try:
        return ElementTree.parse(folder / "package.xml").findtext("name", "").strip()
    except (OSError, ValueError, ElementTree.ParseError):
        return ""
