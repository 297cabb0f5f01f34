"""Runs in DimOS's environment, and calls the adapters as its coordinator does. Two slides fall freely."""

import sys
import time

import numpy as np
from dimos.hardware.manipulators import spec as manipulators
from dimos.hardware.whole_body import spec as whole_body

from tickcam.dimos.arm_adapter import XARM7_GRIPPER, ArmAdapter
from tickcam.dimos.whole_body_adapter import WholeBodyAdapter
from tickcam.errors import InputError

CHANNEL = sys.argv[1]


def refusal(call, *arguments):
    try:
        call(*arguments)
    except InputError as error:
        return str(error)
    raise AssertionError("It was not refused.")


def advance(adapter, read):
    """Read until the next observation has come. The test's deadline bounds this."""
    seen = adapter.observation
    while adapter.observation is seen:
        assert adapter.is_connected()
        time.sleep(1e-4)
        state = read()
    return state


for adapter, words in [
    (ArmAdapter(dof=3, address=CHANNEL), "has 3 joints, but the robot has these 2: a, b"),
    (ArmAdapter(dof=1, address=CHANNEL, joints=["c"]), "no joint 'c'"),
    (ArmAdapter(dof=3, address=CHANNEL, gripper=XARM7_GRIPPER), "no actuator 'gripper'"),
    (WholeBodyAdapter(dof=2, address=CHANNEL, joints=["a", "a"]), "twice"),
    (WholeBodyAdapter(dof=1, address=CHANNEL, joints=["a"]), "add these joints: b"),
]:
    assert words in refusal(adapter.connect), words

arm = ArmAdapter(dof=2, address=CHANNEL, joints=["b", "a"])
assert isinstance(arm, manipulators.ManipulatorAdapter) and arm.connect()
assert arm.get_limits().position_upper == [None, 0.1]
assert not arm.write_joint_positions([1, 1]) and arm.activate()
assert not arm.set_control_mode(manipulators.ControlMode.TORQUE)
assert "finite" in refusal(arm.write_joint_positions, [np.nan, 0])
for _ in range(50):
    assert arm.write_joint_velocities([-0.3, 0.3])
    advance(arm, arm.read_joint_positions)
assert arm.read_joint_velocities()[0] < -0.1 and abs(arm.read_joint_velocities()[1]) < 1e-3  # At its limit.
for _ in range(50):  # With no command, the run goes on and the arm stops.
    positions = advance(arm, arm.read_joint_positions)
np.testing.assert_allclose(positions, [-0.3, 0.1], atol=1e-3)
arm.disconnect()

body = WholeBodyAdapter(dof=2, address=CHANNEL, joints=["b", "a"])
assert isinstance(body, whole_body.WholeBodyAdapter) and body.connect()
assert body.write_motor_commands([whole_body.MotorCommand(kp=50, tau=2), whole_body.MotorCommand()])
states = advance(body, body.read_motor_states)
np.testing.assert_allclose([state.tau for state in states], [2, 0], atol=1e-9)
imu = body.read_imu()
np.testing.assert_allclose(imu.rpy, [0, 0, np.pi / 2], atol=1e-6)
np.testing.assert_allclose(imu.accelerometer, 0, atol=0.01)
targets = [whole_body.MotorCommand(q=q, kp=400, kd=40) for q in (0.2, -0.3)]
for _ in range(98):
    assert body.write_motor_commands(targets)
    advance(body, body.read_motor_states)
assert body.write_motor_commands(targets)
body.disconnect()
