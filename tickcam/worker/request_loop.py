"""A render worker: takes frames, and answers each capture with a sample and an acknowledgement."""

import contextlib
import logging
import threading
import time
import traceback
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numba.core.event

from tickcam.errors import ProtocolError, TickcamError, WorkerError
from tickcam.render.registry import Backends
from tickcam.render.renderer import RenderedSample
from tickcam.scene.arrays import Arrays, packed_buffers
from tickcam.sync.messages import (
    PROTOCOL_VERSION,
    Capture,
    CaptureId,
    Phase,
    WorkerInfo,
    WorkerStatus,
    WorldStateFrame,
    capture_id,
    checksum,
    decode,
    encode,
    ready_for,
)
from tickcam.transport import keys
from tickcam.transport.hatch import Hatch
from tickcam.transport.interface import Transport, UnreachableError
from tickcam.transport.shelf import Shelved
from tickcam.worker.asset_fetch import AssetDiskCache
from tickcam.worker.scene_cache import SceneCache

# What a worker is doing, and since when. A run holds only `rendering` to a capture's timeout.


class PhaseTracker(numba.core.event.Listener):
    """Numba loads or compiles a kernel at its first call, in mid-render and on any thread; this notices."""

    def __init__(self, on_slow_phase: Callable[[], None]) -> None:
        self._on_slow_phase, self._lock = on_slow_phase, threading.Lock()
        self._step: Phase = "idle"
        self._open: Counter[str] = Counter()  # Numba's events that have started and not ended.
        self._current: tuple[Phase, int] = ("idle", 0)

    @contextlib.contextmanager
    def watching_numba(self) -> Iterator[None]:
        install = numba.core.event.install_listener
        with install("numba:compile", self), install("numba:compiler_lock", self):
            yield

    def enter(self, step: Phase) -> None:
        self._step = step
        self._update(restart=True)

    def current(self) -> tuple[Phase, int]:
        """Return the phase, and how many nanoseconds it has lasted."""
        phase, since_ns = self._current
        return phase, 0 if phase == "idle" else time.monotonic_ns() - since_ns

    def on_start(self, event: Any) -> None:
        self._count(event.kind, 1)

    def on_end(self, event: Any) -> None:
        self._count(event.kind, -1)

    def _count(self, kind: str, change: int) -> None:
        with self._lock:
            self._open[kind] = max(0, self._open[kind] + change)
        self._update(restart=False)

    def _update(self, *, restart: bool) -> None:
        with self._lock:
            before, phase = self._current[0], self._step
            if phase != "idle" and self._open["numba:compiler_lock"]:
                phase = "compiling" if self._open["numba:compile"] else "loading"
            if restart or phase != before:
                self._current = phase, time.monotonic_ns()
        if phase != before and phase in ("loading", "compiling"):
            self._on_slow_phase()


log = logging.getLogger("tickcam")

# Each process that shares the pool sends a window's worth. What is dropped past this, probes find and resend.
CAPTURES_QUEUED_MAX = 4096
ERROR_TEXT_MAX = 8000


@dataclass(frozen=True, slots=True)
class _Job:
    id: CaptureId
    frame: WorldStateFrame
    capture: Capture

    @property
    def scene(self) -> str:
        return self.frame.scene_revision


class Worker:
    """`run` renders on the calling thread, while the link's thread takes frames and answers probes."""

    def __init__(
        self,
        link: Transport,
        name: str,
        backends: Backends,
        cache: AssetDiskCache | None = None,
        hatch: Hatch | None = None,
    ) -> None:
        self.name, self._hatch, self._window = name, hatch, 2 * backends.batch
        self._link, self._backends = link, backends
        self._stages = SceneCache(link, backends, cache)
        self._changed = threading.Condition()
        self._queues: OrderedDict[str, deque[_Job]] = OrderedDict()  # By run, served in turn.
        self._held: set[CaptureId] = set()
        self._ended_runs: list[str] = []
        self._current: CaptureId | None = None
        self._phases = PhaseTracker(self._report_current)
        self._stopped = False
        self._refusal: str | None = None

    def run(self, while_idle: Callable[[], None] = lambda: None) -> None:
        """Serve until `stop`. `while_idle` is called after each second without work, and may raise."""
        info = WorkerInfo(
            protocol=PROTOCOL_VERSION,
            renderer=self._backends.identity,
            window=self._window,
            notice=self._backends.notice,
        )
        if self._hatch:
            self._hatch.line.listen(self._on_message, self._link.malformed)
        # The token comes last, so whoever sees it can already reach us.
        declared = [
            self._link.subscribe(keys.inbox(self.name), self._on_message),
            self._link.watch(keys.RUN_TOKENS, self._on_run_token),
            self._link.announce(keys.worker_token(self.name, info)),
        ]
        try:
            with self._phases.watching_numba():
                while not self._stopped:
                    if batch := self._next_batch():
                        self._answer(batch)
                    else:
                        while_idle()
        finally:
            for undo in reversed(declared):
                undo()
        if self._refusal is not None:
            raise WorkerError(f"The pool refused this worker: {self._refusal}.")

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify()

    def _on_message(self, key: str, payload: bytes, attachment: bytes) -> None:
        kind = keys.kind_of(key)
        if kind == "frame":
            self._enqueue(decode(payload, WorldStateFrame))
        elif kind == "probe":
            self._catch_up()
            self._report(decode(payload, CaptureId))
        elif kind == "refusal":
            self._refusal = payload[:ERROR_TEXT_MAX].decode(errors="replace")
            self.stop()

    def _on_run_token(self, key: str, alive: bool) -> None:
        if not alive:
            self._catch_up()
            with self._changed:
                self._ended_runs.append(key.rpartition("/")[2])
                self._held -= {job.id for job in self._queues.pop(self._ended_runs[-1], ())}
                self._changed.notify()

    def _catch_up(self) -> None:
        if self._hatch:
            self._hatch.line.drain()

    def _enqueue(self, frame: WorldStateFrame) -> None:
        with self._changed:
            for capture in frame.captures:
                id = capture_id(frame, capture)
                if len(self._held) >= CAPTURES_QUEUED_MAX:
                    raise ProtocolError(f"More than {CAPTURES_QUEUED_MAX} captures are queued.")
                if id not in self._held:
                    self._held.add(id)
                    self._queues.setdefault(frame.run_id, deque()).append(_Job(id, frame, capture))
                    self._changed.notify()

    def _next_batch(self) -> list[_Job]:
        """Take the next run's first job and, up to a batch, others that wait for the same scene."""
        batch: list[_Job] = []
        with self._changed:
            self._changed.wait_for(lambda: self._queues or self._ended_runs or self._stopped, 1.0)
            ended, self._ended_runs = self._ended_runs, []
            while len(batch) < self._backends.batch:
                alike = (
                    run
                    for run, queue in self._queues.items()
                    if not batch or queue[0].scene == batch[0].scene
                )
                if (run_id := next(alike, None)) is None:
                    break
                queue = self._queues.pop(run_id)
                batch.append(queue.popleft())
                if queue:
                    self._queues[run_id] = queue
        if ended:
            self._stages.forget(ended)
        return batch

    def _report_current(self) -> None:
        """A run hears of a slow phase at once, since the worker may then be slow to answer probes."""
        if self._current:
            self._report(self._current)

    def _report(self, id: CaptureId) -> None:
        phase, phase_ns = self._phases.current()
        status = WorkerStatus(
            worker=self.name, capture=id, held=id in self._held, phase=phase, phase_ns=phase_ns
        )
        self._link.put(keys.message("status", id.run_id), encode(status))

    def _answer(self, batch: list[_Job]) -> None:
        self._current = batch[0].id
        try:
            rendered, render_ns = self._render(batch)
        except Exception as error:
            if len(batch) > 1:  # Alone, each gets its own error, and may fit where the batch did not.
                for job in batch:
                    self._answer([job])
                return
            text = _described(error)
            log.info("Could not render %s: %s", batch[0].id, text)
            self._acknowledge(
                batch[0].id, error=text[:ERROR_TEXT_MAX], transient=isinstance(error, UnreachableError)
            )
        else:
            for job, (sample, truth) in zip(batch, rendered, strict=True):
                sums = {"checksum": self._publish("sample", job.id, sample)}
                if truth is not None:
                    sums["truth_checksum"] = self._publish("truth", job.id, truth)
                self._acknowledge(job.id, render_ns=render_ns // len(batch), **sums)
        self._current = None
        self._phases.enter("idle")

    def _render(self, batch: list[_Job]) -> tuple[list[RenderedSample], int]:
        for job in batch:  # It is the same stage for all, and each run keeps it loaded.
            if (stage := self._stages.find(job.id.run_id, job.scene)) is None:
                self._phases.enter("loading")
                stage = self._stages.load(job.id.run_id, job.scene)
        assert stage
        self._phases.enter("rendering")
        start_ns = time.monotonic_ns()
        return stage.render([(job.frame, job.capture) for job in batch]), time.monotonic_ns() - start_ns

    def _publish(self, kind: Literal["sample", "truth"], id: CaptureId, arrays: Arrays) -> int:
        """Send a part, and sum it while the run takes it in."""
        parts, hatch = packed_buffers(arrays), self._hatch_to(id.run_id)
        if hatch and (place := hatch.shelf.put(parts, 2 * self._window + 2)):
            slot, start, packed = place
            note = Shelved(worker=self.name, capture=id, kind=kind, slot=slot, start=start, size=len(packed))
            self._send("shelved", id.run_id, encode(note))
            return checksum(packed)
        payload = b"".join(parts)
        self._send(kind, id.run_id, payload, encode(id))
        return checksum(payload)

    def _acknowledge(self, id: CaptureId, **outcome: object) -> None:
        ready = ready_for(id, worker=self.name, renderer=self._backends.identity, **outcome)
        self._send("ready", id.run_id, encode(ready))
        with self._changed:  # Only now, so that no probe is told "not held" ahead of the answer.
            self._held.discard(id)

    def _hatch_to(self, run_id: str) -> Hatch | None:
        return self._hatch if self._hatch and run_id.startswith(self._hatch.family) else None

    def _send(self, kind: str, run_id: str, *content: bytes) -> None:
        key, hatch = keys.message(kind, run_id), self._hatch_to(run_id)
        if not (hatch and hatch.line.put(key, *content)):
            self._link.put(key, *content)


def _described(error: Exception) -> str:
    """Put the error's own words first, since the command line shows one line and the limit cuts the end."""
    text = f"{type(error).__name__}: {error}"
    return (
        text
        if isinstance(error, TickcamError)
        else "".join([text, "\n", *traceback.format_tb(error.__traceback__)])
    )
