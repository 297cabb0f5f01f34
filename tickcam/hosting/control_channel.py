"""The policy's end of a control channel: it reads observations and writes actions in shared memory."""

import contextlib
import mmap
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, Self

import numpy as np
from numpy.typing import ArrayLike

from tickcam.errors import InputError, SimulationError
from tickcam.hosting import control_files, control_layout
from tickcam.runtime.arguments import as_vector, check_timeout


@dataclass(frozen=True, kw_only=True, eq=False)
class Observation:
    """The robot's own state on one tick. The rest of the world is left out."""

    episode: int
    tick: int
    time_ns: int
    qpos: np.ndarray = field(repr=False)  # Of the channel's joints, in MuJoCo's layout.
    qvel: np.ndarray = field(repr=False)
    sensordata: np.ndarray = field(repr=False)  # The model's own sensors, as `mj_step` left them.


class ControlChannel:
    """Drives the robot of `tickcam run --control NAME`, through shared memory."""

    def __init__(self, name: str, *, timeout_s: float = 180) -> None:
        """Wait for the host. `timeout_s` bounds this and each later wait."""
        self._name = name
        self._timeout_s = check_timeout(timeout_s)
        with contextlib.ExitStack() as resources:
            self._file = resources.enter_context(self._find_host())
            lock = control_files.open_locked(control_files.channel_path(name).with_suffix(".policy"))
            if not lock:
                raise InputError(f"Another policy drives the control channel {name!r}; close it first.")
            resources.enter_context(lock)
            mapped = resources.enter_context(mmap.mmap(self._file.fileno(), 0))
            self._memory = resources.enter_context(memoryview(mapped))
            self._description, self._observations, self._actions = control_layout.parse(self._memory)
            self._resources: contextlib.ExitStack | None = resources.pop_all()
        last = self._actions.newest()
        self._action_sequence = last.sequence if last else 0
        self._last_observation: control_layout.ControlPacket | None = None

    @property
    def joint_names(self) -> tuple[str, ...]:
        """The joints in `qpos` and `qvel`, in order."""
        return self._description.joint_names

    @property
    def ctrl_names(self) -> tuple[str, ...]:
        """The actuator of each entry of an action."""
        return self._description.ctrl_names

    @property
    def period_s(self) -> float:
        """Simulated seconds from one observation to the next."""
        return self._description.period_s

    def observe(self) -> Observation:
        """Wait for an observation that this channel has not returned yet, and return the newest."""
        observation = self._next()
        if observation is None:
            raise SimulationError(f"The simulation behind the control channel {self._name!r} has ended.")
        return observation

    def act(self, ctrl: ArrayLike) -> None:
        """Answer the last observation with a value for each of `ctrl_names`. It holds until the next."""
        self._check_open()
        if self._last_observation is None:
            raise InputError("An action answers an observation; call observe() first.")
        values = as_vector(ctrl, len(self.ctrl_names), "ctrl")
        self._action_sequence += 1
        self._actions.write(
            self._last_observation._replace(
                sequence=self._action_sequence, answers=self._last_observation.sequence, values=values
            )
        )

    def __iter__(self) -> Iterator[Observation]:
        """Yield observations until the simulation ends."""
        return iter(self._next, None)

    def close(self) -> None:
        if self._resources:
            self._resources.close()
            self._resources = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _find_host(self) -> BinaryIO:
        path = control_files.channel_path(self._name)
        deadline = time.monotonic() + self._timeout_s
        while time.monotonic() < deadline:
            with contextlib.suppress(FileNotFoundError):
                file = path.open("r+b")
                if control_files.is_locked(file):
                    return file
                file.close()  # A host that was killed left it behind.
            time.sleep(0.02)
        raise SimulationError(
            f"No simulation opened the control channel {self._name!r} in {self._timeout_s:g} s. "
            f"Start one, as this user, with `tickcam run --control {self._name}`."
        )

    def _next(self) -> Observation | None:
        self._check_open()
        started = time.monotonic()
        after = self._last_observation.sequence if self._last_observation else 0
        while not (packet := self._observations.newest(after)):
            is_alive = control_files.is_locked(self._file)
            waited_s = time.monotonic() - started
            if self._memory[control_layout.ENDED_OFFSET]:
                if packet := self._observations.newest(after):
                    break
                return None
            if not is_alive:
                raise SimulationError(f"The simulation behind the control channel {self._name!r} has failed.")
            if waited_s > self._timeout_s:
                raise SimulationError(
                    f"No observation came in {self._timeout_s:g} s. The simulation may be paused, or waiting "
                    "in lockstep for act()."
                )
            time.sleep(control_files.poll_interval_s(waited_s))
        self._last_observation = packet
        nq = self._description.nq
        nv = self._description.nv
        return Observation(
            episode=packet.episode,
            tick=packet.tick,
            time_ns=packet.time_ns,
            qpos=packet.values[:nq],
            qvel=packet.values[nq : nq + nv],
            sensordata=packet.values[nq + nv :],
        )

    def _check_open(self) -> None:
        if not self._resources:
            raise InputError("This control channel is closed; open it again.")
