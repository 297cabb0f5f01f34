"""Judges a tickcam recording exactly, against the rates, the timestep and the episodes in its log."""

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
    bag: BagContents, run: RecordedRun, tracks: list[StampTrack], verdicts: BagFindings
) -> None:
    sensors, gridded = _sensors_of(tracks, run), list[StampStream]()
    edges: dict[StampTrack, float] = {}  # How far from each an instant of the run can be.
    for name, group in group_identical_tracks(tracks).items():
        track, sensor = group[0], sensors.get(group[0])
        spells, times_ns = run.placed(track, sensor)
        if sensor is None and track.topic.type_name not in _ROBOT_STATE_KINDS:
            verdicts.order_only(StampStream.unnumbered(name, track.stamps_ns))
            continue
        if sensor is None:
            found = _robot_state_streams(
                name, _ROBOT_STATE_KINDS[track.topic.type_name], spells, times_ns, run
            )
        else:
            found = _sensor_streams(name, sensor, spells, times_ns, run, verdicts)
        for stream in found:
            verdicts.add(streams.evaluate_on_grid(stream, run.tolerance_s), stream, run.tolerance_s)
            if streams.check_sample_count(stream).ok:
                gridded.append(stream)
                edges |= dict.fromkeys(group, stream.period_s + run.tolerance_s) if track.topic.is_tf else {}
    verdicts.silent(run.log.sensors.keys() - {track.topic.name for track in tracks})
    verdicts.add(_summarize_skews(streams.check_skews([each for each in gridded if each.stated_rate_hz])))
    verdicts.add(cross_stream.check_tf_coverage(list(sensors), bag, edges, verdicts, margin_s=None, share=0))
    if dropped := run.log.dropped:
        verdicts.notes.append(f"The recorder's disk was too slow for {sum(dropped.values()):,} messages.")


def _sensors_of(tracks: list[StampTrack], run: RecordedRun) -> dict[StampTrack, str]:
    """The log names the topics of images and clouds. The others are found by their frames."""
    by_frame = {
        each.frame: run.log.sensors[each.topic.name] for each in tracks if each.topic.name in run.log.sensors
    }
    names = {name: None for spell in run.spells for name in spell.world.sensors}
    imus = [name for name in names if not any(name in spell.requests for spell in run.spells)]
    frames = [each.frame for each in tracks if each.topic.type_name == TYPES["imu"]]
    ids = FrameIds(None, "odom")
    # If none is left out, they first come in the rig's order, whatever their frames are renamed to.
    named = {ids.sensor(name): name for name in imus}
    by_frame |= (
        dict(zip(frames, imus, strict=True))
        if len(frames) == len(imus) and not named.keys() >= {*frames}
        else named
    )
    return {
        each: by_frame[each.frame]
        for each in tracks
        if each.frame in by_frame and each.topic.type_name not in _ROBOT_STATE_KINDS
    }


def _sensor_streams(
    name: str, sensor: str, spells: np.ndarray, times_ns: np.ndarray, run: RecordedRun, verdicts: BagFindings
) -> list[StampStream]:
    """Return a stream for each rate that the sensor has had."""
    rates_hz = run.rates_hz(sensor)
    kept = ~_on_demand_mask(sensor, spells, times_ns, run)
    # Only `capture()` gives a sample before its latency is over.
    due_ticks = np.array([run.last_due_tick(spell, sensor) for spell in range(len(run.spells))])
    kept &= np.round(times_ns / 1e9 / run.steps_s[spells]) <= due_ticks[spells]
    if (unrated := rates_hz[spells] == 0).any():
        verdicts.order_only(StampStream.unnumbered(f"{name} on demand", times_ns[unrated], spells[unrated]))
    rates = np.unique(rates_hz[rates_hz > 0]).tolist()
    return [
        _grid_stream(
            name + (f" at {rate_hz:g} Hz" if len(rates) > 1 else ""),
            *(each[kept & (rates_hz[spells] == rate_hz)] for each in (spells, times_ns)),
            rate_hz=rate_hz,
            owing=np.flatnonzero(rates_hz == rate_hz),
            run=run,
            sensor=sensor,
        )
        for rate_hz in rates
    ]


def _on_demand_mask(sensor: str, spells: np.ndarray, times_ns: np.ndarray, run: RecordedRun) -> np.ndarray:
    """Mark the samples that `capture()` added: those past a period's first, where the log has the request."""
    periods = np.floor(times_ns / 1e9 * run.rates_hz(sensor)[spells] + PERIOD_EPSILON)
    repeats = (np.diff(periods, prepend=np.nan) == 0) & (np.diff(spells, prepend=-1) == 0)
    asked, requests = np.zeros(len(spells), bool), dict[int, Counter[int]]()
    for index in np.flatnonzero(repeats).tolist():
        spell = int(spells[index])
        if spell not in requests:
            rendered = run.spells[spell].requests
            requests[spell] = Counter(run.spells[spell].imu_captures.get(sensor, ()))
            # An older log lacks an IMU's captures, but has those of the sensors beside it.
            for name in [sensor] if sensor in rendered else rendered:
                requests[spell] |= run.on_demand(spell, name)
        tick = round(times_ns[index] / 1e9 / run.steps_s[spell])
        asked[index] = requests[spell][tick] > 0
        requests[spell][tick] -= 1
    return asked


def _robot_state_streams(
    name: str, kind: str, spells: np.ndarray, times_ns: np.ndarray, run: RecordedRun
) -> list[StampStream]:
    """TF, odometry or joint states. A rate that the loop called `tick()` too seldom for is only measured."""
    firsts_s = np.array([(each.first_call or 0) * (each.after_tick < 0) for each in run.spells]) * run.steps_s
    kept = times_ns / 1e9 >= firsts_s[spells] - streams.ROUNDING_S  # TF starts early, for the first sweep.
    spells, times_ns = spells[kept], times_ns[kept]
    rate_hz = min(run.spells[0].world.rates_hz.get(kind, 0), 1 / run.steps_s.max())
    if not rate_hz or run.tolerance_s * (1 - PERIOD_EPSILON) > 1 / rate_hz:
        measured = StampStream.unnumbered(name, times_ns, spells)
        return [dataclasses.replace(measured, slack_s=run.tolerance_s + streams.ROUNDING_S)]
    return [
        _grid_stream(name, spells, times_ns, rate_hz=rate_hz, owing=np.unique(spells), run=run, sensor=None)
    ]


def _grid_stream(
    name: str,
    spells: np.ndarray,
    times_ns: np.ndarray,
    *,
    rate_hz: float,
    owing: np.ndarray,
    run: RecordedRun,
    sensor: str | None,
) -> StampStream:
    """Number each sample by its period, and count those that the `owing` spells lack at either end."""
    periods = np.floor(times_ns / 1e9 * rate_hz + PERIOD_EPSILON).astype(np.int64)
    lows, highs = np.full(len(run.spells), np.inf), np.full(len(run.spells), -np.inf)
    np.minimum.at(lows, spells, periods)
    np.maximum.at(highs, spells, periods)
    missing = 0.0
    for spell in owing.tolist():
        first, last = run.first_period(spell, rate_hz), run.last_period(spell, rate_hz, sensor)
        if spell == len(run.spells) - 1 and not run.is_complete:
            last -= 1  # The cut may fall within a tick.
        missing += min(max(0, lows[spell] - first) + max(0, last - highs[spell]), max(0, last - first + 1))
    return StampStream.of(name, np.column_stack([spells, times_ns, periods]), rate_hz, int(missing))


def _summarize_skews(skews: list[Finding]) -> list[Finding]:
    """Every pair of streams has a skew, so those that pass share a row."""
    failed = [each for each in skews if not each.ok]
    return failed or [
        msgspec.structs.replace(each, subject=f"{len(skews)} pairs of streams") for each in skews[:1]
    ]
