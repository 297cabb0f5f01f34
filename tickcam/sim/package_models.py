"""Loads a model file with a scene package around it."""

import logging
from pathlib import Path

import mujoco

from tickcam.errors import InputError
from tickcam.scene.package.location import Location
from tickcam.sim.models import as_model
from tickcam.sim.package import ScenePackage

log = logging.getLogger("tickcam")


def model_in(location: Location, path: Path) -> mujoco.MjModel:
    """Return the model with the package's collision geometry, and its first free body at the spawn pose."""
    package, alone = ScenePackage.load(location), as_model(path)
    path = path.expanduser()
    if path.suffix == ".mjb" or (package.collision and path.samefile(package.collision)):
        log.info("Taking %s to hold the scene's collision geometry already.", path)
        return alone
    free = alone.jnt_bodyid[alone.jnt_type == mujoco.mjtJoint.mjJNT_FREE.value]
    robot = alone.body(free[0]).name if len(free) and package.spawn else ""
    spec = mujoco.MjSpec.from_file(str(path))
    package.add_to(spec, spawn=robot or None)
    if robot:
        log.info("Body %r starts at the scene's spawn pose.", robot)
    try:
        return spec.compile()
    except (ValueError, mujoco.FatalError) as error:
        raise InputError(f"MuJoCo cannot compile {path} with {package.path}: {error}") from None
