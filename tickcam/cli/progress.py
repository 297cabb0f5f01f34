"""The part that `demo` and `run` share: run the loop with a progress bar, and print the sensors' stats."""

import math
import time
from collections.abc import Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from rich import box
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from tickcam import Rig, SimSession
from tickcam.bridges.odometry_drift import DRIFT_STREAM
from tickcam.calib.rig import sensors_of
from tickcam.cli.console import messages, results, say, show_paths, warn
from tickcam.errors import printable
from tickcam.hosting.loop import SimLoop
from tickcam.hosting.waypoints import WaypointFollower
from tickcam.runtime.sample_queue import SensorStats
from tickcam.video.lidar_leveling import LidarLeveler
from tickcam.video.writer import VideoWriter

# A paced run failed to keep up if it overran its wall-clock time by this fraction plus this many seconds.
_OVERRUN_FRACTION = 0.05
_OVERRUN_S = 0.25
# Without a terminal there is no bar. A line is printed after each of this many equal parts but the last.
_PROGRESS_PARTS = 4


def run_and_report(
    session: SimSession,
    rig: Rig,
    loop: SimLoop,
    *,
    seconds: float,
    out: Path | None,
    leveler: LidarLeveler,
    seed: int = 0,
    bridges: Mapping[str, Any] = {},
) -> None:
    """Simulate `seconds`. The video goes to the folder `out`, if any. `bridges` are keyed by their flags.

    For a video, `leveler` must be among the session's sinks.
    """
    timestep = float(session.model.opt.timestep)
    on_demand = [name for name, sensor in sensors_of(rig).items() if sensor.rate_hz is None]
    with VideoWriter(rig, out, leveler) if out else nullcontext() as video:
        try:
            wall_s = _simulate(loop, video, seconds, timestep, seed)
        except KeyboardInterrupt:  # The usual end of a hosted run.
            _print_stats(session, rig, bridges)
            _print_driving(session, loop)
            raise
        simulated_s = loop.steps * timestep
        if on_demand and simulated_s:
            last = session.sensors.capture(on_demand)
            if video:
                video.add(last, simulated_s)

    if loop.is_steady and wall_s > simulated_s / loop.realtime * (1 + _OVERRUN_FRACTION) + _OVERRUN_S:
        warn(f"The run reached {simulated_s / wall_s:.2g} times real time, not {loop.realtime:g}.")
    _print_stats(session, rig, bridges)
    _print_driving(session, loop)
    results.print(f"Simulated {simulated_s:g} s in {wall_s:.1f} s.")
    if video:
        show_paths(Video=video.video_path, Picture=video.picture_path)


def _simulate(loop: SimLoop, video: VideoWriter | None, seconds: float, timestep: float, seed: int) -> float:
    """Return the wall-clock seconds that the steps took."""
    is_endless = math.isinf(seconds)
    steps = seconds if is_endless else round(seconds / timestep)
    done = TextColumn("{task.completed:.1f} s" if is_endless else "{task.completed:.1f} of {task.total:g} s")
    columns = (done,) if is_endless else (BarColumn(), done, TimeRemainingColumn())
    if is_endless:
        has_waypoints = isinstance(loop.driver, WaypointFollower)
        say("Running until the last waypoint." if has_waypoints else "Running until Ctrl-C.")
    with Progress(
        "Simulating", *columns, console=messages, transient=True, disable=not messages.is_terminal
    ) as bar:
        task = bar.add_task("", total=None if is_endless else steps * timestep)
        started = 0.0  # Set after the first samples, so that startup is not counted.
        part = 1
        for samples in loop.run(steps, seed):
            started = started or time.monotonic()
            time_s = loop.steps * timestep
            if video:
                video.add(samples, time_s)
            if not bar.disable:
                bar.update(task, completed=time_s)
            elif steps * part / _PROGRESS_PARTS <= loop.steps < steps:
                say(f"Simulating: {loop.steps / steps:.0%}")
                part += 1
        return time.monotonic() - started


def _print_stats(session: SimSession, rig: Rig, bridges: Mapping[str, Any]) -> None:
    results.print(_sensor_table(rig, session.sensors.stats()))
    drops = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    drops.add_column("bridge")
    drops.add_column("stream", overflow="fold")
    drops.add_column("dropped", justify="right", no_wrap=True)
    for flag, bridge in bridges.items():
        for stream, count in bridge.dropped.items():
            drops.add_row(f"--{flag}", printable(stream), str(count))
    if drops.row_count:
        results.print(drops)
    for flag, bridge in bridges.items():
        if DRIFT_STREAM in bridge.rates_hz:
            results.print(f"The odometry of --{flag} drifts.")
        elif "odom" in bridge.rates_hz:
            results.print(f"The odometry of --{flag} is ideal: its poses are exact.")


def _print_driving(session: SimSession, loop: SimLoop) -> None:
    for inbox in session.inboxes:
        if inbox.faults:
            counts = f"{inbox.faults['refused']} refused, {inbox.faults['expired']} expired"
            results.print(f"Velocity commands from {inbox.source}: {counts}.")
    if isinstance(loop.driver, WaypointFollower):
        results.print(f"Waypoints reached: {loop.driver.reached} of {len(loop.driver.waypoints)}.")


def _sensor_table(rig: Rig, stats: Mapping[str, SensorStats]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    table.add_column("sensor", overflow="fold")
    counts = ("samples", "skipped", "dropped")
    for heading in ("rate", *counts, "render latency\np50 / p99 ms", "physics waited\np50 / p99 ms"):
        table.add_column(heading, justify="right", no_wrap=True)
    for name, sensor in sensors_of(rig).items():
        each = stats[name]
        table.add_row(
            printable(name),
            "on demand" if sensor.rate_hz is None else f"{sensor.rate_hz:g} Hz",
            *map(str, (each.delivered, each.skipped, each.dropped)),
            f"{each.render_ms_p50:.1f} / {each.render_ms_p99:.1f}",
            f"{each.wait_ms_p50:.1f} / {each.wait_ms_p99:.1f}",
        )
    return table
