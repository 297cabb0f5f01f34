"""Loads a model, with a scene package around it if there is one."""

import logging
import os
from pathlib import Path

import mujoco

from tickcam.errors import InputError
from tickcam.scene.package.location import Location
from tickcam.sim.models import ModelLike, as_model
from tickcam.sim.package import ScenePackage

log = logging.getLogger("tickcam")


def load_in(
    location: Location | None, model: ModelLike | mujoco.MjSpec
) -> tuple[mujoco.MjSpec | None, mujoco.MjModel]:
    """Return the model, and its spec unless it came compiled.

    A model file gains the package's collision geometry, and its first free body goes to the spawn pose.
    """
    if isinstance(model, mujoco.MjSpec):
        spec = model.copy()
        return spec, _compiled(spec, "the model")
    alone = as_model(model)
    if isinstance(model, mujoco.MjModel):
        return None, alone
    path, package = Path(os.path.expanduser(model)), ScenePackage.load(location) if location else None
    spec = None if path.suffix == ".mjb" else mujoco.MjSpec.from_file(str(path.absolute()))
    if package is None:
        return spec, alone
    if spec is None or (package.collision and path.samefile(package.collision)):
        log.info("Taking %s to hold the scene's collision geometry already.", path)
        return spec, alone
    free = alone.jnt_bodyid[alone.jnt_type == mujoco.mjtJoint.mjJNT_FREE.value]
    robot = alone.body(free[0]).name if len(free) and package.spawn else ""
    package.add_to(spec, spawn=robot or None)
    if robot:
        log.info("Body %r starts at the scene's spawn pose.", robot)
    return spec, _compiled(spec, f"{path} with {package.path}")


def _compiled(spec: mujoco.MjSpec, what: str) -> mujoco.MjModel:
    try:
        return spec.compile()
    except (ValueError, mujoco.FatalError) as error:
        raise InputError(f"MuJoCo cannot compile {what}: {error}") from None
