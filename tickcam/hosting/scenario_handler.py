"""Carries out scenario requests on a session, between its steps."""

from collections.abc import Callable

import numpy as np

from tickcam.errors import InputError
from tickcam.hosting.replies import PackedSample, ScenarioReply, TruthReply
from tickcam.hosting.scenario_server import ENDED, PendingRequest, ScenarioServer
from tickcam.runtime.arguments import sensor_names
from tickcam.runtime.samples import Sample
from tickcam.sim.session import SimSession

# These take the simulation over from a step that is under way.
_INTERRUPTING = frozenset({"reset", "respawn", "pause", "resume", "step", "stop"})
# A step that asks for every sample is answered early once they take this much; the client asks for the rest.
STEP_REPLY_BYTES = 16 << 20
_SAMPLE_OVERHEAD_BYTES = 2048

NamedSamples = list[tuple[str, Sample]]


class ScenarioHandler:
    def __init__(
        self, session: SimSession, server: ScenarioServer, restarted: Callable[[], None], paused: bool
    ) -> None:
        self.paused, self.stopped = paused, False
        self.steps_owed = 0  # To the step request that is under way.
        self._session, self._server, self._restarted = session, server, restarted
        self._stepping: PendingRequest | None = None
        self._gathered: NamedSamples = []  # For its reply.
        self._gathered_bytes = 0

    def obey(self, order: PendingRequest) -> NamedSamples:
        """Return the samples that it gave rise to. A bad request is refused, and changes nothing."""
        try:
            asked = getattr(order.request, "sensors", None) or ()
            sensor_names(asked, self._session.sensors.engine.source.scene.mounts, "The request")
            return self._carry_out(order)
        except InputError as error:
            self._server.refuse(order, str(error))
            return []
        except BaseException as error:
            self._server.refuse(order, f"{ENDED} {error}")
            raise

    def stepped(self, samples: NamedSamples) -> NamedSamples:
        """Count a step against the request for them. After its last, wait for the sensors and answer."""
        if not (order := self._stepping):
            return samples
        self.steps_owed = max(self.steps_owed - 1, 0)
        if not self.steps_owed:
            samples = samples + self._session.sensors.engine.collect_due().take_all()
        if order.request.all_samples:
            chosen = _chosen(order, samples)
            self._gathered += chosen
            self._gathered_bytes += _size_of(chosen)
        elif samples:
            self._gathered = list(dict(self._gathered + samples).items())
        if not self.steps_owed or self._gathered_bytes >= STEP_REPLY_BYTES:
            self._answer(order, self._gathered, self.steps_owed)
            self._end_step()
        return samples

    def abandon(self, reason: str) -> None:
        if self._stepping:
            self._server.refuse(self._stepping, f"{reason} {self.steps_owed} of the steps were not taken.")
        self._end_step()

    def _end_step(self) -> None:
        self._stepping = None
        self._gathered = []
        self._gathered_bytes = self.steps_owed = 0

    def _carry_out(self, order: PendingRequest) -> NamedSamples:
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
                self._server.answer(order, lambda: TruthReply.of(truth))
                return []
        if order.verb in _INTERRUPTING:
            self.abandon(f"A {order.verb} request came first.")
        if order.verb == "step":
            self._stepping, self.steps_owed = order, request.steps
            return [] if request.steps else self.stepped([])
        self._answer(order, list((samples or session.sensors.latest).items()))
        return list(samples.items())

    def _answer(self, order: PendingRequest, samples: NamedSamples, steps_left: int = 0) -> None:
        sensors, chosen, paused = self._session.sensors, _chosen(order, samples), self.paused
        episode = sensors.engine.episode
        tick = sensors.engine.tick
        time_ns = sensors.engine.time_ns
        wants_all = getattr(order.request, "all_samples", False)

        def make() -> ScenarioReply:
            sent = [(name, PackedSample.of(each)) for name, each in chosen]
            return ScenarioReply(
                episode=episode,
                tick=tick,
                time_ns=time_ns,
                paused=paused,
                samples={} if wants_all else dict(sent),
                all_samples=sent if wants_all else [],
                steps_left=steps_left,
            )

        self._server.answer(order, make, _size_of(chosen))


def _chosen(order: PendingRequest, samples: NamedSamples) -> NamedSamples:
    asked = getattr(order.request, "sensors", ())
    return [(name, each) for name, each in samples if asked is None or name in asked]


def _size_of(samples: NamedSamples) -> int:
    values = [value for _, each in samples for value in vars(each).values()]
    array_bytes = sum(each.nbytes for each in values if isinstance(each, np.ndarray))
    return array_bytes + _SAMPLE_OVERHEAD_BYTES * len(samples)
