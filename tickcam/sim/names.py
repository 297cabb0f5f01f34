"""Finds the parts of a model by name."""

import mujoco

from tickcam.errors import InputError, suggest
from tickcam.sim import mujoco_versions

_COUNTS = {
    "body": "nbody",
    "camera": "ncam",
    "flex": "nflex",
    "geom": "ngeom",
    "joint": "njnt",
    "light": "nlight",
    "site": "nsite",
    "skin": "nskin",
    "tendon": "ntendon",
}


def names_of(model: mujoco.MjModel, kind: str) -> list[str]:
    """Return each part's name by id; it is empty where the part has none."""
    code = mujoco.mju_str2Type(kind)
    count = mujoco_versions.actuator_count(model) if kind == "actuator" else getattr(model, _COUNTS[kind])
    return [mujoco.mj_id2name(model, code, index) or "" for index in range(count)]


def find(model: mujoco.MjModel, kind: str, name: str, user: str) -> int:
    """Return the id of a part that `user`, such as "Camera 'front'", names."""
    index = mujoco.mj_name2id(model, mujoco.mju_str2Type(kind), name)
    if index < 0:
        hint = suggest(name, names_of(model, kind))
        raise InputError(f"{user} names {kind} {name!r}, which the model lacks. {hint}")
    return index
