"""Turns a simulation's events into stamped messages, in no stack's encoding. It does no I/O."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from tickcam.bridges import messages
from tickcam.bridges.messages import MessageBody, TfEdge
from tickcam.bridges.options import check_flag, check_known, check_sample, mapping_of
from tickcam.bridges.stamp_clock import SECOND_NS, STAMP_MIN_NS, EpisodeDetector, StampClock
from tickcam.bridges.tf_tree import FrameIds, TfTree, sensor_edges
from tickcam.calib.camera import OUTPUTS
from tickcam.calib.rectification import Rectification
from tickcam.calib.specs import CameraSpec, LidarSpec
from tickcam.calib.validation import is_number
from tickcam.errors import InputError
from tickcam.runtime.observer import Event, SampleDelivered, SceneLoaded, StateSampled
from tickcam.runtime.samples import Frame, Sample, Scan

RATE_HZ = 100.0
RATE_HZ_MIN, RATE_HZ_MAX = 1e-3, 1e6
# Before a slow lidar's first sweep, the transforms of the standing world are thinned to this many.
LEAD_IN_MAX = 1000
_EDGE_BYTES, _SMALL_BYTES = 128, 768


class MessageStream(NamedTuple):
    kind: str  # clock, tf, tf_static, odom or joint_states; of a sensor, image, camera_info, points or imu.
    sensor: str = ""
    output: str = ""  # Of a camera: rgb, depth or range.


CLOCK, TF, TF_STATIC, ODOM, JOINTS = map(MessageStream, ("clock", "tf", "tf_static", "odom", "joint_states"))


class StampedMessage(NamedTuple):
    stream: MessageStream
    stamp_ns: int
    size: int  # In bytes, roughly.
    content: Callable[[], MessageBody]  # It holds its own copies, so any thread may call it at any time.


class MessageBuilder:
    """`root` is the default id of the frame that odometry is in, and `regular` the streams with rates.

    For a stack that `latches` nothing, the static edges go out with every TF message.
    """

    def __init__(
        self,
        *,
        root: str,
        regular: tuple[MessageStream, ...],
        frames: Mapping[str, str] | None,
        rates_hz: Mapping[str, float] | None,
        odom_tf: bool,
        link_tf: bool,
        latches: bool = True,
        more_rates_hz: Mapping[str, float] = {},
    ) -> None:
        check_flag(odom_tf, "odom_tf")
        check_flag(link_tf, "link_tf")
        self.rates_hz = _rates(rates_hz, {**{each.kind: RATE_HZ for each in regular}, **more_rates_hz})
        self._latches = latches
        self.timeline, self.ids = StampClock(), FrameIds(frames, root)
        self.streams: list[MessageStream] = []  # All that the last setting can give.
        self._regular, self._odom_tf, self._link_tf = regular, odom_tf, link_tf
        self._tree: TfTree | None = None
        self._episode, self._entities = -1, 0
        self._clock_ns = 0  # The stamp of the last clock message.
        self._static: list[TfEdge] = []
        self._lead_in: tuple[int, np.ndarray] | None = None  # The time before tick 0, and the poses then.
        self._bare: dict[str, list[TfEdge]] = {}  # The sensors that are known from samples alone.
        self._episodes = EpisodeDetector()
        self._rectifications: dict[str, Rectification | None] = {}  # By camera.

    def from_event(self, event: Event) -> list[StampedMessage]:
        if isinstance(event, SceneLoaded):
            return self._in_order(self._setting(event))
        if isinstance(event, StateSampled):
            return self._in_order(self._moment(event))
        if isinstance(event, SampleDelivered):
            return self._in_order(self._sample(event.name, event.sample))
        return []

    def sample(self, name: str, sample: Sample) -> list[StampedMessage]:
        """Do with no setting. The sensor's body is then unknown, so it hangs from a frame of its own."""
        check_sample(name, sample)
        if self._episodes.starts_with(name, sample.stamp):
            self.timeline.begin_episode(SECOND_NS)
        self.timeline.reach(sample.stamp.time_ns)
        body = self.ids.sensor(name, "body")
        self._bare[name] = sensor_edges(self.ids, name, body, sample.T_body_sensor, isinstance(sample, Frame))
        edges = [edge for each in self._bare.values() for edge in each]
        static = self._set_static(edges) if self._latches else [self._fixed(TF, edges)]
        return self._in_order(static + self._sample(name, sample))

    def _setting(self, setting: SceneLoaded) -> list[StampedMessage]:
        tree = TfTree(setting, self.ids, odom_tf=self._odom_tf, link_tf=self._link_tf)
        self.ids.check(unused_too=self._tree is None)
        self._tree, self._episode = tree, setting.episode
        self._entities = len(setting.poses)
        if setting.starts_episode:
            self._episodes.begin(setting.episode)
            lead_ns = setting.clock.time_ns(max(each.history_ticks for each in setting.mounts.values()))
            self.timeline.begin_episode(lead_ns + math.ceil(SECOND_NS / self.rates_hz["tf"]))
            self._lead_in = (lead_ns, setting.poses) if lead_ns else None
        elif self._lead_in and len(self._lead_in[1]) != self._entities:
            self._lead_in = None
        self.timeline.reach(setting.time_ns)
        has = {CLOCK: True, TF: tree.links or not self._latches, ODOM: tree.base, JOINTS: tree.joint_names}
        self.streams = [each for each in self._regular if has[each]]
        self.streams += [TF_STATIC] if self._latches and tree.static else []
        for name, mount in setting.mounts.items():
            if isinstance(spec := mount.spec, CameraSpec):
                self._rectifications[name] = spec.rectification
                kinds = ("image", "camera_info")
                self.streams += [
                    MessageStream(kind, name, output) for output in spec.outputs for kind in kinds
                ]
            else:
                self.streams.append(MessageStream("points" if isinstance(spec, LidarSpec) else "imu", name))
        return self._set_static(tree.static) if TF_STATIC in self.streams else []

    def _set_static(self, edges: list[TfEdge]) -> list[StampedMessage]:
        if edges == self._static:
            return []
        self._static = edges
        return [self._fixed(TF_STATIC, edges)]

    def _fixed(self, stream: MessageStream, edges: list[TfEdge]) -> StampedMessage:
        return StampedMessage(
            stream, self.timeline.now_ns, _EDGE_BYTES * len(edges), partial(messages.TfMsg, edges)
        )

    def _moment(self, moment: StateSampled) -> list[StampedMessage]:
        tree = self._tree
        if tree is None or (moment.episode, len(moment.poses)) != (self._episode, self._entities):
            raise InputError("A bridge serves one simulation at a time, from a reset on; make one for each.")
        stamp_ns, items = self.timeline.reach(moment.time_ns), []
        if "clock" in moment.due:
            items += self._clock(stamp_ns)
        static = [] if self._latches else tree.static
        if "tf" in moment.due and (tree.links or static):
            size = _EDGE_BYTES * len(tree.links) + moment.poses.nbytes
            for time_ns, poses in [*self._standing(moment.time_ns), (moment.time_ns, moment.poses)]:
                items.append(
                    StampedMessage(
                        TF, self.timeline.offset_ns + time_ns, size, partial(tree.transforms, poses, static)
                    )
                )
        if "odom" in moment.due and tree.base:
            items.append(StampedMessage(ODOM, stamp_ns, _SMALL_BYTES, partial(tree.odometry, moment)))
        if "joint_states" in moment.due and tree.joint_names:
            items.append(
                StampedMessage(JOINTS, stamp_ns, 64 * len(tree.joint_names), partial(tree.joints, moment))
            )
        return items

    def _standing(self, before_ns: int) -> list[tuple[int, np.ndarray]]:
        """Return, once an episode, the poses back to where its first sweep or readout starts."""
        if self._lead_in is None:
            return []
        (lead_ns, poses), self._lead_in = self._lead_in, None
        period_ns = SECOND_NS / self.rates_hz["tf"]
        count = math.ceil(lead_ns / period_ns)
        times_ns = [-round(n * period_ns) for n in range(count, -1, -math.ceil(count / LEAD_IN_MAX))]
        return [(time_ns, poses) for time_ns in times_ns if time_ns < before_ns]

    def _sample(self, name: str, sample: Sample) -> list[StampedMessage]:
        stamp_ns, items = self.timeline.reach(sample.stamp.time_ns), list[StampedMessage]()

        def add(stream: MessageStream, size: int, content: MessageBody, at_ns: int = stamp_ns) -> None:
            items.append(StampedMessage(stream, at_ns, size, lambda: content))

        if isinstance(sample, Frame):
            frame = self.ids.optical(name)
            for output in OUTPUTS:
                if (pixels := getattr(sample, output)) is not None:
                    # Nodes turn depth into points by P, and depth is measured in the unrectified camera.
                    rectification = self._rectifications.get(name) if output == "rgb" else None
                    info = messages.CameraInfoMsg(frame, sample.intrinsics, rectification)
                    add(MessageStream("camera_info", name, output), _SMALL_BYTES, info)
                    add(
                        MessageStream("image", name, output),
                        pixels.nbytes,
                        messages.ImageMsg(frame, pixels.copy()),
                    )
        elif isinstance(sample, Scan):
            arrays = (each.copy() for each in (sample.points, sample.intensity, sample.ring, sample.time_s))
            cloud = messages.PointCloudMsg(self.ids.sensor(name), *arrays)
            size = messages.POINT_DTYPE.itemsize * len(sample.ring)
            add(MessageStream("points", name), size, cloud, self.timeline.offset_ns + sample.start_time_ns)
        else:
            vectors = sample.angular_velocity.copy(), sample.linear_acceleration.copy()
            add(MessageStream("imu", name), _SMALL_BYTES, messages.ImuMsg(self.ids.sensor(name), *vectors))
        return items

    def _clock(self, stamp_ns: int) -> list[StampedMessage]:
        if CLOCK not in self._regular or stamp_ns <= self._clock_ns:
            return []
        self._clock_ns = stamp_ns
        return [StampedMessage(CLOCK, stamp_ns, 0, messages.ClockMsg)]

    def _in_order(self, items: list[StampedMessage]) -> list[StampedMessage]:
        """Put a clock first if they are ahead of it."""
        for item in items:
            if item.stamp_ns < STAMP_MIN_NS:
                raise InputError(
                    f"A sweep of {item.stream.sensor!r} starts before the bridge's time does. Give so slow "
                    "a lidar to attach() or reset(), and put the bridge in `sinks` itself."
                )
        return self._clock(self.timeline.now_ns) + items if items else []


def _rates(given: Mapping[str, float] | None, defaults: dict[str, float]) -> dict[str, float]:
    rates = mapping_of(given, "rates_hz")
    check_known(rates, defaults, "rates_hz")
    for name, rate in rates.items():
        if not (is_number(rate) and RATE_HZ_MIN <= rate <= RATE_HZ_MAX):
            raise InputError(
                f"rates_hz: {name!r} must be from {RATE_HZ_MIN:g} to {RATE_HZ_MAX:,.0f}, not {rate!r}."
            )
    return {name: float(rate) for name, rate in (defaults | rates).items()}
