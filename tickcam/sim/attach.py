"""Gives a MuJoCo simulation its sensors."""

import contextlib
import os
import threading
import weakref
from collections.abc import Iterable

import mujoco

from tickcam.calib.rig import sensors_of
from tickcam.errors import InputError, suggest
from tickcam.pool.access import open_run, wait_for_start
from tickcam.pool.pool import Pool
from tickcam.runtime.arguments import RigLike, check_timeout, sensor_names
from tickcam.runtime.sinks import Sink
from tickcam.scene.description import SceneLike
from tickcam.sim.poses.source import SimInputs
from tickcam.sim.sensors import Sensors

MODES = ("lockstep", "live")


def attach(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    rig: RigLike,
    *,
    scene: SceneLike = None,
    workers: int | Pool = 1,
    mode: str = "lockstep",
    truth: bool | Iterable[str] = False,
    mesh: str = "auto",
    splat: str = "auto",
    sinks: Iterable[Sink] = (),
    timeout_s: float = 30,
) -> Sensors:
    """Start render workers for a rig on this model, warm them, and return the sensors.

    Args:
        model: An `MjModel`, or robosuite's or dm_control's wrapper of one; `data` likewise.
        scene: What to draw with the model: a `Scene`, a `ScenePackage`, or the path of one or of a splat.
        workers: How many worker processes to start, 0 to render in this process, or a `Pool` to share.
        mode: In "lockstep", `tick()` waits for the samples that are due. In "live" it never waits.
        truth: Whether samples carry true poses and labels, or the names of the sensors whose samples do.
        mesh: The back end that draws geoms. A pool's workers choose their own.
        splat: The back end that draws splats.
        sinks: Each is called with `(name, sample)` for every sample, in the caller's thread.
        timeout_s: How long a worker may take over one sample before it counts as hung.
    """
    sources = SimInputs.of(model, data, rig, scene)
    if mode not in MODES:
        raise InputError(f"Unknown mode {mode!r}. {suggest(mode, MODES)}")
    timeout_s = check_timeout(timeout_s)
    sinks = tuple(sinks) if isinstance(sinks, Iterable) else (sinks,)
    if not all(map(callable, sinks)):
        raise InputError(f"Each sink must be callable with (name, sample); got {sinks!r}.")
    truths = (
        sensor_names(truth, sensors_of(sources.rig), "truth") if isinstance(truth, Iterable) else bool(truth)
    )

    with contextlib.ExitStack() as resources:
        # Workers start while the model and the splats are read.
        pool, channel = open_run(workers, mesh, splat, timeout_s, resources)
        sensors = Sensors(sources, channel, truths, mode == "live", sinks)
        wait_for_start(pool)
        sensors._warm_up()
        held = resources.pop_all()
    sensors._release = held.close
    weakref.finalize(sensors, _release_aside, held, os.getpid()).atexit = False
    return sensors


def _release_aside(held: contextlib.ExitStack, process_id: int) -> None:
    """Clean up after sensors that were never closed. The collector may run on any thread, under any lock."""
    if os.getpid() == process_id:
        with contextlib.suppress(RuntimeError):  # No thread starts during exit, when pools close anyway.
            threading.Thread(target=held.close, daemon=True).start()
