"""The users' workloads on a GPU: each one's speed, and how near its picture is to the `cpu` back ends'."""

import contextlib
import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import mujoco
import numpy as np

import tickcam
from benchmarks import flat, jobs, real_flat, workloads
from benchmarks.measure import Row, Work, duration, time_calls
from tickcam.calib.intrinsics import at_size
from tickcam.render.splat.gsplat import gpu

WATCHED_PER_S_MIN = 300
ENVIRONMENTS_PER_S_MIN = 20_000
LEAST_DB = 40
COMPARED_ROWS = 16  # Of a batch. They are spread over all of it.
ON_CPU: dict[str, Any] = {"mesh": "cpu", "splat": "cpu"}


@dataclass(frozen=True, kw_only=True)
class Setup:
    """The defaults are the benchmark. A test shrinks it."""

    seconds: float = 3.0  # For each timing.
    shrink: int = 1  # It divides the sides of every picture.
    in_flight: int = 16
    many: int = 64
    environments: int = 1024
    gaussians: int = 1_000_000  # Against bare gsplat.
    rounds: int = 5  # Likewise.
    workers: int = 1
    mesh: str = "pyrender"
    splat: str = "gsplat"
    device: str = "cuda"

    @property
    def backends(self) -> dict[str, Any]:
        return {"mesh": self.mesh, "splat": self.splat}

    def eye_rig(self, width: int, height: int) -> tickcam.Rig:
        return workloads.eye_rig(width // self.shrink, height // self.shrink)

    def median_s(self, work: Work) -> float:
        return statistics.median(time_calls(work, itertools.count(1), self.seconds))


def compared(row: Row, ours: np.ndarray, on_cpu: np.ndarray) -> Row:
    """Add the PSNR against the CPU's picture to a row, and to its target."""
    db = workloads.psnr(ours, on_cpu)
    return replace(
        row,
        result=", ".join(filter(None, [row.result, f"{db:.1f} dB against the CPU"])),
        target=", ".join(filter(None, [row.target, f"{LEAST_DB} dB"])),
        met=bool(row.met in (True, None) and db >= LEAST_DB and on_cpu.any()),
    )


def _rate_row(work: str, per_s: float, at_least: float | None = None, result: str = "") -> Row:
    goal = {"target": f"{at_least:,} frames/s", "met": per_s >= at_least} if at_least else {}
    return Row(work, f"{per_s:,.0f} frames/s", result=result, **goal)


def _first_picture(job: jobs.Job) -> np.ndarray:
    with contextlib.closing(job()) as running:
        return next(running)(0)


def _timed_job(setup: Setup, job: Callable[..., Iterator[jobs.Draw]]) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the seconds of a call through a worker, its first picture, and the CPU's."""
    with contextlib.closing(job(workers=setup.workers, **setup.backends)) as running:
        draw = next(running)
        ours = draw(0)
        seconds = setup.median_s(draw)
    return seconds, ours, _first_picture(functools.partial(job, workers=setup.workers))


def _streamed_per_s(setup: Setup, camera: tickcam.Camera) -> float:
    """Every step captures a frame, which is handed over `in_flight` steps later."""
    model, data = workloads.with_eye(workloads.GO2)
    step_s = model.opt.timestep
    streaming = msgspec.structs.replace(camera, rate_hz=1 / step_s, latency_s=setup.in_flight * step_s)
    rig = tickcam.Rig(cameras={"eye": streaming})
    jobs.watched_state(model, data, 0)
    options = {"scene": workloads.WATCHED.scene, "workers": setup.workers, **setup.backends}
    with tickcam.attach(model, data, rig, **options) as sensors:

        def frames_per_s(seconds: float) -> float:
            sensors.reset()
            # The clock starts with nothing in flight, so no frame that counts was drawn before it.
            start_s = time.perf_counter()
            received = 0
            for frame in itertools.count():
                jobs.watched_state(model, data, frame)
                mujoco.mj_step(model, data)
                received += len(sensors.tick())
                elapsed_s = time.perf_counter() - start_s
                if received > setup.in_flight and elapsed_s >= seconds:
                    break
            sensors.capture()  # It comes after those in flight.
            return received / elapsed_s

        frames_per_s(0)  # The worker's buffers grow to a full queue's size.
        return frames_per_s(setup.seconds)


def watched_rows(setup: Setup) -> Iterator[Row]:
    rig = setup.eye_rig(640, 480)
    seconds, ours, on_cpu = _timed_job(setup, functools.partial(jobs.watched, rig))
    per_s = _streamed_per_s(setup, rig.cameras["eye"])
    work = f"Watched: the Go2 in the kitchen, 640x480, through a worker, {setup.in_flight} in flight"
    yield compared(_rate_row(work, per_s, WATCHED_PER_S_MIN, f"{duration(seconds)} alone"), ours, on_cpu)


def _preset_rig(setup: Setup) -> tickcam.Rig:
    rig = tickcam.Rig.load("unitree-go2")
    front = rig.cameras["front"]
    size = (front.intrinsics.width // setup.shrink, front.intrinsics.height // setup.shrink)
    lens = at_size(front.intrinsics, size)
    return msgspec.structs.replace(rig, cameras={"front": msgspec.structs.replace(front, intrinsics=lens)})


def preset_rows(setup: Setup) -> Iterator[Row]:
    work = f"Preset: {jobs.PRESET_S:g} s of the `unitree-go2` rig in the kitchen"
    for noise, name in ((False, work), (True, "The same with noise on every sensor")):
        seconds, ours, on_cpu = _timed_job(
            setup, functools.partial(jobs.preset, _preset_rig(setup), noise=noise)
        )
        row = Row(name, duration(seconds), result=f"{jobs.PRESET_S / seconds:.3g}x real time")
        yield compared(row, ours, on_cpu)


def _batch_row(setup: Setup, work: str, count: int, side: int, *, as_tensors: bool) -> Row:
    """Through workers to NumPy; or else randomised, and from tensors to tensors on the device."""
    import torch

    model, data = workloads.with_eye(workloads.GO2)
    overrides = jobs.randomised(model, count) if as_tensors else {}
    instants = [jobs.WatchedStates(model, data, count) for _ in range(2)]  # They take turns.
    for frame, states in enumerate(instants):
        states.pose(frame)
    scene = workloads.WATCHED.scene
    rig = setup.eye_rig(side, side)
    chosen = np.linspace(0, count - 1, min(count, COMPARED_ROWS)).astype(int)

    def chosen_rows(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {name: rows[chosen] for name, rows in arrays.items()}

    with tickcam.Batch(model, rig, scene=scene, workers=setup.workers, **ON_CPU) as batch:
        on_cpu = batch.render(**chosen_rows(instants[0].arrays), overrides=chosen_rows(overrides))["eye"].rgb

    is_on_gpu = as_tensors and torch.cuda.is_available()
    inputs: list[dict[str, Any]] = [states.arrays for states in instants]
    if is_on_gpu:
        inputs = [{name: torch.tensor(rows, device="cuda") for name, rows in each.items()} for each in inputs]
    where: dict[str, Any] = {"device": setup.device} if as_tensors else {"workers": setup.workers}
    with tickcam.Batch(model, rig, scene=scene, **where, **setup.backends) as batch:

        def draw(frame: int) -> Any:
            rgb = batch.render(**inputs[frame % 2], overrides=overrides)["eye"].rgb
            if is_on_gpu:
                torch.cuda.synchronize()
            return rgb

        ours = torch.as_tensor(draw(0)).cpu().numpy()[chosen]
        seconds = setup.median_s(draw)
    at_least = ENVIRONMENTS_PER_S_MIN if as_tensors else None
    return compared(_rate_row(work, count / seconds, at_least, f"{duration(seconds)} a batch"), ours, on_cpu)


def many_rows(setup: Setup) -> Iterator[Row]:
    work = f"Many: {setup.many} states at 64x64, through a worker"
    yield _batch_row(setup, work, setup.many, 64, as_tensors=False)


def environments_rows(setup: Setup) -> Iterator[Row]:
    work = f'{setup.environments:,} randomised environments at 84x84, by `Batch(device="cuda")`'
    yield _batch_row(setup, work, setup.environments, 84, as_tensors=True)


def flat_rows(setup: Setup) -> Iterator[Row]:
    flats = real_flat.real_flats()
    if flats is None:
        yield real_flat.NOT_GIVEN
        return
    for width, height in flat.SIZES:
        job = functools.partial(jobs.splat_view, flats[0], width // setup.shrink, height // setup.shrink)
        seconds, ours, on_cpu = _timed_job(setup, job)
        yield compared(Row(f"{real_flat.NAME}, {width}x{height}", duration(seconds)), ours, on_cpu)


def build_rows(_: Setup) -> Iterator[Row]:
    start_s = time.perf_counter()
    model = gpu.open_gpu().model
    yield Row(f"Building or loading gsplat, for the {model}", duration(time.perf_counter() - start_s))


def warm_up_rows(setup: Setup) -> Iterator[Row]:
    """Compile the CPU's kernels and prepare the assets, with no GPU."""
    start_s = time.perf_counter()
    _first_picture(functools.partial(jobs.preset, _preset_rig(setup), noise=True, workers=setup.workers))
    yield Row("The CPU's kernels, and the scene's assets", duration(time.perf_counter() - start_s))
