"""Selects a model's geoms by body, by whether they collide, and by what a package marks them as."""

import mujoco
import numpy as np

from tickcam.scene.package.meta import UNSCANNED_PREFIX
from tickcam.sim.model.names import names_of


def body_geom_mask(model: mujoco.MjModel, body: int) -> np.ndarray:
    """Return a mask of a body's geoms. Those of the world include those of the bodies fixed to it."""
    if body:
        return model.geom_bodyid == body
    fixed = (model.body_weldid == 0) & (model.body_mocapid[model.body_rootid] < 0)
    return fixed[model.geom_bodyid]


def collision_mask(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask of the geoms that can collide, by their contact bits or by an explicit pair."""
    mask = (model.geom_contype | model.geom_conaffinity) != 0
    mask[model.pair_geom1] = mask[model.pair_geom2] = True
    return mask


def unscanned_mask(model: mujoco.MjModel) -> np.ndarray:
    """Return a mask of the geoms that close off unscanned space, under any attach prefix."""
    return np.array(
        [name.split("/")[-1].startswith(UNSCANNED_PREFIX) for name in names_of(model, "geom")], bool
    )
