"""Samples on their way: when each is handed over, and which are dropped in live mode."""

import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from tickcam.calib.specs import SensorSpec
from tickcam.errors import SimulationError, TickcamError
from tickcam.pool.channel import Ticket
from tickcam.pool.dispatcher import CANCELLED, Dispatcher
from tickcam.runtime.interrupts import run_to_completion
from tickcam.runtime.observer import SampleDelivered
from tickcam.runtime.samples import Envelope, Sample
from tickcam.runtime.sinks import SinkDispatcher
from tickcam.sync.messages import WorldStateFrame

# What became of each sensor's samples.


# Percentiles cover this many of the latest samples, so that memory stays flat.
TIMES_KEPT = 4096


@dataclass(frozen=True, kw_only=True)
class SensorStats:
    """Counts since `attach`. Times are wall-clock milliseconds, NaN before the first sample."""

    delivered: int
    skipped: int  # Never captured, because `tick()` was called too seldom.
    dropped: int  # Captured, but too late in live mode, or never returned because every call raised.
    retried: int  # Tries after the first, for a lost message or a lost worker.
    render_ms_p50: float  # In the worker.
    render_ms_p99: float
    wait_ms_p50: float  # How long the caller was held up by the time that the sample was in.
    wait_ms_p99: float


@dataclass
class SensorCounters:
    delivered: int = 0
    skipped: int = 0
    dropped: int = 0
    retried: int = 0
    times_ms: deque[tuple[float, float]] = field(default_factory=lambda: deque(maxlen=TIMES_KEPT))

    def summary(self) -> SensorStats:
        medians, tails = np.percentile(self.times_ms or [(math.nan, math.nan)], (50, 99), axis=0).tolist()
        return SensorStats(
            delivered=self.delivered,
            skipped=self.skipped,
            dropped=self.dropped,
            retried=self.retried,
            render_ms_p50=medians[0],
            render_ms_p99=tails[0],
            wait_ms_p50=medians[1],
            wait_ms_p99=tails[1],
        )


T = TypeVar("T")

# In live mode a sensor has at most this many samples that are due and still wait for a worker.
LIVE_BACKLOG_MAX = 2
# Workers finish out of order. A sample that this many later ones have overtaken is given up.
LIVE_OVERTAKEN_MAX = 2
# While every call raises, so many samples of each sensor are kept for the first one that returns.
UNRETURNED_MAX = 64
# The `due_tick` of what `capture()` and `reset()` take.
AT_ONCE = -1


@dataclass(frozen=True, slots=True)
class Render:
    """A sample that is asked of a worker."""

    frame: WorldStateFrame
    ticket: Ticket
    envelope: Envelope
    spec: SensorSpec


@dataclass(eq=False, slots=True)
class PendingSample:
    name: str
    sequence: int
    due_tick: int  # It is handed over at the first `tick()` from here on.
    content: Sample | Render
    on_demand: bool  # `capture()` took it.
    wait_ms: float = 0.0

    @property
    def ticket(self) -> Ticket | None:
        return self.content.ticket if isinstance(self.content, Render) else None

    @property
    def is_in(self) -> bool:
        return self.ticket is None or self.ticket.future.done()


class ReadySamples:
    """The samples that a call is about to return. Until `confirm`, they stay for the next call too."""

    def __init__(self, unreturned: dict[PendingSample, Sample], flights: Sequence[PendingSample]) -> None:
        self._unreturned = unreturned
        self._samples = {flight: unreturned[flight] for flight in flights if flight in unreturned}

    def all_samples(self) -> list[tuple[str, Sample]]:
        return [(flight.name, sample) for flight, sample in self._samples.items()]

    def newest_samples(self) -> dict[str, Sample]:
        newest: dict[str, Sample] = {}
        for flight, sample in self._samples.items():
            if flight.name not in newest or newest[flight.name].stamp.sequence < flight.sequence:
                newest[flight.name] = sample
        return newest

    def confirm(self) -> None:
        for flight in self._samples:
            self._unreturned.pop(flight, None)

    def revoke(self) -> None:
        in_order = self._samples | self._unreturned
        self._unreturned.clear()
        self._unreturned.update(in_order)


def confirmed(result: T, handovers: Sequence[ReadySamples]) -> T:
    """Return `result` and confirm the handovers; or, if interrupted, do neither. Call it last of all."""
    try:
        for each in handovers:
            each.confirm()
        return result
    except BaseException:
        for each in handovers:
            each.revoke()
        raise


class SampleQueue:
    """A sample goes from the flights to the sinks and `unreturned`, and from there to the caller.

    Each move is worked out first, and then made by an idempotent step, so that no exception loses a sample.
    """

    def __init__(self, dispatcher: Dispatcher, audience: SinkDispatcher, errors: list[Exception]) -> None:
        """The errors of samples that failed are added to `errors`."""
        self.latest: dict[str, Sample] = {}
        self.tallies: defaultdict[str, SensorCounters] = defaultdict(SensorCounters)
        self.unreturned: dict[PendingSample, Sample] = {}
        self.warnings: set[str] = set()  # For the call to raise, once its samples are safe.
        self._dispatcher = dispatcher
        self._audience = audience
        self._errors = errors
        self._flights: dict[PendingSample, None] = {}  # In the order of capture.

    @property
    def due_tick(self) -> float:
        """That of the earliest flight."""
        return min((flight.due_tick for flight in self._flights), default=math.inf)

    def send(self, flights: Sequence[PendingSample]) -> None:
        """Start them on their way. It is idempotent."""
        for flight in flights:
            self._flights[flight] = None
            if ticket := flight.ticket:
                self._dispatcher.submit([ticket.future])

    def cancel_all(self) -> None:
        self._cancel(list(self._flights))
        self.unreturned.clear()
        self.latest = {}

    def set_skipped(self, totals: Mapping[str, int]) -> None:
        for name, total in totals.items():
            if not self.tallies[name].skipped:
                self.warnings.add(
                    f"Sensor {name!r} skipped {total} samples, because tick() was not called "
                    "in time for them. Call it more often or lower rate_hz; stats() counts further skips."
                )
            self.tallies[name].skipped = total

    def due(self, tick: int) -> list[PendingSample]:
        return [flight for flight in self._flights if flight.due_tick <= tick]

    def arrived(self, tick: int, *, shed: bool) -> list[PendingSample]:
        """Return what is due and in, keeping each sensor's order. With `shed`, also cut each backlog."""
        streams: defaultdict[str, list[PendingSample]] = defaultdict(list)
        for flight in self.due(tick):
            streams[flight.name].append(flight)
        arrived: list[PendingSample] = []
        late: list[PendingSample] = []
        for flights in streams.values():
            done = [flight.is_in for flight in flights]
            for n, flight in enumerate(flights):
                if not done[n] and sum(done[n:]) < LIVE_OVERTAKEN_MAX:
                    late += self._excess(flights[n:]) if shed else []
                    break
                (arrived if done[n] else late).append(flight)
        if late:
            self._drop(late)
        return arrived

    def wait(self, flights: Sequence[PendingSample]) -> None:
        start = time.perf_counter()
        for flight in flights:
            if flight.ticket:
                flight.ticket.wait()
            if flight not in self._flights:
                raise SimulationError(CANCELLED)
            flight.wait_ms = (time.perf_counter() - start) * 1e3

    def deliver(self, flights: Sequence[PendingSample]) -> None:
        """Give these, which are in, to the sinks, and keep them for the caller."""
        if len(self.unreturned) > UNRETURNED_MAX:
            self._trim_unreturned()
        pending: defaultdict[str, list[int]] = defaultdict(list)  # Each sensor's sequences.
        for flight in self._flights if flights else ():
            pending[flight.name].append(flight.sequence)
        for flight in flights:
            if flight not in self._flights:  # A sink has called `reset()`.
                continue
            pending[flight.name].remove(flight.sequence)
            try:
                sample = _sample_of(flight)
            except TickcamError as error:
                self._fail(flight, error)
            else:
                self._deliver(flight, sample, min(pending[flight.name], default=None))

    def _deliver(self, flight: PendingSample, sample: Sample, oldest_pending: int | None) -> None:
        name = flight.name
        tally = self.tallies[name]
        delivery = flight.ticket.future.result() if flight.ticket else None
        delivered = tally.delivered + 1
        retried = tally.retried + (delivery.retries if delivery else 0)
        event = SampleDelivered(
            name=name,
            sample=sample,
            ready=delivery.ready if delivery else None,
            on_demand=flight.on_demand,
            oldest_pending=oldest_pending,
        )
        calls = self._audience.calls_for([event])

        def commit() -> None:
            self._flights.pop(flight, None)
            self.unreturned[flight] = sample
            tally.delivered = delivered
            tally.retried = retried
            if name not in self.latest or self.latest[name].stamp.sequence < flight.sequence:
                self.latest[name] = sample
            self._audience.tell(calls)

        run_to_completion(commit)
        tally.times_ms.append((delivery.ready.render_ns / 1e6 if delivery else 0.0, flight.wait_ms))

    def _fail(self, flight: PendingSample, error: Exception) -> None:
        if error not in self._errors:
            self._errors.append(error)
        del self._flights[flight]

    def _excess(self, flights: Sequence[PendingSample]) -> list[PendingSample]:
        """Return those of one sensor's flights that its backlog has no room for."""
        unsent = [each for each in flights if each.ticket and self._dispatcher.is_unsent(each.ticket.id)]
        # With no worker the oldest stays, so that it runs into its deadline and the error, as in lockstep.
        first = 0 if self._dispatcher.workers else 1
        return unsent[first:-LIVE_BACKLOG_MAX]

    def _drop(self, flights: Sequence[PendingSample]) -> None:
        counts = Counter(flight.name for flight in flights)
        totals = {name: self.tallies[name].dropped + count for name, count in counts.items()}

        def commit() -> None:
            self._cancel(flights)
            for name, total in totals.items():
                self.tallies[name].dropped = total
                # The text never varies, so that Python's default filter shows it once.
                self.warnings.add(
                    f"Sensor {name!r} renders slower than it is captured, so live mode drops samples. "
                    "Add workers, lower rate_hz or use lockstep; stats() counts the drops."
                )

        run_to_completion(commit)

    def _cancel(self, flights: Sequence[PendingSample]) -> None:
        for flight in flights:
            self._flights.pop(flight, None)
        for flight in flights:
            if flight.ticket:
                self._dispatcher.cancel(flight.ticket.id)

    def _trim_unreturned(self) -> None:
        counts: Counter[str] = Counter()
        for flight in reversed(list(self.unreturned)):
            counts[flight.name] += 1
            if counts[flight.name] > UNRETURNED_MAX:
                del self.unreturned[flight]
                self.tallies[flight.name].dropped += 1
                self.warnings.add(
                    f"Calls kept raising, so only the last {UNRETURNED_MAX} samples of {flight.name!r} were "
                    "kept to be returned. The sinks got all; stats() counts the others as dropped."
                )


def _sample_of(flight: PendingSample) -> Sample:
    if not isinstance(render := flight.content, Render):
        return render
    delivery = render.ticket.future.result()
    return render.envelope.rendered(render.spec, delivery.sample, delivery.truth)
