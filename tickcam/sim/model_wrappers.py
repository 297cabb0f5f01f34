"""The model and data objects of other projects, which wrap MuJoCo's own. None of them is imported."""

from typing import Any

import mujoco

# robosuite keeps collision geoms in group 0, which its renderers switch off.
ROBOSUITE_GROUPS = (1, 2)


def unwrap_model(model: Any) -> mujoco.MjModel | None:
    return _unwrap(model, mujoco.MjModel, "_model")


def unwrap_data(data: Any) -> mujoco.MjData | None:
    return _unwrap(data, mujoco.MjData, "_data")


def is_from_robosuite(wrapper: Any) -> bool:
    return any(kind.__module__.partition(".")[0] == "robosuite" for kind in type(wrapper).__mro__)


def _unwrap(wrapper: Any, kind: type, robosuite_name: str) -> Any:
    """dm_control holds the MuJoCo object as `ptr`."""
    candidates = (wrapper, getattr(wrapper, "ptr", None), getattr(wrapper, robosuite_name, None))
    return next((each for each in candidates if isinstance(each, kind)), None)
