"""Tells a model's robot from its scenery. A robot knows its own state; that of the scenery is truth."""

from collections.abc import Iterable

import mujoco
import numpy as np

_SCALAR_JOINTS = (mujoco.mjtJoint.mjJNT_HINGE.value, mujoco.mjtJoint.mjJNT_SLIDE.value)


class Robot:
    """Every tree of bodies that carries a sensor or is driven by an actuator."""

    def __init__(self, model: mujoco.MjModel, sensor_bodies: Iterable[int]) -> None:
        carried, driven = (model.body_rootid[list(each)] for each in (sensor_bodies, _driven_bodies(model)))
        # A camera on a tripod is not the base, so a tree that is both comes first.
        roots = [root for root in (*carried[np.isin(carried, driven)], *driven, *carried) if root]
        inside = np.isin(model.body_rootid, roots)
        self.base: int = int(roots[0]) if roots else 0
        self.bodies: np.ndarray = np.flatnonzero(inside)
        self.joints: np.ndarray = np.flatnonzero(inside[model.jnt_bodyid])
        self.scalar_joints: np.ndarray = self.joints[np.isin(model.jnt_type[self.joints], _SCALAR_JOINTS)]
        joint_of_qpos = np.searchsorted(model.jnt_qposadr, np.arange(model.nq), "right") - 1
        self.qpos_indices: np.ndarray = np.flatnonzero(np.isin(joint_of_qpos, self.joints))
        self.dof_indices: np.ndarray = np.flatnonzero(inside[model.dof_bodyid])


def _driven_bodies(model: mujoco.MjModel) -> list[int]:
    kinds, bodies = mujoco.mjtTrn, list[int]()
    for kind, target in zip(model.actuator_trntype, model.actuator_trnid[:, 0], strict=True):
        if kind in (kinds.mjTRN_JOINT.value, kinds.mjTRN_JOINTINPARENT.value):
            bodies.append(model.jnt_bodyid[target])
        elif kind in (kinds.mjTRN_SITE.value, kinds.mjTRN_SLIDERCRANK.value):
            bodies.append(model.site_bodyid[target])
        elif kind == kinds.mjTRN_BODY.value:
            bodies.append(target)
        elif kind == kinds.mjTRN_TENDON.value:
            last = model.tendon_adr[target] + model.tendon_num[target] - 1
            is_joint = model.wrap_type[last] == mujoco.mjtWrap.mjWRAP_JOINT.value
            bodies.append((model.jnt_bodyid if is_joint else model.site_bodyid)[model.wrap_objid[last]])
    return bodies
