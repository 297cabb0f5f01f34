"""Workers on this machine: a process, or a thread of this one."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence

import msgspec

from tickcam.errors import InputError
from tickcam.machine import usable_cores
from tickcam.pool.dispatcher import Dispatcher
from tickcam.transport.hatch import Hatch
from tickcam.transport.interface import Transport
from tickcam.worker.process import EXIT_CANNOT_WORK, WorkerOptions

LAST_WORDS_BYTES = 2000


def visible_gpus(gpus: Sequence[int]) -> list[str]:
    """Return what `CUDA_VISIBLE_DEVICES` must be for each GPU, numbered as this process sees them."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = None if listed is None else [name.strip() for name in listed.split(",") if name.strip()]
    for gpu in gpus:
        if not hasattr(gpu, "__index__") or gpu < 0:
            raise InputError(f"gpus must be a list of GPU numbers, such as [0, 1], not {gpus!r}.")
        if names is not None and gpu >= len(names):
            raise InputError(f"There is no GPU {gpu}: CUDA_VISIBLE_DEVICES is {listed!r}.")
    return [str(gpu) if names is None else names[gpu] for gpu in gpus]


class ProcessRunner:
    def __init__(
        self, options: WorkerOptions, sharing_with: int, gpu: str | None, dispatcher: Dispatcher
    ) -> None:
        environment = {
            "TICKCAM_THREADS": str(max(1, usable_cores() // sharing_with)),
            **os.environ,
            **({} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu}),
            "OPENBLAS_NUM_THREADS": "1",
            # The worker imports what this process would, wherever its script or notebook has pointed it.
            "PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in sys.path),
        }
        self._hatch: Hatch | None
        self._hatch, key = Hatch.make(dispatcher.family) or (None, None)
        if self._hatch:
            dispatcher.add_hatch(options.name, self._hatch)
            options = msgspec.structs.replace(options, hatch=key)
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - closed when the process ends.
        # A session of its own keeps the terminal's Ctrl-C for the user's program, which then ends us.
        try:
            self.popen = subprocess.Popen(
                [sys.executable, "-P", "-m", "tickcam.worker.process"],
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=self._output,
                env=environment,
                start_new_session=True,
                pass_fds=(key.line, key.shelf) if key else (),
            )
        finally:
            if key:
                os.close(key.line)
        assert self.popen.stdin
        self._input = self.popen.stdin
        with contextlib.suppress(OSError):  # If it is dead already, `end` will say why.
            self._input.write(msgspec.json.encode(options) + b"\n")
            self._input.flush()

    def has_ended(self) -> bool:
        return self.popen.poll() is not None

    def end(self, reason: str | None) -> tuple[str, bool]:
        self.popen.kill()  # A worker holds nothing that needs saving.
        if self._hatch:
            self._hatch.line.close()
        self._hatch = None
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(1.0)
        with contextlib.suppress(OSError):
            self._input.close()
        with self._output as output:
            output.seek(max(0, output.seek(0, os.SEEK_END) - LAST_WORDS_BYTES))
            words = output.read().decode(errors="replace").strip()
        code = self.popen.returncode or 0
        how = (
            f"died of signal {-code} ({signal.strsignal(-code)})"
            if code < 0
            else f"exited with status {code}"
        )
        return f"{reason or how} (process {self.popen.pid})" + (
            words and f": {words}"
        ), code == EXIT_CANNOT_WORK


class ThreadRunner:
    def __init__(self, link: Transport, options: WorkerOptions) -> None:
        from tickcam.render.registry import Backends  # Numba, which other pools leave to their workers.
        from tickcam.worker.request_loop import Worker

        self._worker: Worker | None = None
        self._stopped, self._fate = False, "stopped"

        def run() -> None:
            try:  # Back ends open on the thread that uses them, as OpenGL demands.
                self._worker = Worker(link, options.name, Backends(options.mesh, options.splat))
                if not self._stopped:
                    self._worker.run()
            except Exception as error:
                self._fate = f"raised {type(error).__name__}: {error}"

        self._thread = threading.Thread(target=run, name="tickcam-worker", daemon=True)
        self._thread.start()

    def has_ended(self) -> bool:
        return not self._thread.is_alive()

    def end(self, reason: str | None) -> tuple[str, bool]:
        self._stopped = True
        if self._worker:
            self._worker.stop()
        self._thread.join(1.0)
        return reason or self._fate, True
