"""What a simulation tells the sinks that need more than samples. All of it is told in the caller's thread."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import mujoco
import numpy as np

from tickcam.runtime.samples import Sample
from tickcam.sync.messages import SensorReady, WorldStateFrame

if TYPE_CHECKING:
    from tickcam.sim.poses.source import MujocoSource


@dataclass(frozen=True, kw_only=True, eq=False)
class SceneLoaded:
    """The world was read, for a new episode or by `refresh()`. It comes before all that depends on it."""

    binding: "MujocoSource"  # Its model and data are the user's own, so copy at once what you need of them.
    run_id: str
    episode: int
    seed: int  # Of the episode's noise.
    tick: int
    starts_episode: bool
    live: bool  # In live mode a slow sink drops messages. In lockstep it makes the simulation wait.


@dataclass(frozen=True, kw_only=True, eq=False)
class StateSampled:
    """The state on a tick when a stream is due. It comes before that tick's samples, and may be kept."""

    episode: int
    tick: int
    time_ns: int
    due: frozenset[str]  # Among the listener's `rates_hz`.
    poses: np.ndarray  # (entities, 7) in the world: position, then wxyz. The bodies come first.
    velocities: np.ndarray  # (bodies, 6) in the world: linear at the body's origin, then angular.
    # Of the robot's hinges and slides. Efforts are those of the step that led here.
    joint_positions: np.ndarray
    joint_velocities: np.ndarray
    joint_efforts: np.ndarray


@dataclass(frozen=True, kw_only=True, eq=False)
class PhysicsStepped:
    """`tick()` was called on a new tick. The data is the user's own, so copy at once what you need of it."""

    tick: int
    data: mujoco.MjData


@dataclass(frozen=True, kw_only=True, eq=False)
class CaptureRequested:
    """A frame went to the workers. Its sample may yet be dropped or cancelled."""

    frame: WorldStateFrame


@dataclass(frozen=True, kw_only=True, eq=False)
class SampleDelivered:
    """A sample was handed over. It goes on to the user, who may write to its arrays."""

    name: str
    sample: Sample
    ready: SensorReady | None  # None for an IMU, which no worker renders.
    on_demand: bool = False  # It was taken by `capture()`, and not by `tick()` or `reset()`.
    oldest_pending: int | None = None  # The lowest sequence of this sensor's other samples on their way.


Event = SceneLoaded | StateSampled | PhysicsStepped | CaptureRequested | SampleDelivered


class Observer:
    """A sink that `attach` tells of events, in place of calling it with each sample."""

    rates_hz: Mapping[str, float] = {}  # The streams to be given `StateSampled`s for; at most one a tick.
    observes_steps: bool = False

    def on_event(self, event: Event) -> None:
        raise NotImplementedError
