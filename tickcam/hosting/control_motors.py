"""The joints that take PD targets, and the controls that give them a torque."""

import mujoco
import numpy as np

from tickcam.hosting.control_layout import PdTargets
from tickcam.sim import mujoco_versions


def joint_actuators(model: mujoco.MjModel) -> np.ndarray:
    """Return the actuators on a hinge or a slide whose force is affine in their control, with no lag."""
    plain = np.flatnonzero(
        (model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT.value)
        & (model.actuator_dyntype == mujoco.mjtDyn.mjDYN_NONE.value)
        & (model.actuator_gaintype == mujoco.mjtGain.mjGAIN_FIXED.value)
        & np.isin(
            model.actuator_biastype, (mujoco.mjtBias.mjBIAS_NONE.value, mujoco.mjtBias.mjBIAS_AFFINE.value)
        )
        & (model.actuator_plugin < 0)
        & (model.actuator_gainprm[:, 0] != 0)
    )
    scalar = (mujoco.mjtJoint.mjJNT_HINGE.value, mujoco.mjtJoint.mjJNT_SLIDE.value)
    geared = model.actuator_gear[mujoco_versions.first_outputs(model)[plain], 0] != 0
    return plain[geared & np.isin(model.jnt_type[model.actuator_trnid[plain, 0]], scalar)]


class Motors:
    """Each of the robot's joints that one such actuator drives alone, in the order of the actuators.

    A torque becomes a control, also for a position servo, and the model is never edited. So a recording's
    controls are enough to step the physics again.

    Attributes:
        joints, ctrl_indices, qpos_indices, dof_indices: MuJoCo's, for each motor.
        is_position_servo: Whether its control is its joint's position.
    """

    def __init__(self, model: mujoco.MjModel, robot_joints: np.ndarray) -> None:
        actuators = joint_actuators(model)
        joints = model.actuator_trnid[actuators, 0]
        is_alone = np.bincount(joints, minlength=model.njnt)[joints] == 1
        actuators = actuators[is_alone & np.isin(joints, robot_joints)]
        self.joints: np.ndarray = model.actuator_trnid[actuators, 0]
        self.ctrl_indices: np.ndarray = mujoco_versions.first_controls(model)[actuators]
        self.qpos_indices: np.ndarray = model.jnt_qposadr[self.joints]
        self.dof_indices: np.ndarray = model.jnt_dofadr[self.joints]
        self._gear = model.actuator_gear[mujoco_versions.first_outputs(model)[actuators], 0]
        self._gain = model.actuator_gainprm[actuators, 0]
        has_bias = model.actuator_biastype[actuators] == mujoco.mjtBias.mjBIAS_AFFINE.value
        self._bias = model.actuator_biasprm[actuators, :3].T * has_bias
        self.is_position_servo: np.ndarray = self._gain == -self._bias[1] * self._gear

    def apply(self, targets: PdTargets, data: mujoco.MjData) -> None:
        """Set the controls that give the PD law's torques in the present state."""
        q = data.qpos[self.qpos_indices]
        dq = data.qvel[self.dof_indices]
        torque = targets.kp * (targets.q - q) + targets.kd * (targets.dq - dq) + targets.torque
        torque = np.clip(torque, -targets.torque_max, targets.torque_max)
        bias = self._bias[0] + self._gear * (self._bias[1] * q + self._bias[2] * dq)
        data.ctrl[self.ctrl_indices] = (torque / self._gear - bias) / self._gain
