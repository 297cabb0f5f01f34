"""The sensors of one simulation."""

import os
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from math import floor, inf, isfinite
from types import TracebackType
from typing import Any, Self

import mujoco
import numpy as np

from tickcam.errors import InputError, SimulationError, TickcamWarning, WorkerError
from tickcam.pool.channel import Channel
from tickcam.scene.description import SceneLike
from tickcam.sim.arguments import check_seed
from tickcam.sim.audience import Audience, Sink
from tickcam.sim.binding import Binding, RigLike, Sources, sensor_names
from tickcam.sim.deliveries import Deliveries, Flight
from tickcam.sim.episode import Episode
from tickcam.sim.schedule import Schedule
from tickcam.sim.shapes import Library
from tickcam.sim.stats import SensorStats

# Frames, Scans and ImuReadings, as the rig says; a union here would make callers narrow every sample.
Samples = dict[str, Any]
# Sends captures off, and returns the call that waits for them. Many simulations can so wait only once.
Finish = Callable[[], Samples]

_WARM_UP_EPISODE = -1


class Sensors:
    """Made by `attach`. Use it from one thread at a time."""

    def __init__(
        self,
        sources: Sources,
        channel: Channel,
        truth: bool | Collection[str],
        live: bool,
        sinks: Sequence[Sink],
        /,
    ) -> None:
        self._channel, self._truth, self._live = channel, truth, live
        self._release: Callable[[], object] = channel.close
        self._process_id, self._closed = os.getpid(), False
        self._library, self._undrawn = Library(), set[str]()
        self._audience = Audience(sinks, live=live)
        self._deliveries = Deliveries(channel.dispatcher, self._audience)
        self._schedule = Schedule(self._deliveries.tallies)
        self._random = np.random.default_rng()
        self._episode = Episode(0, 0, channel)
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
        return self._start_reset(seed, model, data, rig, scene)()

    def tick(self, context: Any = None) -> Samples:
        """Call after each physics step, or every few. Captures what is due, and returns what is ready."""
        # This runs after every step, so the usual case touches nothing that it need not.
        steps = (self._data.time - self._start_s) / self._timestep_s + 0.5
        if self._tick + 1 <= steps < self._quiet_until:
            self._tick = tick = floor(steps)
            self._history.record(tick)
            return {}
        return self._start_tick(context)()

    def capture(self, names: str | Iterable[str] | None = None) -> Samples:
        """Render the present state with these sensors, or all, and wait. Their cadence is not disturbed."""
        return self._start_capture(names)()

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
        self._bind(binding, starts=False)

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

    def _start_reset(self, seed: int | None, *replacements: Any) -> Finish:
        self._check_open()
        check_seed(seed)
        binding = self._read(self._binding.sources.updated(*replacements))
        if seed is not None:
            self._random = np.random.default_rng(seed)
        self._begin_episode(binding)
        self._tick = 0
        self._schedule.take_due(0)
        self._audience.at(0)
        return self._launch_now(list(binding.mounts))

    def _start_tick(self, context: Any) -> Finish:
        tick = self._present_tick()
        if tick == self._tick:
            self._history.state()
            return dict
        self._history.record(tick)
        self._tick, due = tick, self._schedule.take_due(tick)
        self._audience.at(tick)
        for flight in self._launch(due, tick, context):
            self._deliveries.add(flight)
        self._plan()

        def finish() -> Samples:
            try:
                return self._deliveries.hand_over(self._deliveries.arrived(tick, shed=bool(due)))
            finally:
                self._plan()

        return finish if self._live else self._settle

    def _start_capture(self, names: str | Iterable[str] | None) -> Finish:
        known = self._binding.mounts
        return self._launch_now(sensor_names(known if names is None else names, known, "capture()"))

    def _launch_now(self, names: list[str]) -> Finish:
        flights = self._launch(names, self._present_tick(), None, on_demand=True)
        self._plan()

        def finish() -> Samples:
            try:
                self._deliveries.wait(flights)
            except BaseException:
                self._deliveries.cancel(flights)
                raise
            return self._deliveries.hand_over(flights)

        return finish

    def _launch(self, names: list[str], tick: int, context: Any, *, on_demand: bool = False) -> list[Flight]:
        if not names:
            return []
        self._channel.raise_warnings()
        sequences = {name: self._schedule.next_sequence(name) for name in names}
        return self._episode.launch(self._binding, sequences, tick, context, on_demand=on_demand)

    def _warm_up(self) -> None:
        """Have every worker load the scene and run each kernel, so that the first real sample is on time."""
        episode, workers = Episode(_WARM_UP_EPISODE, 0, self._channel), len(self._channel.dispatcher.workers)
        flights = [
            flight
            for name in self._binding.mounts
            for sequence in range(workers)
            for flight in episode.launch(self._binding, {name: sequence}, 0, None, on_demand=True)
        ]
        self._deliveries.wait(flights)
        for flight in flights:
            if flight.error:
                raise flight.error

    def _settle(self) -> Samples:
        """Wait for what is due, as lockstep does on every tick."""
        try:
            self._deliveries.wait(flights := self._deliveries.due(self._tick))
            return self._deliveries.hand_over(flights)
        finally:
            self._plan()

    def _now(self) -> tuple[int, int]:
        """Return the episode, and the tick of the last `tick()` call."""
        return self._episode.number, max(self._tick, 0)

    def _present_tick(self) -> int:
        """Return the tick of the present state. If time has gone backwards, that starts an episode."""
        self._check_open()
        tick = floor((_time_of(self._data) - self._start_s) / self._timestep_s + 0.5)
        if tick >= max(self._tick, self._captured_tick, 0):
            self._captured_tick = tick
            return tick
        self._history.check_no_blow_up()
        self._begin_episode(self._read(self._binding.sources))
        return 0

    def _read(self, sources: Sources) -> Binding:
        binding = Binding(sources, self._truth, self._channel, self._library)
        _time_of(sources.data)
        binding.history.poses(binding.history.state())
        if undrawn := [part for part in binding.appearance.undrawn if part not in self._undrawn]:
            self._undrawn.update(undrawn)
            text = (
                f"tickcam cannot draw these, so cameras and lidars will not see them: {', '.join(undrawn)}."
            )
            warnings.warn(text, TickcamWarning, stacklevel=4)
        return binding

    def _begin_episode(self, binding: Binding) -> None:
        self._deliveries.cancel_all()
        self._schedule.restart()
        number = self._episode.number + self._episode.has_samples
        self._episode = Episode(
            number, int(self._random.integers(2**63)), self._channel, self._audience.requested
        )
        self._start_s, self._timestep_s = binding.sources.data.time, binding.clock.timestep_s
        self._tick = self._captured_tick = -1
        binding.history.record(0)
        self._bind(binding, starts=True)

    def _bind(self, binding: Binding, *, starts: bool) -> None:
        self._binding, self._data, self._history = binding, binding.sources.data, binding.history
        self._schedule.set_periods(
            {name: each.period for name, each in binding.mounts.items()}, self._tick + 1
        )
        episode, tick = self._episode, max(self._tick, 0)
        self._audience.set(binding, self._channel.run_id, episode.number, episode.seed, tick, starts=starts)
        self._plan()

    def _plan(self) -> None:
        """Note the first tick on which there is anything to do."""
        self._quiet_until = min(self._schedule.due_tick, self._deliveries.due_tick, self._audience.due_tick)
        if self._captured_tick > self._tick or self._tick < 0:
            self._quiet_until = -inf

    def _check_open(self) -> None:
        if self._closed:
            raise InputError("These sensors are closed; attach again.")
        if os.getpid() != self._process_id:
            raise WorkerError("Sensors do not survive a fork. Call attach in the process that uses them.")


def _time_of(data: mujoco.MjData) -> float:
    if not isfinite(data.time):
        raise SimulationError(f"data.time is {data.time}. Set a valid state, then call reset().")
    return data.time
