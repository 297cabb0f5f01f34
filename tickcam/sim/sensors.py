"""The calls of `Sensors` for many simulations: all captures are sent off before any is waited for."""

import functools
import numbers
import os
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from math import floor, inf, isfinite
from types import TracebackType
from typing import Any, Self

import mujoco
import numpy as np

from tickcam.errors import InputError, SimulationError, TickcamError, TickcamWarning, WorkerError
from tickcam.pool.channel import Channel
from tickcam.runtime.arguments import RigLike, check_seed, sensor_names
from tickcam.runtime.episode import Cause, Episode, Schedule
from tickcam.runtime.interrupts import run_to_completion
from tickcam.runtime.observer import CaptureRequested
from tickcam.runtime.sample_queue import (
    AT_ONCE,
    PendingSample,
    ReadySamples,
    Render,
    SampleQueue,
    SensorStats,
    confirmed,
)
from tickcam.runtime.samples import Samples
from tickcam.runtime.sinks import Sink, SinkDispatcher
from tickcam.scene.description import SceneLike
from tickcam.sim.poses.source import MujocoSource, SimInputs
from tickcam.sim.visuals.assets import ModelAssetCache

# The sensors of one simulation.


# Sends captures off, and returns the call that waits for them. Many simulations can so wait only once.
Finish = Callable[[], ReadySamples]

_WARM_UP_EPISODE = -1
# `data.time` is a running sum, so its rounding is taken out after at most this many steps.
_QUIET_TICKS_MAX = 1024


class Sensors:
    """Made by `attach`. Use it from one thread at a time."""

    def __init__(
        self,
        sources: SimInputs,
        channel: Channel,
        truth: bool | Collection[str],
        live: bool,
        sinks: Sequence[Sink],
        /,
    ) -> None:
        self._channel, self._truth, self._live = channel, truth, live
        self._release: Callable[[], object] = channel.close
        self._process_id, self._closed = os.getpid(), False
        self._library, self._undrawn = ModelAssetCache(), set[str]()
        self._errors: list[Exception] = []  # Of sinks and samples. A call raises them once its work is done.
        self._audience = SinkDispatcher(sinks, self._errors, live=live)
        self._deliveries = SampleQueue(channel.dispatcher, self._audience, self._errors)
        self._unreturned = self._deliveries.unreturned
        self._schedule = Schedule()
        self._random = np.random.default_rng()
        self._episode = Episode(0, 0, channel)
        self._start_s: float  # `data.time` at tick 0.
        self._timestep_s: float
        self._tick: int  # That of the last `tick()` call, or -1 before the first of an episode.
        self._captured_tick: int  # The latest that anything was captured on; `capture()` may be ahead.
        self._begin_episode(self._read(sources))

    @property
    def latest(self) -> Samples:
        """The newest sample of each sensor in this episode."""
        return dict(self._deliveries.latest)

    def reset(
        self,
        seed: int | None = None,
        *,
        model: mujoco.MjModel | None = None,
        data: mujoco.MjData | None = None,
        rig: RigLike | None = None,
        scene: SceneLike = None,
    ) -> Samples:
        """Start an episode from the world as it is now, and return sample 0 of every sensor.

        It reads the model again and takes what `refresh` takes. Samples still on their way are cancelled.
        """
        return newest_of(self._start_reset(seed, model, data, rig, scene)())

    def tick(self, context: Any = None) -> Samples:
        """Call after each physics step, or every few. Captures what is due, and returns what is ready."""
        return {} if self._record_if_idle() else newest_of(self._start_tick(context)())

    def tick_samples(self, context: Any = None) -> list[tuple[str, Any]]:
        """Call in place of `tick`, to get every `(name, sample)` that is ready and not only the newest."""
        return [] if self._record_if_idle() else all_of(self._start_tick(context)())

    def capture(self, names: str | Iterable[str] | None = None) -> Samples:
        """Render the present state with these sensors, or all, and wait. Their cadence is not disturbed."""
        return newest_of(self._start_capture(names)())

    def refresh(
        self,
        model: mujoco.MjModel | None = None,
        data: mujoco.MjData | None = None,
        rig: RigLike | None = None,
        scene: SceneLike = None,
    ) -> None:
        """Take in edits to the model, or new objects, mid-episode. Only changed assets are reloaded."""
        self._check_open()
        binding = self._read(self._binding.sources.updated(model, data, rig, scene))
        if binding.clock.timestep_s != self._timestep_s:
            raise InputError("The timestep cannot change within an episode; call reset() instead.")
        binding.history.inherit(self._history)
        run_to_completion(partial(self._bind, binding, starts=False))
        self._raise_errors()

    def stats(self) -> dict[str, SensorStats]:
        """Return what became of each sensor's samples since `attach`."""
        return {name: self._deliveries.tallies[name].summary() for name in self._binding.mounts}

    def close(self) -> None:
        """Cancel samples on their way, and end the workers that `attach` started."""
        self._closed, self._quiet_until = True, -inf
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()

    def _record_if_idle(self) -> bool:
        """This runs after every step, so the usual case touches nothing that it need not."""
        steps = (self._data.time - self._start_s) / self._timestep_s + 0.5
        if self._tick + 1 <= steps < self._quiet_until and not self._unreturned:
            self._tick = tick = floor(steps)
            self._history.record(tick)
            return True
        return False

    def _start_reset(self, seed: int | None, *replacements: Any) -> Finish:
        self._check_open()
        check_seed(seed)
        binding = self._read(self._binding.sources.updated(*replacements))
        if seed is not None:
            self._random = np.random.default_rng(seed)
        self._begin_episode(binding)
        self._audience.at(0)
        return partial(self._finish_capture, self._launch(0, None, "reset", binding.mounts))

    def _start_tick(self, context: Any) -> Finish:
        self._quiet_until = -inf  # Until the call is through, so that the next one takes up what it leaves.
        tick = self._present_tick()
        flights = []
        if tick == self._tick:
            self._history.state()
        else:
            self._history.record(tick)
            self._audience.at(tick)
            flights = self._launch(tick, context, "tick")
        if not self._live:
            return self._settle
        return lambda: self._finish(self._deliveries.arrived(tick, shed=bool(flights)))

    def _start_capture(self, names: str | Iterable[str] | None) -> Finish:
        known = self._binding.mounts
        names = sensor_names(known if names is None else names, known, "capture()")
        self._quiet_until = -inf
        return partial(self._finish_capture, self._launch(self._present_tick(), None, "capture", names))

    def _launch(
        self, tick: int, context: Any, cause: Cause, names: Iterable[str] = ()
    ) -> list[PendingSample]:
        """Capture with these sensors and, unless on demand, those that are due. It does all or nothing."""
        schedule, deliveries = self._schedule, self._deliveries
        due = {} if cause == "capture" else schedule.due(tick)
        sequences = schedule.sequences(dict.fromkeys(names, 0) | due)
        skipped = {name: deliveries.tallies[name].skipped + count for name, count in due.items() if count}
        flights = self._episode.prepare(self._binding, sequences, tick, context, cause)
        frames = [each.content.frame for each in flights if isinstance(each.content, Render)]
        calls = self._audience.calls_for([CaptureRequested(frame=frame) for frame in frames])

        def commit() -> None:
            self._quiet_until = -inf
            if cause != "capture":
                self._tick = tick
            schedule.advance(tick, due, sequences)
            deliveries.set_skipped(skipped)
            if flights:
                self._episode.has_samples = True
                deliveries.send(flights)
                self._audience.tell(calls)

        run_to_completion(commit)
        return flights

    def _warm_up(self) -> None:
        """Have every worker load the scene and run each kernel, so that the first real sample is on time."""
        episode, workers = Episode(_WARM_UP_EPISODE, 0, self._channel), len(self._channel.dispatcher.workers)
        flights = [
            flight
            for name in self._binding.mounts
            for sequence in range(workers)
            for flight in episode.prepare(self._binding, {name: sequence}, 0, None, "reset")
        ]
        self._deliveries.send(flights)
        self._deliveries.wait(flights)
        for flight in flights:
            if flight.ticket:
                flight.ticket.future.result()
        self._deliveries.cancel_all()
        self._channel.raise_warnings()

    def _settle(self) -> ReadySamples:
        """Wait for what is due, as lockstep does on every tick."""
        return self._finish(self._wait_for(self._tick))

    def _finish_capture(self, own: list[PendingSample]) -> ReadySamples:
        """What an interrupted capture left goes to the sinks too, but is for `tick()` to return."""
        return self._finish(self._wait_for(AT_ONCE), own)

    def _wait_for(self, tick: int) -> list[PendingSample]:
        flights = self._deliveries.due(tick)
        if self._closed:  # By a signal handler or another thread, perhaps before these were sent.
            self._deliveries.cancel_all()
        else:
            self._deliveries.wait(flights)
        self._check_open()
        return flights

    def _finish(
        self, flights: list[PendingSample], wanted: list[PendingSample] | None = None
    ) -> ReadySamples:
        """Deliver these, and return those that are `wanted`, or all that the caller has yet to get."""
        self._deliveries.deliver(flights)
        self._raise_errors()
        self._channel.raise_warnings()
        while self._deliveries.warnings:
            warnings.warn(self._deliveries.warnings.pop(), TickcamWarning, stacklevel=4)
        self._plan()
        return ReadySamples(self._unreturned, list(self._unreturned) if wanted is None else wanted)

    def _raise_errors(self) -> None:
        if not self._errors:
            return
        first, *others = self._errors
        self._errors.clear()
        for other in dict.fromkeys(repr(each) for each in others if repr(each) != repr(first)):
            first.add_note(f"In the same call: {other}")
        raise first

    def _now(self) -> tuple[int, int]:
        """Return the episode, and the tick of the last `tick()` call."""
        return self._episode.number, max(self._tick, 0)

    def _present_tick(self) -> int:
        """Return the tick of the present state. If time has gone backwards, that starts an episode."""
        self._check_open()
        time_s = _time_of(self._data)
        steps = (time_s - self._start_s) / self._timestep_s
        tick = floor(steps + 0.5)
        if tick < max(self._tick, self._captured_tick, 0):
            self._history.check_no_blow_up()
            self._begin_episode(self._read(self._binding.sources))
            return 0
        self._check_step(time_s, steps, tick - self._captured_tick)
        self._start_s = time_s - tick * self._timestep_s  # This takes out what the sum has rounded.
        self._captured_tick = tick
        return tick

    def _check_step(self, time_s: float, steps: float, added: int) -> None:
        """Raise unless a tick can be the stamp of the present state."""
        if (timestep_s := self._binding.sources.model.opt.timestep) != self._timestep_s:
            raise InputError(
                f"The timestep changed from {self._timestep_s:g} s to {timestep_s:g} s within an episode, "
                "so stamps would be wrong. Call reset() after changing it."
            )
        if not self._binding.clock.is_whole(time_s, steps, added):
            raise InputError(
                f"data.time is {steps:.3f} timesteps into the episode, which is no whole number, so stamps "
                "would be wrong. Advance it by multiples of model.opt.timestep, or call reset()."
            )

    def _read(self, sources: SimInputs) -> MujocoSource:
        binding = MujocoSource(sources, self._truth, self._channel, self._library)
        _time_of(sources.data)
        binding.history.poses(binding.history.state())
        if undrawn := [part for part in binding.appearance.undrawn if part not in self._undrawn]:
            self._undrawn.update(undrawn)
            text = (
                f"tickcam cannot draw these, so cameras and lidars will not see them: {', '.join(undrawn)}."
            )
            warnings.warn(text, TickcamWarning, stacklevel=4)
        return binding

    def _begin_episode(self, binding: MujocoSource) -> None:
        number = self._episode.number + self._episode.has_samples
        episode = Episode(number, int(self._random.integers(2**63)), self._channel)
        binding.history.record(0)

        def commit() -> None:
            self._deliveries.cancel_all()
            self._schedule.restart()
            self._episode = episode
            self._start_s = binding.sources.data.time
            self._timestep_s = binding.clock.timestep_s
            self._tick = self._captured_tick = -1
            self._bind(binding, starts=True)

        run_to_completion(commit)

    def _bind(self, binding: MujocoSource, *, starts: bool) -> None:
        self._binding, self._data, self._history = binding, binding.sources.data, binding.history
        self._schedule.set_periods(
            {name: each.period for name, each in binding.mounts.items()}, self._tick + 1
        )
        episode, tick = self._episode, max(self._tick, 0)
        self._audience.set(binding, self._channel.run_id, episode.number, episode.seed, tick, starts=starts)
        self._plan()

    def _plan(self) -> None:
        """Note the first tick on which there is anything to do."""
        if self._captured_tick > self._tick or self._tick < 0 or self._closed:
            self._quiet_until = -inf
            return
        due_tick = min(self._schedule.due_tick, self._deliveries.due_tick, self._audience.due_tick)
        self._quiet_until = min(due_tick, self._captured_tick + _QUIET_TICKS_MAX)

    def _check_open(self) -> None:
        if self._closed:
            raise InputError("These sensors are closed; attach again.")
        if os.getpid() != self._process_id:
            raise WorkerError("Sensors do not survive a fork. Call attach in the process that uses them.")


def newest_of(handover: ReadySamples) -> Samples:
    return confirmed(handover.newest_samples(), [handover])


def all_of(handover: ReadySamples) -> list[tuple[str, Any]]:
    return confirmed(handover.all_samples(), [handover])


def _time_of(data: mujoco.MjData) -> float:
    if not isfinite(data.time):
        raise SimulationError(f"data.time is {data.time}. Set a valid state, then call reset().")
    return data.time


def tick_all(sensors: Iterable[Sensors], contexts: Sequence[Any] | None = None) -> list[Samples]:
    """Call `tick` on each, with its own context if any, and return what each returned."""
    pairs = _paired(sensors, contexts, "contexts")
    return _run([functools.partial(each._start_tick, context) for each, context in pairs])


def capture_all(sensors: Iterable[Sensors], names: str | Iterable[str] | None = None) -> list[Samples]:
    """Call `capture(names)` on each, and return what each returned."""
    chosen = list(names) if isinstance(names, Iterator) else names
    return _run([functools.partial(each._start_capture, chosen) for each, _ in _paired(sensors, None, "")])


def reset_all(sensors: Iterable[Sensors], seed: int | Sequence[int | None] | None = None) -> list[Samples]:
    """Call `reset` on each. Give a seed for each, or one: as in Gymnasium, the nth then gets `seed + n`."""
    everyone = list(sensors) if isinstance(sensors, Iterable) else [None]
    seeds: Any = range(int(seed), int(seed) + len(everyone)) if isinstance(seed, numbers.Integral) else seed
    return _run([functools.partial(each._start_reset, own) for each, own in _paired(everyone, seeds, "seed")])


def _paired(sensors: Any, values: Any, name: str) -> list[tuple[Sensors, Any]]:
    everyone: list[Any] = list(sensors) if isinstance(sensors, Iterable) else [None]
    if not all(isinstance(each, Sensors) for each in everyone) or len(set(everyone)) < len(everyone):
        raise InputError("Give a list of the Sensors that attach returned, each once.")
    values = [None] * len(everyone) if values is None else values
    if not (hasattr(values, "__len__") and len(values) == len(everyone)):
        raise InputError(f"{name} must have one entry for each of the {len(everyone)} simulations.")
    return list(zip(everyone, values, strict=True))


def _run(starts: Sequence[Callable[[], Finish]]) -> list[Samples]:
    """If one fails, the others still finish: their samples reach their sinks, and their next `tick()`."""
    errors: dict[int, Exception] = {}

    def attempt(n: int, call: Callable[[], Any]) -> Any:
        try:
            return call()
        except Exception as error:
            errors[n] = error
            return dict

    finishes = [attempt(n, start) for n, start in enumerate(starts)]
    handovers = [attempt(n, finish) for n, finish in enumerate(finishes)]
    if not errors:
        return confirmed([each.newest_samples() for each in handovers], handovers)
    first = min(errors)
    error = errors.pop(first)
    if isinstance(error, TickcamError):
        cause, error = error, type(error)(f"Simulation {first}: {error}")
        error.__cause__ = cause
    else:
        error.add_note(f"It was raised in simulation {first}.")
    for n, other in errors.items():
        error.add_note(f"Simulation {n} failed too: {other!r}")
    raise error
