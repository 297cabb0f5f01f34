"""Judges a robot's bag, whose stamps come from real clocks at rates that nobody has stated."""

from collections.abc import Mapping

import numpy as np

from tickcam.bridges.names import token
from tickcam.bridges.ros.cdr import TYPES
from tickcam.checks import streams
from tickcam.checks.bags import across
from tickcam.checks.bags.contents import Bag, Track, alike
from tickcam.checks.bags.rate import Rate, measure_rate
from tickcam.checks.bags.verdicts import Verdicts
from tickcam.checks.report import Finding
from tickcam.checks.streams import Stream

# So many intervals in a hundred must be within this share of a period, or within what a scheduler adds.
JITTER_PERCENTILE, JITTER_SHARE, JITTER_MIN_S = 95, 0.25, 0.002
RATE_SHARE = 0.05
LOST_SHARE = 0.002
SILENCE_PERIODS, SILENCE_MIN_S = 3.5, 0.05
# Nodes stop one after another, and a recorder finds them so.
STRAGGLE_S, TF_MARGIN_S = 1.0, 0.25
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


def judge_robot(
    bag: Bag,
    tracks: list[Track],
    rates_hz: Mapping[str, float],
    tolerance_s: float | None,
    verdicts: Verdicts,
) -> None:
    sensors = [each for each in tracks if _is_sensor(each)]
    edges = across.edges_by_child(bag)
    carrying = {edge for each in sensors for step in across.chain_of(each.frame, edges) for edge in step}
    optical = {each.frame for each in sensors if "Image" in each.topic.type_name}
    judged: dict[str, tuple[list[Track], Stream]] = {}
    for name, group in alike([each for each in tracks if not _is_event(each, optical, verdicts)]).items():
        track = group[0]
        stream = Stream.unnumbered(name, track.stamps_ns - track.stamps_ns.min())
        if track.topic.type_name == TYPES["clock"]:
            verdicts.order_only(stream)
        elif _is_owed(track) or not carrying.isdisjoint(group) or _is_steady(stream):
            judged[name] = group, stream
        else:
            verdicts.mention("Not judged, since they have no steady rate", name)
    start_ns = min((int(group[0].logged_ns.min()) for group, _ in judged.values()), default=0)
    end_ns = max((int(group[0].logged_ns.max()) for group, _ in judged.values()), default=0)
    periods_s, stated = dict[Track, float](), set[str]()
    for group, stream in judged.values():
        if not (count := streams.samples(stream)).ok:
            repeats = [streams.duplicates(stream)] * (count.value >= streams.SAMPLES_MIN)
            verdicts.add(repeats or [count], stream)
            continue
        parts = group[0].topic.name.split("/")
        sensor = next((name for name in rates_hz if token(name) in parts), None)
        stated.add(sensor or "")
        rate = measure_rate(stream.intervals_s)
        if rate.burst_size:
            verdicts.mention(
                "Stamped in bursts, as by a driver that stamps on arrival",
                f"{stream.name} ({rate.burst_size:.3g} at a time)",
            )
        if int(group[0].logged_ns.min()) - start_ns > (STRAGGLE_S + SILENCE_PERIODS * rate.period_s) * 1e9:
            verdicts.mention("These start over a second after the others", stream.name)
        limit_s = tolerance_s or max(JITTER_MIN_S, JITTER_SHARE * rate.period_s)
        findings = [
            count,
            _rate(stream, rate, limit_s, None if sensor is None else rates_hz[sensor]),
            _jitter(stream, rate, limit_s),
            _gaps(stream, rate),
            _silence(stream, rate, limit_s, group[0], end_ns),
            streams.duplicates(stream),
            streams.order(stream),
        ]
        verdicts.add(findings, stream, limit_s, rate.period_s)
        periods_s |= dict.fromkeys(group, rate.period_s)
    verdicts.silent(rates_hz.keys() - stated)
    sensed = {each: periods_s[each] for each in sensors if each in periods_s}
    verdicts.add([*across.camera_pairs(sensed, tolerance_s), *across.clocks(sensed)])
    reach_s = {each: _silence_max_s(period_s) / 2 for each, period_s in periods_s.items() if each.topic.is_tf}
    framed = [each for each in sensed if each.topic.type_name != TYPES["odom"]]
    verdicts.add(across.coverage(framed, bag, reach_s, verdicts, margin_s=TF_MARGIN_S, share=LOST_SHARE))


def _is_sensor(track: Track) -> bool:
    return track.topic.type_name.startswith(_SENSORS) and not track.topic.type_name.startswith(_EVENTS)


def _is_owed(track: Track) -> bool:
    """A CameraInfo or a map may be sent once, and latched."""
    once = track.topic.type_name == TYPES["camera_info"] and len(track.stamps_ns) == 1
    return _is_sensor(track) and not (track.topic.latched or once)


def _is_event(track: Track, optical_frames: set[str], verdicts: Verdicts) -> bool:
    """A localiser dates its edge ahead and repeats it; a camera's detections come and go."""
    is_event = track.topic.type_name.startswith(_EVENTS) or (
        track.topic.is_tf and (track.frame.rpartition("/")[2] == "map" or track.frame in optical_frames)
    )
    if is_event:
        verdicts.mention("Not judged, since they report events", track.name)
    return is_event


def _is_steady(stream: Stream) -> bool:
    if len(stream.intervals_s) < STEADY_SAMPLES_MIN - 1:
        return False
    errors_s = np.abs(stream.intervals_s - stream.period_s)
    return bool(np.mean(errors_s <= max(JITTER_MIN_S, JITTER_SHARE * stream.period_s)) >= STEADY_SHARE)


def _rate(stream: Stream, rate: Rate, tolerance_s: float, stated_hz: float | None) -> Finding:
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


def _jitter(stream: Stream, rate: Rate, tolerance_s: float) -> Finding:
    errors_s = np.abs(stream.intervals_s - (1 + rate.lost) * rate.period_s)
    jitter_s = float(np.percentile(errors_s, JITTER_PERCENTILE))
    limit = f"{tolerance_s * 1e3:.3g} ms for {JITTER_PERCENTILE}%"
    ok = jitter_s <= tolerance_s
    return Finding(subject=stream.name, measure="jitter", ok=ok, value=jitter_s * 1e3, unit="ms", limit=limit)


def _gaps(stream: Stream, rate: Rate) -> Finding:
    lost, allowed = int(rate.lost.sum()), int(LOST_SHARE * len(stream.arrivals))
    ok = lost <= allowed
    return Finding(subject=stream.name, measure="gaps", ok=ok, value=lost, unit="missing", limit=str(allowed))


def _silence_max_s(period_s: float) -> float:
    return max(SILENCE_MIN_S, SILENCE_PERIODS * period_s)


def _silence(stream: Stream, rate: Rate, tolerance_s: float, track: Track, end_ns: int) -> Finding:
    """The longest interval; or, if the stream stopped well before the others, the time since."""
    silence_s, limit_s = (
        float(stream.intervals_s.max()),
        max(_silence_max_s(rate.period_s), 2 * tolerance_s),
    )
    stopped_s = (end_ns - int(track.logged_ns.max())) / 1e9
    if stopped_s > STRAGGLE_S + SILENCE_PERIODS * np.ptp(track.logged_ns) / 1e9 / len(stream.intervals_s):
        silence_s = max(silence_s, stopped_s)
    ok, limit = silence_s <= limit_s, f"{limit_s * 1e3:.4g} ms"
    return Finding(
        subject=stream.name, measure="silence", ok=ok, value=silence_s * 1e3, unit="ms", limit=limit
    )
