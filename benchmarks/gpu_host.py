"""The host's share of the GPU pipeline: CPU time, waits and transfers, with the device's work stubbed out.

It needs no GPU. Triton's launches, gsplat's wrappers and OpenGL's calls all run, down to their drivers.
"""

import contextlib
import functools
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterator
from unittest import mock

import mujoco
import numpy as np
import torch
from msgspec.structs import replace

import tickcam
from benchmarks import jobs, workloads
from benchmarks.measure import Row, duration
from benchmarks.stub_device import StubDevice, stubbed_backends
from tickcam.render.renderer import SceneRenderer

ENVIRONMENTS = 256
SIZE = 84
CALLS = 200
WARM_UP_CALLS = 5
WAITS_MAX = TRANSFERS_MAX = 2
_BACKENDS = {"mesh": "pyrender", "splat": "gsplat"}


def _time_row(work: str, seconds: float, target_s: float | None = None) -> Row:
    if target_s is None:
        return Row(work, duration(seconds))
    return Row(work, duration(seconds), target=f"{duration(target_s)} or less", met=seconds <= target_s)


def _median_cpu_s(call: Callable[[], object], prepare: Callable[[int], object]) -> float:
    """Return the time of all of this process's threads. `prepare` is not timed."""
    times = []
    for frame in range(WARM_UP_CALLS + CALLS):
        prepare(frame)
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return statistics.median(times[WARM_UP_CALLS:])


@contextlib.contextmanager
def _timed_renders(method: str = "render") -> Iterator[list[float]]:
    """Yield the CPU time of each render, from the state frame to the arrays or the tensors."""
    times: list[float] = []
    render = getattr(SceneRenderer, method)

    def timed(*arguments: object) -> object:
        start = time.process_time()
        samples = render(*arguments)
        times.append(time.process_time() - start)
        return samples

    with mock.patch.object(SceneRenderer, method, timed):
        yield times


def _camera_rows(work: str, rig: tickcam.Rig, target_s: float) -> Iterator[Row]:
    model, data = workloads.with_eye(workloads.GO2)
    jobs.watched_state(model, data, 0)
    with (
        _timed_renders() as renders_s,
        tickcam.attach(model, data, rig, scene=workloads.WATCHED.scene, workers=0, **_BACKENDS) as sensors,
    ):
        capture_s = _median_cpu_s(sensors.capture, functools.partial(jobs.watched_state, model, data))
    yield _time_row(f"{work}: a worker's render", statistics.median(renders_s[-CALLS:]), target_s)
    yield _time_row("The same with the simulation's side, the copy and both checksums", capture_s)


def _batch_rows(device: StubDevice) -> Iterator[Row]:
    model, data = workloads.with_eye(workloads.GO2)
    overrides = jobs.randomised(model, ENVIRONMENTS)
    states = jobs.WatchedStates(model, data, ENVIRONMENTS)
    rig = workloads.eye_rig(SIZE, SIZE)
    with tickcam.Batch(model, rig, scene=workloads.WATCHED.scene, device="cuda", **_BACKENDS) as batch:
        with _timed_renders("render_to_tensors") as renders_s:
            call_s = _median_cpu_s(lambda: batch.render(**states.arrays, overrides=overrides), states.pose)
        work = f"Host time, one of {ENVIRONMENTS} randomised environments at {SIZE}x{SIZE}: the render"
        yield _time_row(work, statistics.median(renders_s[-CALLS:]) / ENVIRONMENTS, 30e-6)
        yield _time_row(
            "The same with the simulation's side: all of `Batch.render(qpos)`", call_s / ENVIRONMENTS, 30e-6
        )

        bodies = {name: np.empty((ENVIRONMENTS, *getattr(data, name).shape)) for name in ("xpos", "xquat")}

        def pose_bodies(first_frame: int) -> None:
            for row in range(ENVIRONMENTS):
                jobs.watched_state(model, data, first_frame + row)
                mujoco.mj_kinematics(model, data)
                for name, rows in bodies.items():
                    rows[row] = getattr(data, name)

        call_s = _median_cpu_s(lambda: batch.render(**bodies, overrides=overrides), pose_bodies)
        yield _time_row("The same from `xpos` and `xquat`", call_s / ENVIRONMENTS, 30e-6)

        tensors = {name: torch.from_numpy(array) for name, array in states.arrays.items()}
        device.counts.clear()
        batch.render(**tensors, overrides=overrides)
        yield from _count_rows("That batch, from tensors on the device", device.counts)


def _count_rows(work: str, counts: Counter) -> Iterator[Row]:
    waits, uploads, downloads = (counts[name] for name in ("wait", "upload", "download"))
    yield Row(
        f"{work}: waits; transfers up and down",
        f"{waits}; {uploads} and {downloads}",
        result=f"{counts['launch']} launches",
        target=f"{WAITS_MAX}; {TRANSFERS_MAX} and {TRANSFERS_MAX}",
        met=waits <= WAITS_MAX and max(uploads, downloads) <= TRANSFERS_MAX,
    )


def rows() -> Iterator[Row]:
    front = tickcam.Rig.load("unitree-go2").cameras["front"]
    noisy = tickcam.Rig(cameras={"front": replace(front, noise=tickcam.CameraNoise(), rate_hz=None)})
    with stubbed_backends() as device:
        yield from _camera_rows("Host time, watched", workloads.EYE_RIG, 2e-3)
        yield from _camera_rows("Host time, the Go2's camera with noise", noisy, 3e-3)
        yield from _batch_rows(device)
