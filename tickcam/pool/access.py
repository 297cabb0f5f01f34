"""How a run gets at workers: through a pool that it is given, or one that lasts as long as it does."""

import contextlib
import logging
import os

from msgspec.structs import replace

from tickcam.errors import InputError, WorkerError
from tickcam.pool.channel import Channel
from tickcam.pool.pool import Pool, check_backends, check_worker_count
from tickcam.pool.runners import ThreadRunner
from tickcam.transport.interface import MemoryTransport
from tickcam.transport.zenoh import is_broken_by_fork
from tickcam.worker.process import WorkerOptions

log = logging.getLogger("tickcam")


def open_run(
    workers: int | Pool, mesh: str, splat: str, timeout_s: float, resources: contextlib.ExitStack
) -> tuple[Pool, Channel]:
    """`resources` closes what this opens. The workers may still be starting."""
    pool = resources.enter_context(_pool_for(workers, mesh, splat))
    return pool, resources.enter_context(contextlib.closing(open_channel(pool, timeout_s)))


def _pool_for(workers: int | Pool, mesh: str, splat: str) -> contextlib.AbstractContextManager[Pool]:
    if isinstance(workers, Pool):
        if (mesh, splat) != ("auto", "auto"):
            raise InputError("A pool's workers choose the back ends; give mesh and splat to Pool.local.")
        return contextlib.nullcontext(workers)
    check_worker_count(workers)
    if workers and is_broken_by_fork():
        log.info("This process was forked from one that had used Zenoh, so it renders on its own threads.")
        workers = 0
    return Pool.local(workers, mesh=mesh, splat=splat) if workers else in_process(mesh, splat)


def in_process(mesh: str, splat: str) -> Pool:
    check_backends(mesh, splat)
    link, options = MemoryTransport(), WorkerOptions(endpoint="", mesh=mesh, splat=splat)
    return Pool(link, 1, lambda name, *_: ThreadRunner(link, replace(options, name=name)), restarts=False)


def open_channel(pool: Pool, timeout_s: float) -> Channel:
    if os.getpid() != pool._process_id:
        raise WorkerError("A pool does not survive a fork. Join it with Pool.connect from a spawned process.")
    if pool._closing.is_set():
        raise WorkerError("The pool is closed.")
    return Channel(pool._dispatcher, timeout_s)


def wait_for_start(pool: Pool) -> None:
    """Return once the pool's own workers have joined. The crew's deadlines bound the wait."""
    while not pool._crew.settled.wait(0.5):  # Short waits let Ctrl-C through on every platform.
        pass
    if pool._crew.failure and not pool._dispatcher.workers:
        raise WorkerError(pool._crew.failure)
