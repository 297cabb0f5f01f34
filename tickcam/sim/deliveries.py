"""Samples on their way: when each is handed over, and which are dropped in live mode."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tickcam.calib.specs import SensorSpec
from tickcam.pool.channel import Ticket
from tickcam.pool.dispatcher import Dispatcher
from tickcam.sim.audience import Audience
from tickcam.sim.samples import Envelope, Sample
from tickcam.sim.stats import Tally

log = logging.getLogger("tickcam")

# In live mode a sensor has at most this many samples that are due and still wait for a worker.
LIVE_BACKLOG_MAX = 2
# Workers finish out of order. A sample that this many later ones have overtaken is given up.
LIVE_OVERTAKEN_MAX = 2


@dataclass(eq=False, slots=True)
class Flight:
    name: str
    due_tick: int  # It is handed over at the first `tick()` from here on.
    content: Sample | tuple[Ticket, Envelope, SensorSpec]  # A sample made here, or one asked of a worker.
    wait_ms: float = 0.0

    @property
    def ticket(self) -> Ticket | None:
        return self.content[0] if isinstance(self.content, tuple) else None

    @property
    def is_in(self) -> bool:
        return self.ticket is None or self.ticket.future.done()

    @property
    def error(self) -> BaseException | None:
        return self.ticket.future.exception() if self.ticket else None


class Deliveries:
    def __init__(self, dispatcher: Dispatcher, audience: Audience) -> None:
        self.latest: dict[str, Sample] = {}
        self.tallies: defaultdict[str, Tally] = defaultdict(Tally)
        self.due_tick: float = math.inf  # Of the earliest flight.
        self._dispatcher, self._audience = dispatcher, audience
        self._flights: list[Flight] = []  # In the order of capture.

    def add(self, flight: Flight) -> None:
        self._flights.append(flight)
        self.due_tick = min(self.due_tick, flight.due_tick)

    def cancel_all(self) -> None:
        self.cancel(self._flights)
        self.latest = {}

    def cancel(self, flights: Sequence[Flight]) -> None:
        for flight in flights:
            if flight.ticket:
                self._dispatcher.cancel(flight.ticket.id)
        self._remove(flights)

    def due(self, tick: int) -> list[Flight]:
        return [flight for flight in self._flights if flight.due_tick <= tick]

    def arrived(self, tick: int, *, shed: bool) -> list[Flight]:
        """Return what is due and in, keeping each sensor's order. With `shed`, also cut each backlog."""
        streams: defaultdict[str, list[Flight]] = defaultdict(list)
        for flight in self.due(tick):
            streams[flight.name].append(flight)
        arrived: list[Flight] = []
        late: list[Flight] = []
        for flights in streams.values():
            done = [flight.is_in for flight in flights]
            for n, flight in enumerate(flights):
                if not done[n] and sum(done[n:]) < LIVE_OVERTAKEN_MAX:
                    if shed:
                        waiting = [
                            each
                            for each in flights[n:]
                            if each.ticket and self._dispatcher.is_waiting(each.ticket.id)
                        ]
                        late += waiting[:-LIVE_BACKLOG_MAX]
                    break
                (arrived if done[n] else late).append(flight)
        for flight in late:
            self.tallies[flight.name].dropped += 1
            if self.tallies[flight.name].dropped == 1:
                log.warning(
                    "Sensor %r renders slower than it is captured, so samples are dropped.", flight.name
                )
        if late:
            self.cancel(late)
        return arrived

    def wait(self, flights: Sequence[Flight]) -> None:
        start = time.perf_counter()
        for flight in flights:
            if flight.ticket:
                flight.ticket.wait()
            flight.wait_ms = (time.perf_counter() - start) * 1e3

    def hand_over(self, flights: Sequence[Flight]) -> dict[str, Sample]:
        """Return each sensor's newest of these. If one failed, raise, and keep the rest for the next call."""
        if failed := [flight for flight in flights if flight.error]:
            self._remove(failed)
            assert failed[0].error
            raise failed[0].error
        self._remove(flights)
        samples = [(flight.name, self._open(flight)) for flight in flights]
        for flight, (name, sample) in zip(flights, samples, strict=True):
            ready = flight.ticket.future.result().ready if flight.ticket else None
            self._audience.delivered(name, sample, ready)
        return dict(samples)

    def _open(self, flight: Flight) -> Sample:
        tally, render_ms = self.tallies[flight.name], 0.0
        if isinstance(flight.content, tuple):
            ticket, envelope, spec = flight.content
            delivery = ticket.future.result()
            sample = envelope.rendered(spec, delivery.sample, delivery.truth)
            tally.retried, render_ms = tally.retried + delivery.retries, delivery.ready.render_ns / 1e6
        else:
            sample = flight.content
        tally.delivered += 1
        tally.times_ms.append((render_ms, flight.wait_ms))
        if flight.name not in self.latest or self.latest[flight.name].stamp.sequence < sample.stamp.sequence:
            self.latest[flight.name] = sample
        return sample

    def _remove(self, flights: Sequence[Flight]) -> None:
        gone = set(flights)
        self._flights = [flight for flight in self._flights if flight not in gone]
        self.due_tick = min((flight.due_tick for flight in self._flights), default=math.inf)
