"""Moves an xArm7 and closes its gripper, with the stock tasks of DimOS's ControlCoordinator.

tickcam run ufactory-xarm7 --model ufactory_xarm7/scene.xml --control arm --control-hz 100 --mode live
python examples/dimos_arm.py arm
"""

import argparse
import time

import numpy as np
from dimos.control.components import HardwareComponent, HardwareType, make_joints
from dimos.control.coordinator import TaskConfig
from dimos.control.tasks.trajectory_task.trajectory_task import joint_trajectory_task
from dimos.core.coordination.module_coordinator import ModuleCoordinator
from dimos.msgs.trajectory_msgs.JointTrajectory import JointTrajectory
from dimos.msgs.trajectory_msgs.TrajectoryPoint import TrajectoryPoint

from tickcam.dimos import XARM7_GRIPPER, TickcamCoordinator

JOINTS = make_joints("arm", 7)
GOAL = [0.6, 0.1, -0.2, 1.2, 0.3, 0.9, -0.5]
OPENING = 0.25


def arm_blueprint(channel):
    arm = HardwareComponent(
        hardware_id="arm",
        hardware_type=HardwareType.MANIPULATOR,
        joints=[*JOINTS, "arm/gripper"],
        adapter_type="tickcam",
        address=channel,
        adapter_kwargs={"gripper": XARM7_GRIPPER},
    )
    tasks = [
        joint_trajectory_task(JOINTS),
        TaskConfig(name="grip", type="gripper", joint_names=["arm/gripper"]),
    ]
    return TickcamCoordinator.blueprint(instance_name="ControlCoordinator", hardware=[arm], tasks=tasks)


def move(coordinator):
    positions = coordinator.get_joint_positions()
    points = [
        TrajectoryPoint(time_from_start=0, positions=[positions[joint] for joint in JOINTS]),
        TrajectoryPoint(time_from_start=1, positions=GOAL),
    ]
    print(coordinator.execute_trajectory(JointTrajectory(joint_names=JOINTS, points=points)).status.name)
    coordinator.task_invoke("grip", "set_normalized", {"values": [OPENING]})
    deadline = time.monotonic() + 120
    while not np.allclose(list(positions.values()), [*GOAL, OPENING], atol=0.02):
        if time.monotonic() > deadline:
            raise SystemExit(f"The arm stopped short, at {positions}.")
        time.sleep(0.1)
        positions = coordinator.get_joint_positions()
    print("Reached", np.round(list(positions.values()), 3))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("channel", help="The name that `tickcam run --control` was given.")
    blueprint = arm_blueprint(parser.parse_args().channel)
    modules = ModuleCoordinator.build(blueprint.global_config(viewer="none", n_workers=1))
    try:
        move(modules.get_instance(TickcamCoordinator))
    finally:
        modules.stop()
