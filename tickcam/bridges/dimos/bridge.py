"""Publishes a simulation on the ports of DimOS, over Zenoh."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import cast

from tickcam.bridges.dimos import lcm
from tickcam.bridges.dimos import sim2 as adapter
from tickcam.bridges.dimos.ports import DimosPorts
from tickcam.bridges.message_builder import JOINTS, ODOM, TF, MessageBuilder, StampedMessage
from tickcam.bridges.messages import PointCloudMsg
from tickcam.bridges.options import check_choice, check_flag
from tickcam.bridges.pose_buffer import PoseBuffer, SensorTrajectory, sweep_start_s
from tickcam.bridges.zenoh_bridge import ZenohBridge
from tickcam.bridges.zenoh_publisher import ZenohPublisher
from tickcam.calib.specs import LidarSpec
from tickcam.errors import InputError
from tickcam.runtime.observer import CaptureRequested, Event, SampleDelivered, SceneLoaded
from tickcam.runtime.samples import Sample, Scan
from tickcam.transport.endpoints import ZenohConfig

LISTEN = "tcp/127.0.0.1:7448"  # Zenoh's own 7447 is left to a ROS router.
LIDAR_FRAMES = ("world", "sensor")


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

    def __init__(
        self,
        endpoint: str | None = None,
        *,
        listen: bool = False,
        scout: bool = False,
        domain: str = "",
        ports: Mapping[str, str | None] | None = None,
        frames: Mapping[str, str] | None = None,
        rates_hz: Mapping[str, float] | None = None,
        odom_tf: bool = True,
        link_tf: bool = True,
        lidar_frame: str = "world",
        sim2: bool = False,
        zenoh_config: ZenohConfig = None,
    ) -> None:
        for option, value in (("listen", listen), ("scout", scout), ("sim2", sim2)):
            check_flag(value, option)
        check_choice(lidar_frame, LIDAR_FRAMES, "lidar_frame")
        if scout and (listen or endpoint is not None):
            raise InputError(
                "Dimos either scouts or uses an endpoint; give scout without endpoint and listen."
            )
        self._ports = DimosPorts(domain, ports, adapter.TYPES if sim2 else ())
        self._builder = MessageBuilder(
            root="world",
            regular=(TF, ODOM, JOINTS),
            frames=frames,
            rates_hz=rates_hz,
            odom_tf=odom_tf,
            link_tf=link_tf,
            latches=False,
            more_rates_hz={adapter.STATE: adapter.RATE_HZ} if sim2 else {},
        )
        self.rates_hz = self._builder.rates_hz
        self._sweeps = PoseBuffer(LidarSpec) if lidar_frame == "world" else None
        self._sim2 = adapter.Sim2Adapter(self._builder.ids.world) if sim2 else None
        if endpoint is None and not scout:
            endpoint, listen = LISTEN, True
        self._start(ZenohPublisher("Dimos", endpoint, listen=listen, config=zenoh_config))

    @property
    def offset_ns(self) -> int:
        """The stamp of the present episode's tick 0."""
        return self._builder.timeline.offset_ns

    def __call__(self, name: str, sample: Sample) -> None:
        self._send(self._builder.sample(name, sample))
        self._queue.throttle()

    def _publish(self, event: Event) -> None:
        items = self._builder.from_event(event)
        if isinstance(event, SceneLoaded):
            self._ports.set(self._builder.streams)
        self._send(self._in_world(self._sweeps, event, items) if self._sweeps else items)
        if self._sim2:
            ready = [self._sim2.ready(event)] if isinstance(event, SampleDelivered) and items else []
            for port, size, encode in (*self._sim2.from_event(event), *ready):
                self._put(port, adapter.TYPES[port], size, encode)

    def _in_world(
        self, sweeps: PoseBuffer, event: Event, items: list[StampedMessage]
    ) -> list[StampedMessage]:
        """Move clouds into the world, where the mappers of DimOS expect them."""
        if isinstance(event, SceneLoaded):
            sweeps.set(event)
        elif isinstance(event, CaptureRequested):
            sweeps.note(event.frame)
        elif isinstance(event, SampleDelivered) and (sweep := sweeps.take(event.name, event.sample)):
            place = partial(_placed, sweep, sweep_start_s(cast(Scan, event.sample)), self._builder.ids.world)
            return [each._replace(content=partial(place, each)) for each in items]
        return items

    def _send(self, items: list[StampedMessage]) -> None:
        for item in items:
            for port, type_name in self._ports.of(item.stream):
                self._put(port, type_name, item.size, partial(_encode, type_name, item))

    def _put(self, port: str, type_name: str, size: int, encode: Callable[[], bytes]) -> None:
        if key := self._ports.key(port, type_name):
            wire = self._zenoh  # A job that held the bridge would keep a forgotten one from closing.
            self._queue.put(port, lambda: wire.put(key, encode()), size)


def _placed(sweep: SensorTrajectory, start_s: float, world: str, item: StampedMessage) -> PointCloudMsg:
    cloud = cast(PointCloudMsg, item.content())
    return cloud._replace(frame=world, points=sweep.in_world(cloud.points, cloud.time_s, start_s))


def _encode(type_name: str, item: StampedMessage) -> bytes:
    return lcm.encode(type_name, item.content(), item.stamp_ns)
