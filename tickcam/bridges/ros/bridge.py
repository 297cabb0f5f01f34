"""Publishes a simulation as a ROS 2 node, over Zenoh."""

from collections.abc import Mapping
from functools import partial

from tickcam.bridges.base import ZenohBridge
from tickcam.bridges.options import Ros2Options, arguments_from
from tickcam.bridges.ros import cdr
from tickcam.bridges.ros.keys import RmwZenohKeys, Ros2ddsKeys, RosPublisher
from tickcam.bridges.ros.translator import RosMessage, RosTranslator
from tickcam.bridges.stamp_clock import SECOND_NS
from tickcam.bridges.zenoh_publisher import ZenohPublisher
from tickcam.runtime.observer import Event, SceneLoaded
from tickcam.runtime.samples import Sample


class Ros2(ZenohBridge):
    """A sink that publishes sensors, clock, TF, odometry and joint states. It needs no ROS install.

    Args:
        endpoint: The Zenoh router to dial, until it answers.
        listen: Be the router at `endpoint` instead.
        keys: Whose keys to use: "rmw_zenoh", "rmw_zenoh_humble", or "ros2dds" for zenoh-bridge-ros2dds.
        domain_id: By default ROS_DOMAIN_ID, or else 0.
        namespace: It goes before every topic but /clock, /tf and /tf_static.
        topics: Other names for topics, by their default names. None turns one off.
        frames: Other ids for frames, by their default ids.
        rates_hz: Other rates than 100 Hz for "clock", "tf", "odom" and "joint_states".
        odom_tf: Whether TF has the edge from odom to base_link. Turn it off for a SLAM node.
        link_tf: Whether TF has the edges between the robot's bodies. Turn it off for robot_state_publisher.
        odom_drift: True, or standard deviations by name, for odometry that drifts. Otherwise it is ideal.
        zenoh_config: More settings for Zenoh, such as TLS: a mapping, or the path of a JSON5 file.
    """

    @arguments_from(Ros2Options)
    def __init__(self, options: Ros2Options) -> None:
        domain_id = options.resolve_domain_id()
        self._translator = RosTranslator(options)
        self.rates_hz = self._translator.rates_hz
        self._latched: RosMessage | None = None
        self._repeat_ns = 0  # When the latched message is due again.
        zenoh = ZenohPublisher("Ros2", options.endpoint, listen=options.listen, config=options.zenoh_config)
        super().__init__("Ros2", zenoh)
        if options.keys == "ros2dds":
            self._node = _Node(zenoh, Ros2ddsKeys(zenoh.id))
        else:
            namespace = self._translator.namespace
            keys = RmwZenohKeys(zenoh.id, domain_id, namespace, hashes=options.keys == "rmw_zenoh")
            self._node = _Node(zenoh, keys)

    @property
    def offset_ns(self) -> int:
        """The stamp of the present episode's tick 0."""
        return self._translator.offset_ns

    def _enqueue_sample(self, name: str, sample: Sample) -> None:
        self._send(self._translator.from_sample(name, sample))

    def _enqueue_event(self, event: Event) -> None:
        messages = self._translator.from_event(event)
        if isinstance(event, SceneLoaded):
            streams = self._translator.current_topics()
            types = {topic: cdr.TYPES[stream.kind] for topic, stream in streams.items()}
            latched = {each.topic for each in (*messages, self._latched) if each and each.latched}
            self._queue.put("graph", partial(self._node.advertise, types, latched), keep=True)
        self._send(messages)

    def _send(self, messages: list[RosMessage]) -> None:
        for message in messages:
            self._queue.put(
                message.topic, partial(self._node.publish, message), message.size, keep=message.latched
            )
            if message.latched:
                self._latched = message
                self._repeat_ns = message.publish_ns + SECOND_NS
        # A plain Zenoh subscriber does not query the cache, so /tf_static is repeated every second.
        if self._latched and messages and messages[-1].publish_ns >= self._repeat_ns:
            self._send([self._latched._replace(publish_ns=messages[-1].publish_ns)])


class _Node:
    """The ROS node and its publishers. Once built, only the send queue's thread uses it."""

    def __init__(self, zenoh: ZenohPublisher, keys: RmwZenohKeys | Ros2ddsKeys) -> None:
        self._zenoh = zenoh
        self._keys = keys
        self._publishers: dict[tuple[str, str], RosPublisher] = {}
        for token in keys.tokens:
            zenoh.declare_token(token)

    def advertise(self, types: Mapping[str, str], latched: set[str]) -> None:
        """Make exactly these topics appear in the ROS graph, before their first messages."""
        for gone in self._publishers.keys() - types.items():
            self._zenoh.undeclare_token(self._publishers.pop(gone).token)
        for topic, type_name in types.items():
            self._publisher(topic, type_name, topic in latched)

    def publish(self, message: RosMessage) -> None:
        publisher = self._publisher(message.topic, message.type_name, message.latched)
        self._zenoh.put(publisher.key, message.encode(), publisher.next_attachment(), latched=message.latched)

    def _publisher(self, topic: str, type_name: str, latched: bool) -> RosPublisher:
        if (topic, type_name) not in self._publishers:
            publisher = self._keys.publisher(topic, type_name, latched)
            self._publishers[topic, type_name] = publisher
            self._zenoh.declare_token(publisher.token)
        return self._publishers[topic, type_name]
