"""Rigs of well-known robots, for their models in MuJoCo Menagerie. Each is a rig file in this folder."""

import os
from pathlib import Path

from tickcam.errors import InputError, suggest

PRESETS = ("unitree-go2", "unitree-g1", "ufactory-xarm7")


def rig_path(given: str | os.PathLike[str]) -> str | os.PathLike[str]:
    """Return the file that a path or a preset's name stands for. A file of that name wins."""
    text = os.fspath(given)
    # A folder does not: Menagerie's are called `unitree_go2`.
    if os.path.exists(text) and not os.path.isdir(text):
        return given
    for preset in PRESETS:
        if text.strip().lower().replace("_", "-") in (preset, preset.partition("-")[2]):
            return Path(__file__).with_name(f"{preset}.yaml")
    if Path(text).stem == text:
        raise InputError(f"{text!r} is neither a rig file nor a preset. {suggest(text, PRESETS)}")
    return given
