"""Loads a model, with a scene package around it if there is one."""

import logging
import os
from pathlib import Path

import mujoco

from tickcam.scene.package.location import Location
from tickcam.sim.models import ModelLike, compiled, read_model
from tickcam.sim.package import ScenePackage

log = logging.getLogger("tickcam")


def load_in(
    location: Location | None, model: ModelLike | mujoco.MjSpec
) -> tuple[mujoco.MjSpec | None, mujoco.MjModel]:
    """Return the model, and its spec unless it came compiled.

    A model file gains the package's collision geometry, and its first free body goes to the spawn pose.
    """
    if isinstance(model, mujoco.MjModel):
        return None, model
    if isinstance(model, mujoco.MjSpec):
        if model.compiler.discardvisual:
            log.warning(
                "The spec has `discardvisual` set, as MuJoCo does for a URDF, so sensors see its collision "
                "shapes. Give the URDF's path instead."
            )
        own = model.copy()
        return own, compiled(own)
    spec, alone = read_model(model)
    if not location:
        return spec, alone
    path, package = Path(os.path.expanduser(model)), ScenePackage.load(location)
    if spec is None or (package.collision and path.samefile(package.collision)):
        log.info("Taking %s to hold the scene's collision geometry already.", path)
        return spec, alone
    free = alone.jnt_bodyid[alone.jnt_type == mujoco.mjtJoint.mjJNT_FREE.value]
    robot = alone.body(free[0]).name if len(free) and package.spawn else ""
    package.add_to(spec, spawn=robot or None)
    if robot:
        log.info("Body %r starts at the scene's spawn pose.", robot)
    return spec, compiled(spec, f"{path} with {package.path}")
