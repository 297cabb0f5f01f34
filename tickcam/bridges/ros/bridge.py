"""Publishes a simulation as a ROS 2 node, over Zenoh."""

import os
from collections.abc import Mapping
from functools import partial
from numbers import Integral

from tickcam.bridges.options import check_choice, check_flag
from tickcam.bridges.ros import cdr
from tickcam.bridges.ros.keys import RmwZenohKeys, Ros2ddsKeys, RosPublisher
from tickcam.bridges.ros.translator import RosMessage, RosTranslator
from tickcam.bridges.stamp_clock import SECOND_NS
from tickcam.bridges.zenoh_bridge import ZenohBridge
from tickcam.bridges.zenoh_publisher import ZenohPublisher
from tickcam.errors import InputError
from tickcam.runtime.observer import Event, SceneLoaded
from tickcam.runtime.samples import Sample
from tickcam.transport.endpoints import ZenohConfig, split_endpoint

KEYS = ("rmw_zenoh", "rmw_zenoh_humble", "ros2dds")
DOMAIN_ID_MAX = 2**32 - 1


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
        zenoh_config: More settings for Zenoh, such as TLS: a mapping, or the path of a JSON5 file.
    """

    def __init__(
        self,
        endpoint: str = "tcp/localhost:7447",
        *,
        listen: bool = False,
        keys: str = "rmw_zenoh",
        domain_id: int | None = None,
        namespace: str = "",
        topics: Mapping[str, str | None] | None = None,
        frames: Mapping[str, str] | None = None,
        rates_hz: Mapping[str, float] | None = None,
        odom_tf: bool = True,
        link_tf: bool = True,
        zenoh_config: ZenohConfig = None,
    ) -> None:
        split_endpoint(endpoint)
        check_flag(listen, "listen")
        check_choice(keys, KEYS, "keys")
        domain_id = _domain(domain_id)
        self._translator = RosTranslator(
            namespace=namespace,
            topics=topics,
            frames=frames,
            rates_hz=rates_hz,
            odom_tf=odom_tf,
            link_tf=link_tf,
        )
        self.rates_hz = self._translator.rates_hz
        self._latched: RosMessage | None = None
        self._repeat_ns = 0
        self._start(wire := ZenohPublisher("Ros2", endpoint, listen=listen, config=zenoh_config))
        if keys == "ros2dds":
            self._node = _Node(wire, Ros2ddsKeys(wire.id))
        else:
            namespace, hashes = self._translator.namespace, keys == "rmw_zenoh"
            self._node = _Node(wire, RmwZenohKeys(wire.id, domain_id, namespace, hashes=hashes))

    @property
    def offset_ns(self) -> int:
        """The stamp of the present episode's tick 0."""
        return self._translator.offset_ns

    def __call__(self, name: str, sample: Sample) -> None:
        self._send(self._translator.sample(name, sample))
        self._queue.throttle()

    def _publish(self, event: Event) -> None:
        messages = self._translator.from_event(event)
        if isinstance(event, SceneLoaded):
            types = {topic: cdr.TYPES[stream.kind] for topic, stream in self._translator.present().items()}
            latched = {each.topic for each in (*messages, self._latched) if each and each.latched}
            self._queue.put("graph", partial(self._node.advertise, types, latched), keep=True)
        self._send(messages)

    def _send(self, messages: list[RosMessage]) -> None:
        for message in messages:
            self._queue.put(
                message.topic, partial(self._node.publish, message), message.size, keep=message.latched
            )
            if message.latched:
                self._latched, self._repeat_ns = message, message.publish_ns + SECOND_NS
        # A plain Zenoh subscriber asks no cache, so it learns the static frames from a repeat.
        if self._latched and messages and messages[-1].publish_ns >= self._repeat_ns:
            self._send([self._latched._replace(publish_ns=messages[-1].publish_ns)])


class _Node:
    """The publishers. Once made, it belongs to the outbox's thread."""

    def __init__(self, wire: ZenohPublisher, keys: RmwZenohKeys | Ros2ddsKeys) -> None:
        self._zenoh, self._keys = wire, keys
        self._publishers: dict[tuple[str, str], RosPublisher] = {}
        for token in keys.tokens:
            wire.announce(token)

    def advertise(self, types: Mapping[str, str], latched: set[str]) -> None:
        """Show just these topics in the graph, before their first messages."""
        for gone in self._publishers.keys() - types.items():
            self._zenoh.withdraw(self._publishers.pop(gone).token)
        for topic, type_name in types.items():
            self._publisher(topic, type_name, topic in latched)

    def publish(self, message: RosMessage) -> None:
        publisher = self._publisher(message.topic, message.type_name, message.latched)
        self._zenoh.put(publisher.key, message.encode(), publisher.next_attachment(), latched=message.latched)

    def _publisher(self, topic: str, type_name: str, latched: bool) -> RosPublisher:
        if (topic, type_name) not in self._publishers:
            self._publishers[topic, type_name] = publisher = self._keys.publisher(topic, type_name, latched)
            self._zenoh.announce(publisher.token)
        return self._publishers[topic, type_name]


def _domain(given: object) -> int:
    value, source = given, "domain_id"
    if given is None:
        text, source = os.environ.get("ROS_DOMAIN_ID", "").strip() or "0", "ROS_DOMAIN_ID"
        value = int(text) if text.isdecimal() else text
    if isinstance(value, bool) or not (isinstance(value, Integral) and 0 <= int(value) <= DOMAIN_ID_MAX):
        raise InputError(f"{source} must be a whole number of 0 or more, not {value!r}.")
    return int(value)
