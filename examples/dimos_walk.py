"""Runs the policies of walk.py as a task of DimOS's ControlCoordinator.

tickcam run unitree-go2 --model unitree_go2/scene.xml --control robot --keyboard
python examples/dimos_walk.py go2/policy.npz robot
"""

import argparse
from pathlib import Path

import numpy as np
from dimos.control.components import HardwareComponent, HardwareType
from dimos.control.coordinator import TaskConfig
from dimos.control.task import BaseControlTask, ControlMode, JointCommandOutput, ResourceClaim
from dimos.control.tasks.registry import control_task_registry
from dimos.core.coordination.module_coordinator import ModuleCoordinator
from dimos.hardware.whole_body.spec import WholeBodyConfig
from walk import load_policy, policy_inputs

from tickcam.dimos import TickcamCoordinator


class WalkingTask(BaseControlTask):
    def __init__(self, cfg, hardware):
        self._name = cfg.name
        self.joints = cfg.joint_names
        self.priority = cfg.priority
        self.policy = load_policy(Path(cfg.params["weights"]))
        self.adapter = hardware["robot"].adapter
        self.seen = None

    def claim(self):
        return ResourceClaim(frozenset(self.joints), self.priority, ControlMode.SERVO_POSITION)

    def is_active(self):
        return self.adapter.is_connected()

    def on_preempted(self, by_task, joints):
        """It walks on with the joints that it has left."""

    def compute(self, state):
        # The policy steps once for each observation, so it keeps to simulated time at any tick rate.
        seen = self.adapter.observation
        if seen is not self.seen:
            if self.seen and seen.episode != self.seen.episode:
                self.policy.reset()
            self.seen = seen
            imu = state.imu["robot"]
            q = np.array([state.joints.get_position(joint) for joint in self.joints])
            dq = np.array([state.joints.get_velocity(joint) for joint in self.joints])
            # DimOS's state has no place for the command or the base's velocity.
            base = policy_inputs(seen.command, imu.quaternion, seen.qvel[:3], imu.gyroscope)
            self.targets = self.policy.targets(*base, q, dq).tolist()
        return JointCommandOutput(self.joints, positions=self.targets, mode=ControlMode.SERVO_POSITION)


class WalkingCoordinator(TickcamCoordinator):
    def __init__(self, **config):
        """This runs in the coordinator's own process, which is where the task must be registered."""
        control_task_registry.register_path("walking", "dimos_walk:WalkingTask")
        super().__init__(**config)


def walking_blueprint(weights, channel):
    policy = load_policy(weights)
    joints = [f"robot/{joint}" for joint in policy.joints]
    robot = HardwareComponent(
        hardware_id="robot",
        hardware_type=HardwareType.WHOLE_BODY,
        joints=joints,
        adapter_type="tickcam",
        address=channel,
        adapter_kwargs={"joints": policy.joints, "torque_max": policy.torque_max},
        wb_config=WholeBodyConfig(kp=tuple(policy.kp), kd=tuple(policy.kd)),
    )
    task = TaskConfig(name="walk", type="walking", joint_names=joints, params={"weights": str(weights)})
    return WalkingCoordinator.blueprint(instance_name="ControlCoordinator", hardware=[robot], tasks=[task])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("weights", type=Path, help="The Go2's .npz or the G1's .onnx.")
    parser.add_argument("channel", help="The name that `tickcam run --control` was given.")
    arguments = parser.parse_args()
    blueprint = walking_blueprint(arguments.weights, arguments.channel)
    ModuleCoordinator.build(blueprint.global_config(viewer="none", n_workers=1)).loop()
