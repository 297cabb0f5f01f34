"""Publishes a simulation on the ports of DimOS, over Zenoh."""

from collections.abc import Callable
from functools import partial
from typing import cast

from tickcam.bridges.base import ZenohBridge
from tickcam.bridges.dimos import lcm, sim2
from tickcam.bridges.dimos.ports import DimosPorts
from tickcam.bridges.message_builder import MessageBuilder, StampedMessage
from tickcam.bridges.messages import PointCloudMsg
from tickcam.bridges.options import DimosOptions, arguments_from
from tickcam.bridges.pose_buffer import PoseBuffer, SensorTrajectory, sweep_start_s
from tickcam.bridges.zenoh_publisher import ZenohPublisher
from tickcam.calib.specs import LidarSpec
from tickcam.runtime.observer import CaptureRequested, Event, SampleDelivered, SceneLoaded
from tickcam.runtime.samples import Sample, Scan

LISTEN = "tcp/127.0.0.1:7448"  # Zenoh's own 7447 is left to a ROS router.


class Dimos(ZenohBridge):
    """A sink that publishes sensors, TF, odometry and joint states as a DimOS robot does.

    Args:
        endpoint: The Zenoh router or peer to dial, until it answers. With none, it listens on loopback's
            port 7448, for DimOS to dial.
        listen: Listen at `endpoint` instead of dialling it.
        scout: In place of an endpoint, find DimOS by multicast on loopback, as its modules find each other.
        domain: DimOS's `zenoh_domain`.
        ports: Other names for ports, by their default names. None turns one off.
        frames: Other ids for frames, by their default ids.
        rates_hz: Other rates than 100 Hz for "tf", "odom" and "joint_states", or than 50 for "world_state".
        odom_tf: Whether TF has the edge from world to base_link.
        link_tf: Whether TF has the edges between the robot's bodies.
        lidar_frame: "world", with the motion during each sweep taken out, or "sensor".
        sim2: Also publish Sim2's JSON messages. They carry the true pose of every body.
        zenoh_config: More settings for Zenoh, such as TLS: a mapping, or the path of a JSON5 file.
    """

    @arguments_from(DimosOptions)
    def __init__(self, options: DimosOptions) -> None:
        self._ports = DimosPorts(options, sim2.TYPES if options.sim2 else ())
        self._builder = MessageBuilder(options, root="world", latches=False)
        self.rates_hz = self._builder.rates_hz
        self._lidar_poses = PoseBuffer(LidarSpec) if options.lidar_frame == "world" else None
        self._sim2 = sim2.Sim2Adapter(self._builder.ids.world) if options.sim2 else None
        if options.endpoint is None and not options.scout:
            zenoh = ZenohPublisher("Dimos", LISTEN, listen=True, config=options.zenoh_config)
        else:
            zenoh = ZenohPublisher(
                "Dimos", options.endpoint, listen=options.listen, config=options.zenoh_config
            )
        super().__init__("Dimos", zenoh)

    @property
    def offset_ns(self) -> int:
        """The stamp of the present episode's tick 0."""
        return self._builder.offset_ns

    def _enqueue_sample(self, name: str, sample: Sample) -> None:
        self._send(self._builder.from_sample(name, sample))

    def _enqueue_event(self, event: Event) -> None:
        built = self._builder.from_event(event)
        if isinstance(event, SceneLoaded):
            self._ports.assign(self._builder.streams)
        self._send(self._clouds_to_world(self._lidar_poses, event, built) if self._lidar_poses else built)
        if self._sim2:
            ready = [self._sim2.sensor_ready(event)] if isinstance(event, SampleDelivered) and built else []
            for port, size, encode in (*self._sim2.from_event(event), *ready):
                self._put(port, sim2.TYPES[port], size, encode)

    def _clouds_to_world(
        self, poses: PoseBuffer, event: Event, built: list[StampedMessage]
    ) -> list[StampedMessage]:
        """Track the lidars' poses, and move each cloud into the world frame, as DimOS's mappers expect."""
        if isinstance(event, SceneLoaded):
            poses.load(event)
        elif isinstance(event, CaptureRequested):
            poses.add(event.frame)
        elif isinstance(event, SampleDelivered):
            trajectory = poses.take(event.name, event.sample)
            if trajectory:
                start_s = sweep_start_s(cast(Scan, event.sample))
                to_world = partial(_cloud_in_world, trajectory, start_s, self._builder.ids.world)
                return [each._replace(content=partial(to_world, each)) for each in built]
        return built

    def _send(self, built: list[StampedMessage]) -> None:
        for message in built:
            for port, type_name in self._ports.of(message.stream):
                self._put(port, type_name, message.size, partial(_encode, type_name, message))

    def _put(self, port: str, type_name: str, size: int, encode: Callable[[], bytes]) -> None:
        key = self._ports.key(port, type_name)
        if key:
            zenoh = self._zenoh  # A job that referred to `self` would keep a forgotten bridge from closing.
            self._queue.put(port, lambda: zenoh.put(key, encode()), size)


def _cloud_in_world(
    trajectory: SensorTrajectory, start_s: float, world: str, message: StampedMessage
) -> PointCloudMsg:
    cloud = cast(PointCloudMsg, message.content())
    return cloud._replace(frame=world, points=trajectory.points_in_world(cloud.points, cloud.time_s, start_s))


def _encode(type_name: str, message: StampedMessage) -> bytes:
    return lcm.encode(type_name, message.content(), message.stamp_ns)
