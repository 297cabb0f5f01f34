"""A set of render workers that simulations share."""

import atexit
import logging
import numbers
import os
import threading
from collections.abc import Callable
from types import TracebackType
from typing import Self

from tickcam.errors import InputError, WorkerError
from tickcam.pool.channel import Channel
from tickcam.pool.crew import Crew, NoCrew, ProcessCrew, ThreadCrew
from tickcam.pool.dispatcher import Dispatcher
from tickcam.pool.serve import WorkerOptions
from tickcam.sync.link import Link, MemoryLink
from tickcam.sync.zenoh_link import LOOPBACK, ZenohConfig, ZenohLink, config_text

log = logging.getLogger("tickcam")

WORKERS_MAX = 512
# How often deadlines and worker processes are looked at.
TEND_S = 0.02

_open_pools: set["Pool"] = set()


class Pool:
    """Render workers. Make one with `Pool.local` or `Pool.connect`, and give it to `attach` as `workers`."""

    def __init__(self, link: Link, make_crew: Callable[[Dispatcher], Crew], *, is_host: bool) -> None:
        self._link, self._process_id = link, os.getpid()
        self._dispatcher = Dispatcher(link, is_host=is_host)
        self._crew = make_crew(self._dispatcher)
        self._dispatcher.on_lost = self._crew.on_lost
        self._closing, self._started = threading.Event(), threading.Event()
        self._supervisor = threading.Thread(target=self._supervise, name="tickcam-pool", daemon=True)
        self._supervisor.start()
        _open_pools.add(self)

    @classmethod
    def local(
        cls,
        workers: int,
        *,
        mesh: str = "auto",
        splat: str = "auto",
        listen: str = LOOPBACK,
        zenoh_config: ZenohConfig = None,
    ) -> Self:
        """Start worker processes on this machine, and restart any that die or hang.

        More may join at `endpoint` with `tickcam worker`, so `workers` may be 0. Only this machine can reach
        the pool unless `listen` names another address. `zenoh_config`, a JSON5 file or a mapping, adds TLS
        or access control.
        """
        check_count(workers)
        config = config_text(zenoh_config)
        link = ZenohLink.host(listen, config)
        options = WorkerOptions(
            endpoint=link.endpoint, mesh=mesh, splat=splat, zenoh_config=config, wait_s=20
        )
        return cls(link, lambda d: ProcessCrew(d, workers, options) if workers else NoCrew(), is_host=True)

    @classmethod
    def connect(cls, endpoint: str, *, zenoh_config: ZenohConfig = None, timeout_s: float = 30) -> Self:
        """Share the pool that another process has opened at `endpoint`."""
        link = ZenohLink.join(endpoint, config_text(zenoh_config), timeout_s=timeout_s)
        return cls(link, lambda _: NoCrew(), is_host=False)

    @property
    def endpoint(self) -> str:
        """Where workers and other processes join, as seen from this machine."""
        assert isinstance(self._link, ZenohLink)  # Users never hold the pool of `workers=0`.
        return self._link.endpoint

    def close(self) -> None:
        """End the workers that this pool started. Sensors that still use it fail."""
        if self._closing.is_set() or os.getpid() != self._process_id:
            return
        self._closing.set()
        self._supervisor.join(5.0)
        self._link.close()
        _open_pools.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()

    def _supervise(self) -> None:
        reason = "The pool is closed."
        try:
            while not self._closing.is_set():
                self._crew.tend()
                starting = self._crew.starting
                if not starting:
                    self._started.set()
                self._dispatcher.time_passed(worker_promised=starting)
                self._closing.wait(TEND_S)
        except Exception as error:
            log.exception("The pool stopped.")
            reason = self._crew.failure = f"The pool stopped: {error}"
        finally:
            self._dispatcher.close(reason)
            self._crew.stop()
            self._started.set()


def check_count(workers: object) -> None:
    if not (isinstance(workers, numbers.Integral) and 0 <= int(workers) <= WORKERS_MAX):
        raise InputError(f"workers must be a count from 0 to {WORKERS_MAX}, not {workers!r}.")


def in_process(mesh: str, splat: str) -> Pool:
    return Pool(MemoryLink(), lambda dispatcher: ThreadCrew(dispatcher, mesh, splat), is_host=True)


def open_channel(pool: Pool, timeout_s: float) -> Channel:
    if os.getpid() != pool._process_id:
        raise WorkerError("A pool does not survive a fork. Join it with Pool.connect from a spawned process.")
    if pool._closing.is_set():
        raise WorkerError("The pool is closed.")
    return Channel(pool._dispatcher, timeout_s)


def wait_for_start(pool: Pool) -> None:
    """Return once the pool's own workers have joined. The crew's deadlines bound the wait."""
    while not pool._started.wait(0.5):  # Short waits let Ctrl-C through on every platform.
        pass
    if pool._crew.failure and not pool._dispatcher.workers:
        raise WorkerError(pool._crew.failure)


@atexit.register
def _close_all() -> None:
    for pool in list(_open_pools):
        pool.close()
