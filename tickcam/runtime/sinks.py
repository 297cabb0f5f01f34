"""A simulation's sinks, and when each is told what."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial

import numpy as np

from tickcam.runtime.interrupts import CallQueue, run_to_completion
from tickcam.runtime.observer import (
    Event,
    Observer,
    PhysicsStepped,
    SampleDelivered,
    SceneLoaded,
    StateSampled,
)
from tickcam.runtime.samples import Sample
from tickcam.sim.poses.source import MujocoSource
from tickcam.sync.cadence import Cadence, Clock, snap

Sink = Callable[[str, Sample], object]


def stream_period(clock: Clock, rate_hz: float) -> Fraction:
    """Return the ticks between two of a stream's messages. Unlike a sensor's, its rate may be capped."""
    return max(1 / (snap(rate_hz) * snap(clock.timestep_s)), Fraction(1))


class SinkDispatcher:
    """Each sink hears each event once, whatever the others do. One that raises is not told of it again."""

    def __init__(self, sinks: Sequence[Sink | Observer], errors: list[Exception], *, live: bool) -> None:
        """What the sinks raise is added to `errors`."""
        self.due_tick: float = math.inf  # Of the next tick that anyone must hear of.
        self._sinks = sinks
        self._errors = errors
        self._live = live
        self._listeners = [sink for sink in sinks if isinstance(sink, Observer)]
        self.observes_steps = any(each.observes_steps for each in self._listeners)
        self._cadences: list[dict[str, Cadence]] = []  # For each listener.
        self._setting: SceneLoaded
        self._untold: CallQueue | None = None  # The calls that tell of the setting, until they are made.
        self._told_tick = -1

    def set(
        self, binding: MujocoSource, run_id: str, episode: int, seed: int, tick: int, *, starts: bool
    ) -> None:
        """Note a new reading of the world. Nobody hears of one that is replaced before anything happens."""
        starts = starts or (self._untold is not None and self._setting.starts_episode)
        self._setting = SceneLoaded(
            binding=binding,
            run_id=run_id,
            episode=episode,
            seed=seed,
            tick=tick,
            starts_episode=starts,
            live=self._live,
        )
        self._untold = self.calls_for([self._setting])
        if starts:
            self._cadences = [
                {name: Cadence(stream_period(binding.clock, hz)) for name, hz in rates.items()}
                for rates in (each.rates_hz for each in self._listeners)
            ]
            self._told_tick = -1
            self._plan()
        else:
            self.tell(CallQueue())

    def at(self, tick: int) -> None:
        """Tell of a new tick, before anything is captured on it."""
        if tick < self.due_tick or tick == self._told_tick:
            return
        binding, state = self._setting.binding, None
        calls: list[Callable[[], object]] = []
        taken: list[Cadence] = []
        for listener, cadences in zip(self._listeners, self._cadences, strict=True):
            if listener.observes_steps:
                calls.append(partial(listener.on_event, PhysicsStepped(tick=tick, data=binding.sources.data)))
            if due := frozenset(name for name, cadence in cadences.items() if cadence.due_tick <= tick):
                taken += [cadences[name] for name in due]
                state, time_ns = state or _state_of(binding), binding.clock.time_ns(tick)
                moment = StateSampled(
                    episode=self._setting.episode, tick=tick, time_ns=time_ns, due=due, **state
                )
                calls.append(partial(listener.on_event, moment))
        queue = CallQueue(calls)

        def commit() -> None:
            self._told_tick = tick
            for cadence in taken:
                cadence.take(tick)
            self._plan()
            self.tell(queue)

        run_to_completion(commit)

    def calls_for(self, events: Sequence[Event]) -> CallQueue:
        """Return the calls that tell every sink of these events, for `tell` to make."""
        calls: list[Callable[[], object]] = []
        for event in events:
            for sink in self._sinks:
                if isinstance(sink, Observer):
                    calls.append(partial(sink.on_event, event))
                elif isinstance(event, SampleDelivered):
                    calls.append(partial(sink, event.name, event.sample))
        return CallQueue(calls)

    def tell(self, calls: CallQueue) -> None:
        """Make these calls, after those for the setting. It is idempotent."""
        if self._untold is not None:
            self._untold.run(self._errors)
            self._untold = None
        calls.run(self._errors)

    def _plan(self) -> None:
        ticks = [cadence.due_tick for cadences in self._cadences for cadence in cadences.values()]
        self.due_tick = -math.inf if self.observes_steps else min(ticks, default=math.inf)


def _state_of(binding: MujocoSource) -> dict[str, np.ndarray]:
    model, data, history = binding.sources.model, binding.sources.data, binding.history
    poses = history.poses(history.state())
    joints = binding.robot.scalar_joints
    dofs = model.jnt_dofadr[joints]
    return {
        "poses": poses,
        "velocities": history.velocities(),
        "joint_positions": data.qpos[model.jnt_qposadr[joints]],
        "joint_velocities": data.qvel[dofs],
        "joint_efforts": data.qfrc_actuator[dofs],
    }
