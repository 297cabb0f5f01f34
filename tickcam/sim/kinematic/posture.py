"""Holds a kinematic robot's torque-driven joints in place, so that its torso and arms need no policy."""

import mujoco
import numpy as np

from tickcam.sim import mujoco_versions
from tickcam.sim.kinematic.stance import Stance

# A held joint's natural frequency, in radians per step. Coupled joints stay stable at this.
_PHASE_PER_STEP = 0.15


class PostureHold:
    """A PD controller for the joints that only torque motors drive, while all their controls are 0."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, stance: Stance) -> None:
        """`data` has the robot in the posture to hold."""
        actuators = np.flatnonzero(model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT.value)
        joints = model.actuator_trnid[actuators, 0]
        is_servo = model.actuator_biastype[actuators] != mujoco.mjtBias.mjBIAS_NONE.value
        scalar = (mujoco.mjtJoint.mjJNT_HINGE.value, mujoco.mjtJoint.mjJNT_SLIDE.value)
        is_held = (
            (model.body_rootid[model.jnt_bodyid[joints]] == stance.body)
            & np.isin(model.jnt_type[joints], scalar)
            & ~np.isin(joints, joints[is_servo])
            & ~np.isin(model.jnt_dofadr[joints], stance.locked_dofs)
        )
        self._ctrl_indices = mujoco_versions.first_controls(model)[actuators[is_held]]
        self._qpos_indices = model.jnt_qposadr[joints[is_held]]
        self._dofs = model.jnt_dofadr[joints[is_held]]
        self._targets = data.qpos[self._qpos_indices]

    def control(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        """Call before each step."""
        if not len(self._dofs):
            return
        if data.ctrl[self._ctrl_indices].any():
            data.qfrc_applied[self._dofs] = 0
            return
        rate = _PHASE_PER_STEP / model.opt.timestep
        accelerations = (
            rate**2 * (self._targets - data.qpos[self._qpos_indices]) - 2 * rate * data.qvel[self._dofs]
        )
        data.qfrc_applied[self._dofs] = accelerations / model.dof_invweight0[self._dofs]
