"""DimOS's `WholeBodyAdapter` on a control channel: PD targets for each motor of a legged robot."""

import sys
from collections.abc import Sequence

import numpy as np
from dimos.hardware.spec import JointLimits
from dimos.hardware.whole_body.spec import POS_STOP, VEL_STOP, IMUState, MotorCommand, MotorState
from scipy.spatial.transform import Rotation

from tickcam.dimos.channel_adapter import ChannelAdapter, joint_limits, motor_indices
from tickcam.errors import InputError
from tickcam.hosting.control_channel import ControlChannel, Observation
from tickcam.runtime.arguments import as_vector

_GRAVITY_M_S2 = np.array([0, 0, -9.81])


class WholeBodyAdapter(ChannelAdapter):
    def __init__(
        self,
        *,
        dof: int,
        address: str | None,
        hardware_id: str = "",
        domain_id: int = 0,
        joints: Sequence[str] | None = None,
        torque_max: float = sys.float_info.max,
        timeout_s: float = 180,
    ) -> None:
        """The coordinator gives the first four, and the component's `adapter_kwargs` the rest.

        Args:
            address: The control channel's name.
            joints: The model's joint for each of the component's. By default, in the order of its actuators.
            torque_max: Bounds each motor's torque, in N m.
            timeout_s: Bounds the wait for the simulation to start.
        """
        super().__init__(address, timeout_s)
        self._dof = dof
        self._joints = joints
        self._torque_max = torque_max

    def get_limits(self) -> JointLimits:
        return self._limits

    def has_motor_states(self) -> bool:
        return self.is_connected()

    def read_motor_states(self) -> list[MotorState]:
        seen = self._read()
        return [MotorState(float(seen.q[n]), float(seen.dq[n]), float(seen.torque[n])) for n in self._motors]

    def read_imu(self) -> IMUState:
        """Read an ideal IMU at the base, with the mean acceleration since the last observation."""
        if not self._has_free_base:
            return IMUState(accelerometer=tuple((-_GRAVITY_M_S2).tolist()))
        with self._lock:
            seen = self._observation
            previous = self._previous
        R_world_base = Rotation.from_quat(seen.qpos[3:7], scalar_first=True)
        elapsed_s = (seen.time_ns - previous.time_ns) / 1e9
        acceleration = (seen.qvel[:3] - previous.qvel[:3]) / elapsed_s if elapsed_s else np.zeros(3)
        return IMUState(
            quaternion=tuple(seen.qpos[3:7].tolist()),
            gyroscope=tuple(seen.qvel[3:6].tolist()),
            accelerometer=tuple(R_world_base.inv().apply(acceleration - _GRAVITY_M_S2).tolist()),
            rpy=tuple(R_world_base.as_euler("xyz").tolist()),
        )

    def write_motor_commands(self, commands: list[MotorCommand]) -> bool:
        def field(name: str) -> np.ndarray:
            values = as_vector([getattr(command, name) for command in commands], self._dof, name)
            return values[np.argsort(self._motors)]

        q, dq, kp, kd, torque = map(field, ("q", "dq", "kp", "kd", "tau"))
        # These two values stand for no target.
        kp[q == POS_STOP] = 0
        dq[dq == VEL_STOP] = 0

        def act(channel: ControlChannel, _: Observation) -> None:
            channel.act_pd(q, kp, kd, dq=dq, torque=torque, torque_max=self._torque_max)

        return self._write(act)

    def _match_joints(self, channel: ControlChannel) -> None:
        self._motors = motor_indices(channel, self._joints, self._dof)
        if missing := [name for n, name in enumerate(channel.motor_names) if n not in self._motors]:
            raise InputError(f"A whole body drives every motor; add these joints: {', '.join(missing)}.")
        self._limits = joint_limits([channel.motors[n].range for n in self._motors])
        self._has_free_base = channel.joints[0].kind == "free"
