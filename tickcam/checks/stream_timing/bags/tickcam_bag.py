"""Checks a tickcam recording to the tick, against the rates, timestep and episodes in its log."""

import dataclasses
from collections import Counter

import msgspec
import numpy as np

from tickcam.bridges.ros.cdr import TYPES
from tickcam.bridges.tf_tree import FrameIds
from tickcam.checks.report import Finding
from tickcam.checks.stream_timing import streams
from tickcam.checks.stream_timing.bags import cross_stream
from tickcam.checks.stream_timing.bags.contents import BagContents, StampTrack, group_identical_tracks
from tickcam.checks.stream_timing.bags.findings import BagFindings
from tickcam.checks.stream_timing.bags.recorded_run import PERIOD_EPSILON, RecordedRun
from tickcam.checks.stream_timing.streams import StampStream

_ROBOT_STATE_KINDS = {TYPES[kind]: kind for kind in ("tf", "odom", "joint_states")}


def evaluate_recording(
    bag: BagContents, run: RecordedRun, tracks: list[StampTrack], collector: BagFindings
) -> None:
    sensors = _sensors_of(tracks, run)
    usable: list[StampStream] = []
    edges: dict[StampTrack, float] = {}  # By TF edge: how far any instant may be from one of its stamps.
    for name, group in group_identical_tracks(tracks).items():
        track = group[0]
        sensor = sensors.get(track)
        segments, times_ns = run.locate(track, sensor)
        if sensor is None and track.topic.type_name not in _ROBOT_STATE_KINDS:
            collector.add_order_check(StampStream.unnumbered(name, track.stamps_ns))
            continue
        if sensor is None:
            kind = _ROBOT_STATE_KINDS[track.topic.type_name]
            found = _robot_state_streams(name, kind, segments, times_ns, run)
        else:
            found = _sensor_streams(name, sensor, segments, times_ns, run, collector)
        for stream in found:
            collector.add(streams.evaluate_on_grid(stream, run.tolerance_s), stream, run.tolerance_s)
            if streams.check_sample_count(stream).ok:
                usable.append(stream)
                if track.topic.is_tf:
                    edges |= dict.fromkeys(group, stream.period_s + run.tolerance_s)
    collector.add_silent(run.log.sensors.keys() - {track.topic.name for track in tracks})
    collector.add(_summarize_skews(streams.check_skews([each for each in usable if each.stated_rate_hz])))
    collector.add(
        cross_stream.check_tf_coverage(list(sensors), bag, edges, collector, margin_s=None, share=0)
    )
    if dropped := run.log.dropped:
        collector.notes.append(f"The recorder's disk was too slow for {sum(dropped.values()):,} messages.")


def _sensors_of(tracks: list[StampTrack], run: RecordedRun) -> dict[StampTrack, str]:
    """Map tracks to sensor names. The log names the topics of rendered samples; others match by frame."""
    by_frame = {
        each.frame: run.log.sensors[each.topic.name] for each in tracks if each.topic.name in run.log.sensors
    }
    names = {name: None for segment in run.segments for name in segment.world.sensors}
    imus = [name for name in names if not any(name in segment.requests for segment in run.segments)]
    frames = [each.frame for each in tracks if each.topic.type_name == TYPES["imu"]]
    ids = FrameIds(None, "odom")
    named = {ids.sensor(name): name for name in imus}
    if len(frames) == len(imus) and not named.keys() >= {*frames}:
        # The frames were renamed. With every IMU present, their topics first appear in the rig's order.
        named = dict(zip(frames, imus, strict=True))
    by_frame |= named
    return {
        each: by_frame[each.frame]
        for each in tracks
        if each.frame in by_frame and each.topic.type_name not in _ROBOT_STATE_KINDS
    }


def _sensor_streams(
    name: str,
    sensor: str,
    segments: np.ndarray,
    times_ns: np.ndarray,
    run: RecordedRun,
    collector: BagFindings,
) -> list[StampStream]:
    """Return a stream for each rate that the sensor has had."""
    rates_hz = run.rates_hz(sensor)
    kept = ~_on_demand_mask(sensor, segments, times_ns, run)
    # Only `capture()` gives a sample before its latency is over.
    due_ticks = np.array([run.last_due_tick(segment, sensor) for segment in range(len(run.segments))])
    kept &= np.round(times_ns / 1e9 / run.steps_s[segments]) <= due_ticks[segments]
    unrated = rates_hz[segments] == 0
    if unrated.any():
        collector.add_order_check(
            StampStream.unnumbered(f"{name} on demand", times_ns[unrated], segments[unrated])
        )
    rates = np.unique(rates_hz[rates_hz > 0]).tolist()
    return [
        _grid_stream(
            name + (f" at {rate_hz:g} Hz" if len(rates) > 1 else ""),
            *(each[kept & (rates_hz[segments] == rate_hz)] for each in (segments, times_ns)),
            rate_hz=rate_hz,
            expected_in=np.flatnonzero(rates_hz == rate_hz),
            run=run,
            sensor=sensor,
        )
        for rate_hz in rates
    ]


def _on_demand_mask(sensor: str, segments: np.ndarray, times_ns: np.ndarray, run: RecordedRun) -> np.ndarray:
    """Return a mask of the samples from `capture()`: repeats within a period, with a request in the log."""
    periods = np.floor(times_ns / 1e9 * run.rates_hz(sensor)[segments] + PERIOD_EPSILON)
    repeats = (np.diff(periods, prepend=np.nan) == 0) & (np.diff(segments, prepend=-1) == 0)
    is_on_demand = np.zeros(len(segments), bool)
    requests: dict[int, Counter[int]] = {}
    for index in np.flatnonzero(repeats).tolist():
        segment = int(segments[index])
        if segment not in requests:
            rendered = run.segments[segment].requests
            requests[segment] = Counter(run.segments[segment].imu_captures.get(sensor, ()))
            # An older log lacks an IMU's captures, but has those of the sensors beside it.
            for name in [sensor] if sensor in rendered else rendered:
                requests[segment] |= run.on_demand(segment, name)
        tick = round(times_ns[index] / 1e9 / run.steps_s[segment])
        is_on_demand[index] = requests[segment][tick] > 0
        requests[segment][tick] -= 1
    return is_on_demand


def _robot_state_streams(
    name: str, kind: str, segments: np.ndarray, times_ns: np.ndarray, run: RecordedRun
) -> list[StampStream]:
    """Return the stream of TF, odometry or joint states.

    If `tick()` was called too rarely for its rate, the rate is measured but not checked.
    """
    firsts_s = (
        np.array([(each.first_call or 0) * (each.after_tick < 0) for each in run.segments]) * run.steps_s
    )
    kept = times_ns / 1e9 >= firsts_s[segments] - streams.ROUNDING_S  # TF starts early, for the first sweep.
    segments = segments[kept]
    times_ns = times_ns[kept]
    rate_hz = min(run.segments[0].world.rates_hz.get(kind, 0), 1 / run.steps_s.max())
    if not rate_hz or run.tolerance_s * (1 - PERIOD_EPSILON) > 1 / rate_hz:
        measured = StampStream.unnumbered(name, times_ns, segments)
        return [dataclasses.replace(measured, slack_s=run.tolerance_s + streams.ROUNDING_S)]
    return [
        _grid_stream(
            name, segments, times_ns, rate_hz=rate_hz, expected_in=np.unique(segments), run=run, sensor=None
        )
    ]


def _grid_stream(
    name: str,
    segments: np.ndarray,
    times_ns: np.ndarray,
    *,
    rate_hz: float,
    expected_in: np.ndarray,
    run: RecordedRun,
    sensor: str | None,
) -> StampStream:
    """Number each sample by its period, and count those missing at the ends of the given segments."""
    periods = np.floor(times_ns / 1e9 * rate_hz + PERIOD_EPSILON).astype(np.int64)
    lows = np.full(len(run.segments), np.inf)
    highs = np.full(len(run.segments), -np.inf)
    np.minimum.at(lows, segments, periods)
    np.maximum.at(highs, segments, periods)
    missing = 0.0
    for segment in expected_in.tolist():
        first = run.first_period(segment, rate_hz)
        last = run.last_period(segment, rate_hz, sensor)
        if segment == len(run.segments) - 1 and not run.is_complete:
            last -= 1  # The cut may fall within a tick.
        at_ends = max(0, lows[segment] - first) + max(0, last - highs[segment])
        missing += min(at_ends, max(0, last - first + 1))
    return StampStream.of(name, np.column_stack([segments, times_ns, periods]), rate_hz, int(missing))


def _summarize_skews(skews: list[Finding]) -> list[Finding]:
    """Return the failures or, if all pairs of streams pass, one row for them all."""
    failed = [each for each in skews if not each.ok]
    return failed or [
        msgspec.structs.replace(each, subject=f"{len(skews)} pairs of streams") for each in skews[:1]
    ]
