"""A set of render workers that simulations share."""

import atexit
import contextlib
import logging
import numbers
import os
import threading
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import Self

from msgspec.structs import replace

from tickcam.errors import InputError
from tickcam.pool.dispatcher import Dispatcher
from tickcam.pool.runners import ProcessRunner, visible_gpus
from tickcam.pool.supervisor import Launch, Runner, Supervisor
from tickcam.render.registry import check_name
from tickcam.transport.endpoints import LOOPBACK, ZenohConfig
from tickcam.transport.interface import Transport
from tickcam.transport.zenoh import ZenohTransport, read_zenoh_config
from tickcam.worker.process import WorkerOptions

log = logging.getLogger("tickcam")

WORKERS_MAX = 512
# How often deadlines and workers are looked at.
TEND_S = 0.02
# A worker that the pool started finds it at once or never.
OWN_WORKER_WAIT_S = 20.0

_open_pools: set["Pool"] = set()


class Pool:
    """Render workers. Make one with `local`, `connect` or `ray`, and give it to `attach` as `workers`."""

    def __init__(self, link: Transport, size: int, launch: Launch | None, *, restarts: bool = True) -> None:
        self._link, self._process_id, self._is_host = link, os.getpid(), launch is not None
        self._dispatcher = Dispatcher(link, is_host=self._is_host)
        self._crew = Supervisor(self._dispatcher, size, launch or _no_launch, restarts=restarts)
        self._dispatcher.on_lost = self._crew.on_lost
        self._after_close: Callable[[], object] = lambda: None
        self._closing = threading.Event()
        self._supervisor = threading.Thread(target=self._supervise, name="tickcam-pool", daemon=True)
        self._supervisor.start()
        _open_pools.add(self)

    @classmethod
    def local(
        cls,
        workers: int,
        gpus: Sequence[int] | None = None,
        *,
        mesh: str = "auto",
        splat: str = "auto",
        listen: str = LOOPBACK,
        zenoh_config: ZenohConfig = None,
    ) -> Self:
        """Start worker processes on this machine, and restart any that die or hang.

        Args:
            workers: How many. They share out the cores. It may be 0, since more can join at `endpoint`.
            gpus: The GPUs to deal them over, such as `[0, 1]`; `[]` for none. By default all use the first.
            mesh: The back end that draws geoms, as in `attach`; `splat` likewise.
            listen: Where others may join. By default only this machine can.
            zenoh_config: A JSON5 file or a mapping, for TLS or access control.
        """
        check_worker_count(workers)
        if gpus is not None and not hasattr(gpus, "__len__"):
            raise InputError(f"gpus must be a list of GPU numbers, such as [0, 1], not {gpus!r}.")
        devices: Sequence[str | None] = [None] if gpus is None else visible_gpus(gpus) or [""]
        link, options = _host(listen, zenoh_config, mesh, splat, needs_gpu=bool(devices[0]))

        def launch(name: str, place: int, size: int, dispatcher: Dispatcher) -> Runner:
            return ProcessRunner(replace(options, name=name), size, devices[place % len(devices)], dispatcher)

        return cls(link, workers, launch)

    @classmethod
    def connect(cls, endpoint: str, *, zenoh_config: ZenohConfig = None, timeout_s: float = 30) -> Self:
        """Share the pool that another process has opened at `endpoint`."""
        return cls(
            ZenohTransport.join(endpoint, read_zenoh_config(zenoh_config), timeout_s=timeout_s), 0, None
        )

    @classmethod
    def ray(
        cls,
        workers: int,
        *,
        gpus_per_worker: float = 0,
        cpus_per_worker: float = 1,
        mesh: str = "auto",
        splat: str = "auto",
        listen: str = LOOPBACK,
        zenoh_config: ZenohConfig = None,
    ) -> Self:
        """Have Ray place the workers, each with a GPU, a share of one such as 0.25, or none.

        It uses the Ray that `ray.init` has connected or `RAY_ADDRESS` names, and else starts a private one.
        On a cluster of several hosts `listen` must be an address that they can reach.
        """
        from tickcam.pool.ray_cluster import ActorRunner, RayCluster

        check_worker_count(workers)
        with contextlib.ExitStack() as on_failure:
            cluster = RayCluster(cpus_per_worker, gpus_per_worker)
            on_failure.callback(cluster.close)
            cluster.check_room()
            link, options = _host(listen, zenoh_config, mesh, splat, needs_gpu=gpus_per_worker > 0)
            on_failure.callback(link.close)
            options = replace(options, endpoint=cluster.reachable(link.endpoint, listen))
            on_failure.pop_all()
        pool = cls(link, workers, lambda name, *_: ActorRunner(cluster, replace(options, name=name)))
        pool._after_close = cluster.close
        return pool

    @property
    def endpoint(self) -> str:
        """Where workers and other processes join, as seen from this machine."""
        assert isinstance(self._link, ZenohTransport)  # Users never hold the pool of `workers=0`.
        return self._link.endpoint

    def resize(self, workers: int) -> None:
        """Start or end workers until the pool runs so many. It returns at once, and no sample is lost."""
        check_worker_count(workers)
        if not self._is_host:
            raise InputError("Only the process that opened a pool can resize it.")
        self._crew.size = workers

    def close(self) -> None:
        """End the workers that this pool started. Sensors that still use it fail."""
        if self._closing.is_set() or os.getpid() != self._process_id:
            return
        self._closing.set()
        self._supervisor.join(10.0)
        self._link.close()
        self._after_close()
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
                self._dispatcher.time_passed(worker_promised=self._crew.starting)
                self._closing.wait(TEND_S)
        except Exception as error:
            log.exception("The pool stopped.")
            reason = self._crew.failure = f"The pool stopped: {error}"
        finally:
            self._dispatcher.close(reason)
            self._crew.stop()


def _host(
    listen: str, zenoh_config: ZenohConfig, mesh: str, splat: str, *, needs_gpu: bool
) -> tuple[ZenohTransport, WorkerOptions]:
    check_backends(mesh, splat)
    config = read_zenoh_config(zenoh_config)
    link = ZenohTransport.host(listen, config)
    return link, WorkerOptions(
        endpoint=link.endpoint,
        mesh=mesh,
        splat=splat,
        needs_gpu=needs_gpu,
        zenoh_config=config,
        wait_s=OWN_WORKER_WAIT_S,
    )


def _no_launch(name: str, place: int, size: int, dispatcher: Dispatcher) -> Runner:
    raise AssertionError("A guest of a pool starts no worker.")


def check_worker_count(workers: object) -> None:
    if not (isinstance(workers, numbers.Integral) and 0 <= int(workers) <= WORKERS_MAX):
        raise InputError(f"workers must be a count from 0 to {WORKERS_MAX}, not {workers!r}.")


def check_backends(mesh: object, splat: object) -> None:
    if not (isinstance(mesh, str) and isinstance(splat, str)):
        raise InputError(f"mesh and splat are names of back ends, not {mesh!r} and {splat!r}.")
    check_name("mesh", mesh)
    check_name("splat", splat)


@atexit.register
def _close_all() -> None:
    for pool in list(_open_pools):
        pool.close()
