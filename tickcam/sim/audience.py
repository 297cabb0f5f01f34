"""A simulation's sinks, and when each is told what."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction

import mujoco
import numpy as np

from tickcam.sim.binding import Binding
from tickcam.sim.events import Delivered, Event, Listener, Moment, Requested, Setting, Stepped
from tickcam.sim.samples import Sample
from tickcam.sync.cadence import Cadence, Clock, snap
from tickcam.sync.messages import SensorReady, WorldStateFrame

Sink = Callable[[str, Sample], object]


def stream_period(clock: Clock, rate_hz: float) -> Fraction:
    """Return the ticks between two of a stream's messages. Unlike a sensor's, its rate may be capped."""
    return max(1 / (snap(rate_hz) * snap(clock.timestep_s)), Fraction(1))


class Audience:
    def __init__(self, sinks: Sequence[Sink | Listener], *, live: bool) -> None:
        self.due_tick: float = math.inf  # Of the next tick that anyone must hear of.
        self._sinks = sinks
        self._live = live
        self._listeners = [sink for sink in sinks if isinstance(sink, Listener)]
        self._cadences: list[dict[str, Cadence]] = []  # For each listener.
        self._setting: Setting
        self._untold = False

    def set(self, binding: Binding, run_id: str, episode: int, seed: int, tick: int, *, starts: bool) -> None:
        """Note a new reading of the world. Nobody hears of one that is replaced before anything happens."""
        starts = starts or (self._untold and self._setting.starts_episode)
        self._setting = Setting(
            binding=binding,
            run_id=run_id,
            episode=episode,
            seed=seed,
            tick=tick,
            starts_episode=starts,
            live=self._live,
        )
        self._untold = True
        if starts:
            self._cadences = [
                {name: Cadence(stream_period(binding.clock, hz)) for name, hz in rates.items()}
                for rates in (each._rates_hz for each in self._listeners)
            ]
            self._plan()
        else:
            self._catch_up()

    def at(self, tick: int) -> None:
        """Tell of a new tick, before anything is captured on it."""
        if tick < self.due_tick:
            return
        self._catch_up()
        binding, state = self._setting.binding, None
        for listener, cadences in zip(self._listeners, self._cadences, strict=True):
            if listener._hears_steps:
                listener._hear(Stepped(tick=tick, data=binding.sources.data))
            if due := frozenset(name for name, cadence in cadences.items() if cadence.due_tick <= tick):
                for name in due:
                    cadences[name].take(tick)
                state, time_ns = state or _state_of(binding), binding.clock.time_ns(tick)
                listener._hear(
                    Moment(episode=self._setting.episode, tick=tick, time_ns=time_ns, due=due, **state)
                )
        self._plan()

    def requested(self, frame: WorldStateFrame) -> None:
        self._catch_up()
        self._tell(Requested(frame=frame))

    def delivered(self, name: str, sample: Sample, ready: SensorReady | None) -> None:
        self._catch_up()
        for sink in self._sinks:
            if isinstance(sink, Listener):
                sink._hear(Delivered(name=name, sample=sample, ready=ready))
            else:
                sink(name, sample)

    def _catch_up(self) -> None:
        if self._untold:
            self._untold = False
            self._tell(self._setting)

    def _tell(self, event: Event) -> None:
        for listener in self._listeners:
            listener._hear(event)

    def _plan(self) -> None:
        ticks = [cadence.due_tick for cadences in self._cadences for cadence in cadences.values()]
        hears_steps = any(each._hears_steps for each in self._listeners)
        self.due_tick = -math.inf if hears_steps else min(ticks, default=math.inf)


def _state_of(binding: Binding) -> dict[str, np.ndarray]:
    model, data, history = binding.sources.model, binding.sources.data, binding.history
    poses, own = history.poses(history.state()), history.posed
    own.qvel = data.qvel
    mujoco.mj_comPos(model, own)
    mujoco.mj_comVel(model, own)
    # MuJoCo's spatial velocities are about the centre of mass of each tree.
    angular, lever = own.cvel[:, :3], own.xpos - own.subtree_com[model.body_rootid]
    joints = binding.robot.scalar_joints
    dofs = model.jnt_dofadr[joints]
    return {
        "poses": poses,
        "velocities": np.hstack([own.cvel[:, 3:] + np.cross(angular, lever), angular]),
        "joint_positions": data.qpos[model.jnt_qposadr[joints]],
        "joint_velocities": data.qvel[dofs],
        "joint_efforts": data.qfrc_actuator[dofs],
    }
