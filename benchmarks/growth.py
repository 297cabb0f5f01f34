"""How the time and the memory of loading grow with ten times the Gaussians, the bodies or the sensors.

A load runs from `attach` to the first sample of every sensor. It has a new process and a new worker, which
have loaded a tiny world before, so that no fixed cost of starting hides the growth. Its memory is the rise of
both processes to their peaks.
"""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np

import tickcam
from benchmarks import buildings, processes, workloads
from benchmarks.measure import Row, costs

GROWTH_MAX = 12
BODIES, SENSORS = 2000, 30
ROUNDS = 3

_SHAPES = (mujoco.mjtGeom.mjGEOM_BOX, mujoco.mjtGeom.mjGEOM_SPHERE, mujoco.mjtGeom.mjGEOM_CAPSULE)


class _World(NamedTuple):
    splats: workloads.Workload
    bodies: int = 3
    sensors: int = 2


def _model(bodies: int) -> mujoco.MjModel:
    """Return bodies of all colours about the kitchen. They are mocap: MuJoCo cannot compile so many free."""
    spec, rng = mujoco.MjSpec(), np.random.default_rng(0)
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    spec.worldbody.add_light(pos=(0, 0, 2))
    for n in range(bodies):
        body = spec.worldbody.add_body(mocap=True, pos=rng.uniform((-1.5, -1, 0), (1.5, 0.5, 2)))
        body.add_geom(type=_SHAPES[n % 3], size=(0.01, 0.01, 0.01), rgba=(*rng.random(3), 1))
    return spec.compile()


def _rig(sensors: int) -> tickcam.Rig:
    """Return as many cameras as lidars, in a row."""
    places = [{"pos": (x, 1, 1.1), "rpy_deg": (0, 0, -90)} for x in np.linspace(-1, 1, sensors // 2).tolist()]
    return tickcam.Rig(
        cameras={
            f"eye {n}": tickcam.Camera(intrinsics=workloads.INTRINSICS, **at) for n, at in enumerate(places)
        },
        lidars={f"top {n}": tickcam.Lidar(preset="velodyne-vlp16", **at) for n, at in enumerate(places)},
    )


def _load(world: _World, pool: tickcam.Pool) -> tuple[float, int]:
    model, rig, both = _model(world.bodies), _rig(world.sensors), (os.getpid(), processes.only_child())
    data = mujoco.MjData(model)
    for process in both:
        processes.forget_peak(process)
    before = sum(processes.memory_of(process).resident_bytes for process in both)
    start = time.perf_counter()
    with tickcam.attach(model, data, rig, scene=world.splats.scene, workers=pool) as sensors:
        sensors.reset()
        taken_s = time.perf_counter() - start
        return taken_s, sum(processes.memory_of(process).peak_bytes for process in both) - before


def _load_after(tiny: _World, world: _World) -> tuple[float, int]:
    with tickcam.Pool.local(1, mesh="cpu", splat="cpu") as pool:
        model = _model(tiny.bodies)
        tickcam.attach(
            model, mujoco.MjData(model), _rig(tiny.sensors), scene=tiny.splats.scene, workers=pool
        ).close()
        return _load(world, pool)


def _compare(what: str, tiny: _World, small: _World, large: _World) -> Iterator[Row]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as fresh:
        loads = [fresh.submit(_load_after, tiny, world).result(900) for world in (small, large) * ROUNDS]
    (small_s, small_bytes), (large_s, large_bytes) = np.median(np.reshape(loads, (-1, 2, 2)), axis=0).tolist()
    yield costs(f"Loading {what}", large_s, "a tenth", small_s, GROWTH_MAX)
    ratio = large_bytes / small_bytes
    sizes = f"{large_bytes / 1e6:.0f} MB", f"a tenth: {small_bytes / 1e6:.0f} MB", f"{ratio:.3g}x the memory"
    yield Row("Its peak memory", *sizes, f"{GROWTH_MAX}x or less", ratio <= GROWTH_MAX)


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tiny = _World(buildings.kitchens(folder, 1, every=1000))
        yield from _compare("2.1M Gaussians", tiny, *(_World(buildings.kitchens(folder, n)) for n in (1, 10)))
        for field, count in (("bodies", BODIES), ("sensors", SENSORS)):
            small, large = (tiny._replace(**{field: n}) for n in (count, 10 * count))
            yield from _compare(f"{10 * count:,} {field}", tiny, small, large)
