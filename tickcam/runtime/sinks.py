"""Dispatches events to observers and samples to plain sinks, exactly once whatever is raised.

Ctrl-C may raise `KeyboardInterrupt` between any two statements of the user's thread. So the engine first
works a change out, with no side effects, and commits it, with its calls to sinks, in one idempotent step.
"""

import math
import operator
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial

from tickcam.calib.validation import is_number
from tickcam.errors import InputError
from tickcam.runtime.observer import (
    CaptureRequested,
    Observer,
    PhysicsStepped,
    SampleDelivered,
    SceneLoaded,
    StateSampled,
)
from tickcam.runtime.samples import Sample
from tickcam.runtime.source import KinematicState
from tickcam.sync.cadence import Cadence, Clock, snap
from tickcam.sync.messages import WorldStateFrame, select_captures

Sink = Callable[[str, Sample], object] | Observer

_RATE_HZ_MIN = 1e-9


def run_to_completion(step: Callable[[], object]) -> None:
    """Run an idempotent step. If an exception interrupts it, run it again and then re-raise."""
    try:
        step()
    except BaseException:
        step()
        raise


class CallQueue:
    """Calls that are each made exactly once, however often `run` is interrupted and repeated."""

    def __init__(self, calls: Iterable[Callable[[], object]] = ()) -> None:
        self._calls = deque(calls)
        # This pops a call and makes it within C code, so that no signal handler can run between the two.
        self._results = map(operator.call, iter(self._calls.popleft, None))

    def run(self, errors: list[Exception]) -> None:
        """Make the remaining calls. What they raise is appended to `errors`."""
        while self._calls:
            try:
                next(self._results)
            except Exception as error:
                errors.append(error)


def as_sinks(sinks: Iterable[Sink] | Sink) -> tuple[Sink, ...]:
    """Check a user's `sinks` argument. One bare sink counts as a list of one."""
    checked = tuple(sinks) if isinstance(sinks, Iterable) else (sinks,)
    for sink in checked:
        if isinstance(sink, Observer):
            _check_rates(sink)
        elif isinstance(sink, type) and issubclass(sink, Observer):
            raise InputError(f"sinks holds the class {sink.__name__}; give an instance of it.")
        elif not callable(sink):
            raise InputError(
                f"Each sink must be callable with (name, sample), or a tickcam.Observer; got {checked!r}."
            )
    return checked


def _check_rates(observer: Observer) -> None:
    rates = observer.rates_hz
    if not isinstance(rates, Mapping) or not all(
        is_number(rate) and _RATE_HZ_MIN <= rate < math.inf for rate in rates.values()
    ):
        raise InputError(
            f"{type(observer).__name__}.rates_hz must map names to finite rates of {_RATE_HZ_MIN:g} Hz or "
            f'more, such as {{"tf": 100}}, not {rates!r}.'
        )


def stream_period(clock: Clock, rate_hz: float) -> Fraction:
    """Return the ticks between a stream's messages. Unlike a sensor's, its rate is capped at the physics'."""
    return max(1 / (snap(rate_hz) * snap(clock.timestep_s)), Fraction(1))


class SinkDispatcher:
    """Each sink gets each event once, whatever the other sinks raise and wherever Ctrl-C lands.

    The `calls_for_*` methods only prepare calls. `dispatch` makes them, and is idempotent.
    """

    def __init__(self, sinks: Sequence[Sink], errors: list[Exception]) -> None:
        """What the sinks raise is appended to `errors`."""
        self.due_tick: float = math.inf  # The next tick that has an event for some observer.
        self._sinks = sinks
        self._errors = errors
        self._observers = [sink for sink in sinks if isinstance(sink, Observer)]
        # These three have an entry for each observer.
        self._observes_steps = [bool(each.observes_steps) for each in self._observers]
        self._rates_hz = [dict(each.rates_hz) for each in self._observers]
        self._cadences: list[dict[str, Cadence]] = []
        self._scene: SceneLoaded
        self._is_scene_pending = False  # Some observer has yet to get `_scene`.
        self._scene_calls: CallQueue | None = None
        self._dispatched_tick = -1

    @property
    def has_observers(self) -> bool:
        return bool(self._observers)

    def set_scene(self, scene: SceneLoaded) -> None:
        """An episode's first scene goes out with the next event, so that one replaced unused never does."""
        if self._is_scene_pending and self._scene.starts_episode:
            scene = replace(scene, starts_episode=True)
        self._scene = scene
        self._scene_calls = None
        self._is_scene_pending = True
        if not scene.starts_episode:
            self._dispatch_scene()
            return
        self._cadences = [
            {name: Cadence(stream_period(scene.clock, float(rate))) for name, rate in rates.items()}
            for rates in self._rates_hz
        ]
        self._dispatched_tick = -1
        self._update_due_tick()

    def dispatch_tick(self, tick: int) -> None:
        """Send the `PhysicsStepped` and `StateSampled` events of a new tick, before its captures."""
        if tick < self.due_tick or tick == self._dispatched_tick:
            return
        scene = self._scene
        state: KinematicState | None = None
        calls: list[Callable[[], object]] = []
        due_cadences: list[Cadence] = []
        for observer, observes_steps, cadences in zip(
            self._observers, self._observes_steps, self._cadences, strict=True
        ):
            if observes_steps:
                calls.append(partial(observer.on_event, PhysicsStepped(run_id=scene.run_id, tick=tick)))
            due = frozenset(name for name, cadence in cadences.items() if cadence.due_tick <= tick)
            if due:
                due_cadences += [cadences[name] for name in due]
                state = state or scene.source.kinematic_state()
                time_ns = scene.clock.time_ns(tick)
                event = StateSampled(
                    episode=scene.episode, tick=tick, time_ns=time_ns, due=due, **vars(state)
                )
                calls.append(partial(observer.on_event, event))
        queue = CallQueue(calls)

        def commit() -> None:
            self._dispatched_tick = tick
            for cadence in due_cadences:
                cadence.take(tick)
            self._update_due_tick()
            self.dispatch(queue)

        run_to_completion(commit)

    def calls_for_frames(self, frames: Sequence[WorldStateFrame]) -> CallQueue:
        """Prepare a `CaptureRequested` for each capture of these frames."""
        calls = []
        for frame in frames if self._observers else ():
            for capture in frame.captures:
                event = CaptureRequested(frame=select_captures(frame, (capture,)))
                calls += [partial(observer.on_event, event) for observer in self._observers]
        return CallQueue(calls)

    def calls_for_samples(self, events: Sequence[SampleDelivered]) -> CallQueue:
        calls: list[Callable[[], object]] = []
        for event in events:
            for sink in self._sinks:
                if isinstance(sink, Observer):
                    calls.append(partial(sink.on_event, event))
                else:
                    calls.append(partial(sink, event.name, event.sample))
        return CallQueue(calls)

    def dispatch(self, calls: CallQueue) -> None:
        """Make those of the calls that are left, after any for the scene."""
        if self._is_scene_pending:
            self._dispatch_scene()
        calls.run(self._errors)

    def _dispatch_scene(self) -> None:
        if self._scene_calls is None:
            scene = self._scene
            if scene.starts_episode and self._observers:
                # Without a `reset()`, the user may have set the state of tick 0 since the scene was read.
                scene = replace(scene, poses=scene.source.start_poses())
            self._scene_calls = CallQueue([partial(each.on_event, scene) for each in self._observers])
        self._scene_calls.run(self._errors)
        self._is_scene_pending = False

    def _update_due_tick(self) -> None:
        ticks = [cadence.due_tick for cadences in self._cadences for cadence in cadences.values()]
        self.due_tick = -math.inf if any(self._observes_steps) else min(ticks, default=math.inf)
