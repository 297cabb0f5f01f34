"""Turns a simulation's events into the messages of DimOS's ports. It does no I/O."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

from tickcam.bridges.dimos import lcm, sim2
from tickcam.bridges.dimos.ports import DimosPorts
from tickcam.bridges.dimos.terrain import TerrainFilter
from tickcam.bridges.message_builder import MessageBuilder, StampedMessage
from tickcam.bridges.messages import PointCloudMsg
from tickcam.bridges.options import DimosOptions
from tickcam.bridges.pose_buffer import PoseBuffer, SensorTrajectory, sweep_start_s
from tickcam.bridges.robot_shape import RobotShape
from tickcam.calib.specs import LidarSpec
from tickcam.runtime.observer import CaptureRequested, Event, SampleDelivered, SceneLoaded
from tickcam.runtime.samples import Sample, Scan


class PortMessage(NamedTuple):
    port: str  # Its default name.
    type_name: str
    size: int  # In bytes, roughly.
    encode: Callable[[], bytes]  # Any thread may call it at any time.


class DimosTranslator:
    def __init__(self, options: DimosOptions) -> None:
        self.ports = DimosPorts(options, sim2.TYPES if options.sim2 else ())
        self._builder = MessageBuilder(options, root="world", latches=False)
        self.rates_hz = self._builder.rates_hz
        self._terrain_height_m = options.terrain_height_m
        self._terrain: TerrainFilter | None = None
        self._lidar_poses = None
        if options.lidar_frame == "world":
            self._lidar_poses = PoseBuffer(LidarSpec, with_robot=options.terrain_height_m is not None)
        self._sim2 = sim2.Sim2Adapter(self._builder.ids.world) if options.sim2 else None

    @property
    def offset_ns(self) -> int:
        """The stamp of the present episode's tick 0."""
        return self._builder.offset_ns

    @property
    def now_ns(self) -> int:
        """The latest stamp so far."""
        return self._builder.now_ns

    def from_sample(self, name: str, sample: Sample) -> list[PortMessage]:
        return self._on_ports(self._builder.from_sample(name, sample))

    def from_event(self, event: Event) -> list[PortMessage]:
        built = self._builder.from_event(event)
        if isinstance(event, SceneLoaded):
            self.ports.assign(self._builder.streams)
        if self._lidar_poses:
            built = self._clouds_to_world(self._lidar_poses, event, built)
        messages = self._on_ports(built)
        if self._sim2:
            ready = [self._sim2.sensor_ready(event)] if isinstance(event, SampleDelivered) and built else []
            for port, size, encode in (*self._sim2.from_event(event), *ready):
                messages.append(PortMessage(port, sim2.TYPES[port], size, encode))
        return messages

    def _clouds_to_world(
        self, poses: PoseBuffer, event: Event, built: list[StampedMessage]
    ) -> list[StampedMessage]:
        """Track the lidars' poses, and move each cloud into the world frame, as DimOS's mappers expect."""
        if isinstance(event, SceneLoaded):
            poses.load(event)
            if self._terrain_height_m is not None:
                self._terrain = TerrainFilter(RobotShape(event), self._terrain_height_m)
        elif isinstance(event, CaptureRequested):
            poses.add(event.frame)
        elif isinstance(event, SampleDelivered):
            trajectory = poses.take(event.name, event.sample)
            if trajectory:
                start_s = sweep_start_s(cast(Scan, event.sample))
                to_world = partial(
                    _cloud_in_world, trajectory, start_s, self._builder.ids.world, self._terrain
                )
                in_world = [each._replace(content=partial(to_world, each)) for each in built]
                return [self._builder.in_odom(each) for each in in_world]
        return built

    def _on_ports(self, built: list[StampedMessage]) -> list[PortMessage]:
        return [
            PortMessage(port, type_name, message.size, partial(_encode, type_name, message))
            for message in built
            for port, type_name in self.ports.of(message.stream)
        ]


def _cloud_in_world(
    trajectory: SensorTrajectory,
    start_s: float,
    world: str,
    terrain: TerrainFilter | None,
    message: StampedMessage,
) -> PointCloudMsg:
    cloud = cast(PointCloudMsg, message.content())
    cloud = cloud._replace(
        frame=world, points=trajectory.points_in_world(cloud.points, cloud.time_s, start_s)
    )
    return terrain.apply(cloud, -start_s, trajectory.robot_poses) if terrain else cloud


def _encode(type_name: str, message: StampedMessage) -> bytes:
    return lcm.encode(type_name, message.content(), message.stamp_ns)
