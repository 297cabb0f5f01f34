"""The time and memory that building a splat's surface takes, for each million Gaussians."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tickcam
from benchmarks import buildings, processes, real_flat
from benchmarks.measure import Row, duration
from benchmarks.workloads import SPLATS, data_path
from tickcam.render.splat.inputs import GAUSSIAN_ARRAYS
from tickcam.render.surface.build import build_surface
from tickcam.scene.arrays import Arrays

S_PER_MILLION_MAX = 20
GB_PER_MILLION_MAX = 1
_BUILD_S_MAX = 1200


def _arrays(path: Path) -> Arrays:
    gaussians = tickcam.load_splats(path)
    return {name: getattr(gaussians, name) for name in GAUSSIAN_ARRAYS}


def _build(path: Path) -> tuple[int, int, float, int]:
    """Return the numbers of Gaussians and of faces, the seconds, and the bytes added at the peak."""
    # So that no kernel is compiled or loaded while it is timed.
    build_surface(_arrays(data_path("objects/rack/rack.ply")), lambda share: None)
    arrays = _arrays(path)
    processes.forget_peak(os.getpid())
    before = processes.memory_of(os.getpid())
    start = time.perf_counter()
    surface = build_surface(arrays, lambda share: None)
    seconds = time.perf_counter() - start
    added_bytes = processes.memory_of(os.getpid()).peak_bytes - before.resident_bytes
    return len(arrays["means"]), len(surface["faces"]), seconds, added_bytes


def _rows_of(name: str, path: str) -> Iterator[Row]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        count, faces, seconds, added_bytes = process.submit(_build, data_path(path)).result(_BUILD_S_MAX)
    seconds_each = seconds / count * 1e6
    yield Row(
        f"The surface of {name} ({count:,} Gaussians, {faces:,} triangles)",
        duration(seconds),
        result=f"{duration(seconds_each)} for each million",
        target=f"{S_PER_MILLION_MAX} s or less",
        met=seconds_each <= S_PER_MILLION_MAX,
    )
    gb_each = added_bytes / count / 1e3
    yield Row(
        "Its peak memory",
        f"{added_bytes / 1e6:,.0f} MB",
        result=f"{gb_each:.2f} GB for each million",
        target=f"{GB_PER_MILLION_MAX} GB or less",
        met=gb_each <= GB_PER_MILLION_MAX,
    )


def rows() -> Iterator[Row]:
    for name, workload in SPLATS.items():
        yield from _rows_of(f"the {name}", workload.path)
    with tempfile.TemporaryDirectory() as folder:
        yield from _rows_of("ten kitchens", buildings.kitchens(Path(folder), 10).path)
    flats = real_flat.real_flats()
    yield from _rows_of("the real flat", flats[0].path) if flats else [real_flat.NOT_GIVEN]
