"""The barrier: sees each capture through to its sample or to an error, whatever the network and workers do.

It does no I/O and reads no clock. Each method takes an event and the time in seconds, and returns actions.

    waiting --a worker has room--> held --sample and acknowledgement--> delivered
       ^                            | |--an error, or the last strike--> failed
       '--its worker dies or hangs--' '--a probe finds it lost: sent again

A frame is self-contained, so a capture may be rendered twice, by anyone, at no harm but the time.
"""

import math
from collections import OrderedDict, deque
from dataclasses import dataclass, field

from tickcam.scene.arrays import Arrays, Buffer
from tickcam.sync.messages import CaptureId, SensorReady, WorkerStatus, acknowledged_id

# What goes into the barrier, and what it asks the outside world to do.


# A sample or its truth: as it came by the network, or in arrays of its own from shared memory.
SamplePayload = Buffer | Arrays


@dataclass(frozen=True, slots=True)
class CaptureRequest:
    id: CaptureId
    frame: bytes  # An encoded `WorldStateFrame` that asks for this capture alone.
    truth: bool
    timeout_s: float  # How long a worker may take over it, and how long it may find no worker.


@dataclass(frozen=True, slots=True)
class SendFrame:
    worker: str
    request: CaptureRequest


@dataclass(frozen=True, slots=True)
class SendProbe:
    worker: str
    id: CaptureId


@dataclass(frozen=True, slots=True)
class EvictWorker:
    """The worker missed a deadline. Restart it, if it is ours."""

    worker: str
    reason: str


@dataclass(frozen=True, slots=True)
class CaptureResult:
    id: CaptureId
    sample: SamplePayload
    truth: SamplePayload | None
    ready: SensorReady
    retries: int


@dataclass(frozen=True, slots=True)
class CaptureFailure:
    id: CaptureId
    reason: str


Action = SendFrame | SendProbe | EvictWorker | CaptureResult | CaptureFailure


# A capture that has been with this many workers as they died or hung is taken to be the cause.
ATTEMPTS_MAX = 4
# One worker that answers probes but whose samples never arrive gets this many tries.
RESENDS_MAX = 10
# Most captures are done before the first probe, so a healthy run sends none.
PROBE_S = 0.25
# Workers that die together are all missed within this time, so a capture is not passed among the dead.
SETTLE_S = 0.1
# A worker that missed a deadline and is the only one left gets work again after this rest.
REST_S = 1.0
# Loading and compiling are not held to a capture's timeout, but to this; and a worker busy with them
# may be slow to answer probes.
PREPARE_S_MAX = 900.0
PREPARE_SILENCE_S = 10.0
# Two workers may both answer, with unlike hardware in different bytes. A few of each part are kept.
PARTS_MAX = 4


@dataclass(slots=True, eq=False)
class _Pending:
    request: CaptureRequest
    submitted_at: float
    wanted: bool = True  # A cancelled capture keeps its place on its worker until the worker is done.
    worker: str | None = None
    deadline: float = math.inf
    last_deadline: float = math.inf  # No news from the worker moves the deadline past this.
    probe_at: float = math.inf
    resends: int = 0
    retries: int = 0
    strikes: list[str] = field(default_factory=list)
    parts: dict[tuple[str, int], SamplePayload] = field(default_factory=dict)  # By kind and checksum.
    ready: SensorReady | None = None


@dataclass(slots=True, eq=False)
class _Worker:
    window: int
    held: dict[CaptureId, _Pending] = field(default_factory=dict)
    suspect_since: float | None = None
    turn: int = 0  # When it last got work, to share work out among idle workers.


class Scheduler:
    def __init__(self) -> None:
        self._pending: dict[CaptureId, _Pending] = {}
        self._workers: dict[str, _Worker] = {}
        # One lane for each sensor of each run, served in turn, so that none starves another.
        self._lanes: OrderedDict[tuple[str, str], deque[_Pending]] = OrderedDict()
        # Captures whose worker was lost. Each goes alone to an idle worker, so that blame is exact.
        self._struck: deque[_Pending] = deque()
        self._settled_at = -math.inf
        self._staffed_at = -math.inf  # When there was last a worker, or the promise of one.
        self._turns = 0

    @property
    def workers(self) -> list[str]:
        return list(self._workers)

    def submit(self, request: CaptureRequest, now: float) -> list[Action]:
        if request.id in self._pending:
            return []
        pending = self._pending[request.id] = _Pending(request, now)
        self._lanes.setdefault((request.id.run_id, request.id.sensor), deque()).append(pending)
        return self._dispatch(now)

    def was_sent(self, id: CaptureId) -> bool:
        """Tell whether a capture is with a worker, or was with one that is lost. Any thread may ask."""
        pending = self._pending.get(id)
        return pending is not None and (pending.worker is not None or bool(pending.strikes))

    def cancel(self, id: CaptureId) -> None:
        """Make sure that a capture is neither delivered nor failed."""
        if (pending := self._pending.get(id)) is None:
            return
        if pending.worker is None:
            self._remove(pending)
        else:
            pending.wanted = False
            pending.parts.clear()

    def forget_run(self, run_id: str) -> None:
        """Drop all of a run's captures, also those with workers: nobody listens for their answers."""
        for pending in [pending for id, pending in self._pending.items() if id.run_id == run_id]:
            self._remove(pending)

    def worker_joined(self, name: str, window: int, now: float) -> list[Action]:
        self._workers.setdefault(name, _Worker(window))
        return self._dispatch(now)

    def worker_left(self, name: str, reason: str, now: float) -> list[Action]:
        if name not in self._workers:
            return []
        actions = self._strike_all(name, reason, now)
        del self._workers[name]
        self._staffed_at = max(self._staffed_at, now)
        return actions + self._dispatch(now)

    def worker_promised(self, now: float) -> None:
        """A worker is starting, under a deadline of its own, so the lack of one is no fault yet."""
        self._staffed_at = now

    def part_arrived(
        self, id: CaptureId, kind: str, checksum: int, payload: SamplePayload, now: float
    ) -> list[Action]:
        """Take a `sample` or its `truth`. `checksum` is that of the bytes as they arrived."""
        pending = self._pending.get(id)
        if pending is None or not pending.wanted:
            return []
        pending.parts[kind, checksum] = payload
        if len(pending.parts) > PARTS_MAX:
            del pending.parts[next(iter(pending.parts))]
        return self._complete(pending, now)

    def ready_arrived(self, ready: SensorReady, now: float) -> list[Action]:
        if ready.worker not in self._workers:
            return []  # It was refused, or has left; either way its captures are with others.
        self._workers[ready.worker].suspect_since = None
        pending = self._pending.get(acknowledged_id(ready))
        if pending is None:
            return self._dispatch(now)
        if pending.wanted and ready.error is None:
            pending.ready = ready
            return self._complete(pending, now)
        if pending.worker != ready.worker:
            return []
        if ready.transient:
            actions = self._strike(pending, f"worker {ready.worker} said: {ready.error}", now)
        else:
            actions = self._fail(pending, f"Worker {ready.worker} failed on it: {ready.error}")
        return actions + self._dispatch(now)

    def status_arrived(self, status: WorkerStatus, now: float) -> list[Action]:
        pending = self._pending.get(status.capture)
        if pending is None or pending.worker != status.worker:
            return []
        timeout_s = pending.request.timeout_s
        if status.held:
            preparing = status.phase in ("loading", "compiling")
            allowed_s = max(timeout_s, PREPARE_SILENCE_S) if preparing else timeout_s - status.phase_ns / 1e9
            pending.deadline = min(now + allowed_s, pending.last_deadline)
            return []
        if not pending.wanted:
            self._remove(pending)
            return self._dispatch(now)
        if pending.resends >= RESENDS_MAX:
            lost = f"worker {status.worker} got it {RESENDS_MAX} times, and no sample of its arrived whole"
            return self._strike(pending, lost, now)
        pending.resends += 1
        pending.retries += 1
        return [self._send(pending, status.worker, now)]

    def time_passed(self, now: float) -> list[Action]:
        """Call several times within the shortest timeout."""
        actions: list[Action] = []
        for name, worker in self._workers.items():
            if late := [pending for pending in worker.held.values() if now > pending.deadline]:
                reason = f"made no progress for {late[0].request.timeout_s:g} s (timeout_s)"
                worker.suspect_since = now
                actions += [EvictWorker(name, reason), *self._strike_all(name, reason, now)]
            for id, pending in worker.held.items():
                if now >= pending.probe_at:
                    pending.probe_at = now + min(PROBE_S, pending.request.timeout_s / 4)
                    actions.append(SendProbe(name, id))
        if not self._workers:
            for pending in list(self._pending.values()):
                if now > max(self._staffed_at, pending.submitted_at) + pending.request.timeout_s:
                    lack = f"There was no worker for {pending.request.timeout_s:g} s (timeout_s)."
                    actions += self._fail(pending, lack)
        return actions + self._dispatch(now)

    def _complete(self, pending: _Pending, now: float) -> list[Action]:
        """Deliver once an acknowledgement is in, with the very bytes that it vouches for."""
        if (ready := pending.ready) is None:
            return []
        sample = pending.parts.get(("sample", ready.checksum))
        truth = None if ready.truth_checksum is None else pending.parts.get(("truth", ready.truth_checksum))
        if sample is None or (pending.request.truth and truth is None):
            return []
        self._remove(pending)
        return [
            *self._dispatch(now),
            CaptureResult(pending.request.id, sample, truth, ready, pending.retries),
        ]

    def _strike_all(self, name: str, reason: str, now: float) -> list[Action]:
        held = list(self._workers[name].held.values())
        return [action for each in held for action in self._strike(each, f"worker {name} {reason}", now)]

    def _strike(self, pending: _Pending, event: str, now: float) -> list[Action]:
        pending.strikes.append(event)
        if not pending.wanted or len(pending.strikes) >= ATTEMPTS_MAX:
            return self._fail(pending, f"All {ATTEMPTS_MAX} tries at it failed.")
        assert pending.worker is not None
        del self._workers[pending.worker].held[pending.request.id]
        pending.worker = None
        pending.retries += 1
        self._struck.append(pending)
        self._settled_at = now + SETTLE_S
        return []

    def _fail(self, pending: _Pending, reason: str) -> list[Action]:
        self._remove(pending)
        history = "".join(f"\n  Try {n}: {event}" for n, event in enumerate(pending.strikes, 1))
        return [CaptureFailure(pending.request.id, reason + history)] if pending.wanted else []

    def _remove(self, pending: _Pending) -> None:
        id = pending.request.id
        del self._pending[id]
        if pending.worker is not None:
            del self._workers[pending.worker].held[id]
        elif pending.strikes:
            self._struck.remove(pending)
        else:
            lane = self._lanes[id.run_id, id.sensor]
            lane.remove(pending)
            if not lane:
                del self._lanes[id.run_id, id.sensor]

    def _dispatch(self, now: float) -> list[Action]:
        actions: list[Action] = []
        while (self._struck or self._lanes) and (name := self._least_busy(now)) is not None:
            worker = self._workers[name]
            if self._struck and (worker.held or now < self._settled_at):
                break
            pending = self._struck.popleft() if self._struck else self._next_in_turn()
            self._turns += 1
            worker.turn, worker.held[pending.request.id] = self._turns, pending
            pending.worker, pending.resends = name, 0
            pending.last_deadline = now + PREPARE_S_MAX + pending.request.timeout_s
            actions.append(self._send(pending, name, now))
        return actions

    def _next_in_turn(self) -> _Pending:
        key, lane = self._lanes.popitem(last=False)
        pending = lane.popleft()
        if lane:
            self._lanes[key] = lane
        return pending

    def _least_busy(self, now: float) -> str | None:
        all_suspect = all(worker.suspect_since is not None for worker in self._workers.values())
        free = [
            (len(worker.held), worker.turn, name)
            for name, worker in self._workers.items()
            if (worker.suspect_since is None or (all_suspect and now >= worker.suspect_since + REST_S))
            and len(worker.held) < worker.window
            and not any(pending.strikes for pending in worker.held.values())
        ]
        return min(free)[2] if free else None

    def _send(self, pending: _Pending, worker: str, now: float) -> SendFrame:
        timeout_s = pending.request.timeout_s
        pending.deadline = min(now + timeout_s, pending.last_deadline)
        pending.probe_at = now + min(PROBE_S, timeout_s / 4)
        return SendFrame(worker, pending.request)
