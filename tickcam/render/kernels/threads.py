"""A thread pool that runs a kernel on several cores.

Kernels release the GIL and take tasks from an atomic counter. Unlike Numba's `prange` this balances uneven
tasks, compiles in a fraction of the time, and between frames leaves no thread spinning on a core that physics
needs.
"""

import contextlib
import functools
import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from tickcam.errors import InputError
from tickcam.machine import usable_cores
from tickcam.render.kernels.jit import kernel
from tickcam.render.kernels.simd import emit_call

_SPIN_POLLS = 20_000  # How long a thread spin-waits for the next job: up to about 1 ms, by processor.
# The caller holds the GIL a moment after it posts a job, and a thread that asks for it then is put to sleep.
_GIL_POLLS = 800
_ISB_FULL_SYSTEM = 15

_thread_limit = ContextVar("thread_limit", default=0)


@functools.cache
def thread_count() -> int:
    """Return `TICKCAM_THREADS`, or else the number of cores that this process may use."""
    if chosen := os.environ.get("TICKCAM_THREADS"):
        if not (chosen.isdecimal() and 1 <= int(chosen) <= 1024):
            raise InputError(f"TICKCAM_THREADS must be a whole number from 1 to 1024, not {chosen!r}.")
        return int(chosen)
    return usable_cores()


@contextlib.contextmanager
def limit_threads(count: int) -> Iterator[None]:
    """Run the calling thread's kernels on at most this many threads, or with 0 on all."""
    token = _thread_limit.set(count)
    try:
        yield
    finally:
        _thread_limit.reset(token)


@intrinsic
def next_task(typing_context: Any, counter: Any) -> Any:
    """Atomic fetch-and-increment: return 0, 1, 2 and so on, each to only one thread."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        return builder.atomic_rmw("add", data, context.get_constant(numba.int64, 1), "monotonic")

    return numba.int64(counter), emit


def _emit_pause(builder: Any, target_triple: str) -> None:
    """Emit the processor's delay for a spin-wait. Arm's `yield` takes no time on most cores; `isb` does."""
    if target_triple.startswith("x86"):
        emit_call(builder, "llvm.x86.sse2.pause", ir.VoidType(), [])
    elif target_triple.startswith(("aarch64", "arm64")):
        emit_call(builder, "llvm.aarch64.isb", ir.VoidType(), [cgutils.int32_t(_ISB_FULL_SYSTEM)])


@intrinsic
def _poll(typing_context: Any, counter: Any) -> Any:
    """Atomic load with a PAUSE hint, for spin-waits."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _emit_pause(builder, context.codegen().magic_tuple()[0])
        data = context.make_array(signature.args[0])(context, builder, args[0]).data
        return builder.load_atomic(data, "monotonic", 8)

    return numba.int64(counter), emit


@kernel
def _spin_wait(counter: np.ndarray, seen: int) -> None:
    """Spin, without the GIL, until another job is posted or the time is up."""
    for _ in range(_SPIN_POLLS):
        if _poll(counter) != seen:
            break
    for _ in range(_GIL_POLLS):
        _poll(counter)


@dataclass(slots=True)
class _Job:
    """One pool thread's part in a call. If that thread gets the lock first it runs; if the caller, never."""

    call: Callable[[], None] | None
    more_follows: bool
    lock: threading.Lock = field(default_factory=threading.Lock)
    error: BaseException | None = None


class _ThreadPool:
    """Threads that wait for jobs. An executor's futures would add a tenth of a millisecond to each call."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()  # Callers wait, which bounds it.
        self._calls = np.zeros(1, np.int64)
        self._size = 0

    def start(self, jobs: list[_Job]) -> None:
        while self._size < len(jobs):  # Only as many as are used, since a machine may have many such pools.
            self._size += 1
            threading.Thread(target=self._serve, name="tickcam-kernel", daemon=True).start()
        for job in jobs:
            self._jobs.put(job)
        self._calls[0] += 1

    def _serve(self) -> None:
        while True:
            job = self._jobs.get()
            seen = int(self._calls[0])
            if job.lock.acquire(blocking=False):
                try:
                    assert job.call
                    job.call()
                except BaseException as error:
                    job.error = error
                job.lock.release()
            if job.more_follows and self._jobs.empty():
                _spin_wait(self._calls, seen)


@functools.cache
def _thread_pool(process_id: int) -> _ThreadPool:
    """Threads do not survive a fork, so each process has its own."""
    return _ThreadPool()


def run_tasks(
    task: Callable[..., None], *args: Any, threads_max: int = 1024, more_follows: bool = False
) -> None:
    """Call the kernel `task(counter, *args)` on each thread; it loops on `next_task(counter)`.

    Waking a thread costs about 100 microseconds, so small jobs should lower `threads_max`. With
    `more_follows`, the threads spin-wait briefly for the next call instead of sleeping.
    """
    call = functools.partial(task, np.zeros(1, np.int64), *args)
    count = min(thread_count(), threads_max, _thread_limit.get() or threads_max)
    jobs = [_Job(call, more_follows) for _ in range(count - 1)]
    if jobs:
        _thread_pool(os.getpid()).start(jobs)
    try:
        call()
    finally:
        for job in jobs:
            job.lock.acquire()
            job.call = None  # An idle thread must not keep a frame's arrays.
    for job in jobs:
        if job.error:
            raise job.error


def run_calls(calls: Iterable[Callable[[], object]], *, threads_max: int = 1024) -> None:
    """Make each call once, on any of the threads. That is faster only for calls that release the GIL."""
    pending = deque(calls)
    run_tasks(_drain, pending, threads_max=max(min(threads_max, len(pending)), 1))


def _drain(_: np.ndarray, pending: deque[Callable[[], object]]) -> None:
    while True:
        try:
            call = pending.popleft()
        except IndexError:
            return
        call()
