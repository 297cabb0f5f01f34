"""Finds distributions that have overwritten each other's files, and the commands that repair them.

Installers allow this silently, and removing one of the two then deletes the files of both.
"""

import csv
import shlex
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

# By module, the distributions that write into its folder. A repair keeps the first that is installed:
# tickcam 0.1 brought in mujoco-core and opencv-python-headless, so the others are the user's own choice.
PROVIDERS = {
    "mujoco": ("mujoco", "mujoco-core", "mujoco-studio"),
    "cv2": (
        "opencv-contrib-python",
        "opencv-contrib-python-headless",
        "opencv-python",
        "opencv-python-headless",
    ),
}


@dataclass(frozen=True, kw_only=True)
class PackageConflict:
    module: str
    problem: str
    repair: list[str]  # Shell commands, in order.


def installed(module: str) -> list[metadata.Distribution]:
    found = (next(iter(metadata.distributions(name=name)), None) for name in PROVIDERS[module])
    return [each for each in found if each is not None]


def find_conflict(module: str) -> PackageConflict | None:
    distributions = installed(module)
    problem = _describe_damage(module, distributions)
    if problem is None:
        return None
    return PackageConflict(module=module, problem=problem, repair=_reinstall_commands(distributions))


def _reinstall_commands(distributions: list[metadata.Distribution]) -> list[str]:
    """Return the commands that remove all of these, and install the first again."""
    names = [each.name for each in distributions]
    kept = f"{distributions[0].name}=={distributions[0].version}"
    # Asking the import system for pip would stop setuptools from importing later in this process.
    if any(metadata.distributions(name="pip")):
        uninstall = [sys.executable, "-m", "pip", "uninstall", "--yes"]
        install = [sys.executable, "-m", "pip", "install"]
    else:  # uv makes environments without pip.
        uninstall = ["uv", "pip", "uninstall", "--python", sys.executable]
        install = ["uv", "pip", "install", "--python", sys.executable]
    return [shlex.join([*uninstall, *names]), shlex.join([*install, kept])]


def _describe_damage(module: str, distributions: list[metadata.Distribution]) -> str | None:
    first_owners: dict[Path, tuple[str, str]] = {}
    for distribution in distributions:
        label = f"{distribution.name} {distribution.version}"
        digests = _recorded_digests(distribution)
        for path, digest in digests.items():
            owner, owners_digest = first_owners.setdefault(path, (label, digest))
            if digest != owners_digest:
                return f"{owner} and {label} have overwritten each other's files."
        init = Path(str(distribution.locate_file(f"{module}/__init__.py")))
        if init in digests and not init.exists():
            return f"The files of {label} are gone, as happens when a package that shared them is removed."
    return None


def _recorded_digests(distribution: metadata.Distribution) -> dict[Path, str]:
    """Read the RECORD file itself: from Python 3.12 on, `Distribution.files` omits missing files."""
    rows = csv.reader((distribution.read_text("RECORD") or "").splitlines())
    return {Path(str(distribution.locate_file(row[0]))): row[1] for row in rows if len(row) > 1 and row[1]}
