"""Joins the barrier to a link, a clock and threads, for all the runs of one process on one pool."""

import logging
import queue
import secrets
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable

from tickcam.errors import ProtocolError, SimulationError, WorkerError
from tickcam.pool.admission import WorkerAdmission
from tickcam.pool.future import Future
from tickcam.sync.messages import CaptureId, SensorReady, WorkerStatus, checksum, decode, encode
from tickcam.sync.scheduler import (
    Action,
    CaptureFailure,
    CaptureRequest,
    CaptureResult,
    EvictWorker,
    Scheduler,
    SendFrame,
    SendProbe,
)
from tickcam.transport import keys
from tickcam.transport.hatch import Hatch
from tickcam.transport.interface import Transport
from tickcam.transport.shelf import Shelved

log = logging.getLogger("tickcam")

NOTES_MAX = 16
CANCELLED = "The sample was cancelled by reset() or close()."


class Dispatcher:
    """`submit`, `cancel`, `is_unsent` and `workers` take no lock, and leave the barrier to a sender thread.

    They run in the user's thread, which Ctrl-C or a signal handler's `close()` may interrupt anywhere.
    """

    def __init__(self, link: Transport, *, is_host: bool) -> None:
        self.link = link
        self.roster = WorkerAdmission()
        self.family = secrets.token_hex(4)  # How the ids of our runs start.
        self._hatches = weakref.WeakValueDictionary[str, Hatch]()  # Of the workers that this process started.
        self.on_lost: Callable[[str, str], bool] = lambda worker, reason: False  # True: the worker is ours.
        self.warnings: deque[str] = deque(maxlen=NOTES_MAX)  # For a user's thread to raise.
        self._notes: deque[str] = deque(maxlen=NOTES_MAX)  # Why there may be no worker.
        self._is_host = is_host
        self._lock = threading.Lock()
        self._barrier = Scheduler()
        self._futures: dict[CaptureId, Future] = {}
        # A request to submit, the id of one to cancel, or None to end. A run's samples in flight bound it.
        self._commands: queue.SimpleQueue[CaptureRequest | CaptureId | None] = queue.SimpleQueue()
        self._closed: str | None = None
        self._told_of_compiling, self._last_notice = False, ""
        link.watch(keys.WORKER_TOKENS, self._on_token)
        threading.Thread(target=self._run_commands, name="tickcam-sender", daemon=True).start()

    @property
    def workers(self) -> list[str]:
        return self._barrier.workers

    def add_hatch(self, worker: str, hatch: Hatch) -> None:
        """Use it for as long as the caller holds it."""
        self._hatches[worker] = hatch
        hatch.line.listen(self.on_message, self.link.malformed)

    def submit(self, request: CaptureRequest, future: Future) -> None:
        """See to it that the future is resolved. It is idempotent."""
        if future.done():
            return
        self._futures[request.id] = future
        if self._closed:
            self._abort(request.id, WorkerError(self._closed))
        else:
            self._commands.put(request)

    def is_unsent(self, id: CaptureId) -> bool:
        """Tell whether a capture still waits for its first worker."""
        return not self._barrier.was_sent(id) and id in self._futures

    def cancel(self, id: CaptureId) -> None:
        """Give a capture up, and wake whoever waits for it."""
        self._abort(id, SimulationError(CANCELLED))
        if not self._closed:
            self._commands.put(id)

    def cancel_run(self, run_id: str) -> None:
        for id in list(self._futures):
            if id.run_id == run_id:
                self._abort(id, SimulationError(CANCELLED))
        with self._lock:
            self._barrier.forget_run(run_id)

    def time_passed(self, *, worker_promised: bool) -> None:
        if worker_promised:
            with self._lock:
                self._barrier.worker_promised(time.monotonic())
        self._apply(self._barrier.time_passed)

    def note(self, event: str, *, loudly: bool = True) -> None:
        """Log what befell a worker, and keep it for the error that may follow."""
        log.log(logging.WARNING if loudly else logging.INFO, "%s", event)
        self._notes.append(event)

    def worker_left(self, worker: str, reason: str) -> None:
        if worker in self.workers:
            self.note(f"Worker {worker} {reason}.")
            self._apply(self._barrier.worker_left, worker, reason)

    def on_message(self, key: str, payload: bytes, attachment: bytes) -> None:
        """Take what a worker sends to any of our runs."""
        kind = keys.kind_of(key)
        if kind in ("sample", "truth"):
            self._apply(
                self._barrier.part_arrived, decode(attachment, CaptureId), kind, checksum(payload), payload
            )
        elif kind == "shelved":
            note = decode(payload, Shelved)
            if hatch := self._hatches.get(note.worker):  # Else it has gone, and its captures are with others.
                self._apply(self._barrier.part_arrived, note.capture, note.kind, *hatch.shelf.take(note))
        elif kind == "ready":
            self._apply(self._barrier.ready_arrived, decode(payload, SensorReady))
        elif kind == "status":
            status = decode(payload, WorkerStatus)
            if hatch := self._hatches.get(status.worker):
                hatch.line.drain()
            if status.phase == "compiling" and not self._told_of_compiling:
                self._told_of_compiling = True
                log.warning(
                    "tickcam is compiling its kernels. This takes a minute, once: they are kept on disk."
                )
            self._apply(self._barrier.status_arrived, status)

    def close(self, reason: str) -> None:
        """Fail all that is pending, and all that is submitted from now on."""
        self._closed = self._closed or reason
        self._commands.put(None)
        for id in list(self._futures):
            self._abort(id, WorkerError(reason))

    def _abort(self, id: CaptureId, error: Exception) -> None:
        if future := self._futures.pop(id, None):
            future.resolve(error)

    def _run_commands(self) -> None:
        try:
            while (command := self._commands.get()) is not None:
                self._apply(self._run_command, command)
        except Exception as error:
            if not self._closed:
                log.exception("The pool stopped.")
                self.close(f"The pool stopped: {error}")

    def _run_command(self, command: CaptureRequest | CaptureId, now: float) -> list[Action]:
        if isinstance(command, CaptureId):
            self._barrier.cancel(command)
        elif command.id in self._futures:  # Else it was cancelled in the queue.
            return self._barrier.submit(command, now)
        return []

    def _on_token(self, key: str, alive: bool) -> None:
        try:
            worker, info = keys.parse_worker_token(key)
        except ProtocolError:
            if alive:
                raise
            return
        if not alive:
            if not self._closed and not self.on_lost(worker, "lost its connection"):
                self.worker_left(worker, "left")
        elif reason := self.roster.objection(info):
            self.note(f"Worker {worker} was refused: {reason}.")
            if self._is_host:  # A guest that is itself out of date must not send good workers away.
                self.link.put(keys.message("refusal", worker), reason.encode())
        else:
            log.info("Worker %s joined: %s on %s.", worker, info.renderer.backends, info.renderer.hardware)
            if info.notice and info.notice != self._last_notice:
                self._last_notice = info.notice
                log.warning("Worker %s says: %s", worker, info.notice)
            if warning := self.roster.admit(worker, info):
                self.warnings.append(warning)
            self._apply(self._barrier.worker_joined, worker, info.window)

    def _apply(self, event: Callable[..., list[Action]], *args: object) -> None:
        with self._lock:
            actions = event(*args, time.monotonic())
        self._perform(actions)

    def _perform(self, actions: list[Action]) -> None:
        """Runs without the lock, since a reply may come back before `put` returns."""
        for action in actions:
            match action:
                case SendFrame(worker, request):
                    key, hatch = keys.message("frame", worker), self._hatches.get(worker)
                    if not (hatch and hatch.line.put(key, request.frame)):
                        self.link.put(key, request.frame)
                case SendProbe(worker, id):
                    self.link.put(keys.message("probe", worker), encode(id))
                case EvictWorker(worker, reason):
                    if not self.on_lost(worker, reason):
                        log.warning("Worker %s %s; its captures go to others.", worker, reason)
                case CaptureResult() | CaptureFailure():
                    self._resolve(action)

    def _resolve(self, outcome: CaptureResult | CaptureFailure) -> None:
        with self._lock:
            future, unstaffed = self._futures.pop(outcome.id, None), not self._barrier.workers
        if future is None:
            return
        if isinstance(outcome, CaptureResult):
            future.resolve(outcome)
            return
        id, notes = outcome.id, list(self._notes)[-3:] if unstaffed else []
        what = "its warm-up sample" if id.episode < 0 else f"sample {id.sequence} at tick {id.tick}"
        future.resolve(
            WorkerError("\n".join([f"Sensor {id.sensor!r} lost {what}. {outcome.reason}", *notes]))
        )
