"""A PD controller that holds torque-driven joints in place, so that a robot with no policy stays standing."""

import logging

import mujoco
import numpy as np

from tickcam.hosting.control_motors import joint_actuators
from tickcam.hosting.loop import Controller
from tickcam.sim import mujoco_versions

log = logging.getLogger("tickcam")

# Caps a held joint's natural frequency, in radians per step, well inside explicit integration's stable range.
_PHASE_PER_STEP_MAX = 0.25
# Caps its stiffness too: the motor saturates at no smaller error than this, in radians or metres.
_ERROR_AT_FULL_EFFORT = 0.1


def _torque_motors(model: mujoco.MjModel) -> np.ndarray:
    """Return the actuators whose control is a plain torque or force on a hinge or a slide."""
    actuators = joint_actuators(model)
    return actuators[model.actuator_biastype[actuators] == mujoco.mjtBias.mjBIAS_NONE.value]


def pd_hold(model: mujoco.MjModel, data: mujoco.MjData) -> Controller | None:
    """Return a critically damped controller that holds each torque motor's joint at its present position.

    Return None if there is no such motor. Position servos need no help: they hold their own `ctrl`.
    """
    motors = _torque_motors(model)
    if len(motors) == 0:
        return None
    joints = model.actuator_trnid[motors, 0]
    ctrls = mujoco_versions.first_controls(model)[motors]
    qpos_addresses = model.jnt_qposadr[joints]
    dofs = model.jnt_dofadr[joints]
    torque_per_ctrl = (
        model.actuator_gainprm[motors, 0]
        * model.actuator_gear[mujoco_versions.first_outputs(model)[motors], 0]
    )
    ctrl_max = np.where(
        model.actuator_ctrllimited[ctrls], np.abs(model.actuator_ctrlrange[ctrls]).max(axis=1), np.inf
    )
    # Motors on one joint share its inertia.
    inertias = 1 / (model.dof_invweight0[dofs] * np.bincount(dofs)[dofs])
    stiffness = np.minimum(
        inertias * (_PHASE_PER_STEP_MAX / model.opt.timestep) ** 2,
        ctrl_max * np.abs(torque_per_ctrl) / _ERROR_AT_FULL_EFFORT,
    )
    kp = stiffness / torque_per_ctrl
    kd = 2 * np.sqrt(stiffness * inertias) / torque_per_ctrl
    targets = data.qpos[qpos_addresses]
    log.info("Holding the joints of %d torque motor(s) in place; --passive lets them go.", len(motors))

    def hold(data: mujoco.MjData) -> None:
        data.ctrl[ctrls] = kp * (targets - data.qpos[qpos_addresses]) - kd * data.qvel[dofs]

    return hold
