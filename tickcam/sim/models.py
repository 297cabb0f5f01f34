"""Loads a user's model, and sets its first state."""

import os
from typing import TypeAlias

import mujoco

from tickcam.errors import InputError, suggest

ModelLike: TypeAlias = mujoco.MjModel | str | os.PathLike[str]


def as_model(model: ModelLike) -> mujoco.MjModel:
    if isinstance(model, mujoco.MjModel):
        return model
    if not isinstance(model, str | os.PathLike):
        raise InputError(f"model must be a mujoco.MjModel or the path of one, not {model!r}.")
    path = os.path.expanduser(model)
    if not os.path.isfile(path):
        raise InputError(f"{path}: there is no such file. The model is an MJCF file, such as a scene.xml.")
    read = mujoco.MjModel.from_binary_path if path.endswith(".mjb") else mujoco.MjModel.from_xml_path
    try:
        return read(path)
    except (ValueError, mujoco.FatalError) as error:
        raise InputError(f"MuJoCo cannot load {path}: {error}") from None


def start_state(model: mujoco.MjModel, keyframe: str | None = None) -> mujoco.MjData:
    """Return the state of the named keyframe, else of the first, else the model's default."""
    names = [model.key(n).name for n in range(model.nkey)]
    if keyframe is not None and keyframe not in names:
        raise InputError(f"The model has no keyframe {keyframe!r}. {suggest(keyframe, names)}")
    data = mujoco.MjData(model)
    if names:
        mujoco.mj_resetDataKeyframe(model, data, 0 if keyframe is None else names.index(keyframe))
    return data
