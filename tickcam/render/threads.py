"""Runs a kernel on several cores.

Kernels release the GIL and claim tasks from a shared counter. Unlike Numba's `prange` this balances uneven
tasks, compiles in a fraction of the time, and leaves no thread spinning on a core that physics needs.
"""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic

from tickcam.cores import usable_cores
from tickcam.errors import InputError


@functools.cache
def thread_count() -> int:
    """Return `TICKCAM_THREADS`, or else the number of cores that this process may use."""
    if chosen := os.environ.get("TICKCAM_THREADS"):
        if not (chosen.isdecimal() and 1 <= int(chosen) <= 1024):
            raise InputError(f"TICKCAM_THREADS must be a whole number from 1 to 1024, not {chosen!r}.")
        return int(chosen)
    return usable_cores()


@functools.cache
def _helpers(process_id: int) -> ThreadPoolExecutor:
    """Threads do not survive a fork, so each process has its own."""
    return ThreadPoolExecutor(max(1, thread_count() - 1), "tickcam-kernel")


@intrinsic
def claim(typing_context: Any, counter: Any) -> Any:
    """In a kernel, return the next task number, 0, 1, 2 and so on, which no other thread gets."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        return builder.atomic_rmw("add", data, context.get_constant(numba.int64, 1), "monotonic")

    return numba.int64(counter), emit


def run_tasks(kernel: Callable[..., None], *args: Any, threads_max: int = 1024) -> None:
    """Call `kernel(counter, *args)` on each thread; it loops on `claim(counter)` until its tasks run out.

    Waking a thread costs about 50 microseconds, so small jobs should lower `threads_max`.
    """
    counter = np.zeros(1, np.int64)
    threads = min(thread_count(), threads_max)
    helpers = [_helpers(os.getpid()).submit(kernel, counter, *args) for _ in range(threads - 1)]
    try:
        kernel(counter, *args)
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()
