"""Carries out scenario requests on a session, between its steps."""

from collections.abc import Callable

import numpy as np

from tickcam.errors import InputError
from tickcam.hosting.replies import Answer, SentSample, TruthAnswer
from tickcam.hosting.server import ENDED, Order, Server
from tickcam.sim.binding import sensor_names
from tickcam.sim.sensors import Samples
from tickcam.sim.session import SimSession

# These take the simulation over from a step that is under way.
_INTERRUPTING = frozenset({"reset", "respawn", "pause", "resume", "step", "stop"})


class Scenario:
    def __init__(
        self, session: SimSession, server: Server, restarted: Callable[[], None], paused: bool
    ) -> None:
        self.paused, self.stopped = paused, False
        self.steps_owed = 0  # To the step request that is under way.
        self._session, self._server, self._restarted = session, server, restarted
        self._stepping: Order | None = None
        self._gathered: Samples = {}

    def obey(self, order: Order) -> Samples:
        """Return the samples that it gave rise to. A bad request is refused, and changes nothing."""
        try:
            asked = getattr(order.request, "sensors", None) or ()
            sensor_names(asked, self._session.sensors._binding.mounts, "The request")
            return self._carry_out(order)
        except InputError as error:
            self._server.refuse(order, str(error))
            return {}
        except BaseException as error:
            self._server.refuse(order, f"{ENDED} {error}")
            raise

    def stepped(self, samples: Samples) -> Samples:
        """Count a step against the request for them. After its last, wait for the sensors and answer."""
        if not self._stepping:
            return samples
        self.steps_owed = max(self.steps_owed - 1, 0)
        if not self.steps_owed:
            samples = samples | self._session.sensors._settle()
        self._gathered |= samples
        if not self.steps_owed:
            self._answer(self._stepping, self._gathered)
            self._stepping, self._gathered = None, {}
        return samples

    def abandon(self, reason: str) -> None:
        if self._stepping:
            self._server.refuse(self._stepping, f"{reason} {self.steps_owed} of the steps were not taken.")
        self._stepping, self._gathered, self.steps_owed = None, {}, 0

    def _carry_out(self, order: Order) -> Samples:
        session, request, samples = self._session, order.request, {}
        match order.verb:
            case "reset":
                samples = session.reset(request.seed)
                self._restarted()
            case "respawn":
                samples = session.respawn(request.pos, request.quat_wxyz, request.seed)
                self._restarted()
            case "pause" | "resume" | "step":
                self.paused = order.verb != "resume"
            case "add_obstacle":
                session.add_obstacle(request)
            case "stop":
                self.stopped = True
            case "capture":
                samples = session.sensors.capture(request.sensors or None)
            case "world":
                truth = session.truth()
                self._server.answer(order, lambda: TruthAnswer.of(truth))
                return {}
        if order.verb in _INTERRUPTING:
            self.abandon(f"A {order.verb} request came first.")
        if order.verb == "step":
            self._stepping, self.steps_owed = order, request.steps
            return {} if request.steps else self.stepped({})
        self._answer(order, samples or session.sensors.latest)
        return samples

    def _answer(self, order: Order, samples: Samples) -> None:
        sensors, asked, paused = self._session.sensors, getattr(order.request, "sensors", ()), self.paused
        chosen = {name: each for name, each in samples.items() if asked is None or name in asked}
        episode, tick = sensors._now()
        time_ns = sensors._binding.clock.time_ns(tick)

        def make() -> Answer:
            sent = {name: SentSample.of(each) for name, each in chosen.items()}
            return Answer(episode=episode, tick=tick, time_ns=time_ns, paused=paused, samples=sent)

        values = [value for each in chosen.values() for value in vars(each).values()]
        self._server.answer(order, make, sum(each.nbytes for each in values if isinstance(each, np.ndarray)))
