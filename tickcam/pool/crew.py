"""The workers that a pool runs itself: processes that it restarts, or one thread."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from typing import IO, Protocol

import msgspec

from tickcam.pool.dispatcher import Dispatcher
from tickcam.pool.serve import WorkerOptions, worker_name

# Importing Numba takes a second on an idle machine; a GPU back end may build itself first.
START_S_MAX = 900.0
# A worker that cannot start this many times in a row is not started again.
FAILED_STARTS_MAX = 3
LAST_WORDS_BYTES = 2000

_BAD_OPTIONS = 2  # The exit status of a worker that has said why it can never start.


class Crew(Protocol):
    """All but `on_lost` are called from the pool's one supervising thread."""

    failure: str | None  # Why workers cannot be started.

    @property
    def starting(self) -> bool: ...

    def tend(self) -> None:
        """Start what is missing, and report to the dispatcher what has died."""

    def on_lost(self, worker: str, reason: str) -> bool:
        """Replace a worker that hangs or has lost its link, and tell whether it is ours to replace."""

    def stop(self) -> None: ...


class NoCrew:
    failure: str | None = None
    starting = False

    def tend(self) -> None:
        pass

    def on_lost(self, worker: str, reason: str) -> bool:
        return False

    def stop(self) -> None:
        pass


class ThreadCrew(NoCrew):
    """One worker in this process. Nothing can restart it."""

    def __init__(self, dispatcher: Dispatcher, mesh: str, splat: str) -> None:
        from tickcam.render.stage import Backends  # Numba, which other pools leave to their workers.
        from tickcam.render.worker import Worker

        self._worker: Worker | None = None
        self._dispatcher, self._stopped = dispatcher, False

        def run() -> None:
            try:  # Back ends open on the thread that uses them, as OpenGL demands.
                self._worker = Worker(dispatcher.link, "in-process", Backends(mesh, splat))
                if not self._stopped:
                    self._worker.run()
            except Exception as error:
                self.failure = f"The worker in this process could not run: {error}"

        self._thread = threading.Thread(target=run, name="tickcam-worker", daemon=True)
        self.starting = True
        self._thread.start()

    def tend(self) -> None:
        self.starting = self.starting and not (self._dispatcher.workers or self.failure)

    def stop(self) -> None:
        self._stopped = True
        if self._worker:
            self._worker.stop()
        self._thread.join(1.0)


@dataclass(eq=False)
class _Process:
    name: str
    popen: subprocess.Popen[bytes]
    output: IO[bytes]
    started_at: float
    failed_starts: int  # Of those that held this place before it.
    joined: bool = False
    killed_for: str | None = None

    def end(self) -> str:
        """Make sure that it is gone, and say how it went."""
        self.popen.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(1.0)
        self.output.seek(max(0, self.output.seek(0, os.SEEK_END) - LAST_WORDS_BYTES))
        words = self.output.read().decode(errors="replace").strip()
        for file in (self.output, self.popen.stdin):
            with contextlib.suppress(OSError):
                assert file
                file.close()
        code = self.popen.returncode or 0
        how = (
            f"died of signal {-code} ({signal.strsignal(-code)})"
            if code < 0
            else f"exited with status {code}"
        )
        return f"(process {self.popen.pid}) {self.killed_for or how}" + (f": {words}" if words else "")


class ProcessCrew:
    def __init__(self, dispatcher: Dispatcher, count: int, options: WorkerOptions) -> None:
        self.failure: str | None = None
        self._dispatcher, self._options = dispatcher, options
        self._unstarted = [0] * count  # For each empty place, its failed starts.
        self._processes: dict[str, _Process] = {}
        self._lost: dict[str, tuple[str, float]] = {}  # By name: why, and when.
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._environment = {
            "TICKCAM_THREADS": str(max(1, cores // count)),
            **os.environ,
            "OPENBLAS_NUM_THREADS": "1",
            # The worker imports what this process would, wherever its script or notebook has pointed it.
            "PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in sys.path),
        }

    @property
    def starting(self) -> bool:
        return bool(self._unstarted) or not all(each.joined for each in list(self._processes.values()))

    def on_lost(self, worker: str, reason: str) -> bool:
        if process := self._processes.get(worker):
            process.joined = True
            self._lost.setdefault(worker, (reason, time.monotonic()))
        return process is not None

    def tend(self) -> None:
        present, now = self._dispatcher.workers, time.monotonic()
        for process in list(self._processes.values()):
            process.joined |= process.name in present
            if process.popen.poll() is None:
                reason, lost_at = self._lost.get(process.name, (None, now))
                # A dying process closes its link a moment before its exit status can be read.
                if reason and now - lost_at > 0.1:
                    process.killed_for = reason
                elif not process.joined and now - process.started_at > START_S_MAX:
                    process.killed_for = f"did not start within {START_S_MAX:g} s"
                else:
                    continue
            self._retire(process)
        while self._unstarted:
            self._start(self._unstarted[-1])
            self._unstarted.pop()

    def stop(self) -> None:
        for process in self._processes.values():
            process.popen.kill()  # A worker holds nothing that needs saving.
        while self._processes:
            self._processes.popitem()[1].end()

    def _retire(self, process: _Process) -> None:
        fate = process.end()
        failed_starts = 0 if process.joined else process.failed_starts + 1
        if failed_starts >= FAILED_STARTS_MAX or (failed_starts and process.popen.returncode == _BAD_OPTIONS):
            self.failure = f"A worker could not start. It {fate}"
            self._dispatcher.notes.append(self.failure)
        else:
            self._unstarted.append(failed_starts)
        del self._processes[process.name]
        self._lost.pop(process.name, None)
        self._dispatcher.worker_left(process.name, fate)

    def _start(self, failed_starts: int) -> None:
        name, output = worker_name(), tempfile.TemporaryFile()  # noqa: SIM115 - closed when the process ends.
        # A session of its own keeps the terminal's Ctrl-C for the user's program, which then ends us.
        popen = subprocess.Popen(
            [sys.executable, "-P", "-m", "tickcam.pool.serve"],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            env=self._environment,
            start_new_session=True,
        )
        self._processes[name] = _Process(name, popen, output, time.monotonic(), failed_starts)
        with contextlib.suppress(OSError):  # If it is dead already, `tend` will say why.
            assert popen.stdin
            popen.stdin.write(msgspec.json.encode(msgspec.structs.replace(self._options, name=name)) + b"\n")
            popen.stdin.flush()
