"""A worker process's start-up: `tickcam worker`, a Ray actor, or the child that a pool or `attach` starts."""

import ctypes
import faulthandler
import gc
import importlib
import logging
import os
import re
import secrets
import signal
import socket
import sys
import threading
import time

import msgspec

from tickcam.errors import BackendError, TickcamError
from tickcam.machine import cache_dir
from tickcam.render.startup.progress import pipe_listener, reporting_to
from tickcam.transport.combined import CombinedTransport
from tickcam.transport.interface import Transport, UnreachableError
from tickcam.transport.ipc import IpcConnection, IpcDescriptors, IpcTransport

log = logging.getLogger("tickcam")

EXIT_CANNOT_WORK = 2  # The worker has said why, and starting it again would not help.

# From Linux's <sys/prctl.h> and glibc's <malloc.h>.
_PR_SET_PDEATHSIG = 1
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


class WorkerOptions(msgspec.Struct, frozen=True, kw_only=True):
    endpoint: str = ""  # The pool's Zenoh endpoint. The workers of a plain `attach` have none.
    ipc: IpcDescriptors | None = None  # Inherited from the process that started the worker.
    progress_pipe: int | None = None  # Likewise: where it reports the steps of a slow start.
    name: str = ""
    mesh: str = "auto"
    splat: str = "auto"
    needs_gpu: bool = False  # It was given a GPU, so rendering without one would be a silent fallback.
    zenoh_config: str = "{}"
    wait_s: float = 600.0  # How long to go on without a pool.
    cache_bytes: int = 0  # A worker on the pool's own host gains nothing from a disk cache.


def worker_name() -> str:
    """Return a name that tells a person where the worker runs, and that no earlier worker had."""
    host = re.sub(r"[^A-Za-z0-9]+", "-", socket.gethostname()).strip("-")[:40] or "host"
    return f"{host}-{secrets.token_hex(3)}"


def run_worker(options: WorkerOptions) -> None:
    """Render for a pool until it refuses us, or has been out of reach for too long."""
    # Importing Numba makes so many objects that collecting would slow it by a fifth.
    gc.set_threshold(50_000)
    # These import Numba, which the pool's own process does without.
    from tickcam.render.registry import Backends
    from tickcam.worker.asset_fetch import AssetDiskCache
    from tickcam.worker.request_loop import Worker

    _keep_freed_memory()
    _import_numba_without_blas()
    backends = Backends(options.mesh, options.splat)
    if options.needs_gpu and "auto" in (options.mesh, options.splat) and backends.names == ("cpu", "cpu"):
        reason = backends.notice or "It finds no such GPU."
        raise BackendError(f"The worker was given a GPU and cannot use it. {reason} Try `tickcam doctor`.")
    if backends.notice:
        log.warning("%s", backends.notice)
    disk_cache = AssetDiskCache(cache_dir() / "assets", options.cache_bytes) if options.cache_bytes else None
    log.info("Connecting to %s with %s.", options.endpoint or "its parent", backends.identity.backends)
    transport = _connect(options)
    lost_at: float | None = None

    def check_connection() -> None:
        nonlocal lost_at
        lost_at = None if transport.connected else lost_at or time.monotonic()
        if lost_at and time.monotonic() - lost_at > options.wait_s:
            raise UnreachableError(f"The pool at {options.endpoint} has been gone for {options.wait_s:g} s.")

    try:
        worker = Worker(transport, options.name or worker_name(), backends, disk_cache)
        log.info("Worker %s is ready.", worker.name)
        worker.run(check_connection)
    finally:
        transport.close()


def _connect(options: WorkerOptions) -> Transport:
    if options.ipc is None:
        return _connect_by_zenoh(options)
    ipc = IpcTransport()
    ipc.add_peer(IpcConnection.inherit(options.ipc))
    return CombinedTransport(ipc, _connect_by_zenoh(options)) if options.endpoint else ipc


def _connect_by_zenoh(options: WorkerOptions) -> Transport:
    from tickcam.transport.direct import WorkerTransport

    return WorkerTransport(
        options.endpoint, options.zenoh_config, timeout_s=options.wait_s, dials_host=options.ipc is None
    )


def _keep_freed_memory() -> None:
    """Stop glibc from handing each frame's buffers back to the kernel.

    Faulting them in again can take longer than drawing a small scene.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
        # A thread's own arena cannot be trimmed, so the transport's would keep whole chunks of assets.
        mallopt(_M_ARENA_MAX, 1)


def _import_numba_without_blas() -> None:
    """Numba's first kernel would import SciPy's BLAS only to see if it is there; ours do not use it."""
    blas = "scipy.linalg.cython_blas"
    if blas not in sys.modules:
        sys.modules[blas] = None  # type: ignore[assignment]
        try:
            importlib.import_module("numba.np.arraymath")
        finally:
            del sys.modules[blas]


def _exit_with_parent() -> None:
    """The parent holds our standard input open. Linux also ends us if we are stopped or stuck."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    def exit_at_end_of_input() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=exit_at_end_of_input, daemon=True).start()


def _main() -> None:
    faulthandler.enable()
    # Options come by pipe, since a Zenoh config may hold secrets and any user can read a command line.
    options = msgspec.json.decode(sys.stdin.buffer.readline(), type=WorkerOptions)
    _keep_freed_memory()  # Before any thread starts, or later ones would share its arena.
    _exit_with_parent()
    listener = None if options.progress_pipe is None else pipe_listener(options.progress_pipe)
    try:
        with reporting_to(listener):
            run_worker(options)
    except TickcamError as error:
        print(error, file=sys.stderr)
        sys.exit(EXIT_CANNOT_WORK)


if __name__ == "__main__":
    _main()
