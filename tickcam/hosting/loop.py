"""Steps a session: paced to the wall clock, steered by requests, and driven by a policy."""

import math
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import mujoco

from tickcam.hosting.scenario_handler import NamedSamples, ScenarioHandler
from tickcam.hosting.scenario_server import ENDED, ScenarioServer
from tickcam.runtime.samples import Samples
from tickcam.sim.session import SimSession

if TYPE_CHECKING:
    from tickcam.hosting.control_server import ControlServer

Controller = Callable[[mujoco.MjData], None]

_PAUSED_NAP_S = 0.25  # A request ends it at once.
# A run that falls further behind the wall clock than this gives the time up, and does not race to regain it.
_CATCH_UP_MAX_S = 1.0


class SimLoop:
    def __init__(
        self,
        session: SimSession,
        *,
        control: Controller | None,
        realtime: float = math.inf,
        server: ScenarioServer | None = None,
        drive: "ControlServer | None" = None,
        paused: bool = False,
    ) -> None:
        """`control` is called before each step, until a policy has acted."""
        self.steps = 0  # In all episodes.
        self.realtime = realtime
        # Whether only the machine's speed can make the run late.
        self.is_steady = math.isfinite(realtime) and not (server or drive)
        self._session, self._control, self._server, self._drive = session, control, server, drive
        self._step_wall_s = session.model.opt.timestep / realtime
        self._scenario = ScenarioHandler(session, server, self._restarted, paused) if server else None
        self._due_at = -math.inf

    def run(self, steps: float, seed: int) -> Iterator[Samples]:
        """Yield the samples of the reset, then of each step and request, until so many steps are taken."""
        first = self._session.sensors.reset(seed)
        if self._drive:
            self._drive.open(self._session)
        self._restarted()
        yield first
        server, scenario = self._server, self._scenario
        try:
            while self.steps < steps:
                if server and scenario and server.orders:
                    yield from _batches(scenario.obey(server.orders.popleft()))
                    if scenario.stopped:
                        return
                if (wait_s := self._wait_s()) is None:
                    yield from _batches(self._step())
                elif server and wait_s:
                    server.wait(wait_s)
                else:
                    time.sleep(wait_s)
        finally:
            if scenario:
                scenario.abandon(ENDED)

    def _restarted(self) -> None:
        if self._drive:
            self._drive.restart()

    def _wait_s(self) -> float | None:
        """Return None if the next step may be taken now."""
        scenario, now = self._scenario, time.monotonic()
        if scenario and scenario.paused:
            self._due_at = -math.inf
            if not scenario.steps_owed:
                if self._drive:
                    self._drive.excuse()
                return _PAUSED_NAP_S
        else:
            if now > self._due_at + _CATCH_UP_MAX_S:
                self._due_at = now + self._step_wall_s
            if now < self._due_at:
                return self._due_at - now
        return self._drive.poll() if self._drive else None

    def _step(self) -> NamedSamples:
        if self._control and not (self._drive and self._drive.is_driven):
            self._control(self._session.data)
        samples = list(self._session.step_samples())
        # Each deadline follows from the last, so one late step does not delay the rest.
        self.steps, self._due_at = self.steps + 1, self._due_at + self._step_wall_s
        if self._drive:
            self._drive.show()
        return self._scenario.stepped(samples) if self._scenario else samples


def _batches(samples: NamedSamples) -> Iterator[Samples]:
    """Yield one dictionary, or more where a sensor has several samples."""
    batch: Samples = {}
    for name, sample in samples:
        if name in batch:
            yield batch
            batch = {}
        batch[name] = sample
    yield batch
