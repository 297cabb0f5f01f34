"""Turns a simulation's events into ROS 2 messages. It does no I/O, so a bridge and a recording share it."""

import re
import warnings
from collections.abc import Callable, Mapping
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
from tickcam.bridges.names import TOKEN_PATTERN, UniqueNames, topic_token
from tickcam.bridges.options import check_distinct, check_known, mapping_of
from tickcam.bridges.ros import cdr
from tickcam.calib.specs import CameraSpec
from tickcam.errors import InputError, TickcamWarning
from tickcam.runtime.observer import Event, SceneLoaded
from tickcam.runtime.samples import Sample

TOPIC_LENGTH_MAX = 247  # ROS's own limit.
_GLOBAL = (CLOCK, TF, TF_STATIC)  # Nodes look for these outside their namespace.
_LEAVES = {"image": "image_raw", "imu": "data"}
_FOREIGN_LENSES = ("double_sphere", "mei")


class RosMessage(NamedTuple):
    topic: str  # With its leading slash.
    type_name: str  # Such as `sensor_msgs/msg/Image`.
    latched: bool  # The newest message holds all that a late joiner needs.
    stamp_ns: int
    publish_ns: int  # The clock when it was given out. It never decreases, and no stamp is past it.
    size: int  # In bytes, roughly.
    encode: Callable[[], bytes]  # Gives the CDR. It holds its own copies, so any thread may call it, later.
    stream: MessageStream  # What it carries: `kind`, and `sensor` and `output` where it has them.


class RosTranslator:
    """Give it every event by `from_event`, with states at `rates_hz`; or bare samples by `sample`.

    Each returns the messages to send, in order. A stamp is `offset_ns`, which changes with each episode,
    plus the simulated time; a cloud's is that of its `start_time_ns`. Samples go out in the order given.

    Nothing is rounded: `rgb` is an `rgb8` Image, `depth` and `range` are `32FC1`, a scan is a PointCloud2 of
    `messages.POINT` (x, y, z, intensity, ring, time), and an IMU's vectors are float64. Truth is left out.

    The options are those of `Ros2`.
    """

    def __init__(
        self,
        *,
        namespace: str = "",
        topics: Mapping[str, str | None] | None = None,
        frames: Mapping[str, str] | None = None,
        rates_hz: Mapping[str, float] | None = None,
        odom_tf: bool = True,
        link_tf: bool = True,
    ) -> None:
        self.namespace = "" if namespace in ("", "/") else "/" + _checked(namespace, "namespace").lstrip("/")
        self._renames = {
            old.removeprefix("/"): None if new is None else _checked(new, "topics")
            for old, new in mapping_of(topics, "topics").items()
        }
        self._builder = MessageBuilder(
            root="odom",
            regular=(CLOCK, TF, ODOM, JOINTS),
            frames=frames,
            rates_hz=rates_hz,
            odom_tf=odom_tf,
            link_tf=link_tf,
        )
        self.rates_hz = self._builder.rates_hz
        self._owners: dict[str, MessageStream] = {}  # By topic, of every setting and sample so far.
        self._topic_of: dict[MessageStream, str | None] = {}
        self._tokens, self._checked = UniqueNames(), False
        cdr.typestore()  # It is slow to load, so not on the first tick.

    @property
    def offset_ns(self) -> int:
        """The stamp of the present episode's tick 0."""
        return self._builder.timeline.offset_ns

    def present(self) -> dict[str, MessageStream]:
        """Return the topics that the last setting has."""
        return {topic: stream for stream in self._builder.streams if (topic := self._topic(stream))}

    def from_event(self, event: Event) -> list[RosMessage]:
        items = self._builder.from_event(event)
        if isinstance(event, SceneLoaded):
            self.present()
            _warn_of_lenses(event)
        if not self._checked:
            streams = dict.fromkeys([*_GLOBAL, ODOM, JOINTS, *self._builder.streams])
            check_known(self._renames, map(self._default, streams), "topics")
            self._checked = True
        return self._outgoing(items)

    def sample(self, name: str, sample: Sample) -> list[RosMessage]:
        return self._outgoing(self._builder.sample(name, sample))

    def _outgoing(self, items: list[StampedMessage]) -> list[RosMessage]:
        return [
            RosMessage(
                topic=topic,
                type_name=cdr.TYPES[item.stream.kind],
                latched=item.stream == TF_STATIC,
                stamp_ns=item.stamp_ns,
                publish_ns=self._builder.timeline.now_ns,
                size=item.size,
                encode=partial(_encode, item),
                stream=item.stream,
            )
            for item in items
            if (topic := self._topic(item.stream))
        ]

    def _default(self, stream: MessageStream) -> str:
        if not stream.sensor:
            return stream.kind
        sensor = self._tokens.of(stream.sensor, topic_token(stream.sensor))
        output = "color" if stream.output == "rgb" else stream.output
        return "/".join(filter(None, (sensor, output, _LEAVES.get(stream.kind, stream.kind))))

    def _topic(self, stream: MessageStream) -> str | None:
        if stream not in self._topic_of:
            default = self._default(stream)
            topic = self._renames.get(default, f"/{default}" if stream in _GLOBAL else default)
            if topic is not None:
                topic = _checked(topic if topic.startswith("/") else f"{self.namespace}/{topic}", "topics")
                owner = self._default(self._owners.setdefault(topic, stream))
                check_distinct([(owner, topic), (default, topic)], "topics")
            self._topic_of[stream] = topic
        return self._topic_of[stream]


def _encode(item: StampedMessage) -> bytes:
    return cdr.encode(item.content(), item.stamp_ns)


def _checked(name: object, option: str) -> str:
    if (
        isinstance(name, str)
        and len(name) <= TOPIC_LENGTH_MAX
        and re.fullmatch(f"/?{TOKEN_PATTERN}(/{TOKEN_PATTERN})*", name)
    ):
        return name
    raise InputError(
        f"{option}: {name!r} is no ROS name. Between slashes write letters, digits and underscores, with no "
        f"digit first, and at most {TOPIC_LENGTH_MAX} in all."
    )


def _warn_of_lenses(setting: SceneLoaded) -> None:
    for name, mount in setting.mounts.items():
        if isinstance(mount.spec, CameraSpec) and (model := mount.spec.intrinsics.model) in _FOREIGN_LENSES:
            text = f"ROS has no {model} lens, so it cannot rectify {name!r}. The CameraInfo names that model."
            warnings.warn(text, TickcamWarning, stacklevel=1)
