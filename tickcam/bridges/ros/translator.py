"""Turns a simulation's events into ROS 2 messages on topics. It does no I/O; `Ros2` and `Mcap` share it."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tickcam.bridges.message_builder import (
    CLOCK,
    JOINTS,
    ODOM,
    TF,
    TF_STATIC,
    MessageBuilder,
    MessageStream,
    StampedMessage,
)
from tickcam.bridges.names import UniqueNames, check_distinct, check_known, topic_token
from tickcam.bridges.options import RosMessageOptions, check_ros_name
from tickcam.bridges.ros import cdr
from tickcam.calib.lens_models import LENS_MODELS
from tickcam.calib.specs import CameraSpec
from tickcam.errors import TickcamWarning
from tickcam.runtime.observer import Event, SceneLoaded
from tickcam.runtime.samples import Sample

_GLOBAL = (CLOCK, TF, TF_STATIC)  # Nodes look for these outside their namespace.
_LEAVES = {"image": "image_raw", "imu": "data"}


class RosMessage(NamedTuple):
    topic: str  # With its leading slash.
    type_name: str  # Such as `sensor_msgs/msg/Image`.
    latched: bool  # The newest message holds all that a late joiner needs.
    stamp_ns: int
    publish_ns: int  # The clock when it was built. It never decreases, and no stamp is past it.
    size: int  # In bytes, roughly.
    encode: Callable[[], bytes]  # Gives the CDR. It holds its own copies, so any thread may call it, later.
    stream: MessageStream  # What it carries: `kind`, and `sensor` and `output` where it has them.


class RosTranslator:
    """Pass it every event of an observer that asks for `rates_hz`, or else bare samples.

    Both methods return the messages to send, in order. A stamp is `offset_ns`, which changes with each
    episode, plus the simulated time; a cloud is stamped at its `start_time_ns`.

    Nothing is rounded: `rgb` is an `rgb8` Image, `depth` and `range` are `32FC1`, a scan is a PointCloud2 of
    `messages.POINT_DTYPE`, and an IMU's vectors are float64. Ground truth is left out.
    """

    def __init__(self, options: RosMessageOptions) -> None:
        self.namespace = "" if options.namespace in ("", "/") else "/" + options.namespace.lstrip("/")
        self._renames = {old.removeprefix("/"): new for old, new in (options.topics or {}).items()}
        self._builder = MessageBuilder(options, root="odom")
        self.rates_hz = self._builder.rates_hz
        self._owners: dict[str, MessageStream] = {}  # By topic, for every scene and bare sample so far.
        self._topic_of: dict[MessageStream, str | None] = {}
        self._tokens = UniqueNames()
        self._checked = False
        cdr.typestore()  # It is slow to load, so do that now and not on the first tick.

    @property
    def offset_ns(self) -> int:
        """The stamp of the present episode's tick 0."""
        return self._builder.offset_ns

    def current_topics(self) -> dict[str, MessageStream]:
        """Return the stream of each topic of the current scene. Raise if two streams share a topic."""
        topics = {self._topic(stream): stream for stream in self._builder.streams}
        return {topic: stream for topic, stream in topics.items() if topic}

    def from_event(self, event: Event) -> list[RosMessage]:
        built = self._builder.from_event(event)
        if isinstance(event, SceneLoaded):
            self.current_topics()
            _warn_of_lenses(event)
        if not self._checked:
            streams = dict.fromkeys([*_GLOBAL, ODOM, JOINTS, *self._builder.streams])
            check_known(self._renames, map(self._default_topic, streams), "topics")
            self._checked = True
        return self._with_topics(built)

    def from_sample(self, name: str, sample: Sample) -> list[RosMessage]:
        return self._with_topics(self._builder.from_sample(name, sample))

    def _with_topics(self, built: list[StampedMessage]) -> list[RosMessage]:
        """Give each message its topic, and leave out those whose topic is turned off."""
        topics = [self._topic(message.stream) for message in built]
        return [
            RosMessage(
                topic=topic,
                type_name=cdr.TYPES[message.stream.kind],
                latched=message.stream == TF_STATIC,
                stamp_ns=message.stamp_ns,
                publish_ns=self._builder.now_ns,
                size=message.size,
                encode=partial(_encode, message),
                stream=message.stream,
            )
            for topic, message in zip(topics, built, strict=True)
            if topic
        ]

    def _default_topic(self, stream: MessageStream) -> str:
        if not stream.sensor:
            return stream.kind
        sensor = self._tokens.of(stream.sensor, topic_token(stream.sensor))
        output = "color" if stream.output == "rgb" else stream.output
        return "/".join(filter(None, (sensor, output, _LEAVES.get(stream.kind, stream.kind))))

    def _topic(self, stream: MessageStream) -> str | None:
        if stream not in self._topic_of:
            default = self._default_topic(stream)
            topic = self._renames.get(default, f"/{default}" if stream in _GLOBAL else default)
            if topic is not None:
                topic = topic if topic.startswith("/") else f"{self.namespace}/{topic}"
                check_ros_name(topic, "topics")
                owner = self._default_topic(self._owners.setdefault(topic, stream))
                check_distinct([(owner, topic), (default, topic)], "topics")
            self._topic_of[stream] = topic
        return self._topic_of[stream]


def _encode(message: StampedMessage) -> bytes:
    return cdr.encode(message.content(), message.stamp_ns)


def _warn_of_lenses(event: SceneLoaded) -> None:
    for name, mount in event.mounts.items():
        model = mount.spec.intrinsics.model if isinstance(mount.spec, CameraSpec) else None
        if model and LENS_MODELS[model].ros_name is None:
            text = f"ROS has no {model} lens, so it cannot rectify {name!r}. The CameraInfo names that model."
            warnings.warn(text, TickcamWarning, stacklevel=1)
