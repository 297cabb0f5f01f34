"""Fills Triton's cache for `make gpu-check` while gsplat is built, by running workloads on a stub device."""

import time
from collections.abc import Iterator
from dataclasses import replace

import torch

from benchmarks import gpu
from benchmarks.measure import Row, duration
from benchmarks.stub_device import stubbed_backends


def rows(setup: gpu.Setup) -> Iterator[Row]:
    """The workloads' own rows are of pictures that nothing drew, and are dropped."""
    start_s = time.perf_counter()
    major, minor = torch.cuda.get_device_capability()
    in_process = replace(setup, seconds=0, workers=0)
    with stubbed_backends(10 * major + minor) as device:
        list(gpu.watched_rows(in_process))
        list(gpu.preset_rows(in_process))
    work = f"Compiling or loading {len(device.compiled)} of Triton's kernels"
    yield Row(work, duration(time.perf_counter() - start_s))
