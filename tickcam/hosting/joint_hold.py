"""Tidies MuJoCo's messages, and keeps a torque-driven robot on its feet."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import mujoco
import numpy as np

from tickcam.errors import SimulationError
from tickcam.hosting.loop import Controller
from tickcam.sim import mujoco_versions

log = logging.getLogger("tickcam")

# A held joint swings no faster than this many radians of phase in a step, well inside explicit stability.
_PHASE_PER_STEP_MAX = 0.25
# Nor is it stiffer than would use all of its motor at this error, in radians or metres.
_ERROR_AT_FULL_EFFORT = 0.1


@contextmanager
def redirect_mujoco_messages() -> Iterator[None]:
    """Send MuJoCo's warnings to our log, not to a MUJOCO_LOG.TXT, and make its fatal errors ours."""
    previous = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda text: log.warning("MuJoCo: %s", text))
    try:
        yield
    except mujoco.FatalError as error:
        raise SimulationError(f"MuJoCo stopped: {error}") from None
    finally:
        mujoco.set_mju_user_warning(previous)


def _motors(model: mujoco.MjModel) -> np.ndarray:
    """Return the actuators whose control is a plain torque or force on a hinge or a slide."""
    plain = np.flatnonzero(
        (model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT.value)
        & (model.actuator_dyntype == mujoco.mjtDyn.mjDYN_NONE.value)
        & (model.actuator_gaintype == mujoco.mjtGain.mjGAIN_FIXED.value)
        & (model.actuator_biastype == mujoco.mjtBias.mjBIAS_NONE.value)
        & (model.actuator_plugin < 0)
        & (model.actuator_gainprm[:, 0] != 0)
    )
    scalar = (mujoco.mjtJoint.mjJNT_HINGE.value, mujoco.mjtJoint.mjJNT_SLIDE.value)
    geared = model.actuator_gear[mujoco_versions.first_outputs(model)[plain], 0] != 0
    return plain[geared & np.isin(model.jnt_type[model.actuator_trnid[plain, 0]], scalar)]


def pd_hold(model: mujoco.MjModel, data: mujoco.MjData) -> Controller | None:
    """Return a controller that holds each motor's joint where it is now. Servos hold their own `ctrl`."""
    if len(motors := _motors(model)) == 0:
        return None
    joints, ctrls = model.actuator_trnid[motors, 0], mujoco_versions.first_controls(model)[motors]
    positions, dofs = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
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
    kp, kd = stiffness / torque_per_ctrl, 2 * np.sqrt(stiffness * inertias) / torque_per_ctrl
    targets = data.qpos[positions]
    log.info("Holding the joints of %d torque motor(s) in place; --passive lets them go.", len(motors))

    def hold(data: mujoco.MjData) -> None:
        data.ctrl[ctrls] = kp * (targets - data.qpos[positions]) - kd * data.qvel[dofs]

    return hold
