"""Judges a robot's bag, whose stamps come from real clocks at rates that nobody has stated."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.ndimage import minimum_filter1d

from tickcam.bridges.names import topic_token
from tickcam.bridges.ros.cdr import TYPES
from tickcam.checks.report import Finding
from tickcam.checks.stream_timing import streams
from tickcam.checks.stream_timing.bags import cross_stream
from tickcam.checks.stream_timing.bags.contents import BagContents, StampTrack, group_identical_tracks
from tickcam.checks.stream_timing.bags.findings import BagFindings
from tickcam.checks.stream_timing.streams import StampStream

# Measures a stream's rate from its stamps alone, through late messages, bursts and losses.


_CATCH_UP = 8  # Late messages that the next so many make up for were not lost.
# An interval under half the mean lies within a burst, and a stream with this share of them comes in bursts.
_BURST_SHARE_MIN = 0.2
_BURSTS_MIN = 4
_MEAN_WINDOW = 256  # Intervals: more than a burst holds.
_REFINEMENTS = 2


class MeasuredRate(NamedTuple):
    period_s: float
    lost: np.ndarray  # How many messages are missing in each interval.
    burst_size: float  # The mean number of messages in a burst; 0 for a stream that has no bursts.


def measure_rate(intervals_s: np.ndarray) -> MeasuredRate:
    """`intervals_s` are two or more, and above 0."""
    times_s = np.append(0, np.cumsum(intervals_s))
    # The median of windowed means, since one dropout would spoil the mean of all.
    window = int(np.clip(len(intervals_s) // 4, 1, _MEAN_WINDOW))
    mean_s = np.median(times_s[window:] - times_s[:-window]) / window
    is_short = intervals_s < mean_s / 2
    starts = np.flatnonzero(~is_short) + 1  # Of the bursts, without the first, which may be partial.
    if is_short.mean() >= _BURST_SHARE_MIN and len(starts) >= _BURSTS_MIN:
        burst_size = float(np.diff(starts).mean())
        period_s = _mean_without_gaps(np.diff(times_s[starts])) / burst_size
        span = slice(starts[0], starts[-1])
    else:
        burst_size = 0.0
        period_s = _mean_without_gaps(intervals_s)
        span = slice(None)
    lost = _count_lost(intervals_s, period_s, burst_size)
    # The estimates above leave out the long intervals that the short ones make up for.
    for _ in range(_REFINEMENTS if is_short.any() else 0):
        period_s = float(intervals_s[span].sum() / (1 + lost[span]).sum())
        lost = _count_lost(intervals_s, period_s, burst_size)
    return MeasuredRate(period_s, lost, burst_size)


def _mean_without_gaps(intervals_s: np.ndarray) -> float:
    return float(intervals_s[intervals_s <= 1.5 * np.median(intervals_s)].mean())


def _count_lost(intervals_s: np.ndarray, period_s: float, burst_size: float) -> np.ndarray:
    """A message is lost where the stream falls a period behind, and stays behind."""
    catch_up = _CATCH_UP * int(np.ceil(max(1, burst_size / 2)))
    late_s = np.append(0, np.cumsum(intervals_s - period_s))
    lasting_s = minimum_filter1d(late_s, catch_up, mode="nearest", origin=-catch_up // 2)
    lost = np.round(np.diff(lasting_s) / period_s).clip(0)
    # Nothing follows the last message, or the last burst, that could make up for it.
    unfinished = int(np.ceil(max(1, burst_size)))
    lost[-unfinished:] = (lost[-unfinished:] - unfinished).clip(0)
    return lost


# So many intervals in a hundred must be within this share of a period, or within what a scheduler adds.
JITTER_PERCENTILE, JITTER_SHARE, JITTER_MIN_S = 95, 0.25, 0.002
RATE_SHARE = 0.05
LOST_SHARE = 0.002
SILENCE_PERIODS, SILENCE_MIN_S = 3.5, 0.05
# Nodes stop one after another, and a recorder finds them so.
START_STOP_MARGIN_S, TF_MARGIN_S = 1.0, 0.25
# A stream of another type than a sensor's is judged if so many of its intervals keep its period.
STEADY_SHARE, STEADY_SAMPLES_MIN = 0.75, 10

_SENSORS = (
    "sensor_msgs/",
    TYPES["odom"],
    # Lidars' own packets and points.
    "livox_interfaces/msg/CustomMsg",
    "livox_ros_driver/msg/CustomMsg",
    "livox_ros_driver2/msg/CustomMsg",
    "pandar_msgs/msg/PandarScan",
    "rslidar_msgs/msg/rslidarScan",
    "velodyne_msgs/msg/VelodyneScan",
)
# These are sent when there is something to say.
_EVENTS = (
    "action_msgs/",
    "diagnostic_msgs/",
    "rcl_interfaces/",
    "trajectory_msgs/",
    "visualization_msgs/",
    "geometry_msgs/msg/TwistStamped",
    "nav_msgs/msg/OccupancyGrid",
    "nav_msgs/msg/Path",
    "sensor_msgs/msg/Joy",
)


def evaluate_robot_bag(
    bag: BagContents,
    tracks: list[StampTrack],
    rates_hz: Mapping[str, float],
    tolerance_s: float | None,
    verdicts: BagFindings,
) -> None:
    sensors = [each for each in tracks if _is_sensor(each)]
    edges = cross_stream.edges_by_child(bag)
    carrying = {
        edge for each in sensors for step in cross_stream.tf_chain(each.frame, edges) for edge in step
    }
    optical = {each.frame for each in sensors if "Image" in each.topic.type_name}
    judged: dict[str, tuple[list[StampTrack], StampStream]] = {}
    for name, group in group_identical_tracks(
        [each for each in tracks if not _is_event(each, optical, verdicts)]
    ).items():
        track = group[0]
        stream = StampStream.unnumbered(name, track.stamps_ns - track.stamps_ns.min())
        if track.topic.type_name == TYPES["clock"]:
            verdicts.order_only(stream)
        elif _is_periodic_sensor(track) or not carrying.isdisjoint(group) or _is_steady(stream):
            judged[name] = group, stream
        else:
            verdicts.mention("Not judged, since they have no steady rate", name)
    start_ns = min((int(group[0].logged_ns.min()) for group, _ in judged.values()), default=0)
    end_ns = max((int(group[0].logged_ns.max()) for group, _ in judged.values()), default=0)
    periods_s, stated = dict[StampTrack, float](), set[str]()
    for group, stream in judged.values():
        if not (count := streams.check_sample_count(stream)).ok:
            repeats = [streams.check_duplicates(stream)] * (count.value >= streams.SAMPLES_MIN)
            verdicts.add(repeats or [count], stream)
            continue
        parts = group[0].topic.name.split("/")
        sensor = next((name for name in rates_hz if topic_token(name) in parts), None)
        stated.add(sensor or "")
        rate = measure_rate(stream.intervals_s)
        if rate.burst_size:
            verdicts.mention(
                "Stamped in bursts, as by a driver that stamps on arrival",
                f"{stream.name} ({rate.burst_size:.3g} at a time)",
            )
        if (
            int(group[0].logged_ns.min()) - start_ns
            > (START_STOP_MARGIN_S + SILENCE_PERIODS * rate.period_s) * 1e9
        ):
            verdicts.mention("These start over a second after the others", stream.name)
        limit_s = tolerance_s or max(JITTER_MIN_S, JITTER_SHARE * rate.period_s)
        findings = [
            count,
            _check_rate(stream, rate, limit_s, None if sensor is None else rates_hz[sensor]),
            _check_jitter(stream, rate, limit_s),
            _check_gaps(stream, rate),
            _check_silence(stream, rate, limit_s, group[0], end_ns),
            streams.check_duplicates(stream),
            streams.check_order(stream),
        ]
        verdicts.add(findings, stream, limit_s, rate.period_s)
        periods_s |= dict.fromkeys(group, rate.period_s)
    verdicts.silent(rates_hz.keys() - stated)
    sensed = {each: periods_s[each] for each in sensors if each in periods_s}
    verdicts.add(
        [*cross_stream.check_camera_pairs(sensed, tolerance_s), *cross_stream.check_clock_skew(sensed)]
    )
    reach_s = {each: _silence_max_s(period_s) / 2 for each, period_s in periods_s.items() if each.topic.is_tf}
    framed = [each for each in sensed if each.topic.type_name != TYPES["odom"]]
    verdicts.add(
        cross_stream.check_tf_coverage(framed, bag, reach_s, verdicts, margin_s=TF_MARGIN_S, share=LOST_SHARE)
    )


def _is_sensor(track: StampTrack) -> bool:
    return track.topic.type_name.startswith(_SENSORS) and not track.topic.type_name.startswith(_EVENTS)


def _is_periodic_sensor(track: StampTrack) -> bool:
    """A CameraInfo or a map may be sent once, and latched."""
    once = track.topic.type_name == TYPES["camera_info"] and len(track.stamps_ns) == 1
    return _is_sensor(track) and not (track.topic.latched or once)


def _is_event(track: StampTrack, optical_frames: set[str], verdicts: BagFindings) -> bool:
    """A localiser dates its edge ahead and repeats it; a camera's detections come and go."""
    is_event = track.topic.type_name.startswith(_EVENTS) or (
        track.topic.is_tf and (track.frame.rpartition("/")[2] == "map" or track.frame in optical_frames)
    )
    if is_event:
        verdicts.mention("Not judged, since they report events", track.name)
    return is_event


def _is_steady(stream: StampStream) -> bool:
    if len(stream.intervals_s) < STEADY_SAMPLES_MIN - 1:
        return False
    errors_s = np.abs(stream.intervals_s - stream.period_s)
    return bool(np.mean(errors_s <= max(JITTER_MIN_S, JITTER_SHARE * stream.period_s)) >= STEADY_SHARE)


def _check_rate(
    stream: StampStream, rate: MeasuredRate, tolerance_s: float, stated_hz: float | None
) -> Finding:
    """Each quarter of the stream must keep the rate: the one stated, or else that of the whole."""
    intervals_s = stream.intervals_s[rate.lost == 0]
    period_s = 1 / stated_hz if stated_hz else rate.period_s
    slack_s = tolerance_s + rate.burst_size * rate.period_s  # A quarter may end within a burst.
    quarters = [each for each in np.array_split(intervals_s, 4) if len(each)]
    ok = bool(quarters) and all(
        abs(each.mean() - period_s) <= RATE_SHARE * period_s + slack_s / len(each) for each in quarters
    )
    limit = f"within {RATE_SHARE:.0%} of {f'{stated_hz:g} Hz' if stated_hz else 'it'} throughout"
    return Finding(
        subject=stream.name, measure="rate", ok=ok, value=1 / rate.period_s, unit="Hz", limit=limit
    )


def _check_jitter(stream: StampStream, rate: MeasuredRate, tolerance_s: float) -> Finding:
    errors_s = np.abs(stream.intervals_s - (1 + rate.lost) * rate.period_s)
    jitter_s = float(np.percentile(errors_s, JITTER_PERCENTILE))
    limit = f"{tolerance_s * 1e3:.3g} ms for {JITTER_PERCENTILE}%"
    ok = jitter_s <= tolerance_s
    return Finding(subject=stream.name, measure="jitter", ok=ok, value=jitter_s * 1e3, unit="ms", limit=limit)


def _check_gaps(stream: StampStream, rate: MeasuredRate) -> Finding:
    lost, allowed = int(rate.lost.sum()), int(LOST_SHARE * len(stream.arrivals))
    ok = lost <= allowed
    return Finding(subject=stream.name, measure="gaps", ok=ok, value=lost, unit="missing", limit=str(allowed))


def _silence_max_s(period_s: float) -> float:
    return max(SILENCE_MIN_S, SILENCE_PERIODS * period_s)


def _check_silence(
    stream: StampStream, rate: MeasuredRate, tolerance_s: float, track: StampTrack, end_ns: int
) -> Finding:
    """The longest interval; or, if the stream stopped well before the others, the time since."""
    silence_s, limit_s = (
        float(stream.intervals_s.max()),
        max(_silence_max_s(rate.period_s), 2 * tolerance_s),
    )
    stopped_s = (end_ns - int(track.logged_ns.max())) / 1e9
    if stopped_s > START_STOP_MARGIN_S + SILENCE_PERIODS * np.ptp(track.logged_ns) / 1e9 / len(
        stream.intervals_s
    ):
        silence_s = max(silence_s, stopped_s)
    ok, limit = silence_s <= limit_s, f"{limit_s * 1e3:.4g} ms"
    return Finding(
        subject=stream.name, measure="silence", ok=ok, value=silence_s * 1e3, unit="ms", limit=limit
    )
