"""Keeps the dynamics of MuJoCo's own import of a URDF while its fixed links stay bodies."""

import logging
from pathlib import Path

import mujoco
import numpy as np

from tickcam.geometry import transforms

log = logging.getLogger("tickcam")

_MOMENT_MIN = 1e-12  # In kg m^2. MuJoCo refuses principal moments near 0.


def fused_model(spec: mujoco.MjSpec, urdf: Path, *, repair: bool) -> mujoco.MjModel:
    """Compile a copy of the spec. If MuJoCo refuses it and `repair` is set, balance impossible inertias."""
    try:
        return spec.copy().compile()
    except ValueError as error:
        links = _balance_inertias(spec) if repair else []
        if links:
            log.warning(
                "%s: no rigid body has the inertia of %s. Each gets the mean of its principal moments.",
                urdf,
                ", ".join(links),
            )
            return fused_model(spec, urdf, repair=False)
        if "moving bodies" not in str(error):
            raise
        raise ValueError(
            f"{error}\nGive that link an <inertial>, or put this in <robot>: "
            '<mujoco><compiler boundmass="0.001" boundinertia="1e-6"/></mujoco>'
        ) from None


def _balance_inertias(spec: mujoco.MjSpec) -> list[str]:
    """Do as MuJoCo's `balanceinertia`, and also for singular tensors. Return the links that changed."""
    links = []
    for body in spec.bodies:
        if not np.isfinite(body.fullinertia).all():
            continue
        xx, yy, zz, xy, xz, yz = body.fullinertia
        low, middle, high = np.linalg.eigvalsh([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])
        if low < _MOMENT_MIN or low + middle < high:
            mean = max((low + middle + high) / 3, _MOMENT_MIN)
            body.fullinertia = mean, mean, mean, 0, 0, 0
            links.append(body.name)
    return links


def copy_inertias(spec: mujoco.MjSpec, fused: mujoco.MjModel) -> None:
    """Give each body its inertia in MuJoCo's own import, where fixed links are fused into their parents.

    A link that was fused gets no mass, and its parent's centre of mass. MuJoCo scales a contact's softness
    by the inverse inertia at the body's centre of mass, so any other centre would change the contacts.
    """
    T_body_inertial = {"world": np.eye(4)}
    for body in spec.bodies[1:]:
        index = mujoco.mj_name2id(fused, mujoco.mjtObj.mjOBJ_BODY, body.name)
        if index >= 0:
            T = transforms.transform_from_pose((*fused.body_ipos[index], *fused.body_iquat[index]))
        else:
            T_parent_body = transforms.transform_from_pose((*body.pos, *body.quat))
            T = transforms.invert(T_parent_body) @ T_body_inertial[body.parent.name]
        T_body_inertial[body.name] = T
        body.explicitinertial = True
        body.ipos = T[:3, 3]
        body.iquat = transforms.quat_from_rotation(T[:3, :3])
        body.mass = fused.body_mass[index] if index >= 0 else 0.0
        body.inertia = fused.body_inertia[index] if index >= 0 else np.zeros(3)
        body.fullinertia[0] = np.nan  # Undefined.
    # These have been applied.
    spec.compiler.boundmass = 0
    spec.compiler.boundinertia = 0
    spec.compiler.settotalmass = -1
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO.value
