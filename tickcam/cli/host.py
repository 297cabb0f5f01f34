"""The loop behind `demo` and `run`: steps the physics, films the samples, and reports on the sensors."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import mujoco
from rich import box
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from tickcam import Rig, Scene, Sensors, attach
from tickcam.calib.rig import sensors_of
from tickcam.cli.console import messages, printable, results, say, warn
from tickcam.cli.film import Film
from tickcam.cli.physics import Control, tidy_mujoco
from tickcam.sim.stats import SensorStats

# A paced run that ends later than this, by both measures, did not keep up.
_LATE_S, _LATE_SHARE = 0.25, 0.05
_PROGRESS_LINES = 4  # Where there is no terminal to draw a bar on.


@dataclass(frozen=True, kw_only=True)
class Job:
    rig: Rig
    scene: Scene
    control: Control | None  # Called before every step.
    seconds: float
    workers: int
    out: Path
    mode: str = "lockstep"
    realtime: float = math.inf


def host(model: mujoco.MjModel, data: mujoco.MjData, job: Job) -> None:
    on_demand = [name for name, sensor in sensors_of(job.rig).items() if sensor.rate_hz is None]
    with (
        tidy_mujoco(),
        attach(model, data, job.rig, scene=job.scene, workers=job.workers, mode=job.mode) as sensors,
    ):
        first = sensors.reset(seed=0)
        with Film(job.rig, job.out) as film:
            film.show(first, 0)
            simulated_s, wall_s = _simulate(model, data, sensors, film, job)
            if on_demand and simulated_s:
                film.show(sensors.capture(on_demand), simulated_s)
        stats = sensors.stats()

    if wall_s > simulated_s / job.realtime * (1 + _LATE_SHARE) + _LATE_S and math.isfinite(job.realtime):
        warn(f"The run reached {simulated_s / wall_s:.2g} times real time, not {job.realtime:g}.")
    results.print(_table(job.rig, stats))
    results.print(f"Simulated {simulated_s:g} s in {wall_s:.1f} s.")
    results.print(f"Video:   {printable(film.video_path)}", soft_wrap=True)
    results.print(f"Picture: {printable(film.picture_path)}", soft_wrap=True)


def _simulate(
    model: mujoco.MjModel, data: mujoco.MjData, sensors: Sensors, film: Film, job: Job
) -> tuple[float, float]:
    """Run to the end, and return the simulated and the wall-clock seconds that it took."""
    timestep = float(model.opt.timestep)
    steps = round(job.seconds / timestep)
    columns = (BarColumn(), TextColumn("{task.completed:.1f} of {task.total:g} s"), TimeRemainingColumn())
    with Progress(
        "Simulating", *columns, console=messages, transient=True, disable=not messages.is_terminal
    ) as bar:
        task = bar.add_task("", total=steps * timestep)
        started = time.monotonic()
        for step in range(1, steps + 1):
            if job.control:
                job.control(data)
            mujoco.mj_step(model, data)
            time_s = step * timestep
            # Each deadline counts from the start, so one late step does not delay the rest.
            if (early_s := started + time_s / job.realtime - time.monotonic()) > 0:
                time.sleep(early_s)
            film.show(sensors.tick(), time_s)
            bar.update(task, completed=time_s)
            if bar.disable and step % math.ceil(steps / _PROGRESS_LINES) == 0 and step < steps:
                say(f"Simulating: {step / steps:.0%}")
        return steps * timestep, time.monotonic() - started


def _table(rig: Rig, stats: Mapping[str, SensorStats]) -> Table:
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
