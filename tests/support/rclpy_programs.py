"""Programs of a ROS 2 user, which need rclpy. Run as `rclpy_programs.py FUNCTION ARGUMENT...`."""

import array
import importlib
import math
import os
import pickle
import signal
import sys
import time
from collections import defaultdict
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import rclpy
from geometry_msgs.msg import Twist, TwistStamped, Vector3
from rclpy.parameter import Parameter
from rclpy.qos import HistoryPolicy, QoSProfile, qos_profile_sensor_data
from sensor_msgs.msg import Image, Imu

KEEP_ALL = QoSProfile(history=HistoryPolicy.KEEP_ALL)


def spin_until(node, condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        rclpy.spin_once(node, timeout_sec=0.02)


def plain(value):
    """Copy a message into objects that can be unpickled without ROS."""
    if hasattr(value, "get_fields_and_field_types"):
        return SimpleNamespace(
            **{name: plain(getattr(value, name)) for name in value.get_fields_and_field_types()}
        )
    if isinstance(value, list):
        return [plain(each) for each in value]
    return np.array(value) if isinstance(value, array.array) else value


def navigate(path):
    """Join a running simulation, read each topic that it has, and drive by a timer on its clock."""
    rclpy.init()
    node = rclpy.create_node("driver", parameter_overrides=[Parameter("use_sim_time", value=True)])
    spin_until(node, lambda: node.get_clock().now().nanoseconds > 10.2e9)
    types = {}

    def knows_every_topic():
        if "tickcam" in node.get_node_names():
            types.update(node.get_publisher_names_and_types_by_node("tickcam", "/"))
        return "/map" in types and "/front/color/image_raw/compressed" in types

    spin_until(node, knows_every_topic)
    types.pop("/parameter_events")
    got = defaultdict(list)
    for topic, (type_name,) in types.items():
        package, _, name = type_name.split("/")
        # As Nav2 and RViz subscribe: best effort to scans, transient local to the map, else reliable.
        qos = qos_profile_sensor_data if name == "LaserScan" else KEEP_ALL
        if name == "OccupancyGrid":
            qos = QoSProfile(depth=1, durability=rclpy.qos.DurabilityPolicy.TRANSIENT_LOCAL)
        message_class = getattr(importlib.import_module(f"{package}.msg"), name)
        node.create_subscription(
            message_class, topic, (lambda kept: lambda each: kept.append(each))(got[topic]), qos
        )
    spin_until(node, lambda: all(got.values()))

    def moves_at(vx, wz):
        twist = got["/odom"][-1].twist.twist
        return abs(twist.linear.x - vx) < 1e-3 and abs(twist.angular.z - wz) < 1e-3

    def send_until(publisher, message, condition):
        timer = node.create_timer(0.05, lambda: publisher.publish(message))
        spin_until(node, condition)
        node.destroy_timer(timer)

    def graph_types():
        return {each.topic_type for each in node.get_subscriptions_info_by_topic("/cmd_vel")}

    publisher = node.create_publisher(Twist, "cmd_vel", 1)
    forward = Twist(linear=Vector3(x=0.5))
    send_until(publisher, forward, lambda: got["/odom"][-1].pose.pose.position.x > 0.3)
    for bad in (math.nan, 1e9):
        send_until(publisher, forward, lambda: moves_at(0.5, 0))
        send_until(publisher, Twist(linear=Vector3(x=bad)), lambda: moves_at(0, 0))
    assert graph_types() == {"geometry_msgs/msg/Twist"}
    node.destroy_publisher(publisher)
    publisher = node.create_publisher(TwistStamped, "cmd_vel", 1)
    turn = TwistStamped(twist=Twist(angular=Vector3(z=0.8)))
    turn.header.frame_id = "base_link"
    send_until(
        publisher, turn, lambda: moves_at(0, 0.8) and graph_types() == {"geometry_msgs/msg/TwistStamped"}
    )
    spin_until(node, lambda: moves_at(0, 0))  # The sender has gone silent.
    stopped_ns = node.get_clock().now().nanoseconds
    spin_until(node, lambda: node.get_clock().now().nanoseconds > stopped_ns + 0.3e9)
    Path(path).write_bytes(pickle.dumps({topic: plain(messages) for topic, messages in got.items()}))
    rclpy.shutdown()


def count(readings, images):
    """Check that every message of `burst` arrives in order."""
    rclpy.init()
    node = rclpy.create_node("counter")
    numbers = []
    shades = []
    node.create_subscription(Imu, "imu/data", lambda each: numbers.append(each.angular_velocity.x), KEEP_ALL)
    node.create_subscription(
        Image, "front/color/image_raw", lambda each: shades.append(each.data[-1]), KEEP_ALL
    )
    print("ready", flush=True)
    spin_until(node, lambda: numbers[-1:] == [int(readings) - 1] and shades[-1:] == [int(images) - 1])
    assert shades == list(range(int(images))), shades
    assert numbers == list(range(int(readings))), sorted(set(range(int(readings))) - set(numbers))
    rclpy.shutdown()


def imu_reading(number):
    from tickcam.runtime.samples import ImuReading, Stamp

    stamp = Stamp(episode=0, tick=number, time_ns=number, sequence=number)
    vectors = {"linear_acceleration": np.zeros(3), "angular_velocity": np.full(3, float(number))}
    return ImuReading(stamp=stamp, T_body_sensor=np.eye(4), **vectors)


def burst(readings, images):
    """Publish as fast as can be, and leave at once."""
    from tests.support import sims
    from tickcam.bridges import Ros2
    from tickcam.runtime.samples import Frame

    with Ros2(middleware="rclpy") as ros:
        for number in range(int(readings)):
            reading = imu_reading(number)
            ros("imu", reading)
            if number < int(images):
                rgb = np.full((720, 1280, 3), number, np.uint8)
                ros(
                    "front",
                    Frame(
                        stamp=reading.stamp,
                        T_body_sensor=np.eye(4),
                        intrinsics=sims.pinhole(1280, 720),
                        rgb=rgb,
                    ),
                )


def beside_own_node():
    """Use the bridge in a program that has its own context, and with it rclpy's signal handlers."""
    from tickcam.bridges import Ros2

    before = dict(os.environ), signal.getsignal(signal.SIGINT)
    with Ros2(middleware="rclpy") as ros:
        assert ros.commands is None and not rclpy.ok()
        assert rclpy.signals.get_current_signal_handlers_options() == rclpy.signals.SignalHandlerOptions.NO
        assert (dict(os.environ), signal.getsignal(signal.SIGINT)) == before
        os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
        rclpy.init()
        node = rclpy.create_node("own")
        spin_until(node, lambda: "tickcam" in node.get_node_names())
        assert not node.count_subscribers("/cmd_vel")
    assert rclpy.ok()
    got = []
    node.create_subscription(Imu, "imu/data", lambda each: got.append(each), KEEP_ALL)
    with Ros2(middleware="rclpy", cmd_vel=True) as ros:
        ros("imu", imu_reading(0))
        spin_until(node, lambda: got)
        try:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(300)
        except KeyboardInterrupt:
            while ros._node._node.context.ok():
                time.sleep(0.01)
        ros("imu", imu_reading(1))
    print("closed")


def join_and_leave():
    from tickcam.bridges import Ros2

    Ros2(middleware="rclpy").close()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
