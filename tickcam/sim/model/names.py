"""Finds the parts of a model by name."""

from collections.abc import Iterable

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


def find_id(model: mujoco.MjModel, kind: str, name: str, user: str) -> int:
    """Return the id of a named part. `user`, such as "Camera 'front'", begins the error message.

    If no part has that exact name, look for it under the prefix of each attached robot.
    """
    index = mujoco.mj_name2id(model, mujoco.mju_str2Type(kind), name)
    if index >= 0:
        return index
    names = names_of(model, kind)
    prefixes = attach_prefixes(model, names, name)
    if len(prefixes) > 1:
        raise InputError(
            f"{user} names {kind} {name!r}, which {len(prefixes)} robots have. "
            f"{suggest(name, [prefix + name for prefix in prefixes])} "
            f"A whole rig takes rig.with_prefix({prefixes[0]!r})."
        )
    if not prefixes:
        raise InputError(f"{user} names {kind} {name!r}, which the model lacks. {suggest(name, names)}")
    return names.index(prefixes[0] + name)


def attach_prefixes(model: mujoco.MjModel, names: Iterable[str], name: str) -> list[str]:
    """Return each prefix of an attached robot under which `name` is among `names`."""
    prefixes = (each.removesuffix(name) for each in names if name and each.endswith(name))
    return [prefix for prefix in prefixes if _is_attach_prefix(model, prefix)]


def _is_attach_prefix(model: mujoco.MjModel, prefix: str) -> bool:
    """Distinguish a robot's prefix ("r0/", "robot0_") from the first word of a name ("camera_base").

    Unless it ends in a slash, a prefix must be on several bodies, one of which is the root of a robot.
    """
    if not prefix or prefix[-1].isalnum():
        return False
    if prefix.endswith("/"):
        return True
    bodies = [body for body, name in enumerate(names_of(model, "body")) if name.startswith(prefix)]
    return len(bodies) > 1 and not model.body_weldid[model.body_parentid[bodies]].all()
